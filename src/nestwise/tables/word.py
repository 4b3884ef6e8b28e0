"""Word documents, through python-docx, which writes every string as text."""

from collections.abc import Collection, Iterable
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import docx
import numpy as np
import pandas as pd
from docx.document import Document
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Cm, Pt

_WIDTH = 16.0  # centimetres between the margins
_LETTER = 0.21  # centimetres, which is ample for a digit


def document(text: pd.DataFrame, labels: int, rules: Collection[int], title: str, note: str) -> Document:
    """Return a table in a journal's style: rules above, below and before `rules`, and none between columns.

    The first `labels` columns are set to the left.
    """
    word = _blank(10)
    if title:
        word.add_paragraph().add_run(title).bold = True
    rows = [list(text.columns), *text.to_numpy().tolist()]
    table = word.add_table(0, text.shape[1])
    table.autofit = False
    for column, width in zip(table.columns, _widths(rows), strict=True):
        column.width = Cm(width)
    for i, values in enumerate(rows):
        row = table.add_row()
        edges = ["top"] if i <= 1 or i - 1 in rules else []  # row 0 is the header
        if i == len(text):
            edges.append("bottom")
        for j, (cell, value) in enumerate(zip(row.cells, values, strict=True)):
            cell.text = value
            cell.paragraphs[0].alignment = (
                WD_ALIGN_PARAGRAPH.LEFT if j < labels else WD_ALIGN_PARAGRAPH.CENTER
            )
            _rule(cell, edges)
    table.rows[0]._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))  # it repeats on each page
    if note:
        paragraph = word.add_paragraph()
        paragraph.paragraph_format.space_before = Pt(4)
        paragraph.add_run("Note. ").italic = True
        paragraph.add_run(note)
    return word


def prose(paragraphs: Iterable[str]) -> Document:
    """Return a document of plain paragraphs."""
    word = _blank(11)
    for text in paragraphs:
        word.add_paragraph(text).paragraph_format.space_after = Pt(8)
    return word


def write(word: Document, path: Path) -> None:
    """Save a document without the time of day in it, so that the same table is the same file."""
    word.save(stamped := BytesIO())
    with ZipFile(stamped) as source, ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(ZipInfo(name), source.read(name), ZIP_DEFLATED)


def _widths(rows: list[list[str]]) -> np.ndarray:
    """Return each column's centimetres. What has to give way is taken from those that can wrap."""
    columns = list(zip(*rows, strict=True))
    whole = 0.4 + _LETTER * np.array([max(map(len, column)) for column in columns])
    words = [max((len(word) for cell in column for word in _unbroken(cell)), default=0) for column in columns]
    least = 0.4 + _LETTER * np.array(words)
    share = np.clip((_WIDTH - least.sum()) / max((whole - least).sum(), _LETTER), 0, 1)
    return (least + share * (whole - least)) * min(1, _WIDTH / least.sum())


def _unbroken(cell: str) -> list[str]:
    """Return the parts of a cell that should each stay on one line: its words, or all of its numbers."""
    return cell.split() if any(map(str.isalpha, cell)) else [cell]


def _blank(points: int) -> Document:
    word = docx.Document()
    word.core_properties.author = word.core_properties.comments = ""
    word.sections[0].left_margin = word.sections[0].right_margin = Cm(2.5)
    style: Any = word.styles["Normal"]
    style.font.name, style.font.size = "Times New Roman", Pt(points)
    style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(1)
    style.paragraph_format.line_spacing = 1
    return word


def _rule(cell: Any, edges: list[str]) -> None:
    if edges:
        borders = OxmlElement("w:tcBorders")
        borders.extend(OxmlElement(f"w:{edge}", {qn("w:val"): "single", qn("w:sz"): "6"}) for edge in edges)
        cell._tc.get_or_add_tcPr().append(borders)
