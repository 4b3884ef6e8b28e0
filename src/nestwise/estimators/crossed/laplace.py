"""The deviance of any family by Laplace's approximation, with its exact gradient.

The symbols are those of `reference`. A position is the coefficients, the free form of the family's own
parameters, and the entries of the root.

With l the rows' log densities as functions of eta = X beta + U u, and u at its mode, the log-likelihood is

    L = sum(l) - u'u / 2 - log det H / 2,    H = U'WU + I,    W = -l''.                      (1)

The mode solves U' l' = u.                                                                   (2)

The first two terms of (1) are stationary in u, but the determinant is not, so the gradient must follow the
mode as it moves. `LaplacePoint._rows` does that with one solve, for all parameters at once.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nestwise.estimators.crossed.cholesky import Precision
from nestwise.estimators.crossed.covariance import Roots
from nestwise.estimators.crossed.layout import Layout, sum_by
from nestwise.estimators.families import Derivatives, Family
from nestwise.numerics.arrays import Floats, Integers
from nestwise.progress import evaluated

EXACT = 2e-10  # the largest change in a linear predictor that Newton's next step would make
MOST_STEPS = 60


@dataclass(frozen=True, eq=False)
class LaplaceSurface:
    """The deviance for the columns `z` (q, rows) and `x` (p, rows), with `y` and `offset` (rows,).

    `weights` (rows,) are the rows' overall sampling weights, which multiply their log densities.
    """

    layout: Layout
    roots: Roots
    z: Floats
    x: Floats
    y: Floats
    offset: Floats
    family: Family
    weights: Floats | None = None

    def weighted(self, terms: Floats) -> Floats:
        """Return `terms` (..., rows) of the log densities, times any weights."""
        return terms if self.weights is None else terms * self.weights

    def at(self, position: Floats, near: "LaplacePoint | None" = None) -> "LaplacePoint":
        """Evaluate the deviance. The search for the modes starts from the linear predictor of `near`."""
        evaluated()
        with np.errstate(over="ignore", invalid="ignore"):
            return LaplacePoint(self, position, near)


class _Trial(NamedTuple):
    """Some effects u, with the linear predictor, l to its third derivative (4, rows), and u'u - 2 sum(l)."""

    modes: Floats
    eta: Floats
    terms: Floats
    penalised: float


class RowDerivatives(NamedTuple):
    """Each row's part in the derivative of equation (1), with the modes' own movement counted in."""

    by_eta: Floats  # (rows,): by the fixed part of the linear predictor
    by_own: Floats  # (own, rows): by the family's own parameters
    by_loadings: Floats  # (q, rows): by the row's entries of U
    of_determinant: Floats  # (q, rows): the part of `by_loadings` that comes from U's place in H


