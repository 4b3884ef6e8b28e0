"""How much groups differ, as several fits report it side by side: median ratios, and changes in variance."""

from collections.abc import Sequence

import pandas as pd

from nestwise.analysis.imputations import averaged
from nestwise.analysis.protocol import Fitted
from nestwise.analysis.shares import variance_function
from nestwise.analysis.variances import median_ratio_names, some_intervals


def median_ratios(fit: Fitted) -> pd.DataFrame:
    """Return each level's median odds or rate ratio, if it has one, as a row of ``variance_intervals``."""
    names = median_ratio_names(fit)
    return some_intervals(fit, list(names.values())).set_axis(list(names))


def variance_changes(fits: Sequence[Fitted]) -> list[dict[str, float]]:
    """Return each fit's proportional change in variance by level: 1 less its variance over a baseline's.

    The baseline is the first fit that has that level, the same outcome and link, and as many rows. A fit with
    the baseline's own fixed part has no change.
    """
    baselines: dict[tuple, tuple[tuple[str, ...], float]] = {}
    changes: list[dict[str, float]] = [{} for _ in fits]
    for fit, own in zip(fits, changes, strict=True):
        terms, rows = tuple(sorted(fit.params.index)), len(fit.design.rows)
        for stratum, variance in zip(fit.strata, _level_variances(fit), strict=True):
            key = stratum.name, len(stratum.labels), fit.design.formula.outcome, fit.event, fit.link, rows
            first_terms, first = baselines.setdefault(key, (terms, variance))
            if first_terms != terms and first > 0:
                own[stratum.name] = 1 - variance / first
    return changes


def side_by_side(fits: Sequence[Fitted]) -> pd.DataFrame:
    """Return a row for each fit, with any `median_ratios` and `variance_changes`."""
    rows = []
    for fit, changes in zip(fits, variance_changes(fits), strict=True):
        row = {f"pcv({level})": change for level, change in changes.items()}
        for name, (ratio, lower, upper) in some_intervals(
            fit, list(median_ratio_names(fit).values())
        ).iterrows():
            row |= {str(name): ratio, f"{name}_lower": lower, f"{name}_upper": upper}
        rows.append(row)
    return pd.DataFrame(rows, range(len(rows)), dtype=float)


@averaged
def _level_variances(fit: Fitted) -> pd.Series:
    return pd.Series(variance_function(fit)(fit.estimate.values))
