"""Where each row's random effects stand in the vector of all effects, and the order of their elimination.

No row has two groups of one grouping, so its block of the effects' precision is block diagonal, and cheap
to eliminate. The same then holds for a grouping that it is nested in, and so on up a *chain*. The largest
such chain goes first. The effects of all other groupings make up the *dense block*.

Arrays have their long axis last. A grouping's part of the vector of effects is (columns, groups).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy import sparse

from nestwise import limits
from nestwise.numerics.arrays import Floats, Integers

_LONG = 5_000  # rows from which it pays to take one vector at a time, and to skip its parts of zeros
_DENSE_FROM = 0.05  # the share of links at which BLAS on all pairs overtakes sparse products


@dataclass(frozen=True)
class ChainedLevel:
    """One grouping of the chain. A *link* is a group and an effect of the dense block that share a row.

    Attributes
    ----------
    effects : slice
        Its part of the vector of effects, which is (`width`, `count`).
    group, column : (links,)
        Each link's group, in ascending order, and its place in the dense block, which has `dense` places.
    parent : (count,)
        Each group's group in the next stage; 0 in the last.
    parent_link : (links,)
        Each link's link in the next stage.
    powers : (count,) or None
        Each group's overall sampling weight.
    """

    effects: slice
    width: int
    count: int
    dense: int
    group: Integers
    column: Integers
    parent: Integers
    parent_link: Integers
    powers: Floats | None

    def matrix(self, values: Floats) -> Floats | sparse.csr_array:
        """Return the matrix (width * count, dense) that has `values` (width, links) at the links."""
        if len(self.group) >= _DENSE_FROM * self.count * self.dense:
            full = np.zeros((self.width, self.count, self.dense))
            full[:, self.group, self.column] = values
            return full.reshape(self.width * self.count, self.dense)
        sizes = np.tile(np.bincount(self.group, minlength=self.count), self.width)
        parts = values.ravel(), np.tile(self.column, self.width), np.append(0, sizes.cumsum())
        return sparse.csr_array(parts, shape=(len(sizes), self.dense))


class Layout:
    """The pattern of a model's random effects, which no parameter changes.

    Parameters
    ----------
    codes : an array (rows,) for each grouping
        Each row's group, from 0.
    levels : (q,)
        The grouping of each of the q columns of the random design, in ascending order.
    powers : an array (groups,) for each grouping, optional
        Each group's overall sampling weight. Only nested groupings have them, so all are in the chain.

    Attributes
    ----------
    size : int
        The number of effects.
    place : (q, rows)
        Where each row's effects are among them.
    parts : a slice for each column
    chained, others : (w,) and (d,)
        The columns of the chain, in the order of elimination, and those of the dense block.
    dense : (m,)
        The effects of the dense block.
    dense_place, link : (d, rows)
        Where each row's effects are in the dense block, and among the links of the first stage.
    """

    def __init__(
        self, codes: Sequence[Integers], levels: Integers, powers: Sequence[Floats] | None = None
    ) -> None:
        self.codes, self.levels, self.powers = tuple(codes), levels, powers
        self._together = np.argwhere(levels[:, None] == levels).tolist()
        self.counts = np.array([own.max() + 1 for own in codes])
        widths = np.bincount(levels)
        chain = _chain(codes, self.counts, widths)
        self.chained = np.concatenate([np.flatnonzero(levels == level) for level in chain])
        self.others = np.flatnonzero(~np.isin(levels, chain))
        m = int(self.counts[levels[self.others]].sum())
        limits.within(
            "random effects outside the largest grouping and those that it is nested in",
            m,
            limits.DENSE_EFFECTS,
            "They form one dense matrix. Remove a random slope or a grouping, or fit a part of the groups.",
        )
        starts = np.append(0, self.counts[levels].cumsum())
        self.size = int(starts[-1])
        self.parts = [slice(start, end) for start, end in pairwise(starts)]
        self.place = np.array([start + codes[level] for start, level in zip(starts, levels, strict=False)])
        self.dense = np.flatnonzero(np.repeat(~np.isin(levels, chain), self.counts[levels]))
        self.dense_place = np.searchsorted(self.dense, self.place[self.others])

        self.first = codes[chain[0]]
        links, self.link = _distinct(self.first * m + self.dense_place, self.counts[chain[0]] * m)
        self.stages = []
        for level, above in zip(chain, [*chain[1:], None], strict=True):
            count, own = int(self.counts[level]), np.flatnonzero(levels == level)
            group, column = np.divmod(links, max(m, 1))
            parent = np.zeros(count, np.int64)
            if above is not None:
                parent[codes[level]] = codes[above]
            links, parent_link = _distinct(parent[group] * m + column, (parent.max() + 1) * m)
            effects = slice(starts[own[0]], starts[own[-1] + 1])
            own_powers = None if powers is None else powers[level]
            self.stages.append(
                ChainedLevel(effects, len(own), count, m, group, column, parent, parent_link, own_powers)
            )

    def effect_powers(self) -> Floats:
        """Return the overall sampling weight (size,) of each effect's group."""
        if self.powers is None:
            return np.ones(self.size)
        return np.concatenate([self.powers[level] for level in self.levels])

    def spread(self, z: Floats, effects: Floats) -> Floats:
        """Return Z times `effects` (..., size) as (..., rows), where `z` (q, rows) holds Z's entries."""
        total = np.zeros((*effects.shape[:-1], z.shape[1]))
        for column, place, part in zip(z, self.place, self.parts, strict=True):
            if len(column) < _LONG:
                total += column * effects.take(place, axis=-1)
                continue
            for line in _lines(total):
                if effects[line][part].any():
                    total[line] += effects[line].take(place) * column
        return total

    def collect(self, z: Floats, values: Floats) -> Floats:
        """Return Z' times `values` (..., rows) as (..., size)."""
        sums = np.empty((*values.shape[:-1], self.size))
        for line in _lines(values):
            for column, level, part in zip(z, self.levels, self.parts, strict=True):
                sums[line][part] = np.bincount(self.codes[level], column * values[line], self.counts[level])
        return sums

    def mix(self, matrix: Floats, effects: Floats) -> Floats:
        """Multiply each group's part of `effects` (..., size) by its grouping's block of `matrix` (q, q)."""
        mixed = np.zeros_like(effects)
        for a, b in zip(*matrix.nonzero(), strict=True):
            mixed[..., self.parts[a]] += matrix[a, b] * effects[..., self.parts[b]]
        return mixed

    def products(self, left: Floats, right: Floats) -> Floats:
        """Return the sum (q, q) over groups of their `left` effects (..., size) times their `right` ones."""
        total = np.zeros((len(self.levels), len(self.levels)))
        for a, b in self._together:
            total[a, b] = np.vdot(left[..., self.parts[a]], right[..., self.parts[b]])
        return total

    def take(self, rows: Integers) -> "Layout":
        """Return the layout of some `rows`, without the groups that have none of them."""
        found = [_distinct(own[rows], count) for own, count in zip(self.codes, self.counts, strict=True)]
        codes = [renumbered for _, renumbered in found]
        if self.powers is None:
            return Layout(codes, self.levels)
        powers = [own[kept] for own, (kept, _) in zip(self.powers, found, strict=True)]
        return Layout(codes, self.levels, powers)

    def cells(self) -> tuple[Integers, Integers]:
        """Return each row's combination of groups, as a code from 0, and a row of each combination."""
        cell, count = self.first, self.stages[0].count
        for level in np.unique(self.levels[self.others]):
            keys, cell = _distinct(cell * self.counts[level] + self.codes[level], count * self.counts[level])
            count = len(keys)
        member = np.empty(count, np.int64)
        member[cell] = np.arange(len(cell))
        return cell, member

    def by_level(self, effects: Floats) -> tuple[Floats, ...]:
        """Cut a vector of `effects` into an array (groups, columns) for each grouping."""
        columns = [np.flatnonzero(self.levels == level) for level in range(len(self.codes))]
        return tuple(np.column_stack([effects[self.parts[a]] for a in own]) for own in columns)


