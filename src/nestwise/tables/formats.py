"""A table and its file formats. Whatever is in a cell, a title or a note stays text in each of them."""

import re
from dataclasses import dataclass
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from docutils.utils.math.unichar2tex import uni2tex_table

from nestwise.errors import UsageError, choose
from nestwise.models.summary import readable

SUFFIXES = (".docx", ".tex", ".html", ".md", ".csv")
_LINE, _PAGE = 66, 42  # characters that fit across a page of LaTeX, and lines that fit down it
_LATEX = {chr(code): f"${command.strip()}$" for code, command in uni2tex_table.items() if code > 0xFF}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "–": "--",
    "−": "$-$",
    "′": "$'$",
}


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    """What `nestwise.table` returns. It prints as text, shows itself in a notebook, and can `save` itself.

    Attributes
    ----------
    cells : DataFrame
        The text, with the row labels as its first `labels` columns.
    numbers : DataFrame
        The same table at full precision, with each number in a cell of its own.
    rules : tuple of int
        The rows that start a new part.
    """

    cells: pd.DataFrame
    numbers: pd.DataFrame
    labels: int = 1
    rules: tuple[int, ...] = ()
    title: str = ""
    note: str = ""

    def save(self, path: str | PathLike[str]) -> None:
        """Write the table to a file, in the format of its ending: .docx, .tex, .html, .md or .csv.

        A CSV holds `numbers`, since a spreadsheet would read a standard error in brackets as negative.
        """
        path = Path(path).expanduser()
        choose("The ending of a table's file", suffix := path.suffix.lower(), SUFFIXES)
        if not path.parent.is_dir():
            raise UsageError(f"There is no folder {str(path.parent)!r} to save the table in.")
        if suffix == ".docx":
            parts = self._typeset(), self.labels, self.rules, _line(self.title), _line(self.note)
            from nestwise.tables.word import document, write  # slow to import

            write(document(*parts), path)
        elif suffix == ".csv":
            inert(self.numbers).to_csv(path, index=False, encoding="utf-8-sig")  # the mark is for Excel
        else:
            spell = {".tex": self.to_latex, ".md": self.to_markdown, ".html": self._page}[suffix]
            path.write_text(spell(), encoding="utf-8")

    def to_latex(self) -> str:
        """Return a ``tabular``, which needs the package booktabs. With a title it is inside a ``table``.

        One that is too long for a page is a ``longtable``, and needs that package too.
        """
        text = self._typeset().map(_latex).rename(columns=_latex)
        columns = "l" * self.labels + "c" * (text.shape[1] - self.labels)
        lengths = [max(map(len, [name, *cells])) + 2 for name, cells in self.cells.items()]
        room = _LINE - sum(lengths[1:])
        if wraps := self.labels == 1 and _LINE / 3 < room < lengths[0]:
            columns = rf"p{{{(room - 3) / _LINE:.2f}\linewidth}}{columns[1:]}"  # long labels wrap
            text.isetitem(0, "\\raggedright " + text.iloc[:, 0])
        lines = text.to_latex(index=False, escape=False, column_format=columns).splitlines()
        for row in sorted(self.rules, reverse=True):
            lines.insert(lines.index(r"\midrule") + 1 + row, r"\midrule")
        height = len(text) + len(self.note) / (1.5 * _LINE)
        if wraps:
            height += (self.cells.iloc[:, 0].str.len() // room).sum()
        if is_long := height > _PAGE:
            lines = _over_pages(lines, _latex(self.title))
        if sum(lengths) > _LINE and not wraps:
            size = "footnotesize" if sum(lengths) < 1.35 * _LINE else "scriptsize"
            lines = [rf"{{\{size}\setlength{{\tabcolsep}}{{3pt}}\noindent", *lines, r"\par}"]
        if self.note:
            lines.append(rf"\par\smallskip{{\footnotesize\noindent\emph{{Note.}} {_latex(self.note)}\par}}")
        if self.title and not is_long:
            lines = [r"\begin{table}", rf"\caption{{{_latex(self.title)}}}", *lines, r"\end{table}"]
        return "\n".join(lines) + "\n"

    def to_markdown(self) -> str:
        """Return a pipe table."""
        text = self.cells.map(as_markdown).rename(columns=as_markdown)
        parts = [f"**{as_markdown(self.title)}**"] if self.title else []
        parts.append(text.to_markdown(index=False, disable_numparse=True))
        if self.note:
            parts.append(f"*Note.* {as_markdown(self.note)}")
        return "\n\n".join(parts) + "\n"

    def to_html(self) -> str:
        """Return a fragment of HTML that carries its own style."""
        text, rule = self._typeset().map(escape), "1px solid currentColor"

        def row(cells: Any, tag: str, lines: str) -> str:
            looks = ["left" if j < self.labels else "center;white-space:nowrap" for j in range(len(cells))]
            shown = (
                f'<{tag} style="padding:1px 0.7em;border:0;{lines}text-align:{look}">{cell}</{tag}>'
                for cell, look in zip(cells, looks, strict=True)
            )
            return f'<tr style="background:none">{"".join(shown)}</tr>'

        head = row([escape(name) for name in text.columns], "th", f"border-top:{rule};")
        body = "".join(
            row(cells, "td", f"border-top:{rule};" if i in (0, *self.rules) else "")
            for i, cells in enumerate(text.to_numpy())
        )
        title = f'<p class="nw-table-caption"><b>{escape(self.title)}</b></p>' if self.title else ""
        note = f'<p style="font-size:0.85em"><em>Note.</em> {escape(self.note)}</p>' if self.note else ""
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{title}'
            f'<div class="nw-table" style="overflow-x:auto">'
            f'<table style="border-collapse:collapse;border-bottom:{rule}">'
            f"<thead>{head}</thead><tbody>{body}</tbody></table></div>{note}</div>"
        )

    def _page(self) -> str:
        title = escape(self.title or "Table")
        return f'<!doctype html>\n<meta charset="utf-8">\n<title>{title}</title>\n{self.to_html()}\n'

    def _typeset(self) -> pd.DataFrame:
        """Return the cells on one line each, with a true minus sign in those that hold only numbers."""
        text = self.cells.map(_line).rename(columns=_line)
        for j in range(self.labels, text.shape[1]):
            text.isetitem(j, text.iloc[:, j].map(_with_minus))
        return text

    def __repr__(self) -> str:
        sides = ["left"] * self.labels + ["center"] * (self.cells.shape[1] - self.labels)
        options = {"colalign": sides} if len(self.cells) else {}
        text = self.cells.to_markdown(index=False, tablefmt="simple", disable_numparse=True, **options)
        return "\n".join(filter(None, [self.title, text, self.note and f"Note. {self.note}"]))

    def _repr_html_(self) -> str:
        return self.to_html()


