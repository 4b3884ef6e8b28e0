"""The descent from one starting point to a maximum of a linear mixed model's likelihood.

The coefficients are profiled out, and the variance parameters move as a symmetric root, on axes
whose unit is near one standard error (`roots.recentre`). A descent ends only where a fresh Hessian,
from differences of the analytic gradient, is positive definite and Newton's step gains nothing.

This search stays apart from `numerics.ascent` because it is compiled together with the likelihood. One
evaluation takes microseconds, far less than a step of a search in NumPy, and a study makes millions.
"""

import math
from typing import NamedTuple

import numpy as np

from nestwise.estimators.linear.groups import Groups, Structure
from nestwise.estimators.linear.likelihood import State, evaluate
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats
from nestwise.numerics.compile import kernel
from nestwise.numerics.linalg import newton_step
from nestwise.numerics.roots import recentre, square_jacobian, unpack

_DECREMENT = 1e-8  # in the deviance: the estimates are then within 1e-4 standard errors before a last step
_ZERO = 1e-3  # a standard deviation below this share of a group's own uncertainty is zero
_LONGEST = 0.6  # of a step along an axis, in units of a typical group's own uncertainty


class Descent(NamedTuple):
    """Where a descent ended, with derivatives along its k axes.

    Attributes
    ----------
    root, axes : (k,) and (k, k)
        The root of the variance parameters, and the axes as columns.
    hessian : (k, k)
        Of the deviance, with the coefficients profiled out.
    beta_slopes, cov_slopes : (k, p) and (k, p, p)
        The derivatives of the coefficients and of their model-based covariance.
    """

    status: int
    deviance: float
    root: Floats
    axes: Floats
    hessian: Floats
    beta_slopes: Floats
    cov_slopes: Floats


@kernel
def _move(root: Floats, axes: Floats, step: Floats, length: float) -> Floats:
    """Return ``root + length * axes @ step``."""
    moved = np.empty(len(root))
    for a in range(len(root)):
        moved[a] = root[a]
        for b in range(len(root)):
            moved[a] += length * axes[a, b] * step[b]
    return moved


@kernel
def _downhill(root: Floats, axes: Floats, model: Structure, gradient: Floats) -> Floats:
    """Return minus the deviance's slope along each axis, from its `gradient` by the variances.

    By the chain rule, from the variances to the root and then to the axes, it is
    ``-gradient @ jacobian @ axes``.
    """
    jacobian = square_jacobian(root, model.pairs)
    slope = np.zeros(len(root))
    for b in range(len(root)):
        total = 0.0
        for a in range(len(root)):
            total += gradient[a] * jacobian[a, b]
        for c in range(len(root)):
            slope[c] -= total * axes[b, c]
    return slope


@kernel
def _close(root: Floats, best_root: Floats, model: Structure) -> bool:
    """Tell whether each entry of a root is within a fifth of the scale of `best_root`."""
    matrix = unpack(best_root, model.pairs)
    for a in range(len(root)):
        i, j = model.pairs[a, 0], model.pairs[a, 1]
        if not abs(root[a] - best_root[a]) < 0.2 * min(matrix[i, i], matrix[j, j]):
            return False
    return True


@kernel
def _update(hessian: Floats, step: Floats, length: float, before: Floats, after: Floats) -> None:
    """Correct `hessian` by the symmetric rank-one formula, from the downhill slopes around a step."""
    k = len(step)
    missed = np.empty(k)  # the part of the slope's change that `hessian` did not foresee
    along = missed_square = step_square = 0.0
    for a in range(k):
        missed[a] = (before[a] - after[a]) / length
        for b in range(k):
            missed[a] -= hessian[a, b] * step[b]
        along += missed[a] * step[a]
        missed_square += missed[a] ** 2
        step_square += step[a] ** 2
    if along**2 > 1e-6 * missed_square * step_square:
        for a in range(k):
            for b in range(k):
                hessian[a, b] += missed[a] * missed[b] / along


