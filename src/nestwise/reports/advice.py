"""The library's advice, which is for Python, put as the parameters of ``nestwise run``."""

import ast
import json
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nestwise.errors import DataError, FitError
from nestwise.files.reading import read_table
from nestwise.reports.options import FIRST, every_option, of_both_steps, option_names

READ_OPTIONS = [name for name in option_names(read_table) if name not in ("path", "columns")]
_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_OPTION = re.compile(rf"(?P<code>nw\.\w+\(.*\)|(?<!\w)(?:{_TEXT}))|\b(?P<name>\w+)=(?!=)")
_FORMULA = re.compile(r"(?<=\btry )(?!-p )(?:[^~.]|\.\w)+ ~ .*?\)(?=\.(?: |$))")
_VALUE_END = re.compile(r"""['"\]}]|\w\b""")
_REWORDED = {
    r",? or set data(?:\.attrs)?\[.*?(?=\.(?: |$))": "",
    r" (?:to|in|for) read_table": "",
    r"Convert it with pd\.to_numeric, or ": "Convert it with ",
    r"^('(.*?)' is text .*)as pd\.Categorical\(.*?True\)": r"""\1with -p order '{"\2": ["lowest", ...]}'""",
    r"make the column an ordered pd\.Categorical": """give their order with -p order '{"COLUMN": [...]}'""",
    r"nw\.g?lmm(?: or nw\.glmm)?(?![\w(])": "the report my-multilevel",
    r"nw\.contextual(?![\w(])": "the report my-contextual",
    r"nw\.twostep(?![\w(])": "the report my-twostep",
    r"nw\.pooled(?![\w(]| in Python)": "nw.pooled in Python",
}


def as_command(message: str, read: str = "read", step_one: bool = False) -> str:
    """Rewrite a message's advice. `read` is the parameter for the file's options.

    Examples
    --------
    >>> as_command("Try effects='marginal', or pass missing={'age': [99]} to read_table.")
    'Try -p effects marginal, or pass -p read \\'{"missing": {"age": [99]}}\\'.'
    """
    for pattern, words in _REWORDED.items():
        message = re.sub(pattern, words, message)
    known, done, at = {*every_option(), *READ_OPTIONS, "groups"}, [], 0
    while found := _OPTION.search(message, at):
        name, end = found["name"], found.end()
        if name in known:
            length, value = _literal(message[end:])
            if step_one and name in of_both_steps():
                name = FIRST + name
            done.append(message[at : found.start()] + _parameter(name, value, read))
            at = end + length
        else:
            done.append(message[at:end])
            at = end
    return _FORMULA.sub(lambda found: parameter("formula", found[0]), "".join(done) + message[at:])


def parameter(name: str, value: Any) -> str:
    """Write one parameter of a command, for a shell."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"-p {name} {shlex.quote(text)}"


@contextmanager
def advising(read: str = "read", step_one: bool = False) -> Iterator[None]:
    """Rewrite the advice of any error. It serves as a decorator too."""
    try:
        yield
    except (DataError, FitError) as error:
        raise type(error)(as_command(str(error), read, step_one)) from None


def _literal(text: str) -> tuple[int, Any]:
    """Return the length and value of the Python literal that `text` starts with; ``...`` for no value."""
    if text[:1].strip(".,"):
        for end in _VALUE_END.finditer(text.partition("\n")[0]):
            try:
                value = ast.literal_eval(text[: end.end()])
            except (SyntaxError, ValueError):
                continue
            if not re.match(r"\.\d", text[end.end() :]):
                return end.end(), ... if "..." in text[: end.end()] else value
    return 0, ...


def _parameter(name: str, value: Any, read: str) -> str:
    of_model = name not in READ_OPTIONS or (name == "missing" and isinstance(value, str))
    if value is ...:
        return f"-p {name}" if of_model else f"""-p {read} '{{"{name}": ...}}'"""
    return parameter(name, value) if of_model else parameter(read, {name: value})
