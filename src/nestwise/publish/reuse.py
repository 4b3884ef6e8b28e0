"""Executed notebooks are kept between builds, so that an edit to the prose runs no code.

A kept run is served only if its code, its parameters, the library, the data and every installed package
are the same. Nothing tells what other files a user's own code reads, so only the shipped code is served.
"""

import hashlib
import json
import os
import re
import shutil
import sys
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from nestwise.publish.folder import digest
from nestwise.publish.notebooks import code_cells, read_notebook, tagged
from nestwise.publish.sources import files_under
from nestwise.resources import resource

_PACKAGE = Path(__file__).parents[1]
_QUOTED = re.compile(r"""["']([^"'\n]+)["']""")


def _code(notebook: NotebookNode) -> list[str]:
    return [cell.source for cell in code_cells(notebook)]


class KeptRuns:
    """One folder for each notebook, with its latest ``notebook.ipynb``, ``results`` and ``key``."""

    def __init__(self, folder: Path, source: Path) -> None:
        self._folder = folder
        self._beside = source / "notebooks"
        files = [
            *(path for path in files_under(_PACKAGE) if not path.is_relative_to(_PACKAGE / "_compendium")),
            *files_under(resource("data")),
            *(path for path in files_under(self._beside) if path.suffix != ".ipynb"),
        ]
        self._times = {path: path.stat().st_mtime_ns for path in files}
        packages = sorted(f"{package.name} {package.version}" for package in distributions())
        self._setting = [sys.version, packages, [digest(path) for path in files]]

    def key(self, name: str, notebook: NotebookNode, values: dict[str, Any], given: str) -> str | None:
        """Return what identifies a run that is `given` this scorecard, or None if nothing can."""
        shipped = resource(f"notebooks/{name}.ipynb")
        if not shipped.is_file() or _code(read_notebook(shipped)) != _code(notebook):
            return None
        # Any quoted text may name a file. Unlike Path.is_file, isfile accepts one too long to be a name.
        paths = [self._beside / text for text in _QUOTED.findall("\n".join(_code(notebook)))]
        named = [digest(path) for path in paths if os.path.isfile(path)]  # noqa: PTH113
        described = json.dumps([self._setting, _code(notebook), values, given, named], sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()

    def values(self, name: str) -> dict[str, Any]:
        """Return the parameters that the kept run had, if there is one."""
        return self._record(name).get("values", {})

    def has(self, name: str, key: str | None) -> bool:
        record = self._record(name)
        return key is not None and record.get("key") == key and record["files"] == self._digests(name)

    def keep(self, name: str, key: str | None, executed: NotebookNode, results: Path) -> None:
        """Replace the kept run, moving the folder `results` into it."""
        if any(not path.exists() or path.stat().st_mtime_ns != time for path, time in self._times.items()):
            key = None  # a file changed during the build, so the key may not describe this run
        home = self._folder / name
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(parents=True)
        results.rename(home / "results")
        nbformat.write(executed, home / "notebook.ipynb")
        record = {"key": key, "values": executed.metadata.papermill.parameters, "files": self._digests(name)}
        (home / ".draft").write_text(json.dumps(record))
        (home / ".draft").replace(home / ".record")

    def results(self, name: str) -> Path:
        return self._folder / name / "results"

    def executed(self, name: str, notebook: NotebookNode) -> NotebookNode:
        """Return today's cells of `notebook` with the kept outputs."""
        kept = nbformat.read(self._folder / name / "notebook.ipynb", as_version=4)
        ran = code_cells(kept)  # today's code cells in order, and any that papermill put after one of them
        kept.cells = []
        for cell in notebook.cells:
            while ran and tagged(ran[0], "injected-parameters"):
                kept.cells.append(ran.pop(0))
            if cell.cell_type == "code":
                ran[0].update(id=cell.id, metadata=cell.metadata)
                kept.cells.append(ran.pop(0))
            else:
                kept.cells.append(cell)
        kept.cells += ran
        return kept

    def _record(self, name: str) -> dict[str, Any]:
        try:
            return json.loads((self._folder / name / ".record").read_bytes())
        except (FileNotFoundError, ValueError):  # a damaged record only costs a run
            return {}

    def _digests(self, name: str) -> list[str]:
        return [digest(path) for path in files_under(self._folder / name)]
