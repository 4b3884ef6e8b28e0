"""Finding the columns that a call names, and the rows that are complete in them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.column_set import ColumnSet, stored
from nestwise.design.labels import FileRecord, is_declared, visible
from nestwise.errors import DataError, UsageError, listing, suggestion
from nestwise.numerics.arrays import Integers


@dataclass(frozen=True)
class Dropped:
    """The rows left out of a fit: how many, and how many for each reason (a row can have several).

    `groups` has the labels of the groups that lost all their rows, by level, and likewise of categories.
    """

    rows: int = 0
    reasons: dict[str, int] = field(default_factory=dict)
    groups: dict[str, list[str]] = field(default_factory=dict)

    def notes(self) -> tuple[str, ...]:
        """Say what was dropped, if anything."""
        if not self.rows:
            return ()
        reasons = ", ".join(f"{reason} in {count:,}" for reason, count in self.reasons.items())
        rows = "1 row was" if self.rows == 1 else f"{self.rows:,} rows were"
        note = f"{rows} dropped: {reasons}."
        if self.groups:
            lost = "; ".join(f"{listing(labels, 10)} of {name!r}" for name, labels in self.groups.items())
            note += f" No row is left in {lost}."
        return (note,)


def names_of(names: str | Iterable[str] | None) -> list[str]:
    """Return one name, several or none as a list."""
    if isinstance(names, Iterable) and not isinstance(names, str | set | pd.Series | pd.DataFrame):
        return [column_name(name) for name in names]
    return [] if names is None else [column_name(names)]


def name_index(names: Iterable[str]) -> pd.Index:
    """Return `names` as an index. One of text is slow to build, so they are kept."""
    return _name_index(tuple(names)).view()


@lru_cache(maxsize=256)
def _name_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def column_name(name: object) -> str:
    """Return `name`, unless it is something else, such as the column itself."""
    if not isinstance(name, str):
        raise UsageError(f"Give a column by its name, not as {type(name).__name__}.")
    return name


def find_column(data: pd.DataFrame, name: str) -> pd.Series:
    """Return the column `name`, or else the only one that differs from it in case or spacing alone."""
    if not isinstance(data, pd.DataFrame):
        raise DataError(
            f"The data must be a DataFrame, not {type(data).__name__}; nw.read_table reads files."
        )
    name, labels = column_name(name), data.columns
    if labels.is_unique and labels.nlevels == 1 and name in labels:
        matches = [name]
    else:
        matches = [c for c in labels if c == name] or [c for c in labels if _key(c) == _key(name)]
    if len(matches) > 1:
        raise DataError(f"Several columns could be {name!r}: {listing(matches)}. Rename or drop the others.")
    if not matches:
        hint = suggestion(name, list(data.columns)) or f" The columns are {listing(list(data.columns), 20)}."
        raise UsageError(f"The data have no column {name!r}.{hint}")
    column = data[matches[0]]
    if data.attrs:  # pandas 2 hands out a column that it has kept, with the attrs of that time
        column.attrs = data.attrs
    return column


def has_column(data: pd.DataFrame, name: str) -> bool:
    """Tell whether `find_column` has a column to choose for `name`."""
    return any(_key(column) == _key(name) for column in data.columns)


def complete_rows(columns: dict[str, pd.Series], *weights: str) -> tuple[ColumnSet, Integers, Dropped]:
    """Keep the rows with a value in every column, and with no zero in the columns `weights`.

    Returns those rows, numbered from 0, their positions in the data, and what was dropped.
    """
    faults = {f"{name!r} is missing": is_missing(column) for name, column in columns.items()}
    faults |= {f"the weight {name!r} is zero": numbers(columns[name], name) == 0 for name in weights}
    faults = {reason: rows for reason, rows in faults.items() if rows.any()}
    total = len(next(iter(columns.values()), ()))
    rows, dropped = np.arange(total), Dropped()
    if faults:
        rows = np.flatnonzero(~np.logical_or.reduce(list(faults.values())))
        dropped = Dropped(total - len(rows), {reason: int(at.sum()) for reason, at in faults.items()})
    if not len(rows):
        raise DataError(" ".join(("No complete row is left to fit.", *dropped.notes())))
    attrs: dict[str, Any] = {}
    for option in ("real", "text"):
        if declared := [name for name, column in columns.items() if is_declared(column, option)]:
            attrs[option] = declared
    for option in ("labels", "units"):
        if words := _words(columns, option):
            attrs[option] = words
    # Copies, or a later edit of the caller's data would change the fit.
    values = {name: stored(own).take(rows) if faults else stored(own).copy() for name, own in columns.items()}
    return ColumnSet.of(values, len(rows), attrs), rows, dropped


def _words(columns: dict[str, pd.Series], option: str) -> FileRecord:
    """Return the data's ``"labels"`` or ``"units"``, also under the names that the call gave the columns."""
    given = next(iter(columns.values())).attrs.get(option)
    if not isinstance(given, Mapping):
        return FileRecord()
    return FileRecord(
        {**given, **{name: given[own.name] for name, own in columns.items() if own.name in given}}
    )


def complete_values(data: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return the columns `names` of new data, in the rows that have them all, indexed by position."""
    columns = {name: find_column(data, name) for name in names}
    frame = pd.DataFrame({name: column.array for name, column in columns.items()}, range(len(data)))
    missing = np.logical_or.reduce([np.zeros(len(data), bool), *map(is_missing, columns.values())])
    return frame[~missing].infer_objects()


def occurring(values: pd.Categorical) -> tuple[Integers, pd.Index]:
    """Return the categories that occur in a complete column, after each row's place among them."""
    occurs = np.bincount(values.codes, minlength=len(values.categories)) > 0
    if occurs.all():
        return values.codes.astype(np.int64), values.categories
    return (occurs.cumsum() - 1)[values.codes], values.categories[occurs]


def is_missing(column: pd.Series) -> np.ndarray:
    """Mark the rows without a value. Empty text is none, as in Stata, or its rows would form a group."""
    values = stored(column)
    if isinstance(values, pd.Categorical):
        labels = values.categories
        empty = labels.dtype.kind == "O" and "" in labels
        return np.isin(values.codes, (-1, labels.get_loc(""))) if empty else values.codes < 0
    missing = np.asarray(pd.isna(values))
    return missing if column.dtype.kind in "fiubmM" else missing | column.isin([""]).to_numpy()


def numbers(column: pd.Series, name: str) -> np.ndarray:
    """Return a column as floats, with NaN for missing, or name the value that is not a number."""
    if isinstance(values := stored(column), np.ndarray):
        return values.astype(float)
    if not pd.api.types.is_numeric_dtype(column):
        converted = pd.to_numeric(column.astype(object), errors="coerce")
        stray = column[converted.isna().to_numpy() & column.notna().to_numpy()]
        if len(stray):
            raise DataError(f"{name!r} must hold numbers, but row {stray.index[0]} has {stray.iloc[0]!r}.")
        column = converted
    return column.to_numpy(dtype=float, na_value=np.nan)


def _key(name: object) -> str:
    return re.sub(r"[\s_]+", "_", visible(str(name)).strip()).casefold()
