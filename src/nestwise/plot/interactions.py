"""What a model predicts along one predictor, and how that slope depends on another."""

import textwrap

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nestwise import limits
from nestwise.analysis.averages import fitted_frame
from nestwise.analysis.margins import categories, observed_range
from nestwise.errors import UsageError
from nestwise.models.results import Fit
from nestwise.plot.marks import WIDTH
from nestwise.plot.theme import BAND, GREY, INK, plain, themed
from nestwise.tables.names import Names

_POINTS = 21  # along a curve
_LINES = ("-", "--", "-.", ":")


@themed
def interaction(fit: Fit, name: str, by: str, *, at: list | None = None, alpha: float = 0.05) -> Figure:
    """Draw the simple slopes of the predictor `name`, and how its slope changes with the moderator `by`.

    The left panel has `Fit.margins` at the moderator's values `at`: by default its categories, or its mean
    and one standard deviation to each side. The right one has `Fit.slopes`, and shades the Johnson-Neyman
    region, where the interval excludes zero. Both are on the outcome's scale, with pointwise intervals.
    """
    own, groups, frame = categories(fit, name), categories(fit, by), fit.design.frame
    if name == by:
        raise UsageError(f"by must name another predictor than {name!r}.")
    if at is not None:
        values = np.atleast_1d(at).tolist()
    elif groups is None:
        values = _usual_values(fit, by)
    else:
        values = groups
    limits.within(f"values of {by!r} to draw", len(values), limits.LINES, "Choose some with at=.")
    limits.within(f"categories of {name!r} to draw", len(own or ()), limits.LINES, "See fit.slopes.")
    fig, (left, right) = plt.subplots(1, 2, figsize=(WIDTH, 3.6))
    for j, value in enumerate(values):
        table = fit.margins({name: own or _span(fit, name), by: value}, alpha).droplevel(by)
        label = _number(value, frame[by]) if groups is None else plain(value)
        _draw(left, table, own is not None, j, len(values), label)
    names = Names.of(fit)
    moderator = plain(names.heading(names.variable(by)))
    left.legend(title=moderator, fontsize=8, title_fontsize=8)
    _name_axes(left, fit, name)
    left.set_title("Simple slopes")

    table = fit.slopes(name, {by: _span(fit, by) if groups is None else values}, alpha)
    curves = [(None, table)] if table.index.nlevels == 1 else list(table.groupby(level=0, sort=False))
    for j, (term, rows) in enumerate(curves):
        rows = rows.set_axis(rows.index.get_level_values(by))
        _draw(right, rows, groups is not None, j, len(curves), plain(term) if len(curves) > 1 else None)
    right.axhline(0, color=GREY, linewidth=0.8)
    what = (
        f"Slope of {names.variable(name)}"
        if own is None
        else f"{own[1] if len(own) == 2 else 'Each'} less {own[0]}"
    )
    right.set(xlabel=moderator, ylabel=plain(what), title=f"With its {100 * (1 - alpha):g}% interval")
    if len(curves) > 1:
        right.legend(fontsize=8)
    elif groups is None:
        _shade(right, fit.johnson_neyman(name, by, alpha), frame[by])
    return fig


@themed
def predictions(fit: Fit, name: str, alpha: float = 0.05) -> Figure:
    """Draw `Fit.margins` along the predictor `name`: the average predicted outcome, with its interval."""
    own = categories(fit, name)
    limits.within(f"categories of {name!r} to draw", len(own or ()), limits.LINES, "See fit.margins.")
    fig, ax = plt.subplots(figsize=(0.7 * WIDTH, 3.2))
    if own is None and fit.design.frame[name].nunique() == 2:
        own = sorted(fit.design.frame[name].unique())
    table = fit.margins({name: own or _span(fit, name)}, alpha)[["estimate", "lower", "upper"]]
    if fit.link == "log" or fit.event is not None:  # no count or probability lies beyond
        table = table.clip(0, None if fit.event is None else 1)
    _draw(ax, table, own is not None, 0, 1, None)
    _name_axes(ax, fit, name)
    return fig


def _name_axes(ax: Axes, fit: Fit, name: str) -> None:
    names = Names.of(fit)
    outcome = names.variable(fit.design.formula.outcome)
    if fit.event is not None:
        outcome = "probability of " + (
            names.variable(fit.event) if fit.design.formula.counts else f"{outcome} = {fit.event}"
        )
    ax.set_xlabel(plain(names.heading(names.variable(name))))
    ax.set_ylabel(plain(textwrap.fill(f"Predicted {outcome}", 38)))


def _usual_values(fit: Fit, name: str) -> list[float]:
    """Return a predictor's weighted mean and a standard deviation to each side, within its range."""
    seen, weights = fitted_frame(fit)[name].to_numpy(dtype=float), fit.row_shares
    mean, spread = weights @ seen, np.sqrt(np.cov(seen, aweights=weights))
    return np.unique((mean + spread * np.arange(-1, 2)).clip(*observed_range(fit, name))).tolist()


def _span(fit: Fit, name: str) -> np.ndarray:
    return np.linspace(*observed_range(fit, name), _POINTS)


def _number(value: float, column: pd.Series) -> str:
    """Round to about a hundredth of the column's range."""
    places = max(0, 2 - int(np.floor(np.log10(float(column.max()) - float(column.min())))))
    return f"{round(value, places) + 0.0:.{places}f}".replace("-", "\N{MINUS SIGN}")


def _draw(ax: Axes, table: pd.DataFrame, discrete: bool, j: int, count: int, label: str | None) -> None:
    estimate, lower, upper = (table[column].to_numpy() for column in ("estimate", "lower", "upper"))
    color = f"C{j}" if count > 1 else INK
    if discrete:
        places = np.arange(len(table)) + 0.5 * ((j + 0.5) / count - 0.5)
        ax.errorbar(
            places, estimate, [estimate - lower, upper - estimate], fmt="osD^v"[j % 5], c=color, label=label
        )
        ax.set_xticks(range(len(table)), map(plain, table.index), rotation=30 if len(table) > 4 else 0)
        ax.set_xlim(-0.5, len(table) - 0.5)
    else:
        ax.plot(table.index, estimate, _LINES[j % len(_LINES)], color=color, label=label)
        ax.fill_between(table.index, lower, upper, color=color, alpha=0.15, linewidth=0)


def _shade(ax: Axes, regions: pd.DataFrame, column: pd.Series) -> None:
    for region in regions[regions["slope"] != "unclear"].itertuples():
        ax.axvspan(region.lower, region.upper, color=BAND, alpha=0.6, linewidth=0, zorder=0, gid="region")
    for bound in regions["upper"].iloc[:-1]:
        ax.axvline(bound, color=GREY, linestyle=":", linewidth=1)
        ax.annotate(
            _number(bound, column),
            (bound, 1),
            (2, -2),
            ax.get_xaxis_transform(),
            "offset points",
            va="top",
            fontsize=8,
        )
    seen = np.quantile(column.dropna().to_numpy(dtype=float), np.linspace(0, 1, 101), method="nearest")
    ax.plot(seen, np.full(len(seen), 0.015), "|", color=GREY, transform=ax.get_xaxis_transform())
    shaded = (regions["slope"] != "unclear").any()
    ax.set_title("Shaded where the interval excludes 0" if shaded else "The interval never excludes 0")
