"""A contextual model's rows as statistics, and what follows from those alone.

The columns are the constant, the further terms, the m split predictors and the outcome.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nestwise.estimators.contextual.patterns import Patterns, by_pattern, only_columns
from nestwise.estimators.contextual.random_intercepts import cluster_means, optimise, overall_weights
from nestwise.estimators.contextual.statistics import Statistics, describe, group_moments
from nestwise.inference.whitening import whiten
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.runs import run_codes, run_sums
from nestwise.numerics.symmetric import square_root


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
    patterns
        With missing values, the statistics of the observed ones. `statistics` then rest on stand-ins.
    """

    statistics: Statistics
    centre: Floats
    scale: Floats
    levels: Integers
    depth: int
    patterns: Patterns | None = None


class Powers(NamedTuple):
    """The weights of the rows inside their groups, of those inside their clusters, and of the clusters."""

    rows: Floats
    groups: Floats
    clusters: Floats

    def overall(self, starts: Integers, first: Integers) -> Floats:
        """Return their product for each row."""
        return self.rows * (self.groups * self.clusters[run_codes(first)])[run_codes(starts)]


def summarise(
    values: Floats,
    starts: Integers,
    first: Integers,
    weights: Powers | None = None,
    seen: np.ndarray | None = None,
) -> Sample:
    """Reduce the rows (n, columns), whose first column is ones, to their statistics.

    Group j holds the rows from ``starts[j]``, and cluster k the groups from ``first[k]``.
    With two levels, each cluster is one group. `seen` (n, d) marks which values of the last d columns were
    observed, if not all were. The others must be plausible, and constant in a group if their column is.
    """
    values, depth = np.ascontiguousarray(values), 2 if len(first) == len(starts) else 3
    centre, scale, levels = describe(values, starts, first)
    varying = np.flatnonzero(levels == 0)
    overall: Floats
    if weights is None:
        sizes, overall = np.diff(starts).astype(float), np.empty(0)
        above = np.ones(len(sizes)), np.ones(len(first) - 1)
    else:
        sizes, above = (
            run_sums(weights.rows, starts).round(10),
            (plain(weights.groups), plain(weights.clusters)),
        )
        overall = weights.overall(starts, first)
        centre[1:] = overall @ values[:, 1:] / overall.sum()
    means, within = group_moments(values, centre, scale, starts, first, varying, overall)
    data, patterns = Statistics(first, sizes, means, varying, within, *above), None
    if seen is not None:
        patterns = by_pattern((values - centre) / scale, seen, starts, data, weights and weights.rows)
    return Sample(data, centre, scale, levels, depth, patterns)


def restated(sample: Sample, values: Floats, starts: Integers, weights: Powers | None) -> Statistics:
    """Return the statistics of other `values` in the same rows, on the sample's own scale."""
    data = sample.statistics
    overall = np.empty(0) if weights is None else weights.overall(starts, data.first)
    means, within = group_moments(
        values, sample.centre, sample.scale, starts, data.first, data.varying, overall
    )
    return data._replace(means=means, within=within)


def manifest_statistics(sample: Sample, m: int) -> tuple[Statistics, np.ndarray]:
    """Replace each split column by its deviations from, and of, the observed means (the paper's equation 1).

    Also returns which of the 3 m parts vary. Only those become columns.
    """
    data, p = sample.statistics, len(sample.levels) - m - 1
    means = data.means[:, p:-1]
    rows = data.sizes * overall_weights(data)
    grand = rows @ means / rows.sum()
    top = cluster_means(data, means) if sample.depth == 3 else np.broadcast_to(grand, means.shape)
    parts = np.stack((np.zeros_like(means), means - top, top - grand), axis=2).reshape(len(means), 3 * m)
    present = np.abs(parts.T, order="C").max(axis=1) > 1e-7  # in SDs; single precision leaves less
    present[::3] = sample.levels[p:-1] == 0
    place = np.concatenate((np.arange(p), p + np.cumsum(present)[::3] - 1, [p + present.sum()]))
    columns = np.hstack((data.means[:, :p], parts[:, present], data.means[:, -1:]))
    return data._replace(means=np.ascontiguousarray(columns), varying=place[data.varying]), present


def level_variances(sample: Sample, d: int) -> Floats:
    """Return the variance (d, 3) of each of the last `d` columns by level, in a model with no other term.

    With missing values they are fitted together, since one's being missing may depend on another.
    """
    last, live = np.arange(-d, 0) + len(sample.levels), varying_levels(sample, d)
    variances = np.full((d, 3), np.nan)
    for own in np.arange(d)[:, None] if sample.patterns is None else [np.arange(d)]:
        columns = np.append(0, last[own])
        patterns = sample.patterns and only_columns(sample.patterns, columns)
        best = optimise(only_columns(sample.statistics, columns), 1, live[:, own], patterns)
        if best.status <= status.BOUNDARY:
            variances[own] = np.where(best.lost == len(own), 0.0, best.sigma.diagonal(axis1=1, axis2=2).T)
    return variances * sample.scale[last, None] ** 2


def varying_levels(sample: Sample, d: int) -> np.ndarray:
    """Mark the levels (3, d) at which each of the last `d` columns has variance."""
    level = np.arange(3)[:, None]
    return (level >= sample.levels[-d:]) & (level < sample.depth)


def working_model(data: Statistics, variances: Floats, terms: Floats) -> Working:
    """Whiten the regressors of `manifest_statistics`, given the residual `variances` (3,).

    A cluster has a row for each group's means, and as few as stand for the deviations from them.
    """
    regressors, clusters = data.means.shape[1] - 1, len(data.first) - 1
    inside = data.varying[:-1]
    root = np.sqrt(data.group_weights / (variances[1] + variances[0] / data.sizes))[:, None]
    starts = data.first + len(inside) * np.arange(clusters + 1)
    rows = np.zeros((starts[-1], regressors))
    means = data.means[:, :-1] * root
    if variances[2] > 0:
        means = whiten(means, root * np.sqrt(variances[2]), data.first)
    rows[np.arange(len(means)) + len(inside) * (run_codes(data.first) + 1)] = means
    own = starts[:-1, None, None] + np.arange(len(inside))[:, None]
    rows[own, inside] = square_root(
        data.within[:, :-1, :-1] / (variances[0] * data.cluster_weights[:, None, None])
    )
    weights = data.cluster_weights[run_codes(starts)] if np.ptp(data.cluster_weights) else None
    return Working.of(rows, starts, weights, terms)
