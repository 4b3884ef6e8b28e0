"""From a point of the search to each group's own `Matrices`, and the chain rule back.

A group's slope is the main effect, plus each interaction times the group's moderator, plus its random slope.
The sources that are conditioned on are the first columns of the top level's root times a standard normal t.

Arrays are laid out as in `general.py`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nestwise.estimators.latent.implied import GroupDesign
from nestwise.estimators.latent.system.layout import Layout
from nestwise.estimators.latent.system.structure import Coefficient
from nestwise.numerics.arrays import Floats
from nestwise.numerics.pointwise import gram, inner, matmul, matvec, outer, plus_transpose


class Matrices(NamedTuple):
    """The standard parameters by name, with the further axes (points, 1) or (points, groups).

    Attributes
    ----------
    slopes : (p + 3 q, q)
        That of each main column on each construct. The constant's row is not read.
    shift : (q,) or None
        The mean of the top level's sources, given t.
    covs : (q, q, levels)
        The covariances of what is left of the sources.
    loadings, unique : (d, q, levels) and (d, levels)
        The responses' loadings and residual variances.
    means : (d,)
    """

    slopes: Floats
    shift: Floats | None
    covs: Floats
    loadings: Floats
    unique: Floats
    means: Floats


class GroupParameters:
    """The `matrices` of `points` (count, k), given `t` (conditioned, points, clusters) if there is one.

    Further columns of the points are departures of the later items' loadings, at each level above the lowest.

    Attributes
    ----------
    roots : (sources, sources, levels, points, 1)
    given : (sources, points, groups)
        The mean of the top level's sources given t, if there is one.
    """

    def __init__(self, layout: Layout, design: GroupDesign, points: Floats, t: Floats | None = None) -> None:
        self._layout, self._design, structure, at = layout, design, layout.structure, layout.at
        self._x = x = points.T[..., None]
        p, q, depth = structure.p, structure.q, structure.depth

        place, column, outcome = layout.mains
        slopes = np.zeros((p + 3 * q, q, *x.shape[1:]))
        slopes[column, outcome] = x[place]
        means = np.zeros((structure.d, *x.shape[1:]))
        means[structure.firsts], means[layout.later_items] = slopes[0], x[at.means]

        self.roots = self._rest = layout.roots(x)
        self._t, shift = None if t is None else design.cells.for_groups(t), None
        if t is not None or layout.interactions:
            slopes = slopes.repeat(design.above.shape[-1], axis=-1)
        if self._t is not None:
            self._rest = self.roots.copy()
            self._rest[:, structure.conditioned, structure.top] = 0.0
            self.given = matvec(self.roots[:, :, structure.top][:, structure.conditioned], self._t)
            shift = self.given[:q].copy()
            for effect, slope in zip(self.given[q:], structure.slopes, strict=True):
                slopes[slope.column, slope.outcome] += effect
                shift[slope.outcome] += effect * self._zero(slope.column)
        self._slopes = slopes
        for own, where in layout.interactions.items():
            slopes[own.column, own.outcome] += x[where] * self._observed(own) * self._latent(own)

        owners = np.array(structure.owners)
        loadings = np.zeros((structure.d, q, depth, *x.shape[1:]))
        loadings[structure.firsts, np.arange(q)] = 1.0
        self._loaded = layout.later_items, owners[layout.later_items]
        loadings[self._loaded] = x[at.loadings, None]
        if len(x) > layout.size:
            loadings[(*self._loaded, slice(1, None))] += x[layout.size :].reshape(-1, depth - 1, *x.shape[1:])
        unique = np.zeros((structure.d, depth, *x.shape[1:]))
        unique[tuple(layout.unique)] = x[at.unique] ** 2
        self.matrices = Matrices(slopes, shift, gram(self._rest[:q]), loadings, unique, means)

    def back(self, by: Matrices, collect: Callable[[Floats], Floats]) -> Floats:
        """Return the derivatives (k, points, clusters) by the points, but for the family's own parameters.

        Those by `slopes` and `shift` are each group's, which `collect` sums. The others are summed already.
        """
        layout, structure, at, x = self._layout, self._layout.structure, self._layout.at, self._x
        q, top, by_slopes = structure.q, structure.top, by.slopes
        scores = np.zeros((len(x), *by.means.shape[1:]))

        # A covariance is root @ root.T, so a derivative D by it becomes (D + D') @ root.
        by_roots = np.zeros((*self.roots.shape[:3], *scores.shape[1:]))
        by_roots[:q] = matmul(plus_transpose(by.covs), self._rest[:q])

        by_given = None
        if by.shift is not None:
            of_slopes = [
                by_slopes[own.column, own.outcome] + by.shift[own.outcome] * self._zero(own.column)
                for own in structure.slopes
            ]
            by_given = np.array([*by.shift, *of_slopes])
        for own, where in layout.interactions.items():
            by_product = by_slopes[own.column, own.outcome] * self._observed(own)
            scores[where] = collect(by_product * self._latent(own))
            if own.latent is not None and by_given is not None:
                by_given[own.latent] += by_product * x[where]
                by_slopes[: structure.p, own.latent] += by_product * x[where] * self._group_terms
        if by_given is not None and self._t is not None:
            by_roots[:, :, top][:, structure.conditioned] = collect(outer(by_given, self._t))

        place, column, outcome = layout.mains
        scores[place] = collect(by_slopes[column, outcome])
        scores[place[column == 0]] = by.means[structure.firsts[outcome[column == 0]]]
        scores[at.means] = by.means[layout.later_items]
        scores[at.covariances] = by_roots[tuple(layout.entries)]
        by_loadings = by.loadings[self._loaded]
        scores[at.loadings] = by_loadings.sum(axis=1)
        if len(x) > layout.size:
            scores[layout.size :] = by_loadings[:, 1:].reshape(-1, *scores.shape[1:])
        scores[at.unique] = 2 * x[at.unique] * by.unique[tuple(layout.unique)]
        return scores

    @property
    def _group_terms(self) -> Floats:
        """The further terms' parts (p, 1, groups) at level 2."""
        return self._design.further_parts.get(1, np.zeros((self._design.p, 1, 1)))

    def _observed(self, coefficient: Coefficient) -> Floats | float:
        return self._layout.moderators[coefficient.observed][0] if coefficient.observed else 1.0

    def _latent(self, coefficient: Coefficient) -> Floats | float:
        """Return the level-2 part of its latent moderator: what the further terms predict, and the source."""
        if coefficient.latent is None:
            return 1.0
        paths = self._slopes[: self._design.p, coefficient.latent]
        return inner(paths, self._group_terms) + self.given[coefficient.latent]

    def _zero(self, column: int) -> float:
        """A further term's random slope turns about its zero, which lies so many SDs below its mean."""
        sample = self._layout.sample
        return sample.centre[column] / sample.scale[column] if column < self._design.p else 0.0
