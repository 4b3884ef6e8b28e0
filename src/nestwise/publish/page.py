"""How a notebook shows prose, tables and figures, and saves its results. It is ``nw.page``."""

import io
import os
import platform
import time
import warnings
from base64 import b64encode
from collections.abc import Iterable
from html import escape
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import HTML, Image, Markdown, display

from nestwise.errors import NestwiseWarning
from nestwise.models.summary import html_table, readable
from nestwise.plot.narrow import narrow_png
from nestwise.plot.theme import STYLE
from nestwise.publish.explorer import Menu, explorer
from nestwise.publish.markdown import entities, parser
from nestwise.publish.verdicts import (
    cause_links,
    conclusions,
    differences,
    every_row,
    for_reading,
    read_scorecard,
)
from nestwise.studies.rule import EVERY_VERDICT
from nestwise.studies.scorecard import Scorecard
from nestwise.tables.formats import Table, from_frame, inert

if TYPE_CHECKING:
    from nestwise.models.first_step import FirstStep
    from nestwise.planning.check.result import Check
    from nestwise.publish.exhibits import Exhibits
    from nestwise.publish.report_page import ReportPage
    from nestwise.reports.inputs import Inputs
    from nestwise.reports.rivals import Rivals

__all__ = [
    "Menu",
    "colophon",
    "conclusions",
    "differences",
    "every_row",
    "exhibits",
    "explorer",
    "export",
    "figure",
    "points",
    "read_scorecard",
    "report",
    "result_file",
    "results_folder",
    "save",
    "save_pdf",
    "say",
    "scorecard",
    "setup",
    "size_notice",
    "table",
    "text",
    "verdicts",
]

_DPI = 200
_clock = {"start": time.perf_counter()}


def setup() -> None:
    """Start a page: set the theme and the clock. A fit's warnings are left to its summary's notes."""
    mpl.rcParams.update(STYLE)
    warnings.simplefilter("ignore", NestwiseWarning)
    _clock["start"] = time.perf_counter()


def say(markdown: str) -> None:
    """Show computed prose. Pass anything that a user wrote through `text` first."""
    display(Markdown(markdown))


def text(label: object) -> str:
    """Return a user's words so that `say` and captions show them as they are, never as markup or math."""
    return f'<span class="tex2jax_ignore mathjax_ignore">{entities(str(label))}</span>'


def points(sentences: Iterable[str]) -> None:
    """Show sentences of plain text, which may hold a user's words, as a list."""
    if items := "".join(f"<li>{escape(sentence)}</li>" for sentence in sentences):
        display(HTML(f'<ul class="tex2jax_ignore mathjax_ignore">{items}</ul>'))


def table(frame: pd.DataFrame | Table, caption: str, digits: int = 3, folded: bool = False) -> None:
    """Show a table under its caption (Markdown). An index that only counts the rows is left out."""
    if isinstance(frame, Table):
        display(HTML(f'<p class="nw-table-caption">{_inline(caption)}</p>{frame.to_html()}'))
        return
    shown, with_index = readable(frame, digits), _has_row_labels(frame)
    if folded:
        html = f"<details><summary>{_inline(caption)}</summary>{html_table(shown, '', with_index)}</details>"
    else:
        html = html_table(shown, _inline(caption), with_index)
    display(HTML(html))


def figure(drawing: Any, caption: str, alt: str, name: str = "", folded: bool = False) -> None:
    """Show a Figure, or the one that holds an Axes, with its caption (Markdown) and alt text; close it.

    With a `name` it is written to the results folder too, as ``<name>.pdf`` and ``<name>.png``. On a web
    page, a `folded` figure opens when its caption is clicked.
    """
    fig = drawing.figure
    png = io.BytesIO()
    fig.savefig(png, format="png", dpi=_DPI, metadata={"Software": None})
    if name:
        (results_folder() / f"{name}.png").write_bytes(png.getvalue())
        save_pdf(fig, name)
    narrow = narrow_png(fig)
    plt.close(fig)
    metadata = {"narrow": b64encode(narrow).decode()} if narrow else {}
    if folded:
        metadata["summary"] = _inline(caption)
    display(Image(png.getvalue(), width=round(100 * fig.get_figwidth()), alt=alt, metadata=metadata))
    style = "nw-caption nw-in-summary" if folded else "nw-caption"
    display(HTML(f'<p class="{style}">{_inline(caption)}</p>'))


def save_pdf(drawing: Any, name: str) -> None:
    """Write a Figure, or the one that holds an Axes, to the results folder as ``<name>.pdf``."""
    with mpl.rc_context({"pdf.fonttype": 42}):  # journals refuse matplotlib's default, Type 3
        drawing.figure.savefig(results_folder() / f"{name}.pdf", metadata={"CreationDate": None})


