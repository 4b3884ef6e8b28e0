"""The notebooks of one build: bring each up to date, and gather what they made."""

import csv
import io
import json
import shutil
import sys
import time
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import nbformat

from nestwise.errors import BuildError, DataError, FitError
from nestwise.publish.contents import Contents
from nestwise.publish.execution import Executor
from nestwise.publish.folder import OutputFolder
from nestwise.publish.notebooks import read_notebook
from nestwise.publish.parameters import declared
from nestwise.publish.reuse import KeptRuns
from nestwise.publish.sources import files_under
from nestwise.publish.staging import Stage

SCORECARD = "scorecard"  # the notebook that reads the rows which the others wrote to scorecard.csv

# So that neither core idles at the end. The first two also compile different kernels.
LONGEST = (
    "intervals",
    "sparse",
    "contextual",
    "contextual-readings",
    "sparse-readings",
    "sparse-beyond",
    "twostep",
    "twostep-readings",
    "plan",
    "my-contextual",
    "contextual-slopes",
    "twostep-repeated",
    "contextual-beyond",
    "twostep-beyond",
    "sparse-outcomes",
)


class Runs:
    """Each notebook runs with a results folder of its own. `done` names those that are in the book."""

    def __init__(self, contents: Contents, folder: OutputFolder, executor: Executor) -> None:
        self._scratch, self._executor = folder.scratch, executor
        self._paths = {name: page.file for name, page in contents.notebooks.items()}
        self._notebooks = {name: read_notebook(path) for name, path in self._paths.items()}
        self._declared = {name: declared(notebook) for name, notebook in self._notebooks.items()}
        self._kept = KeptRuns(folder.private / "runs", contents.source)
        self._order = sorted(self._notebooks, key=lambda name: (name == SCORECARD, _place(name)))
        self.done: list[str] = []

    def complete(self, values: dict[str, Any], only: Collection[str]) -> None:
        """Bring the notebooks up to date, the longest first and the scorecard last.

        Two run at a time, since importing, compiling and drawing each keep only one core busy.
        """
        queue = [name for name in self._order if name != SCORECARD]
        wanted = set(only or self._notebooks)
        tasks = [partial(self._update, name, values, name in wanted, {}) for name in queue]
        outcomes = self._executor.in_threads(tasks, min(2, self._executor.workers))
        is_current = dict(zip(queue, outcomes, strict=True))
        self.done = [name for name in self._notebooks if is_current.get(name)]
        if SCORECARD in self._notebooks:
            given = self._for_scorecard()
            if self._update(SCORECARD, values, SCORECARD in wanted or bool(given), given):
                self.done.append(SCORECARD)

    def deliver(self, stage: Stage, finished: Path) -> None:
        """Put the notebooks on the stage, and them and their results into `finished`."""
        for part in ("notebooks", "results"):
            (finished / part).mkdir(parents=True)
        writers: dict[Path, str] = {}
        for name in self.done:
            executed = self._kept.executed(name, self._notebooks[name])
            nbformat.write(executed, finished / "notebooks" / f"{name}.ipynb")
            results = self._kept.results(name)
            tables = list(files_under(results))
            if name != SCORECARD:  # a study's rows are offered only as part of the whole scorecard
                tables = [table for table in tables if table.name != "scorecard.csv"]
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

    def _update(self, name: str, values: dict[str, Any], wanted: bool, given: dict[str, str]) -> bool:
        """Run a `wanted` notebook unless its kept run is current; tell whether it now has one.

        It finds the `given` texts in its results folder, under their names.
        """
        own = {key: value for key, value in values.items() if key in self._declared[name]}
        # A notebook that is not wanted may stay at whatever size it last had.
        required = own if wanted else self._kept.values(name)
        key = self._kept.key(name, self._notebooks[name], required, json.dumps(given))
        label = f"[{self._order.index(name) + 1}/{len(self._order)}] {name}"
        if self._kept.has(name, key):
            announce(f"{label}: unchanged")
            return True
        if wanted:
            announce(label)
            start = time.monotonic()
            self._run(name, key, own, given)
            announce(f"{label}: done in {time.monotonic() - start:.0f} s")
        return wanted

    def _run(self, name: str, key: str | None, values: dict[str, Any], given: dict[str, str]) -> None:
        results = self._scratch / "results" / name
        results.mkdir(parents=True)
        for file, text in given.items():
            (results / file).write_bytes(text.encode())
        notebook, cwd = self._notebooks[name], self._paths[name].parent
        try:
            executed, warnings = self._executor.execute(notebook, values, cwd, results)
        except (BuildError, DataError, FitError) as error:
            raise type(error)(f"Notebook {name!r}: {error}") from None
        if warnings:
            raise BuildError(f"Notebook {name!r} gave a warning, which no page may do.\n{warnings[0]}")
        self._kept.keep(name, key, executed, results)

    def _for_scorecard(self) -> dict[str, str]:
        """Return the studies' rows and the tables of their readings, by file name; nothing without rows."""
        rows = self._scorecard()
        if not rows:
            return {}
        tables = [path for name in self.done for path in self._kept.results(name).glob("*-readings.csv")]
        return {"scorecard.csv": rows} | {path.name: path.read_bytes().decode() for path in tables}

    def _scorecard(self) -> str:
        """Join the rows that the studies wrote, as CSV text; nothing if there are none."""
        parts = [self._kept.results(name) / "scorecard.csv" for name in self.done if name != SCORECARD]
        joined: list[list[str]] = []
        for part in parts:
            if part.exists():
                lines = list(csv.reader(io.StringIO(part.read_text("utf-8"))))
                joined += lines[1:] if joined else lines  # the header is written once
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(joined)
        return text.getvalue()


def _place(name: str) -> int:
    return LONGEST.index(name) if name in LONGEST else len(LONGEST)


def announce(line: str) -> None:
    """Write a line of progress, over any bar that another notebook is drawing."""
    sys.stderr.write(f"\r\x1b[K{line}\n" if sys.stderr.isatty() else f"{line}\n")
    sys.stderr.flush()
