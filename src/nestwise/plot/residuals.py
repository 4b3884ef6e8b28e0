"""Residuals at each level of a fit, and its groups' predicted effects by name."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from nestwise.analysis.groups import level_depth
from nestwise.analysis.strata import Stratum
from nestwise.design.macro import labels
from nestwise.errors import UsageError, choose
from nestwise.models.results import Fit
from nestwise.numerics.arrays import Floats, Integers
from nestwise.plot.marks import WIDTH, draw_lowess, label_points, panels
from nestwise.plot.theme import BAND, BLUE, GREY, VERMILION, plain, themed
from nestwise.tables.names import Names

_MOST_POINTS = 4000  # in one panel
_MOST_NAMED = 70  # groups in a caterpillar plot
_MOST_EFFECTS = 7  # rows of panels


@themed
def diagnostics(fit: Fit, time: str | pd.Series | None = None, *, names: bool = True) -> Figure:
    """Draw the residuals of the rows, and the predicted effects of each level, in a row of panels each.

    On the left they stand against the prediction from the fixed part, where a curve or a funnel shows a
    missing term or unequal variances. On the right they stand against normal quantiles, and the most extreme
    groups are named, unless `names` is False. With a link, the rows' residuals are averaged in bins, and have
    a band of two standard errors. With sampling weights, a point's area is its weight, and curves, bins and
    quantiles are weighted. A combined fit shows its first imputation, since averaged residuals are too small.

    With a `time`, or a fit with ``correlation``, a last row of panels draws ``fit.autocorrelation(time)``.
    """
    fit = fit.single_fits[0]
    effects = [(stratum, name) for stratum in fit.strata for name in stratum.effects][:_MOST_EFFECTS]
    is_correlated = fit.residual_part is not None and fit.residual_part.persons is not None
    by_lag = fit.autocorrelation(time) if is_correlated or time is not None else None
    count = 1 + len(effects) + (by_lag is not None)
    fig, axes = plt.subplots(count, 2, figsize=(WIDTH, 0.3 + 2.4 * count), squeeze=False)
    _draw_rows(axes[0, 0], axes[0, 1], fit)
    for (left, right), (stratum, effect) in zip(axes[1:], effects, strict=False):
        _draw_groups(left, right, fit, stratum, effect, names)
    if by_lag is not None:
        _draw_lags(axes[-1, 0], axes[-1, 1], by_lag)
    return fig


@themed
def caterpillar(
    fit: Fit, level: str | None = None, effect: str | None = None, *, scale: str = "effects"
) -> Figure:
    """Draw the predicted effects of a `level`, by default the outermost, in rank order and by name.

    Each effect, or only `effect`, has a panel in the order of the first. Bars reach 1.96 conditional standard
    deviations to each side. Of more than 70 groups, all are drawn, and the 15 at each end are named.
    With ``scale="outcome"``, one panel has each group's mean or risk, from ``fit.group_predictions``.
    """
    choose("scale", scale, ("effects", "outcome"))
    stratum = fit.strata[level_depth(fit, level)]
    if scale == "outcome":
        if effect is not None:
            raise UsageError("scale='outcome' draws what all of a group's effects give. Leave effect out.")
        titles, tables = [fit.design.formula.outcome], [fit.group_predictions(stratum.name)]
        centre, axis = (
            fit.margins()["estimate"].item(),
            "Predicted mean" if fit.event is None else "Predicted probability",
        )
    else:
        titles, centre, axis = (
            list(stratum.effects) if effect is None else [effect],
            0.0,
            "Departure from the average",
        )
        choose("effect", titles[0], stratum.effects)
        tables = [_effects(fit, stratum, name) for name in titles]
        tables = [
            own.assign(lower=own["estimate"] - 1.96 * own["se"], upper=own["estimate"] + 1.96 * own["se"])
            for own in tables
        ]
    order, count = np.argsort(tables[0]["estimate"].to_numpy(), kind="stable"), len(tables[0])
    heights, named = np.arange(count, dtype=float), np.arange(count)
    if count > _MOST_NAMED:
        heights = np.r_[0:15, np.linspace(15, 29, count - 30), 30:45]
        named = np.r_[0:15, count - 15 : count]
    drawn = np.union1d(named, np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(int))
    axes = panels(len(titles), 4, 0.3 + 0.135 * max(heights[-1], 8), None, False)
    for j, (ax, name, table) in enumerate(zip(axes, titles, tables, strict=True)):
        estimate, lower, upper = table[["estimate", "lower", "upper"]].iloc[order[drawn]].to_numpy().T
        colors = np.where((lower > centre) | (upper < centre), VERMILION, BLUE).tolist()
        thin = ~np.isin(drawn, named)
        ax.hlines(heights[drawn], lower, upper, colors, lw=np.where(thin, 0.3, 1.0))
        ax.scatter(estimate, heights[drawn], np.where(thin, 2, 10), colors, zorder=3)
        ax.axvline(centre, color=GREY, linewidth=0.8)
        names = list(map(plain, labels(table.index[order[named]])))
        if thin.any():
            ax.set_yticks([*heights[named], 22], [*names, f"{count - 30:,} more"], fontsize=7.5)
        else:
            ax.set_yticks(heights, names, fontsize=7.5)
        ax.tick_params(labelleft=j % 4 == 0)
        ax.set(title=plain(name), xlabel=axis, ylim=(-1, heights[-1] + 1))
    axes[0].set_ylabel(plain(stratum.name))
    return axes[0].figure  # type: ignore[return-value]


def _effects(fit: Fit, stratum: Stratum, effect: str) -> pd.DataFrame:
    """Return each group's ``estimate`` and conditional ``se``, which is NaN where the model has none."""
    depth, column = fit.strata.index(stratum), stratum.effects.index(effect)
    model = fit.estimate.model
    estimates, errors = model.effects(fit.estimate)[depth], model.effect_errors(fit.estimate)[depth]
    return pd.DataFrame({"estimate": estimates[:, column], "se": errors[:, column]}, stratum.labels)


