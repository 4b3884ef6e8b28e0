"""Read the data files that users have."""

import csv
import warnings
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
from python_calamine import CalamineError

from nestwise import limits
from nestwise.design.labels import FileRecord, shown
from nestwise.errors import DataError, NestwiseWarning, listing, suggestion
from nestwise.files import stored
from nestwise.files.cells import Column, whole_if_possible
from nestwise.files.choices import Choices, Options
from nestwise.files.delimited import read_text
from nestwise.files.entries import Cells
from nestwise.files.labels import apply_labels
from nestwise.files.sheets import Sheet
from nestwise.files.workbooks import read_workbook

_TEXT_FILES, _WORKBOOKS = (".csv", ".tsv", ".txt", ".dat"), (".xlsx", ".xlsm", ".xls", ".ods")
_STORED = (".parquet", *stored.READSTAT, ".rds", ".rda", ".rdata")  # these keep their columns' types
_SUFFIXES = (*_TEXT_FILES, *_WORKBOOKS, *_STORED)
_UNREADABLE = (
    OSError,
    UnicodeError,
    LookupError,
    csv.Error,
    zipfile.BadZipFile,
    ParseError,
    pa.ArrowException,
    pyreadstat.ReadstatError,
    pyreadstat.PyreadstatError,
    CalamineError,
)


def read_table(
    path: str | PathLike[str],
    *,
    columns: Sequence[str] | Callable[[str], bool] | None = None,
    missing: Collection[Any] | Mapping[str, Collection[Any]] = (),
    text: Sequence[str] = (),
    numbers: Sequence[str] | Mapping[str, Mapping[str, float | None]] = (),
    real: Sequence[str] = (),
    names: Sequence[str] | str | None = None,
    decimal: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    skip_rows: Collection[int] = (),
) -> pd.DataFrame:
    """Read a text, workbook, Parquet, Stata, SPSS, SAS or R file as people really save it.

    The separator, the decimal mark, the header row and the usual codes for missing values are found.
    A column that can be read in two ways stays text. A fit that depends on the choice then stops, and names
    the column, row and value, and the option that settles it.

    Parameters
    ----------
    path
        The file. Its suffix gives the format: csv, tsv, txt, dat; xlsx, xlsm, xls, ods; parquet, dta, sav,
        zsav, sas7bdat, xpt, rds, rda or rdata.
    columns
        Read only these, or those whose name passes this test. It saves time and memory.
    missing
        Further words, numbers or value labels that mean missing: a list, or a list for each column name.
    text
        Columns to keep as labels. Only an empty cell is missing in them.
    numbers
        Columns to read as numbers, although they are stored as text, or have leading zeros, a per cent or
        currency sign, or a value label on each code. A mapping also gives the numbers that words stand for:
        ``{"children": {"3+": 3}}``.
    real
        Columns whose values are all meant as they are, so that no fit stops at a code such as 999 in them,
        at labels that differ only in letter case, or at crossed groups that look nested.
    names
        The names of all columns, for a file without a header, such as Mplus's.
    decimal
        ``"."`` or ``","``. The other mark then groups thousands.
    separator, encoding
        Of a text file. Without `encoding` it is found to be UTF-8, UTF-16, UTF-32 or Windows-1252.
    sheet
        The name of a workbook's sheet, or of a data frame in an R file.
    header_row, skip_rows
        The row of column names, and rows to leave out, in a text file or workbook. Rows count from 1.

    Returns
    -------
    DataFrame
        Rows numbered from 0. ``attrs["notes"]`` says what was passed over on the way, and
        ``attrs["labels"]`` holds the file's variable labels, which tables and figures then use.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import nestwise as nw
    >>> file = pathlib.Path(tempfile.mkdtemp()) / "pupils.csv"
    >>> _ = file.write_text("Spring test\\n\\nschool;score\\n007;12,5\\n010;.\\n")
    >>> nw.read_table(file)
      school  score
    0    007   12.5
    1    010    NaN
    """
    file = _existing(path)
    suffix = file.suffix.lower()
    options = Options(
        columns,
        missing,
        text,
        numbers,
        real,
        names,
        decimal,
        separator,
        encoding,
        sheet,
        header_row,
        skip_rows,
    )
    try:
        limits.within("bytes", file.stat().st_size, limits.FILE_BYTES, "Save only the columns that you need.")
        if suffix in _STORED:
            table, record = _from_stored(_read_stored(file, options), decimal)
        elif suffix in _WORKBOOKS:
            table, record = _from_sheet(read_workbook(file, options), decimal, [])
        else:
            gaps = ["*"] if suffix == ".dat" else []  # as Mplus writes
            table, record = _from_sheet(read_text(file, options), decimal, gaps)
        if not len(table):
            raise DataError("there are column names but no rows of data.")
    except DataError as error:
        raise DataError(f"In {file.name}, {str(error)[0].lower()}{str(error)[1:]}") from None
    except UnicodeDecodeError as error:
        raise DataError(
            f"Cannot read {file.name}: {error.object[error.start : error.end]!r} is no letter in its "
            "encoding. Name the right one, as in encoding='cp1252' or encoding='cp1251'."
        ) from None
    except _UNREADABLE as error:
        raise DataError(f"Cannot read {file.name} as a {suffix} file: {error}") from error
    record["notes"] = [f"In {file.name}, {note}" for note in record["notes"]]
    if suffix in _STORED:
        for caution in record["notes"]:
            warnings.warn(caution, NestwiseWarning, stacklevel=2)
    table.attrs = {key: value for key, value in record.items() if value}
    return table


