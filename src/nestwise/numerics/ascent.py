"""The shared search: a quasi-Newton method for many problems at once, which needs only their scores.

The information is measured by differences of scores, and updated by BFGS for as long as that gains quickly.
Use it for any new likelihood. The searches that stay apart say in their docstrings what they gain.
"""

from collections.abc import Callable

import numpy as np

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.symmetric import matrix_function

# From points (count, r), and the problem that each belongs to, to values (count,) and scores (count, r).
Objective = Callable[[Floats, Integers], tuple[Floats, Floats]]

STEP = 1e-7  # for differences, in parameters of a scale near 1
_ITERATIONS = 150
_HALVINGS = 20
_UPWARD = 1e-4  # upward curvature that is no error of the differences
_SIDESTEP = 0.1  # the step along it
_NEAR_ZERO = 1e-3
SLACK = 1e-6  # a loss that rounding or quadrature may cause
_ENOUGH = 1e-3  # the share of the promised gain that a step must bring


def ascend(
    objective: Objective,
    start: Floats,
    information: Floats | None = None,
    negligible: float = 1e-11,
    approximate: bool = False,
    roots: np.ndarray | bool = True,
    slack: float = SLACK,
) -> tuple[Floats, np.ndarray]:
    """Return each problem's maximum (problems, r), and whether it was reached.

    `information` (problems, r, r) is a guess of that at the `start`. A search ends with a step whose squared
    length in standard errors is `negligible`. The scores of an `approximate` objective may not match its
    values, so its search gives up once a step has been halved and still loses. A loss of `slack` is no loss.

    A likelihood is even in the root of a variance, so a root of zero has a score of zero even where it should
    grow. The information is therefore measured anew whenever a parameter that is marked in `roots` (r,)
    arrives at zero, and a search that would end where the curvature is upward steps aside.
    """
    points = start.copy()
    reached = np.zeros(len(start), dtype=bool)
    last_gain = np.full(len(start), np.inf)
    last_saddle = np.full(len(start), -np.inf)  # the value at the saddle that each problem last left

    # From here on, `value`, `score`, `information` and `sidestep` hold the `active` problems only.
    active: np.ndarray = np.arange(len(start))
    value, score = objective(points, active)
    if information is None:
        information = curvature(objective, points, active, score)
    information, sidestep = _definite_and_sidestep(information)

    for _ in range(_ITERATIONS):
        step = np.linalg.solve(information, score[..., None])[..., 0]
        gain = (step * score).sum(axis=1)
        level = gain < negligible
        at_saddle = level & sidestep.any(axis=1) & (value > last_saddle[active] + SLACK)
        step[at_saddle] = sidestep[at_saddle]
        last_saddle[active[at_saddle]] = value[at_saddle]

        done = level & ~at_saddle
        reached[active[done]] = True
        points[active[done]] += step[done]
        going = ~done & np.isfinite(value + gain)
        if not going.any():
            break
        active, value, score = active[going], value[going], score[going]
        information, step, gain = information[going], step[going], gain[going]

        origin, before = points[active], value
        step, value, new_score, halved = _line_search(objective, origin, active, value - slack, score, step)
        points[active] = origin + step
        if approximate:
            value[halved & (value < before)] = np.nan

        change, score = score - new_score, new_score
        expected = (information @ step[..., None])[..., 0]
        too_flat = ~((change * step).sum(axis=1) > 0.1 * (expected * step).sum(axis=1))
        slow = gain > last_gain[active] / 3
        arrived = (np.abs(points[active]) < _NEAR_ZERO) & (np.abs(origin) >= _NEAR_ZERO)
        at_zero = (arrived & roots).any(axis=1)
        stale = halved | too_flat | slow | at_zero | at_saddle[going]
        last_gain[active] = gain

        good = ~stale  # BFGS: exchange the curvature that was expected along the step for that which was seen
        information[good] += _rank_one(change[good], step[good]) - _rank_one(expected[good], step[good])
        sidestep = np.zeros(score.shape)
        if stale.any():
            measured = curvature(objective, points[active[stale]], active[stale], score[stale])
            information[stale], sidestep[stale] = _definite_and_sidestep(measured)
    return points, reached


def curvature(objective: Objective, points: Floats, which: Integers, scores: Floats) -> Floats:
    """Return the information (count, r, r) at `points`, which have these `scores`."""
    count, r = points.shape
    neighbours = (points[:, None] + STEP * np.eye(r)).reshape(-1, r)
    _, moved = objective(neighbours, which.repeat(r))
    slopes = (scores[:, None] - moved.reshape(count, r, r)) / STEP
    return (slopes + slopes.mT) / 2


def definite(information: Floats) -> Floats:
    """Make each eigenvalue positive, so that a Newton step leads uphill."""
    information = np.nan_to_num(information, posinf=0.0, neginf=0.0)
    scale = np.sqrt(np.maximum(np.abs(np.einsum("...ii->...i", information)), 1e-6))
    scale = scale[..., None] * scale[..., None, :]
    return scale * matrix_function(information / scale, lambda values: np.maximum(np.abs(values), 1e-9))


def _line_search(
    objective: Objective, origin: Floats, which: Integers, value: Floats, score: Floats, step: Floats
) -> tuple[Floats, Floats, Floats, np.ndarray]:
    """Halve each `step` until it gains enough over `value`.

    Returns the steps, the values and scores at their ends, and which steps were halved. The value is NaN
    where no step leads uphill.
    """
    excess = np.abs(step) / (1 + np.abs(origin))  # no parameter may move by more than 1 plus its size
    step = step / np.maximum(excess.max(axis=1, keepdims=True), 1)
    new_value, new_score = objective(origin + step, which)
    halved = np.zeros(len(step), dtype=bool)
    for _ in range(_HALVINGS):
        promised = (step * score).sum(axis=1)
        poor = ~(new_value >= value + _ENOUGH * promised)
        if not poor.any():
            break
        step[poor] /= 2
        halved |= poor
        new_value[poor], new_score[poor] = objective(origin[poor] + step[poor], which[poor])
    new_value[poor] = np.nan
    return step, new_value, new_score, halved


def _rank_one(vector: Floats, step: Floats) -> Floats:
    """Return v v' / v's for each `vector` v and `step` s."""
    return vector[:, :, None] * vector[:, None] / (vector * step).sum(axis=1)[:, None, None]


def _definite_and_sidestep(information: Floats) -> tuple[Floats, Floats]:
    """Return `definite` information, and a short step (count, r) along upward curvature, or else zeros."""
    positive = definite(information)
    added = np.nan_to_num(positive - information, posinf=0.0, neginf=0.0)  # spans the upward directions
    sizes = np.einsum("...ii->...i", added)
    sidestep = np.zeros(sizes.shape)
    upward = np.flatnonzero(sizes.max(axis=1) > _UPWARD)
    if len(upward):
        largest_column = added[upward, sizes[upward].argmax(axis=1), :, None]
        direction = np.linalg.solve(positive[upward], largest_column)[..., 0]
        sidestep[upward] = _SIDESTEP * direction / np.abs(direction).max(axis=1, keepdims=True)
    return positive, sidestep
