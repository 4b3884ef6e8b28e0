"""Recognise the notebooks that ``nestwise copy`` of 0.1.0 or 0.2.0 wrote, if nobody has changed them.

Those releases copied every notebook into an edition, whether or not its teacher meant to edit it.
``unchanged.json`` has the `content_digest` of each. Later releases copy none, so the list is complete.
"""

import hashlib
import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from nestwise.publish.notebooks import read_notebook

# What Jupyter writes into the metadata of a notebook or of a cell by itself, when it is run and saved.
_NOT_EDITS = {
    "kernelspec",
    "language_info",
    "widgets",
    "execution",
    "papermill",
    "trusted",
    "collapsed",
    "scrolled",
}


def is_unchanged_copy(path: Path) -> bool:
    digests = json.loads((files("nestwise.publish") / "unchanged.json").read_bytes())
    return path.name in digests and content_digest(read_notebook(path)) in digests[path.name]


def content_digest(notebook: NotebookNode) -> str:
    """Return a digest of all that an author wrote, which running and saving the notebook leaves the same."""
    cells = [
        (cell.cell_type, cell.source, _authored(cell.metadata)) for cell in notebook.cells if cell.source
    ]
    content = json.dumps([_authored(notebook.metadata), cells], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def _authored(metadata: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metadata.items() if key not in _NOT_EDITS and value != []}
