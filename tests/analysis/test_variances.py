"""R squared, and intervals for variances and for standardised slopes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import nestwise as nw
from nestwise.models import standardized
from nestwise.studies.intervals import wording
from nestwise.studies.intervals.variances import PROFILE, variance_coverage

ENDS = ["lower", "upper"]
pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")


def test_r2_matches_performance(pupils, full, logistic, r):
    three = nw.lmm("y ~ x + z + (1 | school/room)", pupils)
    for name, fit in {"slope": full, "three": three, "logistic": logistic}.items():
        assert_allclose(fit.r2[["marginal", "conditional"]], r["r2"][name], rtol=1e-4)


def test_the_sources_follow_rights_and_sterbas_formulas(pupils):
    data = pupils.assign(c=pupils["x"] - pupils.groupby("school")["x"].transform("mean"))
    fit = nw.lmm("y ~ c + z + (1 + c | school)", data)
    (_, within, between), tau = fit.params, fit.effects_cov.diagonal()
    parts = [
        between**2 * data["z"].var(),
        within**2 * data["c"].var(),
        tau[0],
        tau[1] * data["c"].var(ddof=0),
        fit.sigma2,
    ]
    assert_allclose(fit.r2.iloc[2:], parts / np.sum(parts))


def test_profile_intervals_match_lme4(pupils, r):
    """lme4 gives SDs and correlations, from splines through its profiles."""
    slope = nw.lmm("y ~ x * z + kind + (1 + x | school)", pupils, reml=False).variance_intervals()[ENDS]
    assert_allclose(slope.iloc[[0, 2, 3]] ** 0.5, np.array(r["profile"]["slope"])[[0, 2, 3]], rtol=2e-4)
    assert_allclose(slope.loc["cor(Intercept, x | school)"], r["profile"]["slope"][1], atol=2e-4)
    three = nw.lmm("y ~ x + z + (1 | school/room)", pupils, reml=False)
    same = nw.contextual("y ~ x + z", pupils, ["school", "room"], covariate="manifest", split=[])
    for fit in (three, same):
        assert_allclose(
            fit.variance_intervals()[ENDS].iloc[[1, 0, 2]] ** 0.5, r["profile"]["three"], rtol=2e-4
        )
    laplace = nw.glmm("event ~ x + z + (1 | school)", pupils, n_quad=1, cov_type="model")
    assert_allclose(laplace.variance_intervals()[ENDS].iloc[:1] ** 0.5, r["profile"]["logistic"], rtol=1e-3)


@pytest.mark.parametrize("spread", [0.0, 0.25, 0.4, 2.0])
def test_the_icc_of_equal_groups_has_its_closed_form(spread):
    rng, g = np.random.default_rng(1), np.repeat(np.arange(12), 6)
    y = spread * rng.normal(size=12)[g] + rng.normal(size=72)
    ratio = stats.f_oneway(*y.reshape(12, 6)).statistic

    def deviance(icc):
        theta = 1 + 6 * icc / (1 - icc)
        return 11 * np.log(theta) + 71 * np.log(60 + 11 * ratio / theta)

    best = max(0, (ratio - 1) / (ratio + 5))

    def excess(icc):
        return deviance(icc) - deviance(best) - stats.chi2.ppf(0.9, 1)

    want = [
        best,
        0 if excess(0) < 0 else optimize.brentq(excess, 0, best),
        optimize.brentq(excess, best, 0.999),
    ]
    fit = nw.lmm("y ~ 1 + (1 | g)", pd.DataFrame({"y": 1e4 * y, "g": g}))
    assert_allclose(fit.variance_intervals(0.1, only="icc(g)").iloc[0], want, atol=2e-4)


def test_a_singular_fit_has_the_same_intervals_wherever_zero_lies(pupils):
    found = [
        nw.lmm("y ~ x + (1 + u + v | school)", pupils.assign(v=pupils["v"] + by)).variance_intervals()
        for by in (0, 50)
    ]
    rows = ["var(u | school)", "cov(u, v | school)", "var(v | school)", "icc(school)"]
    assert_allclose(found[0].loc[rows], found[1].loc[rows], atol=5e-4)
    assert found[0].loc["cor(Intercept, u | school)", ENDS].to_list() == [-1, 1]


def test_a_weighted_fit_gets_wald_intervals_with_its_own_errors(pupils):
    fit = nw.lmm("y ~ x + (1 | school)", pupils, weights="weight")
    estimate, se = fit.varcomp.iloc[0]
    want = estimate * np.exp(stats.t.ppf([0.025, 0.975], 23) * se / estimate)
    assert_allclose(fit.variance_intervals()[ENDS].iloc[0], want, rtol=1e-6)
    with pytest.raises(nw.DataError, match="no likelihood"):
        fit.variance_intervals(method="profile")


@pytest.mark.parametrize("covariate", ["latent", "manifest"])
def test_standardised_slopes_get_the_jackknife_of_the_whole_calculation(covariate):
    data = pd.read_csv(Path(__file__).parents[1] / "oracles" / "contextual.csv").query("school <= 12")

    def fit(rows):
        return nw.contextual(
            "y ~ x + w1", rows, ["school", "room"], covariate=covariate, split="x", cov_type="model"
        )

    whole = fit(data)
    shifts = np.array(
        [fit(data[data["school"] != s]).standardized - whole.standardized for s in range(1, 13)]
    )
    se = whole.standardized_intervals()["se"]
    assert_allclose(se, np.sqrt(11 / 12 * (shifts**2).sum(axis=0)), rtol=1e-4)
    assert se.notna().sum() >= 2


@pytest.mark.parametrize(("groups", "spread"), [(14, 0.35), (104, 1.0)])
def test_short_searches_give_the_standardised_intervals_of_whole_fiml_fits(groups, spread, monkeypatch):
    """The first has refits near the boundary, and the second leaves out sets of groups."""
    rng, g = np.random.default_rng(3), np.repeat(np.arange(groups), 8)
    x = rng.normal(size=len(g)) + spread * rng.normal(size=groups)[g]
    y = x + rng.normal(size=groups)[g] + rng.normal(size=len(g))
    data = pd.DataFrame({"g": g, "x": np.where(rng.random(len(g)) < 0.2, np.nan, x), "y": y})
    fit = nw.contextual("y ~ x", data, "g", covariate="latent", missing="fiml", cov_type="model")
    assert fit.model.without_sets(fit.estimate, np.arange(groups))
    quick = fit.standardized_intervals()["se"]
    monkeypatch.setattr(type(fit.model), "without_sets", lambda *_: {})
    assert_allclose(quick, fit.standardized_intervals()["se"], rtol=1e-3)  # a refit stops within 0.003 SE


def test_groups_that_are_wholly_sampled_explain_what_the_manifest_model_does():
    rng, g = np.random.default_rng(2), np.repeat(np.arange(10), 40)
    x = rng.normal(size=400) + 0.4 * rng.normal(size=10)[g]
    data = pd.DataFrame(
        {"g": g, "x": x, "y": x + 2 * x.reshape(10, 40).mean(axis=1)[g] + rng.normal(size=400)}
    )
    whole = nw.contextual("y ~ x", data, "g", covariate="latent", population_sizes={"g": 40})
    manifest = nw.contextual("y ~ x", data, "g", covariate="manifest")
    assert_allclose(whole.r2, manifest.r2, atol=1e-3)  # a divisor of n against one of n - 1
    assert whole.standardized_intervals()["se"].gt(0).all()


def test_the_page_sets_profile_intervals_beside_symmetric_ones():
    table = variance_coverage(12, 0)
    assert table.groupby("method")["coverage"].mean().idxmax() == PROFILE
    assert "of 4 cells" in wording.variance_answer(table) and len(wording.variance_cells(table)) == 6


@pytest.mark.parametrize("covariate", ["manifest", "latent"])
@pytest.mark.parametrize("groups", [["cluster"], ["cluster", "group"]])
def test_standardized_intervals_of_many_clusters_are_the_jackknife_s(covariate, groups, monkeypatch):
    rng, group = np.random.default_rng(0), np.arange(1800) // 3
    x, z, noise = (
        rng.normal(size=(3, 1800))
        + rng.normal(size=(3, 600))[:, group]
        + rng.normal(size=(3, 200))[:, group // 3]
    )
    data = pd.DataFrame({"cluster": group // 3, "group": group, "x": 5 * x, "z": z, "y": 2 * x + z + noise})
    fit = nw.contextual("y ~ x + z", data, groups, covariate=covariate, split=["x"], cov_type="model")
    monkeypatch.setattr(standardized, "_FOLDS", 200)
    by_refits = fit.standardized_intervals()["se"]
    monkeypatch.setattr(standardized, "_MANY", 200)
    monkeypatch.setattr(standardized, "_SLIGHT", 1.0)
    by_influence = fit.standardized_intervals()["se"]
    assert not by_influence.equals(by_refits)
    assert_allclose(by_influence, by_refits, rtol=0.05)  # the two differ by a few times 1 / clusters
