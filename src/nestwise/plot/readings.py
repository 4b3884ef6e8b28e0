"""What each reading of a paper does to the claims in question."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from nestwise.plot.theme import BAND, BLUE, GREY, ORANGE, VERMILION, plain, themed

_LOOKS: dict[str, dict[str, Any]] = {
    "agrees": {"marker": "o", "color": BLUE, "markersize": 7},
    "inconclusive": {"marker": "s", "color": ORANGE, "markerfacecolor": "none", "markersize": 6},
    "differs": {"marker": "x", "color": VERMILION, "markersize": 6, "markeredgewidth": 1.5},
    "no value": {"marker": "_", "color": GREY, "markersize": 6},
    "not touched": {"marker": ".", "color": GREY, "markersize": 3},
}
_LISTS = {1: "first list", 2: "second list"}
_MAIN = "main reading"
_WIDTH = 78  # characters in a line of a claim


@themed
def reading_grid(found: pd.DataFrame) -> Figure:
    """Draw the verdict of each open claim (down) under each reading (across), from `Scorecard.readings`.

    The last row counts the other claims that differ under a reading, if it was tested on those. A line sets
    the second list of readings apart.
    """
    rows = found[found["open"]]
    rows = rows.assign(
        label=rows["exhibit"] + ": " + rows["claim"],
        verdict=rows["verdict"].where(rows["changed"], "not touched"),
    )
    mains = rows.drop_duplicates("label")
    points = pd.concat([mains.assign(reading=_MAIN, verdict=mains["main"]), rows])
    points["verdict"] = points["verdict"].replace({"reproduced": "agrees", "not checkable": "no value"})
    readings = pd.Index(points["reading"].unique())
    labels = [textwrap.fill(plain(label), _WIDTH) for label in mains["label"]]
    broken = found.groupby("reading")["breaks"].first().dropna().astype(int)
    if len(broken):
        labels.append("Other rows that would differ instead")
    heights = pd.Series([label.count("\n") * 0.7 + 1 for label in labels])
    middles = (heights.cumsum() - heights / 2).to_numpy()

    fig, ax = plt.subplots(figsize=(7.5, 1.7 + 0.17 * heights.sum()))
    for verdict, look in _LOOKS.items():
        part = points[points["verdict"] == verdict]
        if len(part):
            down = middles[pd.Index(mains["label"]).get_indexer(part["label"])]
            ax.plot(readings.get_indexer(part["reading"]), down, linestyle="", label=verdict, **look)
    for reading, count in broken.items():
        ax.text(readings.get_loc(reading), middles[-1], str(count), ha="center", va="center", size=6.5)
    for middle, height in zip(middles[::2], heights[::2], strict=True):
        ax.axhspan(middle - height / 2, middle + height / 2, color=BAND, alpha=0.5, linewidth=0, zorder=0)
    edge = 0.5
    for number, count in found.groupby("list")["reading"].nunique().items():
        ax.axvline(edge, color=GREY, linewidth=0.8)
        ax.text(edge + count / 2, heights.sum() + 0.3, _LISTS[number], ha="center", va="top", size=8.5)
        edge += count
    ax.set_xticks(range(len(readings)), map(plain, readings), rotation=90, size=8.5)
    ax.set_yticks(middles, labels, size=8)
    ax.set(xlim=(-0.5, len(readings) - 0.5), ylim=(heights.sum(), 0), frame_on=False)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    if len(rows) < len(mains) * (len(readings) - 1):
        ax.plot([], [], linestyle="", label="blank: not run")
    fig.legend(loc="upper left", fontsize=8.5)
    return fig
