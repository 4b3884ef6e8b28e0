"""The paper's rows of the scorecard: each entry of its tables, and then the claims of its text."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from nestwise.studies import rule
from nestwise.studies.contextual import claims, rules
from nestwise.studies.contextual.design import REPS, SEED, Design, published
from nestwise.studies.contextual.findings import ContextualFindings
from nestwise.studies.contextual.readings import reruns
from nestwise.studies.contextual.reasons import cause_of
from nestwise.studies.contextual.summaries import DRAWS
from nestwise.studies.contextual.tables import FACTORS, NAMES
from nestwise.studies.rule import Judgement
from nestwise.studies.scorecard import Claim, Scorecard

_TABLE = {"manifest": "Table 4", "latent": "Table 5"}
_ROUNDING = 0.002  # the standardised slopes are exact, but the slopes that give them have three decimals


def score(
    design: Design,
    reps: int,
    results: pd.DataFrame,
    supplements: pd.DataFrame,
    seed: int = SEED,
    readings: Collection[str] = (),
) -> Scorecard:
    """Score annotated `results` and `supplements`, and run the `readings` if anything differs."""
    if not design.is_published():
        other = rule.unchecked("", "This run's design is not the paper's.")
        everything = Claim("all", "Tables 2 to 5", "All entries", "", lambda _: other, "Table 2")
        return Scorecard("contextual", False, [everything], None)
    found = ContextualFindings.of(design, reps, results, supplements)
    entries = [replace(claim, is_entry=True) for claim in table_entries()]
    every_claim = [
        replace(claim, cause=cause_of(claim.key))
        for claim in (*entries, *claims.of_figures(), *claims.of_text())
    ]
    return Scorecard("contextual", reps >= REPS, every_claim, found, reruns(found, seed, readings))


def table_entries() -> Iterator[Claim]:
    """Yield a claim for each entry of Tables 1 to 5. Its key is its file's name, then the entry's keys."""
    for row in published("table1").to_dict("records"):
        for level in (1, 2, 3):
            name, printed = row["effects"], row[f"standardized{level}"]
            yield Claim(
                ("table1", name, level),
                "Table 1",
                f"Standardised slope: {name}, level {level}",
                printed,
                partial(_standardised, (name, level), printed),
            )
    for r in _rows("table2"):
        text = f"Median {'estimate' if r.measure == 'mean' else 'SE'}: {_slope(r)}"
        key: tuple = (r.level, r.slope, r.method, r.measure)
        test = partial(_entry, "medians", key, r.published)
        yield Claim(("table2", *key), "Table 2", text, r.published, test)
    for r in _rows("table3"):
        text = f"{FACTORS[r.factor]} on {NAMES[r.measure].lower()}: {r.method}, level {r.level}"
        key = (r.level, r.method, r.measure, r.factor)
        test = partial(_entry, "effect_sizes", key, r.published, whole=1)
        yield Claim(("table3", *key), "Table 3", text, r.published, test)
    for r in _rows("tables4-5-quartiles"):
        text = f"Absolute bias, Q{4 * r.quantile:.0f}: {_slope(r)}"
        key = (r.method, r.level, r.slope, r.quantile)
        test = partial(_entry, "quartiles", key, r.published)
        yield Claim(("tables4-5-quartiles", *key), _TABLE[r.method], text, r.published, test)
    for r in _rows("tables4-5-rules"):
        text = f"Sizes required for {NAMES[r.measure].lower()}: {_slope(r)}"
        key = tuple(getattr(r, name) for name in rules.KEYS)
        yield Claim(("tables4-5-rules", *key), _TABLE[r.method], text, r.published, partial(_rule, key))


def _rows(name: str) -> Iterator[Any]:
    table = published(name)
    kinds = {"level": int, "slope": float, "quantile": float}
    return table.astype({column: kind for column, kind in kinds.items() if column in table}).itertuples()


def _standardised(key: tuple[str, int], printed: str, found: ContextualFindings) -> Judgement:
    ours = found.design.standardised_slopes()[key]  # which has the sign of the printed slope
    printed = str(math.copysign(float(printed), ours)) if found.misprints else printed
    return rule.number(printed, ours, 0.0, 0.0, rounding=_ROUNDING)


def _entry(table: str, key: tuple, printed: str, found: ContextualFindings, whole: float = 0) -> Judgement:
    ours, mcse = getattr(found, table).get(key, (math.nan, math.nan))
    own = mcse / math.sqrt(DRAWS) if key in found.exact else mcse
    return rule.number(printed, ours, own, found.paper_mcse(mcse), whole=whole)


def _rule(key: tuple, found: ContextualFindings) -> Judgement:
    return found.rules.get(key, rule.unchecked())


def _slope(row: Any) -> str:
    return f"{row.method}, level {row.level}, slope {row.slope}"
