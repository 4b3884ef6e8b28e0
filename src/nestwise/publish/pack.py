"""The course pack: one zip with the library as a wheel, the student notebooks, and a way to start.

No solution goes into it, nor into its wheel, which is why that is not a copy of the installed one.
"""

import os
import re
import subprocess
import sys
from collections.abc import Collection, Iterator
from functools import partial
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote
from zipfile import ZIP_DEFLATED, ZipFile

import nbformat
from nbformat.v4 import new_markdown_cell, new_notebook

from nestwise.errors import BuildError
from nestwise.publish.contents import Contents
from nestwise.publish.exercises import for_students
from nestwise.publish.handouts import for_jupyter
from nestwise.publish.links import target_name, unlinked
from nestwise.publish.notebooks import read_notebook, read_prose, title
from nestwise.publish.sources import PROBLEMS, SETTINGS, files_under, names_under
from nestwise.resources import resource

NAME = "nestwise-course"
_HANDOUTS = "notebooks/handouts"  # the only place from which a teacher's other files are handed out
_PACKAGE = Path(__file__).parents[1]
_WHEEL = "Wheel-Version: 1.0\nGenerator: nestwise\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_FOR_SPHINX = re.compile(r"(?m)^```\{include\}.*\n```$")


def write_pack(folder: Path, contents: Contents) -> Path:
    """Write the pack of a book into `folder`, and return it. It needs no network."""
    templates, pack = files("nestwise.publish") / "templates", folder / f"{NAME}.zip"
    listing = _listing(contents)
    with TemporaryDirectory() as scratch, ZipFile(pack, "w", ZIP_DEFLATED) as archive:
        wheel = _write_wheel(Path(scratch))
        archive.write(wheel, f"{NAME}/{wheel.name}")
        archive.writestr(f"{NAME}/start.py", (templates / "start.py").read_bytes())
        archive.writestr(f"{NAME}/README.md", f"{(templates / 'pack.md').read_text('utf-8')}\n#{listing}")
        archive.writestr(f"{NAME}/contents.ipynb", _as_notebook(listing))
        for name, text in _pages(contents):
            archive.writestr(f"{NAME}/{name}", text)
        for name in names_under(contents.source, _HANDOUTS):
            archive.writestr(f"{NAME}/{name}", (contents.source / name).read_bytes())
    return pack


def wheel_name() -> str:
    return f"nestwise-{_student_version()}-py3-none-any.whl"


def _pages(contents: Contents) -> Iterator[tuple[str, str]]:
    """Yield the book's pages and problem sets, each under its name, so that the links between them hold."""
    packed = {name: page.file for name, page in contents.pages.items()}
    for path in sorted((contents.source / PROBLEMS).glob("*.ipynb")):
        packed[f"{PROBLEMS}/{path.name}"] = path
    for name, path in packed.items():
        missing = partial(_leaves_the_pack, name, packed)
        if path.suffix == ".ipynb":
            yield name, nbformat.writes(for_jupyter(for_students(read_notebook(path)), missing))
        else:
            text = _FOR_SPHINX.sub("*This part is only in the built book.*", path.read_text("utf-8"))
            yield name, unlinked(text, missing)


def _leaves_the_pack(page_name: str, packed: Collection[str], link: str) -> bool:
    computed = "{" in link  # in an f-string
    return not computed and target_name(page_name, link) not in packed


def _listing(contents: Contents) -> str:
    """Return the pages in the book's order (Markdown), since JupyterLab lists files by the alphabet."""
    lines, part = ["# Contents", ""], ""
    for entry in contents.outline():
        if entry.part != part:
            part = entry.part
            lines += ["", f"**{part}**", ""]
        lines.append(f"{'   ' * entry.depth}1. [{entry.title}]({quote(entry.page.name)})")
    if problems := sorted((contents.source / PROBLEMS).glob("*.ipynb")):
        lines += ["", "**Problem sets**", ""]
        for path in problems:
            lines.append(f"1. [{title(read_prose(path)) or path.stem}]({PROBLEMS}/{quote(path.name)})")
    return "\n".join(lines) + "\n"


def _as_notebook(markdown: str) -> str:
    """JupyterLab shows a notebook's Markdown with working links, and a Markdown file as its source."""
    kernel = {"name": "python3", "language": "python", "display_name": "Python 3"}
    cells = [new_markdown_cell(markdown, id="contents")]
    return nbformat.writes(new_notebook(cells=cells, metadata={"kernelspec": kernel}))


def _write_wheel(folder: Path) -> Path:
    """Write the running library as a wheel, whether it was installed from one or lies in a clone."""
    unpacked = folder / "unpacked"
    for name, data in [*_library(), *_metadata()]:
        (unpacked / name).parent.mkdir(parents=True, exist_ok=True)
        (unpacked / name).write_bytes(data)
    # The command line is the only public interface of the package wheel.
    command = [sys.executable, "-P", "-m", "wheel", "pack", str(unpacked), "--dest-dir", str(folder)]
    packing = subprocess.run(
        command, env=os.environ | {"PYTHONUTF8": "1"}, capture_output=True, encoding="utf-8"
    )
    if packing.returncode:
        raise BuildError(f"The course pack's wheel could not be written.\n{packing.stderr}")
    return next(folder.glob("*.whl"))


def _library() -> Iterator[tuple[str, bytes]]:
    """Yield the path in the wheel and the content of each file of the library and of the installed book."""
    for path in files_under(_PACKAGE):
        if not path.is_relative_to(_PACKAGE / "_compendium"):
            yield f"nestwise/{path.relative_to(_PACKAGE).as_posix()}", path.read_bytes()
    for name in [*SETTINGS, *names_under(resource(), "book", "data/examples", "data/published")]:
        yield f"nestwise/_compendium/{name}", resource(name).read_bytes()
    for path in sorted(resource("notebooks").glob("*.ipynb")):
        student_version = nbformat.writes(for_students(read_notebook(path)))
        yield f"nestwise/_compendium/notebooks/{path.name}", student_version.encode()


def _metadata() -> Iterator[tuple[str, bytes]]:
    """Yield the installed package's metadata, with ``+student`` added to its version."""
    installed, version = distribution("nestwise"), _student_version()
    folder = f"nestwise-{version}.dist-info"
    licences = [f"licenses/{name}" for name in installed.metadata.get_all("License-File") or []]
    texts = {name: installed.read_text(name) or "" for name in ("METADATA", "entry_points.txt", *licences)}
    texts["METADATA"] = texts["METADATA"].replace(
        f"\nVersion: {installed.version}\n", f"\nVersion: {version}\n", 1
    )
    texts["WHEEL"] = _WHEEL
    for name, text in texts.items():
        yield f"{folder}/{name}", text.encode()


def _student_version() -> str:
    return f"{distribution('nestwise').version.partition('+')[0]}+student"
