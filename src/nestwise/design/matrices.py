"""Design matrices from one side of a formula, with the checks that make them safe to fit."""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser.types import Factor, Term

from nestwise import limits
from nestwise.design.computed import Computed, prepare
from nestwise.design.factors import Categories, categories, typed, typed_like
from nestwise.design.formula import expression
from nestwise.design.products import Columns, Terms, has_margins, multiply_out, term_factors, wrapped
from nestwise.design.syntax import factor_columns
from nestwise.errors import DataError, listing
from nestwise.estimators.parameters import Product, Variable, product_label
from nestwise.numerics.arrays import Floats


@dataclass(frozen=True)
class Matrix:
    """A design matrix (rows, columns).

    Attributes
    ----------
    products : tuple of Product
        The variables that each column multiplies.
    numeric : tuple of str
        The factors that are numbers: neither categories nor true or false.
    spec, labels, computed
        For `recode`: formulaic's record, if it built the matrix, the labels of each categorical column,
        and the computed factors by name.
    """

    values: Floats
    products: tuple[Product, ...]
    spec: ModelSpec | None = None
    labels: dict[str, list] = field(default_factory=dict)
    computed: dict[str, Computed] = field(default_factory=dict)
    numeric: tuple[str, ...] = ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns' labels."""
        return tuple(map(product_label, self.products))

    def take(self, columns: Sequence[int]) -> "Matrix":
        """Return some of the columns. The result cannot code new rows."""
        return Matrix(self.values[:, list(columns)], tuple(self.products[j] for j in columns))


@lru_cache(maxsize=256)
def variables(text: str) -> tuple[str, ...]:
    """Return the names of the columns that an expression reads."""
    factors = [factor for term in expression(text) for factor in term.factors]
    return tuple(dict.fromkeys(name for factor in factors for name in factor_columns(factor)))


def model_matrix(text: str, frame: pd.DataFrame, *, as_numbers: bool = False) -> Matrix:
    """Code the expression `text` on complete rows. Only categories that occur get a column.

    True and false are two categories, as in R, but the column that sets true against false has the
    factor's own name. With `as_numbers`, as for an outcome, they are 1 and 0.
    """
    columns: Columns = {name: typed(frame[name], name, text) for name in variables(text)}
    for name in wrapped(text):
        if isinstance(column := columns[name], np.ndarray):
            columns[name] = categories(column)
    labels = {name: column.labels for name, column in columns.items() if isinstance(column, Categories)}
    computed = {code: prepare(code, _as_series(columns)) for code in _to_compute(text)}
    factors = _factors(text, columns, computed, len(frame))
    if as_numbers:
        factors = {name: v.astype(float) if _is_boolean(v) else v for name, v in factors.items()}
    counts = {name: _count_categories(value) for name, value in factors.items()}
    _check_width(term_factors(text), factors, counts)
    numeric = tuple(name for name, count in counts.items() if not count and not _is_boolean(factors[name]))
    matrix = _coded(term_factors(text), factors, len(frame), None)
    limits.within("columns in the design matrix", len(matrix.names), limits.DESIGN_COLUMNS)
    return _finite(replace(matrix, labels=labels, computed=computed, numeric=numeric))


def recode(text: str, matrix: Matrix, frame: pd.DataFrame) -> Floats:
    """Code the complete rows of new data as `matrix` was coded from the expression `text`."""
    for factor in (factor for factor in matrix.computed.values() if not factor.portable):
        raise DataError(
            f"Cannot predict from {factor.text!r}: it is computed from a whole column, and would mean "
            "something else in new rows. Make that column beforehand."
        )
    columns = {name: typed_like(frame[name], name, matrix.labels.get(name)) for name in variables(text)}
    factors = _factors(text, columns, matrix.computed, len(frame))
    for name, value in factors.items():
        if _is_plain(value):  # 0 and 1 may stand for false and true, and the other way round
            plain = name in matrix.numeric or matrix.spec is None
            if not plain and not np.isin(value, (0, 1)).all():
                raise DataError(f"{name!r} was fitted as true or false, but the new rows have other numbers.")
            factors[name] = value.astype(float if plain else bool)
    return _coded(term_factors(text), factors, len(frame), matrix.spec).values