class LaplacePoint:
    """The deviance at one position, and what follows from it.

    Attributes
    ----------
    modes, eta : (effects,) and (rows,)
        The conditional modes of the spherical effects u, and the linear predictor there.
    first : (rows,)
        The log densities' derivatives by eta.
    precision : Precision
        H at the modes.
    """

    variance = 1.0  # of which the root's square is a multiple, as in a linear model
    modes: Floats
    eta: Floats
    precision: Precision
    first: Floats
    _penalised: float  # the deviance without constants and determinant

    def __init__(self, surface: LaplaceSurface, position: Floats, near: "LaplacePoint | None") -> None:
        p, k = len(surface.x), len(surface.roots)
        self.surface, self.position, self.root = surface, position, surface.roots.matrix(position[-k:])
        self.own, self._own_slopes = surface.family.natural(position[p:-k])
        self._find_modes(position[:p] @ surface.x + surface.offset, near)
        constant = surface.weighted(surface.family.constant(surface.y, self.own)[0]).sum()
        self.deviance = self._penalised - 2 * constant + self.precision.logdet

    def _find_modes(self, fixed: Floats, near: "LaplacePoint | None") -> None:
        """Solve equation (2) by Newton's method with halved steps. Every log density is concave."""
        layout, u = self.surface.layout, self.root @ self.surface.z
        trial, last_size = self._first_trial(fixed, u, near), np.inf
        for _ in range(MOST_STEPS):
            self._penalised, self.eta = trial.penalised, trial.eta
            self.precision = Precision(layout, u, -trial.terms[2])
            step = self.precision.solve(layout.collect(u, trial.terms[1]) - trial.modes)
            change = layout.spread(u, step)
            size = np.abs(change).max()
            only_rounding_is_left = last_size / 2 < size < 1e-6
            if size < EXACT or only_rounding_is_left:
                self.modes, self.first = trial.modes + step, trial.terms[1] + trial.terms[2] * change
                return
            trial, last_size = self._halved(fixed, u, trial, step), size
        raise np.linalg.LinAlgError("The conditional modes were not found.")

    def _trial(self, fixed: Floats, u: Floats, modes: Floats) -> _Trial:
        surface = self.surface
        eta = fixed + surface.layout.spread(u, modes)
        terms = surface.weighted(surface.family.eta_derivatives(surface.y, eta, self.own))
        return _Trial(modes, eta, terms, float(np.fmin(modes @ modes - 2 * terms[0].sum(), np.inf)))

    def _first_trial(self, fixed: Floats, u: Floats, near: "LaplacePoint | None") -> _Trial:
        """Start from zero, or from what the modes of a point `near` by suggest."""
        layout = self.surface.layout
        if near is None:
            return self._trial(fixed, u, np.zeros(layout.size))
        if np.abs(near.position - self.position).max() < 1e-4:  # the old factor will do for one step
            slopes = self._trial(fixed, u, near.modes).terms[1]
            step = near.precision.solve(layout.collect(u, slopes) - near.modes)
            return self._trial(fixed, u, near.modes + step)
        weights = np.asarray(near.precision.weights)  # solve (2) with l' linearised at the old eta
        z_residuals = layout.collect(u, weights * (near.eta - fixed) + near.first)
        guess = self._trial(fixed, u, Precision(layout, u, weights).solve(z_residuals))
        zero = self._trial(fixed, u, np.zeros(layout.size))
        return guess if guess.penalised <= zero.penalised else zero

    def _halved(self, fixed: Floats, u: Floats, start: _Trial, step: Floats) -> _Trial:
        """Return the first trial along `step` that is no worse than the `start`."""
        for share in 0.5 ** np.arange(30):
            trial = self._trial(fixed, u, start.modes + share * step)
            if trial.penalised <= start.penalised + 1e-9 * abs(start.penalised):
                return trial
        raise np.linalg.LinAlgError("The conditional modes were not found.")

    @cached_property
    def _terms(self) -> Derivatives:
        surface = self.surface
        terms = surface.family.derivatives(surface.y, self.eta, self.own)
        return Derivatives._make(surface.weighted(term) for term in terms)

    @cached_property
    def _rows(self) -> RowDerivatives:
        """Differentiate equation (1), row by row. U_i is row i of U."""
        layout, precision, terms = self.surface.layout, self.precision, self._terms
        # d log det H = sum of v_i dW_i + 2 W_i dU_i inv(H) U_i', with v_i = U_i inv(H) U_i'.
        solved = precision.inverse_times_rows()
        variance = (solved * precision.u).sum(axis=0)
        of_determinant = solved * terms.d2
        # W = -l'' follows eta, so the determinant adds v l''' / 2 to the derivative of L by eta.
        through_curvature = variance * terms.d3 / 2
        # That is also L's only slope in u: U' through_curvature. By (2), the mode moves by inv(H) times
        # the change of U' l' at a fixed u. So L gains adjoint' d(U' l').
        adjoint = precision.solve(layout.collect(precision.u, through_curvature))
        through_modes = layout.spread(precision.u, adjoint)
        by_eta = self.first + through_curvature + terms.d2 * through_modes
        # An own parameter changes l itself, l' in (2), and l'' in H.
        by_own = terms.by_own[0] + through_modes * terms.by_own[1] + variance / 2 * terms.by_own[2]
        # U changes eta by dU u, stands beside l' in (2), and stands in H.
        by_loadings = by_eta * self.modes[layout.place] + self.first * adjoint[layout.place] + of_determinant
        return RowDerivatives(by_eta, by_own, by_loadings, of_determinant)

    @cached_property
    def _by_root(self) -> Floats:
        """The derivative (q, q) of the deviance, -2 L, by all entries of the root. U is root @ z."""
        levels = self.surface.layout.levels
        same_grouping = levels[:, None] == levels
        return np.where(same_grouping, -2 * self.surface.z @ self._rows.by_loadings.T, 0.0)

    @cached_property
    def gradient(self) -> Floats:
        """The derivative of the deviance by the position."""
        by_coefficients = self.surface.x @ self._rows.by_eta
        by_free = self._rows.by_own.sum(axis=1) @ self._own_slopes
        return np.concatenate([-2 * by_coefficients, -2 * by_free, self.surface.roots.chain(self._by_root)])

    @property
    def observed_over_expected(self) -> Floats:
        """For each column, its squared predicted effects over their expectation."""
        expected = -(self.precision.u * self._rows.of_determinant).sum(axis=1)
        return 1 - np.diag(self.root @ self._by_root) / np.maximum(2 * expected, 1e-300)

    def curvature(self) -> Floats:
        """Return the average information of the linear model that matches this one at the modes.

        In that model a change dG of the effects' covariance acts like the predictor Z dG Z' l' (Gilmour,
        Thompson and Cullis 1995). All parameters are then treated as coefficients, and u is profiled out.
        """
        surface, layout, roots, terms = self.surface, self.surface.layout, self.surface.roots, self._terms
        p, k, size = len(surface.x), len(roots), len(self.position)
        own, rest = slice(p, -k), np.r_[:p, size - k : size]
        z_residuals = layout.collect(surface.z, self.first)
        shifts = np.array([layout.mix(change, z_residuals) for change in roots.changes(self.root)])
        columns = np.vstack([surface.x, layout.spread(surface.z, shifts)])
        # How each parameter moves l', and so minus the second derivatives of sum(l) at a fixed u.
        moved = np.vstack([columns[:p] * terms.d2, terms.by_own[1], columns[p:] * terms.d2])
        information = np.empty((size, size))
        information[rest] = -columns @ moved.T
        information[own, rest] = information[rest, own].T
        weights = surface.weighted(np.ones(len(self.eta)))
        information[own, own] = -surface.family.own_hessian(surface.y, self.eta, self.own, weights)
        # Profile out u: subtract (U' moved)' inv(H) (U' moved).
        sums = layout.collect(self.precision.u, moved)
        information -= sums @ self.precision.solve(sums).T
        # Pass to the free form of the own parameters. Both it and the root bend, which adds to the Hessian.
        information[own] = self._own_slopes.T @ information[own]
        information[:, own] = information[:, own] @ self._own_slopes
        by_own, free = self._rows.by_own.sum(axis=1), self.position[own]
        for j, step in enumerate(1e-6 * np.eye(len(free))):
            bending = (surface.family.natural(free + step)[1] - self._own_slopes) / 1e-6
            information[own, p + j] -= by_own @ bending
        information[-k:, -k:] += roots.hessian_of_squaring(self._by_root, self.root) / 2
        return information + information.T  # the deviance has twice the curvature of L

    def scores(self, clusters: Integers, count: int) -> Floats:
        """Return the derivatives (position, count) of the log-likelihoods of the rows' `clusters`."""
        surface, rows = self.surface, self._rows
        by_row = [
            surface.x * rows.by_eta,
            self._own_slopes.T @ rows.by_own,
            surface.roots.chain_rows(surface.z, rows.by_loadings),
        ]
        return sum_by(clusters, np.vstack(by_row), count)
