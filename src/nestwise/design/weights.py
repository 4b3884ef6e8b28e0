"""Sampling weights at every level: from a call's columns to the powers of a pseudo-likelihood.

A *stage* is a level of groups, or the rows. A unit's *overall* weight is the inverse of the chance that it is
in the sample. Its weight *inside* its group is the inverse of that chance once the group is in the sample.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.columns import column_name, find_column, numbers
from nestwise.design.macro import labels
from nestwise.design.nesting import Level
from nestwise.design.weight_checks import kish, refuse_light_groups, refuse_uneven_top
from nestwise.errors import DataError, UsageError, choose, listing, suggestion
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_codes, run_sums

GroupWeights = Mapping[str, str | float] | Literal[False] | None
_ROUNDING = 1e-6  # the relative spread that single precision can leave in one group's weight


@dataclass(frozen=True, eq=False)
class LevelWeights:
    """The power of each unit's likelihood inside the unit above it (Rabe-Hesketh and Skrondal 2006).

    Attributes
    ----------
    inside : an array for each stage
        For the groups of each level, outermost first, and then for the design's sorted rows.
    overall : (rows,)
        For each row, the product of its own power and those of all its groups.
    sources : dict
        For each stage: where its weights came from, in words.
    columns
        What the call asked for.
    """

    inside: tuple[Floats, ...]
    overall: Floats
    sources: dict[str, str]
    columns: "WeightColumns"

    @property
    def clusters(self) -> Floats:
        """The powers of the top-level clusters, which average 1."""
        return self.inside[0]

    @property
    def groups(self) -> Floats:
        """The powers of the innermost groups. With two levels those are the clusters, and these are 1."""
        return self.inside[-2] if len(self.inside) > 2 else np.ones(len(self.clusters))

    @property
    def rows(self) -> Floats:
        """The powers of the rows."""
        return self.inside[-1]

    def note(self) -> str:
        """Say what was used at each level."""
        used = "; ".join(f"for {name}, {source}" for name, source in self.sources.items())
        return f"Sampling weights: {used}. The log-likelihood is a pseudo-likelihood."


@dataclass(frozen=True, eq=False)
class _Stage:
    """The overall `weights` of one stage's units, with their `source` in words and any `column`."""

    weights: Floats
    source: str
    column: str | None = None
    scalable: bool = True  # False if the weights cannot differ inside a group


@dataclass(frozen=True)
class WeightColumns:
    """A call's ``weights``, ``group_weights`` and ``scale_weights``, checked. True if it has any weights."""

    rows: str | None = None
    groups: GroupWeights = None
    scale: bool = True

    def __post_init__(self) -> None:
        choose("scale_weights", self.scale, (True, False))
        if not (self.groups is None or self.groups is False or isinstance(self.groups, Mapping)):
            raise UsageError(
                "group_weights gives the column of each level's weight, as in {'school': 'w_school'}, or is "
                f"False for none; got a {type(self.groups).__name__}."
            )
        for level, given in self._by_level.items():
            if isinstance(given, Real) and (isinstance(given, bool) or not 0 < float(given) < np.inf):
                raise UsageError(
                    f"group_weights gives {level!r} the weight {given!r}. Give the name of a column, or a "
                    "positive number, such as 1, for the same weight in every group."
                )

    def __bool__(self) -> bool:
        return self.rows is not None or bool(self.groups)

    @property
    def group_columns(self) -> list[str]:
        """The columns of the groups' weights."""
        return [column_name(given) for given in self._by_level.values() if not isinstance(given, Real)]

    def added_to(self, design: ModelFrame, data: pd.DataFrame) -> ModelFrame:
        """Return a `design` of nested levels, which was made from `data`, with any `level_weights`."""
        if not self:
            return design
        levels, given = design.levels, self._given(design, data)
        row_weights = self._row_weights(design, given)
        stages = self._stages(design, given, row_weights)
        members = _members(levels)
        inside = [stages[0].weights / stages[0].weights.mean()]
        for (outer, stage), starts in zip(pairwise(stages), members, strict=True):
            divisor = run_sums(stage.weights, starts) / np.diff(starts) if self.scale else outer.weights
            inside.append(stage.weights / divisor[run_codes(starts)])

        if not self.scale:
            columns = [stage.column for stage in stages]
            refuse_light_groups(levels, [stage.weights for stage in stages], columns, members)
        elif len(levels) > 1 and 0 not in given and self.groups is not False:
            refuse_uneven_top(levels[0], inside[0], _innermost_column(stages), self._by_level)
        found = LevelWeights(
            tuple(inside), _products(inside, members)[-1], self._sources(levels, stages), self
        )
        return replace(design, weights=row_weights, level_weights=found)

    @property
    def _by_level(self) -> Mapping[str, str | float]:
        return self.groups or {}

    def _given(self, design: ModelFrame, data: pd.DataFrame) -> dict[int, _Stage]:
        """Return the levels that ``group_weights`` names, by depth."""
        stages = {}
        for name, given in self._by_level.items():
            depth = level_named(design, name, "group_weights")
            level = design.levels[depth]
            if isinstance(given, str):
                stages[depth] = _Stage(_one_for_each(design, data, level, given), repr(given), given)
            else:
                weights = np.full(len(level), float(given))
                stages[depth] = _Stage(weights, "the same in every group", scalable=not self.scale)
        return stages

    def _row_weights(self, design: ModelFrame, given: dict[int, _Stage]) -> Floats:
        """Return the rows' overall weights: their own, or else those of their innermost weighted group."""
        if design.weights is not None:
            return design.weights
        from_columns = [depth for depth, stage in given.items() if stage.column is not None]
        depth = max(from_columns if self.scale and from_columns else given)
        return given[depth].weights[design.levels[depth].codes]

    def _stages(self, design: ModelFrame, given: dict[int, _Stage], row_weights: Floats) -> list[_Stage]:
        """Return the overall weights of every stage, filling in the levels that were not `given`."""
        stages: list[_Stage] = []
        for depth, level in enumerate(design.levels):
            if depth:
                inherited = stages[-1].weights[run_codes(design.levels[depth - 1].children(level))]
            else:
                inherited = np.ones(len(level))
            if depth in given:
                stages.append(given[depth])
            elif self.groups is False or not self.scale:
                stages.append(_Stage(inherited, "none", scalable=False))
            elif self.rows is None and depth > max(given):
                stages.append(_Stage(inherited, "none of its own", scalable=False))
            else:
                means = run_sums(row_weights, level.starts) / level.sizes
                stages.append(_Stage(means, "the mean of its rows' weights"))
        if self.rows is None:
            return [*stages, _Stage(row_weights, "none of their own", scalable=False)]
        return [*stages, _Stage(row_weights, repr(self.rows), self.rows)]

    def _sources(self, levels: tuple[Level, ...], stages: list[_Stage]) -> dict[str, str]:
        """Say where each stage's weights came from, and how they became weights inside a group."""
        names = [*(repr(level.name) for level in levels), "rows"]
        sources = {names[0]: stages[0].source}
        for name, stage, outer in zip(names[1:], stages[1:], levels, strict=True):
            sources[name] = stage.source
            if stage.scalable and self.scale:
                sources[name] += f", scaled to the size of each group of {outer.name!r}"
            elif stage.scalable:
                sources[name] += (
                    f", over any weight of {outer.name!r} and unscaled, so that the scale matters"
                )
        return sources


