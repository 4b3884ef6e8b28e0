"""Quadrature over the effects of the smallest groups, and Laplace's approximation over the others.

Laplace's approximation fails for a group of two or three binary outcomes. But given the other effects v, the
groups of one grouping are independent, so each one's effect t can be integrated out by itself. With xi the
linear predictor without t, and the other symbols of `laplace`,

    F(xi) = sum over the groups of log of the integral of exp(sum(l(xi + u t))) phi(t) dt,       (1)
    L = F - v'v / 2 - (log det H - sum over the groups of log h) / 2,    at the mode of v.       (2)

E is the mean over a group's t given its rows. H has W = -E l'', and h = 1 + sum(W u^2) is the group's own
entry of it. So the determinant is that of F's curvature in v, with Cov(l') put as if t were normal.

The mode solves U' E l' = v.                                                                     (3)

For any Q, a change of the linear predictor or of an own parameter changes E Q by E dQ + Cov(Q, sum(dl)).  (4)

A group's sampling weight multiplies its term of (1), and `Precision` has it in its determinant too.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from nestwise.estimators.crossed.cholesky import Precision
from nestwise.estimators.crossed.laplace import (
    EXACT,
    MOST_STEPS,
    LaplacePoint,
    LaplaceSurface,
    RowDerivatives,
)
from nestwise.estimators.crossed.layout import sum_by
from nestwise.estimators.families import Derivatives
from nestwise.numerics import hermite
from nestwise.numerics.arrays import Floats
from nestwise.progress import evaluated

_CENTRED = 1e-4  # the last step to a group's mode, in the linear predictor. The nodes need no more
_SURE = 1e-3  # a step of the other effects that is too short to overshoot


@dataclass(frozen=True, eq=False)
class SmallGroupsSurface(LaplaceSurface):
    """The deviance with so many `points` for the layout's first stage, whose groups have one effect each."""

    points: int = 8

    def at(self, position: Floats, near: LaplacePoint | None = None) -> "SmallGroupsPoint":
        evaluated()
        with np.errstate(over="ignore", invalid="ignore"):
            return SmallGroupsPoint(self, position, near)


class _Integrals(NamedTuple):
    """Equation (1) at some effects. The small groups' part of `modes` is the centre of their nodes."""

    modes: Floats  # (effects,)
    nodes: Floats  # (points, groups): t
    chances: Floats  # (points, groups): the nodes' probabilities, given the rows
    eta: Floats  # (points, rows)
    terms: Floats  # (4, points, rows): l to its third derivative
    penalised: float  # v'v - 2 F, without the constants