def _draw_rows(left: Axes, right: Axes, fit: Fit) -> None:
    resid, predicted = fit.resid.to_numpy(), fit.predict(effects=not fit.strata).to_numpy()
    weights = fit.design.unsort(fit.row_shares).to_numpy()
    left.set_title("Rows", loc="left")
    if fit.link != "identity":
        _binned(left, predicted, resid, weights)
        right.remove()
        return
    seen = np.isfinite(resid)
    resid, weights = (resid / fit.design.unsort(fit.relative_spread()).to_numpy())[seen], weights[seen]
    _against(left, predicted[seen], resid, weights, "Residual")
    _quantiles(right, resid / np.sqrt(np.cov(resid, aweights=weights, ddof=0)), weights)


def _draw_groups(left: Axes, right: Axes, fit: Fit, stratum: Stratum, effect: str, named: bool) -> None:
    table, shares = _effects(fit, stratum, effect), fit.row_shares
    means = np.bincount(stratum.codes, shares * fit.fitted_linear(False)) / np.bincount(stratum.codes, shares)
    weights = _group_weights(fit, stratum)
    _against(left, means, table["estimate"].to_numpy(), weights, "Predicted effect")
    names = Names(fit.design)
    left.set_title(plain(f"{names.heading(names.level(stratum.name))}: {names.term(effect)}"), loc="left")
    left.set_xlabel("Group mean of the fixed part")
    at = stratum.effects.index(effect)
    variance = stratum.cov(fit.estimate.values)[at, at]
    if variance == 0:
        right.text(0.5, 0.5, "The variance is estimated at zero.", ha="center", transform=right.transAxes)
        right.set_axis_off()
        return
    # A predicted effect is shrunk: its own variance is the effects' less the conditional one.
    observed = np.average(table["estimate"] ** 2, weights=weights)
    spread = (variance - table["se"] ** 2).clip(1e-6 * variance).fillna(observed)
    _quantiles(
        right,
        (table["estimate"] / np.sqrt(spread)).to_numpy(),
        weights,
        labels(table.index) if named else None,
    )


def _draw_lags(left: Axes, right: Axes, table: pd.DataFrame) -> None:
    lags = table.index.to_numpy()
    left.plot(lags, table["model"], color=VERMILION, marker="_", markersize=9, label="Model")
    left.plot(lags, table["observed"], "o", color=BLUE, label="Data")
    left.set_title("Correlation over time", loc="left")
    left.set(xlabel="Lag", ylabel="Correlation of the residuals")
    left.legend()
    right.vlines(lags, -2 * table["se"], 2 * table["se"], color=BAND, linewidth=9)
    right.axhline(0, color=GREY, linewidth=0.8)
    right.plot(lags, table["normalised"], "o", color=BLUE)
    right.set(xlabel="Lag", ylabel="What the model leaves")
    for ax in (left, right) if (lags % 1 == 0).all() else ():
        ax.set_xticks(lags)


