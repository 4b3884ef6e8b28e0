"""Products with the covariance of nested random effects, in time linear in the rows.

Rows are sorted by group, and have the covariance V = I + sum over the levels of L L', where L holds a level's
loadings on standard normal effects, and is zero between its groups.
"""

from itertools import pairwise

import numpy as np

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_codes, run_sums
from nestwise.numerics.symmetric import matrix_function

Levels = list[tuple[Floats, Integers]]  # each level's loadings (rows, q) and starts, outermost first
_WIDE = 1000  # multiplications in a group, from which a call of BLAS for each group is quicker


def whiten(columns: Floats, loadings: Floats, starts: Integers) -> Floats:
    """Premultiply each group's `columns` (rows, c) by ``(I + L L')^(-1/2)``, with `loadings` L (rows, q)."""

    def shrink(values: Floats) -> Floats:
        root = np.sqrt(1 + values.clip(0))
        return 1 / (root * (1 + root))

    factor = matrix_function(group_products(loadings, loadings, starts), shrink)
    return columns - spread_back(loadings, factor @ group_products(loadings, columns, starts), starts)


def whiten_nested(columns: Floats, levels: Levels) -> Floats:
    """Return ``T @ columns``, where T V T' = I."""
    width = columns.shape[1]
    columns = np.hstack([columns, *(loadings for loadings, _ in levels)])
    for loadings, starts in reversed(levels):
        rest = columns.shape[1] - loadings.shape[1]
        columns = whiten(columns[:, :rest], columns[:, rest:], starts)
    return columns[:, :width]


def multiply_nested(columns: Floats, levels: Levels) -> Floats:
    """Return ``V @ columns``."""
    product = columns.copy()
    for loadings, starts in levels:
        product += spread_back(loadings, group_products(loadings, columns, starts), starts)
    return product


def solve_nested(columns: Floats, levels: Levels, shift: float = 0.0) -> Floats:
    """Return the real part of ``inv(V + i shift) @ columns``, by Woodbury's identity at each level."""
    solved: np.ndarray = np.hstack([columns, *(loadings for loadings, _ in levels)]) / (1 + 1j * shift)
    for loadings, starts in reversed(levels):
        q = loadings.shape[1]
        products = group_products(loadings, solved, starts)
        step = np.linalg.solve(np.eye(q) + products[..., -q:], products[..., :-q])
        solved = solved[:, :-q] - spread_back(solved[:, -q:], step, starts)
    return solved.real


def group_products(left: Floats, right: Floats, starts: Integers) -> Floats:
    """Return each group's ``left.T @ right``, as (groups, a, b), with no array of rows by a by b."""
    if _WIDE * len(starts) < left.size * right.shape[1]:
        return np.stack([left[a:b].T @ right[a:b] for a, b in pairwise(starts)])
    return np.stack([run_sums(right * column[:, None], starts) for column in left.T], axis=1)


def spread_back(left: Floats, factors: np.ndarray, starts: Integers) -> Floats:
    """Return each group's rows of `left` (rows, a) times its matrix of `factors` (groups, a, b)."""
    if _WIDE * len(starts) < left.size * factors.shape[2]:
        return np.vstack([left[a:b] @ own for (a, b), own in zip(pairwise(starts), factors, strict=True)])
    codes = run_codes(starts)
    return sum((left[:, a, None] * factors[codes, a] for a in range(left.shape[1])), np.zeros(1))
