"""The models of step one: each codes its outcome once, and then fits one unit's rows at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, permutations
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.outcomes import Response, code_response
from nestwise.design.plain import PlainFormula
from nestwise.errors import FitError, SurveyError, UsageError, choose
from nestwise.estimators.families import STEP_ONE_FAMILIES
from nestwise.estimators.parameters import product_label
from nestwise.estimators.single_level.least_squares import (
    LINEAR_STATS,
    Unfit,
    UnitEstimate,
    fit_linear,
    row_space,
)
from nestwise.estimators.single_level.likelihood import fit_likelihood, likelihood_stats
from nestwise.inference.survey import SurveyDesign
from nestwise.models.own_units import own_fitter, own_model
from nestwise.models.results import Fit

MODELS = ("ols", *STEP_ONE_FAMILIES)
_ATTRIBUTES = {"r2": "rsquared", "r2_a": "rsquared_adj", "r2_p": "prsquared", "ll": "llf", "N": "nobs"}


@dataclass(frozen=True)
class UnitModel:
    """`fit` takes a slice of the sorted rows. It returns estimates for `terms`, or raises `Unfit`.

    A user's function may add terms, so its estimates can be shorter than the final list.
    A built-in model's `fit` also takes the positions of some of the design's columns. It then fits those
    alone, with cut points only between the categories of the outcome that the unit has.
    """

    terms: list[str]
    fit: Callable[..., UnitEstimate]
    outcome: str = ""
    response: Response | None = None
    links: set[str] = field(default_factory=set)  # of the fits so far


def built_in(
    model: str,
    design: ModelFrame,
    cov_type: str,
    cluster: str | None,
    stats: Sequence[str],
    survey_of: Callable[[slice], SurveyDesign] | None,
) -> UnitModel:
    """Prepare one of `MODELS`. `survey_of` gives a unit's design, if there is one."""
    family = STEP_ONE_FAMILIES.get(model)
    known = LINEAR_STATS if family is None else likelihood_stats(family)
    for stat in stats:
        choose(f"A statistic of {model!r}", stat, known)
    response = None if family is None else code_response(design, family)
    outcome = "" if response is None else response.family.wording.coding
    y = design.outcome() if response is None else response.y
    x, terms = design.fixed.values, list(design.fixed.names)
    fitted = fitted_columns(design, response, range(len(terms)))
    if response is not None and response.family.n_cuts:
        terms = [*(terms[j] for j in fitted), *response.family.own_names]
    codes = None if cluster is None else pd.factorize(design.frame[cluster])[0]

    def fit(rows: slice, only: list[int] | None = None) -> UnitEstimate:
        own_x = x[rows].take(fitted if only is None else only, axis=1)
        weights = None if design.weights is None else design.weights[rows]
        clusters = None if codes is None else codes[rows]
        survey = None if survey_of is None else survey_of(rows)
        if response is None:
            unit = fit_linear(own_x, y[rows], weights, cov_type, clusters, survey)
        else:
            own = response.take(rows)
            own_family, own_y = (own.family, own.y) if only is None else own.family.on_present(own.y)[:2]
            offset = np.asarray(own.offset)
            unit = fit_likelihood(own_family, own_x, own_y, offset, weights, cov_type, clusters, survey)
        if clusters is not None and np.ptp(clusters) == 0:
            return replace(
                unit, remarks=(f"no standard errors, because it holds only one cluster of {cluster!r}",)
            )
        return unit

    return UnitModel(terms, fit, outcome, response, {"identity" if family is None else family.link})


def fitted_columns(design: ModelFrame, response: Response | None, columns: Iterable[int]) -> list[int]:
    """Return those of the design's `columns` that get a coefficient. Cut points replace the intercept."""
    has_cuts = response is not None and response.family.n_cuts > 0
    return [j for j in columns if not (has_cuts and design.fixed.names[j] == "Intercept")]


