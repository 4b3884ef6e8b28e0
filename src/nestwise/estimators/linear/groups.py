"""The sufficient statistics of a linear mixed model, formed once.

In each innermost group, the rows are rotated so that the random effects reach only the first few.
Those rows are kept. The others have the residual variance alone, so their cross-products are pooled.
The group's covariance is then a tiny matrix, which stays invertible when the residual variance is zero.
"""

import math
from typing import NamedTuple

import numpy as np

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.columns import orthonormalise
from nestwise.numerics.compile import kernel
from nestwise.numerics.linalg import cholesky
from nestwise.numerics.stacks import LANES, add_products, cross, dot, sum_runs

_TILE = 488  # slots; a power of two would put all columns in the same cache sets


class Structure(NamedTuple):
    """The structure of a model with p coefficients, q random effects and k variance parameters.

    Attributes
    ----------
    labels : (q + p + 1,)
        For the columns [z, x, y]: effects with one label are correlated; x and y share another.
    pairs : (k, 2)
        The variance parameters, as entries of a (q + 1, q + 1) matrix. The residual variance is last.
    outer : int
        How many effects, the first ones, belong to the top level of three. With two levels, 0.
    reml, restarts : bool
        Whether the likelihood is restricted, and whether to look for a higher maximum than the first.
    """

    labels: Integers
    pairs: Integers
    outer: int
    reml: bool
    restarts: bool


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
    group_weights, cluster_weights : (groups,) and (clusters,)
        The power of each group's likelihood inside its cluster (1 with two levels), and of each
        cluster's, which average 1. Both are empty if there are none.
    """

    table: Floats
    starts: Integers
    counts: Floats
    clusters: Integers
    group_weights: Floats
    cluster_weights: Floats


class Groups(NamedTuple):
    """The statistics of one sample, in tiles of whole clusters that fit the processor's cache.

    Attributes
    ----------
    stack : (tiles, p + 1 + q + rank, rank, slots)
        The kept rows of the columns [x, y, z, identity], padded with zeros. Each cluster has `outer`
        empty slots, for the prior of its own effects, and then a slot for each of its groups.
    mask : (tiles, rank, slots)
        1 for a kept row and 0 for padding.
    firsts, bounds : (tiles + 1,) and (tiles, most clusters + 1)
        Each tile's first cluster, and the first slot of each of its clusters, padded with their end.
    weight_roots : (tiles, 2, slots)
        The square roots of each slot's group weight and cluster weight. Without any, it has no tiles.
    within : (p + 1, p + 1)
        The weighted cross-products of [x, y] in the other rows.
    within_df, nobs : float
        The number of those other rows, and of all rows; with weights, their sum.
    units : (k,)
        The number of clusters, groups or rows at each variance parameter's level, weighted likewise.
    imbalance : float
        The size of the largest group or cluster over that of the smallest, whichever is more.
    """

    stack: Floats
    mask: Floats
    firsts: Integers
    bounds: Integers
    weight_roots: Floats
    within: Floats
    within_df: float
    nobs: float
    units: Floats
    imbalance: float


@kernel
def standardise(x: Floats, z: Floats, y: Floats, roots: Floats, model: Structure, table: Floats) -> Floats:
    """Fill the `table` of `Rows`, and return the triangle that takes it back to the data.

    Each row is multiplied by its entry of `roots`, the square root of its weight. Then y becomes the
    scaled least-squares residual, and the other columns orthonormal: see `orthonormalise`.
    """
    rows, p, q = table.shape[2], x.shape[1], z.shape[1]
    for n in range(rows):
        for c in range(q):
            table[c, 0, n] = roots[n] * z[n, c]
        for c in range(p):
            table[q + c, 0, n] = roots[n] * x[n, c]
        table[q + p, 0, n] = roots[n] * y[n]
    return orthonormalise(table[: q + p + 1].reshape((q + p + 1, rows)), model.labels)


@kernel
def _tile(clusters: Integers, outer: int) -> tuple[Integers, Integers, int]:
    """Return the `firsts` and `bounds` of `Groups`, and the number of slots in a tile."""
    n_clusters = len(clusters) - 1
    total = clusters[-1] + outer * n_clusters
    slots = total if total < _TILE else total // (total // _TILE + 1) + 1  # tiles of like size
    for k in range(n_clusters):
        slots = max(slots, clusters[k + 1] - clusters[k] + outer)
    slots = max((slots + LANES - 1) // LANES, 1) * LANES
    firsts, tiles, most = np.zeros(n_clusters + 2, np.int64), 1, 0
    for k in range(n_clusters):
        first = firsts[tiles - 1]
        if clusters[k + 1] - clusters[first] + outer * (k + 1 - first) > slots:
            tiles += 1
        firsts[tiles] = k + 1
        most = max(most, k + 1 - firsts[tiles - 1])
    bounds = np.empty((tiles, most + 1), np.int64)
    for t in range(tiles):
        for i in range(most + 1):
            k = min(firsts[t] + i, firsts[t + 1])
            bounds[t, i] = clusters[k] - clusters[firsts[t]] + outer * (k - firsts[t])
    return firsts[: tiles + 1], bounds, slots


@kernel(_nrt=False, fastmath={"contract"})
def _rotate(table: Floats, pivot: int, low: int, high: int, floor: float, parts: Floats) -> bool:
    """Project column `pivot` out of the later ones, on the rows of one group.

    Its length and their components along it go to ``parts[pivot:]``. Nothing is done, and the
    result is False, if its squared length is not above `floor`.
    """
    begin, end, first = np.uint64(low), np.uint64(high), np.uint64(pivot)
    square = 0.0
    for n in range(begin, end):
        square += table[first, 0, n] ** 2
    if not square > floor:
        return False
    parts[first], inverse = math.sqrt(square), 1.0 / square
    for c in range(np.uint64(pivot + 1), np.uint64(len(parts))):
        total = 0.0
        for n in range(begin, end):
            total += table[first, 0, n] * table[c, 0, n]
        total *= inverse
        parts[c] = total * parts[first]
        for n in range(begin, end):
            table[c, 0, n] -= total * table[first, 0, n]
    return True


@kernel
def compress(rows: Rows, model: Structure) -> Groups:
    """Reduce `rows` to their statistics, and leave in x and y what no random effect can explain.

    What is left is multiplied by the square root of its group's overall weight.
    """
    table, starts, counts, clusters, group_weights, cluster_weights = rows
    q, width, outer = model.pairs[-1, 0], len(model.labels), model.outer
    m, (firsts, bounds, slots) = width - q, _tile(clusters, outer)
    kept, parts, floors = np.zeros((len(bounds), width + q, q, slots)), np.empty(width), np.empty(q)
    rank, nobs, within_df, filled, weighted = 1, 0.0, 0.0, 0.0, len(cluster_weights) > 0
    for t in range(len(bounds)):
        for k in range(firsts[t], firsts[t + 1]):
            for j in range(clusters[k], clusters[k + 1]):
                low, high, row = starts[j], starts[j + 1], 0
                slot = bounds[t, k - firsts[t]] + outer + j - clusters[k]
                for e in range(q):
                    floors[e] = 0.0
                for e in range(q):
                    if row < high - low and _rotate(table, e, low, high, floors[e], parts):
                        for c in range(e, q):
                            kept[t, m + c, row, slot] = parts[c]
                            floors[c] += 1e-20 * parts[c] ** 2
                        for c in range(m):
                            kept[t, c, row, slot] = parts[q + c]
                        kept[t, width + row, row, slot] = 1.0
                        row += 1
                weight = cluster_weights[k] * group_weights[j] if weighted else 1.0
                if weighted or row == high - low:  # in the second case, only rounding errors are left
                    multiple = math.sqrt(weight) if row < high - low else 0.0
                    for c in range(q, width):
                        for n in range(low, high):
                            table[c, 0, n] *= multiple
                rank = max(rank, row)
                if row > 0:
                    filled += weight
                nobs, within_df = nobs + weight * counts[j], within_df + weight * (counts[j] - row)
    stack = kept if rank == q else np.empty((len(bounds), width + rank, rank, slots))
    mask = np.empty((len(bounds), rank, slots))
    for t in range(len(bounds)):
        for i in range(rank):
            if rank < q:
                for c in range(width + rank):
                    for g in range(slots):
                        stack[t, c, i, g] = kept[t, c, i, g]
            for g in range(slots):
                mask[t, i, g] = kept[t, width + i, i, g]
    within = np.zeros((m, m))
    add_products(table, q, within)
    units = np.empty(len(model.pairs))
    for a in range(len(units)):
        effect = model.pairs[a, 0]
        if effect < outer:
            units[a] = len(clusters) - 1
        else:
            units[a] = filled if effect < q else nobs
    within_df = within_df if abs(within_df) > 1e-9 else 0.0
    weight_roots = np.empty((len(bounds) if weighted else 0, 2, slots))
    imbalance = _imbalance(counts, clusters)
    _lay_out_weights(rows, firsts, bounds, weight_roots)
    return Groups(stack, mask, firsts, bounds, weight_roots, within, within_df, nobs, units, imbalance)


@kernel(_nrt=False)
def _lay_out_weights(rows: Rows, firsts: Integers, bounds: Integers, weight_roots: Floats) -> None:
    """Fill the `weight_roots` of `Groups`. A slot without a group has a group weight of 1."""
    for t in range(len(weight_roots)):
        for slot in range(weight_roots.shape[2]):
            weight_roots[t, 0, slot] = weight_roots[t, 1, slot] = 1.0
        for k in range(firsts[t], firsts[t + 1]):
            low, high = bounds[t, k - firsts[t]], bounds[t, k + 1 - firsts[t]]
            for slot in range(low, high):
                weight_roots[t, 1, slot] = math.sqrt(rows.cluster_weights[k])
            for j in range(rows.clusters[k], rows.clusters[k + 1]):
                weight_roots[t, 0, high + j - rows.clusters[k + 1]] = math.sqrt(rows.group_weights[j])


@kernel(_nrt=False)
def _imbalance(counts: Floats, clusters: Integers) -> float:
    least, most, least_total, most_total = np.inf, 0.0, np.inf, 0.0
    for k in range(len(clusters) - 1):
        total = 0.0
        for j in range(clusters[k], clusters[k + 1]):
            if counts[j] > 0.0:
                least, most, total = min(least, counts[j]), max(most, counts[j]), total + counts[j]
        if total > 0.0:
            least_total, most_total = min(least_total, total), max(most_total, total)
    return max(most / least, most_total / least_total)


@kernel(_nrt=False)
def column_product(groups: Groups, a: int, b: int) -> float:
    """Return the weighted product of two columns of the stack, summed over all its tiles."""
    stack, roots, total = groups.stack, groups.weight_roots, 0.0
    for t in range(len(stack)):
        if not len(roots):
            total += dot(stack[t], a, b)
            continue
        for i in range(stack.shape[2]):
            for g in range(stack.shape[3]):
                total += (roots[t, 0, g] * roots[t, 1, g]) ** 2 * stack[t, a, i, g] * stack[t, b, i, g]
    return total


@kernel
def identified(groups: Groups, model: Structure) -> bool:
    """Tell whether different variance parameters always give the rows different covariances.

    The covariance is linear in them, so this asks whether its derivatives V are linearly
    independent, from the matrix of ``trace(V[a] @ V[b])``.
    """
    pairs, m, q = model.pairs, len(groups.within), model.pairs[-1, 0]
    last, slots, most = len(pairs) - 1, groups.stack.shape[3], groups.bounds.shape[1] - 1
    by_group, by_cluster = np.empty((q, q, slots)), np.empty((model.outer, q, most))
    traces = np.zeros((last + 1, last + 1))
    kept_rows = groups.nobs - groups.within_df
    if len(groups.weight_roots):  # the stack itself is not weighted
        kept_rows = groups.mask.sum()
    traces[last, last] = kept_rows + abs(groups.within_df)  # small weights can make the latter negative
    for t in range(len(groups.stack)):
        cross(groups.stack[t], m, m, by_group)
        sum_runs(by_group, groups.bounds[t], by_cluster)
        for a in range(last):  # V[a] is z_i z_j' + z_j z_i', and the residual variance's is I
            i, j = pairs[a, 0], pairs[a, 1]
            traces[last, a] += 2.0 * dot(groups.stack[t], m + i, m + j)
            zz = by_cluster if i < model.outer else by_group
            for b in range(a + 1):
                u, v, total = pairs[b, 0], pairs[b, 1], 0.0
                for g in range(zz.shape[2]):
                    total += zz[i, u, g] * zz[j, v, g] + zz[i, v, g] * zz[j, u, g]
                traces[a, b] += 2.0 * total
    factor = np.empty((last + 1, last + 1))
    independent = cholesky(traces, factor)
    for a in range(last + 1):
        independent = independent and factor[a, a] > 1e-6 * math.sqrt(traces[a, a])
    return independent
