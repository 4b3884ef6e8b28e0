"""The manifest contextual model: a linear mixed model on columns that are split at the observed means."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nestwise.estimators.estimate import Model, Refits
from nestwise.estimators.latent.parameters import Order
from nestwise.estimators.latent.rows import ContextualRows, LevelSplit, OwnParts
from nestwise.estimators.latent.sample import Sample
from nestwise.estimators.latent.terms import Terms
from nestwise.estimators.latent.unrestricted import cross_products, overall_weights
from nestwise.estimators.linear.estimator import LinearModel
from nestwise.estimators.parameters import Parameters
from nestwise.numerics.arrays import Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class ManifestModel(LinearModel):
    """A `LinearModel` whose columns are the `terms` of some `rows`. Make it with `of`.

    An outcome may bring new split predictors with it, as the latent model draws them.
    """

    rows: ContextualRows
    sample: Sample
    terms: Terms

    @classmethod
    def of(
        cls,
        rows: ContextualRows,
        sample: Sample,
        terms: Terms,
        parameters: Parameters = (),
        written: Floats | None = None,
    ) -> Self:
        """Split the `rows`, which have this `sample`. `written` is as in `Terms.random_columns`."""
        split = LevelSplit(sample, terms.p)
        main = split.main_columns(rows.table, rows.starts, split.observed(rows))
        weights = rows.weights
        return cls(
            parameters=parameters,
            x=np.column_stack(terms.columns(main)),
            z=terms.random_columns(main, written),
            y=rows.table[:, -1].copy(),
            starts=rows.starts,
            blocks=np.array(terms.blocks),
            outer=terms.effect_levels.count(2),
            clusters=rows.first if sample.depth == 3 else None,
            weights=None if weights is None else weights.rows,
            group_weights=None if weights is None else weights.groups,
            cluster_weights=None if weights is None else weights.clusters,
            counts=None if weights is None else sample.statistics.sizes,
            rows=rows,
            sample=sample,
            terms=terms,
        )

    @cached_property
    def order(self) -> Order:
        """Where each parameter stands."""
        return Order(self.terms, self.sample.depth, latent=0)

    def with_outcome(self, outcome: Floats) -> Self:
        if outcome.ndim == 1:  # the `rows` and `sample` then serve for the predictors alone
            return replace(self, y=outcome)
        rows = self.rows.with_responses(outcome)
        return self.of(rows, rows.summarised(), self.terms, self.parameters, self.z)

    def refit(self, outcomes: Floats, cov_type: str) -> Refits:
        if outcomes.ndim > 2:
            return Model.refit(self, outcomes, cov_type)
        return super().refit(outcomes, cov_type)

    def only(self, clusters: np.ndarray) -> Self:
        """Return the same model on the rows of the `clusters` that are marked."""
        rows, z = self.rows.only(clusters), self.z[self.rows.of_clusters(clusters)]
        return self.of(rows, rows.summarised(), self.terms, self.parameters, z)

    def split(self, values: Floats) -> tuple[LevelSplit, OwnParts]:
        """Return how the predictors are split, and the groups' parts. No parameter changes those."""
        split = LevelSplit(self.sample, self.terms.p)
        return split, split.observed(self.rows)

    def level_variances(self) -> Floats:
        """Return the variances (m + 1, 3) by level of the split predictors and outcome, in empty models."""
        return self.sample.level_variances(self.terms.m + 1)

    def part_variances(self, level_variances: Floats) -> Floats:
        """Return the variance (m, 3) of each part: the observed one, whatever the `level_variances`."""
        p, m = self.terms.p, self.terms.m
        manifest, present = self.sample.at_observed_means(p)
        data, variances = manifest.statistics, np.zeros(p + 3 * m)
        squares = np.add(*cross_products(data)).diagonal() * manifest.scale**2
        variances[present] = squares[:-1] / (overall_weights(data) @ data.sizes)
        return variances[p:].reshape(m, 3)
