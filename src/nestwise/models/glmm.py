"""Multilevel models of binary outcomes, proportions, counts and ratings, from a formula."""

from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.advice import group_outcome_advice, not_identified
from nestwise.design.build import ModelFrame
from nestwise.design.formula import parse
from nestwise.design.outcomes import Response, code_response
from nestwise.design.random_terms import RandomPart, mixed_design
from nestwise.design.survey import Survey, design_cov_type
from nestwise.design.survey_columns import with_survey
from nestwise.design.weights import GroupWeights, WeightColumns
from nestwise.errors import DataError, FitError, UsageError, caution, choose, listing
from nestwise.estimators.crossed.generalised import LaplaceModel
from nestwise.estimators.estimate import Estimate, Model, NoEstimate
from nestwise.estimators.families import choose_family
from nestwise.estimators.quadrature.model import QuadratureModel
from nestwise.estimators.quadrature.preparation import check_points, variances_identified
from nestwise.inference.boundary import standard_errors
from nestwise.models.glmm_fit import GeneralisedMixedFit
from nestwise.models.overdispersion import refuse_overdispersion
from nestwise.models.reporting import multilevel_fields, no_maximum, on_boundary
from nestwise.models.separation import refuse_separation
from nestwise.models.structure import check_cov_type, general_arrays, has_fast_path, refuse_weights
from nestwise.numerics import status
from nestwise.numerics.hermite import LADDERS
from nestwise.progress import fitting

_FEW_ROWS = 20  # in an average group, with which the Laplace approximation may understate its variance
_NEARLY = 0.2  # standard errors, and units of log-likelihood


