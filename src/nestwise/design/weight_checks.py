"""Two uses of sampling weights that give a fit which nobody means. Both rules look at the weights alone."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from nestwise.design.macro import labels
from nestwise.design.nesting import Level
from nestwise.errors import DataError
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_codes, run_sums

_MOST_DESIGN_EFFECT = 2.0
_LIGHT = 0.5  # half of the least typical weight that any scaling gives a group's members
_MOST_LIGHT_SHARE = 0.1  # of the groups' total weight
_PRINTED = 1e-3  # the rounding of weights that a file holds to a few digits


def kish(weights: Floats) -> float:
    """Return Kish's effective sample size: (sum of w)^2 / sum of w^2."""
    return float(weights.sum() ** 2 / (weights @ weights))


def refuse_uneven_top(
    top: Level, derived: Floats, column: str | None, given: Mapping[str, str | float]
) -> None:
    """Stop if the `derived` weights of the `top` of three or more levels leave under half of its groups.

    Such a level is often not sampled at all, and its rows' mean weight then only tells the size of each
    population. With the design effect d, which is the groups over their effective number, a coefficient of
    that level differs between the weighted and the unweighted fit by a standard deviation of sqrt(d - 1)
    unweighted standard errors, even if the model holds. Past d = 2, a choice that the user never made moves
    the estimates by more than their standard errors.
    """
    effective = kish(derived)
    if len(top) <= _MOST_DESIGN_EFFECT * effective:
        return
    shares = derived / derived.sum()
    heaviest, lightest = labels(top.labels[[shares.argmax(), shares.argmin()]])
    keys, equal = list(top.keys), {top.name: 1, **given}
    own_column, mean_column = f"w_{keys[-1]}", f"mean_{column}_of_{keys[-1]}"
    by = keys[0] if len(keys) == 1 else keys
    raise DataError(
        f"{top.name!r} has no weight of its own, so each of its groups would get its rows' mean of "
        f"{column!r}. That gives {heaviest!r} {shares.max():.0%} of all weight and {lightest!r} "
        f"{100 * shares.min():.2g}%, and leaves {effective:.0f} effective groups of {len(top):,}. "
        "Say which weights you mean:\n"
        "- If every group counts the same, as countries usually do:\n"
        f"    group_weights={equal!r}\n"
        "- If the groups were sampled with unequal chances, name the column of their own weights:\n"
        f"    group_weights={ {top.name: own_column, **given}!r}\n"
        "- If you do mean the rows' mean weights, make them a column:\n"
        f"    data[{mean_column!r}] = data.groupby({by!r})[{column!r}].transform('mean')\n"
        f"    group_weights={ {top.name: mean_column, **given}!r}"
    )


def refuse_light_groups(
    levels: Sequence[Level],
    overall: Sequence[Floats],
    columns: Sequence[str | None],
    members: Sequence[Integers],
) -> None:
    """Stop if unscaled weights cannot be overall weights, as when they are weights inside their groups.

    `overall` and `columns` have an entry for each level and then for the rows. `members` has one for each
    level: where its groups start among the units below.

    A member's overall weight over its group's is the inverse of a chance, and so at least 1. Scaling to a
    group's effective size, the smallest that is in use, still leaves the typical weight, sum of w^2 over sum
    of w, at 1. Far below that a group seems to have hardly any members, and its variance goes to zero.
    """
    for depth, (level, starts) in enumerate(zip(levels, members, strict=True)):
        own, column, group_weights = overall[depth + 1], columns[depth + 1], overall[depth]
        above = [name for name in columns[: depth + 1] if name is not None]
        if column is None or not above:
            continue
        inside = own / group_weights[run_codes(starts)]
        typical = run_sums(inside**2, starts) / run_sums(inside, starts)
        light_share = group_weights[typical < _LIGHT].sum() / group_weights.sum()
        averages_one = np.allclose(run_sums(own, starts), np.diff(starts), rtol=_PRINTED)
        if light_share > _MOST_LIGHT_SHARE or (averages_one and typical.min() < 1 - _PRINTED):
            chain = [above[-1], *(name for name in columns[depth + 1 :] if name is not None)]
            raise DataError(_light_message(level, chain, float(typical.min())))


def _light_message(level: Level, chain: list[str], least: float) -> str:
    """`chain` has the column of the `level`'s weights, and then those of the stages below."""
    products = "\n".join(
        f"    data[{inner!r}] = data[{inner!r}] * data[{outer!r}]" for outer, inner in pairwise(chain)
    )
    return (
        f"With scale_weights=False, {chain[1]!r} must be an overall weight, which is divided by "
        f"{chain[0]!r}. That leaves weights as low as {least:.2g} inside the groups of {level.name!r}, but a "
        "member cannot stand for less than itself, and such weights drive the variance between groups to "
        "zero. Leave scale_weights out. Or, if these are weights inside the groups, as Mplus and Stata take "
        f"them, make overall weights first:\n{products}"
    )
