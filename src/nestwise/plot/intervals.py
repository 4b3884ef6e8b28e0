"""The coverage of each model's intervals on each hard design."""

import math
import textwrap

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from nestwise.plot.theme import BAND, BLUE, GREY, VERMILION, plain, themed

_LONGEST = 46  # characters in a line of a design's name
_MARKS = {"default": ("Our default", BLUE, "o", -0.16), "usual": ("The usual method", VERMILION, "s", 0.16)}


@themed
def coverage_by_design(table: pd.DataFrame, band: tuple[float, float], columns: int = 3) -> Figure:
    """Draw a panel for each model and term of `table`, with bars of three Monte Carlo errors."""
    panels = list(table.groupby(["model", "term"], sort=False))
    designs = list(table["design"].unique())
    rows = math.ceil(len(panels) / columns)
    row_height = 0.36 if max(map(len, designs)) > _LONGEST else 0.2
    size = (7.5, max(2.6, 0.5 + rows * (0.7 + row_height * len(designs))))
    figure, axes = plt.subplots(rows, columns, sharex=True, sharey=True, figsize=size, squeeze=False)
    for ax, ((model, term), cells) in zip(axes.flat, panels, strict=False):
        ax.axvspan(*band, color=BAND, linewidth=0)
        ax.axvline(0.95, color=GREY, linewidth=0.8)
        for method, own in cells.groupby("method", sort=False):
            label, color, marker, shift = _MARKS[str(method)]
            height = own["design"].map(designs.index) + shift
            ax.errorbar(
                own["coverage"], height, xerr=3 * own["mcse"], fmt=marker, color=color, label=label, lw=0.9
            )
        ax.set_title(plain(f"{model}\n{term}".strip()), fontsize=9)
        ax.tick_params(labelbottom=True)
    for ax in axes.flat[len(panels) :]:
        ax.set_visible(False)
    first = axes[0, 0]
    first.set_yticks(range(len(designs)), [textwrap.fill(design, _LONGEST) for design in designs])
    first.set(ylim=(len(designs) - 0.5, -0.5), xlim=(min(table["coverage"].min() - 0.03, 0.85), 1.01))
    first.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(*first.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.supxlabel("Coverage of the 95% interval", fontsize="medium")
    return figure
