"""Binary, ordered and count models in one unit of a two-step analysis.

Rows that are predicted perfectly say nothing about the coefficients that stay finite: as in Stata they are
left out, and the coefficients that run off are NaN.
"""

from dataclasses import replace

import numpy as np

from nestwise.estimators.families import Binomial, Family, NegativeBinomial, Ordinal
from nestwise.estimators.single_level.glm import Basis, Glm, GlmMaximum
from nestwise.estimators.single_level.least_squares import (
    Unfit,
    UnitEstimate,
    clustered,
    row_sandwich,
    single_cluster_remark,
)
from nestwise.inference.sandwich import blank
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats

LIKELIHOOD_STATS = ("r2_p", "ll", "ll_0", "df_m", "N")


def fit_likelihood(
    family: Family,
    x: Floats,
    y: Floats,
    offset: Floats,
    weights: Floats | None,
    cov_type: str,
    clusters: np.ndarray | None,
) -> UnitEstimate:
    """Fit one `family` to x [n, p] and y [n]. A dispersion is among the statistics.

    For an ordinal outcome x has no constant, and the cut points follow the coefficients. A cut point beside a
    category that the unit lacks is NaN.
    """
    (n, p), w = x.shape, np.ones(len(y)) if weights is None else weights / weights.mean()
    if _constant(family, y):
        raise Unfit("the outcome is constant")
    own_family, codes = family, y
    if isinstance(family, Ordinal):
        present = np.unique(y.astype(int))
        codes = np.searchsorted(present, y).astype(float)
        own_family = replace(family, scores=tuple(present))
    basis, size = Basis.of(x, own_family), p + own_family.n_cuts
    rank = basis.columns.shape[1] + own_family.n_cuts
    if n <= rank or rank == 0:
        raise Unfit(f"too few rows ({n}) for {size} coefficients and their standard errors")
    glm = Glm(own_family, basis.columns, codes, w, offset)
    found = glm.maximum()

    if found.status > status.BOUNDARY:
        keep = ~(found.moving & (found.rows.value > -1e-8))
        if keep.all() or not keep.any() or _constant(family.take(keep), y[keep]):
            raise Unfit("the predictors separate the outcomes, so the likelihood has no maximum")
        arrays = (None if part is None else part[keep] for part in (x, y, offset, weights))
        kept_clusters = None if clusters is None else clusters[keep]
        rest = fit_likelihood(family.take(keep), *arrays, cov_type, kept_clusters)  # type: ignore[arg-type, call-arg]
        remarks = (remark for remark in rest.remarks if not remark.startswith("rows left"))
        return replace(
            rest, remarks=(f"rows left out because they are predicted perfectly: {n - rest.nobs}", *remarks)
        )

    terms, identified = basis.back[:size], basis.identified[:size]
    coef, stats = np.where(identified, terms @ found.theta, np.nan), _statistics(glm, found, x)
    if clusters is None:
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
    return unit.placed(_among_all_cuts(p, present, family.n_cuts)) if isinstance(family, Ordinal) else unit


def _constant(family: Family, y: Floats) -> bool:
    """Tell whether the outcome is so constant that the intercept or a cut point is infinite."""
    if isinstance(family, Ordinal):
        return bool(np.ptp(y) == 0)
    return not y.any() or (isinstance(family, Binomial) and bool((y == family.sizes).all()))


def _statistics(glm: Glm, found: GlmMaximum, x: Floats) -> dict[str, float]:
    """What Stata stores. The null model has a constant or the cut points, and the offset."""
    n, family = len(glm.y), glm.family
    if isinstance(family, NegativeBinomial) or np.ptp(glm.offset) > 0:
        rows = replace(glm, columns=np.ones((n, int(not family.n_cuts)))).maximum().rows.value
    else:
        constant, own = family.start(glm.y, glm.weights)
        rows = family.log_density(glm.y, np.full(n, constant), own)
    ll, null = glm.weights @ found.rows.value, glm.weights @ rows
    slopes = glm.columns.shape[1] - int(not family.n_cuts and np.ptp(x, axis=0).min() == 0)
    stats = dict(zip(LIKELIHOOD_STATS, map(float, (1 - ll / null, ll, null, slopes, n)), strict=True))
    return stats | {"dispersion": float(found.theta[-1])} if isinstance(family, NegativeBinomial) else stats


def _among_all_cuts(slopes: int, present: np.ndarray, n_cuts: int) -> np.ndarray:
    """Return where a unit's own estimates have each slope and each cut point of all categories, or -1."""
    cuts = np.full(n_cuts, -1)
    cuts[present[:-1]] = np.where(np.diff(present) == 1, slopes + np.arange(len(present) - 1), -1)
    return np.concatenate([np.arange(slopes), cuts])
