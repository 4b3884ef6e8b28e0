"""Why a row differs, as far as the readings tell. All of it is read off the table of `Scorecard.readings`.

A reading speaks for a row only if it changes our value there. It *explains* the row if the row no longer
differs under it, and it makes no more other rows differ than it removes differences.
"""

import math

import numpy as np
import pandas as pd

from nestwise.studies.readings import EXACT
from nestwise.studies.rule import DIFFERS, INCONCLUSIVE, REPRODUCED

AGREES, OPEN, UNEXPLAINED = "Agrees under", "Within the noise, but inconclusive, under", "Unexplained"
NOT_RUN = "No other reading was run."


def weighed(found: pd.DataFrame) -> pd.DataFrame:
    """Add how many rows each reading ``removes`` and ``breaks``, and whether it ``explains`` the row.

    ``breaks`` is missing where a reading was tested only on the rows in question.
    """
    gone = found["main"].eq(DIFFERS) & found["verdict"].isin([REPRODUCED, INCONCLUSIVE])
    broken = found["verdict"].eq(DIFFERS).astype(float).where(~found["open"])
    removes = gone.groupby(found["reading"]).transform("sum")
    breaks = broken.groupby(found["reading"]).transform("sum", min_count=1)
    return found.assign(removes=removes, breaks=breaks, explains=gone & (breaks.fillna(0) <= removes))


def best(found: pd.DataFrame) -> pd.DataFrame:
    """Keep each explained row's best reading: one that agrees, and then the one that gains the most rows."""
    rows = found[found["explains"]]
    rows = rows.assign(unsure=rows["verdict"] != REPRODUCED, loss=rows["breaks"].fillna(0) - rows["removes"])
    return rows.sort_values(["unsure", "loss"]).drop_duplicates("claim")[found.columns]


def cause(own: pd.DataFrame) -> str:
    """Word the cause of one row from its `own` lines. It opens with `AGREES`, `OPEN` or `UNEXPLAINED`."""
    tried = own[own["changed"]]
    sentences = []
    for opening, verdict in ((AGREES, REPRODUCED), (OPEN, INCONCLUSIVE)):
        part = tried[tried["explains"] & tried["verdict"].eq(verdict)]
        if len(part):
            sentences.append(f"{opening}: {_names(part)}.")
    if sentences:
        (first,) = best(own).itertuples()
        sentences.append(f"Under “{first.reading}” we find {_value(first.ours, first.mcse)}.")
        if first.verdict == INCONCLUSIVE and first.paper_too_noisy:
            sentences.append("The paper's own Monte Carlo error is too large for any run to confirm it.")
    else:
        sentences.append(f"{UNEXPLAINED}.")
        still = tried[tried["verdict"] == DIFFERS]
        if len(still):
            sentences.append(f"It still differs under: {'; '.join(still['reading'])}.")
        for exact in still[still["reading"].isin(EXACT)].itertuples():
            sentences.append(
                f"Under “{exact.reading}” we find {_value(exact.ours, exact.mcse)}: it is not our noise."
            )
        if tried.empty:
            sentences.append("No reading that was run changes our value.")
    costly = tried[~tried["explains"] & tried["verdict"].isin([REPRODUCED, INCONCLUSIVE])]
    if len(costly):
        sentences.append(
            f"It goes away, but at the cost of more rows than are gained, under: {_names(costly)}."
        )
    return " ".join(sentences)


def tally(causes: pd.Series) -> str:
    """Count the `causes` of the rows that differ by their kind, in a sentence (Markdown)."""
    agree, unsure, left = (causes.str.startswith(kind) for kind in (AGREES, OPEN, UNEXPLAINED))
    if not (agree | unsure | left).any():
        return ""
    # Only the second list brings such a row to agree: every name before the first full stop is marked.
    lists = causes[agree].str.partition(".")[0] if agree.any() else causes[agree]
    later = (lists.str.count("second list") > lists.str.count("; ")).sum()
    noisy = causes.str.contains("too large for any run").sum()
    differences = f"{len(causes)} differences" if len(causes) > 1 else "1 difference"
    agreeing = f"**{agree.sum()} to agree**"
    if later:
        agreeing += f" ({later} only under the second list)"
    inconclusive = f"**{unsure.sum()} inconclusive**"
    if noisy:
        inconclusive += f" ({noisy} through the paper's own Monte Carlo error, which no run can remove)"
    return (
        f"Of {differences}, another reading brings {agreeing}, leaves {inconclusive}, "
        f"and leaves **{left.sum()} unexplained**."
    )


def _names(rows: pd.DataFrame) -> str:
    names = []
    for row in rows.itertuples():
        notes = ["second list"] if row.list == 2 else []
        if math.isnan(row.breaks):
            notes.append("not tried on the reproduced rows")
        elif row.breaks:
            notes.append(f"makes {row.breaks:.0f} other {'row' if row.breaks == 1 else 'rows'} differ")
        names.append(f"{row.reading} ({', '.join(notes)})" if notes else row.reading)
    return "; ".join(names)


def _value(ours: str | float, mcse: float) -> str:
    text = ours if isinstance(ours, str) else f"{ours:.3g}".replace("-", "−")
    if mcse > 0:
        text += f" (MCSE {np.format_float_positional(mcse, 2, fractional=False, trim='-')})"
    return text
