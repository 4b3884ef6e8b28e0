"""Which units a plot of step one shows, in what order, and under what names."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from nestwise.design.columns import find_column, names_of
from nestwise.design.formula import expression, parse
from nestwise.design.macro import Subset, labels, select
from nestwise.design.syntax import factor_columns
from nestwise.errors import DataError, NestwiseWarning, UsageError, listing
from nestwise.models.first_step import FirstStep
from nestwise.plot.marks import axes
from nestwise.plot.theme import BAND, plain
from nestwise.tables.names import Names as Spelling

Names = str | Sequence[str] | None
_MOST_NAMED = 300  # rows of a chart; with more, the names would make it metres long


@dataclass(frozen=True)
class Units:
    """The units that have a value of `term`, sorted by the macro variables `by` and then by that value."""

    term: str
    column: str
    table: pd.DataFrame
    by: pd.DataFrame
    words: str  # for the term
    kind: str  # of its estimates

    @property
    def values(self) -> np.ndarray:
        return self.table[self.column].to_numpy(dtype=float)

    @property
    def names(self) -> list[str]:
        return labels(self.table.index)

    @property
    def title(self) -> str:
        """What the values are, for an axis."""
        return plain(f"{self.kind} of {self.words}" if self.column.startswith("_b_") else self.term)


def choose_units(
    first: FirstStep, what: str, by: Names, macro: pd.DataFrame | None, subset: Subset, by_value: bool = True
) -> Units:
    """Read ``"x"`` or ``"x ~ gdp + bloc"``. Units without a value are left out, with a warning."""
    if not isinstance(first, FirstStep):
        raise UsageError(f"This plot needs the result of nw.twostep, not {type(first).__name__}.")
    wanted = names_of(by)
    if "~" in str(what):
        formula = parse(what)
        factors = [factor for term in expression(formula.fixed) for factor in term.factors]
        what, wanted = (
            formula.outcome,
            [name for factor in factors for name in factor_columns(factor)] + wanted,
        )
    term, column = first.find(what)
    table, absent = first.by_unit(macro, wanted)
    keep = select(table, subset)
    if (lost := keep & (table[column].isna().to_numpy() | absent)).any():
        cause = f"an estimate of {term!r}" + (" or a row in the macro table" if absent.any() else "")
        if lost.sum() == keep.sum():
            raise DataError(f"No unit has {cause}: see the first step's problems.")
        note = f"The plot leaves out {listing(labels(table.index[lost]))}, for lack of {cause}."
        warnings.warn(note, NestwiseWarning, stacklevel=4)
    table = table[keep & ~lost]
    keys = pd.DataFrame({name: find_column(table, name).array for name in wanted}, range(len(table)))
    order = np.argsort(table[column].to_numpy(), kind="stable") if by_value else np.arange(len(table))
    keys = keys.take(order).sort_values(list(keys), kind="stable")
    words = Spelling(first.design).variable(term)
    kind = "Average marginal effect" if first.effects == "marginal" else "Coefficient"
    return Units(term, column, table.take(keys.index.to_numpy()), keys.reset_index(drop=True), words, kind)


def described(name: object, value: object) -> str:
    """Write a macro variable's value for a heading."""
    return f"{name}: {short(value)}"


def short(value: Any) -> str:
    """Write a value in few characters."""
    if pd.isna(value):
        return "missing"
    if np.asarray(value).dtype.kind == "f":
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)


def unit_rows(units: Units, ax: Axes | None, named: bool) -> tuple[Axes, np.ndarray]:
    """Prepare a chart with a row for each unit, from the bottom up, and return the rows' heights.

    Leading macro variables with few values split the rows into headed blocks. The values of the
    others follow the units' names.
    """
    count = len(units.table)
    named = named and count <= _MOST_NAMED
    few = [units.by[name].nunique(dropna=False) <= max(2, min(8, count // 3)) for name in units.by]
    split = units.by.iloc[:, : int(np.cumprod(few).sum())]
    rest = units.by.iloc[:, split.shape[1] :]
    headings = np.array(
        [", ".join(map(described, split, split.iloc[i])) for i in range(count if split.size else 0)]
    )
    block = pd.factorize(headings)[0] if split.size else np.zeros(count, int)
    pitch = float(np.clip(6 / count, 0.095, 0.3)) if named else 3.6 / count  # inches
    gap = max(0.24 / pitch, 1.0)
    heights = np.arange(count) + gap * block
    top = heights[-1] + (gap if split.size else 0) + 0.8
    ax = axes(ax, 0.8 + pitch * top)
    ax.set_ylim(-0.8, top)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    if named:
        values = [f" ({', '.join(map(short, rest.iloc[i]))})" if rest.size else "" for i in range(count)]
        names = [plain(name + value) for name, value in zip(units.names, values, strict=True)]
        ax.set_yticks(heights, names, fontsize=min(9.0, 64 * pitch))
        ax.grid(axis="y", color=BAND, linewidth=0.5)
    else:
        ax.set_yticks([])
    for j in range(block[-1] + 1 if split.size else 0):
        place = 0.005, heights[block == j][-1] + 0.5 + gap / 2
        heading = plain(headings[block == j][0])
        ax.text(
            *place, heading, transform=ax.get_yaxis_transform(), va="center", weight="bold", gid="heading"
        )
    by_what = f", by {', '.join(map(str, rest))}" if rest.size else ""
    ax.set_ylabel(plain(" / ".join(units.table.index.names) + by_what))
    return ax, heights
