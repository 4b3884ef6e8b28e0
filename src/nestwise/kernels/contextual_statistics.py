"""The statistics on which a random-intercept model depends, formed in one pass over the rows."""

from typing import NamedTuple

import numpy as np

from nestwise.kernels.compile import kernel
from nestwise.kernels.linalg import Floats, Integers


class Statistics(NamedTuple):
    """Rows in groups in clusters. With two levels, each cluster is one group.

    The columns are the constant, the other regressors, and then the responses.

    Attributes
    ----------
    first : (clusters + 1,)
        Cluster ``k`` holds the groups ``first[k]`` up to ``first[k + 1]``.
    sizes : (groups,)
    means : (groups, columns)
    varying : (r,)
        The columns that vary inside groups.
    within : (clusters, r, r)
        Their cross-products about the group means, summed over each cluster.
    """

    first: Integers
    sizes: Floats
    means: Floats
    varying: Integers
    within: Floats


@kernel
def group_moments(
    values: Floats, starts: Integers, first: Integers, varying: Integers
) -> tuple[Floats, Floats]:
    """Return the `means` and `within` of rows (n, columns), where group ``j`` starts at ``starts[j]``."""
    means = np.zeros((len(starts) - 1, values.shape[1]))
    within = np.zeros((len(first) - 1, len(varying), len(varying)))
    deviation = np.empty(len(varying))
    for k in range(len(first) - 1):
        for j in range(first[k], first[k + 1]):
            for row in range(starts[j], starts[j + 1]):
                for c in range(values.shape[1]):
                    means[j, c] += values[row, c]
            for c in range(values.shape[1]):
                means[j, c] /= starts[j + 1] - starts[j]
            for row in range(starts[j], starts[j + 1]):
                for a in range(len(varying)):
                    deviation[a] = values[row, varying[a]] - means[j, varying[a]]
                for a in range(len(varying)):
                    for b in range(len(varying)):
                        within[k, a, b] += deviation[a] * deviation[b]
    return means, within
