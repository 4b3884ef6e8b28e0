"""The study's stabilised fits are those of `nw.contextual` on the same rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.simulation.populations.three_level import TERMS, ThreeLevel, three_level_study

WEAK = {"weak": ThreeLevel((0.2, 0.7, -0.5), (1, 0.1, 0.05), (1, 0.1, 0.05))}
SIZES = {"n3": 12, "n2": 4, "n1": 5, "effects": "weak"}


@pytest.mark.filterwarnings("ignore::nestwise.NestwiseWarning")
@pytest.mark.parametrize("spread", [0, 0.5])
@pytest.mark.parametrize("cov_type", ["jackknife", "robust", "model"])
def test_a_simulated_fit_is_the_public_one(cov_type, spread):
    study = three_level_study("weak", [SIZES], WEAK, {"ours": ("stabilised", cov_type)}, spread)
    samples = study.generate(SIZES, np.random.default_rng(0), 6)
    found = study.methods["ours"](SIZES, samples)
    assert set(found.status) == {0, 1}  # inside, and on the boundary
    for k in range(6):
        rows = study.to_frame(SIZES, samples, k)
        fit = nw.contextual("y ~ x", rows, ["cluster", "group"], covariate="stabilised", cov_type=cov_type)
        assert_allclose(
            [found.estimate[k], found.se[k]], [fit.params[list(TERMS)], fit.bse[list(TERMS)]], rtol=2e-3
        )


def test_the_planner_takes_it():
    options = {
        "icc": (0.2, 0.2),
        "costs": {"schools": 400, "rooms": 50, "pupils": 10},
        "sizes": {"schools": 60, "rooms": 5, "pupils": 10},
        "terms": "x[L2] - x[L1]",
        "reps": 400,
    }
    plans = [
        nw.plan("contextual", {"x[L2]": 0.3}, covariate=own, **options) for own in ("stabilised", "latent")
    ]
    assert_allclose(plans[0].results["value"], plans[1].results["value"], atol=0.01)  # the same samples
