"""The search for the highest maximum: where to start, and when to start again."""

import math

import numpy as np

from nestwise.kernels import status
from nestwise.kernels.compile import kernel
from nestwise.kernels.linalg import Floats, invert
from nestwise.kernels.linear_descent import Optimum, descend
from nestwise.kernels.linear_groups import Groups, Model, column_product
from nestwise.kernels.linear_likelihood import State, evaluate

_FEW_CLUSTERS = 100
_NEAR = 2.5  # standard errors between a standard deviation and zero


@kernel
def maximise(groups: Groups, model: Model, state: State, near: Floats) -> Optimum:
    """Return the highest maximum found, and leave its point in `state`.

    `near` is empty, or the root of a similar sample; the maximum next to that is then taken as it is.
    """
    attempt, planned, rival = np.int64(0), 1, np.inf
    while attempt < planned:
        start = near if attempt == 0 and len(near) else _starting_root(groups, model, attempt)
        found = descend(groups, model, state, start, rival)
        converged = found.status <= status.BOUNDARY
        if attempt == 0 and not (converged and len(near)):
            planned = _attempts(groups, model, found)
        if attempt == 0 or (converged and found.deviance < rival):
            best, rival = found, found.deviance if converged else np.inf
        attempt += 1
    if planned > 1:
        evaluate(groups, model, state, best.root)
    return best


@kernel
def _starting_root(groups: Groups, model: Model, attempt: int) -> Floats:
    """Return the root from which to make this attempt.

    Attempt 0 splits the outcome's variance by moments. Attempt 1 gives nearly all of it to the
    groups, and attempt 2 nearly none. Later ones have correlations near 1 or -1, and effects of
    unlike sizes, from a fixed sequence that fills the space evenly.
    """
    p, q, pairs = len(groups.within) - 1, model.pairs[-1, 0], model.pairs
    between = column_product(groups, p, p)
    total = between + groups.within[p, p]
    variance = (groups.within[p, p] + 0.7 * total / groups.nobs) / (max(groups.spare, 0.0) + 1.0)
    share = max(between - (groups.nobs - groups.spare) * variance, 0.1 * between + 1e-6 * total) / total
    if attempt == 1:
        share, variance = 1.0, 1e-4 * variance if groups.spare == 0.0 else variance
    elif attempt > 1:
        share = 1e-4 if attempt == 2 else 0.5
    sizes, direction = np.empty(q), np.empty(q)
    for e in range(q):
        sizes[e] = (share * total / q / column_product(groups, p + 1 + e, p + 1 + e)) ** 0.25
        direction[e] = 1.3 * math.sin(attempt * math.pi * math.sqrt(2.0 + e * (e + 2.0)) + e)
    root = np.empty(len(pairs))
    for a in range(len(pairs) - 1):
        i, j = pairs[a, 0], pairs[a, 1]
        shape = 1.0 * (i == j) if attempt < 3 else direction[i] * direction[j] * (1.0 if i == j else 0.98)
        root[a] = sizes[i] * sizes[j] * shape
    root[-1] = math.sqrt(variance)
    return root


@kernel
def _attempts(groups: Groups, model: Model, first: Optimum) -> int:
    """Return how many attempts to make in all, given where the first one ended.

    A second maximum needs a likelihood that is far from quadratic. So one attempt is enough if
    there are many clusters, and every standard deviation is well clear of zero.
    """
    pairs, root, axes, cov = model.pairs, first.root, first.axes, np.empty(first.hessian.shape)
    clear = first.status == status.CONVERGED and groups.units[0] >= _FEW_CLUSTERS
    invert(first.hessian, cov)
    for b in range(len(root)):
        if clear and pairs[b, 0] == pairs[b, 1]:
            along, length = 0.0, 0.0
            for a in range(len(root)):
                twice = 1.0 if pairs[a, 0] == pairs[a, 1] else 2.0
                along, length = along + twice * root[a] * axes[a, b], length + twice * axes[a, b] ** 2
            clear = abs(along) / length > _NEAR * math.sqrt(2.0 * cov[b, b])
    return 1 if clear else 3 if len(root) == 2 else 9
