"""The bias and coverage that a simulation found: a check of one fit, or a study of the user's own."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nestwise.errors import UsageError
from nestwise.plot.marks import WIDTH
from nestwise.plot.own_data import first_slopes, wrapped
from nestwise.plot.theme import BAND, BLUE, COLORS, GREEN, INK, ORANGE, PURPLE, SKY, VERMILION, plain, themed

_MOST_ROWS = 40
_SUMMARY = ["method", "term", "measure", "value", "mcse", "n_used"]  # other columns are the conditions'
_NEEDED = {"mean", "relative_bias", "coverage"}


@themed
def bias_and_coverage(table: pd.DataFrame, spell: Callable[[str], str] = str) -> Figure:
    """Draw each method's bias and coverage. Bars reach two Monte Carlo errors to each side.

    Bias is in standard deviations of the estimate, so that all terms share one axis.

    Parameters
    ----------
    table
        The ``table`` of a check, or the ``summary()`` of a simulation, with its 95% intervals. A summary gets
        a row for each term and condition, up to 40.
    spell
        Turns a term into its label.

    Examples
    --------
    >>> import nestwise as nw, pandas as pd
    >>> draw = lambda condition, rng: pd.DataFrame({"y": rng.lognormal(size=condition["n"])})
    >>> methods = {"t interval": lambda sample: nw.pooled("y ~ 1", sample)}
    >>> study = nw.Study("skew", nw.grid(n=[10, 40]), draw, methods, truth={"Intercept": 1.6487})
    >>> figure = nw.plot.bias_and_coverage(nw.simulate(study, reps=20).summary())
    """
    labels: dict[Any, str]  # by the first level of the table's index
    if set(_SUMMARY) <= set(table):
        table, labels = _from_summary(table, spell)
    elif list(table.index.names) == ["term", "method"] and {"bias", "coverage"} <= set(table):
        table = table.dropna(subset="coverage")
        labels = {term: wrapped(spell(term)) for term in first_slopes(table.index.unique("term"))}
    else:
        raise UsageError("Give the table of nw.check, or the summary() of nw.simulate.")

    methods, count = list(table.index.unique("method")), len(labels)
    size = WIDTH, 1.2 + count * max(0.36, 0.16 + 0.12 * len(methods))
    fig, (left, right) = plt.subplots(1, 2, figsize=size, sharey=True)
    keys = []
    for i, (method, color) in enumerate(zip(methods, _colors(methods), strict=True)):
        rows = table.xs(method, level="method").reindex(list(labels))
        heights = np.arange(count) + 0.7 * ((i + 0.5) / len(methods) - 0.5)
        spread = rows["bias_mcse"] * np.sqrt(rows["n_used"])
        look: dict[str, Any] = {"color": color, "marker": "osD^v"[i % 5], "linestyle": ""}
        left.errorbar(rows["bias"] / spread, heights, xerr=2 * rows["bias_mcse"] / spread, **look)
        right.errorbar(rows["coverage"], heights, xerr=2 * rows["coverage_mcse"], **look)
        keys.append(Line2D([], [], label=plain(method), **look))
    limit = max(0.5, *np.abs(left.get_xlim()))
    left.set(xlabel="Bias, in SDs of the estimate", xlim=(-limit, limit), ylim=(count - 0.5, -0.5))
    left.set_yticks(range(count), labels.values())
    right.axvspan(0.91, 0.98, color=BAND, linewidth=0, zorder=0)
    right.set(xlabel="Coverage of 95% intervals", xlim=(min(0.8, right.get_xlim()[0]), 1.008))
    right.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    right.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    for ax, target in ((left, 0), (right, 0.95)):
        ax.axvline(target, color=INK, linewidth=0.8, zorder=1)
        ax.tick_params(axis="y", length=0)
        for edge in np.arange(1, count) - 0.5:
            ax.axhline(edge, color=BAND, linewidth=0.8, zorder=0)
    fig.legend(handles=keys, loc="outside upper right", ncols=min(len(keys), 5))
    return fig


def _from_summary(summary: pd.DataFrame, spell: Callable[[str], str]) -> tuple[pd.DataFrame, dict[int, str]]:
    """Return the columns of a check's table by row of the figure and method, and each row's label."""
    if not set(summary["measure"]) >= _NEEDED:
        raise UsageError("The figure needs the summary's rows of 'mean', 'relative_bias' and 'coverage'.")
    varying = [name for name in summary if name not in _SUMMARY and summary[name].nunique(dropna=False) > 1]
    term_order = pd.factorize(summary["term"])[0]
    summary = summary.iloc[np.argsort(term_order, kind="stable")]
    places = summary.groupby(["term", *varying], sort=False, dropna=False).ngroup().to_numpy()
    labels = {}
    for place, row in enumerate(summary.drop_duplicates(["term", *varying]).to_dict("records")):
        lines = [wrapped(spell(row["term"]))]
        if varying:
            lines.append(wrapped(", ".join(f"{name} = {row[name]}" for name in varying), width=45))
        labels[place] = "\n".join(lines)
    if len(labels) > _MOST_ROWS:
        raise UsageError(
            f"The summary has {len(labels):,} terms and conditions, and the figure holds {_MOST_ROWS}. "
            "Choose some with summary.query(...), or explore all with nw.page.explorer."
        )

    by_measure = summary.set_index([places, "method"]).groupby("measure")
    mean, relative, coverage = map(by_measure.get_group, ["mean", "relative_bias", "coverage"])
    # The relative bias is mean / truth - 1, and is missing where the truth is zero.
    truth = (mean["value"] / (1 + relative["value"])).where(relative["value"].notna(), 0.0)
    columns = {
        "bias": mean["value"] - truth,
        "bias_mcse": mean["mcse"],
        "n_used": mean["n_used"],
        "coverage": coverage["value"],
        "coverage_mcse": coverage["mcse"],
    }
    return pd.DataFrame(columns), labels


def _colors(methods: Sequence[str]) -> list[str]:
    """Give each method of the book its own colour, and the user's methods those that are left."""
    palette = [BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY]
    taken = {COLORS.get(method) for method in methods}
    spare = cycle([color for color in palette if color not in taken] or palette)
    return [COLORS.get(method) or next(spare) for method in methods]
