"""Single groups' parts in a linear mixed model: each cluster's score, and the predicted effects.

Both are for the point at which `evaluate` last filled the `state`. In the symbols of `likelihood`, a
cluster's log-likelihood has the derivatives

    X' inv(V) r                                  by the coefficients,                          (1)
    tr(dV (inv(V) r r' inv(V) - P)) / 2          by a variance parameter that changes V by dV. (2)
"""

import numpy as np

from nestwise.estimators.linear.groups import Groups, Rows, Structure
from nestwise.estimators.linear.likelihood import State, explain_tile, whiten_tile
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.compile import kernel
from nestwise.numerics.stacks import add_dots, combine


@kernel
def cluster_scores(rows: Rows, groups: Groups, model: Structure, state: State) -> Floats:
    """Return each cluster's weighted derivative (p + k, clusters) of the log-likelihood.

    The parameters are the coefficients and then the variances. `rows` are as `compress` left them.
    """
    table, starts, counts, clusters, group_weights, cluster_weights = rows
    pairs, whitened, sigma = model.pairs, state.whitened, state.root[-1, -1]
    m, q, n_clusters = len(groups.within), pairs[-1, 0], len(clusters) - 1
    p, x_at = m - 1, len(state.contrasts) + model.outer
    z_at, each = x_at + m, np.arange(groups.bounds.shape[1])
    inverse_variance = 1.0 / sigma**2 if sigma > 0.0 else 0.0
    scores = np.zeros((p + len(pairs), n_clusters))
    for t in range(len(groups.stack)):
        if len(groups.stack) > 1:  # a single tile is still there
            whiten_tile(groups, state, t)
            explain_tile(groups, state, t)
        low, high = groups.firsts[t], groups.firsts[t + 1]
        bounds, residual = groups.bounds[t][: high - low + 1], scores[-1][low:high]
        # Equation (1), in the kept rows. The first whitened column is the residual.
        for a in range(p):
            add_dots(whitened, x_at + a, 0, bounds, 1.0, scores[a][low:high])
        # Equation (2) with dV = z_i z_j', and its transpose for a covariance: the trace, then the squares.
        for a in range(len(pairs) - 1):
            i, j, own = pairs[a, 0], pairs[a, 1], scores[p + a][low:high]
            weight = 0.5 if i == j else 1.0
            add_dots(whitened, z_at + i, z_at + j, bounds, -weight, own)
            if i < model.outer:
                add_dots(state.by_cluster, i, j, each[: len(bounds)], weight, own)
            else:
                add_dots(state.by_group, i, j, bounds, weight, own)
        # Equation (2) with dV = I, for the residual variance.
        for i in range(q, len(state.by_group)):
            add_dots(whitened, z_at + i, z_at + i, bounds, -0.5, residual)
            add_dots(state.by_group, i, i, bounds, 0.5, residual)
        # Its trace in the rows that no effect reaches, where V is the residual variance times I.
        for k in range(low, high):
            for j in range(clusters[k], clusters[k + 1]):
                within_df, slot = counts[j], bounds[k + 1 - low] + j - clusters[k + 1]
                for i in range(groups.mask.shape[1]):
                    within_df -= groups.mask[t, i, slot]
                weight = cluster_weights[k] * group_weights[j] if len(cluster_weights) else 1.0
                residual[k - low] -= 0.5 * inverse_variance * weight * within_df

    # The squares of equation (2) in those rows, and then their part of equation (1).
    runs, scratch = np.zeros(n_clusters + 1, np.int64), q + m
    for k in range(n_clusters):
        runs[k + 1] = starts[clusters[k + 1]]
    for c in range(len(state.contrasts) - 1, -1, -1):  # ends with the residual in the scratch column
        combine(table, q, state.contrasts[c : c + 1], table, scratch)
        add_dots(table, scratch, scratch, runs, 0.5 * inverse_variance**2, scores[-1])
    for a in range(p):
        add_dots(table, q + a, scratch, runs, inverse_variance, scores[a])
    return scores


@kernel(_nrt=False)
def condition_effects(
    groups: Groups,
    state: State,
    t: int,
    clusters: Integers,
    covariance: Floats,
    means: Floats,
    explained: Floats,
) -> None:
    """Add ``C Z' inv(V) r`` to `means` and the diagonal of ``C Z' inv(V) Z C'`` to `explained`.

    C is `covariance`, and `state` holds tile `t`. The results are (groups, q); the columns of the top level's
    effects have a row for each cluster instead. A unit's own weight does not bear on its own effects.
    """
    q, outer, first = len(covariance), len(state.by_cluster), len(state.contrasts)
    z_at = first + outer + len(groups.within)
    for k in range(groups.firsts[t], groups.firsts[t + 1]):
        low, high = groups.bounds[t, k - groups.firsts[t]], groups.bounds[t, k + 1 - groups.firsts[t]]
        for e in range(q):
            is_outer = e < outer
            for slot in range(low if is_outer else low + outer, high):
                at = k if is_outer else clusters[k] + slot - low - outer
                # The stacks hold the roots of the weights. Take out those of the unit and of all above it.
                by_mean = by_square = 1.0
                if len(groups.weight_roots):
                    group, cluster = groups.weight_roots[t, 0, slot], groups.weight_roots[t, 1, slot]
                    if is_outer:
                        by_mean, by_square = group / cluster, 1.0 / cluster**2
                    else:
                        by_mean, by_square = 1.0 / group / cluster, 1.0 / (group * cluster) ** 2
                means[at, e] += by_mean * _combination(covariance[e], state.by_group, 0, slot)
                for i in range(state.whitened.shape[1]):
                    part = _combination(covariance[e], state.whitened[z_at:], i, slot)
                    explained[at, e] += by_square * part**2
                if not is_outer:  # less what the cluster's own effects account for
                    for c in range(first, first + outer):
                        part = _combination(covariance[e], state.by_group, c, slot)
                        explained[at, e] -= by_square * part**2


@kernel(_nrt=False)
def _combination(multiples: Floats, stack: Floats, row: int, slot: int) -> float:
    total = 0.0
    for c in range(len(multiples)):
        total += multiples[c] * stack[c, row, slot]
    return total
