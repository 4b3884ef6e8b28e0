"""Intervals where the sample, or the values that it lacks, depend on the outcome."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from nestwise.models.contextual import contextual
from nestwise.models.lmm import lmm
from nestwise.models.results import Fit
from nestwise.simulation.runner import simulate
from nestwise.simulation.study import Condition, Study
from nestwise.studies.intervals.verdicts import judged

SCHOOLS, ICC = 30, 0.2
PUPILS, LESS, MORE = 40, 0.25, 0.75  # in a school; the chances of a unit above and below its mean
ROWS, SLOPE = 12, 0.8  # in a school; of x, at both levels
LACKING = 0.7  # the chance that x is missing, where the outcome is above its mean
TRUTH = {"Intercept": 0.0, "x[L1]": SLOPE}
RIGHT = ("One overall weight", "FIML")


def informative_sample(condition: Condition, rng: np.random.Generator) -> pd.DataFrame:
    """Draw schools and then pupils, of which those above their mean have the smaller chance."""
    schools = condition["schools"]
    high = rng.random(schools) < LESS / (LESS + MORE)
    effects = np.where(high, 1, -1) * np.abs(rng.normal(0, np.sqrt(ICC), schools))
    residuals = rng.normal(0, np.sqrt(1 - ICC), (schools, PUPILS))
    chances = np.where(residuals > 0, LESS, MORE)
    drawn = rng.random(chances.shape) < chances
    weights = 1 / (chances * np.where(high, LESS, MORE)[:, None])
    return pd.DataFrame(
        {"school": drawn.nonzero()[0], "y": (effects[:, None] + residuals)[drawn], "w": weights[drawn]}
    )


def missing_at_random(condition: Condition, rng: np.random.Generator) -> pd.DataFrame:
    """Draw from the latent contextual model, and take x from most rows whose outcome is above its mean."""
    school = np.repeat(np.arange(condition["schools"]), ROWS)
    between = rng.normal(0, np.sqrt(ICC), (2, condition["schools"]))[:, school]
    x, noise = between + rng.normal(0, np.sqrt(1 - ICC), between.shape)
    y = SLOPE * x + noise
    lacking = (y > 0) & (rng.random(len(y)) < LACKING)
    return pd.DataFrame({"school": school, "x": np.where(lacking, np.nan, x), "y": y})


def survey_studies() -> list[Study]:
    """Return the two studies. Each method is the public call, with its default errors."""
    mean = partial(lmm, "y ~ 1 + (1 | school)")
    latent = partial(contextual, "y ~ x", groups="school", covariate="latent")
    weighting: dict[str, Callable[..., Fit]] = {
        RIGHT[0]: partial(mean, weights="w"),
        "Weights inside schools alone": partial(mean, weights="w", group_weights=False),
        "No weights": mean,
    }
    missing: dict[str, Callable[..., Fit]] = {
        RIGHT[1]: partial(latent, missing="fiml"),
        "Incomplete rows dropped": latent,
    }
    conditions = [{"schools": SCHOOLS}]
    return [
        Study("Sampling by the outcome", conditions, informative_sample, weighting, {"Intercept": 0.0}),
        Study("Missing at random", conditions, missing_at_random, missing, TRUTH),
    ]


def survey_coverage(reps: int, seed: int) -> pd.DataFrame:
    """Return a row for each situation, term and method, with its coverage, bias and verdict."""
    parts = []
    for study in survey_studies():
        summary = simulate(study, reps, seed, store=False, progress=False).summary()
        summary = summary.set_index(["term", "method"])
        mean = summary[summary["measure"] == "mean"]
        bias = mean["value"] - mean.index.get_level_values("term").map(TRUTH)
        rows = summary[summary["measure"] == "coverage"].rename(columns={"value": "coverage"})
        parts.append(rows.assign(bias=bias, bias_mcse=mean["mcse"], situation=study.name).reset_index())
    table = pd.concat([part.sort_values("term", kind="stable") for part in parts], ignore_index=True)
    return judged(table[["situation", "term", "method", "coverage", "mcse", "bias", "bias_mcse", "n_used"]])
