"""Linear mixed models from a formula."""

from typing import Any

import pandas as pd

from nestwise.design.advice import group_outcome_advice, not_identified
from nestwise.design.build import ModelFrame
from nestwise.design.formula import parse
from nestwise.design.random_terms import RandomPart, mixed_design
from nestwise.design.residuals import ResidualOptions
from nestwise.design.survey import Survey, design_cov_type
from nestwise.design.survey_columns import with_survey
from nestwise.design.weights import GroupWeights, WeightColumns
from nestwise.errors import DataError, choose
from nestwise.estimators.crossed.linear import CrossedLinearModel
from nestwise.estimators.estimate import NoEstimate
from nestwise.estimators.linear.estimator import LinearModel
from nestwise.estimators.linear.rows import unexplained, variances_identified
from nestwise.estimators.parameters import RESIDUAL, coefficients
from nestwise.models.lmm_fit import LinearMixedFit
from nestwise.models.reporting import multilevel_fields, no_maximum, on_boundary
from nestwise.models.residual_fit import ResidualFit
from nestwise.models.residuals import residual_fit
from nestwise.models.structure import check_cov_type, general_arrays, has_fast_path, refuse_weights
from nestwise.numerics import status
from nestwise.progress import fitting


def lmm(
    formula: str,
    data: pd.DataFrame,
    reml: bool | None = None,
    cov_type: str | None = None,
    weights: str | None = None,
    *,
    group_weights: GroupWeights = None,
    scale_weights: bool = True,
    survey: Survey | None = None,
    correlation: str | None = None,
    variance: str | None = None,
) -> LinearMixedFit | ResidualFit:
    """Fit a linear mixed model with any nested and crossed groupings.

    Parameters
    ----------
    formula
        In lme4's notation: ``(1 + x | g)`` for correlated effects, ``(1 + x || g)`` for independent
        ones, ``(1 | a/b)`` for b within a, and ``(1 | a) + (1 | b)`` for crossed groups. It is Python code.
    data
        Incomplete rows are dropped, and the result says so.
    reml
        Restricted (True) or full (False) maximum likelihood. The default is True, or with weights False.
    cov_type
        By default the standard errors are cluster-robust: ``"cr2"``, the bias-reduced sandwich of
        clubSandwich; for crossed groups ``"multiway"``; and with weights ``"jackknife"``, one top-level
        cluster out. ``"model"`` gives those of lme4 and lmerTest, and ``"robust"`` Mplus's MLR.
    weights, group_weights
        The column of each row's overall sampling weight, and those of the groups' by level, as in
        ``{"school": "w_school"}``. A number gives all groups of a level the same weight. A level that is not
        named gets its rows' mean weight; False gives it none. The levels must be nested.
    scale_weights
        Whether the weights inside a group are scaled to its size. If not, each is its column over the one
        above, a level without a column has no weight, and the scale matters, as in Stata's ``mixed``.
    survey
        Strata and primary units, or replicate weights, from which the standard errors then come.
    correlation
        ``"ar1(time | person)"``: the correlation of a person's residuals is rho to the power of the time
        between them. ``"unstructured(visit | person)"``: each of up to 30 visits has a variance, and each
        pair a covariance. The formula then needs no random term, and any that it has must be nested.
    variance
        The predictors of the logarithm of the residual variance, such as ``"~ sex"``.

    Returns
    -------
    LinearMixedFit
        A maximum on the boundary is returned as `singular`, with a `BoundaryWarning`.

    Raises
    ------
    DataError
        If the data or the formula cannot be used, or the model is not identified.
    FitError
        If no maximum was found.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.lmm("mAch ~ cses * sector + (1 + cses | school)", nw.datasets.load("hsb82"))
    >>> fit.params.round(2).to_list()
    [11.39, 2.8, 2.81, -1.34]
    >>> fit.random_effects["school"].shape
    (160, 2)
    """
    weighting = WeightColumns(weights, group_weights, scale_weights)
    reml = not weighting if reml is None else reml
    choose("reml", reml, (True, False))
    if survey is not None:
        cov_type = design_cov_type(survey, cov_type)
    elif cov_type is None:
        cov_type = "jackknife" if weighting else "auto"
    else:
        choose("cov_type", cov_type, ("auto", *CrossedLinearModel.cov_types))
    if residuals := ResidualOptions.of(correlation, variance):
        options = {"reml": bool(reml), "cov_type": cov_type}
        return residual_fit(parse(formula), data, residuals, weighting, survey, options)
    design, random = mixed_design(parse(formula), data, weights, weighting.group_columns)
    if weighting:
        refuse_weights(design, random)
    check_cov_type(random, cov_type)
    design = with_survey(weighting.added_to(design, data), data, survey, weights)
    y, notes = design.outcome(), design.notes()
    shared: dict[str, Any] = {"x": design.fixed.values, "y": y, "reml": bool(reml)}
    shared["parameters"] = (*coefficients(design.fixed.products), *random.parameters, RESIDUAL)
    model = (
        LinearModel(**shared, **nested_arrays(design, random, scale_weights))
        if has_fast_path(design)
        else CrossedLinearModel(**shared, **general_arrays(design, random, y))
    )

    try:
        with fitting():
            estimate = model.fit()
    except NoEstimate as failure:
        raise _explain(failure, design, random, model) from None
    effects_cov, residual = model.effects_cov(estimate.values), float(estimate.values[-1])
    if estimate.status == status.BOUNDARY:
        notes += on_boundary(random.boundary_note(effects_cov, residual))
    return LinearMixedFit(
        title=f"Linear mixed model, by {'REML' if reml else 'maximum likelihood'}",
        reml=bool(reml),
        random=random,
        **multilevel_fields(design, estimate, {"reml": bool(reml), "cov_type": cov_type}, notes),
    )


