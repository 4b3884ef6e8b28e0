"""Where the quadrature is centred and how it is scaled: step one of `likelihood`."""

import math

import numpy as np

from nestwise.estimators.families.densities import D1, D2, VALUE
from nestwise.estimators.quadrature.general.rows import (
    Hierarchy,
    add_products,
    fill_terms,
    pool,
    sum_groups,
)
from nestwise.numerics.arrays import Floats
from nestwise.numerics.compile import kernel

_LONGEST_STEP = 2.0  # in prior standard deviations
_GO_BACK = -1.0  # in the place of a step's length


@kernel
def find_modes(
    density: int, outcome: Floats, linear: Floats, tree: Hierarchy, modes: Floats
) -> tuple[Floats, Floats, Floats]:
    """Move `modes` (q, groups) to each cluster's joint mode, by Newton's method.

    `linear` (q + 1, rows) holds the loadings l and then the offset. Returns the `spread` R (q, q, groups),
    which is NaN if a mode was not found; the same as `linear` for the points t, that is R'l and then the
    predictor at the mode; and the `densities.Terms` (8, rows) there.

    The log integrand is the weighted sum of the rows' log densities, the prior's rows included. With D1 and
    D2 their derivatives by the predictor, its gradient sums D1 l, and its curvature sums -D2 l l'.
    """
    starts, clusters, owners, weights, group_weights, _ = tree
    q, groups = modes.shape
    n, count = len(owners), len(clusters) - 1
    white, table, weighted = np.zeros((q + 1, n)), np.zeros((8, n)), np.zeros(n)
    system, spread = np.zeros((q, q + 1, groups)), np.zeros((q, q, groups))
    newton, taken, heights = np.zeros((q, groups)), np.zeros((q, groups)), np.zeros(groups)
    best, last_decrement = np.zeros(count), np.zeros(count)
    eta = white[q]
    done = False
    for iteration in range(200):
        for i in range(n):
            eta[i] = linear[q, i]
        for a in range(q):
            add_products(eta, owners, modes[a], linear[a])
        fill_terms(density, outcome, eta, table)
        sum_groups(starts, weights, table[VALUE], heights)
        for a in range(q):  # `system` gets the upper triangle of the curvature, and then the gradient
            for i in range(n):
                weighted[i] = weights[i] * linear[a, i]
            sum_groups(starts, weighted, table[D1], system[a, q])
            for i in range(n):
                weighted[i] *= -table[D2, i]
            for b in range(a, q):
                sum_groups(starts, weighted, linear[b], system[a, b])
        decrements, reaches = _solve(tree, system, spread, newton)

        # Each cluster stops, takes Newton's step, or goes back by half of its last step if that was a loss.
        done, hopeless = True, False
        lengths = np.zeros(groups)
        for k in range(count):
            value = decrement = 0.0
            longest = _LONGEST_STEP
            j = clusters[k]
            while j < clusters[k + 1]:
                value += group_weights[j] * heights[j]
                decrement += group_weights[j] * decrements[j]
                longest = max(longest, reaches[j])
                j += np.uint32(1)
            if iteration == 0:
                best[k], last_decrement[k] = -np.inf, np.inf
                hopeless |= not math.isfinite(value + decrement)
            if not value >= best[k] - 1e-9 * abs(best[k]) - 1e-6:
                length = _GO_BACK
            elif decrement < 1e-19 or last_decrement[k] < 1e-10:
                best[k], last_decrement[k] = value, 0.0
                length = 0.0
            else:
                best[k], last_decrement[k] = value, decrement
                length = _LONGEST_STEP / longest
            done &= length == 0
            j = clusters[k]
            while j < clusters[k + 1]:
                lengths[j] = length
                j += np.uint32(1)
        if done or hopeless:
            break
        for a in range(q):
            for j in range(groups):
                if lengths[j] == _GO_BACK:
                    taken[a, j] /= 2
                    modes[a, j] -= taken[a, j]
                else:
                    taken[a, j] = lengths[j] * newton[a, j]
                    modes[a, j] += taken[a, j]

    for a in range(q):
        if not done:
            for j in range(groups):
                modes[a, j] = 0.0
                spread[a, a, j] = np.nan
        for b in range(a + 1):
            add_products(white[a], owners, spread[b, a], linear[b])
    return spread, white, table


@kernel
def _solve(tree: Hierarchy, system: Floats, spread: Floats, step: Floats) -> tuple[Floats, Floats]:
    """Set `spread` and Newton's `step` by Cholesky's method, which uses up `system`.

    Returns each group's part of the step's squared length, and its step's largest entry.

    This stays apart from `linalg.cholesky` because it works on all groups at once, which is several times as
    fast as a call for each, and because halfway through it sums over the groups of a cluster.
    """
    q, groups = step.shape
    decrements, reaches = np.zeros(groups), np.zeros(groups)

    # Factorise the curvature as U'U. The last column turns from the gradient g into inv(U') g.
    for a in range(q):
        if a == tree.n_inner:  # what the groups leave is summed for their cluster
            for c in range(a, q):
                for b in range(c, q + 1):
                    pool(tree.clusters, tree.group_weights, system[c, b])
        for j in range(groups):
            spread[a, a, j] = 1 / math.sqrt(system[a, a, j])
        for b in range(a + 1, q + 1):
            for j in range(groups):
                system[a, b, j] *= spread[a, a, j]
        for c in range(a + 1, q):
            for b in range(c, q + 1):
                for j in range(groups):
                    system[c, b, j] -= system[a, c, j] * system[a, b, j]

    # R = inv(U) by back-substitution, and the step R R'g.
    for a in range(q - 1, -1, -1):
        for b in range(a + 1, q):
            for j in range(groups):
                spread[a, b, j] = 0.0
            for c in range(a + 1, b + 1):
                for j in range(groups):
                    spread[a, b, j] -= spread[a, a, j] * system[a, c, j] * spread[c, b, j]
        shares = tree.row_weights[tree.starts[-1] + a * groups :]
        for j in range(groups):
            step[a, j] = spread[a, a, j] * system[a, q, j]
            decrements[j] += shares[j] * system[a, q, j] * system[a, q, j]
        for b in range(a + 1, q):
            for j in range(groups):
                step[a, j] += spread[a, b, j] * system[b, q, j]
        for j in range(groups):
            reaches[j] = max(reaches[j], abs(step[a, j]))
    return decrements, reaches
