"""``nestwise run``: one notebook becomes an executed notebook, a page and tables."""

import os
import shlex
import shutil
import textwrap
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import nbformat

from nestwise.errors import BuildError
from nestwise.publish import standalone
from nestwise.publish.execution import Executor
from nestwise.publish.folder import OutputFolder
from nestwise.publish.imports import check_imports
from nestwise.publish.markdown import entities
from nestwise.publish.notebooks import read_notebook, tagged
from nestwise.publish.parameters import declared, parse_values
from nestwise.publish.sources import default_source, find_notebook


def run(name: str, typed: Sequence[tuple[str, str]], out: Path, executor: Executor) -> Path:
    """Run a notebook, given by name or path, in the current folder; return the page."""
    path = find_notebook(name)
    notebook = read_notebook(path)
    parameters = declared(notebook)
    values = parse_values(parameters, typed)
    if set(values) - {"reps", "seed"}:  # the page is about the user's own case
        notebook.cells = [cell for cell in notebook.cells if not tagged(cell, "example")]
    for cell in notebook.cells:
        if tagged(cell, "command"):
            cell.source = _command(Path(name).name, typed, values)
    files = _files([values.get(key, parameter.default) for key, parameter in parameters.items()])
    page, copy = f"{path.stem}.html", f"{path.stem}.ipynb"
    # Written there, the executed notebook would become an edition's own, in the place of the installed one.
    in_edition = default_source() / "notebooks" / copy
    folder = OutputFolder(out, inputs=[path, in_edition, *files.values()])
    with folder.claimed():
        folder.check([page, copy])
        finished = folder.scratch / "finished"
        scorecard = finished / "results/scorecard.csv"
        scorecard.parent.mkdir(parents=True)
        # Each study replaces its own rows of the scorecard, and the scorecard's page reads them all.
        earlier = out / "results/scorecard.csv"
        if earlier.is_file():
            shutil.copyfile(earlier, scorecard)
            os.utime(scorecard, (0, 0))  # so that its time shows whether the notebook wrote to it
        try:
            executed, _ = executor.execute(notebook, values, Path.cwd(), scorecard.parent)
        except BuildError:
            label = f"notebooks/{copy}" if path.resolve() == in_edition.resolve() else str(path)
            check_imports({label: path})  # if an import is the cause, this says what to do about it
            raise
        if scorecard.exists() and scorecard.stat().st_mtime == 0:
            scorecard.unlink()
        executed = nbformat.from_dict(_without_folders(executed, files))
        nbformat.write(executed, finished / copy)
        (finished / page).write_text(standalone.render(executed, path.parent, out), encoding="utf-8")
        folder.publish(finished, job=f"run {path.stem}", keep=("results/scorecard.csv",))
    return out / page


def _command(name: str, typed: Sequence[tuple[str, str]], values: dict[str, Any]) -> str:
    """Return, as Markdown, the command that is being run. Its files are named without their folders."""
    files = _files(list(values.values()))
    lines = [shlex.join(["nestwise", "run", name])]
    for key, text in typed:
        shown = files[text].name if text in files else text
        lines.append(shlex.join(["-p", key, shown]))
    command = " \\\n    ".join(lines)
    return "This page was made by\n\n" + textwrap.indent("\n".join(command.splitlines()), "    ")


def _files(value: Any) -> dict[str, Path]:
    """Return the texts in a JSON value that name a file, with their paths."""
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return {text: path for item in items for text, path in _files(item).items()}
    # Unlike Path's methods, these accept any text, such as a formula too long to be a file name.
    if isinstance(value, str) and os.path.isfile(os.path.expanduser(value)):  # noqa: PTH111, PTH113
        return {value: Path(value).expanduser()}
    return {}


def _without_folders(value: Any, files: dict[str, Path]) -> Any:
    """Cut the absolute paths of `files` down to their names, as text, HTML and Python spell them."""
    if isinstance(value, dict):
        return {key: _without_folders(item, files) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_folders(item, files) for item in value]
    if isinstance(value, str):
        for path in files.values():
            for full in {str(path.resolve()), str(path.absolute())}:
                for spell in (str, escape, entities, _as_literal):
                    value = value.replace(spell(full), spell(path.name))
    return value


def _as_literal(text: str) -> str:
    return text.encode("unicode_escape").decode()
