"""Our study of repeated surveys: four second steps for country-years."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from nestwise.estimators.edv import EdvModel
from nestwise.estimators.meta_regression.estimator import NestedEdvModel
from nestwise.limits import LEFT_OUT_UNITS, within
from nestwise.numerics.arrays import Floats
from nestwise.simulation.study import Condition, Estimates, Study, grid
from nestwise.studies.sizes import check_sizes

TRUTH = {"wealth": 0.05, "growth": 0.05}
SD = {"country": 0.1, "wave": 0.04, "drift": 0.06}  # of the true slopes; the last is at one SD of time
ERRORS = 0.02, 0.08  # the range of the first step's standard errors
INDEPENDENT = "independent units"
CLUSTERED = "clustered fgls1"
MODEL = "multilevel, model's errors"
DEFAULT = "multilevel, CR2"
WORLDS = ("stable", "drifting")


def surveys(countries: int, waves: int) -> pd.DataFrame:
    """Return the country-years, which are the same in every sample. One in five waves is missing.

    ``wealth`` describes a country, and ``growth`` its departures from that: mostly a trend of its own.
    """
    rng = np.random.default_rng(countries)
    moments = np.linspace(-1, 1, waves)
    time = np.tile(moments / moments.std(), countries)
    country = np.repeat(np.arange(countries), waves)
    wealth, pace = rng.normal(size=(2, countries))[:, country]
    growth = 0.9 * pace * time + 0.45 * rng.normal(size=len(time))
    se = rng.uniform(*ERRORS, len(time))
    table = pd.DataFrame({"country": country, "time": time, "wealth": wealth, "growth": growth, "se": se})
    table = table[rng.permutation(len(table)) >= len(table) // 5]
    return table.assign(
        country=pd.factorize(table["country"])[0],
        growth=table["growth"] - table.groupby("country")["growth"].transform("mean"),
    )


def study(countries: Sequence[int], waves: int) -> Study:
    """Return the study. In the drifting world each country's slope has a trend that nothing explains."""
    check_sizes("countries", countries, least=6)
    check_sizes("waves", [waves], least=3)
    within("country-years", max(countries) * waves, LEFT_OUT_UNITS)
    return Study(
        "repeated surveys",
        grid(world=WORLDS, countries=countries, waves=[waves]),
        _draw,
        {method: partial(_fit, method) for method in (DEFAULT, MODEL, CLUSTERED, INDEPENDENT)},
        TRUTH,
        batched=True,
        block_size=100,
    )


def _draw(condition: Condition, rng: np.random.Generator, size: int) -> Floats:
    table = surveys(condition["countries"], condition["waves"])
    level, drift = rng.normal(size=(2, size, condition["countries"]))[..., table["country"].to_numpy()]
    mean = table[list(TRUTH)].to_numpy() @ list(TRUTH.values()) + SD["country"] * level
    if condition["world"] == "drifting":
        mean += SD["drift"] * drift * table["time"].to_numpy()
    return rng.normal(mean, np.hypot(SD["wave"], table["se"].to_numpy()))


def _fit(method: str, condition: Condition, samples: Floats) -> Estimates:
    table = surveys(condition["countries"], condition["waves"])
    x = table.assign(one=1.0)[["one", *TRUTH]].to_numpy()
    codes = table["country"].to_numpy()
    variances = table["se"].to_numpy() ** 2
    model = EdvModel(x=x, y=samples[0], variances=variances)
    if method in (MODEL, DEFAULT):
        model = NestedEdvModel(x=x, y=samples[0], variances=variances, clusters=codes)
    elif method == CLUSTERED:
        model = replace(model, clusters=codes)
    found = model.refit(samples, "cr2" if method in (CLUSTERED, DEFAULT) else "model")
    return Estimates(["Intercept", *TRUTH], found.coef, found.se, found.status, found.df)
