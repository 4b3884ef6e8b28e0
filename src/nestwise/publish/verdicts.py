"""The scorecard file read back, and its differences as a list that opens line by line."""

from html import escape
from pathlib import Path

import pandas as pd
from IPython.display import HTML

from nestwise.models.summary import format_number
from nestwise.studies.scorecard import COLUMNS, DIFFERS

_MOST_OPEN = 8  # an exhibit with more differences than this starts folded
_COARSE_ERROR = 0.3  # from this Monte Carlo error up, one decimal says all there is


def read_scorecard(path: Path) -> pd.DataFrame:
    """Return the rows as text, with our numbers rounded for reading. An absent file has no rows."""
    if not path.exists():
        return pd.DataFrame(columns=COLUMNS)
    rows = pd.read_csv(path, dtype=str, keep_default_na=False)
    rows = rows.replace(r"^'(?=\s*[=+\-@])", "", regex=True)  # what `page.inert` put there for spreadsheets
    noisy = pd.to_numeric(rows["mcse"], errors="coerce") >= _COARSE_ERROR
    for column in ("ours", "mcse"):
        numbers = pd.to_numeric(rows[column], errors="coerce").dropna()
        rows.loc[numbers.index, column] = [format_number(x, 1 if noisy[i] else 3) for i, x in numbers.items()]
    return rows


def differences(rows: pd.DataFrame) -> HTML:
    """List the rows that differ, by exhibit: the claim and both values, with the note folded under them."""
    parts = []
    for exhibit, part in rows[rows["verdict"] == DIFFERS].groupby("exhibit"):
        lines = "".join(_line(row) for _, row in part.iterrows())
        title = f"<strong>{escape(str(exhibit))}</strong> ({len(part)})"
        state = " open" if len(part) <= _MOST_OPEN else ""
        parts.append(f"<details{state}><summary>{title}</summary>{lines}</details>")
    return HTML(f'<div class="nw-differences tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>')


def _line(row: pd.Series) -> str:
    claim, published, ours, mcse, note = map(escape, row[["claim", "published", "ours", "mcse", "note"]])
    values = f"Paper: <b>{published}</b>. Ours: <b>{ours}</b>{f' ± {mcse}' if mcse else ''}."
    return f"<details><summary>{claim}. <span>{values}</span></summary><p>{note}</p></details>"
