"""The planner's samples have the stated population, and are fitted as a user's would be."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.planning.plan.contextual import ContextualScenario
from nestwise.planning.plan.linear import LinearScenario
from nestwise.planning.plan.two_level import TwoLevelScenario
from nestwise.simulation.populations.two_level import pseudo_rows

FORMULA = "y ~ x * z + (1 + x | group)"
FITS = {
    "logistic": lambda rows: nw.glmm(FORMULA, rows, cov_type="model"),
    "twostep": lambda rows: nw.twostep("y ~ x", rows, groups="group").edv("x ~ z"),
}


@pytest.mark.filterwarnings("ignore::nestwise.NestwiseWarning")
@pytest.mark.parametrize("binary", [(), ("x", "z")])
@pytest.mark.parametrize(("model", "n1"), [("logistic", 15), ("twostep", 25)])
def test_a_simulated_fit_is_the_fit_of_its_rows(model, n1, binary):
    odds = {"prevalence": 0.4, "cov_type": "model"} if model == "logistic" else {}
    scenario = TwoLevelScenario(model, {"x:z": 1.3}, None, 0.3, 0.8, slope_sd=0.7, binary=binary, **odds)
    run = nw.simulate(scenario.study({"n2": 41, "n1": n1}), reps=2, store=False)
    fit, term = FITS[model](run.replay(1)), "z" if model == "twostep" else "x:z"
    ours = run.replications().loc[1, ["estimate", "se", "df"]].astype(float)
    assert_allclose(ours, [fit.params[term], fit.bse[term], fit.df[term]], rtol=1e-4)  # the optimisers' own


def first_fit(scenario, sizes):
    run = nw.simulate(scenario.study(sizes), reps=2, store=False)
    return run.replay(1), run.replications().query("rep == 1")[["estimate", "se", "df"]].iloc[0]


@pytest.mark.filterwarnings("ignore::nestwise.NestwiseWarning")
@pytest.mark.parametrize(
    ("effects", "icc", "options"),
    [
        ({"x:z": 0.3}, 0.3, {"slope_sd": 0.7}),
        ({"x:z": 0.3}, 0.3, {"slope_sd": 0.7, "binary": ("x", "z"), "allocation": 0.3, "r2": (0.3, 0.5)}),
        ({"z": 0.3}, 0.3, {"binary": "z", "r2": (0.7, 0.5), "dropout": (0.2, 0.5), "cov_type": "jackknife"}),
        ({"z": 0.3}, (0.2, 0.2), {"binary": "z", "r2": (0.5, 0.3, 0.2), "dropout": (0.2, 0.3, 0.4)}),
        ({"w": 0.3}, (0.2, 0.2), {"binary": "w", "slope_sd": 0.6}),
    ],
)
def test_a_simulated_linear_fit_is_that_of_its_rows(effects, icc, options):
    scenario, term = LinearScenario(effects, None, icc, 0.5, **options), next(iter(effects))
    rows, ours = first_fit(scenario, {"n2": 41, "n1": 5} if icc == 0.3 else {"n3": 30, "n2": 4, "n1": 5})
    fit = nw.lmm(scenario.formula, rows, cov_type=options.get("cov_type"))
    assert_allclose(ours, [fit.params[term], fit.bse[term], fit.df[term]], rtol=1e-4)


@pytest.mark.filterwarnings("ignore::nestwise.NestwiseWarning")
@pytest.mark.parametrize(
    ("groups", "options", "close"),
    [(70, {}, 1e-4), (20, {"allocation": 0.3, "dropout": (0.1, 0.2)}, 1e-4), (20, {}, 0.03)],
)
def test_the_logistic_default_is_glmms_or_stands_in_for_its_jackknife(groups, options, close):
    scenario = TwoLevelScenario("logistic", {"z": 2}, None, 0.2, 0, binary="z", prevalence=0.4, **options)
    rows, ours = first_fit(scenario, {"n2": groups, "n1": 15})
    fit = nw.glmm("y ~ z + (1 | group)", rows)
    assert_allclose(ours, [fit.params["z"], fit.bse["z"], fit.df["z"]], rtol=close)


@pytest.mark.filterwarnings("ignore::nestwise.NestwiseWarning")
@pytest.mark.parametrize(
    ("covariate", "cov_type", "spread"),
    [("latent", "jackknife", 0), ("manifest", "robust", 0), ("latent", "robust", 0.5)],
)
def test_a_planned_difference_is_the_fits_contrast(covariate, cov_type, spread):
    scenario = ContextualScenario(
        {"x[L3]": 0.4}, "x[L3] - x[L2]", (0.3, 0.3), spread, covariate, None, cov_type
    )
    rows, ours = first_fit(scenario, {"n3": 30, "n2": 4, "n1": 6})
    fit = nw.contextual("y ~ x", rows, ["cluster", "group"], covariate=covariate, cov_type=cov_type)
    assert_allclose(ours[:2], fit.contrast("`x[L3]` - `x[L2]`")[["estimate", "se"]].iloc[0], rtol=1e-4)


@pytest.mark.parametrize("n", [1, 2, 7])
def test_pseudo_rows_have_the_moments_of_rows(n):
    factor = pseudo_rows(np.full(40_000, n), 3, np.random.default_rng(n))
    products = factor.mT @ factor
    assert_allclose(products.mean(axis=0), n * np.eye(3), atol=0.08)  # four MCSEs at n = 7
    assert_allclose(products.var(axis=0), n * np.array([[0, 1, 1], [1, 2, 1], [1, 1, 2]]), 0.08, 1e-9)


def test_prevalence_is_the_share_of_ones():
    truth = TwoLevelScenario("logistic", {"x": 1.0001}, None, 0.4, 0.0, prevalence=0.1).population
    samples = truth.draw({"n2": 20_000, "n1": 2}, np.random.default_rng(0), 5)
    assert samples.y.mean() == pytest.approx(0.1, abs=0.003)  # four MCSEs
    assert truth.intercept_variance / (truth.intercept_variance + np.pi**2 / 3) == pytest.approx(0.4)


def test_contextual_effects_are_correlations_and_iccs_run_outermost_first():
    effects = {"x[L1]": 0.1, "x[L2]": -0.3, "x[L3]": 0.5}
    roots = ContextualScenario(effects, None, (0.1, 0.3), 0.0, "latent", (0.25, 0.15)).population.roots()
    (xx, xy), (_, yy) = (roots @ roots.mT).transpose(1, 2, 0)
    assert_allclose([xx, yy, xy / np.sqrt(xx * yy)], [[0.6, 0.15, 0.25], [0.6, 0.3, 0.1], [0.1, -0.3, 0.5]])


def test_covariates_explain_their_shares_and_units_are_lost_at_their_rates():
    truth = LinearScenario(
        {"z": 1e-9}, None, (0.2, 0.3), 0.0, r2=(0.7, 0.4, 0.5), dropout=(0.1, 0.2, 0.3)
    ).population
    samples = truth.draw({"n3": 8000, "n2": 4, "n1": 6}, np.random.default_rng(0), 1)
    x, y = samples.design(["c1", "c2", "c3"])[0], samples.design(["y"])[0, :, 0]
    assert_allclose(np.linalg.lstsq(x, y)[0] ** 2, [0.5 * 0.5, 0.4 * 0.3, 0.7 * 0.2], rtol=0.08)  # four MCSEs
    assert_allclose([y @ y / samples.sizes.sum(), samples.sizes.mean() / 6], [1, 0.9 * 0.8 * 0.7], rtol=0.02)
