"""The check of step two: the weightings against each other."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nestwise.estimators.edv import EdvModel
from nestwise.models.edv_fit import BETWEEN_UNITS, EdvFit
from nestwise.numerics.arrays import Floats
from nestwise.planning.check.trial import Method, Trial


def edv_trial(fit: EdvFit) -> Trial:
    """Draw each unit's true coefficient, its estimate and, if its size is known, its standard error."""
    if fit.strata:
        return _nested_trial(fit)
    se, sizes = _usable(fit.se), _usable(fit.sizes)
    model = replace(fit.model, variances=None if se is None else se**2, sizes=sizes)
    needs = {"fgls1": se, "fgls2": sizes, "wls": se, "ols": model.y}
    if fit.method == "reml":
        needs["reml"] = se
    names = [name for name, needed in needs.items() if needed is not None]

    # The variances must not be those that the fit's own method assumes: wls would always be right.
    neutral = replace(model, method=names[0]).fit()
    source = replace(neutral, values=np.append(fit.params, neutral.values[-1]))
    notes = []
    if neutral.values[-1] == 0:
        notes.append(
            "The variance between units is estimated at zero, so the population has none. That flatters wls."
        )
    if fit.cluster is not None:
        notes.append("The simulated units are independent, inside their clusters too.")
    population = f"the fitted step two {fit.formula}, with the error variances that {names[0]} estimates"
    methods = {name: Method(replace(model, method=name), fit.options["cov_type"]) for name in names}
    return Trial(
        fit.method, population, fit.params.to_dict(), source, methods, fit.design, model.y, neutral, notes
    )


def _nested_trial(fit: EdvFit) -> Trial:
    """Set a multilevel step two against fgls1, with and without clustered errors."""
    own = fit.model
    flat = EdvModel(
        parameters=(*own.parameters[: own.n_coef], BETWEEN_UNITS), x=own.x, y=own.y, variances=own.variances
    )
    methods = {
        "reml": Method(own, fit.options["cov_type"]),
        "fgls1": Method(flat, "auto"),
        "cluster-robust": Method(replace(flat, clusters=own.clusters), "cr2"),
    }
    population, truth = f"the fitted step two {fit.formula}", fit.params.to_dict()
    return Trial("reml", population, truth, fit.estimate, methods, fit.design, own.y, fit.estimate)


def _usable(values: pd.Series | None) -> Floats | None:
    return values.to_numpy() if values is not None and ((values > 0) & np.isfinite(values)).all() else None
