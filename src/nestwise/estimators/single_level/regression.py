"""Least squares and logistic regression on single-level data, with the clusters' scores."""

import math

import numpy as np

from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.columns import orthonormalise
from nestwise.numerics.compile import kernel
from nestwise.numerics.linalg import invert
from nestwise.numerics.logistic import REORDER, WIDEST, probabilities
from nestwise.numerics.newton import maximise

_maximise = kernel(inline="always")(maximise)
_MOVING = 1e-5  # a last step that is too long for a maximum
_DEPENDENT = 1e-11  # a column's own part over its length, below which the earlier columns determine it


@kernel
def regress_many(
    x: Floats, y: Floats, weights: Floats, starts: Integers, logistic: bool
) -> tuple[Floats, Floats, Floats, Floats, Floats, Integers]:
    """Fit each replication.

    Parameters
    ----------
    x : (reps or 1, rows, p)
    y : (reps, rows)
    weights : (rows,)
    starts : (reps or 1, clusters + 1)

    Returns
    -------
    coef : (reps, p)
    back, bread, meat : (reps, p, p)
        From coefficients of the orthonormal columns to those of `x`. For those columns, the inverse of X'WX
        and the sum of the outer products of the clusters' scores.
    deviance, status : (reps,)
        The deviance of least squares is the weighted sum of squared residuals.
    """
    reps, p = len(y), x.shape[2]
    back, bread, meat = np.zeros((reps, p, p)), np.zeros((reps, p, p)), np.zeros((reps, p, p))
    coef, deviance, codes = np.zeros((reps, p)), np.zeros(reps), np.zeros(reps, np.int64)
    score = np.empty(p)
    for r in range(reps):
        edges = starts[r % len(starts)]
        columns = np.empty((p, edges[-1]))
        if not standardise(x[r % len(x)], np.zeros(p, np.int64), columns, back[r]):
            codes[r] = status.NOT_IDENTIFIED
            continue
        theta, residual = np.zeros(p), np.empty(edges[-1])
        codes[r], deviance[r] = regress(columns, y[r], weights, logistic, theta, bread[r], residual)
        for a in range(p):
            for b in range(p):
                coef[r, a] += back[r, a, b] * theta[b]
        for j in range(len(edges) - 1):
            for a in range(p):
                score[a] = 0.0
                for i in range(edges[j], edges[j + 1]):
                    score[a] += columns[a, i] * residual[i]
            for a in range(p):
                for b in range(p):
                    meat[r, a, b] += score[a] * score[b]
    return coef, back, bread, meat, deviance, codes


@kernel
def standardise(matrix: Floats, labels: Integers, columns: Floats, back: Floats) -> bool:
    """Write the first rows of `matrix` (rows, c) into `columns` (c, rows), orthonormal within each label.

    Sets the upper triangle of `back` (c, c), which turns coefficients of `columns` into those of `matrix`.
    Returns False if the columns are dependent.
    """
    size = len(columns)
    for a in range(size):
        for i in range(columns.shape[1]):
            columns[a, i] = matrix[i, a]
    triangle = orthonormalise(columns, labels)
    for b in range(size):
        length = 0.0
        for a in range(b + 1):
            length += triangle[a, b] ** 2
        if not triangle[b, b] > _DEPENDENT * math.sqrt(length):
            return False
        for a in range(b, -1, -1):  # back-substitution gives the triangle's inverse
            total = 1.0 if a == b else 0.0
            for c in range(a + 1, b + 1):
                total -= triangle[a, c] * back[c, b]
            back[a, b] = total / triangle[a, a]
    return True


@kernel
def regress(
    columns: Floats,
    y: Floats,
    weights: Floats,
    logistic: bool,
    theta: Floats,
    inverse: Floats,
    residual: Floats,
) -> tuple[int, float]:
    """Move `theta` to the optimum, and return the status and the deviance.

    `columns` (p, rows) are orthonormal. Sets `inverse` to that of X'WX, and `residual` to the weighted
    residuals. Under separation the deviance levels off but the steps do not shrink.
    """
    p = len(theta)
    problem = columns, y, weights, logistic, inverse, residual, np.empty(len(residual)), np.empty(p)
    step = np.zeros(p)
    if logistic:
        converged, llf = _maximise(_newton_step, problem, theta, step)
        for a in range(p):
            if not abs(step[a]) < _MOVING * (1 + abs(theta[a])):
                converged = False
        code = status.CONVERGED if converged else status.SEPARATED
        return code, -2 * llf
    llf = decrement = 0.0
    for _ in range(3):  # one step solves least squares, and a second refines it
        for a in range(p):
            theta[a] += step[a]
        llf, decrement = _newton_step(problem, theta, step)
    code = status.NOT_IDENTIFIED if math.isnan(decrement) else status.CONVERGED
    return code, -2 * llf


@kernel
def _newton_step(problem: tuple, theta: Floats, step: Floats) -> tuple[float, float]:
    """Evaluate as `maximise` asks. The value is minus half the deviance."""
    columns, y, weights, logistic, inverse, residual, curvature, score = problem
    deviance = _residuals(columns, y, weights, logistic, theta, residual, curvature)
    _normal_equations(columns, residual, curvature, score, inverse)
    log_determinant = invert(inverse, inverse)
    decrement = 0.0 if math.isfinite(log_determinant) else np.nan
    for a in range(len(step)):
        step[a] = 0.0
        for b in range(len(step)):
            step[a] += inverse[a, b] * score[b]
        decrement += step[a] * score[a]
    return -deviance / 2, decrement


@kernel(fastmath=REORDER)
def _residuals(
    columns: Floats,
    y: Floats,
    weights: Floats,
    logistic: bool,
    theta: Floats,
    residual: Floats,
    curvature: Floats,
) -> float:
    """Return the deviance, and write each row's weighted derivatives of its log density l by eta.

    `residual` gets l' and `curvature` gets -l''. For least squares, l = -(y - eta)^2 / 2, so they are
    y - eta and 1. For the logit, l = log F(s eta) with the sign s = 2 y - 1, so they are s (1 - F) and
    F (1 - F).
    """
    n = len(residual)
    deviance = 0.0
    linear = np.zeros(n)
    for a in range(len(theta)):
        value = theta[a]
        for i in range(n):
            linear[i] += value * columns[a, i]
    if not logistic:
        for i in range(n):
            residual[i] = weights[i] * (y[i] - linear[i])
            curvature[i] = weights[i]
            deviance += residual[i] * (y[i] - linear[i])
        return deviance
    for i in range(n):
        sign = 2 * y[i] - 1
        hit, miss = probabilities(sign * linear[i])
        deviance -= 2 * weights[i] * min(sign * linear[i] + WIDEST, 0.0)  # what the clamp cuts off
        residual[i] = weights[i] * sign * miss
        curvature[i] = weights[i] * hit * miss
        linear[i] = hit  # the logarithm has a loop of its own, so that this one vectorises
    for i in range(n):
        deviance -= 2 * weights[i] * math.log(linear[i])
    return deviance


@kernel(fastmath=REORDER)
def _normal_equations(
    columns: Floats, residual: Floats, curvature: Floats, score: Floats, information: Floats
) -> None:
    """Write the `score` X' residual and the `information` X' diag(curvature) X."""
    for a in range(len(score)):
        total = 0.0
        for i in range(len(residual)):
            total += columns[a, i] * residual[i]
        score[a] = total
        for b in range(a + 1):
            total = 0.0
            for i in range(len(residual)):
                total += columns[a, i] * columns[b, i] * curvature[i]
            information[a, b] = information[b, a] = total
