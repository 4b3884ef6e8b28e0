"""``nestwise build``: execute the notebooks, render the book, and only then replace the last one."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from nestwise.errors import DataError, choose
from nestwise.publish.contents import Contents
from nestwise.publish.execution import Executor
from nestwise.publish.folder import OutputFolder
from nestwise.publish.runs import Runs, announce
from nestwise.publish.staging import Stage


def build(source: Path, out: Path, values: dict[str, Any], only: Collection[str], executor: Executor) -> Path:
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
        runs = Runs(source, contents, folder, executor)
        runs.complete(values, only)
        announce("Rendering the book")
        finished = folder.scratch / "finished"
        absent = [name for name in contents.notebooks if name not in runs.done]
        stage = Stage(folder.scratch / "book", source, contents, absent)
        runs.deliver(stage, finished)
        opening = contents.notebooks[next(iter(only))] if only else source
        stage.render(finished / "html", opening)
        folder.publish(finished, job="build", keep=("notebooks/", "results/") if only else ())
    return out / "html/index.html"
