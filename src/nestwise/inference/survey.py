"""The covariance that a survey's design implies: from strata and primary units, or from replicate weights.

Either design gives it in two ways. It is *linearised* from each cluster's influence on the estimates, or
comes from *replicates*, which are fits with other weights. Both are centred as R's survey package centres
them with ``mse = TRUE``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from nestwise.inference.jackknife import EXACT_REFITS, jackknife_progress
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_sums
from nestwise.progress import Progress

Weights = tuple[Floats, ...]  # of each level's groups, outermost first, and of the rows: each inside the last
Refit = Callable[
    [Iterable[Weights]], Floats
]  # to the changes (count, k) of the estimates; NaN where it fails

NEARLY_NONE = 1e-10  # the factor of a unit that a replicate leaves out, which spares every model a case


class NoReplicate(Exception):
    """The model has no fit with a replicate's weights. The message names that replicate."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SurveyDesign(ABC):
    """The design of a model's sorted rows.

    Attributes
    ----------
    inside : Weights
        The model's own weights.
    members : an array for each level
        Where its groups start among the units of the next: groups, or at last the rows.
    starts : (clusters + 1,)
        The first row of each of the model's clusters.
    given_df : float, optional
        The degrees of freedom, if the user has set them.
    """

    inside: Weights
    members: Sequence[Integers]
    starts: Integers
    given_df: float | None = None

    @cached_property
    def df(self) -> float:
        """The design's degrees of freedom."""
        return float(max(self._own_df(), 1) if self.given_df is None else self.given_df)

    @abstractmethod
    def describe(self) -> str:
        """Say what the design has."""

    @abstractmethod
    def linearised(self, influence: Floats) -> Floats:
        """Return the covariance (k, k), from each cluster's score times the inverse information."""

    @abstractmethod
    def replicated(self, influence: Floats, refit: Refit) -> Floats:
        """Return the covariance (k, k) from refits, or raise `NoReplicate`."""

    @abstractmethod
    def resampled(self, refit: Refit) -> Floats:
        """Return the same for estimates whose influence is not known. One that a refit lacks gets NaN."""

    @cached_property
    def drawn_together(self) -> Integers | None:
        """A code that the clusters of one primary unit share, or None if each was drawn by itself.

        A unit that was certain to be drawn has no sampling error to hide, so its clusters stay apart.
        """
        units, is_certain = self._cluster_units()
        units = np.where(is_certain, units.max() + 1 + np.arange(len(units)), units)
        return units if np.bincount(units).max() > 1 else None

    def take(self, kept: np.ndarray) -> Self:
        """Return the design of the rows that are marked, if each is a cluster. The others become a domain."""
        return replace(self, inside=(self.inside[0][kept],), starts=np.arange(kept.sum() + 1))

    def divided(self, factors: Floats) -> Weights:
        """Share out among the levels the `factors` (rows,) by which a replicate multiplies the weights.

        A group's weight is multiplied by the weighted mean of its members' factors, and a member's weight
        inside the group by its own factor over that mean. So the weights inside a group keep their sum.
        """
        factors, found = np.maximum(factors, NEARLY_NONE, dtype=float), []
        for weights, starts in zip(self.inside[:0:-1], self.members[::-1], strict=True):
            changed = weights * factors
            factors = run_sums(changed, starts) / run_sums(weights, starts)
            found.append(changed / factors.repeat(np.diff(starts)))
        top = self.inside[0] * factors
        return (top / top.mean(), *found[::-1])

    @abstractmethod
    def _own_df(self) -> int:
        """Return the degrees of freedom that the design itself has."""

    @abstractmethod
    def _cluster_units(self) -> tuple[Integers, np.ndarray]:
        """Return a code for each cluster's primary unit, and whether that was certain to be drawn."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Stages(SurveyDesign):
    """Primary units that were drawn in strata. Those that have no fitted row count too, as in a domain.

    Attributes
    ----------
    units : (rows,)
        Each row's primary unit. A cluster lies inside one.
    strata, unsampled, names : (units,)
        Each unit's stratum, as a code; the share of that stratum's units that was not drawn; and its label.
    """

    units: Integers
    strata: Integers
    unsampled: Floats
    names: pd.Index

    def describe(self) -> str:
        strata = self.strata.max() + 1
        return f"{len(self.strata):,} primary units" + (f" in {strata:,} strata" if strata > 1 else "")

    def linearised(self, influence: Floats) -> Floats:
        deviations = self._deviations(influence)
        return deviations.T @ deviations

    def replicated(self, influence: Floats, refit: Refit) -> Floats:
        """Leave out each unit, and let the rest of its stratum stand in (JKn).

        The `EXACT_REFITS` most influential units are refitted. The others keep their linear term.
        """
        deviations = self._deviations(influence)
        squares = np.nan_to_num(deviations) ** 2
        distance = (squares / np.maximum(squares.sum(axis=0), 1e-300)).sum(axis=1)
        drawn = np.flatnonzero(self.unsampled > 0)
        chosen = drawn[np.argsort(distance[drawn])[-EXACT_REFITS:]]
        deviations[chosen] = self._left_out(chosen, refit)
        if (failed := _failed(deviations[chosen], influence)) is not None:
            raise NoReplicate(f"without the primary unit {self.names[chosen[failed:]].tolist()[0]!r}")
        return deviations.T @ deviations

    def resampled(self, refit: Refit) -> Floats:
        deviations = self._left_out(np.flatnonzero(self.unsampled > 0), refit)
        return deviations.T @ deviations

    def _left_out(self, chosen: Integers, refit: Refit) -> Floats:
        """Return the change without each of the units `chosen`, on the scale of `_deviations`."""
        sizes = self._sizes

        def without(unit: int) -> Weights:
            factors = np.where(self.strata == self.strata[unit], sizes / (sizes[unit] - 1), 1.0)
            factors[unit] = 0.0
            return self.divided(factors[self.units])

        with jackknife_progress(chosen) as bar:
            shifts = refit(map(without, bar.over(chosen)))
        return shifts * np.sqrt(self.unsampled * (sizes - 1) / sizes)[chosen, None]

    def take(self, kept: np.ndarray) -> Self:
        return replace(super().take(kept), units=self.units[kept])

    @cached_property
    def _sizes(self) -> Integers:
        """The number of units in each unit's stratum."""
        return np.bincount(self.strata)[self.strata]

    def _deviations(self, influence: Floats) -> Floats:
        """Return each unit's influence less its stratum's mean, scaled to give the variance as products."""
        owners, sizes = self.units[self.starts[:-1]], self._sizes[:, None]
        totals = np.column_stack([np.bincount(owners, column, len(sizes)) for column in influence.T])
        sums = np.column_stack([np.bincount(self.strata, column) for column in totals.T])
        scales = np.sqrt(self.unsampled[:, None] * sizes / np.maximum(sizes - 1, 1))
        return (totals - sums[self.strata] / sizes) * scales

    def _own_df(self) -> int:
        present = np.bincount(self.units, minlength=len(self.strata)) > 0
        return int(present.sum()) - len(np.unique(self.strata[present]))

    def _cluster_units(self) -> tuple[Integers, np.ndarray]:
        units = self.units[self.starts[:-1]]
        return units, self.unsampled[units] == 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Replicates(SurveyDesign):
    """Replicate weights.

    Attributes
    ----------
    factors : (replicates, rows)
        Each replicate's weights over the full ones, in single precision.
    scales, names : (replicates,)
        What multiplies each one's squared change of an estimate, and its column.
    method : str
        Its name in a summary.
    """

    factors: Floats
    scales: Floats
    names: Sequence[str]
    method: str

    def describe(self) -> str:
        return f"{len(self.names):,} replicates ({self.method})"

    def linearised(self, influence: Floats) -> Floats:
        shifts = np.array([(self.of_clusters(factors) - 1) @ influence for factors in self.factors])
        return shifts.T * self.scales @ shifts

    def replicated(self, influence: Floats, refit: Refit) -> Floats:
        shifts = self._shifts(refit)
        if (failed := _failed(shifts, influence)) is not None:
            raise NoReplicate(f"with the replicate weights {self.names[failed]!r}")
        return shifts.T * self.scales @ shifts

    def resampled(self, refit: Refit) -> Floats:
        shifts = self._shifts(refit)
        return shifts.T * self.scales @ shifts

    def of_clusters(self, factors: Floats) -> Floats:
        """Return the factor that `divided` gives each cluster, before their weights get a mean of 1."""
        for weights, starts in zip(self.inside[:0:-1], self.members[::-1], strict=True):
            factors = run_sums(weights * factors, starts) / run_sums(weights, starts)
        return factors

    def take(self, kept: np.ndarray) -> Self:
        return replace(super().take(kept), factors=self.factors[:, kept])

    def _shifts(self, refit: Refit) -> Floats:
        with Progress("Replicate weights", len(self.factors), "refits") as bar:
            return refit(map(self.divided, bar.over(self.factors)))

    def _own_df(self) -> int:
        """It is the number of ways in which the replicates differ, and less than their own number."""
        products = np.zeros((len(self.names), len(self.names)))
        for first in range(0, self.factors.shape[1], 20_000):
            changes = self.factors[:, first : first + 20_000].astype(float) - 1
            products += changes @ changes.T
        sizes = np.linalg.eigvalsh(products)
        return min(int((sizes > 1e-7 * sizes[-1]).sum()), len(sizes) - 1)

    def _cluster_units(self) -> tuple[Integers, np.ndarray]:
        """A unit is what all replicates lower or raise together. Smaller changes adjust for non-response."""
        factors = self.factors[:, self.starts[:-1]]
        margin = (1 - factors.min()) / 2
        marks = np.packbits(np.vstack([factors < 1 - margin, factors > 1 + margin]), axis=0)
        patterns = np.ascontiguousarray(marks.T).view(f"S{len(marks)}").ravel()
        return np.unique(patterns, return_inverse=True)[1], marks.sum(axis=0) == 0


def _failed(shifts: Floats, influence: Floats) -> int | None:
    """Return the first replicate that lacks a parameter which the full sample has."""
    lacking = np.isnan(shifts[:, np.isfinite(influence[0])]).any(axis=1)
    return int(lacking.argmax()) if lacking.any() else None
