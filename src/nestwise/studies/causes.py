"""Why a row differs: the cause that we propose, and what the other readings show of it."""

import math
from dataclasses import dataclass

import pandas as pd

from nestwise.studies.rule import DIFFERS, INCONCLUSIVE, REPRODUCED

UNEXPLAINED = "Unexplained"  # opens the title of every cause that no reading supports


@dataclass(frozen=True)
class Cause:
    """What we think happened, if a row differs.

    Attributes
    ----------
    title
        A few words, which the rows of one cause share.
    reason
        One or two sentences that a reader of the paper understands without any other page.
    reading
        The reading that puts it to the test. A guess that we doubt, or have not tested, names none.
    """

    title: str
    reason: str
    reading: str = ""


UNKNOWN = Cause(
    UNEXPLAINED,
    "We have found no reason for this difference. It may be chance, since among hundreds of comparisons a "
    "few miss.",
)


def weighed(found: pd.DataFrame) -> pd.DataFrame:
    """Add how many differences each reading ``removes``, and how many other rows it ``breaks``.

    ``breaks`` is missing where a reading was tested only on the rows in question. A reading ``explains`` a
    row if it is the one ``proposed`` for it, and the row no longer differs.
    """
    gone = found["main"].eq(DIFFERS) & found["verdict"].isin([REPRODUCED, INCONCLUSIVE])
    broken = found["verdict"].eq(DIFFERS).astype(float).where(~found["open"])
    removes = gone.groupby(found["reading"]).transform("sum")
    breaks = broken.groupby(found["reading"]).transform("sum", min_count=1)
    return found.assign(removes=removes, breaks=breaks, explains=gone & found["proposed"])


def evidence(found: pd.DataFrame) -> dict[str, str]:
    """Say for each cause what its reading did to its rows. `found` is a table of `Scorecard.readings`."""
    if "proposed" not in found:  # a file of version 0.2
        return {}
    said = {}
    for title, rows in found[found["proposed"]].groupby("cause", sort=False):
        count = rows["verdict"].value_counts()
        outcomes = [
            _counted(count.get(REPRODUCED, 0), "agrees with the paper", "agree with the paper"),
            _counted(count.get(INCONCLUSIVE, 0), "is too noisy to tell", "are too noisy to tell"),
            _counted(count.get(DIFFERS, 0), "still differs", "still differ"),
        ]
        sentence = f"When we redo the study that way, {' and '.join(filter(None, outcomes))}."
        breaks = rows["breaks"].iloc[0]
        if math.isnan(breaks):
            sentence += " We did not redo the paper's other rows."
        elif breaks:
            sentence += f" But {breaks:.0f} other {'row' if breaks == 1 else 'rows'} would then differ."
        if rows["list"].iloc[0] == 2:
            sentence += " We thought of this only after other ideas had failed, so it is weaker evidence."
        said[str(title)] = sentence
    return said


def tally(causes: pd.Series) -> str:
    """Say how many of the rows that differ have a cause (Markdown). `causes` holds their titles."""
    if causes.empty:
        return ""
    unexplained = (causes.eq("") | causes.str.startswith(UNEXPLAINED)).sum()
    differences = "1 difference" if len(causes) == 1 else f"{len(causes)} differences"
    return (
        f"Of {differences}, we can name **a possible cause for {len(causes) - unexplained}**, and leave "
        f"**{unexplained} unexplained**."
    )


def _counted(count: int, singular: str, plural: str) -> str:
    if count == 0:
        return ""
    return f"1 row {singular}" if count == 1 else f"{count} rows {plural}"
