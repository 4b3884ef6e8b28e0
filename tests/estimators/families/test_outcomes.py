"""Each family reads its own outcome, and a new one needs no change elsewhere."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import nestwise as nw
from nestwise.estimators.families import FAMILIES, NO_OWN, densities
from nestwise.estimators.families.counts import Counts

ANSWERS = ["never", "rarely", "sometimes", "often", "always"]


@pytest.fixture
def ratings(case):
    data = case("ordinal_scores")
    return data.assign(lab=pd.Categorical(data["lab"], ANSWERS, ordered=True))


def test_unused_categories_do_not_renumber_the_scores(ratings):
    assert ratings["lab"].nunique() < len(ANSWERS)
    labels, codes = (nw.glmm(f"{y} ~ x + (1 | g)", ratings, "ordinal") for y in ("lab", "code"))
    assert labels.margins()["estimate"].item() == pytest.approx(3.61, abs=0.005)
    assert labels.slopes("x")["estimate"].item() == pytest.approx(0.492, abs=0.0005)
    assert_allclose(labels.predict(), codes.predict())
    assert_allclose(labels.resid, codes.resid)


def test_nor_do_categories_that_only_dropped_rows_have(ratings):
    data = ratings.assign(x=ratings["x"].mask(ratings["lab"] == "often"))
    labels, codes = (nw.pooled(f"{y} ~ x", data, "ordinal") for y in ("lab", "code"))
    assert_allclose(labels.predict(), codes.predict())
    labels, codes = (
        nw.twostep(f"{y} ~ x", data.assign(half=data["g"] % 2), "half", model="ologit", effects="marginal")
        for y in ("lab", "code")
    )
    assert_allclose(labels.params, codes.params)


@pytest.mark.parametrize(
    "fit",
    [
        lambda data: nw.glmm("cbind(incidence, size - incidence) ~ period + (1 | herd)", data),
        lambda data: nw.pooled("cbind(incidence, size - incidence) ~ period", data, "binomial", "herd"),
    ],
)
def test_a_row_without_trials_is_dropped_and_reported_like_an_incomplete_one(fit):
    herds = nw.datasets.load("cbpp")
    empty = (herds["herd"] == herds["herd"].iloc[0]) | (np.arange(len(herds)) == 20)
    emptied = herds.assign(incidence=herds["incidence"].mask(empty, 0), size=herds["size"].mask(empty, 0))
    found, expected = fit(emptied), fit(herds[~empty])
    assert_allclose(found.tidy(), expected.tidy())
    assert found.resid.index.equals(expected.resid.index)
    count, herd = empty.sum(), herds["herd"].iloc[0]
    assert f"{count} rows were dropped: the number of trials is zero in {count}." in found.notes[0]
    assert f"No row is left in {herd} of 'herd'" in found.notes[0].replace(f"'{herd}'", str(herd))
    with pytest.raises(nw.DataError, match="number of trials is zero in every"):
        fit(herds.assign(incidence=0, size=0))


@dataclass(frozen=True, eq=False)
class Geometric(Counts):
    """The negative binomial with a dispersion of 1, as a family of its own."""

    name = "geometric"
    density = densities.NEGBIN

    def describe(self, y, own):
        return y, np.ones(len(y))

    def fixed_terms(self, y):
        return np.zeros(len(y))

    def variance(self, eta, own=NO_OWN):
        return self.mean(eta) * (1 + self.mean(eta))

    def draw(self, eta, own, rng):
        return rng.geometric(1 / (1 + self.mean(eta))) - 1.0

    @property
    def wording(self):
        return replace(super().wording, title="geometric count")


def test_a_new_family_needs_only_its_class_and_its_place_in_the_list(monkeypatch):
    monkeypatch.setitem(FAMILIES, "geometric", Geometric)
    rng, g = np.random.default_rng(0), np.repeat(np.arange(40), 10)
    data = pd.DataFrame({"g": g, "h": rng.integers(0, 12, 400), "x": rng.normal(size=400)})
    eta = 0.5 * data["x"] + rng.normal(0, 0.7, 40)[g] + rng.normal(0, 0.5, 12)[data["h"]]
    data["y"] = Geometric().draw(eta.to_numpy(), NO_OWN, rng)

    pooled = nw.pooled("y ~ x", data, "geometric")
    assert pooled.llf == pytest.approx(stats.geom.logpmf(data["y"] + 1, 1 / (1 + pooled.predict())).sum())
    for random in ("(1 | g)", "(1 | g) + (1 | h)"):
        fit = nw.glmm(f"y ~ x + {random}", data, "geometric")
        assert abs(fit.params["x"] - 0.5) < 3 * fit.bse["x"] and fit.llf > pooled.llf
        assert all(words in str(fit) for words in ("geometric count model", "Rate ratios", "ICC (log scale"))
