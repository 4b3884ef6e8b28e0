"""What a fit costs, reckoned from the model's size, so that no result depends on a clock.

The unit is about a millisecond of one core. The constants come from timings of the example data, and are
right only to a factor of two or three.
"""

from nestwise.design.build import ModelFrame
from nestwise.estimators.estimate import Estimate
from nestwise.estimators.latent.system.model import SystemModel
from nestwise.estimators.residuals.model import ResidualModel
from nestwise.inference.jackknife import EXACT_REFITS


def fit_cost(design: ModelFrame, estimate: Estimate, jackknife: bool = False) -> float:
    """Return the cost of fitting the model of `estimate` to one more sample on `design`."""
    model, rows, groups = estimate.model, len(design.rows), [len(level) for level in design.levels]
    squares, points = model.n_coef**2, model.points(estimate)
    variances = [own for own in estimate.parameters if own.role == "variance" and not own.of_predictors]
    effects = max(sum(own.level is not None for own in variances), 1)
    each_refit = 0.25  # of a fit, since it starts from the whole sample's maximum
    if isinstance(model, ResidualModel):
        cost = 1e-3 * rows * max(2, len(estimate.values) / 5)
    elif not groups:
        cost = rows * (4e-4 + 1e-5 * squares)
    elif isinstance(model, SystemModel):  # its search runs over all parameters
        cost = len(estimate.values) * (0.3 + 0.002 * groups[-1]) + (
            0 if model.family is None else 0.008 * rows
        )
    elif len(groups) > 2 or any(level.scattered is not None for level in design.levels):
        dense = sum(groups) - max(groups)
        cost = 20 + rows * (0.005 + 5e-6 * squares) + 1e-6 * dense**3
        if points:
            cost *= 5 + 2 * (points - 1)
    elif not points:  # a Gaussian model, on the statistics of its groups
        by_effects = 0.003 if model.is_tuned else 0.003 * effects**2
        cost = groups[-1] * (by_effects + 7e-5 * squares) * (1 if design.seen is None else 10)
    else:
        nodes = points ** (min(effects, 3) - 1)
        cost = rows * (0.003 + 2.5e-5 * squares) * (max(1, 0.3 * nodes) if model.is_tuned else 3 * nodes)
        each_refit = 0.1
    if points and estimate.kind == "REML":
        cost *= 10  # its search takes differences
    if design.survey is not None:
        cost += 5e-4 * rows  # each replicate weights the rows anew
    if jackknife:
        cost *= 1 + each_refit * min(model.n_clusters or rows, EXACT_REFITS)
    return cost
