"""The text of a formula: its brackets, its names, and R's reading of it where Python's differs."""

import ast
import re
from functools import lru_cache, reduce
from types import ModuleType

from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS

from nestwise.errors import UsageError

_CLOSERS = {"(": ")", "[": "]", "{": "}", "`": "`", "'": "'", '"': '"'}
_QUOTES = "`'\""
QUOTED = "|".join(f"{quote}[^{quote}]*{quote}" for quote in _QUOTES)
_TOOLS = {name for name, tool in TRANSFORMS.items() if isinstance(tool, type | ModuleType)}
_TYPES = {"int", "float", "bool", "str"}
_NAME = re.compile(rf"{QUOTED}|(?<![\w.])(?P<dotted>[^\W\d]\w*(?:\.\w+)+)(?P<called>\s*\()?")
_OF_A_SERIES = re.compile(r"\.(?:values|cat\.codes|shape)$")
_METHOD = re.compile(r"(?:\.(?:str|values|cat\.codes))?\.\w+$")
_ALIAS = re.compile(r"_column\d+_")


def split(text: str, separators: str) -> list[str]:
    """Split at the separators that stand outside all brackets and quotes."""
    parts, start = [], 0
    awaited: list[str] = []
    for position, character in enumerate(text):
        if awaited and character == awaited[-1]:
            awaited.pop()
        elif awaited and awaited[-1] in _QUOTES:
            continue
        elif character in _CLOSERS:
            awaited.append(_CLOSERS[character])
        elif character in separators and not awaited:
            parts.append(text[start:position].strip())
            start = position + 1
    if awaited:
        raise UsageError(f"The formula lacks a closing {awaited[-1]} in {text!r}.")
    return [*parts, text[start:].strip()]


def aliased(text: str) -> tuple[str, dict[str, str]]:
    """Replace the names that Python cannot read, and return each as it was written, by its alias.

    They are those in backticks, and R's names with dots. In ``a.b.mean()`` the column is ``a.b``.
    """
    aliases: dict[str, str] = {}

    def replaced(found: re.Match[str]) -> str:
        name = found[0]
        if found["dotted"]:
            name = (_METHOD if found["called"] else _OF_A_SERIES).sub("", found["dotted"])
            if "." not in name or name.partition(".")[0] in _TOOLS:  # as in x.mean() and np.log(x)
                return found[0]
        elif not name.startswith("`"):  # text in quotes
            return found[0]
        alias = aliases.setdefault(name, f"_column{len(aliases)}_")
        return alias + found[0].removeprefix(name)

    return _NAME.sub(replaced, text), {alias: name for name, alias in aliases.items()}


def restored(text: str, written: dict[str, str]) -> str:
    """Undo `aliased`."""
    return _ALIAS.sub(lambda alias: written.get(alias[0], alias[0]), text)


def with_operators(code: str) -> str:
    """Write Python's ``and`` and ``or`` as ``&`` and ``|``, with the brackets that those need in Python.

    The words bind as R's operators do, less tightly than a comparison, but only the operators take columns.

    Examples
    --------
    >>> with_operators("I(k > 1 and female)")
    'I((k > 1) & female)'
    """
    return ast.unparse(_Operators().visit(ast.parse(code, mode="eval")))


class _Operators(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return reduce(lambda left, right: ast.BinOp(left, operator, right), node.values)


def python_tree(code: str) -> tuple[ast.expr, dict[str, str]]:
    """Return the syntax of a computed factor, and the columns that it reads by their names there."""
    text, written = aliased(re.sub(r"""\bQ\((['"])(.*?)\1\)""", r"`\2`", code))
    tree = ast.parse(text, mode="eval").body
    nodes = list(ast.walk(tree))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    names = [node.id for node in nodes if isinstance(node, ast.Name) and node not in called]
    return tree, {name: written.get(name, name).strip("`") for name in names if name not in _TOOLS | _TYPES}


def is_computed(factor: Factor) -> bool:
    """Tell whether a factor is code, such as ``log(x)``, and not the name of a column."""
    return factor.eval_method is Factor.EvalMethod.PYTHON


def quoted(name: str) -> str:
    """Write a column's name for a formula, in backticks if it needs them."""
    return name if name.isidentifier() else f"`{name}`"


def factor_text(factor: Factor) -> str:
    """Write a factor for a formula. Code that is more than one call needs formulaic's braces."""
    if not is_computed(factor):
        return quoted(factor.expr)
    return factor.expr if isinstance(python_tree(factor.expr)[0], ast.Call) else f"{{{factor.expr}}}"


def factor_columns(factor: Factor) -> tuple[str, ...]:
    """List a factor's columns; formulaic's own list misses ``poly(x, 2)``, ``a.b`` and ``scale``."""
    if is_computed(factor):
        return _columns_read(factor.expr)
    return (factor.expr,) if factor.eval_method is Factor.EvalMethod.LOOKUP else ()


@lru_cache(maxsize=1024)
def _columns_read(code: str) -> tuple[str, ...]:
    return tuple(python_tree(code)[1].values())
