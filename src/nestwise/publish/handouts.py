"""A notebook as it is handed out, to be opened in Jupyter and not in the book."""

from collections.abc import Callable
from copy import deepcopy

from nbformat import NotebookNode

from nestwise.publish.links import unlinked
from nestwise.publish.notebooks import tagged


def for_jupyter(notebook: NotebookNode, missing: Callable[[str], bool] = lambda path: True) -> NotebookNode:
    """Return a copy with ``hide-input`` code folded, and no link to a `missing` page: by default, to any."""
    copy = deepcopy(notebook)
    for cell in copy.cells:
        cell.source = unlinked(cell.source, missing)  # in code too, where computed prose has its links
        if cell.cell_type == "code" and tagged(cell, "hide-input"):
            cell.metadata.setdefault("jupyter", {})["source_hidden"] = True
        for output in cell.get("outputs", []):
            if "text/markdown" in output.get("data", {}):
                output.data["text/markdown"] = unlinked(output.data["text/markdown"], missing)
            output.get("metadata", {}).get("image/png", {}).pop("narrow", None)
    return copy
