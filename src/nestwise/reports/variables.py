"""Describe the variables of a report: ranges, means, missing values, and shares of variance by level."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.columns import find_column, is_missing
from nestwise.design.matrices import variables
from nestwise.errors import DataError, FitError, NestwiseWarning
from nestwise.models.edv_fit import EdvFit
from nestwise.models.first_step import FirstStep
from nestwise.models.lmm import lmm
from nestwise.reports.design import Analysed
from nestwise.tables.models import decimals, fixed
from nestwise.tables.names import Names, bare

MOST_CATEGORIES = 12  # that get a row each
_NUMBERS = ["Mean", "Weighted mean", "SD", "Lowest", "Highest"]


def describe(
    analysed: Analysed, first: FirstStep | None = None, second: EdvFit | None = None
) -> pd.DataFrame:
    """Return a row for each numeric variable and each category, on the rows that were analysed.

    A variable that is constant in a level's groups is described over those groups. A category's mean is its
    share. `Missing` counts in all the data. The range is rounded outwards, so that it shows no row's value.
    """
    design, data = analysed.design, analysed.inputs.data
    rows: list[dict[str, Any]] = []
    formula = design.formula
    parts = [formula.response, formula.fixed, *(term.effects for term in formula.random)]
    parts += [f"I({offset})" for offset in formula.offsets]
    items = analysed.inputs.settings.model_options.get("items", {})  # they stand for their construct
    named = (name for part in parts for name in variables(part))
    for name in dict.fromkeys(column for each in named for column in items.get(each, [each])):
        column = find_column(data, name)
        values = column.take(design.rows).reset_index(drop=True)
        depth = _own_depth(values, design)
        weights, unit, shares = design.weights, "rows", _shares(values, design, depth)
        if name == formula.outcome.strip("`"):  # one quantity has one value
            shares = analysed.nesting["ICC"].iloc[:depth].dropna().add_prefix("Share, ").to_dict()
        if depth < len(design.levels):
            level = design.levels[depth]
            first_rows = np.unique(level.codes, return_index=True)[1]
            values, unit, weights = values.take(first_rows), level.name, None
        facts = {"Unit": unit, "Missing": is_missing(column).sum()}
        rows += _rows(name, values, weights, facts | shares, _categorical(name, values, design))
    if first is not None and second is not None:
        units = first.by_unit(analysed.inputs.macro)[0]
        for name in variables(second.design.formula.fixed):
            values = second.design.frame[name]
            facts = {"Unit": design.levels[0].name, "Missing": is_missing(find_column(units, name)).sum()}
            rows += _rows(name, values, None, facts, _categorical(name, values, second.design))
    table = pd.DataFrame(rows).drop_duplicates(["Variable", "Category", "Unit"])
    order = ["Variable", "Category", "Unit", "N", "Missing", *_NUMBERS]
    return table[[name for name in dict.fromkeys([*order, *table]) if name in table]].reset_index(drop=True)


def for_reading(table: pd.DataFrame, units: Names, names: Names) -> pd.DataFrame:
    """Return the table of `describe` as text, with each row rounded to its own spread.

    `units` spells the levels, and `names` the variables, which in step two include macro variables.
    """

    def text(row: pd.Series) -> dict[str, str]:
        places = 3 if row["Category"] else decimals([row.get("SD", np.nan)], 1)
        variable = ": ".join(filter(None, [names.heading(names.variable(row["Variable"])), row["Category"]]))
        shown = {
            "Variable": variable,
            "Unit": units.units() if row["Unit"] == "rows" else units.level(row["Unit"]),
        }
        for name, value in row.iloc[3:].items():
            whole = name in ("N", "Missing") or (name in ("Lowest", "Highest") and value % 1 == 0)
            digits, level = places if name in _NUMBERS else 3, str(name).removeprefix("Share, ")
            heading = level if level == name else f"ICC, {units.level(level)}"
            shown[heading] = "" if np.isnan(value) else fixed(value, 0 if whole else digits)
        return shown

    return pd.DataFrame([text(row) for _, row in table.iterrows()])


def _categorical(name: str, values: pd.Series, design: ModelFrame) -> bool:
    coded = {bare(v.name) for product in design.fixed.products for v in product if v.column is not None}
    return values.dtype.kind not in "fiu" or name in coded


def _rows(
    name: str, values: pd.Series, weights: np.ndarray | None, facts: dict[str, Any], categorical: bool
) -> Iterator[dict[str, Any]]:
    seen = ~np.asarray(is_missing(values))
    values, first = values[seen], {"Variable": name, "Category": "", "N": seen.sum()} | facts

    def means(x: np.ndarray) -> dict[str, float]:
        if weights is None:
            return {"Mean": x.mean()}
        return {"Mean": x.mean(), "Weighted mean": np.average(x, weights=weights[seen])}

    if not categorical:
        x = values.to_numpy(float)
        spread = x.std(ddof=1)
        scale = 10.0 ** decimals([spread], 1)
        low = np.floor(np.round(x.min() * scale, 6)) / scale
        high = np.ceil(np.round(x.max() * scale, 6)) / scale
        yield first | means(x) | {"SD": spread, "Lowest": low, "Highest": high}
        return
    codes, found = pd.factorize(values, sort=True)
    if len(found) > MOST_CATEGORIES:
        yield first | {"Category": f"{len(found):,} categories"}
        return
    for k, label in enumerate(found):
        row = first if k == 0 else {"Variable": name, "Unit": facts["Unit"]}
        shown = f"{label:g}" if isinstance(label, float) else str(label)
        yield row | {"Category": shown, "N": (codes == k).sum()} | means(1.0 * (codes == k))


def _own_depth(values: pd.Series, design: ModelFrame) -> int:
    """Return the outermost level in whose groups `values` are constant; past the last, if there is none."""
    codes = pd.Series(pd.factorize(values)[0])
    constant = (codes.groupby(level.codes).nunique().max() == 1 for level in design.levels)
    return next((depth for depth, found in enumerate(constant) if found), len(design.levels))


def _shares(values: pd.Series, design: ModelFrame, depth: int) -> dict[str, float]:
    """Return the ICCs of a numeric variable at the nested levels above its own, from an empty model."""
    above = design.levels[:depth]
    if values.dtype.kind not in "fiu" or not above or any(v.scattered is not None for v in design.levels):
        return {}
    groups = {f"g{k}": level.codes for k, level in enumerate(above)}
    rows = pd.DataFrame({"y": values.astype(float), **groups})
    rows = rows.take(design.levels[depth].starts[:-1]) if depth < len(design.levels) else rows
    rows.attrs = {"real": ["y"]}  # the report's own fit has checked these values
    try:
        with warnings.catch_warnings(action="ignore", category=NestwiseWarning):
            shares = lmm(f"y ~ 1 + (1 | {'/'.join(groups)})", rows, cov_type="model").icc
    except (DataError, FitError):
        return {}
    return {f"Share, {level.name}": share for level, share in zip(above, shares, strict=True)}
