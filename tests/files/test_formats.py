import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest
import rdata
import xlwt
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import nestwise as nw
from nestwise.files import cells, delimited

CASES = Path(__file__).parents[1] / "cases"


def write_xls(table, path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for i, row in enumerate([list(table), *table.astype(object).to_numpy()]):
        for j, value in enumerate(row):
            if pd.notna(value):
                sheet.write(i, j, value)
    book.save(path)


def for_r(table):
    return table.astype({name: "string[python]" for name in table if table[name].dtype.kind not in "fi"})


WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "txt": lambda table, path: table.to_csv(path, index=False, sep=" ", na_rep="NA"),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "ods": lambda table, path: table.to_excel(path, index=False, engine="odf"),
    "xls": write_xls,
    "parquet": lambda table, path: table.to_parquet(path),
    "dta": lambda table, path: pyreadstat.write_dta(table, path),
    "sav": lambda table, path: pyreadstat.write_sav(table, path),
    "zsav": lambda table, path: pyreadstat.write_sav(table, path, compress=True),
    "xpt": lambda table, path: pyreadstat.write_xport(table, path),
    "rds": lambda table, path: rdata.write_rds(path, for_r(table)),
    "rda": lambda table, path: rdata.write_rda(path, {"table": for_r(table)}),
}
ROWS = 8
COLUMNS = {
    "word": st.sampled_from(["a", "A", "Köln", "New York", "x1", "S1224"]),
    "code": st.sampled_from(["1", "01", "001", "10", "2"]),
    "room": st.builds("{}.{}".format, st.integers(1, 2), st.sampled_from([1, 2, 10, 11])),
    "pupil": st.integers(10**17, 10**17 + 3).map(str),
    "count": st.integers(-5, 10**6).map(float),
    "score": st.integers(-(10**6), 10**6).map(lambda n: n / 64),
}


