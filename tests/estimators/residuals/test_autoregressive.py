"""The fast path for plain AR(1) residuals, against the general search."""

import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.estimators.residuals import model
from nestwise.estimators.residuals.autoregressive import plain_maximum

CASES = {
    "REML": {},
    "ML": {"reml": False},
    "the model's errors": {"cov_type": "model"},
    "jackknife": {"cov_type": "jackknife"},
    "weights": {"weights": "weight"},
    "uneven times": {"correlation": "ar1(month | id)"},
    "negative": {"formula": "zigzag ~ visit"},
}


@pytest.mark.parametrize("case", CASES)
def test_the_fast_path_gives_the_general_fit(visits, case, monkeypatch):
    data = visits.assign(
        weight=1 + visits.groupby("id").ngroup() % 3,
        month=visits["visit"] ** 1.5,
        zigzag=visits["y"] * (-1) ** visits["visit"],
    )
    call = {"formula": "y ~ visit + x", "data": data, "correlation": "ar1(visit | id)"} | CASES[case]
    found = []

    def recorded(*args):
        found.append(plain_maximum(*args))
        return found[-1]

    monkeypatch.setattr(model, "plain_maximum", recorded)
    fast = nw.lmm(**call)
    assert found and all(found)
    monkeypatch.setattr(model, "plain_maximum", lambda *_: None)
    general = nw.lmm(**call)
    assert fast.llf == pytest.approx(general.llf, abs=1e-8)
    assert_allclose(fast.estimate.values, general.estimate.values, rtol=1e-5)
    # Each takes its curvature before a last step of up to 0.001 standard errors.
    assert_allclose(fast.tidy()[["se", "df"]], general.tidy()[["se", "df"]], rtol=1e-3)
    assert_allclose(fast.varcomp["se"], general.varcomp["se"], rtol=1e-3)
