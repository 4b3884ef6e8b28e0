"""Nested models of any family on arrays, by adaptive quadrature. Users' fits and studies both end here."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import ClassVar, Self

import numpy as np

from nestwise.errors import choose
from nestwise.estimators.estimate import Estimate, Refits
from nestwise.estimators.families import choose_family
from nestwise.estimators.linked import LinkedModel, Surface
from nestwise.estimators.nested import NestedModel
from nestwise.estimators.quadrature.bernoulli import batches
from nestwise.estimators.quadrature.bernoulli.solver import BernoulliSolver
from nestwise.estimators.quadrature.general.solver import GeneralSolver
from nestwise.estimators.quadrature.solver import LEAST_PRECISION, QuadratureOptimum, RootCoordinates, Solver
from nestwise.estimators.single_level.glm import with_constant
from nestwise.inference.cov_types import offered_with
from nestwise.inference.linearised import Linearised
from nestwise.inference.scored import ScoredLinearised
from nestwise.inference.survey import NEARLY_NONE, Weights
from nestwise.inference.whitening import whiten_nested
from nestwise.inference.working import Working
from nestwise.numerics import hermite, status
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.runs import run_codes
from nestwise.numerics.symmetric import square_root

_HELD = 16  # replicates whose weights are kept at a time


@dataclass(frozen=True, kw_only=True, eq=False)
class QuadratureModel(NestedModel, LinkedModel):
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
    fast_path : bool
        Whether to take the tuned kernels where they apply. Tests turn it off, to compare the two.
    close_refits : bool
        Whether `without` converges as closely in the general kernels as it always does in the tuned ones.
    """

    weights: tuple[Floats, ...] | None = None
    fast_path: bool = True
    close_refits: bool = False
    cov_types: ClassVar[tuple[str, ...]] = offered_with("scores", "refits", "linearised")

    @property
    def n_params(self) -> int:
        return super().n_params + len(self.family.own_parameters) - self.family.n_cuts

    @property
    def kind(self) -> str:
        if self.weights is not None:
            return "pseudo"
        return "REML" if self.reml else "ML"

    @cached_property
    def is_tuned(self) -> bool:
        """Whether the Bernoulli kernels serve: for a two-level logistic model of up to three effects."""
        simple = self.clusters is None and len(self.blocks) in hermite.LADDERS and not np.any(self.offset)
        return self.fast_path and simple and self.family.is_plain_logistic

    def own(self, values: Floats) -> Floats:
        """Return the family's own parameters, from all."""
        return self.family.own_of(values, self.n_coef)

    def maximum(self) -> Estimate:
        return self._estimate(self._solver.maximum())

    def estimate_at(self, position: Floats, points: int) -> Estimate:
        unknown = np.full((len(position), len(position)), np.nan)
        return self._estimate(QuadratureOptimum(status.CONVERGED, np.nan, position.copy(), unknown, points))

    def _estimate(self, optimum: QuadratureOptimum) -> Estimate:
        values, jacobian = self._natural(optimum.theta), self._jacobian(optimum.theta)
        cov = jacobian @ optimum.bread @ jacobian.T
        return Estimate(
            self, optimum.status, optimum.llf, values, cov, optimum.bread, jacobian, point=optimum
        )

    @property
    def quadrature_levels(self) -> tuple[int, ...]:
        """The levels that quadrature can take: all of them, unless they have too many effects."""
        if len(self.blocks) not in hermite.LADDERS:
            return ()
        return (0,) if self.clusters is None else (0, 1)

    def points(self, estimate: Estimate) -> int:
        return estimate.point.points

    def with_points(self, points: int | None) -> Self:
        if self.quadrature_levels:
            return replace(self, n_quad=points)
        return self if self.n_quad == 1 else replace(self, n_quad=1)  # too many effects for more points

    def with_close_refits(self) -> Self:
        return self if self.is_tuned else replace(self, close_refits=True)

    def full_loglik(self, position: Floats) -> tuple[float, int]:
        previous = np.inf
        for points in hermite.ladder(len(self.blocks), self.n_quad):
            llf = self._solver.loglik(position, points)
            if abs(llf - previous) < 1e-4:
                break
            previous = llf
        return llf, points

    def surface(self, points: int) -> Surface:
        def working(position: Floats) -> tuple[Floats, Floats]:
            estimate = self.estimate_at(position, 1)
            slopes, precision = self._derivatives(estimate)
            return self._working(estimate.values, precision).back, slopes * self._overall @ self.x

        return Surface(self._solver.gradient(points), working, self._jacobian)

    @property
    def root_entries(self) -> tuple[slice, Integers]:
        return self._entries, self.pairs

    def leaving_out(self, cluster: int) -> Self:
        counts = (self.n_clusters, *([len(self.starts) - 1] if self.outer else []), len(self.y))
        top, *inside = self.weights or map(np.ones, counts)
        return self.with_weights((np.where(np.arange(len(top)) == cluster, NEARLY_NONE, top), *inside))

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        return self.family.draw(self.draw_linear(values, rng, size) + self.offset, self.own(values), rng)

    def refit(self, outcomes: Floats, cov_type: str) -> Refits:
        adjusts_weights = self.weights is not None and cov_type in batches.ADJUSTED
        if self.reml or not self.is_tuned or cov_type not in batches.WITHOUT_REFITS or adjusts_weights:
            return super().refit(outcomes, cov_type)
        arrays = self.x[None], self.z[None], outcomes, self.starts[None], self.blocks
        out, left = batches.refits(*arrays, self.n_quad, cov_type, self.weights)
        for r in left:
            out.fill(r, self.with_outcome(outcomes[r]), cov_type)
        return out

    def effects(self, estimate: Estimate) -> tuple[Floats, ...]:
        effects = self._group_effects(estimate)
        inner = effects[:, self.outer :]
        if self.clusters is None:
            return (inner,)
        return effects[self.clusters[:-1], : self.outer], inner

    def effect_errors(self, estimate: Estimate) -> tuple[Floats, ...]:
        return self.conditional_errors(estimate.values, self._derivatives(estimate)[1])

    def scores(self, estimate: Estimate) -> Floats:
        return self.centred(self._solver.scores(estimate.point))

    def working(self, estimate: Estimate) -> Working:
        return self._working(estimate.values, self._derivatives(estimate)[1])

    def _working(self, values: Floats, precision: Floats) -> Working:
        levels = self.loadings(values, precision)
        cluster_weights = None
        if self.weights is not None:
            cluster_weights = self.weights[0][run_codes(self.cluster_starts)]
            if self.clusters is not None:  # a group's weight divides all of its own covariance
                precision = precision * self.weights[1][run_codes(self.starts)]
                levels[0] = self.loadings(values, precision)[0]
        x, terms = with_constant(self.x, self.family)
        white = whiten_nested(x * np.sqrt(precision)[:, None], levels)
        return Working.of(white, self.cluster_starts, cluster_weights, terms)

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        if self.reml:
            return self.restricted_without(estimate, clusters)
        return np.array([self._natural(theta) for theta in self._solver.without(estimate.point, clusters)])

    def reweighted(self, estimate: Estimate, weights: Iterable[Weights]) -> Floats:
        """A replicate whose maximum is far away gets a fit from the start, where separation shows."""
        if self.reml:
            return super().reweighted(estimate, weights)
        left, found = iter(weights), []
        while some := list(islice(left, _HELD)):
            for own, theta in zip(some, self._solver.reweighted(estimate.point, some), strict=True):
                found.append(
                    super().reweighted(estimate, [own])[0] if np.isnan(theta[0]) else self._natural(theta)
                )
        return np.array(found)

    def linearised(self, estimate: Estimate) -> Linearised:
        return ScoredLinearised.of(estimate.working, estimate.influence, estimate.cov)

    @cached_property
    def _solver(self) -> Solver:
        if self.is_tuned:
            return BernoulliSolver(self, self.n_quad, self.weights)
        return GeneralSolver(self, self.family, self.offset, self.n_quad, self.weights, self.close_refits)

    @cached_property
    def _root(self) -> RootCoordinates:
        return RootCoordinates(self.blocks)

    @cached_property
    def _entries(self) -> slice:
        """Where the root's entries stand in `theta`: after the slopes, and before the own parameters."""
        slopes = self.n_coef - self.family.n_cuts
        return slice(slopes, slopes + len(self.pairs))

    def _group_effects(self, estimate: Estimate) -> Floats:
        """Return the conditional modes (groups, q) of each innermost group's effects and its cluster's."""
        loadings = self._root.loadings(estimate.point.theta[self._entries], self._solver.back_z)
        return self._solver.modes(estimate.point) @ loadings.T

    @cached_property
    def _overall(self) -> Floats | float:
        """Each row's weight times those of its groups."""
        if self.weights is None:
            return 1.0
        starts = (self.cluster_starts, self.starts)[: len(self.weights) - 1]
        above = [own[run_codes(runs)] for own, runs in zip(self.weights, starts, strict=False)]
        return np.prod([*above, self.weights[-1]], axis=0)

    def _derivatives(self, estimate: Estimate) -> tuple[Floats, Floats]:
        """Return the slope of each row's log density at the modes, and its curvature times its own weight."""
        effects = self._group_effects(estimate)[run_codes(self.starts)]
        eta = self.x @ estimate.coef + self.offset + (self.z * effects).sum(axis=1)
        _, d1, d2, _ = self.family.eta_derivatives(self.y, eta, self.own(estimate.values))
        precision = np.maximum(-d2, LEAST_PRECISION)
        return d1, precision if self.weights is None else precision * self.weights[-1]

    def _natural(self, theta: Floats) -> Floats:
        """Return the parameters on the data's scale."""
        entries, solver = self._entries, self._solver
        own, _ = self.family.natural(theta[entries.stop :])
        fixed = solver.back_x @ np.concatenate([theta[: entries.start], own])
        variances = self._root.covariance(theta[entries], solver.back_z)
        return np.concatenate([fixed[: self.n_coef], variances, fixed[self.n_coef :]])

    def _jacobian(self, theta: Floats) -> Floats:
        """Return the derivatives of `_natural`."""
        entries, back_x = self._entries, self._solver.back_x
        _, own_slopes = self.family.natural(theta[entries.stop :])
        fixed = np.zeros((len(back_x), len(theta)))
        fixed[:, : entries.start] = back_x[:, : entries.start]
        fixed[:, entries.stop :] = back_x[:, entries.start :] @ own_slopes
        variances = np.zeros((len(self.pairs), len(theta)))
        variances[:, entries] = self._root.jacobian(theta[entries], self._solver.back_z)
        return np.concatenate([fixed[: self.n_coef], variances, fixed[self.n_coef :]])

    def position(self, values: Floats) -> Floats:
        slopes = self._entries.start
        fixed = plain(np.linalg.solve(self._solver.back_x, np.append(values[:slopes], self.own(values))))
        unmix = np.linalg.inv(self._solver.back_z)
        root = square_root(unmix @ self.effects_cov(values) @ unmix.T)
        return np.concatenate([fixed[:slopes], root[tuple(self.pairs.T)], self.family.free(fixed[slopes:])])


