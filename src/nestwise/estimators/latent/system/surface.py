"""A system's log-likelihood as a function of the points of a search.

The chain has the links `groups`, `implied`, and then `general`, `discrete` or the fast `shared`. Where some
sources are conditioned on, the rule of `slopes.py` averages the chain over them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Self

import numpy as np

from nestwise.estimators.latent.discrete import RULES, DiscreteEvaluation, Outcomes
from nestwise.estimators.latent.general import Evaluation
from nestwise.estimators.latent.implied import GroupDesign
from nestwise.estimators.latent.shared import SharedLikelihood
from nestwise.estimators.latent.slopes import Placement, Rule
from nestwise.estimators.latent.system.groups import GroupParameters
from nestwise.estimators.latent.system.implied import Implied
from nestwise.estimators.latent.system.layout import Layout
from nestwise.estimators.latent.system.penalty import penalty
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.pointwise import inverse_cholesky, matvec, transpose
from nestwise.numerics.symmetric import matrix_function
from nestwise.progress import evaluated

_AT_A_TIME = 150_000  # numbers in the largest arrays, so that those stay in the cache
_AGREEMENT = 2e-3  # between the log-likelihoods of two `RULES`, summed over the clusters' differences
_VANISHING = 0.02  # a standardised SD of a predictor's part, below which it has no slope to speak of


@dataclass(frozen=True, eq=False)
class SystemSurface:
    """The likelihood at points (count, r), which hold the coordinates that are `free`. The others are zero.

    Attributes
    ----------
    free : (k,), or longer
        Any further coordinates are the departures of `GroupParameters`.
    outcomes, rung
        The final outcome if it is discrete, and which of the `RULES` it takes.
    rule
        That for the sources which are conditioned on.
    """

    layout: Layout
    design: GroupDesign
    free: np.ndarray
    stabilised: bool = False
    outcomes: Outcomes | None = None
    rung: int = 0
    rule: Rule | None = None

    @classmethod
    def of(
        cls, layout: Layout, design: GroupDesign, stabilised: bool, outcomes: Outcomes | None = None
    ) -> Self:
        """Return the surface on which every parameter is free, with the coarsest rules."""
        surface = cls(layout, design, np.ones(layout.size, dtype=bool), stabilised, outcomes)
        if conditioned := layout.structure.conditioned:
            return replace(surface, rule=Rule.first(len(conditioned), surface._size // 12))
        return surface

    @cached_property
    def is_shared(self) -> bool:
        """Whether the data are complete and normal, and all groups share their covariances."""
        shares = self.design.shares
        differ = self.rule or self.layout.interactions or shares.limits_groups or shares.limits_clusters
        return self.design.cells.is_complete and not differ

    @property
    def is_exact(self) -> bool:
        """Whether it needs no quadrature."""
        return self.rule is None and self.outcomes is None

    @property
    def can_be_refined(self) -> bool:
        """Whether it uses quadrature, and there is a finer rule."""
        return self._has_finer_rung or (self.rule is not None and not self.rule.is_finest)

    @cached_property
    def diagonal(self) -> np.ndarray:
        """Mark the coordinates (r,) that are zero where a covariance is singular."""
        marks = np.zeros(len(self.free), dtype=bool)
        marks[: self.layout.size] = self.layout.may_be_zero
        return marks[self.free]

    def whole(self, points: Floats) -> Floats:
        """Return all coordinates (count, k) of `points`."""
        whole = np.zeros((len(points), len(self.free)))
        whole[:, self.free] = points
        return whole

    def standard(self, points: Floats) -> Floats:
        """Return the standard parameters (count, k) of `points`."""
        return self.layout.standard(self.whole(points))

    def jacobian(self, point: Floats) -> Floats:
        """Return the derivative (k, r) of `standard`. That is quadratic, so central differences are exact."""
        steps = np.eye(len(point))
        return (self.standard(point + steps) - self.standard(point - steps)).T / 2

    def total(self, points: Floats, _: Integers, without: Integers | None = None) -> tuple[Floats, Floats]:
        """Return what is maximised and its derivatives, as `ascend` asks. Each point may do `without` one."""
        whole = self.whole(points)
        values, totals = np.empty(len(whole)), np.empty(whole.shape)
        with np.errstate(all="ignore"):  # a step may leave the parameter space, and is then halved
            for at in self._batches(len(whole), self.is_shared):
                values[at], totals[at] = self._summed(whole[at], None if without is None else without[at])
            if self.stabilised:
                added, by_points = penalty(self.layout, whole)
                values, totals = values + added, totals + by_points
        return values, totals[:, self.free]

    def by_cluster(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the weighted, unpenalised log-likelihoods (count, clusters) and their scores (r, ...)."""
        whole = self.whole(points)
        with np.errstate(all="ignore"):
            llf, scores = zip(*(self._by_cluster(whole[at]) for at in self._batches(len(whole))), strict=True)
        return np.concatenate(llf), np.concatenate(scores, axis=1)[self.free]

    def loglik(self, point: Floats) -> float:
        """Return the log-likelihood at one point, without any penalty."""
        if self.outcomes is not None and self.rule is None:  # which spares the derivatives
            return float(self.chain(self.whole(point[None]))[2].llf[0] @ self.design.cells.cluster_weights)
        return float(replace(self, stabilised=False).total(point[None], np.zeros(1, dtype=np.int64))[0][0])

    def settled(self, point: Floats) -> Self:
        """Return the surface with rules that are fine enough at `point`."""
        surface, whole = self, self.whole(point[None])
        if self.rule is not None:
            rule, _ = self.rule.settled(self.placement(whole), partial(self._density, whole))
            surface = self if rule is self.rule else replace(self, rule=rule)
        if not surface._has_finer_rung:
            return surface
        llf = surface._by_cluster(whole)[0]
        while surface._has_finer_rung:
            finer = replace(surface, rung=surface.rung + 1)
            finer_llf = finer._by_cluster(whole)[0]
            if np.abs(finer_llf - llf).sum() < _AGREEMENT:
                break
            surface, llf = finer, finer_llf
        return surface

    def recentred(self, point: Floats, finer: bool = False) -> Self:
        """Return the surface whose rules, or the next `finer` ones, are centred at `point`."""
        surface = replace(self, rung=self.rung + 1) if finer and self._has_finer_rung else self
        if self.rule is None:
            return surface
        whole, finer = self.whole(point[None]), finer and not self.rule.is_finest
        return replace(
            surface, rule=self.rule.recentred(self.placement(whole), partial(self._density, whole), finer)
        )

    def has_vanishing_part(self, points: Floats) -> np.ndarray:
        """Mark the `points` at which a predictor has next to no variance of its own at some level."""
        structure, (row, column, level) = self.layout.structure, self.layout.entries
        own = (row == column) & (level > 0) & (row < structure.q) & self.free[self.layout.at.covariances]
        own[own] = structure.predicting[level[own], row[own]]
        return (
            np.abs(self.whole(points)[:, self.layout.at.covariances][:, own]).min(axis=1, initial=1)
            < _VANISHING
        )

    def chain(self, whole: Floats, t: Floats | None = None) -> tuple[GroupParameters, Implied, Evaluation]:
        """Evaluate `whole` (count, k), given `t` (s, nodes, count, clusters). Nodes count as points."""
        evaluated()
        if t is not None:
            whole, t = np.tile(whole, (t.shape[1], 1)), t.reshape(len(t), -1, t.shape[-1])
        parameters = GroupParameters(self.layout, self.design, whole, t)
        implied = Implied(self.layout.structure, self.design, parameters.matrices)
        if self.outcomes is None:
            return parameters, implied, Evaluation(self.design.cells, implied.moments)
        own = self.layout.standard(whole)[:, self.layout.own].T
        evaluation = DiscreteEvaluation(
            self.design.cells, implied.moments, self.outcomes, own, RULES[self.rung]
        )
        return parameters, implied, evaluation

    def placement(self, whole: Floats) -> Placement:
        """Return the normal posterior of t that has the log density's values at 0, and one SD from it."""
        s, clusters = len(self.layout.structure.conditioned), len(self.design.cells.cluster_weights)
        unit, pairs = np.eye(s), list(combinations(range(s), 2))
        nodes = np.array([np.zeros(s), *unit, *-unit, *(unit[a] + unit[b] for a, b in pairs)])
        t = np.broadcast_to(nodes.T[:, :, None, None], (s, len(nodes), len(whole), clusters))
        centre, *others = self._density(whole, t)
        above, below = np.array(others[:s]), np.array(others[s : 2 * s])
        information = np.zeros((s, s, *centre.shape))
        information[np.arange(s), np.arange(s)] = 2 * centre - above - below
        for (a, b), both in zip(pairs, others[2 * s :], strict=True):
            information[a, b] = information[b, a] = above[a] + above[b] - both - centre
        stacked = np.moveaxis(np.nan_to_num(information), (0, 1), (2, 3))
        precision = matrix_function(stacked, lambda values: 1 + values.clip(0))
        half, _ = inverse_cholesky(np.moveaxis(precision, (2, 3), (0, 1)))
        return Placement(matvec(transpose(half), matvec(half, (above - below) / 2)), transpose(half))

    @property
    def _has_finer_rung(self) -> bool:
        return self.outcomes is not None and self.rung + 1 < len(RULES)

    @cached_property
    def _shared(self) -> SharedLikelihood:
        return SharedLikelihood(self.design.cells)

    @cached_property
    def _size(self) -> int:
        """The numbers in the largest array that one point needs."""
        matrices = len(self.design.cells.counts) * self.layout.structure.d**2
        if self.outcomes is None:
            return matrices
        return max(matrices, 2 * len(self.outcomes.y) * RULES[self.rung].group[0])

    def _batches(self, count: int, shared: bool = False) -> Iterator[slice]:
        structure = self.layout.structure
        size = self._size // structure.d if shared and structure.depth == 2 else self._size
        some = max(_AT_A_TIME // size, 1)
        return (slice(low, low + some) for low in range(0, count, some))

    def _summed(self, whole: Floats, without: Integers | None) -> tuple[Floats, Floats]:
        if self.is_shared:
            evaluated()
            parameters = GroupParameters(self.layout, self.design, whole)
            implied = Implied(self.layout.structure, self.design, parameters.matrices)
            llf, by = self._shared(implied.moments, without)
            return llf, parameters.back(implied.back(by, _over_all, summed=True), _over_all)[..., 0].T
        llf, scores = self._by_cluster(whole)
        if without is not None:
            llf[np.arange(len(llf)), without] = scores[:, np.arange(len(llf)), without] = 0.0
        return llf.sum(axis=1), scores.sum(axis=2).T

    def _by_cluster(self, whole: Floats) -> tuple[Floats, Floats]:
        if self.rule is None:
            llf, (scores,) = self._given(whole, None)
        else:
            llf, (scores,) = self.rule.average(self.placement(whole), partial(self._given, whole))
        weights = self.design.cells.cluster_weights
        return weights * llf, weights * scores

    def _density(self, whole: Floats, t: Floats) -> Floats:
        """Return the log-likelihood (nodes, points, clusters) given `t`."""
        return self.chain(whole, t)[2].llf.reshape(t.shape[1:])

    def _given(self, whole: Floats, t: Floats | None) -> tuple[Floats, list[Floats]]:
        """Return the log-likelihood given `t`, and the scores."""
        parameters, implied, evaluation = self.chain(whole, t)
        by_cluster = self.design.cells.by_cluster
        scores = parameters.back(implied.back(evaluation.derivatives(), by_cluster), by_cluster)
        shape = evaluation.llf.shape if t is None else t.shape[1:]
        if isinstance(evaluation, DiscreteEvaluation):
            scores[self.layout.own] = evaluation.by_own
        scores = scores.reshape(len(scores), *shape)
        for place in range(self.layout.size)[self.layout.at.dispersion]:  # which is a square
            scores[place] *= 2 * whole[:, place, None]
        return evaluation.llf.reshape(shape), [scores]


def _over_all(values: Floats) -> Floats:
    return values if values.shape[-1] == 1 else values.sum(axis=-1, keepdims=True)
