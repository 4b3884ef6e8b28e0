"""The data of the general likelihood: each group's rows, reduced by which responses they have."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nestwise.estimators.latent.rows import ContextualRows
from nestwise.estimators.latent.sample import Sample
from nestwise.estimators.latent.statistics import group_moments
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_codes


@dataclass(frozen=True, eq=False)
class Cells:
    """A cell holds the rows of one group that have the same responses. With complete data it is the group.

    Arrays are laid out as in `numerics.pointwise`. The r regressors are those that vary inside groups. What a
    cell holds for a response that it lacks is never used.

    Attributes
    ----------
    first, starts : (clusters + 1,) and (groups + 1,)
        Each cluster's first group, and each group's first cell.
    patterns, pattern : (d, 1, patterns) and (cells,)
        The patterns, with 1 for a response that was observed and else 0; and which of them each cell has.
    noisy : (d, 1, 1)
        1 for a response that varies inside groups. Any other is measured on groups, once.
    counts : (cells,)
        The numbers of rows, or the sums of their weights inside the group.
    regressors, responses : (r, 1, cells) and (d, 1, cells)
        The means.
    scatter : (r + d, r + d, 1, cells)
        The cross-products of regressors and responses about those means.
    group_weights, cluster_weights : (groups,) and (clusters,)
    """

    first: Integers
    starts: Integers
    patterns: Floats
    pattern: Integers
    noisy: Floats
    counts: Floats
    regressors: Floats
    responses: Floats
    scatter: Floats
    group_weights: Floats
    cluster_weights: Floats

    @classmethod
    def of(cls, rows: ContextualRows, sample: Sample, p: int) -> "Cells":
        """Reduce the `rows`, whose responses follow the first `p` columns, on the scale of their `sample`."""
        data, d = sample.statistics, rows.table.shape[1] - p
        order, starts, codes, pattern = cell_rows(rows, d)
        table = rows.table[order]
        weights = np.ones(len(table)) if rows.weights is None else rows.weights.rows[order]
        inside = data.varying[data.varying < p]
        used = np.concatenate([inside, np.arange(p, p + d)])
        each_alone = np.arange(len(starts))
        means, scatter = group_moments(table, sample.centre, sample.scale, starts, each_alone, used, weights)
        return cls(
            first=data.first,
            starts=np.searchsorted(starts, rows.starts),
            patterns=(codes // 2 ** np.arange(d)[:, None] % 2)[:, None].astype(float),
            pattern=pattern,
            noisy=(sample.levels[p:] == 0)[:, None, None].astype(float),
            counts=np.add.reduceat(weights, starts[:-1]),
            regressors=means.T[inside, None].copy(),
            responses=means.T[p:, None].copy(),
            scatter=np.moveaxis(scatter, 0, -1)[:, :, None].copy(),
            group_weights=data.group_weights,
            cluster_weights=data.cluster_weights,
        )

    @classmethod
    def of_statistics(cls, sample: Sample) -> "Cells":
        """Take a `sample` of complete responses that all vary inside groups, with no further term or weight.

        A cluster's first group holds all its cross-products, so its groups must share their covariances.
        """
        data, groups, d = sample.statistics, len(sample.statistics.sizes), len(sample.levels) - 1
        scatter = np.zeros((d, d, 1, groups))
        scatter[:, :, 0, data.first[:-1]] = np.moveaxis(data.within, 0, -1)
        return cls(
            first=data.first,
            starts=np.arange(groups + 1),
            patterns=np.ones((d, 1, 1)),
            pattern=np.zeros(groups, dtype=np.int64),
            noisy=np.ones((d, 1, 1)),
            counts=data.sizes,
            regressors=np.empty((0, 1, groups)),
            responses=data.means.T[1:, None].copy(),
            scatter=scatter,
            group_weights=data.group_weights,
            cluster_weights=data.cluster_weights,
        )

    @cached_property
    def is_complete(self) -> bool:
        """Whether every row has every response."""
        return bool(self.patterns.all())

    @cached_property
    def seen_in_group(self) -> Floats:
        """1 (d, 1, groups) for a response that some row of the group has, and else 0."""
        return np.sign(self.by_group(self.patterns[..., self.pattern]))

    @cached_property
    def observed(self) -> Floats:
        """How many values (d, 1, groups) each group has of each response, by the rows' weights."""
        by_rows = self.by_group(self.patterns[..., self.pattern] * self.counts)
        return np.where(self.noisy, by_rows, self.seen_in_group)

    def by_group(self, values: Floats) -> Floats:
        """Sum the last axis over each group's cells."""
        return _sums(values, self.starts)

    def by_cluster(self, values: Floats) -> Floats:
        """Sum the last axis over each cluster's groups."""
        return _sums(values, self.first)

    def for_cells(self, values: Floats) -> Floats:
        """Repeat each group's values for its cells."""
        return _repeated(values, self.starts)

    def for_groups(self, values: Floats) -> Floats:
        """Repeat each cluster's values for its groups."""
        return _repeated(values, self.first)


def cell_rows(rows: ContextualRows, d: int) -> tuple[Integers | slice, Integers, Integers, Integers]:
    """Return the order that sorts the `rows` by cell, and where each cell starts.

    Also returns the patterns of the `d` responses, as binary numbers, and which of them each cell has.
    """
    if rows.seen is None:
        return slice(None), rows.starts, np.array([2**d - 1]), np.zeros(len(rows.starts) - 1, dtype=np.int64)
    codes, row_pattern = np.unique(rows.seen @ 2 ** np.arange(d), return_inverse=True)
    keys = run_codes(rows.starts) * len(codes) + row_pattern
    order = np.argsort(keys, kind="stable")
    cell_keys, starts = np.unique(keys[order], return_index=True)
    return order, np.append(starts, len(order)), codes, cell_keys % len(codes)


def _sums(values: Floats, starts: Integers) -> Floats:
    if starts[-1] == len(starts) - 1:
        return values
    return np.add.reduceat(values, starts[:-1], axis=-1)


def _repeated(values: Floats, starts: Integers) -> Floats:
    """Values that all units share stay as they are, since they broadcast."""
    if starts[-1] == len(starts) - 1 or values.shape[-1] == 1:
        return values
    return np.repeat(values, starts[1:] - starts[:-1], axis=-1)
