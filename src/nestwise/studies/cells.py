"""Averages and differences of simulated numbers: rows with a ``value`` and an independent ``mcse``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd


def cell(value: float, mcse: float) -> pd.DataFrame:
    """Return one number as such a row."""
    return pd.DataFrame({"value": [value], "mcse": [mcse]})


def select(summary: pd.DataFrame, measure: str, **where: Any) -> pd.DataFrame:
    """Return the rows of one measure whose columns have the values, or one of the values, in `where`."""
    rows = summary[summary["measure"] == measure]
    keep = [rows[column].isin(np.atleast_1d(wanted).tolist()) for column, wanted in where.items()]
    return rows[np.logical_and.reduce(keep)] if keep else rows


def averages(rows: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Average the rows that agree in the columns `by`; all of them, if it names none."""
    codes = rows.groupby(list(by), sort=False).ngroup().to_numpy() if by else np.zeros(len(rows), int)
    counts = np.bincount(codes)
    _, firsts = np.unique(codes, return_index=True)
    keys = rows[list(by)].iloc[firsts].reset_index(drop=True)
    return keys.assign(
        value=np.bincount(codes, rows["value"]) / counts,
        mcse=np.sqrt(np.bincount(codes, rows["mcse"] ** 2)) / counts,
    )


def contrast(
    first: pd.DataFrame, second: pd.DataFrame, by: Sequence[str], ratio: bool = False
) -> pd.DataFrame:
    """Return `first` less `second`, or their `ratio` less one, after averaging each within `by`."""
    how = {"on": list(by)} if by else {"how": "cross"}
    both = averages(first, by).merge(averages(second, by), suffixes=("", "_other"), **how)
    value, mcse, other, other_mcse = (both[c] for c in ("value", "mcse", "value_other", "mcse_other"))
    if ratio:
        error = value / other * np.hypot(mcse / value, other_mcse / other)
        return both[list(by)].assign(value=value / other - 1, mcse=error)
    return both[list(by)].assign(value=value - other, mcse=np.hypot(mcse, other_mcse))
