"""REML with a link against glmmTMB, and the quick profile of one variance against the general one."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import nestwise as nw

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
CELLS = "event ~ sex + race + education + (1 | sex:race:education)"


@pytest.fixture(scope="module")
def people():
    return pd.read_csv(Path(__file__).parents[1] / "oracles" / "restricted.csv")


@pytest.mark.parametrize("number", range(6))
def test_one_point_matches_glmmtmb(people, oracle, number):
    theirs = oracle("restricted")["fits"][number]
    fit = nw.glmm(theirs["formula"], people, theirs["family"], 1, "model", link=theirs["link"], reml=True)
    assert fit.estimate.kind == "REML" and fit.llf == pytest.approx(theirs["llf"], abs=1e-6)
    assert_allclose(fit.params, theirs["coef"], atol=2e-5)
    assert_allclose(fit.bse, theirs["se"], rtol=2e-4)
    assert_allclose(np.sort(fit.estimate.values[len(fit.params) :]), theirs["others"], atol=3e-4)


def test_quadrature_is_near_the_likelihood_with_the_coefficient_integrated_out(people):
    fit = nw.glmm("event ~ 1 + (1 | cell)", people, reml=True)
    full, grid = fit.estimate.model.by_ml().with_points(15), np.linspace(-2, 2, 41)

    def integrated(variance):
        return special.logsumexp([full.loglik(np.array([b, variance])) for b in grid]) + np.log(0.1)

    best = optimize.minimize_scalar(lambda v: -integrated(v), bounds=(0.1, 3), options={"xatol": 1e-3})
    assert fit.varcomp["estimate"].item() == pytest.approx(best.x, rel=0.005)
    assert fit.llf == pytest.approx(-best.fun, abs=0.05)


def test_the_variance_leaves_the_zero_of_ml_or_stays_there(people):
    samples = [people.assign(event=y) for y in np.random.default_rng(3).binomial(1, 0.4, (6, len(people)))]
    assert any(
        nw.glmm(CELLS, rows).singular and not nw.glmm(CELLS, rows, reml=True).singular for rows in samples
    )
    even = nw.glmm(CELLS, people.assign(event=np.arange(len(people)) % 2), reml=True)
    assert even.singular and even.varcomp["estimate"].item() == 0
    assert even.variance_intervals().iloc[0, 1] == 0 and np.isfinite(even.bse).all()


@pytest.mark.parametrize("random", ["(1 | block)", "(1 | block) + (1 | block:sex) + (1 | block:race)"])
def test_the_jackknife_refits_by_reml(people, random):
    formula = f"count ~ x + {random}"
    people = people[people["block"] <= 5]
    fit = nw.glmm(formula, people, "poisson", 1, "jackknife", reml=True)
    rest = nw.glmm(formula, people[people["block"] != 3], "poisson", 1, "model", reml=True)
    assert_allclose(fit.estimate.values + fit.estimate.shifts[2], rest.estimate.values, atol=1e-4)


def test_refits_that_start_from_a_guess_are_those_of_the_other_clusters():
    rng, g = np.random.default_rng(4), np.arange(40).repeat(15)
    x = rng.normal(size=len(g))
    data = pd.DataFrame({"g": g, "x": x, "y": x + rng.normal(size=40)[g] + rng.logistic(size=len(g)) > 0})
    fit = nw.glmm("y ~ x + (1 | g)", data, n_quad=9, cov_type="jackknife", reml=True).estimate
    for cluster in np.argsort(np.abs(fit.shifts[:, -1]))[[0, 20, 39]]:
        rest = nw.glmm("y ~ x + (1 | g)", data[g != cluster], n_quad=9, cov_type="model", reml=True).estimate
        off = (fit.values + fit.shifts[cluster] - rest.values) / np.sqrt(fit.cov.diagonal())
        assert np.abs(off).max() < 1e-3  # standard errors, which is where a fit's own search ends


def test_a_comparison_of_fixed_terms_refits_by_ml(people):
    fits = [
        nw.glmm(formula, people, reml=True) for formula in ("event ~ 1 + (1 | sex:race:education)", CELLS)
    ]
    found = nw.compare(*fits)
    assert found["llf"].iloc[1] == pytest.approx(nw.glmm(CELLS, people).llf)
    first, second = (fit.varcomp["estimate"].item() for fit in fits)
    assert found["pcv(sex:race:education)"].iloc[1] == pytest.approx(1 - second / first)
    name = "median_odds_ratio(sex:race:education)"
    assert_allclose(found.filter(like=name).iloc[1], fits[1].variance_intervals().loc[name])
    assert found[name].iloc[1] == pytest.approx(fits[1].median_odds_ratio.item())
    shown = str(nw.table(fits))
    assert "sex × race × education" in shown and " in race" not in shown
    assert "Proportional change" in shown and f"{found[f'{name}_upper'].iloc[1]:.2f}" in shown


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("random", ["(1 | cell)", "(1 | block/cell)", "(1 | cell) + (1 | area)"])
def test_the_ends_of_a_variance_s_interval_lose_the_right_likelihood(people, random, reml):
    fit = nw.glmm(f"event ~ 1 + {random}", people, n_quad=1, reml=reml)
    values = fit.estimate.values
    for end in fit.variance_intervals(only=fit.varcomp.index[-1]).iloc[0, 1:]:

        def deviance(rest, end=end):
            return 2 * (fit.llf - fit.loglik([rest[0], *rest[1:] ** 2, end]))

        start = np.append(values[0], np.sqrt(values[1:-1]) + 0.1)
        least = optimize.minimize(deviance, start, method="SLSQP", options={"eps": 1e-4}).fun
        assert least == pytest.approx(3.841, abs=0.01) if end > 0 else least < 3.841


def test_an_ordinal_outcome_and_weights_take_reml_too(people):
    rows = people.assign(rating=people["count"].clip(0, 3), w=2.0)
    by_ml, by_reml = (
        nw.glmm("rating ~ sex + race + (1 | cell)", rows, "ordinal", reml=on) for on in (False, True)
    )
    assert 1.1 < by_reml.varcomp["estimate"].item() / by_ml.varcomp["estimate"].item() < 1.6
    weighted = nw.glmm(by_reml.formula, rows, "ordinal", cov_type="cr2", weights="w", reml=True)
    assert_allclose(weighted.estimate.values, by_reml.estimate.values, atol=1e-4)
    assert (by_reml.estimate.df(np.eye(len(by_reml.params))) > 10).all()
