"""What a family reads its outcome from, and the checks that several families share."""

from typing import Protocol

import numpy as np
import pandas as pd

from nestwise import limits
from nestwise.errors import DataError
from nestwise.numerics.arrays import Floats

ROUNDING = 1e-8  # how far a computed count, such as share * size, may be from a whole number


class Outcome(Protocol):
    """The left side of a formula, on the rows that are fitted."""

    @property
    def text(self) -> str:
        """The outcome as the formula has it."""

    @property
    def parts(self) -> tuple[str, ...]:
        """The arguments of ``cbind``, if it is that."""

    @property
    def has_offset(self) -> bool:
        """Whether the formula has an offset."""

    def column(self) -> pd.Series:
        """Return its values with their type, which may be text or categories."""

    def numbers(self, text: str) -> Floats:
        """Return the values of a column or an expression."""

    def refuse(self, bad: np.ndarray, values: Floats, message: str, remedy: str = "") -> None:
        """If any row is `bad`, raise `message`, followed by the first such row and its value."""


def read_counts(outcome: Outcome, text: str, remedy: str, if_negative: str = "") -> Floats:
    """Return the whole numbers of the column or expression `text`. `remedy` is the advice for a fraction."""
    values = outcome.numbers(text)
    if values.min() >= 0 and values.max() <= limits.COUNT and (values == np.rint(values)).all():
        return values
    outcome.refuse(values < -ROUNDING, values, if_negative or f"A count cannot be negative, but {text!r}")
    outcome.refuse(values > limits.COUNT, values, f"Counts may reach {limits.COUNT:.0e}, but {text!r}")
    whole = np.round(values).clip(0)
    fractional = np.abs(values - whole) > ROUNDING
    outcome.refuse(fractional, values, f"A count must be a whole number, but {text!r}", remedy)
    return whole


def check_whole(y: Floats, largest: Floats | float, allowed: str) -> None:
    """Refuse outcomes to refit that are not whole numbers from 0 to `largest`, which `allowed` words."""
    valid = np.isfinite(y) & (y >= 0) & (y <= largest) & (y == y.round())
    if not valid.all():
        raise DataError(f"The outcomes to refit must be {allowed}, but one is {y[~valid][0]:g}.")


def label(value: object) -> str:
    """Write a value of an outcome as a summary shows it."""
    return f"{value:g}" if isinstance(value, float) else str(value)
