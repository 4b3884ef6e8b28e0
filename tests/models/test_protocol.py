"""What every fit offers: its likelihood, refits, simulation, residuals and new rows."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

DATA = pd.read_csv(Path(__file__).parents[1] / "oracles" / "contextual.csv").sample(frac=1, random_state=3)
DATA = DATA.assign(event=1 * (DATA["y"] > DATA["y"].median()), se=np.linspace(0.3, 0.5, len(DATA)))
DATA["weight"] = np.random.default_rng(0).uniform(0.2, 3, len(DATA))
DATA["slanted"] = DATA["y"] + (DATA["x"] - DATA.groupby("room")["x"].transform("mean")) * np.sin(DATA["room"])
DATA.loc[DATA.index[5], "x"] = np.nan
GROUPS = ["school", "room"]
MODELS = {
    "lmm": lambda d: nw.lmm("y ~ x + (1 | school/room)", d, reml=False),
    "lmm REML": lambda d: nw.lmm("y ~ x + (1 | room)", d, cov_type="cr2"),
    "glmm": lambda d: nw.glmm("event ~ x + (1 | school)", d),
    "latent": lambda d: nw.contextual("y ~ x + w2", d, GROUPS, covariate="latent", split="x"),
    "latent, two levels": lambda d: nw.contextual("y ~ x", d, "room", covariate="latent"),
    "partly sampled": lambda d: nw.contextual(
        "y ~ x + w2", d, GROUPS, covariate="latent", split="x", population_sizes={"room": 14, "school": 9}
    ),
    "latent slopes": lambda d: nw.contextual(
        "slanted ~ x * w2 + (1 + x | room)", d, "room", covariate="latent"
    ),
    "manifest slopes": lambda d: nw.contextual(
        "slanted ~ x * w3 + (1 + x | room)", d, GROUPS, covariate="manifest"
    ),
    "manifest": lambda d: nw.contextual("y ~ x + w2", d, GROUPS, covariate="manifest", split="x"),
    "pooled": lambda d: nw.pooled("y ~ x", d, cluster="school"),
    "absorbed": lambda d: nw.pooled("y ~ x", d, absorb="room"),
    "logit": lambda d: nw.pooled("event ~ x", d, "binomial", cluster="school"),
    "edv": lambda d: nw.edv("y ~ x", d),
}
pytestmark = pytest.mark.filterwarnings("ignore:Step two leaves out")
every_model = pytest.mark.parametrize("name", MODELS)


@cache
def fitted(name):
    return MODELS[name](DATA)


def outcome(fit):
    return DATA[fit.design.formula.outcome.strip("`")]


@every_model
def test_the_likelihood_is_highest_at_the_estimates(name):
    fit = fitted(name)
    at = fit.estimate.values
    assert len(at) == len(fit.estimate.names) and list(fit.estimate.names[: len(fit.params)]) == list(
        fit.params.index
    )
    if name in ("pooled", "absorbed"):  # the residual variance is the unbiased one
        at = np.append(at[:-1], (fit.resid**2).mean())
    assert fit.loglik(at) == pytest.approx(fit.estimate.llf, abs=1e-3 if name == "glmm" else 1e-7)
    free = {"lmm REML": slice(2, None), "edv": slice(2)}.get(name, slice(None))
    for step in np.diag(0.2 * np.sqrt(fit.estimate.cov.diagonal()))[free]:
        assert max(fit.loglik(at + step), fit.loglik(at - step)) < fit.loglik(at)


@every_model
def test_refit_takes_the_rows_in_the_callers_order(name):
    fit = fitted(name)
    for rows in (outcome(fit), outcome(fit)[fit.resid.index]):
        again = fit.refit(rows.to_numpy()[None])
        assert_allclose([again.coef[0], again.se[0]], [fit.params, fit.bse], rtol=1e-6)
        assert_allclose(again.df[0], fit.df, rtol=1e-4)  # a logistic batch keeps its search's rough modes
    for wrong, message in (
        (np.zeros((2, 7)), "shape"),
        (np.zeros(fit.nobs), "shape"),
        (np.full((1, fit.nobs), np.nan), "must be"),
    ):
        with pytest.raises(nw.DataError, match=message):
            fit.refit(wrong)
    with pytest.raises(nw.DataError, match="'cov_type'"):
        fit.refit(fit.simulate(), covtype="model")


@every_model
def test_refits_of_its_own_simulations_centre_on_a_fit(name):
    fit = fitted(name)
    slopes = fit.refit(fit.simulate(40, seed=1), cov_type="model").coef[:, 1:]
    assert (np.abs(slopes.mean(axis=0) - fit.params.iloc[1:]) < 4 * slopes.std(axis=0) / np.sqrt(40)).all()


@every_model
def test_the_fitted_rows_are_predicted_as_new_rows_are(name):
    fit = pickle.loads(pickle.dumps(fitted(name)))
    assert_allclose(fit.fittedvalues + fit.resid, outcome(fit).drop(DATA.index[5]))
    for effects in (True, False):
        new = fit.predict(DATA, effects=effects)
        assert new.isna().tolist() == DATA["x"].isna().tolist()
        assert_allclose(new.dropna(), fit.predict(effects=effects), atol=1e-9)
    assert_allclose(fit.predict(DATA[:3]), fit.fittedvalues[:3], atol=1e-9)
    assert_allclose(fit.code(DATA).dropna(), fit.code(), atol=1e-9)


def test_a_manifest_fit_has_the_effects_of_lmm_on_centred_columns():
    data = DATA.dropna()
    rooms, schools = (data.groupby(level)["x"].transform("mean") for level in ("room", "school"))
    parts = data.assign(a=data["x"] - rooms, b=rooms - schools, c=schools)
    ours, mixed = (
        fitted("manifest"),
        nw.lmm("y ~ a + b + c + w2 + (1 | school) + (1 | room)", parts, reml=False),
    )
    assert_allclose(ours.resid, mixed.resid, atol=1e-5)  # two searches
    assert_allclose(ours.random_effects["school"], mixed.random_effects["school"], atol=1e-5)
    fresh = data.assign(school=data["school"] + 1000)  # new groups have the means of their own rows
    assert_allclose(ours.predict(fresh), mixed.predict(effects=False), atol=1e-5)


def test_a_latent_fit_has_the_conditional_means_of_its_joint_normal():
    fit, data = fitted("latent, two levels"), DATA.dropna()
    (e, u, _), (within, between, _), (mean_y, b1, b2, _) = (
        fit.parts.residual,
        fit.parts.predictors[:, 0, 0],
        fit.parts.coef,
    )
    upper = np.array([[between, b2 * between], [b2 * between, b2**2 * between + u]])
    lower = np.array([[within, b1 * within], [b1 * within, b1**2 * within + e]])
    for room, rows in list(data.groupby("room"))[:5]:
        means = rows[["x", "y"]].mean().to_numpy() - [fit.parts.paths[0, 0], mean_y]
        x, y = upper @ np.linalg.solve(upper + lower / len(rows), means)
        assert fit.random_effects["room"].loc[room, "Intercept"] == pytest.approx(y - b2 * x)
        assert_allclose(fit.code().loc[rows.index, "x[L2]"], x)
        alone = between / (between + within / len(rows)) * means[0]  # a new room has no outcomes to go by
        assert_allclose(fit.code(rows.assign(room=-1))["x[L2]"], alone)


def test_a_summary_names_its_likelihood():
    weighted = nw.lmm("y ~ x + (1 | school)", DATA, weights="weight")
    assert "pseudo-likelihood " in str(weighted) and np.isnan([weighted.aic, weighted.bic]).all()
    assert "Restricted log-likelihood" in str(fitted("lmm REML")) and "Joint log-likelihood" in str(
        fitted("latent")
    )
    assert fitted("manifest").aic == pytest.approx(2 * 8 - 2 * fitted("manifest").llf)
