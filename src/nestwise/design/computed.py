"""A formula's computed factors, such as ``log(x)``, with R's arithmetic and the same meaning in new rows.

The functions are formulaic's. Whatever a factor takes from a whole column, such as ``x.median()`` or the
knots of ``bs(x)``, is computed once, from the fitted rows, and kept.
"""

import ast
from collections.abc import Callable, Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from nestwise import limits
from nestwise.design.factors import Categories, Columns, categories, is_vector
from nestwise.design.syntax import python_tree
from nestwise.errors import DataError, listing
from nestwise.numerics.arrays import Integers

_KNOWN = " A formula knows C() for categories, I(), log, exp, sqrt, center, scale, poly, bs and np.*."
_NO_ORDER = " List the categories with .isin([...]), or make the column an ordered pd.Categorical."
_BASES = ("bs", "cc", "cr", "cs", "poly")
_STATEFUL = (*_BASES, "center", "scale", "standardize")  # they remember the fitted rows in `_state`
# Beside NumPy's ufuncs, the functions and methods whose result for a row depends on that row alone.
_ROW_BY_ROW = set(
    "C I abs add apply around asarray astype between clip column_stack contains digitize div endswith eq "  # noqa: SIM905
    "exp10 fillna ge gt interp isclose isin isna le len log lower lt map mask mul nan_to_num ne notna pow "
    "replace round select slice startswith strip sub to_numpy upper where".split()
)


@dataclass(frozen=True)
class Computed:
    """One computed factor.

    Attributes
    ----------
    text, code
        As the formula has it, and as it is evaluated.
    columns : dict
        The columns that it reads, by their names in `code`.
    ordered : set of str
        Those of them whose categories have an order.
    kept : dict
        The other values that `code` names, from the fitted rows.
    portable : bool
        False if a row's value depends on the other rows in a way that cannot be kept, as a rank does.
    labels : list or None
        Its categories in the fitted rows, if it is categorical.
    """

    text: str
    code: str
    columns: dict[str, str]
    ordered: set[str]
    kept: dict[str, Any]
    portable: bool
    labels: list | None

    def in_new_rows(self, data: Columns, rows: int) -> Any:
        """Return the factor's value in new rows, with the categories of the fitted ones."""
        if not self.portable:
            raise DataError(
                f"Cannot predict from {self.text!r}: it is computed from a whole column, and would mean "
                "something else in new rows. Make that column beforehand."
            )
        names = self.kept | _as_series(self.columns, data, self.ordered)
        value = _as_factor(self.text, _evaluate(self.text, self.code, names), rows)
        if self.labels is None:
            return value
        return value.relabelled(self.labels, self.text)


def prepare(text: str, data: Columns, rows: int, positions: Integers | None) -> tuple[Computed, Any]:
    """Return the factor `text` and its value in the fitted rows, which have `positions` in the user's data.

    The value is an array (rows,), `Categories`, or the several columns of a basis as formulaic gives them.
    """
    tree, columns = python_tree(text)
    ordered = {name for name, column in data.items() if isinstance(column, Categories) and column.ordered}
    series = _as_series(columns, data, ordered)
    fitted = _KeepFittedValues(text, series, np.arange(rows) if positions is None else positions)
    code = ast.unparse(fitted.visit(_AsInR().visit(tree)))
    value = _as_factor(text, _evaluate(text, code, fitted.kept | series), rows)
    labels = value.labels if isinstance(value, Categories) else None
    return Computed(text, code, columns, ordered, fitted.kept, fitted.portable, labels), value


def _as_series(columns: dict[str, str], data: Columns, ordered: set[str]) -> dict[str, pd.Series]:
    series = {}
    for alias, name in columns.items():
        column = data[name]
        series[alias] = (
            column.series(name in ordered) if isinstance(column, Categories) else pd.Series(column)
        )
    return series


def _evaluate(text: str, code: str, names: dict[str, Any]) -> Any:
    try:
        with np.errstate(all="ignore"):
            return eval(code, _FUNCTIONS | names)
    except DataError:
        raise
    except Exception as error:  # the user's own code
        cause = (str(error) or type(error).__name__).splitlines()[0].rstrip(".")
        hint = ""
        if isinstance(error, NameError):
            hint = _KNOWN
        elif "Unordered" in cause:
            hint = _NO_ORDER
        raise DataError(f"Cannot compute {text!r}: {cause}.{hint}") from None


def _as_factor(text: str, value: Any, rows: int) -> Any:
    """Check what a factor's code gave. Words are categories."""
    if isinstance(value, dict):
        return value
    shape = value.codes.shape if isinstance(value, Categories) else getattr(value, "shape", ())
    if shape[:1] != (rows,):
        raise DataError(f"Cannot compute {text!r}: it must give one value for each row.")
    if len(shape) > 1:
        return value
    if not isinstance(value, Categories):
        if value.dtype.kind in "fiub" and is_vector(vector := np.array(value)):
            return vector
        value = categories(value)
    if undefined := np.count_nonzero(value.codes < 0):
        raise DataError(f"{text!r} gives no category in {undefined:,} rows. Give every value a category.")
    return value


