"""Pooled regression for an outcome of any family."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nestwise.estimators.estimate import Estimate, Model, NoEstimate, Refits
from nestwise.estimators.families import NO_OWN, Family
from nestwise.estimators.single_level import absorbed
from nestwise.estimators.single_level.glm import Basis, Glm
from nestwise.estimators.single_level.pooled import IN_KERNEL, SingleLevelModel, fit_many
from nestwise.estimators.single_level.regression import regress_many
from nestwise.inference.sandwich import Uncertainty, stata_factor
from nestwise.inference.survey import Weights
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, plain
from nestwise.numerics.runs import run_sums

_MANY_ROWS = 20_000


class _FittedPredictor(NamedTuple):
    """A maximum: the linear predictor with absorbed constants but no offset, and the own parameters."""

    linear: Floats
    own: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class GeneralisedModel(SingleLevelModel):
    """A generalised linear model. Only families without own parameters can absorb `units`.

    Cut points count as the last coefficients, and have columns of zeros in `x`, which then has no constant.
    A dispersion is the last parameter.
    """

    family: Family
    offset: Floats | float = 0.0

    @property
    def n_params(self) -> int:
        return self.n_coef + len(self.family.own_names) - self.family.n_cuts

    def fit(self) -> Estimate:
        if self._tuned and len(self.y) > self.spent:
            return self._fit_tuned()
        if len(self.y) <= self.spent or not self._basis.identified.all() or self._glm.lacks_a_category:
            raise NoEstimate(status.NOT_IDENTIFIED)
        found = self._glm.maximum()
        if found.status > status.BOUNDARY:
            raise NoEstimate(found.status)
        linear, jacobian, bread = found.eta - self.offset, self._basis.back, found.bread
        values = jacobian @ found.theta
        if self.units is not None and self.constant is not None:
            # One more coordinate, the average linear predictor, is orthogonal to the slopes.
            precision, slopes = -self._weights * found.rows.d2, self._slopes
            centre = np.average(self.x[:, slopes], axis=0, weights=precision)
            average = np.average(linear, weights=precision) - centre @ values
            values = np.insert(values, self.constant, average)
            constant_row = np.append(-centre @ jacobian, 1.0)
            jacobian = np.insert(np.pad(jacobian, ((0, 0), (0, 1))), self.constant, constant_row, axis=0)
            bread = np.pad(bread, (0, 1))
            bread[-1, -1] = 1 / precision.sum()
        point = _FittedPredictor(linear, found.theta[self._basis.columns.shape[1] :])
        llf, cov = float(self._weights @ found.rows.value), jacobian @ bread @ jacobian.T
        return Estimate(self, found.status, llf, values, cov, bread, jacobian, point=point)

    def loglik(self, values: Floats) -> float:
        """Absorbed constants stay at their estimates."""
        own = self.family.own_of(values, self.n_coef)
        return float(self._weights @ self.family.log_density(self.y, self._linear(values) + self.offset, own))

    def with_family(self, family: Family) -> Self:
        """Absorbed constants become an offset, since not every family can absorb them."""
        return replace(self, family=family, units=None, offset=self.offset + self.constants)

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        """Draw independent rows: this model knows of no effect of its clusters."""
        eta = np.tile(self._linear(values) + self.offset, (size, 1))
        return self.family.draw(eta, self.family.own_of(values, self.n_coef), rng)

    def refit(self, outcomes: Floats, cov_type: str) -> Refits:
        if not (self._tuned and cov_type in IN_KERNEL):
            return Model.refit(self, outcomes, cov_type)
        arrays = self.x[None], outcomes, self._starts[None]
        return fit_many(*arrays, "binomial", cov_type=cov_type, weights=self.weights)

    def scores(self, estimate: Estimate) -> Floats:
        rows = self.family.derivatives(self.y, *self._at(estimate))
        scores = self._glm_of(estimate).scores(rows)
        if scores.shape[1] < len(estimate.bread):
            scores = np.column_stack([scores, self._weights * rows.d1])
        return run_sums(scores, self._starts)

    def working(self, estimate: Estimate) -> Working:
        if self.units is not None:
            return super().working(estimate)
        design = self._glm_of(estimate).whitened(*self._at(estimate))[0]
        _, each, r = design.shape
        weights = None if self.weights is None else np.repeat(self.weights, each)
        terms = estimate.jacobian[: self.n_coef, :r]
        return Working.of(design.reshape(-1, r), each * self._starts, weights, terms)

    def reweighted(self, estimate: Estimate, weights: Iterable[Weights]) -> Floats:
        if self.units is not None:
            return super().reweighted(estimate, weights)
        theta = np.linalg.solve(estimate.jacobian, estimate.values)
        return estimate.values + self._glm_of(estimate).shifts(theta, weights) @ estimate.jacobian.T

    def default_uncertainty(self, estimate: Estimate) -> Uncertainty:
        """Without clusters take HC2 (CR2 for single rows), or with many rows ``"robust"``."""
        if self.starts is not None:
            return super().default_uncertainty(estimate)
        return self.uncertainty(estimate, "hc2" if len(self.y) <= _MANY_ROWS else "robust")

    def _precision(self, estimate: Estimate) -> Floats:
        _, _, d2, _ = self.family.eta_derivatives(self.y, *self._at(estimate))
        return np.maximum(-d2, 1e-300)

    def _residuals(self, estimate: Estimate) -> Floats:
        return self._glm_of(estimate).whitened(*self._at(estimate))[1].ravel()

    def stata_correction(self, clustered: bool) -> tuple[float, float]:
        return stata_factor(len(self.y), self.n_clusters, 1), np.inf

    def _only(self, kept: np.ndarray) -> Self:
        offset = np.broadcast_to(self.offset, len(kept))[kept]
        return replace(super()._only(kept), family=self.family.take(kept), offset=offset)

    @property
    def _tuned(self) -> bool:
        """Whether the kernel of the plain logistic regression applies."""
        return self.family.is_plain_logistic and self.units is None and not np.any(self.offset)

    def _fit_tuned(self) -> Estimate:
        arrays = plain(self.x[None]), plain(self.y[None]), plain(self._weights), np.array([[0, len(self.y)]])
        coef, back, bread, _, deviance, code = (part[0] for part in regress_many(*arrays, True))
        if code != status.CONVERGED:
            raise NoEstimate(int(code))
        point = _FittedPredictor(self.x @ coef, NO_OWN)
        return Estimate(self, int(code), -deviance / 2, coef, back @ bread @ back.T, bread, back, point=point)

    def _at(self, estimate: Estimate) -> tuple[Floats, Floats]:
        """Return eta and the own parameters at the `estimate`."""
        return estimate.point.linear + self.offset, estimate.point.own

    def _glm_of(self, estimate: Estimate) -> Glm:
        """Return the likelihood in the coordinates of `estimate`."""
        if self._tuned:
            return Glm(self.family, self.x @ estimate.jacobian, self.y, self._weights)
        return self._glm

    @cached_property
    def _basis(self) -> Basis:
        if self.units is None:
            return Basis.of(self.x[:, : self.n_coef - self.family.n_cuts], self.family)
        deviations = absorbed.deviations(self.x[:, self._slopes], self.units, np.ones(len(self.y)))
        return Basis.of(deviations, self.family)

    @cached_property
    def _glm(self) -> Glm:
        return Glm(self.family, self._basis.columns, self.y, self._weights, self.offset, self.units)
