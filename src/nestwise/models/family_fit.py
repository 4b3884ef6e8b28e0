"""What every fit with a link function has, with random effects or without."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nestwise.analysis.imputations import averaged_by_row
from nestwise.design.matrices import variables
from nestwise.design.outcomes import Response, new_offset
from nestwise.errors import NotApplicable, UsageError
from nestwise.estimators.families.links import link_with_ratio
from nestwise.estimators.families.wording import Wording
from nestwise.inference.boundary import standard_errors
from nestwise.models.overdispersion import overdispersion_note
from nestwise.models.results import Fit
from nestwise.numerics.arrays import Floats


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FamilyFit(Fit):
    """A fit whose outcome is binomial, a count or ordinal. An ordinal fit's `params` end with the cut points.

    Predictions are the probability of the event, the expected count, or the expected score. The scores are
    the outcome's own numbers, or 1, 2, ... for labels. `simulate` and `refit` code categories from 0.
    """

    response: Response

    @property
    def family(self) -> str:
        """``"binomial"``, ``"poisson"``, ``"negbin"`` or ``"ordinal"``."""
        return self.response.family.name

    @property
    def link(self) -> str:
        """``"logit"``, ``"probit"``, ``"cloglog"`` or ``"log"``."""
        return self.response.family.link

    @property
    def wording(self) -> Wording:
        return self.response.family.wording

    @property
    def event(self) -> str | None:
        """The value, or the count, whose probability a binomial fit models."""
        return self.response.family.event

    @property
    def dispersion(self) -> pd.Series:
        """The ``estimate`` and ``se`` of a in a negative binomial fit's variance ``mean + a * mean**2``."""
        if not self.response.family.has_dispersion:
            raise NotApplicable("Only a fit with family='negbin' has a dispersion.")
        return pd.Series({"estimate": self._own[0], "se": self._own_errors[0]}, name="dispersion")

    @property
    def observed(self) -> Floats:
        """The events, the counts or the categories' codes from 0, sorted as in `design`."""
        return self.response.y

    @property
    @averaged_by_row
    def resid(self) -> pd.Series:
        """The share of events, the count or the score, less `fittedvalues`."""
        expected = self.inverse_link(self.fitted_linear(True))
        return self.design.unsort(self.response.observed - expected, "resid")

    def odds_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a logit link's odds ratios, in the columns estimate, se, lower and upper.

        Those of an ordinal fit are for a higher category against a lower one.
        """
        self._require_ratio("odds")
        return self.ratios(alpha)

    def rate_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the rate ratios of counts, in the columns estimate, se, lower and upper."""
        self._require_ratio("rate")
        return self.ratios(alpha)

    @averaged_by_row
    def probabilities(self, data: pd.DataFrame | None = None, effects: bool = True) -> pd.DataFrame:
        """Return an ordinal fit's probability of each category, for the rows that `predict` would take."""
        family = self.response.family
        if not family.n_cuts:
            raise UsageError("Only a fit with family='ordinal' has categories. Use predict.")
        linear = self.linear_predictor(data, effects)
        table = family.probabilities(linear.to_numpy(), self._own)
        return pd.DataFrame(table, linear.index, list(family.labels))

    def trials(self) -> Floats:
        return np.full(self.nobs, self.response.family.sizes)

    @property
    def _own(self) -> Floats:
        return self.response.family.own_of(self.estimate.values, len(self.params))

    @property
    def _own_errors(self) -> Floats:
        errors = standard_errors(self.estimate.values, self.uncertainty.cov, len(self.params))
        return self.response.family.own_of(errors, len(self.params))

    def _require_ratio(self, ratio: str) -> None:
        """Refuse to give odds or rate ratios, unless that is what the exponentiated coefficients are."""
        own = self.wording.ratio
        if own != ratio:
            other = f" Use {own}_ratios." if own else ""
            link = link_with_ratio(ratio)
            raise NotApplicable(
                f"Only a {link} link has {ratio} ratios, and this fit's is {self.link}.{other}"
            )

    def ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return exp(coefficient), its delta-method standard error, and the exponentiated interval."""
        table = self.tidy(alpha).iloc[: len(self.params) - self.response.family.n_cuts]
        with np.errstate(over="ignore"):
            ratios = np.exp(table[["estimate", "lower", "upper"]])
        ratios.insert(1, "se", ratios["estimate"] * table["se"])
        return ratios

    def _check_outcomes(self, outcomes: Floats) -> None:
        self.response.family.check_coded(outcomes)

    def row_variance(self, values: Floats) -> float:
        family = self.response.family
        return family.latent_variance(family.own_of(values, len(self.params)), self._mean_count)

    def working_residuals(self, linear: Floats) -> Floats:
        slope, precision = self._derivatives(linear)
        return slope / precision

    def whitened(self, columns: Floats, linear: Floats) -> Floats:
        return columns * np.sqrt(self._derivatives(linear)[1])[:, None]

    def _derivatives(self, linear: Floats) -> tuple[Floats, Floats]:
        """Return the slope of each row's log density, and its curvature."""
        _, d1, d2, _ = self.response.family.eta_derivatives(self.response.y, linear, self._own)
        return d1, np.maximum(-d2, 1e-10)

    @cached_property
    def _mean_count(self) -> float:
        return float(self.row_shares @ self.response.y)

    def predictors(self) -> list[str]:
        return super().predictors() + self._offset_columns

    def inverse_link(self, linear: Floats, values: Floats | None = None) -> Floats:
        family = self.response.family
        return family.mean(linear, self._own if values is None else family.own_of(values, len(self.params)))

    def outcome_parts(self, linear: Floats) -> Floats:
        return self.response.family.mean_parts(linear, self._own)

    def columns_read(self, effects: bool) -> list[str]:
        return super().columns_read(effects) + self._offset_columns

    @property
    def _offset_columns(self) -> list[str]:
        return [name for text in self.design.formula.offsets for name in variables(f"I({text})")]

    def offset(self, frame: pd.DataFrame | None = None) -> Floats | float:
        return self.response.offset if frame is None else new_offset(self.design, frame)

    def _notes(self) -> tuple[str, ...]:
        first = self.single_fits[0]
        return super()._notes() + overdispersion_note(first.estimate, self.cov_type)

    def _facts(self) -> dict[str, str]:
        outcome, family = self.design.formula.outcome, self.response.family
        return super()._facts() | family.facts(outcome, self.observed, self._own, self._own_errors)

    def _with_ratios(self, tables: dict[str, pd.DataFrame], suffix: str = "") -> dict[str, pd.DataFrame]:
        """Put the table of any ratios after the first of `tables`, that of the coefficients."""
        if not self.wording.ratio or (ratios := self.ratios()).empty:
            return tables
        first, *others = tables.items()
        return dict([first, (f"{self.wording.ratio.title()} ratios{suffix}", ratios), *others])
