"""A quasi-Newton search on a nested likelihood, with more quadrature points until it settles.

The information comes from differences of the exact gradient. Between those it is updated by BFGS.

This search stays apart from `numerics.ascent`, which takes about half as long again here. It learns the
information on the cheap Laplace approximation, and keeps it from rule to rule and for the jackknife's refits.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from nestwise.estimators.quadrature.general.likelihood import NestedLikelihood
from nestwise.numerics.arrays import Floats

SETTLED = 0.005  # the most that more points may move the estimates (in standard errors) or the log-likelihood
_CLOSE = 3e-4  # standard errors from the maximum, before the last Newton step
_SURE = 1e-4  # a last step so short that its outcome is known
_SMALL_ROOT = 0.05  # a standard deviation that is set to zero if the likelihood loses no more than `_NO_LOSS`
_NO_LOSS = 1e-6
_INSIDE = 0.1  # a standard deviation from which a search can leave zero
_LARGEST_ROOT = 50.0


@dataclass
class QuasiNewton:
    """The state of a search: `llf` and `gradient` belong to `theta` and to the rule with so many `points`.

    `axes` (k, k) are directions one standard error long, so that ``axes @ axes.T`` is the inverse
    information.
    """

    likelihood: NestedLikelihood
    theta: Floats
    points: int
    axes: Floats
    llf: float
    gradient: Floats

    @classmethod
    def start(cls, likelihood: NestedLikelihood, theta: Floats, points: int, axes: Floats) -> Self:
        """Begin at `theta`."""
        return cls(likelihood, theta, points, axes, *likelihood.evaluate(theta, points))

    def use_rule(self, points: int) -> None:
        """Go on with so many `points`."""
        self.points = points
        self.llf, self.gradient = self.likelihood.evaluate(self.theta, points)

    @property
    def newton_step(self) -> Floats:
        """The inverse information times the gradient."""
        return self.axes @ (self.gradient @ self.axes)

    @property
    def distance(self) -> float:
        """The length of Newton's step, in standard errors."""
        return math.hypot(*self.gradient.dot(self.axes).tolist())

    def measure(self) -> Floats | None:
        """Renew `axes` from differences along them. Returns a direction of upward curvature, if any."""
        widths = np.minimum(1e-4, 1e-5 / np.abs(self.axes).max(axis=0))
        neighbours = self.theta + (self.axes * widths).T
        gradients = np.array([self.likelihood.evaluate(theta, self.points)[1] for theta in neighbours])
        information = (self.gradient - gradients) @ self.axes / widths[:, None]
        information[~np.isfinite(information)] = 0.0
        values, vectors = np.linalg.eigh((information + information.T) / 2)
        directions = self.axes @ vectors
        floor = 1e-8 * (directions**2).sum(axis=0)  # no standard error is above 10,000
        self.axes = directions / np.sqrt(np.maximum(np.abs(values), floor))
        return self.axes[:, 0] if values[0] < -floor[0] else None

    def ascend(self, tolerance: float, reach: float = _LARGEST_ROOT) -> bool:
        """Climb to within `tolerance` standard errors of a stationary point, unless S passes `reach`."""
        measured_for = 0  # the iteration that had, or will have, freshly measured axes
        for iteration in range(1, 150):
            slope = self.gradient.dot(self.axes)  # along the axes, where it is also Newton's step
            if slope.dot(slope) < tolerance**2:
                return True
            gradient_before = self.gradient
            length = self.advance(self.axes @ slope)
            stalled = length == 0 and measured_for == iteration
            if stalled or self._widest > reach:
                return False

            step = length * slope
            change = (gradient_before - self.gradient) @ self.axes
            curvature = float(step @ change)
            stale = iteration > measured_for + 10 + len(slope)
            if self._make_root_positive() or not curvature > 0 or stale:
                self.measure()
                measured_for = iteration + 1
            else:  # BFGS, on a factor of the inverse
                turn = step / np.sqrt(curvature * (step @ step)) - change / curvature
                self.axes = self.axes + (self.axes @ step)[:, None] * turn
        return False

    def advance(self, step: Floats) -> float:
        """Move by as much of `step` as raises the likelihood, and return that share."""
        length = 1 / max(1.0, 2 * _largest(step) / (1 + self._widest))
        rounding = 1e-12 * abs(self.llf) + 1e-9
        for _ in range(15):
            if self._accept(self.theta + length * step, rounding):
                return length
            length /= 3
        return 0.0

    def finish(self) -> bool:
        """Climb to a maximum, and leave `axes` measured there."""
        for _ in range(8):
            if not self.ascend(_CLOSE):
                return False
            upward = self.measure()
            if upward is not None:  # a saddle, such as a variance of zero that should grow
                before = self.llf
                self.advance(upward * np.copysign(0.5, self.gradient @ upward))
                if self.llf > before + _NO_LOSS:
                    continue
            if self.distance < 3 * _CLOSE:
                step = self.newton_step
                if _largest(step) > _SURE:
                    self.advance(step)
                else:
                    self.llf += self.distance**2 / 2
                    self.theta = self.theta + step
                    self.gradient = np.zeros(len(step))
                return True
        return False

    def snap_to_boundary(self) -> bool:
        """Set S's eigenvalues and the dispersion to zero where they nearly are; tell if any was."""
        snapped = False
        for zeros in range(1, self.likelihood.z.shape[1] + 1):
            values, vectors = self._spectrum()
            smallest = np.argsort(np.abs(values))[:zeros]
            if abs(values[smallest[-1]]) >= _SMALL_ROOT:
                break
            values[smallest] = 0.0
            if not self._accept(self._with_spectrum(values, vectors), _NO_LOSS):
                break
            snapped = True
        if self._dispersion_can_vanish and abs(self.theta[-1]) < _SMALL_ROOT:
            snapped |= self._accept(np.append(self.theta[:-1], 0.0), _NO_LOSS)
        return snapped

    def leave_boundary(self) -> bool:
        """Move away from the boundary, which no gradient would leave; tell if the search was on it."""
        values, vectors = self._spectrum()
        theta = self._with_spectrum(np.where(np.abs(values) < 1e-4, _INSIDE, values), vectors)
        if self._dispersion_can_vanish and theta[-1] == 0:
            theta[-1] = _INSIDE
        moved = _largest(theta - self.theta) > _INSIDE / 10
        return moved and self._accept(theta, np.inf)

    @property
    def _widest(self) -> float:
        return _largest(self.theta[self.likelihood.entries])

    @property
    def _dispersion_can_vanish(self) -> bool:
        return self.likelihood.family.without_dispersion is not None

    def _accept(self, theta: Floats, loss: float) -> bool:
        """Move to `theta`, unless that costs more than `loss`; tell whether it did."""
        modes = self.likelihood.modes.copy()
        llf, gradient = self.likelihood.evaluate(theta, self.points)
        if llf >= self.llf - loss and math.isfinite(llf + sum(gradient.tolist())):
            self.theta, self.llf, self.gradient = theta, llf, gradient
            return True
        self.likelihood.modes = modes  # from those of a wild step, they might not be found again
        return False

    def _make_root_positive(self) -> bool:
        """Make clearly negative eigenvalues of S positive, against false maxima where two of them cancel."""
        is_diagonal = len(self.likelihood.units) == self.likelihood.z.shape[1]
        if is_diagonal:
            return False
        values, vectors = self._spectrum()
        if values[0] > -0.3 * values[-1] - _SMALL_ROOT:
            return False
        self.theta = self._with_spectrum(np.abs(values), vectors)
        self.use_rule(self.points)
        return True

    def _spectrum(self) -> tuple[Floats, Floats]:
        """Return the eigenvalues and eigenvectors of S."""
        root = self.likelihood.root(self.theta)
        return (root[0], np.ones((1, 1))) if len(root) == 1 else np.linalg.eigh(root)

    def _with_spectrum(self, values: Floats, vectors: Floats) -> Floats:
        """Return `theta` with the S that has these eigenvalues and eigenvectors."""
        root, units = vectors * values @ vectors.T, self.likelihood.units
        theta = self.theta.copy()
        theta[self.likelihood.entries] = (units * root).sum(axis=(1, 2)) / units.sum(axis=(1, 2))
        return theta


def _largest(values: Floats) -> float:
    return max(map(abs, values.tolist()))  # for a few numbers, much faster than NumPy


def search(likelihood: NestedLikelihood, start: Floats, ladder: tuple[int, ...]) -> QuasiNewton | None:
    """Find the maximum under the only rule of `ladder`, or under the first that leaves it in place.

    Returns None if there is no maximum, or if even the last rule moves it.
    """
    state = QuasiNewton.start(likelihood, start, 1, np.eye(len(start)) * 0.1)
    if not np.isfinite(state.llf):
        return None
    state.measure()
    state.ascend(0.3, reach=2.0)  # the Laplace approximation is cheap, and gets near
    previous_llf = np.nan
    for points in ladder:
        state.use_rule(points)
        settled = state.distance < SETTLED and abs(state.llf - previous_llf) < SETTLED
        if settled or len(ladder) == 1:
            return state if state.finish() else None
        if points < ladder[-1]:
            # Few points cannot follow a wide distribution of effects: hand over before they mislead.
            arrived = state.ascend(SETTLED / 3, reach=0.5 * points)
            previous_llf = state.llf if arrived else np.nan
    return None
