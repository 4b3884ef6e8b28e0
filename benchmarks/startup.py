"""What a newcomer does first, with an empty cache of kernels."""

import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.timing import NESTWISE, Comparison, command_times
from nestwise.resources import resource

STATSMODELS = f"""
import pandas as pd, statsmodels.formula.api as smf
data = pd.read_csv({str(resource("data/examples/hsb82.csv.gz"))!r})
print(smf.mixedlm("mAch ~ cses * sector", data, groups="school", re_formula="1 + cses").fit().summary())
"""
EXAMPLES = {  # the data, the call, and how many times as long it may take
    "lmm": ("hsb82", 'nw.lmm("mAch ~ cses * sector + (1 + cses | school)", data)', 3),
    "glmm": ("guimmun", 'nw.glmm("immun ~ kid2p + rural + pcInd81 + (1 | mom)", data)', 6),
    "contextual": ("star", 'nw.contextual("math ~ read", data, ["sch", "tch"], covariate="latent")', 6),
    "pooled": ("hsb82", 'nw.pooled("mAch ~ meanses", data, cluster="school")', 6),
    "twostep": ("hsb82", 'nw.twostep("mAch ~ ses", data, "school").edv("Intercept ~ sector")', 6),
}


LESSON = f"""
import papermill
papermill.execute_notebook({str(resource("notebooks/clustering.ipynb"))!r}, None)
"""
CHECK = """
import nestwise as nw
print(nw.check(nw.lmm("mAch ~ cses + (1 | school)", nw.datasets.load("hsb82")), reps=200))
"""
THREE_LEVELS = """
import numpy as np, pandas as pd, nestwise as nw
rng, room = np.random.default_rng(0), np.arange(240) // 5
x = rng.normal(size=240)
y = x + rng.normal(size=48)[room] + rng.normal(size=12)[room // 4] + rng.logistic(size=240) > 0
print(nw.glmm("y ~ x + (1 | a/b)", pd.DataFrame({"y": y, "x": x, "a": room // 4, "b": room})))
"""
LMM = """
import nestwise as nw
nw.lmm("mAch ~ cses + (1 | school)", nw.datasets.load("hsb82"))
"""
# Undoes `numerics.pipelines`, so that every kernel is optimised and made into machine code by itself.
AS_IN_NUMBA = """
import numba
from nestwise.numerics import compile
compile.OuterCompiler = numba.core.compiler.Compiler
compile._Kernel._numba_type_ = numba.core.dispatcher.Dispatcher._numba_type_
"""


def script(code: str, folder: str, compile_first: str = "") -> tuple[float, float]:
    """Return the times of some `code`, whose cache and results are in `folder`."""
    settings = {"NESTWISE_CACHE": folder, "NESTWISE_RESULTS": folder, "NESTWISE_COMPILE": compile_first}
    return command_times([sys.executable, "-c", code], **settings)


def cold(code: str, compile_first: str = "") -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        return script(code, folder, compile_first)


def readme_report(folder: str) -> tuple[float, float]:
    options = ["-p", "data", "star", "-p", "formula", "math ~ read", "-p", "groups", "sch,tch"]
    with tempfile.TemporaryDirectory() as out:
        return command_times(
            [*NESTWISE, "run", "my-contextual", *options, "--out", out], NESTWISE_CACHE=folder
        )


def first_fits() -> list[Comparison]:
    theirs = statistics.median(cold(STATSMODELS)[0] for _ in range(3))
    return [
        Comparison(
            f"A script that prints a first nw.{name}, of {data}, on the clock",
            "statsmodels' mixedlm of hsb82",
            cold(f"import nestwise as nw\ndata = nw.datasets.load({data!r})\nprint({call})")[0],
            theirs,
            round(1 / slower, 3),
        )
        for name, (data, call, slower) in EXAMPLES.items()
    ]


def first_and_later() -> list[Comparison]:
    """Time each step with an empty cache, and after ``nestwise compile``."""
    steps: dict[str, tuple[Callable[[str], tuple[float, float]], float | None]] = {
        "Run All in the first lesson": (partial(script, LESSON), 0.333),
        "The README's first report, on star": (readme_report, None),
        "nw.check of a first nw.lmm": (partial(script, CHECK), None),
        "A three-level nw.glmm of 240 rows": (partial(script, THREE_LEVELS), None),
    }
    rows = []
    with tempfile.TemporaryDirectory() as full:
        clock, cpu = command_times([*NESTWISE, "compile"], NESTWISE_CACHE=full)
        compiled = set(Path(full).rglob("*.nbc"))
        for work, (step, target) in steps.items():
            with tempfile.TemporaryDirectory() as empty:
                times = step(empty)[1], step(full)[1]
            rows.append(Comparison(f"{work}, with an empty cache", "after nestwise compile", *times, target))
        if set(Path(full).rglob("*.nbc")) != compiled:
            sys.exit("A step compiled something after nestwise compile.")
    note = f"For all models, nestwise compile takes {cpu:.0f} CPU s, and {clock:.0f} s on the clock."
    times = cold(LMM, "1")[1], cold(AS_IN_NUMBA + LMM, "1")[1]
    return [*rows, Comparison("Compiling nw.lmm", "numba's own pipeline", *times, 2, note=note)]


def run() -> list[Comparison]:
    return first_fits() + first_and_later()
