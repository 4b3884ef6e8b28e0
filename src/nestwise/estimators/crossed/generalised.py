"""Generalised linear mixed models with any crossed and nested groupings."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import linalg

from nestwise.estimators.crossed import search
from nestwise.estimators.crossed.clusterings import multiway
from nestwise.estimators.crossed.covariance import identified
from nestwise.estimators.crossed.laplace import LaplacePoint, LaplaceSurface
from nestwise.estimators.crossed.model import CrossedModel
from nestwise.estimators.crossed.small_groups import SmallGroupsSurface
from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.linked import LinkedModel, Surface
from nestwise.estimators.single_level.glm import Basis
from nestwise.inference.linearised import Linearised
from nestwise.inference.multiway import Multiway
from nestwise.inference.scored import ScoredLinearised
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers

_NO_DISPERSION = 1e-8
_FLAT = 1e-5  # the deviance's curvature along standardised coefficients that run off to infinity
_LADDER = (8, 12, 16, 24, 40, 64, 104, 160)  # the quadrature points that are tried in turn
# The standard errors by which more points may move any estimate: away from Laplace's, and from a later rule's
_LAPLACE_WILL_DO, _SETTLED = 0.1, 3e-3


@dataclass(frozen=True, kw_only=True, eq=False)
class LaplaceModel(CrossedModel, LinkedModel):
    """An outcome from `family`, given the linear predictor plus `offset`.

    The family's own parameters stand where `Family.own_of` says. Cut points have columns of zeros in `x`.

    Attributes
    ----------
    n_quad : 1 or None
        1 is Laplace's approximation. By default the `quadrature_levels` get more points, if that matters.
    rule : int
        Their points in `loglik`. The model of an estimate has those that its fit chose.
    """

    rule: int = 1

    @property
    def n_params(self) -> int:
        return self.n_coef + len(self.pairs) + len(self.family.own_names) - self.family.n_cuts

    @property
    def kind(self) -> str:
        return "REML" if self.reml and self.weights is None else super().kind

    @property
    def quadrature_levels(self) -> tuple[int, ...]:
        """The grouping that quadrature can take, if any: the first to be eliminated, if it has one effect."""
        layout = self._layout
        return (int(self.levels[layout.chained[0]]),) if layout.stages[0].width == 1 else ()

    def points(self, estimate: Estimate) -> int:
        return self.rule

    def with_points(self, points: int | None) -> Self:
        if not self.quadrature_levels:
            return self
        return replace(self, n_quad=1 if points == 1 else None, rule=1)

    def with_rule_of(self, estimate: Estimate) -> Self:
        return self

    def maximum(self) -> Estimate:
        model = self._with_rule(1)
        optimum = model._by_laplace()
        if self.n_quad is None and self.quadrature_levels:
            model, optimum = model._refined(optimum)
        if optimum.status > status.BOUNDARY or optimum.endless:
            raise NoEstimate(status.NOT_CONVERGED)
        point, bread = optimum.point, optimum.covariance()
        values, jacobian = model._values(point), model._jacobian(point)
        code = status.BOUNDARY if self.family.has_dispersion and values[-1] == 0 else optimum.status
        model._kept[point.position.tobytes()] = point
        cov = jacobian @ bread @ jacobian.T
        return Estimate(
            model, code, float(-point.deviance / 2), values, cov, bread, jacobian, point=point.position
        )

    def _by_laplace(self) -> search.Optimum:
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
        return optimum

    def _refined(self, laplace: search.Optimum) -> tuple[Self, search.Optimum]:
        """Add quadrature points until the estimates stop moving. Return that model, and its maximum."""
        point, cov = laplace.point, laplace.covariance()

        def moved(points: int) -> float:
            """Return how many standard errors an estimate would move from `point` with these `points`."""
            try:
                gap = self._with_rule(points)._surface.at(point.position, point).gradient - point.gradient
            except np.linalg.LinAlgError:
                return np.inf
            return float(np.sqrt(abs(gap @ cov @ gap)) / 2)

        if moved(_LADDER[0]) < _LAPLACE_WILL_DO:
            return self, laplace
        for points, more in pairwise(_LADDER):
            model = self._with_rule(points)
            point = search.approach(model._surface, point.position, near=point)[0] or point
            if moved(more) < _SETTLED:
                optimum = search.finish(model._surface, point)
                if optimum.status <= status.BOUNDARY:
                    return model, optimum
        raise NoEstimate(status.NOT_CONVERGED)

    def _with_rule(self, points: int) -> Self:
        if points == self.rule:
            return self
        return self._sharing(replace(self, rule=points), "_basis", "_standard_z")

    def position(self, values: Floats) -> Floats:
        p, own = len(self._surface.x), self.family.own_of(values, self.n_coef)
        fixed = np.linalg.solve(self._basis.back, np.append(values[:p], own)).astype(float)
        return np.concatenate([fixed[:p], self.family.free(fixed[p:]), self._root_of(values)])

    def full_loglik(self, position: Floats) -> tuple[float, int]:
        try:
            return float(-self._surface.at(position).deviance / 2), self.rule
        except np.linalg.LinAlgError:
            return -np.inf, self.rule

    def surface(self, points: int) -> Surface:
        surface, (x, terms), last = self._with_rule(points)._surface, self._design, None

        def at(position: Floats) -> LaplacePoint:
            nonlocal last
            if last is None or (last.position != position).any():
                last = surface.at(position.copy(), last)
            return last

        def working(position: Floats) -> tuple[Floats, Floats]:
            point = at(position)
            white = np.hstack(point.precision.absorb(x))
            return terms @ np.linalg.inv(np.linalg.cholesky(white @ white.T)).T, point.first @ self.x

        def gradient(position: Floats) -> tuple[float, Floats]:
            return -at(position).deviance / 2, -at(position).gradient / 2

        return Surface(gradient, working, lambda position: self._jacobian(at(position)))

    def estimate_at(self, position: Floats, points: int) -> Estimate:
        point, unknown = self._surface.at(position.copy()), np.full((len(position), len(position)), np.nan)
        values, jacobian = self._values(point), self._jacobian(point)
        return Estimate(
            self, status.CONVERGED, np.nan, values, unknown, unknown, jacobian, point=point.position
        )

    @property
    def root_entries(self) -> tuple[slice, Integers]:
        return slice(self.n_params - len(self.pairs), self.n_params), self.pairs

    def leaving_out(self, cluster: int) -> Self:
        rows = np.flatnonzero(self.cluster_codes != cluster)
        kept, codes = zip(*(np.unique(own[rows], return_inverse=True) for own in self.codes), strict=True)
        weights = self.weights and tuple(own[at] for own, at in zip(self.weights, (*kept, rows), strict=True))
        x, z, y, offset = (part[rows] for part in (self.x, self.z, self.y, self._surface.offset))
        return replace(
            self, x=x, z=z, y=y, offset=offset, codes=codes, weights=weights, family=self.family.take(rows)
        )

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        if self.reml:
            return self.restricted_without(estimate, clusters)
        return super().without(estimate, clusters)

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        linear = self.draw_linear(values, rng, size) + self._surface.offset
        return self.family.draw(linear, self.family.own_of(values, self.n_coef), rng)

    def scores(self, estimate: Estimate) -> Floats:
        return self.centred(self._point(estimate).scores(self.cluster_codes, self.n_clusters).T)

    def working(self, estimate: Estimate) -> Working:
        return self._working(self._point(estimate).precision, *self._design)

    def linearised(self, estimate: Estimate) -> Linearised:
        return ScoredLinearised.of(estimate.working, estimate.influence, estimate.cov)

    def multiway(self, estimate: Estimate) -> Multiway:
        point, (x, terms) = self._point(estimate), self._design
        return multiway(point.precision, x, point.first, terms)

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
        arrays = self._weighted_z, x, self.y, offset
        if self.rule == 1:
            return LaplaceSurface(self._layout, self._roots, *arrays, self.family, weights)
        return SmallGroupsSurface(self._layout, self._roots, *arrays, self.family, weights, self.rule)

    def _surface_of(self, rows: Integers) -> LaplaceSurface:
        whole = self._surface
        z, x, y, offset = (part[..., rows] for part in (whole.z, whole.x, whole.y, whole.offset))
        weights = None if whole.weights is None else whole.weights[rows]
        layout, family = self._layout.take(rows), self.family.take(rows)
        return replace(whole, layout=layout, z=z, x=x, y=y, offset=offset, family=family, weights=weights)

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
