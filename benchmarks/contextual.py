"""Contextual models against OpenMx, lavaan, lme4 and mixedlm; the paper's grid against NumPy."""

import time
import tracemalloc
import warnings
from functools import partial

import mixedlm
import numpy as np
import pandas as pd

import nestwise as nw
from benchmarks.timing import Comparison, cpu_time, in_r, scaling, side_by_side
from nestwise.studies.contextual.design import REPS, SEED, Design

GROUPS = ["cluster", "group"]
MANIFEST = "y ~ l1 + l2 + l3 + (1 | cluster) + (1 | group)"
OPENMX = """
suppressMessages(library(OpenMx)); mxOption(key = "Number of Threads", value = 1)
paths <- function(parts, k) list(
  mxPath(parts, arrows = 2, values = c(var(data$x), var(data$y)) / 3),
  mxPath(parts[1], parts[2], values = 0, labels = paste0("slope", k)))
join <- function(from, to, key) mxPath(from, to, free = FALSE, values = 1, joinKey = key)
top <- mxModel("top", type = "RAM", latentVars = c("X", "Y"), paths(c("X", "Y"), 3),
  mxData(unique(data["cluster"]), "raw", primaryKey = "cluster"))
middle <- mxModel("middle", type = "RAM", top, latentVars = c("X", "Y", "SX", "SY"), paths(c("X", "Y"), 2),
  mxPath(c("X", "Y"), c("SX", "SY"), free = FALSE, values = 1),
  join(c("top.X", "top.Y"), c("SX", "SY"), "cluster"),
  mxData(unique(data[c("group", "cluster")]), "raw", primaryKey = "group"))
model <- mxModel("rows", type = "RAM", middle, manifestVars = c("x", "y"), latentVars = c("X", "Y"),
  paths(c("X", "Y"), 1), mxPath(c("X", "Y"), c("x", "y"), free = FALSE, values = 1),
  join(c("middle.SX", "middle.SY"), c("x", "y"), "group"),
  mxPath("one", c("x", "y"), values = c(mean(data$x), mean(data$y))),
  mxData(data[c("group", "x", "y")], "raw"))
time <- cpu_time(function() fit <<- mxRun(model, silent = TRUE), warm = FALSE)
result <- list(llf = -fit$output$minimum / 2, time = time)
"""
LAVAAN = """
run <- function() lavaan::sem("level: 1\\n y ~ x\\n level: 2\\n y ~ x", data,
  cluster = "group", estimator = "MLR", fixed.x = FALSE, test = "none", baseline = FALSE)
result <- list(llf = as.numeric(lavaan::logLik(run())), time = cpu_time(run, warm = FALSE))
"""
SYSTEM = """
run <- function() lavaan::sem(gsub("#", "\\n", "{}"), data,
  cluster = "group", estimator = "MLR", fixed.x = FALSE, test = "none", baseline = FALSE)
result <- list(llf = as.numeric(lavaan::logLik(run())), time = cpu_time(run, warm = FALSE))
"""
ITEMS = {"climate": [f"x{k}" for k in range(1, 7)]}
MEASURED = "climate =~ x1 + " + " + ".join(f"l{k} * x{k}" for k in range(2, 7))
# Our formulas and items, and each level of lavaan's model.
SYSTEMS = {
    "six items": ("y ~ climate", ITEMS, f"{MEASURED} # y ~ climate"),
    "mediation": (["m ~ x", "y ~ m + x"], None, "m ~ x # y ~ m + x"),
}
LME4 = f"""
fit <- function() {{ m <- lme4::lmer({MANIFEST}, data, REML = FALSE); vcov(m); m }}
result <- list(llf = as.numeric(logLik(fit())), time = cpu_time(fit, warm = FALSE))
"""


