"""Many two-level logistic fits in one call of the tuned kernels, and their results on the data's scale."""

from typing import NamedTuple

import numpy as np

from nestwise.estimators.estimate import Refits
from nestwise.estimators.quadrature.bernoulli.block import fit_block
from nestwise.estimators.quadrature.solver import RootCoordinates
from nestwise.inference.sandwich import sandwich
from nestwise.numerics import hermite, status
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.roots import unit_matrices

WITHOUT_REFITS = ("model", "robust")  # the standard errors that a batch gives by itself


class Batch(NamedTuple):
    """What `fit_block` returns, and the effects' `blocks`. A failed fit's numbers mean nothing."""

    theta: Floats
    information: Floats
    meat: Floats
    back_x: Floats
    back_z: Floats
    llf: Floats
    status: Integers
    points: Integers
    blocks: Integers

    def refits(self, cov_type: str) -> Refits:
        """Return the fits on the data's scale, with errors of a kind in `WITHOUT_REFITS`."""
        (reps, k), p = self.theta.shape, self.back_x.shape[1]
        good, root = self.status <= status.BOUNDARY, RootCoordinates(self.blocks)
        theta, back_x, back_z = self.theta[good], self.back_x[good], self.back_z[good]

        coef = (back_x @ theta[:, :p, None])[..., 0]
        values = np.hstack([coef, root.covariance(theta[:, p:], back_z)])
        jacobian = np.zeros((len(theta), k, k))
        jacobian[:, :p, :p] = back_x
        jacobian[:, p:, p:] = root.jacobian(theta[:, p:], back_z)
        lever = jacobian @ np.linalg.inv(self.information[good])
        cov = sandwich(lever, self.meat[good]) if cov_type == "robust" else lever @ jacobian.mT

        out = Refits.empty(reps, p, k)
        out.status[:] = self.status
        out.store(good, self.status[good], self.llf[good], values, cov, np.inf)
        return out


def fit_batch(
    x: Floats,
    z: Floats,
    y: Floats,
    starts: Integers,
    blocks: Integers,
    n_quad: int | None,
    weights: tuple[Floats, ...] | None = None,
    near: tuple[Floats, Floats] | None = None,
) -> Batch:
    """Fit each replication. The arrays are those of `quadrature.model.fit_many`.

    `weights` are those of the groups, (groups,) or (reps, groups), and those of the rows inside them. For
    refits of one sample with other weights, `near` holds their starts (reps, k) and an information (k, k).
    """
    x, z, y, starts, blocks = plain(x), plain(z), plain(y), plain(starts, np.int64), plain(blocks, np.int64)
    rows, groups = y.shape[-1], starts.shape[1] - 1
    if y.ndim != 2 or x.shape[1] != rows or z.shape[1:] != (rows, len(blocks)) or starts.max() > rows:
        raise ValueError("x, z and starts need the rows of y, and z a column for each label in blocks.")
    group_weights, row_weights = weights or (np.ones(groups), np.ones(rows))
    if group_weights.shape[-1] != groups or row_weights.shape[-1] != rows:
        raise ValueError("weights need one number for each group, and one for each row.")
    row_weights, group_weights = plain(np.atleast_2d(row_weights)), plain(np.atleast_2d(group_weights))
    theta, information = near or (np.empty((0, 0)), np.empty((0, 0)))
    start = plain(theta), plain(information)
    products, rules = logit_products(x.shape[2], blocks), hermite.rules(len(blocks), n_quad)
    found = fit_block(x, z, y, starts, row_weights, group_weights, blocks, products, *rules, *start)
    return Batch(*found, blocks=blocks)  # type: ignore[misc]


def logit_products(p: int, blocks: Integers) -> Integers:
    """Return `SignedRows.products`: one for each of `p` coefficients, and one for each cell of the root."""
    fixed = [(a, a, 0) for a in range(p)]
    random = [(p + entry, p + row, 1 + column) for entry, row, column in np.argwhere(unit_matrices(blocks))]
    return np.array(fixed + random, dtype=np.int64)
