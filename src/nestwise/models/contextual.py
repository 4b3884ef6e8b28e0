"""Contextual models: a predictor with a slope of its own at each level."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.advice import not_identified
from nestwise.design.build import ModelFrame, build_design
from nestwise.design.columns import names_of
from nestwise.design.equations import parse_equations
from nestwise.design.holes import design_with_holes, holes_note, with_expected_values
from nestwise.design.items import Items
from nestwise.design.matrices import Matrix
from nestwise.design.nesting import check_levels
from nestwise.design.outcomes import code_response
from nestwise.design.population_sizes import PopulationSizes
from nestwise.design.splitting import entangled_terms, split_terms
from nestwise.design.survey import Survey, design_cov_type
from nestwise.design.survey_columns import with_survey
from nestwise.design.weights import GroupWeights, WeightColumns
from nestwise.errors import DataError, UsageError, caution, choose, listing
from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.families import FAMILIES, Family, choose_family
from nestwise.estimators.latent.discrete import RULES
from nestwise.estimators.latent.manifest import ManifestFamilyModel, ManifestModel
from nestwise.estimators.latent.model import COVARIATES, LatentModel
from nestwise.estimators.latent.shares import FullSizes
from nestwise.estimators.latent.system.model import SystemModel
from nestwise.inference.boundary import boundary_note
from nestwise.models.contextual_family_fit import ManifestFamilyFit, SystemFamilyFit
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.contextual_system import ContextualModel, contextual_model, with_scores
from nestwise.models.contextual_system_fit import SystemFit
from nestwise.models.contextual_terms import SplitDesign
from nestwise.models.lmm import check_variances
from nestwise.models.reporting import multilevel_fields, no_maximum, on_boundary
from nestwise.models.separation import refuse_separation
from nestwise.numerics import status
from nestwise.progress import fitting

_UNEQUAL = 0.01  # the p value below which a fit says that its loadings differ between the levels


def contextual(
    formula: str | Sequence[str],
    data: pd.DataFrame,
    groups: str | Sequence[str],
    *,
    covariate: str,
    split: str | Sequence[str] | None = None,
    cov_type: str | None = None,
    weights: str | None = None,
    group_weights: GroupWeights = None,
    scale_weights: bool = True,
    survey: Survey | None = None,
    missing: str = "drop",
    population_sizes: Mapping[str, str | float] | None = None,
    items: Mapping[str, Sequence[str]] | None = None,
    family: str | None = None,
    link: str | None = None,
) -> ContextualFit:
    """Fit a multilevel model in which predictors have a slope at each level, by maximum likelihood.

    Parameters
    ----------
    formula : str or list of str
        The outcome and terms, such as ``"score ~ ses + C(sex)"``. Each level has a random intercept. In
        ``"score ~ ses * sector + (1 + ses | school)"``, the interaction is split as ``ses`` is, and the
        random slope is that of ``ses[L1]``. In the latent model, moderators are measured on groups, and
        random slopes belong to the top level. A term may name a part, as in ``"y ~ x + x[L1]:x[L2]"``. An
        outcome may be measured on groups. Several formulas, such as ``["m ~ x", "y ~ m + x"]``, are fitted
        together, and `indirect` then gives the mediated effects.
    groups : str or list of str
        One or two group columns, outermost first. An inner label counts within its outer group.
    covariate : {"manifest", "latent", "stabilised"}
        Whether a group's value of a split predictor is its observed mean (Kerkhoff and Nussbeck 2023,
        equation 1), or an unobserved value that this mean measures with sampling error (equation 7).
        ``"stabilised"`` is the latent model with a slight penalty on unreliable means, so that its slopes
        always exist and vary less. With many groups the two agree.
    split : list of str, optional
        The terms to split into ``x[L1]``, ``x[L2]`` and ``x[L3]``, from the individual up. By default,
        every numeric term that varies inside top-level clusters, unless it is computed from one that is.
    cov_type : {"jackknife", "robust", "model", "cr2"}
        By default one top-level cluster out, with t tests that hold with few clusters; Mplus's MLR; the
        model's own, as in `lmm` if manifest and from the observed information if latent; or, if manifest, the
        bias-reduced sandwich.
    weights, group_weights, scale_weights, survey
        Sampling weights at each level, and the sample's design, as in `lmm`.
    missing : {"drop", "fiml"}
        Whether a row that lacks the outcome or a split term is dropped, or gives the latent model the values
        that it has (full-information maximum likelihood). A row that lacks any other term is dropped.
    population_sizes : dict, optional
        For the latent model of groups that are partly sampled: how many units each group has in all, as a
        column or a number by level. In ``{"room": "class_size", "school": 4}``, a room's units are its
        members, and a school's are its rooms. What acts is then the mean of all members.
    items : dict, optional
        Three or more columns for each construct, as in ``{"climate": ["c1", "c2", "c3"]}``. The formula uses
        the construct's name, as a term or as an outcome. It has the scale of its first item, and its loadings
        are equal at all levels.
    family, link : str, optional
        Those of the final outcome, as in `glmm`: ``"binomial"``, ``"ordinal"``, ``"poisson"`` or
        ``"negbin"``. The default is ``"gaussian"``, with a warning if the outcome has only two values.

    Examples
    --------
    >>> import nestwise as nw
    >>> pupils = nw.datasets.load("chem97")
    >>> fit = nw.contextual("score ~ gcsescore", pupils, ["lea", "school"], covariate="latent")
    >>> fit.params.round(2).to_dict()
    {'Intercept': 5.28, 'gcsescore[L1]': 2.45, 'gcsescore[L2]': 2.76, 'gcsescore[L3]': 2.36}
    """
    choose("covariate", covariate, COVARIATES)
    if survey is None:
        cov_type = "jackknife" if cov_type is None else cov_type
        choose("cov_type", cov_type, ManifestModel.cov_types)
    else:
        cov_type = design_cov_type(survey, cov_type)
    choose("missing", missing, ("drop", "fiml"))
    distribution = _family(family, link)
    scales, groups = Items.of(items, data), names_of(groups)
    parsed, data = parse_equations(formula, scales.names), scales.with_means(data, partial=missing == "fiml")
    weighting = WeightColumns(weights, group_weights, scale_weights)
    sizes = PopulationSizes({} if population_sizes is None else population_sizes)
    _check_options(covariate, cov_type, missing, bool(weighting), bool(sizes.gave))
    if len(groups) not in (1, 2):
        raise UsageError(f"groups must name one or two columns, outermost first; got {len(groups)}.")
    if distribution is not None and parsed.each[-1].outcome.expr in scales.names:
        raise UsageError(
            f"{parsed.outcome!r} has items, so it is a continuous construct, and takes no family. Leave one "
            "out."
        )
    split = None if split is None else names_of(split)

    def build(rows: pd.DataFrame) -> ModelFrame:
        levels = [[name] for name in groups]
        design = build_design(parsed, rows, levels, weights, sizes.columns, weighting.group_columns)
        check_levels(design.levels)
        return weighting.added_to(design, data)

    if missing == "fiml":
        design, split = design_with_holes(build, parsed, data, groups, split)
    else:
        design = build(data)
        split = split_terms(design, split)
    design = with_survey(design, data, survey, weights)
    if sizes.gave and not split:
        raise DataError("population_sizes applies to the means of split terms, but no term is split.")
    response = None if distribution is None else code_response(design, distribution)
    divided = SplitDesign.of(design, split, response)
    _check_clusters(divided, cov_type)
    if weighting and parsed.random and response is None and divided.is_one_regression:
        check_variances(design, divided.random)  # `check_levels` has seen to lone intercepts

    full_sizes, on_sizes = None, list[str]()
    if sizes.gave:
        members, units, *on_sizes = sizes.of(design)
        full_sizes = FullSizes(members, units)
    model = contextual_model(divided, scales, covariate, full_sizes)
    _check_errors(model, cov_type)
    responses = [
        name for construct in divided.constructs for name in scales.names.get(construct, [construct])
    ]
    notes = (*design.notes(), *holes_note(model.rows.seen, responses), *on_sizes, *_on_terms(divided, model))
    if family is None:
        notes += _on_two_values(divided, scales)

    estimate = _estimate(divided, model)
    if isinstance(model, SystemModel):
        design = with_scores(divided, data, scales, estimate)
    elif isinstance(model, LatentModel) and design.seen is not None:
        estimate = replace(estimate, model=(model := model.completed(estimate.values)))
        design = with_expected_values(design, data, split, model.rows.table[:, divided.p : -1])
    if estimate.status == status.BOUNDARY:
        notes += _on_boundary(divided, model, estimate)

    method = "maximum likelihood" if model.rows.seen is None else "full-information maximum likelihood"
    kind = "partly sampled groups" if sizes.gave else f"{covariate} covariate"
    if covariate == "stabilised":
        kind, method = f"{kind}, stabilised" if sizes.gave else kind, f"penalised {method}"
    title = "Contextual model" if distribution is None else f"Contextual {distribution.wording.title} model"
    fields: dict[str, Any] = {
        "title": f"{title}, {kind}, by {method}",
        "covariate": covariate,
        "split": tuple(split),
        "random": divided.random_part(model.terms),
        **multilevel_fields(design, estimate, {"cov_type": cov_type}, notes),
    }
    if isinstance(model, ManifestFamilyModel) and response is not None:
        points = model.points(estimate)
        return ManifestFamilyFit(
            response=response, n_quad=points, integrated=tuple(groups) if points > 1 else (), **fields
        )
    if not isinstance(model, SystemModel):
        return ContextualFit(**fields)
    fit = SystemFit(items=scales.names, **fields)
    if response is not None:
        points = RULES[estimate.point.surface.rung].group[0]
        fit = SystemFamilyFit(
            items=scales.names, response=response, n_quad=points, integrated=tuple(groups), **fields
        )
    unequal = _on_loadings(fit) if scales else ()
    return replace(fit, notes=fit.notes + unequal) if unequal else fit


def _family(family: str | None, link: str | None) -> Family | None:
    """Return the outcome's family, unless it is normal."""
    if family is not None:
        choose("family", family, ("gaussian", *FAMILIES))
    if family is not None and family != "gaussian":
        return choose_family(family, link)
    if link not in (None, "identity"):
        raise UsageError(f"link={link!r} needs a family, such as family='binomial'.")
    return None


