"""The one jackknife: its Newton steps, its degrees of freedom, and where it is the default."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import nestwise as nw
from nestwise.inference import jackknife


def trial(groups, treated, size=10, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    y = rng.normal(size=groups)[g] + rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "treated": 1 * (g < treated), "y": y, "event": 1 * (y > 0)})


@pytest.mark.parametrize("refits", [1, 60])
def test_the_jackknife_of_a_mean_is_its_usual_error(monkeypatch, refits):
    """With equal groups, the Newton step times G / (G - 1) is the exact change of the mean."""
    monkeypatch.setattr(jackknife, "EXACT_REFITS", refits)
    data = trial(8, 0)
    for fit in (
        nw.pooled("y ~ 1", data, cluster="g", cov_type="jackknife"),
        nw.lmm("y ~ 1 + (1 | g)", data, cov_type="jackknife"),
    ):
        assert_allclose(fit.bse, data.groupby("g")["y"].mean().sem(), rtol=1e-6)
        assert fit.df.tolist() == [7]


def test_a_treated_minority_lowers_the_degrees_of_freedom():
    """Two samples of group means: the jackknife is a known mixture of their two chi-squares."""
    fit = nw.pooled("y ~ treated", trial(24, 4), cluster="g", cov_type="jackknife")
    parts, df = 1 / np.array([3, 19]), np.array([3, 19])
    own, inflation = (
        parts.sum() ** 2 / (parts**2 / df).sum(),
        np.sqrt(23 / 24 * parts.sum() / (1 / 4 + 1 / 20)),
    )
    # Leverages under 0.03 are left out, which is none here.
    assert stats.t.ppf(0.975, fit.df["treated"]) == pytest.approx(stats.t.ppf(0.975, own) / inflation)
    assert nw.pooled("y ~ treated", trial(24, 12), cluster="g", cov_type="jackknife").df.tolist() == [23, 23]


def test_step_two_takes_the_jackknife_when_the_errors_are_very_unequal():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"b": rng.normal(0, 3, 10), "z": rng.normal(size=10), "lone": np.arange(10) == 0})
    alike, unlike = (table.assign(se=np.geomspace(1 / ratio, 1, 10)) for ratio in (2, 10))
    assert nw.edv("b ~ z", alike).cov_type == nw.edv("b ~ z", unlike, method="wls").cov_type == "model"
    fit = nw.edv("b ~ z", unlike)
    assert fit.cov_type == "jackknife"
    assert_allclose(fit.bse, np.sqrt(0.9 * ((fit.leave_one_out() - fit.params) ** 2).sum()))

    lone, model = (nw.edv("b ~ lone", unlike, cov_type=kind) for kind in (None, "model"))
    own = model.bse["lone"] ** 2 - model.bse["Intercept"] ** 2  # what only the model can tell
    assert lone.bse["lone"] ** 2 == pytest.approx(lone.bse["Intercept"] ** 2 + own)


def test_the_degrees_of_freedom_follow_the_exact_moments_with_weights_too():
    """A weighted mean of group means m, each of variance 1: its changes without each group are D m."""
    weights = np.array([20.0, 8.0, *np.ones(10)])
    data = trial(12, 0).assign(w=weights.repeat(10))
    shares = weights / weights.sum()
    changes = (shares / (1 - shares))[:, None] * (shares - np.eye(12))
    products = 11 / 12 * changes @ changes.T
    inflation, own = (
        np.sqrt(products.trace() / (shares @ shares)),
        products.trace() ** 2 / (products**2).sum(),
    )
    for fit in (
        nw.pooled("y ~ 1", data, cluster="g", weights="w", cov_type="jackknife"),
        nw.lmm("y ~ 1 + (1 | g)", data, weights="w"),
    ):
        # The levers of the ten groups whose leverage is under 0.03 are not adjusted.
        expected = stats.t.ppf(0.975, own) / inflation
        assert stats.t.ppf(0.975, fit.df["Intercept"]) == pytest.approx(expected, rel=0.01)
