"""Dates and durations, which the files of statistical programs store as numbers with a display format."""

import re
from typing import Any

import numpy as np

DAY = 86_400  # seconds
Clock = tuple[str | None, float]  # the date of zero, or None for a duration, and the seconds in a unit

# SAS's own formats, without widths. Users name theirs freely, as in TIMEFMT, so only a whole name counts.
_SAS_DATES = (
    "DATE|DAY|DOWNAME|JULDAY|JULIAN|MONNAME|MONTH|MONYY|QTRR?|WEEKDAT[EX]|WEEKDAY|WEEK[UVW]|WORDDAT[EX]|YEAR"
    "|YYMON|(DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|(MMYY|YYMM|YYQR?)[CDNPS]?|(B|E|IS)8601DA|NLDATE|EURDF(DD|DE|MY)"
)
_SAS_MOMENTS = (
    "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)|NLDATM|EURDFDT"
)
_SAS_DURATIONS = "TIME|TIMEAMPM|HHMM|TOD|(B|E|IS)8601TM"
_WIDTH = r"\d*\.?\d*"
SAS: dict[str, Clock] = {
    f"({_SAS_DATES}){_WIDTH}": ("1960-01-01", DAY),
    f"({_SAS_MOMENTS}){_WIDTH}": ("1960-01-01", 1),
    f"({_SAS_DURATIONS}){_WIDTH}": (None, 1),
}
SPSS: dict[str, Clock] = {
    f"([AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR){_WIDTH}": ("1582-10-14", 1),
    f"[DM]?TIME{_WIDTH}": (None, 1),
}
STATA: dict[str, Clock] = {"%-?t[cC].*": ("1960-01-01", 0.001), "%-?t?d.*": ("1960-01-01", DAY)}


def clock_of(display: str, clocks: dict[str, Clock]) -> Clock | None:
    """Return how to read numbers with this `display` format as times, or None if they are none."""
    for pattern, clock in clocks.items():
        if re.fullmatch(pattern, display, re.IGNORECASE):
            return clock
    return None


def as_times(counts: Any, zero: str | None, seconds: float) -> np.ndarray:
    """Return dates in the years 1 to 9999, or without a `zero`, durations."""
    milliseconds = np.round(np.ma.filled(np.ma.asarray(counts, dtype=float), np.nan) * seconds * 1000)
    spans = np.where(np.abs(milliseconds) < 1e15, milliseconds, np.nan).astype("timedelta64[ms]")
    if zero is None:
        return spans
    dates = np.datetime64(zero) + spans
    possible = (dates >= np.datetime64("0001-01-01")) & (dates <= np.datetime64("9999-12-31T23:59:59"))
    return np.where(possible, dates, np.datetime64("NaT", "ms"))