def _estimate(divided: SplitDesign, model: ContextualModel) -> Estimate:
    """Fit the model, or raise an error with the cause of its failure, where that is known."""
    response = divided.response
    if response is not None:
        _check_events(divided)
    try:
        with fitting():
            return model.fit()
    except NoEstimate as failure:
        if isinstance(model, ManifestModel | ManifestFamilyModel) and failure.status == status.NOT_IDENTIFIED:
            spread = response is None or response.family.one_row_shows_spread
            raise not_identified(
                divided.design, divided.random, residual=response is None, spread=spread
            ) from None
        remedy = "try a simpler one" if model.terms.is_plain else "try fewer random slopes or interactions"
        if isinstance(model, SystemModel) and not (model.manifest or model.stabilised):
            remedy += ", or covariate='stabilised'"
        raise no_maximum(failure, remedy) from None


def _check_events(divided: SplitDesign) -> None:
    """Refuse terms that predict a discrete outcome perfectly, with the split ones at their observed means."""
    manifest, response, seen = divided.manifest(), divided.response, divided.design.seen
    assert response is not None
    rows = slice(None) if seen is None else np.flatnonzero(seen.all(axis=1))
    columns = tuple(own.variables[0] for own in manifest.parameters if own.role == "coefficient")
    refuse_separation(Matrix(manifest.x[rows, : len(columns)], columns), response.take(rows))


