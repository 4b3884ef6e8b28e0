"""Which rows belong to which group, and which groups to which cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nestwise.design.codes import refuse_twins
from nestwise.design.column_set import Tabular, stored
from nestwise.design.columns import occurring
from nestwise.errors import DataError, listing
from nestwise.numerics.arrays import Integers


@dataclass(frozen=True, eq=False)
class Grouping:
    """The groups that some columns form, on rows in any order.

    Attributes
    ----------
    columns : tuple of str
        Rows are in one group if they agree in all of these.
    codes : (rows,)
        Each row's group. Every code from 0 to ``count - 1`` occurs.
    """

    columns: tuple[str, ...]
    codes: Integers
    count: int

    @property
    def name(self) -> str:
        """The columns, joined by colons."""
        return ":".join(self.columns)

    def take(self, rows: Integers) -> "Grouping":
        """Return the same groups on the rows in another order."""
        return replace(self, codes=self.codes[rows])

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """Return the value (groups,) of one row of each group, from `values` (rows,)."""
        chosen = np.empty(self.count, values.dtype)
        chosen[self.codes] = values
        return chosen

    def fixes(self, values: np.ndarray) -> bool:
        """Tell whether `values` (rows,) are constant inside every group."""
        return is_nested(self.codes, values)

    def within(self, outer: "Grouping") -> bool:
        """Tell whether each group lies inside one group of `outer`."""
        return set(outer.columns) <= set(self.columns) or self.fixes(outer.codes)

    def same(self, other: "Grouping") -> bool:
        """Tell whether `other` has these very groups, by whatever labels."""
        return self is other or (self.count == other.count and self.within(other))


def is_nested(inner: Integers, outer: np.ndarray) -> bool:
    """Tell whether the rows of each `inner` group, which are codes from 0, share their value of `outer`."""
    parents = np.empty(inner.max() + 1, outer.dtype)
    parents[inner] = outer
    return bool((parents[inner] == outer).all())


def group_rows(frame: Tabular, groups: Sequence[Sequence[str]]) -> list[Grouping]:
    """Return the grouping by each list of columns, with its groups numbered as their labels sort."""
    single = {name: _ranks(frame[name]) for name in dict.fromkeys(n for names in groups for n in names)}
    groupings = []
    for names in groups:
        codes, count = single[names[0]]
        for name in names[1:]:
            ranks, size = single[name]
            codes, count = _compact(codes * size + ranks, count * size)
        groupings.append(Grouping(tuple(names), codes, count))
    return groupings


def distinct(groupings: Sequence[Grouping]) -> list[Grouping]:
    """Return the first of each set of groupings that are the same, those with the fewest groups first."""
    kept = [g for i, g in enumerate(groupings) if not any(g.same(other) for other in groupings[:i])]
    return sorted(kept, key=lambda grouping: grouping.count)


@dataclass(frozen=True)
class Level:
    """The observed groups of one level.

    Attributes
    ----------
    name : str
        The level's columns, joined by colons.
    bounds : (groups + 1,)
        The running total of the groups' sizes.
    keys : dict of column name to (groups,)
        Each group's value in the columns of this level and the levels that hold it.
    scattered : (rows,) or None
        Each row's group, if this level is crossed with one by which the rows are sorted.
    """

    name: str
    bounds: Integers
    keys: dict[str, pd.Index]
    scattered: Integers | None = None

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def starts(self) -> Integers:
        """Group ``j`` holds the rows ``starts[j]`` up to ``starts[j + 1]``. Only nested levels have them."""
        if self.scattered is not None:
            raise DataError(f"This needs nested groups, but {self.name!r} is crossed with another grouping.")
        return self.bounds

    @property
    def order(self) -> Integers | slice:
        """The index that puts the rows of each group together, between its `bounds`."""
        return slice(None) if self.scattered is None else np.argsort(self.scattered, kind="stable")

    @property
    def sizes(self) -> Integers:
        """The number of rows in each group."""
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def codes(self) -> Integers:
        """Each sorted row's group, from 0."""
        return np.repeat(np.arange(len(self)), self.sizes) if self.scattered is None else self.scattered

    @property
    def labels(self) -> pd.Index:
        """The groups' labels, as a MultiIndex if several columns identify them."""
        index = pd.MultiIndex.from_arrays(list(self.keys.values()), names=list(self.keys))
        return index if index.nlevels > 1 else index.get_level_values(0)

    def children(self, inner: "Level") -> Integers:
        """Return where each group starts among the groups of the level below, as (groups + 1,)."""
        return np.searchsorted(inner.starts, self.starts)


