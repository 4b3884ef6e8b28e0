"""Design matrices from one side of a formula, with the checks that make them safe to fit."""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS

from nestwise import limits
from nestwise.data.columns import numbers
from nestwise.data.formula import expression
from nestwise.errors import DataError, listing
from nestwise.kernels.linalg import Floats


@dataclass(frozen=True)
class Matrix:
    """A design matrix (rows, columns). `spec` codes new data alike; plain numeric terms need none."""

    values: Floats
    names: tuple[str, ...]
    spec: ModelSpec | None = None


@lru_cache(maxsize=256)
def variables(text: str) -> tuple[str, ...]:
    """Return the names of the columns that an expression reads."""
    factors = [factor for term in expression(text) for factor in term.factors]
    return tuple(dict.fromkeys(name for factor in factors for name in factor_columns(factor)))


def model_matrix(text: str, frame: pd.DataFrame) -> Matrix:
    """Code the expression `text` on complete rows. Only categories that occur get a column."""
    products = _products(text)
    used = {name: frame[name] for name in variables(text)}
    if products is not None and all(column.dtype.kind in "fiu" for column in used.values()):
        matrix = _plain_matrix(products, used, len(frame))
    else:
        matrix = _formulaic_matrix(text, used, frame.index)
    limits.within("columns in the design matrix", len(matrix.names), limits.DESIGN_COLUMNS)
    if not np.isfinite(matrix.values).all():
        bad = ~np.isfinite(matrix.values)
        column = int(bad.any(axis=0).argmax())
        raise DataError(
            f"{matrix.names[column]!r} is infinite or undefined in {bad[:, column].sum():,} rows. "
            "Correct those values, or set them to missing."
        )
    return matrix


def check_rank(matrix: Matrix) -> None:
    """Refuse a matrix with a column that the columns before it determine, whatever their scale."""
    rows, columns = matrix.values.shape
    if rows <= columns:
        raise DataError(f"{rows:,} complete rows are too few to estimate {columns} coefficients.")
    chunks = np.array_split(matrix.values, 1 + rows // 2**15)
    triangle = np.linalg.qr(np.vstack([np.linalg.qr(chunk, mode="r") for chunk in chunks]), mode="r")
    lengths = np.linalg.norm(triangle, axis=0)
    for j in np.flatnonzero(np.abs(np.diag(triangle)) <= 1e-11 * lengths)[:1]:
        shares = np.abs(np.linalg.solve(triangle[:j, :j], triangle[:j, j])) * lengths[:j]
        others = [name for name, s in zip(matrix.names, shares, strict=False) if s > 1e-6 * lengths[j]]
        cause = "does not vary" if others in ([], ["Intercept"]) else f"is determined by {listing(others)}"
        raise DataError(f"{matrix.names[j]!r} {cause}, so its effect cannot be estimated. Remove that term.")


def factor_columns(factor: Factor) -> list[str]:
    """List a factor's columns; formulaic's own list misses ``poly(x, 2)``, ``a.b`` and ``scale``."""
    if factor.eval_method.value != "python":
        return [factor.expr] if factor.eval_method.value == "lookup" else []
    quoted = {f"_quoted{i}": name for i, name in enumerate(re.findall("`([^`]*)`", factor.expr))}
    aliases = iter(quoted)
    nodes = list(ast.walk(ast.parse(re.sub("`[^`]*`", lambda _: next(aliases), factor.expr))))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    names = [node for node in nodes if isinstance(node, ast.Name) and all(node is not c.func for c in calls)]
    tools = {name for name, tool in TRANSFORMS.items() if isinstance(tool, type | ModuleType)} | {
        "int",
        "float",
    }
    in_q = [ast.literal_eval(c.args[0]) for c in calls if getattr(c.func, "id", "") == "Q"]
    return [quoted.get(node.id, node.id) for node in names if node.id not in tools] + in_q


@lru_cache(maxsize=256)
def _products(text: str) -> tuple[tuple[str, ...], ...] | None:
    """Return each term as the columns that it multiplies, or None if one needs formulaic."""
    products = []
    for term in expression(text):
        factors = [factor for factor in term.factors if factor.expr != "1"]
        if any(factor.eval_method.value != "lookup" for factor in factors):
            return None
        products.append(tuple(factor.expr for factor in factors))
    return tuple(products)


def _plain_matrix(products: tuple[tuple[str, ...], ...], used: dict[str, pd.Series], rows: int) -> Matrix:
    columns = {name: numbers(column, name) for name, column in used.items()}
    values = np.ones((rows, len(products)))
    for j, product in enumerate(products):
        for name in product:
            values[:, j] *= columns[name]
    return Matrix(values, tuple(":".join(product) or "Intercept" for product in products))


def _formulaic_matrix(text: str, used: dict[str, pd.Series], index: pd.Index) -> Matrix:
    frame = pd.DataFrame({name: _typed(column, name, text) for name, column in used.items()}, index=index)
    _check_width(text, frame)
    try:
        with np.errstate(all="ignore"):
            coded = expression(text).get_model_matrix(frame, output="numpy", na_action="ignore", context={})
        values = np.array(coded, dtype=float, order="C")
    except (FormulaicError, TypeError, ValueError) as error:
        raise DataError(f"Cannot compute {text!r}: {str(error).splitlines()[0]}") from None
    return Matrix(values, tuple(coded.model_spec.column_names), coded.model_spec)


def _typed(column: pd.Series, name: str, text: str) -> pd.Series | np.ndarray:
    """Make text a category of its observed values, unless it is numbers with a stray word."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if column.dtype.kind in "fiub":
        kind = {"b": bool, "f": float}.get(column.dtype.kind, np.int64)  # small integers would overflow
        return column.to_numpy(dtype=kind)
    if column.dtype.kind in "mM":
        raise DataError(
            f"{name!r} holds dates or times. Turn it into a number, such as days since the start."
        )
    numeric = pd.to_numeric(column.astype(object), errors="coerce").notna()
    if numeric.mean() > 0.5 and f"C({name}" not in text and f"C(`{name}" not in text:
        if numeric.all():
            return numbers(column, name)
        raise DataError(
            f"{name!r} holds mostly numbers, but also {listing(column[~numeric].unique())}. "
            f"Correct those values or set them to missing; write C({name}) if it is categorical."
        )
    return column.astype(str).astype(object).astype("category")


def _check_width(text: str, frame: pd.DataFrame) -> None:
    """Refuse a term with too many categories before its columns are built."""
    for term in expression(text):
        width = 1
        for factor in term.factors:
            for name in factor_columns(factor):
                direct = factor.expr == name and frame[name].dtype == "category"
                if direct or factor.expr.startswith((f"C({name})", f"C({name},", f"C(`{name}`")):
                    width *= max(frame[name].nunique() - 1, 1)
        remedy = f"They come from the categories of {str(term)!r}: is it an identifier?"
        limits.within("columns in the design matrix", width, limits.DESIGN_COLUMNS, remedy)
