"""Algebra on a stack of small matrices, one for each group.

A stack has the shape (columns, rows, groups). The groups come last, so that every inner loop runs
over them and uses the processor's vector instructions, however small the matrices are.
"""

import math

import numpy as np

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.compile import kernel

LANES = 8  # `whiten` needs a multiple of this many groups
CHUNK = 1000  # this much of each long column is handled at a time, so that it stays in the cache
REORDER = {"reassoc", "contract", "nsz"}  # lets sums be vectorised, and keeps NaN and infinity

# A kernel that allocates nothing can do without numba's runtime (_nrt), whose reference counts would
# take a sixth of a small fit's time.
_vectorised = kernel(fastmath=REORDER, _nrt=False)


@_vectorised
def dot(stack: Floats, a: int, b: int) -> float:
    """Return the product of columns `a` and `b`, summed over all rows and groups."""
    total = 0.0
    for i in range(stack.shape[1]):
        for g in range(stack.shape[2]):
            total += stack[a, i, g] * stack[b, i, g]
    return total


@_vectorised
def add_products(stack: Floats, first: int, totals: Floats) -> None:
    """Add to the symmetric `totals` the `dot` of each pair of columns, from column `first` on."""
    for low in range(0, stack.shape[2], CHUNK):
        for a in range(len(totals)):
            for b in range(a + 1):
                total = totals[a, b]
                for i in range(stack.shape[1]):
                    for g in range(np.uint64(low), np.uint64(min(low + CHUNK, stack.shape[2]))):
                        total += stack[first + a, i, g] * stack[first + b, i, g]
                totals[a, b] = totals[b, a] = total


@kernel(_nrt=False)
def add_dots(stack: Floats, a: int, b: int, bounds: Integers, weight: float, totals: Floats) -> None:
    """Add `weight` times the product of two columns to `totals`, for each run of groups in `bounds`."""
    single = True  # with two levels each run is one group, and the loop can be vectorised
    for k in range(len(bounds)):
        single &= bounds[k] == k
    for i in range(stack.shape[1]):
        if single:
            for k in range(len(bounds) - 1):
                totals[k] += weight * stack[a, i, k] * stack[b, i, k]
            continue
        for k in range(len(bounds) - 1):
            total = 0.0
            for g in range(np.uint64(bounds[k]), np.uint64(bounds[k + 1])):
                total += stack[a, i, g] * stack[b, i, g]
            totals[k] += weight * total


@kernel(_nrt=False)
def sum_runs(stack: Floats, bounds: Integers, sums: Floats) -> None:
    """Write the sum over each run of groups in `bounds`, for as many columns as `sums` has."""
    for c in range(sums.shape[0]):
        for i in range(sums.shape[1]):
            for k in range(len(bounds) - 1):
                total = 0.0
                for g in range(np.uint64(bounds[k]), np.uint64(bounds[k + 1])):
                    total += stack[c, i, g]
                sums[c, i, k] = total


@_vectorised
def combine(stack: Floats, first: int, weights: Floats, out: Floats, at: int) -> None:
    """Write ``out[at + c] = sum(weights[c, a] * stack[first + a])`` for each row c of `weights`."""
    for c in range(weights.shape[0]):
        for i in range(stack.shape[1]):
            for g in range(stack.shape[2]):
                out[at + c, i, g] = 0.0
            for a in range(weights.shape[1]):
                weight = weights[c, a]
                if weight != 0.0:
                    for g in range(stack.shape[2]):
                        out[at + c, i, g] += weight * stack[first + a, i, g]


@_vectorised
def cross(stack: Floats, left: int, right: int, out: Floats) -> None:
    """Write into ``out[a, b]`` each group's product of the columns ``left + a`` and ``right + b``."""
    for a in range(out.shape[0]):
        for b in range(out.shape[1]):
            for g in range(stack.shape[2]):
                out[a, b, g] = stack[left + a, 0, g] * stack[right + b, 0, g]
            for i in range(1, stack.shape[1]):
                for g in range(stack.shape[2]):
                    out[a, b, g] += stack[left + a, i, g] * stack[right + b, i, g]


@_vectorised
def factorise(loadings: Floats, variance: float, real: Floats, factor: Floats) -> float:
    """Factorise ``loadings @ loadings.T + variance * I`` in each group; return the summed log determinant.

    Rows where `real` (rows, groups) is 0 are padding, and get a variance of 1. ``factor[i, j]`` is
    the lower Cholesky factor, with the diagonal inverted. The result is not finite if there is none.

    It stays apart from `linalg.cholesky` because it works on all groups at once, which is several times as
    fast as a call for each.
    """
    rows, groups = real.shape
    logarithm, product = 0.0, 1.0
    for i in range(rows):
        for j in range(i + 1):
            for g in range(groups):
                diagonal = variance * real[i, g] if real[i, g] != 0.0 else 1.0
                factor[i, j, g] = diagonal if i == j else 0.0
            for c in range(loadings.shape[0]):
                for g in range(groups):
                    factor[i, j, g] += loadings[c, i, g] * loadings[c, j, g]
            for k in range(j):
                for g in range(groups):
                    factor[i, j, g] -= factor[i, k, g] * factor[j, k, g]
            if j < i:
                for g in range(groups):
                    factor[i, j, g] *= factor[j, j, g]
        for g in range(groups):
            factor[i, i, g] = 1.0 / math.sqrt(factor[i, i, g])
        for run in range(groups // LANES):  # a logarithm for each group would cost more than all the rest
            for lane in range(LANES):
                product *= factor[i, i, run * LANES + lane]
            if not 1e-100 < product < 1e100:
                logarithm, product = logarithm + math.log(product), 1.0
    return -2.0 * (logarithm + math.log(product))


@_vectorised
def whiten(factor: Floats, stack: Floats, out: Floats, at: int) -> None:
    """Write `stack`, premultiplied by the inverse of each group's factor, to ``out[at:]``."""
    for c in range(stack.shape[0]):
        for i in range(stack.shape[1]):
            for g in range(stack.shape[2]):
                out[at + c, i, g] = stack[c, i, g] * factor[i, i, g]
            for k in range(i):
                for g in range(stack.shape[2]):
                    out[at + c, i, g] -= factor[i, i, g] * factor[i, k, g] * out[at + c, k, g]


@_vectorised
def sweep(stack: Floats, pivot: int, stop: int, low: int, high: int) -> float:
    """Take one step of modified Gram-Schmidt on the groups from `low` up to `high`, as one long column.

    Column `pivot` is divided by its length, which is returned, and projected out of the later
    columns up to `stop`.
    """
    begin, end, length = np.uint64(low), np.uint64(high), 0.0
    for c in range(pivot, stop):
        total = 0.0
        for i in range(stack.shape[1]):
            for g in range(begin, end):
                total += stack[pivot, i, g] * stack[c, i, g]
        if c == pivot:
            length = math.sqrt(total)
            for i in range(stack.shape[1]):
                for g in range(begin, end):
                    stack[c, i, g] *= 1.0 / length
        else:
            for i in range(stack.shape[1]):
                for g in range(begin, end):
                    stack[c, i, g] -= total * stack[pivot, i, g]
    return length
