"""A chapter's exhibits: each has an anchor, its verdicts, the reasons why it differs, and its files."""

import re
from html import escape
from itertools import groupby
from typing import Any

import pandas as pd
from IPython.display import HTML, display

from nestwise.models.summary import readable
from nestwise.plot.readings import reading_grid
from nestwise.publish import page
from nestwise.publish.markdown import parser
from nestwise.publish.verdicts import counted, differences, for_reading, listing, worst_first
from nestwise.studies.causes import UNEXPLAINED
from nestwise.studies.readings import READINGS
from nestwise.studies.rule import DIFFERS, INCONCLUSIVE
from nestwise.studies.scorecard import COLUMNS, MARKS, Scorecard, anchor

_MARKED = {f"\u00a0{mark}": verdict for verdict, mark in MARKS.items()}


class Exhibits:
    """Shows the exhibits of the notebook `chapter`. Without a `card` they have no verdicts.

    An exhibit's name, such as ``"Table 2"``, is that of the scorecard's rows. Its `data` are saved as
    ``<chapter>-table-2.csv``, and a figure as PDF too.
    """

    def __init__(self, chapter: str, card: Scorecard | None = None) -> None:
        self._chapter, self._card = chapter, card
        self._rows = for_reading(card.table() if card else pd.DataFrame(columns=COLUMNS))
        self._rows["is_entry"] = [claim.is_entry for claim in card.claims.values()] if card else False

    def table(
        self,
        name: str,
        caption: str,
        *frames: pd.DataFrame,
        data: pd.DataFrame,
        digits: int = 3,
        beside: bool = False,
        averages: pd.DataFrame | None = None,
    ) -> None:
        """Show one or more tables under a caption (Markdown), and the paper's claims `beside` or folded.

        If the tables show `averages` of the `data`, those get a file too, ``<chapter>-table-2-averages.csv``.
        """
        files = self._saved(name, data)
        if averages is not None:
            page.save(averages, f"{self._stem(name)}-averages")
            files = {"CSV": f"{self._stem(name)}-averages.csv", "CSV by condition": files["CSV"]}
        tables = "".join(_grid(readable(frame, digits)) for frame in frames)
        text = parser().renderInline(self._caption(name, caption, files))
        heading = f'<p class="nw-table-caption nw-exhibit" id="{anchor(name)}">{text}</p>'
        display(HTML(heading + self._reasons(name) + tables + self._claims(name, beside)))

    def figure(self, name: str, drawing: Any, caption: str, alt: str, data: pd.DataFrame | None) -> None:
        """Show a figure as `page.figure` does. Only a diagram has no `data`."""
        files = {} if data is None else self._saved(name, data)
        files["PDF"] = f"{self._stem(name)}.pdf"
        page.save_pdf(drawing, self._stem(name))
        display(HTML(f'<div class="nw-exhibit" id="{anchor(name)}"></div>{self._reasons(name)}'))
        page.figure(drawing, self._caption(name, caption, files), alt)
        if claims := self._claims(name, beside=False):
            display(HTML(claims))

    def readings(self) -> None:
        """Show what the other readings are, and in one figure what each does to the rows in question."""
        if self._card is None or not self._card.under:
            page.say("No other reading was run: that takes a study of the paper's size, and a difference.")
            return
        meanings = READINGS[self._chapter]
        page.say("\n".join(f"- **{name}.** {meanings[name]}" for name in self._card.under))
        found = self._card.readings()
        self.figure(
            "Readings",
            reading_grid(found),
            "Each row in question, under our main reading and under every other. A verdict is always that "
            "of the first column. A dot means that a reading does not touch the row.",
            "A grid of verdicts, with a row for each claim in question and a column for each reading.",
            found,
        )

    def account(self, *stories: str) -> None:
        """Tell what we think happened, in paragraphs (Markdown), and list what they leave unexplained."""
        if self._card is None or not self._card.under:
            page.say("This run has no readings to draw on.")
            return
        for story in stories:
            page.say(story)
        unexplained = self._rows[self._rows["cause"].str.startswith(UNEXPLAINED)]
        if len(unexplained):
            display(differences(unexplained))

    def _stem(self, name: str) -> str:
        return anchor(name).replace("exhibit", self._chapter, 1)

    def _saved(self, name: str, data: pd.DataFrame) -> dict[str, str]:
        page.save(data, self._stem(name))
        return {"CSV": f"{self._stem(name)}.csv"}

    def _own(self, name: str) -> pd.DataFrame:
        return self._rows[self._rows["link"].str.endswith(f"#{anchor(name)}")]

    def _caption(self, name: str, caption: str, files: dict[str, str]) -> str:
        """The first count is the scorecard's for this exhibit. Rows from other parts stay apart."""
        counts: list[str] = []
        for part, own in self._own(name).groupby("exhibit", sort=False):
            if part == name:
                counts.insert(0, f"<b>Verdicts:</b> {counted(own['verdict'])}.")
            else:
                counts.append(f"Claims of the paper's {part} that it tests: {counted(own['verdict'])}.")
        verdicts = f' <span class="nw-tally">{" ".join(counts)}</span>' if counts else ""
        links = " ".join(
            f'<a class="nw-file" download href="results/{file}">{label}</a>' for label, file in files.items()
        )
        return f"**{name}.** {caption}{verdicts} {links}"

    def _reasons(self, name: str) -> str:
        """Return why the exhibit differs. It comes first, so that a link from the scorecard lands on it."""
        rows = self._own(name)
        return differences(rows, links=False).data if DIFFERS in set(rows["verdict"]) else ""

    def _claims(self, name: str, beside: bool) -> str:
        """Return the other rows. An entry of the table has its mark, and needs words only if inconclusive."""
        rows = self._own(name)
        rows = rows[rows["verdict"].ne(DIFFERS) & (~rows["is_entry"] | rows["verdict"].eq(INCONCLUSIVE))]
        if rows.empty:
            return ""
        title = (
            "The inconclusive entries" if rows["is_entry"].all() else "What the paper says, and what we find"
        )
        state, lines = " open" if beside else "", listing(worst_first(rows), links=False)
        return f"<details{state}><summary>{title} ({len(rows)})</summary>{lines}</details>"


