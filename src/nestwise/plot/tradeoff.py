"""The trade-offs of a sample-size plan."""

from collections.abc import Mapping
from itertools import pairwise

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from nestwise.plot.theme import BLUE, GREEN, GREY, INK, PURPLE, VERMILION, plain, themed

_NUMBER = "{x:,.10g}"


@themed
def tradeoff(
    frontier: pd.DataFrame,
    alternatives: pd.DataFrame,
    trials: pd.DataFrame,
    chosen: Mapping[str, float],
    label: str,
    target: float | None,
    budget: float | None,
    fig: Figure | None = None,
) -> Figure:
    """Draw power against cost and, if there is a choice of them, the price of other group sizes.

    The tables are those of a `Plan`. `chosen` has the sizes (outermost first), cost and power of the
    design called `label`.
    """
    choices = [
        (str(name), part) for name, part in alternatives.groupby("varied", sort=False) if len(part) > 1
    ]
    fig = fig or plt.figure(figsize=(7.5, 3.9))
    axes = fig.subplots(1, 2 if choices else 1, squeeze=False)[0]
    _power_by_cost(axes[0], frontier, trials, chosen, label, target)
    fig.legend(loc="outside lower center", ncols=4)
    if choices:
        _other_sizes(axes[1], choices, chosen, "cost" if budget is None else "power")
    return fig


def _power_by_cost(
    ax: Axes,
    frontier: pd.DataFrame,
    trials: pd.DataFrame,
    chosen: Mapping[str, float],
    label: str,
    target: float | None,
) -> None:
    most_cost = max(min(2 * chosen["cost"], frontier["cost"].max()), trials["cost"].max())
    shown = frontier[frontier["cost"] <= most_cost]
    ax.plot(shown["cost"], shown["power"], color=BLUE, label="Most power at that cost")
    if shown["power"].iloc[-1] > 0.995:  # the frontier ends where nothing adds power
        ax.plot([shown["cost"].iloc[-1], most_cost], [shown["power"].iloc[-1]] * 2, color=BLUE)
    weakest = trials.sort_values("power").drop_duplicates(["cost", "stage", "reps"])
    error = 1.96 * weakest["power_mcse"]
    ax.errorbar(
        weakest["cost"], weakest["power"], error, fmt="o", ms=3, lw=0.8, color=GREY, label="Simulated"
    )
    _star(ax, chosen["cost"], chosen["power"], label)
    if target is not None:
        ax.axhline(target, color=INK, lw=0.8, ls="--", label="Target")
    ax.set(xlabel="Cost", ylabel="Power", ylim=(0, 1.02), xlim=(0, None), title="What money buys")
    ax.xaxis.set(major_locator=MaxNLocator(4), major_formatter=StrMethodFormatter(_NUMBER))


def _other_sizes(
    ax: Axes, choices: list[tuple[str, pd.DataFrame]], chosen: Mapping[str, float], by: str
) -> None:
    lines = []
    for (name, part), color, style in zip(choices, (GREEN, PURPLE), ("-", "--"), strict=False):
        lines += ax.plot(part[name], part[by], style, color=color)
        _star(ax, chosen[name], chosen[by])
    above = {inner: outer for outer, inner in pairwise(chosen)}
    names = [plain(f"Number of {name} in each of the {above[name]}") for name, _ in choices]
    ax.set(xscale="log", xlabel=names[0] if len(names) == 1 else "Size")
    ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=StrMethodFormatter(_NUMBER))
    ax.xaxis.set_minor_formatter(NullFormatter())
    if by == "cost":
        top = min(3 * chosen["cost"], 1.15 * ax.get_ylim()[1])
        ax.set(ylabel="Least cost that meets the targets", ylim=(0, top))
        ax.yaxis.set_major_formatter(StrMethodFormatter(_NUMBER))
    else:
        ax.set(ylabel="Most power within the budget", ylim=(0, 1.02))
    ax.set_title("How much the sizes matter")
    if len(choices) > 1:
        ax.legend(lines, names, loc="lower center", fontsize=8)


def _star(ax: Axes, x: float, y: float, label: str | None = None) -> None:
    ax.plot(x, y, "*", ms=12, color=VERMILION, mec="white", mew=0.6, zorder=5, clip_on=False, label=label)
