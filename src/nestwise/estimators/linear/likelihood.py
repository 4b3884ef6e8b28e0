"""The deviance of a linear mixed model and its gradient.

With V the covariance of the rows, r the generalised least-squares residual and M = X' inv(V) X,

    deviance = log|V| + r' inv(V) r   (+ log|M| under REML), without its constant.             (1)

A change dV of the covariance changes it by tr(dV (P - inv(V) r r' inv(V))), where P is inv(V), or under REML
inv(V) less its projection on X. The coefficients are at their optimum, so their own change adds nothing.
The derivative by the covariance of a level's effects is therefore

    Z' (P - inv(V) r r' inv(V)) Z,   summed over that level's groups,                          (2)

and that by the residual variance is the trace of (2) with the identity in the place of Z. Once the rows are
whitened, everything that (2) subtracts is the square of a few columns, called "explained" below.

A group's weight multiplies its part of the deviance, and so does a cluster's. The whitened rows are
therefore multiplied by the square roots of both. `reference.py` has the same likelihood without the tuning.
"""

import math
from typing import NamedTuple

import numpy as np

from nestwise.estimators.linear.groups import Groups, Structure
from nestwise.numerics.arrays import Floats
from nestwise.numerics.compile import kernel
from nestwise.numerics.linalg import cholesky, invert
from nestwise.numerics.stacks import add_products, combine, cross, dot, factorise, sum_runs, sweep, whiten


class State(NamedTuple):
    """What `evaluate` found at the last point, in arrays that it reuses.

    Attributes
    ----------
    root : (q + 1, q + 1)
        The point itself, as a matrix.
    beta, cov : (p,) and (p, p)
        The generalised least-squares coefficients, and inv(M).
    gradient, precision : (k,)
        The deviance's derivative by the variance parameters; Z' inv(V) Z of the average unit.
    contrasts : (1 or p + 1, p + 1)
        The combinations of [x, y] that are explained: the residual and, under REML, a basis of x.
    whitened : stack
        For one tile: the explained columns (those combinations, then the top level's effects),
        and the whitened [x, y, z, identity].
    by_group, by_cluster : stacks
        Its products of [z, identity] with the explained columns, by group and by cluster, each
        times the square root of the unit's overall weight.
    loadings, factor, products
        Scratch space.
    """

    root: Floats
    beta: Floats
    cov: Floats
    gradient: Floats
    precision: Floats
    contrasts: Floats
    whitened: Floats
    by_group: Floats
    by_cluster: Floats
    loadings: Floats
    factor: Floats
    products: Floats


@kernel
def new_state(groups: Groups, model: Structure) -> State:
    """Allocate the arrays for `evaluate`."""
    _, columns, rank, slots = groups.stack.shape
    m, q, k, outer = len(groups.within), model.pairs[-1, 0], len(model.pairs), model.outer
    combinations = m if model.reml else 1
    explained = combinations + outer
    return State(
        np.zeros((q + 1, q + 1)),
        np.zeros(m - 1),
        np.zeros((m - 1, m - 1)),
        np.zeros(k),
        np.zeros(k),
        np.zeros((combinations, m)),
        np.empty((explained + columns, rank, slots)),
        np.empty((columns - m, explained, slots)),
        np.empty((outer, explained, groups.bounds.shape[1] - 1)),
        np.empty((q - outer, rank, slots)),
        np.empty((rank, rank, slots)),
        np.empty((m, m)),
    )


@kernel(_nrt=False)
def evaluate(groups: Groups, model: Structure, state: State, root: Floats) -> float:
    """Return the deviance where the variance parameters are the square of `root`, and fill `state`."""
    pairs, whitened, by_group, contrasts = model.pairs, state.whitened, state.by_group, state.contrasts
    m, q, last, tiles = len(groups.within), pairs[-1, 0], len(pairs) - 1, len(groups.stack)
    x_at = len(contrasts) + model.outer
    z_at = x_at + m
    for a in range(last + 1):
        state.root[pairs[a, 0], pairs[a, 1]] = state.root[pairs[a, 1], pairs[a, 0]] = root[a]
    variance, products = root[last] ** 2, state.products
    has_within_rows = groups.within_df != 0.0 or groups.within[-1, -1] > 0.0
    inverse_variance = 1.0 / variance if has_within_rows else 0.0

    # Equation (1): log|V| and the products of [x, y] in inv(V), from the within rows and then each tile's.
    deviance = groups.within_df * math.log(variance) if inverse_variance > 0.0 else 0.0
    for a in range(m):
        for b in range(m):
            products[a, b] = inverse_variance * groups.within[a, b]
    for t in range(tiles):
        deviance += whiten_tile(groups, state, t)
        add_products(whitened, x_at, products)
    deviance += _least_squares(products, model.reml, state.beta, state.cov, contrasts)

    # Equation (2) is `traces`, from Z' inv(V) Z, less `explained`, the squares of Z' times those columns.
    traces, explained = state.precision, state.gradient
    for a in range(last + 1):
        traces[a] = explained[a] = 0.0
    for t in range(tiles - 1, -1, -1):
        if t < tiles - 1:  # cheaper than keeping every tile's result
            whiten_tile(groups, state, t)
        explain_tile(groups, state, t)
        for a in range(last):
            i, j = pairs[a, 0], pairs[a, 1]
            traces[a] += dot(whitened, z_at + i, z_at + j)
            explained[a] += dot(state.by_cluster if i < model.outer else by_group, i, j)
        for i in range(q, len(by_group)):  # the identity's columns, for the residual variance
            traces[last] += dot(whitened, z_at + i, z_at + i)
            explained[last] += dot(by_group, i, i)
    # In the within rows V is the residual variance times I, and no other parameter has a part.
    for c in range(len(contrasts)):
        for a in range(m):
            for b in range(m):
                explained[last] += (
                    inverse_variance**2 * contrasts[c, a] * groups.within[a, b] * contrasts[c, b]
                )
    for a in range(last + 1):
        rest = inverse_variance * groups.within_df if a == last else 0.0
        places = 1.0 if pairs[a, 0] == pairs[a, 1] else 2.0  # a covariance stands twice in its matrix
        state.gradient[a] = places * (traces[a] + rest - explained[a])
        state.precision[a] = (traces[a] + abs(rest)) / groups.units[a]
    return deviance if math.isfinite(deviance) else np.inf


