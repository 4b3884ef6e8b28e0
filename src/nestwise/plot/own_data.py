"""Figures for one data set: its group sizes, rival fits and predicted effects."""

import math
import textwrap
from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nestwise.design.build import ModelFrame
from nestwise.design.holes import complete_part
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.mixed_fit import MixedFit
from nestwise.models.results import Fit
from nestwise.plot.marks import WIDTH
from nestwise.plot.theme import BLUE, COLORS, GREY, plain, themed
from nestwise.tables.names import Names

MOST_TERMS = 12  # in one figure
_MOST_POINTS = 5000


@themed
def group_sizes(design: ModelFrame) -> Figure:
    """Draw a histogram of the groups' sizes for each level of a fit's `design`."""
    fig, axes = _panels(len(design.levels), height=2.3)
    names = Names(design)
    for ax, level in zip(axes, design.levels, strict=True):
        step = math.ceil(level.sizes.max() / 50)
        ax.hist(level.sizes, np.arange(0.5, level.sizes.max() + step, step).tolist(), color=BLUE, rwidth=0.9)
        groups = names.units(level.name)
        ax.set_xlabel(wrapped(f"Number of {names.units()} in each of the {groups}", 45))
        ax.set_ylabel(wrapped(names.heading(groups) if groups == names.level(level.name) else "Groups"))
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    return fig


@themed
def rival_intervals(fits: Mapping[str, Fit]) -> Figure:
    """Draw the estimates and 95% intervals of several named fits, in a panel for each of the first slopes."""
    tables = {name: fit.tidy() for name, fit in fits.items()}
    first = next(iter(fits.values()))
    terms, spell = first_slopes(first.params.index), Names.of(first).term
    fig, axes = _panels(len(terms), height=0.9 + 0.27 * len(fits), sharey=True)
    for ax, term in zip(axes, terms, strict=True):
        for row, (name, table) in enumerate(tables.items()):
            low, value, high = table.loc[term, ["lower", "estimate", "upper"]]
            ax.plot([low, value, high], [row] * 3, "o-", markevery=[1], color=COLORS.get(name), gid=name)
        low, high = ax.get_xlim()
        if low < 0 < high:
            ax.axvline(0, color=GREY, linewidth=0.8, zorder=1)
        ax.set_yticks(range(len(fits)), map(plain, fits))
        ax.set(title=wrapped(spell(term)), ylim=(len(fits) - 0.5, -0.5))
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
    names = Names(design)
    for k, (ax, name) in enumerate(zip(axes, [None, *(level.name for level in levels)], strict=True)):
        step = math.ceil(len(firsts[k]) / _MOST_POINTS)
        points = (means[k] - means[k + 1]).iloc[firsts[k][::step]]
        crowd = np.clip(300 / len(points), 0.12, 0.7)
        ax.scatter(points["x"], points["y"], s=4 + 16 * crowd, color=GREY, alpha=crowd, linewidth=0)
        ends = np.array([points["x"].min(), points["x"].max()])
        for style, (method, each) in zip(["-", "--"] * len(fits), fits.items(), strict=False):
            label = f"{term}[L{k + 1}]"  # of several equations, the last is the outcome's
            slope = each.params.get(label, each.params.get(f"{design.formula.outcome} ~ {label}", np.nan))
            ax.plot(ends, slope * ends, style, color=COLORS.get(method), label=plain(method))
        ax.set(title=wrapped(f"Between {names.units(name)} (L{k + 1})"), xlabel=wrapped(names.term(term)))
    axes[0].set_ylabel(wrapped(names.heading(names.variable(design.formula.outcome))))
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
    names = Names.of(fit)
    for ax, (level, name) in zip(axes, pairs, strict=True):
        values = effects[level][name].to_numpy()
        ranks = np.arange(0, len(values), math.ceil(len(values) / _MOST_POINTS))
        order = np.argsort(values, kind="stable")[ranks]
        margin = 1.96 * errors[level][name].to_numpy()[order]
        ax.vlines(ranks + 1, values[order] - margin, values[order] + margin, color=BLUE, alpha=0.3, lw=0.8)
        ax.plot(ranks + 1, values[order], "o", color=BLUE, markersize=2.5)
        ax.axhline(0, color=GREY, linewidth=0.8)
        ax.set(title=wrapped(names.term(name)), xlabel=wrapped(f"Rank among the {names.units(level)}"))
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes[0].set_ylabel("Departure from the average")
    return fig


def _panels(count: int, height: float, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    fig, grid = plt.subplots(rows, columns, figsize=(WIDTH, rows * height), sharey=sharey, squeeze=False)
    for ax in grid.flat[count:]:
        ax.remove()
    return fig, list(grid.flat[:count])


def first_slopes(terms: pd.Index) -> list[str]:
    """Return the terms that a figure has room for. The intercept is among them only if it is alone."""
    return ([term for term in terms if term != "Intercept"] or list(terms))[:MOST_TERMS]


def wrapped(text: str, width: int = 26) -> str:
    """Return a user's text as a label of at most three lines."""
    return plain(textwrap.fill(text, width, max_lines=3, placeholder="…"))
