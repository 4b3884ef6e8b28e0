"""Which constructs, equations and random effects a system has.

A *construct* is a variable with a part at each level, from its lowest one up. It is measured by one response,
which it then equals, or by several items. The *final outcome* is the last of the q constructs, and the others
have main columns as in `terms.py`. A construct without an equation is *exogenous*.

A *source* is what varies by chance: the q constructs' residuals, and after those the random slopes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nestwise.estimators.families import Family
from nestwise.estimators.latent.terms import Terms
from nestwise.numerics.arrays import Integers

_WITH_INTERCEPTS = (-1, -1)  # the block of the random slopes that are correlated with their intercept


class Coefficient(NamedTuple):
    """The slope of a main `column` on an `outcome`.

    It is multiplied by the `observed` further terms, and by the level-2 part of the construct `latent`.
    """

    outcome: int
    column: int
    observed: tuple[int, ...] = ()
    latent: int | None = None


class RandomSlope(NamedTuple):
    """A slope that varies between top-level clusters. Those of one `block` are correlated."""

    outcome: int
    column: int
    block: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Structure:
    """A recursive system with `p` further terms, on data of `depth` levels.

    Attributes
    ----------
    owners : d integers
        The construct that each response measures, in rising order.
    levels : q integers
        The lowest level of each construct, from 0 for the rows.
    further_levels : p integers
        The same for the further terms. The constant's is -1.
    equations
        The terms of each outcome, with every predictor's own equation before it.
    family
        That of the final outcome, unless it is normal. Its construct is then the linear predictor.
    """

    p: int
    depth: int
    owners: tuple[int, ...]
    levels: tuple[int, ...]
    further_levels: tuple[int, ...]
    equations: Mapping[int, Terms]
    family: Family | None = None

    @property
    def q(self) -> int:
        """The number of constructs."""
        return len(self.levels)

    @property
    def d(self) -> int:
        """The number of responses."""
        return len(self.owners)

    @property
    def top(self) -> int:
        """The level of the independent clusters."""
        return self.depth - 1

    @cached_property
    def firsts(self) -> Integers:
        """Each construct's first response, which gives it its scale."""
        return np.searchsorted(self.owners, np.arange(self.q))

    @cached_property
    def items(self) -> Integers:
        """The responses that are one of several items."""
        return np.flatnonzero(np.bincount(self.owners)[list(self.owners)] > 1)

    @cached_property
    def exogenous(self) -> list[int]:
        """The constructs without an equation."""
        return [construct for construct in range(self.q) if construct not in self.equations]

    def part(self, column: int) -> tuple[int, int]:
        """Return the construct and the level of a main column that is a part."""
        return divmod(column - self.p, 3)

    def level_of(self, column: int) -> int:
        """Return the level of any main column."""
        return self.further_levels[column] if column < self.p else self.part(column)[1]

    @cached_property
    def coefficients(self) -> list[Coefficient]:
        """Those of each equation in turn."""
        return [
            self._coefficient(outcome, factors)
            for outcome, terms in self.equations.items()
            for factors in terms.fixed
        ]

    @cached_property
    def paths(self) -> list[Coefficient]:
        """The slopes of the exogenous constructs on each further term that can predict them."""
        return [
            Coefficient(construct, column)
            for column in range(self.p)
            for construct in self.exogenous
            if column == 0 or self.further_levels[column] >= self.levels[construct]
        ]

    @cached_property
    def slopes(self) -> list[RandomSlope]:
        """The random slopes of each equation in turn."""
        slopes = []
        for outcome, terms in self.equations.items():
            with_intercept = [terms.blocks[effect] for effect in terms.intercepts.values()]
            for effect in terms.slopes:
                block = terms.blocks[effect]
                label = _WITH_INTERCEPTS if block in with_intercept else (outcome, block)
                slopes.append(RandomSlope(outcome, terms.effects[effect], label))
        return slopes

    @cached_property
    def conditioned(self) -> list[int]:
        """The top level's sources that multiply a latent part. Given these, the responses are normal."""
        moderators = {own.latent for own in self.coefficients if own.latent is not None}
        return [*sorted(moderators), *range(self.q, self.q + len(self.slopes))]

    @cached_property
    def steps(self) -> Integers:
        """How many equations lie on the longest way to each construct: 0 if it is exogenous."""
        steps = np.zeros(self.q, dtype=np.int64)
        for outcome in self.equations:
            steps[outcome] = 1 + max((steps[construct] for construct in self.predictors(outcome)), default=0)
        return steps

    def predictors(self, outcome: int) -> set[int]:
        """Return the constructs in the equation of `outcome`."""
        columns = {column for factors in self.equations[outcome].fixed for column in factors}
        return {self.part(column)[0] for column in columns if column >= self.p}

    @cached_property
    def predicting(self) -> np.ndarray:
        """Mark the parts (depth, q) that stand in some equation."""
        marks = np.zeros((self.depth, self.q), dtype=bool)
        for terms in self.equations.values():
            for column in {column for factors in terms.fixed for column in factors if column >= self.p}:
                construct, level = self.part(column)
                marks[level, construct] = True
        return marks

    def varies(self, source: int, level: int) -> bool:
        """Tell whether a source has a variance at a `level`."""
        if source >= self.q:
            return level == self.top
        if level == self.levels[source]:  # a family fixes the variance at its outcome's own level
            return self.family is None or source < self.q - 1
        has_intercept = source not in self.equations or level in self.equations[source].intercepts
        return has_intercept and level > self.levels[source]

    def correlated(self, a: int, b: int) -> bool:
        """Tell whether two sources have a covariance, at a level at which both vary.

        No path joins two constructs of the same step, so their residuals are free to be correlated.
        """
        a, b = sorted((a, b))
        if b < self.q:
            return bool(self.steps[a] == self.steps[b])
        block = self.slopes[b - self.q].block
        if a >= self.q:
            return block == self.slopes[a - self.q].block
        return block == _WITH_INTERCEPTS and a in self.equations

    def _coefficient(self, outcome: int, factors: tuple[int, ...]) -> Coefficient:
        """Of two parts in a product, the moderator is one that is exogenous and at level 2."""

        def can_moderate(column: int) -> bool:
            construct, level = self.part(column)
            return level == 1 and construct not in self.equations

        parts = sorted((column for column in factors if column >= self.p), key=can_moderate)
        if not parts:
            return Coefficient(outcome, factors[0])
        observed = tuple(column for column in factors if column < self.p)
        return Coefficient(outcome, parts[0], observed, self.part(parts[1])[0] if len(parts) > 1 else None)
