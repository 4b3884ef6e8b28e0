"""Profile intervals for a group variance and its ICC, beside the estimate and two standard errors."""

from functools import partial

import numpy as np
import pandas as pd

from nestwise.models.lmm import lmm
from nestwise.numerics.arrays import Floats
from nestwise.studies.intervals.coverage import coverage
from nestwise.studies.intervals.designs import HardDesign, normal
from nestwise.studies.intervals.situation import DEFAULT, Situation, Z

DESIGNS = (HardDesign(9, 4, unequal=True), HardDesign(30, 15, icc=0.02))
PROFILE, SYMMETRIC = "Profile likelihood", "Estimate ± 1.96 SE"


def variance_coverage(reps: int, seed: int) -> pd.DataFrame:
    """Return a row for each design, quantity and method. A sample without an interval counts as a miss."""
    situations = []
    for design in DESIGNS:
        truth = {"Group variance": design.icc / (1 - design.icc), "ICC": design.icc}
        situations.append(Situation("lmm", design.name, SYMMETRIC, truth, partial(_draw, design), _ends))
    table = coverage(situations, reps, seed).query("n_used > 0").reset_index(drop=True)
    table = table.assign(
        quantity=table["term"], method=np.where(table["method"] == DEFAULT, PROFILE, SYMMETRIC)
    )
    return table[["design", "quantity", "method", "coverage", "mcse", "n_used", "holds", "verdict"]]


def _draw(design: HardDesign, rng: np.random.Generator) -> pd.DataFrame:
    return design.rows().assign(y=normal(design, rng, 1)[0])


def _ends(sample: pd.DataFrame) -> Floats:
    """A variance of zero has no standard error, so its symmetric interval is that one point."""
    fit = lmm("y ~ treated + (1 | g)", sample, cov_type="model")
    estimate, se = fit.varcomp.iloc[0].fillna(0.0)
    profiled = fit.variance_intervals(only=["var(Intercept | g)", "icc(g)"]).to_numpy()[:, 1:]
    return np.array([profiled, [[estimate - Z * se, estimate + Z * se], [np.nan, np.nan]]])
