"""``nestwise build``: execute the notebooks, render the book, and only then replace the last one."""

import csv
import io
import shutil
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import nbformat

from nestwise.errors import BuildError, DataError, FitError, choose
from nestwise.publish.contents import Contents
from nestwise.publish.execution import Resources, execute
from nestwise.publish.folder import OutputFolder
from nestwise.publish.parameters import declared
from nestwise.publish.reuse import KeptRuns
from nestwise.publish.sources import files_under, read_notebook
from nestwise.publish.staging import Stage

SCORECARD = "scorecard"  # the notebook that reads the rows which the others wrote to scorecard.csv


def build(
    source: Path, out: Path, values: dict[str, Any], only: Collection[str], resources: Resources
) -> Path:
    """Build the book in `source` into `out`, and return the page to open.

    Each of the parameter `values` goes to the notebooks that declare it. If `only` names notebooks,
    just these and the scorecard are run; another stays in the book if its last run is still current.
    """
    contents = Contents(source)
    for name in only:
        choose("--only", name, contents.notebooks)
    if any(out.resolve().is_relative_to((source / part).resolve()) for part in ("book", "notebooks")):
        raise DataError(f"{out} is among the book's sources. Choose another --out.")
    folder = OutputFolder(out, inputs=contents.pages.values())
    with folder.claimed():
        folder.check(["html/index.html", *(f"notebooks/{name}.ipynb" for name in contents.notebooks)])
        runs = _Runs(source, contents, folder, resources)
        runs.complete(values, only)
        print("Rendering the book", file=sys.stderr, flush=True)
        finished = folder.scratch / "finished"
        absent = [name for name in contents.notebooks if name not in runs.done]
        stage = Stage(folder.scratch / "book", source, contents, absent)
        runs.deliver(stage, finished)
        opening = contents.notebooks[next(iter(only))] if only else source
        stage.render(finished / "html", opening)
        folder.publish(finished, job="build", keep=("notebooks/", "results/") if only else ())
    return out / "html/index.html"


class _Runs:
    """The notebooks of one build. Each runs with a results folder of its own."""

    def __init__(self, source: Path, contents: Contents, folder: OutputFolder, resources: Resources) -> None:
        self._paths, self._scratch, self._resources = contents.notebooks, folder.scratch, resources
        self._notebooks = {name: read_notebook(path) for name, path in self._paths.items()}
        self._declared = {name: declared(notebook) for name, notebook in self._notebooks.items()}
        self._kept = KeptRuns(folder.private / "runs", source)
        self.done: list[str] = []

    def complete(self, values: dict[str, Any], only: Collection[str]) -> None:
        """Bring the notebooks up to date, in reading order but for the scorecard."""
        order = sorted(self._notebooks, key=lambda name: name == SCORECARD)
        for position, name in enumerate(order, 1):
            given = self._scorecard() if name == SCORECARD else ""
            wanted = not only or name in only or bool(given)
            own = {key: value for key, value in values.items() if key in self._declared[name]}
            key = self._kept.key(
                name, self._notebooks[name], own if wanted else self._kept.values(name), given
            )
            label = f"[{position}/{len(order)}] {name}"
            if self._kept.has(name, key):
                print(f"{label}: unchanged", file=sys.stderr, flush=True)
            elif wanted:
                print(label, file=sys.stderr, flush=True)
                start = time.monotonic()
                self._run(name, key, own, given)
                print(f"{label}: {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
            else:
                continue
            self.done.append(name)

    def deliver(self, stage: Stage, finished: Path) -> None:
        """Put the notebooks on the stage, and them and their results into `finished`."""
        for part in ("notebooks", "results"):
            (finished / part).mkdir(parents=True)
        writers: dict[Path, str] = {}
        for name in self.done:
            executed = self._kept.executed(name, self._notebooks[name])
            nbformat.write(executed, finished / "notebooks" / f"{name}.ipynb")
            results = self._kept.results(name)
            tables = [p for p in files_under(results) if p.name != "scorecard.csv" or name == SCORECARD]
            for table in tables:
                copy = finished / "results" / table.relative_to(results)
                if copy in writers and copy.read_bytes() != table.read_bytes():
                    raise BuildError(f"{writers[copy]} and {name} write different tables as {table.name}.")
                writers[copy] = name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(table, copy)
            stage.add(name, executed, tables)
        if rows := self._scorecard():
            (finished / "results/scorecard.csv").write_bytes(rows.encode())

    def _run(self, name: str, key: str | None, values: dict[str, Any], scorecard: str) -> None:
        results = self._scratch / "results" / name
        results.mkdir(parents=True)
        if scorecard:
            (results / "scorecard.csv").write_bytes(scorecard.encode())
        try:
            executed, warnings = execute(
                self._notebooks[name],
                values,
                cwd=self._paths[name].parent,
                results=results,
                resources=self._resources,
            )
        except (BuildError, DataError, FitError) as error:
            raise type(error)(f"Notebook {name!r}: {error}") from None
        if warnings:
            raise BuildError(f"Notebook {name!r} gave a warning, which no page may do.\n{warnings[0]}")
        self._kept.keep(name, key, executed, results)

    def _scorecard(self) -> str:
        """Join the rows that the studies wrote, as CSV text; nothing if there are none."""
        parts = [self._kept.results(name) / "scorecard.csv" for name in self.done if name != SCORECARD]
        tables = [list(csv.reader(io.StringIO(p.read_text("utf-8")))) for p in parts if p.exists()]
        text = io.StringIO()
        for index, table in enumerate(tables):
            csv.writer(text, lineterminator="\n").writerows(table[1:] if index else table)
        return text.getvalue()
