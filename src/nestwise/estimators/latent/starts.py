"""Where the general search starts, and which of the predictors' parts it fits."""

import numpy as np

from nestwise.estimators.latent.complete_fit import joint_without_empty_parts, places
from nestwise.estimators.latent.parameters import Order, Scaling
from nestwise.estimators.latent.regression import regression_form
from nestwise.estimators.latent.sample import Sample
from nestwise.estimators.latent.shares import Shares
from nestwise.estimators.latent.terms import Terms
from nestwise.estimators.latent.unrestricted import maxima, starting_points
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats

_MANY_CLUSTERS = 1000
_LEAST_RELIABILITY = 0.4  # by which a start's slopes are corrected


def observed_variation(sample: Sample, p: int) -> np.ndarray:
    """Mark the predictors' parts (3, m) that vary in the data."""
    present = sample.at_observed_means(p)[1]
    return present[p:].reshape(-1, 3).T


def with_lent_variance(own: np.ndarray, observed: np.ndarray, shares: Shares) -> np.ndarray:
    """Mark the parts (3, m) that have a slope. That needs variance of their `own`, or of the level below.

    In a group of limited size, the level below lends some to its mean.
    """
    live = own & observed
    if shares.limits_groups:
        live[1] |= observed[1] & live[0]
    if shares.limits_clusters:
        live[2] |= observed[2] & live[1]
    return live


def plain_starts(sample: Sample, p: int, m: int, has_holes: bool) -> tuple[Floats, bool]:
    """Return standard parameters (count, k) of the model of main effects, as if the data were complete.

    They are its distinct maxima, if all lie inside the parameter space, which the flag tells. On the boundary
    a slope can be huge, so they are then the places from which those maxima were sought. That is
    also so for large data with holes and one such place, where a maximum would cost more than it saves.
    """
    data, live = sample.statistics, sample.varying_levels(m + 1)
    points = list(starting_points(data, p, live))[::-1]
    is_enough = has_holes and len(points) == 1 and len(data.first) > _MANY_CLUSTERS
    found = [] if is_enough else maxima(data, p, live)
    inside = bool(found) and all(one.status == status.CONVERGED for one in found)
    if inside:
        distinct = {round(one.llf, 3): (one.coef, one.sigma) for one in found}
        points = [distinct[llf] for llf in sorted(distinct, reverse=True)]
    at = places(Order(Terms.main_effects(p, m, sample.depth), sample.depth, m))
    return np.array([regression_form(*point, sample.levels[:p].copy())[0][at] for point in points]), inside


def own_variance(sample: Sample, m: int) -> np.ndarray:
    """Mark the levels (3, m) at which the predictors of a complete `sample` have variance of their own."""
    return joint_without_empty_parts(sample, m).live[:, :m]


def without_slopes(plain: Floats, order: Order) -> Floats:
    """Rearrange `plain_starts` (count, k) for a model that has no interactions and no random slopes."""
    terms = order.terms
    main = Terms.main_effects(terms.p, terms.m, order.depth)
    coefficients = [main.fixed.index(factors) for factors in terms.fixed]
    return np.hstack([plain[:, coefficients], plain[:, len(main.fixed) :]])


def from_manifest(manifest: Floats, plain: Floats, scaling: Scaling) -> Floats:
    """Join the `manifest` fit's parameters with the predictors' of one of the `plain_starts`.

    An observed mean blends the slopes of its level with those below. So the slopes between groups are
    corrected by the means' typical reliability.
    """
    order, terms = scaling.order, scaling.order.terms
    predictors = slice(order.predictors.start - order.paths.stop, None)
    start = scaling.standard(np.concatenate([manifest, np.zeros(len(plain[predictors]))]))
    start[predictors] = plain[predictors]
    within, between, _ = order.parts(start).predictors.diagonal(axis1=1, axis2=2)[..., None]
    reliability = (between / (between + within / scaling.sample.statistics.sizes)).mean(axis=1)
    for at, (*moderators, column) in enumerate(terms.fixed):
        predictor, level = divmod(column - terms.p, 3)
        below = (*moderators, column - 1)
        if column >= terms.p and level == 1 and below in terms.fixed:
            inside = start[terms.fixed.index(below)]
            start[at] = inside + (start[at] - inside) / max(reliability[predictor], _LEAST_RELIABILITY)
    return start
