"""Required sample sizes: deriving rules from our results, and testing the paper's rules on them."""

import itertools
import math

import numpy as np
import pandas as pd
from scipy import special

from nestwise.studies.cells import cell
from nestwise.studies.contextual.design import SIZES, published
from nestwise.studies.rule import Judgement, bounded

TARGETS = {"relative_bias": (-0.1, 0.1), "coverage": (0.91, 0.98), "power": (0.8, math.inf)}
SYMBOLS = {"n3": "n₃", "n2": "n₂", "n1": "n₁"}
KEYS = ["method", "level", "slope", "measure"]


def required_sizes(results: pd.DataFrame) -> pd.DataFrame:
    """Derive a rule for each slope and target. ``met`` of the ``sizes`` meet the target."""
    table = []
    for key, part in _judged(results).groupby(KEYS):
        met = part["margin"].to_numpy() >= 0
        table.append((*key, _rule(part, capped=key[-1] == "coverage"), int(met.sum()), len(met)))
    return pd.DataFrame(table, columns=[*KEYS, "ours", "met", "sizes"])


def published_rules(results: pd.DataFrame, most: bool = False) -> dict[tuple, Judgement]:
    """Test each rule of Tables 4 and 5 on the sizes that it admits, together. The keys are `KEYS`.

    That smaller sizes would not do is not tested. With `most`, a rule that names sizes need hold only
    in most of them.
    """
    judged = {}
    for key, (rule, sizes) in admitted(results).items():
        weakened = most and rule not in ("none", "all")
        judged[key] = _tested("most" if weakened else rule, key[-1], sizes)
    return judged


def admitted(results: pd.DataFrame) -> dict[tuple, tuple[str, pd.DataFrame]]:
    """Return each published rule with the sizes that it speaks of, and their ``margin`` over the target."""
    rules = published("tables4-5-rules").astype({"level": int, "slope": float}).set_index(KEYS)["rule"]
    found = {}
    for key, sizes in _judged(results).groupby(KEYS):
        if key in rules.index:
            rule = rules[key]
            found[key] = rule, (sizes if rule in ("none", "most", "all") else sizes.query(rule))
    return found


def _tested(rule: str, measure: str, sizes: pd.DataFrame) -> Judgement:
    met = sizes["margin"] >= 0
    low, high = TARGETS[measure]
    if rule == "most":
        chance = special.ndtr(sizes["margin"] / sizes["mcse"].clip(lower=1e-9))
        error = np.sqrt((chance * (1 - chance)).sum()) / len(sizes)
        return bounded(cell(met.mean(), error), 0.5, math.inf, "the target met in {} of the sizes")
    if rule == "none":  # a bias is then above its range, and a power below
        low, high = (high, math.inf) if measure == "relative_bias" else (-math.inf, low)
        sizes = sizes.assign(value=sizes["value"].abs())
    what = f"the target met in {met.sum()} of {len(sizes)} sizes, with a mean {measure.replace('_', ' ')}"
    return bounded(sizes, low, high, what, by=[], slices=SIZES)


def _judged(results: pd.DataFrame) -> pd.DataFrame:
    """Add the ``margin`` by which each size meets its target. Effect sets with one slope are pooled."""
    rows = results[results["measure"].isin(TARGETS) & (results["level"] > 1)].dropna(subset="value")
    groups = rows.groupby([*KEYS, *SIZES, "rows"])
    errors = groups["mcse"].mean() / groups.size() ** 0.5
    rows = pd.DataFrame({"value": groups["value"].mean(), "mcse": errors}).reset_index()
    low, high = np.transpose([TARGETS[measure] for measure in rows["measure"]])
    return rows.assign(margin=np.minimum(rows["value"] - low, high - rows["value"]))


def _rule(sizes: pd.DataFrame, capped: bool) -> str:
    """Describe the sizes that meet a target by up to two sets of bounds.

    Inside a set, at least 90% of the sizes meet the target and none misses it by over two Monte Carlo
    errors. The first set takes in the most sizes that meet it, and the second the most of those left, if
    that is a tenth of them. Only coverage can get worse in a larger sample, so only it (`capped`) may
    have upper bounds.
    """
    met = (sizes["margin"] >= 0).to_numpy()
    near = (sizes["margin"] >= -2 * sizes["mcse"]).to_numpy()
    if met.all():
        return "all"
    if not met.any():
        return "not achieved"
    choices = [_bounds(name, sizes[name].to_numpy(), capped) for name in SIZES]
    boxes = {}
    for box in itertools.product(*choices):
        texts, (n3_inside, n2_inside, n1_inside) = zip(*box, strict=True)
        inside = n3_inside & n2_inside & n1_inside
        if near[inside].all() and met[inside].sum() >= 0.9 * inside.sum():
            boxes[", ".join(text for text in texts if text) or "nearly all"] = inside
    chosen: list[str] = []
    left = met.copy()
    while boxes and len(chosen) < 2:
        best = max(boxes, key=lambda text: ((boxes[text] & left).sum(), -len(text)))
        if (boxes[best] & left).sum() < (0.1 * met.sum() if chosen else 1):
            break
        chosen.append(best)
        left &= ~boxes[best]
    return "; or ".join(chosen) or "only at scattered sizes"


def _bounds(name: str, column: np.ndarray, capped: bool) -> list[tuple[str, np.ndarray]]:
    """Return each bound that a rule may set on one size, with the rows inside it. The first is no bound."""
    symbol, values = SYMBOLS[name], sorted(set(column))
    bounds = [("", np.ones(len(column), dtype=bool))]
    bounds += [(f"{symbol} ≥ {v}", column >= v) for v in values[1:]]
    if capped and name != "n1":
        bounds += [(f"{symbol} ≤ {v}", column <= v) for v in values[:-1]]
    if capped and name == "n3":
        pairs = itertools.combinations(values[1:-1], 2)
        bounds += [(f"{a} ≤ {symbol} ≤ {b}", (column >= a) & (column <= b)) for a, b in pairs]
    return bounds
