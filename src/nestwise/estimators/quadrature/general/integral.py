"""The one kernel that takes the three steps of `likelihood`."""

import numpy as np

from nestwise.estimators.quadrature.general.derivatives import differentiate
from nestwise.estimators.quadrature.general.modes import find_modes
from nestwise.estimators.quadrature.general.rows import Hierarchy
from nestwise.estimators.quadrature.general.sums import sum_points
from nestwise.numerics.arrays import Floats
from nestwise.numerics.compile import kernel


@kernel
def integrate(
    density: int,
    has_own: bool,
    outcome: Floats,
    offset: Floats,
    z: Floats,
    root: Floats,
    tree: Hierarchy,
    modes: Floats,
    inner: Floats,
    outer: Floats,
) -> tuple[Floats, Floats]:
    """Return the clusters' sums of `sum_points`, and the rows' derivatives of `differentiate`."""
    q, groups = modes.shape
    n = len(offset)
    linear = np.zeros((q + 1, n + q * groups))  # the loadings and then the offset, with the prior's rows
    for a in range(q):
        for b in range(q):
            for i in range(n):
                linear[a, i] += root[b, a] * z[i, b]
        for j in range(groups):
            linear[a, n + a * groups + j] = 1.0
    for i in range(n):
        linear[q, i] = offset[i]
    spread, white, at_mode = find_modes(density, outcome, linear, tree, modes)
    logliks, means = sum_points(density, has_own, outcome, white, tree, spread, inner, outer)
    return logliks, differentiate(white, tree, modes, spread, at_mode, means)