def glmm(
    formula: str,
    data: pd.DataFrame,
    family: str = "binomial",
    n_quad: int | None = None,
    cov_type: str = "auto",
    *,
    link: str | None = None,
    reml: bool = False,
    weights: str | None = None,
    group_weights: GroupWeights = None,
    scale_weights: bool = True,
    survey: Survey | None = None,
) -> GeneralisedMixedFit:
    """Fit a generalised linear mixed model, with adaptive Gauss-Hermite quadrature.

    Parameters
    ----------
    formula
        In lme4's notation: ``(1 + x | g)`` for correlated effects, ``(1 + x || g)`` for independent ones,
        ``(1 | a/b)`` for b within a, ``(1 | a) + (1 | b)`` for crossed groups, and ``offset(log(time))`` for
        an offset. It is Python code.
    data
        Incomplete rows and rows without trials are dropped, and the result says so.
    family : {"binomial", "poisson", "negbin", "ordinal"}
        A binomial outcome is ``cbind(events, trials - events)``, or has two values. The event is then the
        later one: 1, True, the last category, or the last label in alphabetical order. Write
        ``I(y == "no") ~ ...`` to choose another. An ordinal outcome is numbers or an ordered Categorical.
    n_quad
        Quadrature points for each random effect. By default their number grows until the estimates
        stop moving. 1 is the Laplace approximation, which is biased in small groups. With two or three
        levels and more than three random effects in all, nothing else is feasible. With more levels or
        crossed groups, it is 1 or the default, which takes quadrature for the smallest groups.
    cov_type
        By default, ``"auto"``, the standard errors are cluster-robust, with t tests: ``"cr2"``, a
        bias-reduced sandwich; for crossed groups ``"multiway"``; and with weights ``"jackknife"``, one
        top-level cluster out. ``"model"`` gives those of lme4, and ``"robust"`` Mplus's MLR.
    link : {"logit", "probit", "cloglog"}, optional
        For a binomial or ordinal outcome. The default is the logit. Counts have the log link.
    reml
        Whether to estimate the variances by restricted maximum likelihood. With few groups and many terms
        that describe them, those of ML are much too low. With ``n_quad=1`` this is glmmTMB's REML.
    weights, group_weights, scale_weights, survey
        Sampling weights at each level, and the sample's design, as in `lmm`.

    Returns
    -------
    GeneralisedMixedFit
        A maximum on the boundary is returned as `singular`, with a `BoundaryWarning`.

    Raises
    ------
    DataError
        If the data or the formula cannot be used, a term separates the outcomes, or the model is not
        identified. By default also if overdispersion would mislead a Poisson fit.
    FitError
        If no maximum was found.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.glmm("immun ~ kid2p + rural + pcInd81 + (1 | mom)", nw.datasets.load("guimmun"))
    >>> fit.event, fit.icc.round(2).to_dict()
    ('Y', {'mom': 0.65})
    >>> fit.odds_ratios()["estimate"].round(2).to_list()
    [0.77, 5.45, 0.35, 0.23]
    >>> counties = nw.datasets.load("mmmec")
    >>> fit = nw.glmm("deaths ~ uvb + offset(log(expected)) + (1 | region)", counties, "poisson")
    >>> fit.rate_ratios()["estimate"].round(2).to_list()
    [0.87, 0.97]
    """
    distribution = choose_family(family, link)
    choose("reml", reml, (True, False))
    if survey is None:
        choose("cov_type", cov_type, ("auto", *LaplaceModel.cov_types))
    else:
        cov_type = design_cov_type(survey, cov_type)
    parsed, weighting = parse(formula), WeightColumns(weights, group_weights, scale_weights)
    # A random effect for each row is a way to model overdispersion.
    single_rows = distribution.may_be_overdispersed or bool(parsed.counts)
    design, random = mixed_design(parsed, data, weights, weighting.group_columns, single_rows=single_rows)
    if weighting:
        refuse_weights(design, random)
        design = weighting.added_to(design, data)
        if cov_type == "auto":
            cov_type = "jackknife"
    check_cov_type(random, cov_type)
    design = with_survey(design, data, survey, weights)
    check_points(n_quad, len(random.names) if has_fast_path(design) else 1)
    response = code_response(design, distribution)
    _check_information(design, random, response)
    model = _model(design, random, response, None if n_quad is None else int(n_quad), bool(reml))

    notes = design.notes()
    options: dict[str, Any] = {"cov_type": cov_type, "n_quad": model.n_quad, "reml": model.reml}
    try:
        with fitting():
            estimate = model.fit()
    except NoEstimate as failure:
        nearly = _nearly_settled(model) if failure.status == status.NOT_CONVERGED else None
        if nearly is None:
            raise _explain(failure, design, random, response) from None
        estimate, warning = nearly
        notes += warning
    if estimate.status == status.BOUNDARY:
        causes = response.family.boundary_causes(response.family.own_of(estimate.values, model.n_coef))
        notes += on_boundary(random.boundary_note(model.effects_cov(estimate.values), also=causes))
    notes += _laplace_note(random, model)

    fields = multilevel_fields(design, estimate, options, notes)
    if cov_type == "auto" and response.family.may_be_overdispersed:
        refuse_overdispersion(estimate, fields["uncertainty"])
    levels, method = "Multilevel", "REML" if reml else "maximum likelihood"
    if has_fast_path(design):
        levels = "Two-level" if len(design.levels) == 1 else "Three-level"
    return GeneralisedMixedFit(
        title=f"{levels} {response.family.wording.title} model, by {method}",
        random=random,
        response=response,
        n_quad=estimate.model.points(estimate),
        integrated=_integrated(random, estimate),
        **fields,
    )


def _model(
    design: ModelFrame, random: RandomPart, response: Response, n_quad: int | None, reml: bool
) -> QuadratureModel | LaplaceModel:
    """Return the model by quadrature where that applies, and else the one for any groupings."""
    fixed = response.fixed_part(design.fixed)
    arrays: dict[str, Any] = {
        "parameters": response.parameters(fixed, random.parameters),
        "family": response.family,
        "x": fixed.values,
        "y": response.y,
        "offset": response.offset,
        "reml": reml,
    }
    if not has_fast_path(design):
        if n_quad not in (None, 1):
            raise UsageError(
                "A chosen number of points needs two or three nested levels. For these groups, leave n_quad "
                "out to get as many as the smallest groups need, or ask for the Laplace approximation with "
                "n_quad=1."
            )
        rough = response.family.linearised(response.y, response.offset)
        return LaplaceModel(n_quad=n_quad, **arrays, **general_arrays(design, random, rough))

    groups = design.levels[-1]
    if len(design.levels) == 2:
        arrays["outer"] = int((random.levels == 0).sum())
        arrays["clusters"] = design.levels[0].children(groups)
    if design.level_weights is not None:
        arrays["weights"] = design.level_weights.inside
    model = QuadratureModel(z=random.z, starts=groups.starts, blocks=random.blocks, **arrays)
    return model.with_points(n_quad)


