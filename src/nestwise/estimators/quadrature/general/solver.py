"""The general kernels as the `Solver` of a nested model of any family."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from nestwise.estimators.estimate import NoEstimate
from nestwise.estimators.families import NO_OWN, Family
from nestwise.estimators.nested import NestedModel
from nestwise.estimators.quadrature.general.likelihood import NestedLikelihood
from nestwise.estimators.quadrature.general.rows import Hierarchy
from nestwise.estimators.quadrature.general.search import SETTLED, QuasiNewton, search
from nestwise.estimators.quadrature.preparation import standardising
from nestwise.estimators.quadrature.solver import NEAR, Gradient, QuadratureOptimum
from nestwise.estimators.single_level.glm import Basis, Glm
from nestwise.inference.jackknife import jackknife_progress
from nestwise.inference.survey import Weights
from nestwise.numerics import hermite, status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.roots import unit_matrices

_START = 0.5  # each random effect's standard deviation, for a predictor of unit mean square
# The standard errors from which one more Newton step ends a refit. The first leaves the jackknife's standard
# errors typically within 0.1%, but a single cluster's influence up to 3% off. The second is much slower.
_LAST_STEP, _CLOSE_LAST_STEP = 0.02, 1e-4
# Among so many clusters, one hardly changes the information. So a step that is this share of the whole way
# leaves next to nothing, and ends a refit too.
_MANY_CLUSTERS, _LAST_SHARE = 1000, 0.005
_FEW_GROUPS = 30


class GeneralSolver:
    """The arrays of `model`; the other arguments are as in `QuadratureModel`.

    The `state` of its optimum is the search's axes and the modes.
    """

    def __init__(
        self,
        model: NestedModel,
        family: Family,
        offset: Floats | float,
        n_quad: int | None,
        weights: tuple[Floats, ...] | None,
        close_refits: bool,
    ) -> None:
        q, groups = len(model.blocks), len(model.starts) - 1
        self._family, self._y, self._offset = family, model.y, offset
        self._ladder = hermite.ladder(q, n_quad)
        self._last_step = _CLOSE_LAST_STEP if close_refits else _LAST_STEP
        self._on_diagonal = model.pairs[:, 0] == model.pairs[:, 1]
        self._basis = Basis.of(model.x[:, : model.n_coef - family.n_cuts], family)
        self.back_x, self.back_z = self._basis.back, standardising(model.z, model.blocks)

        self._order = (np.arange(q) + model.outer) % q  # the kernels take the group's effects first
        self._z = (model.z @ self.back_z)[:, self._order]
        self._units = unit_matrices(model.blocks)[:, self._order][:, :, self._order]

        clusters = np.arange(groups + 1) if model.clusters is None else model.clusters
        self._runs, self._widths = (model.starts, clusters), (q - model.outer, model.outer)
        weights = weights or (np.ones(len(clusters) - 1), np.ones(len(model.y)))
        self._cluster_weights, self._tree = weights[0], self._hierarchy(weights)

    def maximum(self) -> QuadratureOptimum:
        likelihood = self._likelihood()
        with np.errstate(all="ignore"):  # a step that is too long gives NaN, and is shortened
            start = self._start(likelihood)
            best = self._search(likelihood, start)
            if best.status == status.BOUNDARY and self._has_rival_corners:
                if best.theta[-1] == 0:  # the effects took all: now let the dispersion
                    start[likelihood.entries] *= 0.1
                    start[-1] = 1.0
                else:
                    start[likelihood.entries] *= 3.0
                    start[-1] = 0.05
                with suppress(NoEstimate):
                    rival = self._search(self._likelihood(), start)
                    if rival.llf > best.llf + SETTLED:
                        return rival
        return best

    def loglik(self, theta: Floats, points: int) -> float:
        return float(self._likelihood().evaluate(theta, points)[0])

    def scores(self, optimum: QuadratureOptimum) -> Floats:
        return self._likelihood(optimum).by_cluster(optimum.theta, optimum.points)[1]

    def modes(self, optimum: QuadratureOptimum) -> Floats:
        likelihood = self._likelihood(optimum)
        likelihood.evaluate(optimum.theta, 1)
        return likelihood.modes[np.argsort(self._order)].T

    def without(self, optimum: QuadratureOptimum, clusters: Integers) -> Floats:
        whole, (axes, _) = self._likelihood(optimum), optimum.state
        found = np.full((len(clusters), len(optimum.theta)), np.nan)
        with np.errstate(all="ignore"), jackknife_progress(clusters) as bar:
            origin = QuasiNewton.start(whole, optimum.theta, optimum.points, axes)
            if was_on_boundary := origin.leave_boundary():
                origin.measure()
            logliks, scores = whole.by_cluster(origin.theta, optimum.points)
            share = _LAST_SHARE if len(logliks) >= _MANY_CLUSTERS else 0.0
            for at, cluster in enumerate(bar.over(clusters)):
                rest = whole.without(cluster)
                llf, gradient = origin.llf - logliks[cluster], origin.gradient - scores[cluster]
                refit = QuasiNewton(rest, origin.theta, optimum.points, origin.axes, llf, gradient)
                last_step = max(self._last_step, share * refit.distance)
                near = refit.ascend(last_step) and np.abs(refit.theta - optimum.theta).max() < NEAR
                if not near:
                    try:
                        self._start(rest)  # which is where separation shows
                    except NoEstimate:
                        continue
                if (near and not was_on_boundary) or refit.finish():
                    found[at] = refit.theta + refit.newton_step
        return found

    def reweighted(self, optimum: QuadratureOptimum, weights: Sequence[Weights]) -> Floats:
        (axes, _), influence, found = optimum.state, self.scores(optimum) @ optimum.bread, []
        with np.errstate(all="ignore"):
            origin = QuasiNewton.start(self._likelihood(optimum), optimum.theta, optimum.points, axes)
            if was_on_boundary := origin.leave_boundary():
                origin.measure()
            for own in weights:
                step = (own[0] / self._cluster_weights - 1) @ influence
                start = origin.theta + (0.0 if was_on_boundary or np.abs(step).max() > NEAR else step)
                refit = QuasiNewton.start(self._likelihood(optimum, own), start, optimum.points, origin.axes)
                near = refit.finish() if was_on_boundary else refit.ascend(self._last_step)
                near = near and np.abs(refit.theta - optimum.theta).max() < NEAR
                found.append(refit.theta + (refit.newton_step if near else np.nan))
        return np.array(found)

    def gradient(self, points: int) -> Gradient:
        return partial(self._likelihood().evaluate, points=points)

    def _hierarchy(self, weights: Weights) -> Hierarchy:
        groups = weights[1] if len(weights) == 3 else np.ones(len(self._runs[0]) - 1)
        return Hierarchy.of(*self._runs, (weights[-1], groups), *self._widths)

    @property
    def _has_rival_corners(self) -> bool:
        """Whether the effects alone and the dispersion alone may each give a maximum, as with few groups."""
        return self._family.without_dispersion is not None and len(self._tree.group_weights) < _FEW_GROUPS

    def _search(self, likelihood: NestedLikelihood, start: Floats) -> QuadratureOptimum:
        end = search(likelihood, start, self._ladder)
        if end is None:
            raise NoEstimate(status.NOT_CONVERGED)
        code = status.BOUNDARY if end.snap_to_boundary() else status.CONVERGED
        bread, state = end.axes @ end.axes.T, (end.axes, likelihood.modes)
        return QuadratureOptimum(code, float(end.llf), end.theta, bread, end.points, state)

    def _likelihood(
        self, near: QuadratureOptimum | None = None, weights: Weights | None = None
    ) -> NestedLikelihood:
        """Return a fresh likelihood, so that no result depends on the modes that an earlier call left.

        Its search for the modes starts at those of `near`, or else at zero. `weights` replace the model's.
        """
        arrays = self._basis.columns, self._z, self._y, self._offset
        tree, top = (
            (self._tree, self._cluster_weights) if weights is None else (self._hierarchy(weights), weights[0])
        )
        likelihood = NestedLikelihood(self._family, *arrays, self._units, tree, top)
        if near is not None and near.state is not None:
            _, modes = near.state
            likelihood.modes = modes.copy()
        return likelihood

    def _start(self, likelihood: NestedLikelihood) -> Floats:
        """Return values near the model without random effects, or raise `NoEstimate` if that has none."""
        if not self._basis.identified.all():
            raise NoEstimate(status.NOT_IDENTIFIED)
        coef, own = _pooled_start(self._family, likelihood.x, self._y, likelihood.weights, self._offset)
        return np.concatenate([coef, np.where(self._on_diagonal, _START, 0.0), self._family.free(own)])


def _pooled_start(
    family: Family, x: Floats, y: Floats, weights: Floats, offset: Floats | float
) -> tuple[Floats, Floats]:
    """Return coefficients of the standardised columns `x`, and own parameters."""
    if (simpler := family.without_dispersion) is not None:  # the effects will take much of the dispersion
        coef, _ = _pooled_start(simpler, x, y, weights, offset)
        _, own = family.start(y, weights)
        return coef, own
    if (rough := family.quick_start(x, y, weights, offset)) is not None:
        return rough, NO_OWN
    glm = Glm(family, x, y, weights / weights.mean(), offset)
    if glm.lacks_a_category:
        raise NoEstimate(status.NOT_IDENTIFIED)
    pooled = glm.maximum()
    if pooled.status != status.CONVERGED:
        raise NoEstimate(pooled.status)
    return pooled.theta[: x.shape[1]], pooled.theta[x.shape[1] :]
