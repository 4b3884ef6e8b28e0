"""Each row of the page "From statsmodels" is run, and its two calls must agree as the page says."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.resources import resource

PAGE = resource("book/reference/statsmodels.md").read_text("utf-8")
ROWS = re.findall(r"(?m)^\| (.+?) \| `(smf\..+?)` \| `(nw\..+)` \|$", PAGE)


@pytest.fixture(scope="module")
def names():
    rng = np.random.default_rng(0)
    g, c = np.repeat(range(30), 20), np.repeat(range(120), 5)
    x, effects = rng.normal(size=600), rng.normal(size=(2, 30))
    y = effects[0, g] + (1 + effects[1, g]) * x + rng.normal(size=120)[c] + rng.normal(size=600)
    d = pd.DataFrame({"g": g, "c": c, "x": x, "y": y, "b": (y > 0) * 1, "n": rng.poisson(np.exp(x / 2))})
    return {"smf": smf, "nw": nw, "f": "y ~ x", "d": d.assign(w=rng.uniform(1, 3, 600))}


def test_no_row_is_missed():
    assert len(ROWS) == PAGE.count("| `smf.") > 0


@pytest.mark.parametrize(("model", "theirs", "ours"), ROWS, ids=[row[0] for row in ROWS])
def test_a_row_gives_one_fit_twice(model, theirs, ours, names):
    expected, found = eval(theirs, names), eval(ours.replace(r"\|", "|"), names)
    mixed = "mixedlm" in theirs  # its optimiser stops early, and its standard errors are of another kind
    assert_allclose(found.params["x"], expected.params["x"], rtol=1e-4 if mixed else 1e-7)
    assert_allclose(found.bse["x"], expected.bse["x"], rtol=0.01 if mixed else 1e-6)
    if mixed:
        assert_allclose([found.llf, found.sigma2], [expected.llf, expected.scale], rtol=1e-3)
