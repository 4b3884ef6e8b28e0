"""A report's tables and figures: each is shown, written to the results folder, and linked to."""

import re
from dataclasses import replace
from html import escape, unescape
from typing import Any

import pandas as pd
from IPython.display import HTML

from nestwise.publish import page
from nestwise.publish.markdown import parser
from nestwise.tables.formats import Table, from_frame

_KINDS = {"docx": "Word", "tex": "LaTeX", "md": "Markdown", "csv": "CSV", "pdf": "PDF", "png": "PNG"}


class ReportFiles:
    """Shows the parts of the report `name`, and writes each as ``<name>-<part>`` in the results folder."""

    def __init__(self, name: str) -> None:
        self.name = name

    def table(
        self,
        part: str,
        shown: pd.DataFrame | Table,
        caption: str,
        numbers: pd.DataFrame | None = None,
        note: str = "",
        **look: Any,
    ) -> None:
        """Show and export a table with its `caption` (Markdown) and `note`, and save its `numbers`."""
        name = f"{self.name}-{part}"
        table = shown if isinstance(shown, Table) else from_frame(shown, look.get("digits", 3))
        rounding = f"Numbers are rounded; {name}.csv has them in full." if _has_decimals(table) else ""
        note = " ".join(filter(None, [table.note, note]))
        page.export(replace(table, title=_plain(caption), note=f"{note} {rounding}".strip()), name)
        if numbers is None:
            numbers = shown.numbers if isinstance(shown, Table) else shown
        page.save(numbers, name)
        html = replace(table, note=note).to_html() + self._links(part, ("docx", "tex", "md", "csv"))
        if look.get("folded"):
            page.display(
                HTML(f"<details><summary>{parser().renderInline(caption)}</summary>{html}</details>")
            )
        else:
            page.display(HTML(f'<p class="nw-table-caption">{parser().renderInline(caption)}</p>{html}'))

    def figure(self, part: str, drawing: Any, caption: str, alt: str) -> None:
        """Show a figure, and write it as PDF and PNG."""
        page.figure(drawing, caption, alt, name=f"{self.name}-{part}")
        self.link(part, "pdf", "png")

    def save(self, part: str, numbers: pd.DataFrame, what: str) -> None:
        """Write a table that the page does not show as CSV, and link to it as `what`."""
        page.save(numbers, f"{self.name}-{part}")
        page.display(HTML(self._links(part, ("csv",), what)))

    def link(self, part: str, *suffixes: str) -> None:
        """Link to the files of a part."""
        page.display(HTML(self._links(part, suffixes)))

    def _links(self, part: str, suffixes: tuple[str, ...], what: str = "Download") -> str:
        stem = escape(f"results/{self.name}-{part}")
        links = (f'<a class="nw-file" download href="{stem}.{end}">{_KINDS[end]}</a>' for end in suffixes)
        return f'<p class="nw-caption">{escape(what)}: {" · ".join(links)}</p>'


def _plain(markdown: str) -> str:
    return unescape(re.sub("<[^>]*>", "", parser().renderInline(markdown))).removesuffix(".")


def _has_decimals(table: Table) -> bool:
    return any(re.search(r"\d\.\d", cell) for cell in table.cells.iloc[:, table.labels :].to_numpy().flat)
