"""A report's check, of a size that suits its model."""

from dataclasses import replace

import numpy as np

from nestwise.errors import UsageError
from nestwise.inference.cov_types import COV_TYPES
from nestwise.models.results import Fit
from nestwise.planning.check.cost import fit_cost
from nestwise.planning.check.entry import check
from nestwise.planning.check.result import Check
from nestwise.reports.inputs import single

BUDGET = 20_000  # in the units of `fit_cost`
_SLOW = 100  # in the same units, for one fit with its jackknife
_MANY_CLUSTERS = 100
_MOST_LEVERAGE = 0.05  # one cluster's share of it all
_SIZES = (5, 10, 20, 30, 50, 100, 150, 200, 300, 500, 1000, 2000)
_SANDWICH = (
    "To fit more samples of so large a model, the check uses the sandwich where your fit has the jackknife, "
    "whose intervals are wider as a rule. With -p reps it uses the jackknife."
)


def report_check(fit: Fit, reps: int, seed: int, most: int, population: str | None = None) -> Check:
    """Check a report's fit on `reps` samples; or if that is 0, on up to `most`, as far as `BUDGET` goes."""
    if reps < 0:
        raise UsageError(f"reps is a number of samples, or 0 to size the check to the model; got {reps}.")
    fit, notes = single(fit), []
    if not reps:
        if COV_TYPES[fit.cov_type].refits and sandwich_stands_in(fit):
            fit = replace(fit, cov_type="robust", options=fit.options | {"cov_type": "robust"})
            notes.append(_SANDWICH)
        reps = affordable(fit, most)
    found = check(fit, reps, seed, population=population)
    return replace(found, trial=replace(found.trial, notes=[*notes, *found.trial.notes]))


def sandwich_stands_in(fit: Fit) -> bool:
    """Tell whether a fit's jackknife is slow, and its clusters so many and even that the sandwich will do."""
    design, estimate = single(fit).design, single(fit).estimate
    if estimate.model.n_clusters < _MANY_CLUSTERS or fit_cost(design, estimate, jackknife=True) <= _SLOW:
        return False
    leverage = estimate.working.leverage
    return bool(leverage.max() / leverage.sum() < _MOST_LEVERAGE and not estimate.working.sole_clusters)


def affordable(fit: Fit, most: int) -> int:
    """Return the round number of samples, up to `most`, that keeps a fit and its rivals within `BUDGET`."""
    own = fit_cost(fit.design, fit.estimate, COV_TYPES[fit.cov_type].refits)
    parameters = fit.estimate.parameters
    is_split = any(variable.part for own in parameters for product in own.variables for variable in product)
    if not fit.design.levels:
        methods = 4  # the weightings of step two
    elif is_split or fit.estimate.model.points(fit.estimate):
        methods = 2  # manifest and latent, or quadrature and Laplace
    else:
        methods = 1
    flat = fit.nobs * (3e-4 + 5e-6 * len(fit.params) ** 2)  # the draw, and the pooled rivals
    samples = min(most, BUDGET / (methods * own + flat))
    return _SIZES[max(0, int(np.searchsorted(_SIZES, samples, side="right")) - 1)]
