"""What survey data add to a report: sampling weights, plausible values and imputations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import pandas as pd

from nestwise import limits
from nestwise.design.columns import find_column, has_column, is_missing
from nestwise.design.formula import Formula
from nestwise.design.matrices import variables
from nestwise.design.weights import WeightColumns
from nestwise.errors import DataError, UsageError, listing


@dataclass(frozen=True)
class Survey:
    """The columns that a report's parameters of the same names give. Any of them may be empty."""

    weights: str = ""
    group_weights: Mapping[str, str | float] = field(default_factory=dict)
    outcomes: Sequence[str] = ()
    imputation: str = ""

    @property
    def weighting(self) -> dict[str, Any]:
        """The weights as options of a multilevel model: none, if there are none."""
        given = {"weights": self.weights, "group_weights": self.group_weights}
        return {name: value for name, value in given.items() if value}

    @property
    def group_columns(self) -> list[str]:
        """The columns of the groups' weights. A level that is given a number has none."""
        return WeightColumns(groups=self.group_weights).group_columns

    def columns(self, formula: Formula) -> list[str]:
        """Return the columns to read for the outcome and for all of the above."""
        outcome = variables(formula.response)
        if self.outcomes and len(outcome) != 1:
            raise UsageError(f"Plausible values stand for one column, but {formula.outcome!r} is not one.")
        if self.outcomes and not 2 <= len(set(self.outcomes)) == len(self.outcomes):
            raise UsageError("-p outcomes takes two or more different columns, as in pv1,pv2,pv3.")
        others = [self.weights, *self.group_columns, self.imputation]
        return [*(self.outcomes or outcome), *filter(None, others)]

    def versions(self, table: pd.DataFrame, formula: Formula) -> tuple[list[pd.DataFrame], tuple[str, ...]]:
        """Return the table for each imputation or plausible value, and notes on how they were made."""
        tables, notes = _imputed(table, self.imputation) if self.imputation else ([table], ())
        if not self.outcomes:
            return tables, notes
        if len(tables) not in (1, len(self.outcomes)):
            raise DataError(
                f"Each plausible value is paired with one imputation, but there are {len(self.outcomes)} of "
                f"them and {len(tables)} imputations."
            )
        (name,) = variables(formula.response)
        target = str(find_column(table, name).name) if has_column(table, name) else name
        pairs = zip(cycle(tables), self.outcomes)
        versions = [each.assign(**{target: find_column(each, column)}) for each, column in pairs]
        note = f"{name!r} stands for the plausible values {listing(self.outcomes, 10)}, each fitted in turn."
        return versions, (*notes, note)


def _imputed(table: pd.DataFrame, name: str) -> tuple[list[pd.DataFrame], tuple[str, ...]]:
    numbers = find_column(table, name)
    if absent := is_missing(numbers).sum():
        raise DataError(f"{name!r} numbers the imputations, but is missing in {absent:,} rows.")
    limits.within("imputations", numbers.nunique(), limits.IMPUTATIONS, f"Does {name!r} number them?")
    sizes = numbers.value_counts(sort=False).loc[lambda counts: counts > 0]
    original = [key for key in sizes.index if str(key).casefold() in ("0", "0.0", "original data")]
    kept = sizes.drop(original)
    if len(kept) < 2 or sizes.nunique() > 1:
        raise DataError(
            f"{name!r} must number two or more complete copies of the data, but its values "
            f"{listing(list(sizes.index), 6)} have {listing(list(sizes), 6)} rows. "
            "In Stata, use mi convert flong."
        )
    notes = [f"{name!r} numbers {len(kept)} imputations, each fitted in turn. Counts are those of one."]
    if original:
        notes.append("Imputation 0 is left out: Stata, SPSS and mice keep the incomplete data there.")
    return [table[numbers == key].reset_index(drop=True) for key in kept.index], tuple(notes)
