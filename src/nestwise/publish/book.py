"""``nestwise build``: execute the notebooks, render the book, and only then replace the last one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nestwise.errors import DataError, choose
from nestwise.publish.contents import Contents
from nestwise.publish.execution import Executor
from nestwise.publish.folder import OutputFolder
from nestwise.publish.imports import check_imports
from nestwise.publish.launch import Repository
from nestwise.publish.pdf import find_browser
from nestwise.publish.runs import Runs, announce
from nestwise.publish.sources import FOLDERS, is_edition
from nestwise.publish.staging import Stage


def build(
    source: Path,
    out: Path,
    values: dict[str, Any],
    only: Sequence[str],
    executor: Executor,
    repository: Repository | None = None,
    pdf: bool = False,
) -> Path:
    """Build the book in `source` into `out`, and return the page to open.

    Each of the parameter `values` goes to the notebooks that declare it. If `only` names notebooks,
    just these and the scorecard are run; another stays in the book if its last run is still current.
    """
    contents = Contents(source)
    if pdf:
        find_browser()  # before any work
    for name in only:
        choose("--only", name, contents.notebooks)
    if any(out.resolve().is_relative_to((source / folder).resolve()) for folder in FOLDERS):
        raise DataError(f"{out} is among the book's sources. Choose another --out.")
    # An edition's file would take the place of an installed one, so even those that it lacks are inputs.
    folder = OutputFolder(out, inputs=[source / name for name in contents.pages])
    wanted = [contents.notebooks[name] for name in only or contents.notebooks]
    check_imports({page.name: page.file for page in wanted if page.own})
    with folder.claimed():
        folder.check(["html/index.html", *(f"notebooks/{name}.ipynb" for name in contents.notebooks)])
        if is_edition(source):
            _announce_origins(contents)
        runs = Runs(contents, folder, executor)
        runs.complete(values, only)
        announce("Rendering the book and its PDF" if pdf else "Rendering the book")
        finished = folder.scratch / "finished"
        absent = [name for name in contents.notebooks if name not in runs.done]
        stage = Stage(folder.scratch / "book", contents, absent, repository, pdf)
        runs.deliver(stage, finished)
        stage.render(finished / "html", opening=wanted[0] if only else None)
        folder.publish(finished, job="build", keep=("notebooks/", "results/") if only else ())
    return out / "html/index.html"


def _announce_origins(contents: Contents) -> None:
    """Say which of an edition's notebooks are its own, and which of its files the build passes over."""
    own = [name for name, page in contents.notebooks.items() if page.own]
    installed = {name: page for name, page in contents.notebooks.items() if not page.own}
    unchanged = [name for name, page in installed.items() if (contents.source / page.name).is_file()]
    announce(
        f"Your own notebooks: {', '.join(own) or 'none'}. From the installed nestwise: {len(installed)}."
    )
    if unchanged:
        announce(
            "These files in notebooks/ are unchanged copies from a release, so the installed versions are "
            f"used, and you may delete the copies: {', '.join(unchanged)}."
        )
