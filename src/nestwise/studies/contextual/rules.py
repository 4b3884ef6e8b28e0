"""Required sample sizes: deriving rules from our results, and testing the paper's rules on them."""

import itertools
import math

import numpy as np
import pandas as pd

from nestwise.studies.contextual.design import SIZES, published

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


def published_rules(results: pd.DataFrame) -> pd.DataFrame:
    """Test each rule of Tables 4 and 5.

    A size clearly misses, or meets, a target if it does so by over three combined Monte Carlo errors.
    A rule `holds` if none of the sizes that it admits clearly misses; "not achieved" if no size clearly
    meets the target; and "most" if more than half do meet it.
    """
    rules = published("tables4-5-rules").astype({"level": int, "slope": float}).set_index(KEYS)
    table = []
    for key, part in _judged(results).groupby(KEYS):
        if key not in rules.index:
            continue
        rule, errors = rules.loc[key, "rule"], 3 * math.sqrt(2) * part["mcse"]
        admitted = part if rule in ("none", "most", "all") else part.query(rule)
        margin = admitted["margin"] * (-1 if rule == "none" else 1)
        against = admitted[margin < -errors[admitted.index]]
        holds = (margin >= 0).mean() > 0.5 if rule == "most" else against.empty
        met = int((admitted["margin"] >= 0).sum())
        table.append((*key, rule, len(admitted), met, holds, _evidence(against, margin)))
    return pd.DataFrame(table, columns=[*KEYS, "rule", "admitted", "admitted_met", "holds", "evidence"])


def _judged(results: pd.DataFrame) -> pd.DataFrame:
    """Add the ``margin`` by which each size meets its target. Effect sets with one slope are pooled."""
    rows = results[results["measure"].isin(TARGETS) & (results["level"] > 1)].dropna(subset="value")
    groups = rows.groupby([*KEYS, *SIZES, "rows"])
    rows = pd.DataFrame(
        {"value": groups["value"].mean(), "mcse": groups["mcse"].mean() / groups.size() ** 0.5}
    )
    rows = rows.reset_index()
    low, high = np.transpose([TARGETS[measure] for measure in rows["measure"]])
    return rows.assign(margin=np.minimum(rows["value"] - low, high - rows["value"]))


def _evidence(against: pd.DataFrame, margin: pd.Series) -> str:
    if against.empty:
        return ""
    worst = against.loc[margin[against.index].idxmin()]
    size = "/".join(str(worst[name]) for name in SIZES)
    return (
        f"Sizes clearly against it: {len(against)}, the smallest with {against['rows'].min():,} rows. "
        f"The worst is {size}, with {worst['value']:.3f} (MCSE {worst['mcse']:.3f})."
    )


def _rule(sizes: pd.DataFrame, capped: bool) -> str:
    """Describe the sizes that meet a target by up to two sets of bounds.

    Inside a set, at least 90% of the sizes meet the target and none misses it by over two Monte Carlo
    errors. The first set takes in the most sizes that meet it, and the second the most of those left, if
    that is a tenth of them. Only coverage can get worse in a larger sample, so only it (`capped`) may
    have upper bounds.
    """
    met, near = (sizes["margin"] >= 0).to_numpy(), (sizes["margin"] >= -2 * sizes["mcse"]).to_numpy()
    if met.all() or not met.any():
        return "all" if met.all() else "not achieved"
    choices = []
    for name in SIZES:
        column, values = sizes[name].to_numpy(), sorted(set(sizes[name]))
        bounds = [("", column > 0)] + [(f"{SYMBOLS[name]} ≥ {v}", column >= v) for v in values[1:]]
        if capped and name != "n1":
            bounds += [(f"{SYMBOLS[name]} ≤ {v}", column <= v) for v in values[:-1]]
            pairs = itertools.combinations(values[1:-1] if name == "n3" else [], 2)
            bounds += [(f"{a} ≤ {SYMBOLS[name]} ≤ {b}", (column >= a) & (column <= b)) for a, b in pairs]
        choices.append(bounds)
    boxes = {}
    for box in itertools.product(*choices):
        inside = box[0][1] & box[1][1] & box[2][1]
        if near[inside].all() and met[inside].sum() >= 0.9 * inside.sum():
            boxes[", ".join(text for text, _ in box if text) or "nearly all"] = inside
    chosen: list[str] = []
    left = met.copy()
    while boxes and len(chosen) < 2:
        best = max(boxes, key=lambda text: ((boxes[text] & left).sum(), -len(text)))
        if (boxes[best] & left).sum() < (0.1 * met.sum() if chosen else 1):
            break
        chosen.append(best)
        left &= ~boxes[best]
    return "; or ".join(chosen) or "only at scattered sizes"