def _existing(path: str | PathLike[str]) -> Path:
    if not isinstance(path, str | PathLike):
        raise DataError(f"Give the path of a file, not {type(path).__name__}.")
    file = Path(path).expanduser()
    if not file.is_file():
        near = [other.name for other in file.parent.glob("*") if other.suffix.lower() in _SUFFIXES]
        raise DataError(f"There is no file {str(path)!r}.{suggestion(file.name, near)}")
    if file.suffix.lower() not in _SUFFIXES:
        raise DataError(f"Cannot read {file.name}. Save it as one of {listing(_SUFFIXES, len(_SUFFIXES))}.")
    return file


def _read_stored(file: Path, options: Options) -> stored.Stored:
    if options.header_row or options.skip_rows or options.names:
        raise DataError("header_row, skip_rows and names apply to text files and workbooks only.")
    suffix = file.suffix.lower()
    if suffix == ".parquet":
        return stored.read_parquet(file, options)
    if suffix in stored.READSTAT:
        return stored.read_readstat(file, options)
    from nestwise.files.r_objects import read_r  # it loads xarray, which takes longer than most files do

    return read_r(file, options)


def _from_sheet(sheet: Sheet, decimal: str | None, gaps: list[str]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the table, and what to record in its ``attrs``. `gaps` are the format's own missing codes."""
    choices = sheet.choices
    columns = []
    for name in list(sheet.columns):
        cells = sheet.columns.pop(name)  # they are let go as soon as the column's entries are known
        missing = choices.missing[name] + gaps
        columns.append(Column(name, cells, missing, choices.kinds.get(name), choices.recoded[name]))
    values = _convert(columns, decimal, semicolons=sheet.separator == ";")
    merged = FileRecord({column.name: column.merged for column in columns if column.merged})
    notes = sheet.notes + [column.note for column in columns if column.note]
    return pd.DataFrame(values, copy=False), {"notes": notes, "merged": merged} | _declared(choices)


def _declared(choices: Choices) -> dict[str, list[str]]:
    """Return what the user has said of the columns that a fit needs to know."""
    return {"real": choices.real, "text": [name for name, kind in choices.kinds.items() if kind == "text"]}


def _convert(columns: list[Column], decimal: str | None, semicolons: bool) -> dict[str, Any]:
    """Return each column's values, with the decimal mark that all of them together suggest."""
    marks = set().union(*(column.marks() for column in columns if column.plain is None))
    if "," in marks or semicolons:  # plain numbers can prove only a point, which is the usual mark anyway
        marks = marks.union(*(column.marks() for column in columns))
    if len(marks) == 1:
        usual = marks.pop()
    elif marks or semicolons:  # semicolons go with decimal commas so often that a point is no safe guess
        usual = None
    else:
        usual = "."
    return {column.name: column.values(decimal, usual) for column in columns}


def _from_stored(found: stored.Stored, decimal: str | None) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the table, and what to record in its ``attrs``. Text stays text unless numbers are asked for."""
    choices, rows = found.choices, np.arange(len(found.table)) + 1
    values, texts, odd = {}, [], FileRecord()
    for name in choices.wanted:
        column, missing, kind = found.table[name], choices.missing[name], choices.kinds.get(name)
        if name in found.labels:
            column, codes = apply_labels(column, found.labels[name], missing, kind)
            if codes and name not in choices.real:
                odd[name] = codes
        elif missing:
            column = _without_codes(column, missing)
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        if (kind == "numbers" and is_categorical) or (kind == "text" and not is_categorical):
            column = column.astype(object).map(shown if column.dtype.kind == "f" else str, na_action="ignore")
        if pd.api.types.infer_dtype(column) == "string":
            text = pa.array(column.astype(object), pa.large_string(), from_pandas=True).fill_null("")
            cells = Cells(pa.chunked_array([text]), rows)
            texts.append(Column(name, cells, missing, kind or "stored text", choices.recoded[name]))
        else:
            values[name] = _plain(column)
    values |= _convert(texts, decimal, semicolons=False)
    table = pd.DataFrame({name: values[name] for name in choices.wanted})
    titles = FileRecord({name: title for name in choices.wanted if (title := found.titles.get(name))})
    record = {"notes": found.cautions + _odd_note(odd), "odd_codes": odd, "labels": titles}
    return table, record | _declared(choices)


def _without_codes(column: pd.Series, missing: list[Any]) -> pd.Series:
    is_code = column.isin(missing)
    if not is_code.any():
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_categories(column.cat.categories.intersection(missing))
    if column.dtype.kind in "iu":
        column = column.convert_dtypes()  # as floats, long whole numbers would lose digits
    return column.mask(is_code)


def _plain(column: pd.Series) -> Any:
    """Return numbers and truth values in NumPy's types, where those lose nothing."""
    kind = column.dtype.kind
    if kind in "iub" and not column.hasnans:
        return column.to_numpy(dtype=getattr(column.dtype, "numpy_dtype", None))
    if kind == "f" or (kind in "iu" and not (column.abs() >= 2**53).any()):
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
        return whole_if_possible(np.where(np.isnan(numbers), np.nan, numbers))  # R's NA is a NaN that warns
    return column.array


def _odd_note(odd: Mapping[str, list[tuple[float, str]]]) -> list[str]:
    """Warn once, since a column that is computed from such a column no longer shows its codes to a fit."""
    if not odd:
        return []
    name, codes = next(iter(odd.items()))
    labels = [label for _, label in codes]
    others = f" So do {listing(list(odd)[1:], 4)}." if len(odd) > 1 else ""
    return [
        f"column {name!r} holds numbers, and among them codes labelled {listing(labels)} that the file does "
        f"not declare missing.{others} A fit stops at them. If they are missing, pass missing={labels}."
    ]
