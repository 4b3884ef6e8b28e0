"""Average marginal effects as the outcome of step two."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.simulation.populations.estimates import logit_slopes, marginal_slopes


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(4)
    rows = pd.DataFrame({"g": np.arange(1200) % 4, "x": rng.normal(size=1200), "d": rng.integers(0, 2, 1200)})
    latent = 0.2 * rows["g"] * rows["x"] + 0.5 * rows["d"] + rng.logistic(size=1200)
    return rows.assign(
        y=(latent > 0.5).astype(int),
        rating=np.digitize(latent, [-1, 0, 1.5]),
        f=rng.choice(list("abc"), 1200),
        w=rng.uniform(0.5, 2, 1200),
    )


@pytest.mark.parametrize("model", ["logit", "probit"])
def test_effects_and_errors_match_statsmodels(people, model):
    first = nw.twostep("y ~ x + d", people, "g", model, effects="marginal")
    expected = getattr(smf, model)("y ~ x + d", people.query("g == 2")).fit(disp=0).get_margeff(dummy=True)
    assert_allclose([first.params.loc[2], first.bse.loc[2]], [expected.margeff, expected.margeff_se], 1e-5)
    second = first.edv("x ~ g", method="ols")
    assert_allclose(second.se, first.bse["x"])
    assert "average marginal effects" in second.notes[0]


@pytest.mark.parametrize(
    ("model", "family"),
    [("ols", "gaussian"), ("ologit", "ordinal"), ("poisson", "poisson"), ("negbin", "negbin")],
)
@pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
def test_they_are_the_slopes_of_the_units_own_fit(people, model, family):
    formula = "rating ~ x * f + I(x ** 2)"
    first = nw.twostep(formula, people, "g", model, "w", effects="marginal")
    own = nw.pooled(formula, people.query("g == 1"), family=family, weights="w", cov_type="robust")
    expected = pd.concat([own.slopes("x"), own.slopes("f")])
    assert_allclose(
        first.tidy().loc[1].loc[expected.index, ["estimate", "se"]], expected[["estimate", "se"]], 1e-3
    )


@pytest.mark.parametrize(
    ("effects", "formula"), [("coefficients", logit_slopes), ("marginal", marginal_slopes)]
)
def test_the_studies_closed_forms_are_step_one(people, effects, formula):
    halves = people.assign(d=people.index // 4 % 2)
    first = nw.twostep("y ~ d", halves, "g", "logit", effects=effects)
    expected = formula(halves.pivot_table("y", "g", "d").to_numpy(), 150)
    assert_allclose(np.column_stack([first.params["d"], first.bse["d"] ** 2]), expected, rtol=1e-6)


def test_only_effects_that_need_a_missing_coefficient_are_missing(people):
    with pytest.warns(nw.NestwiseWarning, match="no marginal effect of 'f.T.c.'"):
        first = nw.twostep("y ~ x + f", people.query("g > 0 or f != 'c'"), "g", "logit", effects="marginal")
    assert first.params.loc[0].isna().to_list() == first.bse.loc[0].isna().to_list() == [False, False, True]


def test_the_effect_of_x_in_a_unit_that_lacks_a_category(case):
    data = case("twostep_marginal_absent")
    with pytest.warns(nw.NestwiseWarning, match="'0' .no marginal effect of 'rel.T.b.', 'rel.T.c.', because"):
        first = nw.twostep("y ~ x + rel", data, "c", "logit", effects="marginal")
    expected = smf.logit("y ~ x + rel", data.query("c == 0")).fit(disp=0).get_margeff().summary_frame()
    assert_allclose([first.params.loc[0, "x"], first.bse.loc[0, "x"]], expected.loc["x"].iloc[:2], rtol=1e-5)
    assert first.params.loc[0, "x"] == pytest.approx(0.1916, abs=5e-5)
    assert first.edv("x ~ 1", method="ols").nobs == 8
    ordered = nw.twostep("o ~ x", data, "c", "ologit", effects="marginal")
    assert ordered.params.loc[2, "x"] == pytest.approx(0.5781, abs=5e-5) and ordered.problems.empty


@pytest.mark.filterwarnings("ignore:Step one is incomplete")
@pytest.mark.parametrize(
    "lacks", ["f == 'a'", "f == 'c'", "rating == 0", "rating == 2", "f == 'a' or rating == 3"]
)
@pytest.mark.parametrize(
    ("model", "family"), [("ols", "gaussian"), ("ologit", "ordinal"), ("poisson", "poisson")]
)
def test_a_unit_that_lacks_a_category_keeps_its_own_slope(people, model, family, lacks):
    people = people.query(f"g > 0 or not ({lacks})")
    first = nw.twostep("rating ~ x * f", people, "g", model, "w", effects="marginal")
    own = nw.pooled("rating ~ x * f", people.query("g == 0"), family=family, weights="w", cov_type="robust")
    expected = own.slopes("x")[["estimate", "se"]].iloc[0]
    assert_allclose([first.params.loc[0, "x"], first.bse.loc[0, "x"]], expected, rtol=1e-3)
    assert np.isnan(first.params.loc[0, "f[T.c]"]) == lacks.startswith("f")


@pytest.mark.parametrize("model", ["ols", "logit"])
def test_a_predictor_that_is_constant_in_a_unit_has_no_effect_there(people, model):
    people = people.assign(x=people["x"].where(people["g"] > 0, 1000.0))
    with pytest.warns(nw.NestwiseWarning, match="no marginal effect of 'x', because 'x' does not vary"):
        first = nw.twostep("y ~ x + d", people, "g", model, effects="marginal")
    assert first.params.loc[0].isna().to_list() == [True, False]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ 1", {}, "needs a predictor"),
        ("y ~ I(x > 0)", {}, "no marginal effect"),
        ("y ~ x", {"model": smf.logit}, "built-in model"),
        ("y ~ x", {"effects": "margins"}, "Did you mean 'marginal'"),
    ],
)
def test_what_has_none_is_refused(people, formula, options, message):
    with pytest.raises(nw.DataError, match=message):
        nw.twostep(formula, people, "g", **{"model": "logit", "effects": "marginal"} | options)
