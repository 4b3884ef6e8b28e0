"""The model of partly sampled groups for one predictor and equal sizes, as a study needs it.

The samples are those of `balanced.py`, and the likelihood is that of their three strata. Of the
predictor's mean square in a stratum, a part is the sampling error of each level below, and has that level's
slope. Taking those parts out gives the maximum in closed form, unless it implies a negative variance.
"""

import numpy as np

from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.ascent import ascend

_INSIDE = 0.02  # of a stratum's variance: where a search for a maximum on the boundary starts


def strata(slopes: Floats, x: Floats, residual: Floats, shares: tuple[float, float]) -> Floats:
    """Return the expected mean squares xx, xy and yy (3, strata, ...) of rows, groups and clusters.

    `x` and `residual` (3, ...) are each level's variances, times the sampled rows in one of its units.
    `shares` are those that were sampled of a group's members and of a cluster's groups.
    """
    moments, errors, own = [], np.zeros((3, *x.shape[1:]), dtype=x.dtype), 0.0
    for slope, variance, noise, share in zip(slopes, x, np.cumsum(residual, 0), (*shares, 1), strict=True):
        own = own + variance
        part = np.array([own, own * slope, own * slope**2])
        moments.append(errors + part)
        moments[-1][2] += noise
        errors, own = errors + (1 - share) * part, share * own
    return np.stack(moments, axis=1)


def sampled_slopes(samples: Floats, n2: int, n1: int, shares: tuple[float, float]) -> tuple[Floats, Integers]:
    """Return the ML slopes (samples, 3) and each fit's status."""
    n3 = samples.shape[1]
    x, y = (samples[..., 6:] - samples[..., 6:].mean(axis=1, keepdims=True)).transpose(2, 0, 1)
    df = n3 * np.array([[n2 * (n1 - 1)], [n2 - 1], [1]])
    top = n1 * n2 * np.array([x * x, x * y, y * y]).sum(axis=2)
    observed = np.concatenate([samples[..., :6].sum(axis=1).T, top]).reshape(3, 3, -1).swapaxes(0, 1) / df

    slopes, variances, residual = np.empty((3, 3, len(samples)))
    errors, lent, inside = np.zeros((3, len(samples))), np.zeros(len(samples)), np.ones(len(samples), bool)
    for level, share in enumerate((*shares, 1)):
        xx, xy, yy = observed[:, level] - errors
        slopes[level], variances[level] = xy / xx, xx - lent
        residual[level] = yy - xy**2 / xx - residual[:level].sum(axis=0)
        inside &= (variances[level] > 0) & (residual[level] > 0)
        errors, lent = errors + (1 - share) * np.array([xx, xy, xy**2 / xx]), share * xx

    codes, rest = np.where(inside, status.CONVERGED, status.BOUNDARY), np.flatnonzero(~inside)

    def objective(points: Floats, which: Integers) -> tuple[Floats, Floats]:
        """Return the log-likelihood and, by a complex step, its derivatives."""
        beta, x_root, root = (points.T[..., None] + 1e-20j * np.eye(9)[:, None]).reshape(3, 3, -1, 9)
        (xx, xy, yy), seen = strata(beta, x_root**2, root**2, shares), observed[..., rest[which], None]
        determinant = xx * yy - xy**2
        terms = np.log(determinant) + (yy * seen[0] - 2 * xy * seen[1] + xx * seen[2]) / determinant
        llf = -0.5 * (df[..., None] * terms).sum(axis=0)
        return llf[:, 0].real, llf.imag * 1e20

    if len(rest):
        xx, xy, yy = observed[..., rest]
        x_root = np.sqrt(np.maximum(variances[:, rest], _INSIDE * xx))
        root = np.sqrt(np.maximum(residual[:, rest], _INSIDE * yy))
        points, reached = ascend(objective, np.vstack([xy / xx, x_root, root]).T, negligible=1e-8)
        slopes[:, rest] = np.where(reached, points[:, :3].T, np.nan)
        codes[rest[~reached]] = status.NOT_CONVERGED
    return slopes.T, codes
