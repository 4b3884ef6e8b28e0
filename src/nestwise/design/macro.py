"""Variables that describe whole units: read off the rows of the data, or matched from a second table."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.column_set import stored
from nestwise.design.columns import find_column, names_of
from nestwise.design.comparisons import as_compared
from nestwise.design.labels import FileRecord
from nestwise.errors import DataError, UsageError, listing

Subset = str | Collection[Any] | Callable[[pd.DataFrame], Any] | None
_GLANCE = 1000  # rows that are enough to see that most columns vary


def one_per_unit(column: pd.Series, rows: np.ndarray, starts: np.ndarray) -> tuple[pd.Series, int]:
    """Return each unit's value, and the number of units in which it varies. Missing values are passed over.

    Unit ``j`` has the positions ``rows[starts[j]:starts[j + 1]]`` of `column`.
    """
    if isinstance(plain := stored(column), np.ndarray):
        values = plain[rows]
        missing = np.isnan(values)
    else:
        values = pd.factorize(column.take(rows))[0]
        missing = values < 0
    # Each unit's last row with a value, or its first row if it has none.
    known = np.maximum.reduceat(np.where(missing, 0, np.arange(len(rows))), starts[:-1])
    known = np.maximum(known, starts[:-1])
    other = ~missing & (values != np.repeat(values[known], np.diff(starts)))
    return column.take(rows[known]), int(np.logical_or.reduceat(other, starts[:-1]).sum())


def constant_columns(
    data: pd.DataFrame, rows: np.ndarray, starts: np.ndarray, units: pd.Index
) -> pd.DataFrame:
    """Return the columns of `data` that have one value in each unit, with a row for each of `units`."""
    few = min(_GLANCE, len(rows))
    glance = rows[:few], np.append(starts[starts < few], few)
    columns = {}
    for name, column in data.items():
        with suppress(TypeError):  # cells that hold lists or arrays describe no unit
            if not one_per_unit(column, *glance)[1]:
                values, varying = one_per_unit(column, rows, starts)
                if not varying:
                    columns[name] = values.array
    return pd.DataFrame(columns, index=units)


def match_units(macro: pd.DataFrame, units: pd.Index) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the row of `macro` for each of `units`, without its key columns, and which units it lacks.

    The table needs at least one of the columns that identify the units, and each key only once.
    """
    if not isinstance(macro, pd.DataFrame):
        raise DataError(f"macro must be a DataFrame, not {type(macro).__name__}; nw.read_table reads files.")
    macro = macro.reset_index([name for name in macro.index.names if name is not None and name not in macro])
    keys = {}
    for name in units.names:
        try:
            keys[name] = find_column(macro, name)
        except UsageError:
            continue
    if not keys:
        raise DataError(
            f"The macro table needs the column {listing(units.names)} to name the units, "
            f"but has only {listing(list(macro.columns))}."
        )
    ours = [units.get_level_values(name) for name in keys]
    for own, (name, key) in zip(ours, keys.items(), strict=True):
        check_same_kind(name, own, key, "the macro table")
    wanted = pd.MultiIndex.from_arrays(ours)
    offered = pd.MultiIndex.from_arrays([key.astype(object) for key in keys.values()])
    relevant = offered.isin(wanted)
    if not relevant.any():
        raise DataError(
            f"The macro table names none of the units: the data have {listing(labels(wanted), 3)} "
            f"and the macro table has {listing(labels(offered), 3)}."
        )
    refuse_repeats(offered[relevant], "The macro table")
    matched = macro.drop(columns=[key.name for key in keys.values()])[relevant].set_axis(offered[relevant])
    return matched.reindex(wanted).set_axis(units), ~wanted.isin(offered)


def joint_attrs(*tables: pd.DataFrame | None) -> dict[str, Any]:
    """Return what the `tables` record about their columns, for a table that is made of them."""
    records = [table.attrs for table in tables if table is not None]
    joint: dict[str, Any] = {}
    for key in ("real", "text"):
        joint[key] = [name for each in records for name in names_of(each.get(key))]
    for key in ("odd_codes", "merged", "labels", "units"):
        joint[key] = FileRecord(item for each in records for item in each.get(key, {}).items())
    return {key: value for key, value in joint.items() if value}


def check_same_kind(name: str, ours: pd.Index, theirs: pd.Series, table: str) -> None:
    """Refuse labels that are numbers in the data and text in another `table`, or the other way round."""
    own, other = (pd.Index(np.asarray(side.dropna().unique())).infer_objects() for side in (ours, theirs))
    differ = (own.dtype.kind in "fiu") != (other.dtype.kind in "fiu")
    if differ and len(other) and not other.isin(own).all():
        raise DataError(
            f"{name!r} is text in one table and numbers in the other: the data have {listing(own, 3)} "
            f"and {table} has {listing(other, 3)}. Convert one of them."
        )


def refuse_repeats(units: pd.Index, table: str) -> None:
    """Refuse a table in which a unit has two rows."""
    if units.has_duplicates:
        repeated = labels(units[units.duplicated()].unique())
        raise DataError(f"{table} has several rows for {listing(repeated)}. Keep one row for each unit.")


def select(table: pd.DataFrame, subset: Subset) -> np.ndarray:
    """Return which rows `subset` keeps: a query, a function of the table, a mask, or the units' labels."""
    if subset is None:
        return np.ones(len(table), bool)
    if isinstance(subset, str):
        chosen = _query(table, subset)
    else:
        chosen = subset(table) if callable(subset) else subset
    is_mask = isinstance(chosen, pd.Series) and chosen.dtype.kind == "b"
    if is_mask and chosen.index.is_unique and table.index.isin(chosen.index).all():
        chosen = chosen.reindex(table.index)
    values = pd.Series(list(chosen) if isinstance(chosen, set) else chosen)
    if values.dtype.kind == "b" and len(values) == len(table):
        keep = values.to_numpy(dtype=bool, na_value=False)
    elif isinstance(subset, str) or values.dtype.kind == "b":
        raise UsageError(f"A subset's condition must be true or false for each of the {len(table)} units.")
    elif unknown := [unit for unit in values if unit not in table.index]:
        raise UsageError(f"The subset names {listing(unknown)}, but the units are {listing(table.index)}.")
    else:
        keep = table.index.isin(list(values))
    if not keep.any():
        raise DataError("The subset holds no unit.")
    return keep


def _query(table: pd.DataFrame, condition: str) -> Any:
    """Evaluate a condition on the units, in which a labelled column may stand beside its codes."""
    meant = table.copy(deep=False)
    for name in table.columns.unique():
        if isinstance(name, str) and name in condition:
            meant[name] = as_compared(table[name], name, condition)
    try:
        return meant.eval(condition)
    except (NameError, SyntaxError, TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot evaluate the subset {condition!r}: {error}. Write a condition on the units, "
            "such as 'gdp > 10', or give a list of them."
        ) from None


def labels(units: pd.Index) -> list[str]:
    """Return the units as text. Whole numbers lose their decimal point."""
    keys = units if isinstance(units, pd.MultiIndex) else [(unit,) for unit in units]
    return [" / ".join(map(_as_text, key)) for key in keys]


def _as_text(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def by_reason(reasons: pd.Series, most: int = 5) -> str:
    """Write units and their reasons for a note, with the units of one reason together."""
    parts = [
        f"{listing(labels(part.index), most)} ({reason})"
        for reason, part in reasons.groupby(reasons.to_numpy(), sort=False)
    ]
    return "; ".join(parts if len(parts) <= most else [*parts[:most], "and others"])
