"""Nested models of any family on arrays, by adaptive quadrature."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.excess import allowing_for_excess
from nestwise.estimators.families import Family, NegativeBinomial
from nestwise.estimators.nested import NestedModel
from nestwise.estimators.quadrature.general.likelihood import NestedLikelihood
from nestwise.estimators.quadrature.general.rows import Hierarchy
from nestwise.estimators.quadrature.general.search import SETTLED, Climb, search
from nestwise.estimators.quadrature.general.start import pooled_start
from nestwise.estimators.quadrature.preparation import standardising
from nestwise.estimators.single_level.glm import Basis, with_constant
from nestwise.inference.sandwich import Uncertainty
from nestwise.inference.whitening import whiten_nested
from nestwise.inference.working import Working
from nestwise.numerics import hermite, status
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.roots import unit_matrices
from nestwise.numerics.symmetric import square_root

_START = 0.5  # each random effect's standard deviation, for a predictor of unit mean square
_LAST_STEP = 0.02  # standard errors, from which one more Newton step ends a refit of the jackknife
_FEW_GROUPS = 30
_NEAR = 1.0  # a parameter that moves further without one cluster may be running off


class _Summit(NamedTuple):
    """The search's parameters and axes at a maximum, the points in each dimension, and the modes."""

    theta: Floats
    axes: Floats
    points: int
    modes: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class QuadratureModel(NestedModel):
    """A model of two or three levels whose outcome has any `family`.

    Cut points count as the last coefficients, and have columns of zeros in `x`, which then has no constant.
    A dispersion is the last parameter.

    Attributes
    ----------
    n_quad : int, optional
        Points in each dimension. By default they grow until the estimates stop moving, which is feasible for
        at most three random effects in all.
    weights : tuple of arrays, optional
        Those of each level's groups, outermost first, and then those of the rows. Each is conditional on the
        level above, and is used as it is.
    """

    family: Family
    offset: Floats | float = 0.0
    n_quad: int | None = None
    weights: tuple[Floats, ...] | None = None

    @property
    def n_params(self) -> int:
        return super().n_params + len(self.family.own_names) - self.family.n_cuts

    @property
    def kind(self) -> str:
        return "ML" if self.weights is None else "pseudo"

    def own(self, values: Floats) -> Floats:
        """Return the family's own parameters, from all."""
        return self.family.own_of(values, self.n_coef)

    def fit(self) -> Estimate:
        likelihood = self._likelihood()
        with np.errstate(all="ignore"):  # a step that is too long gives NaN, and is shortened
            start = self._start(likelihood)
            climb, code = self._maximum(likelihood, start)
            if code == status.BOUNDARY and self._has_rival_corners:
                start[likelihood.entries] *= 0.1 if climb.theta[-1] == 0 else 3.0
                start[-1] = 1.0 if climb.theta[-1] == 0 else 0.05
                with suppress(NoEstimate):
                    other = self._maximum(self._likelihood(), start)
                    climb, code = other if other[0].llf > climb.llf + SETTLED else (climb, code)
        values, jacobian = self._natural(climb.theta), self._jacobian(climb.theta)
        summit = _Summit(climb.theta, climb.axes, climb.points, climb.likelihood.modes)
        lever, bread = jacobian @ climb.axes, climb.axes @ climb.axes.T
        return Estimate(self, code, float(climb.llf), values, lever @ lever.T, bread, jacobian, point=summit)

    def _maximum(self, likelihood: NestedLikelihood, start: Floats) -> tuple[Climb, int]:
        climb, moved = search(likelihood, start, self._ladder)
        if climb is None or not moved < SETTLED:
            raise NoEstimate(status.NOT_CONVERGED)
        return climb, status.BOUNDARY if climb.snap() else status.CONVERGED

    @property
    def _has_rival_corners(self) -> bool:
        """Whether the effects alone and the dispersion alone may each give a maximum, as with few groups."""
        return isinstance(self.family, NegativeBinomial) and len(self.starts) <= _FEW_GROUPS

    def points(self, estimate: Estimate) -> int:
        """Return the quadrature points in each dimension with which the search ended."""
        return estimate.point.points

    def with_points(self, points: int | None) -> Self:
        feasible = len(self.blocks) in hermite.LADDERS
        return replace(self, n_quad=points if feasible else 1)

    def loglik(self, values: Floats) -> float:
        likelihood, p = self._likelihood(), self._slopes
        unmix = np.linalg.inv(self._random[1])
        root = square_root(unmix @ self.effects_cov(values) @ unmix.T)
        fixed = plain(np.linalg.solve(self._basis.back, np.r_[values[:p], self.own(values)]))
        theta, previous = np.r_[fixed[:p], root[tuple(self.pairs.T)], self.family.free(fixed[p:])], np.inf
        for points in self._ladder:
            llf = float(likelihood.evaluate(theta, points)[0])
            if abs(llf - previous) < 1e-4:
                break
            previous = llf
        return llf

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        return self.family.draw(self.draw_linear(values, rng, size) + self.offset, self.own(values), rng)

    def effects(self, estimate: Estimate) -> tuple[Floats, ...]:
        effects = self._group_effects(estimate)
        inner = effects[:, self.outer :]
        return (inner,) if self.clusters is None else (effects[self.clusters[:-1], : self.outer], inner)

    def scores(self, estimate: Estimate) -> Floats:
        return self._at(estimate).by_cluster(estimate.point.theta, estimate.point.points)[1]

    def effect_errors(self, estimate: Estimate) -> tuple[Floats, ...]:
        weights = 1.0 if self.weights is None else self.weights[-1]
        return self.conditional_errors(estimate.values, weights * self._precision(estimate))

    def _precision(self, estimate: Estimate) -> Floats:
        effects = np.repeat(self._group_effects(estimate), np.diff(self.starts), axis=0)
        eta = self.x @ estimate.coef + self.offset + (self.z * effects).sum(axis=1)
        return np.maximum(-self.family.eta_derivatives(self.y, eta, self.own(estimate.values))[2], 3e-7)

    def working(self, estimate: Estimate) -> Working:
        precision, (x, terms) = self._precision(estimate), with_constant(self.x, self.family)
        white = whiten_nested(x * np.sqrt(precision)[:, None], self.loadings(estimate.values, precision))
        weights = None if self.weights is None else self._likelihood().weights
        return Working.of(white, self.cluster_starts, weights, terms)

    def uncertainty(self, estimate: Estimate, cov_type: str) -> Uncertainty:
        return allowing_for_excess(super().uncertainty, estimate, cov_type)

    def between(self) -> int:
        return super().between() - max(self.family.n_cuts - 1, 0)

    @property
    def may_be_overdispersed(self) -> bool:
        return self.family.may_be_overdispersed

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        whole, (theta, axes, points, _) = self._at(estimate), estimate.point
        found = np.full((len(clusters), self.n_params), np.nan)
        with np.errstate(all="ignore"):
            origin = Climb.start(whole, theta, points, axes)
            if lifted := origin.lift():
                origin.measure()
            logliks, scores = whole.by_cluster(origin.theta, points)
            for at, cluster in enumerate(clusters):
                rest = whole.without(cluster)
                llf, gradient = origin.llf - logliks[cluster], origin.gradient - scores[cluster]
                climb = Climb(rest, origin.theta, points, origin.axes, llf, gradient)
                near = climb.ascend(_LAST_STEP) and np.abs(climb.theta - theta).max() < _NEAR
                try:
                    if not near:
                        self._start(rest)  # which is where separation shows
                except NoEstimate:
                    continue
                if (near and not lifted) or climb.finish():
                    found[at] = self._natural(climb.theta + climb.axes @ (climb.gradient @ climb.axes))
        return found

    @property
    def _ladder(self) -> tuple[int, ...]:
        return hermite.LADDERS[len(self.blocks)] if self.n_quad is None else (self.n_quad,)

    @property
    def _slopes(self) -> int:
        return self.n_coef - self.family.n_cuts

    @cached_property
    def _basis(self) -> Basis:
        return Basis.of(self.x[:, : self._slopes], self.family)

    @cached_property
    def _random(self) -> tuple[Floats, Floats]:
        """The random columns made orthonormal in each block, and what takes their effects to those of `z`."""
        back = standardising(self.z, self.blocks)
        return self.z @ back, back

    @cached_property
    def _units(self) -> Floats:
        return unit_matrices(self.blocks)

    @property
    def _inner_first(self) -> Integers:
        return (np.arange(len(self.blocks)) + self.outer) % len(self.blocks)

    def _likelihood(self) -> NestedLikelihood:
        """Return a fresh likelihood, so that no result depends on the modes that an earlier call left."""
        groups, order = len(self.starts) - 1, self._inner_first
        clusters = np.arange(groups + 1) if self.clusters is None else self.clusters
        top, *middle, rows = self.weights or (np.ones(len(clusters) - 1), np.ones(len(self.y)))
        weights = rows, middle[0] if middle else np.ones(groups)
        tree = Hierarchy.of(self.starts, clusters, weights, len(order) - self.outer, self.outer)
        z, units = self._random[0][:, order], self._units[:, order][:, :, order]
        return NestedLikelihood(self.family, self._basis.columns, z, self.y, self.offset, units, tree, top)

    def _at(self, estimate: Estimate) -> NestedLikelihood:
        """Return a fresh likelihood whose search for the modes starts at those of `estimate`."""
        likelihood = self._likelihood()
        likelihood.modes = estimate.point.modes.copy()
        return likelihood

    def _start(self, likelihood: NestedLikelihood) -> Floats:
        """Return starting values, or raise `NoEstimate` if the pooled model has no maximum."""
        if not self._basis.identified.all():
            raise NoEstimate(status.NOT_IDENTIFIED)
        coef, own = pooled_start(self.family, likelihood.x, self.y, likelihood.weights, self.offset)
        return np.concatenate([coef, _START * np.equal(*self.pairs.T), self.family.free(own)])

    def _group_effects(self, estimate: Estimate) -> Floats:
        """Return the conditional modes (groups, q) of each innermost group's effects and its cluster's."""
        likelihood = self._at(estimate)
        likelihood.evaluate(estimate.point.theta, 1)
        return likelihood.modes[np.argsort(self._inner_first)].T @ self._root(estimate.point.theta).T

    def _root(self, theta: Floats) -> Floats:
        """Return the matrix (q, q) that turns standard normal effects into effects on the data's scale."""
        return self._random[1] @ np.einsum("e,eab->ab", theta[self._slopes :][: len(self.pairs)], self._units)

    def _natural(self, theta: Floats) -> Floats:
        p, root = self._slopes, self._root(theta)
        own = self.family.natural(theta[p + len(self.pairs) :])[0]
        fixed = self._basis.back @ np.concatenate([theta[:p], own])
        return np.concatenate(
            [fixed[: self.n_coef], (root @ root.T)[tuple(self.pairs.T)], fixed[self.n_coef :]]
        )

    def _jacobian(self, theta: Floats) -> Floats:
        p, k, back = self._slopes, len(self.pairs), self._basis.back
        fixed = np.zeros((len(back), len(theta)))
        fixed[:, :p], fixed[:, p + k :] = back[:, :p], back[:, p:] @ self.family.natural(theta[p + k :])[1]
        half, random = self._random[1] @ self._units @ self._root(theta).T, np.zeros((k, len(theta)))
        random[:, p : p + k] = (half + half.mT)[:, self.pairs[:, 0], self.pairs[:, 1]].T
        return np.concatenate([fixed[: self.n_coef], random, fixed[self.n_coef :]])