def _group_weights(fit: Fit, stratum: Stratum) -> Floats:
    """Return each group's overall weight: its power in the likelihood, times those of the groups above."""
    weights, found = np.ones(len(stratum.codes)), fit.design.level_weights
    if found is not None:
        for above, powers in zip(fit.strata[: fit.strata.index(stratum) + 1], found.inside, strict=False):
            weights *= powers[above.codes]
    return np.bincount(stratum.codes, weights) / np.bincount(stratum.codes)


def _against(ax: Axes, x: Floats, y: Floats, weights: Floats, label: str) -> None:
    chosen = np.random.default_rng(0).permutation(len(x))[:_MOST_POINTS]
    shown = np.union1d(chosen, np.argsort(np.abs(y))[-20:])
    crowded = len(shown) > 500
    area = _areas(weights[shown], 4 if crowded else 12)
    ax.scatter(x[shown], y[shown], area, BLUE, alpha=0.3 if crowded else 0.7, lw=0, rasterized=crowded)
    ax.axhline(0, color=GREY, linewidth=0.8)
    if np.ptp(weights) > 1e-9 * weights.max():  # the curve is of points that occur as often as they weigh
        chosen = _at_quantiles(x, weights, (np.arange(_MOST_POINTS) + 0.5) / _MOST_POINTS)
    if np.ptp(x) > 1e-6 * y.std() > 0:
        draw_lowess(ax, x[chosen], y[chosen], 0.7, True)
    else:
        ax.set_xlim(x[0] - 1, x[0] + 1)
    ax.set(xlabel="Prediction from the fixed part", ylabel=label)


def _quantiles(ax: Axes, values: Floats, weights: Floats, names: list[str] | None = None) -> None:
    count, order = len(values), np.argsort(values)
    below = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    ranks = np.r_[0:50, np.linspace(0, count - 1, _MOST_POINTS).astype(int), count - 50 : count]
    ranks = np.unique(ranks.clip(0, count - 1))
    x, y = special.ndtri(below[ranks]), values[order[ranks]]
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    area = _areas(weights[order[ranks]], 4 if count > 500 else 12)
    ax.scatter(x, y, area, BLUE, lw=0, rasterized=count > 500)
    ax.set(xlabel="Normal quantile", ylabel="Standardised")
    if names is not None:
        ax.margins(0.12)
        extreme = np.argsort(-np.abs(y))[:3]
        label_points(ax, x, y, [names[j] for j in order[ranks]], np.full(len(x), 2.0), extreme, True)


def _binned(ax: Axes, predicted: Floats, resid: Floats, weights: Floats) -> None:
    """Draw the weighted mean residuals of bins that weigh about the same."""
    shares = np.linspace(0, 1, min(30, int(len(resid) ** 0.5) // 2 + 2))[1:-1]
    edges = np.unique(predicted[_at_quantiles(predicted, weights, shares)])
    bins = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    inside, counts = weights / np.bincount(bins, weights)[bins], np.bincount(bins)
    x, y = np.bincount(bins, inside * predicted), np.bincount(bins, inside * resid)
    variances = np.bincount(bins, (inside * (resid - y[bins])) ** 2) * counts / np.maximum(counts - 1, 1)
    ax.fill_between(x, -2 * np.sqrt(variances), 2 * np.sqrt(variances), color=BAND)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.scatter(x, y, 12, BLUE, zorder=3)
    ax.set(xlabel="Prediction from the fixed part", ylabel="Mean residual in a bin")


def _at_quantiles(values: Floats, weights: Floats, shares: Floats) -> Integers:
    """Return the positions of the `values` below which these `shares` of the weight lie."""
    order = np.argsort(values, kind="stable")
    return order[np.searchsorted(np.cumsum(weights[order]), shares * weights.sum()).clip(0, len(order) - 1)]


def _areas(weights: Floats, usual: float) -> Floats:
    """Return the areas of points, in proportion to their weights as far as they stay visible and apart."""
    return usual * (weights / weights.mean()).clip(0.1, 10)
