"""The ``nestwise`` command. Each subcommand imports what it needs, so that ``--help`` is quick."""

import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nestwise.errors import BuildError, DataError, FitError


class _Commands(click.Group):
    """Report what a user can put right as a message with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has gone
        except (DataError, FitError, BuildError, OSError) as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt as what_is_kept:
            click.echo(f"\nStopped. {what_is_kept}".rstrip(), err=True)
            ctx.exit(130)


_workers_option = click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="Cores to use.  [default: all cores]"
)


def _work_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say where the work is done and kept."""
    options = [
        click.option(
            "--out",
            type=click.Path(path_type=Path),
            default="_build",
            show_default=True,
            metavar="DIR",
            help="Folder to write to.",
        ),
        _workers_option,
        click.option("--scheduler", metavar="ADDRESS", help="Simulate on this Dask scheduler."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nestwise")
def main() -> None:
    """Rerun three studies of multilevel data, and apply their methods to your own."""


@main.command()
@_work_options
@click.option(
    "--reps", type=click.IntRange(2), metavar="N", help="Replications per condition.  [default: the papers']"
)
@click.option("--seed", type=click.IntRange(0), metavar="S", help="Seed of every simulation.")
@click.option("--only", multiple=True, metavar="NOTEBOOK", help="Run only this notebook. May be repeated.")
@click.option(
    "--source",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Build the edition that `nestwise copy` started there.  [default: the current folder if it is one]",
)
@click.option("--pdf", is_flag=True, help="Also print the whole book as one PDF. Needs chromium.")
@click.option(
    "--repository", metavar="URL", help="The book's repository on GitHub. Adds buttons for Binder and Colab."
)
@click.option("--site", metavar="URL", help="Where the book is served.  [default: that repository's Pages]")
def build(
    out: Path,
    workers: int | None,
    scheduler: str | None,
    reps: int | None,
    seed: int | None,
    only: tuple[str, ...],
    source: Path | None,
    pdf: bool,
    repository: str | None,
    site: str | None,
) -> None:
    """Run the notebooks and render the book."""
    from nestwise.publish import book
    from nestwise.publish.execution import Executor
    from nestwise.publish.launch import Repository
    from nestwise.publish.pdf import PDF_FILE
    from nestwise.publish.sources import default_source

    if site and not repository:
        raise click.UsageError("--site needs --repository: only the notebooks for Binder and Colab use it.")
    home = Repository.at(repository, site) if repository else None
    values = {name: value for name, value in {"reps": reps, "seed": seed}.items() if value is not None}
    executor = Executor(out / "store", workers, scheduler)
    try:
        page = book.build(source or default_source(), out, values, only, executor, home, pdf)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Finished work is kept: the same command goes on from here.") from None
    if pdf:
        click.echo(f"The PDF is {page.resolve().with_name('downloads') / PDF_FILE}")
    click.echo(f"The book is ready. Open {page.resolve()}")


@main.command()
@click.argument("notebook")
@click.option(
    "-p", "--parameter", "typed", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a parameter."
)
@_work_options
def run(
    notebook: str, typed: tuple[tuple[str, str], ...], out: Path, workers: int | None, scheduler: str | None
) -> None:
    """Run one notebook into a page and CSV tables.

    NOTEBOOK is a name from `nestwise list`, or the path of an .ipynb file.
    Write a list as a,b,c or as JSON.

    \b
    nestwise run my-contextual -p data pupils.csv -p formula "score ~ ses" -p groups school,room
    """
    from nestwise.publish import report
    from nestwise.publish.execution import Executor

    executor = Executor(out / "store", workers, scheduler)
    try:
        page = report.run(notebook, typed, out, executor)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(executor.kept()) from None
    click.echo(f"Tables are in {out / 'results'}. Open {page.resolve()}")


@main.command(name="compile")
@_workers_option
def compile_kernels(workers: int | None) -> None:
    """Compile every model now, so that no lesson or report waits for it.

    This is needed once for each version. Without it, each model is compiled when that first pays.
    """
    from nestwise.publish.compiling import compile_all

    try:
        compile_all(workers)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Finished work is kept: the same command goes on from here.") from None


@main.command(name="list")
@click.argument("names", nargs=-1, metavar="[NOTEBOOK]...")
def list_notebooks(names: tuple[str, ...]) -> None:
    """Show the notebooks, their parameters and defaults."""
    from nestwise.publish.notebooks import describe
    from nestwise.publish.sources import default_source, find_notebook, is_edition, notebook_names

    source = default_source()
    descriptions = []
    for name in names or notebook_names(source):
        path = find_notebook(name)
        own = is_edition(source) and path.parent == source / "notebooks"
        descriptions.append(describe(path, " (your own)" if own else ""))
    click.echo("\n\n".join(descriptions))


@main.command()
@click.argument("folder", type=click.Path(path_type=Path))
def copy(folder: Path) -> None:
    """Start your own edition of the book in a new FOLDER.

    It gets the settings, the pages and the problem set. Its notebooks come from the installed nestwise,
    until you `nestwise take` one to edit it.
    """
    from nestwise.publish.sources import start_edition

    start_edition(folder)
    click.echo(
        f"Your edition is in {folder}. In that folder:\n"
        "  choose and order the chapters in _toc.yml, and edit the pages in book/;\n"
        "  run `nestwise take NOTEBOOK` for each notebook that you want to edit;\n"
        "  run `nestwise build`."
    )


@main.command()
@click.argument("names", nargs=-1, metavar="NOTEBOOK...")
@click.option("--all", "every_notebook", is_flag=True, help="Take every notebook that the edition lacks.")
def take(names: tuple[str, ...], every_notebook: bool) -> None:
    """Copy an installed notebook into your edition, to edit it.

    Run this in the edition's folder. NOTEBOOK is a name from `nestwise list`, or a page such as
    book/teaching.md. No file of yours is replaced.
    """
    from nestwise.publish import sources

    if not names and not every_notebook:
        raise click.UsageError("Name a notebook, as in `nestwise take centring`, or give --all.")
    taken = sources.take(Path.cwd(), names, every_notebook)
    if taken:
        click.echo("\n".join(f"Wrote {name}" for name in taken))
        click.echo("The build now uses your copy. Delete a copy to go back to the installed version.")
    else:
        click.echo("Your edition already has every notebook.")