def level_named(design: ModelFrame, name: str, option: str) -> int:
    """Return the depth of the level that a key of `option` names, in full or by its last column."""
    names = [level.name for level in design.levels]
    for depth, known in enumerate(names):
        if name in (known, known.rpartition(":")[2]):
            return depth
    raise UsageError(
        f"{option} names the level {name!r}, but the levels are {listing(names)}.{suggestion(name, names)}"
    )


def effective_sizes(design: ModelFrame) -> pd.Series:
    """Return Kish's effective sample size of each level and of the rows."""
    names = [*(level.name for level in design.levels), "rows"]
    if design.level_weights is None:
        return pd.Series([*map(len, design.levels), len(design.rows)], names, dtype=float)
    overall = _products(design.level_weights.inside, _members(design.levels))
    return pd.Series([kish(weights) for weights in overall], names)


def _innermost_column(stages: list[_Stage]) -> str | None:
    """Return the column from which a level without one takes its weights."""
    return next((stage.column for stage in reversed(stages) if stage.column is not None), None)


def _members(levels: tuple[Level, ...]) -> list[Integers]:
    """Return, for each level, where its groups start among the units of the next stage."""
    return [*(outer.children(inner) for outer, inner in pairwise(levels)), levels[-1].starts]


def _products(inside: Sequence[Floats], members: list[Integers]) -> list[Floats]:
    """Return each stage's weights `inside` their groups, times those of all the groups above."""
    overall = [inside[0]]
    for weights, starts in zip(inside[1:], members, strict=True):
        overall.append(weights * overall[-1][run_codes(starts)])
    return overall


def _one_for_each(design: ModelFrame, data: pd.DataFrame, level: Level, column: str) -> Floats:
    """Return each group's value of `column`, or name the groups in which it is negative or varies."""
    values = numbers(design.frame[column], column)
    low = np.minimum.reduceat(values, level.starts[:-1])
    high = np.maximum.reduceat(values, level.starts[:-1])
    if (bad := ~np.isfinite(high) | (low < 0)).any():
        raise DataError(
            f"Weights must be finite and not negative, but {column!r} is not in the "
            f"{some_groups(level, bad)}: it has {listing(np.where(low < 0, low, high)[bad], 3)}."
        )
    varies = high - low > _ROUNDING * high
    if design.dropped.rows and (zero := numbers(find_column(data, column), column) == 0).any():
        keys = pd.DataFrame({name: find_column(data, name).array[zero] for name in level.keys})
        varies |= level.labels.isin(keys.set_index(list(level.keys)).index)  # such rows were dropped
    if varies.any():
        raise DataError(
            f"{column!r} varies inside the {some_groups(level, varies)}, but a group has one weight. If it "
            f"is the rows' weight, give it as weights={column!r}."
        )
    return high


def some_groups(level: Level, which: np.ndarray) -> str:
    """Name the groups of a `level` that the mask `which` marks."""
    noun = "groups" if which.sum() > 1 else "group"
    return f"{noun} {listing(labels(level.labels[which]), 5)} of {level.name!r}"
