"""Profile-likelihood intervals for any function of a model's parameters.

Such an interval is the range of the function over the parameters whose deviance is within a chi-square
quantile of the least. So each end is one constrained search (Venzon and Moolgavkar 1988), not a curve of
refits. The search moves the symmetric root of each covariance matrix, for which every value is allowed.

Where a model gives its `Tangent`, the chain rule takes that score to the search's coordinates. Along the
others, and where the model's coordinates are singular, the likelihood is differenced.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy  # which loads optimize only if it is used
from scipy import special

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.symmetric import matrix_function, square_root

Function = Callable[[Floats], float]  # of all parameters
_STEP = 1e-3  # of the numerical derivatives, in standard errors
_ATTEMPTS = 8
_FEW = 4  # entries of roots, up to which their curvature costs less from values than from scores
_FAR = 1e6  # the deviance of parameters that are impossible
_STRETCH = 30.0  # the longest move in a model's coordinates, for one standard error, that is not singular


class Tangent(NamedTuple):
    """A log-likelihood, with its `score` (r,) and the parameters' `jacobian` (k, r) in any r coordinates."""

    llf: float
    score: Floats
    jacobian: Floats

    def along(self, directions: Floats) -> Floats:
        """Return the derivative along each column of `directions` (k, n); NaN where no move leads there."""
        sizes = np.abs(np.hstack([self.jacobian, directions])).max(axis=1, keepdims=True).clip(1e-300)
        jacobian, wanted = self.jacobian / sizes, directions / sizes
        moves = np.linalg.lstsq(jacobian, wanted, rcond=1e-9)[0]
        reached = np.abs(jacobian @ moves - wanted).max(axis=0) <= 1e-6 * np.abs(wanted).max(axis=0)
        return np.where(reached & (np.abs(moves).max(axis=0) < _STRETCH), self.score @ moves, np.nan)


Tangents = Callable[[Floats], Tangent]  # at any parameters


