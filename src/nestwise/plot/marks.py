"""What the plots of a two-step analysis draw with: styles, panels, smoothers and labels that keep apart."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import cbook
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from nestwise import limits
from nestwise.errors import UsageError
from nestwise.plot.theme import VERMILION, plain

# Matplotlib's keywords for one part of a plot. False leaves the part out.
Style = dict[str, Any] | bool
WIDTH = 7.5
_SIDES = [(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)]


def styled(style: Style, kind: type[Artist], **defaults: Any) -> dict[str, Any]:
    """Lay a user's keywords over the defaults for an artist of this `kind`."""
    if isinstance(style, bool):
        return defaults | {"visible": style}
    return defaults | cbook.normalize_kwargs(style, kind)


def axes(ax: Axes | None, height: float = 4.4) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    return plt.subplots(figsize=(WIDTH, height))[1] if ax is None else ax


def panels(count: int, ncols: int, height: float, fig: Figure | SubFigure | None, share: bool) -> list[Axes]:
    """Return `count` panels in rows of `ncols`, each `height` inches high if the figure is a new one."""
    limits.within("panels", count, limits.PANELS, "Choose some of the units with subset=.")
    if ncols < 1:
        raise UsageError(f"ncols must be at least 1, not {ncols!r}.")
    ncols = min(ncols, count)
    nrows = math.ceil(count / ncols)
    fig = plt.figure(figsize=(WIDTH, 0.9 + nrows * height)) if fig is None else fig
    grid = fig.add_gridspec(nrows, ncols)
    # Matplotlib's shared axes take time quadratic in their number, so callers set equal limits instead.
    drawn = [fig.add_subplot(grid[i]) for i in range(count)]
    for i, ax in enumerate(drawn if share else []):
        ax.tick_params(labelleft=i % ncols == 0, labelbottom=i + ncols >= count)
    return drawn


def padded(values: np.ndarray) -> tuple[float, float]:
    """Return the limits of an axis that shows `values` with a margin."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    margin = 0.05 * (high - low) or 0.5
    return low - margin, high + margin


def draw_lowess(ax: Axes, x: np.ndarray, y: np.ndarray, bandwidth: float, style: Style) -> list[Line2D]:
    """Draw an unweighted LOWESS curve without robustness iterations, if x takes enough values for one."""
    from statsmodels.nonparametric.smoothers_lowess import lowess  # slow to import

    if not 0 < bandwidth <= 1:
        raise UsageError(
            f"bandwidth is the share of points in each window, above 0 and up to 1; got {bandwidth!r}."
        )
    distinct = np.unique(x)
    spread = distinct[np.searchsorted(distinct, np.linspace(distinct[0], distinct[-1], 25))]
    grid = np.union1d(
        np.quantile(x, np.linspace(0, 1, 41), method="nearest"), spread
    )  # dense and sparse parts
    if len(grid) < 4 or style is False:
        return []
    with np.errstate(all="ignore"):  # a window of tied values gives NaN, which leaves a gap
        curve = lowess(y, x, frac=bandwidth, it=0, xvals=grid)
    return ax.plot(grid, curve, **styled(style, Line2D, color=VERMILION, label="LOWESS", gid="lowess"))


def label_points(
    ax: Axes,
    x: np.ndarray,
    y: np.ndarray,
    names: Sequence[str],
    radius: np.ndarray,
    chosen: np.ndarray,
    style: Style,
) -> None:
    """Name the points `chosen`, each on the side where it covers least. A marker's `radius` is in points."""
    if style is False:
        return
    options = styled(
        style,
        plt.Text,
        fontsize=7.5,
        color="#555555",
        gid="label",
        horizontalalignment="center",
        verticalalignment="center",
    )
    size = float(options["fontsize"]) if not isinstance(options["fontsize"], str) else 9.0
    frame = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    low, high = np.array([ax.get_xlim(), ax.get_ylim()]).T
    centres = (np.column_stack([x, y]) - low) / (high - low) * frame
    taken, extents = centres, np.column_stack([radius, radius])
    for line in (line for line in ax.get_lines() if line.get_gid() in ("line", "lowess")):
        along = (np.asarray(line.get_xydata()) - low) / (high - low) * frame
        steps = np.arange(along[0, 0], along[-1, 0], 4.0)
        taken = np.vstack([taken, np.column_stack([steps, np.interp(steps, *along.T)])])
        extents = np.vstack([extents, np.full((len(steps), 2), [2.0, 0.4])])
    for i in chosen:
        half = np.array([0.28 * size * len(names[i]), 0.55 * size])
        sides = np.array(_SIDES) / np.hypot(*np.array(_SIDES).T)[:, None]
        offsets = sides * (radius[i] + 1.5) + np.sign(sides) * half
        places = centres[i] + offsets
        overlap = np.minimum(half + extents - np.abs(places[:, None] - taken), 2 * np.minimum(half, extents))
        outside = np.maximum(np.abs(places - frame / 2) + half - frame / 2, 0).sum(axis=1)
        best = np.argmin(np.nansum(np.maximum(overlap, 0).prod(axis=2), axis=1) + 3 * size * outside)
        taken, extents = np.vstack([taken, places[best]]), np.vstack([extents, half])
        ax.annotate(
            plain(names[i]), (x[i], y[i]), tuple(offsets[best]), textcoords="offset points", **options
        ).set_in_layout(False)
