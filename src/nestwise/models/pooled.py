"""``nw.pooled``: one regression on all rows, as if the groups were not there."""

from typing import Any

import pandas as pd

from nestwise.design.build import ModelFrame, build_design
from nestwise.design.formula import parse
from nestwise.design.matrices import Matrix, check_rank
from nestwise.design.outcomes import Response, code_response
from nestwise.design.survey import Survey, design_cov_type
from nestwise.design.survey_columns import with_survey
from nestwise.errors import DataError, UsageError, caution, choose
from nestwise.estimators.estimate import NoEstimate
from nestwise.estimators.families import FAMILIES, choose_family
from nestwise.estimators.parameters import RESIDUAL, coefficients
from nestwise.estimators.single_level.generalised import GeneralisedModel
from nestwise.estimators.single_level.pooled import CLUSTERED, UNCLUSTERED, PooledModel, SingleLevelModel
from nestwise.inference.boundary import boundary_note
from nestwise.inference.cov_types import COV_TYPES
from nestwise.models.absorbing import informative_rows, varying_columns
from nestwise.models.pooled_fit import GeneralisedPooledFit, PooledFit, SingleLevelFit
from nestwise.models.reporting import fit_fields, no_maximum, on_boundary
from nestwise.models.separation import refuse_separation
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats


def pooled(
    formula: str,
    data: pd.DataFrame,
    family: str = "gaussian",
    cluster: str | None = None,
    absorb: str | None = None,
    weights: str | None = None,
    *,
    link: str | None = None,
    robust: bool = False,
    cov_type: str | None = None,
    survey: Survey | None = None,
) -> SingleLevelFit:
    """Fit least squares or a generalised linear model that has no random effects.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x * z"``.
    data : DataFrame
        Incomplete rows are dropped, and the result's notes count them.
    family : {"gaussian", "binomial", "poisson", "negbin", "ordinal"}
        Stata's ``regress``, ``logit``, ``poisson``, ``nbreg`` or ``ologit``. The formula is then as in
        `glmm`.
    cluster : str, optional
        The column of the clusters, for cluster-robust standard errors.
    absorb : str, optional
        A column whose groups each get a constant of their own, as in ``areg``. Terms that do not vary
        inside those groups are left out, with a note.
    weights : str, optional
        The column of sampling weights, as ``[pw=...]``. They imply robust standard errors.
    link : {"logit", "probit", "cloglog"}, optional
        For a binomial or ordinal outcome. The default is the logit.
    robust : bool
        Ask for ``vce(robust)`` with neither weights nor clusters.
    cov_type : {"cr2", "jackknife", "stata"}, optional
        With clusters. The default is the bias-reduced sandwich with Satterthwaite's degrees of freedom, as in
        clubSandwich. ``"stata"`` is ``vce(cluster)``, whose intervals are too narrow if clusters are few or
        unequal. Without clusters, ``"model"`` or ``"robust"``. Poisson and ``cbind`` outcomes get robust
        errors by default, clustered by any absorbed groups, since they often vary more than the model allows.
    survey : Survey, optional
        Strata and primary units, or replicate weights, in the place of `cluster`. This is R's ``svyglm``.

    Examples
    --------
    >>> import nestwise as nw
    >>> pupils = nw.datasets.load("hsb82")
    >>> round(float(nw.pooled("mAch ~ meanses", pupils).bse["meanses"]), 2)
    0.18
    >>> round(float(nw.pooled("mAch ~ meanses", pupils, cluster="school").bse["meanses"]), 2)
    0.33
    """
    choose("family", family, ("gaussian", *FAMILIES))
    choose("robust", robust, (False, True))
    distribution = None if family == "gaussian" else choose_family(family, link)
    if distribution is None:
        choose("The link of the family 'gaussian'", link, (None, "identity"))
    parsed = parse(formula)
    if parsed.random:
        raise UsageError("nw.pooled has no random terms. Remove them, or use nw.lmm or nw.glmm.")
    if survey is not None:
        cov_type = design_cov_type(survey, cov_type, cluster)
    elif cluster is None and cov_type in CLUSTERED:
        raise UsageError(f"cov_type={cov_type!r} needs the column of the clusters, as in cluster='school'.")
    else:
        choose("cov_type", cov_type, (None, *UNCLUSTERED) if cluster is None else (None, *CLUSTERED))
    by_default = cov_type is None and not robust
    may_be_overdispersed = bool(parsed.counts) or (
        distribution is not None and distribution.may_be_overdispersed
    )
    cluster = absorb if cluster is None and may_be_overdispersed and by_default else cluster
    usual = "robust" if robust or weights is not None else "model"
    cov_type = cov_type or ("auto" if cluster is not None or (may_be_overdispersed and by_default) else usual)
    groups, also = [] if cluster is None else [[cluster]], [] if absorb is None else [absorb]
    if survey is not None and survey.psu is not None:
        groups = [list(dict.fromkeys(filter(None, [survey.strata, survey.psu])))]
    design = build_design(parsed, data, groups, weights, also)
    response = None if distribution is None else code_response(design, distribution)
    design, response, model, notes = _model(design, response, absorb)
    design = with_survey(design, data, survey, weights, multilevel=False)
    try:
        estimate = model.fit()
    except NoEstimate as failure:
        raise _explain(failure, design, response, model) from None
    if cov_type != "auto" and COV_TYPES[cov_type].needs == "linearised" and not model.has_cr2:
        raise DataError(
            f"CR2 needs a column for each group of {absorb!r} that spans several clusters, and "
            f"{model.spanning.sum():,} are too many. Use cov_type='jackknife' or 'stata'."
        )
    notes = design.notes() + tuple(said for note in notes for said in caution(note))
    if response is not None and estimate.status == status.BOUNDARY:
        own = response.family.own_of(estimate.values, model.n_coef)
        notes += on_boundary(boundary_note(response.family.boundary_causes(own)))
    fields = fit_fields(design, estimate, {"cov_type": cov_type}, notes)
    fields |= {"cluster": cluster, "absorb": absorb, "model": fields["estimate"].model}
    if response is None:
        return PooledFit(title="Pooled least squares", **fields)
    title = f"Pooled {response.family.wording.title} regression"
    return GeneralisedPooledFit(title=title, response=response, **fields)


