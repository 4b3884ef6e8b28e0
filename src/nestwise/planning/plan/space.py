"""The designs that a plan chooses from, and their costs."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from nestwise import limits
from nestwise.errors import UsageError, choose, listing
from nestwise.numerics.arrays import Floats, Integers
from nestwise.planning.plan.arms import Arms
from nestwise.planning.plan.targets import MEASURES, number

_NAMES = ("clusters", "groups", "individuals")
_COLUMNS = {*MEASURES, *(f"{name}_mcse" for name in MEASURES), "cost", "stage", "reps", "varied", "met"}
_COLUMNS |= {"term", "measure", "value", "mcse", "target", "verdict"}  # of the tables, beside the levels
_THINNED_DESIGNS = 40_000  # ranges are thinned until their product is no more than this


@dataclass(frozen=True)
class SizeRange:
    """The sizes that a model allows at one level, and those that it searches unless told otherwise."""

    least: int
    most: int
    usual: tuple[int, int]


@dataclass(frozen=True)
class Space:
    """The designs in range. Levels run from the outermost in.

    Attributes
    ----------
    designs : (designs, levels)
        The number of top-level units, then the units of each level in one of the level above.
        The cheapest design is first.
    costs : (designs,)
    """

    names: tuple[str, ...]
    unit_costs: Floats
    designs: Integers
    costs: Floats
    budget: float | None
    arms: Arms

    def by_arm(self, design: Integers) -> dict[str, tuple[int, int]]:
        """Return the treated and the control units of each level that has arms."""
        treated = self.arms.treated(design)
        return {
            self.names[at]: (int(treated[at]), int(design[at] - treated[at]))
            for at in self.arms.levels.values()
        }

    def describe(self, design: Integers) -> str:
        """Put a design into words, such as "40 schools, each with 12 pupils"."""
        arms, parts = self.by_arm(design), []
        for n, name in zip(design, self.names, strict=True):
            words = f"{n:,} {name}"
            if name in arms:
                treated, control = arms[name]
                words += f" ({treated:,} treated, {control:,} control)"
            parts.append(words)
        return ", each with ".join(parts)


def design_space(
    levels: Sequence[SizeRange],
    most_drawn: tuple[int, int],
    costs: Mapping[str, float] | Sequence[float] | None,
    sizes: Mapping[str, Any] | None,
    budget: float | None,
    arms: Arms | None = None,
) -> Space:
    """Check the arguments of `nw.plan`, and list the designs.

    `most_drawn` is a depth and a limit: the units of that many levels down that one sample may hold.
    """
    names, unit_costs = _costs(costs, len(levels))
    if not isinstance(sizes, Mapping | None):
        raise UsageError(f"sizes must be a dict, such as {{{names[-1]!r}: (5, 30)}}, not {sizes!r}.")
    sizes = sizes or {}
    for name in sizes:
        choose("A key of sizes", name, names)
    wanted = [_sizes(n, sizes.get(n, level.usual), level) for n, level in zip(names, levels, strict=True)]
    candidates = _candidate_sizes(wanted)
    arms = arms or Arms()
    free = [isinstance(given, tuple) for given in wanted]  # a range, and not a list of sizes
    for level in arms.levels.values():
        if free[level]:  # equal arms need even sizes, of which the thinned candidates may hold few
            own = candidates[level]
            candidates[level] = np.union1d(own, np.minimum(own + own % 2, own[-1]))
    designs = np.stack(np.meshgrid(*candidates, indexing="ij"), axis=-1).reshape(-1, len(levels))
    designs = designs[arms.possible(designs, free)]

    def cost(of: Integers) -> Floats:
        return of.cumprod(axis=1) @ unit_costs

    if budget is not None:
        budget = number("budget", budget, 0, math.inf)
        if budget < (least := cost(designs).min()):
            raise UsageError(
                f"The smallest design in range costs {least:,.10g}, which is over the budget of "
                f"{budget:,.10g}. Raise the budget, or allow smaller sizes."
            )
        if isinstance(wanted[0], tuple):  # spend the budget to the last unit, between the candidate sizes
            full = designs[designs[:, 0] == designs[:, 0].min()]
            full[:, 0] = np.clip(budget * full[:, 0] // cost(full), *wanted[0])
            designs = np.unique(np.concatenate([designs, full]), axis=0)
            designs = designs[arms.possible(designs, free)]
        designs = designs[cost(designs) <= budget]
    depth, most = most_drawn
    drawn = designs[:, :depth].prod(axis=1)
    limits.within(f"{names[depth - 1]} in a sample", int(drawn.min()), most, "Allow smaller sizes.")
    designs = designs[drawn <= most]
    designs = designs[np.lexsort((-designs[:, 0], cost(designs)))]
    return Space(names, unit_costs, designs, cost(designs), budget, arms)


def _costs(costs: Mapping[str, float] | Sequence[float] | None, depth: int) -> tuple[tuple[str, ...], Floats]:
    names = _NAMES[-depth:]
    if costs is None:
        return names, np.eye(depth)[-1]
    if not isinstance(costs, Mapping | list | tuple) or len(costs) != depth:
        example = dict(zip(names, (500, 100, 10)[-depth:], strict=True))
        raise UsageError(
            f"This model has {depth} levels, so costs needs {depth} entries, outermost first, "
            f"such as {example}; got {costs!r}."
        )
    named = dict(costs) if isinstance(costs, Mapping) else dict(zip(names, costs, strict=True))
    if taken := [name for name in named if name in _COLUMNS or not isinstance(name, str)]:
        raise UsageError(f"{listing(taken)} cannot name a level. Use a word such as 'schools' in costs.")
    values = np.array([number(f"The cost of {name!r}", c, 0, math.inf, "[)") for name, c in named.items()])
    if not values.any():
        raise UsageError("Every cost is zero, so no design is cheaper than another. Give one a price.")
    return tuple(named), values


def _sizes(name: str, given: Any, level: SizeRange) -> tuple[int, int] | Integers:
    """Return the two ends of a range, or else the very sizes to try."""
    values = list(given) if isinstance(given, list | tuple | range | np.ndarray) else [given]
    if not values or not all(isinstance(n, Integral) and level.least <= int(n) <= level.most for n in values):
        raise UsageError(
            f"The sizes of {name!r} must be whole numbers from {level.least} to {level.most:,} in this plan: "
            f"one size, a pair (fewest, most), or a list of three or more; got {given!r}."
        )
    if len(values) != 2 or isinstance(given, range):
        return np.unique(values)
    if values[0] > values[1]:
        raise UsageError(f"Give the sizes of {name!r} as (fewest, most), not {given!r}.")
    return values[0], values[1]


def _candidate_sizes(wanted: Sequence[tuple[int, int] | Integers]) -> list[Integers]:
    """Fill each range with sizes in a constant ratio. Inner sizes matter less, so they thin faster."""
    listed = math.prod(len(sizes) for sizes in wanted if not isinstance(sizes, tuple))
    limits.within("listed designs", listed, limits.PLANNED_DESIGNS, "Give a range as a pair (fewest, most).")
    for turn in itertools.count():
        steps = 0.002 * 1.2**turn * np.array([1, 12, 12])
        candidates = [
            _spaced_sizes(sizes, step) if isinstance(sizes, tuple) else sizes
            for sizes, step in zip(wanted, steps, strict=False)
        ]
        if math.prod(map(len, candidates)) <= _THINNED_DESIGNS or steps[0] > 0.05:
            break
    return candidates


def _spaced_sizes(ends: tuple[int, int], step: float) -> Integers:
    """Return whole numbers between the `ends` whose logarithms are about `step` apart."""
    sizes = np.geomspace(*ends, 2 + int(math.log(ends[1] / ends[0]) / step))
    return np.unique(np.rint(sizes).astype(np.int64))
