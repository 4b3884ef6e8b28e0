"""Figures for one data set: its group sizes, rival fits, predicted effects, and a check by simulation."""

import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nestwise.design.build import ModelFrame
from nestwise.design.holes import complete_part
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.mixed_fit import MixedFit
from nestwise.models.results import Fit
from nestwise.plot.marks import WIDTH
from nestwise.plot.theme import BAND, BLUE, COLORS, GREY, INK, plain, themed
from nestwise.tables.names import Names

MOST_TERMS = 12  # in one figure
_MOST_POINTS = 5000


@themed
def group_sizes(design: ModelFrame) -> Figure:
    """Draw a histogram of the groups' sizes for each level of a fit's `design`."""
    fig, axes = _panels(len(design.levels), height=2.3)
    for ax, level in zip(axes, design.levels, strict=True):
        step = -(-level.sizes.max() // 50)
        ax.hist(level.sizes, np.arange(0.5, level.sizes.max() + step, step).tolist(), color=BLUE, rwidth=0.9)
        ax.set(xlabel=_label(f"Rows in a group of {level.name}", 45), ylabel="Groups")
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    return fig


@themed
def rival_intervals(fits: Mapping[str, Fit]) -> Figure:
    """Draw the estimates and 95% intervals of several named fits, in a panel for each of the first slopes."""
    tables = {name: fit.tidy() for name, fit in fits.items()}
    terms, spell = _slopes(next(iter(tables.values())).index), Names.of(next(iter(fits.values()))).term
    fig, axes = _panels(len(terms), height=0.9 + 0.27 * len(fits), sharey=True)
    for ax, term in zip(axes, terms, strict=True):
        for row, (name, table) in enumerate(tables.items()):
            low, value, high = table.loc[term, ["lower", "estimate", "upper"]]
            ax.plot([low, value, high], [row] * 3, "o-", markevery=[1], color=COLORS.get(name), gid=name)
        low, high = ax.get_xlim()
        if low < 0 < high:
            ax.axvline(0, color=GREY, linewidth=0.8, zorder=1)
        ax.set_yticks(range(len(fits)), map(plain, fits))
        ax.set(title=_label(spell(term)), ylim=(len(fits) - 0.5, -0.5))
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.tick_params(axis="y", length=0)
    return fig


@themed
def level_scatter(fits: Mapping[str, ContextualFit], term: str | None = None) -> Figure:
    """Draw the outcome against a split term (by default the first) at each level, with each fit's slope.

    A point is a unit's mean less that of the unit above it. The other terms are not held fixed in the points.
    """
    fit = next(iter(fits.values()))
    design, term = fit.design, term or fit.split[0]
    design = design if design.seen is None else complete_part(design)
    rows = pd.DataFrame({"x": design.fixed.values[:, design.fixed.names.index(term)], "y": design.outcome()})
    levels = design.levels[::-1]
    means = [rows, *(rows.groupby(level.codes).transform("mean") for level in levels), rows.mean()]
    firsts = [np.arange(len(rows)), *(level.starts[:-1] for level in levels)]
    fig, axes = _panels(len(firsts), height=2.9)
    for k, (ax, name) in enumerate(zip(axes, ["rows", *(level.name for level in levels)], strict=True)):
        points = (means[k] - means[k + 1]).iloc[firsts[k][:: -(-len(firsts[k]) // _MOST_POINTS)]]
        crowd = np.clip(300 / len(points), 0.12, 0.7)
        ax.scatter(points["x"], points["y"], s=4 + 16 * crowd, color=GREY, alpha=crowd, linewidth=0)
        ends = np.array([points["x"].min(), points["x"].max()])
        for style, (method, each) in zip(["-", "--"] * len(fits), fits.items(), strict=False):
            slope = each.params.get(f"{term}[L{k + 1}]", np.nan)
            ax.plot(ends, slope * ends, style, color=COLORS.get(method), label=plain(method))
        ax.set(title=_label(f"L{k + 1}: {name}"), xlabel=_label(term))
    axes[0].set_ylabel(_label(design.formula.outcome))
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=len(fits))
    return fig


@themed
def ranked_effects(fit: MixedFit) -> Figure:
    """Draw each group's predicted effect in rank order, in a panel for each random effect.

    The effects have bars of 1.96 conditional standard deviations to each side.
    """
    effects, errors = fit.random_effects, fit.random_effects_se
    pairs = [(level, name) for level, table in effects.items() for name in table][:MOST_TERMS]
    fig, axes = _panels(len(pairs), height=2.7)
    for ax, (level, name) in zip(axes, pairs, strict=True):
        values = effects[level][name].to_numpy()
        ranks = np.arange(0, len(values), -(-len(values) // _MOST_POINTS))
        order = np.argsort(values, kind="stable")[ranks]
        margin = 1.96 * errors[level][name].to_numpy()[order]
        ax.vlines(ranks + 1, values[order] - margin, values[order] + margin, color=BLUE, alpha=0.3, lw=0.8)
        ax.plot(ranks + 1, values[order], "o", color=BLUE, markersize=2.5)
        ax.axhline(0, color=GREY, linewidth=0.8)
        ax.set(title=_label(name), xlabel=_label(f"Groups of {level}, ranked"))
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes[0].set_ylabel("Departure from the average")
    return fig


@themed
def bias_and_coverage(table: pd.DataFrame, spell: Callable[[str], str] = str) -> Figure:
    """Draw the bias and coverage in the ``table`` of a check. Bars reach two Monte Carlo errors to each side.

    Bias is in standard deviations of the estimate, so that all terms share one axis. `spell` names a term.
    """
    table = table.dropna(subset="coverage")
    terms, methods = _slopes(table.index.unique("term")), table.index.unique("method")
    size = WIDTH, 1.2 + len(terms) * (0.16 + 0.12 * len(methods))
    fig, (left, right) = plt.subplots(1, 2, figsize=size, sharey=True)
    keys = []
    for i, method in enumerate(methods):
        rows = table.xs(method, level="method").reindex(terms)
        heights = np.arange(len(terms)) + 0.7 * ((i + 0.5) / len(methods) - 0.5)
        spread = rows["bias_mcse"] * np.sqrt(rows["n_used"])
        look: dict[str, Any] = {"color": COLORS.get(method), "marker": "osD^v"[i % 5], "linestyle": ""}
        left.errorbar(rows["bias"] / spread, heights, xerr=2 * rows["bias_mcse"] / spread, **look)
        right.errorbar(rows["coverage"], heights, xerr=2 * rows["coverage_mcse"], **look)
        keys.append(Line2D([], [], label=method, **look))
    reach = max(0.5, *np.abs(left.get_xlim()))
    left.set(xlabel="Bias, in SDs of the estimate", xlim=(-reach, reach), ylim=(len(terms) - 0.5, -0.5))
    left.set_yticks(range(len(terms)), (_label(spell(term)) for term in terms))
    right.axvspan(0.91, 0.98, color=BAND, linewidth=0, zorder=0)
    right.set(xlabel="Coverage of 95% intervals", xlim=(min(0.8, right.get_xlim()[0]), 1.008))
    right.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    right.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    for ax, target in ((left, 0), (right, 0.95)):
        ax.axvline(target, color=INK, linewidth=0.8, zorder=1)
        ax.tick_params(axis="y", length=0)
        for edge in np.arange(1, len(terms)) - 0.5:
            ax.axhline(edge, color=BAND, linewidth=0.8, zorder=0)
    fig.legend(handles=keys, loc="outside upper right", ncols=len(keys))
    return fig


def _panels(count: int, height: float, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    fig, grid = plt.subplots(rows, columns, figsize=(WIDTH, rows * height), sharey=sharey, squeeze=False)
    for ax in grid.flat[count:]:
        ax.remove()
    return fig, list(grid.flat[:count])


def _slopes(terms: pd.Index) -> list[str]:
    return ([term for term in terms if term != "Intercept"] or list(terms))[:MOST_TERMS]


def _label(text: str, width: int = 26) -> str:
    return plain(textwrap.fill(text, width, max_lines=3, placeholder="…"))