def from_frame(frame: pd.DataFrame, digits: int = 3, title: str = "", note: str = "") -> Table:
    """Return any DataFrame as a table. An index that does more than count becomes its first columns.

    Examples
    --------
    >>> print(from_frame(pd.DataFrame({"term": ["a_b"], "share": [0.25]})).to_latex().splitlines()[4])
    a\\_b & 0.250 \\\\
    """
    if frame.columns.nlevels > 1:
        frame = frame.set_axis([", ".join(map(str, name)) for name in frame.columns], axis=1)
    text, labels = readable(frame, digits), 1
    if any(frame.index.names) or frame.index.dtype.kind != "i":
        labels = frame.index.nlevels
        text, frame = (
            each.rename_axis([name or "" for name in frame.index.names]).reset_index(allow_duplicates=True)
            for each in (text, frame)
        )
    return Table(text.map(_line).rename(columns=_line), frame, labels, (), title, note)


def inert(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before each text that a spreadsheet would run as a formula."""

    def quote(value: Any) -> Any:
        risky = isinstance(value, str) and re.match(r"\s*[=+\-@]", value)
        return f"'{value}" if risky and not re.fullmatch(r"[+-][\d.]*%?", value) else value

    quoted = frame.rename(columns=quote)
    for position, kind in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            quoted.isetitem(position, frame.iloc[:, position].astype(object).map(quote))
    return quoted


def _line(value: object) -> str:
    """Return text on one line, without the control characters that Word and TeX refuse."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", str(value)).split())


def _with_minus(cell: str) -> str:
    numeric = re.fullmatch(r"[-+\d.,e*()\[\] ]*", cell)
    return re.sub(r"(?<![\de])-(?=\d)", "−", cell) if numeric else cell


def _latex(text: str) -> str:
    text = re.sub("-(?=-)", "-\0", _line(text)).translate(str.maketrans(_LATEX | {"\0": "{}"}))
    return re.sub(r"^([\[*])", r"{\1}", text)  # in a new row, these would continue the line break before


def _over_pages(tabular: list[str], title: str) -> list[str]:
    """Turn the lines of a ``tabular`` into those of a ``longtable``, which repeats its head on each page."""
    begin, head, body = tabular[0].replace("tabular", "longtable"), tabular[1:4], tabular[4:-1]
    caption = [rf"\caption{{{title}}} \\"] if title else []
    return [begin, *caption, *head, r"\endfirsthead", *head, r"\endhead", *body, r"\end{longtable}"]


def as_markdown(text: str) -> str:
    """Spell text so that Markdown shows it as it is."""
    return re.sub(r"[\\`*_<>|$&{}~^@]|(?<=\])[(\[]", r"\\\g<0>", _line(text))
