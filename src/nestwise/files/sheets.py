"""What text files and workbooks share: find the header, and gather the cells of the wanted columns."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestwise.design.labels import visible
from nestwise.errors import DataError, listing
from nestwise.files.cells import is_number
from nestwise.files.choices import Choices, Options
from nestwise.files.doubts import Place
from nestwise.files.entries import Cells
from nestwise.numerics.arrays import Integers

TOP_ROWS = 60  # the header is looked for in these
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)

Block = tuple[Integers, pa.RecordBatch]  # row numbers, and those rows as text


@dataclass(frozen=True)
class Sheet:
    """The cells of the wanted columns, and what was passed over on the way."""

    columns: dict[str, Cells]
    choices: Choices
    notes: list[str]
    separator: str = ""


def find_header(top: Sequence[Sequence[str]], options: Options) -> tuple[int, list[str]]:
    """Return the row of the column names, from 1, and the names. Without such a row it is 0."""
    if options.names is not None and options.header_row is None:
        return 0, options.names
    row = _header_row(top, options.header_row)
    return row, list(top[row - 1]) if options.names is None else options.names


def gather(written: list[str], header_row: int, blocks: Iterable[Block], options: Options) -> Sheet:
    """Keep the wanted columns of the rows below the header that are neither empty nor skipped.

    Of the other columns, only the first and last rows are held: they show a row of totals.
    """
    names = tidy_names(written)
    choices = options.resolve(names)
    wanted = [names.index(name) for name in choices.wanted]
    numbers: list[Integers] = []
    parts: list[pa.RecordBatch] = []
    last_blocks: deque[pa.RecordBatch] = deque(maxlen=3)
    for rows, block in blocks:
        keep = (rows > header_row) & ~np.isin(rows, list(options.skip_rows))
        keep[_empty_rows(block)] = False
        if not keep.all():
            rows, block = rows[keep], block.filter(keep)
        if len(rows):
            if not parts:
                first_block = block
            else:
                last_blocks.append(block)
            numbers.append(rows)
            parts.append(block.select(wanted))
    if not parts:
        raise DataError("there are column names but no rows of data.")
    rows, table = np.concatenate(numbers), pa.Table.from_batches(parts)
    others = pa.Table.from_batches([first_block, *last_blocks])
    for place, name in enumerate(names):
        if name not in choices.kinds:
            _refuse_totals(name, table[wanted.index(place)] if place in wanted else others[place], rows)
    columns = {}
    for name, place, text in zip(choices.wanted, wanted, table.columns, strict=True):
        is_unnamed = options.columns is None and not visible(written[place]).strip()
        if not (is_unnamed and pc.all(_is_empty(text)).as_py()):
            columns[name] = Cells(text, rows)
    notes = [f"the rows above the header in row {header_row} were not read."] if header_row > 1 else []
    return Sheet(columns, choices, notes)


def tidy_names(written: list[str]) -> list[str]:
    """Return the names without extra spaces or invisible marks. An unnamed column is named by place."""
    return [" ".join(visible(name).split()) or f"column {place}" for place, name in enumerate(written, 1)]


def count_filled(row: Iterable[str]) -> int:
    """Count the cells that have something in them."""
    return sum(map(bool, map(str.strip, row)))


def _is_empty(cells: pa.Array) -> pa.Array:
    return pc.or_(pc.equal(pc.binary_length(cells), 0), pc.utf8_is_space(cells))


def _empty_rows(block: pa.RecordBatch) -> Integers:
    empty = np.flatnonzero(_is_empty(block[0]).to_numpy(zero_copy_only=False))
    for place in range(1, block.num_columns):
        if not len(empty):
            break
        empty = empty[_is_empty(block[place].take(empty)).to_numpy(zero_copy_only=False)]
    return empty


def _refuse_totals(name: str, cells: pa.ChunkedArray, rows: Integers) -> None:
    """Refuse a word such as "Total" that stands in the last rows and nowhere above them."""
    last = dict(zip(rows[-3:].tolist(), cells[-3:].to_pylist(), strict=True))
    totals = {row: cell for row, cell in last.items() if TOTAL.fullmatch(cell.strip())}
    if totals and pc.sum(pc.is_in(cells, pa.array(totals.values(), cells.type))).as_py() == len(totals):
        place = Place(name, min(totals), [cell.strip() for cell in totals.values()], len(totals))
        raise DataError(
            f"{place} looks like a row of totals. Leave it out with skip_rows={list(totals)}, "
            f"or pass text=[{name!r}] if it is data."
        )


def _header_row(top: Sequence[Sequence[str]], given: int | None) -> int:
    """Return the row of the column names: the fullest one above the first row of data."""
    if given is not None:
        if not 1 <= given <= len(top):
            raise DataError(f"header_row counts from 1 and must be a row of the file, not {given}.")
        return given
    counts = [count_filled(row) for row in top]
    if not any(counts):
        raise DataError("the file is empty.")
    wide = [i for i, count in enumerate(counts) if 2 * count > max(counts)]
    start = next((i for i in wide if any(map(is_number, top[i]))), len(top))
    above = [i for i in wide if i < start]
    if not above:
        raise DataError(
            f"row {start + 1} ({listing(top[start], 4)}) holds numbers, and no row above it names the "
            "columns. Give the names with names=, or say which row has them with header_row=."
        )
    # The first column may have no name: pandas and R write their row labels so.
    return max(above, key=lambda i: count_filled(top[i][1:])) + 1
