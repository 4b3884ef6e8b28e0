"""The maximum of a `WhitenedLikelihood`, with its curvature, and whether it is the only one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from nestwise.estimators.estimate import NoEstimate
from nestwise.estimators.residuals.likelihood import WhitenedLikelihood, WhitenedPoint
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.ascent import ascend

_NEAR = 1e-5  # the squared distance in standard errors at which the shared search hands over
_THERE = 1e-6  # and from which the last Newton step is taken
_STEP = 3e-6  # of the differences, along axes on which a step of 1 changes the model a good deal
_FLAT = 1e-3  # the information along such an axis, below which the likelihood has levelled off
_CLUSTERS_EACH = (
    4  # for each parameter, from which the clusters' scores give a first guess of the information
)


class Curvature(NamedTuple):
    """The likelihood around a point, along the columns of `axes` (k, r), which are one standard error long.

    The directions in which it is flat have no axis. `beta_slopes` (r, p) and `cov_slopes` (r, p, p) are the
    changes of the coefficients and of their covariance. `information` (k, k) is positive definite.
    """

    axes: Floats
    beta_slopes: Floats
    cov_slopes: Floats
    information: Floats
    is_concave: bool

    @classmethod
    def of(cls, directions: Floats, information: Floats, beta_slopes: Floats, cov_slopes: Floats) -> Self:
        """Take the information and the slopes along the columns of `directions` (k, k)."""
        values, vectors = np.linalg.eigh((information + information.T) / 2)
        steep = np.abs(values) > _FLAT
        axes = vectors[:, steep] / np.sqrt(np.abs(values[steep]))
        back = np.linalg.solve(directions.T, vectors)
        return cls(
            directions @ axes,
            axes.T @ beta_slopes,
            np.einsum("kr,kab->rab", axes, cov_slopes),
            back * np.maximum(values, 1.0 - steep) @ back.T,
            bool((values[steep] > 0).all()),
        )


class WhitenedOptimum(NamedTuple):
    """A maximum, how its search ended, and the curvature there."""

    status: int
    at: WhitenedPoint
    curvature: Curvature


def maximise(likelihood: WhitenedLikelihood, start: Floats) -> WhitenedOptimum:
    """Return the maximum next to `start`, or raise `NoEstimate`."""
    try:
        with np.errstate(all="ignore"):  # a step that is too long gives NaN, and is halved
            at = likelihood.at(start)
            many = len(likelihood.inside[0]) > _CLUSTERS_EACH * len(start)
            guess = (
                np.cov(at.cluster_scores()[:, likelihood.p :].T) * len(likelihood.inside[0]) if many else None
            )
            point = climb([likelihood], start, guess)[0][0]
            at, curvature = _finish(likelihood, point)
    except np.linalg.LinAlgError:
        raise NoEstimate(status.NOT_CONVERGED) from None
    on_boundary = curvature.axes.shape[1] < len(start)
    entries, free, _ = likelihood.split(at.point)
    point = at.point.copy()
    if likelihood.roots is not None:
        root, snapped = likelihood.roots.snap(entries)
        point[: len(entries)], on_boundary = likelihood.roots.entries(root), on_boundary or snapped
    if (limit := likelihood.covariance.at_limit(free, likelihood.origin)) is not None:
        trial = point.copy()
        trial[len(entries) :][: len(limit)] = limit
        if likelihood.at(trial).llf > at.llf - 1e-8:
            point, on_boundary = trial, True
    if on_boundary:
        return WhitenedOptimum(status.BOUNDARY, likelihood.at(point), curvature)
    return WhitenedOptimum(status.CONVERGED, at, curvature)


def climb(
    likelihoods: Sequence[WhitenedLikelihood], start: Floats, information: Floats | None, near: float = _NEAR
) -> tuple[Floats, np.ndarray]:
    """Return a point (count, k) near each of the `likelihoods`' maxima, and whether it was reached."""

    def objective(points: Floats, which: Integers) -> tuple[Floats, Floats]:
        values, scores = np.full(len(points), np.nan), np.full(points.shape, np.nan)
        for j, (point, problem) in enumerate(zip(points, which, strict=True)):
            try:
                at = likelihoods[problem].at(point)
                values[j], scores[j] = at.llf, at.gradient
            except np.linalg.LinAlgError:
                continue
        return values, scores

    count, k = len(likelihoods), len(start)
    guesses = None if information is None else np.broadcast_to(information, (count, k, k)).copy()
    return ascend(objective, np.tile(start, (count, 1)), guesses, near)


def is_identified(likelihood: WhitenedLikelihood, point: Floats) -> bool:
    """Tell whether different parameters near `point` always give the rows different covariances.

    They do if the gradients for enough random outcomes span every direction. Weights would hide a failure.
    """
    rng, gradients = np.random.default_rng(0), []
    point = point + rng.uniform(0.05, 0.15, len(point))  # away from any value that is special
    plain = replace(likelihood, inside=tuple(map(np.ones_like, likelihood.inside)))
    factor = plain.at(point).factor
    for _ in range(len(point) + 3):
        table = plain.table.copy()
        table[plain.p] = factor.colour(rng.normal(size=(1, table.shape[1])))
        gradients.append(replace(plain, table=table).at(point).gradient)
    sizes = linalg.svdvals(gradients)
    return bool(sizes[-1] > 1e-9 * sizes[0])


def _finish(likelihood: WhitenedLikelihood, point: Floats) -> tuple[WhitenedPoint, Curvature]:
    """Take Newton's steps with the measured curvature, until one is so short that the curvature stays."""
    at = likelihood.at(point)
    for _ in range(8):
        curvature = _measure(at)
        step = at.gradient @ curvature.axes
        moved = likelihood.at(at.point + curvature.axes @ step)
        if curvature.is_concave and step @ step < _THERE:
            return moved, curvature
        if not moved.llf > at.llf:
            break
        at = moved
    raise NoEstimate(status.NOT_CONVERGED)


def _measure(at: WhitenedPoint) -> Curvature:
    """Take differences of the gradient, of the coefficients and of their covariance."""
    likelihood, directions = at.likelihood, np.eye(len(at.point))
    if likelihood.roots is not None:
        entries = likelihood.split(at.point)[0]
        directions[: len(entries), : len(entries)] = likelihood.roots.axes(entries)
    changes = []
    for direction in directions.T:
        near = likelihood.at(at.point + _STEP * direction)
        changes.append(((at.gradient - near.gradient) @ directions, near.beta - at.beta, near.cov - at.cov))
    information, beta_slopes, cov_slopes = (np.array(part) / _STEP for part in zip(*changes, strict=True))
    if not np.isfinite(information).all():
        raise NoEstimate(status.NOT_CONVERGED)
    return Curvature.of(directions, information, beta_slopes, cov_slopes)
