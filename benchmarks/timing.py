"""How the benchmarks take times, in Python and in R, and what they report."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Comparison:
    """One row of the benchmark page. Times are in seconds; with `is_memory` they are bytes.

    `target` is the least that ``peer_time / our_time`` should be, and `llf_gap` is our
    log-likelihood minus the peer's, where both maximise the same one.
    """

    work: str
    peer: str
    our_time: float
    peer_time: float
    target: float | None = None
    llf_gap: float | None = None
    note: str = ""
    is_memory: bool = False

    @property
    def ratio(self) -> float:
        return self.peer_time / self.our_time


def cpu_time(work: Callable[[], Any], budget: float = 0.5, warm: bool = True) -> float:
    """Return the median CPU time of `work` over about `budget` seconds, after one untimed call."""
    if warm:
        work()
    times: list[float] = []
    while sum(times) < budget:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times)


def in_turns(*timers: Callable[[], float], rounds: int = 5) -> list[float]:
    """Return the median time of each of `timers`, which take turns. A shared machine's speed can halve."""
    turns = [[timer() for timer in timers] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*turns, strict=True)]


def side_by_side(*works: Callable[[], Any]) -> list[float]:
    """Return the `cpu_time` of each of `works`, `in_turns`."""
    return in_turns(*(partial(cpu_time, work, 0.2, warm=False) for work in works))


_R_TIMER = """
cpu_time <- function(work, budget = 0.5, warm = TRUE) {
  if (warm) work()
  times <- c()
  while (sum(times) < budget) times <- c(times, sum(system.time(work(), gcFirst = FALSE)[1:2]))
  median(times)
}
"""


def in_r(code: str, data: pd.DataFrame, rscript: str = "Rscript") -> dict[str, Any]:
    """Run R `code`, which sees `data` and ``cpu_time(function)``, and return its list ``result``."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "data.csv"), index=False)
        write = 'jsonlite::write_json(result, "result.json", auto_unbox = TRUE, digits = NA)'
        Path(folder, "peer.R").write_text(f'{_R_TIMER}\ndata <- read.csv("data.csv")\n{code}\n{write}\n')
        subprocess.run([rscript, "peer.R"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(folder, "result.json").read_text())


NESTWISE = [sys.executable, "-c", "from nestwise.cli import main; main()"]


def command_times(command: list[Any], **settings: str) -> tuple[float, float]:
    """Return a command's time on the clock, and the CPU time of all its processes."""
    before, start = os.times(), time.perf_counter()
    subprocess.run(command, env=os.environ | settings, check=True, capture_output=True)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - start, cpu


def within(work: str, measured: float, limit: float, note: str = "", is_memory: bool = False) -> Comparison:
    """Compare a figure with a fixed limit."""
    return Comparison(work, "our limit", measured, limit, 1, note=note, is_memory=is_memory)


def scaling(work: str, time: float, time_on_a_tenth: float, note: str = "") -> Comparison:
    """Compare a time with 12 times that on a tenth of the work."""
    note = f"It takes {time / time_on_a_tenth:.1f} times as long as a tenth of it. {note}".strip()
    return Comparison(work, "growth", time, 12 * time_on_a_tenth, 1, note=note)
