"""The short searches for a survey's replicates, against a whole fit with each replicate's weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.estimators.estimate import Model

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.NestwiseWarning")


def replicates_both_ways(formula, groups, spread, seed):
    """Fit 40 schools of 4 classes of 5, where `spread` is the SD of the schools' part of x."""
    rng = np.random.default_rng(seed)
    school, room = np.arange(800) // 20, np.arange(800) // 5
    top, middle = rng.normal(size=(3, 40))[:, school], rng.normal(size=(2, 160))[:, room]
    x = spread * top[0] + 0.5 * middle[0] + rng.normal(size=800)
    y = 0.3 * x + 0.5 * (top[1] + top[2] + middle[1]) + rng.normal(size=800)
    data = pd.DataFrame({"school": school, "room": room, "x": x, "y": y, "z": top[2]})
    data["w"] = rng.uniform(0.5, 2, 800)
    factors = rng.choice([0.1, 1.9], (20, 40))[:, school]
    fit = nw.contextual(
        formula, data, groups, covariate="latent", weights="w", survey=nw.Survey(psu="school")
    )
    weights = [fit.estimate.survey.divided(own) for own in factors]
    ours, whole = (
        way(fit.model, fit.estimate, weights) for way in (type(fit.model).reweighted, Model.reweighted)
    )
    return fit, ours, whole


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + z"])
@pytest.mark.parametrize("groups", [["school"], ["school", "room"]])
def test_a_short_search_ends_where_a_whole_fit_does(formula, groups):
    _, ours, whole = replicates_both_ways(formula, groups, 0.8, 1)
    assert_allclose((ours - whole) / whole.std(axis=0), 0, atol=1e-3)


@pytest.mark.parametrize("seed", [1, 2], ids=["estimate near the boundary", "only replicates near it"])
def test_a_part_that_loses_its_variance_in_a_replicate_has_no_slope_there(seed):
    fit, ours, whole = replicates_both_ways("y ~ x", ["school", "room"], 0.2, seed)
    assert np.isfinite(fit.params).all() and np.isnan(whole).any()
    assert_allclose(ours, whole, rtol=1e-3, atol=1e-4)
