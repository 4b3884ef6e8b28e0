"""The part of the random-intercept likelihood that the group means make, with its two derivatives.

In a cluster, group j's mean residual r_j has precision ``A_j = inv(sigma[1] + sigma[0] / n_j)`` given V.
With P the sum of the A_j, ``Q = inv(inv(P) + sigma[2])``, ``N = inv(P) Q`` and ``M = N sigma[2]``, the
inverse of their joint covariance has the blocks ``[j = l] A_j - A_j M A_l``. It turns the residuals into
u_j, whose sum is U. The information is ``g' inv(covariance) g``, where a parameter's g_j is its
derivative of the mean, or of the covariance applied to u, less the traces.

Every sum over a cluster's groups is weighted. `complete.py` gives the order of the parameters.
"""

from typing import NamedTuple

import numpy as np

from nestwise.estimators.latent.statistics import Statistics
from nestwise.estimators.latent.traces import pair_traces
from nestwise.numerics.arrays import Floats
from nestwise.numerics.compile import kernel
from nestwise.numerics.linalg import invert, multiply

_KEPT = 64  # group sizes whose A_j is kept, each in the slot of its remainder


class ClusterTerms(NamedTuple):
    """The terms of one cluster, in arrays that all clusters reuse."""

    precisions: Floats  # (groups, d, d): A_j
    residuals: Floats  # (groups, d): r_j, and in the end u_j
    total_precision: Floats  # (d, d): P, and then its inverse
    total_residual: Floats  # (d,): the sum of A_j r_j
    q: Floats  # (d, d)
    n: Floats  # (d, d)
    m: Floats  # (d, d): the covariance of V, given the data
    effect: Floats  # (d,): the mean of V, given the data
    u_sum: Floats  # (d,): U
    kept_precisions: Floats  # (slots, d, d): earlier A_j, which later groups of the same size share
    kept: Floats  # (slots, 2): the n_j of each, and the log determinant of its inverse


@kernel
def add_group_means(
    data: Statistics,
    coef: Floats,
    sigma: Floats,
    skip: int,
    second: bool,
    scores: Floats,
    information: Floats,
) -> float:
    """Add this part to the `scores` and, if `second`, to the lower triangle of the `information`."""
    d, first = coef.shape[1], data.first
    t, most = d * (d + 1) // 2, 0
    for k in range(len(first) - 1):
        most = max(most, first[k + 1] - first[k])
    terms = ClusterTerms(
        np.empty((most, d, d)),
        np.empty((most, d)),
        np.empty((d, d)),
        np.empty(d),
        np.empty((d, d)),
        np.empty((d, d)),
        np.empty((d, d)),
        np.empty(d),
        np.empty(d),
        np.empty((_KEPT, d, d)),
        np.zeros((_KEPT, 2)),
    )
    vector, wide = np.empty(d), np.zeros((3, d, len(information)))
    squares, pairs = np.empty((3, d, d)), np.empty((4, t, t))
    return _add_clusters(
        data, coef, sigma, skip, second, scores, information, terms, vector, wide, squares, pairs
    )


@kernel(_nrt=False)
def _add_clusters(
    data: Statistics,
    coef: Floats,
    sigma: Floats,
    skip: int,
    second: bool,
    scores: Floats,
    information: Floats,
    terms: ClusterTerms,
    vector: Floats,
    wide: Floats,
    squares: Floats,
    pairs: Floats,
) -> float:
    """Loop over the clusters, apart from all allocation: counting references would slow small ones."""
    llf, top_varies = 0.0, False
    for a in range(sigma.shape[1]):
        if sigma[2, a, a] != 0.0:
            top_varies = True
    for k in range(len(data.first) - 1):
        if k == skip:
            continue
        own = _sum_groups(data, k, coef, sigma, terms)
        if top_varies:
            own += _condition_cluster(sigma[2], terms)
        else:
            _without_cluster_effect(terms)
        own += _add_scores(data, k, len(coef), terms, vector, scores[k])
        llf += data.cluster_weights[k] * own
        if second:
            _add_squares(data, k, len(coef), terms, wide, information)
            _subtract_traces(data, k, terms, squares, pairs, information)
    return llf


