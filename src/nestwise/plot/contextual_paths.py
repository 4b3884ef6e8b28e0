"""The manifest and the latent contextual model as path diagrams."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from nestwise.plot.theme import COLORS, GREY, INK, themed


@themed
def path_diagrams() -> Figure:
    """Draw both models with level 3 on top. Boxes are observed, and circles are not."""
    fig, (manifest, latent) = plt.subplots(1, 2, figsize=(7.8, 4))
    predictors = r"$X_{ijk}-\bar X_{\cdot jk}$", r"$\bar X_{\cdot jk}-\bar X_{\cdot\cdot k}$"
    predictors_above = (*predictors, r"$\bar X_{\cdot\cdot k}-\bar X_{\cdots}$")
    outcome, x = _node(manifest, 3.55, 1, "$Y$", "square"), _node(latent, 0.3, 1, "$X$", "square")
    y = _node(latent, 3.7, 1, "$Y$", "square")
    for level, part in enumerate("RUV"):
        left = _node(manifest, 0.65, level, predictors_above[level], "square")
        right = _node(manifest, 2.55, level, f"${part}_Y$", "circle")
        slope = rf"$\gamma_{{{('100', '010', '001')[level]}}}$"
        _slope(manifest, left, right, slope, ("$e$", "$u$", "$v$")[level], COLORS["manifest"])
        _arrow(manifest, right, outcome, GREY)

        left = _node(latent, 1.25, level, f"${part}_X$", "circle")
        right = _node(latent, 2.75, level, f"${part}_Y$", "circle")
        residual = (r"$\varepsilon$", r"$\delta$", r"$\tau$")[level]
        _slope(latent, left, right, rf"$\beta_{{L{level + 1}}}$", residual, COLORS["latent"])
        _arrow(latent, left, x, GREY)
        _arrow(latent, right, y, GREY)
        manifest.text(-0.15, level, f"Level {level + 1}", rotation=90, ha="right", va="center")
    for ax, title in ((manifest, "Manifest: observed means"), (latent, "Latent: unobserved parts")):
        ax.set(xlim=(-0.1, 4.1), ylim=(-0.35, 2.6), title=title)
        ax.hlines([0.6, 1.6], 0, 4, colors=GREY, linestyles="dashed", lw=0.7)
        ax.set_axis_off()
    return fig


def _node(ax: Axes, x: float, y: float, label: str, shape: str) -> Text:
    box = {"boxstyle": f"{shape},pad=0.45", "facecolor": "white", "edgecolor": INK}
    return ax.text(x, y, label, ha="center", va="center", size=11, bbox=box)


def _arrow(ax: Axes, start: Text, end: Text, color: str, width: float = 1.0) -> None:
    ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
    style = {"arrowstyle": "-|>", "color": color, "lw": width, **ends}
    ax.annotate("", end.get_position(), start.get_position(), arrowprops=style, zorder=4)


def _slope(ax: Axes, predictor: Text, outcome: Text, slope: str, residual: str, color: str) -> None:
    _arrow(ax, predictor, outcome, color, 1.8)
    x, y = outcome.get_position()
    ax.text(x - 0.75, y + 0.07, slope, ha="center", va="bottom", color=color, size=11)
    label = ax.text(x, y + 0.47, residual, ha="center", va="center", size=11, bbox={"pad": 1, "alpha": 0})
    _arrow(ax, label, outcome, INK)
