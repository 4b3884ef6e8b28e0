"""On nested data the general estimator must give what the nested kernels do, cluster by cluster."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.estimators.crossed.generalised import LaplaceModel
from nestwise.estimators.crossed.linear import CrossedLinearModel

DATA = pd.read_csv(Path(__file__).parents[2] / "oracles" / "contextual.csv")
DATA = DATA[DATA["school"].isin(DATA["school"].unique()[:14])]

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.NestwiseWarning")


@pytest.fixture
def both(monkeypatch):
    """Fit once by the fast path, and once with that path shut."""

    def fit(function, *arguments, **options):
        fast = function(*arguments, **options)
        monkeypatch.setattr(f"{function.__module__}.has_fast_path", lambda design: False)
        general = function(*arguments, **options)
        kinds = CrossedLinearModel | LaplaceModel
        assert isinstance(general.estimate.model, kinds) and not isinstance(fast.estimate.model, kinds)
        return fast, general

    return fit


def assert_same(fast, general, rtol):
    assert general.llf == pytest.approx(fast.llf, abs=1e-7) and general.singular == fast.singular
    assert_allclose(
        general.tidy()[["estimate", "se", "df"]], fast.tidy()[["estimate", "se", "df"]], rtol, 1e-6
    )
    assert_allclose(general.varcomp, fast.varcomp, rtol, 1e-6)
    assert_allclose(general.fittedvalues, fast.fittedvalues, atol=1e-4)


@pytest.mark.parametrize(
    ("random", "options"),
    [
        ("(1 + x | school) + (1 | room)", {}),
        ("(1 | school) + (1 + x || room)", {"reml": False}),
        ("(1 + x | room)", {"reml": False, "cov_type": "robust"}),
        ("(1 | school/room)", {"cov_type": "robust"}),
        ("(1 | school/room)", {"cov_type": "jackknife"}),
        ("(1 | school/room)", {"cov_type": "cr2"}),
    ],
)
def test_linear_models(both, random, options):
    fast, general = both(nw.lmm, f"y ~ x + w2 + {random}", DATA, **options)
    assert_same(fast, general, 5e-4)  # each search stops about 3e-5 standard errors from the maximum
    for name, errors in fast.random_effects_se.items():
        assert_allclose(general.random_effects_se[name], errors, atol=1e-5)


WEIGHTED = DATA.assign(w=(1 + DATA["school"] % 3) * (1 + DATA["room"] % 4) * (1 + DATA.index % 5))


@pytest.mark.parametrize(
    ("random", "options"),
    [
        ("(1 + x | school)", {}),
        ("(1 + x | school) + (1 | room)", {}),
        ("(1 | school/room)", {"cov_type": "cr2"}),
        ("(1 | school/room)", {"cov_type": "robust", "scale_weights": False}),
        ("(1 | school/room)", {"cov_type": "robust", "reml": True}),
    ],
)
def test_weighted_linear_models(both, random, options):
    fast, general = both(nw.lmm, f"y ~ x + w2 + {random}", WEIGHTED, weights="w", **options)
    assert_same(fast, general, 5e-4)
    for name, errors in fast.random_effects_se.items():
        assert_allclose(general.random_effects_se[name], errors, atol=1e-5)


@pytest.mark.parametrize("random", ["(1 + x | school)", "(1 | school/room)"])
def test_the_weighted_laplace_approximation(both, random):
    fast, general = both(
        nw.glmm, f"I(y > 1) ~ x + {random}", WEIGHTED, n_quad=1, cov_type="robust", weights="w"
    )
    assert_same(fast, general, 2e-3)


def test_a_variance_of_zero(both, case):
    fast, general = both(nw.lmm, "y ~ z + (1 | g)", case("zero_variance"))
    assert general.singular and general.varcomp["estimate"].iloc[0] == 0
    assert_same(fast, general, 1e-4)


@pytest.mark.parametrize(
    ("within", "slope", "noise"), [(0.1, 8, 0.1), (0.3, 2, 0.3), (0.3, 8, 0.6), (0.1, 8, 0.6)]
)
def test_the_higher_of_two_maxima_when_the_levels_disagree(both, within, slope, noise):
    """The first search ends at the slope between groups. Except in the last case, that within wins."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(200), 3)
    mean, own = rng.normal(size=200)[g], within * rng.normal(size=600)
    own -= np.bincount(g, own)[g] / 3
    data = pd.DataFrame({"g": g, "x": mean + own, "y": mean - slope * own + noise * rng.normal(size=600)})
    fast, general = both(nw.lmm, "y ~ x + (1 | g)", data, reml=False)
    assert general.llf == pytest.approx(fast.llf, abs=1e-7)


@pytest.mark.parametrize(
    ("formula", "family", "cov_type"),
    [
        ("I(y > 1) ~ x + w2 + (1 + x | school)", "binomial", "robust"),
        ("count ~ x + w2 + (1 | school/room)", "poisson", "auto"),
        ("count ~ x + offset(w2) + (1 | school)", "negbin", "robust"),
        ("grade ~ I(x + 2000) + (1 | school/room)", "ordinal", "jackknife"),
    ],
)
def test_laplaces_approximation(both, formula, family, cov_type):
    count = np.random.default_rng(0).poisson(np.exp(DATA["y"] / 2))
    data = DATA.assign(count=count, grade=np.digitize(DATA["y"], [0, 1, 2]))
    fast, general = both(nw.glmm, formula, data, family, 1, cov_type)
    assert general.cov_type == fast.cov_type
    assert_same(fast, general, 2e-3)  # the quadrature's jackknife ends each refit with one Newton step
