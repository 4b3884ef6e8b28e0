"""Reading the terms of a study's truth off a fit, ours or statsmodels'."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nestwise.analysis.variances import quantity_names, wald_error
from nestwise.errors import DataError, UsageError

Numbers = tuple[float, float, float]  # the estimate, its standard error and its degrees of freedom


def read_terms(fit: Any, terms: Sequence[str]) -> dict[str, Numbers]:
    """Return those of `terms` that the fit has.

    Every fit has its coefficients. Ours also have their variances, ICCs, correlations and contrasts.
    """
    parameters = _coefficients(fit)
    if not all(term in parameters for term in terms):
        parameters |= _variances(fit)
    found = {}
    for term in terms:
        numbers = parameters.get(term) or _derived(fit, term)
        if numbers is not None:
            found[term] = numbers
    return found


def term_names(fit: Any) -> list[str]:
    """List what `read_terms` finds by name, which is all but the contrasts."""
    return [*_coefficients(fit), *_variances(fit), *(quantity_names(fit) if _is_ours(fit) else [])]


def _is_ours(fit: Any) -> bool:
    return hasattr(fit, "uncertainty")


def _coefficients(fit: Any) -> dict[str, Numbers]:
    params, errors = getattr(fit, "params", None), getattr(fit, "bse", None)
    if not isinstance(params, pd.Series) or errors is None:
        raise DataError(
            f"A method must return a fit with the Series params and bse, not {type(fit).__name__}."
        )
    statsmodels_df = fit.df_resid if getattr(fit, "use_t", False) else np.inf
    df = np.broadcast_to(getattr(fit, "df", statsmodels_df), len(params))
    return dict(zip(params.index, zip(params, errors, df, strict=True), strict=True))


def _variances(fit: Any) -> dict[str, Numbers]:
    varcomp = getattr(fit, "varcomp", None)
    if varcomp is None:
        return {}
    rows = zip(varcomp.index, varcomp["estimate"].to_numpy(), varcomp["se"].to_numpy(), strict=True)
    return {name: (estimate, se, np.inf) for name, estimate, se in rows}


def _derived(fit: Any, term: str) -> Numbers | None:
    """Return a function of the parameters, or None if this fit has none that is written so."""
    if not _is_ours(fit):
        return None
    if term in quantity_names(fit):
        estimate, se, df = wald_error(fit, term)
        return estimate, se if se > 0 else np.nan, df  # on the boundary there is none, as for a variance
    try:
        rows = fit.contrast(term)
    except UsageError:
        return None
    return (rows["estimate"].item(), rows["se"].item(), rows["df"].item()) if len(rows) == 1 else None