class Region:
    """The parameters that a likelihood-ratio test at the level `alpha` does not reject.

    Parameters
    ----------
    values, cov : (k,) and (k, k)
        The maximum of `loglik`, and a covariance that sets the scale of the search.
    blocks
        The positions (q, q) of each covariance matrix among the parameters, and the mean products of the
        columns that its effects multiply, if they have any.
    free
        The positions of the others that may move.
    tangents
        The same function as `loglik` with its derivatives, if the model has them.
    """

    def __init__(
        self,
        loglik: Function,
        values: Floats,
        cov: Floats,
        blocks: Sequence[tuple[Integers, Floats | None]],
        free: Integers,
        alpha: float,
        tangents: Tangents | None = None,
    ) -> None:
        self._loglik, self._values, self._free, self._tangents = loglik, values, free, tangents
        self._best, self._radius = loglik(values), -special.ndtri(alpha / 2)
        errors = np.sqrt(np.nan_to_num(cov.diagonal()).clip(0))
        sd = np.where(errors > 0, errors, 1.0)[free]
        self._spread = sd[:, None] * square_root(np.nan_to_num(cov[np.ix_(free, free)]) / np.outer(sd, sd))
        self._blocks, inward = [], []
        roots: list[float] = []
        for at, moments in blocks:
            basis, shares = self._principal_axes(at, moments, errors)
            rows, columns = np.tril_indices(len(at))
            entries = np.empty_like(at)
            entries[rows, columns] = entries[columns, rows] = len(roots) + np.arange(len(rows))
            self._blocks.append((at, entries, basis))
            roots += list(np.diag(np.sqrt(shares))[rows, columns])
            inward += list(rows == columns)
        self._roots, self._axes = np.array(roots), np.eye(len(roots))
        self._axes = np.diag([_unit_step(self._along(axis), 0.2) for axis in self._axes])
        off_boundary = 0.3 * self._axes.diagonal() * inward
        self._axes = self._axes @ matrix_function(self._curvature(), lambda v: v.clip(1e-2) ** -0.5)
        self._inside = np.append(np.linalg.solve(self._axes, off_boundary), np.zeros(len(free)))
        self._ends: list[tuple[Floats, Floats]] = []  # points on or in the surface, and the way out
        self._known = [values, *(edge for edge in self._edges() if self._deviance(edge) <= self._radius**2)]

    def interval(self, function: Function, limits: tuple[float, float]) -> tuple[float, float]:
        """Return the ends for a `function` that never passes `limits`. One that was not found is NaN."""
        lower = -self._highest(lambda values: -function(values), -limits[0])
        return lower, self._highest(function, limits[1])

    def _highest(self, function: Function, limit: float) -> float:
        """Search until the gradient points straight out, two searches agree, or the limit is reached."""

        def height(point: Floats) -> float:
            return function(self._at(point))

        def climb(point: Floats, step: float = _STEP) -> Floats:
            """Return the gradient of `height`."""
            moved = self._at(point + step * np.eye(len(point)))
            return (np.array([function(values) for values in moved]) - height(point)) / step

        @lru_cache(maxsize=64)
        def measured(point: bytes) -> tuple[float, Tangent | None]:
            return self._measured(np.frombuffer(point))

        def slack(point: Floats) -> float:
            """Return the log-likelihood that is left to lose: 0 on the region's surface."""
            return (self._radius**2 - measured(point.tobytes())[0]) / 2

        def score(point: Floats) -> Floats:
            """Return the gradient of `slack`."""
            return self._score(point, *measured(point.tobytes()))

        slope = climb(self._inside)
        unit, known = np.linalg.norm(slope), np.nanmax([function(values) for values in self._known])
        estimate = function(self._values)
        if limit - known <= 1e-4 * unit:
            return limit
        for point, out in self._ends:  # as for the ICC of a model with one variance
            if height(point) == known and _parallel(climb(point), out, 2e-4) and slack(point) < 1e-2:
                return known
        point, previous = self._inside / 2 + self._radius * slope / unit, np.nan
        within = {"type": "ineq", "fun": slack, "jac": score}
        for attempt in range(_ATTEMPTS):
            for _ in range(3):  # start near the region's surface
                radii = np.sqrt(max(1 - 2 * slack(point) / self._radius**2, 0.1))
                if radii >= 1.2 or (radii <= 0.7 and attempt == 0):
                    point = point / radii
            steepness = float(np.linalg.norm(climb(point)))
            factor = self._radius / max(steepness, 0.1 ** (attempt + 1) * unit)
            box = 3 * max(np.abs(point).max(), self._radius)
            point = scipy.optimize.minimize(
                lambda point, factor, origin: factor * (origin - height(point)),
                point,
                (factor, height(point)),
                "SLSQP",
                lambda point, factor, _: -factor * climb(point, 1e-6),
                bounds=scipy.optimize.Bounds(-box, box),
                constraints=within,
                options={"ftol": 2e-4, "maxiter": 40},
            ).x
            end, left = height(point), slack(point)
            if left > -1e-2 and end >= known - 1e-2 * max(unit, (known - estimate) / self._radius):
                self._known.append(self._at(point))
                out = -score(point)
                self._ends.append((point, out))
                if limit - end < 1e-3 * unit or (left > 1e-2 and limit - end < 1e-2 * unit):
                    return limit
                points_out = left < 1e-2 and _parallel(climb(point), out)
                if points_out or abs(end - previous) < 1e-3 * unit:
                    return max(end, known)
                previous, known = end, max(end, known)
            elif attempt == 0 and self._ends:
                point = max((end for end, _ in self._ends), key=height)
            else:
                jitter = np.random.default_rng(attempt).normal(0, 0.3, len(point))
                point = self._inside / 2 + jitter + slope / unit
        return np.nan

    def _edges(self) -> Iterator[Floats]:
        """Yield the estimates with each variance at zero, and with each lone correlation at 1 and -1."""
        for at, *_ in self._blocks:
            for own in at:
                yield np.where(np.isin(np.arange(len(self._values)), own), 0.0, self._values)
            if len(at) == 2:
                for sign in (-1, 1):
                    edge = self._values.copy()
                    edge[at[0, 1]] = sign * np.sqrt(edge[at.diagonal()].prod())
                    yield edge

    def _at(self, point: Floats) -> Floats:
        """Return the parameters (..., k) at a `point` (..., n), in standard errors from the maximum."""
        values, count = np.empty((*point.shape[:-1], len(self._values))), len(self._roots)
        values[...] = self._values
        roots = self._roots + point[..., :count] @ self._axes.T
        for at, entries, basis in self._blocks:
            root = basis @ roots[..., entries]
            values[..., at] = root @ root.mT
        if point.shape[-1] > count:
            values[..., self._free] += point[..., count:] @ self._spread.T
        return values

    def _measured(self, point: Floats) -> tuple[float, Tangent | None]:
        """Return the deviance at a `point`, and the model's tangent if it has one there."""
        values = self._at(point)
        if self._tangents is not None:
            with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
                tangent = self._tangents(values)
                deviance = 2 * (self._best - tangent.llf)
                if abs(deviance) < _FAR and np.isfinite(tangent.jacobian @ tangent.score).all():
                    return deviance, tangent
        return self._deviance(values), None

    def _score(self, point: Floats, deviance: float, tangent: Tangent | None) -> Floats:
        """Return the log-likelihood's gradient at a `point`, from what was `_measured` there."""
        steps, score = np.eye(len(point)), np.full(len(point), np.nan)
        if tangent is not None:  # `_at` is quadratic, so its central differences are exact
            score = tangent.along(np.nan_to_num(self._at(point + steps) - self._at(point - steps)).T / 2)
        lacking = np.flatnonzero(np.isnan(score))
        if len(lacking):
            here = deviance if tangent is None else self._deviance(self._at(point))
            moved = [self._deviance(values) for values in self._at(point + _STEP * steps[lacking])]
            score[lacking] = (here - np.array(moved)) / (2 * _STEP)
        return score

    def _deviance(self, values: Floats) -> float:
        try:
            with np.errstate(all="ignore"):
                deviance = 2 * (self._best - self._loglik(values))
        except np.linalg.LinAlgError:
            return _FAR
        return deviance if abs(deviance) < _FAR else _FAR

    def _along(self, axis: Floats) -> Callable[[float], float]:
        return lambda step: self._deviance(self._at(step * axis))

    def _principal_axes(self, at: Integers, moments: Floats | None, errors: Floats) -> tuple[Floats, Floats]:
        """Write the covariance matrix `at` as B diag(shares) B', with shares near 1 unless they may be 0."""
        cov = self._values[at]
        if len(at) == 1 and cov[0, 0] > errors[at[0, 0]]:
            return np.sqrt(cov), np.ones(1)
        if moments is None:
            moments = np.diag(1 / (cov.diagonal() + [self._noticeable(at, axis) for axis in np.eye(len(at))]))
        root = np.linalg.cholesky(moments)
        sizes, axes = np.linalg.eigh(root.T @ cov @ root)
        sizes, axes = sizes.clip(0), np.linalg.solve(root.T, axes)
        scales = sizes + [self._noticeable(at, axis) for axis in axes.T]
        return axes * np.sqrt(scales), sizes / scales

    def _noticeable(self, at: Integers, axis: Floats) -> float:
        """Return a further variance along an `axis` of the matrix `at` that the data can just tell."""
        change = np.zeros(len(self._values))
        change[at] = np.outer(axis, axis)
        return _unit_step(lambda sd: self._deviance(self._values + change * sd**2), 1.0) ** 2

    def _curvature(self) -> Floats:
        """Return half the deviance's Hessian by the roots, from differences over half a standard error."""
        steps = np.eye(len(self._roots)) / 2

        def rise(step: Floats) -> float:
            return 2 * (self._deviance(self._at(step)) + self._deviance(self._at(-step)))

        def score(step: Floats) -> Floats:
            return self._score(step, *self._measured(step))

        if self._tangents is not None and len(steps) > _FEW:
            halves = np.array([score(-step) - score(step) for step in steps]) / 2
            curvature = halves + halves.T
        else:
            curvature = np.diag([rise(step) for step in steps])
            for i, j in combinations(range(len(steps)), 2):
                curvature[i, j] = (rise(steps[i] + steps[j]) - curvature[i, i] - curvature[j, j]) / 2
                curvature[j, i] = curvature[i, j]
        return curvature if np.abs(curvature).max() < 100 else np.eye(len(steps))


def _unit_step(deviance: Callable[[float], float], step: float) -> float:
    """Return a step at which the deviance is about 1."""
    for _ in range(30):
        if 0.5 < (found := abs(deviance(step))) < 2:
            break
        step *= np.clip(max(found, 1e-12) ** -0.4, 0.1, 10)
    return step


def _parallel(a: Floats, b: Floats, tolerance: float = 5e-3) -> bool:
    return bool(a @ b > (1 - tolerance) * np.linalg.norm(a) * np.linalg.norm(b))
