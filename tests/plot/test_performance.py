"""Bias and coverage of a study of the user's own."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

TRUTH = {"x": 0.0, "Intercept": -2.0}


def draw(condition, rng):
    x, noise = rng.normal(size=(2, condition["n"]))
    return pd.DataFrame({"x": x, "y": noise - 2})


@pytest.fixture(scope="module")
def result():
    methods = {"right": partial(nw.pooled, "y ~ x"), "$shifted_$": partial(nw.pooled, "y + 1 - x ~ x")}
    return nw.simulate(nw.Study("s", nw.grid(n=[20, 10], row="same"), draw, methods, TRUTH), reps=20)


def test_the_points_are_those_of_the_replications(result):
    figure = nw.plot.bias_and_coverage(result.summary())
    figure.canvas.draw()  # the second method's name is not valid as math
    left, right = figure.axes
    cells = [(term, n) for term in TRUTH for n in (20, 10)]
    assert [label.get_text() for label in left.get_yticklabels()] == [f"{t}\nn = {n}" for t, n in cells]
    fits = result.replications().groupby(["method", "term", "n"])["estimate"]
    coverage = result.summary().query("measure == 'coverage'").set_index(["method", "term", "n"])["value"]
    for i, method in enumerate(result.study.methods):
        estimates = [fits.get_group((method, *cell)) - TRUTH[cell[0]] for cell in cells]
        drawn = [np.array(ax.containers[i][0].get_xdata(), dtype=float) for ax in (left, right)]
        assert_allclose(drawn[0], [errors.mean() / errors.std() for errors in estimates])
        assert_allclose(drawn[1], [coverage[method, *cell] for cell in cells])
    colors = [points[0].get_color() for points in left.containers]
    assert [key.get_color() for key in figure.legends[0].legend_handles] == colors and len(set(colors)) == 2


def test_what_cannot_be_drawn_is_explained(result):
    summary = result.summary()
    many = pd.concat([summary.assign(copy=copy) for copy in range(11)])
    for table, message in [
        (result.replications(), "the summary"),
        (summary.query("measure == 'coverage'"), "'relative_bias'"),
        (many, "44 terms and conditions"),
    ]:
        with pytest.raises(nw.DataError, match=message):
            nw.plot.bias_and_coverage(table)
    assert len(nw.plot.bias_and_coverage(many.query("copy < 2")).axes[0].get_yticks()) == 8
