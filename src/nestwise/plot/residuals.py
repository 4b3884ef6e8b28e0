"""Residuals at each level of a fit, and its groups' predicted effects by name."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from nestwise.analysis.strata import Stratum
from nestwise.design.macro import labels
from nestwise.errors import UsageError, choose
from nestwise.models.results import Fit
from nestwise.numerics.arrays import Floats
from nestwise.plot.marks import WIDTH, draw_lowess, label_points, panels
from nestwise.plot.theme import BAND, BLUE, GREY, VERMILION, plain, themed

_MOST_POINTS = 4000  # in one panel
_MOST_NAMED = 70  # groups in a caterpillar plot
_MOST_EFFECTS = 7  # rows of panels


@themed
def diagnostics(fit: Fit) -> Figure:
    """Draw the residuals of the rows, and the predicted effects of each level, in a row of panels each.

    On the left they stand against the prediction from the fixed part, where a curve or a funnel shows a
    missing term or unequal variances. On the right they stand against normal quantiles, and the most extreme
    groups are named. With a link, the rows' residuals are averaged in bins, and have a band of two standard
    errors. A combined fit shows its first imputation, since averaged residuals are too small.
    """
    fit = (fit.imputations or (fit,))[0]
    effects = [(stratum, e) for stratum in fit.strata for e in stratum.effects][:_MOST_EFFECTS]
    fig, axes = plt.subplots(
        1 + len(effects), 2, figsize=(WIDTH, 0.3 + 2.4 * (1 + len(effects))), squeeze=False
    )
    resid, predicted = fit.resid.to_numpy(), fit.predict(effects=not effects).to_numpy()
    seen = np.isfinite(resid)
    if fit.link == "identity":
        if (weights := getattr(fit, "weights", None)) is not None:
            resid = resid * np.sqrt(weights.to_numpy() / weights.mean())
        _against(axes[0, 0], predicted[seen], resid[seen], "Residual")
        _quantiles(axes[0, 1], resid[seen] / resid[seen].std())
    else:
        _binned(axes[0, 0], predicted, resid)
        axes[0, 1].remove()
    axes[0, 0].set_title("Rows", loc="left")
    by_sorted_row = fit.fitted_linear(False)
    for (left, right), (stratum, effect) in zip(axes[1:], effects, strict=True):
        table = _effects(fit, stratum, effect)
        means = np.bincount(stratum.codes, by_sorted_row) / np.bincount(stratum.codes)
        _against(left, means, table["estimate"].to_numpy(), "Predicted effect")
        left.set_title(plain(f"{stratum.name}: {effect}"), loc="left")
        left.set_xlabel("Group mean of the fixed part")
        at = stratum.effects.index(effect)
        if (variance := stratum.cov(fit.estimate.values)[at, at]) > 0:
            # A predicted effect is shrunk: its own variance is the effects' less the conditional one.
            spread = (
                (variance - table["se"] ** 2).clip(1e-6 * variance).fillna((table["estimate"] ** 2).mean())
            )
            _quantiles(right, (table["estimate"] / np.sqrt(spread)).to_numpy(), labels(table.index))
        else:
            right.text(0.5, 0.5, "The variance is estimated at zero.", ha="center", transform=right.transAxes)
            right.set_axis_off()
    return fig


@themed
def caterpillar(fit: Fit, level: str | None = None, effect: str | None = None) -> Figure:
    """Draw the predicted effects of a `level`, by default the outermost, in rank order and by name.

    Each effect, or only `effect`, has a panel in the order of the first. Bars reach 1.96 conditional standard
    deviations to each side; a contextual fit has none. Of more than 70 groups, all are drawn, and the 15 at
    each end are named.
    """
    if not (strata := {stratum.name: stratum for stratum in fit.strata}):
        raise UsageError("This fit has no random effects to draw. Use nw.lmm, nw.glmm or nw.contextual.")
    choose("level", level := next(iter(strata)) if level is None else level, strata)
    stratum = strata[level]
    effects = stratum.effects if effect is None else (effect,)
    choose("effect", effects[0], stratum.effects)
    tables = [_effects(fit, stratum, name) for name in effects]
    order, count = np.argsort(tables[0]["estimate"].to_numpy(), kind="stable"), len(tables[0])
    heights, named = np.arange(count, dtype=float), np.arange(count)
    if count > _MOST_NAMED:
        heights = np.r_[0:15, np.linspace(15, 29, count - 30), 30:45]
        named = np.r_[0:15, count - 15 : count]
    drawn = np.union1d(named, np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(int))
    axes = panels(len(effects), 4, 0.3 + 0.135 * max(heights[-1], 8), None, False)
    for j, (ax, name, table) in enumerate(zip(axes, effects, tables, strict=True)):
        estimate, margin = (table.iloc[order[drawn]].to_numpy() * [1, 1.96]).T
        colors = np.where(np.abs(estimate) > margin, VERMILION, BLUE).tolist()
        thin = ~np.isin(drawn, named)
        ax.hlines(heights[drawn], estimate - margin, estimate + margin, colors, lw=np.where(thin, 0.3, 1.0))
        ax.scatter(estimate, heights[drawn], np.where(thin, 2, 10), colors, zorder=3)
        ax.axvline(0, color=GREY, linewidth=0.8)
        names = list(map(plain, labels(table.index[order[named]])))
        ticks = [*heights[named], 22] if thin.any() else heights
        ax.set_yticks(ticks, names + [f"{count - 30:,} more"] * bool(thin.any()), fontsize=7.5)
        ax.tick_params(labelleft=j % 4 == 0)
        ax.set(title=plain(name), xlabel="Departure from the average", ylim=(-1, heights[-1] + 1))
    axes[0].set_ylabel(plain(level))
    return axes[0].figure  # type: ignore[return-value]


def _effects(fit: Fit, stratum: Stratum, effect: str) -> pd.DataFrame:
    """Return each group's ``estimate`` and conditional ``se``, which is NaN where the model has none."""
    depth, column = fit.strata.index(stratum), stratum.effects.index(effect)
    model = fit.estimate.model
    estimates, errors = model.effects(fit.estimate)[depth], model.effect_errors(fit.estimate)[depth]
    return pd.DataFrame({"estimate": estimates[:, column], "se": errors[:, column]}, stratum.labels)


