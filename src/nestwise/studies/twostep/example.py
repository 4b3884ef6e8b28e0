"""The analyses of the paper's section 4, for any first and second step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nestwise import limits
from nestwise.errors import DataError, FitError, UsageError
from nestwise.estimators.edv import METHODS
from nestwise.models.edv_fit import EdvFit
from nestwise.models.first_step import FirstStep
from nestwise.models.lmm import lmm
from nestwise.models.pooled import pooled
from nestwise.models.results import Fit
from nestwise.models.twostep import twostep

APPROACHES = ("cluster-robust", "fixed effects", "random effects", "two-step")
MOST_CATEGORIES = 20  # of an outcome for which an ordered probit is worth fitting


@dataclass(frozen=True)
class Approaches:
    """The paper's Table 1.

    Attributes
    ----------
    table : DataFrame
        As ``tidy()``, with a row for each macro term and approach. NaN if an approach failed.
    random_slopes : Series or None
        The mixed model's predicted deviation of each unit's slope.
    """

    table: pd.DataFrame
    random_slopes: pd.Series | None
    notes: tuple[str, ...]


def four_approaches(first: FirstStep, second: EdvFit) -> Approaches:
    """Estimate the cross-level interactions of `second` in one step too, on the rows of the same units.

    The one-step models are the paper's ``regress, vce(cluster)``, ``areg`` and ``mixed``, the last by maximum
    likelihood, with all slopes random and correlated. Weights are scaled to a mean of one over all rows.
    """
    rows, micro, macro = _coded_rows(first, second)
    focal = micro[second.outcome]
    crossed = [f"{focal}:{column}" for column in macro.values()]
    fixed = " + ".join([*micro.values(), *crossed])
    direct = f"y ~ {fixed} + {' + '.join(macro.values())}"
    random = list(dict.fromkeys([focal, *micro.values()]))[: limits.RANDOM_EFFECTS - 1]
    notes = []
    if len(random) < len(micro):
        notes.append(f"Only {len(random)} of the {len(micro)} slopes are random, which is the limit.")
    weights = "w" if first.weights else None
    calls = {
        "cluster-robust": lambda: pooled(direct, rows, cluster="unit", weights=weights, cov_type="stata"),
        "fixed effects": lambda: pooled(f"y ~ {fixed}", rows, absorb="unit", weights=weights),
        "random effects": lambda: lmm(
            f"{direct} + (1 + {' + '.join(random)} | unit)",
            rows,
            reml=False,
            cov_type="robust" if weights else "model",
            weights=weights,
            scale_weights=False,
        ),
    }
    fits: dict[str, Any] = {}
    for name, call in calls.items():
        try:
            fits[name] = call()
        except (DataError, FitError) as error:
            notes.append(f"The {name} model could not be fitted: {error}")
    tables = {name: fit.tidy().loc[crossed].set_axis(list(macro)) for name, fit in fits.items()}
    tables["two-step"] = second.tidy().loc[list(macro)]
    order = pd.MultiIndex.from_product([list(macro), APPROACHES], names=["term", "approach"])
    slopes = None
    if mixed := fits.get("random effects"):
        slopes = mixed.random_effects["unit"][focal].set_axis(second.estimates.index)
        slopes = slopes.rename(f"Predicted random slope of {second.outcome}")
        if mixed.singular:
            notes.append(
                "The random effects fit lies on the boundary: a variance is 0 or a correlation is 1."
            )
    return Approaches(pd.concat(tables).swaplevel().reindex(order), slopes, tuple(notes))


def macro_terms(second: EdvFit) -> list[str]:
    """Return the terms of step two besides the constant, of which there must be one."""
    terms = [term for term in second.params.index if term != "Intercept"]
    if not terms:
        raise UsageError("A cross-level interaction needs a macro variable, as in 'income ~ gdp'.")
    return terms


def side_by_side(fits: dict[str, Fit], term: str, name: str) -> pd.DataFrame:
    """Tabulate one term of several fits, with the split of the error variance of those that have one."""
    rows = {}
    for label, fit in fits.items():
        rows[label] = fit.tidy().loc[term, ["estimate", "se", "statistic", "df", "p_value"]]
        rows[label]["sigma2"] = getattr(fit, "sigma2", np.nan)
        rows[label]["Proportion"] = getattr(fit, "sampling_variance_proportion", np.nan)
    return pd.DataFrame(rows).T.rename_axis(name)


def four_weightings(first: FirstStep, second: EdvFit, macro: pd.DataFrame | None = None) -> pd.DataFrame:
    """Tabulate the first macro term under each weighting of the units."""
    fits: dict[str, Fit] = {
        method: first.edv(second.formula, macro, method, cov_type="model") for method in METHODS
    }
    return side_by_side(fits, macro_terms(second)[0], "Weighting")


@dataclass(frozen=True)
class Outlier:
    """The row with the largest DFBETA, its unit, and both steps without it."""

    row: Any
    unit: Any
    dfbeta: float
    first: FirstStep
    second: EdvFit


def without_outlier(first: FirstStep, second: EdvFit, macro: pd.DataFrame | None = None) -> Outlier:
    """Fit both steps again without the row that moves its unit's coefficient most."""
    values = first.dfbetas(second.outcome)
    if values.isna().all():
        raise DataError("The groups are too small for DFBETAs, which need two rows more than coefficients.")
    largest = np.nanargmax(values.abs().to_numpy())
    position = np.sort(first.design.rows)[largest]
    unit = first.params.index[first.design.levels[0].codes[first.design.rows == position][0]]
    rest = first.data[np.arange(len(first.data)) != position]
    again = twostep(first.formula, rest, first.groups, weights=first.weights)
    refit = again.edv(second.formula, macro, second.method, cov_type=second.cov_type)
    return Outlier(first.data.index[position], unit, float(values.iloc[largest]), again, refit)


