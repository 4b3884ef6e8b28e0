"""Weighted fits against unweighted ones, replicate weights against so many fits, and FIML against lavaan."""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import nestwise as nw
from benchmarks.contextual import GROUPS, sample
from benchmarks.timing import Comparison, cpu_time, in_r

ROWS = 10_000
FITS = {
    "nw.lmm, random slope": partial(nw.lmm, "y ~ x + (1 + x | group)", reml=False),
    "nw.lmm, three levels": partial(nw.lmm, "y ~ x + (1 | cluster/group)", reml=False),
    "nw.glmm, logistic, random slope": partial(nw.glmm, "yes ~ x + (1 + x | group)"),
    "nw.glmm, logistic, three levels": partial(nw.glmm, "yes ~ x + (1 | cluster/group)"),
    "nw.contextual, latent, three levels": partial(nw.contextual, "y ~ x", groups=GROUPS, covariate="latent"),
}
REPLICATED = {
    "nw.pooled": partial(nw.pooled, "y ~ x"),
    "nw.pooled, logistic": partial(nw.pooled, "yes ~ x", family="binomial"),
    "nw.twostep, 10 countries": partial(nw.twostep, "y ~ x", groups="country"),
    **FITS,
}
LAVAAN = """
run <- function() lavaan::sem("level: 1\\n y ~ x\\n level: 2\\n y ~ x", data, cluster = "group",
  missing = "fiml", information = "observed", fixed.x = FALSE, test = "none", baseline = FALSE)
time <- cpu_time(function() fit <<- run(), warm = FALSE)
result <- list(llf = as.numeric(lavaan::logLik(fit)), time = time)
"""


def survey(rows: int) -> pd.DataFrame:
    """Add slopes that vary, and an overall weight with a lognormal factor from each level."""
    data, rng = sample(rows)[[*GROUPS, "x", "y"]], np.random.default_rng(1)
    cluster, group, slope = (rng.normal(size=rows)[data[level]] for level in (*GROUPS, "group"))
    y = data["y"] + 0.2 * slope * data["x"]
    return data.assign(y=y, yes=y > y.median(), w=np.exp(0.4 * (cluster + group + rng.normal(size=rows))))


def weighted() -> list[Comparison]:
    data = survey(ROWS)
    return [
        Comparison(
            f"{name}, weights, {cov_type}, {ROWS:,} rows",
            "the same without weights",
            cpu_time(partial(fit, data=data, cov_type=cov_type, weights="w")),
            cpu_time(partial(fit, data=data, cov_type=cov_type)),
            0.5,
        )
        for name, fit in FITS.items()
        for cov_type in ("robust", "jackknife")
    ]


def replicates() -> list[Comparison]:
    """As in PISA, each of 80 replicates multiplies a cluster's weights by 1.5 or 0.5."""
    data, rng = survey(ROWS), np.random.default_rng(3)
    factors = rng.choice([0.5, 1.5], (data["cluster"].max() + 1, 80))[data["cluster"]]
    weights = pd.DataFrame(factors * data[["w"]].to_numpy(), data.index).add_prefix("r")
    data = data.assign(country=data["cluster"] % 10).join(weights)
    design = nw.Survey(replicates=weights.columns, method="brr", fay=0.5)
    return [
        Comparison(
            f"{name}, 80 replicates, {ROWS:,} rows",
            "40 weighted fits with robust errors",
            cpu_time(partial(fit, data=data, weights="w", survey=design)),
            40 * cpu_time(partial(fit, data=data, weights="w", cov_type="robust")),
            1,
        )
        for name, fit in REPLICATED.items()
    ]


def missing_values(rows: int = 2_000) -> list[Comparison]:
    data, rng = sample(rows)[["group", "x", "y"]], np.random.default_rng(2)
    lacks = rng.random(rows)
    data = data.assign(x=data["x"].mask(lacks < 0.2), y=data["y"].mask(lacks > 0.9))
    fit = partial(nw.contextual, "y ~ x", data, "group", covariate="latent", missing="fiml")
    peer = in_r(LAVAAN, data)
    gap = fit(cov_type="model").llf - peer["llf"]
    works = {
        "model": f"nw.contextual, FIML, two levels, {rows:,} rows",
        "jackknife": "The same with our jackknife",
    }
    return [
        Comparison(
            work,
            "lavaan",
            cpu_time(partial(fit, cov_type=kind)),
            peer["time"],
            20 if kind == "model" else None,
            gap,
        )
        for kind, work in works.items()
    ]


def run() -> list[Comparison]:
    with warnings.catch_warnings(action="ignore"):
        return [*weighted(), *replicates(), *missing_values()]
