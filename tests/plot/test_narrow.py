import io

import matplotlib.pyplot as plt
import pytest

from nestwise.plot.narrow import narrow_png


def test_a_simple_figure_gets_a_narrow_version_and_keeps_its_size():
    fig, ax = plt.subplots(figsize=(6.6, 3.3), layout="constrained")
    ax.plot([0.13, 0.87], [1, 2])
    assert plt.imread(io.BytesIO(narrow_png(fig))).shape[1] == pytest.approx(820, abs=1)
    assert list(fig.get_size_inches()) == [6.6, 3.3]


def test_panels_that_collide_side_by_side_are_stacked_and_put_back():
    fig, axes = plt.subplots(1, 2, figsize=(6.6, 3), layout="constrained")
    for ax in axes:
        ax.set_title("A title that needs half of a page")
    height, width, _ = plt.imread(io.BytesIO(narrow_png(fig))).shape
    fig.draw_without_rendering()
    assert height > width and axes[0].get_position().x1 < axes[1].get_position().x0


@pytest.mark.parametrize(
    "crowd",
    [
        lambda ax: ax.set_title("A title that fits the page, and is far too long for a phone"),
        lambda ax: ax.set_xticks(range(5), ["Category one"] * 5),
    ],
)
def test_lettering_that_would_be_cut_or_collide_gives_none(crowd):
    fig, ax = plt.subplots(figsize=(6.6, 3.3), layout="constrained")
    crowd(ax)
    assert narrow_png(fig) is None
