from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

import nestwise as nw
from nestwise import limits
from nestwise.design.build import build_design
from nestwise.design.formula import parse

CLEAN = "school,town,ses,score\n007,Köln,0.25,1234.5\n007,Köln,,987\n010,Évry,-1.125,20\n7,Évry,2,33.5\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = pd.DataFrame(
    {
        "school": ["007", "007", "010", "7"],
        "town": ["Köln", "Köln", "Évry", "Évry"],
        "ses": [0.25, np.nan, -1.125, 2],
        "score": [1234.5, 987, 20, 33.5],
    }
)


def workbook(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


SAME_TABLE = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "grouped thousands": EUROPEAN.replace("1234,5", "1.234,5"),
    "spaced thousands": EUROPEAN.replace("1234,5", "1\xa0234,5"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "Windows": EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "big-endian UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "byte-order mark before a quote": CLEAN.replace("school", '"school"').encode("utf-8-sig"),
    "title": "Spring test, 2021\n\n" + EUROPEAN,
    "padded title": "Spring test,,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n010", "\n\n  \n,,,\n010") + "\n\n",
    "spaces": CLEAN.replace(",", " , ").replace("Köln ", '"Köln"'),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "point": EUROPEAN.replace(";;", ";.;"),
    "Stata's code": CLEAN.replace(",,", ",.b,"),
    "typographic minus": CLEAN.replace("-", "−"),
    "separate accent": CLEAN.replace("ö", "o\u0308", 1),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_ordinary_forms_equal_the_clean_file(read, form):
    assert_frame_equal(read(SAME_TABLE[form]), EXPECTED, check_exact=True)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "dta", "sav"])
