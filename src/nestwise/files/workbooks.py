"""Read the values, not the formulas, of one sheet of a workbook."""

import zipfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, time
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from nestwise import limits
from nestwise.errors import DataError, choose, listing
from nestwise.files.cells import is_number
from nestwise.files.choices import Options
from nestwise.files.doubts import UNCOMPUTED
from nestwise.files.sheets import TOP_ROWS, Sheet, count_filled, find_header, gather
from nestwise.files.uncomputed import uncomputed_formulas


def read_workbook(path: Path, options: Options) -> Sheet:
    """Read the sheet that the options name, or else the only one with a table."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        limits.within("unpacked bytes", unpacked, limits.FILE_BYTES)
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        if options.sheet is None:
            found = _data_sheet([_load(book, name) for name in names])
        else:
            choose("sheet", str(options.sheet), names)
            found = _load(book, str(options.sheet))

    rows = {number: row for number, row in enumerate(_rows(found), 1) if row}
    for number, column in uncomputed_formulas(path, found.name):
        row = rows.setdefault(number, [])
        row += [None] * (column - len(row))
        row[column - 1] = UNCOMPUTED
    sheet = _as_sheet(rows, options)
    if len(names) > 1:
        return replace(sheet, notes=[f"the sheet {found.name!r} was read, and no other.", *sheet.notes])
    return sheet


def _load(book: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=False)
    except CalamineError as error:
        if "limit" not in str(error):
            raise
        raise DataError(
            f"the values of the sheet {name!r} span too many cells: {error}. Delete any stray value far from "
            "the table, or save the table as CSV. If the data are on another sheet, name it with sheet=."
        ) from None


def _rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    """Yield each row's values from column A on, with None for an empty cell. An empty row has none."""
    margin = [None] * (sheet.start[1] if sheet.start else 0)
    for row in sheet.iter_rows(preserve_errors=True, empty_as_none=True):
        yield [] if row.count(None) == len(row) else [*margin, *row]


def _as_sheet(rows: dict[int, list[Any]], options: Options) -> Sheet:
    """Find the header among the `rows`, which are given by their numbers, and gather the wanted columns."""
    depth = min(TOP_ROWS + (options.header_row or 0), max(rows, default=0))
    top = [list(map(_text, rows.get(number, []))) for number in range(1, depth + 1)]
    header_row, written = find_header(top, options)
    numbers = np.array(sorted(rows))
    columns = list(zip_longest(*(rows[number] for number in numbers)))
    if options.names is not None and len(written) != len(columns):
        raise DataError(f"names= gives {len(written)} names, but the sheet has {len(columns)} columns.")
    written = written + [""] * (len(columns) - len(written))
    texts = [pa.array(map(_text, column), pa.string()) for column in columns]
    block = pa.record_batch(texts, names=list(map(str, range(len(texts)))))
    sheet = gather(written, header_row, [(numbers, block)], options)
    for name, cells in sheet.columns.items():
        values = columns[sheet.choices.names.index(name)]
        is_stored_number = np.array([type(value) in (int, float) for value in values])
        sheet.columns[name] = replace(cells, stored=is_stored_number[np.searchsorted(numbers, cells.rows)])
    return sheet


def _data_sheet(sheets: list[CalamineSheet]) -> CalamineSheet:
    """Return the one sheet that holds a table of numbers; the others are taken for notes."""
    used = [sheet for sheet in sheets if sheet.start is not None]
    if not used:
        raise DataError("the file is empty.")
    candidates = [sheet for sheet in used if _has_table(sheet)] or used
    if len(candidates) > 1:
        names = [sheet.name for sheet in candidates]
        raise DataError(
            f"the sheets {listing(names)} could each hold the data. Choose one, as in sheet={names[0]!r}."
        )
    return candidates[0]


def _has_table(sheet: CalamineSheet) -> bool:
    top = (list(map(_text, row)) for row in islice(_rows(sheet), TOP_ROWS))
    rows_of_data = [row for row in top if count_filled(row) > 1 and any(map(is_number, row))]
    return len(rows_of_data) > 1


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)
