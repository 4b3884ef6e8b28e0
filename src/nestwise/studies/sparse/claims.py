"""The tests that turn the paper's claims in words into verdicts."""

import math

import pandas as pd

from nestwise.resources import resource
from nestwise.studies.scorecard import Scorecard
from nestwise.studies.sparse.findings import Finding, averages

MEANINGFUL = 0.1  # the paper's own threshold for a bias that matters


class Claims:
    """The published claims by key, and the scorecard on which they are judged."""

    def __init__(self, full_size: bool) -> None:
        self.card = Scorecard("sparse", full_size)
        table = pd.read_csv(resource("data/published/sparse/claims.csv"), dtype=str, index_col="key")
        self.published: dict[str, tuple[str, str, str]] = {key: tuple(row) for key, row in table.iterrows()}

    def percentage(self, key: str, ours: Finding, sign: int = 1, **notes: str) -> None:
        """Judge a printed percentage. A `sign` of -1 is for one by which something is too small."""
        exhibit, claim, published = self.published[key]
        self.card.number(
            exhibit, claim, published, 100 * sign * ours.value, 100 * ours.mcse, published_mcse=None, **notes
        )

    def within(
        self,
        key: str,
        rows: pd.DataFrame,
        low: float = -MEANINGFUL,
        high: float = MEANINGFUL,
        what: str = "a relative bias",
        **notes: str,
    ) -> None:
        """Judge that every row lies in a range, give or take three Monte Carlo errors."""
        slack = 3 * rows["mcse"]
        inside = rows["value"].between(low - slack, high + slack)
        bounds = f"at least {low:.0%}" if high == math.inf else f"from {low:.0%} to {high:.0%}"
        test = f"is {f'{low:.0%}' if low == high else bounds}, give or take three Monte Carlo errors"
        self._judge(key, rows, inside, test.replace("-", "−"), what, **notes)

    def signed(self, key: str, rows: pd.DataFrame, sign: int, what: str, **notes: str) -> None:
        """Judge that every row has one sign. `what` says what the rows are."""
        side = "above" if sign > 0 else "below"
        self._judge(key, rows, sign * rows["value"] > 0, f"is {side} zero", what, **notes)

    def not_available(self, key: str, ours: str, note: str) -> None:
        """Record a claim that cannot be checked."""
        exhibit, claim, published = self.published[key]
        self.card.unchecked(exhibit, claim, published, ours, note)

    def _judge(
        self, key: str, rows: pd.DataFrame, holds: pd.Series, test: str, what: str, **notes: str
    ) -> None:
        exhibit, claim, published = self.published[key]
        known = len(rows) > 0 and bool(rows["value"].notna().all())
        span = " to ".join(dict.fromkeys(f"{v:.1%}" for v in (rows["value"].min(), rows["value"].max())))
        count = f"each of {len(rows)} values" if len(rows) > 1 else "the value"
        self.card.claim(
            exhibit,
            claim,
            published,
            span.replace("-", "−") if known else "",
            bool(holds.all()) if known else None,
            predicate=f"{count} ({what}) {test}.",
            mcse=100 * rows["mcse"].max(),
            **notes,
        )


def contrast(first: pd.DataFrame, second: pd.DataFrame, by: list[str], ratio: bool = False) -> pd.DataFrame:
    """Return `first` less `second`, or their `ratio` less one, after averaging each within `by`."""
    both = averages(first, by).merge(averages(second, by), on=by, suffixes=("", "_other"))
    value, mcse, other, other_mcse = (
        both[c].astype(float) for c in ("value", "mcse", "value_other", "mcse_other")
    )
    if ratio:
        error = value / other * ((mcse / value) ** 2 + (other_mcse / other) ** 2) ** 0.5
        return both.assign(value=value / other - 1, mcse=error)
    return both.assign(value=value - other, mcse=(mcse**2 + other_mcse**2) ** 0.5)
