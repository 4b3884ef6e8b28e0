"""Intervals for predictions."""

import numpy as np
import pandas as pd
from scipy import special

from nestwise.analysis.imputations import Estimated, by_rubin, matching_rows
from nestwise.analysis.protocol import Fitted
from nestwise.design.columns import complete_values
from nestwise.errors import UsageError, choose
from nestwise.estimators.parameters import positions
from nestwise.inference.coefficients import check_alpha
from nestwise.inference.cov_types import COV_TYPES
from nestwise.numerics.arrays import Floats

_EXACT, _SAMPLED = 1000, 200  # distinct rows whose cluster-based degrees of freedom are worked out
_STEP = 1e-5  # of the numerical derivatives, on the link's scale


def predict_interval(
    fit: Fitted, data: pd.DataFrame | None = None, alpha: float = 0.05, kind: str = "mean"
) -> pd.DataFrame:
    """Return ``predict(data, effects=False)`` as ``estimate``, with ``se``, ``lower`` and ``upper``.

    With a link, the interval is formed on the link's scale. The variances are taken as known. Absorbed
    constants are fixed effects, so a row gets that of its group.

    Parameters
    ----------
    kind : {"mean", "group", "row"}
        What the interval is to hold: the expected outcome in a group whose effects are zero, that in a new
        group, or, in a linear model, the outcome of a new row of a new group. In step two, that is the true
        coefficient of a new unit.

    Examples
    --------
    >>> import pandas as pd, nestwise as nw
    >>> fit = nw.lmm("mAch ~ cses + (1 | school)", nw.datasets.load("hsb82"))
    >>> fit.predict_interval(pd.DataFrame({"cses": [0]}), kind="group").round().iloc[0].to_list()
    [13.0, 3.0, 7.0, 18.0]
    """
    check_alpha(alpha)
    choose("kind", kind, ("mean", "group", "row"))
    if kind == "group" and not fit.strata:
        raise UsageError("This fit has no random effects, so it says nothing of new groups. Use kind='mean'.")
    if kind == "row" and fit.link != "identity":
        raise UsageError("Only a linear model has an interval for a new row. Use kind='mean'.")
    if kind == "row" and np.isnan(fit.row_variance(fit.estimate.values)):
        raise UsageError("This fit does not estimate the variance of a new row. Use kind='mean'.")
    each = [own.with_constants() for own in fit.single_fits]
    if data is None:
        index = fit.design.index[np.sort(fit.design.rows)]
        frames = [own.design.frame for own in each]
        orders = [np.argsort(own.design.rows)[at] for own, at in zip(each, matching_rows(fit), strict=True)]
        columns = [own.fitted_columns()[order] for own, order in zip(each, orders, strict=True)]
        frames = [frame.iloc[order] for frame, order in zip(frames, orders, strict=True)]
        places = np.arange(len(index))
    else:
        needed = each[0].columns_read(effects=False) + ([] if kind == "mean" else fit.predictors())
        if kind == "row" and fit.residual_part is not None:
            needed += fit.residual_part.variance_columns
        frame = complete_values(data, needed)
        index, places, frames = data.index, frame.index.to_numpy(), [frame] * len(each)
        columns = [own.new_columns(frame) for own in each]

    found = [_predicted(*own, kind) for own in zip(each, frames, columns, strict=True)]
    on_link, on_outcome = (by_rubin(scale) for scale in zip(*found, strict=True))
    margin = special.stdtrit(on_link.df, 1 - alpha / 2) * np.sqrt(on_link.variance)
    table = {
        "estimate": on_outcome.estimate,
        "se": np.sqrt(on_outcome.variance),
        "lower": fit.inverse_link(on_link.estimate - margin),
        "upper": fit.inverse_link(on_link.estimate + margin),
    }
    return pd.DataFrame(table, places).reindex(range(len(index))).set_axis(index)


def _predicted(fit: Fitted, frame: pd.DataFrame, columns: Floats, kind: str) -> tuple[Estimated, Estimated]:
    """Return one fit's predictions for the rows `frame`, on the link's scale and on the outcome's."""
    values = fit.estimate.values
    linear = columns @ np.nan_to_num(fit.params.to_numpy()) + fit.offset(frame)
    mean, gradients, slope = fit.inverse_link(linear), columns.copy(), np.ones(len(linear))
    if fit.link != "identity":
        slope = (fit.inverse_link(linear + _STEP) - fit.inverse_link(linear - _STEP)) / (2 * _STEP)
    for cut in positions(fit.estimate.parameters, "cut point"):
        # What a cut point does, as a change of the linear predictor.
        moved = fit.inverse_link(linear, values + _STEP * np.eye(len(values))[cut])
        gradients[:, cut] = (moved - mean) / _STEP / np.maximum(slope, 1e-300)

    variance, df, known = fit.uncertainty.variances(gradients), np.full(len(mean), np.nan), np.isfinite(mean)
    df[known] = _df(fit, gradients[known])
    if kind != "mean":
        variance += fit.effects_variance(frame)
    if kind == "row":
        variance += fit.new_row_variance(frame)
    if kind == "group":  # the groups' variance is estimated from the groups alone
        fewest = min(len(stratum.labels) for stratum in fit.strata)
        df = np.minimum(df, fewest - 2).clip(1)
    return Estimated(linear, variance, df), Estimated(mean, variance * slope**2, df)


def _df(fit: Fitted, x: Floats) -> Floats:
    """Cluster-based degrees of freedom cost a pass over the data each: many rows share the least of some."""
    if not COV_TYPES[fit.uncertainty.method].costly_df or not len(x):
        return fit.uncertainty.df(x)
    distinct, back = np.unique(x, axis=0, return_inverse=True)
    if len(distinct) <= _EXACT:
        return fit.uncertainty.df(distinct)[back.ravel()]
    ranked = distinct[np.argsort(fit.uncertainty.variances(distinct))]
    sampled = ranked[np.linspace(0, len(ranked) - 1, _SAMPLED, dtype=int)]
    return np.full(len(x), np.nanmin(fit.uncertainty.df(sampled)))
