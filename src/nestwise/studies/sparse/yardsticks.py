"""Readings that need no new fit: the same results, with a bias measured against something else."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from nestwise.studies.sparse.findings import VARIANCES, select
from nestwise.studies.sparse.population import Population
from nestwise.studies.sparse.theory import pooled_limits

_CELL = ["outcome", "design", "group_size", "method", "term"]


def two_level_spread(table: pd.DataFrame) -> pd.DataFrame:
    """Divide a pooled standard error by the standard deviation of the two-level estimates."""
    own = select(table, "mean_se", method="pooled")
    return _against(table, "se_bias", own, "empirical_se", method="multilevel")


def two_level_estimates(table: pd.DataFrame) -> pd.DataFrame:
    """Divide a pooled coefficient by the two-level one."""
    own = select(table, "mean", method="pooled")
    return _against(table, "relative_bias", own, "mean", method="multilevel")


def spread_at_five(table: pd.DataFrame) -> pd.DataFrame:
    """Divide a variance's standard error in groups of two by its standard deviation in groups of five."""
    own = select(table, "mean_se", term=VARIANCES, group_size=2)
    return _against(table, "se_bias", own, "empirical_se", group_size=5)


def algebra(population: Population, table: pd.DataFrame) -> pd.DataFrame:
    """Give the pooled fits their large-sample biases. The paper's errors stay, and ours are zero.

    Their other measures stay those of `table`.
    """
    rows = []
    for case in table.loc[table["method"] == "pooled", _CELL[:3]].drop_duplicates().to_dict("records"):
        limits = pooled_limits(population, case)
        for measure, term in itertools.product(limits.columns, limits.index):
            rows.append((*case.values(), "pooled", term, measure, limits.loc[term, measure]))
    exact = pd.DataFrame(rows, columns=[*_CELL, "measure", "value"])
    return _replaced(table, exact.merge(table.drop(columns="value")).assign(mcse=0.0))


def _against(table: pd.DataFrame, bias: str, own: pd.DataFrame, measure: str, **other: Any) -> pd.DataFrame:
    """Replace the measure `bias` by the rows `own` over the `measure` of the `other` cells, less one.

    The errors are those of separate runs, which overstates them where both fits see the same samples.
    """
    base = own[_CELL].assign(measure=measure, **other).merge(table, how="left").set_index(own.index)
    ratio = own["value"] / base["value"]
    errors = {
        name: ratio.abs() * np.hypot(own[name] / own["value"], base[name] / base["value"])
        for name in ("mcse", "paper_mcse")
    }
    return _replaced(table, own.assign(measure=bias, value=ratio - 1, **errors))


def _replaced(table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the table's order, which some claims rely on."""
    keys = [*_CELL, "measure"]
    both = pd.concat([table, rows]).drop_duplicates(keys, keep="last")
    return table[keys].merge(both)