class SmallGroupsPoint(LaplacePoint):
    """The deviance (2) at one position. `first` and the weights of `precision` are means over t."""

    surface: SmallGroupsSurface
    _found: _Integrals

    def _find_modes(self, fixed: Floats, near: LaplacePoint | None) -> None:
        """Solve equation (3) by Newton's method with halved steps."""
        layout, u = self.surface.layout, self.root @ self.surface.z
        stage = layout.stages[0]
        self._own_effects, self._loading = stage.effects, u[layout.chained[0]]
        self._powers = np.ones(stage.count) if stage.powers is None else stage.powers
        self._other_loadings = u.copy()
        self._other_loadings[layout.chained[0]] = 0.0

        self._found = self._integrate(fixed, np.zeros(layout.size) if near is None else near.modes)
        last_size = np.inf
        for _ in range(MOST_STEPS):
            found = self._found
            self._by_row = found.chances.take(layout.first, axis=1)
            self.first = self._mean(found.terms[1])
            self._weights = -self._mean(found.terms[2])
            self.precision = Precision(layout, u, self._weights)
            step = self._solve(layout.collect(u, self.first) - found.modes, 1e-4)
            change = layout.spread(self._other_loadings, step)
            size = np.abs(change).max()
            if size < EXACT or last_size / 2 < size < 1e-6:  # the latter where only rounding is left
                self.modes, self.eta = found.modes + step, self._mean(found.eta)
                self.first = self.first + self._response(change)
                self._penalised = found.penalised - float(self._powers @ np.log(self._own_precision))
                return
            self._found, last_size = self._shortened(fixed, step, size), size
        raise np.linalg.LinAlgError("The conditional modes were not found.")

    def _shortened(self, fixed: Floats, step: Floats, size: float) -> _Integrals:
        """Return the first integrals along `step` that are no worse than the present ones."""
        for share in 0.5 ** np.arange(30):
            trial = self._integrate(fixed, self._found.modes + share * step)
            if share * size < _SURE or trial.penalised <= self._found.penalised:
                return trial
        raise np.linalg.LinAlgError("The conditional modes were not found.")

    def _integrate(self, fixed: Floats, modes: Floats) -> _Integrals:
        """Evaluate equation (1) by adaptive Gauss-Hermite quadrature."""
        surface, groups, powers = self.surface, self.surface.layout.first, self._powers
        xi = fixed + surface.layout.spread(self._other_loadings, modes)
        centres, curvature = self._centres(xi, modes[self._own_effects])
        log_weights, standard = hermite.product(1, surface.points).T[..., None]
        nodes = centres + standard * np.sqrt(powers / curvature)
        eta = xi + self._loading * nodes.take(groups, axis=1)
        terms = np.stack([self._log_densities(at_node) for at_node in eta], axis=1)
        logs = log_weights + (sum_by(groups, terms[0], len(powers)) - nodes**2 / 2) / powers
        highest = logs.max(axis=0)
        chances = np.exp(logs - highest)
        totals = chances.sum(axis=0)
        integrals = powers @ (highest + np.log(totals / np.sqrt(curvature)))
        modes = modes.copy()
        modes[self._own_effects] = 0.0
        penalised = float(np.fmin(modes @ modes - 2 * integrals, np.inf))
        modes[self._own_effects] = centres
        return _Integrals(modes, nodes, chances / totals, eta, np.nan_to_num(terms, copy=False), penalised)

    def _centres(self, xi: Floats, start: Floats) -> tuple[Floats, Floats]:
        """Return the mode of each group's t, and the curvature there. No step moves an eta by more than 1."""
        groups, u, t = self.surface.layout.first, self._loading, start
        reach = np.zeros(len(t))
        np.maximum.at(reach, groups, np.abs(u))
        is_last = False
        for _ in range(4 * MOST_STEPS):
            _, slopes, second, _ = self._log_densities(xi + u * t[groups])
            curvature = 1 - sum_by(groups, second * u**2, len(t))
            if is_last:
                break
            step = (np.bincount(groups, slopes * u) - t) / curvature
            sizes = np.abs(step) * reach
            t, is_last = t + step / np.maximum(sizes, 1.0), not sizes.max() > _CENTRED
        return t, curvature

    def _log_densities(self, eta: Floats) -> Floats:
        return self.surface.weighted(self.surface.family.eta_derivatives(self.surface.y, eta, self.own))

    def _mean(self, values: Floats) -> Floats:
        """Return E of `values` (..., points, rows)."""
        return np.einsum("...kn,kn->...n", values, self._by_row)

    def _deviation(self, values: Floats) -> Floats:
        """Sum `values` (points, rows) to each group's Q, and return what multiplies dl in (4), by row."""
        groups = self.surface.layout.first
        sums = sum_by(groups, values, len(self._powers))
        return ((sums - (sums * self._found.chances).sum(axis=0)) / self._powers).take(groups, axis=1)

    def _response(self, change: Floats) -> Floats:
        """Return how E l' changes with a `change` (rows,) of xi, by (4)."""
        slopes = self._found.terms[1]
        return self._mean(slopes * self._deviation(slopes * change)) - self._weights * change

    def _solve(self, right: Floats, tolerance: float) -> Floats:
        """Solve with the true curvature in v, by conjugate gradients on its approximation in H."""
        layout, others = self.surface.layout, np.ones(len(right))
        others[self._own_effects] = 0.0

        def curvature(v: Floats) -> Floats:
            response = self._response(layout.spread(self._other_loadings, v))
            return v - layout.collect(self._other_loadings, response)

        shape = len(right), len(right)
        rough = LinearOperator(shape, lambda v: others * self.precision.solve(v), dtype=float)
        true = LinearOperator(shape, curvature, dtype=float)
        return cg(true, others * right, rtol=tolerance, maxiter=MOST_STEPS, M=rough)[0]

    @property
    def _own_precision(self) -> Floats:
        """Each group's h."""
        return 1 + sum_by(self.surface.layout.first, self._weights * self._loading**2, len(self._powers))

    @cached_property
    def _by_own(self) -> Floats:
        """The derivatives (3, own, points, rows) of l, l' and l'' by the family's own parameters."""
        surface, eta = self.surface, self._found.eta
        if not len(self.own):
            return np.empty((3, 0, *eta.shape))
        each = [surface.family.derivatives(surface.y, at_node, self.own).by_own for at_node in eta]
        return np.nan_to_num(surface.weighted(np.stack(each, axis=2)), copy=False)

    @cached_property
    def _terms(self) -> Derivatives:
        return Derivatives._make([*self._mean(self._found.terms), self._mean(self._by_own)])

    @cached_property
    def _rows(self) -> RowDerivatives:
        """Differentiate equation (2), in the steps of `LaplacePoint._rows`."""
        layout, precision, (_, d1, d2, d3) = self.surface.layout, self.precision, self._found.terms
        solved = precision.inverse_times_rows()
        of_own_group = self._loading * (self._powers / self._own_precision)[layout.first]
        variance = (solved * precision.u).sum(axis=0) - self._loading * of_own_group
        # The determinant changes as the sum of variance E l'' / 2 does. That is L's only slope in v.
        of_curvature = self._deviation(variance / 2 * d2)
        through_curvature = self._mean(d1 * of_curvature + variance / 2 * d3)
        adjoint = self._solve(layout.collect(self._other_loadings, through_curvature), 1e-11)
        through_modes = layout.spread(self._other_loadings, adjoint)
        # So L changes as F + E Q does, with Q the sum of variance l'' / 2 + through_modes l'. Apply (4).
        factor = 1 + of_curvature + self._deviation(through_modes * d1)
        by_node = d1 * factor + through_modes * d2 + variance / 2 * d3
        own = self._by_own
        by_own = self._mean(own[0] * factor + through_modes * own[1] + variance / 2 * own[2])
        by_eta, of_determinant = self._mean(by_node), solved * self._terms.d2
        by_loadings = by_eta * self.modes[layout.place] + self.first * adjoint[layout.place]
        nodes = self._found.nodes.take(layout.first, axis=1)
        by_loadings[layout.chained[0]] = self._mean(by_node * nodes) - of_own_group * self._terms.d2
        return RowDerivatives(by_eta, by_own, by_loadings + of_determinant, of_determinant)
