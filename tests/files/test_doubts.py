"""A column's content never stops a read. A fit stops if its use is in doubt, with advice that works."""

import ast
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

N = 60
Y = np.random.default_rng(0).normal(size=N).round(2) + np.arange(N) % 4 * 2


def csv(cells, separator=","):
    rows = zip(Y, np.resize(cells, N), np.arange(N) // 6, strict=True)
    text = "y;x;g\n" + "".join(f"{y * 100:.0f};{x};{g}\n" for y, x, g in rows)
    return text.replace(";", separator)


def stop(formula, table):
    with pytest.raises(nw.DataError) as error:
        nw.pooled(formula, table)
    return str(error.value)


def advised(option, message):
    return {option: ast.literal_eval(re.search(rf"{option}=(\{{.*?\]?\}}+|\[.*?\])", message)[1])}


def slope(table, x):
    return np.polyfit(np.resize(x, N), table["y"], 1)[0]


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (["0", "1", "2", "3+"], [0, 1, 2, 3]),
        (["K", "1", "2", "3"], [0, 1, 2, 3]),
        (["<0.5", "1.5", "2.25", "3"], [0.5, 1.5, 2.25, 3]),
        (["0", "1", "2+", "2+", "2+"], [0, 1, 2, 2, 2]),
        (["5%", "12.5%", "20 %", "30%"], [5, 12.5, 20, 30]),
        (["$5", "$12.50", "$20", "$30"], [5, 12.5, 20, 30]),
    ],
)
def test_words_among_numbers_stop_only_a_fit_in_doubt_and_no_advice_loses_rows(read, cells, meant):
    table = read(csv(cells))
    assert table["x"].tolist() == np.resize(cells, N).tolist()
    assert "left as text" in table.attrs["notes"][0]
    assert nw.pooled("y ~ g", table).nobs == N
    assert nw.pooled("y ~ g", table, cluster="x").nobs == N
    assert nw.pooled(f"y ~ I(x == {cells[0]!r})", table).nobs == N
    for formula in ("x ~ y", "y ~ I(x > 1)", "y ~ C(x) + x:g", "y ~ x"):
        message = stop(formula, table)
        assert "column 'x', row" in message and "C(x)" in message
    for fit in (nw.pooled("y ~ C(x)", table), nw.pooled("y ~ x", read(csv(cells), text=["x"]))):
        assert (fit.nobs, len(fit.params)) == (N, len(set(cells)))
    fit = nw.pooled("y ~ x", read(csv(cells), **advised("numbers", message)))
    assert fit.nobs == N
    assert_allclose(fit.params["x"], slope(table, meant))


def test_a_word_has_its_value_beside_decimal_commas_and_in_stored_text(read, tmp_path):
    table = read(csv(["1,5", "2,5", "<1", "?"], ";"), numbers={"X": {"<1": 0.125, "?": None}})
    np.testing.assert_array_equal(table["x"][:4], [1.5, 2.5, 0.125, np.nan])
    pd.DataFrame({"x": ["K", "1"]}).to_parquet(tmp_path / "a.parquet")
    assert nw.read_table(tmp_path / "a.parquet", numbers={"x": {"K": 0}})["x"].tolist() == [0, 1]
    with pytest.raises(nw.DataError, match="row 2: 'K'"):
        read(csv(["K", "1", "2"]), numbers=["x"])
    with pytest.raises(nw.DataError, match="values of their words"):
        read(csv(["K", "1", "2"]), numbers={"x": {"K": "none"}})


def test_the_doubt_follows_the_cells_and_ends_with_their_conversion(read):
    table = read(csv(["0", "1", "2", "3+"]))
    moved = table.merge(pd.DataFrame({"g": range(10), "z": 1})).rename(columns={"x": "kids"})
    moved = pickle.loads(pickle.dumps(moved[moved["kids"] != "3+"]))
    assert "'3+'" in stop("y ~ kids", moved)
    assert len(nw.pooled("y ~ kids", moved.assign(kids=pd.to_numeric(moved["kids"]))).params) == 2


def test_the_advice_works_for_a_table_from_elsewhere(read):
    data = read(csv([1])).assign(x=np.resize(["0", "1", "2", "3+"], N))
    message = stop("y ~ x", data)
    assert nw.pooled("y ~ I(x == '3+')", data).nobs == N
    exec(re.search(r"data\['x'\] = .*\)", message)[0], {"data": data, "pd": pd})
    assert_allclose(nw.pooled("y ~ x", data).params["x"], slope(data, [0, 1, 2, 3]))


