"""Diagnostics of a linear first step, row by row: curvature and influence inside each unit."""

import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import cbook
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from nestwise.design.columns import find_column
from nestwise.design.macro import Subset, labels
from nestwise.errors import UsageError
from nestwise.estimators.single_level.least_squares import linear_residuals
from nestwise.models.first_step import FirstStep
from nestwise.plot.marks import Style, draw_lowess, label_points, padded, panels, styled
from nestwise.plot.theme import BLUE, GREY, INK, plain, themed
from nestwise.plot.units import Names, Units, choose_units, short, unit_rows

_FAR: dict[str, Any] = {"color": INK, "alpha": 1, "markersize": 3.5, "zorder": 3, "gid": "far"}


@themed
def microcpr(
    first: FirstStep,
    term: str,
    by: Names = None,
    *,
    macro: pd.DataFrame | None = None,
    subset: Subset = None,
    bandwidth: float = 0.8,
    share: bool = True,
    ncols: int | None = None,
    points: Style = True,
    line: Style = True,
    lowess: Style = True,
    background: Style = True,
    fig: Figure | SubFigure | None = None,
) -> Figure | SubFigure:
    """Draw a component-plus-residual plot for each unit, in the order of `by` and then of the coefficient.

    Each panel has the unit's own line, a LOWESS curve, and in the background the line of one regression on
    all rows. Where the curve leaves the line among many points, the effect is not linear. Rows more than five
    standard deviations from their unit's mean of the predictor are drawn darker.

    Parameters
    ----------
    share : bool
        Whether all panels have the same scales.
    points, line, lowess, background : dict or False
        Matplotlib's keywords for that part, or False to hide it.

    See `dot` and `cprplot` for the other arguments.

    Examples
    --------
    >>> import nestwise as nw
    >>> first = nw.twostep("mAch ~ ses", nw.datasets.load("hsb82"), groups="school")
    >>> [ax.get_title() for ax in nw.plot.microcpr(first, "ses", subset=[1288, 1224]).axes]
    ['1224 (2.51)', '1288 (3.26)']
    """
    units = choose_units(first, term, by, macro, subset)
    if units.term == "Intercept":
        raise UsageError("microcpr plots against a predictor. Name a slope, not the intercept.")
    y = _by_unit(first, units, first.partial_residuals(units.term).to_numpy())
    design, column = first.design, first.design.fixed.names.index(units.term)
    x = _by_unit(first, units, design.unsort(design.fixed.values[:, column]).to_numpy())
    pooled = linear_residuals(design.fixed.values, design.outcome(), design.weights)[0][column]

    count = len(x)
    ncols = min(8, max(3, round(math.sqrt(count)))) if ncols is None else ncols
    drawn = panels(count, ncols, min(2.2, 6.0 / max(ncols, 1) + (0 if share else 0.15)), fig, share)
    size = float(np.clip(44 / ncols, 6, 9))
    scales = {"xlim": padded(np.concatenate(x)), "ylim": padded(np.concatenate(y))} if share else {}
    shown = units.by if units.by.size else pd.DataFrame(units.values)
    for j, (ax, name, slope) in enumerate(zip(drawn, units.names, units.values, strict=True)):
        look = styled(
            points,
            Line2D,
            color=GREY,
            marker="o",
            linestyle="",
            markeredgewidth=0,
            rasterized=True,
            markersize=2.0,
            alpha=0.35 if len(x[j]) > 150 else 0.7,
        )
        ax.plot(x[j], y[j], gid="points", **look)
        far = np.abs(x[j] - x[j].mean()) > 5 * x[j].std()  # a lone faint dot would be overlooked
        ax.plot(x[j][far], y[j][far], **look | _FAR)
        span = np.array([x[j].min(), x[j].max()])
        look = styled(background, Line2D, color=INK, linewidth=0.9, linestyle=":", label="All units pooled")
        ax.plot(span, pooled * span, gid="background", **look)
        ax.plot(
            span,
            slope * span,
            gid="line",
            **styled(line, Line2D, color=BLUE, linewidth=1.2, label="This unit"),
        )
        draw_lowess(ax, x[j], y[j], bandwidth, {"linewidth": 1.2} if lowess is True else lowess)
        ax.set(**scales)
        values = ", ".join(map(short, shown.iloc[j]))
        title = textwrap.fill(f"{name} ({values})", max(int(720 / (ncols * size)), 8))
        ax.set_title(plain(title), size=size, pad=2, y=1)
        ax.tick_params(labelsize=size - 1, length=2, pad=1.5)
        ax.xaxis.set_major_locator(MaxNLocator(3))
        ax.yaxis.set_major_locator(MaxNLocator(3))
    figure = drawn[0].figure
    handles = {a.get_label(): a for ax in drawn for a in ax.get_lines()[2:] if a.get_visible()}
    figure.legend(handles=list(handles.values()), loc="outside upper right", ncols=3)
    ordering = ", ".join(map(str, units.by)) or "the coefficient"
    figure.supxlabel(plain(f"{units.words} (in brackets: {ordering})"), size="medium")
    figure.supylabel("Component plus residual", size="medium")
    return figure