def factor_values(text: str, matrix: Matrix, frame: pd.DataFrame) -> dict[str, Any]:
    """Return the values of the computed factors of `matrix`, on the `frame` that it was coded from."""
    columns = _as_series({name: typed(frame[name], name, text) for name in variables(text)})
    return {name: factor.values(columns) for name, factor in matrix.computed.items()}


def check_rank(matrix: Matrix) -> None:
    """Refuse a matrix with a column that the columns before it determine, whatever their scale."""
    rows, columns = matrix.values.shape
    if rows <= columns:
        raise DataError(f"{rows:,} complete rows are too few to estimate {columns} coefficients.")
    if columns == 1 and matrix.values[0, 0]:
        return
    with np.errstate(all="ignore"):
        squares = matrix.values.T @ matrix.values
        cosines = squares / np.sqrt(np.outer(squares.diagonal(), squares.diagonal()))
    if np.isfinite(cosines).all() and (np.linalg.eigvalsh(cosines) > 1e-8).all():
        return  # far from dependent, so there is no need for the slower and more exact factorisation
    chunks = np.array_split(matrix.values, 1 + rows // 2**15)
    triangle = np.asarray(
        np.linalg.qr(np.vstack([np.linalg.qr(part, mode="r") for part in chunks]), mode="r")
    )
    lengths = np.linalg.norm(triangle, axis=0)
    for j in np.flatnonzero(np.abs(np.diag(triangle)) <= 1e-11 * lengths)[:1]:
        shares = np.abs(np.linalg.solve(triangle[:j, :j], triangle[:j, j])) * lengths[:j]
        others = [name for name, s in zip(matrix.names, shares, strict=False) if s > 1e-6 * lengths[j]]
        cause = "does not vary" if others in ([], ["Intercept"]) else f"is determined by {listing(others)}"
        raise DataError(f"{matrix.names[j]!r} {cause}, so its effect cannot be estimated. Remove that term.")


@lru_cache(maxsize=256)
def _to_compute(text: str) -> tuple[str, ...]:
    plain = {f"C({name})" for name in wrapped(text)}
    codes = (f.expr for term in expression(text) for f in term.factors if f.eval_method.value == "python")
    return tuple(code for code in dict.fromkeys(codes) if code not in plain)


def _as_series(columns: Columns) -> dict[str, pd.Series]:
    return {name: _series(column) for name, column in columns.items()}


def _series(column: np.ndarray | Categories) -> pd.Series:
    if isinstance(column, Categories):
        return pd.Series(pd.Categorical.from_codes(column.codes, column.labels))
    return pd.Series(column)


def _factors(text: str, columns: Columns, computed: dict[str, Computed], rows: int) -> dict[str, Any]:
    """Return each factor as a plain array (rows,), as `Categories`, or else as its function gave it."""
    factors: dict[str, Any] = {}
    series = _as_series(columns) if computed else {}
    for name in dict.fromkeys(name for term in term_factors(text) for name in term):
        if name not in computed:
            factors[name] = columns[name if name in columns else name[2:-1]]  # x, or C(x)
            continue
        value = computed[name].values(series)
        shape = getattr(value, "shape", (rows,) if isinstance(value, dict) else ())
        if shape[:1] != (rows,):
            raise DataError(f"Cannot compute {name!r}: it must give one value for each row.")
        if (
            type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "OU"
        ):  # as np.where gives words
            value = pd.Series(value, dtype=object)
        single = len(shape) == 1 and not isinstance(value, dict) and value.dtype.kind in "fiub"
        factors[name] = np.array(value) if single and not _marked_categorical(value) else value
    return factors


def _marked_categorical(value: Any) -> bool:
    return (
        hasattr(value, "__formulaic_metadata__") and value.__formulaic_metadata__.kind.value == "categorical"
    )


def _is_plain(value: Any) -> bool:
    return type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "fiub"


def _is_boolean(value: Any) -> bool:
    return _is_plain(value) and value.dtype.kind == "b"


def _count_categories(value: Any) -> int:
    """Return how many categories a factor has, or 0 for numbers and for true or false."""
    if isinstance(value, Categories):
        return len(value.labels)
    if isinstance(value, dict) or len(value.shape) > 1:
        return 0
    return len(pd.unique(np.asarray(value))) if _marked_categorical(value) or value.dtype.kind in "OUS" else 0


def _check_width(terms: Terms, factors: dict[str, Any], counts: dict[str, int]) -> None:
    """Refuse a factor with one category, which would vanish, or too many columns, before they are built."""
    for name in (name for name, count in counts.items() if count == 1):
        name = re.sub(r"^C\(`?([\w. ]+)`?(,.*)?\)$", r"\1", name)
        raise DataError(f"{name!r} does not vary, so its effect cannot be estimated. Remove that term.")
    widths = {
        name: counts[name] - 1 if counts[name] else len(v) if isinstance(v, dict) else math.prod(v.shape[1:])
        for name, v in factors.items()
    }
    sizes = [math.prod(widths[name] for name in term) for term in terms]
    if sum(sizes) > limits.DESIGN_COLUMNS:
        widest = terms[sizes.index(max(sizes))]
        doubt = ": is it an identifier?" if any(counts[name] for name in widest) else "."
        remedy = f"Most come from {':'.join(widest)!r}{doubt}"
        limits.within("columns in the design matrix", sum(sizes), limits.DESIGN_COLUMNS, remedy)


def _coded(terms: Terms, factors: dict[str, Any], rows: int, spec: ModelSpec | None) -> Matrix:
    """Multiply the factors out: directly if that is simple, and else with formulaic."""
    booleans = [name for name, value in factors.items() if _is_boolean(value)]
    coded = [name for name, value in factors.items() if isinstance(value, Categories)]
    simple = all(name in coded or _is_plain(value) for name, value in factors.items())
    if spec is None and simple and has_margins(terms, frozenset(booleans + coded)):
        return Matrix(*multiply_out(terms, factors, rows))
    context = factors | {name: _series(factors[name]) for name in coded}
    context |= {name: _series(Categories(factors[name].astype(int), [False, True])) for name in booleans}
    one = [Factor("1", eval_method="literal")]
    lookups = [Term([Factor(name, eval_method="lookup") for name in term] or one) for term in terms]
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="error", category=DataMismatchWarning):
            built = (SimpleFormula(lookups) if spec is None else spec).get_model_matrix(
                pd.DataFrame(index=range(rows)), output="numpy", na_action="ignore", context=context
            )
        values = np.array(built, dtype=float, order="C")
    except (FormulaicError, DataMismatchWarning, TypeError, ValueError) as error:
        raise DataError(f"Cannot compute {listing(list(factors))}: {str(error).splitlines()[0]}") from None
    names = [without_true(name, booleans) for name in built.model_spec.column_names]
    return Matrix(values, tuple(_product(name, list(factors)) for name in names), built.model_spec)


