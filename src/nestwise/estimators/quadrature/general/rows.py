"""The rows of a nested likelihood, and the passes over them from which its three steps are built.

The prior of the effects counts as rows too. After the data's rows come q for each group, effect by effect,
whose predictor is that effect and whose density is the standard normal's. The groups of a cluster share out
the weight of its effects' prior, and each keeps its own copy of all that belongs to the cluster.

Rows and groups are always the last axis and the innermost loop, so that the loops vectorise.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nestwise.estimators.families.densities import D1, D2, VALUE, tabulate
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.compile import kernel
from nestwise.numerics.runs import run_codes, run_sums

Indices = NDArray[np.uint32]  # unsigned, so that no index is checked for a sign


class Hierarchy(NamedTuple):
    """The groups and clusters of sorted rows, and the weight of each given the one above."""

    starts: Indices  # (groups + 1,): each group's first row
    clusters: Indices  # (clusters + 1,): each cluster's first group
    owners: Indices  # (rows + q groups,): each row's group
    row_weights: Floats  # (rows + q groups,)
    group_weights: Floats
    n_inner: int  # how many of the effects, the first ones, belong to the group

    @classmethod
    def of(
        cls, starts: Integers, clusters: Integers, weights: tuple[Floats, Floats], n_inner: int, n_outer: int
    ) -> "Hierarchy":
        """Add the prior's rows. `weights` are those of the data's rows and of the groups."""
        row_weights, group_weights = weights
        count = len(starts) - 1
        owners = np.concatenate([run_codes(starts), np.tile(np.arange(count), n_inner + n_outer)])
        all_weights = [row_weights, np.ones(count * n_inner)]
        if n_outer:
            shares = 1 / run_sums(group_weights, clusters)[run_codes(clusters)]
            all_weights.append(np.tile(shares, n_outer))
        indices = plain(starts, np.uint32), plain(clusters, np.uint32), plain(owners, np.uint32)
        return cls(*indices, np.concatenate(all_weights), plain(group_weights), n_inner)


@kernel
def fill_terms(density: int, outcome: Floats, eta: Floats, table: Floats) -> None:
    """Write the `densities.Terms` at `eta`. `outcome` (2, rows) holds each row's `first` and `second`."""
    tabulate(density, outcome[0], outcome[1], eta, table)
    for i in range(np.uint64(outcome.shape[1]), np.uint64(len(eta))):
        table[VALUE, i] = -eta[i] * eta[i] / 2  # the prior's rows
        table[D1, i] = -eta[i]
        table[D2, i] = -1.0


@kernel
def sum_groups(starts: Indices, weights: Floats, values: Floats, sums: Floats) -> None:
    """Write each group's weighted sum of its rows' `values`."""
    for j in range(len(sums)):
        total = 0.0
        i = np.uint64(starts[j])
        while i < starts[j + 1]:
            total += weights[i] * values[i]
            i += np.uint64(1)
        sums[j] = total
    for first in range(starts[-1], len(values), len(sums)):  # the prior's rows, effect by effect
        for j in range(len(sums)):
            sums[j] += weights[np.uint64(first + j)] * values[np.uint64(first + j)]


@kernel
def pool(clusters: Indices, group_weights: Floats, values: Floats) -> None:
    """Replace each group's value by its cluster's weighted sum."""
    for k in range(len(clusters) - 1):
        total = 0.0
        for j in range(clusters[k], clusters[k + 1]):
            total += group_weights[j] * values[j]
        for j in range(clusters[k], clusters[k + 1]):
            values[j] = total


@kernel
def add_products(total: Floats, owners: Indices, by_group: Floats, by_row: Floats) -> None:
    """Add to each row's `total` its own value times its group's."""
    for i in range(len(total)):
        total[i] += by_group[owners[i]] * by_row[i]
