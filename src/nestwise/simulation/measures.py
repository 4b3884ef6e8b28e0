"""Performance measures and their Monte Carlo errors (Morris, White and Crowther 2019, table 6)."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import special

from nestwise.numerics import status
from nestwise.numerics.arrays import Floats
from nestwise.numerics.shares import share_mcse

MEASURES = (
    "mean",
    "median",
    "mean_se",
    "empirical_se",
    "relative_bias",
    "absolute_relative_bias",
    "se_bias",
    "rmse",
    "coverage",
    "power",
    "boundary_rate",
    "failure_rate",
)


class Measure(NamedTuple):
    """A measure of each row of fits: its value, its Monte Carlo error, and the replications it rests on."""

    value: Floats
    mcse: Floats
    n_used: Floats


def performance(values: Floats, truth: Floats, alpha: float = 0.05, boundary: bool = True) -> Floats:
    """Compute every measure for each row of fits.

    Parameters
    ----------
    values : (rows, 4, replications)
        Estimate, standard error, degrees of freedom and status.
    truth : (rows,)
    boundary : bool
        Whether boundary fits count. The two rates are always of all replications.

    Returns
    -------
    (rows, measures, 3)
        Value, Monte Carlo error and the number of replications used. A relative measure of a true
        zero is NaN.
    """
    estimate, se, df, code = values.transpose(1, 0, 2)
    used = np.isfinite(estimate) & (code <= (status.BOUNDARY if boundary else status.CONVERGED))
    estimate = np.where(used, estimate, np.nan)
    se = np.where(used & np.isfinite(se), se, np.nan)
    truth = truth[:, None]
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a row with no usable fit gives NaN
        relative = (estimate - truth) / np.where(truth == 0, np.nan, truth)
        margin = _critical(df, alpha) * se
        mean, mean_se = _mean(estimate), _mean(se)
        # The error of a standard deviation by the delta method, which needs no normality.
        squares = (estimate - mean.value[:, None]) ** 2 * (mean.n_used / (mean.n_used - 1))[:, None]
        empirical_se = _root(_mean(squares))
        ratio = mean_se.value / empirical_se.value
        # What each replication adds to the logarithm of that ratio.
        influence = se / mean_se.value[:, None] - squares / (2 * empirical_se.value[:, None] ** 2)
        results = {
            "mean": mean,
            "median": _median(estimate, mean.n_used),
            "mean_se": mean_se,
            "empirical_se": empirical_se,
            "relative_bias": _mean(relative),
            "absolute_relative_bias": _mean(np.abs(relative)),
            "se_bias": Measure(ratio - 1, ratio * _mean(influence).mcse, mean_se.n_used),
            "rmse": _root(_mean((estimate - truth) ** 2)),
            "coverage": _rate(np.abs(estimate - truth) <= margin, np.isfinite(margin)),
            # A variance at zero has no standard error, but is certainly not significant.
            "power": _rate(np.abs(estimate) > margin, np.isfinite(margin) | (estimate == 0)),
            "boundary_rate": _rate(code == status.BOUNDARY, np.ones_like(used)),
            "failure_rate": _rate(code > status.BOUNDARY, np.ones_like(used)),
        }
    return np.array([results[name] for name in MEASURES]).transpose(2, 0, 1)


def _critical(df: Floats, alpha: float) -> Floats:
    """Return the two-sided critical values of t, computed once for each distinct `df`."""
    critical = np.where(np.isnan(df), np.nan, special.ndtri(1 - alpha / 2))
    finite = np.isfinite(df)
    distinct, position = np.unique(df[finite], return_inverse=True)
    critical[finite] = special.stdtrit(distinct, 1 - alpha / 2)[position]
    return critical


def _mean(values: Floats) -> Measure:
    known = ~np.isnan(values)
    count = known.sum(axis=1)
    mean = values.sum(axis=1, where=known) / count
    squares = ((values - mean[:, None]) ** 2).sum(axis=1, where=known)
    return Measure(mean, np.where(count > 1, np.sqrt(squares / (count - 1) / count), np.nan), count)


def _root(measure: Measure) -> Measure:
    root = np.sqrt(measure.value)
    return Measure(root, np.where(root == 0, 0, measure.mcse / (2 * root)), measure.n_used)


def _rate(happened: np.ndarray, known: np.ndarray) -> Measure:
    count = known.sum(axis=1)
    rate = (happened & known).sum(axis=1) / count
    return Measure(rate, share_mcse(rate, count), count)


def _median(values: Floats, count: Floats) -> Measure:
    """The error comes from the order statistics that bound a 95% interval (McKean and Schrader 1984)."""
    ordered = np.sort(values, axis=1)  # with NaN at the end
    rows, last = np.arange(len(values)), np.maximum(count - 1, 0)

    def at(rank: Floats) -> Floats:
        rank = np.clip(rank, 0, last)
        below = ordered[rows, np.floor(rank).astype(int)]
        above = ordered[rows, np.ceil(rank).astype(int)]
        return below + (above - below) * (rank % 1)

    half_width = 1.96 * np.sqrt(count) / 2  # in ranks
    error = (at(last / 2 + half_width) - at(last / 2 - half_width)) / (2 * 1.96)
    return Measure(at(last / 2), np.where(count > 1, error, np.nan), count)
