"""One model written in two ways has one design, in the fitted rows and in new ones."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.design.build import build_design
from nestwise.design.formula import parse
from nestwise.design.labels import Label
from nestwise.design.matrices import model_matrix, recode

ROUNDING = 1e-9
SCHOOLING = pd.Index(
    [Label(text, code) for code, text in enumerate(["none", "some", "all"], 1)], dtype=object
)


@pytest.fixture(scope="module")
def data():
    """Synthetic, and not sorted by group. `edu` is labelled as a Stata file has it, with the codes `code`."""
    rng, n = np.random.default_rng(3), 120
    code = rng.integers(1, 4, n)
    return pd.DataFrame(
        {
            "g": rng.integers(0, 8, n),
            "y": rng.normal(size=n),
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 5, n),
            "f": rng.choice(["a", "b", "c"], n),
            "b": rng.random(n) < 0.5,
            "code": code,
            "edu": pd.Categorical.from_codes(code - 1, SCHOOLING),
        }
    )


def coded(text, data):
    """The fixed part of a design that is sorted by group, with its rows back in the order of `data`."""
    design = build_design(parse(f"y ~ {text}"), data, [["g"]])
    return design.fixed.values[np.argsort(design.rows)], design.fixed


def in_one_order(values):
    return values[:, np.argsort(np.sin(np.arange(len(values))) @ values)]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("x:z", "z:x"),
        ("x:z", "x:z + z:x"),
        ("x * f", "f + f:x + x"),
        ("x:f", "f:x"),
        ("b * f * x", "x * f * b"),
        ("poly(x, 2) * f", "f * poly(x, 2)"),
        ("b:x", "I(b == 1):x"),
        ("edu", "C(code)"),
        ("I(edu == 2)", "I(code == 2)"),
        ("I(edu == 'some')", "I(code == 2)"),
        ("I(edu > 'none')", "I(code > 1)"),
        ("I(edu.isin([1, 3]))", "I(code != 2)"),
        ("edu + I(x * (edu >= 2))", "C(code) + I(x * (code >= 2))"),
        ("C(edu, contr.treatment(2))", "C(code, contr.treatment(2))"),
        ("C(edu, contr.treatment('some'))", "C(code, levels=[2, 1, 3])"),
    ],
)
def test_two_spellings_have_the_same_columns(data, one, other):
    assert_allclose(in_one_order(coded(one, data)[0]), in_one_order(coded(other, data)[0]), atol=ROUNDING)


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("log(z)", lambda d: np.log(d.z)),
        ("scale(x)", lambda d: (d.x - d.x.mean()) / d.x.std()),
        ("I(x > 0 & b)", lambda d: (d.x > 0) & d.b),
        ("C(code // 2)", lambda d: (d.code // 2).astype("category")),
        ("np.where(x > 0, 'up', 'down')", lambda d: np.where(d.x > 0, "up", "down")),
        ("np.cumsum(x)", lambda d: d.x.cumsum()),
        ("I(x.shift(fill_value=0))", lambda d: d.x.shift(fill_value=0)),
        ("I(x.values[::-1])", lambda d: d.x.values[::-1]),
        ("I(x - x.values[0])", lambda d: d.x - d.x.iloc[0]),
        ("I(x.groupby(f).cumsum())", lambda d: d.x.groupby(d.f).cumsum()),
    ],
)
@pytest.mark.parametrize("model", ["{} * f", "0 + {}:z"])
def test_a_computed_term_is_its_column(data, term, column, model):
    expected = coded(model.format("v"), data.assign(v=column))[0]
    assert_allclose(coded(model.format(term), data)[0], expected, atol=ROUNDING)


def test_outcomes_and_random_slopes_are_computed_in_the_order_of_the_data(data):
    design = build_design(parse("np.cumsum(y) ~ x"), data, [["g"]])
    assert_allclose(design.unsort(design.outcome()), data["y"].cumsum())
    assert_allclose(design.unsort(design.code("0 + np.cumsum(x)").values[:, 0]), data["x"].cumsum())


@pytest.mark.parametrize(
    "factor", ["C(f, contr.treatment('c'))", "C(f, contr.sum)", "C(f, levels=['b', 'c', 'a'])"]
)
@pytest.mark.parametrize("model", ["{} * x", "{} / x", "0 + {}:b"])
def test_another_base_predicts_the_same(data, factor, model):
    new = data[:7].assign(x=lambda d: d.x + 1)
    one, other = (nw.pooled(f"y ~ {model.format(name)}", data) for name in ("f", factor))
    assert_allclose(one.predict(new), other.predict(new), atol=ROUNDING)


@given(seed=st.integers(0, 10**6))
def test_the_order_and_index_of_the_rows_do_not_matter(data, seed):
    text = "bs(x, df=4) + poly(z, 2) * f + edu * b + I(x > x.median()):scale(z)"
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(data))
    values, matrix = coded(text, data.take(order).set_axis(rng.integers(0, 9, len(data))))
    expected, same = coded(text, data)
    assert matrix.names == same.names
    assert_allclose(values, expected[order], atol=ROUNDING)


@pytest.mark.parametrize(
    "text",
    [
        "scale(x) * center(z)",
        "scale(x) + scale(z) + I(center(x)^2)",
        "scale(log(z)):f",
        "bs(x, df=5) * b",
        "bs(center(x), df=4) + poly(scale(z), 3)",
        "cr(x, df=4)",
        "0 + C(code // 2) + C(edu, contr.sum)",
        "I(edu > 'none') + np.where(x > x.mean(), 'up', 'down')",
    ],
)
def test_a_new_row_is_coded_with_the_fitted_state(data, text):
    values, matrix = coded(text, data)
    for row in (0, 17, 119):
        assert_allclose(recode(text, matrix, data.iloc[[row]]), values[[row]], atol=ROUNDING)


@pytest.mark.parametrize("text", ["edu", "I(edu == 2)", "I(edu > 'none')", "C(edu, contr.treatment(2))"])
def test_new_rows_may_give_a_label_or_its_code(data, text):
    matrix = model_matrix(text, data)
    for column in (data["code"], data["edu"].astype(str), data["edu"]):
        assert_allclose(recode(text, matrix, data.assign(edu=column)), matrix.values)


def test_a_value_that_gets_no_category_is_not_taken_for_the_base(data):
    with pytest.raises(nw.DataError, match="gives no category in"):
        model_matrix("C(f.map({'a': 1, 'b': 2}))", data)
