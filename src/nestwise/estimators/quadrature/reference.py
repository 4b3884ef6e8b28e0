"""The likelihood of a nested model of any family, in plain NumPy. The kernels are tested against it.

======  ====================================================================================
Symbol  Meaning
======  ====================================================================================
eta     a row's fixed part x'beta, offset included
u, v    the standard normal effects of a group j, and of the cluster k that holds it
b, a    a row's loadings on u and v: its random columns times a root of the effects' covariance
f       the family's density of a row's outcome y, given its linear predictor
w       the weight of a row given its group, of a group given its cluster, or of a cluster
======  ====================================================================================

With weights of 1 this is the likelihood, and with others the pseudo-likelihood of Rabe-Hesketh and Skrondal
(2006). A model of two levels has no v, and each group is a cluster. Every integral is a sum over one even
grid: slow, but with no modes or Hermite points that could be misplaced.
"""

import numpy as np
from scipy import special

from nestwise.estimators.families import Family
from nestwise.estimators.families.reference import log_density
from nestwise.numerics.arrays import Floats, Integers


def grid(dimensions: int, width: float) -> tuple[Floats, Floats]:
    """Return points (count, dimensions) of a standard normal vector, and their log probabilities."""
    axis = np.arange(-6.4, 6.41, width)
    count = len(axis) ** dimensions
    points = axis[np.indices((len(axis),) * dimensions).reshape(dimensions, count).T]
    return points, special.log_softmax(-(points**2).sum(axis=1) / 2)


def cluster_logliks(
    family: Family,
    y: Floats,
    eta: Floats,
    own: Floats,
    b: Floats,
    groups: Integers,
    a: Floats | None = None,
    clusters: Integers | None = None,
    weights: tuple[Floats | float, Floats | float, Floats | float] = (1.0, 1.0, 1.0),
    width: float = 0.2,
) -> Floats:
    """Return each cluster's term of the log-likelihood.

    `groups` gives each row's group and `clusters` each group's cluster, as codes from 0. `weights` are those
    of the rows, the groups and the clusters.
    """
    a = np.empty((len(y), 0)) if a is None else a
    clusters = np.arange(groups.max() + 1) if clusters is None else clusters
    (u, log_p_u), (v, log_p_v) = grid(b.shape[1], width), grid(a.shape[1], width)
    w_row, w_group, w_cluster = weights

    predictor = eta + (u @ b.T)[:, None] + v @ a.T  # (u, v, rows)
    group_given_u_v = _sum_by(groups, w_row * log_density(family, y, predictor, own))
    group_given_v = special.logsumexp(group_given_u_v + log_p_u[:, None, None], axis=0)
    cluster_given_v = _sum_by(clusters, w_group * group_given_v)
    return w_cluster * special.logsumexp(cluster_given_v + log_p_v[:, None], axis=0)


def _sum_by(codes: Integers, values: Floats) -> Floats:
    return np.stack([values[..., codes == code].sum(axis=-1) for code in range(codes.max() + 1)], axis=-1)
