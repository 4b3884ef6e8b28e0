"""The likelihood of a linear model whose residuals are correlated or unequal, on the full covariance matrix.

======  ======  ===============================================================================
Symbol  Shape   Meaning
======  ======  ===============================================================================
y, X    n, n p  The outcome and the fixed design
series  n       Each row's person, or whatever else has residuals that are correlated
time    n       Each row's time, or the number of its visit from 0
W       n w     The predictors of the residual variance, without a constant
delta   w       Their coefficients, on the scale of its logarithm
ZGZ     n n     The covariance that any random effects give the rows
======  ======  ===============================================================================

The rows are normal with the covariance ``V = ZGZ + D C D``, as in Pinheiro and Bates (2000, chapter 5).
"""

import numpy as np
from numpy.linalg import slogdet, solve

from nestwise.numerics.arrays import Floats, Integers


def autoregressive(series: Integers, time: Floats, sigma2: float, rho: float) -> Floats:
    """Return C for residuals whose correlation is rho to the power of the time between them."""
    return np.equal.outer(series, series) * sigma2 * rho ** np.abs(np.subtract.outer(time, time))


def unstructured(series: Integers, time: Integers, Sigma: Floats) -> Floats:
    """Return C for residuals that have the covariance `Sigma` between the visits."""
    return np.equal.outer(series, series) * Sigma[np.ix_(time, time)]


def covariance(ZGZ: Floats, C: Floats, W: Floats, delta: Floats) -> Floats:
    """Return V."""
    D = np.diag(np.exp(W @ delta / 2))
    return ZGZ + D @ C @ D


def log_likelihood(y: Floats, X: Floats, beta: Floats, V: Floats) -> float:
    """Return the log-likelihood, which maximum likelihood maximises."""
    r = y - X @ beta
    return float(-0.5 * slogdet(2 * np.pi * V)[1] - 0.5 * r @ solve(V, r))


def restricted_log_likelihood(y: Floats, X: Floats, V: Floats) -> float:
    """Return the criterion of REML: the likelihood with the coefficients integrated out."""
    information = X.T @ solve(V, X)
    beta = solve(information, X.T @ solve(V, y))
    return log_likelihood(y, X, beta, V) - 0.5 * float(slogdet(information / (2 * np.pi))[1])
