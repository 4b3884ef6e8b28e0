import tracemalloc
import zipfile

import openpyxl
import pandas as pd
import pytest
import xlwt
from openpyxl.styles import Font

import nestwise as nw

TABLE = {"y": [1.5, 2.5, 4.0, 3.0], "g": ["a", "b", "a", "b"], "x": [1, 2, 3, 5]}


def saved(path, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in [list(TABLE), *zip(*TABLE.values(), strict=True)]:
        book.active.append(row)
    change(book.active)
    book.save(path)
    return path


def rewritten(path, replacements, without=None):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if name != without}
    for old, new in replacements.items():
        assert any(old.encode() in content for content in members.values())
        members = {name: content.replace(old.encode(), new.encode()) for name, content in members.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def add_formulas(sheet):
    sheet["E1"] = "twice"
    for row in range(2, 6):
        sheet[f"E{row}"] = f"=C{row}*2"


STRICT = {
    "http://schemas.openxmlformats.org/spreadsheetml/2006/main": "http://purl.oclc.org/ooxml/spreadsheetml/main",
    "http://schemas.openxmlformats.org/officeDocument/2006/relationships": (
        "http://purl.oclc.org/ooxml/officeDocument/relationships"
    ),
}


def test_a_styled_empty_cell_in_the_far_corner_costs_nothing(tmp_path):
    path = saved(tmp_path / "a.xlsx", lambda sheet: setattr(sheet["XFD1048576"], "font", Font(bold=True)))
    nw.read_table(saved(tmp_path / "plain.xlsx"))
    tracemalloc.start()
    table = nw.read_table(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.to_dict("list") == TABLE and peak < 10**7


def test_a_value_in_the_far_corner_is_refused(tmp_path):
    with pytest.raises(nw.DataError, match="too many cells.*stray value"):
        nw.read_table(saved(tmp_path / "a.xlsx", lambda sheet: sheet.cell(1048576, 16384, "x")))


def test_the_strict_form(tmp_path):
    assert nw.read_table(rewritten(saved(tmp_path / "a.xlsx"), STRICT)).to_dict("list") == TABLE


def test_no_shared_strings(tmp_path):
    path = saved(tmp_path / "a.xlsx")
    sheet = "".join(
        "<row>" + "".join(f'<c t="inlineStr"><is><t>{cell}</t></is></c>' for cell in row) + "</row>"
        for row in (["g", "x"], ["a", 1], ["b", 2])
    )
    with zipfile.ZipFile(path) as archive:
        old = archive.read("xl/worksheets/sheet1.xml").decode().split("sheetData>")[1]
    rewritten(path, {old: f"{sheet}</"}, without="xl/sharedStrings.xml")
    assert nw.read_table(path).to_dict("list") == {"g": ["a", "b"], "x": [1, 2]}


@pytest.mark.parametrize("form", ["openpyxl", "strict", "XlsxWriter", "ods"])
def test_formulas_without_stored_values_stop_a_fit_that_uses_them(tmp_path, form):
    path = saved(tmp_path / "a.xlsx", add_formulas)
    if form == "strict":
        rewritten(path, STRICT)
    elif form == "XlsxWriter":
        with zipfile.ZipFile(path) as archive:
            empty = "<v></v>" if b"<v></v>" in archive.read("xl/worksheets/sheet1.xml") else "<v />"
        rewritten(path, {empty: "<v>0</v>"})
    elif form == "ods":
        path = tmp_path / "a.ods"
        pd.DataFrame(TABLE | {"twice": 77.5}).to_excel(path, index=False, engine="odf")
        value = 'office:value-type="float" office:value="77.5"><text:p>77.5</text:p>'
        rewritten(path, {value: 'table:formula="of:=1">'})
    for options in ({}, {"text": ["twice"]}):
        table = nw.read_table(path, **options)
        assert nw.pooled("y ~ x", table).nobs == 4
        for formula in ("y ~ twice", "y ~ C(twice)"):
            with pytest.raises(nw.DataError, match="'twice', row 2, a formula has no stored value"):
                nw.pooled(formula, table)


def test_stored_values_of_formulas_are_read_and_empty_text_is_missing(tmp_path):
    path = saved(tmp_path / "a.xlsx", add_formulas)
    values = {f"<f>C{row}*2</f>": f"<f>C{row}*2</f><v>{row}</v>" for row in (2, 3, 4)}
    with zipfile.ZipFile(path) as archive:
        empty = "<v></v>" if b"<v></v>" in archive.read("xl/worksheets/sheet1.xml") else "<v />"
    rewritten(path, {empty: ""} | values | {'<c r="E5"><f>C5*2</f>': '<c r="E5" t="str"><f>""</f><v></v>'})
    assert nw.read_table(path)["twice"].fillna(-1).tolist() == [2, 3, 4, -1]


def test_an_error_in_an_old_workbook_is_no_empty_cell(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for i, row in enumerate([["y", "x"], [1, 2], [3, 4], [5]]):
        for j, value in enumerate(row):
            sheet.write(i, j, value)
    sheet.row(3).set_cell_error(1, "#DIV/0!")
    book.save(tmp_path / "a.xls")
    with pytest.raises(nw.DataError, match="'x', row 4: '#DIV/0!'"):
        nw.pooled("y ~ x", nw.read_table(tmp_path / "a.xls"))
