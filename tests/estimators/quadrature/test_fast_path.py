"""The tuned Bernoulli kernels and the general ones serve one model, and must agree in all that it offers."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

SLOPE = "y ~ x * z + (1 + x | g)"


def both_ways(fit):
    tuned = fit.estimate
    general = replace(tuned.model, fast_path=False).fit()
    assert tuned.model.is_tuned and not general.model.is_tuned
    return tuned, general


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_quad", [None, 1, 3])
def test_the_general_kernels_give_the_tuned_fit(case, n_quad, weighted):
    data, rng = case("binary_5"), np.random.default_rng(0)
    data["w"] = rng.uniform(0.5, 2, len(data))
    options = {"weights": "w"} if weighted else {}
    tuned, general = both_ways(nw.glmm(SLOPE, data, n_quad=n_quad, cov_type="robust", **options))
    # Each search stops within 0.005 standard errors, and the two ladders may end on different rules.
    assert general.llf == pytest.approx(tuned.llf, abs=1e-3)
    assert_allclose(general.values, tuned.values, atol=1e-3)
    assert general.model.loglik(1.1 * tuned.values) == pytest.approx(
        tuned.model.loglik(1.1 * tuned.values), abs=1e-3
    )
    for kind in ("model", "robust", "jackknife"):
        ours, theirs = (found.model.uncertainty(found, kind) for found in (general, tuned))
        assert_allclose(ours.cov.diagonal(), theirs.cov.diagonal(), rtol=5e-3)
        assert_allclose(ours.df(np.eye(4)), theirs.df(np.eye(4)), rtol=5e-3)
    assert_allclose(general.working.leverage, tuned.working.leverage, rtol=1e-3)
    assert_allclose(general.model.effects(general), tuned.model.effects(tuned), atol=1e-3)
    assert_allclose(general.model.effect_errors(general), tuned.model.effect_errors(tuned), atol=1e-3)


def test_a_batch_of_refits_equals_the_general_kernels_one_by_one(case):
    tuned, general = both_ways(nw.glmm("y ~ x + (1 | g)", case("binary_5")))
    outcomes = tuned.model.simulate(tuned.values, np.random.default_rng(1), 4)
    assert_allclose(general.model.simulate(tuned.values, np.random.default_rng(1), 4), outcomes)
    ours, theirs = (found.model.refit(outcomes, "robust") for found in (tuned, general))
    for field in ("llf", "coef", "se", "varcomp", "varcomp_se"):
        assert_allclose(getattr(ours, field), getattr(theirs, field), atol=1e-3)


@pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
@pytest.mark.parametrize("n_quad", [None, 1, 5])
@pytest.mark.parametrize(("formula", "groups"), [("y ~ x + (1 | g)", 8), ("y ~ x + (1 + x | g)", 25)])
def test_the_jackknife_from_the_full_fit_equals_fits_from_the_start(case, formula, groups, n_quad):
    data = case("binary_5").head(15 * groups).assign(g=np.arange(15 * groups) // 15)
    fit = nw.glmm(formula, data, n_quad=n_quad, cov_type="model")
    found = fit.estimate.model.without(fit.estimate, np.arange(groups))
    for g in range(groups):
        alone = nw.glmm(formula, data[data["g"] != g], n_quad=n_quad, cov_type="model").estimate
        assert alone.model.loglik(found[g]) == pytest.approx(alone.llf, abs=1e-3)
        assert_allclose(found[g], alone.values, atol=2e-3)


@pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
@pytest.mark.parametrize("right", ["C(period) + (1 | herd)", "I(period > 2) + (1 + I(period > 2) || herd)"])
def test_counts_and_one_row_for_each_trial_have_the_same_influence(right):
    herds = nw.datasets.load("cbpp")
    cattle = herds.loc[herds.index.repeat(herds["size"])]
    cattle = cattle.assign(ill=cattle.groupby(level=0).cumcount() < cattle["incidence"])
    counts = nw.glmm(f"cbind(incidence, size - incidence) ~ {right}", herds, cov_type="jackknife")
    trials = nw.glmm(f"ill ~ {right}", cattle, cov_type="jackknife")
    assert trials.estimate.model.is_tuned and not counts.estimate.model.is_tuned
    # What is left comes from the two informations, of which one is measured by differences.
    assert_allclose(counts.influence()["cooks_d"], trials.influence()["cooks_d"], rtol=1e-3)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + offset(z) + (1 | g)", {}),
        ("y ~ x + (1 | g)", {"link": "probit"}),
        ("cbind(y, 2 - y) ~ x + (1 | g)", {}),
        ("y ~ x + (1 | top/g)", {}),
    ],
)
@pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
def test_any_other_model_takes_the_general_kernels(case, formula, options):
    data = case("binary_5").assign(top=lambda rows: rows["g"] // 10)
    assert not nw.glmm(formula, data, cov_type="model", **options).estimate.model.is_tuned