def results_folder() -> Path:
    """Return the folder for result files: NESTWISE_RESULTS, or else ``results`` in the working folder."""
    folder = Path(os.environ.get("NESTWISE_RESULTS") or "results")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def result_file(name: str) -> Path:
    """Return the file of that name in the results folder, or else beside a notebook that was downloaded."""
    path = results_folder() / name
    if path.exists() or "NESTWISE_RESULTS" in os.environ:
        return path
    return Path(name)


def save(frame: pd.DataFrame, name: str) -> None:
    """Write ``<name>.csv`` to the results folder. A named index becomes its first columns."""
    if _has_row_labels(frame):
        frame = frame.reset_index()
    text = inert(frame).to_csv(index=False)
    encoding = "ascii" if text.isascii() else "utf-8-sig"  # without that mark, Excel misreads other letters
    (results_folder() / f"{name}.csv").write_text(text, encoding=encoding, newline="")


def export(frame: pd.DataFrame | Table, name: str, digits: int = 3) -> None:
    """Write a table for a manuscript to the results folder, as ``<name>.docx``, ``.tex`` and ``.md``."""
    shown = frame if isinstance(frame, Table) else from_frame(frame, digits)
    for suffix in (".docx", ".tex", ".md"):
        shown.save(results_folder() / f"{name}{suffix}")


def scorecard(card: Scorecard) -> None:
    """Put a paper's rows into ``scorecard.csv``, and show them as `verdicts` does."""
    rows, path = card.table(), results_folder() / "scorecard.csv"
    all_papers = rows.astype(object)
    if path.exists():
        saved = pd.read_csv(path, dtype=str, keep_default_na=False)
        other_papers = saved[saved["paper"] != card.paper]
        if len(other_papers):
            all_papers = pd.concat([other_papers, all_papers])
    save(all_papers.sort_values("paper", kind="stable").reset_index(drop=True), "scorecard")
    verdicts(rows)


def verdicts(rows: pd.DataFrame) -> None:
    """Show whether a paper's main conclusions hold, a tally of its rows, and the causes of differences."""
    rows = for_reading(rows)
    display(conclusions(rows, tests=False))
    tally = pd.crosstab(rows["exhibit"], rows["verdict"])
    tally = tally.reindex(columns=EVERY_VERDICT, fill_value=0).rename_axis(
        index="Part of the paper", columns=None
    )
    table(tally, "How many of the paper's numbers and claims this run reproduces.")
    display(cause_links(rows))


def exhibits(chapter: str, card: Scorecard | None = None) -> "Exhibits":
    """Return what shows a chapter's tables and figures, each with an anchor, its verdict and its files."""
    from nestwise.publish.exhibits import Exhibits  # which builds on this module

    return Exhibits(chapter, card)


def report(
    name: str, inputs: "Inputs", rivals: "Rivals", trust: "Check", first: "FirstStep | None" = None
) -> "ReportPage":
    """Return what shows the parts of a report, and writes them as ``<name>-<part>`` in the results folder.

    The other arguments come from the functions of ``nw.reports``. A two-step report gives its `first` step.
    """
    from nestwise.publish.report_page import ReportPage  # which builds on this module

    return ReportPage(name, inputs, rivals, trust, first)


def size_notice(reps: int, published_reps: int = 1000, same_design: bool = True) -> None:
    """Say so if this run is smaller than the paper's, or has another design."""
    reasons = []
    if not same_design:
        reasons.append("its design is not the paper's")
    if reps < published_reps:
        reasons.append(f"it has {reps:,} replications a condition, not {published_reps:,}")
    if reasons:
        notice = (
            f"{' and '.join(reasons)}. Mind the Monte Carlo errors; the scorecard gives no verdict on it."
        )
        display(
            HTML(f'<p class="nw-notice"><strong>This is not the full study:</strong> {escape(notice)}</p>')
        )


def colophon(seed: int | None = None, size: str = "") -> None:
    """End a page with the seed, size, versions and run time of this run."""
    packages = ", ".join(f"{p} {version(p)}" for p in ("nestwise", "numpy", "numba", "pandas", "statsmodels"))
    facts = []
    if seed is not None:
        facts.append(f"Seed {seed}")
    if size:
        facts.append(size)
    facts.append(f"Python {platform.python_version()}, {packages}")
    facts.append(f"This page ran in {time.perf_counter() - _clock['start']:.0f} s")
    display(HTML(f'<p class="nw-colophon">{escape(". ".join(facts))}.</p>'))


def _has_row_labels(frame: pd.DataFrame) -> bool:
    """Tell whether the index says more than the number of each row."""
    return any(frame.index.names) or frame.index.dtype.kind != "i"


def _inline(markdown: str) -> str:
    return parser().renderInline(markdown)
