"""Performance over a three-level grid of sample sizes, in the layout of Kerkhoff and Nussbeck's figures."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from nestwise.errors import choose
from nestwise.plot.theme import BAND, COLORS, INK, themed

_LABELS = {
    "mean": "Mean estimate",
    "absolute_relative_bias": "Absolute relative bias",
    "power": "Power",
    "coverage": "Coverage",
}
_BANDS = {"power": (0.8, 1.0), "coverage": (0.91, 0.98)}
_MARKERS = "vo^sDP*X"


@themed
def size_grid(results: pd.DataFrame, measure: str) -> Figure:
    """Draw a measure for level 3 above level 2, with a panel for each n3, and n1 within n2 along x.

    `results` is a study's long table with the further columns ``level`` and ``slope``. Grey bands
    mark what the paper counts as sufficient: within 10% of the true slope, for the mean.
    """
    choose("measure", measure, _LABELS)
    rows = results[results["measure"] == measure]
    sizes = {n3: _layout(part) for n3, part in rows.groupby("n3")}
    widths = [layout["x"].max() + 3 for layout in sizes.values()]
    fig = plt.figure(figsize=(8.2, 8))
    fig.get_layout_engine().set(w_pad=0.01, wspace=0.01)  # type: ignore[union-attr, call-arg]
    axes = fig.subplots(2, len(sizes), sharey="row", width_ratios=widths, squeeze=False)
    for row, level in zip(axes, (3, 2), strict=True):
        at_level = rows[rows["level"] == level]
        markers = {b: _MARKERS[i % len(_MARKERS)] for i, b in enumerate(sorted(at_level["slope"].unique()))}
        for ax, (n3, layout) in zip(row, sizes.items(), strict=True):
            _panel(ax, at_level[at_level["n3"] == n3], layout, markers, measure)
            ax.set_title(f"$n_3$ = {n3}" if len(layout) > 8 or len(sizes) < 5 else str(n3), fontsize=8.5)
            ax.tick_params(axis="y", left=ax is row[0])
            ax.spines["left"].set_visible(ax is row[0])
        row[0].set_ylabel(f"Level {level}: {_LABELS[measure].lower()}")
        keys = [Line2D([], [], color=COLORS[name], label=name) for name in rows["method"].unique()]
        keys += [Line2D([], [], color=INK, ls="", marker=m, label=f"slope {b:g}") for b, m in markers.items()]
        legend = row[0].legend(
            handles=keys, loc="lower left", bbox_to_anchor=(0, 1.07), ncols=6, columnspacing=1
        )
        legend.set_in_layout(False)
        row[0].annotate(" ", (0, 1.17), xycoords="axes fraction")  # keeps the legend's strip free
    fig.supxlabel(
        "Groups in a cluster, $n_2$; within each, the group size $n_1$ rises from left to right", size=9.5
    )
    return fig


def _layout(rows: pd.DataFrame) -> pd.DataFrame:
    """Give each size its x, with a gap after each n2 and room for its label."""
    layout = rows[["n2", "n1"]].drop_duplicates().sort_values(["n2", "n1"])
    slots = np.maximum(layout.groupby("n2").size() + 1, 3)
    return layout.assign(x=layout["n2"].map(slots.cumsum() - slots) + layout.groupby("n2").cumcount())


def _panel(
    ax: Axes, rows: pd.DataFrame, layout: pd.DataFrame, markers: dict[float, str], measure: str
) -> None:
    span = np.arange(layout["x"].max() + 1)
    for slope, marker in markers.items():
        if measure == "mean":
            ax.axhspan(0.9 * slope, 1.1 * slope, color=BAND, lw=0)
        for method, line in rows[rows["slope"] == slope].merge(layout).groupby("method"):
            values = line.groupby("x")["value"].mean().reindex(span)
            ax.plot(span, values, color=COLORS[method], marker=marker, markersize=3, lw=0.8, alpha=0.9)
    if measure in _BANDS:
        ax.axhspan(*_BANDS[measure], color=BAND, lw=0)
    firsts = layout.drop_duplicates("n2")
    ax.set_xticks(firsts["x"], firsts["n2"], fontsize=7.5)
    ax.set_xlim(-1.5, span[-1] + 1.5)
