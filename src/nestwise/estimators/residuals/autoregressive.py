"""The fast path for AR(1) residuals without random effects or predictors of the variance.

With a the correlation over a row's gap, the whitened row is ``(row - a previous) / sqrt(1 - a^2)``. So the
rows enter only through their cross-products with their predecessors, which are summed once for each gap. The
coefficients and the variance then have closed forms, and Newton's method runs over phi alone. With Q the
whitened residuals' sum of squares, M the whitened X'X, and n the rows (less p under REML),

    -2 llf = n log(variance) + Q / variance + D,    D = sum of log(1 - a^2)   (+ log|M| under REML).
"""

from typing import NamedTuple

import numpy as np

from nestwise.estimators.residuals.covariances import Autoregressive
from nestwise.estimators.residuals.likelihood import WhitenedLikelihood
from nestwise.estimators.residuals.search import Curvature, WhitenedOptimum
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats

_MOST_GAPS = 30
_STEP = 1e-4  # of the central differences by phi
_AROUND = np.array([0.0, -_STEP, _STEP])
_THERE = 1e-6  # the squared distance in standard errors from which the last step is taken
_ITERATIONS = 12
_LONGEST = 0.5  # step of phi
_HIGHEST = 0.999  # correlation, above which the cross-products lose too many digits
_LOWEST = 1e-3  # correlation, below which one that cannot be negative may be on its boundary


class _Profile(NamedTuple):
    """Q, D, the coefficients and inv(M). Each has a first axis of the values of phi."""

    squares: Floats
    determinants: Floats
    beta: Floats
    inverse: Floats


@np.errstate(all="ignore")  # an exact fit gives NaN, and ends the fast path
def plain_maximum(likelihood: WhitenedLikelihood, start: Floats) -> WhitenedOptimum | None:
    """Return the maximum next to `start`; or None if this is a case for the general search."""
    kind = likelihood.covariance
    if not isinstance(kind, Autoregressive) or len(start) > kind.size or len(kind.gaps) > _MOST_GAPS:
        return None
    products = _Products(likelihood, kind)
    phi, n = start[1], products.n
    for _ in range(_ITERATIONS):
        links = kind.links(phi + _AROUND, likelihood.origin)
        largest = np.abs(links).max()
        if largest > _HIGHEST or (largest < _LOWEST and not kind.discrete):
            return None
        try:
            profile = products.profile(links)
        except np.linalg.LinAlgError:
            return None
        deviance = n * np.log(profile.squares) + profile.determinants
        slope, bend = _slope(deviance), _bend(deviance)
        if not bend > 0:
            return None
        step = min(max(float(-slope / bend), -_LONGEST), _LONGEST)
        phi += step
        if step**2 * bend / 2 < _THERE:
            return _optimum(likelihood, profile, n, phi, step)
    return None


class _Products:
    """The weighted cross-products of a `likelihood`'s rows and their predecessors, for each gap."""

    def __init__(self, likelihood: WhitenedLikelihood, kind: Autoregressive) -> None:
        table, weights, m = likelihood.table, likelihood.overall[-1], len(likelihood.table)
        both = np.concatenate([table, table.take(kind.previous, axis=1)]) * np.sqrt(weights)
        by_gap = (both.compress(kind.gap_of == gap, axis=1) for gap in range(-1, len(kind.gaps)))
        first, *later = (own @ own.T for own in by_gap)
        sums = np.array(later)
        self._first = first[:m, :m]
        # The multiples of 1, a and a^2 in the products of row - a previous.
        mixed = sums[:, :m, m:] + sums[:, m:, :m]
        self._by_power = np.concatenate([sums[:, :m, :m], -mixed, sums[:, m:, m:]])
        self._counts: np.ndarray = np.bincount(kind.gap_of + 1, weights)[1:]
        self._reml = likelihood.reml
        self.n = weights.sum() - (likelihood.p if likelihood.reml else 0)

    def profile(self, links: Floats) -> _Profile:
        """Evaluate at the correlations `links` (values, gaps)."""
        left = 1 - links**2
        multiples = np.concatenate([1 / left, links / left, links**2 / left], axis=1)
        products = self._first + np.einsum("vg,gab->vab", multiples, self._by_power)
        inverse, with_y = np.linalg.inv(products[:, :-1, :-1]), products[:, :-1, -1]
        beta = np.einsum("vab,vb->va", inverse, with_y)
        determinants = np.log(left) @ self._counts
        if self._reml:
            determinants -= np.linalg.slogdet(inverse)[1]
        return _Profile(products[:, -1, -1] - (beta * with_y).sum(axis=1), determinants, beta, inverse)


def _optimum(
    likelihood: WhitenedLikelihood, profile: _Profile, n: float, phi: float, last_step: float
) -> WhitenedOptimum | None:
    """Return the maximum at `phi`. The curvature is that before the last step, by log(variance) and phi."""
    squares, variance = profile.squares, profile.squares[0] / n
    mixed = -_slope(squares) / variance
    by_phi = _bend(squares) / variance + _bend(profile.determinants)
    curvature = Curvature.of(
        np.eye(2),
        np.array([[n, mixed], [mixed, by_phi]]) / 2,
        np.array([0 * profile.beta[0], _slope(profile.beta)]),
        variance * np.array([profile.inverse[0], _slope(profile.inverse)]),
    )
    if curvature.axes.shape[1] < 2:
        return None
    variance += last_step * (_slope(squares) + last_step * _bend(squares) / 2) / n
    point = np.array([1 + np.log(variance / likelihood.origin[0]), phi])
    return WhitenedOptimum(status.CONVERGED, likelihood.at(point), curvature)


def _slope(values: Floats) -> Floats:
    return (values[2] - values[1]) / (2 * _STEP)


def _bend(values: Floats) -> Floats:
    return (values[1] + values[2] - 2 * values[0]) / _STEP**2
