"""The tuned kernels as the `Solver` of one two-level logistic model."""

from collections.abc import Sequence

import numpy as np

from nestwise.estimators.estimate import NoEstimate
from nestwise.estimators.nested import NestedModel
from nestwise.estimators.quadrature.bernoulli.adaptation import WIDTH
from nestwise.estimators.quadrature.bernoulli.batches import fit_batch, logit_products
from nestwise.estimators.quadrature.bernoulli.block import fill_columns
from nestwise.estimators.quadrature.bernoulli.likelihood import Evaluation, SignedRows, evaluate
from nestwise.estimators.quadrature.solver import NEAR, Gradient, QuadratureOptimum
from nestwise.inference.survey import Weights
from nestwise.numerics import hermite, status
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.progress import evaluated

_LONGEST_FIRST_STEP = 0.3


class BernoulliSolver:
    """The arrays of `model`, with an outcome of 0 and 1. `weights` are the groups' and the rows'."""

    def __init__(self, model: NestedModel, n_quad: int | None, weights: tuple[Floats, ...] | None) -> None:
        x, z, y = plain(model.x), plain(model.z), plain(model.y)
        starts, blocks = plain(model.starts, np.int64), plain(model.blocks, np.int64)
        (n, p), q = x.shape, len(blocks)
        group_weights, row_weights = weights or (np.ones(len(starts) - 1), np.ones(n))
        self._n_quad = n_quad
        self._arrays = x[None], z[None], y[None], starts[None], blocks
        self._rows = SignedRows(
            np.empty((p + q, n)),
            starts,
            logit_products(p, blocks),
            q,
            plain(row_weights),
            plain(group_weights),
        )
        self.back_x, self.back_z = np.zeros((p, p)), np.zeros((q, q))
        fill_columns(x, z, y, blocks, self._rows, self.back_x, self.back_z)

    def maximum(self) -> QuadratureOptimum:
        found = fit_batch(*self._arrays, self._n_quad, (self._rows.group_weights, self._rows.row_weights))
        code = int(found.status[0])
        if code > status.BOUNDARY:
            raise NoEstimate(code)
        bread = plain(np.linalg.inv(found.information[0]))
        return QuadratureOptimum(code, float(found.llf[0]), found.theta[0], bread, int(found.points[0]))

    def loglik(self, theta: Floats, points: int) -> float:
        return self._evaluate(theta, points)[0]

    def scores(self, optimum: QuadratureOptimum) -> Floats:
        return self._evaluate(optimum.theta, optimum.points)[1].scores

    def modes(self, optimum: QuadratureOptimum) -> Floats:
        return self._evaluate(optimum.theta, 1)[1].modes[:, : self._rows.n_effects]

    def without(self, optimum: QuadratureOptimum, clusters: Integers) -> Floats:
        group_weights = np.tile(self._rows.group_weights, (len(clusters), 1))
        group_weights[np.arange(len(clusters)), clusters] = 0.0
        # Each refit starts one Newton step from the full fit, which costs no evaluation of its own.
        information = plain(np.linalg.inv(optimum.bread)) * (1 - 1 / group_weights.shape[1])
        steps = np.linalg.solve(information, -self.scores(optimum)[clusters].T).T
        steps /= np.maximum(np.abs(steps).max(axis=1, keepdims=True) / _LONGEST_FIRST_STEP, 1.0)
        theta = self._refit(group_weights, optimum.points, (optimum.theta + steps, information))
        far = ~(np.abs(theta - optimum.theta).max(axis=1) < NEAR)
        if far.any():  # these may need more points, or be separated, which only a fit from the start shows
            theta[far] = self._refit(group_weights[far], self._n_quad, None)
        return theta

    def reweighted(self, optimum: QuadratureOptimum, weights: Sequence[Weights]) -> Floats:
        information, influence = plain(np.linalg.inv(optimum.bread)), self.scores(optimum) @ optimum.bread
        groups, rows = map(np.array, zip(*weights, strict=True))
        steps = (groups / self._rows.group_weights - 1) @ influence
        steps /= np.maximum(np.abs(steps).max(axis=1, keepdims=True) / _LONGEST_FIRST_STEP, 1.0)
        fits = fit_batch(*self._arrays, optimum.points, (groups, rows), (optimum.theta + steps, information))
        near = (fits.status <= status.BOUNDARY) & (np.abs(fits.theta - optimum.theta).max(axis=1) < NEAR)
        return np.where(near[:, None], fits.theta, np.nan)

    def gradient(self, points: int) -> Gradient:
        def at(theta: Floats) -> tuple[float, Floats]:
            llf, out = self._evaluate(theta, points)
            return llf, out.gradient

        return at

    def _refit(self, group_weights: Floats, n_quad: int | None, near: tuple[Floats, Floats] | None) -> Floats:
        found = fit_batch(*self._arrays, n_quad, (group_weights, self._rows.row_weights), near)
        return np.where(found.status[:, None] <= status.BOUNDARY, found.theta, np.nan)

    def _evaluate(self, theta: Floats, points: int) -> tuple[float, Evaluation]:
        evaluated()
        groups, k = len(self._rows.group_weights), len(theta)
        out = Evaluation(np.zeros((groups, WIDTH)), np.zeros((groups, k)), np.zeros(k), np.zeros((k, k)))
        rule = hermite.rule(self._rows.n_effects, points)
        return evaluate(plain(theta), self._rows, rule, 1e-10, False, out), out
