"""Wald tests of several contrasts at once, with the small-sample reference that suits their covariance."""

import numpy as np

from nestwise.inference.cov_types import COV_TYPES
from nestwise.inference.cr2 import Adjustment
from nestwise.inference.sandwich import Uncertainty, WorkingDf
from nestwise.numerics.arrays import Floats
from nestwise.numerics.symmetric import matrix_function


def wald(cov: Floats, gaps: Floats) -> float:
    """Return ``gaps' inv(cov) gaps`` over their number, or NaN if `cov` is unknown or singular."""
    sd = np.sqrt(cov.diagonal().clip(0))
    if not (np.isfinite(gaps).all() and (sd > 0).all()):
        return np.nan
    values, vectors = np.linalg.eigh(cov / np.outer(sd, sd))
    return float(((gaps / sd @ vectors) ** 2 / values).mean()) if values[0] > 1e-12 else np.nan


def reference(uncertainty: Uncertainty, contrasts: Floats) -> tuple[float, float]:
    """Return a factor and degrees of freedom such that the factor times `wald` follows F(q, df).

    A covariance that is estimated from the clusters' spread gives Hotelling's T squared. Otherwise the
    degrees of freedom of q uncorrelated contrasts are joined as in Fai and Cornelius (1996), and lmerTest.
    """
    q = len(contrasts)
    if q > 1 and isinstance(uncertainty.df, Adjustment):
        return _hotelling(_wishart_df(uncertainty.df, contrasts), q)
    each = uncertainty.df(_uncorrelated(uncertainty, contrasts))
    if q > 1 and COV_TYPES[uncertainty.method].hotelling:
        return _hotelling(float(1 / np.mean(1 / each)), q)
    if np.allclose(each, each[0], rtol=1e-10):
        return 1.0, float(each[0])
    if (each <= 2).any():
        return 1.0, 2.0
    return 1.0, float(2 + q / (1 / (each - 2)).sum())


def _uncorrelated(uncertainty: Uncertainty, contrasts: Floats) -> Floats:
    """Return uncorrelated contrasts that make the same hypothesis.

    Many sets do. With a working model, this is the one that is uncorrelated in that too, which does not
    depend on units or base categories. Otherwise these are the principal axes, as in lmerTest.
    """
    if len(contrasts) == 1 or not isinstance(uncertainty.df, WorkingDf):
        return np.linalg.eigh(uncertainty.of(contrasts))[1].T @ contrasts
    root = np.linalg.qr((contrasts @ uncertainty.df.back).T, mode="r")
    standard = np.linalg.solve(np.transpose(root), contrasts)
    return np.linalg.eigh(uncertainty.of(standard))[1].T @ standard


def _hotelling(df: float, q: int) -> tuple[float, float]:
    left = df - q + 1
    return (left / df, left) if left > 0 else (np.nan, np.nan)


def _wishart_df(adjusted: Adjustment, contrasts: Floats) -> float:
    """Return the degrees of freedom of the Wishart matrix with the total variance of the CR2 estimate.

    This is the AHT test of Pustejovsky and Tipton (2018). The clusters' scores for the contrasts s and t have
    the covariance P_st = diag(own_st) - R_s C R_t', in the terms of `Working.moments`. Standardised, the
    estimate's entry (s, t) has the variance tr(P_st P_st) + tr(P_ss P_tt).
    """
    q, reach = len(contrasts), adjusted.reach(contrasts)
    # Standardise the contrasts, so that the estimate's mean is the identity.
    mean = np.array([adjusted.squares(contrast, contrasts).sum(axis=1) for contrast in contrasts])
    mean -= np.einsum("sja,tja->st", reach @ adjusted.middle, reach)
    sd = np.sqrt(mean.diagonal())
    whiten = matrix_function(mean / np.outer(sd, sd), lambda values: values**-0.5) / sd
    contrasts, reach = whiten @ contrasts, np.tensordot(whiten, reach, 1)
    left, total, diagonals = reach @ adjusted.middle, 0.0, np.zeros(reach.shape[1])
    for s in range(q):  # the sum over t of tr(P_st P_st), and of the low-rank part of tr(P_ss P_tt)
        own = adjusted.squares(contrasts[s], contrasts)
        shared = np.einsum("ja,tja->tj", left[s], reach)
        coupling, overlap = reach.mT @ left[s], (left.mT @ left[s]) * (reach.mT @ reach[s])
        total += (own * (own - 2 * shared)).sum() + (coupling * coupling.mT).sum() + overlap.sum()
        diagonals += own[s]
    # The parts of tr(P_ss P_tt) that involve the diagonals.
    return q * (q + 1) / (total + diagonals @ (diagonals - 2 * np.einsum("sja,sja->j", left, reach)))
