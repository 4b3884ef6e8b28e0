"""The columns of a design matrix that the columns before them determine."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from nestwise.numerics.arrays import Floats

_ROUNDING = 1e-11  # what is left of a column that others determine, as a share of its length
_NEGLIGIBLE = 1e-6  # a share of a sum that is taken for rounding
_CHUNK = 2**15  # rows that are factorised at one time


@dataclass(frozen=True)
class RowSpace:
    """What the rows of a design matrix with p columns can estimate.

    Attributes
    ----------
    free : list of int
        The columns that earlier ones do not determine. A fit on these alone has the same fitted values.
    null : (p, p - free)
        Combinations of the columns that are zero in every row.
    """

    free: list[int]
    null: Floats

    @classmethod
    def of(cls, determined: Mapping[int, Floats], columns: int) -> "RowSpace":
        """Return it for a matrix of so many `columns`, from its `dependencies`."""
        null = np.zeros((columns, len(determined)))
        for k, (j, multipliers) in enumerate(determined.items()):
            null[:, k] = -multipliers
            null[j, k] = 1.0
        return cls([j for j in range(columns) if j not in determined], null)

    def holds(self, rows: Floats) -> np.ndarray:
        """Tell which of some `rows` (n, p) of multipliers of the coefficients are estimable."""
        return (np.abs(rows @ self.null) <= _NEGLIGIBLE * (np.abs(rows) @ np.abs(self.null))).all(axis=1)


def dependencies(values: Floats) -> Iterator[tuple[int, Floats]]:
    """Yield each column of `values` (rows, p) that earlier ones determine, with their multipliers (p,).

    The scale of a column does not matter. A column that is itself determined has no part in a later one.
    """
    if _far_from_dependent(values):
        return
    # The triangle R of values = QR has the same lengths and angles as the columns, and only p rows.
    chunks = np.array_split(values, 1 + len(values) // _CHUNK)
    triangle = np.asarray(np.linalg.qr(np.vstack([np.linalg.qr(c, mode="r") for c in chunks]), mode="r"))
    lengths = np.linalg.norm(triangle, axis=0)
    free: list[int] = []
    basis = np.empty((len(triangle), 0))  # orthonormal, and spans the free columns
    for j, column in enumerate(triangle.T):
        rest = column - basis @ (basis.T @ column)
        rest -= basis @ (basis.T @ rest)  # a second pass removes the rounding of the first
        if np.linalg.norm(rest) > _ROUNDING * lengths[j]:
            free.append(j)
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
            continue
        multipliers = np.zeros(len(lengths))
        multipliers[free] = np.linalg.solve(basis.T @ triangle[:, free], basis.T @ column)
        multipliers[np.abs(multipliers) * lengths <= _NEGLIGIBLE * lengths[j]] = 0
        yield j, multipliers


def _far_from_dependent(values: Floats) -> bool:
    """Settle the usual case from the cross-products, which are quicker but less exact."""
    if values.shape[1] == 1:
        return bool(values[0, 0])
    with np.errstate(all="ignore"):
        squares = values.T @ values
        cosines = squares / np.sqrt(np.outer(squares.diagonal(), squares.diagonal()))
    return bool(np.isfinite(cosines).all() and (np.linalg.eigvalsh(cosines) > 1e-8).all())
