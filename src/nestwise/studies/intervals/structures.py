"""Situations with correlated residuals, with a survey's design, and in which the groups themselves matter.

A target that changes from sample to sample, such as one group's risk, is subtracted from its intervals. Its
truth is then zero.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import linalg, special

from nestwise.analysis.variances import median_ratio
from nestwise.design.survey import Survey
from nestwise.models.edv import edv
from nestwise.models.glmm import glmm
from nestwise.models.lmm import lmm
from nestwise.models.results import Fit
from nestwise.numerics.arrays import Floats
from nestwise.studies.intervals.situation import Situation, Z

_SIDES = np.array([-Z, Z])
_STRATA, _PUPILS = 15, 12
_FAY = Survey(replicates=[f"r{k}" for k in range(16)], method="brr", fay=0.5)
_CELL_VARIANCE, _TAU2 = 0.15, 0.3


def _visits(
    persons: int, visits: int, slopes: float, spread: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Draw a trial without an effect, in which a tenth drop out at each visit after the second."""
    time, treated = np.arange(visits), np.arange(persons)[:, None] % 2
    noise = rng.normal(size=(persons, visits)) @ np.linalg.cholesky(0.6 ** np.abs(time[:, None] - time)).T
    level, slope = rng.normal(size=(2, persons, 1))
    y = 0.7 * level + slopes * slope * time + noise * spread**time
    seen = time <= rng.geometric(0.1, (persons, 1))
    columns = {"person": np.arange(persons)[:, None], "time": time, "treated": treated, "y": y}
    return pd.DataFrame({name: np.broadcast_to(own, y.shape)[seen] for name, own in columns.items()})


def _beside_the_model_s(formula: str, correlation: str, sample: pd.DataFrame) -> Floats:
    fit, term = lmm(formula, sample, correlation=correlation), "time:treated"
    return np.array([fit.conf_int().loc[term], fit.params[term] + fit.model_bse[term] * _SIDES])


def _schools(rng: np.random.Generator) -> pd.DataFrame:
    """Draw two districts in each stratum and two schools in each district, with Fay's replicate weights."""
    school = np.arange(4 * _STRATA).repeat(_PUPILS)
    district, stratum = school // 2, school // 4
    x = rng.normal(size=2 * _STRATA)[district] + rng.normal(size=len(school))
    weight = np.exp(rng.normal(0, 0.3, 2 * _STRATA))[district] * rng.uniform(1, 2, len(school))
    linear = rng.normal(0, 0.4, 2 * _STRATA)[district] + rng.normal(0, 0.4, 4 * _STRATA)[school]
    signs = linalg.hadamard(16)[1 + stratum] * np.where(district % 2, 1, -1)[:, None]
    replicates = pd.DataFrame(weight[:, None] * (1 + signs / 2), columns=list(_FAY.replicates or ()))
    outcomes = {"y": linear + rng.normal(size=len(x)), "event": rng.binomial(1, special.expit(linear))}
    return replicates.assign(stratum=stratum, district=district, school=school, x=x, w=weight, **outcomes)


def _beside_no_design(
    model: Callable[..., Fit], formula: str, survey: Survey, sample: pd.DataFrame
) -> Floats:
    fits = (
        model(formula, sample, weights="w", **how) for how in ({"survey": survey}, {"cov_type": "robust"})
    )
    return np.array([fit.conf_int() for fit in fits])


def _cells(rng: np.random.Generator) -> pd.DataFrame:
    cells = pd.DataFrame(product("fm", "abc", "1234"), columns=["sex", "race", "education"])
    risk = special.expit(-1 + 0.5 * (cells["sex"] == "m") + rng.normal(0, np.sqrt(_CELL_VARIANCE), 24))
    return cells.assign(cell=range(24), risk=risk, events=rng.binomial(60, risk))


