"""The check of a contextual fit: manifest against latent."""

from dataclasses import replace
from functools import partial

import numpy as np

from nestwise.design.formula import parse
from nestwise.design.holes import complete_part
from nestwise.design.splitting import entangled_terms
from nestwise.errors import DataError, FitError, choose
from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.latent.model import COVARIATES
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.contextual_terms import SplitDesign
from nestwise.numerics import status
from nestwise.planning.check.trial import KEPT_WEIGHTS, Method, Trial

_POPULATIONS = {
    "latent": "the latent model: a group's rows are a sample from it, so its mean has sampling error",
    "manifest": "the manifest model: the observed group means themselves act on the outcome",
    "partly sampled": "the fitted model: the mean of all members of a group acts, and some are sampled",
}


def contextual_trial(fit: ContextualFit, population: str | None) -> Trial:
    """Draw from the latent model, wherever these data can carry one, whichever model `fit` is."""
    choose("population", population, (None, *COVARIATES))
    if fit.design.seen is not None:
        return _incomplete_trial(fit, population)
    divided = SplitDesign.of(fit.design, fit.split)
    latent, obstacle = _latent_fit(divided)
    if obstacle and population == "latent":
        raise DataError(f"These data have no latent model: {obstacle}")
    try:
        fits = {"manifest": divided.manifest().fit()}
    except NoEstimate:
        raise FitError("The manifest model does not converge on these data.") from None
    if latent is not None:
        fits["latent"] = latent
    own = "partly sampled" if fit.partly_sampled else fit.covariate
    if own not in COVARIATES:
        fits[own], population = fit.estimate, population or own
    population = population or ("manifest" if obstacle else "latent")
    source = fits[population]

    notes = [f"The latent model is no rival here: {obstacle}"] if obstacle else []
    if fit.design.weights is not None:
        notes.append(KEPT_WEIGHTS)
    if source.status == status.BOUNDARY:
        notes.append(f"The {population} fit lies on the boundary, so the population has a variance of zero.")
    methods = {}
    if not obstacle:
        for name, found in fits.items():  # a rival that lacks the fit's kind of errors gets its default
            cov_type = fit.cov_type if fit.cov_type in found.model.cov_types else "jackknife"
            methods[name] = Method(found.model, cov_type)
    methods[own] = Method(fit.model, fit.cov_type)
    data = fit.design, fit.design.outcome(), fits["manifest"]
    truth, advice = _truth(fit, source), partial(_advice, fit)
    return Trial(own, _POPULATIONS[population], truth, source, methods, *data, notes, advice)


def _incomplete_trial(fit: ContextualFit, population: str | None) -> Trial:
    """Draw from a fit by FIML, with its holes. The manifest model only serves to test the data."""
    if population == "manifest":
        raise DataError("A fit with missing='fiml' has no manifest population: that needs every predictor.")
    complete = complete_part(fit.design)
    try:
        tested = SplitDesign.of(complete, fit.split).manifest().fit()
    except NoEstimate:
        raise FitError("The manifest model does not converge on the complete rows.") from None
    notes = [
        "Each sample has the data's holes, whatever its values, so the check cannot tell whether values are "
        "missing at random. The model is tested against the complete rows.",
    ]
    if fit.design.weights is not None:
        notes.append(KEPT_WEIGHTS)
    own = "partly sampled" if fit.partly_sampled else "latent"
    methods, data = {own: Method(fit.model, fit.cov_type)}, (complete, complete.outcome(), tested)
    truth, advice = _truth(fit, fit.estimate), partial(_advice, fit)
    return Trial(own, _POPULATIONS[own], truth, fit.estimate, methods, *data, notes, advice)


def _advice(fit: ContextualFit, formula: str) -> str:
    """Advise the manifest model for a `formula` whose random slopes the latent one cannot hold."""
    if fit.covariate == "latent":
        try:
            SplitDesign.of(replace(fit.design, formula=parse(formula)), fit.split).latent()
        except DataError:
            return f"the manifest model with {formula}"
    return formula


def _truth(fit: ContextualFit, source: Estimate) -> dict[str, float]:
    """Return the slopes. The constant is the outcome at a sample's own means, so it has no one true value."""
    known = dict(zip(source.names, source.coef, strict=False))
    truth = {term: known[term] for term in fit.params.index[1:] if np.isfinite(known.get(term, np.nan))}
    if not truth:
        raise DataError("This model has no slope to check. Add a predictor, or check its nw.lmm fit.")
    return truth


def _latent_fit(divided: SplitDesign) -> tuple[Estimate | None, str]:
    """Return the latent model's estimates, or else the reason why there are none."""
    if not divided.split:
        return None, "no term is split."
    if entangled := entangled_terms(divided.design, divided.split):
        return None, f"it cannot hold {entangled[0]!r}, which is computed from a split term."
    try:
        return divided.latent().fit(), ""
    except DataError as reason:
        return None, str(reason)
    except NoEstimate:
        return None, "its fit does not converge."