def _integrated(random: RandomPart, estimate: Estimate) -> tuple[str, ...]:
    """Name the groupings that got quadrature."""
    model, names = estimate.model, tuple(grouping.name for grouping in random.groupings)
    if model.points(estimate) == 1:
        return ()
    return tuple(names[level] for level in model.quadrature_levels)  # type: ignore[attr-defined]


def _laplace_note(random: RandomPart, model: QuadratureModel | LaplaceModel) -> tuple[str, ...]:
    """Say where the Laplace approximation may mislead, and whether there is a way around it."""
    feasible = model.quadrature_levels
    if model.n_quad == 1 and feasible:
        return ("In small groups the Laplace approximation misjudges the variances. Leave n_quad out.",)
    small = [
        grouping.name
        for level, grouping in enumerate(random.groupings)
        if level not in feasible and len(model.y) < _FEW_ROWS * grouping.count
    ]
    if not small:
        return ()
    return (
        f"Only the Laplace approximation is feasible for the groups of {listing(small)}. They hold few rows, "
        "so it may understate their variance.",
    )


def _check_information(design: ModelFrame, random: RandomPart, response: Response) -> None:
    """Refuse data in which a variance is infinite, or nested data in which it has no one value."""
    spread = response.family.one_row_shows_spread
    for groups in reversed(random.groupings):
        if not spread and groups.fixes(response.y):
            raise DataError(
                f"{design.formula.outcome!r} does not vary inside any group of {groups.name!r}, so the "
                "variance between groups is infinite. "
                + group_outcome_advice(design, groups, response.family.name)
            )
    if not has_fast_path(design):  # that estimator has a check of its own
        return
    for depth, level in enumerate(design.levels):
        own = random.levels == depth
        if not variances_identified(random.z[:, own], level.starts, random.blocks[own], spread):
            raise not_identified(design, random, residual=False, spread=spread)


def _nearly_settled(model: Model) -> tuple[Estimate, tuple[str, ...]] | None:
    """Return the fit of the largest rule, with a warning, if that of the one before nearly agrees with it.

    A random slope on a far outlying value makes a group's integrand a step, which no rule follows closely.
    """
    if not isinstance(model, QuadratureModel) or model.n_quad is not None:
        return None
    fewer, most = LADDERS[len(model.blocks)][-2:]
    try:
        coarse, fine = model.with_points(fewer).fit(), model.with_points(most).fit()
    except NoEstimate:
        return None
    changes = (fine.values - coarse.values) / standard_errors(fine.values, fine.cov, model.n_coef)
    moved, gap = np.abs(np.nan_to_num(changes)).max(), abs(fine.llf - coarse.llf)
    if not (moved < _NEARLY and gap < _NEARLY):
        return None
    return fine, caution(
        f"The quadrature did not quite settle: from {fewer} to {most} points the estimates moved "
        f"by up to {moved:.2g} standard errors, and the log-likelihood by {gap:.2g}. The variances' "
        "standard errors are rough. Look for outliers in a random slope's predictor."
    )


def _explain(failure: NoEstimate, design: ModelFrame, random: RandomPart, response: Response) -> Exception:
    """Return the error for a failed fit, with its cause where that is known."""
    if failure.status == status.NOT_IDENTIFIED and not has_fast_path(design):
        return not_identified(design, random, residual=False, spread=response.family.one_row_shows_spread)
    if failure.status == status.SEPARATED:
        refuse_separation(design.fixed, response)
    if failure.status != status.NOT_CONVERGED:
        return no_maximum(failure)
    return FitError(
        "No maximum was found. Either a variance grows without limit, because the outcome can be predicted "
        f"perfectly inside nearly every group of {design.levels[-1].name!r}, or a random slope's predictor "
        "has extreme values. Transform that predictor, remove a random slope, or use nw.pooled with "
        "clustered standard errors."
    )
