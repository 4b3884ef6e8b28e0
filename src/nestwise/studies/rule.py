"""The one rule that gives every number and claim of the three papers its verdict.

Our value stands for an interval of three Monte Carlo errors to each side.

- It `DIFFERS` if that interval misses what the paper says. A printed number counts with its rounding.
- A claim of a range or a direction is `REPRODUCED` if the whole interval lies inside it.
- A printed number is `REPRODUCED` if the interval holds it, and is too short to hide a difference that
  matters: a tenth of the number, or five points of a percentage or share if that is more.
- Anything else is `INCONCLUSIVE`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
import pandas as pd
from scipy import special

from nestwise.studies.cells import averages

REPRODUCED, DIFFERS, INCONCLUSIVE, NOT_CHECKABLE = "reproduced", "differs", "inconclusive", "not checkable"
EVERY_VERDICT = (REPRODUCED, INCONCLUSIVE, DIFFERS, NOT_CHECKABLE)

ERRORS = 3
TENTH, POINTS = 0.1, 0.05  # the differences that matter; the first is both simulation papers' own limit


@dataclass(frozen=True)
class Judgement:
    """A verdict, what we found with its Monte Carlo error, and the test as a `note`.

    The `reason` says in plain words why the verdict is what it is, unless that is `DIFFERS`.
    `against` holds the cells of the results that make it differ, where it rests on cells. A number is
    `paper_too_noisy` if the paper's own error and rounding would keep it from `REPRODUCED` had we no error.
    """

    verdict: str
    ours: str | float
    mcse: float = math.nan
    note: str = ""
    against: pd.DataFrame | None = field(default=None, compare=False)
    paper_too_noisy: bool = False
    reason: str = ""


def unchecked(ours: str | float = "", reason: str = "This run has no value for it.") -> Judgement:
    """Give no verdict, for a reason."""
    return Judgement(NOT_CHECKABLE, ours, note=reason, reason=reason)


def number(
    published: str,
    ours: float,
    mcse: float,
    paper_mcse: float,
    *,
    whole: float = 0.0,
    rounding: float | None = None,
) -> Judgement:
    """Judge a number as it is printed, such as ``"0.068"`` or ``"<.001"``. For a range, see `bounded`.

    Parameters
    ----------
    whole
        1 if the number is a share, and 100 if it is a percentage.
    rounding
        By default, half of the last printed digit.

    Examples
    --------
    >>> [number("0.068", 0.076, error, error).verdict for error in (0.001, 0.003)]
    ['differs', 'inconclusive']
    """
    printed = Decimal(published.removeprefix("<"))
    high = float(printed)
    low = -math.inf if published.startswith("<") else high
    if rounding is None:
        rounding = 0.5 * 10.0 ** int(printed.as_tuple().exponent)
    allowed = ERRORS * math.hypot(mcse, paper_mcse) + rounding
    if math.isnan(ours) or math.isnan(allowed):
        return unchecked()
    gap = max(low - ours, ours - high, 0.0)
    matters = max(TENTH * abs(high), POINTS * whole)
    verdict = _verdict(refuted=gap > allowed, confirmed=allowed <= matters)
    note = (
        f"Test: the gap of {gap:.2g} must be within the {allowed:.2g} that noise and rounding allow, and "
        f"that within the {matters:.2g} that would matter."
    )
    if gap <= rounding:
        fit = "Our value matches the paper's"
    else:
        fit = f"The gap of {_figures(gap)} is no more than chance and rounding can explain"
    reasons = {
        REPRODUCED: f"{fit}.",
        INCONCLUSIVE: f"{fit}, but the test is weak: it could miss a gap of {_figures(allowed)}, and one of "
        f"{_figures(matters)} would matter.",
    }
    too_noisy = ERRORS * paper_mcse + rounding > matters
    return Judgement(verdict, ours, mcse, note, paper_too_noisy=too_noisy, reason=reasons.get(verdict, ""))


def bounded(
    cells: pd.DataFrame,
    low: float,
    high: float,
    what: str,
    *,
    by: Sequence[str] | None = None,
    slices: Sequence[str] = (),
    percent: bool = True,
) -> Judgement:
    """Judge the claim that `what` lies from `low` to `high` in all `cells` (columns value and mcse).

    The cells that agree in the columns `by` are tested together, by their average, and every such part must
    pass. Without `by`, each cell is a part. One cell, or the average at one value of a column in `slices`,
    can still refute the claim. Among many parts or cells, a miss must be so much wider that chance gives one
    no more often than it gives a single miss of three errors. In `what`, ``{}`` may mark the place of
    our value.

    Examples
    --------
    >>> sizes = pd.DataFrame({"value": [0.15] * 36, "mcse": 0.09})
    >>> [bounded(sizes, -0.1, 0.1, "a bias", by=by).verdict for by in (None, [])]
    ['inconclusive', 'differs']
    """
    if cells.empty or cells[["value", "mcse"]].isna().any(axis=None):
        return unchecked()

    def beyond(rows: pd.DataFrame, errors: float) -> pd.Series:
        return np.maximum(low - rows["value"], rows["value"] - high) > errors * rows["mcse"]

    def refuting(rows: pd.DataFrame) -> pd.DataFrame:
        errors = -special.ndtri(special.ndtr(-ERRORS) / len(rows))  # Bonferroni's correction
        return rows[beyond(rows, errors)]

    def text(value: float) -> str:
        return (f"{value:.1%}" if percent else f"{value:.3f}").replace("-", "−")

    parts = cells if by is None else averages(cells, by)
    singles = pd.concat([cells, *(averages(cells, [name]) for name in slices)], ignore_index=True)
    failed, stray = refuting(parts), refuting(singles)
    well_inside = not beyond(parts, -ERRORS).any()
    verdict = _verdict(refuted=len(failed) > 0 or len(stray) > 0, confirmed=well_inside)

    least, most = text(parts["value"].min()), text(parts["value"].max())
    span = least if least == most else f"{least} to {most}"
    ours = what.replace("{}", span) if "{}" in what else f"{what} of {span}"
    if len(stray) and not len(failed):
        worst = stray["value"].iloc[np.maximum(low - stray["value"], stray["value"] - high).argmax()]
        ours += f", but at worst {text(worst)}"
    if math.isinf(high):
        bounds = f"above {text(low)}"
    elif math.isinf(low):
        bounds = f"below {text(high)}"
    else:
        bounds = f"from {text(low)} to {text(high)}"
    kind = "value" if len(parts) == len(cells) else "average"
    subject = f"each of {len(parts)} {kind}s" if len(parts) > 1 else f"the {kind}"
    note = f"Test: {subject} must lie {bounds} by three Monte Carlo errors"
    note += "." if kind == "value" else f", and none of the {len(cells)} cells clearly outside."

    against = stray[stray.index < len(cells)]  # the single cells, without the averages of slices
    if by is not None and len(failed):
        against = pd.concat([against, cells.merge(failed[list(by)]) if by else cells])
    reasons = {
        REPRODUCED: f"The claim needs a result {bounds}, and ours clearly is.",
        INCONCLUSIVE: f"The claim needs a result {bounds}. Ours comes too near that limit for this many "
        "samples to confirm or refute it.",
    }
    if low == high:
        reasons[INCONCLUSIVE] = (
            f"Our result fits the claim, but no number of samples can confirm exactly {text(low)}."
        )
    mcse = parts["mcse"].max() * (100 if percent else 1)
    return Judgement(verdict, ours, mcse, note, against, reason=reasons.get(verdict, ""))


def signed(cells: pd.DataFrame, sign: int, what: str, percent: bool = True) -> Judgement:
    """Judge the claim that `what` is above zero (`sign` 1) or below it (-1) in each of the `cells`."""
    low, high = (0.0, math.inf) if sign > 0 else (-math.inf, 0.0)
    return bounded(cells, low, high, what, percent=percent)


def _verdict(refuted: bool, confirmed: bool) -> str:
    if refuted:
        return DIFFERS
    return REPRODUCED if confirmed else INCONCLUSIVE


def _figures(value: float) -> str:
    """Write a number to two significant figures, and never with an exponent."""
    return np.format_float_positional(value, 2, fractional=False, trim="-")
