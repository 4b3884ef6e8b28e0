"""A report's check, of a size that suits its model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from nestwise.errors import UsageError
from nestwise.inference.cov_types import COV_TYPES
from nestwise.models.results import Fit
from nestwise.planning.check.cost import fit_cost
from nestwise.planning.check.entry import run_trial, trial_of
from nestwise.planning.check.fit_to_data import examine
from nestwise.planning.check.result import Check
from nestwise.planning.check.trial import Trial
from nestwise.planning.check.verdicts import FEWEST
from nestwise.reports.advice import advising, parameter
from nestwise.reports.inputs import single
from nestwise.simulation.results import Simulation

BUDGET = 20_000  # in the units of `fit_cost`
_SIZES = (0, FEWEST, 150, 200, 300, 500, 1000, 2000)


@advising()
def report_check(fit: Fit, reps: int, seed: int, most: int, population: str | None = None) -> Check:
    """Check a report's fit on `reps` samples; or if that is 0, on up to `most`, as far as `BUDGET` goes.

    If it does not reach to enough samples to say something, the model is only tested against the data.
    """
    if reps < 0:
        raise UsageError(f"reps is a number of samples, or 0 to size the check to the model; got {reps}.")
    fit = single(fit)
    trial = trial_of(fit, population)
    trial = replace(trial, advice=partial(_command, trial.advice))
    if reps := reps or affordable(fit, trial, most):
        return run_trial(fit, trial, reps, seed)
    return Check(fit, trial, Simulation(trial.study(), 0, seed, ()), *examine(trial, seed))


def affordable(fit: Fit, trial: Trial, most: int) -> int:
    """Return the round number of samples, up to `most`, whose fits stay within `BUDGET`; or else 0."""
    own = fit_cost(fit.design, fit.estimate, COV_TYPES[fit.cov_type].refits)
    rivals = len(trial.methods.keys() - {"pooled", "cluster-robust"})  # those that cost about as much
    flat = fit.nobs * (3e-4 + 5e-6 * len(fit.params) ** 2)  # the draw, and the pooled rivals
    samples = min(most, BUDGET / (rivals * own + flat))
    return _SIZES[int(np.searchsorted(_SIZES, samples, side="right")) - 1]


def _command(in_python: Callable[[str], str], formula: str) -> str:
    """Put the library's advice to fit another `formula` as parameters."""
    advice = in_python(formula)
    if formula not in advice:
        return advice
    return ("-p covariate manifest " if advice.startswith("the manifest") else "") + parameter(
        "formula", formula
    )
