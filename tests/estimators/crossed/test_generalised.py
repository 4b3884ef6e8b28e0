"""What users meet with a family and crossed groups. The data are synthetic."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

TERMS = "x + easy + (1 | person) + (1 | item)"


@pytest.fixture(scope="module")
def data():
    rng, (person, item) = np.random.default_rng(1), np.divmod(np.arange(320), 8)
    x, noise = rng.normal(size=(2, 320))
    eta = 0.7 * rng.normal(size=40)[person] + 0.7 * rng.normal(size=8)[item] + 0.3 * x
    columns = {"person": person, "item": item, "easy": item % 2, "x": x, "row": np.arange(320)}
    for name, linear in {"": eta, "wide_": eta + 0.7 * noise}.items():
        columns[f"{name}count"] = rng.poisson(np.exp(1 + linear))
        columns[f"{name}events"] = rng.binomial(12, 1 / (1 + np.exp(-linear)))
    return pd.DataFrame(columns).assign(
        yes=eta + rng.logistic(size=320) > 0, grade=np.digitize(eta + noise, [0, 1])
    )


def test_the_summary_says_crossed_and_laplace(data):
    fit = nw.glmm(f"yes ~ {TERMS}", data, n_quad=1)
    assert "item with person" in str(fit) and "Laplace approximation" in str(fit) and fit.n_quad == 1
    assert_allclose(fit.refit(data["yes"].to_numpy()[None]).se[0], fit.bse)
    assert_allclose(fit.predict(data), fit.fittedvalues)


def test_with_precise_groups_the_default_is_the_regression_of_their_means(data):
    """Counts in the thousands pin each item down, so that 8 items with 2 coefficients leave 6 df."""
    rng = np.random.default_rng(0)
    effects, persons = rng.normal(size=8), rng.normal(0, 0.05, 40)
    counts = data.assign(count=rng.poisson(np.exp(9 + effects[data["item"]] + persons[data["person"]])))
    fit, plain = (nw.glmm(f"count ~ {TERMS}", counts, "poisson", cov_type=kind) for kind in ("auto", "model"))
    means = nw.pooled("effect ~ easy", pd.DataFrame({"effect": effects, "easy": np.arange(8) % 2}))
    assert fit.cov_type == "multiway" and np.isinf(plain.df).all()
    columns = ["se", "df"]
    assert_allclose(
        fit.tidy().loc["easy", columns], means.tidy().loc["easy", columns], rtol=0.01
    )  # Poisson noise


def test_cut_points_are_widened_as_an_intercept_is(data):
    ordinal, binary = (nw.glmm(f"I(1 * yes) ~ {TERMS}", data, family) for family in ("ordinal", "binomial"))
    same = ordinal.tidy().loc[["cut1", "x", "easy"], ["se", "df"]]
    assert_allclose(same, binary.tidy()[["se", "df"]], rtol=1e-3)


def test_overdispersion_widens_the_default_errors_and_can_be_modelled(data):
    for outcome, family in [("wide_count", "poisson"), ("cbind(wide_events, 12 - wide_events)", "binomial")]:
        fit = nw.glmm(f"{outcome} ~ {TERMS}", data, family)
        assert fit.bse["x"] > 1.2 * fit.model_bse["x"]
    assert nw.glmm(f"wide_count ~ {TERMS}", data, "negbin").estimate.values[-1] > 0.2
    fit = nw.glmm(f"cbind(wide_events, 12 - wide_events) ~ {TERMS} + (1 | row)", data)
    assert abs(fit.varcomp["estimate"].iloc[-1] - 0.49) < 3 * fit.varcomp["se"].iloc[-1]


def test_no_dispersion_is_a_boundary_fit_with_poissons_likelihood(data):
    tight = data.assign(count=np.round(np.exp(1 + np.sin(data["person"]) + np.cos(data["item"]) / 2)))
    with pytest.warns(nw.BoundaryWarning, match="dispersion"):
        fit = nw.glmm(f"count ~ {TERMS}", tight, "negbin")
    assert fit.llf == pytest.approx(nw.glmm(f"count ~ {TERMS}", tight, "poisson").llf, abs=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (f"yes ~ {TERMS}", {"n_quad": 7}, "leave n_quad out"),
        (f"yes ~ {TERMS}", {"cov_type": "jackknife"}, "independent clusters"),
        (f"yes ~ I(yes & (x > 1)) + {TERMS}", {}, "separat|predicts"),
        (f"I(item > 2) ~ {TERMS}", {}, "does not vary inside any group of 'item'"),
        ("yes ~ x + (1 | person) + (1 + easy | item)", {}, "not identified"),
    ],
)
def test_a_mistake_is_explained(data, formula, options, message):
    with pytest.raises(nw.DataError, match=message):
        nw.glmm(formula, data, **options)


def test_labels_that_start_afresh_stop_a_logistic_fit(case):
    with pytest.raises(nw.DataError, match="school/room_in_school"):
        nw.glmm("I(y > 0) ~ x + (1 | school) + (1 | room_in_school)", case("three_level"))


def test_a_crossed_fit_can_be_checked_by_simulation(data):
    assert "multilevel" in str(nw.check(nw.glmm(f"grade ~ {TERMS}", data, "ordinal"), reps=4))
