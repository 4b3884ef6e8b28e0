"""Contextual models with interactions and random slopes: other software, the reference, and their edges."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.estimators.latent import slopes
from nestwise.studies.contextual import moderation

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")
ORACLES = Path(__file__).parents[2] / "oracles"
OTHERS = json.loads((ORACLES / "moderated.json").read_text())
GROUPS = ["school", "room"]
DATA = pd.read_csv(ORACLES / "contextual.csv")
DATA = DATA.assign(high=1 * (DATA["w2"] > 0), x1=DATA["x"] - DATA.groupby("room")["x"].transform("mean"))
DATA["slanted"] = DATA["y"] + DATA["x1"] * (np.sin(DATA["room"]) + np.cos(DATA["school"])) / 2
DATA["weight"] = np.random.default_rng(0).uniform(0.5, 2, len(DATA))


def latent(formula, data=DATA, **options):
    return nw.contextual(formula, data, "room", **{"covariate": "latent", "cov_type": "model"} | options)


def drawn(groups, size, seed=0, **options):
    design = moderation.ModerationDesign(groups, **options)
    x, y = design.draw({"size": size}, np.random.default_rng(seed), 1)[0].T
    room = np.arange(groups).repeat(size)
    return pd.DataFrame({"room": room, "w": 1 - 2 * (room % 2), "x": x, "y": y})


def test_the_manifest_model_at_three_levels_is_lme4s_on_split_columns():
    formula = "slanted ~ x * w3 + (1 + x | school/room)"
    fit = nw.contextual(formula, DATA, GROUPS, covariate="manifest", cov_type="model")
    parts = ["x[L1]", "x[L2]", "x[L3]"]
    assert list(fit.params.index) == ["Intercept", *parts, "w3", *(f"{part}:w3" for part in parts)]
    assert list(fit.cov_re["room"]) == list(fit.cov_re["school"]) == ["Intercept", "x[L1]"]
    assert fit.llf == pytest.approx(OTHERS["manifest"]["llf"], abs=1e-5)
    assert_allclose([fit.params, fit.bse], [OTHERS["manifest"][k] for k in ("coef", "se")], atol=1e-4)
    assert fit.contextual_effects().loc["x[L3]:w3 - x[L1]:w3", "estimate"] == pytest.approx(
        fit.params["x[L3]:w3"] - fit.params["x[L1]:w3"]
    )


def test_the_latent_interaction_is_lavaans_model_of_two_groups():
    fit = latent("y ~ x * high")
    table = fit.contrast(["`x[L1]`", "`x[L2]`", "`x[L1]` + `x[L1]:high`", "`x[L2]` + `x[L2]:high`"])
    w0, e, r, b0, u, v, x0, y0, w1, b1, x1, y1 = OTHERS["latent"]["all"].values()
    mean = x0 + (x1 - x0) * DATA["high"].mean()
    coef = [y0 + b0 * mean, w0, b0, y1 - y0 + (b1 - b0) * mean, w1 - w0, b1 - b0]
    assert fit.loglik([*coef, u, e, v, r, x0, x1 - x0]) == pytest.approx(OTHERS["latent"]["llf"], abs=1e-6)
    # With two groups, lavaan's estimates fall 0.012 short of the maximum of that same likelihood.
    assert 0 < fit.llf - OTHERS["latent"]["llf"] < 0.02
    assert_allclose(table[["estimate", "se"]].T, [OTHERS["latent"][k] for k in ("coef", "se")], atol=1e-3)


@pytest.mark.parametrize(
    ("terms", "split"),
    [
        ("x * w2 + (1 + x | room)", ["x"]),
        ("x * w2 + (0 + x | room)", ["x"]),
        ("v + x * w2 + (1 + x | room)", ["v", "x"]),
        ("(v + x) * w2 + (0 + x | room) + (1 + v | room)", ["v", "x"]),
    ],
)
def test_the_likelihood_and_scores_are_the_references(terms, split, assert_dense):
    fit = latent(f"slanted ~ w1 + {terms}", split=split)
    assert_dense(fit, 4, atol=1e-5, rtol=1e-3)  # two quadratures


def test_without_slopes_or_interactions_it_is_the_latent_model():
    plain, full = latent("y ~ x + w1 + w2", split="x"), latent("y ~ x * w2 + w1 + (1 + x | room)", split="x")
    known = dict(zip(plain.estimate.names, plain.estimate.values, strict=True))
    assert full.loglik([known.get(name, 0.0) for name in full.estimate.names]) == pytest.approx(plain.llf)
    assert nw.compare(plain, full)["df"].iloc[-1] == 4
    assert_allclose(latent("y ~ x + w1 + w2 + (1 | room)", split="x").params, plain.params)


def test_in_large_groups_the_latent_model_is_the_manifest_one():
    data = drawn(30, 3000, icc=0.5)
    fits = [latent("y ~ x * w + (1 + x | room)", data, covariate=c) for c in ("latent", "manifest")]
    assert_allclose(*(fit.params for fit in fits), atol=2e-3)  # a mean's error variance is 1/3000
    assert_allclose(*(fit.cov_re["room"] for fit in fits), atol=2e-3)
    assert_allclose(*(fit.random_effects["room"] for fit in fits), atol=0.05)


def test_in_small_groups_it_recovers_what_observed_means_blend():
    data, design = drawn(6000, 3), moderation.ModerationDesign()
    ours, manifest = (latent("y ~ x * w + (1 + x | room)", data, covariate=c) for c in ("latent", "manifest"))
    truth = [0, moderation.WITHIN, moderation.BETWEEN, 0, *design.interactions, 0.2, 0, 0.2, 1, 1 / 3, 1]
    errors = (ours.estimate.values[:12] - truth) / np.sqrt(ours.estimate.cov.diagonal()[:12])
    assert np.abs(errors).max() < 3.3  # twelve tests
    assert abs(manifest.params["x[L2]:w"] - design.manifest_limit(3)) < 3 * manifest.bse["x[L2]:w"]


def test_a_hard_integral_gets_more_points(monkeypatch):
    data = drawn(150, 2, icc=0.5, slope_variance=2).sample(frac=0.8, random_state=1)
    fit = latent("y ~ x * w + (1 + x | room)", data)
    monkeypatch.setitem(slopes.POINTS, 1, (200,))
    exact = latent("y ~ x * w + (1 + x | room)", data)
    assert_allclose([fit.llf, *fit.params], [exact.llf, *exact.params], atol=2e-4)


def test_the_jackknife_is_that_of_whole_refits():
    data, formula = drawn(20, 6, icc=0.7), "y ~ x * w + (1 + x || room)"
    fit = latent(formula, data, cov_type="jackknife")
    own = ["x[L1]", "x[L1]:w", "x[L2]", "x[L2]:w"]
    shifts = pd.DataFrame([latent(formula, data[data["room"] != j]).params - fit.params for j in range(20)])
    assert_allclose(fit.bse[own], np.sqrt((shifts[own] ** 2).sum() * 19 / 20), rtol=1e-3)


def test_the_scale_and_origin_of_the_columns_do_not_matter():
    data, formula = drawn(60, 5), "y ~ x * w + (1 + x | room)"
    moved = data.assign(x=1e3 * data["x"] + 5e4, w=10 * data["w"] + 2000, y=data["y"] / 100)
    own = ["x[L1]:w", "x[L2]:w"]
    assert_allclose(latent(formula, data).tvalues[own], latent(formula, moved).tvalues[own], rtol=1e-4)


def test_manifest_fits_take_weights_and_products_of_two_split_terms():
    data = DATA.assign(x2=DATA["x"] - DATA["x1"])
    ours = latent(
        "slanted ~ x * high + (1 + x | room)", covariate="manifest", weights="weight", cov_type="robust"
    )
    code = ours.code().set_axis(list("abcdef"), axis=1)
    mixed = nw.lmm(
        "slanted ~ b + c + d + e + f + (1 + b | room)", data.join(code), weights="weight", cov_type="robust"
    )
    assert_allclose([ours.params, ours.bse], [mixed.params, mixed.bse], rtol=1e-5)
    both = latent("y ~ x * v", covariate="manifest").code()
    assert_allclose(
        both["x[L1]:v[L2]"], DATA["x1"] * (DATA.groupby("room")["v"].transform("mean") - DATA["v"].mean())
    )


def test_a_part_without_variance_is_left_out_or_undefined():
    centred = latent("y ~ x1 * high", covariate="manifest")
    assert "x1[L2]" not in centred.params and "'x1[L2]'" in centred.notes[-1]
    flat = latent("y ~ x * high", DATA.assign(x=DATA["x1"] + 0.05 * DATA["x"]), cov_type="jackknife")
    assert flat.singular and list(flat.bse.index[flat.bse.isna()]) == ["x[L2]", "x[L2]:high"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 + x | room)", {"groups": GROUPS}, "would not factor into one integral for each group"),
        ("y ~ x * v", {}, "a product of two latent parts is not normal"),
        ("y ~ x * C(w1)", {}, "moderator must be measured on the groups"),
        ("y ~ x + (1 + v | room)", {}, "'v' has a random slope but is no term"),
        ("y ~ x + (1 + x | school)", {}, "'school' is none of them"),
        ("y ~ x + x:w2", {}, "each of its factors is a term too"),
        ("y ~ x * w2 + (1 + x:w2 | room)", {}, "cannot have a random slope"),
        ("y ~ x * w2", {"cov_type": "cr2"}, "a latent slope is a ratio of estimated covariances"),
        (
            "y ~ w2 + (1 + w2 | room)",
            {"groups": GROUPS, "covariate": "manifest"},
            "constant inside each 'room'",
        ),
    ],
)
def test_what_is_not_built_is_refused_with_the_reason(formula, options, message):
    with pytest.raises(nw.DataError, match=message):
        nw.contextual(formula, DATA, **{"groups": "room", "covariate": "latent"} | options)


@pytest.mark.parametrize("covariate", ["manifest", "latent"])
def test_the_check_sets_both_models_on_the_latent_population(covariate):
    fit = latent("y ~ x * w + (1 + x | room)", drawn(40, 6), covariate=covariate)
    check = nw.check(fit, reps=3, workers=1, progress=False)
    assert set(check.table.loc["x[L2]:w"].index) == {"manifest", "latent"}


def test_the_study_runs_both_models():
    study = moderation.ModerationDesign(30, [4]).study(["manifest", "latent"])
    summary = nw.simulate(study, 3, 0, workers=1, store=False, progress=False).summary()
    assert moderation.by_size(summary, "relative_bias").shape == (8, 1)


def test_what_follows_a_latent_fit_matches_its_population():
    data = drawn(4000, 3, seed=1)
    fit = latent("y ~ x * w + (1 + x | room)", data)
    # Of the outcome: (0.6^2 + 0.6^2) / 3 between and 0.3^2 + 0.2^2 within, then 0.2, 0.2 and 1.
    assert_allclose(fit.r2[2:], np.array([0.24, 0.13, 0.2, 0.2, 1]) / 1.77, atol=0.025)
    effects, errors = fit.random_effects["room"], fit.random_effects_se["room"]
    assert_allclose(effects.var() + (errors**2).mean(), np.diag(fit.cov_re["room"]), rtol=2e-3)
    found = fit.slopes("x", at={"w": [-1, 1]})["estimate"]
    assert_allclose(found, fit.params["x[L1]"] + fit.params["x[L1]:w"] * np.array([-1, 1]), rtol=1e-5)
