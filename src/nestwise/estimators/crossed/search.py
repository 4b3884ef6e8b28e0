"""The search for the lowest deviance, for a linear model and for Laplace's approximation alike.

A position is the parameters that are not profiled out, which end with the entries of the effects' root.
Newton's steps use the average information, which costs a few solves, corrected by what the last steps
showed. The true Hessian comes from differences of the gradient: at the end, and wherever they are slow.

This search stays apart from `numerics.ascent` because a gradient costs a factorisation of all effects, and
the average information saves most of those that differences would need.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from nestwise.estimators.crossed.covariance import Roots
from nestwise.estimators.estimate import NoEstimate
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats

_SETTLED = 1e-9  # the fall in deviance that a step still promises
_STALLED = 1e-4  # the same, where rounding lets no step lower it
_CHEAP_STEPS, _TRUE_STEPS = 15, 60
_LONGEST = 2.0  # of a step, on the axes of the root
_DIFFERENCE = 2e-6
_FAR = 30.0  # the standard deviations from which one restart comes down
_HUGE = 1e5  # a standard deviation, on the residual's or the link's scale, past which rounding decides


class Point(Protocol):
    """A likelihood at one `position`. Only `deviance` need be ready: the search often asks for no more."""

    position: Floats
    deviance: float

    @property
    def gradient(self) -> Floats:
        """The derivative of the deviance."""

    @property
    def observed_over_expected(self) -> Floats:
        """For each column (q,), its squared predicted effects over their expectation: 1 at a maximum."""

    def curvature(self) -> Floats:
        """Return an approximation to the Hessian of the deviance."""


class Deviance(Protocol):
    """A deviance to minimise."""

    @property
    def roots(self) -> Roots:
        """The form of the root."""

    def at(self, position: Floats, near: Any) -> Point:
        """Evaluate it, perhaps with the help of a point `near` by, or raise `LinAlgError`."""


@dataclass(frozen=True)
class Optimum:
    """Where a search ended, and the Hessian of the deviance there, along the columns of `axes`.

    It is `endless` if the deviance has levelled off while the root still grows.
    """

    status: int
    point: Any
    axes: Floats
    hessian: Floats
    endless: bool = False

    def covariance(self) -> Floats:
        """Return the inverse observed information of the position. A root on the boundary stays there."""
        return 2 * self.axes @ np.linalg.inv(self.hessian) @ self.axes.T


def maximise(surface: Deviance, start: Floats, doubtful: Callable[[Any], bool]) -> Optimum:
    """Return the highest maximum that is found, or raise `NoEstimate`.

    The search starts again elsewhere if it fails, or if its first maximum is `doubtful`.
    """
    first, _ = approach(surface, start)
    best = None if first is None else finish(surface, first)
    if best is None or best.status > status.BOUNDARY or doubtful(best.point):
        for other in _restarts(surface.roots, start if first is None else first.position):
            rival = _deviance_to_beat(best)
            point, _ = approach(surface, other, rival)
            if point is not None and point.deviance < rival - 1e-6:
                best = finish(surface, point)
    if best is None:
        raise NoEstimate(status.NOT_CONVERGED)
    return best


def approach(
    surface: Deviance, start: Floats, rival: float = np.inf, near: Point | None = None
) -> tuple[Point | None, bool]:
    """Go towards the maximum next to `start` without the true Hessian, and tell whether that settled.

    The point is None if `start` has no value. The search ends early if it will not beat the deviance `rival`.
    A point `near` the start, on a surface much like this one, shows that the variances need no rescaling.
    """
    if (point := _try(surface, start, near)) is None:
        return None, False
    if near is None and (rival == np.inf or start[-1] >= _FAR):  # other restarts must keep their variances
        point = _rescale_variances(surface, point)
    correction: Floats = np.zeros((len(start), len(start)))
    last = None
    for _ in range(_CHEAP_STEPS if rival == np.inf else 2 * _CHEAP_STEPS):
        axes, curvature = _axes(surface, point), point.curvature()
        if last is None:
            correction = np.zeros_like(correction)
        else:
            correction = _corrected(correction, point, curvature, *last)
        step, promise = _newton(axes.T @ (curvature + correction) @ axes, axes.T @ point.gradient)
        if promise < _SETTLED or (promise < 0.02 and point.deviance > rival + promise / 2):
            return point, True
        if (new := _descend(surface, point, axes, step, promise)) is None:
            break
        last = (point.position, point.gradient, curvature) if promise < 4 else None
        point = new
    return point, False


def finish(surface: Deviance, point: Point) -> Optimum:
    """Take Newton's steps with the true Hessian until they promise nothing."""
    k = len(surface.roots)
    for _ in range(_TRUE_STEPS):
        axes, root = _axes(surface, point), point.position[-k:]
        if (hessian := _hessian(surface, point, axes)) is None:
            break
        slope = axes.T @ point.gradient
        values, vectors = np.linalg.eigh(hessian)
        step, promise = _newton(hessian, slope)
        if promise < _STALLED and values[0] > 0 and np.abs(root).max() > 30:
            further = _try(surface, np.append(point.position[:-k], 2 * root), point)
            if further is not None and abs(further.deviance - point.deviance) < 10 * _STALLED:
                return Optimum(status.BOUNDARY, point, axes, hessian, endless=True)
        if values[0] < -1e-4:  # a saddle, such as a variance of zero that should grow
            step = step - np.copysign(0.5, slope @ vectors[:, 0]) * vectors[:, 0]
            promise += 1e-6
        if promise < _SETTLED or (new := _descend(surface, point, axes, step, promise)) is None:
            code = status.BOUNDARY if surface.roots.snap(root)[1] else status.CONVERGED
            settled = promise < _STALLED and values[0] > 0
            return Optimum(code if settled else status.NOT_CONVERGED, point, axes, hessian)
        point = new
    return Optimum(status.NOT_CONVERGED, point, axes, np.eye(len(axes)))


