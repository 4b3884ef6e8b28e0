"""Both contextual models in closed form, for one predictor and groups of equal size.

A sample is an array (clusters, 8). Each cluster has the cross-products xx, xy and yy of its rows about
their group means; those of its group means about their mean, times the group size; and its means of x and y.
The mean squares of the three strata are then the ML estimates of

    L1 = sigma1,   L2 = L1 + n1 sigma2,   L3 = L2 + n1 n2 sigma3,

provided that they leave each sigma positive definite.
"""

import math

import numpy as np

from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.compile import kernel


@kernel
def balanced_fits(
    samples: Floats, n2: int, n1: int, latent: bool, jackknife: bool
) -> tuple[Floats, Floats, Integers]:
    """Return the slopes (samples, 3), their MLR or jackknife errors, and a status for each sample.

    The status is NOT_CONVERGED where the latent model's maximum, with or without a cluster, is on the
    boundary and so has no closed form. The manifest slopes and errors hold there too.
    """
    count, clusters, _ = samples.shape
    slopes, errors, codes = np.empty((count, 3)), np.empty((count, 3)), np.zeros(count, dtype=np.int64)
    own, mean = np.empty((9, clusters)), np.empty(9)
    per_row, per_group, rows = 1.0 / (n2 * (n1 - 1)), 1.0 / (n2 - 1), n1 * n2
    below = 1.0 if latent else 0.0
    for r in range(count):
        mean_x, mean_y = 0.0, 0.0
        for k in range(clusters):
            mean_x += samples[r, k, 6] / clusters
            mean_y += samples[r, k, 7] / clusters
        mean.fill(0.0)
        for k in range(clusters):  # each cluster's own mean squares, less those of the level below if latent
            x, y = samples[r, k, 6] - mean_x, samples[r, k, 7] - mean_y
            top = (rows * x * x, rows * x * y, rows * y * y)
            for i in range(3):
                first, second = samples[r, k, i] * per_row, samples[r, k, 3 + i] * per_group
                own[i, k], own[3 + i, k], own[6 + i, k] = (
                    first,
                    second - below * first,
                    top[i] - below * second,
                )
            for i in range(9):
                mean[i] += own[i, k]
        for i in range(9):
            mean[i] /= clusters

        residual_below = 0.0
        for level in range(3):
            xx, xy, yy = mean[3 * level], mean[3 * level + 1], mean[3 * level + 2]
            slope, total = xy / xx, 0.0
            if latent and not (xx > 0.0 and yy > slope * xy):
                codes[r] = status.NOT_CONVERGED
            if not latent and yy - slope * xy <= residual_below:
                codes[r] = status.BOUNDARY
            residual_below = yy - slope * xy
            if not jackknife:  # the sandwich of the estimating equation xy - slope * xx = 0
                for k in range(clusters):
                    total += (own[3 * level + 1, k] - slope * own[3 * level, k]) ** 2
                total /= (clusters * xx) ** 2
            else:  # a, b and c become xx, xy and yy without cluster k
                for k in range(clusters):
                    a, b, c = own[3 * level, k], own[3 * level + 1, k], own[3 * level + 2, k]
                    if level == 2:  # the grand means move too
                        x, y = samples[r, k, 6] - mean_x, samples[r, k, 7] - mean_y
                        move = rows / (clusters - 1)
                        a, b, c = a + move * x * x, b + move * x * y, c + move * y * y
                    a, b, c = clusters * xx - a, clusters * xy - b, clusters * yy - c
                    if latent and not (a > 0.0 and a * c > b * b):
                        codes[r] = status.NOT_CONVERGED
                    total += (b / a - slope) ** 2 * (clusters - 1) / clusters
            slopes[r, level], errors[r, level] = slope, math.sqrt(total)
    return slopes, errors, codes


@kernel
def draw_balanced(rng: np.random.Generator, roots: Floats, count: int, n3: int, n2: int, n1: int) -> Floats:
    """Draw `count` samples, given the lower Cholesky factors (3, 2, 2) of L1, L2 and L3."""
    samples = np.empty((count, n3, 8))
    scale = 1.0 / math.sqrt(n1 * n2)
    for r in range(count):
        for k in range(n3):
            for level in range(2):  # a Wishart matrix, by Bartlett's decomposition
                df = n2 * (n1 - 1) if level == 0 else n2 - 1
                first = 2.0 * rng.standard_gamma(0.5 * df)
                second = 2.0 * rng.standard_gamma(0.5 * (df - 1))
                length = math.sqrt(first)
                y = roots[level, 1, 0] * length + roots[level, 1, 1] * rng.standard_normal()
                samples[r, k, 3 * level] = roots[level, 0, 0] ** 2 * first
                samples[r, k, 3 * level + 1] = roots[level, 0, 0] * length * y
                samples[r, k, 3 * level + 2] = y * y + roots[level, 1, 1] ** 2 * second
            x = rng.standard_normal()
            samples[r, k, 6] = scale * roots[2, 0, 0] * x
            samples[r, k, 7] = scale * (roots[2, 1, 0] * x + roots[2, 1, 1] * rng.standard_normal())
    return samples
