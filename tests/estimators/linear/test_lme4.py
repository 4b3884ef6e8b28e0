"""Agreement with lme4 and lmerTest, whose optimiser ran to a tight tolerance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw


@pytest.mark.parametrize("number", range(22))
def test_a_fit_matches_lmertest(pupils, oracle, number):
    theirs = oracle("lmm")["fits"][number]
    fit = nw.lmm(theirs["formula"], pupils, reml=theirs["reml"], cov_type="model")
    # bobyqa compares values only, so its estimates have about half the digits of its likelihood
    assert_allclose(
        [fit.llf, fit.aic, fit.bic], [theirs["llf"], theirs["aic"], theirs["bic"]], atol=1e-6, rtol=0
    )
    assert_allclose(fit.params, theirs["coef"], atol=1e-5)
    assert_allclose(fit.bse, theirs["se"], rtol=1e-5)
    assert_allclose(np.sort(fit.varcomp["estimate"]), theirs["varcomp"], atol=1e-5)
    assert_allclose(fit.df, theirs["df"], rtol=1e-3)  # both take numerical second derivatives
    assert_allclose(fit.fittedvalues[::40], theirs["fitted"], atol=1e-5)
    assert fit.singular == theirs["singular"]
    for name, levels in [("effects_rms", fit.random_effects), ("effects_se_rms", fit.random_effects_se)]:
        values = pd.concat([table.melt()["value"] for table in levels.values()])
        assert np.sqrt((values**2).mean()) == pytest.approx(theirs[name], rel=1e-5)
