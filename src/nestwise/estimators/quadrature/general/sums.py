"""The sums over the quadrature's points: step two of `likelihood`."""

import numpy as np

from nestwise.estimators.families.densities import BY_SECOND, D1, VALUE
from nestwise.estimators.quadrature.general.rows import (
    Hierarchy,
    Indices,
    fill_terms,
    pool,
    sum_groups,
)
from nestwise.numerics.arrays import Floats
from nestwise.numerics.compile import kernel
from nestwise.numerics.elementary import exp, log


@kernel
def sum_points(
    density: int,
    has_own: bool,
    outcome: Floats,
    white: Floats,
    tree: Hierarchy,
    spread: Floats,
    inner: Floats,
    outer: Floats,
) -> tuple[Floats, Floats]:
    """Return each cluster's log-likelihood, less the family's constants, and posterior means.

    `inner` and `outer` (points, 1 + effects) are the rules of a group and of a cluster: log(weight) + t't /
    2, and then t. The means (q + 2, rows) are those of a row's l' times t, of l', and of the derivative by
    `second`, which is wanted only if the family `has_own` parameters. Points are taken in as they come, so
    memory does not grow with their number.
    """
    starts, clusters, owners, weights, group_weights, n_inner = tree
    q, groups, n = len(spread), len(group_weights), len(owners)
    nested = len(outer) > 1  # whether there is an outer sum
    means = np.zeros((q + 2, n))
    given_outer = np.zeros((q + 2, n)) if nested else means  # the same, given the cluster's point
    n_means = q + 2 if has_own else q + 1
    table, eta, shares = np.zeros((8, n)), np.zeros(n), np.zeros(n)
    heights, inner_sum, outer_sum = np.zeros(groups), np.zeros((2, groups)), np.zeros((2, groups))
    t = np.zeros(q + 2)
    t[q] = t[q + 1] = 1.0  # so that the last two means need no factor
    for point in range(len(outer)):
        for node in range(len(inner)):
            # The linear predictor at r = m + R t is that at the mode, plus t'R'l.
            for i in range(n):
                eta[i] = white[q, i]
            for a in range(q):
                coordinate = inner[node, 1 + a] if a < n_inner else outer[point, 1 + a - n_inner]
                t[a] = coordinate
                for i in range(n):
                    eta[i] += coordinate * white[a, i]
            fill_terms(density, outcome, eta, table)
            sum_groups(starts, weights, table[VALUE], heights)
            _take_in(inner_sum, node == 0, heights, inner[node, 0], owners, shares)
            for a in range(n_means):
                _mix(given_outer[a], shares, t[a], table[D1 if a <= q else BY_SECOND])
        for j in range(groups):
            heights[j] = inner_sum[0, j] + log(inner_sum[1, j])
        if nested:
            pool(clusters, group_weights, heights)
            _take_in(outer_sum, point == 0, heights, outer[point, 0], owners, shares)
            for a in range(n_means):
                _mix(means[a], shares, 1.0, given_outer[a])

    # What is left to add for each group is log det(R) and, unless the outer sum has it, the log of its sum.
    logliks = np.zeros(len(clusters) - 1)
    for k in range(len(logliks)):
        j = clusters[k]
        logliks[k] = outer_sum[0, j] + log(outer_sum[1, j]) if nested else outer[0, 0]
    if nested:
        for j in range(groups):
            heights[j] = 0.0
    for a in range(q):
        prior_weights = weights[starts[-1] + a * groups :]
        for j in range(groups):
            heights[j] += prior_weights[j] * log(spread[a, a, j])
    for k in range(len(logliks)):
        for j in range(clusters[k], clusters[k + 1]):
            logliks[k] += group_weights[j] * heights[j]
    return logliks, means


@kernel
def _take_in(
    sums: Floats, first: bool, heights: Floats, log_weight: float, owners: Indices, shares: Floats
) -> None:
    """Add exp(height + log_weight) to each group's sum, and write its share of that sum for each row.

    `sums` (2, groups) holds the largest exponent so far, and the sum in units of that term.
    """
    if first:
        for j in range(len(heights)):
            sums[0, j] = -np.inf
            sums[1, j] = 0.0
    for j in range(len(heights)):
        height = heights[j] + log_weight
        largest, total = sums[0, j], sums[1, j]
        ratio = exp(-abs(height - largest)) if height > -np.inf else 0.0
        if height > largest:  # the new term becomes the unit
            largest, term, total = height, 1.0, total * ratio + 1
        else:
            term, total = ratio, total + ratio
        sums[0, j], sums[1, j] = largest, total
        heights[j] = term / total
    for i in range(len(shares)):
        shares[i] = heights[owners[i]]


@kernel
def _mix(means: Floats, shares: Floats, factor: float, values: Floats) -> None:
    """Give `factor` times `values` their `shares` in the running `means`."""
    for i in range(len(means)):
        share = shares[i]
        kept = (1 - share) * means[i] if share < 1 else 0.0
        means[i] = kept + share * factor * values[i] if share > 0 else kept
