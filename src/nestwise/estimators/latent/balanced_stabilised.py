"""The stabilised model for the samples of `balanced.py`, from the mean squares of their three strata.

A point holds, for each level, the SD of x, the slope and the residual SD, with both SDs times the root of a
unit's size. The penalty of `system/penalty.py` is then ``log(1 - L1 / L2) + log(1 - L2 / L3)``, in the
strata's expected mean squares L of x. It leaves each stratum's own regression of y on x as it is. So with
``h2 = L1 / (L2 - L1)``, the level-2 slope is the manifest one, plus h2 times the manifest contextual effect.

Mean squares have the axes (strata, 3, ...), with xx, xy and yy on the second. The samples come last.
"""

from functools import partial

import numpy as np

from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.ascent import ascend, curvature, definite

_SETTLED = 1e-9  # the relative change of h that ends its iteration
_ZERO = 1e-5  # a residual SD on the boundary, relative to that of x
_INSIDE = 0.2  # and one from which a search starts


def stabilised_fits(samples: Floats, n2: int, n1: int, cov_type: str) -> tuple[Floats, Floats, Integers]:
    """Return the slopes (samples, 3), a root (samples, any, 3) of their covariance, and each status."""
    clusters, means = samples.shape[1], samples[..., 6:] - samples[..., 6:].mean(axis=1, keepdims=True)
    top = n1 * n2 * means[..., [0, 0, 1]] * means[..., [0, 1, 1]]
    per_cluster = np.array([n2 * (n1 - 1), n2 - 1, 1.0])
    own = (
        np.concatenate([samples[..., :6], top], axis=2).T.reshape(3, 3, clusters, -1)
        / per_cluster[:, None, None, None]
    )
    squares, df = own.mean(axis=2), clusters * per_cluster
    points = _maximum(squares, df)
    slopes, codes = points[:, 1], np.where((points[:, 2] == 0).any(axis=0), status.BOUNDARY, status.CONVERGED)
    codes[np.isnan(slopes[0])] = status.NOT_CONVERGED
    if cov_type == "jackknife":
        own[2] *= clusters / (clusters - 1)  # the grand means move too
        others = (clusters * squares[:, :, None] - own) / (clusters - 1)
        without = _maximum(others.reshape(3, 3, -1), df - per_cluster)[:, 1].reshape(3, clusters, -1)
        return slopes.T, (without - slopes[:, None]).T * np.sqrt(1 - 1 / clusters), codes

    flat, each = np.nan_to_num(points.reshape(9, -1).T, nan=1.0), np.arange(len(samples))
    objective = partial(_objective, squares, df)
    scores = objective(flat, each)[1]
    bread = np.linalg.inv(definite(curvature(objective, flat, each, scores)))
    if cov_type == "model":
        return slopes.T, np.linalg.cholesky(bread[:, 1::3, 1::3]).mT, codes
    units = np.eye(9).reshape(9, 3, 3, 1)  # the scores are linear in the mean squares
    by_squares = np.stack([_objective(squares + unit, df, flat, each)[1] - scores for unit in units], axis=1)
    pulls = (own - squares[:, :, None]).reshape(9, clusters, -1).T / clusters
    return slopes.T, pulls @ (by_squares @ bread[..., 1::3]), codes


def _maximum(squares: Floats, df: Floats) -> Floats:
    """Return the points (3, 3, samples): in closed form, or by a search if that has a negative variance."""
    xx, xy, yy = squares.swapaxes(0, 1)
    h, (rows, groups, clusters) = np.zeros((4, xx.shape[1])), 2 / df  # h is zero at both ends
    todo: np.ndarray = np.arange(xx.shape[1])
    while len(todo):  # h2 given h3, and h3 given h2, each solve a quadratic
        first, second, third = xx[:, todo]
        before = h[2, todo]
        h[1, todo] = middle = _positive_root(second / first, 1.0, rows, 1 + groups * before, groups)
        h[2, todo] = upper = _positive_root(third / second, 1 - groups * middle, groups, 1.0, clusters)
        todo = todo[np.abs(upper - before) > _SETTLED * upper]
    expected = xx / (1 + 2 / df[:, None] * np.diff(h, axis=0))
    manifest, variance = xy / xx, expected / (1 + h[:3])
    contextual = np.diff(manifest, axis=0, prepend=0)
    residual = np.diff(yy - manifest * xy, axis=0, prepend=0) - contextual**2 * expected * h[:3]
    points = np.stack([np.sqrt(variance), manifest + h[:3] * contextual, np.sqrt(residual.clip(0))], axis=1)

    if len(outside := np.flatnonzero((residual <= 0).any(axis=0))):
        start = points[..., outside]
        start[:, 2] = np.maximum(start[:, 2], _INSIDE * start[0, 2])
        with np.errstate(all="ignore"):
            found, reached = ascend(
                partial(_objective, squares[..., outside], df), start.reshape(9, -1).T.copy()
            )
        found = np.where(reached, found.T, np.nan).reshape(3, 3, -1)
        found[:, 2] *= np.abs(found[:, 2]) > _ZERO * np.sqrt(xx[:, outside])
        points[..., outside] = found
    return points


def _positive_root(ratio: Floats, lower: Floats | float, a: float, upper: Floats | float, b: float) -> Floats:
    """Solve ``(1 + h) (upper - b h) = ratio h (lower + a h)``."""
    linear = ratio * lower - upper + b
    return 2 * upper / (linear + np.sqrt(linear**2 + 4 * (ratio * a + b) * upper))


def _objective(squares: Floats, df: Floats, points: Floats, which: Integers) -> tuple[Floats, Floats]:
    """Return the penalised log-likelihood and its derivatives at `points` (count, 9), as `ascend` asks."""
    sd, slope, noise = points.T.reshape(3, 3, -1).swapaxes(0, 1)
    xx, xy, yy = squares[..., which].swapaxes(0, 1)
    expected = np.cumsum([sd**2, sd**2 * slope, (sd * slope) ** 2 + noise**2], axis=1)
    determinant = expected[0] * expected[2] - expected[1] ** 2
    a, b, c = expected[2] / determinant, -expected[1] / determinant, expected[0] / determinant  # the inverse
    value = -df / 2 @ (np.log(determinant) + a * xx + 2 * b * xy + c * yy)
    value += np.log(sd**2 / expected[0]).sum(axis=0)

    # By a stratum's matrix, the derivative is df (P M P - P) / 2, with the inverse P and the mean squares M.
    by_xx = df[:, None] / 2 * (a * a * xx + 2 * a * b * xy + b * b * yy - a) - 1 / expected[0]
    by_xy = df[:, None] / 2 * (a * b * xx + (a * c + b * b) * xy + b * c * yy - b)
    by_yy = df[:, None] / 2 * (b * b * xx + 2 * b * c * xy + c * c * yy - c)
    by_xx, by_xy, by_yy = np.tri(3).T @ [by_xx, by_xy, by_yy]  # a level is part of the strata from its own up
    by_sd = sd * (by_xx + 2 * slope * by_xy + slope**2 * by_yy) + 1 / sd
    scores = 2 * np.stack([by_sd, sd**2 * (by_xy + slope * by_yy), noise * by_yy], axis=1)
    return value, scores.reshape(9, -1).T
