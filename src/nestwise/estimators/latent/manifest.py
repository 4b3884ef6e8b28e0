"""The manifest contextual model: a mixed model on columns that are split at the observed means.

With many groups, main effects and random intercepts, three steps of the linear one read the sample's
statistics and not its rows. They give the numbers of `LinearModel`, up to ten times as fast.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from nestwise.estimators.estimate import Estimate, Model, Refits
from nestwise.estimators.families import Family
from nestwise.estimators.latent.complete_fit import CompleteMaximum
from nestwise.estimators.latent.parameters import Order, Scaling
from nestwise.estimators.latent.rows import ContextualRows, LevelSplit, OwnParts
from nestwise.estimators.latent.sample import Sample
from nestwise.estimators.latent.terms import Terms
from nestwise.estimators.latent.unrestricted import climb, overall_weights
from nestwise.estimators.latent.working import working_model
from nestwise.estimators.linear.estimator import LinearModel
from nestwise.estimators.parameters import Parameters
from nestwise.estimators.quadrature.model import QuadratureModel
from nestwise.inference.survey import Weights
from nestwise.inference.working import Working
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_sums
from nestwise.numerics.symmetric import square_root

MANY_GROUPS = 300


def _fixed_columns(model: "ManifestModel") -> Floats:
    """Return the coefficients' columns."""
    return np.array(model.terms.columns(_main_columns(model.rows, model.sample, model.terms))).T


def _main_columns(rows: ContextualRows, sample: Sample, terms: Terms) -> list[Floats]:
    split = LevelSplit(sample, terms.p)
    return split.main_columns(rows.table, rows.starts, split.observed(rows))


@dataclass(frozen=True, kw_only=True, eq=False)
class ObservedMeans:
    """What the manifest models of all families share: the `terms` of some `rows`, and their `sample`."""

    rows: ContextualRows
    sample: Sample
    terms: Terms

    def split(self, values: Floats) -> tuple[LevelSplit, OwnParts]:
        """Return how the predictors are split, and the groups' parts. No parameter changes those."""
        split = LevelSplit(self.sample, self.terms.p)
        return split, split.observed(self.rows)

    def level_variances(self) -> Floats:
        """Return the variances (m + 1, 3) by level of the split predictors and outcome, in empty models."""
        return self.sample.level_variances(self.terms.m + 1)

    def level_influence(self) -> Floats | None:
        """Return each cluster's influence (clusters, m + 1, 3) on those, if it is known."""
        return self.sample.level_influence(self.terms.m + 1)

    def part_variances(self, level_variances: Floats) -> Floats:
        """Return the variance (m, 3) of each part: the observed one, whatever the `level_variances`."""
        squares, rows = self._part_squares()
        return squares.sum(axis=0) / rows.sum()

    def part_influence(self, level_influence: Floats) -> Floats:
        """Return each cluster's influence (clusters, m, 3) on those."""
        squares, rows = self._part_squares()
        return (squares - rows[:, None, None] * squares.sum(axis=0) / rows.sum()) / rows.sum()

    def _part_squares(self) -> tuple[Floats, Floats]:
        """Return each cluster's weighted sum of squares (clusters, m, 3) of the parts, and its rows."""
        p, m = self.terms.p, self.terms.m
        manifest, present = self.sample.at_observed_means(p)
        data = manifest.statistics
        rows = data.sizes * overall_weights(data)
        own = run_sums(data.means**2 * rows[:, None], data.first)
        own[:, data.varying] += data.within.diagonal(axis1=1, axis2=2)
        squares = np.zeros((len(own), p + 3 * m))
        squares[:, present] = (own * manifest.scale**2)[:, :-1]
        return squares[:, p:].reshape(len(own), m, 3), run_sums(rows, data.first)


