"""The path diagram of a fitted contextual model."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from nestwise.errors import UsageError
from nestwise.models.contextual_fit import ContextualFit
from nestwise.plot.theme import BAND, BLUE, GREY, INK, plain, themed
from nestwise.tables.names import Names

_MOST_ITEMS = 6  # more are drawn as one box
_WIDTH = 7.5  # inches, which are also the units of the axes
_ROW = 0.8  # from one variable to the next below it


@themed
def path_diagram(
    fit: ContextualFit, labels: Mapping[str, str] | None = None, standardized: bool = False
) -> Figure:
    """Draw a fit of `contextual`: each level's paths, with their estimates and standard errors.

    Ovals are latent and boxes are observed. A path is dashed if its 95% interval holds zero. Items stand at
    their lowest level, with their loadings.

    Parameters
    ----------
    labels : dict, optional
        What to write for a variable, such as ``{"lead": "Leadership"}``.
    standardized : bool
        Whether to draw only the split terms' slopes, as in `standardized_intervals`.
    """
    if not isinstance(fit, ContextualFit):
        raise UsageError("A path diagram needs a fit of nw.contextual.")
    paths = fit.paths.join(fit.standardized_intervals() if standardized else fit.tidy(), how="inner")
    if paths.empty:
        raise UsageError("This fit has no paths to draw.")
    steps, names = _steps(paths), Names.of(fit, labels)
    groups = ["", *(plain(names.level(level.name)) for level in reversed(fit.design.levels))]
    by_level = dict(list(paths.groupby("level"))[::-1])
    lowest = (
        pd.concat([paths.set_index(end)["level"] for end in ("predictor", "outcome")]).groupby(level=0).min()
    )
    latent = {*fit.items, *fit.modelled_terms(), *(paths["outcome"] if fit.covariate != "manifest" else ())}

    fig, ax = plt.subplots(layout="none")
    top = 0.0
    for level, own in by_level.items():
        places = _places(own, steps, margin=1.9 if fit.items else 0.9, row=_ROW * (1 + bool(fit.items)))
        with_items = [name for name in places if name in fit.items and lowest[name] == level]
        heights = [y for _, y in places.values()]
        above = max(heights) + (
            1.25 if any(0 < steps[name] < max(steps.values()) for name in with_items) else 0.6
        )
        places = {name: (x, y + top - above - 0.3 * bool(with_items)) for name, (x, y) in places.items()}
        nodes = {
            name: _node(ax, place, _label(name, names), name in latent) for name, place in places.items()
        }
        for path in own.itertuples():
            _path(ax, nodes[path.predictor], nodes[path.outcome], path, places)
        for name in with_items:
            side = -1 if steps[name] == 0 else int(steps[name] == max(steps.values()))
            _items(ax, nodes[name], fit.loadings["estimate"][name].rename(names.variable), side)
        title = f"Between {groups[level - 1]}" if level > 1 else f"Within {groups[1]}"
        ax.text(0.05, top - 0.08, f"{title} (L{level})", va="top", weight="bold")
        ax.axhline(top, color=BAND, lw=1.5)
        top = min(y for _, y in places.values()) - (1.0 if with_items else 0.5)
    ax.set(xlim=(0, _WIDTH), ylim=(top, 0.02), position=(0, 0, 1, 1))
    ax.set_axis_off()
    fig.set_size_inches(_WIDTH, -top)
    return fig


def _steps(paths: pd.DataFrame) -> dict[str, int]:
    """Count the equations on the longest way to each variable. An equation follows its predictors'."""
    steps: dict[str, int] = {}
    for path in paths.itertuples():
        steps[path.outcome] = max(steps.get(path.outcome, 0), steps.setdefault(path.predictor, 0) + 1)
    return steps


def _places(
    paths: pd.DataFrame, steps: dict[str, int], margin: float, row: float
) -> dict[str, tuple[float, float]]:
    """Give each step a column. Mediators stand above and below the rest, so that direct paths pass them."""
    names, last, places = (
        list(dict.fromkeys([*paths["predictor"], *paths["outcome"]])),
        max(steps.values()),
        {},
    )
    columns = [[name for name in names if steps[name] == step] for step in range(last + 1)]
    clear = row * (max(len(columns[0]), len(columns[-1])) - 1) / 4 + 0.9
    for step, column in enumerate(columns):
        for k, name in enumerate(column):
            y = row * ((len(column) - 1) / 2 - k)
            if 0 < step < last:
                y = (-1) ** k * (clear + row * (k // 2))
            places[name] = margin + (_WIDTH - 2 * margin) * step / last, y
    return places


def _label(term: str, names: Names) -> str:
    return plain(" × ".join(map(names.term, term.split(":"))))


def _node(ax: Axes, place: tuple[float, float], label: str, latent: bool, size: float = 10) -> Text:
    box = {
        "boxstyle": "round,pad=0.6,rounding_size=1.1" if latent else "square,pad=0.35",
        "fc": "white",
        "ec": INK,
    }
    return ax.text(*place, label.center(5 if latent else 3), ha="center", va="center", size=size, bbox=box)


def _arrow(ax: Axes, start: Text, end: Text, **style: object) -> None:
    ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
    ax.annotate(
        "", end.get_position(), start.get_position(), arrowprops={"arrowstyle": "-|>", **ends, **style}
    )


def _write(ax: Axes, start: Text, end: Text, share: float, text: str, size: float) -> None:
    x, y = (1 - share) * np.array(start.get_position()) + share * np.array(end.get_position())
    box = {"fc": "white", "ec": "none", "pad": 1}
    ax.text(
        x, y, text.replace("-", "\N{MINUS SIGN}"), ha="center", va="center", size=size, bbox=box, zorder=5
    )


def _path(ax: Axes, start: Text, end: Text, path: pd.Series, places: dict[str, tuple[float, float]]) -> None:
    clear = path.lower > 0 or path.upper < 0
    _arrow(ax, start, end, color=BLUE if clear else GREY, lw=1.5, ls="-" if clear else "--")
    digits = int(np.clip(1 - np.floor(np.log10(path.se)), 0, 6)) if 0 < path.se < np.inf else 2
    text = "undefined" if np.isnan(path.estimate) else f"{path.estimate:.{digits}f} ({path.se:.{digits}f})"
    crowded = (
        sum(x == start.get_position()[0] for x, _ in places.values()) > 1
    )  # paths cross near their middles
    _write(ax, start, end, 0.36 if crowded else 0.5, text, 9)


def _items(ax: Axes, construct: Text, loadings: pd.Series, side: int) -> None:
    """Fan out a construct's items to its left (-1), above it (0) or to its right (1)."""
    (x, y), many = construct.get_position(), len(loadings) > _MOST_ITEMS
    boxes = (
        {f"{len(loadings)} items": ""} if many else {name: f"{value:.2f}" for name, value in loadings.items()}
    )
    for k, (name, loading) in enumerate(boxes.items()):
        offset = k - (len(boxes) - 1) / 2
        place = (x + 1.45 * side, y - 0.3 * offset) if side else (x + 0.8 * offset, y + 0.85)
        item = _node(ax, place, plain(name), latent=False, size=7.5)
        _arrow(ax, construct, item, color=GREY, lw=0.8)
        _write(ax, construct, item, 0.55, loading, 7)
