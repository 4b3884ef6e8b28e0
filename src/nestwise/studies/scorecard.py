"""What a paper reports beside what we find, judged by one rule."""

import math
from dataclasses import dataclass, field
from decimal import Decimal

import pandas as pd

REPRODUCED, DIFFERS, NOT_CHECKABLE = VERDICTS = ("reproduced", "differs", "not checkable")
COLUMNS = ["paper", "exhibit", "claim", "published", "ours", "mcse", "verdict", "note"]

_OTHER_DESIGN = "This run is smaller than the paper's, or has another design, so it gives no verdict."
_UNEXPLAINED = "We know of no cause."


@dataclass
class Scorecard:
    """The rows of one paper. Unless the run is `full_size` and of the paper's design, none is judged.

    Each method takes `why`, which says what is known of a mismatch and is shown only beside one,
    and `note`, which is always shown.
    """

    paper: str
    full_size: bool
    rows: list[tuple] = field(default_factory=list)

    def number(
        self,
        exhibit: str,
        claim: str,
        published: str,
        ours: float,
        mcse: float,
        *,
        published_mcse: float | None = None,
        why: str = _UNEXPLAINED,
        note: str = "",
    ) -> None:
        """Judge a number, given as printed, such as ``"0.068"`` or ``"<.001"``.

        It is reproduced if ours lies within three combined Monte Carlo errors plus half its last
        printed digit. The paper's error is taken to equal ours, unless `published_mcse` gives it.
        """
        printed = Decimal(published.removeprefix("<"))
        error = math.hypot(mcse, mcse if published_mcse is None else published_mcse)
        gap = ours - float(printed)
        distance = gap if published.startswith("<") else abs(gap)
        close = distance <= 3 * error + 0.5 * 10.0 ** int(printed.as_tuple().exponent)
        self._add(
            exhibit, claim, published, ours, mcse, None if math.isnan(gap + error) else close, why, note
        )

    def claim(
        self,
        exhibit: str,
        claim: str,
        published: str,
        ours: str | float,
        holds: bool | None,
        *,
        predicate: str,
        mcse: float = math.nan,
        why: str = _UNEXPLAINED,
        note: str = "",
    ) -> None:
        """Judge a claim in words: `predicate` states the test, and `holds` is its outcome, if any."""
        self._add(exhibit, claim, published, ours, mcse, holds, why, f"Test: {predicate} {note}")

    def unchecked(self, exhibit: str, claim: str, published: str, ours: str | float, note: str) -> None:
        """Record something that cannot be checked, with the reason."""
        self.rows.append((self.paper, exhibit, claim, published, ours, math.nan, NOT_CHECKABLE, note))

    def table(self) -> pd.DataFrame:
        """Return the rows, in the columns of ``results/scorecard.csv``."""
        return pd.DataFrame(self.rows, columns=COLUMNS)

    def _add(
        self,
        exhibit: str,
        claim: str,
        published: str,
        ours: str | float,
        mcse: float,
        holds: bool | None,
        why: str,
        note: str,
    ) -> None:
        if not self.full_size:
            verdict, reason = NOT_CHECKABLE, _OTHER_DESIGN
        elif holds is None:
            verdict, reason = NOT_CHECKABLE, "This run has no value for it."
        else:
            verdict, reason = (REPRODUCED, "") if holds else (DIFFERS, why)
        self.rows.append(
            (self.paper, exhibit, claim, published, ours, mcse, verdict, f"{note.strip()} {reason}".strip())
        )