def fit_many(
    x: Floats,
    z: Floats,
    y: Floats,
    starts: Integers,
    blocks: Integers,
    *,
    n_quad: int | None = None,
    cov_type: str = "model",
) -> Refits:
    """Fit a two-level logistic model to each replication, by maximum likelihood.

    Parameters
    ----------
    x, z : (reps or 1, rows, p) and (reps or 1, rows, q)
        The columns of the fixed and the random effects, sorted by group; q is at most 3.
    y : (reps, rows)
        0 or 1.
    starts : (reps or 1, groups + 1)
        Each group's first row. Groups may be empty, and rows from ``starts[r, -1]`` on are ignored.
    blocks : (q,)
        Random effects with the same label are correlated.
    n_quad : int, optional
        Points in each dimension. By default they grow until the estimates stop moving.
    cov_type : {"model", "robust", "cr2", "jackknife", "auto"}
        The jackknife costs up to 60 refits of each replication.
    """
    choose("cov_type", cov_type, ("auto", *QuadratureModel.cov_types))
    blocks, p, family = np.asarray(blocks), x.shape[2], choose_family("binomial")
    if cov_type in batches.WITHOUT_REFITS:
        out, left = batches.refits(x, z, y, starts, blocks, n_quad, cov_type)
    else:
        out, left = Refits.empty(len(y), p, p + len(RootCoordinates(blocks).units)), np.arange(len(y))
    for r in left:
        edges = np.unique(starts[r % len(starts)])
        own_x, own_z, own_y = (part[r % len(part)][: edges[-1]] for part in (x, z, y))
        model = QuadratureModel(
            family=family, x=own_x, z=own_z, y=own_y, starts=edges, blocks=blocks, n_quad=n_quad
        )
        out.fill(r, model, cov_type)
    return out
