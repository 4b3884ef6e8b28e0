"""The search for the highest maximum: where to start, and when to start again."""

import math

import numpy as np

from nestwise.estimators.linear.descent import Descent, descend
from nestwise.estimators.linear.groups import Groups, Structure, column_product
from nestwise.estimators.linear.likelihood import State, evaluate
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats
from nestwise.numerics.compile import kernel
from nestwise.numerics.linalg import invert

_FEW_CLUSTERS = 100
_UNEQUAL = 20.0  # the largest group over the smallest
_DISAGREEMENT = 0.2  # Hausman's statistic, over the number of clusters
_FLAT = 1e-7  # of the variation in x: what is left of a column that does not vary at a level
_NEAR = 1.0  # standard errors between a standard deviation and zero


@kernel
def maximise(groups: Groups, model: Structure, state: State, near: Floats) -> Descent:
    """Return the highest maximum found, and leave its point in `state`.

    `near` is empty, or the root of a similar sample; the maximum next to that is then taken as it is.
    """
    attempt = np.int64(0)  # a literal 0 would compile `_starting_root` twice
    planned = 1
    best_deviance, best_root = np.inf, near
    while attempt < planned:
        start = near if attempt == 0 and len(near) else _starting_root(groups, model, attempt)
        found = descend(groups, model, state, start, best_deviance, best_root)
        converged = found.status <= status.BOUNDARY
        if attempt == 0 and not (converged and len(near)):
            planned = _attempts(groups, model, state, found)
        if attempt == 0 or (converged and found.deviance < best_deviance):
            best, best_root = found, found.root
            best_deviance = found.deviance if converged else np.inf
        attempt += 1
    if planned > 1 or model.outer > 0:
        evaluate(groups, model, state, best.root)
    return best


@kernel
def _starting_root(groups: Groups, model: Structure, attempt: int) -> Floats:
    """Return the root from which to make this attempt.

    Attempt 0 splits the outcome's variance by moments. Attempt 1 makes the groups' variances huge,
    so that the coefficients are those within groups, and attempt 2 tiny, as in least squares.
    Attempt 3 makes only the first one huge. Later ones have correlations near 1 or -1, and
    effects of unlike sizes, from a fixed sequence that fills the space evenly.
    """
    p, q, pairs = len(groups.within) - 1, model.pairs[-1, 0], model.pairs
    between = column_product(groups, p, p)
    total = between + groups.within[p, p]
    variance = (groups.within[p, p] + 0.7 * total / groups.nobs) / (max(groups.within_df, 0.0) + 1.0)
    beyond_noise = between - (groups.nobs - groups.within_df) * variance
    share = max(beyond_noise, 0.1 * between + 1e-6 * total) / total  # of the variance, between groups
    if attempt == 1:
        least = max(_least_within(groups) / max(groups.within_df, 1.0), 1e-4 * variance)
        share, variance = 1e4 * least / variance, least
    elif attempt > 1:
        share = 1e-4 if attempt < 4 else 0.5
    sizes, direction = np.empty(q), np.empty(q)
    for e in range(q):
        own = 1e4 if attempt == 3 and e == 0 else share
        sizes[e] = (own * total / q / column_product(groups, p + 1 + e, p + 1 + e)) ** 0.25
        direction[e] = 1.3 * math.sin(attempt * math.pi * math.sqrt(2.0 + e * (e + 2.0)) + e)
    root = np.empty(len(pairs))
    for a in range(len(pairs) - 1):
        i, j = pairs[a, 0], pairs[a, 1]
        if attempt < 4:
            shape = 1.0 if i == j else 0.0
        else:
            shape = direction[i] * direction[j] * (1.0 if i == j else 0.98)
        root[a] = sizes[i] * sizes[j] * shape
    root[-1] = math.sqrt(variance)
    return root


@kernel
def _attempts(groups: Groups, model: Structure, state: State, first: Descent) -> int:
    """Return how many attempts to make in all, given the `first`, at which `state` starts.

    Second maxima arise with few clusters, where large and small groups disagree, and where the
    levels disagree about a coefficient. That shows in how much of a level's sum of squares other
    coefficients would explain, as in Hausman's test. Otherwise one attempt is enough, unless a
    standard deviation is near zero, and the likelihood far from quadratic.
    """
    pairs, root, axes = model.pairs, first.root, first.axes
    k = len(root)
    most = 3 if k == 2 else min(2 + 2 * k, 22)
    if first.status > status.BOUNDARY:
        return most
    if not model.restarts:
        return 1
    if groups.units[0] < _FEW_CLUSTERS or groups.imbalance > _UNEQUAL:
        return most

    # Would the coefficients that are best within groups explain much more there?
    residual = state.contrasts[0]
    limit = _DISAGREEMENT * groups.units[0]
    excess = -_least_within(groups)
    for i in range(len(residual)):
        for j in range(len(residual)):
            excess += residual[i] * groups.within[i, j] * residual[j]
    if excess > limit * root[-1] ** 2:
        return most

    # The same at each variance's level, unless that variance is near zero.
    planned = 1
    axes_cov = np.empty((k, k))
    invert(first.hessian, axes_cov)
    for b in range(k):
        if pairs[b, 0] != pairs[b, 1]:
            continue
        along, length = 0.0, 0.0
        for a in range(k):
            twice = 1.0 if pairs[a, 0] == pairs[a, 1] else 2.0
            along += twice * root[a] * axes[a, b]
            length += twice * axes[a, b] ** 2
        distance = along / length  # from zero, in steps along this axis; half the level's sum of squares
        if distance < _NEAR * math.sqrt(2.0 * axes_cov[b, b]):
            planned = max(planned, 3)
        else:
            share = _explained(first.beta_slopes[b], first.cov_slopes[b], _FLAT) / (2.0 * distance)
            if share * groups.units[b] > limit:
                return most
    if model.outer > 0:  # compare with the coefficients within clusters, which huge top-level variances give
        change, huge = state.beta.copy(), root.copy()
        for a in range(k):
            if pairs[a, 0] == pairs[a, 1] and pairs[a, 0] < model.outer:
                huge[a] += 100.0 * (root[a] + root[-1])
        evaluate(groups, model, state, huge)
        for i in range(len(change)):
            change[i] -= state.beta[i]
        if _explained(change, state.cov, 0.0) > limit:
            return most
    return planned


@kernel
def _least_within(groups: Groups) -> float:
    """Return the residual sum of squares of the regression within groups."""
    p = len(groups.within) - 1
    return groups.within[p, p] - _explained(groups.within[p][:p], groups.within, _FLAT)


@kernel
def _explained(products: Floats, squares: Floats, floor: float) -> float:
    """Return ``products @ inv(squares) @ products``, without directions below `floor` times the trace."""
    p = len(products)
    ridge = 1e-300
    for i in range(len(squares)):
        ridge += floor * abs(squares[i, i])
    inverse = np.empty((p, p))
    for i in range(p):
        for j in range(p):
            inverse[i, j] = squares[i, j]
        inverse[i, i] += ridge
    if math.isnan(invert(inverse, inverse)):
        return 0.0
    total = 0.0
    for i in range(p):
        for j in range(p):
            total += products[i] * inverse[i, j] * products[j]
    return total
