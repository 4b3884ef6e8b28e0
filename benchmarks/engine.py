"""The simulation engine against itself: with a second worker, and with ten times the replications."""

import tempfile
import time
from functools import partial

import nestwise as nw
from benchmarks.timing import Comparison, cpu_time, scaling
from nestwise.studies.contextual.design import Design
from nestwise.studies.sparse.design import sparse_study


def clock_time(study: nw.Study, reps: int, workers: int) -> float:
    """Return the time on the clock, with every block written to an empty store."""
    with tempfile.TemporaryDirectory() as store:
        start = time.perf_counter()
        nw.simulate(study, reps, workers=workers, store=store, progress=False)
        return time.perf_counter() - start


def run() -> list[Comparison]:
    rows = []
    for name, study, reps in (("three-level", Design().study(), 1000), ("sparse", sparse_study(), 500)):
        clock_time(study, 2, 2)  # loads the kernels
        rounds = [[clock_time(study, reps, workers) for workers in (2, 1)] for _ in range(3)]
        two, one = map(min, zip(*rounds, strict=True))
        work = f"Two workers, {name} study, {reps:,} replications"
        rows.append(Comparison(work, "One worker", two, one, 1.8, note="Time on the clock, best of three."))

    def summarised(reps: int) -> None:
        nw.simulate(Design([50], [10]).study(), reps, workers=1, store=False, progress=False).summary()

    times = [cpu_time(partial(summarised, reps)) for reps in (10_000, 1_000)]
    return [*rows, scaling("A three-level study, 10,000 replications", times[0], times[1])]
