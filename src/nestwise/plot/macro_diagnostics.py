"""Diagnostics of step two: influence and curvature, with each unit drawn in the size of its weight."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.lines import Line2D

from nestwise.design.macro import labels
from nestwise.errors import UsageError
from nestwise.estimators.single_level.least_squares import linear_residuals
from nestwise.models.edv_fit import EdvFit
from nestwise.models.first_step import FirstStep
from nestwise.models.mk2nd import find_outcome
from nestwise.plot.marks import Style, axes, draw_lowess, label_points, styled
from nestwise.plot.theme import BLUE, INK, plain, themed
from nestwise.tables.names import Names

_ALL_NAMED = 40  # units; of more, only the most influential are named
_SOME_NAMED = 12


@themed
def avplot(
    fit: EdvFit | FirstStep,
    term: str | None = None,
    *,
    n_labels: int | None = None,
    points: Style = True,
    line: Style = True,
    names: Style = True,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw the added-variable plot of a macro variable. The line's slope is its coefficient in step two.

    Both axes are residuals from the weighted regression on the other macro variables and the constant.
    A marker's area is proportional to its unit's weight.

    Parameters
    ----------
    fit : EdvFit or FirstStep
    term : str, optional
        With a second step, the macro term to plot; by default the first. With a first step, the formula of
        step two, such as ``"x ~ gdp + urban"``; `options` then go to `FirstStep.edv`.
    n_labels : int, optional
        How many units to name, the most influential first. By default all of up to 40, or else 12.
    points, line, names : dict or False
        Matplotlib's keywords for that part, or False to hide it.

    Examples
    --------
    >>> import nestwise as nw
    >>> first = nw.twostep("mAch ~ ses", nw.datasets.load("hsb82"), groups="school")
    >>> nw.plot.avplot(first, "Intercept ~ meanses + sector").get_xlabel()
    'Mean status of the school, net of the other terms'
    """
    fit, term = _second_step(fit, term, options)
    if fit.design.formula.random:
        raise UsageError("An added-variable plot needs independent units. With a random term, use cprplot.")
    others, weights = fit.exog.drop(columns=term).to_numpy(), fit.weights.to_numpy()
    x, y = fit.exog[term].to_numpy(), fit.estimates.to_numpy()
    net = ""
    if others.size:
        x, y = (linear_residuals(others, values, weights)[1] for values in (x, y))
        net = ", centred" if list(fit.params.index) == ["Intercept", term] else ", net of the other terms"
    ax = _draw(axes(ax), fit, term, x, y, n_labels, points, line, names)
    spell = Names(fit.design)
    ax.set_xlabel(plain(spell.term(term)) + net)
    ax.set_ylabel(plain(textwrap.fill(f"Estimate of {spell.variable(fit.outcome)}{net}", 45)))
    return ax


@themed
def cprplot(
    fit: EdvFit | FirstStep,
    term: str | None = None,
    *,
    bandwidth: float = 0.8,
    n_labels: int | None = None,
    points: Style = True,
    line: Style = True,
    lowess: Style = True,
    names: Style = True,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw the component-plus-residual plot of a macro variable: residual + coefficient * variable.

    The straight line is the weighted fit. The LOWESS curve is unweighted, with the share `bandwidth` of the
    units in each window. See `avplot` for the other arguments.

    Examples
    --------
    >>> import nestwise as nw
    >>> first = nw.twostep("mAch ~ ses", nw.datasets.load("hsb82"), groups="school")
    >>> nw.plot.cprplot(first.edv("Intercept ~ sector + meanses"), "meanses").get_xlabel()
    'Mean status of the school'
    """
    fit, term = _second_step(fit, term, options)
    x = fit.exog[term].to_numpy()
    y = fit.resid.to_numpy() + fit.params[term] * x
    ax = axes(ax)
    draw_lowess(ax, x, y, bandwidth, lowess)
    _draw(ax, fit, term, x, y, n_labels, points, line, names)
    ax.set(xlabel=plain(Names(fit.design).term(term)), ylabel="Component plus residual")
    return ax


def _second_step(fit: EdvFit | FirstStep, term: str | None, options: dict[str, Any]) -> tuple[EdvFit, str]:
    if isinstance(fit, FirstStep) and term is not None and "~" in term:
        fit, term = fit.edv(term, **options), None
    elif not isinstance(fit, EdvFit):
        raise UsageError("This plot needs a second step, or a first step and a formula such as 'x ~ gdp'.")
    elif options:
        raise UsageError(f"{', '.join(options)} is no option of this plot: step two is already fitted.")
    terms = [name for name in fit.params.index if name != "Intercept"]
    if not terms:
        raise UsageError("Step two has no macro variable to plot against. nw.plot.dot shows the estimates.")
    return fit, terms[0] if term is None else find_outcome(term, terms, [], "a macro term")[0]


def _draw(
    ax: Axes,
    fit: EdvFit,
    term: str,
    x: np.ndarray,
    y: np.ndarray,
    n_labels: int | None,
    points: Style,
    line: Style,
    names: Style,
) -> Axes:
    weights, slope = fit.weights.to_numpy(), fit.params[term]
    area = weights * min(min(110, 5000 / len(x)) / weights.mean(), 500 / weights.max())
    look = styled(points, PathCollection, facecolor=f"{BLUE}30", edgecolor=BLUE, linewidth=0.9)
    ax.scatter(x, y, s=area, gid="points", **look)
    span = np.array([x.min(), x.max()])
    look = styled(line, Line2D, color=INK, linewidth=1.3, label=f"Step two: slope {slope:.3g}")
    ax.plot(span, slope * span, gid="line", **look)
    ax.margins(0.08)
    if shown := [artist for artist in ax.get_lines() if artist.get_visible()]:
        ax.legend(handles=shown, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    leverage = np.minimum(fit.leverage.to_numpy(), 1 - 1e-9)
    cook = weights * fit.resid.to_numpy() ** 2 * leverage / (1 - leverage) ** 2
    if n_labels is None:
        n_labels = len(x) if len(x) <= _ALL_NAMED else _SOME_NAMED
    label_points(
        ax, x, y, labels(fit.estimates.index), np.sqrt(area) / 2, np.argsort(-cook)[:n_labels], names
    )
    return ax
