"""The one look of all figures."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
import matplotlib.pyplot as plt
from cycler import cycler

from nestwise.plot.glyphs import lend_glyphs

# Okabe and Ito's palette, which stays distinct for colour-blind readers.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, INK, GREY, BAND = "#CC79A7", "#56B4E9", "#222222", "#8A8A8A", "#E6E6E6"

COLORS = {
    "latent": BLUE,
    "manifest": VERMILION,
    "stabilised": PURPLE,
    "partly sampled": GREEN,
    "multilevel": BLUE,
    "pooled": VERMILION,
    "cluster-robust": ORANGE,
    "design-based": GREEN,
    "quadrature": BLUE,
    "laplace": PURPLE,
    "fixed effects": PURPLE,
    "random effects": BLUE,
    "two-step": GREEN,
    "fgls1": GREEN,
    "fgls2": SKY,
    "reml": BLUE,
    "multilevel, CR2": BLUE,
    "multilevel, model's errors": SKY,
    "clustered fgls1": GREEN,
    "independent units": VERMILION,
    "wls": ORANGE,
    "ols": GREY,
    "unweighted": GREY,
    "group-weighted": PURPLE,
    "truth": INK,
}

STYLE: dict[Any, Any] = {
    "figure.figsize": (7.5, 4.2),
    "figure.constrained_layout.use": True,
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#555555",
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=[BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, GREY]),
    "grid.color": BAND,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
}

Arguments = ParamSpec("Arguments")
Drawing = TypeVar("Drawing")


def themed(draw: Callable[Arguments, Drawing]) -> Callable[Arguments, Drawing]:
    """Make a function draw in the theme, and leave the user's own settings alone."""

    @wraps(draw)
    def in_theme(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Drawing:
        plt.draw_if_interactive()  # loads the backend, whose own settings must outlast the context
        with mpl.rc_context(STYLE):
            drawing = draw(*args, **kwargs)
            if fig := getattr(drawing, "figure", None):
                lend_glyphs(fig)
            return drawing

    return in_theme


def plain(label: object) -> str:
    """Return a user's label so that matplotlib does not read it as math."""
    return str(label).replace("$", r"\$")
