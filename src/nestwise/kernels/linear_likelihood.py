"""The deviance of a linear mixed model, its gradient and each cluster's score.

With V the covariance of the rows, r the generalised least-squares residual and M = X' inv(V) X,

    deviance = log|V| + r' inv(V) r   (+ log|M| under REML), without its constant.

Its derivative by the covariance of a level's effects is Z' (P - inv(V) r r' inv(V)) Z summed over that
level's groups, where P is inv(V), or under REML inv(V) less its projection on X. Once the rows are
whitened, everything that is subtracted there is the square of a few columns, called "explained" below.
"""

import math
from typing import NamedTuple

import numpy as np

from nestwise.kernels.compile import kernel
from nestwise.kernels.linalg import Floats, Integers, cholesky, invert
from nestwise.kernels.linear_groups import Groups, Model, Rows
from nestwise.kernels.roots import unpack
from nestwise.kernels.stacks import add_dots, combine, cross, dot, factorise, sum_runs, sweep, whiten


class State(NamedTuple):
    """What `evaluate` found at the last point, in arrays that it reuses.

    Attributes
    ----------
    beta, cov : (p,) and (p, p)
        The generalised least-squares coefficients, and inv(M).
    gradient, precision : (k,)
        The deviance's derivative by the variance parameters; Z' inv(V) Z of the average unit.
    weights : (1 or p + 1, p + 1)
        The combinations of [x, y] that are explained: the residual and, under REML, a basis of x.
    white : stack
        The explained columns (those combinations, then the top level's effects) and the whitened data.
    pulled, summed : stacks
        The products of [z, identity] with the explained columns, by group and by cluster.
    """

    beta: Floats
    cov: Floats
    gradient: Floats
    precision: Floats
    weights: Floats
    white: Floats
    pulled: Floats
    summed: Floats
    loadings: Floats
    factor: Floats


@kernel
def new_state(groups: Groups, model: Model) -> State:
    """Allocate the arrays for `evaluate`."""
    columns, rank, slots = groups.stack.shape
    m, k, outer = len(groups.within), len(model.pairs), model.outer
    combinations = m if model.reml else 1
    explained = combinations + outer
    return State(
        np.zeros(m - 1),
        np.zeros((m - 1, m - 1)),
        np.zeros(k),
        np.zeros(k),
        np.zeros((combinations, m)),
        np.empty((explained + columns, rank, slots)),
        np.empty((columns - m, explained, slots)),
        np.empty((outer, explained, len(groups.bounds) - 1)),
        np.empty((model.pairs[-1, 0] - outer, rank, slots)),
        np.empty((rank, rank, slots)),
    )


@kernel
def evaluate(groups: Groups, model: Model, state: State, root: Floats) -> float:
    """Return the deviance where the variance parameters are the square of `root`, and fill `state`."""
    pairs, outer, white, pulled, weights = model.pairs, model.outer, state.white, state.pulled, state.weights
    m, q, last = len(groups.within), pairs[-1, 0], len(pairs) - 1
    p, x_at = m - 1, len(weights) + outer
    z_at = x_at + m
    matrix, variance = unpack(root, pairs), root[last] ** 2
    pooled = 1.0 / variance if groups.spare != 0.0 or groups.within[p, p] > 0.0 else 0.0

    combine(groups.stack, m, matrix[outer:q], state.loadings, 0)  # the root's last column is zero here
    deviance = factorise(state.loadings, variance, groups.real, state.factor)
    whiten(state.factor, groups.stack, white, x_at)
    if pooled > 0.0:
        deviance += groups.spare * math.log(variance)
    if outer > 0:
        combine(white, z_at, matrix[:outer], white, x_at - outer)
        deviance += _absorb_clusters(white, x_at - outer, outer, z_at + outer, groups.bounds)

    products = np.empty((m, m))
    for a in range(m):
        for b in range(a + 1):
            products[a, b] = products[b, a] = pooled * groups.within[a, b] + dot(white, x_at + a, x_at + b)
    deviance += _least_squares(products, model.reml, state.beta, state.cov, weights)

    combine(white, x_at, weights, white, 0)
    cross(white, z_at, 0, pulled)
    sum_runs(pulled, groups.bounds, state.summed)
    for a in range(last):
        i, j = pairs[a, 0], pairs[a, 1]
        trace = dot(white, z_at + i, z_at + j)
        explained = dot(state.summed if i < outer else pulled, i, j)
        state.gradient[a] = (trace - explained) * (1.0 if i == j else 2.0)
        state.precision[a] = trace / groups.units[a]
    trace, explained = 0.0, 0.0
    for i in range(q, len(pulled)):
        trace += dot(white, z_at + i, z_at + i)
        explained += dot(pulled, i, i)
    for c in range(len(weights)):
        for a in range(m):
            for b in range(m):
                explained += pooled**2 * weights[c, a] * groups.within[a, b] * weights[c, b]
    state.gradient[last] = trace + pooled * groups.spare - explained
    state.precision[last] = (trace + pooled * abs(groups.spare)) / groups.units[last]
    return deviance if math.isfinite(deviance) else np.inf


