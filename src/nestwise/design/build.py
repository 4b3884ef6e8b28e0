"""From a formula and a DataFrame to checked arrays, sorted by group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nestwise.design.codes import check_codes, refuse_twins
from nestwise.design.column_set import ColumnSet, Tabular, stored
from nestwise.design.columns import Dropped, column_name, complete_rows, find_column, numbers
from nestwise.design.formula import Formula, main_effects
from nestwise.design.lost import lost_groups
from nestwise.design.macro import labels as as_text
from nestwise.design.matrices import Matrix, model_matrix, variables
from nestwise.design.nesting import Grouping, Level, group_rows, nest
from nestwise.design.trials import drop_rows_without_trials
from nestwise.errors import DataError, UsageError, listing
from nestwise.inference.survey import SurveyDesign
from nestwise.numerics.arrays import Floats, Integers

if TYPE_CHECKING:
    from nestwise.design.weights import LevelWeights


@dataclass(frozen=True)
class ModelFrame:
    """The complete rows of a model's data, sorted by group.

    Attributes
    ----------
    columns : ColumnSet
        The columns in use, under the names that the call gave them.
    rows : (n,)
        Each row's position in the caller's data, whose index is `index`.
    fixed : Matrix
        The fixed part. Its rank is not checked here: see `check_rank`.
    levels : tuple of Level
        Outermost first.
    weights, level_weights
        Each row's overall sampling weight (n,), and what a multilevel model makes of those at each level.
    seen : (n, split terms + 1)
        If incomplete rows were kept, which of the split terms and the outcome each one has.
    survey : SurveyDesign or None
        How the rows were sampled, if the call said so.
    """

    formula: Formula
    columns: ColumnSet
    rows: Integers
    index: pd.Index
    fixed: Matrix
    levels: tuple[Level, ...]
    weights: Floats | None
    dropped: Dropped
    level_weights: "LevelWeights | None" = None
    seen: np.ndarray | None = None
    survey: SurveyDesign | None = None

    @property
    def frame(self) -> pd.DataFrame:
        """The `columns` as a DataFrame."""
        return self.columns.frame

    def notes(self) -> tuple[str, ...]:
        """Say which rows and which columns of the fixed part were left out, if any."""
        return self.dropped.notes() + self.fixed.notes()

    def code(self, text: str, *, as_numbers: bool = False) -> Matrix:
        """Code a further expression, such as a random term's effects, on the sorted rows."""
        return model_matrix(text, self.columns, as_numbers=as_numbers, rows=self.rows)

    def outcome(self) -> Floats:
        """Return the outcome (n,) as numbers, for a linear model."""
        text = self.formula.outcome
        if self.formula.offsets:
            offset = " + ".join(self.formula.offsets)
            raise UsageError(
                f"A linear model takes no offset. Remove it, and write the outcome as I({text} - ({offset}))."
            )
        if self.formula.counts:
            raise UsageError(f"{text!r} counts events, which needs the binomial family, as in nw.glmm.")
        y = self.outcome_values()
        if y.min() == y.max():
            raise DataError(f"The outcome {text!r} is {y[0]:g} in every row, so there is nothing to explain.")
        return y

    def outcome_values(self) -> Floats:
        """Return the outcome (n,) as numbers, whatever the model."""
        text = self.formula.outcome
        frame: Tabular = self.columns
        name = text.strip("`")
        if name in frame:
            column = frame[name]
            if column.dtype.kind not in "fiu":
                frame = pd.DataFrame({name: numbers(column.set_axis(self.index[self.rows]), name)})
            elif np.isfinite(y := np.array(stored(column), dtype=float)).all():
                return y  # the usual case, in which there is nothing to code
        matrix = model_matrix(self.formula.response, frame, as_numbers=True, rows=self.rows)
        if len(matrix.names) != 1:
            raise DataError(f"The outcome must be one numeric column, but {text!r} is not.")
        return matrix.values[:, 0]

    def only(self, used: np.ndarray) -> "ModelFrame":
        """Return the design on the sorted rows that are `used`. The columns keep their coding."""
        frame = self.columns.take(np.flatnonzero(used))
        levels = nest(frame, group_rows(frame, [list(v.keys) for v in self.levels]))[1] if self.levels else ()
        fixed = replace(self.fixed, values=self.fixed.values[used])
        weights = None if self.weights is None else self.weights[used]
        return replace(self, columns=frame, rows=self.rows[used], fixed=fixed, levels=levels, weights=weights)

    def unsort(self, values: np.ndarray, name: str | None = None) -> pd.Series:
        """Return one value for each sorted row in the order, and with the index, of the caller's data."""
        order = np.argsort(self.rows)
        return pd.Series(values[order], index=self.index[self.rows[order]], name=name)


