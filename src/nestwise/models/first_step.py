"""The result of step one: a coefficient for each unit and term, and the ways on from there."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.columns import find_column, names_of
from nestwise.design.formula import parse
from nestwise.design.macro import (
    Subset,
    by_reason,
    constant_columns,
    joint_attrs,
    labels,
    match_units,
    one_per_unit,
)
from nestwise.design.matrices import variables
from nestwise.design.survey import Survey, design_cov_type
from nestwise.errors import DataError, NestwiseWarning, UsageError, listing
from nestwise.estimators.single_level.least_squares import dfbetas, linear_residuals
from nestwise.inference.coefficients import inference
from nestwise.inference.cov_types import COV_TYPES
from nestwise.inference.rubin import pool
from nestwise.models.edv import second_step
from nestwise.models.edv_fit import EdvFit
from nestwise.models.mk2nd import find_outcome, stata_names
from nestwise.models.summary import Summary

_NONLINEAR = (
    "The EDV model is proven only for a linear first step. With another model, a coefficient can differ "
    "between units merely because their unexplained variation does. effects='marginal' in step one compares "
    "effects on the outcome's own scale."
)
_MARGINAL = (
    "These are average marginal effects, on the outcome's own scale. They also differ between units whose "
    "base rates differ, so step two can find another moderation than it does for the coefficients."
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FirstStep:
    """One regression for each unit. `nw.twostep` makes it.

    Attributes
    ----------
    params, bse : DataFrame, units by terms
        NaN where a unit does not identify a term, or could not be fitted. They are average marginal effects
        if `effects` is ``"marginal"``.
    term_df : DataFrame, units by terms
        The degrees of freedom of each test: infinite for z tests.
    sizes : Series
        The rows that each unit's fit used.
    stats : DataFrame, units by statistics
    problems : Series
        The reason, for each unit whose fit is missing or incomplete.
    imputations : tuple of FirstStep
        The single ones, if this is from `nestwise.combine`.
    """

    design: ModelFrame
    data: pd.DataFrame
    groups: list[str]
    model: str | Callable[..., Any]
    effects: str
    outcome: str
    weights: str | None
    cov_type: str | None
    cluster: str | None
    survey: Survey | None
    is_linear: bool
    params: pd.DataFrame
    bse: pd.DataFrame
    cov: np.ndarray
    term_df: pd.DataFrame
    sizes: pd.Series
    stats: pd.DataFrame
    problems: pd.Series
    notes: tuple[str, ...]
    imputations: tuple[Self, ...] = ()

    @property
    def formula(self) -> str:
        """The model of each unit."""
        return self.design.formula.text

    @property
    def nobs(self) -> int:
        """The rows used, in all units together."""
        return int(self.sizes.sum())

    @property
    def n_groups(self) -> int:
        """The number of units that were fitted."""
        return int((self.sizes > 0).sum())

    @property
    def df(self) -> pd.Series:
        """The degrees of freedom of each unit's tests. With CR2, the least of its terms'."""
        return self.term_df.min(axis=1)

    @property
    def tvalues(self) -> pd.DataFrame:
        """The coefficients over their standard errors."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.DataFrame:
        """The two-sided p values, units by terms."""
        values = self.tidy()["p_value"].to_numpy().reshape(self.params.shape)
        return pd.DataFrame(values, self.params.index, self.params.columns)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each unit and term: estimate, se, statistic, df, p_value, lower, upper."""
        stacked = self.params.rename_axis(columns="term").stack(future_stack=True)
        df = self.term_df.to_numpy().ravel()
        table = inference(stacked.reset_index(drop=True), self.bse.to_numpy().ravel(), df, alpha)
        return table.set_axis(stacked.index)

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of each unit's coefficients: rows by unit and term, columns by term."""
        terms = self.params.columns
        return pd.DataFrame(self.cov.reshape(-1, len(terms)), self.tidy().index, terms, copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ``lower`` and ``upper`` ends of the intervals, for each unit and term."""
        return self.tidy(alpha)[["lower", "upper"]]

    def table(self, macro: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return a row for each unit, as Stata's ``mk2nd _all`` does.

        The columns are the groups, ``_b_*``, ``_se_*``, ``_n_model``, ``_stat_*``, every column of the data
        that is constant in each unit, and those of `macro`, which replace the data's of the same name.
        """
        table, absent = self.by_unit(macro)
        if absent.any():
            note = (
                f"The macro table lacks {listing(labels(table.index[absent]))}, so their values are missing."
            )
            warnings.warn(note, NestwiseWarning, stacklevel=2)
        return table.reset_index(drop=True)

    def by_unit(
        self, macro: pd.DataFrame | None = None, needs: Sequence[str] = ()
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Return `table` indexed by unit, and which units `macro` lacks. It must have the columns `needs`."""
        names, units = stata_names(list(self.params.columns)), self.params.index
        parts = [
            units.to_frame(),
            self.params.set_axis([f"_b_{name}" for name in names], axis=1),
            self.bse.set_axis([f"_se_{name}" for name in names], axis=1),
            self.sizes.rename("_n_model"),
            self.stats.add_prefix("_stat_"),
        ]
        absent = np.zeros(len(units), bool)
        if macro is not None:
            matched, absent = match_units(macro, units)
            parts.append(matched)
        table = pd.concat([*parts, self._constants], axis=1)
        table = table.loc[:, ~table.columns.duplicated()]
        table.attrs = joint_attrs(self.data, self.design.frame, macro)
        for name in needs:
            self._require(name, table)
        return table, absent

    def find(self, name: str) -> tuple[str, str]:
        """Return the term or statistic that `name` means, and its column in `table`."""
        return find_outcome(
            name,
            list(self.params.columns),
            list(self.stats.columns),
            "a coefficient or statistic of step one",
        )

    def edv(
        self,
        formula: str,
        macro: pd.DataFrame | None = None,
        method: str | None = None,
        *,
        cov_type: str | None = None,
        cluster: str | None = None,
        subset: Subset = None,
    ) -> EdvFit:
        """Regress one coefficient, or a statistic, on macro variables: step two.

        In `formula`, name the coefficient as step one prints it, as `table` does, or by its variable.
        ``"x ~ 1"`` gives its average, and ``"x ~ 0 + gdp"`` has no constant. For country-years, add
        ``(1 | country)``. Macro variables come from the data, or from `macro`, a table with a
        row for each unit. `nw.edv` describes the other arguments.
        """
        parsed = parse(formula)
        outcome, column = self.find(parsed.outcome)
        groups = [*names_of(cluster), *(name for term in parsed.random for name in term.groups)]
        table, absent = self.by_unit(macro, [*variables(parsed.fixed), *groups])
        if table[column].isna().all():
            raise DataError(f"No group gives an estimate of {outcome!r}: {by_reason(self.problems)}.")
        is_coefficient = column.startswith("_b_")
        if not is_coefficient and method in (None, "fgls1", "wls", "reml"):
            raise UsageError(f"The statistic {outcome!r} has no standard error. Use method='fgls2' or 'ols'.")
        reasons = pd.Series("not in the macro table", table.index[absent], dtype=object)
        return second_step(
            replace(parsed, outcome=f"`{column}`"),
            table,
            outcome=outcome,
            se="_se_" + column.removeprefix("_b_") if is_coefficient else None,
            nobs="_n_model",
            method=method,
            cov_type=cov_type,
            cluster=cluster,
            subset=subset,
            known=pd.concat([reasons, self.problems]),
            cautions=() if self.is_linear or self.effects == "marginal" else (_NONLINEAR,),
            remarks=(_MARGINAL,) if not self.is_linear and self.effects == "marginal" else (),
        )

    def dfbetas(self, term: str) -> pd.Series:
        """Return how far each row moves its unit's coefficient, in standard errors, on the data's index.

        As in Stata, they are those of the unweighted regression.
        """
        column, x, y = self._linear(term)
        values = np.concatenate([dfbetas(x[rows], y[rows], column) for rows in self._slices()])
        return self.design.unsort(values, "dfbeta")

    def partial_residuals(self, term: str) -> pd.Series:
        """Return each row's residual plus its unit's coefficient times the predictor, on the data's index."""
        column, x, y = self._linear(term)
        weights = np.ones(len(y)) if self.design.weights is None else self.design.weights
        parts = [
            linear_residuals(x[rows], y[rows], weights[rows])[1] + slope * x[rows, column]
            for rows, slope in zip(self._slices(), self.params.iloc[:, column], strict=True)
        ]
        return self.design.unsort(np.concatenate(parts), "partial_residual")

    def summary(self) -> Summary:
        """Return how the coefficients are spread over the units, with the notes."""
        sizes = self.sizes[self.sizes > 0]
        named = getattr(self.model, "func", self.model)  # of a partial
        model = named if isinstance(named, str) else getattr(named, "__name__", "a function")
        errors = (
            f"clustered by {self.cluster} ({self.cov_type})"
            if self.cluster
            else self.cov_type or "the function's own"
        )
        if self.survey is not None:
            errors = COV_TYPES[design_cov_type(self.survey, self.cov_type)].label
        facts = {
            "Formula": self.formula,
            "Model": model + (f" ({self.outcome})" if self.outcome else ""),
            "Groups": f"{', '.join(self.groups)} {len(sizes):,} ({sizes.min():,} to {sizes.max():,} rows)",
            "Observations": f"{self.nobs:,}" + (f", weighted by {self.weights}" if self.weights else ""),
            "Standard errors": "model-based" if errors == "model" else errors,
        }
        if self.imputations:
            facts["Imputations"] = f"{len(self.imputations):,}, combined in each group"
        spread = self.params.agg(["mean", "std", "min", "median", "max"]).T
        spread.columns = ["Mean", "SD", "Lowest", "Median", "Highest"]
        spread = spread.assign(**{"Median SE": self.bse.median(), "Groups": self.params.count()})
        kind = "Average marginal effects" if self.effects == "marginal" else "Coefficients"
        return Summary("Two-step analysis: step one", facts, {f"{kind} across groups": spread}, self.notes)

    def with_imputations(self, each: Sequence[Self]) -> Self:
        """Pool this step one and the others of `each`, unit by unit. `nestwise.combine` calls it."""
        for number, other in enumerate(each, 1):
            alike = (other.effects, other.cov_type, other.weights) == (
                self.effects,
                self.cov_type,
                self.weights,
            )
            units, terms = other.params.axes
            if other.imputations or not (
                alike and units.equals(self.params.index) and terms.equals(self.params.columns)
            ):
                raise DataError(
                    f"The first steps 1 and {number} differ in their groups, terms or options, or one is "
                    "combined already. Rubin's rules need one model, fitted to completed versions of the "
                    "same rows."
                )
        estimates = np.array([own.params for own in each])
        mean, variance, df = pool(
            estimates, np.array([own.bse for own in each]) ** 2, np.array([own.term_df for own in each])
        )
        between = np.einsum("mua,mub->uab", estimates - mean, estimates - mean) / (len(each) - 1)
        problems = pd.concat([own.problems for own in each])
        return replace(
            self,
            params=pd.DataFrame(mean, *self.params.axes),
            bse=pd.DataFrame(np.sqrt(variance), *self.params.axes),
            term_df=pd.DataFrame(df, *self.params.axes),
            cov=np.mean([own.cov for own in each], axis=0) + (1 + 1 / len(each)) * between,
            stats=sum(own.stats for own in each) / len(each),
            problems=problems[~problems.index.duplicated()],
            notes=tuple(dict.fromkeys(note for own in each for note in own.notes)),
            imputations=tuple(each),
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @cached_property
    def _constants(self) -> pd.DataFrame:
        return constant_columns(self.data, self.design.rows, self.design.levels[0].starts, self.params.index)

    def _require(self, name: str, table: pd.DataFrame) -> None:
        try:
            find_column(table, name)
        except UsageError as unknown:
            try:
                column = find_column(self.data, name)
            except UsageError:
                raise unknown from None
            varying = one_per_unit(column, self.design.rows, self.design.levels[0].starts)[1]
            raise DataError(
                f"{name!r} varies inside {varying} of {len(table)} groups, but step two needs one value per "
                "group. Average it by group, or move it to the first formula."
            ) from None

    def _slices(self) -> list[slice]:
        starts = self.design.levels[0].starts
        return list(map(slice, starts[:-1], starts[1:]))

    def _linear(self, term: str) -> tuple[int, np.ndarray, np.ndarray]:
        """Return a term's column, the design and the outcome, for the diagnostics of least squares."""
        name, column = self.find(term)
        if self.imputations:
            raise UsageError(
                "A combined step one has no one set of rows. Ask this of one of its imputations."
            )
        if self.model != "ols" or self.effects == "marginal" or not column.startswith("_b_"):
            raise UsageError("Row-level diagnostics need a coefficient of a first step with model='ols'.")
        return self.design.fixed.names.index(name), self.design.fixed.values, self.design.outcome()
