"""What a stabilised fit adds to the log-likelihood: the log of the predictors' reliability at each level.

A latent slope is the slope below it, plus the manifest contextual effect over the estimated reliability r of
the observed means. That ratio has no moments, because the estimate of r can reach zero. The penalty ``a
log(r)`` keeps it positive. It has no units, and stays the same while the log-likelihood grows with the
sample.

The constant a follows from theory. With v degrees of freedom, the log of the estimate of 1 - r has the
variance 2 / v. The estimate of 1 / r therefore has a bias with the leading term ``2 (1 - r)^2 / (v r^3)``,
and the penalty moves it by minus a times that very amount. So a is 1. This is the part of the bias that grows
fastest as r falls, and that Fuller's (1987) modification takes as ``2 (1 - r) / r``. Zitzmann, Lüdtke and
Robitzsch (2015) reach a like end with a prior on the predictor's variance.

With several predictors, r is ``det(C) / det(C + N)``: C is the covariance of a level's parts given the
further terms, and N that of the sampling error in the mean of a unit of average size. The same a then holds
for the least reliable combination of them.
"""

import numpy as np

from nestwise.estimators.latent.system.implied import direct_paths, total_paths
from nestwise.estimators.latent.system.layout import Layout
from nestwise.numerics.arrays import Floats
from nestwise.numerics.pointwise import gram, invert, matmul, transpose


def penalty(layout: Layout, points: Floats) -> tuple[Floats, Floats]:
    """Return the penalty at `points` (count, k), and its derivatives. Moderators are at their means."""
    structure, data, x = layout.structure, layout.sample.statistics, points.T
    place, column, outcome = layout.mains
    slopes = np.zeros((structure.p + 3 * structure.q, structure.q, len(points)))
    slopes[column, outcome] = x[place]
    total, roots = total_paths(structure, direct_paths(structure, slopes)), layout.roots(x)
    spread = matmul(total, roots[: structure.q])
    covs = gram(spread)

    # An observed mean holds each lower level's variance, over the number of that level's units in it.
    members = np.array([1.0, data.sizes.mean(), data.sizes.sum() / (len(data.first) - 1)])
    value, by_covs = np.zeros(len(points)), np.zeros(covs.shape)
    for level in range(1, structure.depth):
        used = np.ix_(*[structure.predicting[level]] * 2)
        multiples = members[: level + 1] / members[level]
        own, log_own = invert(covs[used][:, :, level])
        observed, log_observed = invert(np.tensordot(covs[used][:, :, : level + 1], multiples, (2, 0)))
        value += log_own - log_observed
        by_covs[(*used, level)] += own
        by_covs[(*used, slice(level + 1))] -= observed[:, :, None] * multiples[:, None]

    # C = A root root' A' has the derivative 2 A' D A root by the root, and 2 A' D C by B.
    pulled = 2 * matmul(transpose(total), by_covs)
    by_slopes, by_roots, scores = np.zeros(slopes.shape), np.zeros(roots.shape), np.zeros(x.shape)
    direct_paths(structure, by_slopes)[...] = matmul(pulled, covs)
    by_roots[: structure.q] = matmul(pulled, spread)
    scores[place], scores[layout.at.covariances] = by_slopes[column, outcome], by_roots[tuple(layout.entries)]
    return value, scores.T
