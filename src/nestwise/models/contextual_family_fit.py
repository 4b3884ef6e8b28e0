"""The results of contextual models whose outcome is binary, ordinal or a count."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nestwise.analysis.imputations import averaged_by_row
from nestwise.estimators.latent.terms import Terms
from nestwise.models.contextual_fit import ImpliedVariancesFit
from nestwise.models.contextual_system_fit import SystemFit
from nestwise.models.glmm_fit import GeneralisedMixedFit
from nestwise.models.standardized import split_slopes
from nestwise.numerics.arrays import Floats, Integers


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ManifestFamilyFit(GeneralisedMixedFit, ImpliedVariancesFit):
    """What `contextual` returns for the manifest model with a `family`. It has all that a fit of `glmm` has.

    The outcome's `level_variances` are on the scale of the link: those of the fixed part and of the effects.
    """

    def fitted_columns(self) -> Floats:
        return self.model.x

    def _check_outcomes(self, outcomes: Floats) -> None:
        super()._check_outcomes(outcomes if outcomes.ndim == 2 else outcomes[..., -1])

    @cached_property
    def _split_slopes(self) -> Integers:
        terms: Terms = self.model.terms
        places = split_slopes(terms)
        return np.array(
            [places, *np.divmod(terms.targets[places] - terms.p, 3), np.full(len(places), terms.m)]
        )

    @cached_property
    def _of_predictors(self) -> tuple[Floats, Floats]:
        variances = self.model.level_variances()
        return variances[:-1], self.model.part_variances(variances)

    def _variances_at(self, values: Floats) -> tuple[Floats, Floats]:
        weights, outcome = self.row_shares, np.array([self.row_variance(values), 0.0, 0.0])
        left = self.model.x @ values[: len(self.params)]
        left -= weights @ left
        for level, stratum in zip(range(len(self.strata), 0, -1), self.strata, strict=True):
            means = (np.bincount(stratum.codes, weights * left) / np.bincount(stratum.codes, weights))[
                stratum.codes
            ]
            cov, centre = stratum.cov(values), weights @ stratum.z
            outcome[level] += weights @ means**2 + centre @ cov @ centre
            outcome[0] += weights @ ((stratum.z - centre) @ cov * (stratum.z - centre)).sum(axis=1)
            left -= means
        outcome[0] += weights @ left**2
        whole, parts = self._of_predictors
        return np.vstack([whole, outcome]), np.vstack([parts, outcome])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SystemFamilyFit(GeneralisedMixedFit, SystemFit):
    """What `contextual` returns for a latent mean with a `family`, which is that of the final outcome."""

    @property
    def observed(self) -> Floats:
        """The events, the counts or the categories' codes from 0, sorted as in `design`; NaN if missing."""
        return self._means[:, -1]

    @property
    @averaged_by_row
    def resid(self) -> pd.Series:
        """The share of events, the count or the score, less `fittedvalues`."""
        outcome = np.where(np.isnan(self.observed), np.nan, self.response.observed)
        return self.design.unsort(outcome - self.inverse_link(self.fitted_linear(True)), "resid")

    def ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the final outcome's exp(coefficient), its delta-method standard error, and its interval."""
        return super().ratios(alpha).iloc[-len(self.system.terms.fixed) :]

    def _check_outcomes(self, outcomes: Floats) -> None:
        super()._check_outcomes(outcomes if outcomes.ndim == 2 else outcomes[..., -1])
