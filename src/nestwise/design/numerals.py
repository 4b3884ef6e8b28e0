"""Stop a fit at text that may be meant as numbers, or as a missing value, unless its use leaves no doubt."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd

from nestwise.design.formula import Formula
from nestwise.design.labels import is_declared, says_no_answer
from nestwise.design.syntax import quoted
from nestwise.errors import DataError, listing
from nestwise.numerics.arrays import Integers

RARE_PADDING = 0.05  # the share of cells up to which a leading zero may be a slip
_NO_VALUE = re.compile(r"\W*|#.*|unknown|absent|n\.?[ad]\.?|nan|null|[-+]?inf(inity)?", re.IGNORECASE)


@dataclass(frozen=True)
class Doubt:
    """What `read_table` could not settle about a column: where, why, and how the user can.

    A doubt is void where the column serves as labels, unless it holds `even_as_label`.
    """

    message: str
    even_as_label: bool = False


class DoubtfulCell(str):
    """A cell that was left as text, with its `doubt`.

    So the doubt stays with the column when it is renamed, merged or filtered, and goes when it is converted.
    """

    __slots__ = ("doubt",)
    doubt: Doubt

    def __new__(cls, text: str, doubt: Doubt | None = None) -> Self:
        cell = super().__new__(cls, text)
        if doubt is not None:  # pickle sets it afterwards
            cell.doubt = doubt
        return cell


def refuse_doubtful_cells(cells: np.ndarray, name: str, formula: Formula, groups: Collection[str]) -> None:
    """Refuse the `cells` (rows,) of the column `name`, if a doubt about them matters to this model."""
    if DoubtfulCell not in set(map(type, cells)):
        return
    doubts = dict.fromkeys(cell.doubt for cell in pd.unique(cells) if isinstance(cell, DoubtfulCell))
    terms = [formula.outcome, formula.fixed, *formula.offsets, *(term.effects for term in formula.random)]
    mentions, as_labels = count_uses(name, " + ".join(terms))
    only_labels = mentions == as_labels and (mentions > 0 or name in groups)
    for doubt in sorted(doubts, key=lambda each: not each.even_as_label):
        if doubt.even_as_label or not only_labels:
            raise DataError(doubt.message)


def refuse_numbers_as_text(
    column: pd.Series, name: str, values: np.ndarray, codes: Integers, text: str
) -> None:
    """Refuse text that would get a dummy for each value, although it looks like numbers with a few slips.

    `values` are the column's distinct values, `codes` (rows,) index them, and `text` is the expression.
    """
    numeric = pd.notna(pd.to_numeric(values, errors="coerce"))
    if not numeric.any():
        return
    mentions, as_labels = count_uses(name, text)
    if mentions == as_labels or is_declared(column, "text"):
        return
    counts = np.bincount(codes)
    if not numeric.all() and 2 * counts[numeric].sum() > len(codes):
        strays = values[~numeric].tolist()
        raise DataError(
            f"{name!r} holds mostly numbers, but also {listing(strays)}. If these are categories, write "
            f"C({quoted(name)}). To use numbers, give each its value, or None if it means missing, as in "
            f"data[{name!r}] = pd.to_numeric(data[{name!r}].replace({likely_values(strays)!r}))."
        )
    if numeric.all() and (padded := _oddly_padded([str(value) for value in values], counts)):
        raise DataError(
            f"{name!r} is text, since {listing(padded)} has a leading zero that other values lack. To use "
            f"numbers, pass numbers=[{name!r}] to read_table, or set data[{name!r}] = "
            f"pd.to_numeric(data[{name!r}]). If these are categories, write C({quoted(name)})."
        )


@lru_cache(maxsize=1024)
def count_uses(name: str, text: str) -> tuple[int, int]:
    """Count how often an expression names a column, and how often it plainly takes it as labels.

    Examples
    --------
    >>> count_uses("kids", "kids + C(kids):x + I(kids == '3+')")
    (3, 2)
    """
    column = rf"(?<![\w.])`?{re.escape(name)}`?(?!\w)"
    as_labels = [
        rf"\bC\(\s*{column}\s*[,)]",
        rf"{column}\s*[=!]=\s*['\"]",
        rf"['\"]\s*[=!]=\s*{column}",
        rf"{column}\.(?:str|isin|map|replace)\b",
    ]
    mentions = re.findall(rf"{column}(?!\.\d)", text)
    return len(mentions), len(re.findall("|".join(as_labels), text))


def may_mean_missing(cell: object) -> bool:
    """Tell whether a cell such as ``?`` or ``refused`` is more likely a missing value than a label."""
    return says_no_answer(cell) or _NO_VALUE.fullmatch(str(cell)) is not None


def likely_values(strays: list[Any]) -> dict[Any, float | None]:
    """Give the first few `strays` a value each, as an example.

    Examples
    --------
    >>> likely_values(["3+", "K", "?", "(0.5)", "$1,200"])
    {'3+': 3, 'K': 0, '?': None, '(0.5)': -0.5, '$1,200': 1200}
    """
    return {stray: None if may_mean_missing(stray) else _number_in(str(stray)) for stray in strays[:8]}


def _number_in(cell: str) -> float:
    """Return the first number in a cell, or 0. Brackets or a final minus make it negative, as in accounts."""
    cell = unicodedata.normalize("NFKC", cell)
    without_thousands = re.sub(r"(?<=\d)(?<!\b0),(?=\d{3}\b)", "", cell)  # but 0,492 has a decimal comma
    found = re.search(r"\d+(\.\d+)?", without_thousands.replace(",", "."))
    if found is None:
        return 0
    number = float(found[0]) if found[1] else int(found[0])
    is_negative = re.match(r"\W*[-−(]", cell) or cell.endswith("-")
    return -number if is_negative else number


def _oddly_padded(numerals: list[str], counts: Integers) -> list[str]:
    """Return those of the distinct `numerals` with a leading zero, unless they are codes of one width."""
    is_padded = np.array([re.fullmatch(r"0\d+", numeral) is not None for numeral in numerals])
    padded = [numeral for numeral, found in zip(numerals, is_padded, strict=True) if found]
    if not padded:
        return []
    widths_differ = min(map(len, numerals)) < max(map(len, padded))
    is_rare = counts[is_padded].sum() <= max(1, RARE_PADDING * counts.sum())
    return padded if widths_differ or (is_rare and len(padded) == 1) else []
