"""The versions of a report's data: one for each imputation or plausible value."""

from itertools import cycle

import pandas as pd

from nestwise import limits
from nestwise.design.columns import find_column, has_column, is_missing
from nestwise.design.formula import Formula
from nestwise.design.matrices import variables
from nestwise.errors import DataError, UsageError, listing
from nestwise.reports.settings import Settings


def outcome_columns(formula: Formula, settings: Settings) -> list[str]:
    """Return the columns of the formula's outcome, or none if plausible values stand for it."""
    outcome, outcomes = variables(formula.response), settings.outcomes
    if outcomes and len(outcome) != 1:
        raise UsageError(f"Plausible values stand for one column, but {formula.outcome!r} is not one.")
    if outcomes and not 2 <= len(set(outcomes)) == len(outcomes):
        raise UsageError("-p outcomes takes two or more different columns, as in pv1,pv2,pv3.")
    return [] if outcomes else list(outcome)


def versions(
    table: pd.DataFrame, formula: Formula, settings: Settings
) -> tuple[list[pd.DataFrame], tuple[str, ...]]:
    """Return the table for each imputation or plausible value, and notes on how they were made."""
    outcomes = settings.outcomes
    tables, notes = _imputed(table, settings.imputation) if settings.imputation else ([table], ())
    if not outcomes:
        return tables, notes
    if len(tables) not in (1, len(outcomes)):
        raise DataError(
            f"Each plausible value is paired with one imputation, but there are {len(outcomes)} of "
            f"them and {len(tables)} imputations."
        )
    (name,) = variables(formula.response)
    target = str(find_column(table, name).name) if has_column(table, name) else name
    pairs = zip(cycle(tables), outcomes)
    made = [each.assign(**{target: find_column(each, column)}) for each, column in pairs]
    note = f"{name!r} stands for the plausible values {listing(outcomes, 10)}, each fitted in turn."
    return made, (*notes, note)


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
