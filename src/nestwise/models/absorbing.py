"""The rows and terms that a single-level regression keeps when it absorbs groups."""

import numpy as np

from nestwise.design.matrices import Matrix
from nestwise.design.outcomes import Response
from nestwise.errors import DataError, UsageError, listing
from nestwise.estimators.single_level.absorbed import independent_columns
from nestwise.numerics.arrays import Integers

_FEW_ROWS = 20  # a group's own constant inflates logistic slopes by about 1 / (rows - 1)


def varying_columns(fixed: Matrix, units: Integers, name: str) -> tuple[list[int], tuple[str, ...]]:
    """List the constant and the columns that the groups `units` do not determine; note the others."""
    if not (free := independent_columns(fixed.values, units)):
        raise DataError(f"No term varies inside the groups of {name!r}, so absorbing them leaves nothing.")
    kept = [j for j, term in enumerate(fixed.names) if j in free or term == "Intercept"]
    omitted = [term for j, term in enumerate(fixed.names) if j not in kept]
    if not omitted:
        return kept, ()
    return kept, (f"Left out, since {name!r} and the other terms determine them: {listing(omitted)}.",)


def informative_rows(response: Response, units: Integers, name: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Mark the rows of groups whose own constant is finite, and say what such constants do to the fit."""
    family, sizes, events = response.family, np.bincount(units), np.bincount(units, response.y)
    if family.own_names:
        raise UsageError(
            f"family={family.name!r} cannot absorb groups. {family.wording.instead_of_absorbing}"
        )
    trials = np.bincount(units, np.broadcast_to(family.largest, len(units)))  # infinite for counts
    mixed = (events > 0) & (events < trials)
    if not mixed.any():
        raise DataError(f"The outcome varies inside no group of {name!r}, so absorbing them leaves nothing.")
    notes = []
    if not mixed.all():
        notes.append(
            f"{sizes[~mixed].sum():,} rows were dropped: the outcome does not vary in "
            f"{(~mixed).sum():,} groups of {name!r}."
        )
    if trials[mixed].mean() < _FEW_ROWS:
        notes.append(
            f"With {trials[mixed].mean():.1f} trials a group, a constant for each group biases the "
            "coefficients away from zero, to twice their size at two trials. Prefer nw.glmm."
        )
    return mixed[units], tuple(notes)