def _deviance_to_beat(best: Optimum | None) -> float:
    """Return the deviance that a restart must get below. A failed search gives way to an equal one."""
    if best is None:
        return np.inf
    return best.point.deviance + 1e-3 if best.status > status.BOUNDARY else best.point.deviance


def _restarts(roots: Roots, first: Floats) -> Iterator[Floats]:
    """Yield other starts than the position `first`: tiny and huge variances, then extreme correlations."""
    free, q = first[: -len(roots)], len(roots.units)
    for size in (0.3 * roots.units, np.full(q, _FAR)):
        yield np.append(free, roots.entries(np.diag(size)))
    rng = np.random.default_rng(0)
    for _ in range(min(2 * (len(roots) - q), 8)):
        direction = rng.normal(size=q)
        yield np.append(free, roots.entries(np.outer(direction, direction) + 0.02 * np.eye(q)))


def _try(surface: Deviance, position: Floats, near: Point | None) -> Point | None:
    """Evaluate at `position`, with its root made positive definite. Return None if there is no value."""
    k = len(surface.roots)
    if not np.isfinite(position).all() or np.abs(position[-k:]).max() > _HUGE:
        return None
    try:
        point = surface.at(np.append(position[:-k], surface.roots.settle(position[-k:])), near)
    except np.linalg.LinAlgError:
        return None
    return point if np.isfinite(point.deviance) else None


def _rescale_variances(surface: Deviance, point: Point) -> Point:
    """Bring each variance to its order of magnitude by Fellner and Schall's rule, which has no scale."""
    roots, k = surface.roots, len(surface.roots)
    for _ in range(6):
        factors = np.clip(np.nan_to_num(point.observed_over_expected, nan=1.0), 0.02, 1e4) ** 0.25
        root, free = roots.matrix(point.position[-k:]), point.position[:-k]
        off_zero = np.diag(root) > roots.units
        if (np.abs(np.log(factors[off_zero])) < 0.1).all() and factors.max() < 1.1:
            break
        if len(free):
            step = _newton(point.curvature()[:-k, :-k], point.gradient[:-k])[0]
            free = free + step / max(1.0, np.abs(step).max() / _LONGEST)
        new = _try(surface, np.append(free, roots.entries(root * np.outer(factors, factors))), point)
        if new is None or new.deviance > point.deviance:
            break
        point = new
    return point


def _axes(surface: Deviance, point: Point) -> Floats:
    """Return the directions (columns) in which the search measures its steps."""
    k = len(surface.roots)
    axes = np.eye(len(point.position))
    axes[-k:, -k:] = surface.roots.axes(point.position[-k:])
    return axes


def _newton(hessian: Floats, gradient: Floats) -> tuple[Floats, float]:
    """Return a step downhill, whatever the signs of the curvature, and the fall that it promises."""
    values, vectors = np.linalg.eigh(hessian)
    along = vectors.T @ gradient
    lengths = along / np.maximum(np.abs(values), np.abs(along) / _LONGEST + 1e-12)
    return -vectors @ lengths, float(along @ lengths) / 2


def _descend(surface: Deviance, point: Point, axes: Floats, step: Floats, promise: float) -> Point | None:
    """Return the first point with a lower deviance along `step`, shortened as need be."""
    rounding = 1e-14 * abs(point.deviance)
    for share in 0.4 ** np.arange(12 if promise > _STALLED else 3):
        new = _try(surface, point.position + share * axes @ step, point)
        if new is not None and new.deviance < point.deviance - 0.1 * share * promise + rounding:
            return new
    return None


def _corrected(
    correction: Floats, point: Point, curvature: Floats, position: Floats, gradient: Floats, earlier: Floats
) -> Floats:
    """Update what the curvature misses, so that it explains the last change of gradient (rank one)."""
    step, mean = point.position - position, (curvature + earlier) / 2
    missed = point.gradient - gradient - (mean + correction) @ step
    size = missed @ step
    if not abs(size) > 0.01 * np.linalg.norm(step) * np.linalg.norm(missed):
        return correction
    return correction + np.outer(missed, missed) / size


def _hessian(surface: Deviance, point: Point, axes: Floats) -> Floats | None:
    """Return the Hessian along `axes`, by differences of the gradient."""
    roots = surface.roots
    largest = np.abs(point.position[-len(roots) :]).max() / roots.units.min()
    step = np.clip(5e-8 * largest, _DIFFERENCE, 0.01)  # the gradient's rounding error grows as its square

    def gradients(step: float) -> Floats:
        return np.array([surface.at(point.position + step * axis, point).gradient for axis in axes.T])

    try:
        if step < 1e-5:
            change = gradients(step) - point.gradient
        else:  # a long step needs both sides
            change = (gradients(step) - gradients(-step)) / 2
    except np.linalg.LinAlgError:
        return None
    hessian = change @ axes / step
    return (hessian + hessian.T) / 2 if np.isfinite(hessian).all() else None
