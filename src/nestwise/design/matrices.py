"""Design matrices from one side of a formula, with the checks that make them safe to fit.

The data's columns are typed (`factors`), the factors are computed from them (`computed`), and those are
multiplied out into the columns of the terms (`products`).
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec

from nestwise import limits
from nestwise.design.column_set import Tabular
from nestwise.design.comparisons import as_labelled, file_labels
from nestwise.design.computed import Computed, prepare
from nestwise.design.empty_cells import EmptyCells, find_empty_cells
from nestwise.design.factors import Categories, Columns, categories, is_boolean, is_vector, typed, typed_like
from nestwise.design.formula import factors_of
from nestwise.design.products import Terms, multiply_out, term_factors
from nestwise.design.rank import dependencies
from nestwise.design.syntax import factor_columns, is_computed
from nestwise.errors import DataError, listing
from nestwise.estimators.parameters import Product, product_label
from nestwise.numerics.arrays import Floats, Integers


@dataclass(frozen=True)
class Matrix:
    """A design matrix (rows, columns).

    Attributes
    ----------
    products : tuple of Product
        The variables that each column multiplies.
    numeric : tuple of str
        The factors that are numbers: neither categories nor true or false.
    empty_cells : EmptyCells or None
        The combinations of categories that no row has, if the matrix lacks columns because of them.
    spec, labels, computed, from_file
        For `recode`: formulaic's record, if it built the matrix, the labels of each categorical column,
        the computed factors by name, and each column's value labels, if its file gave it any.
    """

    values: Floats
    products: tuple[Product, ...]
    spec: ModelSpec | None = None
    labels: dict[str, list] = field(default_factory=dict)
    computed: dict[str, Computed] = field(default_factory=dict)
    numeric: tuple[str, ...] = ()
    empty_cells: EmptyCells | None = None
    from_file: dict[str, list] = field(default_factory=dict)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns' labels."""
        return tuple(map(product_label, self.products))

    def take(self, columns: Sequence[int]) -> "Matrix":
        """Return some of the columns. The result cannot code new rows."""
        return Matrix(self.values[:, list(columns)], tuple(self.products[j] for j in columns))

    def notes(self) -> tuple[str, ...]:
        """Say which columns were left out, if any."""
        return () if self.empty_cells is None else (self.empty_cells.note(),)


@lru_cache(maxsize=256)
def variables(text: str) -> tuple[str, ...]:
    """Return the names of the columns that an expression reads."""
    return tuple(dict.fromkeys(name for factor in factors_of(text) for name in factor_columns(factor)))


def model_matrix(
    text: str, frame: Tabular, *, as_numbers: bool = False, rows: Integers | None = None
) -> Matrix:
    """Code the expression `text` on complete rows. Only categories and cells that occur get a column.

    True and false are two categories, as in R, but the column that sets true against false has the
    factor's own name. With `as_numbers`, as for an outcome, they are 1 and 0. If `frame` was sorted, `rows`
    gives each row's position in the user's data, in whose order a term such as ``np.cumsum(x)`` is meant.
    """
    data = {name: frame[name] for name in variables(text)}
    from_file = {name: file_labels(column) for name, column in data.items()}
    columns: Columns = {name: typed(column, name, text) for name, column in data.items()}
    for name in _only_in_c(text):
        if isinstance(column := columns[name], np.ndarray):
            columns[name] = categories(column)
    labels = {name: column.labels for name, column in columns.items() if isinstance(column, Categories)}

    factors, computed = {}, {}
    for name, source in _sources(text).items():
        if source is None:
            computed[name], factors[name] = prepare(name, columns, len(frame), rows)
        else:
            factors[name] = columns[source]
        if as_numbers and is_boolean(factors[name]):
            factors[name] = factors[name].astype(float)
    numeric = tuple(
        name for name, v in factors.items() if not isinstance(v, Categories) and not is_boolean(v)
    )

    _check_width(term_factors(text), factors)
    values, products, spec = multiply_out(term_factors(text), factors, len(frame))
    limits.within("columns in the design matrix", len(products), limits.DESIGN_COLUMNS)
    _check_finite(values, products)
    if empty := find_empty_cells(values, products, factors):
        values = values.take(empty.space.free, axis=1)
        products = tuple(products[j] for j in empty.space.free)
    return Matrix(values, products, spec, labels, computed, numeric, empty, from_file)


