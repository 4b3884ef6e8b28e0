"""What every fit with a link function has, with random effects or without."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nestwise.analysis.imputations import averaged_by_row
from nestwise.design.matrices import variables
from nestwise.design.outcomes import Response, new_offset
from nestwise.errors import DataError, NotApplicable, UsageError
from nestwise.estimators.families import Binomial, Ordinal
from nestwise.inference.boundary import standard_errors
from nestwise.models.overdispersion import overdispersion_note
from nestwise.models.results import Fit
from nestwise.numerics.arrays import Floats

_NAMES = {"poisson": "Poisson", "negbin": "negative binomial", "logit": "logistic"}


def model_name(response: Response) -> str:
    """Name a family and its link as a title does, such as ``ordinal probit``."""
    family = response.family
    if family.link == "log":
        return _NAMES[family.name]
    return "ordinal " * isinstance(family, Ordinal) + _NAMES.get(family.link, family.link)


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
    def event(self) -> str | None:
        """The value, or the count, whose probability a binomial fit models."""
        return self.response.event

    @property
    def dispersion(self) -> pd.Series:
        """The ``estimate`` and ``se`` of a in a negative binomial fit's variance ``mean + a * mean**2``."""
        if self.family != "negbin":
            raise NotApplicable("Only a fit with family='negbin' has a dispersion.")
        error = standard_errors(self.estimate.values, self.uncertainty.cov, len(self.params))[-1]
        return pd.Series({"estimate": self.estimate.values[-1], "se": error}, name="dispersion")

    @property
    def observed(self) -> Floats:
        """The events, the counts or the categories' codes from 0, sorted as in `design`."""
        return self.response.y

    @property
    @averaged_by_row
    def resid(self) -> pd.Series:
        """The share of events, the count or the score, less `fittedvalues`."""
        return self.design.unsort(
            self.response.observed - self.inverse_link(self.fitted_linear(True)), "resid"
        )

    def odds_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a logit link's odds ratios, in the columns estimate, se, lower and upper.

        Those of an ordinal fit are for a higher category against a lower one.
        """
        self._require("logit", "odds ratios")
        return self._ratios(alpha)

    def rate_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the rate ratios of counts, in the columns estimate, se, lower and upper."""
        self._require("log", "rate ratios")
        return self._ratios(alpha)

    @averaged_by_row
    def probabilities(self, data: pd.DataFrame | None = None, effects: bool = True) -> pd.DataFrame:
        """Return an ordinal fit's probability of each category, for the rows that `predict` would take."""
        if not isinstance(family := self.response.family, Ordinal):
            raise UsageError("Only a fit with family='ordinal' has categories. Use predict.")
        linear = self.linear_predictor(data, effects)
        table = family.probabilities(linear.to_numpy(), self._own)
        return pd.DataFrame(table, linear.index, list(self.response.labels))

    def trials(self) -> Floats:
        family = self.response.family
        return np.ones(self.nobs) * (family.sizes if isinstance(family, Binomial) else 1.0)

    @property
    def _own(self) -> Floats:
        return self.response.family.own_of(self.estimate.values, len(self.params))

    @property
    def _ratio_name(self) -> str:
        """What an exponentiated coefficient is a ratio of, if it is one."""
        return {"logit": "odds", "log": "rate"}.get(self.link, "")

    def _require(self, link: str, what: str) -> None:
        if self.link != link:
            other = f" Use {self._ratio_name}_ratios." if self._ratio_name else ""
            raise NotApplicable(f"Only a {link} link has {what}, and this fit's is {self.link}.{other}")

    def _ratios(self, alpha: float) -> pd.DataFrame:
        """Return exp(coefficient), its delta-method standard error, and the exponentiated interval."""
        table = self.tidy(alpha).iloc[: len(self.params) - self.response.family.n_cuts]
        with np.errstate(over="ignore"):
            ratios = np.exp(table[["estimate", "lower", "upper"]])
        ratios.insert(1, "se", ratios["estimate"] * table["se"])
        return ratios

    def _check_outcomes(self, outcomes: Floats) -> None:
        family = self.response.family
        most = family.sizes if isinstance(family, Binomial) else family.n_cuts or np.inf
        valid = np.isfinite(outcomes) & (outcomes >= 0) & (outcomes <= most) & (outcomes == outcomes.round())
        if not valid.all():
            top = "the trials" if np.ndim(most) else f"{most:g}"
            allowed = {"1": "0 or 1", "inf": "counts"}.get(top, f"whole numbers from 0 to {top}")
            raise DataError(f"The outcomes to refit must be {allowed}, but one is {outcomes[~valid][0]:g}.")

    def row_variance(self, values: Floats) -> float:
        family = self.response.family
        return family.latent_variance(family.own_of(values, len(self.params)), self._mean_count)

    @cached_property
    def _mean_count(self) -> float:
        return float(self.row_shares @ self.response.y)

    def predictors(self) -> list[str]:
        offsets = [name for text in self.design.formula.offsets for name in variables(f"I({text})")]
        return super().predictors() + offsets

    def inverse_link(self, linear: Floats, values: Floats | None = None) -> Floats:
        family = self.response.family
        return family.mean(linear, self._own if values is None else family.own_of(values, len(self.params)))

    def columns_read(self, effects: bool) -> list[str]:
        offsets = [name for text in self.design.formula.offsets for name in variables(f"I({text})")]
        return super().columns_read(effects) + offsets

    def offset(self, frame: pd.DataFrame | None = None) -> Floats | float:
        return self.response.offset if frame is None else new_offset(self.design, frame)

    def _notes(self) -> tuple[str, ...]:
        first = self.single_fits[0]
        return super()._notes() + overdispersion_note(first.estimate, self.cov_type)

    def _facts(self) -> dict[str, str]:
        facts, family, labels = super()._facts(), self.response.family, self.response.labels
        if isinstance(family, Ordinal):
            facts["Categories"] = " < ".join(labels)
        elif isinstance(family, Binomial) and self.design.formula.counts:
            trials = np.broadcast_to(family.sizes, self.nobs).sum()
            facts["Event"] = f"{self.event}, in {self.observed.sum():,.0f} of {trials:,.0f} trials"
        elif labels:
            facts["Event"] = f"{self.design.formula.outcome} = {self.event}"
        elif self.family == "negbin":
            size, error = self.dispersion
            known = f" (se {error:.3g})" if size else ""
            facts["Dispersion"] = f"{size:.3g}{known}, times the squared mean, is added to the variance"
        return facts

    def _with_ratios(self, tables: dict[str, pd.DataFrame], suffix: str = "") -> dict[str, pd.DataFrame]:
        if not self._ratio_name or (ratios := self._ratios(0.05)).empty:
            return tables
        coefficients, *others = tables.items()
        return dict([coefficients, (f"{self._ratio_name.title()} ratios{suffix}", ratios), *others])
