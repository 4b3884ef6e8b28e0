"""Design matrices: the direct path against formulaic, the checks, and the coding of new rows."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix as formulaic_matrix
from numpy.testing import assert_allclose, assert_array_equal

from nestwise import DataError
from nestwise.design.matrices import check_rank, model_matrix, recode

DIRECT = [
    "1",
    "x * n",
    "0 + x:n",
    "flag * x",
    "word * x",
    "x * word * rank",
    "C(n) + C(word) * x",
    "C(flag) + C(half)",
    "C(n) + n:x",
    "C(n // 10) * log(n)",
    "`odd name` * rank",
]
BY_FORMULAIC = [
    "0 + word",
    "x:word",
    "word:rank",
    "C(n, contr.sum)",
    "poly(x, 2) + I(n**2) * word",
]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "x": rng.normal(size=60),
            "odd name": rng.normal(size=60),
            "n": rng.choice([2, 10, 30], 60),
            "half": rng.choice([0.5, 1.0], 60),
            "flag": rng.random(60) < 0.5,
            "word": pd.Series(rng.choice(["b", "a", "C"], 60), dtype=object),
            "rank": pd.Categorical(rng.choice(["low", "mid", "high"], 60), ["low", "mid", "high"]),
        }
    )


@pytest.mark.parametrize("text", DIRECT + BY_FORMULAIC)
def test_columns_and_names_are_those_of_formulaic(frame, text):
    ours, theirs = model_matrix(text, frame), formulaic_matrix(text, frame)
    assert (ours.spec is None) == (text in DIRECT)
    assert list(ours.names) == list(theirs.columns)
    assert_allclose(ours.values, theirs.to_numpy(dtype=float), rtol=1e-14)  # the order of products differs


@pytest.mark.parametrize("text", DIRECT + BY_FORMULAIC)
def test_new_rows_are_coded_as_the_fitted_ones(frame, text):
    matrix = model_matrix(text, frame)
    assert_allclose(recode(text, matrix, frame.iloc[[7, 3]]), matrix.values[[7, 3]], rtol=1e-12)  # rounding


@pytest.mark.parametrize("text", ["word", "0 + word", "C(n)", "C(n, contr.sum)"])
def test_a_new_category_is_refused(frame, text):
    with pytest.raises(DataError, match="not fitted|Cannot compute"):
        recode(text, model_matrix(text, frame), frame.assign(word="other", n=11))


def test_only_categories_that_occur_get_a_column(frame):
    assert model_matrix("rank", frame[frame["rank"] != "low"]).names == ("Intercept", "rank[T.high]")


def test_small_integers_do_not_overflow():
    frame = pd.DataFrame({"n": np.array([100, 120], dtype=np.int8), "m": np.array([100, 2], dtype=np.int8)})
    assert_array_equal(model_matrix("0 + n:m", frame).values[:, 0], [10_000, 240])
    assert_array_equal(model_matrix("0 + I(n * m)", frame).values[:, 0], [10_000, 240])


@pytest.mark.parametrize(
    ("column", "text", "message"),
    [
        (["1", "2", "n/a", "4"], "v", "mostly numbers, but also 'n/a'"),
        (["a"] * 4, "v", "'v' does not vary"),
        ([3] * 4, "C(v)", "'v' does not vary"),
        ([1.0, np.inf, 2.0, 3.0], "v", "infinite or undefined in 1 rows"),
        ([1.0, -1.0, 2.0, 3.0], "log(v)", "infinite or undefined in 1 rows"),
        (pd.date_range("2020", periods=4), "v", "dates or times"),
        (range(600), "C(v)", "is it an identifier"),
    ],
)
def test_an_unusable_column_is_named(column, text, message):
    with pytest.raises(DataError, match=message):
        model_matrix(text, pd.DataFrame({"v": column}))


def test_numbers_saved_as_text_are_categories():
    assert model_matrix("0 + v", pd.DataFrame({"v": ["10", "2.5"]})).names == ("v[10]", "v[2.5]")


def test_the_rank_check_names_the_cause_and_ignores_origin_and_scale(frame):
    check_rank(model_matrix("I(x + 1e7) + I(n * 1e-9)", frame))
    with pytest.raises(DataError, match="is determined by 'x', 'n'"):
        check_rank(model_matrix("x + n + half + I(1e6 * x - n)", frame))
    with pytest.raises(DataError, match="'x' does not vary"):
        check_rank(model_matrix("x", frame.assign(x=0.0)))
