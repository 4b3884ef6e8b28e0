"""From the joint model of predictors and outcome to the regression of the outcome at each level."""

import numpy as np

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.compile import kernel
from nestwise.numerics.linalg import invert


@kernel
def regression_form(coef: Floats, sigma: Floats, levels: Integers) -> tuple[Floats, Floats]:
    """Return the parameters with the last response regressed on the others, and their Jacobian.

    They keep their places. In each level's triangle, the last row becomes the slopes and the residual
    variance. In `coef`, the last column becomes the direct effect of each regressor, which is net of
    its path through the predictors at its own level (`levels`; -1 for the constant, which has none).
    A predictor without variance at a level gets a slope of zero there.

    With S the predictors' covariance, the slopes are ``b = inv(S) sigma_xy``, and the residual is c' z with
    ``c = (-b, 1)``. A change E of the level's covariance then moves b by inv(S) times the predictors' rows of
    E c, and the residual variance by c' E c.
    """
    p, d = coef.shape
    m, t = d - 1, d * (d + 1) // 2
    values, jacobian = np.empty(p * d + 3 * t), np.zeros((p * d + 3 * t, p * d + 3 * t))
    for a in range(len(values)):
        jacobian[a, a] = 1.0
    for c in range(p):
        for i in range(d):
            values[c * d + i] = coef[c, i]
    inverse, contrast = np.empty((m, m)), np.empty(d)
    for level in range(3):
        at, last = p * d + level * t, p * d + (level + 1) * t - d
        for a in range(m):
            for b in range(m):
                inverse[a, b] = sigma[level, a, b]
            if inverse[a, a] == 0.0:
                inverse[a, a] = 1.0
        if np.isnan(invert(inverse, inverse)):
            inverse.fill(0.0)
        contrast[m] = 1.0  # the residual is contrast @ responses
        for a in range(m):
            contrast[a] = 0.0
            for b in range(m):
                contrast[a] -= inverse[a, b] * sigma[level, b, m]

        u = at
        for a in range(d):
            for b in range(a + 1):
                half = 0.5 if a == b else 1.0
                values[u] = sigma[level, a, b]
                jacobian[last + m, u] = 2.0 * half * contrast[a] * contrast[b]
                for i in range(m):
                    by_a = inverse[i, a] * contrast[b] if a < m else 0.0
                    by_b = inverse[i, b] * contrast[a] if b < m else 0.0
                    jacobian[last + i, u] = half * (by_a + by_b)
                u += 1
        for i in range(m):
            values[last + i] = -contrast[i]
            values[last + m] += contrast[i] * sigma[level, i, m]
            for c in range(p):
                if levels[c] == level:
                    values[c * d + m] += contrast[i] * coef[c, i]
                    jacobian[c * d + m, c * d + i] = contrast[i]
                    for u in range(at, at + t):
                        jacobian[c * d + m, u] -= coef[c, i] * jacobian[last + i, u]
    return values, jacobian
