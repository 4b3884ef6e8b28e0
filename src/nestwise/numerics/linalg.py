"""Algebra on small dense matrices, in plain loops: faster than LAPACK at this size, and quick to compile."""

import math

import numpy as np

from nestwise.numerics.arrays import Floats
from nestwise.numerics.compile import kernel


@kernel
def cholesky(matrix: Floats, factor: Floats) -> bool:
    """Write the lower Cholesky factor of `matrix`, which `factor` may be; False if it has none.

    This is the one for any kernel to use. For many matrices in NumPy there is `pointwise.inverse_cholesky`.
    """
    size = matrix.shape[0]
    for j in range(size):
        for i in range(j, size):
            total = matrix[i, j]
            for k in range(j):
                total -= factor[i, k] * factor[j, k]
            if i > j:
                factor[i, j] = total / factor[j, j]
                factor[j, i] = 0.0
            elif total > 0.0:
                factor[j, j] = math.sqrt(total)
            else:
                return False
    return True


@kernel
def cholesky_solve(factor: Floats, vector: Floats) -> None:
    """Overwrite `vector` with the x that solves ``factor @ factor.T @ x = vector``."""
    size = factor.shape[0]
    for i in range(size):
        total = vector[i]
        for k in range(i):
            total -= factor[i, k] * vector[k]
        vector[i] = total / factor[i, i]
    for i in range(size - 1, -1, -1):
        total = vector[i]
        for k in range(i + 1, size):
            total -= factor[k, i] * vector[k]
        vector[i] = total / factor[i, i]


@kernel
def invert(matrix: Floats, inverse: Floats) -> float:
    """Write the inverse of a positive definite `matrix`, which `inverse` may be.

    Returns the log determinant of `matrix`, or NaN if it is not positive definite.
    """
    size = matrix.shape[0]
    for i in range(size):
        for j in range(size):
            inverse[i, j] = matrix[i, j]
    log_determinant = 0.0
    for k in range(size):  # Gauss-Jordan, which needs no pivoting here
        pivot = inverse[k, k]
        if not pivot > 0.0:
            return np.nan
        log_determinant += math.log(pivot)
        inverse[k, k] = 1.0
        for j in range(size):
            inverse[k, j] /= pivot
        for i in range(size):
            if i != k:
                multiple = inverse[i, k]
                inverse[i, k] = 0.0
                for j in range(size):
                    inverse[i, j] -= multiple * inverse[k, j]
    return log_determinant


@kernel
def multiply(left: Floats, right: Floats, product: Floats) -> None:
    """Write ``left @ right`` into `product`, which must be neither of them."""
    for i in range(left.shape[0]):
        for j in range(right.shape[1]):
            total = 0.0
            for k in range(left.shape[1]):
                total += left[i, k] * right[k, j]
            product[i, j] = total


@kernel
def eigh(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues (unsorted) and eigenvectors (columns) of a symmetric matrix, by Jacobi."""
    size = matrix.shape[0]
    a, vectors = np.empty((size, size)), np.empty((size, size))
    for i in range(size):
        for j in range(size):
            a[i, j] = 0.5 * (matrix[i, j] + matrix[j, i])
            vectors[i, j] = 1.0 if i == j else 0.0
    for _ in range(50):
        rotated = False
        for p in range(size - 1):
            for q in range(p + 1, size):
                if not abs(a[p, q]) > 1e-15 * (abs(a[p, p]) + abs(a[q, q])):
                    continue
                rotated = True
                ratio = (a[q, q] - a[p, p]) / (2.0 * a[p, q])
                tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1.0 + ratio * ratio))
                cosine = 1.0 / math.sqrt(1.0 + tangent * tangent)
                sine = tangent * cosine
                for k in range(size):
                    u, v = a[k, p], a[k, q]
                    a[k, p], a[k, q] = cosine * u - sine * v, sine * u + cosine * v
                    u, v = vectors[k, p], vectors[k, q]
                    vectors[k, p], vectors[k, q] = cosine * u - sine * v, sine * u + cosine * v
                for k in range(size):
                    u, v = a[p, k], a[q, k]
                    a[p, k], a[q, k] = cosine * u - sine * v, sine * u + cosine * v
        if not rotated:
            break
    values = np.empty(size)
    for i in range(size):
        values[i] = a[i, i]
    return values, vectors


@kernel
def newton_step(information: Floats, score: Floats, step: Floats) -> bool:
    """Write an uphill step, and tell whether `information` (minus the Hessian) is positive definite.

    If it is, the step is Newton's. If not, its eigenvalues count by their size, and the step moves
    a little along each direction of upward curvature, so that it leaves a saddle point.
    """
    size = score.shape[0]
    factor = np.empty((size, size))
    if cholesky(information, factor):
        for i in range(size):
            step[i] = score[i]
        cholesky_solve(factor, step)
        return True
    values, vectors = eigh(information)
    largest = 1e-300
    for i in range(size):
        step[i] = 0.0
        largest = max(largest, abs(values[i]))
    for k in range(size):
        slope = 0.0
        for i in range(size):
            slope += vectors[i, k] * score[i]
        length = abs(slope) / max(abs(values[k]), 1e-8 * largest)
        if values[k] < -1e-8 * largest:
            length = max(length, 0.5 / math.sqrt(-values[k]))
        for i in range(size):
            step[i] += math.copysign(length, slope) * vectors[i, k]
    return False