def _grid(text: pd.DataFrame) -> str:
    """Lay out a table of text narrowly: each outer level of its index becomes a heading across the rows."""
    table = f'<table class="nw-grid"><thead>{_head(text)}</thead><tbody>{_body(text)}</tbody></table>'
    return f'<div class="nw-table tex2jax_ignore mathjax_ignore">{table}</div>'


def _head(text: pd.DataFrame) -> str:
    """Return a row for each level of the columns. In the upper ones, neighbours of one name share a cell."""
    rows = []
    for level in range(text.columns.nlevels):
        names = text.columns.get_level_values(level)
        if level == text.columns.nlevels - 1:
            corner = escape(str(text.index.names[-1] or ""))
            spans = [(name, 1) for name in names]
        else:
            corner = ""
            spans = [(name, len(list(neighbours))) for name, neighbours in groupby(names)]
        cells = "".join(f'<th colspan="{span}">{escape(str(name))}</th>' for name, span in spans)
        rows.append(f"<tr><th>{corner}</th>{cells}</tr>")
    return "".join(rows)


def _body(text: pd.DataFrame) -> str:
    labels = text.index.to_frame(index=False).astype(str).to_numpy().tolist()
    rows: list[str] = []
    last_outer: list[str] = []
    for (*outer, inner), values in zip(labels, text.to_numpy(), strict=True):
        if outer != last_outer:
            title = ". ".join(f"{name}: {key}" for name, key in zip(text.index.names, outer, strict=False))
            rows.append(f'<tr class="nw-band"><th colspan="{text.shape[1] + 1}">{escape(title)}</th></tr>')
            last_outer = outer
        rows.append(f"<tr><th>{escape(inner)}</th>{''.join(map(_cell, values))}</tr>")
    return "".join(rows)


def _cell(text: str) -> str:
    """Style a cell by the verdict whose mark ends it, or as words if it holds more than numbers."""
    if text[-2:] in _MARKED:
        return f'<td class="nw-{_MARKED[text[-2:]]}">{escape(text)}</td>'
    if re.search(r"[a-z;]|n[₁₂₃]", text):
        return f'<td class="nw-words">{escape(text)}</td>'
    return f"<td>{escape(text)}</td>"
