"""A contextual model's rows as statistics, and what follows from those alone.

The columns are the constant, the further terms, the m split predictors and the outcome.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nestwise.estimators.latent.statistics import Statistics, describe, group_moments
from nestwise.estimators.latent.unrestricted import JointMaximum, cluster_means, optimise, overall_weights
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.runs import run_codes, run_sums

_NO_SPREAD = 1e-7  # in SDs; data in single precision leave less than that of a part that is zero


@dataclass(frozen=True)
class Sample:
    """The statistics of columns that were standardised, and what undoes that.

    Attributes
    ----------
    centre, scale : (columns,)
    levels : (columns,)
        The lowest level at which each column varies, from 0 for the rows; -1 for the constant.
    depth : int
        Two or three levels.
    """

    statistics: Statistics
    centre: Floats
    scale: Floats
    levels: Integers
    depth: int

    def varying_levels(self, d: int) -> np.ndarray:
        """Mark the levels (3, d) at which each of the last `d` columns can have variance."""
        level = np.arange(3)[:, None]
        return (level >= self.levels[-d:]) & (level < self.depth)

    def at_observed_means(self, p: int) -> tuple["Sample", np.ndarray]:
        """Split each predictor at its observed means (Kerkhoff and Nussbeck 2023, equation 1).

        Also returns which of the main columns (p + 3 m,) of `Terms` vary. Only those become columns.
        """
        if p not in self._split_by:
            self._split_by[p] = self._split(p)
        return self._split_by[p]

    @cached_property
    def _split_by(self) -> dict[int, tuple["Sample", np.ndarray]]:
        """What `at_observed_means` has given, which a fit asks for several times."""
        return {}

    def _split(self, p: int) -> tuple["Sample", np.ndarray]:
        data, m = self.statistics, len(self.levels) - p - 1
        rows = data.sizes * overall_weights(data)
        centred = data.means[:, p:-1] - rows @ data.means[:, p:-1] / rows.sum()
        top = cluster_means(data, centred) if self.depth == 3 else np.zeros_like(centred)
        parts = np.zeros((3 * m, len(centred)))
        parts[1::3], parts[2::3] = (centred - top).T, top.T
        varies = np.abs(parts).max(axis=1) > _NO_SPREAD
        varies[::3] = self.levels[p:-1] == 0
        present = np.concatenate([np.ones(p, dtype=bool), varies])

        means = np.hstack([data.means[:, :p], parts[varies].T, data.means[:, -1:]])
        place = np.concatenate([np.arange(p), p + np.cumsum(varies)[::3] - 1, [present.sum()]])
        data = data._replace(means=np.ascontiguousarray(means), varying=place[data.varying])
        source = np.concatenate([np.arange(p), p + np.flatnonzero(varies) // 3, [p + m]])
        centre, levels = self.centre[source], self.levels[source]
        centre[p:-1], levels[p:-1] = 0.0, np.flatnonzero(varies) % 3
        return Sample(data, centre, self.scale[source], levels, self.depth), present

    def level_variances(self, d: int) -> Floats:
        """Return the variance (d, 3) of each of the last `d` columns by level, in a model of it alone."""
        variances = np.full((d, 3), np.nan)
        for response, best in enumerate(self._empty_models(d)):
            if best.status <= status.BOUNDARY:
                variances[response] = np.where(best.lost, 0.0, best.sigma[:, 0, 0])
        return variances * self.scale[-d:, None] ** 2

    def level_influence(self, d: int) -> Floats | None:
        """Return each cluster's influence (clusters, d, 3) on those, unless some variance is zero."""
        maxima = self._empty_models(d)
        if any(best.status != status.CONVERGED for best in maxima):
            return None
        influence = np.stack([best.evaluated[1] @ best.bread[:, 1:] for best in maxima], axis=1)
        return influence * self.scale[-d:, None] ** 2

    def _empty_models(self, d: int) -> list[JointMaximum]:
        live, first = self.varying_levels(d), len(self.levels) - d
        return [optimise(_only_column(self.statistics, first + j), 1, live[:, [j]]) for j in range(d)]


class Powers(NamedTuple):
    """The weights of the rows inside their groups, of those inside their clusters, and of the clusters."""

    rows: Floats
    groups: Floats
    clusters: Floats

    def overall(self, starts: Integers, first: Integers) -> Floats:
        """Return their product for each row."""
        return self.rows * (self.groups * self.clusters[run_codes(first)])[run_codes(starts)]


def summarise(values: Floats, starts: Integers, first: Integers, weights: Powers | None = None) -> Sample:
    """Reduce the rows (n, columns), whose first column is ones, to their statistics.

    Group j holds the rows from ``starts[j]``, and cluster k the groups from ``first[k]``.
    With two levels, each cluster is one group.
    """
    values, depth = np.ascontiguousarray(values), 2 if len(first) == len(starts) else 3
    centre, scale, levels = describe(values, starts, first)
    varying = np.flatnonzero(levels == 0)
    overall: Floats
    if weights is None:
        sizes, overall = np.diff(starts).astype(float), np.empty(0)
        above = np.ones(len(sizes)), np.ones(len(first) - 1)
    else:
        sizes, overall = run_sums(weights.rows, starts).round(10), weights.overall(starts, first)
        above = plain(weights.groups), plain(weights.clusters)
        centre[1:] = overall @ values[:, 1:] / overall.sum()
    means, within = group_moments(values, centre, scale, starts, first, varying, overall)
    return Sample(Statistics(first, sizes, means, varying, within, *above), centre, scale, levels, depth)


def _only_column(data: Statistics, column: int) -> Statistics:
    """Return the statistics of the constant and one other `column`."""
    inside = np.flatnonzero(data.varying == column)
    return data._replace(
        means=np.ascontiguousarray(data.means[:, [0, column]]),
        varying=np.ones(len(inside), dtype=np.int64),
        within=np.ascontiguousarray(data.within[:, inside[:, None], inside]),
    )
