"""The statistics on which a random-intercept model depends, formed in one pass over the rows."""

import math
from typing import NamedTuple

import numpy as np

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.compile import kernel


class Statistics(NamedTuple):
    """Rows in groups in clusters. With two levels, each cluster is one group.

    The columns are the constant, the other regressors, and then the responses.

    Attributes
    ----------
    first : (clusters + 1,)
        Cluster ``k`` holds the groups ``first[k]`` up to ``first[k + 1]``.
    sizes : (groups,)
        The number of rows in each group, or the sum of their weights inside it.
    means : (groups, columns)
    varying : (r,)
        The columns that vary inside groups.
    within : (clusters, r, r)
        Their cross-products about the group means, summed over each cluster with the rows' overall weights.
    group_weights, cluster_weights : (groups,) and (clusters,)
        The power of each group's likelihood inside its cluster, and of each cluster's, which average 1.
    """

    first: Integers
    sizes: Floats
    means: Floats
    varying: Integers
    within: Floats
    group_weights: Floats
    cluster_weights: Floats


@kernel
def describe(values: Floats, starts: Integers, first: Integers) -> tuple[Floats, Floats, Integers]:
    """Return the mean and SD of each column of the rows (n, columns), and the lowest level where it varies.

    Group ``j`` starts at row ``starts[j]``. The first column is the constant: it gets 0, 1 and level -1.
    """
    rows, columns = values.shape
    centre, scale, levels = np.zeros(columns), np.zeros(columns), np.empty(columns, dtype=np.int64)
    in_group, in_cluster = np.zeros(columns), np.zeros(columns)  # the largest distances from a first row
    for k in range(len(first) - 1):
        for j in range(first[k], first[k + 1]):
            for row in range(starts[j], starts[j + 1]):
                for c in range(1, columns):
                    centre[c] += values[row, c]
                    in_group[c] = max(in_group[c], abs(values[row, c] - values[starts[j], c]))
            for c in range(1, columns):
                in_cluster[c] = max(in_cluster[c], abs(values[starts[j], c] - values[starts[first[k]], c]))
    for c in range(columns):
        centre[c] /= rows
    for row in range(rows):
        for c in range(1, columns):
            scale[c] += (values[row, c] - centre[c]) ** 2
    for c in range(columns):
        scale[c] = math.sqrt(scale[c] / rows) if scale[c] > 0.0 else 1.0
        if in_group[c] > 1e-10 * scale[c]:
            levels[c] = 0
        elif len(first) == len(starts) or in_cluster[c] > 1e-10 * scale[c]:
            levels[c] = 1
        else:
            levels[c] = 2
    levels[0] = -1
    return centre, scale, levels


@kernel
def group_moments(
    values: Floats,
    centre: Floats,
    scale: Floats,
    starts: Integers,
    first: Integers,
    varying: Integers,
    weights: Floats,
) -> tuple[Floats, Floats]:
    """Return the `means` and `within` of the same rows, with each column centred and scaled.

    `weights` are the rows' overall weights, or empty.
    """
    means = np.zeros((len(starts) - 1, values.shape[1]))
    within = np.zeros((len(first) - 1, len(varying), len(varying)))
    deviation = np.empty(len(varying))
    for k in range(len(first) - 1):
        for j in range(first[k], first[k + 1]):
            total = 0.0
            for row in range(starts[j], starts[j + 1]):
                weight = weights[row] if len(weights) else 1.0
                total += weight
                for c in range(values.shape[1]):
                    means[j, c] += weight * (values[row, c] - centre[c])
            for c in range(values.shape[1]):
                means[j, c] /= total * scale[c]
            for row in range(starts[j], starts[j + 1]):
                for a in range(len(varying)):
                    c = varying[a]
                    deviation[a] = (values[row, c] - centre[c]) / scale[c] - means[j, c]
                weight = weights[row] if len(weights) else 1.0
                for a in range(len(varying)):
                    for b in range(len(varying)):
                        within[k, a, b] += weight * (deviation[a] * deviation[b])
    return means, within
