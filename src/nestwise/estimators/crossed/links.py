"""The two products of a large sparse stage with the dense block, at only the entries that are needed.

`starts`, `columns` and `values` are the stage's matrix B in compressed rows, with each row's columns rising.
"""

import numpy as np

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.compile import kernel


@kernel(fastmath={"reassoc", "contract"})
def product_at_entries(starts: Integers, columns: Integers, values: Floats, dense: Floats) -> Floats:
    """Return B times the symmetric `dense` (m, m), where B itself has entries."""
    out = np.empty(len(values))
    for row in range(len(starts) - 1):
        for a in range(starts[row], starts[row + 1]):
            total = 0.0
            for b in range(starts[row], starts[row + 1]):
                total += values[b] * dense[columns[a], columns[b]]
            out[a] = total
    return out


@kernel
def subtract_square(starts: Integers, columns: Integers, values: Floats, dense: Floats) -> None:
    """Take B'B off the upper triangle of `dense` (m, m)."""
    for row in range(len(starts) - 1):
        for a in range(starts[row], starts[row + 1]):
            for b in range(a, starts[row + 1]):
                dense[columns[a], columns[b]] -= values[a] * values[b]