@themed
def microdfb(
    first: FirstStep,
    term: str,
    by: Names = None,
    *,
    label: str | None = None,
    n_labels: int = 3,
    macro: pd.DataFrame | None = None,
    subset: Subset = None,
    names: bool = True,
    boxes: Style = True,
    points: Style = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a box plot of the rows' DFBETAs in each unit. As in Stata, they ignore sampling weights.

    Parameters
    ----------
    label : str, optional
        The column that names a row. By default the data's index does.
    n_labels : int
        How many outliers to name, the largest first. Outliers lie over 1.5 box lengths beyond their box.
    boxes, points : dict or False
        Matplotlib's keywords for that part, or False to hide it.

    See `dot` for the other arguments.

    Examples
    --------
    >>> import nestwise as nw
    >>> first = nw.twostep("mAch ~ ses", nw.datasets.load("hsb82"), groups="school")
    >>> nw.plot.microdfb(first, "ses", subset="meanses > 0.6").get_xlabel()
    'DFBETA of socio-economic status'
    """
    units = choose_units(first, term, by, macro, subset, by_value=False)
    values = _by_unit(first, units, first.dfbetas(units.term).to_numpy())
    positions = _by_unit(first, units, np.sort(first.design.rows))
    row_names = first.data.index if label is None else pd.Index(find_column(first.data, label))
    ax, heights = unit_rows(units, ax, names)
    box = pd.DataFrame([cbook.boxplot_stats(part[np.isfinite(part)])[0] for part in values])
    small = len(heights) > 60
    look = styled(boxes, LineCollection, color=BLUE, linewidth=3.0 if small else 7.0)
    thin: dict[str, Any] = look | {"linewidth": 0.8}
    ax.hlines(heights, box["whislo"], box["whishi"], gid="whiskers", **thin)
    ax.hlines(heights, box["q1"], box["q3"], gid="boxes", **look)
    ax.vlines(box["med"], heights - 0.36, heights + 0.36, gid="medians", **thin)

    unit = np.repeat(np.arange(len(values)), [len(part) for part in values])
    x = np.concatenate(values)
    beyond = (x < box["whislo"].to_numpy()[unit]) | (x > box["whishi"].to_numpy()[unit])
    x, y, rows = x[beyond], heights[unit[beyond]], np.concatenate(positions)[beyond]
    look = styled(
        points,
        Line2D,
        color=GREY,
        marker="o",
        linestyle="",
        markerfacecolor="none",
        zorder=1,
        markeredgewidth=0.6,
        markersize=2.2 if small else 3.5,
        rasterized=True,
    )
    ax.plot(x, y, gid="points", **look)
    ax.margins(x=0.08)
    top = np.argsort(-np.abs(x))[:200]  # those that a label might cover
    texts = [f"{label or 'row'} {name}" for name in labels(row_names[rows[top]])]
    radius, chosen = np.full(len(top), 2.0), np.arange(len(top))[:n_labels]
    label_points(ax, x[top], y[top], texts, radius, chosen, {"color": INK, "fontsize": 8})
    ax.set_xlabel(plain(f"DFBETA of {units.words}") + (", without weights" if first.weights else ""))
    return ax


def _by_unit(first: FirstStep, units: Units, values: np.ndarray) -> list[np.ndarray]:
    """Split one value for each fitted row, given in the data's order, among the units shown."""
    ranks = np.argsort(np.argsort(first.design.rows))
    parts = np.split(values[ranks], first.design.levels[0].starts[1:-1])
    return [parts[j] for j in first.params.index.get_indexer(units.table.index)]