@pytest.mark.parametrize(
    "cells",
    [["1", "2", "3", "?"], ["1", "2", "3", "refused"], ["a", "b", "c", "#REF!"], ["ZA", "DE", "FR", "NA"]],
)
def test_what_may_be_missing_is_no_group_or_category_unasked(read, cells):
    table = read(csv(cells))
    assert nw.pooled("y ~ g", table).nobs == N
    message = stop("y ~ C(x)", table)
    with pytest.raises(nw.DataError, match="'x', row 5"):
        nw.lmm("y ~ (1 | x)", table)
    assert nw.pooled("y ~ C(x)", read(csv(cells), **advised("missing", message))).nobs == 45
    assert len(nw.pooled("y ~ x", read(csv(cells), **advised("text", message))).params) == 4


def test_thousands_or_decimals_is_never_guessed(read):
    content = csv(["1.234", "950"], ";")
    assert re.search("'x', row 2: '1.234'.*decimal=", stop("y ~ x", read(content)))
    assert read(content, decimal=",")["x"].tolist()[:2] == [1234, 950]
    assert read(content, decimal=".")["x"].tolist()[:2] == [1.234, 950]
    assert read("x;pay\n0,5;1,234\n1;950\n")["pay"].tolist() == [1.234, 950]
    assert "'1.234' (the first" in stop("y ~ x", read(csv(["1,5", "2,5", "1.234"], ";")))


def test_two_decimal_marks_in_one_column(read):
    content = csv(["1,5", "2,5", "3.5"], ";")
    message = stop("y ~ x", read(content))
    assert "'x', row 4: '3.5'" in message
    assert read(content, **advised("numbers", message))["x"].tolist()[:3] == [1.5, 2.5, 3.5]


@pytest.mark.parametrize("typed", ["05", "00"])
def test_one_count_with_a_leading_zero_leaves_a_slope(read, typed):
    cells = [typed, *(str(i % 12) for i in range(N - 1))]
    table = read(csv(cells))
    assert_allclose(nw.pooled("y ~ x", table).params["x"], slope(table, list(map(int, cells))))
    assert f"{typed!r} and" in stop("y ~ C(x)", table)


@pytest.mark.parametrize(
    "cells", [["09", *(str(10 + i % 8) for i in range(N - 1))], ["05", "5", "6", "12"], ["007", "7", "8"]]
)
def test_other_odd_zeros_make_groups_but_no_dummies(read, cells):
    table = read(csv(cells))
    message = stop("y ~ x", table)
    assert len(nw.pooled("y ~ C(x)", table).params) == len(set(cells))
    assert len(nw.pooled("y ~ x", read(csv(cells), **advised("numbers", message))).params) == 2


@pytest.mark.parametrize("mark", "\u200b\u200c\u200d\u200e\u200f\u202a\u202c\u2060\u2069\ufeff\u00ad")
def test_an_invisible_mark_makes_no_new_label_number_or_name(read, mark):
    table = read(f"g{mark},x\nA,1{mark}\nA{mark},{mark}2\n{mark}A ,{mark}\n")
    assert table["g"].tolist() == ["A", "A", "A"]
    np.testing.assert_array_equal(table["x"], [1, 2, np.nan])


def test_a_joiner_inside_a_word_is_kept(read):
    assert read("g,x\nمی\u200cروم,1\n")["g"][0] == "می\u200cروم"


@pytest.mark.parametrize(
    ("cell", "value"), [("(0.492)", -0.492), ("0,492-", -0.492), ("０．５", 0.5), ("$10,500", 10500)]
)
def test_the_example_in_the_advice_has_the_cells_value(read, cell, value):
    message = stop("y ~ x", read(csv(["1", "2", "3+", cell], ";")))
    assert advised("numbers", message)["numbers"]["x"][cell] == value


def test_infinity_is_not_advised_to_be_zero(read):
    message = stop("y ~ x", read(csv(["1", "2", "3", "inf"])))
    assert advised("missing", message) == {"missing": {"x": ["inf"]}}


@pytest.mark.parametrize(
    "fit",
    [
        lambda table: nw.lmm("y ~ (1 + x | g)", table),
        lambda table: nw.glmm("x ~ y + (1 | g)", table, "poisson"),
        lambda table: nw.contextual("y ~ x", table, "g", covariate="latent", missing="fiml"),
        lambda table: nw.twostep("y ~ x", table, "g"),
        lambda table: nw.twostep("y ~ 1", table[["y", "g"]], "g").edv(
            "Intercept ~ x", macro=table[::6][["g", "x"]]
        ),
    ],
)
def test_every_model_sees_the_doubt(read, fit):
    with pytest.raises(nw.DataError, match="'x', row 6: '3.'"):
        fit(read(csv(["0", "1", "2", "", "3+"])))


@pytest.mark.parametrize("control", ["\x00", "\x7f"])
def test_a_control_character_after_a_label_makes_no_new_category(read, control):
    table = read(csv(["a", "b"]).replace("a", f"a{control}", 1))
    assert "differ only in how they are typed" in stop("y ~ x", table)
