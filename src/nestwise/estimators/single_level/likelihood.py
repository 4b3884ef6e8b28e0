"""Binary, ordered and count models in one unit of a two-step analysis.

Rows that are predicted perfectly say nothing about the coefficients that stay finite: as in Stata they are
left out, and the coefficients that run off are NaN.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from nestwise.estimators.families import Family
from nestwise.estimators.single_level.glm import Basis, Glm, GlmMaximum
from nestwise.estimators.single_level.least_squares import (
    Unfit,
    UnitEstimate,
    by_design,
    clustered,
    row_sandwich,
    single_cluster_remark,
    without_single_units,
)
from nestwise.inference.sandwich import blank
from nestwise.inference.survey import SurveyDesign
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats

_STATS = ("r2_p", "ll", "ll_0", "df_m", "N")
_LEFT_OUT = "rows left out because they are predicted perfectly"


def likelihood_stats(family: Family) -> tuple[str, ...]:
    """Name the statistics that a unit's fit has."""
    return (*_STATS, "dispersion") if family.has_dispersion else _STATS


def fit_likelihood(
    family: Family,
    x: Floats,
    y: Floats,
    offset: Floats,
    weights: Floats | None,
    cov_type: str,
    clusters: np.ndarray | None,
    survey: SurveyDesign | None = None,
) -> UnitEstimate:
    """Fit one `family` to x [n, p] and y [n]. A dispersion is among the statistics.

    For an ordinal outcome x has no constant, and the cut points follow the coefficients. A cut point beside a
    category that the unit lacks is NaN.
    """
    n, p = x.shape
    w = np.ones(n) if weights is None else weights / weights.mean()
    if family.is_degenerate(y):
        raise Unfit("the outcome is constant")
    own_family, codes, cut_places = family.on_present(y)
    basis, size = Basis.of(x, own_family), p + own_family.n_cuts
    rank = basis.columns.shape[1] + own_family.n_cuts
    if n <= rank or rank == 0:
        raise Unfit(f"too few rows ({n}) for {size} coefficients and their standard errors")
    glm = Glm(own_family, basis.columns, codes, w, offset)
    found = glm.maximum()

    if found.status > status.BOUNDARY:
        keep = ~(found.moving & (found.rows.value > -1e-8))
        if keep.all() or not keep.any() or family.take(keep).is_degenerate(y[keep]):
            raise Unfit("the predictors separate the outcomes, so the likelihood has no maximum")
        weights = None if weights is None else weights[keep]
        clusters = None if clusters is None else clusters[keep]
        survey = None if survey is None else survey.take(keep)
        arrays = x[keep], y[keep], offset[keep], weights
        rest = fit_likelihood(family.take(keep), *arrays, cov_type, clusters, survey)
        others = [remark for remark in rest.remarks if not remark.startswith(_LEFT_OUT)]
        return replace(rest, remarks=(f"{_LEFT_OUT}: {n - rest.nobs}", *others))

    terms, identified = basis.back[:size], basis.identified[:size]
    coef, stats = np.where(identified, terms @ found.theta, np.nan), _statistics(glm, found, x)
    if survey is not None:
        influence = glm.scores(found.rows) @ found.bread
        cov, remarks = by_design(survey, cov_type, influence, partial(glm.shifts, found.theta))
        unit = UnitEstimate(coef, blank(terms @ cov @ terms.T, ~identified), n, stats, survey.df, remarks)
        design, _ = glm.whitened(found.eta, found.theta[basis.columns.shape[1] :])
        starts = design.shape[1] * np.arange(n + 1)
        working = Working.of(design.reshape(-1, rank), starts, terms=terms[:, :rank])
        unit = without_single_units(unit, survey, working)
    elif clusters is None:
        cov = row_sandwich(found.bread, glm.scores(found.rows), 1) if cov_type == "robust" else found.bread
        unit = UnitEstimate(coef, blank(terms @ cov @ terms.T, ~identified), n, stats)
    else:
        design, residuals = glm.whitened(found.eta, found.theta[basis.columns.shape[1] :])
        errors = clustered(
            design, residuals, None if weights is None else w, clusters, terms[:, :rank], cov_type, 1
        )
        df = errors.df(np.eye(size)) if cov_type == "cr2" else np.inf
        unit = UnitEstimate(
            coef, blank(errors.cov, ~identified), n, stats, df, single_cluster_remark(errors, identified)
        )
    if not family.n_cuts:
        return unit
    return unit.placed(np.concatenate([np.arange(p), np.where(cut_places < 0, -1, p + cut_places)]))


def _statistics(glm: Glm, found: GlmMaximum, x: Floats) -> dict[str, float]:
    """What Stata stores. The null model has a constant or the cut points, and the offset."""
    n, family = len(glm.y), glm.family
    if family.has_dispersion or np.ptp(glm.offset) > 0:  # then `start` is not the null model's maximum
        null_columns = np.empty((n, 0)) if family.n_cuts else np.ones((n, 1))
        null_rows = replace(glm, columns=null_columns).maximum().rows.value
    else:
        constant, own = family.start(glm.y, glm.weights)
        null_rows = family.log_density(glm.y, np.full(n, constant), own)
    ll, null = glm.weights @ found.rows.value, glm.weights @ null_rows
    slopes = glm.columns.shape[1]
    if not family.n_cuts and np.ptp(x, axis=0).min() == 0:  # one column is the constant
        slopes -= 1
    values = [1 - ll / null, ll, null, slopes, n]
    if family.has_dispersion:
        values.append(found.theta[-1])
    return dict(zip(likelihood_stats(family), map(float, values), strict=True))
