"""The likelihoods of single-level regression, in plain NumPy. The estimators are tested against them.

`log_density` is each family's, at the linear predictor eta and its `own` parameters. w is a sampling weight.
"""

import numpy as np

from nestwise.estimators.families import Family
from nestwise.estimators.families.reference import log_density
from nestwise.numerics.arrays import Floats


def loglik(family: Family, y: Floats, eta: Floats, own: Floats, w: Floats | float = 1.0) -> float:
    """Return the log-likelihood of independent rows; with weights, the log pseudo-likelihood."""
    return float(np.sum(w * log_density(family, y, eta, own)))


def least_squares(x: Floats, y: Floats, w: Floats) -> Floats:
    """Return the coefficients that maximise a normal likelihood: the solution of X'WX beta = X'Wy."""
    return np.linalg.inv(x.T @ (w[:, None] * x)) @ (x.T @ (w * y))