def single_level_model(
    fixed: Matrix, y: Floats, response: Response | None, **options: Any
) -> SingleLevelModel:
    """Return least squares of `y` on `fixed`, or else the model of the `response`."""
    if response is None:
        return PooledModel(
            parameters=(*coefficients(fixed.products), RESIDUAL), x=fixed.values, y=y, **options
        )
    fixed, family = response.fixed_part(fixed), response.family
    return GeneralisedModel(
        parameters=response.parameters(fixed),
        x=fixed.values,
        y=y,
        family=family,
        offset=response.offset,
        **options,
    )


def _model(
    design: ModelFrame, response: Response | None, absorb: str | None
) -> tuple[ModelFrame, Response | None, SingleLevelModel, tuple[str, ...]]:
    """Return the rows and the model that are left once any groups are absorbed, and notes on what is not."""
    notes: tuple[str, ...] = ()
    units, fixed = None, design.fixed
    if absorb is None:
        check_rank(fixed)
    else:
        if response is not None:
            used, notes = informative_rows(response, pd.factorize(design.frame[absorb])[0], absorb)
            design, response = design.only(used), response.take(used)
        units = pd.factorize(design.frame[absorb])[0]
        kept, omitted = varying_columns(design.fixed, units, absorb)
        fixed = design.fixed.take(kept)
        notes += omitted
    if design.levels and len(design.levels[0]) < 2:
        raise DataError("Clustered standard errors need at least two clusters. Check the cluster column.")
    model = single_level_model(
        fixed,
        design.outcome() if response is None else response.y,
        response,
        weights=None if design.weights is None else design.weights / design.weights.mean(),
        starts=design.levels[0].starts if design.levels else None,
        units=units,
        constant=fixed.names.index("Intercept") if "Intercept" in fixed.names else None,
    )
    return design, response, model, notes


def _explain(
    failure: NoEstimate, design: ModelFrame, response: Response | None, model: SingleLevelModel
) -> Exception:
    """Return the error for a failed fit: a `DataError` if the data are its cause."""
    if len(model.y) <= model.spent:
        return DataError(f"{len(model.y):,} rows are too few for the terms and the absorbed groups together.")
    if failure.status == status.SEPARATED and response is not None:
        refuse_separation(design.fixed, response)
        if model.units is not None:
            return DataError(
                "The terms predict the outcome perfectly inside the absorbed groups. Use nw.glmm."
            )
    return no_maximum(failure)
