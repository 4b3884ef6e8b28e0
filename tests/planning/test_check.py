import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import nestwise as nw
from nestwise.planning.check.verdicts import NO_FAULT

# A simulated number is compared with its expected value to 4 of its own Monte Carlo errors.
ERRORS = 4


def classes(count, size, seed=1):
    """A fifth of the variance of x lies between classes. Its slopes are 0.1 within and 1 between them."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(count), size)
    between, within, z = rng.normal(0, 0.5, count)[g], rng.normal(size=len(g)), rng.normal(size=count)[g]
    y = between + 0.1 * within + 0.3 * z + rng.normal(0, 0.4, count)[g] + rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": between + within, "z": z, "y": y, "w": rng.uniform(0.5, 2, len(g))})


@pytest.fixture(scope="module")
def countries():
    rng = np.random.default_rng(3)
    n = np.geomspace(20, 5000, 30).round()
    gdp, se = rng.normal(size=30), 2 / np.sqrt(n)
    slope = 0.5 * gdp + rng.normal(0, np.hypot(0.4, se))
    return pd.DataFrame({"slope": slope, "gdp": gdp, "se": se, "n": n, "bloc": np.arange(30) % 10})


def test_it_finds_the_manifest_bias_at_five_pupils_a_class():
    data = classes(300, 5)
    manifest, latent = (
        nw.contextual("y ~ x", data, "g", covariate=name, cov_type="robust")
        for name in ("manifest", "latent")
    )
    result = nw.check(manifest, reps=150)
    rows = result.table.loc["x[L2]"]
    within, between = latent.varcomp.loc[["var(x[L1])", "var(x[L2])"], "estimate"]
    unreliability = within / 5 / (between + within / 5)
    expected = unreliability * (latent.params["x[L1]"] - latent.params["x[L2]"])  # Lüdtke et al. (2008)
    assert rows.loc["manifest", "bias"] == pytest.approx(
        expected, abs=ERRORS * rows.loc["manifest", "bias_mcse"]
    )
    assert rows["verdict"].to_dict() == {"manifest": "biased, covers too rarely", "latent": NO_FAULT}
    assert result.reading()[0].startswith("manifest (your fit): It is biased for 'x[L2]'")

    reverse = nw.check(manifest, reps=100, population="manifest").table.loc["x[L2]", "verdict"]
    assert reverse["manifest"] == NO_FAULT
    assert "biased" in reverse["latent"]


@pytest.mark.parametrize("covariate", ["latent", "manifest"])
def test_a_three_level_population_has_the_truth_that_it_states(case, covariate):
    data, rng = case("three_level"), np.random.default_rng(2)
    for name, level in (("a", None), ("b", "room"), ("c", "school")):
        codes = np.arange(len(data)) if level is None else pd.factorize(data[level])[0]
        data[name] = rng.normal(3, 1, codes.max() + 1)[codes]
        data["x"] += data[name]
        data["y"] += 0.5 * data[name]
    fit = nw.contextual(
        "y ~ x + a + b + c", data, ["school", "room"], covariate=covariate, split="x", cov_type="model"
    )
    rows = nw.check(fit, reps=60, population=covariate).table.xs(covariate, level="method")
    assert_allclose(rows["truth"], fit.params.iloc[1:])
    assert (rows["bias"].abs() < ERRORS * rows["bias_mcse"]).all()


def test_a_model_that_has_no_latent_form_is_checked_alone():
    fit = nw.contextual("y ~ x + I(x**2)", classes(60, 5), "g", covariate="manifest", cov_type="model")
    result = nw.check(fit, reps=10)
    assert set(result.tidy()["method"]) == {"manifest"}
    assert "cannot hold 'I(x" in str(result)


def test_it_finds_the_pooled_undercoverage_at_twenty_a_group():
    data = classes(100, 20)
    fit = nw.lmm("y ~ z + (1 | g)", data)
    rows = nw.check(fit, reps=600).table.loc["z"]
    expected = 2 * stats.norm.cdf(1.96 / np.sqrt(1 + 19 * fit.icc["g"])) - 1  # the design effect
    pooled = rows.loc["pooled"]
    assert pooled["coverage"] == pytest.approx(expected, abs=ERRORS * pooled["coverage_mcse"])
    assert rows["verdict"].to_list() == [NO_FAULT, "covers too rarely", NO_FAULT]

    from_pooled = nw.check(nw.pooled("y ~ z", data), reps=600, groups=data["g"])
    assert from_pooled.method == "pooled"
    assert from_pooled.table.loc[("z", "pooled"), "coverage"] == pooled["coverage"]


def test_slopes_and_variances_of_three_levels_are_recovered(case):
    data = case("three_level")
    data["y"] += data["x"] * np.random.default_rng(4).normal(0, 0.3, 200)[pd.factorize(data["school"])[0]]
    fit = nw.lmm("y ~ x + (1 + x | school) + (1 | school:room)", data)
    rows = nw.check(fit, reps=100).table.xs("multilevel", level="method")
    assert len(rows) == len(fit.params) + len(fit.varcomp)
    assert (rows["bias"].abs() < ERRORS * rows["bias_mcse"]).all()


def test_laplace_and_pooling_shrink_a_logistic_model():
    fit = nw.glmm("immun ~ kid2p + (1 | mom)", nw.datasets.load("guimmun"))
    verdicts = nw.check(fit, reps=20).table.loc["kid2p[T.Y]", "verdict"]
    assert verdicts["multilevel"] == "too few samples to tell"
    assert verdicts[["laplace", "pooled"]].str.startswith("biased").all()


@pytest.mark.parametrize(
    "options",
    [{"cluster": "g"}, {"robust": True}, {"weights": "w"}, {"absorb": "g", "cluster": "g", "weights": "w"}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:There is no standard error for 'Intercept'")
def test_the_method_that_is_checked_is_the_pooled_fit_itself(options):
    data = classes(40, 6).sample(frac=1, random_state=1)
    fit = nw.pooled("y ~ x", data, **options)
    trial = nw.check(fit, reps=2, groups=None if "cluster" in options else data["g"]).trial
    again = trial.methods[trial.own](data.sort_values("g", kind="stable")["y"].to_numpy()[None])
    assert_allclose(
        [again.estimate[0, : len(fit.params)], again.se[0, : len(fit.params)]],
        [fit.params, fit.bse],
        rtol=1e-9,
    )  # only rounding


@pytest.mark.parametrize(
    "options", [{"cov_type": "jackknife"}, {"cluster": "bloc"}, {"method": "fgls2"}], ids=str
)
def test_the_method_that_is_checked_is_step_two_itself(countries, options):
    fit = nw.edv("slope ~ gdp", countries, **options)
    trial = nw.check(fit, reps=2).trial
    again = trial.methods[trial.own](countries["slope"].to_numpy()[None])
    assert_allclose(
        [again.estimate[0, : len(fit.params)], again.se[0, : len(fit.params)]],
        [fit.params, fit.bse],
        rtol=1e-9,
    )  # only rounding


def test_wls_is_not_judged_on_its_own_assumption(countries):
    verdicts = nw.check(nw.edv("slope ~ gdp", countries, method="wls", cov_type="model")).table.loc[
        "gdp", "verdict"
    ]
    assert verdicts[["wls", "fgls1"]].to_list() == ["covers too rarely", NO_FAULT]
    bare = nw.check(nw.edv("slope ~ gdp", countries[["slope", "gdp"]], method="ols"), reps=20)
    assert set(bare.tidy()["method"]) == {"ols"}


def test_workers_change_nothing_and_nothing_is_stored(countries, tmp_path):
    fit = nw.edv("slope ~ gdp", countries, cov_type="model")
    one, two, other = (nw.check(fit, 120, seed, workers=n).table for seed, n in ((1, 1), (1, 2), (2, 2)))
    assert_frame_equal(one, two, check_exact=True)
    assert not one.equals(other)
    assert not list(tmp_path.iterdir())


def test_mistakes_get_their_remedy(countries):
    data = classes(20, 5)
    with pytest.raises(nw.DataError, match="groups=data"):
        nw.check(nw.pooled("y ~ x", data))
    with pytest.raises(nw.DataError, match="first.edv"):
        nw.check(nw.twostep("y ~ x", data, "g"))
    with pytest.raises(nw.DataError, match="limit"):
        nw.check(nw.edv("slope ~ gdp", countries), reps=10**9)


def test_a_few_samples_do_not_call_an_unbiased_fit_biased():
    fit = nw.lmm("mAch ~ ses + sector + (1 | school)", nw.datasets.load("hsb82").iloc[:900])
    tables = [nw.check(fit, reps=5, seed=seed).table.xs("multilevel", level="method") for seed in range(40)]
    # The rule allows a false fault of each kind in one check of 200.
    assert sum((table["verdict"].str.contains("biased|covers")).any() for table in tables) <= 2
    assert all((table["coverage_mcse"].dropna() > 0.1).all() for table in tables)
