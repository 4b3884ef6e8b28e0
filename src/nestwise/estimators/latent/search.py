"""Newton's method for the random-intercept likelihood, over positive semidefinite covariances.

At each step a level's covariance is written as ``T (D + X)^2 T'`` with D diagonal, and the symmetric X
moves from zero. T is chosen so that D^2 holds reliabilities, between 0 and 1. So the search does not
depend on the data's scale, and a variance of zero is an ordinary smooth maximum.

This search stays apart from `numerics.ascent`, because it has the exact information and runs in one kernel.
"""

import math

import numpy as np

from nestwise.estimators.latent.complete import evaluate
from nestwise.estimators.latent.statistics import Statistics
from nestwise.estimators.latent.traces import pair_traces
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats
from nestwise.numerics.compile import kernel
from nestwise.numerics.linalg import cholesky, eigh, invert, multiply, newton_step

ZERO_RELIABILITY = 1e-7


@kernel
def maximise(
    data: Statistics,
    coef: Floats,
    sigma: Floats,
    free: np.ndarray,
    skip: int,
    start: tuple[float, Floats, Floats],
) -> tuple[int, tuple[float, Floats, Floats], Floats, Floats]:
    """Move `coef` (p, d) and `sigma` (3, d, d) to the maximum, from where `evaluate` gave `start`.

    Parameters that are not `free` (a flag for each) stay at zero. Without a cluster (`skip` >= 0) the
    start is near, and only the estimates are wanted: the first steps then keep its information, and
    the last is the first one to be shorter than a hundredth of a standard error. Such a short search
    gives D in place of D^2, and no `bread`. A `skip` past the last cluster asks for it on all clusters.

    Returns
    -------
    status, and what `evaluate` gives at the maximum
    bread : (parameters, parameters)
        The inverse information. On the boundary, it is that of the model with the rank held fixed.
    reliabilities : (3, d)
        The diagonal of D^2: a zero marks a singular level.
    """
    (p, d), size = coef.shape, len(free)
    t = d * (d + 1) // 2
    axes, roots, jacobian = np.empty((3, d, d)), np.empty((3, d)), np.zeros((size, size))
    local, gradient, step = np.empty((size, size)), np.empty(size), np.empty(size)
    llf, scores, information = start
    code, last = status.NOT_CONVERGED, False
    for iteration in range(200):
        if not math.isfinite(llf):
            break
        _choose_axes(data.sizes, len(data.first) - 1, sigma, free[p * d :], axes, roots)
        _localise(scores, information, free, axes, roots, jacobian, local, gradient)
        if last:
            code = status.CONVERGED
            break
        concave = _ascent(local.copy(), gradient.copy(), p * d, step)
        decrement, longest = 0.0, 0.0
        for a in range(size):
            decrement += gradient[a] * step[a]
            if a >= p * d:
                longest = max(longest, abs(step[a]))
        if math.isnan(decrement):
            code = status.NOT_IDENTIFIED
            break
        last = concave and decrement < (1e-9 if skip < 0 else 1e-4)
        second = skip < 0 or iteration > 0
        origin, floor = coef.copy(), llf - 1e-12 * abs(llf) - 1e-9
        length = min(1.0, 0.7 / longest)  # under 1, so that sigma[0] stays positive definite
        for _ in range(40):
            _move(origin, axes, roots, step, length, coef, sigma)
            if last and skip >= 0:
                return status.CONVERGED, start, local, roots
            llf, scores, fresh = evaluate(data, coef, sigma, skip, second)
            information = fresh if second else information
            if llf >= floor:
                break
            length *= 0.4
        if not llf >= floor:
            break

    if math.isnan(invert(local, local)) and code == status.CONVERGED:
        code = status.NOT_IDENTIFIED
    for level in range(3):
        for i in range(d):
            roots[level, i] *= roots[level, i]
            if roots[level, i] < ZERO_RELIABILITY:
                roots[level, i] = 0.0
                if code == status.CONVERGED and free[p * d + level * t + i * (i + 3) // 2]:
                    code = status.BOUNDARY
    _congruence(jacobian, local, local)
    return code, (llf, scores, information), local, roots


@kernel
def maximise_without(
    data: Statistics,
    coef: Floats,
    sigma: Floats,
    free: np.ndarray,
    k: int,
    full: tuple[float, Floats, Floats],
) -> int:
    """Move from the maximum, where `evaluate` gave `full`, to that without cluster `k`; give the status."""
    a, b = data.first[k], data.first[k + 1]
    first = np.zeros(2, dtype=np.int64)
    first[1] = b - a
    alone = Statistics(
        first,
        data.sizes[a:b],
        data.means[a:b],
        data.varying,
        data.within[k : k + 1],
        data.group_weights[a:b],
        data.cluster_weights[k : k + 1],
    )
    llf, scores, information = evaluate(alone, coef, sigma, np.int64(-1), np.bool_(True))
    for u in range(len(free)):
        scores[0, u] = -scores[0, u]
        for other in range(len(full[1])):
            scores[0, u] += full[1][other, u]
        for v in range(len(free)):
            information[u, v] = full[2][u, v] - information[u, v]
    return maximise(data, coef, sigma, free, k, (full[0] - llf, scores, information))[0]


@kernel
def _congruence(left: Floats, middle: Floats, result: Floats) -> None:
    """Write ``left @ middle @ left.T`` for a symmetric `middle`, which `result` may be; skip left's zeros."""
    size = len(left)
    half = np.zeros((size, size))
    for i in range(size):
        for k in range(size):
            if left[i, k] != 0.0:
                for j in range(size):
                    half[j, i] += left[i, k] * middle[k, j]
    result.fill(0.0)
    for i in range(size):
        for k in range(size):
            if left[i, k] != 0.0:
                for j in range(size):
                    result[i, j] += left[i, k] * half[k, j]


@kernel
def _choose_axes(
    sizes: Floats, clusters: int, sigma: Floats, free: np.ndarray, axes: Floats, roots: Floats
) -> None:
    """Write each level's T and D. T T' is the covariance of a typical unit's observed mean."""
    d = sigma.shape[1]
    t, groups = d * (d + 1) // 2, len(sizes)
    observed, factor, whiten, scratch = np.zeros((d, d)), np.empty((d, d)), np.empty((d, d)), np.empty((d, d))
    for level in range(3):
        members = sizes.sum() / groups if level < 2 else groups / clusters
        for a in range(d):
            for b in range(d):
                observed[a, b] = sigma[level, a, b] + observed[a, b] / members
                if free[level * t + a * (a + 3) // 2] and free[level * t + b * (b + 3) // 2]:
                    scratch[a, b] = observed[a, b]
                else:  # a response without variance at this level
                    scratch[a, b] = 1.0 if a == b else 0.0
        cholesky(scratch, factor)
        for b in range(d):  # whiten is the inverse of factor
            for a in range(d):
                value = 1.0 if a == b else 0.0
                for k in range(a):
                    value -= factor[a, k] * whiten[k, b]
                whiten[a, b] = value / factor[a, a]
        _congruence(whiten, sigma[level], scratch)
        values, vectors = eigh(scratch)
        multiply(factor, vectors, axes[level])
        for a in range(d):
            roots[level, a] = math.sqrt(max(values[a], 0.0))


@kernel
def _localise(
    scores: Floats,
    information: Floats,
    free: np.ndarray,
    axes: Floats,
    roots: Floats,
    jacobian: Floats,
    local: Floats,
    gradient: Floats,
) -> None:
    """Write the parameters' `jacobian` by coef and X, and the information and gradient in those terms.

    At X = 0, ``T (D + X)^2 T'`` changes by ``T (D X + X D) T'``: an entry (a, b) of X is stretched by
    ``D_a + D_b``. With G the score by the covariance, X^2 adds ``tr(T' G T X^2)`` to the log-likelihood.
    """
    d, size = roots.shape[1], len(free)
    t = d * (d + 1) // 2
    total, transposed = np.zeros(size), np.zeros((size, size))
    for k in range(len(scores)):
        for a in range(size):
            total[a] += scores[k, a]
    for a in range(size - 3 * t):
        jacobian[a, a] = transposed[a, a] = 1.0 if free[a] else 0.0
        gradient[a] = total[a] if free[a] else 0.0
    slope, identity, curvature = np.empty((d, d)), np.zeros((d, d)), np.empty((3, t, t))
    for level in range(3):
        u = at = size - (3 - level) * t
        for a in range(d):
            identity[a, a] = 1.0
            for b in range(a + 1):
                stretch = roots[level, a] + roots[level, b] if free[u] else 0.0
                along, v = 0.0, at
                for c in range(d):
                    for e in range(c + 1):
                        entry = axes[level, c, a] * axes[level, e, b] + axes[level, c, b] * axes[level, e, a]
                        entry *= 0.5 if a == b else 1.0
                        jacobian[v, u] = transposed[u, v] = stretch * entry
                        along += entry * total[v]
                        v += 1
                gradient[u] = stretch * along
                slope[a, b] = slope[b, a] = along * (1.0 if a == b else 0.5) if free[u] else 0.0  # T' G T
                u += 1
        pair_traces(slope, identity, curvature[level])
    _congruence(transposed, information, local)
    for level in range(3):  # the square's own curvature
        at = size - (3 - level) * t
        for u in range(t):
            for v in range(t):
                if free[at + u] and free[at + v]:
                    local[at + u, at + v] -= 2.0 * curvature[level, u, v]
    for a in range(size):
        if not free[a]:
            local[a, a] = 1.0


@kernel
def _ascent(local: Floats, gradient: Floats, fixed: int, step: Floats) -> bool:
    """Write an uphill step, after eliminating the `fixed` coefficients; NaN if they are collinear."""
    size = len(gradient)
    for a in range(fixed):
        step[a] = local[a, a]
    for a in range(fixed):
        if not local[a, a] > 1e-11 * step[a]:
            step.fill(np.nan)
            return False
        for b in range(a + 1, size):
            multiple = local[b, a] / local[a, a]
            gradient[b] -= multiple * gradient[a]
            for c in range(a + 1, size):
                local[b, c] -= multiple * local[a, c]
    concave = newton_step(local[fixed:, fixed:].copy(), gradient[fixed:], step[fixed:])
    for a in range(fixed - 1, -1, -1):
        for b in range(a + 1, size):
            gradient[a] -= local[a, b] * step[b]
        step[a] = gradient[a] / local[a, a]
    return concave


@kernel
def _move(
    origin: Floats, axes: Floats, roots: Floats, step: Floats, length: float, coef: Floats, sigma: Floats
) -> None:
    """Write `coef` and `sigma` at `length` times the `step` from the `origin`, where X is zero."""
    p, d = coef.shape
    for c in range(p):
        for i in range(d):
            coef[c, i] = origin[c, i] + length * step[c * d + i]
    root, square, u = np.empty((d, d)), np.empty((d, d)), p * d
    for level in range(3):
        for a in range(d):
            for b in range(a + 1):
                root[a, b] = root[b, a] = length * step[u] + (roots[level, a] if a == b else 0.0)
                u += 1
        multiply(root, root, square)
        _congruence(axes[level], square, sigma[level])
