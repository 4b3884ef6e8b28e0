"""Synthetic, seeded designs on which a search can go wrong. Run this to write lme4's odd_designs.json."""

import json
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import nestwise as nw

COUNT = 150
_TERMS = [
    "(1 | a) + (1 | b)",
    "(1 + x | a) + (1 | b)",
    "(1 | a) + (1 | b) + (1 | c)",
    "(1 | top) + (1 | middle) + (1 | a) + (1 | part)",
    "(1 + x | a) + (1 + w | b)",
    "(1 | a) + (1 | b) + (1 | a:b)",
    "(1 + x || a) + (1 | b) + (1 | top)",
    "(1 | a) + (0 + x | b)",
    "(1 | top) + (1 + x | middle) + (1 | a) + (1 | c)",
    "(1 | a) + (1 + x + w | b)",
    "(1 | top) + (1 | top:b) + (1 | a)",
]
_GROUPS = ("a", "b", "c", "top", "middle", "part")


def design(seed):
    """Return a formula, its data and how to fit it: "ML", "REML", "binomial" or "poisson"."""
    rng = np.random.RandomState(seed)  # whose streams no release of NumPy changes
    terms, kind = _TERMS[seed % len(_TERMS)], ["ML", "REML", "binomial", "ML", "REML", "poisson"][seed % 6]
    linear = kind in ("ML", "REML")
    n, many, few = rng.choice([60, 120, 400]) * (2 - linear), rng.choice([12, 24, 40]), rng.choice([3, 6, 15])
    a, b = (rng.choice(size, n, p=rng.dirichlet(np.full(size, rng.choice([1, 30])))) for size in (many, few))
    if rng.rand() < 0.3:  # only partly crossed
        b = np.where(rng.rand(n) < 0.8, a % few, b)
    data = pd.DataFrame({"a": a, "b": b, "c": rng.randint(5, size=n), "top": a // 6, "middle": a // 2})
    data["part"] = 2 * a + rng.randint(2, size=n)
    x, w = rng.normal(size=n) + rng.choice([0, 2]) * rng.normal(size=many)[a], rng.standard_t(4, n)
    eta = 0.3 * x - rng.choice([0, 0, 3 if linear else 0.3]) * pd.Series(x).groupby(a).transform("mean")
    for name in (name for name in _GROUPS if f"{name})" in terms):
        effects = rng.normal(size=data[name].max() + 1)[data[name]]
        eta += effects * rng.choice([0, 0.1, 0.5, 1, 30] if linear else [0, 0.2, 0.5, 1])
        if f"x | {name}" in terms or f"x || {name}" in terms:
            other = effects if rng.rand() < 0.3 else rng.normal(size=data[name].max() + 1)[data[name]]
            eta += x * other * rng.choice([0, 0.3, 1] if linear else [0, 0.3])
    if linear:
        y = (eta + rng.standard_t(rng.choice([3, 50]), n)) * rng.choice([1e-3, 1, 1e4]) + rng.choice([0, 100])
        x = x * rng.choice([1, 1, 100]) + rng.choice([0, 0, 50])
    elif kind == "binomial":
        y = 1 * (eta + rng.logistic(size=n) > rng.choice([0, 1.5]))
    else:
        y = rng.poisson(np.exp(np.minimum(eta + rng.choice([-1, 2]), 7)))
    return f"y ~ x + w + {terms}", data.assign(x=x, w=w, y=y), kind


def gap(seed, stored):
    """Return our log-likelihood less the one that is `stored` for lme4."""
    formula, data, kind = design(seed)
    assert np.isclose(data["y"] @ data["w"], stored["checksum"]), "lme4 was given other data"
    with warnings.catch_warnings(action="ignore", category=nw.BoundaryWarning):
        if kind in ("ML", "REML"):
            fit = nw.lmm(formula, data, reml=kind == "REML")
        else:
            fit = nw.glmm(formula, data, kind, n_quad=1, cov_type="model")
    assert np.isfinite(fit.tidy().drop(columns="df")).all(axis=None) and (fit.df > 0).all()
    return fit.llf - stored["llf"]


_R = """
suppressMessages(library(lme4))
result <- lapply(jsonlite::read_json("jobs.json"), function(job) {
  data <- read.csv(job$file)
  for (name in c("a", "b", "c", "top", "middle", "part")) data[[name]] <- factor(data[[name]])
  formula <- as.formula(job$formula)
  fit <- function(optimizer) tryCatch(as.numeric(logLik(suppressWarnings(suppressMessages(
    if (job$kind %in% c("ML", "REML")) lmer(formula, data, REML = job$kind == "REML",
      control = lmerControl(optimizer, check.nobs.vs.nRE = "ignore", calc.derivs = FALSE))
    else glmer(formula, data, job$kind,
      control = glmerControl(optimizer, check.nobs.vs.nRE = "ignore", tolPwrss = 1e-11, calc.derivs = FALSE))
  )))), error = function(e) -Inf)
  list(checksum = sum(data$y * data$w), llf = max(fit("bobyqa"), fit("nloptwrap")))
})
jsonlite::write_json(list(lme4 = packageDescription("lme4")$Version, designs = result), "result.json",
  auto_unbox = TRUE, digits = NA)
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        jobs = []
        for seed in range(COUNT):
            formula, data, kind = design(seed)
            data.to_csv(Path(folder, f"{seed}.csv"), index=False)
            jobs.append({"file": f"{seed}.csv", "formula": formula, "kind": kind})
        Path(folder, "jobs.json").write_text(json.dumps(jobs))
        subprocess.run(["Rscript", "-"], input=_R, text=True, cwd=folder, check=True)
        Path(__file__).with_suffix(".json").write_text(Path(folder, "result.json").read_text())
