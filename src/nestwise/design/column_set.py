"""The columns of a fit. A DataFrame of them is made only on demand: it would take a fifth of a small fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from nestwise.numerics.arrays import Integers


@dataclass(frozen=True, eq=False)
class ColumnSet:
    """One or more columns of equal length, whose rows are numbered from 0. Each has the set's `attrs`."""

    columns: dict[str, pd.Series]
    attrs: dict[str, Any]

    @classmethod
    def of(cls, values: Mapping[str, Any], rows: int, attrs: dict[str, Any]) -> Self:
        """Wrap arrays, without a copy. Python objects get a plain type if they all have the same."""
        index, columns = pd.RangeIndex(rows), {}
        for name, own in values.items():
            column = pd.Series(own, index, name=name, copy=False)
            columns[name] = column.infer_objects() if column.dtype == object else column
            columns[name].attrs = attrs
        return cls(columns, attrs)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> pd.Series:
        return self.columns[name]

    def take(self, rows: Integers) -> Self:
        """Return these `rows`, in their order."""
        values = {name: stored(column).take(rows) for name, column in self.columns.items()}
        return self.of(values, len(rows), self.attrs)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The same as a DataFrame."""
        frame = pd.DataFrame(self.columns, copy=False)
        frame.attrs = self.attrs
        return frame


# For what only looks columns up by name, and counts the rows
Tabular = pd.DataFrame | ColumnSet


def stored(column: pd.Series) -> Any:
    """Return a column's values with their type: plain numbers as a NumPy array, which is quicker."""
    values = column.values
    return values if isinstance(values, np.ndarray) and values.dtype.kind in "fiub" else column.array
