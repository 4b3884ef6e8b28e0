"""A finished figure, laid out again for a phone: the same lettering on a narrower canvas."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.text import Text

WIDTH = 4.1  # inches. On a phone's 360 px, letters of 9.5 points are then 11.5 px high
_LEAST_PANEL = 1.1  # inches: a narrower panel shows nothing
_DPI = 200


def narrow_png(fig: Figure) -> bytes | None:
    """Return the figure at a phone's width, or None if it is that narrow already or does not fit in it.

    It fits if no lettering leaves the canvas or runs into other lettering. Two or three panels that do not
    fit side by side are put one above the other. The figure keeps its size and layout.
    """
    width, height = fig.get_size_inches()
    if width <= WIDTH or fig.get_layout_engine() is None:
        return None
    panels = [ax for ax in fig.axes if ax.get_position().width > 0.08]  # not a colour bar
    narrowest = min((ax.get_position().width * WIDTH for ax in panels), default=0)
    png = _drawn(fig, height * (WIDTH / width) ** 0.25) if narrowest >= _LEAST_PANEL else None
    if png is None and _can_stack(fig):
        with _stacked(fig):
            png = _drawn(fig, 0.85 * height * len(fig.axes))
    return png


def _can_stack(fig: Figure) -> bool:
    """Tell whether the figure is one short row of panels, each with a vertical axis of its own."""
    grids = {ax.get_gridspec() for ax in fig.axes}
    if len(fig.axes) not in (2, 3) or len(grids) > 1:
        return False
    grid, first = grids.pop(), fig.axes[0]
    shared = len(first.get_shared_y_axes().get_siblings(first)) > 1
    return grid is not None and grid.get_geometry() == (1, len(fig.axes)) and not shared


@contextmanager
def _stacked(fig: Figure) -> Iterator[None]:
    places: list[Any] = [ax.get_subplotspec() for ax in fig.axes]
    column = fig.add_gridspec(len(fig.axes), 1)
    for row, ax in enumerate(fig.axes):
        ax.set_subplotspec(column[row])
    try:
        yield
    finally:
        for ax, place in zip(fig.axes, places, strict=True):
            ax.set_subplotspec(place)


def _drawn(fig: Figure, height: float) -> bytes | None:
    size, dpi, canvas = fig.get_size_inches(), fig.dpi, fig.canvas
    try:
        fig.set_size_inches(WIDTH, height, forward=False)
        fig.set_dpi(_DPI)
        agg = FigureCanvasAgg(fig)
        with warnings.catch_warnings(record=True) as complaints:  # such as a layout that has no room
            warnings.simplefilter("always")
            agg.draw()
        if complaints or _crowded(fig):
            return None
        png = io.BytesIO()
        imsave(png, np.asarray(agg.buffer_rgba()), format="png")
        return png.getvalue()
    finally:
        fig.set_canvas(canvas)
        fig.set_dpi(dpi)
        fig.set_size_inches(size[0], size[1], forward=False)


def _crowded(fig: Figure) -> bool:
    drawn = [text for text in _lettering(fig) if text.get_text().strip()]
    boxes = [Text.get_window_extent(text).padded(5, -3) for text in drawn]  # no arrows; a space between words
    canvas = fig.bbox.padded(7)
    outside = any(not (canvas.contains(*box.min) and canvas.contains(*box.max)) for box in boxes)
    return outside or any(box.count_overlaps(boxes) > 1 for box in boxes)


def _lettering(artist: Artist) -> Iterator[Text]:
    """Yield the texts that are drawn. An axis also holds labels for ticks that are out of view."""
    if not artist.get_visible():
        return
    children = artist.get_children()
    if isinstance(artist, Text):
        yield artist
    elif isinstance(artist, Axis):
        low, high = sorted(artist.get_view_interval())
        ticks = zip(artist.get_majorticklocs(), artist.get_major_ticks(), strict=True)
        shown = [tick for at, tick in ticks if low <= at <= high]
        children = [artist.label, *shown] if getattr(artist.axes, "axison", True) else []
    for child in children:
        yield from _lettering(child)
