"""Fits of a linear mixed model: to one sample's statistics, and to a block of samples."""

from typing import NamedTuple

import numpy as np

from nestwise.estimators.linear.descent import Descent
from nestwise.estimators.linear.groups import Groups, Rows, Structure, compress, identified, standardise
from nestwise.estimators.linear.likelihood import State, new_state
from nestwise.estimators.linear.scores import cluster_scores
from nestwise.estimators.linear.search import maximise
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.compile import kernel
from nestwise.numerics.roots import square_jacobian
from nestwise.numerics.stacks import add_products


class Solutions(NamedTuple):
    """The optima of several samples, on the standardised scale. Each field has the samples first.

    `root`, `axes`, `hessian` and the slopes are those of `Descent`; `beta` and `cov` those of `State`;
    `triangle` is from `standardise`. `jacobian` is that of the variances by the root, and `meat`
    (p + k, p + k) holds the cross-products of the clusters' scores.
    """

    status: Integers
    deviance: Floats
    root: Floats
    axes: Floats
    hessian: Floats
    beta_slopes: Floats
    cov_slopes: Floats
    beta: Floats
    cov: Floats
    triangle: Floats
    jacobian: Floats
    meat: Floats


def new_solutions(size: int, p: int, model: Structure) -> Solutions:
    """Allocate room for `size` samples, marked as not identified until they are fitted."""
    k, width = len(model.pairs), len(model.labels)
    return Solutions(
        status=np.full(size, status.NOT_IDENTIFIED),
        deviance=np.zeros(size),
        root=np.zeros((size, k)),
        axes=np.zeros((size, k, k)),
        hessian=np.zeros((size, k, k)),
        beta_slopes=np.zeros((size, k, p)),
        cov_slopes=np.zeros((size, k, p, p)),
        beta=np.zeros((size, p)),
        cov=np.zeros((size, p, p)),
        triangle=np.zeros((size, width, width)),
        jacobian=np.zeros((size, k, k)),
        meat=np.zeros((size, p + k, p + k)),
    )


@kernel
def estimable(groups: Groups, model: Structure, triangle: Floats) -> bool:
    """Tell whether a sample has two clusters, independent columns and identified variances."""
    for c in range(len(triangle)):
        if not triangle[c, c] > 0.0:
            return False
    return groups.units[0] > 1 and identified(groups, model)


@kernel
def _copy(source: Floats, target: Floats) -> None:
    for i in range(source.size):
        target.flat[i] = source.flat[i]


@kernel
def _record(
    out: Solutions, r: int, best: Descent, state: State, model: Structure, triangle: Floats, scores: Floats
) -> None:
    """Store one sample's optimum as number `r` of `out`. `scores` may have no columns."""
    out.status[r], out.deviance[r] = best.status, best.deviance
    _copy(best.root, out.root[r])
    _copy(best.axes, out.axes[r])
    _copy(best.hessian, out.hessian[r])
    _copy(best.beta_slopes, out.beta_slopes[r])
    _copy(best.cov_slopes, out.cov_slopes[r])
    _copy(state.beta, out.beta[r])
    _copy(state.cov, out.cov[r])
    _copy(triangle, out.triangle[r])
    _copy(square_jacobian(best.root, model.pairs), out.jacobian[r])
    add_products(scores.reshape((len(scores), 1, scores.shape[1])), np.int64(0), out.meat[r])


@kernel
def fit_block(
    x: Floats,
    z: Floats,
    y: Floats,
    roots: Floats,
    starts: Integers,
    counts: Floats,
    clusters: Integers,
    group_weights: Floats,
    cluster_weights: Floats,
    model: Structure,
    robust: bool,
    out: Solutions,
) -> None:
    """Fit every sample of `y` into `out`. The arrays up to `counts` have a first axis of samples, or 1."""
    for r in range(len(y)):
        first, sizes = starts[r % len(starts)], counts[r % len(counts)]
        table = np.empty((len(model.labels) + 1, 1, first[-1]))
        triangle = standardise(x[r % len(x)], z[r % len(z)], y[r], roots[r % len(roots)], model, table)
        rows = Rows(table, first, sizes, clusters, group_weights, cluster_weights)
        groups = compress(rows, model)
        if not estimable(groups, model, triangle):
            continue
        state = new_state(groups, model)
        best = maximise(groups, model, state, np.empty(0))
        scores = np.empty((0, 0))
        if robust:
            scores = cluster_scores(rows, groups, model, state)
        _record(out, r, best, state, model, triangle, scores)
