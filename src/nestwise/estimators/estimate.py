"""The one record of a fit, and what every estimator offers the layers above it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from nestwise.estimators.parameters import Parameters
from nestwise.inference.boundary import standard_errors
from nestwise.inference.cov_types import COV_TYPES, offered_with
from nestwise.inference.jackknife import jackknife, leave_one_out
from nestwise.inference.linearised import Linearised
from nestwise.inference.multiway import Multiway
from nestwise.inference.profile import Tangents
from nestwise.inference.sandwich import DegreesOfFreedom, FixedDf, Uncertainty, sandwich, variance_shortfall
from nestwise.inference.single_clusters import completed
from nestwise.inference.survey import NoReplicate, SurveyDesign, Weights
from nestwise.inference.working import Working, terms_along
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.progress import Progress

KINDS = {
    "ML": "Log-likelihood",
    "REML": "Restricted log-likelihood",
    "joint": "Joint log-likelihood of outcome and split terms",
    "pseudo": "Log pseudo-likelihood",
    "moments": "Log-likelihood at the moment estimates",
}


class NoEstimate(Exception):
    """A fit failed with this `status`; in the jackknife, it was the fit without this `cluster`."""

    def __init__(self, code: int, cluster: int | None = None) -> None:
        super().__init__(status.DESCRIPTIONS[code])
        self.status, self.cluster = code, cluster


@dataclass(frozen=True, eq=False)
class Estimate:
    """A `model` at its maximum, with k parameters, of which the first p are coefficients.

    An estimator may work in r coordinates of its own, such as standardised ones. The information and the
    scores stay in those, where they are well conditioned, and `jacobian` takes them to the data's scale.

    Attributes
    ----------
    status : int
        Converged, or on the boundary. Any other end is raised as `NoEstimate`.
    values : (k,)
        The coefficients, the variance components and then any other parameters, on the data's scale.
    cov : (k, k)
        Their model-based covariance.
    bread : (r, r)
        The inverse of the observed information, with a parameter on the boundary held there.
    jacobian : (k, r)
    df : function
        The model-based degrees of freedom (c,) of contrasts (c, p) of the coefficients.
    point
        What the model needs to return to this maximum. Nothing else reads it.
    """

    model: "Model"
    status: int
    llf: float
    values: Floats
    cov: Floats
    bread: Floats
    jacobian: Floats
    df: DegreesOfFreedom = FixedDf()
    point: Any = None

    @property
    def parameters(self) -> Parameters:
        """What each of `values` is."""
        return self.model.parameters

    @property
    def names(self) -> tuple[str, ...]:
        """The labels of `parameters`."""
        return self.model.names

    @property
    def kind(self) -> str:
        """Which likelihood `llf` is: a key of `KINDS`."""
        return self.model.kind

    @property
    def coef(self) -> Floats:
        """The coefficients (p,)."""
        return self.values[: self.model.n_coef]

    @property
    def information(self) -> np.ndarray:
        """The observed information (r, r). On the boundary it has the rank of the constrained model."""
        return np.linalg.pinv(self.bread, hermitian=True)

    @cached_property
    def scores(self) -> Floats:
        """The derivative (clusters, r) of each top-level cluster's log-likelihood."""
        return self.model.scores(self)

    @cached_property
    def working(self) -> Working:
        """The linear model that stands in for this one."""
        return self.model.working(self)

    @cached_property
    def linearised(self) -> Linearised:
        """That model with its residuals, for CR2."""
        return self.model.linearised(self)

    @cached_property
    def multiway(self) -> Multiway:
        """The clusterings of a model whose groups are crossed."""
        return self.model.multiway(self)

    @property
    def influence(self) -> Floats:
        """Each cluster's score times the inverse information (clusters, k), on the data's scale."""
        return self.scores @ self.bread @ self.jacobian.T

    @cached_property
    def sandwich(self) -> Floats:
        """The covariance (k, k) from the clusters' scores, with no small-sample factor."""
        return sandwich(self.jacobian @ self.bread, self.scores.T @ self.scores)

    @property
    def shortfall(self) -> Floats:
        """What raises the variances' `sandwich` (k, k) to their model-based covariance."""
        return variance_shortfall(self.jacobian, self.bread, self.scores.T @ self.scores, self.model.n_coef)

    @property
    def single_cluster_terms(self) -> tuple[int, ...]:
        """The coefficients whose variance the clusters, or a survey's primary units, cannot show."""
        terms = self.model.single_cluster_terms(self)
        if self.model.survey is None or (units := self.survey.drawn_together) is None:
            return terms
        return tuple(sorted({*terms, *self.working.merged(units).single_cluster_terms}))

    @property
    def survey(self) -> SurveyDesign:
        """The design by which the model's rows were drawn."""
        assert self.model.survey is not None
        return self.model.survey

    def reweighted(self, weights: Iterable[Weights]) -> Floats:
        """Return how `values` change (count, k) with each set of `weights`; NaN where that fit fails."""
        return self.model.reweighted(self, weights) - self.values

    def stata_correction(self, clustered: bool) -> tuple[float, float]:
        """Return `Model.stata_correction`."""
        return self.model.stata_correction(clustered)

    @cached_property
    def shifts(self) -> Floats:
        """How `values` change (clusters, k) without each cluster. Raises `NoEstimate` if a refit fails."""

        def refit(clusters: Integers) -> Floats:
            shifts = self.model.without(self, clusters) - self.values
            failed = clusters[np.isnan(shifts[:, np.isfinite(self.values)]).any(axis=1)]
            if len(failed):
                raise NoEstimate(status.FAILED, int(failed[0]))
            return shifts

        skipped = () if self.model.refits_sole_clusters else self.working.sole_clusters
        distance = (self.scores @ self.bread * self.scores).sum(axis=1)
        return leave_one_out(self.influence, distance, self.working, refit, skipped)

    @cached_property
    def close_shifts(self) -> Floats:
        """The `shifts`, precise enough to be read one by one. A standard error needs only their spread."""
        model = self.model.with_close_refits()
        return self.shifts if model is self.model else replace(self, model=model).shifts