def nest(frame: Tabular, groupings: Sequence[Grouping]) -> tuple[Integers, tuple[Level, ...]]:
    """Return the stable order that sorts the rows by group, and the levels of `groupings`, outermost first.

    An inner label counts within its outer group, so room 1 of one school is not room 1 of the next.
    """
    order, bits = np.arange(len(frame)), len(frame).bit_length()
    # For each level, a whole number below `size` that sorts the rows by the groups of all levels so far.
    keys, size = [groupings[0].codes], groupings[0].count
    for grouping in groupings[1:]:
        key, size = keys[-1] * grouping.count + grouping.codes, size * grouping.count
        if size >= 2 ** (62 - bits):  # no room would be left for the row's number
            key, size = _compact(key, size)
        keys.append(key)
    if (keys[-1][1:] < keys[-1][:-1]).any():
        # Sorting keys that hold the row's number in their low bits is much faster than a stable argsort.
        both = np.sort((keys[-1] << bits) | order)
        order = both & (2**bits - 1)
        keys = [*(key[order] for key in keys[:-1]), both >> bits]
    levels = []
    columns: dict[str, pd.Series] = {}
    for grouping, key in zip(groupings, keys, strict=True):
        starts = np.concatenate(([0], np.flatnonzero(key[1:] != key[:-1]) + 1, [len(key)]))
        columns |= {name: frame[name] for name in grouping.columns if name not in columns}
        first = order[starts[:-1]]
        labels = {name: pd.Index(stored(column).take(first)) for name, column in columns.items()}
        levels.append(Level(grouping.name, starts, labels))
    return order, tuple(levels)


def cross(frame: Tabular, groupings: Sequence[Grouping]) -> tuple[Integers, tuple[Level, ...]]:
    """Do the same for `distinct` groupings that need not nest. Each keeps its own groups.

    The rows are sorted by the first, then by the next that lies within it, and so on.
    """
    chain = [groupings[0]]
    for grouping in groupings[1:]:
        if grouping.within(chain[-1]):
            chain.append(grouping)
    order, nested = nest(frame, chain)
    levels = dict(zip(chain, nested, strict=True))
    for grouping in groupings:
        if grouping in levels:
            continue
        names = [name for outer in groupings if grouping.within(outer) for name in outer.columns]
        first = grouping.by_group(np.arange(len(frame)))
        keys = {name: pd.Index(frame[name].array.take(first)) for name in names}
        bounds = np.append(0, np.bincount(grouping.codes).cumsum())
        levels[grouping] = Level(grouping.name, bounds, keys, grouping.codes[order])
    return order, tuple(levels[grouping] for grouping in groupings)


def _compact(key: Integers, bound: int) -> tuple[Integers, int]:
    """Renumber whole numbers below `bound` from 0, in order and without gaps, and count them."""
    if bound > 8 * len(key):
        runs = np.append(0, np.flatnonzero(key[1:] != key[:-1]) + 1)  # a group's rows mostly stand together
        codes, values = np.arange(len(runs)), key[runs]
        if (values[1:] < values[:-1]).any():
            codes, values = pd.factorize(values, sort=True)
        return np.repeat(codes.astype(np.int64, copy=False), np.diff(runs, append=len(key))), len(values)
    occurs = np.zeros(bound, dtype=bool)
    occurs[key] = True
    count = int(np.count_nonzero(occurs))
    return key if count == bound else (occurs.cumsum() - 1)[key], count


def _ranks(column: pd.Series) -> tuple[Integers, int]:
    """Return each row's place among the sorted labels, and the number of labels."""
    if column.dtype.kind == "i":
        values = column.to_numpy(dtype=np.int64)
        lowest = int(values.min())
        if (bound := int(values.max()) - lowest + 1) <= 2**62:
            return _compact(values - lowest, bound)
    if isinstance(values := column.array, pd.Categorical):
        codes, labels = occurring(values)
    else:
        codes, labels = pd.factorize(column, sort=True)
    if labels.dtype == object and (twice := labels.astype(str).duplicated()).any():
        raise DataError(
            f"{column.name!r} holds {listing(labels[twice])} both as text and as a number, which would "
            "split those groups in two. Convert the column to one type."
        )
    if labels.dtype.kind not in "fiub":
        refuse_twins(column, labels.tolist())
    return codes.astype(np.int64, copy=False), len(labels)


def check_levels(levels: Sequence[Level], single_rows: bool = False) -> None:
    """Refuse levels whose variances the data cannot tell apart. Counts may have groups of `single_rows`."""
    top, bottom = levels[0], levels[-1]
    if len(top) < 2:
        raise DataError(f"{top.name!r} has only one group, so there is no variation between groups to model.")
    if len(bottom) == bottom.bounds[-1] and not single_rows:
        raise DataError(
            f"Every group of {bottom.name!r} has only one row, so the variance between groups cannot be "
            "told from the variance within them. Check the group column, or use nw.pooled."
        )
    if len(levels) > 1 and len(top) == len(bottom) and bottom.scattered is None:
        raise DataError(
            f"Every group of {top.name!r} holds only one group of {bottom.name!r}, so the two levels cannot "
            "be told apart. Give the outermost group first, or leave one of them out."
        )
