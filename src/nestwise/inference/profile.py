"""Profile-likelihood intervals for any function of a model's parameters.

Such an interval is the range of the function over the parameters whose deviance is within a chi-square
quantile of the least. So each end is one constrained search (Venzon and Moolgavkar 1988), not a curve of
refits. The search moves the symmetric root of each covariance matrix, for which every value is allowed.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import combinations

import numpy as np
import scipy  # which loads optimize only if it is used
from scipy import special

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.symmetric import matrix_function, square_root

Function = Callable[[Floats], float]  # of all parameters
_STEP = 1e-3  # of the numerical derivatives, in standard errors
_ATTEMPTS = 8
_FAR = 1e6  # the deviance of parameters that are impossible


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
    """

    def __init__(
        self,
        loglik: Function,
        values: Floats,
        cov: Floats,
        blocks: Sequence[tuple[Integers, Floats | None]],
        free: Integers,
        alpha: float,
    ) -> None:
        self._loglik, self._values, self._free = loglik, values, free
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

        @lru_cache(maxsize=64)
        def slack_at(point: bytes) -> float:
            return (self._radius**2 - self._deviance(self._at(np.frombuffer(point)))) / 2

        def slack(point: Floats) -> float:
            """Return the log-likelihood that is left to lose: 0 on the region's surface."""
            return slack_at(point.tobytes())

        slope = _gradient(height, self._inside)
        unit, known = np.linalg.norm(slope), np.nanmax([function(values) for values in self._known])
        estimate = function(self._values)
        if limit - known <= 1e-4 * unit:
            return limit
        for point, out in self._ends:  # as for the ICC of a model with one variance
            if (
                height(point) == known
                and _parallel(_gradient(height, point), out, 2e-4)
                and slack(point) < 1e-2
            ):
                return known
        point, previous = self._inside / 2 + self._radius * slope / unit, np.nan
        within = {"type": "ineq", "fun": slack, "jac": partial(_gradient, slack)}
        for attempt in range(_ATTEMPTS):
            for _ in range(3):  # start near the region's surface
                radii = np.sqrt(max(1 - 2 * slack(point) / self._radius**2, 0.1))
                if radii >= 1.2 or (radii <= 0.7 and attempt == 0):
                    point = point / radii
            steepness = float(np.linalg.norm(_gradient(height, point)))
            factor = self._radius / max(steepness, 0.1 ** (attempt + 1) * unit)
            box = 3 * max(np.abs(point).max(), self._radius)
            point = scipy.optimize.minimize(
                lambda point, factor, origin: factor * (origin - height(point)),
                point,
                (factor, height(point)),
                "SLSQP",
                lambda point, factor, _: -factor * _gradient(height, point, 1e-6),
                bounds=scipy.optimize.Bounds(-box, box),
                constraints=within,
                options={"ftol": 2e-4, "maxiter": 40},
            ).x
            end, left = height(point), slack(point)
            if left > -1e-2 and end >= known - 1e-2 * max(unit, (known - estimate) / self._radius):
                self._known.append(self._at(point))
                out = -_gradient(slack, point)
                self._ends.append((point, out))
                if limit - end < 1e-3 * unit or (left > 1e-2 and limit - end < 1e-2 * unit):
                    return limit
                points_out = left < 1e-2 and _parallel(_gradient(height, point), out)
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
        """Return the parameters at a `point`, whose coordinates count standard errors from the maximum."""
        values, count = self._values.copy(), len(self._roots)
        roots = self._roots + self._axes @ point[:count]
        for at, entries, basis in self._blocks:
            root = basis @ roots[entries]
            values[at] = root @ root.T
        if len(point) > count:
            values[self._free] += self._spread @ point[count:]
        return values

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


def _gradient(function: Callable[[Floats], float], point: Floats, step: float = _STEP) -> Floats:
    here = function(point)
    return np.array([function(point + change) - here for change in step * np.eye(len(point))]) / step
