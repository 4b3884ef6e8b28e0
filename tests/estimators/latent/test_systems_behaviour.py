"""Items, several equations and the stabilised slope: with the other options, and with ordinary mistakes."""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import nestwise as nw
from nestwise.models.contextual_system import system_model

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
DATA = pd.read_csv(Path(__file__).parents[2] / "oracles" / "systems.csv")
DATA = DATA.assign(weight=1 + DATA.index % 3, event=1 * (DATA["y"] > 0), won=1 * (DATA["t2"] > 0))
HOLES = DATA.assign(x=DATA["x"].mask(DATA.index % 6 == 0))
THREE, FX, MEDIATION = ["school", "room"], {"fx": ["x1", "x2", "x3"]}, ["m ~ x", "y ~ m + x"]


def fitted(formula, data=DATA, groups="room", **options):
    return nw.contextual(formula, data, groups, **{"covariate": "latent", "cov_type": "robust"} | options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + w1 + w2 + w3", {"groups": THREE, "weights": "weight", "cov_type": "jackknife"}),
        ("y ~ x * w3", {"groups": THREE, "data": HOLES, "missing": "fiml"}),
        ("y ~ x * w3", {"groups": THREE, "population_sizes": {"room": 12, "school": 6}}),
        ("y ~ x + (1 + x | school)", {"groups": "school"}),
    ],
)
def test_a_system_of_one_equation_is_the_latent_model(formula, options):
    plain = fitted(formula, split="x", **options)
    with mock.patch.dict(nw.contextual.__globals__, contextual_model=system_model):
        system = fitted(formula, split="x", **options)
    assert type(system) is not type(plain) and system.llf == pytest.approx(plain.llf, abs=1e-4)
    columns = ["estimate", "se"]
    assert_allclose(system.parameters()[columns], plain.parameters()[columns], rtol=2e-3, atol=1e-4)
    assert_allclose(system.fittedvalues, plain.fittedvalues, atol=1e-3)


@pytest.mark.parametrize("groups", ["room", THREE])
def test_a_saturated_mediation_has_the_slopes_of_its_single_equations(groups):
    fit = fitted(MEDIATION, groups=groups, cov_type="jackknife")
    first, second, total = (fitted(own, groups=groups, cov_type="jackknife") for own in (*MEDIATION, "y ~ x"))
    rows, columns = fit.tidy().drop(["m ~ Intercept", "y ~ Intercept"]), ["estimate", "se"]
    assert_allclose(
        rows.filter(like="y ~", axis=0).sort_index()[columns],
        second.tidy()[1:].sort_index()[columns],
        rtol=2e-3,
    )
    # With unequal sizes, one response says a little about another's means.
    assert_allclose(rows.filter(like="m ~", axis=0)["estimate"], first.params[1:], atol=0.02)
    assert_allclose(fit.indirect().filter(like="total", axis=0)["estimate"], total.params[1:], atol=0.02)


def test_the_interval_of_an_indirect_effect_is_that_of_many_random_draws():
    fit = fitted(MEDIATION, groups=THREE, cov_type="jackknife")
    names, row = ["m ~ x[L3]", "y ~ m[L3]"], fit.indirect(alpha=0.1).loc["x -> m -> y [L3]"]
    cov = fit.cov_params().loc[names, names]
    draws = stats.multivariate_t(fit.params[names], cov, df=35, seed=0).rvs(400_000).prod(axis=1)
    assert_allclose(row[["lower", "upper"]], np.quantile(draws, [0.05, 0.95]), atol=0.02 * row["se"])
    assert row["estimate"] - row["lower"] > 1.1 * (row["upper"] - row["estimate"])


def test_a_moderated_path_gives_its_indirect_effect_at_any_value():
    fit = fitted(["m ~ x * w2", "y ~ m + x"])
    want = (fit.params["m ~ x[L1]"] + 2 * fit.params["m ~ x[L1]:w2"]) * fit.params["y ~ m[L1]"]
    assert fit.indirect(at={"w2": 2}).loc["x -> m -> y [L1]", "estimate"] == pytest.approx(want)