@kernel
def _differentiate(
    groups: Groups,
    model: Structure,
    state: State,
    root: Floats,
    axes: Floats,
    slope: Floats,
    hessian: Floats,
    beta_slopes: Floats,
    cov_slopes: Floats,
) -> None:
    """Write the derivatives of `Descent`, by a short step along each axis from `root`, where `state` is."""
    k, p = beta_slopes.shape
    beta, cov = state.beta.copy(), state.cov.copy()
    direction = np.zeros(k)
    for a in range(k):
        length = 1e-6 * math.sqrt(groups.units[a])
        direction[a] = 1.0
        moved = _move(root, axes, direction, length)
        direction[a] = 0.0
        evaluate(groups, model, state, moved)
        after = _downhill(moved, axes, model, state.gradient)
        for b in range(k):
            hessian[a, b] = (slope[b] - after[b]) / length
        for b in range(a):
            hessian[a, b] = hessian[b, a] = 0.5 * (hessian[a, b] + hessian[b, a])
        for i in range(p):
            beta_slopes[a, i] = (state.beta[i] - beta[i]) / length
            for j in range(p):
                cov_slopes[a, i, j] = (state.cov[i, j] - cov[i, j]) / length


@kernel
def descend(
    groups: Groups, model: Structure, state: State, start: Floats, best_deviance: float, best_root: Floats
) -> Descent:
    """Descend from `start`; give up on nearing the `best_root` or `best_deviance` so far.

    Before any maximum, that deviance is infinite. If the descent converges, `state` holds its last point.
    """
    k, p, units = len(start), len(state.beta), groups.units
    root, step = start.copy(), np.zeros(k)
    axes, hessian = np.zeros((k, k)), np.zeros((k, k))
    beta_slopes, cov_slopes = np.zeros((k, p)), np.zeros((k, p, p))
    rounding = 1e-12 * groups.nobs
    code = status.NOT_CONVERGED
    deviance = evaluate(groups, model, state, root)
    for _ in range(200):
        if deviance == np.inf or (groups.within_df > 0.0 and abs(root[-1]) < 1e-11):  # no maximum that way
            break

        # Choose new axes, and measure the Hessian along them.
        recentre(root, model.pairs, state.precision, 0.0, axes)
        for a in range(k):
            for b in range(k):
                axes[a, b] /= math.sqrt(units[b])
        slope = _downhill(root, axes, model, state.gradient)
        _differentiate(groups, model, state, root, axes, slope, hessian, beta_slopes, cov_slopes)

        # Take quasi-Newton steps for as long as those axes fit.
        travelled = 0.0
        abandoned = False
        for iteration in range(10 + 2 * k):
            convex = newton_step(hessian, slope, step)
            decrement = longest = 0.0
            for a in range(k):
                decrement += slope[a] * step[a]
                longest = max(longest, abs(step[a]) / math.sqrt(units[a]))
            cannot_win = convex and decrement < 0.01 and deviance - decrement > best_deviance - 1e-3
            if cannot_win or (deviance >= best_deviance and _close(root, best_root, model)):
                abandoned = True
                break
            if convex and iteration == 0 and decrement < _DECREMENT:
                code = status.CONVERGED
                break
            if (convex and decrement < 0.5 * _DECREMENT) or travelled > 1.0:
                break

            length = min(1.0, _LONGEST / longest)
            trial, value, lower = root, np.inf, False
            for _ in range(25):
                trial = _move(root, axes, step, length)
                value = evaluate(groups, model, state, trial)
                lower = value <= deviance - 1e-4 * length * decrement + rounding
                if lower:
                    break
                length *= 0.4
            if not lower:
                abandoned = iteration == 0  # otherwise a fresh Hessian may help
                evaluate(groups, model, state, root)
                break
            after = _downhill(trial, axes, model, state.gradient)
            _update(hessian, step, length, slope, after)
            root, slope, deviance = trial, after, value
            travelled += length * longest
        if abandoned or code == status.CONVERGED:
            break

    if code == status.CONVERGED:
        root = _move(root, axes, step, 1.0)
        if recentre(root, model.pairs, state.precision, _ZERO, np.empty((k, k))) > 0:
            code = status.BOUNDARY
        deviance = evaluate(groups, model, state, root)
        if deviance == np.inf:
            code = status.FAILED
    return Descent(code, deviance, root, axes, hessian, beta_slopes, cov_slopes)