@kernel(forceinline=True)
def _sum_groups(data: Statistics, k: int, coef: Floats, sigma: Floats, terms: ClusterTerms) -> float:
    """Form each A_j and r_j of cluster `k`, and their sums; return the groups' determinants' part."""
    (p, d), start = coef.shape, data.first[k]
    for a in range(d):
        terms.total_residual[a] = 0.0
        for b in range(d):
            terms.total_precision[a, b] = 0.0
    llf, low, end = 0.0, start, data.first[k + 1]
    while low < end:  # neighbours of one size, from `low` up to `high`, share their A_j
        size, high, run = data.sizes[low], low, 0.0
        while high < end and data.sizes[high] == size:
            high, run = high + 1, run + data.group_weights[high]
        a_j, kept = terms.kept_precisions[int(size) % _KEPT], terms.kept[int(size) % _KEPT]
        if size != kept[0]:
            for a in range(d):
                for b in range(d):
                    a_j[a, b] = sigma[1, a, b] + sigma[0, a, b] / size
            kept[0], kept[1] = size, invert(a_j, a_j)
        llf -= 0.5 * run * kept[1]
        for b in range(d):
            total = 0.0
            for j in range(low, high):
                value = data.means[j, p + b]
                for c in range(p):
                    value -= coef[c, b] * data.means[j, c]
                terms.residuals[j - start, b] = value
                total += data.group_weights[j] * value
            for a in range(d):
                terms.total_precision[a, b] += run * a_j[a, b]
                terms.total_residual[a] += a_j[a, b] * total
                for j in range(low - start, high - start):
                    terms.precisions[j, a, b] = a_j[a, b]
        low = high
    return llf


@kernel(forceinline=True)
def _condition_cluster(top: Floats, terms: ClusterTerms) -> float:
    """Form Q, N, M, U and the predicted V, whose covariance is `top`; return their part."""
    d, inverse, q, n, m = len(top), terms.total_precision, terms.q, terms.n, terms.m
    llf = -0.5 * invert(inverse, inverse)
    for a in range(d):
        for b in range(d):
            q[a, b] = inverse[a, b] + top[a, b]
    llf -= 0.5 * invert(q, q)
    multiply(inverse, q, n)
    multiply(n, top, m)
    for a in range(d):
        u_sum, effect = 0.0, 0.0
        for b in range(d):
            u_sum += n[b, a] * terms.total_residual[b]
            effect += m[a, b] * terms.total_residual[b]
        terms.u_sum[a], terms.effect[a] = u_sum, effect
        llf -= 0.5 * u_sum * effect
    return llf


@kernel(forceinline=True)
def _without_cluster_effect(terms: ClusterTerms) -> None:
    """Form the same where V is zero, as with two levels. Then they add nothing to the likelihood."""
    for a in range(len(terms.q)):
        terms.u_sum[a], terms.effect[a] = terms.total_residual[a], 0.0
        for b in range(len(terms.q)):
            terms.q[a, b] = terms.total_precision[a, b]
            terms.n[a, b] = 1.0 if a == b else 0.0
            terms.m[a, b] = 0.0


@kernel(forceinline=True)
def _add_scores(data: Statistics, k: int, p: int, terms: ClusterTerms, left: Floats, score: Floats) -> float:
    """Turn each r_j into u_j, and add to the cluster's `score`; return the residuals' part.

    A coefficient's score sums u_j times its regressor's mean. That of sigma[1] sums
    ``(u_j u_j' - A_j + A_j M A_j) / 2``, and that of sigma[0] the same over n_j. That of sigma[2] is
    ``(U U' - Q) / 2``. An entry off the diagonal stands in its matrix twice.
    """
    d, start, precisions, residuals = len(left), data.first[k], terms.precisions, terms.residuals
    t, groups, llf = d * (d + 1) // 2, data.first[k + 1] - start, 0.0
    weights, sizes, means = data.group_weights[start:], data.sizes[start:], data.means[start:]
    for j in range(groups):
        for a in range(d):
            left[a] = residuals[j, a] - terms.effect[a]
        for a in range(d):
            value = 0.0
            for b in range(d):
                value += precisions[j, a, b] * left[b]
            residuals[j, a] = value
            llf -= 0.5 * weights[j] * value * left[a]
    weight, u = data.cluster_weights[k], p * d
    for a in range(d):
        for c in range(p):
            total = 0.0
            for j in range(groups):
                total += weights[j] * residuals[j, a] * means[j, c]
            score[c * d + a] += weight * total
        for b in range(a + 1):
            per_row, total, trace = 0.0, 0.0, 0.0
            for j in range(groups):
                if j == 0 or sizes[j] != sizes[j - 1]:
                    trace = precisions[j, a, b]
                    for c in range(d):
                        for e in range(d):
                            trace -= precisions[j, a, c] * terms.m[c, e] * precisions[j, e, b]
                value = weights[j] * (residuals[j, a] * residuals[j, b] - trace)
                per_row, total = per_row + value / sizes[j], total + value
            half = weight * (0.5 if a == b else 1.0)
            score[u] += half * per_row
            score[u + t] += half * total
            score[u + 2 * t] += half * (terms.u_sum[a] * terms.u_sum[b] - terms.q[a, b])
            u += 1
    return llf


