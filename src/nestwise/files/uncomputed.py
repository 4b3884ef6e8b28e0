"""Find a workbook's formulas that have no stored value, which calamine reads as empty cells or zeros.

Libraries such as openpyxl and XlsxWriter write formulas, but do not compute them.
"""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

Position = tuple[int, int]  # row and column, from 1
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def uncomputed_formulas(path: Path, sheet: str) -> list[Position]:
    """Return where they are in the named `sheet`. The old .xls format stores a value with every formula."""
    if not is_zipfile(path):
        return []
    with ZipFile(path) as archive:
        if "content.xml" in archive.namelist():
            return list(_in_open_document(archive, sheet))
        return _in_excel(archive, sheet)


def _in_excel(archive: ZipFile, sheet: str) -> list[Position]:
    book = ElementTree.fromstring(_part(archive, "workbook.xml"))
    entry = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
    key = next(value for name, value in entry.attrib.items() if name.endswith("}id"))
    links = ElementTree.fromstring(_part(archive, "_rels/workbook.xml.rels"))
    content = _part(archive, next(link.attrib["Target"] for link in links if link.get("Id") == key))
    if not re.search(rb"f[ >/](?<=[<:]f.)", content):
        return []
    stored = dict(_formulas(content))
    # XlsxWriter stores a zero for each formula, and asks for them to be computed when the file is opened.
    asks_to_compute = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    if asks_to_compute and set(stored.values()) == {"0"}:
        return list(stored)
    return [position for position, value in stored.items() if value is None]


def _part(archive: ZipFile, name: str) -> bytes:
    """Return the member of the archive whose path ends in `name`."""
    ending = "/" + name.lstrip("./").lower()
    for member in archive.namelist():
        if ("/" + member.replace("\\", "/").lower()).endswith(ending):
            return archive.read(member)
    raise KeyError(f"{name} is missing")


def _formulas(content: bytes) -> Iterator[tuple[Position, str | None]]:
    """Yield each formula's position and stored value. A row or cell without an address follows the last."""
    row = 0
    for _, element in ElementTree.iterparse(io.BytesIO(content)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(element.get("r", row + 1)), 0
        for cell in element:
            column = _column_number(cell.attrib["r"]) if "r" in cell.attrib else column + 1
            if cell.find("{*}f") is not None and cell.find("{*}is") is None:
                value = cell.findtext("{*}v")
                is_text = cell.get("t") == "str"  # a formula may well have given the empty text
                yield (row, column), value if value or is_text else None
        element.clear()


def _column_number(address: str) -> int:
    number = 0
    for letter in address.rstrip("0123456789").upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number


def _in_open_document(archive: ZipFile, sheet: str) -> Iterator[Position]:
    content = archive.read("content.xml")
    if b":formula=" not in content:
        return
    tables = ElementTree.fromstring(content).iter(f"{_TABLE}table")
    table = next(each for each in tables if each.get(f"{_TABLE}name") == sheet)
    row = 1
    for cells in table.iter(f"{_TABLE}table-row"):
        column = 1
        for cell in cells:
            has_value = len(cell) > 0 or any(name.endswith("value") for name in cell.attrib)
            if f"{_TABLE}formula" in cell.attrib and not has_value:
                yield row, column
            column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        row += int(cells.get(f"{_TABLE}number-rows-repeated", 1))
