"""The rows' deviations from their group means, for the likelihoods in plain NumPy.

Arrays are laid out as in `numerics.pointwise`, with the further axes (points, clusters).
"""

import numpy as np

from nestwise.estimators.contextual.sample import Sample
from nestwise.numerics.arrays import Floats
from nestwise.numerics.pointwise import identity, invert, matmul, transpose


def within_products(sample: Sample) -> Floats:
    """Return each cluster's cross-products (columns, columns, 1, clusters) about the group means."""
    data, columns = sample.statistics, len(sample.levels)
    products = np.zeros((columns, columns, 1, len(data.within)))
    products[data.varying[:, None], data.varying, 0] = np.moveaxis(data.within, 0, -1)
    return products


def predictor_deviations(
    products: Floats, df: Floats, paths: Floats, cov: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the log density of the split predictors' deviations, and its derivatives by `paths` and `cov`.

    The density lacks its constant. A predictor without variance in `cov` (m, m) has no deviations.
    """
    p, m = paths.shape[:2]
    precision, log_determinant = invert(cov + identity(m) * (cov == 0))
    with_residuals = products[: p + m, p : p + m] - matmul(products[: p + m, :p], paths)
    scaled = matmul(precision, with_residuals[p:] - matmul(transpose(paths), with_residuals[:p]))
    llf = -0.5 * (df * log_determinant + np.einsum("aa...->...", scaled))
    return llf, matmul(with_residuals[:p], precision), 0.5 * (matmul(scaled, precision) - df * precision)
