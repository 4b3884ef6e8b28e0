"""The maximum of a `SystemSurface`, and those without each cluster, by the shared search."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nestwise.estimators.estimate import NoEstimate
from nestwise.estimators.latent.complete_fit import emptiest_part
from nestwise.estimators.latent.general_fit import highest, maximise_by_quadrature, refits
from nestwise.estimators.latent.system.layout import Layout
from nestwise.estimators.latent.system.surface import SystemSurface
from nestwise.inference.jackknife import EXACT_REFITS
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.ascent import STEP, curvature, definite
from nestwise.numerics.pointwise import gram

_ZERO = 1e-5  # a standardised SD that is zero
_PROBE = 1e-2  # and one just inside
_SHORT = 0.1  # a Newton step that needs no check
_ONE = np.zeros(1, dtype=np.int64)  # the problem to which a lone point belongs


@dataclass(frozen=True, eq=False)
class SystemMaximum:
    """The maximum of a `surface` at `point` (r,). It mirrors `GeneralMaximum`."""

    surface: SystemSurface
    point: Floats

    @cached_property
    def whole(self) -> Floats:
        """All coordinates (k,)."""
        return self.surface.whole(self.point[None])[0]

    @property
    def at_zero(self) -> np.ndarray:
        """Mark the variances (k,) that are on their boundary."""
        return self.surface.layout.may_be_zero & (self.whole == 0)

    @property
    def status(self) -> int:
        """Converged, or on the boundary."""
        return status.BOUNDARY if self.at_zero.any() else status.CONVERGED

    @property
    def llf(self) -> float:
        """The log-likelihood of the standardised data, without any penalty."""
        return self.surface.loglik(self.point) if self.surface.stabilised else float(self._total[0][0])

    @property
    def standard(self) -> Floats:
        """The standard parameters (k,)."""
        return self.surface.standard(self.point[None])[0]

    @property
    def undefined(self) -> Integers:
        """The coefficients of parts without variance."""
        return np.flatnonzero(~self.surface.free[self.surface.layout.at.coefficients])

    @property
    def jacobian(self) -> Floats:
        """The derivative (k, r) of `standard`."""
        return self.surface.jacobian(self.point)

    @cached_property
    def information(self) -> Floats:
        """The observed information (r, r), from differences of the scores."""
        return curvature(self.surface.total, self.point[None], _ONE, self._total[1])[0]

    @cached_property
    def bread(self) -> Floats:
        """Its inverse."""
        return np.linalg.inv(definite(self.information)).astype(float)

    @cached_property
    def scores(self) -> Floats:
        """The clusters' scores (clusters, r), each with an equal share of any penalty's."""
        scores = self._own_scores
        return scores - scores.mean(axis=0) if self.surface.stabilised else scores

    def without(self, clusters: Integers) -> Floats:
        """Return the standard parameters (count, k) without each of `clusters`; NaN where there are none."""
        information = definite(self._information_without(clusters))
        steps = -np.linalg.solve(information, self._own_scores[clusters, :, None])[..., 0]
        start = self.point + steps * (np.abs(steps).max(axis=1, keepdims=True) < _SHORT)
        points, reached = refits(self.surface, clusters, start, information)
        stuck = self.surface.diagonal & (np.abs(points) < _ZERO)
        if stuck.any():  # a root of zero has a score of zero, so ask just inside whether it should grow
            inside = np.where(stuck, _PROBE, points)
            again = (stuck & (self.surface.total(inside, clusters, clusters)[1] > 0)).any(axis=1)
            if again.any():
                points[again], reached[again] = refits(self.surface, clusters[again], inside[again], None)
        return np.where(reached[:, None], self.surface.standard(points), np.nan)

    @cached_property
    def _total(self) -> tuple[Floats, Floats]:
        return self.surface.total(self.point[None], _ONE)

    @cached_property
    def _own_scores(self) -> Floats:
        return self.surface.by_cluster(self.point[None])[1][:, 0].T

    def _information_without(self, clusters: Integers) -> Floats:
        """Return the information (count, r, r) without each cluster. One of many has an average share."""
        count, r = self._own_scores.shape
        if count > EXACT_REFITS:
            return np.tile(self.information * (1 - 1 / count), (len(clusters), 1, 1))
        moved = self.surface.by_cluster(self.point + STEP * np.eye(r))[1][..., clusters]
        own = (self._own_scores[clusters, None] - moved.T) / STEP
        return self.information - (own + own.mT) / 2


def maximise(surface: SystemSurface, starts: Floats) -> SystemMaximum:
    """Return the highest maximum found from the points `starts` (count, k), or raise `NoEstimate`.

    Fitted together with its outcome, a predictor without variance at some level borrows a sliver, and gets a
    huge slope. Such a part is therefore left out, as in the model of one equation.
    """
    if surface.stabilised:
        return _climb(surface, starts)
    try:
        found = _climb(surface, starts)
    except NoEstimate:
        free = _without_empty_parts(surface, starts)
        if free.all():
            raise
    else:
        if not found.at_zero[surface.layout.at.covariances].any():
            return found
        free = _without_empty_parts(surface, starts)
        if free.all():
            return found
    return _climb(replace(surface, free=free), starts)


def _climb(surface: SystemSurface, starts: Floats) -> SystemMaximum:
    points = starts[:, surface.free]
    if surface.is_exact:
        point = highest(surface, points)
    else:
        surface, point = maximise_by_quadrature(surface, points[-1])
    at_zero = surface.diagonal & (np.abs(point) < _ZERO)
    return SystemMaximum(surface, np.where(at_zero, 0.0, point))


def _without_empty_parts(surface: SystemSurface, starts: Floats) -> np.ndarray:
    """Mark the coordinates (k,) that are left without the predictors' parts that have no variance.

    The constructs of each step are asked in turn, in a fit without the slopes that lead to later steps.
    """
    layout, structure, shares = surface.layout, surface.layout.structure, surface.design.shares
    free, levels = surface.free.copy(), np.array(structure.levels)
    asked = structure.predicting & (np.arange(structure.depth)[:, None] > 0)
    for level, limited in enumerate([shares.limits_groups, shares.limits_clusters][: structure.top], 1):
        asked[level] &= ~(limited & (levels < level))  # the level below lends it some variance

    for step in np.unique(structure.steps[asked.any(axis=0)]):
        alone = np.ones(layout.size, dtype=bool)
        for own, place in layout.regressions.items():
            alone[place] = own.column < structure.p or structure.steps[own.outcome] <= step
        live = asked & (structure.steps == step)
        while live.any():
            roots = layout.roots(_climb(replace(surface, free=free & alone), starts).whole)[: structure.q]
            singular = ((roots.diagonal() == 0) & live).any(axis=1)
            if not singular.any():
                break
            with np.errstate(invalid="ignore"):
                level, construct = emptiest_part(singular, np.moveaxis(gram(roots), 2, 0), live)
            live[level, construct] = False
            free &= ~_needing(layout, construct, level)
    return free


def _needing(layout: Layout, construct: int, level: int) -> np.ndarray:
    """Mark the parameters (k,) that go with the own variance of a construct's part.

    A mediator keeps its slope in an equation that lacks one of its predictors, since that one still moves it.
    """
    structure, marks = layout.structure, np.zeros(layout.size, dtype=bool)
    row, column, levels = layout.entries
    marks[layout.at.covariances] = ((row == construct) | (column == construct)) & (levels == level)

    def columns(outcome: int) -> set[int]:
        own = [each.column for each in structure.coefficients if each.outcome == outcome]
        return {column for column in own if structure.level_of(column) == level}

    part = structure.p + 3 * construct + level
    for own, place in layout.regressions.items():
        if own.column == part or (level == 1 and own.latent == construct):
            marks[place] = columns(construct) <= columns(own.outcome)
    return marks
