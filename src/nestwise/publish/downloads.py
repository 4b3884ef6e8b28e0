"""The files that the book offers to save."""

import json
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from nestwise.publish.exercises import for_students
from nestwise.publish.handouts import for_jupyter
from nestwise.publish.launch import Repository
from nestwise.publish.notebooks import tagged
from nestwise.publish.sources import files_under

_SHOWN_AS_TEXT = (".ipynb", ".md", ".tex")  # as in templates/site.js


def write_notebooks(
    folder: Path, name: str, executed: NotebookNode, source: NotebookNode, repository: Repository | None
) -> dict[str, Path]:
    """Write a notebook with its outputs, and its student version if it has one; return them by label.

    If the book has a `repository`, each opens with a cell that installs the library.
    """
    if repository:
        executed, source = repository.with_installer(executed), repository.with_installer(source)
    versions = {"Download the notebook": (f"{name}.ipynb", executed)}
    if any(tagged(cell, "solution") for cell in source.cells):
        versions = {
            "Download the notebook, with solutions": (f"{name}-with-solutions.ipynb", executed),
            "Student version": (f"student/{name}.ipynb", for_students(source)),
        }
    for file, notebook in versions.values():
        nbformat.write(for_jupyter(notebook), folder / file)
    return {label: folder / file for label, (file, _) in versions.items()}


def write_scripts(folder: Path) -> None:
    """Write each text file of `folder` as a script that saves it, for a book that is opened from disk."""
    for path in files_under(folder):
        if path.suffix in _SHOWN_AS_TEXT:
            script = folder.with_name("from-disk") / f"{path.relative_to(folder)}.js"
            script.parent.mkdir(parents=True, exist_ok=True)
            script.write_text(f"nestwiseSave(...{json.dumps([path.name, path.read_text('utf-8')])});\n")
