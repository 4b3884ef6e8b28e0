"""What a paper reports beside what we find, why the two differ, and what other readings would give."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from nestwise.studies import causes, conclusions
from nestwise.studies.causes import Cause
from nestwise.studies.readings import SECOND_LIST
from nestwise.studies.rule import DIFFERS, INCONCLUSIVE, NOT_CHECKABLE, REPRODUCED, Judgement, unchecked

COLUMNS = ["paper", "exhibit", "claim", "published", "ours", "mcse", "verdict", "note", "link", "cause"]
COLUMNS += ["reason", "conclusion"]
MARKS = {REPRODUCED: "✓", DIFFERS: "≠", INCONCLUSIVE: "?"}

_OTHER_DESIGN = "This run is smaller than the paper's, or has another design, so it gives no verdict."


@dataclass(frozen=True)
class Claim:
    """A number or statement of a paper, and its `test`, which takes a run of the study.

    Attributes
    ----------
    exhibit
        The part of the paper that has it.
    shown_in
        The exhibit of our chapter that holds the evidence, if that is another.
    cause
        What we think happened, if the claim differs.
    is_entry
        Whether it is one cell of a table, where a mark shows its verdict.
    """

    key: Hashable
    exhibit: str
    text: str
    published: str
    test: Callable[[Any], Judgement]
    shown_in: str = ""
    cause: Cause = causes.UNKNOWN
    is_entry: bool = False


@dataclass(frozen=True)
class Rerun:
    """A reading, as a function that gives its run.

    Attributes
    ----------
    every_claim
        Whether it is cheap enough to be tested on the reproduced claims too.
    parts
        The parts of the paper that it can change, if not all.
    precise
        Gives a run with more replications, for the claims whose keys it is given.
    """

    run: Callable[[], Any]
    every_claim: bool = False
    parts: Collection[str] = ()
    precise: Callable[[list[Any]], Any] | None = None


class _UnderReading(NamedTuple):
    """A row of `Scorecard.readings`."""

    exhibit: str
    claim: str
    published: str
    main: str
    reading: str
    ours: str | float
    mcse: float
    verdict: str
    changed: bool
    open: bool
    list: int
    precise: bool
    paper_too_noisy: bool
    cause: str
    proposed: bool


def anchor(exhibit: str) -> str:
    """Return the id of an exhibit on its page."""
    return "exhibit-" + "-".join(exhibit.lower().split())


class Scorecard:
    """The claims of one paper, judged on `run`. Unless that is `full_size` and of its design, none is.

    The claims whose verdict is among `open_verdicts` are judged again under each of the `readings`. A costly
    reading of the second list is tested only on the differences that the first brought to no agreement.
    """

    def __init__(
        self,
        paper: str,
        full_size: bool,
        claims: Iterable[Claim],
        run: Any,
        readings: Mapping[str, Rerun] | None = None,
        open_verdicts: Collection[str] = (DIFFERS,),
    ) -> None:
        self.paper, self.full_size = paper, full_size
        self.claims = {claim.key: claim for claim in claims}
        self.found = {key: claim.test(run) for key, claim in self.claims.items()}
        if not full_size:
            for key, found in self.found.items():
                if found.verdict != NOT_CHECKABLE:
                    self.found[key] = replace(unchecked(found.ours, _OTHER_DESIGN), mcse=found.mcse)
        self.open = [key for key, found in self.found.items() if found.verdict in open_verdicts]
        self.under: dict[str, dict[Hashable, Judgement]] = {}
        self._precise: dict[str, list[Hashable]] = {}
        if readings and self.open:
            for name, reading in readings.items():
                self._judge_under(name, reading)

    def _list_of(self, reading: str) -> int:
        return 2 if reading in SECOND_LIST.get(self.paper, {}) else 1

    def _keys_to_judge(self, name: str, reading: Rerun) -> list[Hashable]:
        if reading.every_claim:
            return list(self.claims)
        if self._list_of(name) == 1:
            return self.open
        so_far = self.readings()
        first = so_far[so_far["explains"] & so_far["list"].eq(1)]
        agreed = set(first.loc[first["verdict"] == REPRODUCED, "claim"])
        return [
            k for k in self.open if self.found[k].verdict == DIFFERS and self.claims[k].text not in agreed
        ]

    def _judge_under(self, name: str, reading: Rerun) -> None:
        keys = self._keys_to_judge(name, reading)
        if not keys:
            return
        run = reading.run()
        judged = {key: self.found[key] for key in keys}
        for key in keys:
            if not reading.parts or self.claims[key].exhibit in reading.parts:
                judged[key] = self.claims[key].test(run)
        unsure = [
            key for key in keys if self.found[key].verdict == DIFFERS and judged[key].verdict == INCONCLUSIVE
        ]
        if unsure and reading.precise:
            self._precise[name] = unsure
            run = reading.precise(unsure)
            judged |= {key: self.claims[key].test(run) for key in unsure}
        self.under[name] = judged

    def mark(self, key: Hashable) -> str:
        """Return what to put after a table's cell to show its verdict: nothing, if it has none."""
        verdict = self.found[key].verdict if key in self.found else ""
        return f"\u00a0{MARKS[verdict]}" if verdict in MARKS else ""

    def table(self) -> pd.DataFrame:
        """Return the rows, in the columns of ``results/scorecard.csv``."""
        rows = []
        for key, claim in self.claims.items():
            found = self.found[key]
            differs = found.verdict == DIFFERS
            rows.append(
                {
                    "paper": self.paper,
                    "exhibit": claim.exhibit,
                    "claim": claim.text,
                    "published": claim.published,
                    "ours": found.ours,
                    "mcse": found.mcse,
                    "verdict": found.verdict,
                    "note": found.note,
                    "link": f"notebooks/{self.paper}.html#{anchor(claim.shown_in or claim.exhibit)}",
                    "cause": claim.cause.title if differs else "",
                    "reason": claim.cause.reason if differs else found.reason,
                    "conclusion": conclusions.tested_by(self.paper, key),
                }
            )
        return pd.DataFrame(rows, columns=COLUMNS)

    def readings(self) -> pd.DataFrame:
        """Return each claim under each reading that it was tested on, beside its ``main`` verdict.

        ``changed`` is false where the reading leaves our value as it is, ``list`` is the reading's, and
        ``precise`` says that the row got more replications. A reading is ``proposed`` for a row that
        differs if it tests that row's ``cause``. `causes.weighed` adds the last three columns.
        """
        rows = []
        for name, judged in self.under.items():
            for key, found in judged.items():
                claim, main = self.claims[key], self.found[key]
                differs = main.verdict == DIFFERS
                rows.append(
                    _UnderReading(
                        exhibit=claim.exhibit,
                        claim=claim.text,
                        published=claim.published,
                        main=main.verdict,
                        reading=name,
                        ours=found.ours,
                        mcse=found.mcse,
                        verdict=found.verdict,
                        changed=found.verdict != main.verdict or str(found.ours) != str(main.ours),
                        open=key in self.open,
                        list=self._list_of(name),
                        precise=key in self._precise.get(name, ()),
                        paper_too_noisy=found.paper_too_noisy,
                        cause=claim.cause.title if differs else "",
                        proposed=differs and claim.cause.reading == name,
                    )
                )
        table = pd.DataFrame(rows, columns=list(_UnderReading._fields))
        return causes.weighed(table.astype({"changed": bool, "open": bool, "proposed": bool}))

    def stories(self, texts: Mapping[str, str]) -> list[str]:
        """Return a paragraph (Markdown) on each cause whose reading was run: its text, and what that showed.

        `texts` go by the names of the readings. A cause that has none there is told by its reason.
        """
        evidence = causes.evidence(self.readings())
        told = {}
        for key in self.open:
            cause = self.claims[key].cause
            if cause.title in evidence:
                text = texts.get(cause.reading) or f"**{cause.title}.** {cause.reason}"
                told[cause.title] = f"{text} {evidence[cause.title]} This is the reading *{cause.reading}*."
        return list(told.values())

    def tally(self) -> str:
        """Say how many of the differences have a cause, and how many are unexplained."""
        rows = self.table()
        return causes.tally(rows.loc[rows["verdict"] == DIFFERS, "cause"])
