"""What an error advises works when it is followed."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")


@pytest.fixture(scope="module")
def data():
    """Synthetic: 60 groups of two rows, one at each time."""
    rng, g = np.random.default_rng(2), np.repeat(np.arange(60), 2)
    x, time = rng.normal(size=120), np.tile([0, 1], 60)
    return pd.DataFrame(
        {
            "g": g,
            "item": rng.integers(0, 12, 120),
            "time": time,
            "sign": 2 * time - 1,
            "arm": g % 2,
            "x": x,
            "y": x + rng.normal(size=60)[g] + rng.normal(size=120),
            "f": rng.choice(["low", "mid", "high"], 120),
            "digits": rng.choice(["1", "2", "3"], 120),
            "the day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 3, 120), "D"),
        }
    )


def refusal(fit, formula, data, **options):
    with pytest.raises(nw.DataError) as caught:
        fit(formula, data, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("terms", "pattern", "columns"),
    [
        ("x^2", r"write (I\(.*\))", lambda d: d.x**2),
        ("x * x * x", r"write (I\(.*\))", lambda d: d.x**3),
        ("I(f == 2)", r"as in (f\.isin\(.*\))", lambda d: d.f == d.f[0]),
        ("I(f > 2)", r"as in (f\.isin\(.*\))", lambda d: d.f == d.f[0]),
        ("`the day`", r"write (C\(.*\)) if", lambda d: d["the day"].dt.day.astype("category")),
    ],
)
def test_the_term_that_an_error_gives_is_the_one_meant(data, terms, pattern, columns):
    advised = re.search(pattern, refusal(nw.pooled, f"y ~ {terms}", data))[1]
    assert_allclose(
        nw.pooled(f"y ~ {advised}", data).params, nw.pooled("y ~ v", data.assign(v=columns)).params
    )


def test_offsets_of_a_linear_model_go_into_the_outcome(data):
    message = refusal(nw.pooled, "y ~ arm + offset(x) + offset(time)", data)
    advised = nw.pooled(re.search(r"outcome as (.*)\.$", message)[1] + " ~ arm", data)
    assert_allclose(advised.params, nw.pooled("v ~ arm", data.assign(v=data.y - data.x - data.time)).params)


def test_words_are_ranked_once_they_have_an_order(data):
    assert "ordered pd.Categorical" in refusal(nw.pooled, "y ~ I(f > 'low')", data)
    ordered = data.assign(f=pd.Categorical(data["f"], ["low", "mid", "high"], ordered=True))
    assert_allclose(
        nw.pooled("y ~ I(f > 'low')", ordered).params, nw.pooled("y ~ I(f != 'low')", data).params
    )


def test_digits_are_compared_once_they_are_numbers(data):
    assert "pd.to_numeric" in refusal(nw.pooled, "y ~ I(digits > 1)", data)
    converted = nw.pooled("y ~ I(digits > 1)", data.assign(digits=pd.to_numeric(data["digits"])))
    assert_allclose(converted.params, nw.pooled("y ~ I(digits != '1')", data).params)


def test_an_effect_that_is_random_twice(data):
    assert "starts with 0" in refusal(nw.lmm, "y ~ x + (1 | g) + (x | g)", data)
    assert len(nw.lmm("y ~ x + (1 | g) + (0 + x | g)", data).varcomp) == 3
    message = refusal(nw.lmm, "y ~ x + (x | g) + (0 + x | g)", data)
    assert "starts with 0" not in message and "Keep it in one" in message


def test_a_random_interaction_with_an_empty_cell(data):
    holed = data.assign(time=data["time"] * (data["f"] != "low"), b=lambda d: d["f"] == "low")
    assert "add it to the fixed part" in refusal(nw.lmm, "y ~ x + (b * time || item)", holed)
    assert nw.lmm("y ~ x + b * time + (b * time || item)", holed).random.names == ("Intercept", "b", "time")


@pytest.mark.parametrize(
    ("formula", "options", "advised"),
    [
        ("y ~ time + (1 + time | g)", {}, 2),
        ("y ~ time + (1 + time | g)", {"weights": "w"}, 2),
        ("y ~ arm + (1 + arm | g)", {}, 2),
        ("y ~ sign + (1 + sign || g)", {}, 1),
        ("y ~ sign + (1 + sign | g)", {}, 1),  # which `||` does not help
        ("y ~ arm + (1 + arm | g) + (1 | item)", {}, 2),
        ("I(y > 0) ~ time + (1 + time | g)", {"family": "binomial"}, 1),
        ("I(y > 0) ~ arm + (1 + arm | g) + (1 | item)", {"family": "binomial"}, 2),
    ],
)
def test_each_formula_that_an_unidentified_model_advises_is_fitted(data, formula, options, advised):
    data = data.assign(w=1 + data["item"] / 12)
    fit = nw.glmm if "family" in options else nw.lmm
    with pytest.raises(nw.DataError, match="not identified") as error:
        fit(formula, data, **options)
    formulas = re.findall(r"'([^']+ ~ [^']+)'", str(error.value))
    assert len(formulas) == advised
    for other in formulas:
        assert np.isfinite(fit(other, data, **options).llf)


@pytest.mark.parametrize(("outcome", "fit"), [("arm", nw.glmm), ("I(g % 7)", nw.lmm)])
def test_an_outcome_of_groups_is_not_told_to_average_a_noisy_predictor(data, outcome, fit):
    with pytest.raises(nw.DataError, match="Do not just average 'x'.*nw.contextual"):
        fit(f"{outcome} ~ x + (1 | g)", data)
    with pytest.raises(nw.DataError, match="Keep one row for each group of 'g'"):
        fit(f"{outcome} ~ 1 + (1 | g)", data)


@pytest.mark.parametrize("rated", [["x"], ["x", "v"]])
@pytest.mark.parametrize("binary", [False, True])
def test_the_advice_for_an_outcome_of_groups_recovers_the_slopes(rated, binary):
    """Three members rate each of 2,000 teams. The true means depend on each other and on z."""
    rng, team = np.random.default_rng(0), np.arange(2000).repeat(3)
    z, shared = rng.normal(size=(2, 2000))
    means = {name: 0.4 * z + 0.4 * shared + rng.normal(0, 0.5, 2000) for name in rated}
    y = sum(means.values()) + 0.5 * z
    y = 1 * (y + rng.logistic(size=2000) > 0) if binary else y + rng.normal(0, 0.5, 2000)
    data = pd.DataFrame({name: mean[team] + rng.normal(size=len(team)) for name, mean in means.items()})
    data = data.assign(team=team, z=z[team], y=y[team])
    formula = f"y ~ {' + '.join(rated)} + z"
    with pytest.raises(nw.DataError, match="Do not just average") as error:
        (nw.glmm if binary else nw.lmm)(f"{formula} + (1 | team)", data)

    advised = eval(re.search(r"nw\.contextual.*\)", str(error.value))[0], {"nw": nw, "data": data})
    truth = pd.Series({f"{name}[L2]": 1.0 for name in rated} | {"z": 0.5})
    assert ((advised.params - truth) / advised.bse).abs().max() < 3
    averaged = nw.pooled(formula, data.groupby("team").mean(), "binomial" if binary else "gaussian")
    assert averaged.params["x"] < 0.8


def test_a_contextual_model_is_advised_formulas_that_it_fits(data):
    fit = partial(nw.contextual, data=data, groups="g", covariate="manifest")
    with pytest.raises(nw.DataError, match="not identified") as error:
        fit("y ~ x + arm + (1 + arm | g)")
    simpler, independent = re.findall(r"'([^']+ ~ [^']+)'", str(error.value))
    assert fit(independent).llf >= fit(simpler).llf - 1e-6