def _on_terms(divided: SplitDesign, model: ContextualModel) -> tuple[str, ...]:
    """Say which terms were not split, and which parts were left out."""
    notes: tuple[str, ...] = ()
    if entangled := entangled_terms(divided.design, divided.split):
        notes += (f"Not split, though computed from a split term: {listing(entangled)}.",)
    keeps_all = isinstance(model, LatentModel) and model.terms.is_plain  # it finds that they have no slope
    if not keeps_all and (absent := divided.left_out()):
        notes += (f"Left out, since it is zero in every row: {listing(absent)}.",)
    return notes


def _on_two_values(divided: SplitDesign, scales: Items) -> tuple[str, ...]:
    """Say which outcomes were fitted as linear though they have two values."""
    notes: tuple[str, ...] = ()
    for construct in map(divided.construct_of, divided.equations.each):
        outcome, y = divided.constructs[construct], divided.rows.table[:, divided.p + construct]
        if divided.design.seen is not None:
            y = y[divided.design.seen[:, construct]]
        if outcome in scales.names or not ((y == y.min()) | (y == y.max())).all():
            continue
        remedy = "For odds ratios give family='binomial'."
        if construct < len(divided.split):
            remedy = "A family belongs to the final outcome only."
        notes += caution(
            f"{outcome!r} has only two values, and was fitted as linear, so its slopes are differences in a "
            f"probability. {remedy} To keep this fit, give family='gaussian'."
        )
    return notes


