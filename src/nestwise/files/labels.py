"""Apply the value labels of Stata, SPSS and R files."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.labels import Label, odd_codes, shown, visible


def apply_labels(
    codes: pd.Series, labels: dict[Any, str], missing: Collection[object], kind: str | None
) -> tuple[pd.Series, list[tuple[float, str]]]:
    """Return a labelled variable as categories, or as numbers with the odd codes among them.

    It is categorical, in the order of its codes, when each code that occurs has a label in words.
    A scale with labels on a few points, or with its own numbers for labels, stays numeric.
    `missing` may hold codes or labels, and `kind` is ``"text"`` or ``"numbers"`` if the user has said so.
    """
    numeric = codes.dtype.kind in "fiu"
    labels = {code: visible(label).strip() for code, label in labels.items()}
    absent = ["", *missing, *(code for code, label in labels.items() if label in missing)]
    codes = codes.mask(codes.isin(absent))
    present = sorted(codes.dropna().unique())
    # Stata labels its missing values .a to .z too, and those codes are text beside numbers.
    of_same_type = {code: label for code, label in labels.items() if isinstance(code, str) != numeric}
    labels = {code: label for code, label in of_same_type.items() if label and code not in absent}
    odd = odd_codes(np.array(present, float), labels) if numeric and labels else []
    named = {code: labels.get(code, shown(code)) for code in present}
    numerals = sum(label == shown(code) for code, label in named.items())
    in_words = all(code in labels for code in present) and 2 * numerals < len(present)
    if kind == "numbers" or not (in_words or kind == "text"):
        return codes, [(code, labels[code]) for code in odd]
    uses = Counter(label.casefold() for label in named.values())
    names = [
        text if uses[text.casefold()] == 1 else f"{text} ({shown(code)})" for code, text in named.items()
    ]
    if numeric:
        names = [Label(name, float(code), code in odd) for name, code in zip(names, present, strict=True)]
    places = pd.Index(present).get_indexer(codes)
    return pd.Series(pd.Categorical.from_codes(places, pd.Index(names, dtype=object))), []
