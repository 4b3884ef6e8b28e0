"""The tuned likelihood of complete data whose groups share their covariances, and its two derivatives.

A row's d responses are ``z = coef.T @ w + V + U + R``, with covariances ``sigma[0]`` of R (rows),
``sigma[1]`` of U (groups) and ``sigma[2]`` of V (clusters). The parameters are, in order, `coef`
(p, d) by rows and then the lower triangle of each `sigma` by rows.

The likelihood is a product of two parts: the deviations from the group means, and the group means.
A weight counts its unit that many times. `general.py` has the same likelihood without the tuning.
"""

import numpy as np

from nestwise.estimators.latent.group_means import add_group_means
from nestwise.estimators.latent.statistics import Statistics
from nestwise.estimators.latent.traces import pair_traces
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.compile import kernel
from nestwise.numerics.linalg import invert, multiply


@kernel
def evaluate(
    data: Statistics, coef: Floats, sigma: Floats, skip: int, second: bool
) -> tuple[float, Floats, Floats]:
    """Return the log-likelihood less its constant, each cluster's weighted score, and the information.

    Cluster `skip` is left out (-1: none). The observed information, which takes most of the time, is
    complete only if `second`. The log-likelihood is NaN outside the parameter space.
    """
    p, d = coef.shape
    size = p * d + 3 * (d * (d + 1) // 2)
    scores, information = np.zeros((len(data.first) - 1, size)), np.zeros((size, size))
    llf = _add_deviations(data, coef, sigma, skip, scores, information)
    llf += add_group_means(data, coef, sigma, skip, second, scores, information)
    for a in range(size):  # both parts fill the lower triangle
        for b in range(a):
            information[b, a] = information[a, b]
    return llf, scores, information


@kernel
def _add_deviations(
    data: Statistics, coef: Floats, sigma: Floats, skip: int, scores: Floats, information: Floats
) -> float:
    """Add the part of the deviations, which is ``-(df log|sigma[0]| + tr A C W C') / 2``.

    A is the inverse of sigma[0], W holds the columns' cross-products, and C turns columns into residuals.
    """
    first, sizes, _, varying, within, group_weights, cluster_weights = data
    (p, d), r = coef.shape, len(varying)
    precision, contrast = np.empty((d, d)), np.zeros((d, r))
    for i in range(d):
        for j in range(d):
            precision[i, j] = sigma[0, i, j]
        if precision[i, i] == 0.0:  # a response that is constant inside groups has no deviations
            precision[i, i] = 1.0
        for c in range(r):
            if varying[c] < p:
                contrast[i, c] = -coef[varying[c], i]
            elif varying[c] == p + i:
                contrast[i, c] = 1.0
    log_determinant = invert(precision, precision)
    scaled, cross = np.empty((d, r)), np.empty((d, r))  # A C, and A C W
    multiply(precision, contrast, scaled)

    llf, total_df, total, scatter = 0.0, 0.0, np.zeros((r, r)), np.zeros((d, d))
    for k in range(len(first) - 1):
        if k == skip:
            continue
        df = 0.0
        for j in range(first[k], first[k + 1]):
            df += cluster_weights[k] * group_weights[j] * (sizes[j] - 1.0)
        total_df += df

        # The score of the coefficients is A C W, in the regressors' columns.
        for c in range(r):
            for e in range(r):
                total[c, e] += within[k, c, e]
            for i in range(d):
                value = 0.0
                for e in range(r):
                    value += scaled[i, e] * within[k, c, e]
                cross[i, c] = value
                llf -= 0.5 * value * contrast[i, c]
                if varying[c] < p:
                    scores[k, varying[c] * d + i] += value

        # That of sigma[0] is (A C W C' A - df A) / 2. An entry off the diagonal stands in it twice.
        u = p * d
        for a in range(d):
            for b in range(a + 1):
                value = 0.0
                for c in range(r):
                    value += cross[a, c] * scaled[b, c]
                scatter[a, b] += value
                scatter[b, a] = scatter[a, b]
                scores[k, u] += (0.5 if a == b else 1.0) * (value - df * precision[a, b])
                u += 1

    multiply(scaled, total, cross)
    for a in range(d):
        for b in range(d):
            scatter[a, b] -= 0.5 * total_df * precision[a, b]
    _add_deviations_information(varying, p, precision, total, cross, scatter, information)
    return llf - 0.5 * total_df * log_determinant


@kernel(forceinline=True)
def _add_deviations_information(
    varying: Integers,
    p: int,
    precision: Floats,
    total: Floats,
    cross: Floats,
    scatter: Floats,
    information: Floats,
) -> None:
    """Add minus the derivatives of those scores, summed over the clusters.

    `total` is W, `cross` is A C W, and `scatter` is ``A C W C' A - df A / 2``. A change E of sigma[0]
    changes A by -A E A. So two coefficients have A times W, a coefficient and an entry E have ``A E cross``,
    and two entries E and F have ``tr(A E scatter F)``.
    """
    d, regressors = len(precision), 0
    while regressors < len(varying) and varying[regressors] < p:
        regressors += 1
    for c in range(regressors):
        for i in range(d):
            for e in range(regressors):
                for j in range(d):
                    information[varying[c] * d + i, varying[e] * d + j] += precision[i, j] * total[c, e]
            u = p * d
            for a in range(d):
                for b in range(a + 1):
                    value = precision[i, a] * cross[b, c] + precision[i, b] * cross[a, c]
                    information[u, varying[c] * d + i] += (0.5 if a == b else 1.0) * value
                    u += 1
    t = d * (d + 1) // 2
    traces = np.empty((t, t))
    pair_traces(precision, scatter, traces)
    for u in range(t):
        for v in range(t):
            information[p * d + u, p * d + v] += traces[u, v]
