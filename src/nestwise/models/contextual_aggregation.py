"""The statistics that say whether members' ratings may stand for their group."""

import warnings
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from nestwise.design.columns import complete_rows, find_column, names_of
from nestwise.design.items import FEWEST, check_scale, read_items
from nestwise.design.nesting import check_levels, group_rows, nest
from nestwise.errors import DataError, NestwiseWarning, UsageError
from nestwise.models.contextual import contextual
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_codes, run_sums


def aggregation(
    data: pd.DataFrame,
    items: str | Sequence[str],
    groups: str | Sequence[str],
    *,
    scale: tuple[int, int] | None = None,
) -> pd.DataFrame:
    """Return the ICCs, the agreement and the reliability of a scale, in a row for each level.

    Rows that lack an item or a group are left out. The ICCs and alpha come from the analysis of variance, so
    they are negative where the groups differ less than chance would have it.

    Parameters
    ----------
    items : str or list of str
        The columns of the scale. Alpha needs two, and omega three.
    groups : str or list of str
        One or two group columns, outermost first.
    scale : (int, int), optional
        The lowest and the highest answer that the items allow, which ``rwg`` needs.

    Returns
    -------
    DataFrame
        ``units`` counts the level's rows or groups. ``icc1`` is its share of the variance of the mean item,
        and ``icc2`` the reliability of its groups' means. ``rwg`` is the median of the groups' rwg(j),
        against answers at random. ``alpha`` and ``omega`` say how well the items agree on that level's
        differences.

    Examples
    --------
    >>> import nestwise as nw
    >>> soldiers = nw.datasets.load("lq2002")
    >>> table = nw.aggregation(soldiers, ["TSIG01", "TSIG02", "TSIG03"], "COMPID", scale=(1, 5))
    >>> table.loc["COMPID", ["icc1", "icc2", "rwg"]].round(2).to_list()
    [0.08, 0.78, 0.61]
    """
    items, groups = names_of(items), names_of(groups)
    if len(groups) not in (1, 2) or not items or len({*items, *groups}) < len(items) + len(groups):
        raise UsageError("Name one or more items, and one or two group columns, outermost first, each once.")
    columns = {name: find_column(data, name) for name in groups}
    columns |= {
        name: pd.Series(own, data.index) for name, own in zip(items, read_items(data, items).T, strict=True)
    }
    frame = complete_rows(columns)[0].frame
    order, levels = nest(frame, group_rows(frame, [[name] for name in groups]))
    check_levels(levels)
    values = frame[items].to_numpy()[order]
    check_scale(items, values)

    starts = [np.arange(len(values) + 1), *(level.starts for level in reversed(levels))]
    squares, multiples = _mean_squares(values, [*starts, np.array([0, len(values)])])
    covs = np.tensordot(np.linalg.inv(multiples), squares, 1)
    variances, count = covs.sum(axis=(1, 2)), len(items)  # those of the items' sum
    table = pd.DataFrame({"units": [len(own) - 1 for own in starts]}, ["rows", *reversed(groups)])
    table["icc1"] = variances / variances.sum()
    table["icc2"] = multiples.diagonal() * variances / squares.sum(axis=(1, 2))
    table.iloc[0, 1:] = np.nan
    null = np.nan if scale is None else _random_variance(scale, values, items)
    table["rwg"] = [np.nan, *(_agreement(values, own, null) for own in starts[1:])]
    shared = 1 - covs.trace(axis1=1, axis2=2) / np.where(variances > 0, variances, np.nan)
    table["alpha"] = shared * count / (count - 1) if count > 1 else np.nan
    table["omega"] = _omega(frame, items, groups) if count >= FEWEST else np.nan
    return table


def _mean_squares(values: Floats, starts: list[Integers]) -> tuple[Floats, Floats]:
    """Return each level's mean squares and products, and the multiples of each level's covariance in them."""
    sizes = [np.diff(own)[run_codes(own)] for own in starts]  # of each row's unit
    means = [
        run_sums(values, own)[run_codes(own)] / size[:, None] for own, size in zip(starts, sizes, strict=True)
    ]
    df = -np.diff([len(own) for own in starts])
    squares = np.array([(lower - upper).T @ (lower - upper) for lower, upper in pairwise(means)])
    held = np.array([[np.minimum(of / size, 1).sum() for of in sizes[:-1]] for size in sizes])
    return squares / df[:, None, None], -np.diff(held, axis=0) / df[:, None]


def _random_variance(scale: tuple[int, int], values: Floats, items: list[str]) -> float:
    """Return the variance of answers that are drawn evenly from the `scale`."""
    ends = np.asarray(scale)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or (ends % 1).any() or ends[0] >= ends[1]:
        raise UsageError(f"scale gives the lowest and the highest answer, as in (1, 5); got {scale!r:.40}.")
    if len(outside := np.argwhere((values < ends[0]) | (values > ends[1]))):
        row, item = outside[0]
        raise DataError(
            f"The item {items[item]!r} has the answer {values[row, item]:g}, outside scale={scale}."
        )
    return float(((ends[1] - ends[0] + 1) ** 2 - 1) / 12)


def _agreement(values: Floats, starts: Integers, null: float) -> float:
    """Return the median rwg(j) of the groups with two rows or more. Less than chance counts as 0."""
    variances = pd.DataFrame(values).groupby(run_codes(starts)).var().dropna().mean(axis=1).to_numpy()
    noise, count = np.minimum(variances / null, 1), values.shape[1]
    return float(np.median(count * (1 - noise) / (count * (1 - noise) + noise)))


def _omega(frame: pd.DataFrame, items: list[str], groups: list[str]) -> Floats:
    """Return that of the doubly latent model without predictors, whose loadings are equal at all levels."""
    levels = [f"level{k}" for k in range(len(groups))]
    names = [f"item{k}" for k in range(len(items))]
    data = frame[[*groups, *items]].set_axis([*levels, *names], axis=1)
    data.attrs["real"] = names  # their codes have been checked
    with warnings.catch_warnings(action="ignore", category=NestwiseWarning):
        fit = contextual(
            "rated ~ 1", data, levels, covariate="latent", items={"rated": names}, cov_type="model"
        )
    return fit.omega.to_numpy()[0]
