"""The models of step one: each codes its outcome once, and then fits one unit's rows at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.outcomes import Response, code_response
from nestwise.design.plain import PlainFormula
from nestwise.errors import FitError, UsageError, choose
from nestwise.estimators.families import STEP_ONE_FAMILIES
from nestwise.estimators.single_level.least_squares import (
    LINEAR_STATS,
    Unfit,
    UnitEstimate,
    fit_linear,
    row_space,
)
from nestwise.estimators.single_level.likelihood import fit_likelihood, likelihood_stats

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


def built_in(
    model: str, design: ModelFrame, cov_type: str, cluster: str | None, stats: Sequence[str]
) -> UnitModel:
    """Prepare one of `MODELS`."""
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
        if response is None:
            unit = fit_linear(own_x, y[rows], weights, cov_type, clusters)
        else:
            own = response.take(rows)
            own_family, own_y = (own.family, own.y) if only is None else own.family.on_present(own.y)[:2]
            offset = np.asarray(own.offset)
            unit = fit_likelihood(own_family, own_x, own_y, offset, weights, cov_type, clusters)
        if clusters is not None and np.ptp(clusters) == 0:
            return replace(
                unit, remarks=(f"no standard errors, because it holds only one cluster of {cluster!r}",)
            )
        return unit

    return UnitModel(terms, fit, outcome, response)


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
    plain = PlainFormula(design)
    added = {name: column.array for name, column in design.frame.items()} | plain.columns

    def fit(rows: slice) -> UnitEstimate:
        part = data.take(design.rows[rows]).assign(**{name: values[rows] for name, values in added.items()})
        for name in part.select_dtypes("category"):
            part = part.assign(**{name: part[name].cat.remove_unused_categories()})
        identified = row_space(design.fixed.values[rows])[1]
        try:
            result = function(plain.text(rows), part)
            result = result.fit() if hasattr(result, "fit") and not hasattr(result, "params") else result
        except UsageError:
            raise
        except (ValueError, ArithmeticError, FitError) as error:
            raise Unfit(f"{type(error).__name__}: {error}") from None
        if not isinstance(getattr(result, "params", None), pd.Series) or not hasattr(result, "bse"):
            raise UsageError("The model function must return a fit whose params and bse are Series by term.")
        if not getattr(result, "mle_retvals", {}).get("converged", getattr(result, "converged", True)):
            raise Unfit("the fit did not converge")
        if getattr(result, "df_resid", 1) < 1:
            raise Unfit(f"too few rows ({len(part)})")
        names = [plain.own_name(str(name)) for name in result.params.index]
        kept = names if identified.all() else list(compress(design.fixed.names, identified))
        terms.extend(name for name in names if name in kept and name not in terms)
        cov = np.full((len(names),) * 2, np.nan)
        if hasattr(result, "cov_params"):
            cov[:] = pd.DataFrame(result.cov_params()).iloc[: len(names), : len(names)]
        np.fill_diagonal(cov, np.asarray(result.bse, float)[: len(names)] ** 2)
        values = {stat: _statistic(result, stat) for stat in stats}
        unit = UnitEstimate(
            result.params.to_numpy(float), cov, int(getattr(result, "nobs", len(part))), values
        )
        return unit.placed(np.array([names.index(t) if t in names and t in kept else -1 for t in terms], int))

    return UnitModel(terms, fit)


def _statistic(result: Any, name: str) -> float:
    value = getattr(result, name if hasattr(result, name) else _ATTRIBUTES.get(name, name), None)
    if not isinstance(value, Real):
        raise UsageError(f"The model function's result has no number {name!r}. Name one of its attributes.")
    return float(value)
