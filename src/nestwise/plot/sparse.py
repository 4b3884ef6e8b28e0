"""Figures on small groups: a measure against the group size, and what such data and estimates look like."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from nestwise.plot.theme import BAND, BLUE, COLORS, GREY, INK, VERMILION, plain, themed

_LINES = (("-", "o"), ("--", "s"), (":", "^"))


@themed
def by_group_size(
    table: pd.DataFrame,
    label: str,
    *,
    column: str = "term",
    row: str | None = "outcome",
    style: str = "design",
    reference: float | None = 0.0,
    band: tuple[float, float] | None = None,
    fig: Figure | None = None,
) -> Figure:
    """Draw a fraction against the group size, with bars of two Monte Carlo errors either side.

    Parameters
    ----------
    table : DataFrame
        One measure of a study's summary: group_size, method, value, mcse and the columns named below.
    label
        Of the vertical axis.
    column, row, style
        The columns that give the panels, and the line styles. Colours show the method.
    reference, band
        A level to mark, and a range to shade.
    """
    table = table.assign(_row=table[row] if row else "")
    rows, columns, methods, styles = (list(table[key].unique()) for key in ("_row", column, "method", style))
    fig = fig or plt.figure(figsize=(7.5, 1.1 + 2.0 * len(rows)))
    axes = fig.subplots(len(rows), len(columns), sharex=True, sharey="row", squeeze=False)
    for (down, across, method, kind), line in table.groupby(["_row", column, "method", style], sort=False):
        dashes, marker = _LINES[styles.index(kind) % len(_LINES)]
        place = methods.index(method) * len(styles) + styles.index(kind)  # side by side, so that none hides
        axes[rows.index(down), columns.index(across)].errorbar(
            line["group_size"] * 1.05 ** (place - (len(methods) * len(styles) - 1) / 2),
            line["value"],
            2 * line["mcse"],
            color=COLORS.get(method, INK),
            linestyle=dashes,
            marker=marker,
            markerfacecolor="white" if styles.index(kind) else None,
            markersize=4,
            linewidth=1.3,
            elinewidth=0.7,
        )

    sizes = sorted(table["group_size"].unique())
    for ax in axes.flat:
        if band:
            ax.axhspan(*band, color=BAND, linewidth=0, zorder=0)
        if reference is not None:
            ax.axhline(reference, color=GREY, linewidth=0.8, zorder=1)
        ax.set_xscale("log")
        ax.set_xticks(sizes, map(str, sizes))
        ax.xaxis.set_minor_locator(NullLocator())
        ax.yaxis.set_major_formatter(_percent)
    for ax, title in zip(axes[0], columns, strict=True):
        ax.set_title(plain(title))
    for ax, name in zip(axes[:, 0], rows, strict=True):
        ax.set_ylabel(f"{plain(name).capitalize()} {row}\n{label}" if row else label)
    fig.supxlabel("Rows drawn for each group", fontsize="medium")

    keys = []
    if len(methods) > 1:
        keys += [Line2D([], [], color=COLORS.get(method, INK), label=plain(method)) for method in methods]
    if len(styles) > 1:
        ink = GREY if len(methods) > 1 else COLORS.get(methods[0], INK)
        for i, kind in enumerate(styles):
            dashes, marker = _LINES[i % len(_LINES)]
            face = "white" if i else ink
            keys.append(Line2D([], [], color=ink, ls=dashes, marker=marker, mfc=face, label=plain(kind)))
    if keys:
        fig.legend(handles=keys, loc="outside upper center", ncols=len(keys), handlelength=2.8)
    return fig


@themed
def own_lines(samples: Mapping[str, pd.DataFrame], n_groups: int = 7, fig: Figure | None = None) -> Figure:
    """Draw the first groups of each sample (columns g, x and y), each with its own least-squares line."""
    fig = fig or plt.figure(figsize=(7.5, 3.0))
    axes = fig.subplots(1, len(samples), sharex=True, sharey=True, squeeze=False)[0]
    for ax, (title, sample) in zip(axes, samples.items(), strict=True):
        shown = sample[sample["g"].isin(sample["g"].unique()[:n_groups])]
        for _, group in shown.groupby("g"):
            points = ax.plot(group["x"], group["y"], "o", markersize=3.5)[0]
            if group["x"].nunique() > 1:
                slope = np.polyfit(group["x"], group["y"], 1)[0]
                ax.axline(
                    (group["x"].mean(), group["y"].mean()),
                    slope=slope,
                    color=points.get_color(),
                    linewidth=1,
                    alpha=0.8,
                )
        ax.set(title=plain(title), xlabel="x")
    axes[0].set_ylabel("y")
    return fig


@themed
def variance_estimates(estimates: pd.Series, truth: float, label: str, ax: Axes | None = None) -> Axes:
    """Draw the distribution of a variance's estimates, with its mean, its median and the truth.

    Estimates of exactly zero get a bar of their own, and so do those past ten times the truth.
    """
    ax = ax or plt.figure(figsize=(7.5, 3.0)).subplots()
    values, top = estimates.dropna().to_numpy(), 10 * truth
    counts, edges = np.histogram(values[values > 0], bins=30, range=(0, top))
    width, share = edges[1], 1 / max(len(values), 1)
    ax.bar(edges[:-1], counts * share, width, align="edge", color=BLUE, alpha=0.45, edgecolor="white")
    for position, outside, name in ((-width, values <= 0, "zero"), (top + width, values > top, "higher")):
        ax.bar_label(ax.bar(position, outside.sum() * share, width, color=BLUE), [name], padding=2)
    marks = [("truth", truth, INK, "-")]
    if len(values):
        marks += [("median", np.median(values), BLUE, ":"), ("mean", values.mean(), VERMILION, "--")]
    for name, value, color, dashes in marks:
        ax.axvline(min(value, top + width), color=color, linestyle=dashes, label=f"{name} {value:.2f}")
    ax.set(xlabel=label, ylabel="Share of samples")
    ax.margins(y=0.1)
    ax.yaxis.set_major_formatter(_percent)
    ax.legend()
    return ax


def _percent(value: float, position: float) -> str:
    return f"{round(100 * value, 6):g}%".replace("-", "−")