@kernel(forceinline=True)
def _add_squares(
    data: Statistics, k: int, p: int, terms: ClusterTerms, wide: Floats, information: Floats
) -> None:
    """Add ``g' inv(covariance) g`` of cluster `k`: the sum of ``g_j' A_j g_j``, less ``h' M h``.

    h sums the A_j g_j. A coefficient's g_j holds its regressor's mean. With E the derivative of a covariance
    by one of its entries, g_j is ``E u_j / n_j`` for sigma[0], ``E u_j`` for sigma[1], and ``E U`` for
    sigma[2].
    """
    g, product, total = wide[0], wide[1], wide[2]  # g_j, A_j g_j, and h
    (d, size), start, u_j, u_sum = g.shape, data.first[k], terms.residuals, terms.u_sum
    t, at = d * (d + 1) // 2, p * d
    total.fill(0.0)
    for j in range(data.first[k + 1] - start):
        weight, share, u = data.group_weights[start + j], 1.0 / data.sizes[start + j], at
        for a in range(d):
            for c in range(p):
                g[a, c * d + a] = data.means[start + j, c]
            for b in range(a + 1):
                g[a, u], g[b, u] = share * u_j[j, b], share * u_j[j, a]
                g[a, u + t], g[b, u + t] = u_j[j, b], u_j[j, a]
                g[a, u + 2 * t], g[b, u + 2 * t] = u_sum[b], u_sum[a]
                u += 1
        for a in range(d):
            for u in range(size):
                value = 0.0
                for b in range(d):
                    value += terms.precisions[j, a, b] * g[b, u]
                product[a, u] = weight * value
                total[a, u] += weight * value
            for u in range(size):
                value = data.cluster_weights[k] * g[a, u]
                if value != 0.0:
                    for v in range(u + 1):
                        information[u, v] += value * product[a, v]
    multiply(terms.m, total, product)
    for a in range(d):
        for u in range(size):
            value = data.cluster_weights[k] * total[a, u]
            for v in range(u + 1):
                information[u, v] -= value * product[a, v]


@kernel(forceinline=True)
def _subtract_traces(
    data: Statistics, k: int, terms: ClusterTerms, squares: Floats, pairs: Floats, information: Floats
) -> None:
    """Subtract ``tr(X D X D') / 2`` of cluster `k`, for each two entries of the covariances.

    X is the inverse of the means' joint covariance, and D and D' are that covariance's derivatives by the two
    entries. With E an entry's derivative of its own matrix, D has the diagonal blocks ``E / n_j`` for
    sigma[0] and E for sigma[1], and E in every block for sigma[2]. Neighbours of one size count at once.
    """
    d, t, start, end, m = len(terms.q), pairs.shape[1], data.first[k], data.first[k + 1], terms.m
    at, weight = len(information) - 3 * t, data.cluster_weights[k]
    scratch, shrunk, transposed, traces, mixed = squares[0], squares[1], squares[2], pairs[0], pairs[1]
    sums = pairs[2:]  # sums[l, u]: the lower triangle of the sum over j of A_j (derivative u of level l) A_j
    sums.fill(0.0)

    # The two lower levels, inside each group: tr(A_j E A_j F) / 2 - tr(A_j E A_j M A_j F).
    run = 0.0
    for j in range(start, end):
        run += data.group_weights[j]
        if j + 1 < end and data.sizes[j + 1] == data.sizes[j]:
            continue
        share, a_j = 1.0 / data.sizes[j], terms.precisions[j - start]
        multiply(a_j, m, scratch)
        multiply(scratch, a_j, shrunk)
        pair_traces(a_j, a_j, traces)
        pair_traces(a_j, shrunk, mixed)
        v = 0
        for a in range(d):
            for b in range(a + 1):
                for u in range(t):
                    value = run * traces[u, v] * (1.0 if a == b else 0.5)
                    sums[0, u, v] += share * value
                    sums[1, u, v] += value
                    value = weight * run * (0.5 * traces[u, v] - mixed[u, v])
                    information[at + u, at + v] -= share * share * value
                    information[at + t + u, at + v] -= share * value
                    information[at + t + u, at + t + v] -= value
                v += 1
        run = 0.0

    # With H a lower level's entry of `sums`: tr(H M H' M) / 2 for two such entries, and
    # tr(H N F N') / 2 for one such with an entry F of the top level.
    for a in range(d):
        for b in range(d):
            transposed[a, b] = terms.n[b, a]
    pair_traces(m, m, traces)
    pair_traces(transposed, terms.n, mixed)
    for level in range(2):
        for u in range(t):
            row = at + level * t + u
            for v in range(t):
                with_m, with_n = 0.0, 0.0
                for w in range(t):
                    with_m += sums[level, u, w] * traces[w, v]
                    with_n += sums[level, u, w] * mixed[w, v]
                information[at + 2 * t + v, row] -= 0.5 * weight * with_n
                for other in range(level + 1):
                    for w in range(t):
                        information[row, at + other * t + w] -= 0.5 * weight * with_m * sums[other, w, v]

    # The top level with itself: tr(Q E Q F) / 2.
    pair_traces(terms.q, terms.q, traces)
    for u in range(t):
        for v in range(t):
            information[at + 2 * t + u, at + 2 * t + v] -= 0.5 * weight * traces[u, v]
