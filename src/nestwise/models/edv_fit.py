"""The result of step two."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import special

from nestwise import limits
from nestwise.analysis.imputations import averaged
from nestwise.errors import DataError, UsageError
from nestwise.estimators.edv import EdvModel
from nestwise.estimators.meta_regression.likelihood import heterogeneity, q_profile
from nestwise.estimators.parameters import Parameter
from nestwise.inference.cov_types import COV_TYPES
from nestwise.models.results import Fit
from nestwise.models.summary import p_value
from nestwise.numerics.arrays import Floats

BETWEEN_UNITS = Parameter("variance", name="sigma2")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EdvFit(Fit):
    """A regression of estimates on macro variables. `nobs` counts units, and the Series are by unit.

    Attributes
    ----------
    estimates, se, sizes : Series
        The outcome, its standard errors and the rows behind it. The last two are None if unknown.
    weights : Series
        One over each unit's error variance.
    sigma2 : float
        The variance of the true coefficients about the regression: 0 for wls, NaN for ols.
    sampling_variance_proportion : float
        The share of the error variance that comes from step one: 1 for wls, NaN for ols.
    constrained : bool
        Whether a negative variance was set to zero.
    left_out : Series
        The reason, for each unit that could not be used.
    """

    model: EdvModel
    outcome: str
    method: str
    cluster: str | None
    estimates: pd.Series
    se: pd.Series | None
    sizes: pd.Series | None
    weights: pd.Series
    leverage: pd.Series
    sigma2: float
    sampling_variance_proportion: float
    constrained: bool
    left_out: pd.Series
    row_name: ClassVar[str] = "Units"

    @property
    def llf(self) -> float:
        """NaN: step two has no likelihood to compare."""
        return np.nan

    @property
    def exog(self) -> pd.DataFrame:
        """The design matrix, units by terms."""
        return self.code()

    @property
    def heterogeneity(self) -> pd.Series:
        """Cochran's ``Q`` about the regression with its ``df`` and ``p_value``, and ``I2``.

        Q tests whether sampling error explains all of the scatter. I2 is the share of a typical unit's
        variance that it does not explain: from the fitted variances for fgls1 and reml, and else from Q.
        A fit from `nestwise.combine` has the means over its imputations, and no p value.
        """
        if self.imputations:
            each = [fit.heterogeneity for fit in self.imputations]
            return pd.DataFrame(each).assign(p_value=np.nan).mean()
        if self.se is None or not ((self.se > 0) & np.isfinite(self.se)).all():
            raise DataError("Q and I2 need a positive standard error for every unit. Name them with se=.")
        q, typical = heterogeneity(self.model.y, self.se.to_numpy() ** 2, self.model.x)
        df, between = self.nobs - len(self.params), self.estimate.values[len(self.params) :].sum()
        share = between / (between + typical) if self.method in ("fgls1", "reml") else 1 - df / max(q, df)
        return pd.Series({"Q": q, "df": df, "p_value": special.chdtrc(df, q), "I2": share})

    def prediction_interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """Return the range that should hold a new unit's true coefficient, if there is no macro variable.

        It is the average, plus and minus t times the root of the variance between units and the average's
        own. With macro variables, give their values to ``predict_interval(data, kind="row")``.
        """
        if list(self.params.index) != ["Intercept"]:
            raise UsageError(
                "Only an average has one prediction interval. Give the new unit's macro variables to "
                "predict_interval(data, kind='row')."
            )
        lower, upper = self.predict_interval(pd.DataFrame(index=[0]), alpha, "row").iloc[0, -2:]
        return lower, upper

    @property
    def has_prediction_interval(self) -> bool:
        """Whether this is an average, with an estimated variance between the units."""
        return list(self.params.index) == ["Intercept"] and self.method not in ("ols", "wls")

    def q_profile(self, alpha: float) -> tuple[float, float] | None:
        """A combined fit's interval holds those of all its imputations."""
        if self.method not in ("fgls1", "reml") or self.strata or self.se is None:
            return None
        models = [fit.model for fit in self.single_fits]
        ends = np.array([q_profile(own.y, np.asarray(own.variances), own.x, alpha) for own in models])
        return ends[:, 0].min(), ends[:, 1].max()

    @property
    @averaged
    def rsquared(self) -> float:
        """The weighted R², about zero if there is no constant."""
        centre = np.average(self.estimates, weights=self.weights) if "Intercept" in self.params else 0.0
        return float(1 - self.weights @ self.resid**2 / (self.weights @ (self.estimates - centre) ** 2))

    @averaged
    def leave_one_out(self) -> pd.DataFrame:
        """Return the coefficients without each unit, with the weights estimated again: units by terms.

        A row is NaN if the model cannot be fitted without that unit.
        """
        count, k = self.design.fixed.values.shape
        limits.within("units to leave out in turn", count, limits.LEFT_OUT_UNITS, "See the fit's leverage.")
        if count < k + 2:
            raise DataError(f"Leaving one unit out needs at least {k + 2} units, but there are {count}.")
        coef = np.full((count, k), np.nan)
        possible = np.flatnonzero(self.leverage < 1 - 1e-10)
        coef[possible] = self.model.without(self.estimate, possible)[:, :k]
        return pd.DataFrame(coef, self.estimates.index, self.params.index)

    def lacks_likelihood(self) -> str:
        return super().lacks_likelihood() or "is a step two, whose methods have no full likelihood"

    def relative_spread(self) -> Floats:
        return np.sqrt(self.weights.mean() / self.weights.to_numpy())

    def ordinary_r2(self) -> float:
        return self.rsquared

    def estimated_term(self) -> str:
        return self.outcome.removeprefix("_b_")

    def cluster_sizes(self) -> pd.Series:
        if self.cluster is None:
            return pd.Series(1, self.estimates.index)
        codes, names = pd.factorize(self.design.frame[self.cluster], sort=True)
        return pd.Series(np.bincount(codes), pd.Index(names, name=self.cluster))

    def _facts(self) -> dict[str, str]:
        kind = COV_TYPES[self.cov_type]
        errors = kind.unit_label or kind.label
        facts = {
            "Formula": self.formula,
            "Outcome": f"{self.outcome}, estimated in {self.nobs:,} units",
            "Standard errors": f"clustered by {self.cluster}: {errors}" if self.cluster else errors,
        }
        if list(self.params.index) != ["Intercept"]:
            facts["R²"] = f"{self.rsquared:.3f}"
        if not np.isnan(self.sampling_variance_proportion):
            assumed = " (assumed by wls)" if self.method == "wls" else ""
            ends = self.q_profile(0.05)
            interval = "" if ends is None else f" (95% from {ends[0]:.4g} to {ends[1]:.4g})"
            facts["Variance between units (sigma2)"] = f"{self.sigma2:.4g}{assumed}{interval}"
            facts["Sampling variance proportion"] = f"{self.sampling_variance_proportion:.3f}{assumed}"
        if self.has_prediction_interval:
            facts["95% prediction interval"] = "{:.4g} to {:.4g}, for a new unit".format(
                *self.prediction_interval()
            )
        if self.method == "reml":
            q, df, p, share = self.heterogeneity
            test = "" if np.isnan(p) else f" ({p_value(p)})"
            facts["Heterogeneity"] = f"Q = {q:,.1f} on {df:,.0f} df{test}, I² = {share:.0%}"
        return facts
