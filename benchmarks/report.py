"""The benchmarks as a page of the book."""

import os
import platform
from dataclasses import replace
from importlib.metadata import version

import pandas as pd

from benchmarks.timing import Comparison, in_r

SAME_OPTIMUM = 1e-3
R_PEERS = ("lme4", "nlme", "ordinal", "OpenMx", "lavaan")

_OPENING = """# Benchmarks

`make bench` measures us and each peer side by side, and writes this page in 30 to 60 minutes. It needs R with
{r_peers}, mmrm and jsonlite. `make bench ARGS=lmm` prints one topic.
Times are median CPU times on one thread, after a first call, unless a note says otherwise.
Each fit includes its standard errors, of the peer's kind.
A shared machine's speed can halve from one second to the next. So in the close comparisons, which
include all with glmm and nlme, we and the peer take three to five turns, and each has its median.

The ratio is the peer's time over ours: below 1, we are slower. **Missed** marks a ratio below its target.
The gap is our log-likelihood less the peer's, shown as 0 when within {same}; the run fails if ours is lower.
A command or script is timed once, with the start of Python.
Under "growth", the peer is 12 times our own time on a tenth of the work.

Measured on {cores} cores ({machine}) with Python {python}, {versions}.
"""


def peer_versions() -> dict[str, str]:
    """Return the peers' versions, or raise if one is not installed."""
    code = f"result <- sapply(c{R_PEERS}, function(p) as.character(packageVersion(p)), simplify = FALSE)"
    versions = {name: version(name) for name in ("numba", "numpy", "statsmodels", "mixedlm", "glmm")}
    return versions | in_r(code, pd.DataFrame({"unused": [0]}))


def page(results: dict[str, list[Comparison]], versions: dict[str, str]) -> str:
    """Return the whole page."""
    opening = _OPENING.format(
        r_peers=", ".join(R_PEERS),
        same=SAME_OPTIMUM,
        cores=os.cpu_count(),
        machine=f"{platform.system()}, {platform.machine()}",
        python=platform.python_version(),
        versions=", ".join(f"{name} {number}" for name, number in versions.items()),
    )
    overview = ["| Topic | Comparisons | Ratios | Targets missed |", "|---|--:|--:|--:|"]
    for title, rows in results.items():
        ratios = " to ".join(dict.fromkeys(_figure(pick(row.ratio for row in rows)) for pick in (min, max)))
        overview.append(f"| {title} | {len(rows)} | {ratios} | {sum(map(_missed, rows))} |")
    missed = [replace(row, note="") for rows in results.values() for row in rows if _missed(row)]
    folded = (
        f"<details><summary>{title}</summary>\n\n{table(rows)}\n</details>\n"
        for title, rows in results.items()
    )
    misses = ["## What is missed\n", table(missed)] if missed else []
    return "\n".join([opening, *overview, "", *misses, "## Every comparison\n", *folded])


def table(rows: list[Comparison]) -> str:
    """Return one topic's table, with its notes under it."""
    lines = [
        "| Work | Peer | Ours | Peer's | Ratio | Target | Gap |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    for row in rows:
        missed = " **missed**" if _missed(row) else ""
        gap = ""
        if row.llf_gap is not None:
            gap = "0" if abs(row.llf_gap) <= SAME_OPTIMUM else f"{row.llf_gap:+.3f}"
        spell = _size if row.is_memory else _duration
        times = [spell(row.our_time), spell(row.peer_time), _figure(row.ratio) + missed]
        lines.append("| " + " | ".join([row.work, row.peer, *times, str(row.target or ""), gap]) + " |")
    notes = dict.fromkeys(f"- {row.work}. {row.note}" for row in rows if row.note)
    return "\n".join([*lines, *([""] if notes else []), *notes, ""])


def _missed(row: Comparison) -> bool:
    return bool(row.target and row.ratio < row.target)


def _figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def _size(size: float) -> str:
    return f"{_figure(size / 1e9)}\u00a0GB"


def _duration(seconds: float) -> str:
    return f"{_figure(seconds)}\u00a0s" if seconds >= 1 else f"{_figure(seconds * 1000)}\u00a0ms"
