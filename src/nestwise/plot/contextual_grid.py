"""Performance over a three-level grid of sample sizes, in the layout of Kerkhoff and Nussbeck's figures."""

from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from nestwise.errors import choose
from nestwise.plot.theme import BAND, COLORS, GREY, INK, themed

_LABELS = {
    "mean": "Mean estimate",
    "absolute_relative_bias": "Absolute relative bias",
    "power": "Power",
    "coverage": "Coverage",
}
_BANDS = {"power": (0.8, 1.0), "coverage": (0.91, 0.98)}
_MARKERS = {"latent": "o", "manifest": "x"}
_APPROACHES = {"latent": "latent (MLC)", "manifest": "manifest (MMC)"}
_SLOPE_MARKERS = "vo^sDPX"
_RIBBON: dict[str, Any] = {"color": INK, "alpha": 0.75, "linewidth": 0.8}


@themed
def size_grid(results: pd.DataFrame, measure: str, by: str = "slope") -> Figure:
    """Draw a measure with a panel for each n3, and n1 within n2 along each horizontal axis.

    Grey bands mark what the paper counts as sufficient: within 10% of the true slope, for the mean.

    Parameters
    ----------
    results
        A study's long table with the further columns ``level`` and ``slope``.
    by
        ``"slope"`` gives each true slope a row of panels. ``"level"`` follows the paper's Figures 2 to 5:
        level 3 is above and level 2 below, with a line for each slope and approach.
    """
    choose("measure", measure, _LABELS)
    choose("by", by, ("slope", "level"))
    rows = results[(results["measure"] == measure) & (results["level"] > 1)]
    return _by_level(rows, measure) if by == "level" else _by_slope(rows, measure)


def _by_level(rows: pd.DataFrame, measure: str) -> Figure:
    fig, axes, layouts = _panels(rows, 2, height=7.0, gap=0)
    markers = dict(zip(sorted(rows["slope"].unique()), cycle(_SLOPE_MARKERS)))
    for row, level in zip(axes, (3, 2), strict=True):
        row[0].set_ylabel(f"{_LABELS[measure]}, level {level}")
        for ax, (n3, layout) in zip(row, layouts.items(), strict=True):
            points = rows[rows["level"].eq(level) & rows["n3"].eq(n3)].merge(layout)
            if measure == "coverage":  # the paper draws these lines as one ribbon, since they are so alike
                alike = points["method"].eq("latent") | (level == 3)
                span = points[alike].groupby("x")["value"].agg(["min", "max"])
                ax.fill_between(span.index, span["min"], span["max"], zorder=3, **_RIBBON)
                points = points[~alike]
            if len(points):
                lines: dict[str, Any] = {
                    "hue": "method",
                    "palette": COLORS,
                    "style": "slope",
                    "markers": markers,
                }
                look = {"dashes": False, "linewidth": 0.7, "markersize": 3.2, "markeredgewidth": 0}
                sns.lineplot(points, x="x", y="value", errorbar=None, legend=False, ax=ax, **lines, **look)
            for band in {_band(measure, slope) for slope in rows.loc[rows["level"] == level, "slope"]}:
                _shade(ax, band)
            firsts = layout.drop_duplicates("n2")
            labels = [f"{n2}/{n1}" for n2, n1 in zip(firsts["n2"], firsts["n1"], strict=True)]
            ax.set_xticks(firsts["x"], labels, fontsize=7.5, rotation=90)
            ax.tick_params(labelbottom=True)
            ax.set_xlabel("")

    drawn = [name for name in _MARKERS if measure != "coverage" or name == "manifest"]
    keys: list = [Line2D([], [], color=COLORS[name], label=_APPROACHES[name]) for name in drawn]
    if measure == "coverage":
        keys.append(Patch(label="all other lines", **_RIBBON))
    with_lines = rows[rows["level"] == 2] if measure == "coverage" else rows
    for slope in sorted(with_lines["slope"].unique()):
        label = f"β = {slope:g}".replace("-", "−")
        keys.append(Line2D([], [], color=GREY, marker=markers[slope], ls="", label=label))
    spacing = {"columnspacing": 0.9, "handlelength": 1.2, "handletextpad": 0.4}
    fig.legend(handles=keys, loc="outside upper center", ncols=min(len(keys), 7), fontsize=8.5, **spacing)
    fig.supxlabel(
        "Groups in a cluster and group size, $n_2$/$n_1$. Each label marks the first $n_1$", size=9.5
    )
    return fig


