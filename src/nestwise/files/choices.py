"""What the caller of `read_table` said, before and after the file's own column names are known."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.columns import find_column
from nestwise.errors import DataError, choose, listing


@dataclass(frozen=True)
class Choices:
    """The options about columns, under the file's own `names` for them.

    `kinds` marks columns as ``"text"`` or ``"numbers"``, and `recoded` has the numbers that words stand for.
    """

    names: list[str]
    wanted: list[str]
    missing: dict[str, list[Any]]
    kinds: dict[str, str]
    recoded: dict[str, dict[str, float]]
    real: list[str]


@dataclass
class Options:
    """The arguments of `read_table`, checked."""

    columns: Any
    missing: Any
    text: Any
    numbers: Any
    real: Any
    names: Any
    decimal: str | None
    separator: str | None
    encoding: str | None
    sheet: str | None
    header_row: int | None
    skip_rows: Any

    def __post_init__(self) -> None:
        choose("decimal", self.decimal, [None, ".", ","])
        separator = self.separator
        if separator is not None and not (isinstance(separator, str) and len(separator.encode()) == 1):
            raise DataError(f"separator must be one ASCII character, not {separator!r}.")
        if not isinstance(self.encoding, str | None):
            raise DataError(f"encoding must be a name such as 'cp1251', not {self.encoding!r}.")
        if not all(isinstance(row, int) for row in [*_listed(self.skip_rows), self.header_row or 0]):
            raise DataError("header_row and skip_rows take row numbers, counted from 1.")
        self.skip_rows = set(_listed(self.skip_rows))
        if isinstance(self.names, str):
            self.names = self.names.replace(",", " ").split()
        if self.names is not None:
            self.names = _listed(self.names)
            if not self.names or not all(isinstance(name, str) for name in self.names):
                raise DataError("names must list the name of every column, as in names=['y', 'x', 'g'].")
        if self.columns is not None and not _listed(self.columns):
            raise DataError("columns names no column. Leave it out to read them all.")
        if isinstance(self.numbers, Mapping) and not all(map(_gives_numbers, self.numbers.values())):
            raise DataError(
                "numbers must list columns, or give the values of their words, as in "
                "numbers={'children': {'3+': 3}}."
            )

    def resolve(self, names: list[str]) -> Choices:
        """Find the columns that the options name among those of a file."""
        counts = Counter(names)
        header = pd.DataFrame(np.empty((0, len(counts))), columns=list(counts))

        def own_name(name: Any) -> str:
            return name if name in counts else str(find_column(header, name).name)

        def own(given: Any) -> list[str]:
            return list(dict.fromkeys(map(own_name, _listed(given))))

        if self.columns is None or callable(self.columns):
            wanted = list(filter(self.columns, counts))
        else:
            wanted = own(self.columns)
        if not wanted:
            raise DataError(f"no column is one of those needed: there are {listing(names)}.")
        for name in wanted:
            if counts[name] > 1:
                raise DataError(f"two columns of the header are named {name!r}. Rename one of them.")
        missing: dict[str, list[Any]]
        if isinstance(self.missing, Mapping):
            missing = {name: [] for name in names}
            missing |= {own_name(name): _listed(codes) for name, codes in self.missing.items()}
        else:
            missing = dict.fromkeys(names, _listed(self.missing))
        recoded: dict[str, dict[str, float]] = {name: {} for name in names}
        if isinstance(self.numbers, Mapping):
            for given, values in self.numbers.items():
                name = own_name(given)
                recoded[name] = {str(word): value for word, value in values.items() if value is not None}
                missing[name] = missing[name] + [word for word, value in values.items() if value is None]
        kinds = dict.fromkeys(own(self.text), "text") | dict.fromkeys(own(self.numbers), "numbers")
        return Choices(names, wanted, missing, kinds, recoded, own(self.real))


def _gives_numbers(values: Any) -> bool:
    if not isinstance(values, Mapping):
        return False
    return all(
        value is None or (isinstance(value, Real) and math.isfinite(value)) for value in values.values()
    )


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    return list(values) if pd.api.types.is_list_like(values) else [values]