@dataclass(frozen=True)
class Refits:
    """The fits of a block of samples, which are each field's first axis. A failed fit's numbers are NaN.

    Attributes
    ----------
    status, llf : (samples,)
    coef, se, df : (samples, p)
    varcomp, varcomp_se : (samples, k - p)
        The other parameters.
    """

    status: Integers
    llf: Floats
    coef: Floats
    se: Floats
    df: Floats
    varcomp: Floats
    varcomp_se: Floats

    @classmethod
    def empty(cls, size: int, p: int, k: int) -> "Refits":
        """Return room for `size` fits, each marked as failed."""
        shapes = [(), (p,), (p,), (p,), (k - p,), (k - p,)]
        return cls(np.full(size, status.FAILED), *(np.full((size, *shape), np.nan) for shape in shapes))

    def store(self, at: Any, code: Any, llf: Any, values: Floats, cov: Floats, df: Any) -> None:
        """Write one fit, or several, at the positions `at`."""
        p = self.coef.shape[1]
        se = standard_errors(values, cov, p)
        self.status[at], self.llf[at], self.df[at] = code, llf, df
        self.coef[at], self.varcomp[at] = values[..., :p], values[..., p:]
        self.se[at], self.varcomp_se[at] = se[..., :p], se[..., p:]

    def fill(self, at: int, model: "Model", cov_type: str) -> None:
        """Fit `model` into the position `at`."""
        try:
            estimate = model.fit()
            found = model.uncertainty(estimate, cov_type)
        except NoEstimate as failure:
            self.status[at] = failure.status
        except (np.linalg.LinAlgError, NoReplicate):
            self.status[at] = status.FAILED
        else:
            df = found.df(np.eye(model.n_coef))
            self.store(at, estimate.status, estimate.llf, estimate.values, found.cov, df)


