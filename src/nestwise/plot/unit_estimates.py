"""The units' coefficients by themselves: a dot chart, and their normal quantile plot."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from scipy import special

from nestwise.design.macro import Subset, labels
from nestwise.errors import DataError, UsageError
from nestwise.inference.coefficients import inference
from nestwise.models.first_step import FirstStep
from nestwise.plot.marks import Style, axes, label_points, styled
from nestwise.plot.theme import BLUE, GREY, plain, themed
from nestwise.plot.units import Names, choose_units, unit_rows


@themed
def dot(
    first: FirstStep,
    term: str,
    by: Names = None,
    *,
    macro: pd.DataFrame | None = None,
    subset: Subset = None,
    alpha: float = 0.05,
    names: bool = True,
    points: Style = True,
    intervals: Style = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each unit's coefficient with its z interval, or a statistic, the largest on top.

    Parameters
    ----------
    first : FirstStep
    term : str
        A coefficient or statistic. ``"x ~ bloc + gdp"`` is short for ``"x", by=["bloc", "gdp"]``.
    by : str or list of str, optional
        Macro variables to sort by first. They come from the data, or from the table `macro`.
    subset : str, list or function, optional
        The units to show, as in `nw.edv`.
    names : bool
        Whether to name the units. Without names the chart stays short, however many there are.
    points, intervals : dict or False
        Matplotlib's keywords for that part, or False to hide it.

    Examples
    --------
    >>> import nestwise as nw
    >>> first = nw.twostep("mAch ~ ses", nw.datasets.load("hsb82"), groups="school")
    >>> nw.plot.dot(first, "ses", by="sector", names=False).get_xlabel()
    'Coefficient of socio-economic status, with 95% interval'
    """
    units = choose_units(first, term, by, macro, subset)
    ax, heights = unit_rows(units, ax, names)
    small = len(heights) > 60
    title = units.title
    if units.column.startswith("_b_"):
        se = first.bse[units.term].reindex(units.table.index).to_numpy()
        ends = inference(pd.Series(units.values), se, np.inf, alpha)
        look = styled(intervals, LineCollection, color=BLUE, alpha=0.55, linewidth=0.7 if small else 1.4)
        ax.hlines(heights, ends["lower"], ends["upper"], gid="intervals", **look)
        title += f", with {100 * (1 - alpha):g}% interval" if intervals is not False else ""
        if ends["lower"].min() < 0 < ends["upper"].max():
            ax.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    look = styled(points, Line2D, color=BLUE, marker="o", linestyle="", markersize=2.5 if small else 5)
    ax.plot(units.values, heights, gid="points", **look)
    ax.set_xlabel(title)
    return ax


@themed
def qnorm(
    source: FirstStep | pd.Series,
    term: str | None = None,
    *,
    macro: pd.DataFrame | None = None,
    subset: Subset = None,
    n_labels: int = 4,
    points: Style = True,
    line: Style = True,
    names: Style = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot sorted coefficients against a normal distribution of their mean and SD, as Stata's ``qnorm`` does.

    `source` is a first step, with `term` naming a coefficient or statistic, or a Series by unit, such as
    predicted random effects or the residuals of step two. The `n_labels` units farthest from the line are
    named. See `dot` for the other arguments.

    Examples
    --------
    >>> import nestwise as nw
    >>> first = nw.twostep("mAch ~ ses", nw.datasets.load("hsb82"), groups="school")
    >>> nw.plot.qnorm(first, "ses").get_ylabel()
    'Coefficient of socio-economic status'
    """
    if isinstance(source, pd.Series):
        values = source.dropna().sort_values()
        y, unit_names, title = (
            values.to_numpy(dtype=float),
            labels(values.index),
            plain(values.name or "Value"),
        )
    elif term is None:
        raise UsageError("Name the coefficient to plot, as in qnorm(first, 'x'), or give a Series.")
    else:
        units = choose_units(source, term.partition("~")[0].strip(), None, macro, subset)
        y, unit_names, title = units.values, units.names, units.title
    if len(y) < 2:
        raise DataError("A quantile plot needs at least two values.")
    x = y.mean() + y.std(ddof=1) * special.ndtri(np.arange(1, len(y) + 1) / (len(y) + 1))
    ax = axes(ax, 4.0)
    ax.plot(x[[0, -1]], x[[0, -1]], gid="line", **styled(line, Line2D, color=GREY, linewidth=1.2))
    ax.plot(x, y, gid="points", **styled(points, Line2D, color=BLUE, marker="o", linestyle="", alpha=0.8))
    ax.margins(0.08)
    label_points(ax, x, y, unit_names, np.full(len(y), 2.5), np.argsort(-np.abs(y - x))[:n_labels], names)
    ax.set(xlabel="Expected under a normal distribution", ylabel=title)
    return ax
