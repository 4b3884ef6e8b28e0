"""The whole book at full size, from empty caches, and then each study's chapter. See ``_build/cold``."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.contextual import drawing_the_rows
from benchmarks.timing import NESTWISE, Comparison, command_times, within

OUT = Path(__file__).parents[1] / "_build/cold"
SHARE = 0.58  # of the time that NumPy needs to draw the first study's rows
LISTED = 8  # notebooks
STUDIES = ("contextual", "sparse", "twostep")


def memory(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            total += each.memory_info().rss
    return total


def rerun(study: str) -> Comparison:
    """Time a chapter with an empty store, and the kernels that the book has compiled."""
    clock, _ = command_times(
        [*NESTWISE, "run", study, "--out", OUT / study], NESTWISE_CACHE=str(OUT / "cache")
    )
    return within(f"nestwise run {study}, on the clock, with compiled kernels", clock, 30)


def run() -> list[Comparison]:
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    log, peak, rendering, start = OUT / "log.txt", 0, None, time.perf_counter()
    command = [*NESTWISE, "build", "--out", OUT / "book"]
    with log.open("w") as stream:
        settings = os.environ | {"NESTWISE_CACHE": str(OUT / "cache")}
        build = psutil.Popen(command, env=settings, stdout=subprocess.DEVNULL, stderr=stream)
        while build.poll() is None:
            peak = max(peak, memory(build))
            if rendering is None and "Rendering" in log.read_text():
                rendering = time.perf_counter() - start
            time.sleep(0.5)
    total = time.perf_counter() - start
    if build.returncode or rendering is None:
        sys.exit(f"The book did not build: see {log}.")
    times = sorted(
        ((int(s), n) for n, s in re.findall(r"\] (\S+): done in (\d+) s", log.read_text())), reverse=True
    )
    note = (
        f"Time on the clock. The notebooks take "
        f"{rendering:.0f} s, two at a time and compiling included, and rendering {total - rendering:.0f} s. "
        f"The longest: {', '.join(f'{name} {seconds} s' for seconds, name in times[:LISTED])}; "
        f"the other {len(times) - LISTED}, {sum(seconds for seconds, _ in times[LISTED:])} s."
    )
    return [
        Comparison(
            "The whole book, from a cold start", *drawing_the_rows(total), round(1 / SHARE, 2), note=note
        ),
        within("Its peak memory, over all processes", peak, 2e9, is_memory=True),
        *map(rerun, STUDIES),
    ]