def _by_slope(rows: pd.DataFrame, measure: str) -> Figure:
    slopes = rows.sort_values(["level", "slope"], ascending=False).groupby(["level", "slope"], sort=False)
    fig, axes, layouts = _panels(rows, len(slopes), height=1.2 + len(slopes), gap=1)
    for row, ((level, slope), own) in zip(axes, slopes, strict=True):
        for ax, (n3, layout) in zip(row, layouts.items(), strict=True):
            span = np.arange(layout["x"].max() + 1)
            for method, line in own[own["n3"] == n3].merge(layout).groupby("method"):
                values = line.groupby("x")["value"].mean().reindex(span)  # a gap breaks the line
                look = {"color": COLORS[method], "marker": _MARKERS[method], "markersize": 3, "lw": 0.8}
                ax.plot(span, values, label=method, **look)
            _shade(ax, _band(measure, slope))
            firsts = layout.drop_duplicates("n2")
            ax.set_xticks(firsts["x"], firsts["n2"], fontsize=7.5)
        row[0].set_ylabel(f"Level {level}\nslope {slope:g}", size=8.5)
        row[0].yaxis.set_major_locator(MaxNLocator(3))
        if measure == "power":
            row[0].set(ylim=(-0.05, 1.05), yticks=[0, 0.5, 1])
    fig.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    fig.align_ylabels()
    fig.supylabel(_LABELS[measure], size=9.5)
    fig.supxlabel(
        "Groups in a cluster, $n_2$; within each, the group size $n_1$ rises from left to right", size=9.5
    )
    return fig


def _panels(
    rows: pd.DataFrame, count: int, height: float, gap: int
) -> tuple[Figure, np.ndarray, dict[int, pd.DataFrame]]:
    """Return `count` rows of empty panels, and for each n3 the places of its sizes."""
    layouts = {n3: _layout(part, gap) for n3, part in rows.groupby("n3")}
    widths = [layout["x"].max() + 3 for layout in layouts.values()]
    fig = plt.figure(figsize=(7.8, height))
    fig.get_layout_engine().set(w_pad=0.01, wspace=0.01)  # type: ignore[union-attr, call-arg]
    axes = fig.subplots(count, len(layouts), sharex="col", sharey="row", width_ratios=widths, squeeze=False)
    for ax, (n3, layout) in zip(axes[0], layouts.items(), strict=True):
        ax.set_title(f"$n_3$ = {n3}" if len(layout) > 8 or len(layouts) < 5 else str(n3), fontsize=8.5)
        ax.set_xlim(-1.5, layout["x"].max() + 1.5)
    for ax in axes.flat:
        ax.tick_params(axis="y", left=ax in axes[:, 0], labelsize=8)
        ax.spines["left"].set_visible(ax in axes[:, 0])
    return fig, axes, layouts


def _layout(rows: pd.DataFrame, gap: int) -> pd.DataFrame:
    """Give each size its x, with a `gap` after each n2 and room for its label."""
    layout = rows[["n2", "n1"]].drop_duplicates().sort_values(["n2", "n1"])
    slots = np.maximum(layout.groupby("n2").size(), 2) + gap
    return layout.assign(x=layout["n2"].map(slots.cumsum() - slots) + layout.groupby("n2").cumcount())


def _band(measure: str, slope: float) -> tuple[float, float] | None:
    return (0.9 * slope, 1.1 * slope) if measure == "mean" else _BANDS.get(measure)


def _shade(ax: Axes, band: tuple[float, float] | None) -> None:
    if band:
        ax.axhspan(*band, color=BAND, lw=0, zorder=0)
