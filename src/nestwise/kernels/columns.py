"""Standardised columns, on which a fit does not depend on a predictor's origin or scale."""

import math

import numpy as np

from nestwise.kernels.compile import kernel
from nestwise.kernels.linalg import Floats, Integers


@kernel(fastmath={"reassoc", "contract", "nsz"})
def orthonormalise(columns: Floats, labels: Integers) -> Floats:
    """Make the `columns` (c, rows) that share a label orthogonal, with mean square 1, in place.

    Returns the upper `triangle` (c, c) for which ``original = triangle.T @ columns``. A column that
    the earlier ones determine is set to zero, and so is its entry on the diagonal.
    """
    size, rows = columns.shape
    triangle = np.zeros((size, size))
    for j in range(size):
        removed = 0.0
        for i in range(j):
            if labels[i] == labels[j]:
                total = 0.0
                for n in range(rows):
                    total += columns[i, n] * columns[j, n]
                part = triangle[i, j] = total / rows
                removed += part * part
                for n in range(rows):
                    columns[j, n] -= part * columns[i, n]
        total = 0.0
        for n in range(rows):
            total += columns[j, n] * columns[j, n]
        scale = 0.0
        if total / rows > 1e-24 * removed:
            triangle[j, j] = math.sqrt(total / rows)
            scale = 1.0 / triangle[j, j]
        for n in range(rows):
            columns[j, n] *= scale
    return triangle