def sample(rows: int) -> pd.DataFrame:
    """Draw clusters of 10 groups of 10, with the centred columns that the peers need ready made."""
    data = Design().populations()["SML"].rows(rows // 100, 10, 10, np.random.default_rng(0))
    cluster, group = (data.groupby(level)["x"].transform("mean") for level in GROUPS)
    return data.assign(l1=data["x"] - group, l2=group - cluster, l3=cluster - data["x"].mean())


def ratings(rows: int) -> pd.DataFrame:
    """Draw groups of about 20, with six items of x, a mediator and an outcome."""
    rng = np.random.default_rng(0)
    group = np.sort(rng.integers(0, rows // 20, rows))

    def noise(between: float) -> np.ndarray:
        return rng.normal(size=rows) + rng.normal(0, between, rows // 20)[group]

    x = noise(0.6)
    m = 0.4 * x + noise(0.5)
    items = {name: x + 0.8 * noise(0.3) for name in ITEMS["climate"]}
    return pd.DataFrame({"group": group, "x": x, "m": m, "y": 0.3 * m + 0.2 * x + noise(0.5)} | items)


def system(name: str, data: pd.DataFrame, cov_type: str) -> float:
    formula, items, _ = SYSTEMS[name]
    return nw.contextual(formula, data, "group", covariate="latent", items=items, cov_type=cov_type).llf


def ours(data: pd.DataFrame, covariate: str, cov_type: str = "model", groups: list[str] = GROUPS) -> float:
    return nw.contextual("y ~ x", data, groups, covariate=covariate, cov_type=cov_type).llf


def by_mixedlm(data: pd.DataFrame) -> float:
    fit = mixedlm.lmer(MANIFEST, data, REML=False)
    fit.vcov()
    return -0.5 * fit.deviance


def the_grid() -> Comparison:
    study = Design().study()
    nw.simulate(Design([4], [2], [2]).study(), 20, store=False, progress=False)  # loads the kernels
    work = partial(nw.simulate, study, REPS, SEED, workers=1, store=False, progress=False)
    start = time.process_time()
    work().summary()
    our_time = time.process_time() - start
    tracemalloc.start()
    work().summary()
    note = (
        f"Draws, both fits and all measures. Peak memory: {tracemalloc.get_traced_memory()[1] / 1e9:.1f} GB."
    )
    tracemalloc.stop()
    return Comparison("The three-level paper's grid", *drawing_the_rows(our_time), 10, note=note)


def drawing_the_rows(our_time: float) -> tuple[str, float, float]:
    """Return the peer and both times of a comparison with NumPy drawing the three-level paper's rows."""
    values = 2 * REPS * sum(c["n3"] * c["n2"] * c["n1"] for c in Design().study().grid)
    buffer = np.empty(100_000)
    draw = cpu_time(partial(np.random.default_rng(0).standard_normal, out=buffer)) * values / len(buffer)
    return f"NumPy drawing {values / 1e9:.0f} billion normals (scaled from a sample)", our_time, draw


def chem97() -> list[Comparison]:
    names = {"lea": "cluster", "school": "group", "gcsescore": "x", "score": "y"}
    data = nw.datasets.load("chem97")[list(names)].rename(columns=names)
    peer = in_r(OPENMX, data)
    gap = ours(data, "latent") - peer["llf"]
    return [
        Comparison(work, "OpenMx", cpu_time(partial(ours, data, "latent", kind)), peer["time"], 50, gap)
        for kind, work in {
            "model": "Latent fit of Chem97",
            "jackknife": "The same with our jackknife",
        }.items()
    ]


def from_a_formula(rows: int) -> list[Comparison]:
    data, label = sample(rows), f"{rows:,} rows"
    name, manifest = f"nw.contextual, manifest, {label}", partial(ours, data, "manifest")
    gap = manifest() - by_mixedlm(data)
    first = Comparison(name, "mixedlm", *side_by_side(manifest, partial(by_mixedlm, data)), 2, gap)
    runs = [(name, manifest, {"lme4": in_r(LME4, data)})] if rows <= 100_000 else []
    if rows <= 10_000:
        runs.append(
            (f"nw.contextual, latent, {label}", partial(ours, data, "latent"), {"OpenMx": in_r(OPENMX, data)})
        )
        two_levels = partial(ours, data, "latent", "robust", ["group"])
        runs.append(
            (f"nw.contextual, latent, two levels, MLR, {label}", two_levels, {"lavaan": in_r(LAVAAN, data)})
        )
    return [first] + [
        Comparison(work, name, cpu_time(fit), peer["time"], 2, fit() - peer["llf"])
        for work, fit, results in runs
        for name, peer in results.items()
    ]


def systems() -> list[Comparison]:
    data, rows = ratings(2000), []
    for name, (_, _, level) in SYSTEMS.items():
        peer = in_r(SYSTEM.format(f"level: 1 # {level} # level: 2 # {level}"), data)
        gap = system(name, data, "robust") - peer["llf"]
        works = {
            "robust": (f"nw.contextual, {name}, MLR, 2,000 rows", 20),
            "jackknife": ("The same with our jackknife", None),
        }
        for kind, (work, target) in works.items():
            rows.append(
                Comparison(
                    work, "lavaan", cpu_time(partial(system, name, data, kind)), peer["time"], target, gap
                )
            )

    fits = [partial(system, "six items", ratings(count), "jackknife") for count in (100_000, 10_000)]
    tracemalloc.start()
    fits[0]()
    note = f"Peak memory: {tracemalloc.get_traced_memory()[1] / 1e9:.2f} GB."
    tracemalloc.stop()
    return [
        *rows,
        scaling("nw.contextual, six items, jackknife, 100,000 rows", *map(cpu_time, fits), note=note),
    ]


def growth() -> list[Comparison]:
    tracemalloc.start()
    data = sample(10_000_000)[[*GROUPS, "x", "y"]]
    tracemalloc.reset_peak()
    ours(data, "latent", "jackknife")
    note = f"Peak memory, with the data: {tracemalloc.get_traced_memory()[1] / 1e9:.1f} GB."
    tracemalloc.stop()
    times = [cpu_time(partial(ours, data[: 10**k], "latent", "jackknife")) for k in (5, 6, 7)]
    work = "nw.contextual, latent, jackknife, {:,} rows"
    return [
        scaling(work.format(10**6), times[1], times[0]),
        scaling(work.format(10**7), times[2], times[1], note),
    ]


def run() -> list[Comparison]:
    with warnings.catch_warnings(action="ignore"):
        formulas = [row for k in (3, 4, 6) for row in from_a_formula(10**k)]
        return [the_grid(), *chem97(), *formulas, *systems(), *growth()]