def sum_by(codes: Integers, values: Floats, count: int) -> Floats:
    """Return the sums (..., count) of `values` (..., n) that have the same one of `codes` (n,)."""
    sums = np.empty((*values.shape[:-1], count))
    for line in _lines(values):
        sums[line] = np.bincount(codes, values[line], count)
    return sums


def _lines(array: Floats) -> Iterator[tuple[int, ...]]:
    """Yield the index of each vector along the last axis, faster than `numpy.ndindex`."""
    return product(*map(range, array.shape[:-1]))


def holds(outer: Integers, inner: Integers) -> bool:
    """Tell whether each group of the codes `inner` lies in one group of the codes `outer`."""
    parent = np.empty(inner.max() + 1, np.int64)
    parent[inner] = outer
    return bool((parent[inner] == outer).all())


def _chain(codes: Sequence[Integers], counts: Integers, widths: Integers) -> list[int]:
    """Return the groupings, each nested in the next, that have the most effects together."""

    def effects(chain: list[int]) -> int:
        return int(counts[chain] @ widths[chain])

    chains: list[list[int]] = []  # the best that ends in each grouping
    for level in np.argsort(-counts, kind="stable").tolist():
        below = [chain for chain in chains if holds(codes[level], codes[chain[-1]])]
        chains.append([*max(below, key=effects, default=[]), level])
    return max(chains, key=effects)


def _distinct(keys: Integers, bound: int) -> tuple[Integers, Integers]:
    """Return the distinct `keys`, which are below `bound`, in order, and each key's place among them."""
    if bound > 8 * keys.size:
        values, places = np.unique(keys, return_inverse=True)
        return values, places.reshape(keys.shape)
    occurs = np.zeros(bound, bool)
    occurs[keys] = True
    return np.flatnonzero(occurs), (occurs.cumsum() - 1)[keys]