@dataclass(frozen=True)
class CompleteRows:
    """The rows that a model can use, still in the caller's order. The fields are as in `ModelFrame`.

    `left_out` holds the other rows, if there are any, and `also` the columns that only identify rows.
    """

    formula: Formula
    columns: ColumnSet
    rows: Integers
    index: pd.Index
    weights: str | None
    dropped: Dropped
    left_out: pd.DataFrame | None
    also: Sequence[str]

    def sorted_by(
        self, groupings: Sequence[Grouping], arrange: Callable = nest
    ) -> tuple[ModelFrame, Integers]:
        """Return the design with `groupings` as its levels, outermost first, and the order of its rows.

        `arrange` is `nest`, or `cross` if an inner label is not to count within its outer group.
        """
        frame, rows, weights = self.columns, self.rows, self.weights
        order, levels = arrange(frame, groupings) if groupings else (np.arange(len(rows)), ())
        if (order[1:] < order[:-1]).any():
            frame = frame.take(order)
            rows = rows[order] if self.dropped.rows else order
        w = None if weights is None else _checked_weights(frame[weights], weights, levels)
        dropped = self.dropped
        if self.left_out is not None:
            dropped = replace(dropped, groups=lost_groups(frame.frame, self.left_out, levels, self.also))
        fixed = model_matrix(self.formula.fixed, frame, rows=rows)
        return ModelFrame(self.formula, frame, rows, self.index, fixed, levels, w, dropped), order


def _checked_weights(column: pd.Series, name: str, levels: Sequence[Level]) -> Floats:
    weights = np.array(numbers(column, name))
    bad = ~np.isfinite(weights) | (weights < 0)
    if not bad.any():
        return weights
    where = ""
    if levels:
        groups = levels[-1].labels[np.unique(levels[-1].codes[bad])]
        where = f" in {listing(as_text(groups), 5)} of {levels[-1].name!r}"
    raise DataError(
        f"Weights must be finite and not negative, but {name!r} has {listing(weights[bad], 3)}{where}."
    )


def build_design(
    formula: Formula,
    data: pd.DataFrame,
    groups: Sequence[Sequence[str]] = (),
    weights: str | None = None,
    also: Sequence[str] = (),
    group_weights: Sequence[str] = (),
    more: Sequence[str] = (),
) -> ModelFrame:
    """Check the data once, drop and count incomplete rows, sort by group and code the fixed part.

    Parameters
    ----------
    groups
        The columns of each level, outermost first: ``[["school"], ["room"]]``.
    weights, group_weights
        The columns of sampling weights, of rows and of groups. Rows of weight zero are dropped and counted.
    also, more
        Further columns to keep in `frame`, and in which a row must be complete: labels, and measurements.
    """
    keys = [name for level in groups for name in level]
    complete = usable_rows(formula, data, [*keys, *also], weights, group_weights, more)
    for name in also:
        column = complete.columns[name]
        if column.dtype.kind == "O":
            refuse_twins(column, column.unique().tolist())
    return complete.sorted_by(group_rows(complete.columns, groups))[0]


def usable_rows(
    formula: Formula,
    data: pd.DataFrame,
    also: Sequence[str],
    weights: str | None = None,
    group_weights: Sequence[str] = (),
    more: Sequence[str] = (),
) -> CompleteRows:
    """Find the columns of the formula's terms and of the other arguments, and keep the complete rows."""
    expressions = [formula.response, formula.fixed, *(term.effects for term in formula.random)]
    expressions += [f"I({offset})" for offset in formula.offsets]
    names = [name for text in expressions for name in variables(text)]
    weighting = list(group_weights) if weights is None else [weights, *group_weights]
    names += [*more, *also, *weighting]
    columns = {name: find_column(data, name) for name in dict.fromkeys(map(column_name, names))}

    def as_in_data(text: str) -> set[object]:
        return {columns[term].name if term in columns else term for term in main_effects(text)}

    if as_in_data(formula.response) & as_in_data(formula.fixed):
        raise DataError(f"{formula.outcome!r} is both the outcome and a predictor.")
    frame, rows, dropped = complete_rows(columns, *weighting)
    frame, rows, dropped = drop_rows_without_trials(formula, frame, rows, dropped, data.index)
    check_codes(columns, rows, formula, also)
    left_out = None
    if dropped.rows:
        others = np.delete(np.arange(len(data)), rows)
        left_out = pd.DataFrame({name: column.array.take(others) for name, column in columns.items()})
    return CompleteRows(formula, frame, rows, data.index, weights, dropped, left_out, also)
