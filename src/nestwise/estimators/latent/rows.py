"""The rows of a contextual model, and how its split predictors fall into parts."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from nestwise.estimators.latent.parameters import Parts
from nestwise.estimators.latent.sample import Powers, Sample, summarise
from nestwise.estimators.latent.unrestricted import cluster_means
from nestwise.inference.survey import Weights
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_codes, run_sums

_TRACE = 1e-12  # of a weight


@dataclass(frozen=True, eq=False)
class ContextualRows:
    """The `table` (rows, columns) of a `Sample`, on the data's scale. The others are as in `summarise`.

    Attributes
    ----------
    seen : (rows, m + 1)
        Which values of the split predictors and the outcome were observed, if not all were. The others must
        be plausible, and constant in a group if their column is.
    """

    table: Floats
    starts: Integers
    first: Integers
    weights: Powers | None = None
    seen: np.ndarray | None = None

    def summarised(self) -> Sample:
        """Reduce these rows to their statistics."""
        return summarise(self.table, self.starts, self.first, self.weights)

    def with_responses(self, responses: Floats) -> Self:
        """Replace the outcome by `responses` (rows,), or the last columns by `responses` (rows, d)."""
        table, responses = self.table.copy(), responses.reshape(len(responses), -1)
        table[:, -responses.shape[1] :] = responses
        return replace(self, table=table)

    def with_weights(self, weights: Weights) -> Self:
        """Return the rows with other sampling weights. A unit keeps a trace, and so its means."""
        weights = tuple(own.clip(_TRACE) for own in weights)
        groups = weights[1] if len(weights) > 2 else np.ones(len(weights[0]))
        return replace(self, weights=Powers(weights[-1], groups, weights[0]))

    def only(self, clusters: np.ndarray) -> "ContextualRows":
        """Return the rows of the `clusters` that are marked."""
        groups = clusters[run_codes(self.first)]
        rows, weights = groups[run_codes(self.starts)], self.weights
        if weights is not None:
            weights = Powers(weights.rows[rows], weights.groups[groups], weights.clusters[clusters])
        return ContextualRows(
            self.table[rows],
            np.append(0, np.diff(self.starts)[groups].cumsum()),
            np.append(0, np.diff(self.first)[clusters].cumsum()),
            weights,
            None if self.seen is None else self.seen[rows],
        )

    def of_clusters(self, clusters: np.ndarray) -> np.ndarray:
        """Mark the rows of the `clusters` that are marked."""
        return np.repeat(clusters, np.diff(self.starts[self.first]))

    def overall_weights(self) -> Floats | None:
        """Return each row's overall weight, if there are any."""
        return None if self.weights is None else self.weights.overall(self.starts, self.first)


class OwnParts(NamedTuple):
    """Each group's part of the predictors (groups, m), and its cluster's, net of the further terms' paths."""

    middle: Floats
    top: Floats


@dataclass(frozen=True, eq=False)
class LevelSplit:
    """How a `sample` with `p` further terms splits its predictors.

    That is at the observed means or, given the `latent` parameters, at the expected latent means.
    """

    sample: Sample
    p: int
    latent: Parts | None = None

    def observed(self, rows: ContextualRows) -> OwnParts:
        """Return the parts of the sample's own `rows`, at their observed means."""
        data, predictors = self.sample.statistics, rows.table[:, self.p : -1]
        if rows.weights is not None:
            predictors = predictors * rows.weights.rows[:, None]
        means = run_sums(predictors, rows.starts) / data.sizes[:, None] - self.sample.centre[self.p : -1]
        top = cluster_means(data, means) if self.sample.depth == 3 else np.zeros_like(means)
        return OwnParts(means - top, top)

    def of_new(self, table: Floats, starts: Integers, first: Integers, known: Floats) -> OwnParts:
        """Return the parts of new groups, from a `table` (rows, p + m) of predictors alone.

        `known` (groups, m) has the part of each group's cluster, or NaN if that cluster is new.
        """
        sizes, clusters = np.diff(starts)[:, None], run_codes(first)
        means = run_sums(self._net(table), starts) / sizes
        if self.latent is None:
            top = (run_sums(means * sizes, first) / run_sums(sizes, first))[clusters]
            top = np.where(np.isnan(known), top, known)
            return OwnParts(means - top, top)

        # Given its cluster's part, a group's mean has the covariance S_2 + S_1 / n.
        scale = self.sample.scale[self.p : -1]
        rows, groups, above = self.latent.predictors / np.outer(scale, scale)
        means = means[..., None] / scale[:, None]
        precision = np.linalg.pinv(groups + rows / sizes[..., None], hermitian=True)
        information, evidence = run_sums(precision, first), run_sums(precision @ means, first)
        top = (above @ np.linalg.solve(np.eye(len(scale)) + information @ above, evidence))[clusters, :, 0]
        top = np.where(np.isnan(known), top, known / scale)
        middle = (groups @ precision @ (means - top[..., None]))[..., 0]
        return OwnParts(middle * scale, top * scale)

    def main_columns(self, table: Floats, starts: Integers, own: OwnParts) -> list[Floats]:
        """Return the main columns of `Terms`, each (rows,), from a `table` with the predictors first."""
        p, sizes = self.p, np.diff(starts)
        net = self._net(table)
        columns = list(table[:, :p].T)
        for a in range(net.shape[1]):
            middle, top = np.repeat(own.middle[:, a], sizes), np.repeat(own.top[:, a], sizes)
            within = net[:, a]
            within -= middle
            within -= top
            parts = [within, middle, top]
            if self.latent is not None:  # a further term predicts the part of its own level
                for c in range(1, p):
                    centred = table[:, c] - self.sample.centre[c]
                    parts[self.sample.levels[c]] += centred * self.latent.paths[c, a]
            columns += parts
        return columns

    def _net(self, table: Floats) -> Floats:
        """Return the split predictors less their mean, or less what the further terms predict."""
        predictors = table[:, self.p : len(self.sample.levels) - 1]
        if self.latent is None:
            return predictors - self.sample.centre[self.p : -1]
        return predictors - table[:, : self.p] @ self.latent.paths
