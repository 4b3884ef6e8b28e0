"""What the linear and the generalised model with any groupings share."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from nestwise.errors import UsageError
from nestwise.estimators.crossed import search
from nestwise.estimators.crossed.cholesky import Precision
from nestwise.estimators.crossed.covariance import Roots
from nestwise.estimators.crossed.layout import Layout, holds
from nestwise.estimators.estimate import Estimate, Model
from nestwise.inference.cov_types import offered_with
from nestwise.inference.jackknife import jackknife_progress
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.roots import free_pairs
from nestwise.numerics.runs import run_codes
from nestwise.numerics.symmetric import normal_effects, square_root

_FEW_GROUPS = 30  # for each entry of their covariance
_FEW_ROWS, _FEW_DENSE_EFFECTS = 5_000, 300  # up to which a second maximum is looked for


@dataclass(frozen=True, kw_only=True, eq=False)
class CrossedModel(Model):
    """A linear predictor ``x @ beta + z @ u`` with effects u for any groupings, on rows in any order.

    The parameters are in the order of a `NestedModel`'s. If one grouping holds all others, its groups
    are the independent clusters; otherwise there are none.

    Attributes
    ----------
    x, z, y : (rows, p), (rows, q) and (rows,)
        The fixed design, the random design and the outcome.
    codes : an array (rows,) for each grouping
        Each row's group. Every code from 0 to the highest occurs.
    levels, blocks : (q,)
        Each effect's grouping, in ascending order, and a label that correlated effects share.
    weights : an array (groups,) for each grouping, then (rows,)
        The power of each unit's likelihood inside the unit above it; the clusters' average 1. The groupings
        must then be nested, outermost first.
    restarts
        Whether to start again where there may be a second maximum.
    """

    x: Floats
    z: Floats
    y: Floats
    codes: tuple[Integers, ...]
    levels: Integers
    blocks: Integers
    weights: tuple[Floats, ...] | None = None
    restarts: bool = True
    cov_types: ClassVar[tuple[str, ...]] = offered_with("scores", "refits", "linearised", "crossing")

    @property
    def n_coef(self) -> int:
        return self.x.shape[1]

    @property
    def n_clusters(self) -> int:
        return 0 if self._top is None else int(self._top.max()) + 1

    @property
    def kind(self) -> str:
        return "ML" if self.weights is None else "pseudo"

    @cached_property
    def pairs(self) -> Integers:
        """The row and column (count, 2) of each free entry of the effects' covariance."""
        return free_pairs(self.blocks)

    @property
    def cluster_codes(self) -> Integers:
        """Each row's independent cluster."""
        if self._top is None:
            raise UsageError(
                "This needs independent clusters, but the groups are crossed and no grouping holds all."
            )
        return self._top

    def effects_cov(self, values: Floats) -> Floats:
        """Return the covariance (q, q) of the random effects, from all parameters."""
        return self._roots.matrix(values[self.n_coef :][: len(self.pairs)])

    def draw_linear(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        """Draw the linear predictor (size, rows), with new random effects."""
        cov, linear = self.effects_cov(values), np.tile(self.x @ values[: self.n_coef], (size, 1))
        for level, codes in enumerate(self.codes):
            own = self.levels == level
            effects = normal_effects(rng, cov[np.ix_(own, own)], size, codes.max() + 1)
            linear += np.einsum("rnq,nq->rn", effects[:, codes], self.z[:, own])
        return linear

    def with_outcome(self, outcome: Floats) -> Self:
        return self._sharing(super().with_outcome(outcome))

    def _sharing(self, other: Self, *more: str) -> Self:
        """Hand what is cached of the groupings, and any `more` by name, to an `other` model."""
        for name in ("pairs", "_layout", "_roots", "_top", *more):
            vars(other)[name] = getattr(self, name)
        return other

    def effects(self, estimate: Estimate) -> tuple[Floats, ...]:
        point = self._point(estimate)
        effects = self._layout.mix(self._loadings(point), point.modes)
        return self._layout.by_level(effects / np.sqrt(self._layout.effect_powers()))

    def effect_errors(self, estimate: Estimate) -> tuple[Floats, ...]:
        point = self._point(estimate)
        variances = point.variance * point.precision.variances(self._loadings(point))
        return self._layout.by_level(np.sqrt(variances.clip(0) / self._layout.effect_powers()))

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        values = np.full((len(clusters), self.n_params), np.nan)
        k = len(self.pairs)
        start = np.append(estimate.point[:-k], self._roots.settle(estimate.point[-k:], least=0.1))
        with jackknife_progress(clusters) as bar:
            for at, cluster in enumerate(bar.over(clusters)):
                surface = self._surface_of(np.flatnonzero(self.cluster_codes != cluster))
                point, settled = search.approach(surface, start)
                if point is not None and not (settled and estimate.status == status.CONVERGED):
                    optimum = search.finish(surface, point)
                    point = optimum.point if optimum.status <= status.BOUNDARY else None
                if point is not None:
                    values[at] = self._values(point)
        return values

    @abstractmethod
    def _surface_of(self, rows: Integers) -> search.Deviance:
        """Return the deviance of some `rows`, in the standardised parameters of all."""

    @abstractmethod
    def _values(self, point: Any) -> Floats:
        """Return the parameters on the data's scale."""

    @property
    @abstractmethod
    def _surface(self) -> search.Deviance:
        """The deviance of all rows."""

    @cached_property
    def _kept(self) -> dict[bytes, Any]:
        """The deviance at each maximum, by its position, so that it is factorised once."""
        return {}

    def _point(self, estimate: Estimate) -> Any:
        if (key := estimate.point.tobytes()) not in self._kept:
            self._kept[key] = self._surface.at(estimate.point, None)
        return self._kept[key]

    @property
    def _unit(self) -> float:
        """The scale of the linear predictor, by which it is divided to standardise it."""
        return 1.0

    @cached_property
    def _top(self) -> Integers | None:
        top = min(self.codes, key=np.max)
        return top if all(holds(top, codes) for codes in self.codes) else None

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.codes, self.levels, None if self.weights is None else self._overall[:-1])

    @cached_property
    def _overall(self) -> list[Floats]:
        """The overall weights of each grouping's groups and then of the rows: 1 without `weights`."""
        if self.weights is None:
            return [*(np.ones(codes.max() + 1) for codes in self.codes), np.ones(len(self.y))]
        by_row, overall = np.ones(len(self.y)), []
        for codes, inside in zip(self.codes, self.weights[:-1], strict=True):
            by_row = by_row * inside[codes]
            by_group = np.empty(len(inside))
            by_group[codes] = by_row
            overall.append(by_group)
        return [*overall, by_row * self.weights[-1]]

    @cached_property
    def _roots(self) -> Roots:
        totals = np.array([weights.sum() for weights in self._overall])
        return Roots(self.blocks, totals[-1] / totals[self.levels])

    @cached_property
    def _standard_z(self) -> tuple[Floats, Floats]:
        """The standardised random design (q, rows), and what takes its effects to the data's scale."""
        z, scale = self._roots.whiten(self.z)
        return z, scale * self._unit

    @cached_property
    def _weighted_z(self) -> Floats:
        """The standardised random design (q, rows) for effects times the root of their group's weight.

        A weight W turns a group's penalty into W u'u. In terms of sqrt(W) u it is the usual one again.
        """
        if self.weights is None:
            return self._standard_z[0]
        return self._standard_z[0] / np.sqrt(self._layout.effect_powers()[self._layout.place])

    def _loadings(self, point: Any) -> Floats:
        """Return what takes a group's spherical effects to those on the data's scale, as (q, q)."""
        return self._standard_z[1] @ self._roots.snap(point.position[-len(self.pairs) :])[0]

    def _variances(self, point: Any) -> tuple[Floats, Floats]:
        """Return the free entries (k,) of the effects' covariance, and their slopes (k, k) by the root."""
        roots, scale = self._roots, self._standard_z[1]
        root = roots.snap(point.position[-len(roots) :])[0]
        changes = roots.entries(scale @ roots.changes(root) @ scale.T).T * point.variance
        return changes @ roots.entries(root) / 2, changes  # Euler's identity for a quadratic

    def _root_of(self, values: Floats, variance: float = 1.0) -> Floats:
        """Return the entries of the standardised root, relative to the residual `variance`."""
        back = np.linalg.inv(self._standard_z[1])
        cov = back @ self.effects_cov(values) @ back.T / variance
        root = np.zeros_like(cov)
        for own in self._roots.members:
            root[np.ix_(own, own)] = square_root(cov[np.ix_(own, own)])
        return self._roots.entries(root)

    def _doubtful(self, point: search.Point, conflict: bool = False) -> bool:
        """Tell whether there may be a higher maximum than `point`.

        Second maxima arise in small data with few groups or a variance at zero, given slopes or unequal
        groups. They also arise where the variation within groups and that between them are in `conflict`
        about the coefficients.
        """
        layout, entries = self._layout, np.bincount(self.levels[self.pairs[:, 0]])
        if conflict:
            return self.restarts
        if len(self.y) > _FEW_ROWS or len(layout.dense) > _FEW_DENSE_EFFECTS:
            return False
        weak = (layout.counts < _FEW_GROUPS * entries).any()
        weak |= self._roots.snap(point.position[-len(self.pairs) :])[1]
        has_slopes = np.ptp(self.z, axis=0).any()
        unequal = self.weights is not None or any(np.ptp(np.bincount(own)) for own in self.codes)
        return self.restarts and bool(weak and (has_slopes or unequal))

    def _whiten(self, precision: Precision, columns: Floats) -> tuple[Floats, Integers]:
        """Return rows (rows + effects, c) whose products in each cluster are those of `columns` in inv(V).

        `columns` are (c, rows). The rows are sorted by cluster, and the second result gives the starts.
        """
        owners = np.empty(self._layout.size, np.int64)
        owners[self._layout.place] = self.cluster_codes
        owners = np.append(self.cluster_codes, owners)
        order = np.argsort(owners, kind="stable")
        return np.hstack(precision.absorb(columns)).T[order], np.append(0, np.bincount(owners).cumsum())

    def _working(self, precision: Precision, x: Floats, terms: Floats) -> Working:
        """Return the working model of the design `x` (r, rows), whose coefficients `terms` maps."""
        design, starts = self._whiten(precision, x)
        if self.weights is None:
            return Working.of(design, starts, terms=terms)
        weights = self.weights[0][run_codes(starts)]  # those inside a cluster stay in as precisions
        return Working.of(design / np.sqrt(weights)[:, None], starts, weights, terms)
