"""The forest plot of a step two."""

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from nestwise.design.macro import labels
from nestwise.errors import UsageError
from nestwise.models.edv_fit import EdvFit
from nestwise.plot.marks import axes
from nestwise.plot.theme import BLUE, GREY, VERMILION, plain, themed

_MOST_NAMED = 70


@themed
def forest(second: EdvFit, *, alpha: float = 0.05, ax: Axes | None = None) -> Axes:
    """Draw each unit's estimate with its z interval, the largest on top, and what step two makes of them.

    A square's area is the unit's weight. Without macro variables, a diamond spans the interval of the
    average, and a bar below it the prediction interval: where the true coefficient of a new unit should lie.
    With them, each unit has a diamond at its fitted value. Of more than 70 units, none is named.

    Examples
    --------
    >>> import nestwise as nw
    >>> first = nw.twostep("mAch ~ ses", nw.datasets.load("hsb82"), groups="school")
    >>> nw.plot.forest(first.edv("ses ~ 1")).get_xlabel()
    'ses, with 95% interval'
    """
    if not isinstance(second, EdvFit):
        raise UsageError("nw.plot.forest draws a step two, such as first.edv('x ~ 1'); this is no such fit.")
    if second.se is None:
        raise UsageError("A forest plot needs the units' standard errors. Name their column with se=.")
    predicted, count = second.predict_interval(alpha=alpha), second.nobs
    is_average = list(second.params.index) == ["Intercept"]
    order = np.lexsort([second.estimates, np.zeros(count) if is_average else predicted["estimate"]])
    estimates, margins = (
        second.estimates.to_numpy()[order],
        second.se.to_numpy()[order] * -special.ndtri(alpha / 2),
    )
    is_named = count <= _MOST_NAMED
    heights = np.arange(count) if is_named else np.linspace(0, 30, count)
    ax = axes(ax, 1.4 + 0.17 * heights[-1])
    areas = (40 if is_named else 8) * (second.weights / second.weights.max()).to_numpy()[order]
    ax.hlines(
        heights, estimates - margins, estimates + margins, BLUE, lw=1.0 if is_named else 0.3, gid="intervals"
    )
    ax.scatter(estimates, heights, areas, BLUE, marker="s", zorder=3, lw=0, label="Estimate", gid="points")
    names = (
        dict(zip(heights, map(plain, labels(second.estimates.index[order])), strict=True)) if is_named else {}
    )

    if is_average:
        average, _, lower, upper = predicted.iloc[0]
        ax.fill([lower, average, upper, average], [-1.5, -1.1, -1.5, -1.9], color=VERMILION, gid="average")
        ax.axvline(average, color=VERMILION, linewidth=0.6, linestyle=":")
        names[-1.5] = "Average"
        if second.has_prediction_interval:
            ax.hlines(-2.7, *second.prediction_interval(alpha), VERMILION, lw=3, gid="prediction")
            names[-2.7] = "A new unit"
    else:
        fitted = predicted["estimate"].to_numpy()[order]
        ax.scatter(
            fitted, heights, 18 if is_named else 5, VERMILION, marker="D", zorder=4, lw=0, label="Fitted"
        )
        ax.legend(loc="lower right")
    if (estimates - margins).min() < 0 < (estimates + margins).max():
        ax.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    ax.set_yticks(list(names), list(names.values()), fontsize=8)
    ax.set_xlabel(plain(f"{second.estimated_term()}, with {100 * (1 - alpha):g}% interval"))
    ax.set_ylim(min([*names, 0]) - 1, heights[-1] + 1)
    return ax