@dataclass(frozen=True, kw_only=True, eq=False)
class Model(ABC):
    """A likelihood with its arrays. Rows are in the estimator's order.

    A model says how to fit, evaluate and simulate it. One with independent top-level clusters also gives
    their `scores`, a `working` model and the fit `without` some; and if it is `linearised` too, it has CR2.
    Its `cov_types` declare which of those it supplies, and `inference.cov_types` computes the rest.

    `parameters` has a row for each parameter. A study that only refits blocks of arrays may leave it empty.
    A model with scores can have a `survey`, whose replicates it fits `with_weights`.
    """

    parameters: Parameters = ()
    survey: SurveyDesign | None = None
    cov_types: ClassVar[tuple[str, ...]] = offered_with("scores", "refits")
    concentrates: ClassVar[bool] = False  # whether it has `concentrated`
    # Whether `without` can leave out a cluster that alone informs a term
    refits_sole_clusters: ClassVar[bool] = False

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The labels of `parameters`."""
        return tuple(parameter.label for parameter in self.parameters)

    @property
    @abstractmethod
    def n_coef(self) -> int:
        """The number of coefficients, p."""

    @property
    @abstractmethod
    def n_params(self) -> int:
        """The number of parameters, k."""

    @property
    @abstractmethod
    def n_clusters(self) -> int:
        """The number of independent top-level clusters, or 0 if there are none."""

    @property
    def kind(self) -> str:
        """Which likelihood this is: a key of `KINDS`."""
        return "ML"

    @abstractmethod
    def fit(self) -> Estimate:
        """Return the maximum, or raise `NoEstimate`."""

    @abstractmethod
    def loglik(self, values: Floats) -> float:
        """Return the log-likelihood at any parameters (k,)."""

    @abstractmethod
    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        """Draw outcomes (size, rows, ...) with these parameters, each with new random effects."""

    def concentrated(self, values: Floats) -> float:
        """Return `loglik` at the coefficients that are best for the other `values`."""
        raise NotImplementedError

    def tangents(self, estimate: Estimate) -> Tangents | None:
        """Return `loglik` with its derivatives, under the fit's rule, if that is quicker than differences.

        In a model that `concentrates`, they are those of `concentrated`.
        """
        return None

    def points(self, estimate: Estimate) -> int:
        """Return the quadrature points behind `llf`: 1 for Laplace's approximation, 0 if it is exact."""
        return 0

    @property
    def is_tuned(self) -> bool:
        """Whether kernels for a special case do the work, several times as fast as the general ones."""
        return False

    def release(self) -> None:  # noqa: B027
        """Free the copies of the rows that a fit has made, so that many fits can be kept. They come back."""

    def with_points(self, points: int | None) -> Self:
        """Return the model with this rule, or with None its most exact. One that has no choice stays."""
        return self

    def with_rule_of(self, estimate: Estimate) -> Self:
        """Return the model whose `loglik` keeps the rule on which the fit settled."""
        return self.with_points(self.points(estimate))

    def with_close_refits(self) -> Self:
        """Return the model whose `without` converges fully. One that never stops early stays."""
        return self

    def by_ml(self) -> Self:
        """Return the model with the full likelihood in the place of a restricted one."""
        return replace(self, reml=False) if self.kind == "REML" else self  # type: ignore[call-arg]

    def with_family(self, family: Any) -> Self:
        """Return the same model, if it has the field `family`, for another distribution of the outcome."""
        return replace(self, family=family)  # type: ignore[call-arg]

    def with_outcome(self, outcome: Floats) -> Self:
        """Return the same model for another outcome. By default that is the field `y`."""
        return replace(self, y=outcome)  # type: ignore[call-arg]

    def with_weights(self, weights: Weights) -> Self:
        """Return the same model with other sampling weights. By default they are the field `weights`."""
        return replace(self, weights=weights)  # type: ignore[call-arg]

    def with_survey(self, survey: SurveyDesign | None) -> Self:
        """Return the model with a `survey`. That changes no likelihood, so it keeps what it has computed."""
        if survey is self.survey:
            return self
        other = copy(self)
        vars(other)["survey"] = survey
        return other

    def refit(self, outcomes: Floats, cov_type: str) -> Refits:
        """Fit each of the `outcomes` (samples, rows, ...). A model may have a faster way."""
        out = Refits.empty(len(outcomes), self.n_coef, self.n_params)
        with Progress("Refits", len(outcomes), "samples") as bar:
            for at, outcome in enumerate(bar.over(outcomes)):
                out.fill(at, self.with_outcome(outcome).with_survey(self.survey), cov_type)
        return out

    def effects(self, estimate: Estimate) -> tuple[Floats, ...]:
        """Return the predicted random effects (groups, effects) of each level, outermost first."""
        return ()

    def effect_errors(self, estimate: Estimate) -> tuple[Floats, ...]:
        """Return the conditional standard deviations of `effects`; NaN if the model has none."""
        return tuple(np.full_like(level, np.nan) for level in self.effects(estimate))

    def scores(self, estimate: Estimate) -> Floats:
        """Return `Estimate.scores`."""
        raise NotImplementedError

    def working(self, estimate: Estimate) -> Working:
        """Return `Estimate.working`."""
        raise NotImplementedError

    def linearised(self, estimate: Estimate) -> Linearised:
        """Return `Estimate.linearised`."""
        raise NotImplementedError

    def multiway(self, estimate: Estimate) -> Multiway:
        """Return `Estimate.multiway`."""
        raise NotImplementedError

    def stata_correction(self, clustered: bool) -> tuple[float, float]:
        """Return the sandwich's factor and degrees of freedom, in ``vce(cluster)`` or in ``vce(robust)``.

        A multilevel model has no factor and z tests, as in Mplus.
        """
        return 1.0, np.inf

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        """Return the parameters (count, k) without each of `clusters` in turn; NaN where that fit fails."""
        raise NotImplementedError

    def reweighted(self, estimate: Estimate, weights: Iterable[Weights]) -> Floats:
        """Return the parameters (count, k) with each set of `weights`, or NaN. A model may be faster."""
        found = []
        for own in weights:
            found.append(np.full(self.n_params, np.nan))
            with suppress(NoEstimate, np.linalg.LinAlgError):
                found[-1] = self.with_weights(own).fit().values
        return np.array(found)

    def variance_interval(self, estimate: Estimate, j: int, alpha: float) -> tuple[float, float] | None:
        """Return the profile interval of the variance `j`, if the model has a quick way to it."""
        return None

    def uncertainty(self, estimate: Estimate, cov_type: str) -> Uncertainty:
        """Return the covariance of the kind `cov_type`: one of `cov_types`, or ``"auto"``.

        A model may adjust a kind here, but new kinds belong in `inference.cov_types`.
        """
        if cov_type == "auto":
            return self.default_uncertainty(estimate)
        return COV_TYPES[cov_type].uncertainty(estimate)

    def cluster_cov(self, estimate: Estimate, cov_type: str) -> Floats:
        """Return the bare ``"jackknife"`` or ``"robust"`` covariance, for a design known to carry it."""
        return jackknife(estimate.shifts) if cov_type == "jackknife" else estimate.sandwich

    def single_cluster_terms(self, estimate: Estimate) -> tuple[int, ...]:
        """List the coefficients whose variance the clusters cannot show. A model may have a faster way."""
        design = estimate.working if self.n_clusters else estimate.multiway
        return terms_along(design.back, design.hidden)

    def default_uncertainty(self, estimate: Estimate) -> Uncertainty:
        """Return the kind ``"auto"``: CR2, or without independent clusters its multiway form."""
        name = "cr2" if self.n_clusters else "multiway"
        found = self.uncertainty(estimate, name)
        if not found.single_cluster_terms:
            return found
        design = estimate.working if self.n_clusters else estimate.multiway
        seen = replace(found, cov=COV_TYPES[name].compute(estimate)[0])
        return completed(seen, design.hidden, estimate.df, design.back)
