"""Our study of small groups with other outcomes, by quadrature and by the Laplace approximation."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import optimize, special

from nestwise.errors import DataError, FitError, NestwiseWarning, choose
from nestwise.limits import PLANNED_BINARY_ROWS, within
from nestwise.models.glmm import glmm
from nestwise.models.results import Fit
from nestwise.numerics.arrays import Floats
from nestwise.simulation.study import Condition, Estimates, Study, grid
from nestwise.studies.sizes import check_sizes

FORMULA, VARIANCE = "y ~ x + z + (1 | g)", "variance"
SLOPE, COUNT, CUTS = 0.5, 1.0, (-1.5, 0.0, 1.5)  # of x and z; the mean count; a rating's cut points
METHODS = {"quadrature": None, "laplace": 1}
_NODES = special.ndtri((np.arange(2000) + 0.5) / 2000)  # to average over a standard normal variable
_TRIES = 20


@dataclass(frozen=True)
class OutcomeKind:
    """A `family`, with its `mean` over all groups. A fast one gets `times` the replications."""

    family: str
    mean: float = np.nan
    times: int = 1

    def values(self, variance: float) -> Floats:
        """Return the true parameters, in the order of a fit's."""
        spread = np.sqrt(variance + 2 * SLOPE**2)
        if self.family == "ordinal":
            return np.array([SLOPE, SLOPE, *CUTS, variance])
        if self.family == "poisson":
            return np.array([np.log(self.mean) - spread**2 / 2, SLOPE, SLOPE, variance])
        intercept = optimize.brentq(lambda a: special.expit(a + spread * _NODES).mean() - self.mean, -50, 50)
        return np.array([intercept, SLOPE, SLOPE, variance])


OUTCOMES = {
    "Common event": OutcomeKind("binomial", 0.5, 3),
    "Rare event": OutcomeKind("binomial", 0.05, 3),
    "Count": OutcomeKind("poisson", COUNT),
    "Rating": OutcomeKind("ordinal"),
}


def study(outcome: str, groups: Sequence[int], sizes: Sequence[int], variance: float) -> Study:
    """Return the study of one of `OUTCOMES`. Its intervals are the model's own, with z tests."""
    choose("outcome", outcome, OUTCOMES)
    check_sizes("groups", groups, least=10)
    check_sizes("sizes", sizes, least=2)
    within("rows in a sample", max(groups) * max(sizes), PLANNED_BINARY_ROWS)
    if not 0 < variance <= 4:
        raise DataError(f"The variance between groups must be above 0 and at most 4, not {variance!r}.")
    return Study(
        f"small groups, {outcome.lower()}",
        grid(outcome=outcome, groups=groups, size=sizes, tau2=[variance]),
        _draw,
        {method: partial(_refit, points) for method, points in METHODS.items()},
        {"x": SLOPE, "z": SLOPE, VARIANCE: variance},
        batched=True,
        block_size=500,
    )


def population(condition: Condition) -> Fit:
    """Return a fit that has the true parameters, on rows that are the same in every sample.

    x varies inside groups and z between them. Both take the quantiles of a standard normal variable.
    """
    kind, groups, size = OUTCOMES[condition["outcome"]], condition["groups"], condition["size"]
    rng = np.random.default_rng([groups, size])
    codes = np.repeat(np.arange(groups), size)
    x, z = (special.ndtri((rng.permutation(n) + 0.5) / n) for n in (len(codes), groups))
    rows = pd.DataFrame({"g": codes, "x": x, "z": z[codes]})
    for _ in range(_TRIES):  # any outcome that can be fitted will do: only the model is kept
        y = rng.permutation(len(rows)) % (len(CUTS) + 1 if kind.family == "ordinal" else 2)
        try:
            with warnings.catch_warnings(action="ignore", category=NestwiseWarning):
                fit = glmm(FORMULA, rows.assign(y=y), kind.family, cov_type="model")
        except (DataError, FitError):
            continue
        return replace(fit, estimate=replace(fit.estimate, values=kind.values(condition["tau2"])))
    raise DataError(f"{groups} groups of {size} are too few for this model.")


def _draw(condition: Condition, rng: np.random.Generator, size: int) -> Floats:
    return population(condition).simulate(size, rng)


def _refit(points: int | None, condition: Condition, samples: Floats) -> Estimates:
    fit = population(condition)
    found = fit.refit(samples, n_quad=points)
    values = np.hstack([found.coef, found.varcomp])
    errors = np.hstack([found.se, np.full_like(found.varcomp, np.nan)])
    return Estimates([*fit.params.index, VARIANCE], values, errors, found.status)
