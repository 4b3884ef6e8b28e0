"""CR2 of linear mixed models without weights, from the cross-products of their groups."""

import numpy as np

from nestwise.estimators.linear.groups import Structure
from nestwise.estimators.linear.scales import Scale
from nestwise.inference.cr2_products import AdjustedProducts, GroupProducts, UpperLevel
from nestwise.numerics.arrays import Floats, Integers


def adjusted_products(
    arrays: tuple[Floats, Floats, Floats, Integers],
    clusters: Integers | None,
    model: Structure,
    scale: Scale,
    optimum: tuple[Floats, Floats, Floats],
) -> AdjustedProducts:
    """Adjust the clusters of some samples.

    Parameters
    ----------
    arrays
        x, z, y and the groups' starts, each with a first axis of samples, or of 1 if they share it.
    optimum
        Each sample's coefficients on the data's scale, and the standardised `cov` and `root` of `Solutions`.
    """
    (x, z, y, starts), (coef, cov, entries) = arrays, optimum
    (samples, p), q, (i, j) = coef.shape, z.shape[-1], model.pairs.T
    root = np.zeros((samples, q + 1, q + 1))
    root[:, i, j] = root[:, j, i] = entries
    back = scale.jacobian[..., :p, :p] @ np.linalg.cholesky(cov)
    table = np.empty((p + 1 + q, samples, y.shape[-1]))
    table[:p] = (back.mT @ x.mT).swapaxes(0, 1)
    table[p] = y - (x @ coef[..., None])[..., 0]
    table[p + 1 :] = ((scale.effects @ root[:, :q, :q]).mT @ z.mT).swapaxes(0, 1)
    upper = (UpperLevel(model.outer, clusters),) if model.outer and clusters is not None else ()
    with np.errstate(all="ignore"):  # a residual variance of zero leaves the sample unusable
        table /= (scale.unit * np.abs(root[:, q, q]))[:, None]
        products = GroupProducts.of(table, starts, p, upper)
    return AdjustedProducts.of(products, back)
