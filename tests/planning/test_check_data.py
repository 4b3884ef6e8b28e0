"""A check tests the model against the data first, and its verdicts are graded and stable."""

import numpy as np
import pandas as pd
import pytest

import nestwise as nw
from nestwise.planning.check.verdicts import NO_FAULT, simulated_faults

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")


def schools(slope_sd, seed=0, groups=40, size=30):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    x, v = rng.normal(size=(2, len(g)))
    y = rng.normal(0, 0.5, groups)[g] + rng.normal(0.3, slope_sd, groups)[g] * x + rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": x, "v": v, "y": y, "event": 1 * (y > 0)})


def test_slopes_that_vary_fail_the_model_with_the_formula_to_try():
    data = schools(0.4)
    fit = nw.lmm("y ~ x + v + (1 | g)", data, cov_type="model")
    result, remedy = nw.check(fit, reps=200), "y ~ x + v + (1 + x | g)"
    verdicts = result.table["verdict"]
    assert verdicts["x", "multilevel"].startswith("model fails") and remedy in verdicts["x", "multilevel"]
    assert verdicts["x", "cluster-robust"].startswith("not checked")
    assert verdicts["v", "multilevel"] == NO_FAULT
    assert "No fault found" not in str(result) and remedy in result.reading()[0]
    assert not fit.notes and remedy in fit.summary().notes[0]
    assert remedy in nw.lmm(fit.formula, data).summary().notes[0]

    better = nw.lmm(remedy, data)
    assert not nw.check(better, reps=2).misfits and not better.summary().notes


@pytest.mark.parametrize(
    "call",
    [
        lambda d: nw.glmm("event ~ x + (1 | g)", d, cov_type="model"),
        lambda d: nw.contextual("y ~ x", d, "g", covariate="latent", cov_type="model"),
        lambda d: nw.pooled("y ~ x", d, cluster="g"),
    ],
)
def test_every_model_with_groups_is_tested(call):
    (misfit,) = nw.check(call(schools(0.4)), reps=2).misfits
    assert misfit.terms in (("x",), ("x[L1]", "x[L2]")) and "(1 + x |" in misfit.remedy


def test_errors_that_the_clusters_contradict_fail_without_any_slope():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(300), 4)
    z = rng.normal(size=300)
    data = pd.DataFrame({"g": g, "z": z[g], "y": (z * rng.normal(size=300))[g] + rng.normal(0, 0.5, len(g))})
    verdict = nw.check(nw.lmm("y ~ z + (1 | g)", data, cov_type="model"), reps=100).table.loc["z", "verdict"]
    assert "times the model's standard error" in verdict["multilevel"]
    assert "model fails" not in verdict["cluster-robust"]


def test_slopes_with_an_sd_of_a_quarter_are_nearly_always_found():
    fits = [nw.lmm("y ~ x + (1 | g)", schools(0.25, seed)) for seed in range(20)]
    assert sum(bool(nw.check(fit, reps=2).misfits) for fit in fits) >= 18


def test_a_right_model_passes():
    fits = [nw.lmm("y ~ x + v + (1 | g)", schools(0, seed, 15, 10)) for seed in range(20)]
    assert not any(fit.summary().notes[fit.singular :] for fit in fits)
    assert sum(bool(nw.check(fit, reps=2).misfits) for fit in fits) <= 2  # 2% of 20 are expected


@pytest.mark.parametrize(
    ("bias", "rate", "verdict"),
    [(0.12, 0.95, ""), (1.5, 0.28, "biased, covers too rarely")],
)
def test_a_verdict_does_not_depend_on_the_seed(bias, rate, verdict):
    rng, n = np.random.default_rng(0), 200
    table = pd.DataFrame(
        {"bias": rng.normal(bias, n**-0.5, 1000), "coverage": rng.binomial(n, rate, 1000) / n}
    )
    table = table.assign(truth=0.1, bias_mcse=n**-0.5, n_used=n, failure_rate=0.0)
    assert np.mean(np.array(simulated_faults(table, pd.Series(1.0, table.index), n)) == verdict) > 0.98


def test_small_faults_are_called_slight():
    table = pd.DataFrame({"bias": [0.35], "coverage": 0.895, "truth": 1.0, "bias_mcse": 0.02})
    faults = simulated_faults(table.assign(n_used=2500, failure_rate=0.0), pd.Series([1.0]), 2500)
    assert faults == ["slightly biased, covers slightly too rarely"]