@kernel(_nrt=False)
def whiten_tile(groups: Groups, state: State, t: int) -> float:
    """Whiten tile `t` into `state`, at its root; return its part of log|V|.

    The top level's effects are removed from each cluster's columns by penalised least squares.
    """
    root, whitened, bounds, stack = state.root, state.whitened, groups.bounds[t], groups.stack[t]
    m, outer, first = len(groups.within), len(state.by_cluster), len(state.contrasts)
    x_at, z_at, weighted = first + outer, first + outer + m, len(groups.weight_roots) > 0
    combine(stack, m, root[outer:-1], state.loadings, 0)  # the root's last column is zero in these rows
    total = factorise(state.loadings, root[-1, -1] ** 2, groups.mask[t], state.factor)
    whiten(state.factor, stack, whitened, x_at)
    if weighted:
        total = _weighted_log_determinant(state.factor, groups.weight_roots[t])
    if outer > 0:
        if weighted:
            _multiply_slots(whitened[x_at:], groups.weight_roots[t, 0])
        combine(whitened, z_at, root[:outer], whitened, first)
        for k in range(groups.firsts[t + 1] - groups.firsts[t]):
            product = 1.0
            for e in range(outer):
                whitened[first + e, 0, bounds[k] + e] = 1.0
                product *= sweep(whitened, first + e, z_at + outer, bounds[k], bounds[k + 1])
            weight = groups.weight_roots[t, 1, bounds[k]] ** 2 if weighted else 1.0
            total += 2.0 * weight * math.log(product)
    if weighted:
        _multiply_slots(whitened[first:], groups.weight_roots[t, 1])
    return total


@kernel(_nrt=False)
def explain_tile(groups: Groups, state: State, t: int) -> None:
    """Form the explained columns of tile `t`, which `state` holds, and their products with [z, identity]."""
    x_at = len(state.contrasts) + len(state.by_cluster)
    combine(state.whitened, x_at, state.contrasts, state.whitened, 0)
    cross(state.whitened, x_at + state.contrasts.shape[1], 0, state.by_group)
    sum_runs(state.by_group, groups.bounds[t], state.by_cluster)
    if len(groups.weight_roots):  # a product holds the whole weight, and is going to be squared
        roots, by_group, by_cluster = groups.weight_roots[t], state.by_group, state.by_cluster
        for c in range(len(by_group)):
            for e in range(by_group.shape[1]):
                for g in range(by_group.shape[2]):
                    by_group[c, e, g] /= roots[0, g] * roots[1, g]
                if c < len(by_cluster):
                    for k in range(groups.firsts[t + 1] - groups.firsts[t]):
                        by_cluster[c, e, k] /= roots[1, groups.bounds[t, k]]


@kernel(_nrt=False)
def _multiply_slots(stack: Floats, multiples: Floats) -> None:
    for c in range(stack.shape[0]):
        for i in range(stack.shape[1]):
            for g in range(stack.shape[2]):
                stack[c, i, g] *= multiples[g]


@kernel(_nrt=False)
def _weighted_log_determinant(factor: Floats, weight_roots: Floats) -> float:
    """Sum the log determinants of the groups that `factorise` gave, each times its overall weight."""
    total = 0.0
    for g in range(factor.shape[2]):
        product = 1.0
        for i in range(len(factor)):
            product *= factor[i, i, g]
        total -= 2.0 * (weight_roots[0, g] * weight_roots[1, g]) ** 2 * math.log(product)
    return total


@kernel(_nrt=False)
def _least_squares(products: Floats, reml: bool, beta: Floats, cov: Floats, contrasts: Floats) -> float:
    """Solve for the coefficients from the cross-products of [x, y]; return their part of the deviance.

    `products` is overwritten.
    """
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
        contrasts[0, a] = -beta[a]
    contrasts[0, p] = 1.0
    if not reml:
        return deviance if math.isfinite(log_determinant) else np.nan
    if not cholesky(cov, products):
        return np.nan
    for a in range(p):
        for b in range(p):
            contrasts[1 + a, b] = products[b, a]
    return deviance + log_determinant
