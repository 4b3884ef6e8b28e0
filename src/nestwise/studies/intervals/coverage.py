"""The table of the page: how often each interval covers, how wide it is, and the verdict."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from nestwise.numerics.arrays import Floats
from nestwise.numerics.shares import share_mcse
from nestwise.studies.intervals.contest import Contest
from nestwise.studies.intervals.situation import METHODS, Situation, simulated_ends
from nestwise.studies.intervals.verdicts import MOST, judged

_COLUMNS = ["model", "term", "design", "method", "coverage", "mcse", "n_used", "reps", "holds", "usual"]


def coverage(entries: Sequence[Contest | Situation], reps: int, seed: int) -> pd.DataFrame:
    """Return a row for each model, term, design and method.

    ``width`` is the mean width of its intervals over that of the usual ones, on the samples that have both.
    """
    situations: list[Situation] = []
    ends: dict[int, Floats] = {}
    for entry in entries:
        if isinstance(entry, Situation):
            situations.append(entry)
            continue
        if entry.in_batches:
            ends |= dict(enumerate(entry.batched_ends(2 * reps, seed), len(situations)))
        situations += entry.situations()
    left = [at for at in range(len(situations)) if at not in ends]
    ends |= dict(zip(left, simulated_ends([situations[at] for at in left], reps, seed), strict=True))
    table = pd.DataFrame([row for at, each in enumerate(situations) for row in _rows(each, ends[at])])
    table = judged(table, table["is_easy"].map({True: MOST, False: np.inf}))
    return table[[*_COLUMNS, "verdict", "width", "width_mcse"]]


def _rows(situation: Situation, ends: Floats) -> Iterator[dict[str, object]]:
    for (term, truth), own in zip(situation.truth.items(), ends.transpose(2, 3, 1, 0), strict=True):
        widths = own[1] - own[0]  # (methods, samples)
        paired = widths[:, np.isfinite(widths).all(axis=0)]
        for method, lower, upper, width in zip(METHODS, own[0], own[1], paired, strict=True):
            used = int(np.isfinite(upper - lower).sum())
            share = ((lower <= truth) & (truth <= upper)).sum() / used if used else np.nan
            ratio, error = _ratio(width, paired[-1])
            yield {
                "model": situation.name,
                "term": term,
                "design": situation.design,
                "method": method,
                "coverage": share,
                "mcse": share_mcse(share, used),
                "n_used": used,
                "reps": len(ends),
                "usual": situation.usual,
                "width": ratio,
                "width_mcse": error,
                "is_easy": situation.is_easy,
            }


def _ratio(top: Floats, bottom: Floats) -> tuple[float, float]:
    """Return the ratio of two means of paired values, and its Monte Carlo error by the delta method."""
    if len(top) < 2:
        return np.nan, np.nan
    ratio = top.mean() / bottom.mean()
    return float(ratio), float((top - ratio * bottom).std(ddof=1) / np.sqrt(len(top)) / bottom.mean())