@kernel
def _absorb_clusters(white: Floats, first: int, outer: int, stop: int, bounds: Integers) -> float:
    """Remove the top level's effects by penalised least squares; return what they add to log|V|."""
    parts, total = np.empty(stop), 0.0
    for k in range(len(bounds) - 1):
        for e in range(outer):
            white[first + e, 0, bounds[k] + e] = 1.0
        product = 1.0
        for e in range(first, first + outer):
            sweep(white, e, stop, bounds[k], bounds[k + 1], 0.0, parts)
            product *= parts[e]
        total += 2.0 * math.log(product)
    return total


@kernel
def _least_squares(products: Floats, reml: bool, beta: Floats, cov: Floats, weights: Floats) -> float:
    """Solve for the coefficients from the cross-products of [x, y]; return their part of the deviance."""
    p = len(beta)
    for a in range(p):
        for b in range(p):
            cov[a, b] = products[a, b]
    log_determinant, deviance = invert(cov, cov), products[p, p]
    for a in range(p):
        beta[a] = 0.0
        for b in range(p):
            beta[a] += cov[a, b] * products[b, p]
        deviance -= beta[a] * products[a, p]
        weights[0, a] = -beta[a]
    weights[0, p] = 1.0
    if not reml:
        return deviance if math.isfinite(log_determinant) else np.nan
    factor = np.empty((p, p))
    if not cholesky(cov, factor):
        return np.nan
    for a in range(p):
        for b in range(p):
            weights[1 + a, b] = factor[b, a]
    return deviance + log_determinant


@kernel
def cluster_scores(rows: Rows, groups: Groups, model: Model, state: State, variance: float) -> Floats:
    """Return each cluster's derivative (p + k, clusters) of the log-likelihood at the point in `state`.

    The parameters are the coefficients and then the variances. `rows` are as `compress` left them,
    and `variance` is the residual variance.
    """
    table, starts, counts, clusters = rows
    pairs, white, bounds = model.pairs, state.white, groups.bounds
    m, q, n_clusters = len(groups.within), pairs[-1, 0], len(bounds) - 1
    p, x_at = m - 1, len(state.weights) + model.outer
    z_at = x_at + m
    pooled = 1.0 / variance if variance > 0.0 else 0.0
    scores, each = np.zeros((p + len(pairs), n_clusters)), np.arange(n_clusters + 1)
    for a in range(len(pairs) - 1):
        i, j = pairs[a, 0], pairs[a, 1]
        weight = 0.5 if i == j else 1.0
        add_dots(white, z_at + i, z_at + j, bounds, -weight, scores[p + a])
        if i < model.outer:
            add_dots(state.summed, i, j, each, weight, scores[p + a])
        else:
            add_dots(state.pulled, i, j, bounds, weight, scores[p + a])
    residual, runs = scores[-1], np.zeros(n_clusters + 1, np.int64)
    for k in range(n_clusters):
        runs[k + 1] = starts[clusters[k + 1]]
        for j in range(clusters[k], clusters[k + 1]):
            residual[k] -= 0.5 * pooled * counts[j]
    for i in range(len(groups.real)):
        add_dots(groups.stack, m + q + i, m + q + i, bounds, 0.5 * pooled, residual)
        add_dots(white, z_at + q + i, z_at + q + i, bounds, -0.5, residual)
        add_dots(state.pulled, q + i, q + i, bounds, 0.5, residual)
    scratch = q + m
    for c in range(len(state.weights) - 1, -1, -1):  # ends with the residual in the scratch column
        combine(table, q, state.weights[c : c + 1], table, scratch)
        add_dots(table, scratch, scratch, runs, 0.5 * pooled**2, residual)
    for a in range(p):
        add_dots(white, x_at + a, 0, bounds, 1.0, scores[a])
        add_dots(table, q + a, scratch, runs, pooled, scores[a])
    return scores
