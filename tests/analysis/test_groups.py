"""The groups' own predictions, and what a step two says of how its units differ."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import nestwise as nw
from nestwise.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(4)
    group = np.repeat(np.arange(300), rng.integers(2, 7, 300))
    x, area = rng.normal(size=len(group)), rng.integers(0, 12, len(group))
    linear = rng.normal(size=300)[group] + rng.normal(0, 0.7, 60)[group // 5] + 0.5 * x
    columns = {"y": linear + rng.normal(size=len(x)), "event": rng.binomial(1, special.expit(linear))}
    return pd.DataFrame({"g": group, "top": group // 5, "area": area, "x": x, **columns})


@pytest.mark.parametrize("random", ["(1 | g)", "(1 | top) + (1 | g)"])
def test_with_many_groups_the_error_is_that_of_the_mixed_model_equations(rows, random):
    fit = nw.lmm(f"y ~ x + {random}", rows, cov_type="model")
    found = fit.group_predictions(fit.strata[-1].name)
    dummies = [pd.get_dummies(rows[name]).to_numpy(float) for name in ("top", "g")[-len(fit.strata) :]]
    whole = np.hstack([np.ones((len(rows), 1)), rows[["x"]], *dummies])
    priors = [np.eye(own.shape[1]) / v for own, v in zip(dummies, fit.varcomp["estimate"], strict=False)]
    cov = np.linalg.inv(whole.T @ whole / fit.sigma2 + linalg.block_diag(np.zeros((2, 2)), *priors))
    means = pd.DataFrame(whole).groupby(rows["g"]).mean().to_numpy()
    assert_allclose(found["estimate"], means @ cov @ whole.T @ rows["y"] / fit.sigma2, atol=1e-6)
    ratios = found["se"] / np.sqrt((means @ cov * means).sum(axis=1))
    assert ratios.between(0.99, 1.06).all()  # the rest is for the estimated variance


def test_a_risk_is_the_mean_of_the_group_s_fitted_values(rows):
    fit = nw.glmm("event ~ x + (1 | g)", rows)
    found = fit.group_predictions()
    assert_allclose(found["estimate"], fit.fittedvalues.groupby(rows["g"]).mean())
    assert (np.diff(found[["lower", "estimate", "upper"]], prepend=0, append=1) > 0).all()
    assert nw.plot.caterpillar(fit, scale="outcome").axes[0].get_xlabel() == "Predicted probability"


def test_crossed_groups_weights_residuals_and_imputations_have_predictions(rows):
    noisy = rows.assign(y=rows["y"] + np.random.default_rng(0).normal(0, 0.2, len(rows)))
    plain = nw.lmm("y ~ x + (1 | g)", rows)
    fits = [
        nw.lmm("y ~ x + (1 | g) + (1 | area)", rows),
        nw.lmm(plain.formula, rows.assign(w=3.0), weights="w"),
        nw.lmm(plain.formula, rows, variance="~ x"),
        nw.combine([plain, nw.lmm(plain.formula, noisy)]),
    ]
    for fit in fits:
        assert (fit.group_predictions("g") - plain.group_predictions()).abs().mean().max() < 0.12


@pytest.mark.parametrize("link", ["identity", "logit"])
def test_the_intervals_cover_the_groups_true_means(link):
    rng, group, shares = np.random.default_rng(8), np.repeat(np.arange(16), 30), []
    for _ in range(60):
        z = rng.normal(size=16)
        truth = 0.5 * z + rng.normal(0, 0.4, 16)
        truth = truth if link == "identity" else special.expit(truth)
        y = rng.normal(truth[group]) if link == "identity" else rng.binomial(1, truth[group])
        model = nw.lmm if link == "identity" else nw.glmm
        found = model(
            "y ~ z + (1 | g)", pd.DataFrame({"y": y, "z": z[group], "g": group})
        ).group_predictions()
        shares.append(np.mean((found["lower"] < truth) & (truth < found["upper"])))
    assert 0.95 - 3 * stats.sem(shares) < np.mean(shares) < 0.995


def test_a_fit_without_groups_or_with_another_level_is_refused(rows):
    with pytest.raises(UsageError, match="no random effects"):
        nw.pooled("y ~ x", rows).group_predictions()
    with pytest.raises(UsageError, match="'g'"):
        nw.lmm("y ~ x + (1 | g)", rows).group_predictions("school")


@pytest.fixture(scope="module")
def trials():
    """The BCG trials' log risk ratios (Colditz et al. 1994), which are metafor's main example."""
    cases = np.array(
        [
            [4, 6, 3, 62, 33, 180, 8, 505, 29, 17, 186, 5, 27],
            [11, 29, 11, 248, 47, 372, 10, 499, 45, 65, 141, 3, 29],
        ]
    )
    treated = [123, 306, 231, 13598, 5069, 1541, 2545, 88391, 7499, 1716, 50634, 2498, 16913]
    sizes = np.array(
        [treated, [139, 303, 220, 12867, 5808, 1451, 629, 88391, 7277, 1665, 27338, 2341, 17854]]
    )
    return pd.DataFrame(
        {"b": -np.diff(np.log(cases / sizes), axis=0)[0], "se": np.sqrt((1 / cases - 1 / sizes).sum(axis=0))}
    )


def test_tau_squared_has_metafor_s_interval(trials):
    """The numbers are from metafor 3.8.1: ``confint`` and ``predict`` of ``rma(yi, vi, test = "knha")``."""
    second = nw.edv("b ~ 1", trials, se="se", method="reml", cov_type="model")
    assert_allclose(second.variance_intervals().iloc[0], [0.3132, 0.1197, 1.1115], atol=1e-4)
    assert_allclose(second.prediction_interval(), [-1.9960, 0.5670], atol=1e-4)


def test_the_forest_plot_draws_the_units_the_average_and_a_new_unit(trials):
    second = nw.edv("b ~ 1", trials, se="se", method="reml")
    parts = {own.get_gid(): own for own in nw.plot.forest(second).collections}
    assert_allclose(parts["points"].get_offsets()[:, 0], np.sort(trials["b"]))
    assert_allclose(parts["prediction"].get_segments()[0][:, 0], second.prediction_interval())
    with pytest.raises(UsageError, match="step two"):
        nw.plot.forest(trials)