def recode(text: str, matrix: Matrix, frame: pd.DataFrame) -> Floats:
    """Code the complete rows of new data as `matrix` was coded from the expression `text`.

    A row that lies in an empty cell of the fitted data is NaN throughout: no prediction is estimable there.
    """
    values, estimable = recode_all(text, matrix, frame)
    values[~estimable] = np.nan
    return values


def recode_all(text: str, matrix: Matrix, frame: pd.DataFrame) -> tuple[Floats, np.ndarray]:
    """Do the same, but give the rows of empty cells their values too, and mark the others (rows,)."""
    data = {name: as_labelled(frame[name], matrix.from_file[name]) for name in variables(text)}
    columns = {name: typed_like(column, name, matrix.labels.get(name)) for name, column in data.items()}
    factors = {}
    for name, source in _sources(text).items():
        value = matrix.computed[name].in_new_rows(columns, len(frame)) if source is None else columns[source]
        if is_vector(value):  # 0 and 1 may stand for false and true, and the other way round
            if name in matrix.numeric or matrix.spec is None:
                value = value.astype(float)
            elif np.isin(value, (0, 1)).all():
                value = value.astype(bool)
            else:
                raise DataError(f"{name!r} was fitted as true or false, but the new rows have other numbers.")
        factors[name] = value
    values = multiply_out(term_factors(text), factors, len(frame), matrix.spec)[0]
    if matrix.empty_cells is None:
        return values, np.ones(len(values), dtype=bool)
    space = matrix.empty_cells.space
    return values.take(space.free, axis=1), space.holds(values)


def check_rank(matrix: Matrix) -> None:
    """Refuse a matrix with a column that the columns before it determine, whatever their scale."""
    rows, columns = matrix.values.shape
    if rows <= columns:
        raise DataError(f"{rows:,} complete rows are too few to estimate {columns} coefficients.")
    if first := next(dependencies(matrix.values), None):
        column, multipliers = first
        others = [matrix.names[j] for j in np.flatnonzero(multipliers)]
        cause = "does not vary" if others in ([], ["Intercept"]) else f"is determined by {listing(others)}"
        raise DataError(
            f"{matrix.names[column]!r} {cause}, so its effect cannot be estimated. Remove that term."
        )


@lru_cache(maxsize=256)
def _only_in_c(text: str) -> tuple[str, ...]:
    """Return the columns that an expression uses only as ``C(column)``: they are categories throughout."""
    factors = factors_of(text)
    return tuple(
        name
        for name in variables(text)
        if all(factor.expr == f"C({name})" for factor in factors if name in factor_columns(factor))
    )


@lru_cache(maxsize=256)
def _sources(text: str) -> dict[str, str | None]:
    """Return the column that each factor stands for, as ``x`` and ``C(x)`` do, or None if it is computed."""
    in_c = {f"C({name})": name for name in _only_in_c(text)}
    return {f.expr: in_c.get(f.expr) if is_computed(f) else f.expr for f in factors_of(text)}


def _check_width(terms: Terms, factors: dict[str, Any]) -> None:
    """Refuse a factor with one category, which would vanish, or too many columns, before they are built."""
    widths = {}
    for name, value in factors.items():
        if not isinstance(value, Categories):  # a spline is a dict of columns, and a polynomial a matrix
            widths[name] = len(value) if isinstance(value, dict) else math.prod(value.shape[1:])
        elif len(value.labels) > 1:
            widths[name] = len(value.labels) - 1
        else:
            bare = re.sub(r"^C\(`?([\w. ]+)`?(,.*)?\)$", r"\1", name)
            raise DataError(f"{bare!r} does not vary, so its effect cannot be estimated. Remove that term.")
    sizes = [math.prod(widths[name] for name in term) for term in terms]
    if sum(sizes) > limits.DESIGN_COLUMNS:
        widest = terms[sizes.index(max(sizes))]
        categorical = any(isinstance(factors[name], Categories) for name in widest)
        remedy = f"Most come from {':'.join(widest)!r}" + (": is it an identifier?" if categorical else ".")
        limits.within("columns in the design matrix", sum(sizes), limits.DESIGN_COLUMNS, remedy)


def _check_finite(values: Floats, products: Sequence[Product]) -> None:
    if not np.isfinite(values).all():
        bad = ~np.isfinite(values)
        column = int(bad.any(axis=0).argmax())
        raise DataError(
            f"{product_label(products[column])!r} is infinite or undefined in {bad[:, column].sum():,} rows. "
            "Correct those values, or set them to missing."
        )
