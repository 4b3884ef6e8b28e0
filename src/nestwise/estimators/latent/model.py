"""The latent contextual model, with any of missing values, population sizes, interactions and random slopes.

=========================  ===========================================================================
`terms`, `parameters`      What the model has, and where each parameter stands
`rows`, `sample`, `cells`  The data, and their statistics
`implied`                  Parameters to each level's means and covariances, and the chain rule back
`general`                  The normal likelihood of those, which knows nothing of slopes
`slopes`                   Quadrature around it, for random slopes
`likelihood`               The chain of these three, which `general_fit` maximises from `starts`
`complete_fit`             The fast path, on the kernels `complete`, `group_means` and `search`
`balanced`, `batches`      Closed forms, for the studies
`posterior`, `draws`       What follows a fit
`manifest`                 The same terms on observed means, fitted by the linear estimator
`reference`                The likelihood on full covariance matrices
`system`                   The mapping for items, several equations and the stabilised slope
`shared`, `discrete`       The fast path of `general` for those, and its form for a discrete outcome
=========================  ===========================================================================
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nestwise.estimators.estimate import Estimate, Model, NoEstimate
from nestwise.estimators.latent import starts
from nestwise.estimators.latent.cells import Cells
from nestwise.estimators.latent.complete_fit import (
    CompleteMaximum,
    complete_loglik,
    complete_tangent,
    emptiest_part,
    maximise_complete,
)
from nestwise.estimators.latent.draws import draw, explained, known_columns
from nestwise.estimators.latent.general_fit import GeneralMaximum, Surface, maximise
from nestwise.estimators.latent.implied import GroupDesign
from nestwise.estimators.latent.likelihood import LatentLikelihood, linear_guide
from nestwise.estimators.latent.manifest import ManifestModel
from nestwise.estimators.latent.parameters import Order, Scaling
from nestwise.estimators.latent.posterior import Posterior
from nestwise.estimators.latent.rows import ContextualRows, LevelSplit, OwnParts
from nestwise.estimators.latent.sample import Sample
from nestwise.estimators.latent.shares import FullSizes, Shares
from nestwise.estimators.latent.slopes import Rule
from nestwise.estimators.latent.terms import Terms
from nestwise.estimators.latent.unrestricted import overall_weights
from nestwise.estimators.latent.working import largest_leverage, working_model
from nestwise.inference.profile import Tangent, Tangents
from nestwise.inference.survey import Weights
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_codes

COVARIATES = ("manifest", "latent", "stabilised")


@dataclass(frozen=True, kw_only=True, eq=False)
class LatentModel(Model):
    """The `terms` of a `sample`, with its predictors split at their latent means. `Order` has its parameters.

    A moderator is measured on groups, and a random slope belongs to the top level and to a main column.

    Attributes
    ----------
    source : ContextualRows
        The rows behind the `sample`. Without them, the model can only be fitted on the fast path.
    sizes
        The groups' full sizes, if the mean of all their members acts.
    """

    sample: Sample
    terms: Terms
    source: ContextualRows | None = None
    sizes: FullSizes | None = None

    @property
    def n_coef(self) -> int:
        return len(self.terms.fixed)

    @property
    def n_params(self) -> int:
        return self.order.paths.stop

    @property
    def n_clusters(self) -> int:
        return len(self.sample.statistics.first) - 1

    @property
    def kind(self) -> str:
        return "joint" if self.source is None or self.source.weights is None else "pseudo"

    @property
    def rows(self) -> ContextualRows:
        """The `source`, for what needs it."""
        if self.source is None:
            raise ValueError("This model was made from statistics, and has no rows.")
        return self.source

    @cached_property
    def order(self) -> Order:
        """Where each parameter stands."""
        return Order(self.terms, self.sample.depth, self.terms.m)

    @property
    def is_tuned(self) -> bool:
        """Whether the data are complete and all groups share their covariances."""
        return self.terms.is_plain and self.sizes is None and not self._has_holes

    def fit(self) -> Estimate:
        found = maximise_complete(self.sample, self.order) if self.is_tuned else self.search()
        return self.estimate(found)

    def search(self) -> GeneralMaximum:
        """Return the maximum of the general likelihood, or raise `NoEstimate`."""
        terms, likelihood = self.terms, self._likelihood
        plain, inside = starts.plain_starts(self.sample, terms.p, terms.m, self._has_holes)
        if terms.is_plain:
            points = starts.without_slopes(plain, self.order)
        else:
            points = starts.from_manifest(self._manifest_fit.values, plain[0], self._scaling)[None]
        observed = starts.observed_variation(self.sample, terms.p)

        def search(own: np.ndarray) -> GeneralMaximum:
            live = starts.with_lent_variance(own, observed, self._shares)
            return maximise(Surface.of(likelihood, live), points)

        if not self._has_holes:
            return search(observed if inside else starts.own_variance(self.sample, terms.m))
        try:
            found = search(observed)
        except NoEstimate:
            return search(self._own_variance_with_holes(plain, observed))
        if found.status == status.CONVERGED:
            return found
        own = self._own_variance_with_holes(plain, observed)
        return found if (own == observed).all() else search(own)

    def estimate(self, found: CompleteMaximum | GeneralMaximum) -> Estimate:
        """Take a maximum to the data's scale."""
        values, jacobian = self._scaling.values(found.standard), self._scaling.back @ found.jacobian
        undefined = found.undefined
        values[undefined], jacobian[undefined] = np.nan, np.nan
        code = status.BOUNDARY if len(undefined) else found.status
        cov, llf = jacobian @ found.model_cov @ jacobian.T, found.llf - self._log_scale
        return Estimate(self, code, llf, values, cov, found.bread, jacobian, point=(found, self._scaling))

    def loglik(self, values: Floats) -> float:
        standard = self._scaling.standard(values)
        if self.is_tuned:
            return complete_loglik(self.sample, self.order, standard) - self._log_scale
        with np.errstate(all="ignore"):  # NaN outside the parameter space
            _, llf = self._likelihood.settled(self._likelihood.roots(standard).as_point())
        return float(llf.sum()) - self._log_scale

    def tangents(self, estimate: Estimate) -> Tangents | None:
        def tangent(values: Floats) -> Tangent:
            standard = self._scaling.standard(values)
            if self.is_tuned:
                found = complete_tangent(self.sample, self.order, standard, estimate.point[0].joint.free)
            else:
                found = self._whole_surface.tangent(standard)
            return Tangent(found.llf - self._log_scale, found.score, self._scaling.back @ found.jacobian)

        return tangent

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        """Draw the split predictors and the outcome (size, rows, m + 1)."""
        return draw(self.rows, self._shares, self.order, values, rng, size)

    def with_outcome(self, outcome: Floats) -> Self:
        rows = self.rows.with_responses(outcome)
        return replace(self, source=rows, sample=rows.summarised())

    def with_weights(self, weights: Weights) -> Self:
        rows = self.rows.with_weights(weights)
        return replace(self, source=rows, sample=rows.summarised())

    def only(self, clusters: np.ndarray) -> Self:
        """Return the same model on the rows of the `clusters` that are marked."""
        rows, sizes = self.rows.only(clusters), self.sizes
        if sizes is not None:
            sizes = FullSizes(sizes.members[clusters[run_codes(self.rows.first)]], sizes.groups[clusters])
        return replace(self, source=rows, sample=rows.summarised(), sizes=sizes)

    def completed(self, values: Floats) -> Self:
        """Return the same model with each missing value at its mean, given the data and these parameters."""
        return self.with_outcome(self._posterior(values).responses(self.rows))

    def split(self, values: Floats) -> tuple[LevelSplit, OwnParts]:
        """Return how the predictors are split at these parameters, and the groups' expected parts."""
        split = LevelSplit(self.sample, self.terms.p, self.order.parts(values))
        return split, self._posterior(values).own_parts()

    def explained(self, values: Floats) -> tuple[Floats, Floats]:
        """Return each row's mean given its further terms, and what each level's parts add, from the top."""
        return explained(self.rows, self._shares, self.order, values)

    def modelled_variances(self, values: Floats) -> Floats:
        """Return the variance (3 m,) that the model gives each part, in the order of the main columns."""
        known = known_columns(self.rows, self._shares, self.order, values)[self.terms.p :]
        explained = np.cov(known, aweights=self.rows.overall_weights(), ddof=0).diagonal()
        covs = self._shares.part_covariances(self.order.parts(values).predictors)
        return explained + covs.diagonal(axis1=1, axis2=2).T.ravel()

    def level_variances(self) -> Floats:
        """Return the variance (m + 1, 3) of the split predictors and the outcome by level, in empty models.

        With missing values they are fitted together, since one's being missing may depend on another.
        """
        if not self._has_holes:
            return self.sample.level_variances(self.terms.m + 1)
        if self._empty_fit is None:
            return np.full((self.terms.m + 1, 3), np.nan)
        return self._empty_variances(self._empty_fit.values)

    def level_influence(self) -> Floats | None:
        """Return each cluster's influence (clusters, m + 1, 3) on those, if it is known."""
        return None if self._has_holes else self.sample.level_influence(self.terms.m + 1)

    def without_sets(self, estimate: Estimate, sets: Integers) -> dict[int, tuple[Floats, Floats]]:
        """Return the parameters and `level_variances` without each of the clusters' `sets`.

        They come from short searches, and only with missing values, where whole fits are slow. Near the
        boundary only a whole fit tells whether a part has variance, so such a set has no entry.
        """
        empty = self._empty_fit if self._has_holes and estimate.status == status.CONVERGED else None
        if empty is None or empty.status != status.CONVERGED:
            return {}
        values, empty_values = (
            scaling.values(found.without_sets(sets)) for found, scaling in (estimate.point, empty.point)
        )
        inside = np.flatnonzero(np.isfinite(np.hstack([values, empty_values])).all(axis=1))
        return {int(j): (values[j], self._empty_variances(empty_values[j])) for j in inside}

    def part_variances(self, level_variances: Floats) -> Floats:
        """Return the variance (m, 3) of each part, which is among the `level_variances`."""
        return level_variances[:-1]

    def part_influence(self, level_influence: Floats) -> Floats:
        """Return each cluster's influence (clusters, m, 3) on those."""
        return level_influence[:, :-1]

    def effects(self, estimate: Estimate) -> tuple[Floats, ...]:
        return self._posterior(estimate.values).effects()[0]

    def effect_errors(self, estimate: Estimate) -> tuple[Floats, ...]:
        return self._posterior(estimate.values).effects()[1]

    def scores(self, estimate: Estimate) -> Floats:
        return estimate.point[0].scores

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        found, scaling = estimate.point
        values = scaling.values(found.without(clusters))
        values[:, found.undefined] = np.nan
        return values

    def reweighted(self, estimate: Estimate, weights: Iterable[Weights]) -> Floats:
        """On the fast path, each search starts from the estimate, unless that is near the boundary."""
        best = estimate.point[0]
        if not self.is_tuned or estimate.status != status.CONVERGED or best.nearby(self.sample) is None:
            return super().reweighted(estimate, weights)
        found = []
        for own in weights:
            model = self.with_weights(own)
            if (standard := best.nearby(model.sample)) is None:
                found.append(super().reweighted(estimate, [own])[0])
            else:
                found.append(model._scaling.values(standard))
        return np.array(found)

    def working(self, estimate: Estimate) -> Working:
        """Whiten the manifest model's design, which has the same terms."""
        if self.terms.is_plain:
            return working_model(self._scaling, estimate.values)
        values = estimate.values[: self._manifest.n_params]
        return self._manifest.working(replace(estimate, model=self._manifest, values=values))

    def single_cluster_terms(self, estimate: Estimate) -> tuple[int, ...]:
        manifest = self.sample.at_observed_means(self.terms.p)[0]
        if self.terms.is_plain and largest_leverage(manifest.statistics) < 0.999:
            return ()  # least squares finds a leverage of 1 too, and much sooner
        return super().single_cluster_terms(estimate)

    @property
    def _has_holes(self) -> bool:
        return self.source is not None and self.source.seen is not None

    @cached_property
    def _scaling(self) -> Scaling:
        return Scaling(self.order, self.sample)

    @cached_property
    def _shares(self) -> Shares:
        return Shares.of(self.sample, self.sizes)

    @cached_property
    def _manifest(self) -> ManifestModel:
        return ManifestModel.of(self.rows, self.sample, self.terms)

    @cached_property
    def _manifest_fit(self) -> Estimate:
        return self._manifest.fit()

    @cached_property
    def _likelihood(self) -> LatentLikelihood:
        terms = self.terms
        design = GroupDesign(Cells.of(self.rows, self.sample, terms.p), self._shares, terms.p)
        if not terms.slopes:
            return LatentLikelihood(design, self._scaling)
        guide = linear_guide(self._manifest, self._manifest_fit.values, self._scaling)
        return LatentLikelihood(
            design, self._scaling, guide, Rule.first(len(terms.slopes), len(design.cells.counts))
        )

    @cached_property
    def _whole_surface(self) -> Surface:
        return Surface.of(self._likelihood, np.ones((3, self.terms.m), dtype=bool))

    @cached_property
    def _log_scale(self) -> float:
        """What standardising the responses added to the log-likelihood."""
        data, p = self.sample.statistics, self.terms.p
        if self._has_holes:
            counts = self._likelihood.design.cells.observed[:, 0]
        else:
            counts = np.where(self.sample.levels[p:, None] == 0, data.sizes, 1.0)
        return float(np.log(self.sample.scale[p:]) @ counts @ overall_weights(data))

    @cached_property
    def _empty(self) -> "LatentModel":
        """The model of the split predictors and the outcome, without any other term."""
        m = self.terms.m
        rows = replace(self.rows, table=self.rows.table[:, [0, *range(-m - 1, 0)]])
        return LatentModel(
            source=rows, sample=rows.summarised(), terms=Terms.main_effects(1, m, self.sample.depth)
        )

    @cached_property
    def _empty_fit(self) -> Estimate | None:
        try:
            return self._empty.fit()
        except NoEstimate:
            return None

    def _empty_variances(self, values: Floats) -> Floats:
        """Return the `level_variances` that these parameters of the empty model imply."""
        parts = self._empty.order.parts(values)
        slopes = np.nan_to_num(parts.coef[1:]).reshape(self.terms.m, 3)
        outcome = np.einsum("ak,kab,bk->k", slopes, parts.predictors, slopes) + parts.residual
        return np.vstack([parts.predictors.diagonal(axis1=1, axis2=2).T, outcome])

    def _posterior(self, values: Floats) -> Posterior:
        return Posterior(self._likelihood, self._likelihood.roots(self._scaling.standard(values)).as_point())

    def _own_variance_with_holes(self, plain: Floats, observed: np.ndarray) -> np.ndarray:
        """Do what `starts.own_variance` does: with all slopes at zero, the predictors are fitted alone."""
        alone = replace(
            self, terms=Terms.main_effects(self.terms.p, self.terms.m, self.sample.depth), sizes=None
        )
        own = observed.copy()
        while True:
            found = maximise(Surface.of(alone._likelihood, own, slopes=False), plain[:1])
            roots = found.surface.roots(found.point[None]).predictors[..., 0, 0]
            singular = ((roots.diagonal(axis1=1, axis2=2) == 0) & own).any(axis=1)
            if not singular.any():
                return own
            own[emptiest_part(singular, roots @ roots.mT, own)] = False
