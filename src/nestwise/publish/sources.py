"""Where the files of a book are. An edition holds some of them, and the installed book supplies the rest.

A file's *name* is its path in the book, such as ``notebooks/start.ipynb``.
"""

import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from nestwise.errors import DataError, listing, suggestion
from nestwise.publish.unchanged import is_unchanged_copy
from nestwise.resources import resource

SETTINGS = ("_config.yml", "_toc.yml")
FOLDERS = ("book", "notebooks")
PROBLEMS = "notebooks/problems"  # graded problem sets, which are handed out and never shown


def has_settings(folder: Path) -> bool:
    return all((folder / name).is_file() for name in SETTINGS)


def default_source() -> Path:
    """Return the current folder if it holds an edition, and else the installed book."""
    return Path.cwd() if has_settings(Path.cwd()) else resource()


def is_edition(source: Path) -> bool:
    return source.resolve() != resource().resolve()


def installed_file(name: str) -> Path | None:
    """Return the installed book's file of that name, if it has one."""
    parts = Path(name).parts
    if parts and parts[0] in FOLDERS and ".." not in parts and resource(name).is_file():
        return resource(name)
    return None


def locate(source: Path, name: str) -> Path | None:
    """Return the file that the book in `source` uses under that name, if there is one.

    That is the edition's own file, unless it is missing or is a notebook that nobody has changed.
    """
    own, installed = source / name, installed_file(name)
    if not own.is_file() or (installed and is_unchanged_copy(own)):
        return installed
    return own


def notebook_names(source: Path) -> list[str]:
    """Return the notebooks that the book in `source` can use, by the short names that the commands take."""
    paths = [*source.glob("notebooks/*.ipynb"), *resource().glob("notebooks/*.ipynb")]
    return sorted({path.stem for path in paths})


def find_notebook(name: str) -> Path:
    """Return the ``.ipynb`` file at the path `name`, or else the current book's notebook of that name."""
    path, source = Path(name).expanduser(), default_source()
    if path.suffix == ".ipynb" and path.is_file():
        return path
    short, known = _short_name(name), notebook_names(source)
    if short in known and (found := locate(source, f"notebooks/{short}.ipynb")):
        return found
    raise DataError(
        f"There is no notebook {name!r}.{suggestion(short, known)} "
        f"Give the path of an .ipynb file, or one of {listing(known, most=40)}."
    )


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the files below `folder`, in order, but for hidden ones and Python's caches."""
    for path in sorted(folder.rglob("*")):
        hidden = any(part.startswith((".", "__pycache__")) for part in path.relative_to(folder).parts)
        if path.is_file() and not hidden:
            yield path


def names_under(source: Path, *folders: str) -> list[str]:
    """Return the names of the files that `source` itself holds in those of its `folders`."""
    return [
        path.relative_to(source).as_posix() for folder in folders for path in files_under(source / folder)
    ]


def copy_files(source: Path, target: Path, names: Collection[str]) -> None:
    """Copy files from one book to another. The copies are writable whatever the originals."""
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def start_edition(folder: Path) -> None:
    """Write the settings, the pages and the problem sets into a new or empty folder.

    A problem set is copied because its questions and key must not change in the middle of a course.
    """
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise DataError(f"{folder} exists and is not an empty folder. Choose a new one.")
    problems = [name for name in names_under(resource(), PROBLEMS) if name.endswith(".ipynb")]
    copy_files(resource(), folder, [*SETTINGS, *names_under(resource(), "book"), *problems])
    (folder / "notebooks").mkdir(exist_ok=True)


def take(edition: Path, wanted: Collection[str], every_notebook: bool = False) -> list[str]:
    """Copy installed notebooks or pages into an edition, and return their names. No file is replaced."""
    if not has_settings(edition):
        raise DataError(
            f"{edition} is not an edition, since it lacks _toc.yml or _config.yml. "
            "Go to your edition's folder, or start one with `nestwise copy FOLDER`."
        )
    names = [_installed_name(each) for each in wanted]
    for name in names:
        if _is_taken(edition / name):
            raise DataError(_why_not_replaced(edition / name, name))
    if every_notebook:
        notebooks = [f"notebooks/{short}.ipynb" for short in notebook_names(resource())]
        names += [name for name in notebooks if not _is_taken(edition / name)]
    names = list(dict.fromkeys(names))
    copy_files(resource(), edition, names)
    return names


def _short_name(name: str) -> str:
    return name.removeprefix("notebooks/").removesuffix(".ipynb")


def _installed_name(wanted: str) -> str:
    """Return the name of the installed file that is meant by ``centring``, or by a line of ``_toc.yml``."""
    for name in (wanted, f"{wanted}.md", f"notebooks/{_short_name(wanted)}.ipynb"):
        if installed_file(name):
            return name
    notebooks = notebook_names(resource())
    raise DataError(
        f"nestwise has no notebook or page {wanted!r}."
        f"{suggestion(wanted, [*notebooks, *names_under(resource(), 'book')])} "
        f"Give a page's path, such as book/teaching.md, or one of {listing(notebooks, most=40)}."
    )


def _is_taken(path: Path) -> bool:
    return path.exists() or path.is_symlink()


def _why_not_replaced(path: Path, name: str) -> str:
    if path.is_file() and is_unchanged_copy(path):
        return (
            f"Your edition already has {name}, as an unchanged copy of a released notebook. "
            "To edit the installed version, delete that file and repeat this command."
        )
    return (
        f"Your edition already has {name}, which nestwise will not replace. "
        "To start again from the installed version, rename your file and repeat this command."
    )
