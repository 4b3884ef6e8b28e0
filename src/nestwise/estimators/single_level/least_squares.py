"""Least squares in one unit of a two-step analysis, and what all first steps share.

Every unit is fitted on the columns of the pooled design, so that a coefficient means the same everywhere.
Where a unit cannot identify one (a constant predictor, an absent category), it is NaN there, and the
others are those of the unit's own regression.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from nestwise.inference.cr2 import BiasReduced
from nestwise.inference.sandwich import FixedDf, Uncertainty, blank, sandwich, stata_factor
from nestwise.inference.survey import NoReplicate, Refit, SurveyDesign, Weights
from nestwise.inference.working import Working
from nestwise.numerics.runs import run_sums

LINEAR_STATS = ("r2", "r2_a", "rmse", "rss", "mss", "F", "ll", "df_m", "df_r", "N")
_RANK_TOLERANCE = 1e-10  # of singular values, on columns of length one: rounding is near 1e-15


class Unfit(Exception):
    """A unit gives no estimate at all. The message is the reason."""


@dataclass(frozen=True)
class UnitEstimate:
    """The first step in one unit. `remarks` say what else is missing or was left out, and why."""

    coef: np.ndarray  # [p], NaN where not identified
    cov: np.ndarray  # [p, p]
    nobs: int
    stats: dict[str, float]
    df: float | np.ndarray = np.inf  # of its tests: one for all, or [p]
    remarks: tuple[str, ...] = ()

    @property
    def se(self) -> np.ndarray:
        """Standard errors, ``[p]``."""
        return np.sqrt(np.maximum(self.cov.diagonal(), 0.0))

    def placed(self, source: np.ndarray) -> "UnitEstimate":
        """Return the estimate with its terms in the order `source`, in which -1 is a term that it lacks."""
        cov = np.full((len(self.coef) + 1, len(self.coef) + 1), np.nan)
        cov[:-1, :-1] = self.cov
        df = np.append(self.df, np.nan)[source] if np.ndim(self.df) else self.df
        return replace(self, coef=np.append(self.coef, np.nan)[source], cov=cov[source][:, source], df=df)

    def remark(self, text: str) -> "UnitEstimate":
        """Return the estimate with one more remark."""
        return replace(self, remarks=(*self.remarks, text))


def row_space(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return T [p, rank] such that ``x @ T`` is orthonormal, and which coefficients [p] are identified."""
    r = np.linalg.qr(x, mode="r")
    length = np.linalg.norm(r, axis=0)
    length[length == 0] = 1.0
    _, singular, axes = np.linalg.svd(r / length)
    rank = int((singular > _RANK_TOLERANCE).sum())
    identified = (axes[rank:] ** 2).sum(0) < _RANK_TOLERANCE  # no part in the null space
    return axes[:rank].T / singular[:rank] / length[:, None], identified


