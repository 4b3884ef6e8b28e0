"""The simulation engine against itself: with a second worker, and with ten times the replications."""

import tempfile
import time
from functools import partial

import numpy as np
import pandas as pd

import nestwise as nw
from benchmarks.timing import Comparison, cpu_time, in_turns, scaling
from nestwise.studies.contextual.design import Design
from nestwise.studies.sparse.design import sparse_study


def clock_time(study: nw.Study, reps: int, workers: int) -> float:
    """Return the time on the clock, with every block written to an empty store."""
    with tempfile.TemporaryDirectory() as store:
        start = time.perf_counter()
        nw.simulate(study, reps, workers=workers, store=store, progress=False)
        return time.perf_counter() - start


def two_and_one(study: nw.Study, reps: int) -> list[float]:
    return in_turns(*(partial(clock_time, study, reps, workers) for workers in (2, 1)), rounds=3)


def trial(condition: dict[str, int], rng: np.random.Generator) -> pd.DataFrame:
    g = np.repeat(np.arange(condition["schools"]), 20)
    return pd.DataFrame({"g": g, "z": g % 2, "y": rng.normal(size=g[-1] + 1)[g] + rng.normal(size=len(g))})


def with_formulas() -> Comparison:
    methods = {"lmm": partial(nw.lmm, "y ~ z + (1 | g)"), "pooled": partial(nw.pooled, "y ~ z", cluster="g")}
    study = nw.Study("trial", nw.grid(schools=[10, 20, 40, 80]), trial, methods, {"z": 0.0})
    clock_time(study, 2, 1)
    times = two_and_one(study, 1000)
    work = "Two workers, a study written with formulas, 4,000 samples"
    return Comparison(
        work,
        "One worker",
        *times,
        1.7,
        note="Time on the clock, with the second process's start.",
    )


def run() -> list[Comparison]:
    rows = [with_formulas()]
    for name, study, reps in (("three-level", Design().study(), 1000), ("sparse", sparse_study(), 200)):
        clock_time(study, 2, 2)  # loads the kernels
        two, one = two_and_one(study, reps)
        work = f"Two workers, {name} study, {reps:,} replications"
        rows.append(Comparison(work, "One worker", two, one, 1.8, note="Time on the clock."))

    def summarised(reps: int) -> None:
        nw.simulate(Design([50], [10]).study(), reps, workers=1, store=False, progress=False).summary()

    times = [cpu_time(partial(summarised, reps)) for reps in (10_000, 1_000)]
    return [*rows, scaling("A three-level study, 10,000 replications", times[0], times[1])]