def some_units(second: EdvFit, most: int = 40) -> list[Any]:
    """Return all units, or `most` of them that are evenly spaced in the order of their estimates."""
    ranks = np.unique(np.linspace(0, second.nobs - 1, most).round().astype(int))
    return list(second.estimates.sort_values().index[ranks])


def unit_table(first: FirstStep, second: EdvFit) -> pd.DataFrame:
    """Return what the figures of step two draw: each unit's line, macro terms, weight and residual."""
    own = {"estimate": second.estimates, "se": second.se, "weight": second.weights, "residual": second.resid}
    lines = first.params.reindex(index=second.estimates.index, columns=["Intercept"])
    macro = second.exog[macro_terms(second)].add_prefix("macro: ")
    return pd.concat([pd.DataFrame(own), lines.set_axis(["intercept"], axis=1), macro], axis=1)


def row_table(first: FirstStep, second: EdvFit) -> pd.DataFrame:
    """Return what Figures 1 and 2 draw: each row's unit, predictor, partial residual and DFBETA."""
    design, slope = first.design, second.outcome
    predictor = design.unsort(design.fixed.values[:, design.fixed.names.index(slope)], "predictor")
    drawn = pd.concat([predictor, first.partial_residuals(slope), first.dfbetas(slope)], axis=1)
    return first.data[list(first.groups)].join(drawn.round(5), how="inner")


def is_ordinal(first: FirstStep) -> bool:
    """Tell whether the outcome has few enough values for an ordered probit."""
    return len(np.unique(first.design.outcome())) <= MOST_CATEGORIES


def _coded_rows(first: FirstStep, second: EdvFit) -> tuple[pd.DataFrame, dict[str, str], dict[str, str]]:
    """Return the rows with a numeric column for each micro and macro term, and the terms' columns."""
    design = first.design
    micro = {term: f"x{j}" for j, term in enumerate(design.fixed.names) if term != "Intercept"}
    macro = {term: f"z{j}" for j, term in enumerate(macro_terms(second))}
    if first.model != "ols" or second.outcome not in micro or "Intercept" not in second.params:
        raise UsageError(
            "The four approaches compare a slope of a linear first step, with a constant in step two."
        )
    unit = second.estimates.index.get_indexer(first.params.index)[design.levels[0].codes]
    rows = pd.DataFrame(design.fixed.values, columns=list(design.fixed.names))
    rows = rows[list(micro)].rename(columns=micro)
    rows = rows.assign(y=design.outcome(), unit=unit, w=1.0 if design.weights is None else design.weights)
    rows = rows[unit >= 0]
    columns = {column: second.exog[term].to_numpy()[rows["unit"]] for term, column in macro.items()}
    return rows.assign(w=rows["w"] / rows["w"].mean(), **columns), micro, macro
