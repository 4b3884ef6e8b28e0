"""Stop a fit whose columns hold values that are not what they seem: missing codes, or one label spelt twice.

``data.attrs["real"]`` lists the columns whose values are all meant as they are.
"""

import re
import unicodedata
from collections.abc import Callable, Collection
from functools import cache, lru_cache, partial

import numpy as np
import pandas as pd

from nestwise.design.formula import Formula
from nestwise.design.labels import Label, is_declared, no_answers, shown
from nestwise.design.numerals import refuse_doubtful_cells
from nestwise.design.sentinels import USUAL, sentinels
from nestwise.errors import DataError, listing
from nestwise.numerics.arrays import Floats, Integers

# The ways in which one label is typed differently: how to undo each, and the same as a method of a Series.
_RESPELLINGS: list[tuple[Callable[[str], str], str]] = [
    (partial(unicodedata.normalize, "NFKC"), ".str.normalize('NFKC')"),
    (str.casefold, ".str.casefold()"),
    (lambda label: " ".join(label.split()), ".str.split().str.join(' ')"),
    (lambda label: label.removesuffix("."), ".str.removesuffix('.')"),
]


def check_codes(
    columns: dict[str, pd.Series], rows: Integers, formula: Formula, groups: Collection[str]
) -> None:
    """Check the complete `rows` of the columns that a fit uses, of which `groups` only identify rows."""
    for name, column in columns.items():
        if column.dtype == np.object_:
            refuse_doubtful_cells(column.values[rows], name, formula, groups)
            if type(column.values[rows[0]]) in (int, float):  # as pd.NA leaves numbers
                column = pd.to_numeric(column, errors="coerce")
        dtype = column.dtype
        if dtype.kind not in "fiu":
            if name == formula.outcome.strip("`") and dtype.kind != "b":
                check_ordered(column.take(rows), name)
            continue
        values = column.values if isinstance(dtype, np.dtype) else column.to_numpy(float, na_value=np.nan)
        if len(rows) < len(values):
            values = values[rows]
        ends_in_a_code = values.min() in USUAL or values.max() in USUAL
        if (not ends_in_a_code and not {"odd_codes", "merged"} & set(column.attrs)) or is_declared(
            column, "real"
        ):
            continue
        as_categories = _only_categorical(name, formula.text)
        if as_categories or name in groups:
            _refuse_merged(column, name)
        if as_categories:
            continue
        _refuse_labelled(column, name, values, formula.text)
        if ends_in_a_code:
            draws = cache(partial(_draws, values, [columns[group] for group in groups], rows))
            found = sentinels(values, draws, identifiers=name in groups)
            _refuse_sentinels(column, name, values, _unmentioned(found, formula.text))


def check_ordered(column: pd.Series, name: str) -> None:
    """Refuse categories that are about to be ranked, if one of them is no point of the scale."""
    present = pd.factorize(column, sort=True)[1].tolist()
    refuse_twins(column, present)
    from_file = all(isinstance(label, Label) for label in present)
    odd = [label for label in present if label.odd] if from_file else no_answers(present)
    if odd and len(present) > 2 and not is_declared(column, "real"):
        raise DataError(
            f"{name!r} has {listing(odd)} beside the points of its scale, where it would be ranked as one "
            f"of them. {_remedy(column, odd)}"
        )


def refuse_twins(column: pd.Series, labels: list) -> None:
    """Refuse two distinct `labels` that differ only in case, spacing, invisible marks or a final point."""
    words = [label for label in labels if isinstance(label, str)]
    joined = "".join(words)
    plain_ids = joined.isascii() and joined.isprintable() and " " not in joined and "." not in joined
    if plain_ids and len(set(map(str.lower, words))) == len(words):
        return
    steps = _RESPELLINGS
    if marks := "".join(sorted(filter(_is_invisible, set(joined)))):
        pattern = f"[{marks}]"
        steps = [(partial(re.sub, pattern, ""), f".str.replace({pattern!r}, '', regex=True)"), *steps]
    keys, remedy = words, ""
    for respell, method in steps:
        respelt = list(map(respell, keys))
        if respelt != keys:
            keys, remedy = respelt, remedy + method
    if len(set(keys)) < len(words) and not is_declared(column, "real"):
        twins = pd.Series(words, dtype=object).groupby(keys, sort=False).agg(list)
        first = next(each for each in twins if len(each) > 1)
        raise DataError(
            f"{column.name!r} has {listing(first)}, which differ only in how they are typed and would "
            f"be counted apart. If they are the same, spell them alike: data[{column.name!r}] = "
            f"data[{column.name!r}]{remedy}. If they differ, {as_real(column)}"
        )


