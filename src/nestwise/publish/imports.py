"""A user's notebook that imports what this version of nestwise lacks: say what to write in its place."""

import ast
import pkgutil
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path

from IPython.core.inputtransformer2 import TransformerManager
from nbformat import NotebookNode

from nestwise.errors import DataError
from nestwise.publish.notebooks import code_cells, read_notebook
from nestwise.publish.sources import installed_file

_PACKAGE = Path(__file__).parents[1]


def check_imports(notebooks: Mapping[str, Path]) -> None:
    """Refuse, with every remedy at once, if these notebooks import a name of nestwise that does not exist.

    Each key is what the message calls its notebook.
    """
    problems = []
    for label, path in notebooks.items():
        remedies = list(_remedies(read_notebook(path)))
        if not remedies:
            continue
        problems.append(f"{label} imports what this version of nestwise does not have.")
        problems += [f"  {remedy}" for remedy in remedies]
        if installed_file(label):
            problems.append(
                f"  Or start again from the installed notebook: rename your copy to {path.stem}-old.ipynb, "
                f"run `nestwise take {path.stem}`, and carry your changes over."
            )
    if problems:
        raise DataError("\n".join(problems))


def exists(dotted: str) -> bool:
    """Tell whether a module, or a name in one, can be imported."""
    try:
        pkgutil.resolve_name(dotted)
    except (ImportError, AttributeError):
        return False
    return True


def _remedies(notebook: NotebookNode) -> Iterator[str]:
    for dotted, is_from_import in _imported(notebook):
        if dotted.partition(".")[0] != "nestwise" or exists(dotted):
            continue
        place = _present_place(dotted)
        if place is None:
            yield f"There is no {dotted}. If it is spelt right, the changelog says what replaces it."
        elif is_from_import:
            module, _, name = place.rpartition(".")
            yield f"In the place of {dotted}, write `from {module} import {name}`."
        else:
            yield f"In the place of {dotted}, write `{place}`."


def _imported(notebook: NotebookNode) -> Iterator[tuple[str, bool]]:
    """Yield each imported name in full, and whether it follows ``from ... import``.

    An import inside ``try`` or ``if`` may be meant to fail, so only those at the top level count.
    """
    for cell in code_cells(notebook):
        try:
            statements = ast.parse(TransformerManager().transform_cell(cell.source)).body  # allows %magics
        except SyntaxError:
            continue  # running the cell reports that
        for statement in statements:
            if isinstance(statement, ast.Import):
                for alias in statement.names:
                    yield alias.name, False
            elif isinstance(statement, ast.ImportFrom) and statement.module:
                for alias in statement.names:
                    if alias.name == "*":
                        yield statement.module, False
                    else:
                        yield f"{statement.module}.{alias.name}", True


def _present_place(dotted: str) -> str | None:
    """Find the library's module or definition with the same last name; of several, the most similar path."""
    name = dotted.rpartition(".")[2]
    definition = re.compile(rf"^(def {name}\(|class {name}\b|(\w+, )*{name}(, \w+)*(:.*)? = )", re.MULTILINE)
    places = []
    for path in sorted(_PACKAGE.rglob("*.py")):
        module = ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        if module.endswith(f".{name}"):
            places.append(module)
        if definition.search(path.read_text("utf-8")):
            places.append(f"{module}.{name}")
    nearest = get_close_matches(dotted, places, n=1, cutoff=0)
    return nearest[0] if nearest else None
