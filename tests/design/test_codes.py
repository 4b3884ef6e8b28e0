import datetime
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.design.build import build_design
from nestwise.design.formula import parse
from nestwise.design.labels import odd_codes

CASES = Path(__file__).parents[1] / "cases"
N = 400


def table(x, **others):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"y": rng.normal(size=len(x)), "g": np.arange(len(x)) // 10, "x": x} | others)


def design(data, formula="y ~ x"):
    return build_design(parse(formula), data, [["g"]])


def test_an_undeclared_code_stops_the_fit_and_both_remedies_work():
    data = nw.datasets.load("hsb82")
    lost = np.random.default_rng(1).random(len(data)) < 0.08
    data["ses"] = data["ses"].mask(lost, -99)
    formula = "mAch ~ ses + (1 | school)"
    with pytest.raises(nw.DataError, match=rf"'ses' is -99 in {lost.sum()} rows.*missing=.*real=\['ses'\]"):
        nw.lmm(formula, data)
    assert nw.lmm("mAch ~ sx + (1 | school)", data).nobs == len(data)
    assert nw.lmm(formula, data.assign(ses=data["ses"].mask(lost))).params["ses"] > 2
    data.attrs["real"] = ["ses"]
    assert abs(nw.lmm(formula, data).params["ses"]) < 0.01


DRAWS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "five points": lambda rng, n: rng.integers(1, 6, n),
    "seven points": lambda rng, n: rng.integers(1, 8, n),
    "age to 85": lambda rng, n: rng.integers(18, 86, n),
    "exact age": lambda rng, n: rng.uniform(18, 85, n),
    "eleven points": lambda rng, n: rng.integers(0, 11, n),
    "binary": lambda rng, n: rng.integers(0, 2, n),
    "age": lambda rng, n: rng.integers(18, 91, n),
    "income": lambda rng, n: rng.lognormal(10, 0.7, n).round(),
    "count": lambda rng, n: rng.poisson(2, n),
}