def _function_name(node: ast.Call) -> str:
    return getattr(node.func, "id", None) or getattr(node.func, "attr", "")


def _call(function: str, argument: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function), [argument], [])


class _AsInR(ast.NodeTransformer):
    """Make true and false count as 1 and 0 in arithmetic, and numbers as true or false beside & and |."""

    in_categories = False

    def visit_Call(self, node: ast.Call) -> ast.AST:
        outside = self.in_categories
        self.in_categories = outside or _function_name(node) == "C"
        self.generic_visit(node)
        self.in_categories = outside
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.BitAnd | ast.BitOr):
            convert = "_truth"
        elif isinstance(node.op, ast.Mult | ast.Pow) and not self.in_categories:
            convert = "_real"  # products of whole numbers overflow silently, but categories keep whole labels
        else:
            convert = "_number"
        node.left, node.right = _call(convert, node.left), _call(convert, node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        node.operand = _call("_truth" if isinstance(node.op, ast.Invert) else "_number", node.operand)
        return node


class _KeepFittedValues(ast.NodeTransformer):
    """Replace each part that is not computed row by row with its value in the fitted rows."""

    def __init__(self, text: str, columns: dict[str, pd.Series], positions: Integers) -> None:
        self.text, self.columns, self.positions = text, columns, positions
        self.kept: dict[str, Any] = {}
        self.portable = True

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, is_function = _function_name(node), isinstance(node.func, ast.Name)
        if is_function and name in _STATEFUL:
            self.generic_visit(node)
            node.keywords.append(ast.keyword("_state", self._keep({})))
            return node
        by_row = name in _ROW_BY_ROW or name in _CONVERSIONS or isinstance(getattr(np, name, None), np.ufunc)
        if not by_row or (is_function and name == "len"):  # x.str.len() works row by row, and len(x) does not
            return self._evaluated(node)
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        by_row = isinstance(node.value, ast.Attribute) and node.value.attr == "str"
        return self.generic_visit(node) if by_row else self._evaluated(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr == "size" or (node.attr == "cat" and not isinstance(node.value, ast.Name)):
            self.portable = False
        return self.generic_visit(node)

    def _evaluated(self, node: ast.expr) -> ast.AST:
        """Evaluate a part on the rows in the user's order, which ``x.shift()`` or ``np.cumsum(x)`` mean."""
        if not any(getattr(part, "id", None) in self.columns for part in ast.walk(node)):
            return node
        columns, order = self.columns, np.argsort(self.positions, kind="stable")
        was_sorted = bool((order[1:] < order[:-1]).any())
        if was_sorted:
            columns = {name: column.take(order) for name, column in columns.items()}
        value = _evaluate(self.text, ast.unparse(node), columns)
        if pd.api.types.is_list_like(value) and isinstance(value, Sized) and len(value) == len(order):
            self.portable = False
            if was_sorted and isinstance(value, pd.Series | pd.DataFrame):
                value = value.sort_index()
            elif was_sorted and isinstance(value, np.ndarray):
                value = value[np.argsort(order)]
        return self._keep(value)

    def _keep(self, value: Any) -> ast.Name:
        name = f"_kept{len(self.kept)}"
        self.kept[name] = value
        return ast.Name(name)


def _converted(kinds: str, dtype: type, value: Any) -> Any:
    """Convert an array or a column whose type is of one of these `kinds`, and leave all else as it is."""
    return value.astype(dtype) if hasattr(value, "dtype") and value.dtype.kind in kinds else value


def _categorical(values: Any, contrasts: Any = None, *, levels: Any = None) -> Categories:
    """``C(values)``, with any of formulaic's `contrasts`, and the `levels` in an order of one's own."""
    if not isinstance(values, np.ndarray | pd.Series) or values.ndim != 1:
        raise ValueError("C() takes one column")
    found = replace(categories(values), contrasts=contrasts)
    if levels is None:
        return found
    if outside := [label for label in found.labels if label not in list(levels)]:
        raise ValueError(f"some values are outside of the nominated levels: {listing(outside)}")
    return found.relabelled(list(levels), "")


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _limited(basis: Callable[..., Any], x: Any, *args: Any, **options: Any) -> Any:
    """Refuse a basis with too many columns before any is built."""
    for size in (*args[:3], *(options.get(name) for name in ("df", "degree", "knots"))):
        count = len(size) if isinstance(size, Sized) else int(size or 0)
        limits.within("columns in one term", count, limits.DESIGN_COLUMNS, "Ask for fewer.")
    return basis(x, *args, **options)


_CONVERSIONS = {
    "_number": partial(_converted, "b", np.int64),
    "_real": partial(_converted, "biu", float),
    "_truth": partial(_converted, "fiu", bool),
}
_FUNCTIONS = {
    **{name: tool for name, tool in TRANSFORMS.items() if name != "hashed"},  # which only formulaic can code
    **{name: partial(_limited, TRANSFORMS[name]) for name in _BASES},
    **_CONVERSIONS,
    "C": _categorical,
    "log": _log,
    "sqrt": np.sqrt,
    "exp10": partial(np.power, 10.0),  # formulaic's is x to the power of 10
}
