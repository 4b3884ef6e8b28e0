"""Two-level logistic fits of a block of replications: standardise, start, maximise."""

import math

import numpy as np

from nestwise.estimators.quadrature.bernoulli.adaptation import WIDTH
from nestwise.estimators.quadrature.bernoulli.likelihood import Evaluation, SignedRows
from nestwise.estimators.quadrature.bernoulli.search import maximise
from nestwise.estimators.single_level.regression import regress, standardise
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.compile import kernel

_START = 0.6  # each random effect's standard deviation


@kernel
def fit_block(
    x: Floats,
    z: Floats,
    y: Floats,
    starts: Integers,
    row_weights: Floats,
    group_weights: Floats,
    blocks: Integers,
    products: Integers,
    rules: Floats,
    edges: Integers,
    points: Integers,
    near: Floats,
    near_information: Floats,
    by_group: Floats,
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats, Integers, Integers]:
    """Fit each replication on orthonormal columns, so that no predictor's origin or scale matters.

    `x`, `z`, `y`, `starts` and both weights have a first axis of replications, or of 1 for all. `near` is
    empty, or else (reps, k): the starts of refits, which differ only in their weights. `near_information`
    (k, k) is then a guess of their information. Unless `by_group` (reps, groups, k + q) is empty, it gets
    each group's score and then its modes.

    Returns
    -------
    theta : (reps, k)
    information, meat : (reps, k, k)
        `meat` is the sum of the outer products of the groups' scores.
    back_x, back_z : (reps, p, p) and (reps, q, q)
        From coefficients of the orthonormal columns to those of `x` and `z`. Refits have only the first.
    llf, status, points : (reps,)
    """
    reps = max(len(y), len(group_weights))
    groups, p, q = starts.shape[1] - 1, x.shape[2], z.shape[2]
    k = products[-1, 0] + 1
    theta, information, meat = np.zeros((reps, k)), np.zeros((reps, k, k)), np.zeros((reps, k, k))
    back_x, back_z = np.zeros((reps, p, p)), np.zeros((reps, q, q))
    llf, codes, used = np.zeros(reps), np.zeros(reps, np.int64), np.zeros(reps, np.int64)
    refit = len(near) > 0
    columns, modes = np.empty((0, 0)), np.empty((0, 0))
    for r in range(reps):
        own_starts = starts[r % len(starts)]
        new_data = r == 0 or not refit  # refits share their columns, and hand on their modes
        if new_data:
            columns, modes = np.empty((p + q, own_starts[-1])), np.zeros((groups, WIDTH))
        weights = row_weights[r % len(row_weights)], group_weights[r % len(group_weights)]
        sample = SignedRows(columns, own_starts, products, q, *weights)
        own_x, own_z, own_y = x[r % len(x)], z[r % len(z)], y[r % len(y)]
        if new_data and not fill_columns(own_x, own_z, own_y, blocks, sample, back_x[r], back_z[r]):
            codes[r] = status.NOT_IDENTIFIED
            continue
        if refit:
            for a in range(k):
                theta[r, a] = near[r, a]
                for b in range(k):
                    information[r, a, b] = near_information[a, b]
        else:
            codes[r] = _start(sample, theta[r])
            if codes[r] != status.CONVERGED:
                continue
        out = Evaluation(modes, np.zeros((groups, k)), np.zeros(k), information[r])
        codes[r], llf[r], used[r] = maximise(theta[r], sample, rules, edges, points, refit, out)
        if codes[r] > status.BOUNDARY:
            modes.fill(0.0)
        for j in range(groups):
            for a in range(k):
                for b in range(k):
                    meat[r, a, b] += out.scores[j, a] * out.scores[j, b]
        if len(by_group):
            for j in range(groups):
                for a in range(k + q):
                    by_group[r, j, a] = out.scores[j, a] if a < k else modes[j, a - k]
    return theta, information, meat, back_x, back_z, llf, codes, used


@kernel
def fill_columns(
    x: Floats, z: Floats, y: Floats, blocks: Integers, sample: SignedRows, back_x: Floats, back_z: Floats
) -> bool:
    """Write the columns of `sample` and the back-transformations. Returns False if columns are dependent."""
    columns, p = sample.columns, x.shape[1]
    if not standardise(x, np.zeros(p, np.int64), columns[:p], back_x):
        return False
    if not standardise(z, blocks, columns[p:], back_z):
        return False
    for a in range(len(columns)):
        for i in range(columns.shape[1]):
            columns[a, i] *= 2 * y[i] - 1
    return True


@kernel
def _start(sample: SignedRows, theta: Floats) -> int:
    """Write starting values into `theta` (zeros).

    Returns the status of the pooled fit that gives them, which is where separation shows.
    """
    columns, products, q = sample.columns, sample.products, sample.n_effects
    p, n = len(columns) - q, columns.shape[1]
    weights, events = np.empty(n), np.empty(n)
    for j in range(len(sample.group_weights)):
        for i in range(sample.starts[j], sample.starts[j + 1]):
            weights[i] = sample.group_weights[j] * sample.row_weights[i]
            events[i] = 1.0  # as every signed row is
    code, _ = regress(columns[:p], events, weights, np.bool_(True), theta[:p], np.empty((p, p)), np.empty(n))
    for a in range(p):  # pooled coefficients are attenuated (Zeger, Liang and Albert 1988)
        theta[a] *= math.sqrt(1 + 0.346 * q * _START**2)
    for a in range(p, len(products)):
        if products[a, 1] - p == products[a, 2] - 1:  # on the root's diagonal
            theta[products[a, 0]] = _START
    return code
