"""Read a text file whose fields are separated by a character, or by spaces."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nestwise.design.labels import visible
from nestwise.errors import DataError
from nestwise.files.cells import is_number
from nestwise.files.choices import Options
from nestwise.files.doubts import Place
from nestwise.files.sheets import TOP_ROWS, TOTAL, Block, Sheet, find_header, gather, tidy_names

_SEPARATORS = ",;\t|"
_BLOCK = 2**20  # bytes that are parsed at a time, and so the longest row
_PIECE = 2**16  # bytes or characters that are searched at a time
_ENCODINGS = [
    "utf-8",
    "utf-8-sig",
    "cp1252",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
]


@dataclass(frozen=True)
class _Traits:
    """What a first pass over a file shows. The defaults are safe for any file.

    Attributes
    ----------
    tidy
        It is UTF-8, ends its first line, and has no space before a quoted field.
    quoted
        It may have quotes, and so line breaks inside a cell.
    can_skip_columns
        It has no quote, no row that starts with an empty cell, and no row of totals. So no column says
        anything about the rows of another.
    """

    tidy: bool = False
    quoted: bool = True
    can_skip_columns: bool = False


def read_text(path: Path, options: Options) -> Sheet:
    """Read the wanted columns. Rows are numbered as a spreadsheet would show them.

    A file in UTF-8 that needs no mending is read block by block, and never held whole.
    """
    encoding = options.encoding or _encoding(path)
    is_utf8 = encoding.lower() in ("utf-8", "utf-8-sig")
    traits = _survey(path, some_columns=options.columns is not None) if is_utf8 else _Traits()
    text = None if traits.tidy else path.read_text(encoding)
    depth = TOP_ROWS + (options.header_row or 0)
    lines = list(islice(_lines(path, text), depth))
    if not any(line.strip() for line in lines):
        raise DataError("the file is empty.")
    for_mplus = options.names is not None or path.suffix.lower() == ".dat"
    found = separator = options.separator or _separator(lines, for_mplus, options.names)
    if separator == " ":
        text, separator = _with_tabs(_lines(path, text)), "\t"
    elif text is not None:
        # A quote that follows a separator and spaces opens a quoted field, as people mean it to.
        mark = re.escape(separator)
        text = re.sub(f'{mark} +"(?=[^"]*"(?:{mark}|\\r|\\n|$))', separator + '"', text)
    top = list(islice(csv.reader(_lines(path, text), delimiter=separator), depth))
    if options.names is not None or options.header_row or not _has_row_names(top, lines, found):
        header_row, names = find_header(top, options)
    else:
        header_row, names = 1, ["", *top[0]]
        text = "".join(_lines(path, text)).replace('\\"', '""')
    source = pa.OSFile(str(path)) if text is None else pa.BufferReader(f"{text}\n".encode())
    del text  # a large file is held once, not twice
    with source:
        blocks = _blocks(source, names, header_row, separator, traits, options)
        sheet = gather(names, header_row, blocks, options)
    if options.encoding is None and not encoding.lower().startswith("utf"):
        note = f"the text was read as {encoding}. If letters look wrong, name the right one with encoding=."
        sheet = replace(sheet, notes=[note, *sheet.notes])
    return replace(sheet, separator=found)


def _encoding(path: Path) -> str:
    """Ask chardet, about the first piece of the file that is not ASCII, or else about its start."""
    with path.open("rb") as file:
        sample = piece = file.read(_PIECE)
        while piece and piece.isascii():
            piece = file.read(_PIECE)
        if piece:
            sample = piece + file.read(4)  # a character may lie across the end of the piece
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise DataError("the bytes do not look like text. If they are, name their encoding with encoding=.")
    return encoding


def _survey(path: Path, some_columns: bool) -> _Traits:
    """Pass over a file in UTF-8. Skipping columns is considered only if just `some_columns` are wanted."""
    quoted, may_skip, previous, last = False, some_columns, "", ""
    with path.open("rb") as file:
        if b"\n" not in file.read(_BLOCK):
            return _Traits()
        file.seek(0)
        while piece := (file.read(_PIECE) + file.readline()).decode():
            if '"' in piece:
                quoted = True
                if re.search(' "(?<=[,;\t| ] ")', piece):  # a quote after a separator and a space
                    return _Traits()
            if may_skip and re.search(r"\n[^\w.+-]", f"\n{piece}"):  # a row may start with an empty cell
                may_skip = False
            previous, last = last, piece
    has_totals = TOTAL.search("".join((previous + last).splitlines()[-3:])) is not None
    return _Traits(tidy=True, quoted=quoted, can_skip_columns=may_skip and not quoted and not has_totals)


def _lines(path: Path, text: str | None) -> Iterator[str]:
    """Yield the lines of `text`, or without it those of the file, which is then UTF-8."""
    source = path.open("rb") if text is None else io.BytesIO(text.encode())
    with io.TextIOWrapper(source, "utf-8") as file:
        yield from map(visible, file)


def _separator(lines: list[str], for_mplus: bool, names: list[str] | None) -> str:
    """Return what stands between the fields. A space stands for any run of spaces and tabs."""
    unquoted = [re.sub(r'"(?:\\.|[^"])*"', "_", line) for line in lines if line.strip()]
    if for_mplus and _is_tabbed(unquoted, names):
        return "\t"
    bare = [line.strip() for line in unquoted]
    if _is_spaced(bare, for_mplus):
        return " "
    if not any(mark in line for mark in _SEPARATORS for line in bare):
        return " " if for_mplus else ","
    # Nothing is left to judge if just one candidate occurs, and in every line alike.
    counts = {mark: {line.count(mark) for line in bare} for mark in _SEPARATORS}
    used = [mark for mark, count in counts.items() if count != {0}]
    if len(used) == 1 and len(counts[used[0]]) == 1:
        return used[0]
    dialect = clevercsv.Sniffer().sniff("".join(lines)[:_PIECE], delimiters=list(_SEPARATORS))
    return (dialect and dialect.delimiter) or ","


def _is_tabbed(lines: list[str], names: list[str] | None) -> bool:
    """Tell whether tabs alone cut the `lines` into equally many values. A field of spaces is then missing."""
    rows = [line.split("\t") for line in lines]
    width = len(rows[0]) if names is None else len(names)
    if width < 2 or any(len(row) != width for row in rows):
        return False
    spaced_fields = (field.split() for row in rows for field in row if len(field.split()) > 1)
    return not any(all(is_number(word) or word in "*." for word in words) for words in spaced_fields)


def _is_spaced(lines: list[str], for_mplus: bool) -> bool:
    """Tell whether spaces separate the fields of `lines`, in which each quoted field is one ``_``."""
    body = lines[len(lines) // 2 :]  # below any title
    rows, first = [line.split() for line in body], lines[0].split()
    if not any(len(row) > 1 and any(is_number(field) or field == "_" for field in row) for row in rows):
        return False
    marks = {mark for mark in _SEPARATORS if any(mark in line for line in body)}
    if marks == {"\t"}:
        return for_mplus and is_number(first[0]) and any(" " in line for line in body)
    if marks == {","}:  # decimal commas, under a header that has none
        named = "," not in lines[0] and all(len(row) - len(first) in (0, 1) for row in rows)
        with_comma = [field for row in rows for field in row if "," in field]
        return named and all(is_number(field) and not field.endswith(",") for field in with_comma)
    return not marks and (len(first) > 1 or first == ["_"] or min(map(len, rows)) > 2)


def _with_tabs(lines: Iterator[str]) -> str:
    """Put one tab between fields that spaces separate. R writes a quote inside quotes with a backslash."""
    spaced = (line.strip().replace("\t", " ").replace('\\"', '""') for line in lines)
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(csv.reader(spaced, delimiter=" ", skipinitialspace=True))
    return text.getvalue()


def _has_row_names(top: Sequence[Sequence[str]], lines: list[str], separator: str) -> bool:
    """Tell whether each row starts with a label that the header does not name, as R writes a table."""
    body = [row for row in top[1:] if row]
    if not body or any(len(row) != len(top[0]) + 1 for row in body) or any(map(is_number, top[0])):
        return False
    as_in_r = separator in " \t" or all(line.startswith('"') for line in lines[:2])
    distinct = len({row[0] for row in body}) == len(body)
    return as_in_r and distinct and any(map(is_number, body[0])) and any(row[-1] for row in body)


def _blocks(
    source: pa.NativeFile,
    names: list[str],
    header_row: int,
    separator: str,
    traits: _Traits,
    options: Options,
) -> Iterator[Block]:
    """Parse the rows, a block at a time. The cells of columns that are skipped read "unread"."""
    passed_over: list[int] = []
    ragged: list[Any] = []

    def on_ragged_row(row: Any) -> str:
        is_blank = not row.text.strip(f"{separator} \t")
        if is_blank or row.number <= header_row or row.number in options.skip_rows:
            passed_over.append(row.number)
            return "skip"
        ragged.append(row)
        return "error"

    keys, last = [str(position) for position in range(len(names))], 0
    parsed = set(keys)
    if traits.can_skip_columns:
        choices = options.resolve(tidy_names(names))
        parsed = {keys[choices.names.index(name)] for name in choices.wanted}
    try:
        with pyarrow.csv.open_csv(
            source,
            # Rows have numbers only when one thread reads them.
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=_BLOCK),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=traits.quoted,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()),
                check_utf8=False,
                include_columns=sorted(parsed, key=int),
            ),
        ) as reader:
            for block in filter(len, reader):
                rows = _row_numbers(last, len(block), passed_over)
                last = rows[-1]
                if len(parsed) < len(keys):
                    unread = pa.repeat("unread", len(block))
                    block = pa.record_batch([block[key] if key in parsed else unread for key in keys], keys)
                if traits.quoted:
                    _check_quotes(names, rows, block, separator, header_row)
                yield rows, block
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        expected = f"the header in row {header_row}" if options.names is None else "names="
        raise DataError(
            f"row {row.number} ({row.text[:60]!r}) has {row.actual_columns} fields, but {expected} has "
            f"{len(names)}. Look for a stray quote or separator, "
            f"or leave the row out with skip_rows=[{row.number}]."
        ) from None


def _row_numbers(last: int, count: int, passed_over: list[int]) -> np.ndarray:
    """Return the `count` row numbers that follow `last` and were not `passed_over`."""
    ahead = [number for number in passed_over if number > last]
    rows = np.arange(last + 1, last + 1 + count + len(ahead))
    return rows[~np.isin(rows, ahead)][:count] if ahead else rows


def _check_quotes(
    names: list[str], rows: np.ndarray, block: pa.RecordBatch, separator: str, header_row: int
) -> None:
    """Refuse a cell that has swallowed whole rows, as it does after a quote that is never closed."""
    for name, cells in zip(names, block.columns, strict=True):
        written = np.frombuffer(cells.buffers()[2] or b" ", np.uint8)
        if written.min() <= ord("\r"):
            broken = pc.match_substring_regex(cells, "[\r\n]").to_numpy(zero_copy_only=False)
            full = pc.count_substring(cells, separator).to_numpy() >= len(names) - 1
            if len(at := np.flatnonzero(broken & full & (rows > header_row))):
                place = Place(name, rows[at[0]], [cells[at[0]].as_py().strip()], len(at))
                raise DataError(f"{place} runs on into the next rows. Close or remove its quote.")