def test_each_format_gives_the_same_table(tmp_path, suffix):
    path = tmp_path / f"pupils.{suffix}"
    {
        "xlsx": lambda: EXPECTED.to_excel(path, index=False),
        "parquet": lambda: EXPECTED.set_index("school").to_parquet(path),
        "dta": lambda: EXPECTED.to_stata(path, write_index=False, version=118),
        "sav": lambda: pyreadstat.write_sav(EXPECTED, str(path)),
    }[suffix]()
    assert_frame_equal(nw.read_table(path), EXPECTED, check_exact=True)


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        ("Title\n\n" + CLEAN.replace(",,", ",absent,"), "'ses', row 5: 'absent'", {"missing": ["absent"]}),
        (CLEAN.replace(",,", ",?,"), r"'ses', row 3: '\?'", {"missing": {"SES": "?"}}),
        (CLEAN + "Total,,1.125,2275\n", "'school', row 6: 'Total'", {"skip_rows": [6]}),
        (CLEAN + "Source: a test\n", "row 6 .'Source: a test'. has 1 field", {"skip_rows": [6]}),
        (CLEAN.replace("score\n", "score\n,,SD,points\n"), "'ses', row 2: 'SD'", {"skip_rows": [2]}),
    ],
)
def test_a_fault_is_located_and_its_remedy_works(read, content, message, remedy):
    with pytest.raises(nw.DataError, match=message):
        nw.pooled("ses ~ score", read(content))
    assert_frame_equal(read(content, **remedy), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('g,x\n1,"a\n2,b\n3,c"\n4,d\n', "'x', row 2.*quote"),
        ("g,x,x\n1,2,3\n", "two columns .* 'x'"),
        ("1,2\n3,4\n", "no row above it names the columns"),
        ("g,x\n", "no rows"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(read, content, message):
    with pytest.raises(nw.DataError, match=message):
        read(content)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("rows", [0, 16382, 16383, 40_000])  # around the end of the first 64 KiB
def test_the_first_letter_outside_ascii_may_come_late(read, encoding, rows):
    table = read(("g,x\n" + "a,1\n" * rows + "Zoë,2\n").encode(encoding))
    assert table["g"].iloc[-1] == "Zoë"
    assert ("notes" in table.attrs) == (encoding == "cp1252")


def test_another_encoding_must_be_named(read):
    content = "g,x\nЃорче,1\nМосква,2\n"
    with pytest.raises(nw.DataError, match="encoding='cp1251'"):
        read(content.encode("cp1251"))
    for saved, named in [("cp1251", "cp1251"), ("utf-8-sig", "utf8"), ("utf-16", "utf-16-le")]:
        assert read(content.encode(saved), encoding=named)["g"].tolist() == ["Ѓорче", "Москва"]
    with pytest.raises(nw.DataError, match="do not look like text"):
        read(bytes(range(256)))


def test_identifiers_and_truth_values_keep_their_meaning(read):
    table = read(
        "id,month,passed,x\n90071992547409931,01,TRUE,-99\n90071992547409932,12,FALSE,1\n", missing=[-99]
    )
    assert table["id"].nunique() == 2
    assert table["passed"].tolist() == [True, False]
    assert table["x"].isna().tolist() == [True, False]
    assert read("month,x\n01,1\n12,2\n", numbers=["month"])["month"].tolist() == [1, 12]


def test_a_fault_outside_the_chosen_columns_does_not_matter(read):
    assert list(read(CLEAN.replace(",,", ",?,"), columns=["Score", "school"])) == ["score", "school"]
    with pytest.raises(nw.DataError, match="pupils.csv.*Did you mean 'score'"):
        read(CLEAN, columns=["scroe"])


def test_case_and_spaces_in_names_give_the_same_design(read):
    rows = "1,0.5,3\n1,1.5,2\n2,0.25,7\n2,4,1\n"
    designs = [
        build_design(parse("score ~ home_ses"), read(header + rows), [["school"]])
        for header in ("school,home_ses,score\n", "School , Home SES,SCORE \n")
    ]
    assert designs[0].fixed.names == designs[1].fixed.names
    assert_frame_equal(designs[0].frame, designs[1].frame)


def test_a_workbook_with_notes_a_title_and_numbers_as_text(tmp_path):
    table = [["Spring test"], [], [None, "g", "x"], [None, 1, 1.234], [], [None, 2, "2,5"]]
    path = workbook(tmp_path / "a.xlsx", notes=[["Made in", 2021]], data=table)
    found = nw.read_table(path)
    assert found.to_dict("list") == {"g": [1, 2], "x": [1.234, 2.5]}
    assert "sheet 'data'" in found.attrs["notes"][0]


def test_two_tables_and_a_spreadsheet_error_are_named(tmp_path):
    table = [["g", "x"], [1, 2], [3, 4]]
    path = workbook(tmp_path / "a.xlsx", spring=table, autumn=[*table, [5, "#DIV/0!"]])
    with pytest.raises(nw.DataError, match="'spring', 'autumn'.*sheet="):
        nw.read_table(path)
    with pytest.raises(nw.DataError, match="'x', row 4: '#DIV/0!'"):
        nw.pooled("g ~ x", nw.read_table(path, sheet="autumn"))


def test_end_point_labels_and_stata_missing_codes_leave_numbers():
    table = nw.read_table(Path(__file__).parents[1] / "cases" / "labelled.dta")
    assert table["sat"].tolist()[:6] == [1, 2, 5, 10, 7, 3]
    np.testing.assert_array_equal(table["inc"][:6], [1, np.nan, 3, 4, np.nan, 6])


def test_spss_labels_and_missing_codes(tmp_path):
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(
        pd.DataFrame({"sex": [2.0, 1, 9], "age": [30.0, 999, 40]}),
        str(path),
        variable_value_labels={"sex": {1: "male", 2: "female", 9: "refused"}, "age": {999: "don't know"}},
        missing_ranges={"sex": [9]},
    )
    with pytest.warns(nw.NestwiseWarning, match="'age'.*don't know"):
        nw.read_table(path)
    table = nw.read_table(path, missing=["don't know"])
    assert list(table["sex"].cat.categories) == ["male", "female"]
    assert table.isna().to_dict("list") == {"sex": [False, False, True], "age": [False, True, False]}
    assert nw.read_table(path, columns=["sex"], numbers=["sex"])["sex"].tolist()[:2] == [2, 1]


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "dta", "sav", "pdf"])
def test_a_file_that_is_not_what_its_name_says(read, suffix):
    with pytest.raises(nw.DataError, match=f"Cannot read a.{suffix}"):
        read(CLEAN, name=f"a.{suffix}")


def test_a_misspelt_file_and_one_past_the_limit(read, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 10)
    with pytest.raises(nw.DataError, match="limit of 10"):
        read(CLEAN)
    with pytest.raises(nw.DataError, match="Did you mean 'pupils.csv'"):
        nw.read_table(tmp_path / "pupil.csv")


def test_an_empty_cell_of_labelled_text_is_missing(tmp_path):
    file = tmp_path / "sex.sav"
    labels = {"sex": {"f": "female", "m": "male"}}
    pyreadstat.write_sav(pd.DataFrame({"sex": ["f", "", "m"]}), file, variable_value_labels=labels)
    sex = nw.read_table(file)["sex"]
    assert (list(sex.cat.categories), sex.isna().tolist()) == (["female", "male"], [False, True, False])
