"""What a user of nw.contextual can count on: invariances, derived quantities, boundaries and errors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.inference import jackknife
from nestwise.simulation.populations.three_level import ThreeLevel

DATA = pd.read_csv(Path(__file__).parents[2] / "oracles" / "contextual.csv")
GROUPS = ["school", "room"]
both = pytest.mark.parametrize("covariate", ["manifest", "latent"])


@both
@given(shift=st.floats(-3000, 3000), power=st.integers(-5, 5), seed=st.integers(0, 99))
def test_origin_scale_order_and_labels_do_not_matter(covariate, shift, power, seed):
    scale = 10.0**power
    moved = DATA.assign(
        x=(DATA["x"] + shift) * scale, w2=DATA["w2"] + shift, school="s" + DATA["school"].astype(str)
    )
    base, fit = (
        nw.contextual("y ~ x + w2", data, GROUPS, covariate=covariate, split="x", cov_type="robust")
        for data in (DATA, moved.sample(frac=1, random_state=seed))
    )
    units = np.array([scale, scale, scale, 1])
    assert_allclose(fit.params[1:] * units, base.params[1:], rtol=1e-7)  # the shift costs four digits
    assert_allclose(fit.bse[1:] * units, base.bse[1:], rtol=1e-7)


def test_default_split_and_categorical_terms():
    data = DATA.assign(kind=np.array(list("abc"))[DATA["room"] % 3], girl=DATA["w1"] == 1)
    before = data.copy()
    fit = nw.contextual("y ~ x + w2 + w3 + kind + girl", data, GROUPS, covariate="latent")
    further = ["w3", "kind[T.b]", "kind[T.c]", "girl"]
    assert list(fit.params.index) == ["Intercept", "x[L1]", "x[L2]", "x[L3]", "w2[L2]", "w2[L3]", *further]
    pd.testing.assert_frame_equal(data, before)


def test_without_split_terms_both_are_the_random_intercept_model():
    lmm = nw.lmm("y ~ x + (1 | school/room)", DATA, reml=False)
    for covariate in ("manifest", "latent"):
        fit = nw.contextual("y ~ x", DATA, GROUPS, covariate=covariate, split=[], cov_type="model")
        assert fit.llf == pytest.approx(lmm.llf, abs=1e-6)
        assert_allclose(fit.params, lmm.params, atol=1e-5)


@pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
def test_the_higher_of_two_maxima_is_found():
    for seed in range(12):  # slopes this far apart, under one coefficient, give two maxima
        data = ThreeLevel([3, -1, -1], [1, 5, 4], [1, 0, 0]).rows(15, 2, 4, np.random.default_rng(seed))
        fit = nw.contextual("y ~ x", data, "group", covariate="manifest", split=[], cov_type="model")
        assert fit.llf == pytest.approx(nw.lmm("y ~ x + (1 | group)", data, reml=False).llf, abs=1e-6)


def test_derived_quantities_on_balanced_data(case):
    data = case("three_level")
    fit = nw.contextual("y ~ x", data, GROUPS, covariate="latent", cov_type="robust")
    rooms, schools = (
        data.groupby("room")["x"].transform("mean"),
        data.groupby("school")["x"].transform("mean"),
    )
    observed = [((rooms - schools) ** 2).mean() * 10 / 9, schools.var(ddof=0)]
    x, residual = fit.parts.predictors[:, 0, 0], fit.parts.residual
    slopes = fit.params.to_numpy()[1:]

    assert_allclose(fit.reliability.loc["x"], x[1:] / observed, rtol=1e-6)
    assert_allclose(fit.standardized, slopes * np.sqrt(x / (slopes**2 * x + residual)), rtol=1e-6)
    assert_allclose(fit.variance_shares.loc["x"], x / x.sum(), rtol=1e-6)
    assert_allclose(fit.icc, residual[:0:-1] / residual.sum())
    assert fit.params["Intercept"] == pytest.approx(data["y"].mean())


def test_contextual_effect_is_the_coefficient_of_the_mean_beside_the_raw_predictor():
    fit = nw.contextual("y ~ x", DATA, "room", covariate="manifest")
    data = DATA.assign(mean=DATA.groupby("room")["x"].transform("mean"))
    raw = nw.contextual("y ~ x + mean", data, "room", covariate="manifest", split=[])
    # The two pick different clusters to refit, which moves the jackknife a little.
    assert_allclose(fit.contextual_effects().iloc[0], raw.tidy().loc["mean"], rtol=0.01, atol=1e-3)


def test_jackknife_with_many_clusters_is_near_the_exact_one(monkeypatch):
    quick = nw.contextual("y ~ x", DATA, "room", covariate="latent")
    monkeypatch.setattr(jackknife, "EXACT_REFITS", 10_000)
    exact = nw.contextual("y ~ x", DATA, "room", covariate="latent")
    assert not quick.bse.equals(exact.bse)
    assert_allclose(quick.bse, exact.bse, rtol=0.005)


@pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
def test_slope_is_undefined_exactly_when_the_predictors_variance_is_zero():
    population, undefined = ThreeLevel([0.1, 0.3, 0.3], [1, 0.3, 1e-9], [1, 0.3, 0.3]), 0
    for seed in range(20):
        data = population.rows(15, 5, 5, np.random.default_rng(seed))
        fit = nw.contextual("y ~ x", data, ["cluster", "group"], covariate="latent")
        means = data.groupby(["cluster", "group"])["x"].mean().unstack()
        negative = means.mean(axis=1).var(ddof=0) < means.var(axis=1).mean() / 5
        assert np.isnan(fit.params["x[L3]"]) == negative
        assert np.isfinite(fit.bse[:3]).all()
        if negative:
            undefined += 1
            assert fit.singular and "x[L3]" in fit.notes[0]
            assert fit.varcomp.loc["var(x[L3])", "estimate"] == 0
    assert undefined > 5


def test_a_manifest_part_that_is_zero_is_left_out():
    data = DATA.assign(v=DATA["v"] - DATA.groupby("room")["v"].transform("mean"))
    fit = nw.contextual("y ~ v + x", data, GROUPS, covariate="manifest")
    assert list(fit.params.index) == ["Intercept", "v[L1]", "x[L1]", "x[L2]", "x[L3]"]
    assert "zero in every row: 'v[L2]', 'v[L3]'" in fit.notes[0] and not fit.singular


def test_a_latent_predictor_without_variance_leaves_the_others_alone():
    data = DATA.assign(v=DATA["v"] - DATA.groupby("room")["v"].transform("mean"))
    with pytest.warns(nw.BoundaryWarning, match=r"'v\[L2\]', 'v\[L3\]'"):
        fit = nw.contextual("y ~ v + x", data, GROUPS, covariate="latent")
    assert list(fit.params.index[fit.params.isna()]) == ["v[L2]", "v[L3]"]
    assert fit.bse.drop(["v[L2]", "v[L3]"]).lt(0.5).all()
    assert "v[L2]" in str(fit.summary())


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_zero_residual_variance_is_flagged_at_any_scale(case, scale):
    data = case("zero_variance")
    with pytest.warns(nw.BoundaryWarning, match="of 'g' is zero"):
        fit = nw.contextual("y ~ z", data.assign(y=data["y"] * scale), "g", covariate="manifest")
    assert_allclose(fit.params / scale, [4.987373, 2.013650], atol=1e-6)
    assert fit.singular and fit.converged and fit.varcomp.loc["var(Intercept | g)", "estimate"] == 0


def test_dropped_rows_and_singletons_are_counted():
    data = DATA.assign(x=DATA["x"].mask(DATA.index.isin([3, 17])))
    fit = nw.contextual("y ~ x", data, GROUPS, covariate="latent")
    assert fit.nobs == len(DATA) - 2 and "2 rows were dropped" in fit.notes[0]
    assert fit.singletons == (data.dropna().groupby("room").size() == 1).sum() > 0


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"covariate": "latnet"}, "'manifest', 'latent'"),
        ("y ~ x", {"cov_type": "HC1"}, "'model', 'robust', 'cr2', 'jackknife'"),
        ("y ~ x", {"groups": ["room", "school"]}, "outermost"),
        ("y ~ x", {"groups": ["school", "id"]}, "only one row"),
        ("y ~ x", {"groups": ["school", "room", "id"]}, "one or two"),
        ("y ~ x", {"split": ["z"]}, "term to split"),
        ("y ~ x + w3", {"split": ["w3"]}, "constant inside"),
        ("y ~ x + (1 | w1)", {}, "nw.lmm"),
        ("y ~ 0 + x", {}, "constant"),
        ("y ~ x + x:w3", {}, "'x:w3'"),
        ("y ~ x + twice", {}, "determined by"),
        ("y ~ x + school_mean", {}, "determined by"),
        ("twice ~ x", {}, "determined exactly"),
        ("y ~ x", {"groups": ["third"]}, "3 groups"),
    ],
)
def test_bad_input_names_its_cause(formula, options, message):
    data = DATA.assign(id=DATA.index, twice=2 * DATA["x"], third=DATA["school"] % 3)
    data["school_mean"] = data.groupby("school")["x"].transform("mean")
    with pytest.raises(nw.DataError, match=message):
        nw.contextual(formula, data, **{"groups": GROUPS, "covariate": "latent"} | options)
