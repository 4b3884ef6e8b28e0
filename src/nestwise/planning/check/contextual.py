"""The check of a contextual fit: manifest against latent."""

from dataclasses import replace
from functools import partial

import numpy as np

from nestwise.design.build import ModelFrame
from nestwise.design.equations import parse_equations
from nestwise.design.holes import complete_part
from nestwise.design.items import Items
from nestwise.design.outcomes import code_response
from nestwise.design.splitting import entangled_terms
from nestwise.errors import DataError, FitError, choose
from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.latent.system.model import SystemModel
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.contextual_system import check_integrals, contextual_model
from nestwise.models.contextual_terms import SplitDesign
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats
from nestwise.planning.check.trial import KEPT_WEIGHTS, Method, Trial

_POPULATIONS = {
    "latent": "the latent model: a group's rows are a sample from it, so its mean has sampling error",
    "manifest": "the manifest model: the observed group means themselves act on the outcome",
    "stabilised": "the latent model at the stabilised estimates: a group's mean has sampling error",
    "partly sampled": "the fitted model: the mean of all members of a group acts, and some are sampled",
}
_RIVALS = ("manifest", "latent")


def contextual_trial(fit: ContextualFit, population: str | None) -> Trial:
    """Draw from the latent model, wherever these data can carry one, whichever model `fit` is."""
    choose("population", population, (None, *_RIVALS))
    if fit.model.rows.seen is not None:
        return _incomplete_trial(fit, population)
    divided = SplitDesign.of(fit.design, fit.split, fit.response)
    (manifest, no_manifest), (latent, obstacle) = (_rival(fit, divided, covariate) for covariate in _RIVALS)
    for name, reason in zip(_RIVALS, (no_manifest, obstacle), strict=True):
        if reason and population == name:
            raise DataError(f"These data have no {name} model: {reason}")
    fits = {name: found for name, found in zip(_RIVALS, (manifest, latent), strict=True) if found is not None}
    own = "partly sampled" if fit.partly_sampled else fit.covariate
    if own not in fits:
        fits[own], population = fit.estimate, population or own
    population = population or ("manifest" if obstacle else "latent")
    source = fits[population]

    reasons = zip(_RIVALS, (no_manifest, obstacle), strict=True)
    notes = [f"The {name} model is no rival here: {reason}" for name, reason in reasons if reason]
    if fit.design.weights is not None:
        notes.append(KEPT_WEIGHTS)
    if source.status == status.BOUNDARY:
        notes.append(f"The {population} fit lies on the boundary, so the population has a variance of zero.")
    methods = {}
    for name, found in fits.items():  # a rival that lacks the fit's kind of errors gets its default
        methods[name] = Method(
            found.model, fit.cov_type if fit.cov_type in found.model.cov_types else "jackknife"
        )
    methods[own] = Method(fit.model, fit.cov_type)
    data = _tested(
        fit, divided, None if manifest is None or isinstance(manifest.model, SystemModel) else manifest
    )
    return Trial(
        own,
        _POPULATIONS[population],
        _truth(fit, source),
        source,
        methods,
        *data,
        notes,
        partial(_advice, fit),
    )


def _incomplete_trial(fit: ContextualFit, population: str | None) -> Trial:
    """Draw from a fit by FIML, with its holes. The manifest model only serves to test the data."""
    if population == "manifest":
        raise DataError("A fit with missing='fiml' has no manifest population: that needs every predictor.")
    complete = complete_part(fit.design)
    response = None if fit.response is None else code_response(complete, fit.response.family)
    notes = [
        "Each sample has the data's holes, whatever its values, so the check cannot tell whether values are "
        "missing at random. The model is tested against the complete rows.",
    ]
    if fit.design.weights is not None:
        notes.append(KEPT_WEIGHTS)
    own = "partly sampled" if fit.partly_sampled else fit.covariate
    methods, data = (
        {own: Method(fit.model, fit.cov_type)},
        _tested(fit, SplitDesign.of(complete, fit.split, response)),
    )
    truth, advice = _truth(fit, fit.estimate), partial(_advice, fit)
    return Trial(own, _POPULATIONS[own], truth, fit.estimate, methods, *data, notes, advice)


def _tested(
    fit: ContextualFit, divided: SplitDesign, known: Estimate | None = None
) -> tuple[ModelFrame, Floats, Estimate]:
    """Return what is tested against the data: the final outcome's manifest model, perhaps `known`.

    An outcome of groups has no slopes inside them that could vary. Only the fit's own errors are then tested.
    """
    design, outcome = divided.design, divided.rows.table[:, -1]
    if divided.sample.levels[-1] != 0:
        return replace(design, levels=()), outcome, fit.estimate
    if known is not None:
        return design, outcome, known
    model, name = divided.manifest(), fit.estimate.parameters[len(fit.params) - 1 - _cuts(fit)].outcome
    named = tuple(
        own._replace(outcome=name) if own.role == "coefficient" else own for own in model.parameters
    )
    try:
        return design, outcome, replace(model, parameters=named).fit()
    except NoEstimate:
        raise FitError("The manifest model does not converge on the complete rows of these data.") from None


def _cuts(fit: ContextualFit) -> int:
    return 0 if fit.response is None else fit.response.family.n_cuts


def _advice(fit: ContextualFit, formula: str) -> str:
    """Advise the manifest model for a `formula` whose random slopes the latent one cannot hold."""
    if fit.covariate != "manifest" or isinstance(fit.model, SystemModel):
        try:
            design = replace(fit.design, formula=parse_equations(formula, fit.items))
            contextual_model(SplitDesign.of(design, fit.split, fit.response), Items({}, {}), fit.covariate)
        except DataError:
            if fit.items or ";" in formula:
                return "the default jackknife, which allows for such slopes"
            return f"the manifest model with {formula}"
    return formula


def _truth(fit: ContextualFit, source: Estimate) -> dict[str, float]:
    """Return the slopes. A constant is the outcome at a sample's own means, so it has no one true value."""
    known = dict(zip(source.names, source.coef, strict=False))
    slopes = [own.label for own in fit.estimate.parameters if own.role == "coefficient" and own.variables[0]]
    truth = {term: known[term] for term in slopes if np.isfinite(known.get(term, np.nan))}
    if not truth:
        raise DataError("This model has no slope to check. Add a predictor, or check its nw.lmm fit.")
    return truth


def _rival(fit: ContextualFit, divided: SplitDesign, covariate: str) -> tuple[Estimate | None, str]:
    """Return the estimates with another `covariate`, or else the reason why there are none."""
    if covariate == fit.covariate and divided.split and not fit.partly_sampled:
        return fit.estimate, ""
    if covariate == "latent" and not divided.split:
        return None, "no term is split."
    if covariate == "latent" and (entangled := entangled_terms(divided.design, divided.split)):
        return None, f"it cannot hold {entangled[0]!r}, which is computed from a split term."
    try:
        if not fit.items:
            return contextual_model(divided, Items({}, {}), covariate).fit(), ""
        model = replace(fit.model, manifest=covariate == "manifest", stabilised=False, sizes=None)
        check_integrals(model)
        return model.fit(), ""
    except DataError as reason:
        return None, str(reason)
    except NoEstimate:
        return None, "its fit does not converge."
