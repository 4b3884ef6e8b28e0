"""Our versions of the paper's Tables 2 to 5: statistics over conditions, with Monte Carlo errors.

Conditions have independent random streams. So the error of a statistic over them is found by adding to
each condition's value a normal draw of its own Monte Carlo error, and computing the statistic again.
Results with a column ``exact`` have exact values and a run's errors, and give what a run gives on average.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nestwise.numerics.arrays import Floats
from nestwise.studies.contextual.design import MOST_ROWS, SIZES

FACTORS = ("effects", "n3", "n2", "n1", "n3:n2", "n3:n1", "n2:n1", "n3:n2:n1")
ANOVA_MEASURES = ("relative_bias", "absolute_relative_bias", "power", "coverage")
DRAWS = 300


def small_samples(results: pd.DataFrame) -> pd.DataFrame:
    """Keep the sizes with at most 10,000 rows, as the paper does; or all, if none is that small."""
    small = results[results["rows"] <= MOST_ROWS]
    return small if len(small) else results


def medians(results: pd.DataFrame, every_size: bool = False) -> pd.DataFrame:
    """Table 2: the median over the small samples of each condition's mean estimate and mean SE."""
    rows = results if every_size else small_samples(results)
    rows = rows.query("measure in ['mean', 'mean_se']")
    keys = ["level", "slope", "method", "measure"]
    table = [(*key, *_with_error(part, partial(np.median, axis=-1))) for key, part in rows.groupby(keys)]
    return pd.DataFrame(table, columns=[*keys, "ours", "mcse"])


def quartiles(results: pd.DataFrame, every_size: bool = False, method: Any = "linear") -> pd.DataFrame:
    """Tables 4 and 5: the quartiles of absolute relative bias over the small samples, by NumPy's `method`."""
    rows = results if every_size else small_samples(results)
    rows = rows.query("measure == 'absolute_relative_bias' and level > 1")
    keys = ["method", "level", "slope"]
    table = [
        (*key, q, *_with_error(part, partial(np.quantile, q=q, axis=-1, method=method)))
        for key, part in rows.groupby(keys)
        for q in (0.25, 0.75)
    ]
    return pd.DataFrame(table, columns=[*keys, "quantile", "ours", "mcse"])


def effect_sizes(results: pd.DataFrame) -> pd.DataFrame:
    """Table 3: each factor's partial eta squared, in the model ``effects + n3 * n2 * n1``."""
    rows = results[results["measure"].isin(ANOVA_MEASURES) & (results["level"] > 1)]
    rows = rows.sort_values(["effects", *SIZES])
    shape = tuple(rows[name].nunique() for name in ("effects", *SIZES))
    keys, table = ["level", "method", "measure"], []
    for key, part in rows.groupby(keys):
        with np.errstate(divide="ignore", invalid="ignore"):  # a grid too small to leave a residual
            values, errors = _with_error(part, partial(partial_eta_squared, shape=shape))
        table += [(*key, *row) for row in zip(FACTORS, values, errors, strict=True)]
    return pd.DataFrame(table, columns=[*keys, "factor", "ours", "mcse"])


def averages(results: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Average each measure over the conditions that share the columns `by`; relative bias without sign."""
    value = results["value"].where(results["measure"] != "relative_bias", results["value"].abs())
    groups = results.assign(value=value, variance=results["mcse"] ** 2).groupby([*by, "measure"], sort=False)
    errors = np.sqrt(groups["variance"].mean() / groups["value"].count())
    return pd.DataFrame({"value": groups["value"].mean(), "mcse": errors}).reset_index()


def _with_error(rows: pd.DataFrame, statistic: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    values = rows["value"].to_numpy()
    noise = np.random.default_rng(0).normal(size=(DRAWS, len(values))) * rows["mcse"].to_numpy()
    again = statistic(values + noise)
    # Noise shifts a median or a quartile, so that of the exact values is not a run's expectation.
    value = again.mean(axis=0) if "exact" in rows else statistic(values)
    return value, again.std(axis=0, ddof=1)


def partial_eta_squared(values: Floats, shape: tuple[int, ...]) -> Floats:
    """Return it for each of `FACTORS`, of `values` (..., conditions) on a grid of effects, n3, n2 and n1."""
    squares = _sums_of_squares(values, shape)
    shares = squares[..., :-1] / (squares[..., :-1] + squares[..., -1:])
    has_residual = shape[0] > 1 and max(shape[1:]) > 1
    return shares if has_residual else np.full_like(shares, np.nan)


def _sums_of_squares(values: Floats, shape: tuple[int, ...]) -> Floats:
    """Sweep each factor's means out of a full grid, where they are orthogonal. The residual comes last."""
    residual = values - values.mean(axis=-1, keepdims=True)
    residual = residual.reshape(*values.shape[:-1], *shape)
    axes = dict(zip(("effects", *SIZES), range(-4, 0), strict=True))
    squares = []
    for factor in FACTORS:
        others = tuple(axis for name, axis in axes.items() if name not in factor.split(":"))
        effect = np.broadcast_to(residual.mean(axis=others, keepdims=True), residual.shape)
        squares.append((effect**2).sum(axis=tuple(axes.values())))
        residual = residual - effect
    return np.stack([*squares, (residual**2).sum(axis=tuple(axes.values()))], axis=-1)
