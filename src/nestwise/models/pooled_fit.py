"""The result of a single-level regression."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from nestwise.analysis.imputations import averaged
from nestwise.design.columns import name_index
from nestwise.design.matrices import recode
from nestwise.errors import UsageError, listing
from nestwise.estimators.parameters import Variable, coefficients
from nestwise.estimators.single_level import absorbed
from nestwise.estimators.single_level.pooled import SingleLevelModel
from nestwise.models.family_fit import FamilyFit
from nestwise.models.results import Fit
from nestwise.numerics.arrays import Floats


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SingleLevelFit(Fit):
    """A fit without random effects.

    Attributes
    ----------
    cov_type : {"model", "robust", "hc2", "cr2", "jackknife", "stata"}
    cluster, absorb : str or None
        The columns. The clusters are ``design.levels[0]``.
    """

    cluster: str | None
    absorb: str | None
    model: SingleLevelModel

    @property
    def n_params(self) -> int:
        """The number of parameters that were estimated, absorbed constants included."""
        return self.model.spent + self.model.n_params - self.model.n_coef

    @property
    def observed(self) -> Floats:
        """The outcome as the model has it, sorted as in `design`."""
        return self.model.y

    def fitted_columns(self) -> Floats:
        return self.model.x

    def fitted_effects(self) -> Floats | float:
        return self.model.constants

    def fixed_part(self) -> tuple[Floats, Floats | float]:
        return super().fixed_part()[0] + self.model.constants, 0.0

    def columns_read(self, effects: bool) -> list[str]:
        if self.absorb is not None and (effects or self.model.units is None):
            return [*super().columns_read(effects), self.absorb]
        return super().columns_read(effects)

    def new_columns(self, frame: pd.DataFrame) -> Floats:
        columns = super().new_columns(frame)
        if self.absorb is not None and self.model.units is None:  # a fit from `with_constants`
            dummies = self._dummies(frame)
            columns[:, -dummies.shape[1] :] = dummies
            columns[self._unpredictable(frame)] = np.nan
        return columns

    def new_effects(self, frame: pd.DataFrame) -> Floats | float:
        """A group that was not fitted has no constant: NaN."""
        if self.absorb is None:
            return 0.0
        constants = np.bincount(self._units, self.model.constants) / np.bincount(self._units)
        return np.where(self._unpredictable(frame), np.nan, constants[self._codes(frame)])

    def omitted_columns(self, frame: pd.DataFrame) -> Floats:
        """In the fitted rows, an omitted column is its group's constant plus multiples of the kept ones."""
        if self.absorb is None or not self._omitted:
            return super().omitted_columns(frame)
        multipliers, constants = self._omitted_relation
        columns = recode(self.design.formula.fixed, self.design.fixed, frame)
        departures = columns @ multipliers - constants[self._codes(frame)]
        scale = np.abs(self.design.fixed.values[:, self._omitted]).max(axis=0)
        return np.where(np.abs(departures) > 1e-11 * scale, departures, 0.0)

    def gaps(self) -> str:
        if self.absorb is None or not self._omitted:
            return super().gaps()
        omitted = listing([self.design.fixed.names[j] for j in self._omitted])
        return f"it needs the coefficient of {omitted}, which the constants of {self.absorb!r} absorb"

    def absorbed_groups(self) -> np.ndarray | None:
        return self.model.units

    def with_constants(self) -> Self:
        return self if self.model.units is None else self._with_constants

    @cached_property
    def _with_constants(self) -> Self:
        """The fit with a dummy for each absorbed group."""
        if not absorbed.affordable(len(self._groups), self.nobs):
            raise UsageError(
                f"This needs the standard errors of the constants of {self.absorb!r}, and there are too many "
                f"to estimate ({len(self._groups):,}). Give the groups a random intercept instead, with "
                "nw.lmm or nw.glmm."
            )
        model, dummies = self.model, self._dummies(self.design.frame)
        labels = self._groups[-dummies.shape[1] :]
        added = coefficients((Variable(f"C({self.absorb})", f"{label}"),) for label in labels)
        parameters = (*model.parameters[: model.n_coef], *added, *model.parameters[model.n_coef :])
        model = replace(model, parameters=parameters, x=np.hstack([model.x, dummies]), units=None)
        estimate = model.fit()
        params = pd.Series(estimate.coef, name_index(model.names[: model.n_coef]))
        uncertainty = model.uncertainty(estimate, self.cov_type)
        return replace(self, model=model, params=params, estimate=estimate, uncertainty=uncertainty)

    @cached_property
    def _groups(self) -> pd.Index:
        """The labels of the absorbed groups."""
        return pd.Index(pd.unique(self.design.frame[self.absorb].to_numpy()))

    @cached_property
    def _units(self) -> np.ndarray:
        return self._codes(self.design.frame)

    def _codes(self, frame: pd.DataFrame) -> np.ndarray:
        """Return each row's place among `_groups`, or -1."""
        return self._groups.get_indexer(frame[self.absorb].to_numpy())

    def _dummies(self, frame: pd.DataFrame) -> Floats:
        """Return a column for each group, but for the first if the intercept stands for it."""
        first = 1 if "Intercept" in self.params else 0
        return (self._codes(frame)[:, None] == np.arange(first, len(self._groups))).astype(float)

    def _unpredictable(self, frame: pd.DataFrame) -> np.ndarray:
        """Mark the rows of new groups, and those that change a term which the constants absorb."""
        return (self._codes(frame) < 0) | self.omitted_columns(frame).any(axis=1)

    @cached_property
    def _omitted(self) -> list[int]:
        return [j for j, name in enumerate(self.design.fixed.names) if name not in self.params]

    @cached_property
    def _omitted_relation(self) -> tuple[Floats, Floats]:
        """The combinations (columns, omitted) that are constant in each group, and their values there."""
        x, names = self.design.fixed.values, self.design.fixed.names
        kept = [j for j, name in enumerate(names) if j not in self._omitted and name != "Intercept"]
        within = absorbed.deviations(x, self._units, np.ones(len(x)))
        multipliers = np.eye(len(names))[:, self._omitted]
        multipliers[kept] = -np.linalg.lstsq(within[:, kept], within[:, self._omitted])[0]
        first_rows = np.unique(self._units, return_index=True)[1]
        return multipliers, x[first_rows] @ multipliers

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if self.cluster is not None:
            clusters = f"clustered by {self.cluster} ({self.model.n_clusters:,} clusters)"
            facts["Standard errors"] = f"{clusters}: {facts['Standard errors']}"
        return facts if self.absorb is None else facts | {"Absorbed": self.absorb}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PooledFit(SingleLevelFit):
    """What `nestwise.pooled` returns for least squares."""

    @property
    def sigma2(self) -> float:
        """The residual variance."""
        return float(self.estimate.values[-1])

    @property
    @averaged
    def rsquared(self) -> float:
        """The share of variance explained, about zero if there is no constant."""
        y, weights = self.model.y, self.model.weights
        centre = np.average(y, weights=weights) if "Intercept" in self.params or self.absorb else 0.0
        total = np.average((y - centre) ** 2, weights=weights) * len(y)
        return float(1 - self.sigma2 * (len(y) - self.model.spent) / total)

    def ordinary_r2(self) -> float:
        return self.rsquared

    def _facts(self) -> dict[str, str]:
        return super()._facts() | {"R squared": f"{self.rsquared:.3f}"}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GeneralisedPooledFit(FamilyFit, SingleLevelFit):
    """What `nestwise.pooled` returns for any other family. Its `sigma2` and `rsquared` are NaN."""

    sigma2: ClassVar[float] = np.nan
    rsquared: ClassVar[float] = np.nan

    def _tables(self) -> dict[str, pd.DataFrame]:
        return self._with_ratios(super()._tables())