def _against(ax: Axes, x: Floats, y: Floats, label: str) -> None:
    chosen = np.random.default_rng(0).permutation(len(x))[:_MOST_POINTS]
    shown = np.union1d(chosen, np.argsort(np.abs(y))[-20:])
    crowded = len(shown) > 500
    ax.scatter(
        x[shown],
        y[shown],
        4 if crowded else 12,
        BLUE,
        alpha=0.3 if crowded else 0.7,
        lw=0,
        rasterized=crowded,
    )
    ax.axhline(0, color=GREY, linewidth=0.8)
    if np.ptp(x) > 1e-6 * y.std() > 0:
        draw_lowess(ax, x[chosen], y[chosen], 0.7, True)
    else:
        ax.set_xlim(x[0] - 1, x[0] + 1)
    ax.set(xlabel="Prediction from the fixed part", ylabel=label)


def _quantiles(ax: Axes, values: Floats, names: list[str] | None = None) -> None:
    count, order = len(values), np.argsort(values)
    ranks = np.r_[0:50, np.linspace(0, count - 1, _MOST_POINTS).astype(int), count - 50 : count]
    ranks = np.unique(ranks.clip(0, count - 1))
    x, y = special.ndtri((ranks + 0.5) / count), values[order[ranks]]
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    ax.scatter(x, y, 4 if count > 500 else 12, BLUE, lw=0, rasterized=count > 500)
    ax.set(xlabel="Normal quantile", ylabel="Standardised")
    if names is not None:
        ax.margins(0.12)
        label_points(
            ax, x, y, [names[j] for j in order[ranks]], np.full(len(x), 2.0), np.argsort(-np.abs(y))[:3], True
        )


def _binned(ax: Axes, predicted: Floats, resid: Floats) -> None:
    edges = np.unique(np.quantile(predicted, np.linspace(0, 1, min(30, int(len(resid) ** 0.5) // 2 + 2))))
    rows = pd.DataFrame({"x": predicted, "y": resid}).groupby(np.searchsorted(edges[1:-1], predicted))
    means, margin = rows.mean(), 2 * rows["y"].sem()
    ax.fill_between(means["x"], -margin, margin, color=BAND)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.scatter(means["x"], means["y"], 12, BLUE, zorder=3)
    ax.set(xlabel="Prediction from the fixed part", ylabel="Mean residual in a bin")
