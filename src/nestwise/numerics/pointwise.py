"""Algebra on many small matrices in plain NumPy.

The matrix axes come first, and the others broadcast. Each operation then runs along the long axes, which is
several times as fast as NumPy's own stacks of small matrices.
"""

import numpy as np

from nestwise.numerics.arrays import Floats


def matmul(left: Floats, right: Floats) -> Floats:
    """Multiply matrices (a, b, ...) and (b, c, ...)."""
    return np.einsum("ab...,bc...->ac...", left, right)


def matvec(matrix: Floats, vector: Floats) -> Floats:
    """Multiply a matrix (a, b, ...) and a vector (b, ...)."""
    return np.einsum("ab...,b...->a...", matrix, vector)


def inner(left: Floats, right: Floats) -> Floats:
    """Sum the products of two vectors (a, ...)."""
    return np.einsum("a...,a...->...", left, right)


def outer(left: Floats, right: Floats) -> Floats:
    """Return the matrix (a, b, ...) of the products of two vectors."""
    return left[:, None] * right[None]


def transpose(matrix: Floats) -> Floats:
    """Exchange a matrix's rows and columns."""
    return matrix.swapaxes(0, 1)


def gram(root: Floats) -> Floats:
    """Return `root` times its transpose."""
    return matmul(root, transpose(root))


def plus_transpose(matrix: Floats) -> Floats:
    """Return a matrix plus its transpose."""
    return matrix + transpose(matrix)


def identity(size: int) -> Floats:
    """Return the identity (size, size, 1, 1)."""
    return np.eye(size)[..., None, None]


def inverse_cholesky(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the inverse of a matrix's lower Cholesky factor, and the matrix's log determinant.

    Neither is finite where the matrix is not positive definite.
    """
    size = len(matrix)
    rest = matrix.copy()  # what the elimination has left
    inverse = np.zeros(matrix.shape)
    log_determinant = np.zeros(matrix.shape[2:])
    with np.errstate(invalid="ignore", divide="ignore"):
        for a in range(size):
            log_determinant += np.log(rest[a, a])
            inverse[a, a] = 1 / np.sqrt(rest[a, a])
            inverse[a, :a] *= inverse[a, a]
            if a + 1 < size:
                column = rest[a, a + 1 :] * inverse[a, a]  # of the factor, below its diagonal
                rest[a + 1 :, a + 1 :] -= outer(column, column)
                inverse[a + 1 :, : a + 1] -= outer(column, inverse[a, : a + 1])
    return inverse, log_determinant


def invert(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the inverse and the log determinant of a positive definite matrix."""
    half, log_determinant = inverse_cholesky(matrix)
    return matmul(transpose(half), half), log_determinant
