"""``nw.lmm`` with ``correlation`` or ``variance``: from the formula to the fit."""

from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame, build_design
from nestwise.design.formula import Formula
from nestwise.design.matrices import check_rank
from nestwise.design.random_terms import RandomPart, mixed_design
from nestwise.design.residuals import ResidualOptions, ResidualPart, residual_part
from nestwise.design.survey import Survey
from nestwise.design.survey_columns import with_survey
from nestwise.design.weights import WeightColumns
from nestwise.errors import DataError, FitError, UsageError
from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.parameters import coefficients, positions
from nestwise.estimators.residuals.model import ResidualModel
from nestwise.inference.boundary import boundary_note
from nestwise.models.reporting import multilevel_fields, on_boundary
from nestwise.models.residual_fit import MixedResidualFit, ResidualFit
from nestwise.models.structure import crossings
from nestwise.numerics import status
from nestwise.progress import fitting

_VANISHED = 1e-3  # of the outcome's variance, below which a residual variance explains a flat likelihood


def residual_fit(
    formula: Formula,
    data: pd.DataFrame,
    residuals: ResidualOptions,
    weighting: WeightColumns,
    survey: Survey | None,
    options: dict[str, Any],
) -> ResidualFit:
    """Fit the model. `options` hold ``reml`` and ``cov_type``."""
    design, random = _design(formula, data, residuals, weighting)
    if options["cov_type"] == "multiway":
        raise UsageError("cov_type='multiway' is for crossed groups, and this model has none. Leave it out.")
    design = with_survey(design, data, survey, weighting.rows)
    part = residual_part(design, residuals)
    model = _model(design, random, part, options["reml"])
    try:
        with fitting():
            estimate = model.fit()
    except NoEstimate as failure:
        raise _explain(failure, design, part, model) from None
    notes = design.notes()
    if estimate.status == status.BOUNDARY:
        causes = _boundary_causes(model, estimate)
        if random is None:
            notes += on_boundary(boundary_note(causes))
        else:
            notes += on_boundary(random.boundary_note(model.effects_cov(estimate.values), also=causes))
    fields = multilevel_fields(design, estimate, options, notes)
    fields.update(reml=model.reml, residuals=part)
    method = "REML" if model.reml else "maximum likelihood"
    if random is None:
        return ResidualFit(title=f"Generalised least squares, by {method}", **fields)
    return MixedResidualFit(title=f"Linear mixed model, by {method}", random=random, **fields)


def _design(
    formula: Formula, data: pd.DataFrame, residuals: ResidualOptions, weighting: WeightColumns
) -> tuple[ModelFrame, RandomPart | None]:
    """Without a random term, the persons are the one level. Without those too, there is none."""
    weights, of_groups, more = weighting.rows, weighting.group_columns, residuals.columns
    if formula.random:
        design, random = mixed_design(formula, data, weights, of_groups, also=residuals.persons, more=more)
        if crossed := crossings(random):
            raise UsageError(
                f"correlation and variance need nested random terms, but these are crossed: {crossed}. Give "
                "the grouping with the fewest groups fixed effects, as in C(group), or leave the option out."
            )
        return weighting.added_to(design, data), random
    if weighting.groups and not residuals.persons:
        raise UsageError("This model has no groups, so it takes no group_weights. Give weights= alone.")
    groups = [residuals.persons] if residuals.persons else []
    design = build_design(formula, data, groups, weights, group_weights=of_groups, more=more)
    check_rank(design.fixed)
    return (weighting.added_to(design, data) if groups else design), None


def _model(design: ModelFrame, random: RandomPart | None, part: ResidualPart, reml: bool) -> ResidualModel:
    rows, none = len(design.rows), np.zeros(0, np.int64)
    weights = None if design.level_weights is None else design.level_weights.inside
    if not design.levels and design.weights is not None:
        weights = (design.weights / design.weights.mean(), np.ones(rows))
    return ResidualModel(
        parameters=(
            *coefficients(design.fixed.products),
            *(() if random is None else random.parameters),
            *part.parameters,
        ),
        x=design.fixed.values,
        z=np.empty((rows, 0)) if random is None else random.z,
        predictors=part.predictors,
        y=design.outcome(),
        starts=tuple(level.starts for level in design.levels) or (np.arange(rows + 1),),
        levels=none if random is None else random.levels,
        blocks=none if random is None else random.blocks,
        covariance=part.covariance,
        times=part.times,
        reml=reml,
        weights=weights,
    )


def _boundary_causes(model: ResidualModel, estimate: Estimate) -> list[str]:
    values = estimate.values
    causes = [
        "the autocorrelation is zero" for j in positions(model.parameters, "autocorrelation") if not values[j]
    ]
    variances = model.residual_variances(values, model.times, model.predictors)
    vanished = variances < _VANISHED * np.var(model.y - model.x @ estimate.coef)
    if vanished.any() and np.linalg.matrix_rank(estimate.bread, hermitian=True) < len(values):
        causes.append(f"the residual variance tends to zero in {vanished.sum():,} of the rows")
    return causes


def _explain(failure: NoEstimate, design: ModelFrame, part: ResidualPart, model: ResidualModel) -> Exception:
    """Return the error for a failed fit: a `DataError` if the data are its cause."""
    left = model.y - model.x @ np.linalg.lstsq(model.x, model.y)[0]
    if left @ left <= 1e-24 * (model.y @ model.y):
        return DataError(f"The fixed terms predict {design.formula.outcome!r} exactly: no variance is left.")
    if failure.status == status.FAILED:
        return DataError(
            "The residual variance is given where its predictors are zero, and that lies too far from the "
            f"data. Centre the terms of variance='~ {part.options.variance}'."
        )
    if failure.status != status.NOT_IDENTIFIED:
        return FitError(
            "No maximum was found. A residual variance may shrink without limit, because the terms fit some "
            "visit or category exactly, or too few persons have all visits. Merge or leave out the rare "
            "ones, or try fewer terms or a simpler covariance."
        )
    if part.visits is not None:
        cause = (
            "An unstructured covariance already has a variance for each visit and a covariance for each "
            f"pair. So leave out random terms of {':'.join(part.options.persons)!r}, and "
            f"{part.options.time!r} in variance=."
        )
    else:
        cause = (
            "The persons have too few different times for so many parameters, or the fixed terms fit a "
            "category exactly. Leave out a random slope, the random term, or the correlation."
        )
    return DataError(
        f"The variances are not identified: different values fit these data equally well. {cause}"
    )
