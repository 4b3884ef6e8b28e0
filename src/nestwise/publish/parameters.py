"""A notebook's parameters: what its tagged cell declares, and values from the command line.

papermill's own inspection skips a line with a union type or a second ``=``, and only logs an unknown
name. So the cell is read here as Python, and every value is checked before a kernel starts.
"""

import ast
import json
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from nbformat import NotebookNode

from nestwise.errors import DataError, listing, suggestion

_TYPES = {kind.__name__: kind for kind in (int, float, str, bool, list, dict)}
_OPTIONS = "model_options"
_WORDS = {"true": True, "yes": True, "false": False, "no": False, "none": None, "null": None}
_EXPECTED = {
    int: "a whole number",
    float: "a number",
    str: "text",
    bool: "true or false",
    dict: "a JSON object",
    NoneType: "none",
}


@dataclass(frozen=True)
class Parameter:
    """One line of the cell: ``name: kind = default  # help``."""

    name: str
    kind: Any
    default: Any
    help: str

    @property
    def type_name(self) -> str:
        return self.kind.__name__ if isinstance(self.kind, type) else str(self.kind)

    def parse(self, text: str) -> Any:
        """Turn what a user typed into a value of the declared type."""
        try:
            return _parse(text, self.kind)
        except ValueError:
            raise DataError(
                f"Parameter {self.name!r} takes {_expected(self.kind)}, not {text!r}. "
                f"Its default is {json.dumps(self.default)}."
            ) from None


def declared(notebook: NotebookNode) -> dict[str, Parameter]:
    """Return the parameters of a notebook. One with no annotation has the type of its default."""
    cells = [cell.source for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    source = cells[0] if cells else ""
    found = {}
    try:
        for node in ast.parse(source).body:
            match node:
                case ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value):
                    default, kind = ast.literal_eval(value), _annotated(node.annotation)
                case ast.Assign(targets=[ast.Name(name)], value=value):
                    default, kind = ast.literal_eval(value), object
                case _:
                    continue
            if kind is object and default is not None:
                kind = type(default)
            found[name] = Parameter(name, kind, default, _comment(source, node))
    except (SyntaxError, ValueError):
        raise DataError(
            "The cell tagged 'parameters' must hold plain values, such as `reps: int = 1000`. "
            "Move any computation to a later cell."
        ) from None
    return found


def parse_values(known: dict[str, Parameter], typed: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Check pairs of name and text against the `known` parameters, and return their values.

    If the notebook has ``model_options``, any option of a model is a parameter too, and goes there.
    """
    typed, values, options = list(typed), {}, {}
    offered = [*known, *(_model_options() if _OPTIONS in known and dict(typed).keys() - known else ())]
    for name, text in typed:
        if name not in offered:
            offer = f"It has {listing(known, most=40)}." if known else "It has none."
            raise DataError(f"This notebook has no parameter {name!r}.{suggestion(name, offered)} {offer}")
        if name in values or name in options:
            raise DataError(f"Parameter {name!r} is given twice. Write a list as a,b,c.")
        if name in known:
            values[name] = known[name].parse(text)
        else:
            kind = dict if text.lstrip().startswith("{") else object  # or broken JSON would pass as text
            options[name] = Parameter(name, kind, None, "").parse(text)
    return values | {_OPTIONS: values.get(_OPTIONS, {}) | options} if options else values


def _model_options() -> list[str]:
    from nestwise.reports.options import every_option  # it loads the models, which takes a second

    return every_option()


def _comment(source: str, statement: ast.stmt) -> str:
    """Return the comment that follows a statement on its last line. `ast` counts its columns in bytes."""
    last_line = source.encode().splitlines()[(statement.end_lineno or 1) - 1]
    return last_line[statement.end_col_offset :].decode().strip(" #)")


def _annotated(node: ast.expr) -> Any:
    """Return the JSON type that an annotation names, or `object` for any other."""
    match node:
        case ast.Constant(None):
            return NoneType
        case ast.BinOp(left, ast.BitOr(), right):
            return _annotated(left) | _annotated(right)
        case ast.Subscript(ast.Name("list"), item):
            return _TYPES["list"][_annotated(item)]  # type: ignore[index]
        case ast.Subscript(ast.Name("dict"), ast.Tuple([_, item])):
            return _TYPES["dict"][str, _annotated(item)]  # type: ignore[index]
        case ast.Name(name):
            return _TYPES.get(name, object)
    return object


def _parse(text: str, kind: Any) -> Any:
    if isinstance(kind, UnionType):
        for option in sorted(get_args(kind), key=lambda option: option is str):  # text fits anything
            with suppress(ValueError):
                return _parse(text, option)
        raise ValueError(text)
    if kind is str:
        return text
    text = text.strip()
    try:
        value = _WORDS[text.lower()] if text.lower() in _WORDS else json.loads(text)
    except ValueError:
        value = kind(text) if kind in (int, float) else text
    if (get_origin(kind) or kind) is list and not isinstance(value, list):
        # A shell may have taken the quotes out of JSON, or left Python's in.
        if text.startswith("[") and text.endswith("]"):
            text = text[1:-1]
        return [_parse(part.strip(" '\""), _item(kind)) for part in text.split(",") if part.strip()]
    return _checked(value, kind)


def _checked(value: Any, kind: Any) -> Any:
    """Return a JSON value as the type `kind`, or raise ValueError if it is of another."""
    base = get_origin(kind) or kind
    if base is UnionType:
        for option in get_args(kind):
            with suppress(ValueError):
                return _checked(value, option)
    elif base is list and isinstance(value, list):
        return [_checked(item, _item(kind)) for item in value]
    elif base is dict and isinstance(value, dict):
        return {key: _checked(item, _item(kind)) for key, item in value.items()}
    elif base is float:
        if type(value) in (int, float) and math.isfinite(value):
            return float(value)
    elif base is object or type(value) is base:
        return value
    raise ValueError(value)


def _item(kind: Any) -> Any:
    """Return the type of a list's items, or of a dict's values."""
    return get_args(kind)[-1] if get_args(kind) else object


def _expected(kind: Any) -> str:
    base = get_origin(kind) or kind
    if base is UnionType:
        return " or ".join(map(_expected, get_args(kind)))
    if base is list:
        return f"a list (a,b,c or JSON) in which each item is {_expected(_item(kind))}"
    return _EXPECTED.get(base, "a JSON value")
