"""What pooling does in large samples, by algebra: a check on the simulation that needs none."""

import numpy as np
import pandas as pd
from scipy import special

from nestwise.simulation.study import Condition
from nestwise.studies.sparse.population import COEFFICIENTS, RESIDUAL_VARIANCE, Population

_NODES, _STEPS = 14, 6  # of the quadrature in each dimension, and of Newton's method


def pooled_se_bias(population: Population, group_size: int) -> dict[str, float]:
    """Return, by term, how far the usual standard errors of least squares are off with balanced groups.

    With n rows a group, slope variance t = tau11 Var(x) and total variance v = sigma2 + tau00 + t, they
    understate the sampling variance by the factor 1 + (n - 1) tau00 / v for the intercept and z, and by
    1 + (n + 1) t / v for x and x:z. This holds when x and z are uncorrelated.

    Examples
    --------
    >>> round(pooled_se_bias(Population(), 20)["z"], 2)
    -0.4
    """
    intercepts = population.tau("linear")
    slopes = intercepts * population.predictor_sd**2
    total = RESIDUAL_VARIANCE["linear"] + intercepts + slopes
    between = (1 + (group_size - 1) * intercepts / total) ** -0.5 - 1
    within = (1 + (group_size + 1) * slopes / total) ** -0.5 - 1
    return {"Intercept": between, "x": within, "z": between, "x:z": within}


def pooled_limits(population: Population, condition: Condition) -> pd.DataFrame:
    """Return the ``relative_bias`` and ``se_bias`` of each pooled coefficient, with very many groups.

    The coefficients solve E[w (y - fitted)] = 0 for the columns w, so no group size can change them. With A
    the information of one row, their true covariance is A^-1 (B1 + k B2) A^-1, where B1 is the variance of a
    row's score, B2 the covariance of two in one group, and k the mean number of other rows in a row's group.
    The expectations are by Gauss-Hermite quadrature, which is coarse only for binary predictors cut from
    correlated ones, or from an x with a group part.

    Examples
    --------
    >>> pairs = {"outcome": "binary", "design": "balanced", "group_size": 2}
    >>> pooled_limits(Population(), pairs).shape
    (4, 2)
    """
    true = population.parameters(condition)
    linear = condition["outcome"] == "linear"
    beta = np.array([true[term] for term in COEFFICIENTS])
    nodes, weights = special.roots_hermitenorm(_NODES)
    weights /= weights.sum()
    # The rule for two independent standard normal variables, as one list of points.
    first, second = np.repeat(nodes, _NODES)[:, None], np.tile(nodes, _NODES)[:, None]
    pair_weights = np.outer(weights, weights).ravel()

    # The columns w, at each point of the group's predictors and of x given those: (groups, x, 4).
    if population.x_icc:
        z, x_between, group_weights = first, second, pair_weights
    else:
        z, x_between, group_weights = nodes[:, None], np.zeros(1), weights
    rho = population.predictor_correlation
    x = np.sqrt(population.x_icc) * x_between + np.sqrt(1 - population.x_icc) * nodes
    x = rho * z + np.sqrt(1 - rho**2) * x
    if population.binary_predictors:
        x, z = (x > 0).astype(float), (z > 0).astype(float)
    else:
        x, z = population.predictor_sd * x, population.predictor_sd * z
    w = np.stack(np.broadcast_arrays(1.0, x, z, x * z), axis=-1)
    row_weights = np.outer(group_weights, weights)

    # The outcome's mean there, at each point of the random effects: (groups, effects, x).
    correlation = true["tau01"] / true["tau00"]
    slope = correlation * first + np.sqrt(1 - correlation**2) * second
    mean = (w @ beta)[:, None] + np.sqrt(true["tau00"]) * (first + slope * x[:, None])
    mean = mean if linear else special.expit(mean)

    def expected_square(factor: np.ndarray) -> np.ndarray:
        """Return E[factor w w']."""
        return np.einsum("zx,zxi,zxj->ij", row_weights * factor, w, w)

    # Newton's method for the limit of the coefficients. `inverse` is A^-1.
    limit, marginal_mean = beta.copy(), pair_weights @ mean
    for _ in range(_STEPS):
        fitted = w @ limit if linear else special.expit(w @ limit)
        inverse = np.linalg.inv(expected_square(np.ones_like(fitted) if linear else fitted * (1 - fitted)))
        limit += inverse @ np.einsum("zx,zxi->i", row_weights * (marginal_mean - fitted), w)

    residual = mean - fitted[:, None]
    squared_error = pair_weights @ (residual**2 + (true["sigma2"] if linear else mean * (1 - mean)))
    b1 = expected_square(squared_error)
    scores = (residual * weights) @ w  # a row's expected score, given its group
    b2 = np.tensordot(np.outer(group_weights, pair_weights)[..., None] * scores, scores, ((0, 1), (0, 1)))
    k = (condition["group_size"] - 1) * population.two_level(condition).share_kept
    actual = np.diag(inverse @ (b1 + k * b2) @ inverse)
    claimed = np.diag(inverse) * ((row_weights * squared_error).sum() if linear else 1)
    with np.errstate(divide="ignore", invalid="ignore"):  # a true coefficient of zero
        biases = {"relative_bias": limit / beta - 1, "se_bias": np.sqrt(claimed / actual) - 1}
    return pd.DataFrame(biases, COEFFICIENTS)