@dataclass(frozen=True, kw_only=True, eq=False)
class ManifestFamilyModel(ObservedMeans, QuadratureModel):
    """The manifest model of an outcome that is not normal. Make it with `of`."""

    @classmethod
    def of(
        cls,
        rows: ContextualRows,
        sample: Sample,
        terms: Terms,
        parameters: Parameters,
        written: Floats,
        family: Family,
        offset: Floats | float,
    ) -> Self:
        """Split the `rows`. `written` is as in `Terms.random_columns`."""
        main, weights, three_levels = _main_columns(rows, sample, terms), None, sample.depth == 3
        if (powers := rows.weights) is not None:
            weights = (
                (powers.clusters, powers.groups, powers.rows)
                if three_levels
                else (powers.clusters, powers.rows)
            )
        model = cls(
            parameters=parameters,
            family=family,
            x=np.column_stack([*terms.columns(main), np.zeros((len(rows.table), family.n_cuts))]),
            z=terms.random_columns(main, written),
            y=rows.table[:, -1].copy(),
            offset=offset,
            starts=rows.starts,
            blocks=np.array(terms.blocks),
            outer=terms.effect_levels.count(2),
            clusters=rows.first if three_levels else None,
            weights=weights,
            rows=rows,
            sample=sample,
            terms=terms,
        )
        return model.with_points(None)

    def with_outcome(self, outcome: Floats) -> Self:
        rows = self.rows.with_responses(outcome)
        model = self.of(
            rows, rows.summarised(), self.terms, self.parameters, self.z, self.family, self.offset
        )
        return model.with_points(self.n_quad)

    def with_weights(self, weights: Weights) -> Self:
        """The observed means are weighted, so the rows are split anew."""
        return replace(self, rows=self.rows.with_weights(weights)).with_outcome(self.y)

    def reweighted(self, estimate: Estimate, weights: Iterable[Weights]) -> Floats:
        return Model.reweighted(self, estimate, weights)

    def refit(self, outcomes: Floats, cov_type: str) -> Refits:
        return (
            Model.refit(self, outcomes, cov_type) if outcomes.ndim > 2 else super().refit(outcomes, cov_type)
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class ManifestModel(ObservedMeans, LinearModel):
    """A `LinearModel` whose columns are the `terms` of some `rows`. Make it with `of`.

    An outcome may bring new split predictors with it, as the latent model draws them.
    """

    # Computed on first use, since a large model is fitted from its statistics alone.
    x: Floats = field(init=False, repr=False, default=cast(Floats, cached_property(_fixed_columns)))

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
        weights, z = rows.weights, written
        if z is None or terms.slopes:
            z = terms.random_columns(_main_columns(rows, sample, terms), written)
        return cls(
            parameters=parameters,
            z=z,
            y=rows.table[:, -1],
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

    @property
    def n_coef(self) -> int:
        return len(self.terms.fixed)

    @cached_property
    def order(self) -> Order:
        """Where each parameter stands."""
        return Order(self.terms, self.sample.depth, latent=0)

    @property
    def is_tuned(self) -> bool:
        """Whether the sample's statistics hold the whole model, and it pays to use them."""
        if not self.terms.is_plain or len(self.starts) <= MANY_GROUPS:
            return False
        return bool(self.sample.at_observed_means(self.terms.p)[1].sum() == self.n_coef)

    def fit(self) -> Estimate:
        if not self.is_tuned or self.weights is not None:
            return super().fit()
        return replace(self._on_few_rows().fit(), model=self)

    def working(self, estimate: Estimate) -> Working:
        if not self.is_tuned:
            return super().working(estimate)
        return working_model(Scaling(self.order, self.sample), estimate.values)

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        """The tuned kernel of the latent model refits this one too, with the parts as its further terms."""
        if not self.is_tuned:
            return super().without(estimate, clusters)
        sample, places = self._at_observed_means
        order = Order(Terms.main_effects(self.n_coef, 0, sample.depth), sample.depth, latent=0)
        scaling, places = Scaling(order, sample), np.append(places, np.arange(self.n_coef, self.n_params))
        parts = order.parts(scaling.standard(estimate.values[np.argsort(places)]))
        coef, sigma = parts.coef.reshape(-1, 1), parts.residual.reshape(3, 1, 1)
        found = CompleteMaximum(
            sample, order, climb(sample.statistics, sample.varying_levels(1), coef, sigma)
        )
        return scaling.values(found.without(clusters))[:, places]

    def with_outcome(self, outcome: Floats) -> Self:
        rows = self.rows.with_responses(outcome)
        return self.of(rows, rows.summarised(), self.terms, self.parameters, self.z)

    def refit(self, outcomes: Floats, cov_type: str) -> Refits:
        if outcomes.ndim > 2:
            return Model.refit(self, outcomes, cov_type)
        return super().refit(outcomes, cov_type)

    def with_weights(self, weights: Weights) -> Self:
        """The observed means are weighted, so the rows are split anew."""
        rows = self.rows.with_weights(weights)
        return self.of(rows, rows.summarised(), self.terms, self.parameters, self.z)

    def only(self, clusters: np.ndarray) -> Self:
        """Return the same model on the rows of the `clusters` that are marked."""
        rows, z = self.rows.only(clusters), self.z[self.rows.of_clusters(clusters)]
        return self.of(rows, rows.summarised(), self.terms, self.parameters, z)

    @cached_property
    def _at_observed_means(self) -> tuple[Sample, Integers]:
        """The statistics of the split columns, and where each coefficient's column stands among those."""
        sample, present = self.sample.at_observed_means(self.terms.p)
        return sample, (np.cumsum(present) - 1)[self.terms.targets]

    def _on_few_rows(self) -> LinearModel:
        """Return a model with the same likelihood, and one row for each group's means.

        The last group gets a few more rows, which have the cross-products of all deviations from those means.
        """
        sample, places = self._at_observed_means
        data, groups = sample.statistics, len(self.starts) - 1
        table = np.zeros((groups + len(data.varying), len(sample.scale)))
        table[:groups] = (data.means * sample.scale + sample.centre) * np.sqrt(data.sizes)[:, None]
        table[groups:, data.varying] = square_root(data.within.sum(axis=0)) * sample.scale[data.varying]
        return LinearModel(
            x=table[:, places],
            z=table[:, [0] * len(self.blocks)],
            y=table[:, -1],
            starts=np.append(np.arange(groups), len(table)),
            counts=data.sizes,
            blocks=self.blocks,
            outer=self.outer,
            clusters=self.clusters,
        )
