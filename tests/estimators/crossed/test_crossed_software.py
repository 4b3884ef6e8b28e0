"""Crossed and deeply nested fits against lmerTest, lme4, glmmTMB and ordinal."""

import json
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

ORACLES = Path(__file__).parents[2] / "oracles"
FITS = json.loads((ORACLES / "crossed.json").read_text())["fits"]
ODD = runpy.run_path(str(ORACLES / "odd_designs.py"))

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")


@pytest.mark.parametrize("name", FITS)
def test_real_data(name):
    theirs = FITS[name]
    data, linear = nw.datasets.load(theirs["data"]), theirs["by"] == "lmerTest"
    data = data[data["id"] <= 100] if theirs["data"] == "verbagg" else data
    model = nw.lmm if linear else partial(nw.glmm, n_quad=1)
    fit = model(theirs["formula"], data, cov_type="model", **theirs["options"])
    # The others stop about 1e-3 standard errors from the maximum, and take differences for the Hessian.
    cuts = theirs["own"] if "own_se" in theirs else []
    slack = 5 if cuts else 1  # clmm stops sooner: our likelihood has its value at its estimates, and rises
    if cuts:
        variances = [theirs["cov_re"][group][0] for group in fit.cov_re]
        assert fit.loglik([*theirs["params"], *cuts, *variances]) == pytest.approx(theirs["llf"], abs=1e-4)
    assert -1e-6 < fit.llf - theirs["llf"] < 1e-4 * slack
    assert_allclose((fit.params - [*theirs["params"], *cuts]) / fit.bse, 0, atol=2e-3 * slack)
    assert_allclose(fit.bse, theirs["bse"] + theirs.get("own_se", []), rtol=2e-3)
    for group, entries in theirs["cov_re"].items():
        ours = fit.cov_re[group].to_numpy()
        assert_allclose(ours[np.tril_indices(len(ours))], entries, rtol=5e-3, atol=2e-5)
    own = fit.estimate.values[
        len(fit.params) + len(fit.random.labels()) :
    ]  # a residual variance or dispersion
    assert_allclose(own, [] if cuts else theirs.get("own", []), rtol=1e-3)
    if linear:
        assert_allclose(fit.df, theirs["df"], rtol=1e-3)
        assert_allclose(fit.predict(data.iloc[[0, 299, 599]]), theirs["fitted"], atol=1e-5)
        for group, variances in theirs["effect_variances"].items():
            assert_allclose((fit.random_effects_se[group] ** 2).mean(), variances, atol=1e-5)


@pytest.mark.parametrize("seed", range(ODD["COUNT"]))
def test_odd_designs_reach_lme4s_likelihood(oracle, seed):
    assert ODD["gap"](seed, oracle("odd_designs")["designs"][seed]) > -0.01
