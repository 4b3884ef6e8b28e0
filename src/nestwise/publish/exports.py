"""Tables for a manuscript, in LaTeX and Markdown. Whatever is in a cell stays text."""

import re
from collections.abc import Callable

import pandas as pd

from nestwise.models.summary import readable

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
}


def to_latex(frame: pd.DataFrame, digits: int = 3) -> str:
    """Return a table as a LaTeX ``tabular``, which needs the package booktabs.

    Examples
    --------
    >>> print(to_latex(pd.DataFrame({"term": ["a_b"], "share": [0.25]})).splitlines()[4])
    a\\_b & 0.250 \\\\
    """

    def escape(text: str) -> str:
        # At the start of a row, [ and * would continue the line break before them.
        return re.sub(r"^([\[*])", r"{\1}", text.translate(str.maketrans(_LATEX)))

    return _cells(frame, digits, escape).to_latex(index=False, escape=False)


def to_markdown(frame: pd.DataFrame, digits: int = 3) -> str:
    """Return a table as a Markdown pipe table."""

    def escape(text: str) -> str:
        return re.sub(r"[\\`*_<>|$&{}~^@]|(?<=\])[(\[]", r"\\\g<0>", text)

    return _cells(frame, digits, escape).to_markdown(index=False, disable_numparse=True) + "\n"


def _cells(frame: pd.DataFrame, digits: int, escape: Callable[[str], str]) -> pd.DataFrame:
    """Return the table as escaped text, with an index that does more than count as its first columns."""

    def cell(value: object) -> str:
        return escape(" ".join(str(value).split()))

    text = readable(frame, digits)
    if any(frame.index.names) or frame.index.dtype.kind != "i":
        text = text.rename_axis([name or "" for name in frame.index.names]).reset_index(allow_duplicates=True)
    return text.map(cell).rename(columns=cell)
