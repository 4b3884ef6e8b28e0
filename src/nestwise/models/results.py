"""What every fit has. The models subclass these records and add their own parts."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nestwise.analysis.imputations import averaged_by_row
from nestwise.design.columns import complete_values, name_index
from nestwise.design.outcomes import Response
from nestwise.design.survey import design_kind
from nestwise.errors import DataError, UsageError, choose
from nestwise.estimators.estimate import KINDS, Refits
from nestwise.estimators.families.wording import GAUSSIAN, Wording
from nestwise.estimators.parameters import Role, positions, product_label
from nestwise.inference.boundary import standard_errors
from nestwise.inference.coefficients import inference
from nestwise.inference.cov_types import COV_TYPES
from nestwise.inference.rubin import Rubin
from nestwise.inference.sandwich import Uncertainty
from nestwise.models.after_fit import AfterFit
from nestwise.models.summary import Summary
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(AfterFit):
    """Regression coefficients with their uncertainty.

    Attributes
    ----------
    params : Series
        The coefficients.
    cov_type : str
        The method that gave the errors. Where the default depends on the data, this says what it chose.
    notes : tuple of str
        What a reader must know: dropped rows, a boundary, a constraint.
    design : ModelFrame
        The rows that were fitted, sorted by group.
    estimate : Estimate
        All parameters as arrays, with their information, the clusters' scores and the model itself.
    uncertainty : Uncertainty
        The covariance of all those parameters by `cov_type`, and the degrees of freedom of any contrast.
    response : Response or None
        The outcome as its family has coded it, unless it is normal.
    options : dict
        The options that `refit` uses, and can change.
    imputations : tuple of Fit
        The single fits, if this one is from `nestwise.combine`.
    """

    cov_type: str
    response: Response | None = None

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return len(self.design.rows)

    @property
    def cov(self) -> Floats:
        """The covariance (p, p) of the coefficients, of the kind `cov_type`."""
        return self.uncertainty.cov[: len(self.params), : len(self.params)]

    @cached_property
    def df(self) -> pd.Series:
        """The degrees of freedom of the coefficients' tests: infinite for z tests."""
        return pd.Series(self.uncertainty.df(np.eye(len(self.params))), self.params.index)

    @property
    def family(self) -> str:
        """The outcome's distribution: ``"gaussian"``, or the `family` that the call named."""
        return "gaussian"

    @property
    def wording(self) -> Wording:
        """How a text speaks of the outcome's distribution: its title, its ratios and its scale."""
        return GAUSSIAN

    @property
    def llf(self) -> float:
        """The maximised log-likelihood, of the kind that the summary names; NaN if there is none."""
        return float(self.estimate.llf)

    @property
    def singular(self) -> bool:
        """Whether the maximum lies on the boundary, as with a variance of zero."""
        return self.estimate.status == status.BOUNDARY

    @property
    def converged(self) -> bool:
        """Always true: a fit that does not converge raises `FitError` instead."""
        return True

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return pd.Series(np.sqrt(np.diag(self.cov)), index=self.params.index)

    @property
    def model_bse(self) -> pd.Series:
        """The model-based standard errors, whatever the `cov_type`. Those are the ones that lme4 prints."""
        return pd.Series(self._model_errors[: len(self.params)], index=self.params.index)

    @property
    def tvalues(self) -> pd.Series:
        """The coefficients over their standard errors."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p values."""
        return self.tidy()["p_value"].rename(None).rename_axis(None)

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the coefficients."""
        return pd.DataFrame(self.cov, index=self.params.index, columns=self.params.index, copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ``lower`` and ``upper`` ends of the 100 (1 - alpha)% intervals."""
        return self.tidy(alpha)[["lower", "upper"]].rename_axis(None)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each term: estimate, se, statistic, df, p_value, lower, upper."""
        return inference(self.params, self.bse.to_numpy(), self.df.to_numpy(), alpha)

    def parameters(self, *roles: Role) -> pd.DataFrame:
        """Return a row for each parameter, or for those with some `roles`, such as ``"variance"``.

        The columns are ``role``, ``level``, ``variables``, the bounds ``lowest`` and ``highest``,
        ``estimate`` and ``se``.
        """
        table = self.estimate.parameters
        chosen = positions(table, *roles) if roles else list(range(len(table)))
        rows = [
            (own.role, own.level, tuple(map(product_label, own.variables)), *own.bounds)
            for own in (table[j] for j in chosen)
        ]
        found = self._estimates(chosen)
        described = pd.DataFrame(rows, found.index, ["role", "level", "variables", "lowest", "highest"])
        return described.assign(estimate=found["estimate"].to_numpy(), se=found["se"].to_numpy())

    @averaged_by_row
    def code(self, data: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return the coefficients' columns for the rows of `data` (NaN if incomplete), or the fitted ones."""
        if data is None:
            order = np.argsort(self.design.rows)
            return pd.DataFrame(
                self.fitted_columns()[order], self.design.index[self.design.rows[order]], self.params.index
            )
        frame = complete_values(data, self.columns_read(effects=False))
        coded = pd.DataFrame(self.new_columns(frame), frame.index, self.params.index)
        return coded.reindex(range(len(data))).set_axis(data.index)

    @averaged_by_row
    def predict(self, data: pd.DataFrame | None = None, effects: bool = True) -> pd.Series:
        """Return the expected outcome for the rows of `data` (NaN if incomplete), or for the fitted rows.

        With `effects`, a group that was fitted gets its predicted or absorbed effects, and a new one zero.
        Without, the prediction is that for a group whose effects are zero. With a link function, that is
        not the average over groups.
        """
        linear = self.linear_predictor(data, effects)
        return pd.Series(self.inverse_link(linear.to_numpy()), linear.index, name="predicted")

    @averaged_by_row
    def linear_predictor(self, data: pd.DataFrame | None = None, effects: bool = True) -> pd.Series:
        """Return the same as `predict` on the scale of the link, with any offset."""
        if data is None:
            return self.design.unsort(self.fitted_linear(effects))
        frame = complete_values(data, self.columns_read(effects))
        linear = self.new_columns(frame) @ np.nan_to_num(self.params.to_numpy()) + self.offset(frame)
        if effects:
            linear += self.new_effects(frame)
        return pd.Series(linear, frame.index).reindex(range(len(data))).set_axis(data.index)

    @property
    def fittedvalues(self) -> pd.Series:
        """The expected outcome given the predicted effects, for the rows used, with the data's index."""
        return self.predict().rename("fitted")

    @property
    @averaged_by_row
    def resid(self) -> pd.Series:
        """The outcome less `fittedvalues`."""
        return self.design.unsort(self.observed - self.inverse_link(self.fitted_linear(True)), "resid")

    def loglik(self, values: Floats) -> float:
        """Return the log-likelihood at other `values` of the parameters ``estimate.names``."""
        values = np.asarray(values, dtype=float)
        if values.shape != self.estimate.values.shape:
            raise UsageError(f"Give one value for each of {list(self.estimate.names)}.")
        return self.estimate.model.loglik(values)

    def simulate(self, size: int = 1, seed: int | np.random.Generator = 0) -> Floats:
        """Draw outcomes (size, rows) from the fitted model, with new random effects, as `refit` takes them.

        A last axis holds all that the model draws, if that is more than the outcome: the split predictors and
        then the outcome in a latent contextual model, and the estimate and its variance in step two.
        """
        drawn = self.estimate.model.simulate(self.estimate.values, np.random.default_rng(seed), size)
        return drawn[:, np.argsort(self.design.rows)]

    def refit(self, outcomes: Floats, **changes: Any) -> Refits:
        """Fit this model to other `outcomes` (samples, rows).

        The rows are in the order of your data: those that were fitted, as in `resid`, or all of them.
        `changes` replace entries of `options`, such as ``cov_type="robust"``.
        """
        model, rows, outcomes = self.estimate.model, self.design.rows, np.asarray(outcomes, dtype=float)
        for name in changes:
            choose("An option of refit", name, self.options)
        options = self.options | changes
        cov_type = options.pop("cov_type")
        if model.survey is None:
            choose("cov_type", cov_type, {*model.cov_types, self.options["cov_type"]})
        else:
            cov_type = design_kind(cov_type)
        if outcomes.ndim < 2 or outcomes.shape[1] not in (len(rows), len(self.design.index)):
            raise UsageError(
                f"outcomes needs the shape (samples, {len(rows)}), with a value for each fitted row; "
                f"got {outcomes.shape}."
            )
        if outcomes.ndim > 2 and outcomes.shape[2:] != (own := self.simulate().shape[2:]):
            raise UsageError(
                f"outcomes needs the shape {('samples', len(rows), *own)}; got {outcomes.shape}."
            )
        outcomes = outcomes[:, np.argsort(np.argsort(rows)) if outcomes.shape[1] == len(rows) else rows]
        self._check_outcomes(outcomes)
        own_options = {f.name: options[f.name] for f in fields(model) if f.name in changes}
        return replace(model, **own_options).refit(outcomes, cov_type)

    def summary(self) -> Summary:
        """Return the facts, tables and notes, which print as text and show as HTML in a notebook."""
        return Summary(self.title, self._facts(), self._tables(), self._notes())

    def fitted_linear(self, effects: bool) -> Floats:
        """Return the linear predictor of the sorted rows, with or without their groups' `effects`."""
        fixed = self.fitted_columns() @ np.nan_to_num(self.params.to_numpy()) + self.offset()
        return fixed + self.fitted_effects() if effects else fixed

    # A kind of fit overrides these as it must, and those of `Fitted`.

    def fitted_effects(self) -> Floats | float:
        """Return what the groups' predicted or absorbed effects add to each sorted row."""
        return 0.0

    def new_effects(self, frame: pd.DataFrame) -> Floats | float:
        """Return the same for complete new rows."""
        return 0.0

    def _check_outcomes(self, outcomes: Floats) -> None:
        if not np.isfinite(outcomes).all():
            raise DataError("The outcomes to refit must be finite numbers in every fitted row.")

    def _estimates(self, chosen: list[int]) -> pd.DataFrame:
        """Return the ``estimate`` and ``se`` of the parameters at these positions."""
        values, names = self.estimate.values, self.estimate.names
        table = np.column_stack([values, standard_errors(values, self.uncertainty.cov, len(self.params))])
        return pd.DataFrame(
            table[chosen], name_index(names[j] for j in chosen), name_index(("estimate", "se"))
        )

    def _notes(self) -> tuple[str, ...]:
        return self.notes

    def _facts(self) -> dict[str, str]:
        errors = COV_TYPES[self.cov_type].label
        facts = {"Formula": self.formula, "Observations": f"{self.nobs:,}", "Standard errors": errors}
        if (survey := self.design.survey) is not None:
            facts["Survey design"] = f"{survey.describe()}, {survey.df:,g} degrees of freedom"
        if not np.isnan(self.llf):
            facts[KINDS[self.estimate.kind]] = f"{self.llf:,.3f}"
        return facts

    def _tables(self) -> dict[str, pd.DataFrame]:
        table = self._with_model_errors(self.tidy(), list(range(len(self.params))))
        return {"Coefficients": table.assign(FMI=self.fmi) if self.imputations else table}

    @cached_property
    def _model_errors(self) -> Floats:
        each = [fit.estimate for fit in self.single_fits]
        cov = each[0].cov
        if self.imputations:
            modelled = tuple(Uncertainty("model", own.cov) for own in each)
            cov = Rubin(np.array([own.values for own in each]), modelled).uncertainty().cov
        return standard_errors(self.estimate.values, cov, len(self.params))

    def _with_model_errors(self, table: pd.DataFrame, chosen: list[int]) -> pd.DataFrame:
        """Put the model-based standard errors of the parameters `chosen` after the robust ones of `table`."""
        if COV_TYPES[self.cov_type].trusts_model or self.design.weights is not None:
            return table
        table = table.copy()
        table.insert(list(table).index("se") + 1, "model_se", self._model_errors[chosen])
        return table

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
