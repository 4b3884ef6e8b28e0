"""The scorecard file read back, and its rows as sentences that open line by line."""

from html import escape
from pathlib import Path

import pandas as pd
from IPython.display import HTML

from nestwise.models.summary import format_number
from nestwise.studies.rule import DIFFERS, INCONCLUSIVE, NOT_CHECKABLE, REPRODUCED
from nestwise.studies.scorecard import COLUMNS, MARKS

_MOST_OPEN = 8  # an exhibit with more differences than this starts folded
_COARSE_ERROR = 0.3  # from this Monte Carlo error up, one decimal says all there is
_SIGNS = {REPRODUCED: "✓", NOT_CHECKABLE: "–", **MARKS}
_OUTCOMES = {
    REPRODUCED: "The test passed",
    DIFFERS: "The test failed",
    INCONCLUSIVE: "The noise leaves the test open",
    NOT_CHECKABLE: "There is no verdict",
}


def read_scorecard(path: Path) -> pd.DataFrame:
    """Read a ``scorecard.csv`` as text, with our numbers rounded for reading. An absent file has no rows."""
    if not path.exists():
        return pd.DataFrame(columns=COLUMNS)
    rows = pd.read_csv(path, dtype=str, keep_default_na=False)
    rows = rows.replace(r"^'(?=\s*[=+\-@])", "", regex=True)  # undoes what `inert` does for spreadsheets
    return for_reading(rows)


def for_reading(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a scorecard's rows as text, with our numbers rounded."""
    rows = rows.reindex(columns=COLUMNS)  # a file of version 0.1 has no link and no cause
    rows = rows.astype(object).where(rows.notna(), "").astype(str)
    noisy = pd.to_numeric(rows["mcse"], errors="coerce") >= _COARSE_ERROR
    for column in ("ours", "mcse"):
        is_count = rows[column].str.isdigit()
        numbers = pd.to_numeric(rows[column], errors="coerce")[~is_count].dropna()
        rows.loc[numbers.index, column] = [format_number(x, 1 if noisy[i] else 3) for i, x in numbers.items()]
    return rows


def badge(verdict: str) -> str:
    """Return a verdict with its sign, as HTML."""
    kind = escape(verdict.replace(" ", "-"))
    return f'<span class="nw-verdict nw-{kind}">{_SIGNS.get(verdict, "")}\u00a0{escape(verdict)}</span>'


def listing(rows: pd.DataFrame, links: bool = True) -> str:
    """Return rows as HTML: a sentence for each, with its test folded under it, and a link to its exhibit."""
    lines = "".join(_line(row, links) for _, row in rows.iterrows())
    return f'<div class="nw-rows tex2jax_ignore mathjax_ignore">{lines}</div>'


def differences(rows: pd.DataFrame) -> HTML:
    """List the rows of `read_scorecard` that differ from the paper, by exhibit."""
    parts = []
    for exhibit, part in rows[rows["verdict"] == DIFFERS].groupby("exhibit"):
        title = f"<strong>{escape(str(exhibit))}</strong> ({len(part)})"
        state = " open" if len(part) <= _MOST_OPEN else ""
        parts.append(f"<details{state}><summary>{title}</summary>{listing(part)}</details>")
    return HTML(f'<div class="nw-differences tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>')


def every_row(rows: pd.DataFrame) -> HTML:
    """List all the rows of `read_scorecard`, folded by verdict."""
    folds = []
    for verdict in _OUTCOMES:
        part = rows[rows["verdict"] == verdict]
        if len(part):
            title = f"{badge(verdict)} ({len(part)})"
            folds.append(f"<details><summary>{title}</summary>{listing(part)}</details>")
    return HTML("".join(folds))


def _line(row: pd.Series, links: bool) -> str:
    exhibit, claim, published, ours, mcse, note, cause = (
        escape(row[name]) for name in ("exhibit", "claim", "published", "ours", "mcse", "note", "cause")
    )
    error = f" (MCSE\u00a0{mcse})" if mcse and float(mcse.replace(",", "")) else ""
    sentences = []
    if published:
        sentences.append(f"The paper: <b>{published}</b>.")
    if ours:
        opening = "Ours:" if row["verdict"] == NOT_CHECKABLE else "We find"
        sentences.append(f"{opening} <b>{ours}</b>{error}.")
    sentences.append(f"{_OUTCOMES.get(row['verdict'], 'The verdict')}: {badge(row['verdict'])}.")
    if cause:
        sentences.append(f"<i>{cause}</i>")
    if links and row["link"]:  # the scorecard's page lies beside the chapters, in the book and outside it
        claim = f'<a href="./{escape(row["link"].rpartition("/")[2])}">{exhibit}</a>: {claim}'
    return f"<details><summary>{claim}. <span>{' '.join(sentences)}</span></summary><p>{note}</p></details>"
