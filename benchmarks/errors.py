"""A fit with its default standard errors, against the same with the model's own."""

import warnings
from functools import partial

from benchmarks.after_fit import MODELS, SIZES, sample
from benchmarks.timing import Comparison, cpu_time, in_turns

ALLOWED = {"nw.lmm": 2, "nw.glmm": 5}  # times as long


def compared(name: str, rows: int, allowed: int) -> Comparison:
    data = sample(rows)

    def fit(**options: str) -> None:
        MODELS[name](data=data, **options).tidy()

    timers = (partial(cpu_time, work, 0.1, warm=False) for work in (fit, partial(fit, cov_type="model")))
    return Comparison(f"{name}, {rows:,} rows", 'cov_type="model"', *in_turns(*timers, rounds=3), 1 / allowed)


def run() -> list[Comparison]:
    with warnings.catch_warnings(action="ignore"):
        return [
            compared(name, rows, allowed)
            for name in MODELS
            for rows in SIZES
            if (allowed := ALLOWED.get(name.partition(",")[0]))
        ]
