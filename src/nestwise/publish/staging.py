"""Lay out executed notebooks and pages as a Jupyter Book that needs no execution, and render it."""

import json
import os
import re
import shutil
import subprocess
import sys
from base64 import b64decode
from collections.abc import Collection
from html import escape
from importlib import resources
from pathlib import Path
from urllib.parse import quote

import click
import nbformat
import yaml
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell, new_output

from nestwise.errors import BuildError
from nestwise.publish import api, launch, listings, pack
from nestwise.publish.contents import Contents, Page
from nestwise.publish.downloads import write_notebooks, write_scripts
from nestwise.publish.execution import RARE_COLLECTION
from nestwise.publish.exercises import folded
from nestwise.publish.figures import picture
from nestwise.publish.links import Links
from nestwise.publish.markdown import MATH, entities
from nestwise.publish.notebooks import code_cells, prose, read_notebook, read_prose, title
from nestwise.publish.parameters import declared
from nestwise.publish.pdf import PDF_FILE, write_pdf
from nestwise.publish.sources import FOLDERS, SETTINGS, copy_files, names_under
from nestwise.resources import resource

_TEMPLATES = resources.files("nestwise.publish") / "templates"
_INSTALLING = "book/reference/commands.md"
_COMMANDS = re.compile(  # a block of bash that calls nestwise or make
    r"(?m)^```bash\n(?:(?!```).*\n)*?(?:nestwise|make) (?:.*\n)*?```$"
)
_TITLE = re.compile(r"(?m)^# .*")
_FILE = re.compile(r'(<a class="nw-file" download href=")results/([^"]+)')