def _is_invisible(sign: str) -> bool:
    return unicodedata.category(sign) in ("Cf", "Cc") and not sign.isspace()


def as_real(column: pd.Series) -> str:
    """Say how to declare that the values of a column are meant as they are."""
    names = [*np.atleast_1d(column.attrs.get("real", [])).tolist(), column.name]
    return f"pass real={names!r} to read_table, or set data.attrs['real'] = {names!r}."


@lru_cache(maxsize=1024)
def _only_categorical(name: str, text: str) -> bool:
    """Tell whether a formula names a column, and only ever as ``C(name)``."""
    written = rf"(?<![\w.])`?{re.escape(name)}`?(?![\w.])"
    as_categories = len(re.findall(rf"\bC\(\s*{written}\s*[,)]", text))
    return as_categories > 0 and as_categories == len(re.findall(written, text))


def _unmentioned(codes: list[float], text: str) -> list[float]:
    """Leave out the codes that the formula deals with, as in ``I(x * (x != -99))``."""
    return [code for code in codes if not re.search(rf"[=!]=\s*{re.escape(shown(code))}(?![\d.])", text)]


def _draws(values: np.ndarray, groups: list[pd.Series], rows: Integers) -> Floats:
    """Return the values without the repeats that the design explains.

    A property of groups counts once for each group, and a schedule that the groups share, such as weeks
    0, 1, 2, 3 and 8, counts once in all. Without groups, a run of equal rows counts once.
    """
    if not groups:
        return values[np.append(True, values[1:] != values[:-1])].astype(float)
    places, distinct = pd.factorize(values)
    fewest = values
    for group in groups:
        codes, labels = pd.factorize(group.take(rows))
        cells, keys = pd.factorize(codes * len(distinct) + places)  # a cell is one value in one group
        if len(keys) == len(labels) and len(labels) < len(fewest):
            fewest = np.empty(len(labels), values.dtype)
            fewest[codes] = values
        elif _is_schedule(np.bincount(cells), np.bincount(keys % len(distinct)) / len(labels)):
            return distinct.astype(float)
    return fewest.astype(float)


def _is_schedule(cell_sizes: Integers, shares: Floats) -> bool:
    """Tell whether all cells are equally large, and each value occurs in a fair share of the groups."""
    return bool(cell_sizes.min() == cell_sizes.max() and shares.min() >= 0.25 and shares.sum() > 2)


def _refuse_sentinels(column: pd.Series, name: str, values: np.ndarray, codes: list[float]) -> None:
    if codes:
        coded = np.isin(values, codes)
        plain = _as_typed(codes)
        rows = "1 row" if coded.sum() == 1 else f"{coded.sum():,} rows"
        raise DataError(
            f"{name!r} is {listing(plain)} in {rows}, and otherwise between "
            f"{values[~coded].min():g} and {values[~coded].max():g}. That looks like a code for a missing "
            f"value. {_remedy(column, plain)}"
        )


def _refuse_labelled(column: pd.Series, name: str, values: np.ndarray, text: str) -> None:
    pairs = column.attrs.get("odd_codes", {}).get(column.name, ())
    found = {code: label for code, label in pairs if (values == code).any() and _unmentioned([code], text)}
    if found:
        named = ", ".join(f"{shown(code)} ({label!r})" for code, label in found.items())
        raise DataError(
            f"{name!r} has the labelled code {named}, which is no point of its scale but would count as a "
            f"number. {_remedy(column, _as_typed(found))}"
        )


def _as_typed(codes: Collection[float]) -> list[float]:
    return [int(code) if float(code).is_integer() else code for code in codes]


def _refuse_merged(column: pd.Series, name: str) -> None:
    if spellings := column.attrs.get("merged", {}).get(column.name):
        raise DataError(
            f"{name!r} was read as numbers, so {spellings[0]!r} and {spellings[1]!r} in the file became one "
            f"group. If they differ, pass text=[{column.name!r}] to read_table; if not, "
            f"numbers=[{column.name!r}]."
        )


def _remedy(column: pd.Series, codes: list) -> str:
    name = column.name
    return (
        f"If it means missing, pass missing={ ({name: codes})!r} to read_table, or set "
        f"data[{name!r}] = data[{name!r}].mask(data[{name!r}].isin({codes!r})). "
        f"If it is real, {as_real(column)}"
    )