@pytest.mark.parametrize("suffix", WRITERS)
@settings(max_examples=8, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(st.lists(st.fixed_dictionaries({k: v | v | st.none() for k, v in COLUMNS.items()}), max_size=ROWS))
def test_a_table_reads_back_with_the_same_distinct_values(tmp_path_factory, suffix, rows):
    first = {"word": "a", "code": "1", "room": "1.1", "pupil": str(10**17), "count": 1.0, "score": 0.5}
    second = first | {"code": "01", "room": "1.10", "pupil": str(10**17 + 1)}
    table = pd.DataFrame([first, second, *rows]).astype({"count": float, "score": float})
    table.insert(0, "row", np.arange(len(table), dtype=float))
    path = tmp_path_factory.mktemp(suffix) / f"table.{suffix}"
    WRITERS[suffix](table, path)
    found = nw.read_table(path)
    assert list(found) == list(table)
    for name in table:
        assert found[name].isna().tolist() == table[name].isna().tolist()
        assert found[name].dropna().tolist() == table[name].dropna().tolist()


@pytest.mark.parametrize("suffix", [suffix for suffix in WRITERS if suffix != "ods"])
def test_rooms_1_1_and_1_10_stay_apart(tmp_path, suffix):
    path = tmp_path / f"rooms.{suffix}"
    WRITERS[suffix](pd.read_csv(CASES / "decimal_ids.csv", dtype={"room": str}), path)
    fit = nw.lmm("y ~ x + (1 | room)", nw.read_table(path))
    assert fit.n_groups["room"] == 24
    assert_allclose(fit.varcomp["estimate"], [1.38919, 1.22650], atol=2e-5)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_two_spellings_are_one_measurement_but_never_one_group(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    table = pd.DataFrame({"y": [1, 2, 7, 8, 3, 4], "v": ["2.5", "2.50", "3.05", "3.05", "4", "4.0"]})
    WRITERS[suffix](table, path)
    found = nw.read_table(path)
    assert found["v"].tolist() == [2.5, 2.5, 3.05, 3.05, 4, 4]
    assert len(nw.pooled("y ~ v", found).params) == 2
    for formula in ("y ~ (1 | v)", "y ~ C(v) + (1 | y)"):
        with pytest.raises(nw.DataError, match=r"'2.5' and '2.50'.*text=\['v'\]"):
            nw.lmm(formula, found)
    assert nw.lmm("y ~ (1 | v)", nw.read_table(path, numbers="v")).n_groups["v"] == 3


@pytest.mark.parametrize("suffix", ["csv", "dta", "parquet"])
def test_text_of_digits_gets_a_coefficient_for_each_category(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    WRITERS[suffix](pd.read_csv(CASES / "digit_labels.csv", dtype={"region": str}), path)
    table = nw.read_table(path, text=["arm"])
    for name in ("arm", "region"):
        assert_allclose(nw.lmm(f"y ~ {name} + (1 | g)", table).params, [1.47177, 1.75736, 0.15060], atol=1e-5)
    assert nw.read_table(path, numbers=["region"])["region"].dtype == np.int64


def test_long_whole_numbers_beside_a_gap(tmp_path):
    ids = [10**17 + 1, 10**17 + 2, None, -9]
    pyarrow.parquet.write_table(pa.table({"id": ids, "n": [1, None, 2, 3]}), tmp_path / "a.parquet")
    table = nw.read_table(tmp_path / "a.parquet", missing=[-9])
    assert table["id"].dropna().tolist() == ids[:2]
    assert table["n"].dtype == float
    (tmp_path / "a.csv").write_text(f"id,n\n{ids[0]},1\n{ids[1]},1\n-9,1\n")
    assert nw.read_table(tmp_path / "a.csv")["id"].nunique() == 3


@pytest.mark.parametrize("suffix", ["dta", "sav", "xpt", "parquet", "xlsx", "csv"])
def test_a_date_is_never_a_dummy_a_day(tmp_path, suffix):
    days = [datetime.date(2020, 2, 27) + datetime.timedelta(i % 4) for i in range(12)]
    WRITERS[suffix](pd.DataFrame({"y": np.arange(12.0), "day": days}), tmp_path / f"a.{suffix}")
    table = nw.read_table(tmp_path / f"a.{suffix}")
    assert pd.to_datetime(table["day"]).dt.date.tolist() == days
    with pytest.raises(nw.DataError, match="'day' holds dates"):
        nw.pooled("y ~ day", table)


def test_an_impossible_date_stops_nothing(tmp_path):
    path = tmp_path / "a.sav"
    table = pd.DataFrame({"x": [1.0, 2], "born": [86400.0, 9e18]})
    pyreadstat.write_sav(table, path, variable_format={"born": "DATE11"})
    assert nw.read_table(path, columns=["x"])["x"].tolist() == [1, 2]
    with pytest.warns(nw.NestwiseWarning, match="'born' has an impossible date, now missing, in row 2"):
        assert nw.read_table(path)["born"].astype(str).tolist()[0] == "1582-10-15"


@pytest.mark.parametrize("name", ["pupils.txt", "tabs.txt", "commas.txt", "pupils.sas7bdat", "pupils.rds"])
def test_files_that_r_wrote(name):
    options = {"decimal": ",", "text": "room"} if name == "commas.txt" else {}
    table = nw.read_table(CASES / "from_r" / name, **options)
    assert table["room"].tolist()[:3] == ["1.1", "1.10", "1.10"]
    assert table["town"].tolist() == ["New York", "Köln", 'say "hi"', "Köln"]
    assert_array_equal(table["n"], [1, np.nan, 3, 4])
    assert_array_equal(table["score"], [2.5, -1.125, np.nan, 1234.5])
    if "day" in table:
        assert table["day"][2] == pd.Timestamp("2020-03-01")


def test_r_factors_labels_and_several_data_frames():
    with pytest.raises(nw.DataError, match="'pupils', 'typed'.*sheet="):
        nw.read_table(CASES / "from_r" / "two.rda")
    table = nw.read_table(CASES / "from_r" / "two.rda", sheet="typed")
    assert list(table["level"].cat.categories) == ["low", "high"]
    assert table["passed"].dropna().tolist() == [True, False, True]
    assert table["sex"].dropna().tolist() == ["female", "male", "male"]


def test_spaces_with_a_title_named_rows_or_a_short_row(tmp_path):
    def read(content):
        (tmp_path / "a.txt").write_text(content)
        return nw.read_table(tmp_path / "a.txt").to_dict("list")

    assert read("Spring test\ny x g\n1 2 3\n4  5 6\n") == {"y": [1, 4], "x": [2, 5], "g": [3, 6]}
    assert read('"y"\n"Ann Lee" 1\n"Bo" 2\n') == {"column 1": ["Ann Lee", "Bo"], "y": [1, 2]}
    assert read("room\nRoom 1\nRoom 2\n") == {"room": ["Room 1", "Room 2"]}
    with pytest.raises(nw.DataError, match="row 3 .* has 1 field"):
        read("y x\n1.5 2\n2\n3 4\n")


def test_an_mplus_file_needs_its_names(tmp_path):
    path = tmp_path / "ex.dat"
    path.write_text("   1.500  -0.250    1\n       *\t  2.000    1\n  10.125    -999    2\n")
    with pytest.raises(nw.DataError, match="names="):
        nw.read_table(path)
    with pytest.raises(nw.DataError, match="has 3 fields, but names= has 2"):
        nw.read_table(path, names="y x")
    expected = pd.DataFrame({"y": [1.5, np.nan, 10.125], "x": [-0.25, 2, np.nan], "g": [1, 1, 2]})
    assert_frame_equal(nw.read_table(path, names="y x g", missing=[-999]), expected)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("rows", [3, 100])
@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize("padding", ["", "  "])
def test_a_space_between_tabs_is_missing(read, header, rows, column, padding):
    expected = pd.DataFrame(np.arange(3 * rows).reshape(rows, 3) + 0.5, columns=["y", "x", "z"])
    expected.iloc[-1, column] = np.nan
    content = expected.to_csv(sep="\t", na_rep=" ", index=False, header=header, float_format=f"{padding}%g")
    assert_frame_equal(read(content, "a.dat", names=None if header else "y x z"), expected)


def test_only_the_whole_name_of_a_sas_format_makes_times(tmp_path):
    assert set(nw.read_table(CASES / "time_format.xpt")["wave"]) == {0, 1, 2}
    own = ["TIMEFMT", "DATEF8.", "TODAY", "TIME2F", "HHMMX", "YEARS"]
    formats = dict.fromkeys(own, "i") | {"TIME8.": "m", "DATE9.": "M", "YYMMDDN8.": "M", "DATETIME20.": "M"}
    names = {f"v{i}": display for i, display in enumerate(formats)}
    pyreadstat.write_xport(pd.DataFrame(1.0, [0], list(names)), tmp_path / "a.xpt", variable_format=names)
    assert [dtype.kind for dtype in nw.read_table(tmp_path / "a.xpt").dtypes] == list(formats.values())


@pytest.mark.parametrize("suffix", ["xls", "ods", "rds", "rda", "xpt", "sas7bdat"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_text("g,x\n1,2\n")
    with pytest.raises(nw.DataError, match=f"Cannot read a.{suffix}"):
        nw.read_table(tmp_path / f"a.{suffix}")


def test_a_file_of_many_blocks_keeps_its_rows_and_their_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 256)
    lines = [f"r{i},{i % 3},{i / 8 if i % 50 else ''}" if i % 70 else "" for i in range(1, 400)]
    path = tmp_path / "a.csv"
    path.write_text("\n".join(["Title", "id,g,x", *lines]))
    expected = pd.read_csv(path, skiprows=1)
    assert_frame_equal(nw.read_table(path), expected)
    assert_frame_equal(nw.read_table(path, columns=["x"]), expected[["x"]])
    for last, message in [("Total,1,2", "'id', row 402: 'Total'"), ("r,1,?", r"'x', row 402: '\?'")]:
        path.write_text("\n".join(["Title", "id,g,x", *lines, last]))
        with pytest.raises(nw.DataError, match=message):
            nw.pooled("x ~ 1", nw.read_table(path, columns=["x"]))


def test_columns_that_are_not_parsed_still_decide_which_rows_count(tmp_path):
    path = tmp_path / "a.csv"
    for rows, expected in [("1,a,2\n2,b,\n", [2, np.nan]), ("1,a,2\n,,\n,b,\n", [2, np.nan])]:
        path.write_text("id,g,x\n" + rows)
        assert_array_equal(nw.read_table(path, columns=["x"])["x"], expected)
    path.write_text("id,g,x\n1,a,2\n2,Total,2\n")
    with pytest.raises(nw.DataError, match="'g', row 3: 'Total'"):
        nw.read_table(path, columns=["x"])


def test_a_long_column_is_read_like_a_short_one(tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "_FEW", 100)
    x = [f"{i / 100:g}" for i in range(3000)]
    x[2500:2504] = ["NA", "", " 7.5 ", "2.50"]
    (tmp_path / "a.csv").write_text("g,x\n" + "".join(f"{i % 300},{value}\n" for i, value in enumerate(x)))
    table = nw.read_table(tmp_path / "a.csv")
    assert_frame_equal(table, pd.read_csv(tmp_path / "a.csv"))
    with pytest.raises(nw.DataError, match="'2.5' and '2.50'"):
        nw.lmm("g ~ (1 | x)", table)
