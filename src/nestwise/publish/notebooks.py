"""Reading a notebook, and what its cells say."""

import json
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from nestwise.errors import DataError
from nestwise.publish.parameters import declared


def read_notebook(path: Path) -> NotebookNode:
    """Read a notebook, without the outputs and injected parameters of an earlier run."""
    try:
        notebook = nbformat.v4.upgrade(nbformat.read(path, as_version=4))
    except (ValueError, nbformat.ValidationError) as error:
        raise DataError(f"{path} is not a valid notebook: {error}") from None
    notebook.metadata.pop("papermill", None)
    notebook.cells = [cell for cell in notebook.cells if not tagged(cell, "injected-parameters")]
    for cell in code_cells(notebook):
        cell.outputs, cell.execution_count = [], None
    return notebook


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def tagged(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def prose(notebook: NotebookNode) -> str:
    """Return the Markdown cells as one text."""
    return "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def read_prose(path: Path) -> str:
    """Return the Markdown of a page or of a notebook."""
    return prose(read_notebook(path)) if path.suffix == ".ipynb" else path.read_text("utf-8")


def title(markdown: str) -> str:
    """Return the first top-level heading, or nothing."""
    for line in markdown.splitlines():
        if line.startswith("# "):
            return line.removeprefix("# ").strip()
    return ""


def describe(path: Path, remark: str = "") -> str:
    """List a notebook's title and parameters, for a terminal."""
    notebook = read_notebook(path)
    lines = [f"{path.stem}{remark}: {title(prose(notebook))}"]
    for parameter in declared(notebook).values():
        setting = f"{parameter.name}: {parameter.type_name} = {json.dumps(parameter.default)}"
        lines.append(f"    {setting:<44}  {parameter.help}".rstrip())
    return "\n".join(lines)
