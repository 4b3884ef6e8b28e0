"""Mean predictions over the fitted rows, with the random effects integrated out, and their gradients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nestwise.analysis.protocol import Fitted
from nestwise.errors import UsageError
from nestwise.estimators.parameters import positions
from nestwise.numerics.arrays import Floats

_ROWS = 20_000  # that are coded at one time, unless the fit has more
_BLOCK = 500_000  # rows times nodes that are evaluated at one time
_STEP = 2e-3  # of the numerical derivatives, on the link's scale

Setting = dict[str, Any]  # for each of some predictors: one value, or an array with one for each fitted row


class Average(NamedTuple):
    """The sum of the predictions for the fitted rows with a `setting`, times `weights` (rows,)."""

    setting: Setting
    weights: Floats


def evaluate(fit: Fitted, averages: Sequence[Average]) -> Floats:
    """Return a row for each of `averages`, which set the same predictors: its value, then its derivatives.

    Those are by all k parameters, and then by the coefficient of each of the fit's `omitted_columns`.
    """
    frame, found = fitted_frame(fit), []
    together = max(1, _ROWS // len(frame))  # coding a few rows takes as long as coding thousands
    for start in range(0, len(averages), together):
        chosen = averages[start : start + together]
        stacked = pd.concat([frame] * len(chosen), ignore_index=True)
        for name in chosen[0].setting:
            stacked[name] = _column([average.setting[name] for average in chosen], len(frame))
        found.append(_sums(fit, stacked, np.array([average.weights for average in chosen])))
    return np.vstack(found)


def fitted_frame(fit: Fitted) -> pd.DataFrame:
    """Return the fitted rows. A value that FIML went without is its expected one."""
    frame, fixed = fit.design.frame.copy(deep=False), fit.design.fixed
    if fit.design.seen is None:
        return frame
    for name in fit.predictors():
        if frame[name].isna().any():
            if name not in fixed.names:
                raise UsageError(
                    f"{name!r} has missing values inside a computed term. Make that column beforehand."
                )
            frame[name] = fixed.values[:, fixed.names.index(name)]
    return frame


def _column(values: list[Any], rows: int) -> Any:
    """Return a predictor's values in several settings, one after the other."""
    if isinstance(values[0], np.ndarray):
        return np.concatenate(values)
    return pd.Series(values).repeat(rows).array


def _sums(fit: Fitted, stacked: pd.DataFrame, weights: Floats) -> Floats:
    """Return `evaluate` for the rows of several settings, `stacked`, and their `weights` (settings, rows)."""

    def total(factors: Floats, columns: Floats) -> Floats:
        """Sum `columns` (all rows, c) times `factors` and the weights, within each setting."""
        scaled = weights * factors.reshape(weights.shape)
        return (scaled[:, None] @ columns.reshape(*weights.shape, columns.shape[1]))[:, 0]

    values, p, ones = fit.estimate.values, len(fit.params), np.ones(len(stacked))
    columns, gradients = fit.moved_columns(stacked), np.zeros((len(weights), len(values)))
    linear = columns @ np.nan_to_num(values[:p]) + fit.offset(stacked)
    if fit.link == "identity":
        mean, by_linear = linear, ones
    else:
        sd = np.sqrt(fit.effects_variance(stacked))
        parts = np.array([_expected_parts(fit, linear + shift, sd) for shift in (-_STEP, 0.0, _STEP)])
        below, mean, above = parts.sum(axis=1)
        by_linear = (above - below) / (2 * _STEP)
        # By the heat equation, the derivative by a normal variance is half the second derivative by the mean.
        by_variance = (above - 2 * mean + below) / (2 * _STEP**2)
        for stratum, z in zip(fit.strata, fit.effect_columns(stacked), strict=True):
            for (a, b), place in np.ndenumerate(stratum.places):
                if place >= 0:
                    gradients[:, place] += total(by_variance * z[:, a], z[:, [b]])[:, 0]
        if cuts := positions(
            fit.estimate.parameters, "cut point"
        ):  # each moves its part against the predictor
            gradients[:, cuts] = total(ones, (parts[0] - parts[2]).T) / (2 * _STEP)
    gradients[:, :p] += total(by_linear, columns)
    return np.hstack([total(ones, mean[:, None]), gradients, total(by_linear, fit.omitted_columns(stacked))])


def expected_outcome(fit: Fitted, linear: Floats, sd: Floats) -> Floats:
    """Return each row's expected outcome over a normal effect."""
    return _expected_parts(fit, linear, sd).sum(axis=0)


def _expected_parts(fit: Fitted, linear: Floats, sd: Floats) -> Floats:
    """Return the same for each of the `outcome_parts`. The trapezoid rule errs by about 1e-7."""
    widest = float(np.nan_to_num(sd).max())
    if widest == 0:
        return fit.outcome_parts(linear)
    if fit.link == "log":  # the mean of a lognormal variable
        return fit.outcome_parts(linear + sd**2 / 2)
    step = min(0.9, 1.2 / np.ceil(2 * widest))
    count = int(6 / step) + 1
    nodes = step * np.arange(-count, count + 1)
    density = np.exp(-(nodes**2) / 2)
    blocks = np.array_split(np.arange(len(linear)), 1 + len(linear) * len(nodes) // _BLOCK)
    sums = [fit.outcome_parts(linear[rows, None] + sd[rows, None] * nodes) @ density for rows in blocks]
    return np.hstack(sums) / density.sum()
