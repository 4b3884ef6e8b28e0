"""Which coefficients and random effects a contextual model has.

Its *main columns* are the p further terms, of which the first is the constant, and then three for each of the
m split predictors: its parts from level 1 up. Each coefficient belongs to a product of main columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import mul

import numpy as np

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.roots import free_pairs

OWN_COLUMN = -1  # stands for the column of a random slope that is no main column


@dataclass(frozen=True, eq=False)
class Terms:
    """The terms of a model with `p` further terms and `m` split predictors.

    Attributes
    ----------
    fixed : a tuple for each coefficient
        The main columns whose product it has, in rising order.
    effects : q integers
        The main column of each random effect, those of the outermost level first. An intercept's is 0.
    effect_levels : q integers
        1 for an effect of the groups, and 2 for one of the clusters above them.
    blocks : q integers
        Effects with the same label are correlated.
    """

    p: int
    m: int
    fixed: tuple[tuple[int, ...], ...]
    effects: tuple[int, ...]
    effect_levels: tuple[int, ...]
    blocks: tuple[int, ...]

    @classmethod
    def main_effects(cls, p: int, m: int, depth: int) -> "Terms":
        """Return the model with a coefficient for each main column, and a random intercept at each level."""
        parts = [p + 3 * predictor + level for predictor in range(m) for level in range(depth)]
        levels = tuple(range(depth - 1, 0, -1))
        fixed = tuple((column,) for column in [*range(p), *parts])
        return cls(p, m, fixed, (0,) * len(levels), levels, levels)

    @cached_property
    def has_interactions(self) -> bool:
        """Whether a split predictor has a moderator."""
        return any(len(factors) > 1 for factors in self.fixed)

    @cached_property
    def slopes(self) -> list[int]:
        """The random effects that are slopes."""
        return [effect for effect, column in enumerate(self.effects) if column != 0]

    @cached_property
    def intercepts(self) -> dict[int, int]:
        """The random intercept of each level that has one."""
        pairs = enumerate(zip(self.effects, self.effect_levels, strict=True))
        return {level: effect for effect, (column, level) in pairs if column == 0}

    @property
    def is_plain(self) -> bool:
        """Whether the model has main effects and random intercepts, and nothing else."""
        return not self.has_interactions and not self.slopes

    @cached_property
    def pairs(self) -> Integers:
        """The row and column (count, 2) of each free entry of the random effects' covariance."""
        return free_pairs(np.array(self.blocks))

    @cached_property
    def targets(self) -> Integers:
        """The last factor of each coefficient: the column whose slope its other factors moderate."""
        return np.array([factors[-1] for factors in self.fixed])

    @cached_property
    def mains(self) -> Integers:
        """The coefficients that are main effects."""
        return np.flatnonzero([len(factors) == 1 for factors in self.fixed])

    def columns(self, main: Sequence[Floats]) -> list[Floats]:
        """Return each coefficient's column, from the `main` ones."""
        return [reduce(mul, [main[column] for column in factors]) for factors in self.fixed]

    def random_columns(self, main: Sequence[Floats], written: Floats | None = None) -> Floats:
        """Return the random design (rows, q). The design as `written` gives what is no main column."""
        if written is not None and not self.slopes:
            return written
        z = np.empty((len(main[0]), len(self.effects))) if written is None else written.copy()
        for effect, column in enumerate(self.effects):
            if column != OWN_COLUMN:
                z[:, effect] = main[column]
        return z

    def effects_cov(self, entries: Floats) -> Floats:
        """Return the random effects' covariance (q, q) from its free `entries`."""
        cov = np.zeros((len(self.effects), len(self.effects)))
        rows, columns = self.pairs.T
        cov[rows, columns] = cov[columns, rows] = entries
        return cov
