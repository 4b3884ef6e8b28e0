"""Conditions on categories: ``sex == 2`` means the file's code, and one that can never hold is refused."""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np
import pandas as pd

from nestwise.design.codes import check_ordered
from nestwise.design.labels import Label
from nestwise.design.syntax import quoted
from nestwise.errors import UsageError, listing, suggestion

_LITERAL = r"""(?:[-+]?\s*(?:\d+\.?\d*|\.\d+)(?![\w.])|'[^']*'|"[^"]*")"""
_LITERALS = rf"(?:[\[({{]\s*{_LITERAL}(?:\s*,\s*{_LITERAL})*\s*,?\s*[\])}}]|{_LITERAL})"


@dataclass(frozen=True)
class Uses:
    """The constants that an expression sets beside a column.

    Attributes
    ----------
    equal, ranked, bases
        Those in tests of equality or membership, in tests of order, and as the base of a contrast.
    only_compared
        Whether the column appears in tests and nowhere else.
    """

    equal: tuple
    ranked: tuple
    bases: tuple
    only_compared: bool

    @property
    def constants(self) -> tuple:
        """All of them."""
        return self.equal + self.ranked + self.bases


@lru_cache(maxsize=1024)
def uses(name: str, text: str) -> Uses:
    """Find them in a formula or a subset's query. Neither is Python, so they are read by pattern."""
    own = rf"(?:`{re.escape(name)}`|(?<![\w.`'\"]){re.escape(name)}(?![\w`'\"]|\.(?!isin\b)\w))"

    def found(*patterns: str) -> list[list]:
        values = [ast.literal_eval(each) for pattern in patterns for each in re.findall(pattern, text)]
        return [list(value) if isinstance(value, list | tuple | set) else [value] for value in values]

    def either_side(operators: str) -> tuple[str, str]:
        return rf"{own}\s*{operators}\s*({_LITERALS})", rf"(?<![\w.])({_LITERAL})\s*{operators}\s*{own}"

    equal = found(
        *either_side(r"(?:[=!]=|\b(?:not\s+)?in\b)"),
        rf"{own}\.isin\(\s*({_LITERALS})",
        rf"isin\(\s*{own}\s*,\s*({_LITERALS})",
    )
    ranked = found(*either_side("[<>]=?"))
    bases = found(rf"\bC\(\s*{own}\s*,[^()]*(?:treatment|Treatment|SAS)\(\s*(?:\w+\s*=\s*)?({_LITERAL})")
    only_compared = len(equal) + len(ranked) >= len(re.findall(own, text))
    return Uses(tuple(chain(*equal)), tuple(chain(*ranked)), tuple(chain(*bases)), only_compared)


def as_compared(column: pd.Series, name: str, text: str) -> pd.Series:
    """Return a column as `text` means it: by its file's codes if it is set beside numbers, else as it is."""
    found = uses(name, text)
    if not found.constants or column.dtype.kind in "mM":
        return column
    words = [constant for constant in found.constants if isinstance(constant, str)]
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    values = column.cat.categories if categorical else column
    if values.dtype.kind in "fiub":
        if words:
            raise UsageError(f"{name!r} holds numbers, so it is never {words[0]!r}. Leave out the quotes.")
        return column
    labels = values.dropna().unique().tolist()
    if not any(isinstance(label, str) for label in labels):
        return column
    if found.ranked and categorical:
        check_ordered(column.dropna(), name)

    if len(words) == len(found.constants):
        if unknown := [word for word in found.equal if word not in labels]:
            hint = suggestion(unknown[0], labels) or f" It has {listing(labels)}."
            raise UsageError(f"{name!r} is never {unknown[0]!r}.{hint}")
        if found.ranked and categorical and _in_order_of_codes(labels):
            return column.cat.as_ordered()
        return column
    codes = file_codes(column)
    if codes is None or words:
        raise _beside_a_number(name, labels, found)
    return codes if found.only_compared else codes.astype(pd.CategoricalDtype(ordered=True))


def _in_order_of_codes(labels: list) -> bool:
    """Tell whether labels stand as their file's codes do, so that either gives the same ranks."""
    from_file = all(isinstance(label, Label) for label in labels)
    return from_file and labels == sorted(labels, key=lambda label: label.code)


def _beside_a_number(name: str, labels: list, found: Uses) -> UsageError:
    number = next(constant for constant in found.constants if not isinstance(constant, str))
    if all(isinstance(label, Label) for label in labels):
        remedy = "Use either its labels or its codes throughout."
    elif pd.notna(pd.to_numeric(labels, errors="coerce")).all():
        remedy = f"Write a label in quotes, such as {labels[0]!r}, or convert the column with pd.to_numeric."
    else:
        remedy = f"Write labels in quotes, as in {quoted(name)}.isin({labels[:1]!r})."
    return UsageError(
        f"{name!r} holds the labels {listing(labels, 4)}, which cannot be compared with the number {number}. "
        + remedy
    )


def file_codes(column: pd.Series) -> pd.Series | None:
    """Return the numbers that a labelled column's file stores, or None if it has none."""
    if column.dtype != object and not isinstance(column.dtype, pd.CategoricalDtype):
        return None
    places, labels = pd.factorize(column)
    if not len(labels) or not all(isinstance(label, Label) for label in labels):
        return None
    codes = np.array([*(label.code for label in labels), np.nan])[places]
    whole = (codes % 1 == 0).all()
    return pd.Series(codes.astype(np.int64) if whole else codes, column.index, name=column.name)


def file_labels(column: pd.Series) -> list[Label]:
    """Return the categories of a labelled column, which carry their file's codes; of another, nothing."""
    if not isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.categories.dtype != object:
        return []
    return [label for label in column.dtype.categories if isinstance(label, Label)]


def as_labelled(column: pd.Series, labels: list[Label]) -> pd.Series:
    """Return new rows that give a fitted column's `labels` as plain words, or as codes, as that column."""
    if not labels or file_labels(column):
        return column
    known = [label.code for label in labels] if column.dtype.kind in "fiu" else labels
    places = pd.Index(known).get_indexer(column)
    if (places < 0).any():
        return column
    values = pd.Categorical.from_codes(places, pd.Index(labels, dtype=object))
    return pd.Series(values, column.index, name=column.name)