def _on_loadings(fit: SystemFit) -> tuple[str, ...]:
    tests = fit.equal_loadings
    return tuple(
        note
        for name, p_value in tests["p_value"][tests["p_value"] < _UNEQUAL].items()
        for note in caution(
            f"The data contradict equal loadings of {name!r} at all levels (p = {p_value:.2g}): its items do "
            "not measure the same thing between groups as within them. Each level's slopes keep their "
            "meaning, but the differences between the levels, the contextual effects, compare unlike "
            "scales. Look for items whose ICC is out of line with their loading, with nw.aggregation on "
            "each."
        )
    )


def _on_boundary(divided: SplitDesign, model: ContextualModel, estimate: Estimate) -> tuple[str, ...]:
    """Say what is on the boundary. An item's variance above the rows is often zero, and does no harm."""
    causes = _undefined(estimate)
    if not isinstance(model, SystemModel):
        random = divided.random_part(model.terms)
        effects_cov, residual = random.covariance(estimate.values[model.n_coef :]), 1.0
        if divided.response is None:
            residual = estimate.values[model.n_coef + len(random.parameters)]
        else:
            family = divided.response.family
            causes += family.boundary_causes(family.own_of(estimate.values, model.n_coef))
        return on_boundary(random.boundary_note(effects_cov, residual, causes))

    notes: tuple[str, ...] = ()
    at_zero = [(estimate.parameters[j], estimate.values[j]) for j in np.flatnonzero(estimate.point.at_zero)]
    harmless = [own for own, _ in at_zero if own.role == "item variance" and own.level is not None]
    if harmless:
        parts = listing([own.variables[0][0]._replace(residual=False).label for own in harmless])
        notes += (
            f"The residual variance is zero for {parts}. Between groups that is common, and does no harm.",
        )
    for own, value in at_zero:
        if own not in harmless:
            causes.append(
                f"{own.label} is zero" if value == 0 else f"{own.subject} has a correlation of 1 or -1"
            )
    return notes + on_boundary(boundary_note(causes)) if causes else notes


def _check_errors(model: ContextualModel, cov_type: str) -> None:
    if cov_type == "cr2" and cov_type not in model.cov_types:
        raise UsageError(
            f"cov_type={cov_type!r} corrects the residuals of one regression on observed columns of the "
            "rows, so it cannot serve items, several equations or an outcome of groups. The default "
            "jackknife allows for few clusters too."
        )


def _check_options(covariate: str, cov_type: str, missing: str, weighted: bool, sampled: bool) -> None:
    """Refuse the options that do not go together."""
    if covariate == "manifest" and missing == "fiml":
        raise UsageError(
            "missing='fiml' needs covariate='latent': the manifest model takes its predictors as given."
        )
    if covariate == "manifest" and sampled:
        raise UsageError(
            "population_sizes needs covariate='latent': the manifest model takes every member as sampled."
        )
    if covariate != "manifest" and cov_type == "cr2":
        raise UsageError(
            f"cov_type={cov_type!r} needs covariate='manifest': it corrects a regression on observed "
            "columns, and a latent slope is a ratio of estimated covariances. The default jackknife allows "
            "for few clusters too."
        )
    if weighted and sampled:
        raise UsageError(
            "population_sizes takes no sampling weights: its correction is that of a simple random sample "
            "from each group. Leave out one or the other."
        )


def _check_clusters(divided: SplitDesign, cov_type: str) -> None:
    top, sample = divided.design.levels[0], divided.sample
    name, clusters = top.name, len(top)
    coefficients = 1 + len(divided.split) + int((sample.levels == sample.depth - 1).sum())
    needed = coefficients + (2 if cov_type == "jackknife" else 1)
    if clusters < needed:
        raise DataError(
            f"{name!r} has {clusters} groups, but the {coefficients} coefficients of that level need at "
            f"least {needed}. Remove terms, or treat {name!r} as a categorical term instead of a level."
        )


def _undefined(estimate: Estimate) -> list[str]:
    """Give the cause of any slopes that are NaN."""
    names = [name for name, value in zip(estimate.names, estimate.coef, strict=False) if np.isnan(value)]
    if not names:
        return []
    return [
        f"no slope is defined for {listing(names)}, since the predictor's own variance at that level is "
        "estimated at zero, and the model is fitted without that part"
    ]
