from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nestwise as nw

CASES = Path(__file__).parents[1] / "cases"
WORKSPACE = CASES / "from_r" / "workspace.RData"


def test_integer64_is_whole_numbers():
    assert_array_equal(nw.read_table(CASES / "integer64.rds")["income"], [3e9, np.nan, 52000, -100])
    ids = nw.read_table(WORKSPACE, columns=["id"])["id"]
    assert ids.dropna().tolist() == [2**53 + 1, 2**53, -1]


def test_a_scaled_column_is_one_column_of_numbers():
    table = nw.read_table(CASES / "scaled_column.rds")
    assert list(table) == ["g", "y", "z"]
    assert_allclose(table["z"], (table["y"] - table["y"].mean()) / table["y"].std())


def test_labels_on_text_codes():
    x = nw.read_table(CASES / "labelled_text.rds")["x"]
    assert (x[:3].tolist(), x.isna()[3]) == (["male", "female", "female"], True)


def test_a_data_frame_beside_a_function():
    assert nw.read_table(CASES / "with_function.RData").to_dict("list") == {"g": [1, 2, 3], "y": [1, 2, 3.5]}


def test_every_kind_of_column_is_read_or_named_in_a_warning():
    with pytest.warns(nw.NestwiseWarning) as warned:
        table = nw.read_table(WORKSPACE)
    lists, money = (str(each.message) for each in warned)
    assert "'lists' has no single value" in lists and "'money' has the unknown R class 'cents'" in money
    assert table["lists"].isna().all() and table["money"].tolist() == [150, 250, 0, 1]
    assert_allclose(table["p_1"], np.array([-3, -1, 1, 3]) / np.sqrt(20))
    assert_allclose(table["p_2"], [0.5, -0.5, -0.5, 0.5])
    assert_array_equal(
        table[["m_low", "m_high", "inner_a"]].T, [[1, 2, 3, 4], [5, np.nan, 7, 8], [4, 3, 2, 1]]
    )
    assert table["inner_b"].tolist() == list("abcd")
    assert (list(table["kept"].cat.categories), table["kept"].cat.codes.tolist()) == (
        ["b", "a"],
        [0, -1, 1, 0],
    )
    assert table["day"][2] == pd.Timestamp("2020-03-01") and pd.isna(table["day"][3])
    assert_allclose(table["named"], np.sqrt([1, 2, 3, 4]))
    assert table["code"].dropna().tolist() == ["no", "yes"]
    assert table[["digits", "halves"]].dropna().T.values.tolist() == [["1", "3", "4"], ["0.5", "1", "1e+05"]]
    assert nw.read_table(WORKSPACE, columns="digits", text="digits")["digits"].count() == 3