def test_two_random_slopes_add_their_covariance_to_the_indirect_effect():
    fit = fitted(
        ["m ~ x + (1 + x | school)", "y ~ m + x + (1 + m | school)"], groups="school", cov_type="model"
    )
    both = fit.parameters()["estimate"].filter(regex=r"cov\(m ~ x.*y ~ m").item()
    want = fit.params["m ~ x[L1]"] * fit.params["y ~ m[L1]"] + both
    assert fit.indirect().loc["x -> m -> y [L1]", "estimate"] == pytest.approx(want)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (["m ~ fx", "y ~ m + fx"], {"items": FX}),
        (["m ~ fx", "t3 ~ m"], {"items": FX, "groups": THREE}),
        ("won ~ x", {"family": "binomial"}),
        ("event ~ x", {"family": "binomial"}),
        ("y ~ x + x[L1]:x[L2]", {}),
    ],
)
def test_weights_are_copies(formula, options):
    weighted = fitted(formula, weights="weight", scale_weights=False, **options)
    copied = fitted(formula, DATA.loc[DATA.index.repeat(DATA["weight"])].reset_index(), **options)
    assert_allclose(
        weighted.tidy()[["estimate", "se"]], copied.tidy()[["estimate", "se"]], rtol=2e-3, atol=1e-4
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("event ~ x + w1", {"family": "binomial", "split": "x", "groups": THREE, "weights": "weight"}),
        (["m ~ fx", "event ~ m + fx"], {"family": "binomial", "items": FX}),
        ("event ~ x", {"family": "poisson", "data": HOLES, "missing": "fiml", "groups": THREE}),
        ("event ~ x * w2", {"family": "binomial", "population_sizes": {"room": 12}}),
        ("event ~ x + (1 + x | school)", {"family": "binomial", "groups": "school"}),
        (["m ~ x", "won ~ m"], {"family": "binomial", "groups": THREE, "covariate": "stabilised"}),
        (
            ["m ~ fx * w3", "y ~ m"],
            {"items": FX, "groups": THREE, "population_sizes": {"room": 9, "school": 6}},
        ),
        (["m ~ x + w2", "y ~ m + x + m[L1]:x[L2]"], {"data": HOLES, "missing": "fiml"}),
    ],
)
def test_the_scores_are_the_derivatives_of_the_likelihood(formula, options):
    found = fitted(formula, **options).estimate.point
    point, which = found.point + 0.03, np.zeros(1, dtype=int)
    surface, steps = found.surface.settled(point), 1e-4 * np.eye(len(point))
    above, below = (surface.total(point + sign * steps, which)[0] for sign in (1, -1))
    assert_allclose(surface.total(point[None], which)[1][0], (above - below) / 2e-4, atol=5e-3)


def test_the_jackknife_is_that_of_refits():
    data = DATA[DATA["school"] <= 14]
    fit = fitted(["m ~ fx", "y ~ m + fx"], data, "school", items=FX, cov_type="jackknife")
    refits = [fitted(fit.formula, data[data["school"] != k], "school", items=FX).params for k in range(1, 15)]
    assert_allclose(fit.bse, np.sqrt(13 / 14 * ((pd.DataFrame(refits) - fit.params) ** 2).sum()), rtol=2e-3)


@pytest.mark.parametrize("formula", ["y ~ x", MEDIATION, "event ~ x"])
@pytest.mark.parametrize("groups", ["room", THREE])
def test_a_refit_with_a_weight_of_zero_is_that_without_the_cluster(formula, groups):
    fit = fitted(formula, groups=groups, family="binomial" if "event" in formula else None)
    weights = [*(np.ones(len(level)) for level in fit.design.levels), np.ones(fit.nobs)]
    weights[0][3] = 0
    without = fit.model.without(fit.estimate, np.array([3]))
    assert_allclose(fit.model.reweighted(fit.estimate, [tuple(weights)]), without, atol=1e-3)


def test_a_stabilised_slope_exists_where_the_latent_one_does_not_and_has_no_units():
    means = DATA.groupby("room")["x"].transform("mean")
    data = DATA.assign(x=DATA["x"] - 0.8 * means)  # which leaves the means less spread than chance would
    assert np.isnan(fitted("y ~ x", data).params["x[L2]"])
    fit, scaled = (
        fitted("y ~ x", own, covariate="stabilised", cov_type="jackknife")
        for own in (data, data.eval("x = 50 * x + 7"))
    )
    assert fit.tidy().notna().all().all()
    assert_allclose(50 * scaled.tidy()[["estimate", "se"]][1:], fit.tidy()[["estimate", "se"]][1:], rtol=1e-4)


def test_unequal_loadings_are_reported():
    assert fitted("y ~ fx", items=FX).equal_loadings.loc["fx", "p_value"] > 0.05
    data = DATA.assign(x2=DATA["x2"] - 0.8 * DATA.groupby("room")["x"].transform("mean"))
    with pytest.warns(nw.NestwiseWarning, match="contradict equal loadings of 'fx'"):
        assert fitted("y ~ fx", data, items=FX).llf > -3238  # another peak is 6 lower


