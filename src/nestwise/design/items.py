"""Constructs that are measured by several items, such as a scale of ratings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nestwise import limits
from nestwise.design.codes import check_codes
from nestwise.design.columns import column_name, find_column, names_of, numbers
from nestwise.design.formula import Formula
from nestwise.errors import DataError, UsageError, listing
from nestwise.numerics.arrays import Floats

FEWEST = 3


@dataclass(frozen=True, eq=False)
class Items:
    """Each construct's item `names`, and their `values` (rows, items), NaN if missing."""

    names: dict[str, tuple[str, ...]]
    values: dict[str, Floats]

    @classmethod
    def of(cls, given: Mapping[str, Sequence[str]] | None, data: pd.DataFrame) -> "Items":
        """Find and check the columns that a call's ``items`` names."""
        if given is not None and not isinstance(given, Mapping):
            raise UsageError(
                "items gives the columns of each construct, as in {'climate': ['c1', 'c2', 'c3']}; got "
                f"{given!r:.60}."
            )
        names = {column_name(construct): tuple(names_of(own)) for construct, own in (given or {}).items()}
        every = [name for own in names.values() for name in own]
        limits.within("items", len(every), limits.ITEMS, "Average some of them into parcels.")
        if twice := [name for name, count in Counter([*names, *every]).items() if count > 1]:
            raise UsageError(
                f"items has {listing(twice)} twice. An item measures one construct, which needs a name of "
                "its own."
            )
        for construct, own in names.items():
            if len(own) < FEWEST:
                raise UsageError(
                    f"{construct!r} needs at least three items, and has {len(own)}: with fewer, the data "
                    "cannot tell an item's loading from its error. Add items, or make their mean a column "
                    "of the data and use that as a term, without items=."
                )
        return cls(names, {construct: read_items(data, own) for construct, own in names.items()})

    def __bool__(self) -> bool:
        return bool(self.names)

    def with_means(self, data: pd.DataFrame, partial: bool) -> pd.DataFrame:
        """Return `data` with each construct's mean item as a column. `partial` ones allow holes."""
        if not self:
            return data
        data = data.copy(deep=False)
        for construct, values in self.values.items():
            with np.errstate(invalid="ignore"):
                counts = np.isfinite(values).sum(axis=1)
                data[construct] = np.nansum(values, axis=1) / counts if partial else values.mean(axis=1)
        declared = names_of(data.attrs.get("real"))
        data.attrs = data.attrs | {"real": [*declared, *self.names]}  # its items have been checked
        return data


def read_items(data: pd.DataFrame, names: Sequence[str]) -> Floats:
    """Return the columns `names` (rows, items), and refuse missing-value codes. Labels count from 1."""
    values = np.empty((len(data), len(names)))
    for j, name in enumerate(names):
        column = find_column(data, name)
        if len(present := np.flatnonzero(column.notna())):
            check_codes({name: column}, present, Formula(name, name, "1", ()), ())
        labels = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else None
        if labels is not None and labels.dtype.kind not in "fiu" and column.cat.ordered:
            values[:, j] = np.where(column.isna(), np.nan, column.cat.codes + 1)
        else:
            values[:, j] = numbers(column, name)
        if np.isinf(values[:, j]).any() or not len(present):
            raise DataError(
                f"The item {name!r} is {'infinite in some' if len(present) else 'missing in all'} rows."
            )
    return values


def check_scale(names: Sequence[str], values: Floats) -> None:
    """Refuse an item that is constant, that copies another, or that runs against the others."""
    seen = np.isfinite(values)
    deviations = np.nan_to_num(values - np.nanmean(values, axis=0))
    if constant := [name for name, own in zip(names, deviations.T, strict=True) if not own.any()]:
        raise DataError(f"The item {constant[0]!r} has the same value in every row. Leave it out.")
    squares = (deviations**2).T @ seen
    correlations = deviations.T @ deviations / np.sqrt((squares * squares.T).clip(1e-300))
    if len(copies := np.argwhere(np.triu(np.abs(correlations), 1) > 1 - 1e-10)):
        pair = listing([names[j] for j in copies[0]])
        raise DataError(f"The items {pair} are perfectly correlated. Leave one of them out.")

    # The first principal component sorts the items into two camps. The smaller one runs against the other.
    signs = np.sign(np.linalg.eigh(correlations)[1][:, -1])
    against = signs != (np.sign(signs.sum()) or signs[0])
    if against.any():
        first = int(np.flatnonzero(against)[0])
        name, ends = names[first], np.nanmin(values) + np.nanmax(values)
        odd = listing([own for own, marked in zip(names, against, strict=True) if marked])
        raise DataError(
            f"The items must all run in one direction, but {odd} {'run' if against.sum() > 1 else 'runs'} "
            f"against the others: the mean correlation of {name!r} with them is "
            f"{correlations[first, ~against].mean():.2f}. Reverse an item that is worded the other way, as "
            f"in data[{name!r}] = {ends:g} - data[{name!r}]. Leave out one that does not belong to the scale."
        )
