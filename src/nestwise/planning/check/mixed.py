"""The check of a multilevel or pooled fit: pooled against multilevel."""

import warnings
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from nestwise.design.syntax import quoted
from nestwise.errors import DataError, NestwiseWarning, UsageError
from nestwise.estimators.parameters import Parameters
from nestwise.estimators.single_level.pooled import SingleLevelModel
from nestwise.models.glmm import glmm
from nestwise.models.lmm import lmm
from nestwise.models.pooled import single_level_model
from nestwise.models.pooled_fit import SingleLevelFit
from nestwise.models.results import Fit
from nestwise.planning.check.trial import KEPT_WEIGHTS, Method, Trial

_GROUP, _WEIGHT = "the group", "the weight"  # names that no formula is likely to use


def mixed_trial(fit: Fit) -> Trial:
    """Keep the predictors, and draw new random effects and outcomes."""
    design, model, cov_type = fit.design, fit.estimate.model, fit.options["cov_type"]
    own, notes, methods = "multilevel", [], {"multilevel": Method(model, cov_type)}
    laplace = model.with_points(1)
    if model.points(fit.estimate) > 1:
        methods["laplace"] = Method(laplace, cov_type)
    elif laplace is not model and fit.options["n_quad"] == 1:  # quadrature is feasible, and is its rival
        own, methods["multilevel"] = "laplace", Method(model.with_points(None), cov_type)
        methods["laplace"] = Method(laplace, cov_type)
    if fit.link != "identity":
        how = "changes mainly the intercept" if fit.link == "log" else "draws it towards zero"
        notes.append(
            "The truth is the effect within a group. A pooled model estimates the effect on the average "
            f"over groups, which {how}: its bias here is that difference."
        )
    weights = None if design.weights is None else design.weights / design.weights.mean()
    flat = single_level_model(design.fixed, fit.observed, fit.response, weights=weights)
    flat = replace(flat, parameters=_apart(flat))
    methods["pooled"] = Method(flat, "model" if design.weights is None else "robust")
    if model.n_clusters and design.levels:
        methods["cluster-robust"] = Method(replace(flat, starts=design.levels[0].starts), "cr2")
    if design.weights is not None:
        notes.append(KEPT_WEIGHTS)
    if fit.singular:
        notes.append(
            "The multilevel fit lies on the boundary, so the population does too. If the groups differ more "
            "than that, the pooled model does worse than it does here."
        )
    truth = {**fit.params, **fit.varcomp["estimate"]}
    population = f"the fitted multilevel model {fit.formula}"
    return Trial(own, population, truth, fit.estimate, methods, design, fit.observed, fit.estimate, notes)


def pooled_trial(fit: SingleLevelFit, groups: pd.Series | None, random: str) -> Trial:
    """Draw from the multilevel model with the same fixed part, since a pooled one has no groups."""
    design = fit.design
    name, labels = _groups(fit, groups)
    frame = design.frame.assign(**{name: labels, _WEIGHT: design.weights})
    weights = None if design.weights is None else _WEIGHT
    formula = f"{design.formula.text} + ({random} | {quoted(name)})"
    with warnings.catch_warnings(action="ignore", category=NestwiseWarning):  # the trial's notes say it
        if fit.link == "identity":
            function, source = "nw.lmm", cast(Fit, lmm(formula, frame, weights=weights))
        else:
            function, source = "nw.glmm", glmm(formula, frame, fit.family, link=fit.link, weights=weights)
    trial = mixed_trial(source)
    own = "cluster-robust" if fit.cluster else "pooled"
    if fit.absorb:
        own = "fixed effects"
    methods = {name: method for name, method in trial.methods.items() if name != "laplace"}
    model = replace(fit.model, parameters=_apart(fit.model))
    methods[own] = Method(model, fit.options["cov_type"], np.argsort(source.design.rows))
    notes = list(trial.notes)
    if random == "1":
        notes.append("Only the intercept varies between groups. If slopes do too, say so: random='1 + x'.")
    terms = [term for term in fit.params.index if term != "Intercept" or fit.absorb is None]
    truth, advice = source.params[terms].to_dict(), partial("{} with {}".format, function)
    return replace(trial, own=own, truth=truth, methods=methods, notes=notes, advice=advice)


def _apart(model: SingleLevelModel) -> Parameters:
    """Name a pooled model's parameters so that its variance is not judged against the multilevel one's."""
    others = [own._replace(name=f"pooled {own.label}") for own in model.parameters[model.n_coef :]]
    return (*model.parameters[: model.n_coef], *others)


def _groups(fit: SingleLevelFit, groups: pd.Series | None) -> tuple[str, np.ndarray]:
    """Return a name for the groups, which advice can quote, and the group of each row of the fit's design."""
    design = fit.design
    if groups is None:
        if (name := fit.cluster or fit.absorb) is None:
            raise UsageError(
                "A pooled fit does not know the groups that it ignores. Give them, as in "
                "nw.check(fit, groups=data['school'])."
            )
        return name, design.frame[name].to_numpy()
    if not isinstance(groups, pd.Series) or not groups.index.equals(design.index):
        raise UsageError("groups must be a column of the data that were fitted, such as data['school'].")
    if absent := groups.take(design.rows).isna().sum():
        raise DataError(f"The group is missing in {absent:,} of the fitted rows. Drop those, and fit again.")
    labels, name = groups.to_numpy()[design.rows], _GROUP if groups.name is None else str(groups.name)
    taken = name in design.frame and not np.array_equal(design.frame[name].to_numpy(), labels)
    return _GROUP if taken else name, labels