def from_function(
    function: Callable[..., Any], design: ModelFrame, data: pd.DataFrame, stats: Sequence[str]
) -> UnitModel:
    """Prepare a user's ``function(formula, rows)``.

    Computed terms reach it as columns, made from all rows. It codes each unit's categories by itself,
    and so may pick another base category there. In a unit that does
    not identify all of the pooled design, only the terms that it does identify are therefore kept.
    """
    terms: list[str] = []
    links: set[str] = set()
    call, own_name = (own_fitter if own_model(function) else _foreign_fitter)(function, design, data)

    def fit(rows: slice) -> UnitEstimate:
        try:
            result = call(rows)
        except (UsageError, SurveyError):
            raise
        except (ValueError, ArithmeticError, FitError) as error:
            raise Unfit(f"{type(error).__name__}: {error}") from None
        links.add(result.link if isinstance(result, Fit) else "unknown")
        names, unit = _from_fit(result) if isinstance(result, Fit) else _from_other(result, rows)
        names, identified = list(map(own_name, names)), row_space(design.fixed.values[rows])[1]
        kept = (
            names if identified.all() else _identified(result, list(compress(design.fixed.names, identified)))
        )
        terms.extend(name for name in names if name in kept and name not in terms)
        unit = replace(unit, stats={stat: _statistic(result, stat) for stat in stats})
        return unit.placed(np.array([names.index(t) if t in names and t in kept else -1 for t in terms], int))

    return UnitModel(terms, fit, links=links)


def _foreign_fitter(
    function: Callable[..., Any], design: ModelFrame, data: pd.DataFrame
) -> tuple[Callable[[slice], Any], Callable[[str], str]]:
    """Do what `own_fitter` does, for any other function. It gets only the complete rows."""
    plain = PlainFormula(design)
    added = {name: column.array for name, column in design.frame.items()} | plain.columns

    def call(rows: slice) -> Any:
        part = data.take(design.rows[rows]).assign(**{name: values[rows] for name, values in added.items()})
        for name in part.select_dtypes("category"):
            part = part.assign(**{name: part[name].cat.remove_unused_categories()})
        result = function(plain.text(rows), part)
        return result.fit() if hasattr(result, "fit") and not hasattr(result, "params") else result

    return call, plain.own_name


def _from_fit(fit: Fit) -> tuple[list[str], UnitEstimate]:
    """Return the names and estimates of one of our fits: its coefficients, and any contextual effects."""
    table, p = fit.tidy(), len(fit.params)
    if hasattr(fit, "contextual_effects"):
        table = pd.concat([table, fit.contextual_effects()])
    cov = np.full((len(table), len(table)), np.nan)
    cov[:p, :p] = fit.cov
    np.fill_diagonal(cov, table["se"] ** 2)
    return list(table.index), UnitEstimate(
        table["estimate"].to_numpy(), cov, fit.nobs, {}, table["df"].to_numpy()
    )


def _from_other(result: Any, rows: slice) -> tuple[list[str], UnitEstimate]:
    """Return the same for a result in the manner of statsmodels."""
    if not isinstance(getattr(result, "params", None), pd.Series) or not hasattr(result, "bse"):
        raise UsageError("The model function must return a fit whose params and bse are Series by term.")
    if not getattr(result, "mle_retvals", {}).get("converged", getattr(result, "converged", True)):
        raise Unfit("the fit did not converge")
    count, size = len(result.params), rows.stop - rows.start
    if getattr(result, "df_resid", 1) < 1:
        raise Unfit(f"too few rows ({size})")
    cov = np.full((count, count), np.nan)
    if hasattr(result, "cov_params"):
        cov[:] = pd.DataFrame(result.cov_params()).iloc[:count, :count]
    np.fill_diagonal(cov, np.asarray(result.bse, float)[:count] ** 2)
    unit = UnitEstimate(result.params.to_numpy(float), cov, int(getattr(result, "nobs", size)), {})
    return list(map(str, result.params.index)), unit


def _identified(result: Any, columns: list[str]) -> list[str]:
    """Return the identified `columns` of the pooled design, their parts by level, and those's differences."""
    if not isinstance(result, Fit):
        return columns
    parts = [
        own.label
        for own in result.estimate.parameters[: len(result.params)]
        if own.variables and product_label(tuple(v._replace(part=0) for v in own.variables[0])) in columns
    ]
    return [*columns, *parts, *(f"{a} - {b}" for a, b in permutations(parts, 2))]


def _statistic(result: Any, name: str) -> float:
    value = getattr(result, name if hasattr(result, name) else _ATTRIBUTES.get(name, name), None)
    if isinstance(value, pd.Series) and len(value) == 1:  # such as the ICC of a model with one level
        value = value.item()
    if not isinstance(value, Real):
        raise UsageError(f"The model function's result has no number {name!r}. Name one of its attributes.")
    return float(value)