class Stage:
    """A copy of a book, to which executed notebooks are added. It leaves out the `absent` notebooks.

    With a `repository`, notebooks get buttons for Binder and Colab. With `pdf`, the first page links to one.
    """

    def __init__(
        self,
        folder: Path,
        contents: Contents,
        absent: Collection[str],
        repository: launch.Repository | None = None,
        pdf: bool = False,
    ) -> None:
        self._folder, self._contents, self._repository, self._pdf = folder, contents, repository, pdf
        left_out = [contents.notebooks[name] for name in absent]
        self._pages = [page for page in contents.pages.values() if page not in left_out]
        self._links = Links(contents, self._pages)
        installing = contents.pages.get(_INSTALLING)
        self._explains_installing = installing is not None and "\n## Installing\n" in read_prose(
            installing.file
        )
        self._downloads = folder / "extra/downloads"  # _config.yml has Sphinx copy `extra` as it is
        (self._downloads / "student").mkdir(parents=True)
        self._copy_sources()
        for page in self._pages:
            self._staged(page).parent.mkdir(parents=True, exist_ok=True)
            if page.file.suffix == ".md":
                self._staged(page).write_text(self._prose(read_prose(page.file), page), "utf-8")
        (folder / "parameters.md").write_text(self._parameter_tables(), "utf-8")
        (folder / listings.FILE).write_text(listings.reference_listings(), "utf-8")

    def add(self, name: str, executed: NotebookNode, tables: Collection[Path]) -> None:
        """Add a notebook's page, and its downloads: itself, its student version and its result `tables`."""
        page, shown = self._contents.notebooks[name], folded(executed)
        for cell in shown.cells:
            if cell.cell_type == "markdown":
                cell.source = self._prose(cell.source, page)
        for number, cell in enumerate(code_cells(shown)):
            for index, output in enumerate(cell.outputs):
                if "image/png" in output.get("data", {}):
                    cell.outputs[index] = self._figure(output, page, f"{name}-{number}-{index}")
                elif "text/markdown" in output.get("data", {}):
                    output.data["text/markdown"] = self._links.mended(output.data["text/markdown"], page)
        linked = self._link_exhibits(shown, page)
        if any(MATH in data["text/html"] for data in _html_outputs(shown)):
            # Sphinx loads MathJax only for math that it parsed itself.
            shown.cells.append(new_markdown_cell("<div hidden>\n\n$x$\n\n</div>"))

        versions = write_notebooks(
            self._downloads, name, executed, read_notebook(page.file), self._repository
        )
        if len(versions) > 1:
            versions["Course pack"] = self._downloads / f"{pack.NAME}.zip"
        _insert_below_title(shown, self._download_links(page, "nw-downloads", versions))
        copies = {table.name: Path(shutil.copy(table, self._downloads)) for table in tables}
        others = {label: copy for label, copy in copies.items() if label not in linked}
        if others:
            shown.cells.append(new_markdown_cell(self._download_links(page, "nw-results", others)))
        nbformat.write(shown, self._staged(page))

    def render(self, html: Path, opening: Page | None) -> None:
        """Make the site in the new folder `html`. It opens on the root page, or else on `opening`."""
        toc = self._contents.limited_to(self._pages, opening, self._write_api())
        first = next(page for page in self._pages if page.entry == yaml.safe_load(toc)["root"])
        if self._pdf:
            self._link_to_pdf(first)
        (self._folder / "_toc.yml").write_text(toc, "utf-8")
        course_pack = pack.write_pack(self._downloads, self._contents)
        if self._repository:
            branch = html.with_name(launch.BRANCH)
            self._repository.write_branch(course_pack, branch)
            shutil.copy(branch / pack.wheel_name(), self._downloads)
            self._repository.add_buttons(self._folder / "_config.yml")
        write_scripts(self._downloads)
        (self._folder / "_static").mkdir()  # Jupyter Book puts the scripts that are here into every page
        for script in ("site.js", "tables.js"):
            (self._folder / "_static" / script).write_bytes((_TEMPLATES / script).read_bytes())
        command = f"{RARE_COLLECTION}; from jupyter_book.cli.main import main; main()"
        sphinx = subprocess.run(
            [sys.executable, "-P", "-c", command, "build", ".", "--all", "-W", "--keep-going", "-q"],
            cwd=self._folder,
            env=os.environ | {"PYTHONUTF8": "1"},
            capture_output=True,
            encoding="utf-8",
        )
        if sphinx.returncode:
            problems = click.unstyle(sphinx.stderr).replace(f"{self._folder.resolve()}{os.sep}", "")
            # After Sphinx's own messages, jupyter-book raises an error that only points back to them.
            shown = problems.rsplit("Traceback (most recent call last):", 1)[0].strip() or problems
            raise BuildError(f"The pages have problems.\n{shown}")
        (self._folder / "_build/html").rename(html)
        if self._pdf:
            write_pdf(html, self._contents, (html / first.name).with_suffix(".html"))

    def _link_to_pdf(self, page: Page) -> None:
        files = {"The whole book as a PDF": self._downloads / PDF_FILE}
        link, staged = self._download_links(page, "nw-downloads", files), self._staged(page)
        if page.is_notebook:
            notebook = nbformat.read(staged, as_version=4)
            _insert_below_title(notebook, link)
            nbformat.write(notebook, staged)
        else:
            staged.write_text(_below_title(staged.read_text("utf-8"), link), "utf-8")

    def _copy_sources(self) -> None:
        """Copy the settings, and the styles, images and other files that the pages may need."""
        source = self._contents.source
        installed = [name for name in names_under(resource(), "book") if not name.endswith(".md")]
        own = [name for name in names_under(source, *FOLDERS) if not name.endswith(".ipynb")]
        copy_files(resource(), self._folder, installed)
        copy_files(source, self._folder, [*SETTINGS, *own])

    def _write_api(self) -> dict[str, list[str]]:
        """Write the API's pages, if a page includes their index; return their entries under that page's."""
        for page in self._pages:
            if not page.is_notebook and f"/{api.INDEX}" in read_prose(page.file):
                reference, folder = api.Reference(), page.name.removesuffix(".md")
                (self._folder / api.INDEX).write_text(reference.index(folder), "utf-8")
                (self._folder / folder).mkdir(exist_ok=True)
                for name in reference.entries:
                    (self._folder / folder / f"{name}.md").write_text(reference.page(name), "utf-8")
                return {page.entry: [f"{folder}/{name}.md" for name in reference.entries]}
        return {}

    def _staged(self, page: Page) -> Path:
        return self._folder / page.name

    def _prose(self, markdown: str, page: Page) -> str:
        """Return text for a page, in which all links hold and a command links to installing."""
        if page.own and ":: nestwise" in markdown:
            markdown = api.Reference().mended(markdown)
        if self._explains_installing and page.name != _INSTALLING:
            link = f"To run this, [install nestwise](/{_INSTALLING}#installing)."
            markdown = _COMMANDS.sub(rf"\g<0>\n\n{link}\n", markdown, count=1)
        return self._links.mended(markdown, page)

    def _figure(self, output: NotebookNode, page: Page, name: str) -> NotebookNode:
        """Restate an image as HTML: MyST-NB takes alt text from a cell, but never from an output."""

        def address(suffix: str, image: str) -> str:
            file = self._downloads.with_name("figures") / f"{name}{suffix}.png"
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(b64decode(image))
            return self._address(page, file)

        return new_output("display_data", {"text/html": picture(output, address)})

    def _address(self, page: Page, file: Path) -> str:
        """Return the relative address at which a page finds a file of the folder ``extra``."""
        up_to_root = "../" * page.name.count("/")
        return up_to_root + quote(file.relative_to(self._downloads.parent).as_posix())

    def _link_exhibits(self, shown: NotebookNode, page: Page) -> set[str]:
        """Point the links of exhibits to their files among the downloads, and return those files' names."""
        folder = self._address(page, self._downloads)
        names: set[str] = set()
        for data in _html_outputs(shown):
            names.update(name for _, name in _FILE.findall(data["text/html"]))
            data["text/html"] = _FILE.sub(rf"\1{folder}/\2", data["text/html"])
        return names

    def _download_links(self, page: Page, style: str, files: dict[str, Path]) -> str:
        links = (
            f'<a download href="{self._address(page, file)}">{escape(label)}</a>'
            for label, file in files.items()
        )
        return f'<p class="{style}">{" ".join(links)}</p>'

    def _parameter_tables(self) -> str:
        """Describe every notebook's parameters, for the reference page that includes them."""
        lines = []
        for name, page in self._contents.notebooks.items():
            notebook = read_notebook(page.file)
            parameters = declared(notebook).values()
            if not parameters:
                continue
            lines.append(f"### `{name}`\n\n{title(prose(notebook))}\n")
            lines.append("| Parameter | Default | Meaning |\n|-|-|-|")
            for p in parameters:
                cells = [f"`{p.name}: {p.type_name}`", f"`{json.dumps(p.default)}`", entities(p.help)]
                lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
            lines.append("")
        return "\n".join(lines)


def _html_outputs(notebook: NotebookNode) -> list[NotebookNode]:
    """Return the ``data`` of each output that has HTML."""
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    return [output.data for output in outputs if "text/html" in output.get("data", {})]


def _insert_below_title(notebook: NotebookNode, html: str) -> None:
    for cell in notebook.cells:
        if cell.cell_type == "markdown" and _TITLE.search(cell.source):
            cell.source = _below_title(cell.source, html)
            return


def _below_title(markdown: str, html: str) -> str:
    return _TITLE.sub(lambda heading: f"{heading[0]}\n\n{html}\n", markdown, count=1)
