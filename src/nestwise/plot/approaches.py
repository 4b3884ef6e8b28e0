"""Ways to estimate a cross-level interaction, side by side: on one data set, and in a simulation."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from nestwise.plot.marks import WIDTH
from nestwise.plot.theme import BAND, COLORS, GREY, INK, plain, themed


@themed
def approach_intervals(
    tables: Mapping[str, pd.DataFrame], truths: Mapping[str, float] | None = None
) -> Figure:
    """Draw each approach's ``estimate`` with two ``se`` on either side, in a panel for each titled table."""
    fig, grid = plt.subplots(1, len(tables), figsize=(WIDTH, 2.6), sharey=True, squeeze=False)
    for ax, (title, table) in zip(grid[0], tables.items(), strict=True):
        for row, (name, estimate, se) in enumerate(table[["estimate", "se"]].itertuples()):
            ax.errorbar(estimate, row, xerr=2 * se, fmt="o", color=COLORS[name], linewidth=2, markersize=6)
        ax.axvline(0, color=GREY, linewidth=0.8)
        if truths and title in truths:
            ax.axvline(truths[title], color=COLORS["truth"], linewidth=1, linestyle="--")
            ax.annotate("truth", (truths[title], -0.55), (3, 0), textcoords="offset points", va="center")
        ax.set_yticks(range(len(table)), table.index)
        ax.set(title=plain(title), xlabel="Cross-level interaction", ylim=(len(table) - 0.5, -0.8))
        ax.xaxis.set_major_locator(MaxNLocator(5))
        ax.tick_params(axis="y", length=0)
    return fig


@themed
def method_grid(table: pd.DataFrame, label: str, target: float, rates: bool = False) -> Figure:
    """Draw one measure of the two-step simulation: methods down each panel, countries across, tails down.

    `table` holds that measure's rows for one effect. Bars reach two Monte Carlo errors to each side.
    `rates` are drawn on a logarithmic scale, with those of zero at its left end.
    """
    methods, shares = list(table["method"].unique()), sorted(table["sampling_share"].unique())
    tails, counts = table["tails"].unique(), table["countries"].unique()
    size = WIDTH, 0.9 + 2.25 * len(tails)
    fig, grid = plt.subplots(len(tails), len(counts), figsize=size, sharex=True, sharey=True, squeeze=False)
    shifts = np.linspace(-0.17, 0.17, len(shares)) if len(shares) > 1 else [0.0]
    looks: list[dict[str, Any]] = [
        {"marker": "osD^v"[i % 5], "markerfacecolor": None if i % 2 == 0 else "white"}
        for i in range(len(shares))
    ]
    for (tail, count), part in table.groupby(["tails", "countries"]):
        ax = grid[list(tails).index(tail), list(counts).index(count)]
        for method, share, value, mcse in part[["method", "sampling_share", "value", "mcse"]].to_numpy():
            i, color = shares.index(share), COLORS[method.partition(",")[0]]
            height, value = methods.index(method) + shifts[i], max(value, 0.01) if rates else value
            ax.plot([value - 2 * mcse, value + 2 * mcse], [height] * 2, color=color, linewidth=1.2)
            ax.plot(value, height, color=color, linestyle="", gid=f"{method} {share}", **looks[i])
        for row in range(0, len(methods), 2):
            ax.axhspan(row - 0.5, row + 0.5, color=BAND, alpha=0.45, linewidth=0, zorder=0)
        ax.axvline(target, color=INK, linewidth=0.8, zorder=1)
        ax.set_title(f"{count} countries, {'heavy tails' if tail == 'heavy' else 'normal slopes'}", size=9.5)
        ax.tick_params(axis="y", length=0)
    ax = grid[0, 0]
    ax.set_yticks(range(len(methods)), methods)
    ax.set_ylim(len(methods) - 0.5, -0.5)
    if rates:
        ax.set(xscale="log", xlim=(0.009 if table["value"].min() < 0.025 else 0.018, 1))
        ax.set_xticks([0.02, 0.05, 0.1, 0.2, 0.5], ["2", "5", "10", "20", "50"])
        ax.xaxis.set_minor_locator(NullLocator())
    keys = [
        Line2D([], [], color=INK, linestyle="", label=f"sampling share {share:g}", **look)
        for share, look in zip(shares, looks, strict=True)
    ]
    fig.legend(handles=keys, loc="outside upper right", ncols=len(keys))
    fig.supxlabel(label, size="medium")
    return fig
