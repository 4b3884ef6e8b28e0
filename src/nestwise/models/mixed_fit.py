"""What the results of linear and logistic mixed models share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nestwise.analysis.strata import Stratum
from nestwise.design.matrices import recode, variables
from nestwise.design.random_terms import RandomPart
from nestwise.models.multilevel_fit import MultilevelFit
from nestwise.models.structure import crossings
from nestwise.numerics.arrays import Floats


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MixedFit(MultilevelFit):
    """A fit with random effects.

    Attributes
    ----------
    random : RandomPart
        The random effects of the sorted rows.
    """

    random: RandomPart

    @cached_property
    def effects_cov(self) -> Floats:
        """The covariance (q, q) of all random effects."""
        return self.random.covariance(self.estimate.values[len(self.params) :])

    @cached_property
    def strata(self) -> tuple[Stratum, ...]:
        by_level = zip(self.design.levels, self._by_level(self.random.z), strict=True)
        parameters = self.estimate.parameters
        return tuple(
            Stratum.of(parameters, level.name, level.labels, level.codes, z) for level, z in by_level
        )

    def effect_columns(self, frame: pd.DataFrame) -> list[Floats]:
        return self._by_level(np.hstack([recode(text, matrix, frame) for text, matrix in self.random.terms]))

    def predictors(self) -> list[str]:
        return super().predictors() + self._random_predictors()

    def columns_read(self, effects: bool) -> list[str]:
        if not effects:
            return super().columns_read(effects)
        groups = [name for level in self.design.levels for name in level.keys]
        return super().columns_read(effects) + self._random_predictors() + groups

    def _random_predictors(self) -> list[str]:
        return [name for text, _ in self.random.terms for name in variables(text)]

    def _by_level(self, z: Floats) -> list[Floats]:
        """Cut the columns of all random effects into those of each level."""
        return [z[:, self.random.levels == depth] for depth in range(len(self.design.levels))]

    def _facts(self) -> dict[str, str]:
        crossed = crossings(self.random)
        return super()._facts() | ({"Crossed groups": crossed} if crossed else {})
