"""Latent random slopes against lavaan 0.7, on the data of tests/oracles/latent_slopes.R."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

DATA = pd.read_csv(Path(__file__).parents[2] / "oracles" / "contextual.csv")
WITHIN = DATA["x"] - DATA.groupby("room")["x"].transform("mean")
DATA["y"] += WITHIN * (np.sin(DATA["room"]) + np.cos(DATA["school"])) / 2
HOLES = DATA.assign(
    x=DATA["x"].mask((DATA["y"] > 2) & (DATA.index % 2 == 1)),
    y=DATA["y"].mask((DATA["y"] <= 2) & (DATA.index % 7 == 6)),
)

# All parameters but the constant, which lavaan has at x = 0 and we at the mean of x.
NAMES = {
    "x[L1]": "s~1@2",
    "x[L2]": "y~x@2",
    "var(Intercept | room)": "y~~y@2",
    "cov(Intercept, x[L1] | room)": "s~~y@2",
    "var(x[L1] | room)": "s~~s@2",
    "var(Residual)": "y~~y@1",
    "var(x[L2])": "x~~x@2",
    "var(x[L1])": "x~~x@1",
    "path(x ~ Intercept)": "x~1@2",
}
QUADRATURE = 5e-3  # of the log-likelihood: lavaan's 31 nodes do not adapt to the groups


def latent(formula, data=DATA, **options):
    return nw.contextual(formula, data, "room", covariate="latent", **{"cov_type": "model"} | options)


@pytest.mark.parametrize(
    ("case", "data", "options"),
    [("model", DATA, {}), ("robust", DATA, {"cov_type": "robust"}), ("fiml", HOLES, {"missing": "fiml"})],
    ids=["model", "robust", "fiml"],
)
def test_one_slope(oracle, case, data, options):
    theirs, fit = oracle("latent_slopes")[case], latent("y ~ x + (1 + x | room)", data, **options)
    estimate, se = (pd.Series(theirs[column]) for column in ("estimate", "se"))
    ours = fit.parameters().loc[list(NAMES)]
    assert fit.llf == pytest.approx(theirs["llf"], abs=QUADRATURE)
    assert_allclose(ours["estimate"], estimate[list(NAMES.values())], atol=5e-4)
    assert_allclose(ours["se"], se[list(NAMES.values())], rtol=5e-3)
    constant = estimate["y~1@2"] + estimate["y~x@2"] * estimate["x~1@2"]
    assert fit.params["Intercept"] == pytest.approx(constant, abs=5e-4)


def test_a_slope_with_a_moderator(oracle):
    """lavaan has no interaction with the latent mean, so our likelihood is taken with that at zero."""
    theirs, fit = oracle("latent_slopes")["moderated"], latent("y ~ x * w2 + (1 + x | room)")
    estimate = theirs["estimate"]
    names = NAMES | {"w2": "y~w2@2", "x[L1]:w2": "s~w2@2", "path(x ~ w2)": "x~w2@2"}
    values = {name: estimate[other] for name, other in names.items()} | {"x[L2]:w2": 0.0}
    mean_of_x = estimate["x~1@2"] + estimate["x~w2@2"] * DATA["w2"].mean()
    values["Intercept"] = estimate["y~1@2"] + estimate["y~x@2"] * mean_of_x
    llf = fit.loglik([values[name] for name in fit.estimate.names])
    assert llf == pytest.approx(theirs["llf"], abs=QUADRATURE)
