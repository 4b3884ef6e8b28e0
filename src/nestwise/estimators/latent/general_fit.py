"""The maximum of a `LatentLikelihood`, and those without each cluster, by the shared search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from nestwise.estimators.estimate import NoEstimate
from nestwise.estimators.latent.likelihood import LatentLikelihood, Roots
from nestwise.inference.jackknife import jackknife_progress
from nestwise.inference.profile import Tangent
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.ascent import SLACK, STEP, ascend, definite

_AT_A_TIME = 8_000  # points x cells, so that the arrays stay in the cache
_REFITS_AT_A_TIME = 20  # between two moves of the progress bar
_ZERO = 1e-5  # a standardised SD that is zero
_INSIDE = 0.05  # and one from which a search can leave zero
_VANISHING = 0.02  # and one of a predictor's part, below which it has no slope to speak of
_SHORT = 0.1  # a Newton step that is a good start
_SURE = 0.003  # and one that, from the exact information, is right to 1%
_MANY_CLUSTERS = 1000  # among which 1% of a few clusters' steps changes no standard error
# The squared lengths, in standard errors, of the step that ends a search with a rough rule, and a refit.
_ROUGH, _REFIT = 1e-2, 1e-5
_RULE_ERROR = 1e-3  # of the log-likelihood, under a rule that has settled
_CLUSTERS_EACH = 10  # for each parameter, from which the clusters' scores are a good guess of the information
_MOST_KEPT = 2_000_000  # numbers in the single clusters' information


class Searchable(Protocol):
    """What the searches of this file ask of a surface. `Surface` documents each part."""

    @property
    def can_be_refined(self) -> bool: ...
    @property
    def diagonal(self) -> np.ndarray: ...
    def total(
        self, points: Floats, _: Integers, without: Integers | None = None
    ) -> tuple[Floats, Floats]: ...
    def settled(self, point: Floats) -> Self: ...
    def recentred(self, point: Floats, finer: bool = False) -> Self: ...
    def has_vanishing_part(self, points: Floats) -> np.ndarray: ...


AnySurface = TypeVar("AnySurface", bound=Searchable)


@dataclass(frozen=True, eq=False)
class Surface:
    """A `likelihood` as a function of points (count, r), which hold the entries of `Roots` that are `free`.

    The other entries stay zero. With `members` (clusters, sets) of 0 and 1, each set counts as one cluster.
    """

    likelihood: LatentLikelihood
    free: Roots
    members: Floats | None = None

    @classmethod
    def of(cls, likelihood: LatentLikelihood, live: np.ndarray, slopes: bool = True) -> "Surface":
        """Free the parameters of the predictors' `live` parts (3, m), and their `slopes` if asked."""
        terms, levels = likelihood.terms, likelihood.scaling.sample.levels
        p, m = terms.p, terms.m
        columns = np.concatenate([np.ones(p, dtype=bool), live.T.ravel() & slopes])
        rank = np.argsort([*terms.slopes, *terms.intercepts.values()])
        blocks = np.array(terms.blocks)
        effects = (blocks[:, None] == blocks) & (rank[:, None] >= rank)
        predictors = np.tri(m, dtype=bool) & live[:, :, None] & live[:, None]
        # A term that varies inside groups cannot predict one that does not.
        paths = (levels[:p, None] != 0) | (levels[p:-1] == 0)
        free = Roots(columns[terms.targets], effects, np.ones(1, dtype=bool), predictors, paths)
        return cls(likelihood, free)

    def point(self, roots: Sequence[np.ndarray]) -> np.ndarray:
        """Gather the free entries (r, ...) of `roots`."""
        return np.concatenate([block[mask] for block, mask in zip(roots, self.free, strict=True)])

    def roots(self, points: Floats) -> Roots:
        """Spread `points` (count, r) into roots with the further axes (count, 1)."""
        blocks, at = [], 0
        for mask, size in zip(self.free, self._sizes, strict=True):
            block = np.zeros((*mask.shape, len(points), 1))
            block[mask] = points.T[at : at + size, :, None]
            blocks.append(block)
            at += size
        return Roots._make(blocks)

    def standard(self, points: Floats) -> Floats:
        """Return the standard parameters (count, k)."""
        return self.likelihood.standard(self.roots(points))

    def jacobian(self, point: Floats) -> Floats:
        """Return the derivative (k, r) of `standard`. That is quadratic, so central differences are exact."""
        steps = np.eye(len(point))
        above, below = np.split(self.standard(point + np.vstack([steps, -steps])), 2)
        return (above - below).T / 2

    def tangent(self, standard: Floats) -> Tangent:
        """Return the log-likelihood at `standard` parameters (k,), with its derivatives."""
        point = self.point(self.likelihood.roots(standard))
        surface = self if self.likelihood.rule is None else self.settled(point)
        _, llf, scores = next(surface.by_cluster(point[None]))
        return Tangent(float(llf.sum()), scores[:, 0].sum(axis=1), self.jacobian(point))

    def by_cluster(self, points: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield some points' places, log-likelihoods (some, clusters) and scores (r, some, clusters)."""
        some = max(_AT_A_TIME // len(self.likelihood.design.cells.counts), 1)
        for low in range(0, len(points), some):
            at = slice(low, low + some)
            with np.errstate(all="ignore"):  # a step may leave the parameter space, and is then halved
                llf, derivatives = self.likelihood(self.roots(points[at]))
            scores = self.point(derivatives)
            if self.members is not None:
                llf, scores = llf @ self.members, scores @ self.members
            yield at, llf, scores

    def total(self, points: Floats, _: Integers, without: Integers | None = None) -> tuple[Floats, Floats]:
        """Sum over the clusters, as `ascend` asks. Each point may do `without` one of them."""
        values, totals = np.empty(len(points)), np.empty(points.shape)
        for at, llf, scores in self.by_cluster(points):
            if without is not None:
                llf[np.arange(len(llf)), without[at]] = 0.0
                scores[:, np.arange(len(llf)), without[at]] = 0.0
            values[at], totals[at] = llf.sum(axis=1), scores.sum(axis=2).T
        return values, totals

    def guessed_information(self, points: Floats) -> Floats | None:
        """Return the outer products (count, r, r) of the clusters' scores, if there are enough clusters."""
        if len(self.likelihood.design.cells.cluster_weights) < _CLUSTERS_EACH * points.shape[1]:
            return None
        scores = np.concatenate([own for _, _, own in self.by_cluster(points)], axis=1).swapaxes(0, 1)
        scores -= scores.mean(axis=2, keepdims=True)
        return scores @ scores.mT

    def settled(self, point: Floats) -> "Surface":
        """Return the surface with a rule that is fine enough at `point`."""
        likelihood, _ = self.likelihood.settled(self.roots(point[None]))
        return self if likelihood is self.likelihood else replace(self, likelihood=likelihood)

    def recentred(self, point: Floats, finer: bool = False) -> "Surface":
        """Return the surface whose rule, or the next `finer` one, is centred at `point`."""
        return replace(self, likelihood=self.likelihood.recentred(self.roots(point[None]), finer))

    def has_vanishing_part(self, points: Floats) -> np.ndarray:
        """Mark the `points` (count, r) at which a predictor has next to no variance at some level."""
        spreads = np.abs(np.einsum("laap->lap", self.roots(points).predictors[1:, ..., 0]))
        return (spreads[np.einsum("laa->la", self.free.predictors[1:])] < _VANISHING).any(axis=0)

    @property
    def can_be_refined(self) -> bool:
        """Whether it uses quadrature, and there is a finer rule."""
        return self.likelihood.rule is not None and not self.likelihood.rule.is_finest

    @cached_property
    def diagonal(self) -> np.ndarray:
        """Mark the coordinates (r,) that are zero where a covariance above the rows is singular."""
        marks = Roots._make(np.zeros_like(mask) for mask in self.free)
        marks.effects[:] = np.eye(len(marks.effects))
        marks.predictors[1:] = np.eye(marks.predictors.shape[1])
        return self.point(marks)

    @cached_property
    def _sizes(self) -> list[int]:
        return [int(mask.sum()) for mask in self.free]


class _Information(NamedTuple):
    """The observed information (r, r), and the `own` parts (r, r) that some clusters have in it."""

    total: Floats
    own: dict[int, Floats]


@dataclass(frozen=True, eq=False)
class GeneralMaximum:
    """The maximum of a `surface` at `point` (r,), with the clusters' `scores` (clusters, r)."""

    surface: Surface
    point: Floats
    llf: float
    scores: Floats

    @property
    def status(self) -> int:
        """Converged, or on the boundary."""
        return status.BOUNDARY if self._at_zero.any() else status.CONVERGED

    @property
    def standard(self) -> Floats:
        """The standard parameters (k,)."""
        return self.surface.standard(self.point[None])[0]

    @property
    def undefined(self) -> Integers:
        """The coefficients of parts without variance."""
        return np.flatnonzero(~self.surface.free.coef)

    @property
    def jacobian(self) -> Floats:
        """The derivative (k, r) of `standard`."""
        return self.surface.jacobian(self.point)

    @cached_property
    def bread(self) -> Floats:
        """The inverse (r, r) of the observed information."""
        return np.linalg.inv(definite(self._information.total)).astype(float)

    @property
    def model_cov(self) -> Floats:
        """The model-based covariance (r, r)."""
        return self.bread

    def without(self, clusters: Integers) -> Floats:
        """Return the standard parameters (count, k) without each of `clusters`; NaN where there are none."""
        points, reached = self._refits(clusters)
        return np.where(reached[:, None], self.surface.standard(points), np.nan)

    def without_sets(self, sets: Integers) -> Floats:
        """Return the same without each of the clusters' `sets`, and NaN near the boundary too."""
        members = np.eye(sets.max() + 1)[sets]
        merged = replace(self, surface=replace(self.surface, members=members), scores=members.T @ self.scores)
        points, reached = merged._refits(np.arange(members.shape[1]))
        inside = (np.abs(points[:, self.surface.diagonal]) > _INSIDE).all(axis=1)
        return np.where((reached & inside)[:, None], self.surface.standard(points), np.nan)

    def _refits(self, clusters: Integers) -> tuple[Floats, np.ndarray]:
        points = np.tile(self.point, (len(clusters), 1))
        if self._at_zero.any():  # without a cluster, the maximum may lie inside
            points[:, self._at_zero] = _INSIDE
            return refits(self.surface, clusters, points, None)
        total, own = self._information
        average = total / len(self.scores)
        information = total - np.array([own.get(cluster, average) for cluster in clusters.tolist()])
        scores = self.scores.sum(axis=0) - self.scores[clusters]
        steps = np.linalg.solve(definite(information), scores[..., None])[..., 0]
        short = np.abs(steps).max(axis=1) < _SHORT
        points[short] += steps[short]

        sizes = np.where(self.surface.diagonal, np.abs(self.point), 1.0)
        reached = (np.abs(steps) < _SURE * sizes).all(axis=1) & np.isin(clusters, list(own))
        reached &= len(self.scores) > _MANY_CLUSTERS
        left = ~reached
        points[left], reached[left] = refits(self.surface, clusters[left], points[left], information[left])
        return points, reached

    @cached_property
    def _at_zero(self) -> np.ndarray:
        return self.surface.diagonal & (self.point == 0)

    @cached_property
    def _information(self) -> _Information:
        """Take differences of the scores. Of very many clusters, those with the largest keep their part."""
        r, scores = len(self.point), self.scores
        sizes = (scores**2 / (scores**2).mean(axis=0).clip(1e-300)).sum(axis=1)
        kept = np.argsort(sizes)[-max(_MOST_KEPT // r**2, 1) :]
        total, own = np.empty((r, r)), np.empty((len(kept), r, r))
        for at, _, moved in self.surface.by_cluster(self.point + STEP * np.eye(r)):
            slopes = (scores.T[:, None] - moved).T / STEP
            total[at], own[:, at] = slopes.sum(axis=0), slopes[kept]
        return _Information((total + total.T) / 2, dict(zip(kept.tolist(), (own + own.mT) / 2, strict=True)))


def maximise(surface: Surface, starts: Floats) -> GeneralMaximum:
    """Return the highest maximum found from the standard parameters `starts`, or raise `NoEstimate`."""
    points = np.array([surface.point(surface.likelihood.roots(start)) for start in starts])
    points[:, surface.diagonal] = points[:, surface.diagonal].clip(_INSIDE)
    if surface.likelihood.rule is None:
        point = highest(surface, points, surface.guessed_information(points))
    else:
        surface, point = maximise_by_quadrature(surface, points[0])
    point = np.where(surface.diagonal & (np.abs(point) < _ZERO), 0.0, point)
    _, llf, scores = next(surface.by_cluster(point[None]))
    return GeneralMaximum(surface, point, float(llf.sum()), scores[:, 0].T)


def highest(surface: Searchable, starts: Floats, information: Floats | None = None) -> Floats:
    """Return the highest maximum of an exact surface from the points `starts`, or raise `NoEstimate`."""
    points, reached = ascend(surface.total, starts, information, roots=surface.diagonal)
    if not reached.any():
        raise NoEstimate(status.NOT_CONVERGED)
    points = points[reached]
    return points[surface.total(points, reached)[0].argmax()] if len(points) > 1 else points[0]


def maximise_by_quadrature(surface: AnySurface, start: Floats) -> tuple[AnySurface, Floats]:
    """Search with ever more nodes, until a finer rule changes nothing at the maximum.

    A search may fail only because its rule is too coarse for its scores to match its values.
    """
    surface = surface.recentred(start)
    search = partial(ascend, roots=surface.diagonal)
    points, reached = search(surface.total, start[None], negligible=_ROUGH, approximate=True)
    point = points[0] if reached[0] else start
    surface = surface.settled(point)
    while True:
        points, reached = search(surface.total, point[None], approximate=surface.can_be_refined)
        point = points[0]
        if reached[0]:
            finer = surface.settled(point)
            if finer is surface:
                return surface, point
            surface = finer
        elif surface.can_be_refined:
            surface = surface.recentred(point, finer=True)
        else:
            raise NoEstimate(status.NOT_CONVERGED)


def refits(
    whole: Searchable, clusters: Integers, start: Floats, information: Floats | None
) -> tuple[Floats, np.ndarray]:
    """Return the maximum (count, r) without each of `clusters`, and whether it was reached."""
    points, reached = start.copy(), np.zeros(len(clusters), dtype=bool)
    with jackknife_progress(clusters) as bar:
        for low in range(0, len(clusters), _REFITS_AT_A_TIME):
            some = slice(low, low + _REFITS_AT_A_TIME)
            guess = None if information is None else information[some]
            points[some], reached[some] = _search_without(whole, clusters[some], start[some], guess)
            bar.advance(len(clusters[some]))
    for failed in np.flatnonzero(~reached):  # its nodes may be too few, or lie in the wrong place
        surface, own = whole, slice(failed, failed + 1)
        while not reached[failed] and surface.can_be_refined:
            surface = surface.recentred(points[failed], finer=True)
            points[own], reached[own] = _search_without(surface, clusters[own], points[own], None)
    return points, reached


def _search_without(
    surface: Searchable, clusters: Integers, start: Floats, information: Floats | None
) -> tuple[Floats, np.ndarray]:
    """Do the same with one rule.

    If a predictor's part loses its variance, its slopes grow without end while all else settles. Such a
    search counts as ended, so that only those slopes get a huge standard error, as on the fast path.
    """

    def others(points: Floats, which: Integers) -> tuple[Floats, Floats]:
        return surface.total(points, which, clusters[which])

    # Over such short steps, a coarse rule's own error would often outweigh the gain.
    slack = _RULE_ERROR if surface.can_be_refined else SLACK
    points, reached = ascend(
        others, start, information, _REFIT, surface.can_be_refined, surface.diagonal, slack
    )
    return points, reached | surface.has_vanishing_part(points)
