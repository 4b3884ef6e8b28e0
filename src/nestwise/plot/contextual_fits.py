"""Figures that compare the approaches to contextual effects: slopes by level, and coverage by clusters."""

import textwrap
from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nestwise.models.contextual_fit import ContextualFit
from nestwise.plot.theme import BAND, COLORS, GREY, plain, themed
from nestwise.tables.names import Names


@themed
def level_slopes(fits: Mapping[str, ContextualFit], ax: Axes | None = None) -> Axes:
    """Draw the slopes of the split terms, with their 95% intervals, for several named contextual fits."""
    first = next(iter(fits.values()))
    terms = list(first.standardized.index)[::-1]
    ax = ax or plt.subplots(figsize=(7, 1.2 + 0.5 * len(terms)))[1]
    offsets = 0.22 * (np.arange(len(fits)) - (len(fits) - 1) / 2)
    for offset, (name, fit) in zip(offsets, fits.items(), strict=True):
        table = fit.tidy().reindex(terms)
        y, margin = np.arange(len(terms)) + offset, table["upper"] - table["estimate"]
        ax.errorbar(table["estimate"], y, xerr=margin, fmt="o", color=COLORS.get(name), label=plain(name))
    names = Names.of(first)
    ax.set_yticks(range(len(terms)), (plain(textwrap.fill(names.term(term), 30)) for term in terms))
    outcome = plain(names.variable(first.design.formula.outcome))
    ax.set(xlabel=f"Slope (outcome: {outcome})", ylim=(len(terms) - 0.5, -0.5))
    ax.grid(axis="x")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=len(fits))
    return ax


@themed
def coverage_by_clusters(results: pd.DataFrame) -> Figure:
    """Draw each condition's coverage by n3, with MLR's intervals beside the jackknife's."""
    rows = results[results["measure"] == "coverage"]
    clusters = sorted(rows["n3"].unique())
    fig, axes = plt.subplots(2, 2, figsize=(7.5, 5.6), sharex=True, sharey="row")
    for row, covariate in zip(axes, ("latent", "manifest"), strict=True):
        for ax, level in zip(row, (2, 3), strict=True):
            ax.axhspan(0.91, 0.98, color=BAND, lw=0)
            ax.axhline(0.95, color=GREY, lw=0.7)
            styles = {covariate: ("MLR", -0.17, "white"), f"{covariate} jackknife": ("jackknife", 0.17, None)}
            for method, (label, shift, face) in styles.items():
                part = rows[(rows["method"] == method) & (rows["level"] == level)]
                x = (
                    part["n3"].map(clusters.index)
                    + shift
                    + 0.2 * (part.groupby("n3").cumcount() % 5 / 4 - 0.5)
                )
                ax.plot(x, part["value"], "o", ms=4, color=COLORS[covariate], mfc=face, label=label)
            ax.set_title(f"{covariate.capitalize()}, level {level}")
            ax.set_xticks(range(len(clusters)), clusters)
        row[0].set_ylabel("Coverage of 95% intervals")
        row[1].legend(loc="lower right", ncols=2, columnspacing=0.5, handletextpad=0)
    fig.supxlabel("Clusters", size=9.5)
    return fig