def test_omega_and_the_standardised_loadings_follow_from_the_parameters():
    fit = fitted("y ~ fx", items=FX)
    named, loadings = fit.parameters()["estimate"], fit.loadings["estimate"].to_numpy()
    for level in ("L1", "L2"):
        true, error = named[f"var(fx[{level}])"], named.filter(regex=rf"Residual of x\d\[{level}").to_numpy()
        assert fit.omega.loc["fx", level] == pytest.approx(
            1 / (1 + error.sum() / (true * loadings.sum() ** 2))
        )
        assert_allclose(fit.loadings[level] ** 2, 1 / (1 + error / (true * loadings**2)))


def test_compare_tests_a_direct_path():
    full, only_through = fitted(MEDIATION), fitted(["m ~ x", "y ~ m"])
    row = nw.compare(only_through, full).iloc[1]
    assert row["df"] == 2 and row["p_value"] < 0.01


def test_an_outcome_of_the_top_groups_has_a_summary_and_a_table():
    for formula, options in (("t2 ~ x", {}), ("won ~ x", {"family": "binomial"})):
        fit = fitted(formula, **options)
        assert "x[L2]" in str(fit) and "x[L1]" not in fit.params and "ICC" not in nw.table(fit).to_markdown()


def test_an_outcome_of_groups_without_residual_variance_has_intervals():
    means = DATA.groupby("room")[["x", "w2"]].transform("mean")
    fit = fitted("t ~ x", DATA.assign(t=means["x"] + 0.1 * means["w2"]), cov_type="jackknife")
    assert fit.varcomp["estimate"].iloc[0] == 0 and fit.tidy().notna().all().all()


def test_a_linear_fit_of_two_values_says_so():
    with pytest.warns(nw.NestwiseWarning, match="family='binomial'"):
        fitted("event ~ x")
    fitted("event ~ x", family="gaussian")
    with pytest.warns(nw.NestwiseWarning, match="'event' has only two values.*final outcome only"):
        fitted(["event ~ x", "m ~ event"])


@pytest.mark.parametrize(
    ("formula", "groups", "name", "part"),
    [
        ("t2 ~ x", "room", "x", "x[L2]"),
        ("t3 ~ x", THREE, "x", "x[L3]"),
        ("y ~ m2", THREE, "m2", "m2[L2]"),
        ("t2 ~ x", THREE, "x", "x[L2]"),
        (["m2 ~ x", "y ~ m2"], "room", "m2", "y ~ m2[L2]"),
        (["m2 ~ x", "y ~ m2"], THREE, "m2", "y ~ m2[L2]"),
    ],
)
def test_the_average_slope_is_that_of_the_lowest_part_which_has_one(formula, groups, name, part):
    fit, columns = fitted(formula, groups=groups), ["estimate", "se"]
    assert_allclose(fit.slopes(name).iloc[0][columns], fit.tidy().loc[part, columns], rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (["m ~ y", "y ~ m + x"], {}, "circle"),
        (["y ~ x", "y ~ m"], {}, "'y'"),
        ("y ~ fx", {"items": {"fx": ["x1", "x2"]}}, "at least three items"),
        ("y ~ fx", {"items": {"fx": ["x1", "x2", "x4"]}}, "x4"),
        ("y ~ fx", {"items": ["x1", "x2", "x3"]}, "items gives the columns"),
        ("y ~ x", {"items": FX}, "'fx'"),
        ("y ~ fx", {"items": FX, "data": DATA.assign(x2=-DATA["x2"])}, "'x2' runs against"),
        ("y ~ fx", {"items": {"fx": ["x1", "x2", "m2"]}}, "'m2' is constant inside"),
        ("fx ~ m", {"items": FX, "family": "ordinal"}, "takes no family"),
        ("y ~ x + x[L1]:x[L3]", {}, "no slope for 'x\\[L3\\]'"),
        ("y ~ x + x[L1]:x[L2]", {"groups": THREE}, "would not factor"),
        ("t2 ~ x + w1", {"split": "x"}, "only its group part"),
        ("y ~ x", {"family": "binomial"}, "'y'"),
        ("event ~ x", {"link": "probit"}, "needs a family"),
        (MEDIATION, {"covariate": "manifest", "cov_type": "cr2"}, "several equations"),
    ],
)
def test_a_mistake_is_named(formula, options, message):
    with pytest.raises(nw.DataError, match=message):
        fitted(formula, **options)
