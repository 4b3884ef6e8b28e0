"""What a report's user says about the columns: their labels, the units, and the order of categories."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nestwise.design.columns import find_column, has_column, is_missing
from nestwise.design.labels import FileRecord, shown
from nestwise.errors import DataError, UsageError, listing
from nestwise.tables.names import ROWS


def with_labels(table: pd.DataFrame, labels: Mapping[str, str]) -> pd.DataFrame:
    """Return the `table` with `labels` in the place of its own. They may name what is no column of it."""
    own = {
        str(find_column(table, name).name) if has_column(table, name) else name: str(label)
        for name, label in labels.items()
    }
    return _with_record(table, "labels", own)


def with_units(table: pd.DataFrame, units: str, groups: Sequence[str]) -> pd.DataFrame:
    """Name the rows and the `groups`, which come outermost first, by words such as "pupils in schools"."""
    if not units.strip():
        return table
    rows, *above = re.split(r"\s+in\s+", units.strip())
    if len(above) == 1 < len(groups):  # crossed groups come in the formula's order
        above = re.split(r"\s*,\s*|\s+and\s+", above[0])[::-1]
    if len(above) != len(groups):
        raise UsageError(
            f"-p units needs a plural for the rows, and one for each of {listing(groups)}: from the inside "
            'out, as in "pupils in classes in schools", or if crossed, as in "pupils in schools and areas".'
        )
    columns = [str(find_column(table, name).name) for name in reversed(groups)]
    return _with_record(table, "units", {ROWS: rows, **dict(zip(columns, above, strict=True))})


def with_order(table: pd.DataFrame, order: Mapping[str, Sequence[Any]]) -> pd.DataFrame:
    """Return the `table` with the categories of those of its columns that `order` names in that order."""
    for name, wanted in order.items():
        if not isinstance(wanted, list | tuple):
            raise UsageError(
                f"""-p order takes a list for each column, as in '{{"{name}": ["no", "yes"]}}'."""
            )
        if has_column(table, name):
            column = find_column(table, name)
            table = table.assign(**{str(column.name): _ordered(column.mask(is_missing(column)), wanted)})
    return table


def _ordered(column: pd.Series, wanted: Sequence[Any]) -> pd.Categorical:
    def key(value: Any) -> str:
        return shown(value).strip().casefold()

    places = {key(value): place for place, value in enumerate(wanted)}
    present = column.dropna().unique().tolist()
    if others := [value for value in present if key(value) not in places]:
        raise DataError(
            f"-p order leaves out {listing(others)} of {column.name!r}. List every category, or declare it "
            """missing with -p read '{"missing": [...]}'."""
        )
    return pd.Categorical(column, sorted(present, key=lambda value: places[key(value)]), ordered=True)


def _with_record(table: pd.DataFrame, key: str, words: dict[str, str]) -> pd.DataFrame:
    table = table.copy(deep=False)
    table.attrs = table.attrs | {key: FileRecord(table.attrs.get(key, {}) | words)}
    return table
