"""The influence of clusters, and the conditional errors of their effects."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

DATA = pd.read_csv(Path(__file__).parents[1] / "oracles" / "contextual.csv").query("school <= 14")
DATA = DATA.sample(frac=1, random_state=3)


def test_influence_is_that_of_refits():
    def call(rows):
        return nw.lmm("y ~ x + w2 + (1 | school/room)", rows)

    fit = call(DATA)
    change, found = fit.params - call(DATA[DATA["school"] != 5]).params, fit.influence().loc[5]
    assert_allclose(found.filter(like="dfbetas"), change / fit.bse, rtol=1e-4)
    modelled = fit.estimate.cov[:3, :3]
    assert found["cooks_d"] == pytest.approx(change @ np.linalg.solve(modelled, change) / 3, rel=1e-4)
    alone = nw.lmm("y ~ x + I(school == 5) + (1 | school)", DATA).influence()["cooks_d"]
    assert list(alone.index[alone.isna()]) == [5]


def test_conditional_errors_are_those_of_the_linear_kernel():
    fit = nw.lmm("y ~ x + (1 + x | school) + (1 | school:room)", DATA)
    found = fit.estimate.model.conditional_errors(fit.estimate.values, np.full(fit.nobs, 1 / fit.sigma2))
    for ours, theirs in zip(found, fit.random_effects_se.values(), strict=True):
        assert_allclose(ours, theirs, rtol=1e-6)


def test_the_influence_of_one_of_very_many_clusters_is_that_of_a_refit():
    rng, g = np.random.default_rng(2), np.arange(1200).repeat(4)
    x = rng.normal(size=len(g))
    data = pd.DataFrame({"g": g, "x": x, "y": rng.poisson(np.exp(0.3 * x + rng.normal(0, 0.5, 1200)[g]))})
    fit = nw.glmm("y ~ x + (1 | g)", data, "poisson", 7, "model")
    table = fit.influence()
    most = table["cooks_d"].idxmax()
    rest = nw.glmm("y ~ x + (1 | g)", data[g != most], "poisson", 7, "model")
    by_hand = (fit.params - rest.params) / fit.bse
    assert_allclose(table.filter(like="dfbetas").loc[most], by_hand, atol=1e-4)  # where a search ends