def _product(name: str, factors: list[str]) -> Product:
    """Find the variables of a column of formulaic's, which gives only its name.

    A category may hold any character, so the name is cut only where one of the `factors` starts.
    """
    known = "|".join(map(re.escape, sorted(factors, key=len, reverse=True))) or "(?!)"
    found = re.finditer(rf"({known})(?:\[(T\.)?(.*?)\])?(?::(?={known})|$)", name, re.DOTALL)
    product = tuple(Variable(match[1], match[3], contrast=bool(match[2])) for match in found)
    if product_label(product) == name:
        return product
    return () if name == "Intercept" else (Variable(name),)


def without_true(name: str, booleans: list[str]) -> str:
    """Shorten ``b[T.True]`` to ``b`` in the name of a column, for each of the factors `booleans`."""
    for factor in booleans:
        name = re.sub(rf"((?:^|:){re.escape(factor)})\[T\.True\]", r"\1", name)
    return name


def _finite(matrix: Matrix) -> Matrix:
    if not np.isfinite(matrix.values).all():
        bad = ~np.isfinite(matrix.values)
        column = int(bad.any(axis=0).argmax())
        raise DataError(
            f"{matrix.names[column]!r} is infinite or undefined in {bad[:, column].sum():,} rows. "
            "Correct those values, or set them to missing."
        )
    return matrix
