"""A block-diagonal covariance matrix as the square of a symmetric root.

Any root gives a valid covariance, so the search is unconstrained and a variance can reach zero.
Unlike a Cholesky factor, a symmetric root has no first variable: the search does not stall when
that one's variance is small. Both matrices are stored as their free entries, whose row and column
are listed in `pairs` (k, 2).
"""

import math

import numpy as np

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.compile import kernel
from nestwise.numerics.linalg import eigh


def free_pairs(blocks: Integers) -> Integers:
    """List the lower triangle's entries whose two variables have the same label in `blocks`, by row."""
    return np.array([(i, j) for i in range(len(blocks)) for j in range(i + 1) if blocks[i] == blocks[j]])


def unit_matrices(blocks: Integers) -> Floats:
    """Return the derivative (entries, q, q) of a symmetric matrix with these `blocks` by each free entry."""
    pairs = free_pairs(blocks)
    units = np.zeros((len(pairs), len(blocks), len(blocks)))
    for unit, (i, j) in zip(units, pairs, strict=True):
        unit[i, j] = unit[j, i] = 1.0
    return units


@kernel
def unpack(entries: Floats, pairs: Integers) -> Floats:
    """Return the symmetric matrix with these free entries."""
    size = pairs[-1, 0] + 1
    matrix = np.zeros((size, size))
    for a in range(len(pairs)):
        matrix[pairs[a, 0], pairs[a, 1]] = matrix[pairs[a, 1], pairs[a, 0]] = entries[a]
    return matrix


@kernel
def square_jacobian(root: Floats, pairs: Integers) -> Floats:
    """Return the derivative (k, k) of the covariance's entries (rows) by the root's (columns).

    The covariance is S S, so a change dS of the root changes it by dS S + S dS.
    """
    matrix = unpack(root, pairs)
    jacobian = np.empty((len(pairs), len(pairs)))
    for a in range(len(pairs)):
        i, j = pairs[a, 0], pairs[a, 1]
        for b in range(len(pairs)):
            u, v = pairs[b, 0], pairs[b, 1]
            change = 0.0  # of the entry (i, j), when dS is 1 at (u, v) and at (v, u)
            if i == u:
                change += matrix[v, j]
            if j == v:
                change += matrix[i, u]
            if u != v and i == v:
                change += matrix[u, j]
            if u != v and j == u:
                change += matrix[i, v]
            jacobian[a, b] = change
    return jacobian


@kernel
def recentre(root: Floats, pairs: Integers, precision: Floats, floor: float, axes: Floats) -> int:
    """Make `root` positive semidefinite in place, and write the `axes` (k, k) on which to move it.

    The axes (columns) follow the root's eigenvectors. Along each, the unit is the standard
    deviation of a typical group's own estimate of that effect, whose inverse covariance has the
    entries `precision`. Eigenvalues below `floor` units become zero; the result is their number.
    """
    values, vectors = eigh(unpack(root, pairs))
    weights = unpack(precision, pairs)
    size, zeros = len(values), 0
    units = np.empty(size)
    for e in range(size):
        total = 0.0
        for i in range(size):
            for j in range(size):
                total += vectors[i, e] * weights[i, j] * vectors[j, e]
        units[e] = 1.0 / math.sqrt(total)
        values[e] = abs(values[e])
        if values[e] < floor * units[e]:
            values[e] = 0.0
            zeros += 1
    for a in range(len(pairs)):
        i, j = pairs[a, 0], pairs[a, 1]
        root[a] = 0.0
        for e in range(size):
            root[a] += vectors[i, e] * values[e] * vectors[j, e]
        for b in range(len(pairs)):
            u, v = pairs[b, 0], pairs[b, 1]
            both = vectors[i, u] * vectors[j, v] + vectors[i, v] * vectors[j, u]
            axes[a, b] = min(units[u], units[v]) * both * (0.5 if u == v else math.sqrt(0.5))
    return zeros
