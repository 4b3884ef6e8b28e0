"""Linear mixed models against glmm, mixedlm, lme4 and statsmodels, and against themselves on more data."""

import tracemalloc
import warnings
from functools import partial

import formulaic
import glmm
import mixedlm
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import nestwise as nw
from benchmarks.timing import Comparison, cpu_time, in_r, scaling, side_by_side
from nestwise.design.matrices import model_matrix
from nestwise.estimators.linear.estimator import fit_many

SLOPE = "y ~ x * z + (1 + x | g)"
NESTED = "y ~ x + (1 | top/g)"
MODELS = {
    "random slope, groups of 5": (SLOPE, 5),
    "three levels, 10 x 10": (NESTED, 10),
    "random intercept and a category, groups of 20": ("y ~ x * kind + (1 | g)", 20),
}
SIZES = (1_000, 100_000, 1_000_000)
LME4 = """
fit <- function() {{ m <- lme4::lmer({formula}, data, REML = FALSE); vcov(m); m }}
result <- list(llf = as.numeric(logLik(fit())), time = cpu_time(fit, warm = FALSE))
"""


def sample(rows: int, formula: str, size: int, seed: int = 0) -> pd.DataFrame:
    """Draw from Clarke's (2008) linear population; with three levels, an intercept replaces the slope."""
    rng = np.random.default_rng(seed)
    g, x = np.arange(rows) // size, rng.normal(size=rows)
    z, u0, u1 = rng.normal(size=(3, rows // size))
    second = u1[g // 10] if formula == NESTED else u1[g] * x
    y = 1 + 0.3 * (x + z[g] + x * z[g]) + 0.056**0.5 * (u0[g] + second) + 0.5**0.5 * rng.normal(size=rows)
    kind = pd.Categorical.from_codes(rng.integers(4, size=rows), list("abcd"))
    return pd.DataFrame({"y": y, "x": x, "z": z[g], "kind": kind, "g": g, "top": g // 10}, copy=False)


def ours(formula: str, data: pd.DataFrame) -> float:
    fit = nw.lmm(formula, data, reml=False, cov_type="model")
    fit.cov_params()
    return fit.llf


def by_mixedlm(formula: str, data: pd.DataFrame) -> float:
    fit = mixedlm.lmer(formula, data, REML=False)
    fit.vcov()
    return -0.5 * fit.deviance


def in_a_study() -> Comparison:
    samples = [sample(1_000, SLOPE, 5, seed) for seed in range(200)]
    y, x, z = (np.array([data[name] for data in samples]) for name in "yxz")
    design = np.stack([np.ones_like(x), x, z, x * z], axis=-1)
    block = partial(
        fit_many, design, design[..., :2].copy(), y, np.arange(0, 1_001, 5), [0, 0], cov_type="robust"
    )
    gaps = block().llf - [by_mixedlm(SLOPE, data) for data in samples]
    peer_time = cpu_time(lambda: [by_mixedlm(SLOPE, data) for data in samples], warm=False)
    note = "Mean of 200 samples, and the lowest gap. Ours has robust errors, for the variances too."
    work = "Linear fit in a study, 200 x 5"
    return Comparison(work, "mixedlm", cpu_time(block) / 200, peer_time / 200, 40, float(gaps.min()), note)


def from_a_formula(name: str) -> list[Comparison]:
    (formula, size), rows_out, times = MODELS[name], [], {}
    for rows in SIZES:
        data, work = sample(rows, formula, size), f"nw.lmm, {name}, {rows:,} rows"
        llf, times[rows] = ours(formula, data), cpu_time(partial(ours, formula, data))
        peers = {
            "mixedlm": (by_mixedlm(formula, data), cpu_time(partial(by_mixedlm, formula, data), warm=False))
        }
        if rows == 1_000:
            result = in_r(LME4.format(formula=formula), data)
            peers["lme4"] = result["llf"], result["time"]
        if rows == 1_000 and formula == SLOPE:

            def by_statsmodels(data: pd.DataFrame = data) -> float:
                return smf.mixedlm("y ~ x * z", data, groups="g", re_formula="~x").fit(reml=False).llf

            peers["statsmodels"] = by_statsmodels(), cpu_time(by_statsmodels, warm=False)
        rows_out += [
            Comparison(work, peer, times[rows], t, 2, llf - other) for peer, (other, t) in peers.items()
        ]
        if rows < SIZES[-1] and (
            rows == 1_000 or formula != NESTED
        ):  # glmm is slow with many groups in three levels
            labelled = data.astype({"g": "category", "top": "category"})
            theirs, mine = partial(glmm.fit, labelled, formula, reml=False), partial(ours, formula, labelled)
            gap = mine() - theirs().loglik
            rows_out.append(
                Comparison(f"{work}, categorical groups", "glmm", *side_by_side(mine, theirs), 1, gap)
            )
    return [*rows_out, scaling(f"nw.lmm, {name}, {SIZES[-1]:,} rows", times[SIZES[-1]], times[SIZES[-2]])]


def coding(rows: int) -> Comparison:
    """Time our direct path for the usual designs, which is kept only while it beats formulaic."""
    terms, data = "x * z + kind", sample(rows, SLOPE, 5)
    works = partial(model_matrix, terms, data), partial(formulaic.model_matrix, terms, data, output="numpy")
    np.testing.assert_array_equal(works[0]().values, works[1]())
    return Comparison(f"The design of {terms}, {rows:,} rows", "formulaic", *side_by_side(*works), 2)


def ten_million_rows() -> Comparison:
    tracemalloc.start()
    data = sample(10_000_000, NESTED, 10)
    ours(NESTED, data)
    note = f"Peak memory, with the data: {tracemalloc.get_traced_memory()[1] / 1e9:.1f} GB."
    tracemalloc.stop()
    times = [cpu_time(partial(ours, NESTED, part), budget=3) for part in (data, data[:1_000_000])]
    return scaling("nw.lmm, three levels, 10 x 10, 10,000,000 rows", times[0], times[1], note)


def run() -> list[Comparison]:
    with warnings.catch_warnings(action="ignore"):
        fits = [row for name in MODELS for row in from_a_formula(name)]
        return [in_a_study(), *fits, coding(SIZES[0]), coding(SIZES[-1]), ten_million_rows()]