def project(y: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients [r] of y [n] on an orthonormal `basis` [n, r], and the residuals [n]."""
    theta = y @ basis
    theta += (y - basis @ theta) @ basis  # the basis is orthonormal only up to the design's condition
    return theta, y - basis @ theta


def row_sandwich(bread: np.ndarray, scores: np.ndarray, spent: int) -> np.ndarray:
    """Return Stata's ``vce(robust)`` from the rows' `scores` [n, r], with `spent` as in `stata_factor`."""
    return stata_factor(len(scores), len(scores), spent) * sandwich(bread, scores.T @ scores)


def clustered(
    design: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray | None,
    clusters: np.ndarray,
    terms: np.ndarray,
    cov_type: str,
    spent: int,
) -> Uncertainty:
    """Return the ``"cr2"`` or ``"stata"`` covariance of ``terms @ coefficients`` in a working model.

    Each of n observations has m whitened rows of `design` [n, m, r] and `residuals` [n, m], a sampling weight
    and a cluster.
    """
    order, (n, m, r) = np.argsort(clusters, kind="stable"), design.shape
    starts = m * np.append(np.unique(clusters[order], return_index=True)[1], n)
    weights = None if weights is None else np.repeat(weights[order], m)
    working = Working.of(design[order].reshape(-1, r), starts, weights, terms)
    residuals, hidden = residuals[order].ravel(), working.single_cluster_terms
    if cov_type == "cr2":
        adjusted = BiasReduced.of(working)
        return Uncertainty(cov_type, adjusted.cov(residuals), adjusted, hidden)
    scores, count = run_sums(working.weighted * residuals[:, None], starts), len(starts) - 1
    cov = stata_factor(n, max(count, 2), spent) * sandwich(working.back, scores.T @ scores)
    return Uncertainty(cov_type, blank(cov, list(hidden)), FixedDf(count - 1), hidden)


def by_design(
    survey: SurveyDesign, cov_type: str, influence: np.ndarray, refit: Refit
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the ``"linearised"`` or ``"replicates"`` covariance, and a remark if there is none."""
    if cov_type == "linearised":
        return survey.linearised(influence), ()
    try:
        return survey.replicated(influence, refit), ()
    except NoReplicate as replicate:
        return np.full(2 * influence.shape[1:], np.nan), (
            f"no standard errors, because it has no fit {replicate}",
        )


def without_single_units(unit: UnitEstimate, survey: SurveyDesign, working: Working) -> UnitEstimate:
    """Take the standard errors from the coefficients that rest on one primary unit."""
    if survey.drawn_together is not None:
        working = working.merged(survey.drawn_together)
    terms = [j for j in working.single_cluster_terms if np.isfinite(unit.coef[j])]
    if not terms:
        return unit
    remark = "no standard error for what rests on one primary unit alone"
    return replace(unit, cov=blank(unit.cov, terms), remarks=(*unit.remarks, remark))


def least_squares_shifts(
    basis: np.ndarray, residuals: np.ndarray, weights: Iterable[Weights]
) -> tuple[np.ndarray, np.ndarray]:
    """Regress the `residuals` [n] on a well-conditioned `basis` [n, r] with each of the `weights`.

    Returns the coefficients [count, r], which are how the fit's change, and the sums of squares [count].
    """
    table = np.vstack([basis.T, residuals])
    products = np.array([table * rows @ table.T for (rows,) in weights])
    shifts = np.linalg.solve(products[:, :-1, :-1], products[:, :-1, -1:])[..., 0]
    return shifts, products[:, -1, -1] - (shifts * products[:, -1, :-1]).sum(axis=1)


def single_cluster_remark(found: Uncertainty, identified: np.ndarray) -> tuple[str, ...]:
    """Say so if a coefficient has no standard error."""
    if identified[list(found.single_cluster_terms)].any():
        return ("no standard error for what rests on one cluster alone",)
    return ()


def fit_linear(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    cov_type: str,
    clusters: np.ndarray | None,
    survey: SurveyDesign | None = None,
) -> UnitEstimate:
    """Fit Stata's ``regress`` to x [n, p] and y [n]. The scale of `weights` does not matter."""
    n = len(y)
    root = np.ones(n) if weights is None else np.sqrt(weights / weights.mean())
    if weights is not None:
        x, y = x * root[:, None], y * root
    transform, identified = row_space(x)
    rank = transform.shape[1]
    if n <= rank or rank == 0:
        raise Unfit(f"too few rows ({n}) for {x.shape[1]} coefficients and their standard errors")
    basis = x @ transform
    theta, residuals = project(y, basis)
    rss = float(residuals @ residuals)
    df: float | np.ndarray = n - rank
    remarks: tuple[str, ...] = ()
    terms = np.where(identified[:, None], transform, np.nan)
    if clusters is not None:  # the first block is on the basis, for the F test
        found = clustered(
            (basis / root[:, None])[:, None],
            (residuals / root)[:, None],
            None if weights is None else root**2,
            clusters,
            np.vstack([np.eye(rank), transform]),
            cov_type,
            rank,
        )
        cov, by_term = found.cov[:rank, :rank], blank(found.cov[rank:, rank:], ~identified)
        df = found.df(np.eye(len(found.cov))[rank:])
        remarks = single_cluster_remark(found, np.append(np.zeros(rank, bool), identified))
    else:
        if survey is not None:
            plain, df = (basis / root[:, None], residuals / root), survey.df
            cov, remarks = by_design(
                survey,
                cov_type,
                basis * residuals[:, None],
                lambda each: least_squares_shifts(*plain, each)[0],
            )
        elif cov_type == "robust":
            cov = row_sandwich(np.eye(rank), basis * residuals[:, None], rank)
        else:
            cov = np.eye(rank) * rss / (n - rank)
        by_term = terms @ cov @ terms.T
    if rss <= 1e-26 * (y @ y):
        cov, by_term = cov * np.nan, by_term * np.nan
        remarks = ("no standard errors, because the outcome is constant or fitted exactly",)
    stats = _statistics(y, root, root @ basis, theta, cov, rss)
    unit = UnitEstimate(terms @ theta, by_term, n, stats, df, remarks)
    if survey is None:
        return unit
    return without_single_units(unit, survey, Working(basis, basis, transform, np.arange(n + 1)))


def _statistics(
    y: np.ndarray, root: np.ndarray, constant: np.ndarray, theta: np.ndarray, cov: np.ndarray, rss: float
) -> dict[str, float]:
    """What ``regress`` stores. `constant` holds the coordinates of the constant in the basis."""
    n, rank = len(y), len(theta)
    centred = bool(constant @ constant > n * (1 - 1e-9))  # the constant is among the columns, or they span it
    deviations = y - root * (root @ y) / n if centred else y
    tss, df_m = np.float64(deviations @ deviations), rank - 1 if centred else rank
    slopes = np.linalg.qr(constant[:, None], mode="complete").Q[:, 1:] if centred else np.eye(rank)
    wald = np.nan
    if df_m and np.isfinite(cov).all():
        tested = theta @ slopes
        solution, _, tested_rank, _ = np.linalg.lstsq(slopes.T @ cov @ slopes, tested, rcond=1e-12)
        wald = tested @ solution / df_m if tested_rank == df_m else np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        unexplained = rss / tss if tss > 1e-26 * (y @ y) else np.nan
        ll = -n / 2 * (np.log(2 * np.pi * rss / n) + 1)
    adjusted = 1 - unexplained * (n - 1 if centred else n) / (n - rank)
    values = 1 - unexplained, adjusted, np.sqrt(rss / (n - rank)), rss, tss - rss, wald, ll, df_m, n - rank, n
    return dict(zip(LINEAR_STATS, map(float, values), strict=True))


def linear_residuals(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients [p] and residuals [n]. Coefficients that are not identified are arbitrary."""
    root = np.ones(len(y)) if weights is None else np.sqrt(weights)
    transform = row_space(x * root[:, None])[0]
    coef = transform @ ((y * root**2) @ (x @ transform))
    return coef, y - x @ coef


def dfbetas(x: np.ndarray, y: np.ndarray, column: int) -> np.ndarray:
    """Return each row's DFBETA [n] for one coefficient of an unweighted regression.

    It is the coefficient minus the coefficient without the row, over a standard error that takes the
    residual variance without the row (Stata's ``dfbeta``, R's ``dfbetas``). It is NaN for a row without which
    the regression loses a coefficient, or its last degree of freedom.
    """
    transform, identified = row_space(x)
    n, rank = len(y), transform.shape[1]
    if not identified[column] or n - rank < 2:
        return np.full(n, np.nan)
    basis = x @ transform
    residuals = y - basis @ (y @ basis)
    free = 1 - (basis**2).sum(1)
    free[free < 1e-12] = np.nan
    variance = (residuals @ residuals - residuals**2 / free) / (n - rank - 1)
    variance[variance <= 0] = np.nan
    row = transform[column]
    return basis @ row * residuals / free / np.sqrt(variance * (row @ row))
