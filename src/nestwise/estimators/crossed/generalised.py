"""Generalised linear mixed models with any crossed and nested groupings, by Laplace's approximation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from nestwise.estimators.crossed import search
from nestwise.estimators.crossed.covariance import identified
from nestwise.estimators.crossed.laplace import LaplacePoint, LaplaceSurface
from nestwise.estimators.crossed.model import CrossedModel
from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.excess import allowing_for_excess
from nestwise.estimators.families import Family
from nestwise.estimators.linear.scales import Satterthwaite
from nestwise.estimators.single_level.glm import Basis
from nestwise.inference.sandwich import Uncertainty
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers

_NO_DISPERSION = 1e-8
_FLAT = 1e-5  # the deviance's curvature along standardised coefficients that run off to infinity
_MOST_LOST = 0.8  # the share of a coefficient's variance that ML is taken to have missed, at most


@dataclass(frozen=True, kw_only=True, eq=False)
class LaplaceModel(CrossedModel):
    """An outcome from `family`, given the linear predictor plus `offset`.

    The family's own parameters stand where `Family.own_of` says. Cut points have columns of zeros in `x`.
    """

    family: Family
    offset: Floats | float = 0.0

    @property
    def n_params(self) -> int:
        return self.n_coef + len(self.pairs) + len(self.family.own_names) - self.family.n_cuts

    @property
    def may_be_overdispersed(self) -> bool:
        return self.family.may_be_overdispersed

    def points(self, estimate: Estimate) -> int:
        """Return the quadrature points in each dimension: Laplace's approximation is the rule with one."""
        return 1

    def fit(self) -> Estimate:
        surface, family = self._surface, self.family
        z, basis = self._standard_z[0], self._design[0] / np.sqrt(len(self.y))
        spread = family.one_row_shows_spread
        if not (
            self._basis.identified.all()
            and identified(self._layout, self._roots, z, basis, residual=False, diagonal=spread)
        ):
            raise NoEstimate(status.NOT_IDENTIFIED)
        constant, own = family.start(self.y, self._overall[-1], surface.offset)
        start = [
            constant * surface.x.mean(axis=1),
            family.free(own),
            self._roots.entries(np.eye(len(self.levels))),
        ]
        optimum = search.maximise(surface, np.concatenate(start), self._doubtful)
        free = slice(len(surface.x) + family.n_cuts)
        if (np.linalg.eigvalsh(optimum.hessian[free, free]) < _FLAT).any():
            raise NoEstimate(status.SEPARATED)
        if optimum.status > status.BOUNDARY or optimum.endless:
            raise NoEstimate(status.NOT_CONVERGED)
        point, bread = optimum.point, optimum.covariance()
        values, jacobian = self._values(point), self._jacobian(point)
        code = status.BOUNDARY if family.has_dispersion and values[-1] == 0 else optimum.status
        self._kept[point.position.tobytes()] = point
        cov = jacobian @ bread @ jacobian.T
        return Estimate(
            self, code, float(-point.deviance / 2), values, cov, bread, jacobian, point=point.position
        )

    def loglik(self, values: Floats) -> float:
        p, own = len(self._surface.x), self.family.own_of(values, self.n_coef)
        fixed = np.linalg.solve(self._basis.back, np.append(values[:p], own)).astype(float)
        position = [fixed[:p], self.family.free(fixed[p:]), self._root_of(values)]
        try:
            return float(-self._surface.at(np.concatenate(position)).deviance / 2)
        except np.linalg.LinAlgError:
            return -np.inf

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        linear = self.draw_linear(values, rng, size) + self._surface.offset
        return self.family.draw(linear, self.family.own_of(values, self.n_coef), rng)

    def scores(self, estimate: Estimate) -> Floats:
        return self._point(estimate).scores(self.cluster_codes, self.n_clusters).T

    def working(self, estimate: Estimate) -> Working:
        return self._working(self._point(estimate).precision, *self._design)

    def between(self) -> int:
        return super().between() - max(self.family.n_cuts - 1, 0)

    def uncertainty(self, estimate: Estimate, cov_type: str) -> Uncertainty:
        cov_type = "widened" if cov_type == "auto" and not self.n_clusters else cov_type
        return allowing_for_excess(self._as_modelled, estimate, cov_type)

    def _as_modelled(self, estimate: Estimate, cov_type: str) -> Uncertainty:
        if cov_type == "widened" and not self.n_clusters:
            return self._widened(estimate)
        return super().uncertainty(estimate, cov_type)

    def _widened(self, estimate: Estimate) -> Uncertainty:
        """Allow for few groups as REML and Satterthwaite would, in the linear model that matches this one.

        ML's variances are too small, because the coefficients use up groups. One scoring step on the
        restricted likelihood tells what share of the coefficients' covariance that loses. With G balanced
        groups and b coefficients between them, the result is G / (G - b) times ML's covariance, on G - b
        degrees of freedom.
        """
        (x, back), p, k = self._design, self.n_coef, len(self.pairs)
        cov, slopes = self._point(estimate).coefficient_cov(x)
        root_cov = estimate.bread[-k:, -k:]
        step = root_cov @ np.einsum("kab,ab->k", slopes, np.linalg.inv(cov)) / 2
        lost, axes = linalg.eigh(np.tensordot(step, slopes, 1), cov)
        lost, axes = lost.clip(0, _MOST_LOST), cov @ axes
        wider = estimate.cov.copy()
        wider[:p, :p] += back @ (axes * lost / (1 - lost)) @ (back @ axes).T
        plain = Satterthwaite(estimate.cov[:p, :p], back @ slopes @ back.T, root_cov)
        return Uncertainty("widened", wider, _FewerDf(plain, wider[:p, :p]))

    @cached_property
    def _basis(self) -> Basis:
        return Basis.of(self.x[:, : self.n_coef - self.family.n_cuts], self.family)

    @cached_property
    def _design(self) -> tuple[Floats, Floats]:
        """The standardised columns (r, rows), with a constant for any cut points, and their map (p, r)."""
        columns, back = self._basis.columns.T, self._basis.back[: self.n_coef]
        if not self.family.n_cuts:
            return columns, back[:, : len(columns)]
        slopes, cuts = np.hsplit(back, [len(columns)])
        return np.vstack([columns, np.ones(len(self.y))]), np.column_stack([slopes, -cuts.sum(axis=1)])

    @cached_property
    def _surface(self) -> LaplaceSurface:
        x, offset = np.ascontiguousarray(self._basis.columns.T), np.broadcast_to(self.offset, len(self.y))
        weights = None if self.weights is None else self._overall[-1]
        return LaplaceSurface(
            self._layout, self._roots, self._weighted_z, x, self.y, offset, self.family, weights
        )

    def _surface_of(self, rows: Integers) -> LaplaceSurface:
        whole = self._surface
        z, x, y, offset = (part[..., rows] for part in (whole.z, whole.x, whole.y, whole.offset))
        weights = None if whole.weights is None else whole.weights[rows]
        layout, family = self._layout.take(rows), self.family.take(rows)
        return LaplaceSurface(layout, self._roots, z, x, y, offset, family, weights)

    def _values(self, point: LaplacePoint) -> Floats:
        fixed = self._basis.back @ np.append(point.position[: len(self._surface.x)], point.own)
        coefficients, dispersion = np.split(fixed, [self.n_coef])
        dispersion = np.where(dispersion > _NO_DISPERSION, dispersion, 0.0)
        return np.concatenate([coefficients, self._variances(point)[0], dispersion])

    def _jacobian(self, point: LaplacePoint) -> Floats:
        p, k = len(self._surface.x), len(self.pairs)
        fixed = self._basis.back @ linalg.block_diag(np.eye(p), self.family.natural(point.position[p:-k])[1])
        whole = linalg.block_diag(fixed, self._variances(point)[1])
        return np.vstack([whole[: self.n_coef], whole[-k:], whole[self.n_coef : -k]])


@dataclass(frozen=True, eq=False)
class _FewerDf:
    """ML's degrees of freedom, shrunk as much as `wider` raises a contrast's variance."""

    plain: Satterthwaite
    wider: Floats

    def __call__(self, contrasts: Floats) -> Floats:
        before = (contrasts @ self.plain.cov * contrasts).sum(axis=1)
        after = (contrasts @ self.wider * contrasts).sum(axis=1)
        with np.errstate(invalid="ignore"):
            return np.maximum(self.plain(contrasts) * before / after, 1.0)
