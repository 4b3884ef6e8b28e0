"""One regression written in two ways: absorbed groups and their dummies, whole weights and copies."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

PUPILS = pd.read_csv(Path(__file__).parents[2] / "oracles" / "lmm.csv").query("school <= 10")
PUPILS = PUPILS[PUPILS.groupby("room")["y"].transform("size") > 3].reset_index(drop=True)
PUPILS = PUPILS.assign(
    high=1 * (PUPILS["y"] > PUPILS.groupby("room")["y"].transform("median")),
    count=np.random.default_rng(0).poisson(3 * np.exp(PUPILS["y"] / 5)),
    grade=np.digitize(PUPILS["y"], [0, 2]),
    w=PUPILS["weight"] ** 2 * np.where(PUPILS["school"] < 3, 8, 1),  # which lowers the jackknife's df
    copies=1 + PUPILS.index % 3,
    partly=PUPILS["room"].where(PUPILS["kind"] != "a", -1),  # one group spans the clusters
)
OUTCOMES = {"gaussian": "y", "binomial": "high", "poisson": "count"}

pytestmark = pytest.mark.filterwarnings(
    "ignore:There is no standard error",
    "ignore:With .* trials a group",
    "ignore:The maximum lies on the boundary",
)


@pytest.mark.parametrize("cov_type", ["cr2", "jackknife", "stata"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("family", "absorb"),
    [
        ("gaussian", "school"),
        ("gaussian", "room"),
        ("gaussian", "kind"),
        ("gaussian", "partly"),
        ("binomial", "room"),
        ("poisson", "school"),
    ],
)
def test_absorbing_groups_is_giving_them_dummies(family, absorb, weights, cov_type):
    formula, options = f"{OUTCOMES[family]} ~ x + v", {"weights": weights, "cov_type": cov_type}
    absorbed = nw.pooled(formula, PUPILS, family, "school", absorb, **options)
    dummies = nw.pooled(f"{formula} + C({absorb})", PUPILS, family, "school", **options)
    slopes = ["x", "v"]
    assert_allclose(absorbed.tidy().loc[slopes], dummies.tidy().loc[slopes], rtol=1e-5, atol=1e-7)
    assert_allclose(absorbed.test("x = 0, v = 0"), dummies.test("x = 0, v = 0"), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("family", "outcome"), [("gaussian", "y"), ("ordinal", "grade"), ("negbin", "count")]
)
def test_the_jackknife_refits_without_a_cluster_that_has_its_own_dummy(family, outcome):
    formula = f"{outcome} ~ x + C(school)"
    fit = nw.pooled(formula, PUPILS, family, "school", cov_type="jackknife")
    slopes = [nw.pooled(formula, PUPILS.query(f"school != {k}"), family).params["x"] for k in range(1, 11)]
    assert fit.bse["x"] == pytest.approx(np.sqrt(9 * np.mean((slopes - fit.params["x"]) ** 2)), rel=1e-5)


def test_nothing_is_left_to_refit_if_one_cluster_informs_the_only_term():
    fit = nw.pooled("y ~ 0 + I(1 * (school == 1))", PUPILS, cluster="school", cov_type="jackknife")
    assert fit.bse.isna().all()


@pytest.mark.parametrize("absorb", [None, "room"])
@pytest.mark.parametrize("family", OUTCOMES)
def test_a_whole_weight_is_that_many_copies_inside_the_cluster(family, absorb):
    formula, copies = f"{OUTCOMES[family]} ~ x + v", PUPILS.loc[PUPILS.index.repeat(PUPILS["copies"])]
    fit = nw.pooled(formula, PUPILS, family, "school", absorb, "copies", cov_type="jackknife")
    same = nw.pooled(formula, copies, family, "school", absorb, cov_type="jackknife")
    assert_allclose([fit.params, fit.bse], [same.params, same.bse], rtol=1e-6)
