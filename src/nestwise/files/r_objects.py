"""Read a data frame from a file that R saved.

The library parses the whole file, but only the data frame's columns are converted, each by itself. So a
function beside the data, or one column of a strange class, costs nothing else.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rdata
from rdata.parser import RObject, RObjectInfo, RObjectType

from nestwise.errors import DataError, choose, listing
from nestwise.files.choices import Options
from nestwise.files.stored import Stored
from nestwise.files.times import DAY, as_times

_VECTORS = (RObjectType.LGL, RObjectType.INT, RObjectType.REAL, RObjectType.STR)
_KNOWN_CLASSES = {
    *("factor", "ordered", "integer64", "Date", "IDate", "POSIXct", "POSIXt"),
    *("haven_labelled", "haven_labelled_spss", "labelled", "labelled_spss"),
    # These leave the stored values as they are meant.
    *("AsIs", "vctrs_vctr", "double", "numeric", "integer", "character", "logical", "glue", "noquote"),
    *("matrix", "array", "poly", "bs", "ns", "basis", "ts", "table", "difftime", "hms", "ITime"),
}
_UNREADABLE = (ValueError, NotImplementedError, EOFError, AssertionError, LookupError, RecursionError)


def read_r(file: Path, options: Options) -> Stored:
    """Read the data frame that the options name, or else the only one."""
    compact_forms = {
        **rdata.parser.DEFAULT_ALTREP_MAP,
        b"compact_intseq": _whole_sequence,
        b"deferred_string": _numbers_as_text,
    }
    try:
        parsed = rdata.parser.parse_file(file, altrep_constructor_dict=compact_forms)
    except _UNREADABLE as error:
        raise OSError(
            f"{error}. If R can open it, save the data frame alone, with saveRDS(as.data.frame(x), 'x.rds')."
        ) from error
    reader = _Reader(options.encoding or parsed.extra.encoding or "utf-8")
    frames = reader.data_frames(parsed.object)
    if not frames:
        raise DataError("there is no data frame. Save one with saveRDS(as.data.frame(x), file).")
    if options.sheet is not None:
        choose("sheet", options.sheet, frames)
    elif len(frames) > 1:
        raise DataError(
            f"there are the data frames {listing(frames)}. Choose one, as in sheet={min(frames)!r}."
        )
    columns = list(reader.columns(frames[options.sheet or min(frames)]))
    choices = options.resolve([name for name, _ in columns])
    table = pd.DataFrame({name: values for name, values in columns if name in choices.wanted})
    cautions = [caution for name, caution in reader.cautions.items() if name in table]
    return Stored(table, choices, reader.labels, cautions, reader.titles)


def _whole_sequence(state: RObject) -> tuple[RObjectInfo, np.ndarray]:
    """Expand a sequence that R stores as its length, start and step. rdata 1.1 cuts ``n:1`` short."""
    length, start, step = (int(number) for number in state.value)
    return replace(state.info, type=RObjectType.INT), start + step * np.arange(length)


def _numbers_as_text(state: RObject) -> tuple[RObjectInfo, list[RObject]]:
    """Expand the result of ``as.character``, which R stores as numbers. rdata 1.1 spells out NA."""
    numbers, digits = state.value
    filled: np.ndarray = np.ma.filled(np.ma.asarray(numbers.value, dtype=float), np.nan)
    expand = rdata.parser.DEFAULT_ALTREP_MAP[b"deferred_string"]
    info, texts = expand(replace(state, value=(replace(numbers, value=filled), digits)))
    for place in np.flatnonzero(np.isnan(filled)):
        texts[place] = replace(texts[place], value=None)
    return info, texts


class _Reader:
    """Converts parsed objects, and gathers the value `labels`, `titles` and `cautions` of columns by name."""

    def __init__(self, encoding: str) -> None:
        self.encoding = encoding
        self.labels: dict[str, dict[Any, str]] = {}
        self.titles: dict[str, Any] = {}
        self.cautions: dict[str, str] = {}

    def data_frames(self, top: RObject) -> dict[str, RObject]:
        """Return the data frames of a workspace, of a named list, or of a file that is one."""
        if "data.frame" in self._classes(top):
            return {"": top}
        objects = self._elements(top) if top.info.type == RObjectType.VEC else self._pairs(top).items()
        return {name: each for name, each in objects if "data.frame" in self._classes(each)}

    def columns(self, frame: RObject) -> Iterator[tuple[str, pd.Series]]:
        """Yield each column with its name, after the row names if those are text."""
        row_names = self._attribute(frame, "row.names")
        if row_names.dtype.kind in "UO":
            yield "row names", pd.Series(row_names, dtype=object)
        is_compact = np.ma.is_masked(row_names)  # R stores 1 to n as (NA, -n)
        n_rows = abs(int(row_names[1])) if is_compact else len(row_names)
        for name, column in self._elements(frame):
            yield from self._flattened(name, column, n_rows)

    def _flattened(self, name: str, column: RObject, n_rows: int) -> Iterator[tuple[str, pd.Series]]:
        """Yield a vector, or each column of a matrix or of a data frame that stands as one column."""
        if "data.frame" in self._classes(column):
            for part, inner in self._elements(column):
                yield from self._flattened(f"{name}_{part}", inner, n_rows)
            return
        if column.info.type not in _VECTORS or len(column.value) % max(n_rows, 1):
            self.cautions[name] = f"column {name!r} has no single value in each row, so it reads as missing."
            yield name, pd.Series(np.full(n_rows, np.nan))
            return
        width = len(column.value) // n_rows if n_rows else 1
        names = [name] if width == 1 else [f"{name}_{part}" for part in self._column_names(column, width)]
        values = self._values(column)
        labels = self._value_labels(column)
        title = self._pairs(column.attributes).get("label")  # where haven and Hmisc keep a variable label
        if width == 1 and title is not None and title.info.type == RObjectType.STR and len(title.value) == 1:
            self.titles[name] = self._text(title.value[0])
        unknown = sorted(self._classes(column) - _KNOWN_CLASSES)
        for place, each in enumerate(names):
            if labels:
                self.labels[each] = labels
            if unknown:
                self.cautions[each] = (
                    f"column {each!r} has the unknown R class {listing(unknown)}. Its stored values were "
                    "read, and may not be those that R prints. To be sure, use as.numeric on it in R."
                )
            yield each, values[place * n_rows : (place + 1) * n_rows].reset_index(drop=True)

    def _values(self, column: RObject) -> pd.Series:
        """Return a vector's values as its class means them."""
        classes, stored = self._classes(column), self._vector(column)
        if "integer64" in classes:  # whole numbers, in the bytes of doubles
            whole = np.asarray(stored, np.float64).view(np.int64)
            return pd.Series(pd.arrays.IntegerArray(whole, mask=whole == np.iinfo(np.int64).min))
        if "factor" in classes:
            levels = self._attribute(column, "levels")
            places, categories = pd.factorize(pd.Index([None, *levels]))  # R counts from 1; a level may be NA
            codes = places[np.ma.filled(stored, 0)]
            return pd.Series(pd.Categorical.from_codes(codes, categories, ordered="ordered" in classes))
        if classes & {"Date", "POSIXct"}:
            return pd.Series(as_times(stored, "1970-01-01", DAY if "Date" in classes else 1))

        if stored.dtype.kind in "ib":
            values = pd.Series(pd.array(np.ma.getdata(stored))).mask(np.ma.getmaskarray(stored))
        else:
            values = pd.Series(stored, dtype=float if stored.dtype.kind == "f" else object)
        if (codes := self._attribute(column, "na_values")) is not None:
            values = values.mask(values.isin(codes))
        if (ends := self._attribute(column, "na_range")) is not None:
            values = values.mask(values.between(*ends).fillna(False))
        return values

    def _value_labels(self, column: RObject) -> dict[Any, str]:
        """Return the labels that haven or sjlabelled took from Stata or SPSS."""
        labels = self._pairs(column.attributes).get("labels")
        if labels is None or labels.info.type not in _VECTORS or "factor" in self._classes(column):
            return {}
        names = self._attribute(labels, "names")
        if names is None:
            return {}
        pairs = zip(self._vector(labels).tolist(), names, strict=True)
        return {code: str(name) for code, name in pairs if pd.notna(code)}

    def _column_names(self, matrix: RObject, width: int) -> list[str]:
        dimnames = self._pairs(matrix.attributes).get("dimnames")
        if (
            dimnames is not None
            and len(dimnames.value) == 2
            and dimnames.value[1].info.type == RObjectType.STR
        ):
            return [str(name) for name in self._vector(dimnames.value[1])]
        return [str(number) for number in range(1, width + 1)]

    def _elements(self, a_list: RObject) -> list[tuple[str, RObject]]:
        names = self._attribute(a_list, "names")
        if names is None:
            names = range(1, len(a_list.value) + 1)
        return [(str(name), each) for name, each in zip(names, a_list.value, strict=True)]

    def _classes(self, found: RObject) -> set[str]:
        """Return an object's classes, with those that an S4 class extends."""
        attributes = [self._attribute(found, name) for name in ("class", ".S3Class")]
        return {str(name) for names in attributes if names is not None for name in names}

    def _attribute(self, found: RObject, name: str) -> Any:
        attribute = self._pairs(found.attributes).get(name)
        return None if attribute is None else self._vector(attribute)

    def _pairs(self, pairs: RObject | None) -> dict[str, RObject]:
        """Return the objects of a pair list, in which R keeps attributes and workspaces, by name."""
        found = {}
        while pairs is not None and pairs.info.type == RObjectType.LIST:
            symbol = pairs.tag and (pairs.tag.referenced_object or pairs.tag)
            value, pairs = pairs.value
            if symbol is not None:
                found[str(self._text(symbol.value))] = value
        return found

    def _vector(self, vector: RObject) -> np.ndarray:
        """Return the values that a vector stores, whatever its attributes say."""
        if vector.info.type == RObjectType.STR:
            return np.array([self._text(each) for each in vector.value], dtype=object)
        return vector.value

    def _text(self, characters: RObject) -> str | bytes | None:
        text = rdata.conversion.convert_char(characters, default_encoding=self.encoding)
        if isinstance(text, bytes):
            raise DataError(
                f"the text {text[:40]!r} is not {self.encoding}. Name its encoding with encoding=."
            )
        return text
