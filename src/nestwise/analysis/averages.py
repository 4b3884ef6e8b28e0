"""The mean prediction over some rows, with the random effects integrated out, and its gradient."""

import numpy as np
import pandas as pd

from nestwise.analysis.protocol import Fitted
from nestwise.estimators.parameters import positions
from nestwise.numerics.arrays import Floats

_BLOCK = 500_000  # rows times nodes that are evaluated at one time
_STEP = 2e-3  # of the numerical derivatives, on the link's scale


def average(fit: Fitted, frame: pd.DataFrame, weights: Floats) -> Floats:
    """Return the sum of the predictions for `frame` times `weights`, and then its derivatives.

    Those are by all k parameters, and then by the coefficient of each of the fit's `omitted_columns`.
    """
    values, p = fit.estimate.values, len(fit.params)
    columns, coef, gradient = fit.new_columns(frame), np.nan_to_num(values[:p]), np.zeros(len(values))
    if fit.link == "identity":
        gradient[:p] = weights @ columns
        return np.concatenate([[gradient[:p] @ coef], gradient, weights @ fit.omitted_columns(frame)])

    linear, sd = columns @ coef + fit.offset(frame), np.sqrt(fit.effects_variance(frame))
    below, mean, above = (_integrate(fit, values, linear + shift, sd) for shift in (-_STEP, 0.0, _STEP))
    by_linear = weights * (above - below) / (2 * _STEP)
    gradient[:p] = by_linear @ columns
    # By the heat equation, the derivative by a normal variance is half the second derivative by the mean.
    by_variance = weights * (above - 2 * mean + below) / (2 * _STEP**2)
    for stratum, z in zip(fit.strata, fit.effect_columns(frame), strict=True):
        gradient += stratum.gradient(z.T * by_variance @ z, len(values))
    for cut in positions(fit.estimate.parameters, "cut point"):
        step = _STEP * np.eye(len(values))[cut]
        change = _integrate(fit, values + step, linear, sd) - _integrate(fit, values - step, linear, sd)
        gradient[cut] = weights @ change / (2 * _STEP)
    return np.concatenate([[weights @ mean], gradient, by_linear @ fit.omitted_columns(frame)])


def _integrate(fit: Fitted, values: Floats, linear: Floats, sd: Floats) -> Floats:
    """Return each row's expected outcome over a normal effect. The trapezoid rule errs by about 1e-7."""
    widest = float(np.nan_to_num(sd).max())
    if widest == 0:
        return fit.inverse_link(linear, values)
    if fit.link == "log":  # the mean of a lognormal variable
        return fit.inverse_link(linear + sd**2 / 2, values)
    step = min(0.9, 1.2 / np.ceil(2 * widest))
    count = int(6 / step) + 1
    nodes = step * np.arange(-count, count + 1)
    density = np.exp(-(nodes**2) / 2)
    blocks = np.array_split(np.arange(len(linear)), 1 + len(linear) * len(nodes) // _BLOCK)
    sums = [
        fit.inverse_link(linear[rows, None] + sd[rows, None] * nodes, values) @ density for rows in blocks
    ]
    return np.concatenate(sums) / density.sum()
