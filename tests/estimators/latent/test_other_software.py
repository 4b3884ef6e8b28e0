"""Fits of one unbalanced synthetic data set against lme4, lavaan and OpenMx."""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

DATA = pd.read_csv(Path(__file__).parents[2] / "oracles" / "contextual.csv")


@pytest.mark.parametrize(
    ("name", "formula", "groups", "split", "cov_type"),
    [
        ("lme4_manifest", "y ~ x + w1 + w2 + w3", ["school", "room"], ["x"], "model"),
        ("openmx_latent", "y ~ x + w1 + w2 + w3", ["school", "room"], ["x"], "model"),
        ("lavaan_latent", "y ~ x + v + w1 + w2", ["room"], ["x", "v"], "robust"),
        ("lavaan_manifest", "y ~ x + w1 + w2", ["room"], ["x"], "robust"),
    ],
)
def test_fit_matches(oracle, name, formula, groups, split, cov_type):
    theirs = oracle("contextual")[name]
    fit = nw.contextual(formula, DATA, groups, covariate=name.split("_")[1], split=split, cov_type=cov_type)
    residuals = {"var(Residual)": "Residual"} | {f"var(Intercept | {group})": group for group in groups}
    ours = pd.concat([fit.tidy(), fit.varcomp.rename(residuals)])
    estimates = theirs["estimate"] | theirs.get("variances", {})
    # The others stop their optimisers sooner, and lavaan and OpenMx differentiate numerically.
    assert fit.llf == pytest.approx(theirs["llf"], abs=1e-3)
    assert_allclose(ours["estimate"][list(estimates)], list(estimates.values()), atol=1e-4)
    assert_allclose(ours["se"][list(theirs["se"])], list(theirs["se"].values()), rtol=0.005)


@pytest.mark.parametrize("room", ["room", "room_in_school"])
def test_room_labels_may_repeat_across_schools(case, room):
    manifest, latent = (
        nw.contextual("y ~ x", case("three_level"), ["school", room], covariate=how, cov_type="model")
        for how in ("manifest", "latent")
    )
    assert manifest.llf == pytest.approx(-14904.4061, abs=1e-4)
    assert latent.llf == pytest.approx(-29980.2045, abs=1e-4)
    assert_allclose(latent.params[1:], [0.104654, 0.172729, 0.473127], atol=1e-5)  # from an iterative fit
