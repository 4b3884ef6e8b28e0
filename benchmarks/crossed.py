"""Crossed and deeply nested models against glmm, and against themselves on more data."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import glmm
import numpy as np
import pandas as pd

import nestwise as nw
from benchmarks.timing import Comparison, cpu_time, in_r, scaling, side_by_side

_RATINGS = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
_ITEMS = "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"


def against_glmm(work: str, ours: Callable[[], Any], theirs: Callable[[], Any], target: float) -> Comparison:
    """Compare two fits with standard errors."""
    ours()
    tracemalloc.start()
    gap = ours().llf - theirs().loglik
    note = f"Our peak memory, without the data: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB."
    tracemalloc.stop()
    times = side_by_side(ours, theirs)
    return Comparison(work, "glmm", *times, target, gap, note)


def ratings() -> Comparison:
    code = "result <- lapply(lme4::InstEval[c('y', 'service', 's', 'd', 'dept')], as.integer)"
    data = pd.DataFrame(in_r(code, pd.DataFrame({"unused": [0]})))
    data = data.astype(dict.fromkeys(["s", "d", "dept"], str)).astype({"y": float})
    fits = (
        partial(nw.lmm, _RATINGS, data, reml=False, cov_type="model"),
        partial(glmm.fit, data, _RATINGS, reml=False),
    )
    return against_glmm("nw.lmm on InstEval, 73,421 ratings by 2,972 students of 1,128 lecturers", *fits, 2)


def items() -> Comparison:
    data = nw.datasets.load("verbagg")
    data = data.assign(r2=(data["r2"] == "Y").astype(float), id=data["id"].astype(str))
    fits = (
        partial(nw.glmm, _ITEMS, data, n_quad=1, cov_type="model"),
        partial(glmm.fit, data, _ITEMS, "binomial"),
    )
    return against_glmm("nw.glmm on VerbAgg, 316 persons by 24 items", *fits, 1)


def five_levels() -> Comparison:
    times = []
    for rows in (500_000, 50_000):
        rng, groups = (
            np.random.default_rng(0),
            {name: np.arange(rows) // 4**i for i, name in enumerate("dcba", 1)},
        )
        x = rng.normal(size=rows)
        y = x + rng.normal(size=rows) + sum(rng.normal(size=rows)[codes] for codes in groups.values())
        data = pd.DataFrame(groups | {"x": x, "y": y})
        times.append(cpu_time(partial(nw.lmm, "y ~ x + (1 | a/b/c/d)", data), budget=3))
    return scaling("nw.lmm, five nested levels, 500,000 rows", *times)


def run() -> list[Comparison]:
    return [ratings(), items(), five_levels()]
