"""A fit with its default standard errors, against the same with the model's own."""

import warnings
from functools import partial

import nestwise as nw
from benchmarks import after_fit
from benchmarks.after_fit import SIZES, sample
from benchmarks.timing import Comparison, cpu_time, in_turns

MODELS = after_fit.MODELS | {
    "nw.lmm, three levels": partial(nw.lmm, "y ~ x + z + (1 | cluster/group)"),
    "nw.lmm, four levels": partial(nw.lmm, "y ~ x + z + (1 | region/cluster/group)"),
}
ALLOWED = {"nw.lmm": 2, "nw.glmm": 5}  # times as long


def compared(name: str, rows: int, allowed: int) -> Comparison:
    data = sample(rows)
    data["region"] = data["cluster"] // 2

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