def _of_cells(sample: pd.DataFrame) -> Floats:
    formula = "cbind(events, 60 - events) ~ sex + race + education + (1 | cell)"
    fit, usual = glmm(formula, sample, reml=True), glmm(formula, sample, cov_type="model")
    ours = [
        fit.conf_int().loc["sex[T.m]"],
        fit.variance_intervals(only="median_odds_ratio(cell)").iloc[0, 1:],
        fit.group_predictions().iloc[0, 2:] - sample["risk"][0],
    ]
    variance, error = usual.varcomp.iloc[0].fillna(0.0)
    theirs = [
        usual.conf_int().loc["sex[T.m]"],
        median_ratio(variance + error * _SIDES),
        special.expit(usual.linear_predictor()[0] + usual.random_effects_se["cell"].iloc[0, 0] * _SIDES)
        - sample["risk"][0],
    ]
    return np.array([ours, theirs])


def _groups(rng: np.random.Generator) -> pd.DataFrame:
    g = np.arange(10).repeat(5)
    mean = rng.normal(0, 0.5, 10)[g]
    return pd.DataFrame({"g": g, "mean": mean, "y": rng.normal(mean)})


def _of_a_group(sample: pd.DataFrame) -> Floats:
    fit = lmm("y ~ 1 + (1 | g)", sample)
    usual = fit.fittedvalues[0] + fit.random_effects_se["g"].iloc[0, 0] * _SIDES
    return np.array([fit.group_predictions().iloc[0, 2:], usual]) - sample["mean"][0]


def _units(rng: np.random.Generator) -> tuple[pd.DataFrame, float]:
    """Draw the estimates of ten units, and the true coefficient of another."""
    truths, se = rng.normal(0, np.sqrt(_TAU2), 11), np.geomspace(0.1, 0.5, 10)
    return pd.DataFrame({"b": rng.normal(truths[1:], se), "se": se}), truths[0]


def _of_units(sample: tuple[pd.DataFrame, float]) -> Floats:
    units, new = sample
    fit = edv("b ~ 1", units, se="se", method="reml")
    variance = fit.estimate.values[-1]
    error = np.sqrt(2 / np.sum((variance + units["se"] ** 2) ** -2))
    ours = [fit.variance_intervals().iloc[0, 1:], np.subtract(fit.prediction_interval(), new)]
    return np.array([ours, [variance + error * _SIDES, fit.params.item() + np.sqrt(variance) * _SIDES - new]])


RESIDUALS = [
    Situation(
        name,
        design,
        "the model's own errors, with z",
        {"time:treated": 0.0},
        partial(_visits, *drawn),
        partial(_beside_the_model_s, f"y ~ time * treated{random}", f"{kind}(time | person)"),
    )
    for name, design, drawn, random, kind in (
        ("lmm, AR(1) and an intercept", "30 persons, 6 visits", (30, 6, 0.0, 1.0), " + (1 | person)", "ar1"),
        ("lmm, AR(1)", "40 persons, 6 visits; varying slopes are left out", (40, 6, 0.5, 1.0), "", "ar1"),
        (
            "lmm, unstructured",
            "30 persons, 4 visits; the spread grows",
            (30, 4, 0.3, 1.3),
            "",
            "unstructured",
        ),
    )
]
SURVEYS = [
    Situation(
        name,
        "15 strata of 2 districts",
        "robust errors that know only the weights",
        {"Intercept": 0.0, "x": 0.0},
        _schools,
        partial(_beside_no_design, model, formula, survey),
    )
    for name, model, formula, survey in (
        ("lmm, strata", lmm, "y ~ x + (1 | school)", Survey(strata="stratum", psu="district")),
        ("glmm, replicates", glmm, "event ~ x + (1 | school)", _FAY),
    )
]
GROUPS = [
    Situation(
        "glmm, REML",
        "24 cells of 60, with 7 coefficients",
        "ML, with 1.96 standard errors of the coefficient, the variance or the cell's own effect",
        {"sex": 0.5, "median odds ratio": median_ratio(_CELL_VARIANCE), "one cell's risk": 0.0},
        _cells,
        _of_cells,
    ),
    Situation(
        "lmm",
        "10 groups of 5",
        "1.96 conditional standard deviations of the group's own effect",
        {"one group's mean": 0.0},
        _groups,
        _of_a_group,
    ),
    Situation(
        "edv, REML",
        "10 unequal units",
        "1.96 standard errors of the variance, or 1.96 standard deviations between units",
        {"variance between units": _TAU2, "a new unit": 0.0},
        _units,
        _of_units,
    ),
]
STRUCTURES = RESIDUALS + SURVEYS + GROUPS
