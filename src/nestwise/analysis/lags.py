"""How a person's residuals are correlated over time, in the data and in the model."""

import numpy as np
import pandas as pd

from nestwise.analysis.imputations import averaged
from nestwise.analysis.protocol import Fitted
from nestwise.design.residuals import time_values
from nestwise.errors import DataError, UsageError, listing
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import by_size

_STRETCH = 40  # rows of one person that are paired with each other
_LAGS = 12  # beyond which they are put in bins


@averaged
def autocorrelation(fit: Fitted, time: str | pd.Series | None = None) -> pd.DataFrame:
    """Return the correlation of a person's residuals by the ``lag`` between them, in a linear model.

    ``observed`` is that of the outcome less the fixed part, and ``model`` what the random effects and any
    ``correlation`` imply for the same ``pairs`` of rows. ``normalised`` is what remains once the model's
    covariance is taken out: if that is right, it is zero with the standard error ``se``. More than 12 lags
    are put in bins, and a person's rows are paired in stretches of 40.

    Parameters
    ----------
    time
        A column of the model, or one of the data as a Series. By default it is the time of ``correlation``.
        The persons are those of that option, or else the innermost groups.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.lmm("math ~ year + (1 | childid)", nw.datasets.load("egsingle"))
    >>> fit.autocorrelation("year").loc[[1, 4], "model"].round(2).to_list()
    [0.71, 0.71]
    """
    part, levels = fit.residual_part, fit.design.levels
    if fit.link != "identity" or not (fit.strata or (part and part.persons)) or not levels:
        raise UsageError("Only a linear model with random effects or correlation= has an autocorrelation.")
    persons = levels[-1].codes if part is None or part.persons is None else part.persons.codes
    times, residuals = _times(fit, time), fit.observed - fit.fixed_part()[0]
    known = np.flatnonzero(np.isfinite(times + residuals))
    order = known[np.lexsort([times[known], persons[known]])]
    place = np.arange(len(order)) - np.searchsorted(persons[order], persons[order])
    starts = np.append(np.flatnonzero(place % _STRETCH == 0), len(order))
    pairs = np.hstack([_pairs(fit, order[rows], rows >= 0, times, residuals) for rows in by_size(starts)])
    if not pairs.shape[1]:
        raise DataError("No person has two rows with a time, so there is no correlation to show.")
    return _by_lag(*pairs)


def _times(fit: Fitted, time: str | pd.Series | None) -> Floats:
    design, part = fit.design, fit.residual_part
    if time is None and part is not None and part.persons is not None:
        if part.visits is None or part.visits.dtype.kind not in "fiu":
            return part.times.astype(float)
        time = part.options.time
    if isinstance(time, pd.Series) and time.index.equals(design.index):
        column = time.take(design.rows)
        seen, times = column.notna().to_numpy(), np.full(len(column), np.nan)
        times[seen] = time_values(column[seen], str(time.name))
        return times
    if not isinstance(time, str) or time not in design.frame:
        raise UsageError(
            f"Name the time among the model's columns, {listing(list(design.frame), 12)}, or give that "
            "column of the fitted data, as in data['wave']."
        )
    return time_values(design.frame[time], time)


def _pairs(fit: Fitted, rows: Integers, real: np.ndarray, times: Floats, residuals: Floats) -> Floats:
    """Return the arguments of `_by_lag` for each pair of `real` ones among some persons' `rows` (g, t)."""
    cov = fit.residual_cov(rows)
    for stratum in fit.strata:
        z, codes = stratum.z[rows], stratum.codes[rows]
        cov = cov + z @ stratum.cov(fit.estimate.values) @ z.mT * (codes[:, :, None] == codes[:, None])
    cov = np.where(real[:, :, None] & real[:, None], cov, np.eye(rows.shape[1]))
    sd = np.sqrt(cov.diagonal(axis1=1, axis2=2))
    correlation = cov / sd[:, :, None] / sd[:, None]
    standard = residuals[rows] * real / sd
    root = np.linalg.cholesky(correlation + 1e-10 * np.eye(rows.shape[1]))  # a residual variance may be zero
    normalised = np.linalg.solve(root, standard[..., None])[..., 0]
    person, first, second = np.nonzero(np.triu(real[:, :, None] & real[:, None], 1))
    one, other = (person, first), (person, second)
    lags, weights = times[rows[other]] - times[rows[one]], fit.row_shares[rows[one]]
    values = standard[one], standard[other], normalised[one], normalised[other]
    return np.array([lags, weights, correlation[person, first, second], *values])


def _by_lag(lags: Floats, weights: Floats, model: Floats, *residuals: Floats) -> pd.DataFrame:
    """Average over the pairs. `residuals` are a pair's two standardised ones, and its two normalised ones."""
    distinct, bins = np.unique(lags.round(9), return_inverse=True)
    if len(distinct) > _LAGS:
        # The short lags tell most, and so get the narrow bins.
        edges = np.quantile(lags, np.linspace(0, 1, _LAGS + 1)[1:-1] ** 1.5)
        bins = np.unique(np.searchsorted(edges, distinct[bins]), return_inverse=True)[1]
    shares = weights / np.bincount(bins, weights)[bins]

    def mean(values: Floats) -> Floats:
        return np.bincount(bins, shares * values).astype(float)

    def correlation(one: Floats, other: Floats) -> Floats:
        return mean(one * other) / np.sqrt(mean(one**2) * mean(other**2))

    table = {
        "pairs": np.bincount(bins),
        "observed": correlation(*residuals[:2]),
        "model": mean(model),
        "normalised": correlation(*residuals[2:]),
        "se": np.sqrt(mean(shares)),
    }
    return pd.DataFrame(table, pd.Index(mean(lags).round(9), name="lag"))
