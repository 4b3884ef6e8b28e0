"""Decide what a column of text cells holds: numbers, truth values or labels."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nestwise.design.numerals import RARE_PADDING, Doubt, DoubtfulCell, may_mean_missing
from nestwise.errors import DataError
from nestwise.files import doubts
from nestwise.files.entries import Cells, may_spell_a_number_twice, plain_numbers, tidy_entries, without_words
from nestwise.numerics.arrays import Floats

MISSING = [".", "NA", "N/A", "n/a", "#N/A", "#NULL!", "<NA>", "NaN", "nan", "NULL"]
MISSING += [f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]  # as Stata exports them
_OTHER_MARK = {".": ",", ",": "."}


def _number(mark: str) -> str:
    """Return the pattern of a number with this decimal mark, with or without grouped thousands."""
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{_OTHER_MARK[mark]} '’][0-9]{{3}})+)"
    return rf"[-+−]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+−]?[0-9]+)?"


_NUMBER = {mark: _number(mark) for mark in ".,"}
_ANY_NUMBER = f"(?:{_NUMBER['.']}|{_NUMBER[',']})"
_DECORATED = rf"[(<>~$€£]* ?{_ANY_NUMBER} ?[)%$€£+-]*"  # meant as a number, but not written as one
_UNITS = "%$€£"
_SPREADSHEET_ERROR = "#[A-Z][A-Z/0_]+[!?]"
_FEW = 100_000  # entries that take no time to compare with each other


def is_number(cell: str) -> bool:
    """Say whether a cell reads as a number with either decimal mark."""
    return re.fullmatch(_ANY_NUMBER, cell.strip()) is not None


class Column:
    """The entries of one column that are not missing, and what they show about its type.

    A column that can be read in two ways stays text, and its cells carry the `Doubt` to any fit.

    Parameters
    ----------
    name, cells
        The column's name and its cells.
    missing
        The user's own codes for a missing value.
    kind
        ``"text"`` or ``"numbers"`` if the user has said so, and ``"stored text"`` if the file has.
    recoded
        The numbers that the user gives to some words.

    Attributes
    ----------
    merged : tuple of str
        After `values`, two different cells that became one number, if there are any.
    note : str
        After `values`, where the first doubtful cell is, if there is one.
    """

    def __init__(
        self,
        name: str,
        cells: Cells,
        missing: Collection[object],
        kind: str | None,
        recoded: Mapping[str, float],
    ) -> None:
        self.name, self.kind, self.rows = name, kind, cells.rows
        self.merged: tuple[str, ...] = ()
        self.note = ""
        self.codes = [float(str(code)) for code in missing if re.fullmatch(r"-?\d+(\.\d+)?", str(code))]
        entries, self.places = tidy_entries(cells)
        self.count = len(entries)
        stored = np.zeros(self.count, bool) if cells.stored is None else cells.stored
        for word, number in recoded.items():
            is_word = pc.equal(entries, word)
            entries = pc.if_else(is_word, pa.scalar(repr(float(number)), entries.type), entries)
            stored = stored | is_word.to_numpy(zero_copy_only=False)

        words = {"", *map(str, missing)}
        if kind != "text":
            words.update(MISSING)
        self.kept, self.present = without_words(entries, words)
        self.plain = plain_numbers(self.kept) if kind in (None, "numbers") else None
        may_be_codes = self.plain is None and kind in (None, "stored text") and "NA" not in missing
        self.has_namibia = may_be_codes and _is_na_among_codes(entries, self.kept)
        if self.has_namibia:
            self.kept, self.present = without_words(entries, words - {"NA"})
        self.stored = stored[self.present] if stored.any() else np.zeros(len(self.present), bool)
        if kind == "numbers" and self.plain is None and (unit := self._unit()):
            self.text = self.text.str.strip(f"{unit} ")
        self.is_numeric = (
            self.plain is not None or kind == "numbers" or (kind is None and self._looks_numeric())
        )

    @cached_property
    def text(self) -> pd.Series:
        """The entries that are not missing, by their number."""
        return pd.Series(self.kept, index=self.present, dtype="string[pyarrow]")

    @cached_property
    def fits(self) -> dict[str, pd.Series]:
        """Which of them are numbers with each decimal mark."""
        return {mark: self._match(pattern) | self.stored for mark, pattern in _NUMBER.items()}

    def marks(self) -> set[str]:
        """Return the decimal marks that some cell of a numeric column proves."""
        if not self.is_numeric:
            return set()
        return {mark for mark in ".," if (self.fits[mark] & ~self.fits[_OTHER_MARK[mark]]).any()}

    def values(self, decimal: str | None, usual: str | None) -> Any:
        """Convert the cells. `decimal` is the user's mark, and `usual` the one that the file suggests."""
        if not self.is_numeric:
            if self.kind is None and self._all(lambda cells: cells.str.lower().isin(["true", "false"])):
                return self._truth_values()
            return self._labels()
        if self.plain is not None and (decimal or usual) == ".":
            numbers = self.plain
        else:
            mark = decimal or self._proven_mark() or usual
            strays = self.text[~(self.fits["."] | self.fits[","])]
            doubt = self._doubt_words(strays) if len(strays) else self._doubt_mark(mark, bool(decimal))
            if doubt is not None and self.kind == "numbers":
                raise DataError(doubt.message.removeprefix("In "))
            if doubt is not None:
                return self._labels(doubt, strays)
            numbers = self._numbers(mark or ".")
        spellings = () if self.kind else self._two_spellings(numbers)
        if spellings and self._is_outline():
            return self._labels()
        self.merged = spellings
        return self._by_row(whole_if_possible(self._with_gaps(numbers)))

    def _match(self, pattern: str) -> pd.Series:
        return self.text.str.fullmatch(pattern).astype(bool)

    def _all(self, holds: Callable[[pd.Series], pd.Series]) -> bool:
        return bool(holds(self.text.iloc[:5]).all() and holds(self.text).all())

    def _by_row(self, values: Any) -> Any:
        return values if self.places is None else values.take(self.places.astype(np.intp))

    def _share(self, chosen: pd.Series) -> float:
        """Return the share of the cells, missing ones aside, whose entries are `chosen`."""
        cells = np.bincount(self._by_row(np.arange(self.count)))[self.present]
        return float(cells[chosen].sum() / cells.sum())

    def _place(self, cells: pd.Series) -> doubts.Place:
        """Return where some of the entries in `text` stand, and note the first such place."""
        entries = self._by_row(np.arange(self.count))
        at = np.flatnonzero(np.isin(entries, cells.index))
        place = doubts.Place(self.name, self.rows[at[0]], cells[entries[at]].unique().tolist(), len(at))
        self.note = self.note or f"{place} is in doubt, so the column was left as text."
        return place

    def _looks_numeric(self) -> bool:
        if pc.all(pc.utf8_is_alpha(pc.utf8_slice_codeunits(self.kept, 0, 1))).as_py():
            return False
        if self._has_padded_codes():
            return False
        if self._match("-?[0-9]{16,}").any() and not self._match(".*[.,].*").any():
            return False  # a number would lose their last digits
        numbers = self.fits["."] | self.fits[","]
        if numbers.all():
            return True
        numbers |= self._match(_DECORATED)
        return self._share(numbers) >= 0.5 or self.text[numbers].nunique() > self.text[~numbers].nunique()

    def _has_padded_codes(self) -> bool:
        """Tell whether leading zeros are meant. A rare ``05`` beside plain single digits is a slip."""
        padded = self._match("0[0-9]+")
        if not padded.any() or self._match(".*[-.,].*").any():
            return False
        two_digits = (self.text[padded].str.len() == 2).all()
        return not (two_digits and self._match("[1-9]").any() and self._share(padded) <= RARE_PADDING)

    def _unit(self) -> str | None:
        """Return the per cent or currency sign that every entry has, if there is one."""
        for unit in _UNITS:
            if self._match(f"[{unit}] ?{_ANY_NUMBER}|{_ANY_NUMBER} ?[{unit}]").all():
                return unit
        return None

    def _proven_mark(self) -> str | None:
        return max(sorted(self.marks()), key=lambda mark: self.fits[mark].sum(), default=None)

    def _doubt_words(self, strays: pd.Series) -> Doubt:
        """Say what can be done about the entries of a numeric column that are no numbers."""
        if (strays == doubts.UNCOMPUTED).any():
            return doubts.uncomputed(self._place(strays[strays == doubts.UNCOMPUTED]))
        if self._unit():
            return doubts.unit(self._place(strays))
        words = strays[~strays.map(may_mean_missing).astype(bool)]
        if len(words):
            return doubts.words_among_numbers(self._place(words))
        return doubts.signs_of_missing(self._place(strays))

    def _doubt_mark(self, mark: str | None, is_given: bool) -> Doubt | None:
        """Doubt a cell with the other decimal mark, or one like ``1,234`` unless the user gave the `mark`."""
        if not is_given:
            other = ".," if mark is None else _OTHER_MARK[mark]
            either = self.text[self.fits["."] & self.fits[","] & ~self.stored]
            either = either[either.str.contains(f"[{other}]")]
            # Such a cell counts as thousands only if another cell of the column groups them beyond doubt.
            if len(either) and (mark is None or not self._match(rf".*[{other}].*[.,].*").any()):
                return doubts.thousands_or_decimals(self._place(either))
        if mark is not None and not self.fits[mark].all():
            return doubts.other_decimal_mark(self._place(self.text[~self.fits[mark]]), mark)
        return None

    def _numbers(self, mark: str) -> Floats:
        plain = self.text
        if plain.str.contains("[^-.0-9e]" if mark == "." else "[^-0-9e]").any():
            plain = plain.str.replace(f"[{_OTHER_MARK[mark]} '’+]", "", regex=True)
            plain = plain.str.replace(",", ".").str.replace("−", "-").mask(self.stored, self.text)
        return plain.astype("float64[pyarrow]").to_numpy(dtype=float)

    def _with_gaps(self, numbers: Floats) -> Floats:
        if len(numbers) == self.count and not self.codes:
            return numbers
        values = np.full(self.count, np.nan)
        values[self.present] = numbers
        values[np.isin(values, self.codes)] = np.nan
        return values

    def _two_spellings(self, numbers: Floats) -> tuple[str, ...]:
        """Return two entries, such as 1.1 and 1.10, that are one number. 1 and 1.0 do not count."""
        if (
            len(numbers) > _FEW
            and self.plain is not None
            and not may_spell_a_number_twice(self.kept, numbers)
        ):
            return ()
        if (np.diff(np.sort(numbers)) != 0).all():
            return ()
        spelt = pd.DataFrame({"number": numbers, "text": self.text.array}).drop_duplicates()
        spelt = spelt[spelt["number"].duplicated(keep=False) & ~spelt["number"].isin(self.codes)]
        without_zero_decimals = spelt.assign(text=spelt["text"].str.replace("[.,]0*$", "", regex=True))
        spelt = spelt[~without_zero_decimals.duplicated()]
        again = spelt["number"][spelt["number"].duplicated()]
        if not len(again):
            return ()
        return tuple(spelt["text"][spelt["number"] == again.iloc[0]][:2])

    def _is_outline(self) -> bool:
        """Tell whether the cells count on after the point, as rooms 1.1, 1.2, ..., 1.10 do.

        Measurements would also have values such as 2, 2.0 or 2.05, or a few large decimals, as in 2.50.
        """
        if not self._match("[0-9]+[.,][1-9][0-9]{0,3}").all():
            return False
        counters = self.text.str.replace(".*[.,]", "", regex=True).astype(int)
        return bool(counters.max() < 20 or 2 * counters.nunique() > counters.max())

    def _truth_values(self) -> Any:
        truth = (self.text.str.lower() == "true").astype(bool)
        if len(truth) == self.count:
            return self._by_row(truth.to_numpy())
        return self._by_row(truth.astype("boolean").reindex(range(self.count)).array)

    def _labels(self, doubt: Doubt | None = None, strays: pd.Series | None = None) -> Any:
        """Return the cells as text. Each carries the column's `doubt`, unless it has one of its own."""
        labels = self.text
        if not pc.all(pc.string_is_ascii(self.kept)).as_py():
            labels = labels.str.normalize("NFC")
        own = self._doubt_labels(strays)
        if doubt is None and not own:
            return self._by_row(labels.astype(str).reindex(range(self.count)).array)
        cells = np.full(self.count, np.nan, dtype=object)
        for entry, label in labels.items():
            reason = own.get(label, doubt)
            cells[entry] = label if reason is None else DoubtfulCell(label, reason)
        return pd.Series(self._by_row(cells), dtype=object)

    def _doubt_labels(self, strays: pd.Series | None) -> dict[str, Doubt]:
        """Return the entries that may be no label at all, each with its doubt."""
        suspects = self.text.iloc[:0]
        if strays is not None:
            suspects = strays[strays.map(may_mean_missing).astype(bool)]
        elif self.kind != "stored text" and pc.any(pc.starts_with(self.kept, "#")).as_py():
            suspects = self.text[self._match(_SPREADSHEET_ERROR)]
        found = {}
        is_formula = (suspects == doubts.UNCOMPUTED).astype(bool)
        if is_formula.any():
            found[doubts.UNCOMPUTED] = doubts.uncomputed(self._place(suspects[is_formula]))
        if self.kind is None and not is_formula.all():
            place = self._place(suspects[~is_formula])
            found |= dict.fromkeys(place.texts, doubts.signs_of_missing(place))
        if self.kind is None and self.has_namibia:
            found["NA"] = doubts.namibia(self._place(self.text[self.text == "NA"]))
        return found


def whole_if_possible(numbers: Floats) -> np.ndarray:
    """Return numbers as integers if none is missing and all are whole."""
    if _are_whole(numbers[:20]) and _are_whole(numbers):
        return numbers.astype(np.int64)
    return numbers if numbers.flags.writeable else numbers.copy()


def _are_whole(numbers: Floats) -> bool:
    return bool(((numbers == np.floor(numbers)) & (np.abs(numbers) < 2**53)).all())


def _is_na_among_codes(entries: pa.Array, others: pa.Array) -> bool:
    """Tell whether the `entries` have ``NA``, which could be Namibia, since all `others` are like it."""
    if not pc.any(pc.equal(entries, "NA")).as_py():
        return False
    return bool(pc.all(pc.match_substring_regex(others, "^[A-Z]{2}$")).as_py())
