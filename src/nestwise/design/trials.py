"""The rows of a ``cbind`` outcome that have no trials, and so carry no information."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nestwise.design.column_set import ColumnSet, Tabular, stored
from nestwise.design.columns import Dropped, numbers
from nestwise.design.formula import Formula
from nestwise.design.matrices import model_matrix, variables
from nestwise.errors import DataError, UsageError
from nestwise.numerics.arrays import Floats, Integers

NO_TRIALS = "the number of trials is zero"


def drop_rows_without_trials(
    formula: Formula, frame: ColumnSet, rows: Integers, dropped: Dropped, index: pd.Index
) -> tuple[ColumnSet, Integers, Dropped]:
    """Take the result of `complete_rows`, and drop and count such rows too. `index` is that of the data."""
    if len(formula.counts) != 2 or not all(formula.counts):  # the family refuses a faulty cbind
        return frame, rows, dropped
    events, others = (numeric_values(frame, text, index, rows) for text in formula.counts)
    empty = (events == 0) & (others == 0)
    if not empty.any():
        return frame, rows, dropped
    if empty.all():
        raise DataError(f"No row is left to fit: {NO_TRIALS} in every complete row of {formula.outcome!r}.")
    count = int(empty.sum())
    dropped = replace(dropped, rows=dropped.rows + count, reasons=dropped.reasons | {NO_TRIALS: count})
    return frame.take(np.flatnonzero(~empty)), rows[~empty], dropped


def numeric_values(frame: Tabular, text: str, index: pd.Index, rows: Integers) -> Floats:
    """Return the values of a column or an expression of `frame`, which holds the `rows` of this `index`."""
    if (name := text.strip("`")) in frame:
        if isinstance(values := stored(frame[name]), np.ndarray):
            return values.astype(float)
        return numbers(frame[name].set_axis(index[rows]), name)
    if not variables(f"0 + I({text})"):
        raise UsageError(f"{text!r} reads no column. Make a column of it, and name that.")
    matrix = model_matrix(f"0 + I({text})", frame, as_numbers=True, rows=rows)
    if len(matrix.names) != 1:
        raise DataError(f"{text!r} must be one column of numbers.")
    return matrix.values[:, 0]
