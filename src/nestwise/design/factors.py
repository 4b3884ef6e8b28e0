"""The columns that a formula's factors read, as numbers or as categories."""

import re
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from nestwise.design.codes import refuse_twins
from nestwise.design.column_set import stored
from nestwise.design.columns import numbers, occurring
from nestwise.design.comparisons import as_compared, file_codes, uses
from nestwise.design.formula import factors_of
from nestwise.design.numerals import refuse_numbers_as_text
from nestwise.design.syntax import factor_columns, is_computed, quoted
from nestwise.errors import DataError, listing
from nestwise.numerics.arrays import Integers

_MOST_NUMERALS = 30  # text with more different numbers than this may well be a measurement
_TIMES = (date, time, timedelta, pd.Period)
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}"
    r"|\d\d?/\d\d?/\d\d|\d\d?-?[A-Za-z]{3}-?\d{4})([ T]\d\d?:.*)?"
)


@dataclass(frozen=True)
class Categories:
    """A categorical column: each row's position among the `labels`, of which the first is the base.

    `contrasts` are any that ``C()`` was given in the place of that coding.
    """

    codes: Integers
    labels: list
    ordered: bool = False
    contrasts: Any = None

    def series(self, ordered: bool = False) -> pd.Series:
        """Return the rows' labels."""
        return pd.Series(pd.Categorical.from_codes(self.codes, self.labels, ordered))

    def relabelled(self, labels: list, name: str) -> "Categories":
        """Return the same rows with codes among other `labels`, such as the fitted ones."""
        places = pd.Index(labels).get_indexer(self.labels)
        if unseen := [label for label, place in zip(self.labels, places, strict=True) if place < 0]:
            raise DataError(
                f"Cannot predict for a category that was not fitted: {name!r} has {listing(unseen)}."
            )
        return replace(self, codes=np.where(self.codes < 0, -1, places[self.codes]), labels=labels)


Columns = dict[str, np.ndarray | Categories]


def categories(column: np.ndarray | pd.Series) -> Categories:
    """Return the values that occur, in sorted order. A missing value has the code -1."""
    codes, labels = pd.factorize(column, sort=True)
    return Categories(codes, labels.tolist())


def is_vector(value: Any) -> TypeGuard[np.ndarray]:
    """Tell whether a factor is one column of numbers, or of true and false."""
    return type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "fiub"


def is_boolean(value: Any) -> bool:
    """Tell whether a factor is one column of true and false."""
    return is_vector(value) and value.dtype.kind == "b"


def typed(column: pd.Series, name: str, text: str) -> np.ndarray | Categories:
    """Return a complete column of the expression `text`. Text is categorical, even if it is digits."""
    column = as_compared(column, name, text)
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, present = occurring(column.array)
        labels = present.tolist()
        refuse_twins(column, labels)
        return Categories(codes, labels, bool(column.dtype.ordered))
    if column.dtype.kind in "fiub":
        kind = {"b": bool, "f": float}.get(column.dtype.kind, np.int64)  # small integers would overflow
        return np.asarray(stored(column), dtype=kind)
    codes, distinct = pd.factorize(column)
    values = np.asarray(distinct, dtype=object)
    if not re.search(rf"\bC\(\s*`?{re.escape(name)}`?\s*[,)]", text):
        if all(isinstance(value, Real | Decimal) for value in values):
            return numbers(column, name)
        _refuse_doubtful_text(name, values, text)
        refuse_numbers_as_text(column, name, values, codes, text)
    words, ranks = np.unique(np.array([str(value) for value in values], dtype=object), return_inverse=True)
    refuse_twins(column, words.tolist())
    return Categories(ranks[codes], words.tolist())


def _refuse_doubtful_text(name: str, values: np.ndarray, text: str) -> None:
    """Refuse distinct `values` that would each get a dummy, although they look like dates or measurements."""
    as_categories = f"write C({quoted(name)}) if it is categorical"
    if all(isinstance(value, _TIMES) or _DATE.fullmatch(str(value)) for value in values):
        raise DataError(
            f"{name!r} holds dates or times. Turn it into a number, such as days since the start, "
            f"or {as_categories}."
        )
    numeric = pd.notna(pd.to_numeric(values, errors="coerce"))
    mixed = not all(isinstance(value, str) for value in values)
    if numeric.all() and (mixed or len(values) > _MOST_NUMERALS or _computed_with(name, text)):
        how = "partly stored" if mixed else "stored"
        raise DataError(
            f"{name!r} holds {len(values):,} different numbers, {how} as text. Convert "
            f"it with pd.to_numeric, or numbers=[{name!r}] in read_table; or {as_categories}."
        )


def _computed_with(name: str, text: str) -> bool:
    """Tell whether an expression calculates with a column, as ``log(x)`` does."""
    inside = [f.expr for f in factors_of(text) if is_computed(f) and name in factor_columns(f)]
    return any(not uses(name, code).constants and ".astype(" not in code for code in inside)


def typed_like(column: pd.Series, name: str, labels: list | None) -> np.ndarray | Categories:
    """Return a complete column of new data as the fitted one was: numbers, or categories with `labels`."""
    words = labels is not None and isinstance(labels[0], str)
    if not words and (codes := file_codes(column)) is not None:
        column = codes
    if labels is None:
        return typed(column, name, "") if column.dtype.kind in "fiub" else numbers(column, name)
    places, distinct = pd.factorize(column)
    own = [str(value) for value in distinct] if words else distinct.tolist()
    return Categories(places, own).relabelled(labels, name)
