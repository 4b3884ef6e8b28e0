"""Value labels: what a table remembers of its file, and which labelled codes are no part of a scale."""

import re
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

# Zero-width spaces, direction marks and soft hyphens. Joiners shape Persian words and emoji, so they count
# only at either end.
_JOINERS = "\u200c\u200d"
INVISIBLE = f"[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]|^[{_JOINERS}]+|[{_JOINERS}]+$"

_NO_ANSWER = re.compile(
    r"refus|do(n.?t|es ?n.?t| not|es not) (know|apply)|can.?t (say|choose)|missing|no (answer|response)"
    r"|not (appl|asked|answered|stated|ascertained)|inappl|prefer not|^(iap|dk|na|n/a|nap|proxy|k\.? ?a\.?)$"
    r"|keine (angabe|antwort)|wei(ß|ss) nicht|verweigert|ne sait pas|sans réponse|no (sabe|contesta)"
    r"|weet niet",
    re.IGNORECASE,
)
_ZERO = re.compile(r"\b(none|never|zero|no|not|nothing|keine?|nie|aucune?|jamais|nunca)\b", re.IGNORECASE)
_OPEN_END = re.compile(r"\b(more|less|over|under|older|above|below|top.?cod\w+|mehr|plus)\b", re.IGNORECASE)
_SURVEY_CODE = re.compile(r"9+[6-9]|([678])\1+")


class Label(str):
    """A category's name. It carries the `code` that its file stores, and whether that code is `odd`.

    So the code stays with the category when a column is renamed, merged or reduced to one row a group.
    """

    code: float
    odd: bool

    def __new__(cls, text: str, code: float = np.nan, odd: bool = False) -> Self:
        label = super().__new__(cls, text)
        label.code, label.odd = code, odd
        return label


class FileRecord(dict[str, Any]):
    """Facts about columns, for ``DataFrame.attrs``. pandas would copy a plain dict at every step."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def is_declared(column: pd.Series, option: str) -> bool:
    """Tell whether the user has named the column as ``"real"`` or as ``"text"``, in its table's ``attrs``."""
    if option not in column.attrs:
        return False
    declared = column.attrs[option]
    names = [declared] if isinstance(declared, str) else declared
    return any(str(name).casefold() == str(column.name).casefold() for name in names)


def visible(text: str) -> str:
    """Return `text` without the marks that no screen shows."""
    return text if text.isascii() else re.sub(INVISIBLE, "", text)


def odd_codes(values: np.ndarray, labels: Mapping[Any, str]) -> list[float]:
    """Return the labelled codes among the distinct `values` that stand outside the scale of the others.

    Such a code lies at an end. It is apart from the others, or its label says that there is no answer.

    Examples
    --------
    >>> odd_codes(np.array([1, 2, 3, 4, 5, 8]), {1: "never", 5: "always", 8: "proxy"})
    [8.0]
    """
    scale = np.union1d(values, list(labels)).astype(float)  # a point that nobody chose leaves no gap
    while True:
        if count := _odd_at_top(scale, labels, 1):
            scale = scale[:-count]
        elif count := _odd_at_top(-scale[::-1], labels, -1):
            scale = scale[count:]
        else:
            break
    return [float(code) for code in sorted(labels) if code in values and code not in scale]


def says_no_answer(name: object) -> bool:
    """Tell whether a label says that there is no answer, as "refused" does."""
    return isinstance(name, str) and _NO_ANSWER.search(name.strip()) is not None


def no_answers(names: list[Any]) -> list[str]:
    """Return the categories at either end whose names say that there is no answer."""
    said = [says_no_answer(name) for name in names]
    return [name for i, name in enumerate(names) if all(said[: i + 1]) or all(said[i:])]


def shown(value: Any) -> str:
    """Write a code as its file shows it, with no decimal point if it is whole."""
    return str(value).removesuffix(".0")


def _odd_at_top(scale: np.ndarray, labels: Mapping[Any, str], sign: int) -> int:
    """Count the odd codes at the top of an ascending `scale`, whose values are `sign` times the codes."""
    for count in range(1, len(scale)):
        code, rest = sign * scale[-count], scale[:-count]
        label = labels.get(code, "").strip()
        if says_no_answer(label) and (count == 1 or count < len(rest)):
            return count
        if not label or _names_a_value(label, code) or len(rest) < 2:
            break
        if _lies_apart(code, rest, labels, sign):
            return count
    return 0


def _names_a_value(label: str, code: float) -> bool:
    """Tell whether a label shows its code to be a quantity, as "89 or older" does, or "none" for 0."""
    numbers = re.findall(r"-?\d+", re.sub(r"(?<=\d)[,. ](?=\d{3})", "", label))
    repeats_the_code = shown(code) in numbers and not label[-1].isalpha()
    return bool(_OPEN_END.search(label) or repeats_the_code or (code == 0 and _ZERO.search(label)))


def _lies_apart(code: float, rest: np.ndarray, labels: Mapping[Any, str], sign: int) -> bool:
    """Tell whether a labelled `code` is too far from the `rest` of a scale, given as in `_odd_at_top`."""
    gap, steps = sign * code - rest[-1], np.diff(rest)
    only_negative = code < 0 <= -rest[-1]
    looks_like_a_code = only_negative or bool(_SURVEY_CODE.fullmatch(shown(abs(code))))
    if all(sign * value in labels for value in rest):  # uneven codes, as 1, 12, 52, 365, are meant so
        even = steps.min() == steps.max() and (len(steps) > 1 or steps[0] == 1)
        return bool(gap > steps.max() and (looks_like_a_code or even))
    follows_a_label = sign * rest[-1] in labels
    if looks_like_a_code:
        return bool(gap > np.median(steps) or not follows_a_label)
    return bool(gap > steps.max() * (1 if follows_a_label or code == 9 else 2))
