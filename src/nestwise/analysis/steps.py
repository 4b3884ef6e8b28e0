"""Whether a predictor has a slope: its categories, and the terms that jump as it changes."""

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.formula import expression
from nestwise.design.matrices import recode
from nestwise.design.syntax import factor_columns
from nestwise.numerics.arrays import Floats

_POINTS = 257  # of a grid
_ZOOMS = 4  # each narrows the grid 128 times, which leaves its points 2e-9 of the range apart
_SMALLEST = 1e-7  # step, as a share of its column's range
_VALUES = 1000  # of the predictor, that are each tried for a step at exactly that value


def values_of(design: ModelFrame, name: str) -> list | None:
    """Return the values of a predictor that is categorical or 0 and 1, the base first; or else None."""
    if (labels := design.fixed.labels.get(name)) is not None:
        return list(labels)
    column = design.frame[name].dropna()
    as_factor = any(code.startswith(("C(", "factor(")) for code in _computed_from(design, name))
    return sorted(column.unique().tolist()) if as_factor or column.isin([0, 1]).all() else None


def jumps(design: ModelFrame, name: str) -> list[str]:
    """List the computed factors that are not continuous in the numeric predictor `name`, within its range.

    A factor of numbers is tried, and not judged by its text: ``np.where(t > 3, t - 3, 0)`` has a slope.
    """
    computed = _computed_from(design, name)
    return [code for code in computed if code not in design.fixed.numeric or _has_step(design, name, code)]


def either_side(seen: Floats, here: Floats) -> tuple[Floats, Floats]:
    """Return values just below and above `here`, inside the range `seen`, where a spline is defined."""
    step = np.full(len(here), 1e-5 * seen.std())
    if seen.min() > 0:  # stay clear of zero, where a logarithm has no value
        step = np.where(here > 0, np.minimum(step, 1e-5 * here), step)
    low = np.where(here >= seen.min(), np.maximum(here - step, seen.min()), here - step)
    high = np.where(here <= seen.max(), np.minimum(here + step, seen.max()), here + step)
    return low, high


def _computed_from(design: ModelFrame, name: str) -> list[str]:
    factors = [factor for term in expression(design.formula.fixed) for factor in term.factors]
    codes = [f.expr for f in factors if f.expr in design.fixed.computed and name in factor_columns(f)]
    return list(dict.fromkeys(codes))


def _has_step(design: ModelFrame, name: str, code: str) -> bool:
    """Follow the factor's columns along `name`, in the row where they are largest, and look at their bends.

    A bend is a second difference. On a finer grid that of a curve or a kink shrinks, but a step's stays.
    """
    fixed = design.fixed
    own = [j for j, product in enumerate(fixed.products) if any(v.name == code for v in product)]
    spread = np.ptp(fixed.values[:, own], axis=0)
    complete = design.frame.notna().all(axis=1).to_numpy()
    template = design.frame.iloc[[np.argmax(complete * np.abs(fixed.values[:, own]).sum(axis=1))]]

    def bends(values: Floats) -> Floats:
        """Return the largest bend of any column, as a share of its range, inside each row of `values`."""
        rows: pd.DataFrame = template.iloc[np.zeros(values.size, int)].reset_index(drop=True)
        rows[name] = values.ravel()
        columns = recode(design.formula.fixed, fixed, rows)[:, own].reshape(*values.shape, -1)
        return np.nan_to_num(np.abs(np.diff(columns, 2, axis=1)) / np.where(spread > 0, spread, 1)).max(
            axis=2
        )

    seen = np.unique(design.frame[name].dropna().to_numpy(dtype=float))
    low, high = seen[0], seen[-1]

    # A step may stand at exactly one of the values, as in `t == 3`, where no grid would find it.
    tried = seen[:: 1 + len(seen) // _VALUES, None]
    width = 1e-9 * np.where(tried == 0, high - low, np.abs(tried)) * [-1, 0, 1]
    coarse, fine = (bends((tried + width * shrink).clip(low, high)) for shrink in (1, 0.01))
    if ((fine > 0.9 * coarse) & (fine > _SMALLEST)).any():
        return True

    # Any other is found by closing in on the largest bend. In the end it is all that bends.
    for _ in range(_ZOOMS):
        grid = np.linspace(low, high, _POINTS)
        found = bends(grid[None])[0]
        low, high = grid[found.argmax()], grid[found.argmax() + 2]
    third, _, largest = np.sort(found)[-3:]
    return bool(largest > _SMALLEST and largest > 1e5 * third)
