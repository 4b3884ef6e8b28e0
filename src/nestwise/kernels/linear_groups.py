"""The sufficient statistics of a linear mixed model, formed once.

In each innermost group, the rows are rotated so that the random effects reach only the first few.
Those rows are kept. The others have the residual variance alone, so their cross-products are pooled.
The group's covariance is then a tiny matrix, which stays invertible when the residual variance is zero.
"""

import math
from typing import NamedTuple

import numpy as np

from nestwise.kernels.columns import orthonormalise
from nestwise.kernels.compile import kernel
from nestwise.kernels.linalg import Floats, Integers, cholesky
from nestwise.kernels.stacks import LANES, cross, dot, sum_runs, sweep


class Model(NamedTuple):
    """The structure of a model with p coefficients, q random effects and k variance parameters.

    Attributes
    ----------
    labels : (q + p + 1,)
        For the columns [z, x, y]: effects with one label are correlated; x and y share another.
    pairs : (k, 2)
        The variance parameters, as entries of a (q + 1, q + 1) matrix. The residual variance is last.
    outer : int
        How many effects, the first ones, belong to the top level of three. With two levels, 0.
    """

    labels: Integers
    pairs: Integers
    outer: int
    reml: bool


class Rows(NamedTuple):
    """One sample's rows, sorted by group.

    Attributes
    ----------
    table : (q + p + 2, 1, rows)
        The standardised columns [z, x, y], and one of scratch space.
    starts, counts : (groups + 1,) and (groups,)
        Each innermost group's first row, and the number of observations that its rows stand for.
    clusters : (clusters + 1,)
        Each top-level cluster's first group. With two levels, every group is a cluster.
    """

    table: Floats
    starts: Integers
    counts: Floats
    clusters: Integers


class Groups(NamedTuple):
    """The statistics of one sample.

    Attributes
    ----------
    stack : (p + 1 + q + rank, rank, slots)
        The kept rows of the columns [x, y, z, identity], padded with zeros. Each cluster has `outer`
        empty slots, for the prior of its own effects, and then a slot for each of its groups.
    real : (rank, slots)
        1 for a kept row and 0 for padding.
    bounds : (clusters + 1,)
        The first slot of each top-level cluster.
    within : (p + 1, p + 1)
        The cross-products of [x, y] in the other rows.
    spare, nobs : float
        The number of those other rows, and of all rows; with weights, their sum.
    units : (k,)
        The number of clusters, groups or rows at each variance parameter's level.
    """

    stack: Floats
    real: Floats
    bounds: Integers
    within: Floats
    spare: float
    nobs: float
    units: Floats


@kernel
def standardise(x: Floats, z: Floats, y: Floats, roots: Floats, model: Model) -> tuple[Floats, Floats]:
    """Return the `table` of `Rows`, and the `triangle` that takes it back to the data.

    Each row is multiplied by its entry of `roots`, the square root of its weight. Then y becomes the
    scaled least-squares residual, and the other columns orthonormal: see `orthonormalise`.
    """
    rows, p, q = len(roots), x.shape[1], z.shape[1]
    table = np.empty((q + p + 2, rows))
    for n in range(rows):
        for c in range(q):
            table[c, n] = roots[n] * z[n, c]
        for c in range(p):
            table[q + c, n] = roots[n] * x[n, c]
        table[q + p, n] = roots[n] * y[n]
    triangle = orthonormalise(table[: q + p + 1], model.labels)
    return table.reshape((q + p + 2, 1, rows)), triangle


@kernel
def compress(rows: Rows, model: Model) -> Groups:
    """Reduce `rows` to their statistics, and leave in x and y what no random effect can explain."""
    table, starts, counts, clusters = rows
    q, width, outer = model.pairs[-1, 0], len(model.labels), model.outer
    m, n_clusters = width - q, len(clusters) - 1
    slots = -((len(counts) + outer * n_clusters) // -LANES) * LANES
    kept, real = np.zeros((width, q, slots)), np.zeros((q, slots))
    bounds, parts, floors = np.zeros(n_clusters + 1, np.int64), np.empty(width), np.empty(q)
    rank, nobs, spare, filled = 1, 0.0, 0.0, 0
    for k in range(n_clusters):
        bounds[k + 1] = clusters[k + 1] + outer * (k + 1)
        for j in range(clusters[k], clusters[k + 1]):
            low, high, slot, row = starts[j], starts[j + 1], j + outer * (k + 1), 0
            for e in range(q):
                floors[e] = 0.0
            for e in range(q):
                if row < high - low and sweep(table, e, width, low, high, floors[e], parts):
                    for c in range(e, q):
                        kept[m + c, row, slot] = parts[c]
                        floors[c] += 1e-20 * parts[c] ** 2
                    for c in range(m):
                        kept[c, row, slot] = parts[q + c]
                    real[row, slot] = 1.0
                    row += 1
            if row == high - low:  # only rounding errors are left
                for c in range(q, width):
                    for n in range(low, high):
                        table[c, 0, n] = 0.0
            rank, filled = max(rank, row), filled + (row > 0)
            nobs, spare = nobs + counts[j], spare + counts[j] - row
    stack = np.zeros((width + rank, rank, slots))
    for i in range(rank):
        for c in range(width):
            for g in range(slots):
                stack[c, i, g] = kept[c, i, g]
        for g in range(slots):
            stack[width + i, i, g] = real[i, g]
    within = np.empty((m, m))
    for a in range(m):
        for b in range(a + 1):
            within[a, b] = within[b, a] = dot(table, q + a, q + b)
    units = np.empty(len(model.pairs))
    for a in range(len(units)):
        effect = model.pairs[a, 0]
        units[a] = n_clusters if effect < outer else filled if effect < q else nobs
    return Groups(stack, real[:rank], bounds, within, spare if abs(spare) > 1e-9 else 0.0, nobs, units)


@kernel
def identified(groups: Groups, model: Model) -> bool:
    """Tell whether different variance parameters always give the rows different covariances.

    The covariance is linear in them, so this asks whether its derivatives V are linearly
    independent, from the matrix of ``trace(V[a] @ V[b])``.
    """
    pairs, m, q = model.pairs, len(groups.within), model.pairs[-1, 0]
    last, slots = len(pairs) - 1, groups.stack.shape[2]
    by_group, by_cluster = np.empty((q, q, slots)), np.empty((model.outer, q, len(groups.bounds) - 1))
    cross(groups.stack, m, m, by_group)
    sum_runs(by_group, groups.bounds, by_cluster)
    traces = np.empty((last + 1, last + 1))
    traces[last, last] = groups.nobs
    for a in range(last):
        i, j = pairs[a, 0], pairs[a, 1]
        traces[last, a] = 2.0 * dot(groups.stack, m + i, m + j)
        products = by_cluster if i < model.outer else by_group
        for b in range(a + 1):
            u, v, total = pairs[b, 0], pairs[b, 1], 0.0
            for g in range(products.shape[2]):
                total += products[i, u, g] * products[j, v, g] + products[i, v, g] * products[j, u, g]
            traces[a, b] = 2.0 * total
    factor = np.empty((last + 1, last + 1))
    independent = cholesky(traces, factor)
    for a in range(last + 1):
        independent = independent and factor[a, a] > 1e-6 * math.sqrt(traces[a, a])
    return independent
