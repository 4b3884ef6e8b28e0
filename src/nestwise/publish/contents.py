"""The book's table of contents, ``_toc.yml``: a root page, and chapters that may come in parts."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from nestwise.errors import DataError, suggestion
from nestwise.publish.notebooks import read_prose, title
from nestwise.publish.sources import FOLDERS, PROBLEMS, has_settings, is_edition, locate, names_under
from nestwise.resources import resource

_LISTS = ("parts", "chapters", "sections")


@dataclass(frozen=True)
class Page:
    """A Markdown page or a notebook that ``_toc.yml`` lists."""

    entry: str  # as it is listed, such as notebooks/start
    name: str  # its path in the book, such as notebooks/start.ipynb
    file: Path  # where it is read from
    own: bool  # whether that is an edition's file, and not the installed one

    @property
    def is_notebook(self) -> bool:
        return self.file.suffix == ".ipynb"


class Entry(NamedTuple):
    """A line of a printed table of contents. A chapter has the `depth` 0, and its sections 1."""

    page: Page
    title: str
    part: str
    depth: int


class Contents:
    """`pages` maps each name to its `Page`, in reading order; `notebooks` maps the notebooks' short names."""

    def __init__(self, source: Path) -> None:
        if not has_settings(source):
            raise DataError(f"{source} lacks _toc.yml or _config.yml. `nestwise copy FOLDER` writes a book.")
        path = source / "_toc.yml"
        try:
            self._tree = yaml.safe_load(path.read_bytes())
            entries = [self._tree["root"], *(node["file"] for node in _nodes(self._tree))]
        except (yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
            raise DataError(f"{path} is not a table of contents with a root page: {error}") from None
        pages = [_page(source, str(entry)) for entry in dict.fromkeys(entries)]
        notebooks = [page for page in pages if page.is_notebook]
        self.source = source
        self.pages = {page.name: page for page in pages}
        self.notebooks = {page.file.stem: page for page in notebooks}
        if len(self.notebooks) < len(notebooks):
            raise DataError(f"{path} lists two notebooks of the same name. Rename one.")

    def outline(self) -> list[Entry]:
        """Return the pages in reading order, each with its title and its place in the sidebar."""
        by_entry = {page.entry: page for page in self.pages.values()}

        def entries(node: dict[str, Any], part: str, depth: int) -> Iterator[Entry]:
            if "file" in node:
                page = by_entry[str(node["file"])]
                yield Entry(
                    page, node.get("title") or title(read_prose(page.file)) or page.entry, part, depth
                )
            for key in _LISTS:
                for child in node.get(key) or []:
                    yield from entries(child, node.get("caption", part), depth + ("file" in node))

        return [*entries({"file": self._tree["root"]}, "", 0), *entries(self._tree, "", 0)]

    def limited_to(self, pages: Collection[Page], fallback: Page | None, added: dict[str, list[str]]) -> str:
        """Return the YAML for a book of these pages. It opens on `fallback` if the root is not among them.

        `added` maps an entry to further ones, which become its sections.
        """
        kept = {page.entry for page in pages}
        root = self._tree["root"]
        if fallback and root not in kept:
            root = fallback.entry
        tree = _pruned(self._tree, kept - {root})
        for node in list(_nodes(tree)):
            for entry in added.get(node["file"], []):
                node.setdefault("sections", []).append({"file": entry})
        return yaml.safe_dump(tree | {"root": root}, sort_keys=False)


def _nodes(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "file" in node:
        yield node
    for key in _LISTS:
        for child in node.get(key) or []:
            yield from _nodes(child)


def _page(source: Path, entry: str) -> Page:
    listed = PurePosixPath(entry)
    if not any(listed.is_relative_to(folder) for folder in FOLDERS) or ".." in listed.parts:
        raise DataError(f"_toc.yml lists {entry!r}, but pages must be in the folders book and notebooks.")
    if listed.is_relative_to(PROBLEMS):
        raise DataError(
            f"_toc.yml lists {entry!r}, whose page would show the key. Remove that line: "
            f"the course pack hands out what is in {PROBLEMS}."
        )
    names = [f"{listed}{suffix}" for suffix in ("", ".ipynb", ".md")]
    held = [
        name for name in names if (source / name).is_file()
    ]  # a start.md replaces the installed start.ipynb
    for name in held or names:
        if file := locate(source, name):
            return Page(entry, name, file, own=is_edition(source) and file == source / name)
    known = [name.rpartition(".")[0] for book in (source, resource()) for name in names_under(book, *FOLDERS)]
    raise DataError(
        f"_toc.yml lists {entry!r}, but neither {source} nor the installed book has such a .md or .ipynb "
        f"file.{suggestion(entry, known)} Correct or remove that line."
    )


def _pruned(node: dict[str, Any], kept: set[str]) -> dict[str, Any]:
    """Drop the pages that are not kept, whose sections move up, and the parts that this leaves empty."""
    result = {key: value for key, value in node.items() if key not in _LISTS}
    for key in _LISTS:
        children = []
        for original in node.get(key) or []:
            child = _pruned(original, kept)
            if child.get("file") in kept or "chapters" in child or "url" in child:
                children.append(child)
            else:
                children += child.get("sections", [])
        if children:
            result[key] = children
    return result
