"""The scorecard file read back, and its conclusions, causes and rows as sentences."""

from collections.abc import Mapping
from html import escape
from pathlib import Path

import pandas as pd
from IPython.display import HTML

from nestwise.models.summary import format_number
from nestwise.studies import conclusions as main
from nestwise.studies.causes import UNEXPLAINED
from nestwise.studies.rule import DIFFERS, INCONCLUSIVE, NOT_CHECKABLE, REPRODUCED
from nestwise.studies.scorecard import COLUMNS, MARKS

WORST_FIRST = (DIFFERS, INCONCLUSIVE, REPRODUCED, NOT_CHECKABLE)

_MOST_OPEN = 4  # more rows than this with one reason start folded
_COARSE_ERROR = 0.1  # from this Monte Carlo error up, one decimal says all there is
_SIGNS = {NOT_CHECKABLE: "–", **MARKS}
_STANDING_SIGNS = {main.HOLDS: "✓", main.IN_PART: "±", main.FAILS: "≠", main.OPEN: "?", main.UNCHECKED: "–"}
_AS_TEXT = "tex2jax_ignore mathjax_ignore"


def read_scorecard(path: Path) -> pd.DataFrame:
    """Read a ``scorecard.csv`` as text, with our numbers rounded for reading. An absent file has no rows."""
    if not path.exists():
        return pd.DataFrame(columns=COLUMNS)
    rows = pd.read_csv(path, dtype=str, keep_default_na=False)
    rows = rows.replace(r"^'(?=\s*[=+\-@])", "", regex=True)  # undoes what `inert` does for spreadsheets
    return for_reading(rows)


def for_reading(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a scorecard's rows as text, with our numbers rounded."""
    rows = rows.reindex(columns=COLUMNS)  # a file of an earlier version lacks the last ones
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


def counted(verdicts: pd.Series) -> str:
    """Return how many `verdicts` there are of each kind, as HTML."""
    counts = verdicts.value_counts()
    return ", ".join(f"{badge(verdict)} {counts[verdict]}" for verdict in WORST_FIRST if verdict in counts)


def listing(rows: pd.DataFrame, links: bool = True, reasons: bool = True) -> str:
    """Return rows as HTML: each one's claim with a link to its exhibit, both values, verdict and reason."""
    lines = "".join(_line(row, links, reasons) for _, row in rows.iterrows())
    return f'<div class="nw-rows {_AS_TEXT}">{lines}</div>'


def conclusions(rows: pd.DataFrame, tests: bool = True) -> HTML:
    """List the main conclusions that the rows of `read_scorecard` test, and whether each holds.

    With `tests`, each conclusion opens onto its rows.
    """
    items = []
    for paper, part in rows.groupby("paper"):
        for text in main.CONCLUSIONS.get(str(paper), {}):
            own = worst_first(part[part["conclusion"] == text])
            if own.empty:
                continue
            standing = main.standing(own["verdict"])
            label = f"{_STANDING_SIGNS[standing]}\u00a0{standing.capitalize()}"
            html = f"<b>{label}.</b> {escape(text)} <span>Its tests: {counted(own['verdict'])}</span>"
            if tests:
                html = f'<details class="nw-lookup"><summary>{html}</summary>{listing(own)}</details>'
            items.append(f'<div class="nw-{standing.replace(" ", "-")}">{html}</div>')
    return HTML(f'<div class="nw-conclusions {_AS_TEXT}">{"".join(items)}</div>')


def differences(rows: pd.DataFrame, evidence: Mapping[str, str] | None = None, links: bool = True) -> HTML:
    """List the rows of `read_scorecard` that differ from the paper, by cause, with their reasons.

    `evidence` has a further sentence for some of the causes. Without `links` the list stands at its own
    table, whose marks show the entries, so a long run of those is only counted.
    """
    differing = rows[rows["verdict"] == DIFFERS]
    differing = differing.sort_values("cause", key=lambda c: c.str.startswith(UNEXPLAINED), kind="stable")
    boxes = []
    for cause, part in differing.groupby("cause", sort=False):
        html = f"<p><b>{escape(str(cause))}</b></p>"
        html += "".join(_explained(own, links) for _, own in part.groupby("reason", sort=False))
        if evidence and cause in evidence:
            html += f'<p class="nw-evidence">{escape(evidence[str(cause)])}</p>'
        boxes.append(f'<div class="nw-cause">{html}</div>')
    return HTML(f'<div class="nw-differences {_AS_TEXT}">{"".join(boxes)}</div>')


def cause_links(rows: pd.DataFrame) -> HTML:
    """List the causes of the rows that differ, each with links to the exhibits that give the reason."""
    items = []
    for cause, part in rows[rows["verdict"] == DIFFERS].groupby("cause", sort=False):
        places = ", ".join(f"{_link(own.iloc[0])} ({len(own)})" for _, own in part.groupby("link"))
        items.append(f"<li>{escape(str(cause))}: {places}.</li>")
    heading = "<p>What differs, by cause:</p>" if items else ""
    return HTML(f'{heading}<ul class="{_AS_TEXT}">{"".join(items)}</ul>')


def every_row(rows: pd.DataFrame) -> HTML:
    """List all the rows of `read_scorecard`, folded by verdict."""
    folds = []
    for verdict, part in worst_first(rows).groupby("verdict", sort=False):
        title = f"{badge(str(verdict))} ({len(part)})"
        folds.append(f'<details class="nw-lookup"><summary>{title}</summary>{listing(part)}</details>')
    return HTML("".join(folds))


def worst_first(rows: pd.DataFrame) -> pd.DataFrame:
    places = {verdict: place for place, verdict in enumerate(WORST_FIRST)}
    return rows.sort_values("verdict", key=lambda verdicts: verdicts.map(places), kind="stable")


def _explained(rows: pd.DataFrame, links: bool) -> str:
    """Show rows that have one reason, which is then given once."""
    reason = rows["reason"].iloc[0]
    if len(rows) == 1 or not reason:
        return listing(rows, links)
    lines = listing(rows, links, reasons=False)
    if len(rows) > _MOST_OPEN and links:
        exhibits = escape(" and ".join(rows["exhibit"].unique()))
        lines = f"<details><summary>The {len(rows)} entries of {exhibits}</summary>{lines}</details>"
    elif len(rows) > _MOST_OPEN:
        lines = f'<p class="nw-evidence">This applies to {len(rows)} of the entries marked ≠.</p>'
    return f"<p>{escape(reason)}</p>{lines}"


def _line(row: pd.Series, links: bool, reasons: bool) -> str:
    claim, published, ours, mcse = (escape(row[name]) for name in ("claim", "published", "ours", "mcse"))
    if links and row["link"]:
        claim = f"{_link(row)}: {claim}"
    error = f" (Monte Carlo error\u00a0{mcse})" if mcse and float(mcse.replace(",", "")) else ""
    values = [badge(row["verdict"]) + "."]
    if published:
        values.append(f"The paper: <b>{published}</b>.")
    if ours:
        opening = "Ours:" if row["verdict"] == NOT_CHECKABLE else "We find"
        values.append(f"{opening} <b>{ours}</b>{error}.")
    reason = f' <span class="nw-reason">{escape(row["reason"] or row["note"])}</span>' if reasons else ""
    return f'<p class="nw-row">{claim}. <span>{" ".join(values)}</span>{reason}</p>'


def _link(row: pd.Series) -> str:
    """The scorecard's page lies beside the chapters, in the book and outside it."""
    return f'<a href="./{escape(row["link"].rpartition("/")[2])}">{escape(row["exhibit"])}</a>'