def nested_arrays(design: ModelFrame, random: RandomPart, scale_weights: bool) -> dict[str, Any]:
    """Return the random part and the weights as a `LinearModel` takes them."""
    arrays = _nesting(design, random)
    if found := design.level_weights:
        check_variances(design, random)
        arrays |= {"weights": found.rows, "group_weights": found.groups, "cluster_weights": found.clusters}
        arrays["counts"] = design.levels[-1].sizes if scale_weights else None
    return arrays


def check_variances(design: ModelFrame, random: RandomPart) -> None:
    """Refuse variances that the design does not identify. Unequal weights would hide that from the fit."""
    if not variances_identified(**_nesting(design, random)):
        raise not_identified(design, random, residual=True, spread=True)


def _nesting(design: ModelFrame, random: RandomPart) -> dict[str, Any]:
    top, bottom = design.levels[0], design.levels[-1]
    arrays: dict[str, Any] = {"z": random.z, "starts": bottom.starts, "blocks": random.blocks}
    if top is not bottom:
        arrays |= {"outer": int((random.levels == 0).sum()), "clusters": top.children(bottom)}
    return arrays


def _explain(
    failure: NoEstimate, design: ModelFrame, random: RandomPart, model: LinearModel | CrossedLinearModel
) -> Exception:
    """Return the error for a failed fit: a `DataError` if the data are its cause."""
    bottom, outcome = design.levels[-1], design.formula.outcome
    if isinstance(model, CrossedLinearModel):
        where, (fixed, within) = "Given the groups' effects", model.unexplained()
    else:
        where = f"Within the groups of {bottom.name!r}"
        fixed, within = unexplained(model.x, model.z, model.y, model.starts)
    if fixed == 0:
        return DataError(f"The fixed terms predict {outcome!r} exactly: no variance is left to model.")
    if failure.status == status.NOT_IDENTIFIED:
        return not_identified(design, random, residual=True, spread=True)
    if within < 1e-16:
        constant_in = [groups for groups in random.groupings if groups.fixes(model.y)]
        advice = group_outcome_advice(design, constant_in[0]) if constant_in else "Remove what predicts it."
        return DataError(
            f"{where}, {outcome!r} is constant or predicted exactly, so the residual variance is zero and "
            f"the likelihood has no maximum. {advice}"
        )
    return no_maximum(failure, "try fewer random effects")