@pytest.mark.parametrize(
    ("kind", "codes"),
    [
        ("normal", [-99]),
        ("normal", [999, -999]),
        ("normal", [99.9]),
        ("five points", [-9]),
        ("five points", [9]),
        ("five points", [8]),
        ("five points", [7, 8, 9]),
        ("five points", [-1]),
        ("seven points", [9]),
        ("age to 85", [99]),
        ("age to 85", [98, 99]),
        ("exact age", [99]),
        ("five points", [97, 98, 99]),
        ("eleven points", [77, 88]),
        ("eleven points", [-9, -8]),
        ("binary", [9]),
        ("age", [999]),
        ("age", [-1]),
        ("income", [-99]),
        ("income", [9999999]),
        ("count", [99]),
    ],
)
@pytest.mark.parametrize("formula", ["y ~ x", "x ~ y", "y ~ I(x**2)"])
def test_usual_codes_are_found(kind, codes, formula):
    x = DRAWS[kind](np.random.default_rng(2), N).astype(float)
    x[::25] = np.resize(codes, N // 25)
    with pytest.raises(nw.DataError, match="code for a missing value"):
        design(table(x), formula)


def test_a_single_nine_and_the_99s_of_an_age_pyramid():
    rng = np.random.default_rng(4)
    with pytest.raises(nw.DataError, match="'x' is 9 in 1 row, and otherwise between 1 and 5"):
        design(table(np.append(9, rng.integers(1, 6, N))))
    ages = rng.normal(48, 17, N).round().clip(18, 85)
    with pytest.raises(nw.DataError, match="'x' is 99 in 32 rows, and otherwise between 18 and 85"):
        design(table(np.where(np.arange(N) < 32, 99, ages)))


def test_schedules_classifications_and_top_codes_are_no_missing_codes():
    rng = np.random.default_rng(5)
    weeks = table(np.resize([0, 1, 2, 3, 4, 8], 360), g=np.arange(360) // 6).sample(300, random_state=1)
    assert len(design(weeks).rows) == 300
    for x in (
        rng.choice([1, 2, 3, 4, 6, 7, 8], N),
        np.minimum(rng.integers(18, 106, N), 99),
        np.minimum(rng.poisson(4, N), 9),
        rng.choice([0, 1, 2, 4, 8], N),
        rng.integers(1, 4, N) * rng.integers(1, 4, N),
        rng.choice([10, 20, 35, 40, 50, 60, 80, 99], N),
    ):
        assert len(design(table(x)).rows) == N


@pytest.mark.parametrize("name", nw.datasets.catalogue().index)
def test_no_column_of_the_examples_looks_coded(name):
    data = nw.datasets.load(name)
    for column in data.select_dtypes("number"):
        rows = table(data[column])
        assert len(design(rows).rows) == len(build_design(parse("y ~ x"), rows).rows) == data[column].count()


def test_a_code_in_a_group_or_in_a_property_of_groups():
    data = table(np.repeat(np.append(np.linspace(5, 45, 39), -99), 10))
    with pytest.raises(nw.DataError, match="'x' is -99 in 10 rows"):
        design(data)
    assert design(data, "y ~ I(x * (x != -99)) + I(x == -99)").fixed.values.shape == (N, 3)
    with pytest.raises(nw.DataError, match="'g' is -9 in 10 rows"):
        design(data.assign(x=data["y"] ** 2, g=data["g"].replace(3, -9)))


@pytest.mark.parametrize("repeat", [1, 10])
def test_skewed_top_coded_and_planned_values_pass(repeat):
    rng = np.random.default_rng(3)
    columns = [np.resize(plan, 60) for plan in ([-1, 1], [-7, 0, 1, 2], [9, 19, 49, 99], [0, 1, 9], [0, 99])]
    for n in (20, 60, 300) * 8:
        columns += [draw(rng, n) for draw in DRAWS.values()]
        for top in (99, 999):
            columns += [np.minimum(rng.pareto(1, n) * top / 30, top), np.minimum(rng.lognormal(2, 2, n), top)]
        columns += [rng.negative_binomial(0.3, 0.1, n), rng.normal(20, 10, n).round(), columns[-1].round()]
    for x in columns:
        assert len(design(table(np.repeat(x, repeat))).rows) == len(x) * repeat


@pytest.mark.parametrize(
    ("values", "labels", "odd"),
    [
        ([1, 2, 3, 4, 5, 8], {1: "nie", 5: "immer", 8: "xyz"}, [8]),
        ([-7, 1, 2, 3, 8, 9], {-7: "x", 1: "a", 2: "b", 3: "c", 8: "y", 9: "z"}, [-7, 8, 9]),
        ([0, 1, 2, 3, 4], {0: "iap"}, [0]),
        ([0, *range(18, 90), 98], {0: "xyz", 89: "89 or older", 98: "uvw"}, [0, 98]),
        ([-1, 0, 1, 2, 3], {-1: "xyz"}, [-1]),
        ([1, 2, 3, 4], {1: "a", 2: "b", 3: "c", 4: "keine Angabe"}, [4]),
        ([1, 2, 3, 5, 7, 10], {1: "low", 10: "high"}, []),
        ([1, 2, 3, 5], {1: "a", 2: "b", 3: "c", 4: "d", 5: "e"}, []),
        ([-1, 0, 1], {-1: "worse", 0: "same", 1: "better"}, []),
        ([1, 2, 3], {1: "no", 2: "don't know", 3: "yes"}, []),
        ([1, 12, 52, 365], {1: "yearly", 12: "monthly", 52: "weekly", 365: "daily"}, []),
        ([0, 20, 25, 30, 99], {0: "none", 99: "99 or more"}, []),
    ],
)
def test_a_labelled_code_is_judged_by_its_place(values, labels, odd):
    assert odd_codes(np.array(values), labels) == odd


@pytest.mark.parametrize("dtype", [object, "str", "category"])
@pytest.mark.parametrize("twin", ["male", "Male ", "Male.", "Ｍale", "Male\u200b", "\u200fMale \u200e"])
def test_one_label_spelt_in_two_ways(dtype, twin):
    data = table(pd.Series(np.resize(["Male", "Female", twin], N)).astype(dtype))
    for formula, rows in [("y ~ x", data), ("y ~ 1", data.assign(g=data["x"]))]:
        with pytest.raises(nw.DataError, match=re.escape(f"'Male', {twin!r}, which differ only in")) as error:
            design(rows, formula)
    exec(re.search(r"alike: (.*)\. If they differ", str(error.value))[1], {"data": rows})
    assert len(design(rows, "y ~ 1").levels[0]) == 2
    data.attrs["real"] = ["x"]
    assert len(design(data).fixed.names) == 3


def test_text_of_digits_is_categorical():
    data = pd.read_csv(CASES / "digit_labels.csv").astype({"arm": str})
    assert_allclose(nw.lmm("y ~ arm + (1 | g)", data).params, [1.47177, 1.75736, 0.15060], atol=1e-5)
    with pytest.raises(nw.DataError, match="'arm' holds 3 different numbers, stored as text"):
        nw.lmm("y ~ log(arm) + (1 | g)", data)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([datetime.date(2020, 1, day) for day in (1, 2, 5)], "dates"),
        (["2020-01-01", "2020-01-02"], "dates"),
        (["1.2.2020", "13.2.2020"], "dates"),
        ([f"{value:.2f}" for value in np.linspace(0, 1, 40)], "stored as text"),
        ([1, "2", 3], "partly stored as text"),
    ],
)
def test_dates_and_measurements_never_become_dummies_unasked(x, message):
    data = table(np.resize(np.array(x, dtype=object), N))
    with pytest.raises(nw.DataError, match=rf"{message}.*C\(x\)"):
        design(data)
    assert len(design(data, "y ~ C(x)").fixed.names) == len(x)


def test_clusters_spelt_twice_and_a_code_among_objects():
    data = table(np.arange(N) % 5, c=np.resize(["S1", "s1", "S2"], N))
    with pytest.raises(nw.DataError, match="'S1', 's1'"):
        nw.twostep("y ~ x", data, "g", cluster="c")
    with pytest.raises(nw.DataError, match="'x' is -99"):
        design(data.assign(x=data["x"].astype(object).replace({0: pd.NA, 1: -99})))


def test_decimal_objects_are_numbers():
    assert design(table([Decimal(i) / 4 for i in range(N)])).fixed.names == ("Intercept", "x")


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(x == 2)", "cannot be compared with the number 2"),
        ("I(x.isin([1, 2]))", "cannot be compared with the number 1"),
        ("I(x != 'male')", "never 'male'. Did you mean 'Male'"),
        ("I(g == '1')", "holds numbers"),
    ],
)
def test_a_condition_that_cannot_hold_is_refused(term, message):
    with pytest.raises(nw.DataError, match=message):
        design(table(np.resize(["Male", "Female"], N)), f"y ~ {term}")


def test_no_answer_at_the_end_of_a_categorical_is_not_ranked():
    k = pd.Categorical.from_codes(np.arange(N) % 4, ["Never", "Often", "Always", "Don't know"])
    with pytest.raises(nw.DataError, match="Don't know.*ranked"):
        design(table(k), "x ~ y")
    assert len(design(table(k)).fixed.names) == 4
