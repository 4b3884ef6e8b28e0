"""Many two-level logistic fits in one call of the tuned kernels, and their results on the data's scale."""

from typing import NamedTuple

import numpy as np
from scipy import special

from nestwise.estimators.estimate import Refits
from nestwise.estimators.quadrature.bernoulli.block import fit_block
from nestwise.estimators.quadrature.solver import LEAST_PRECISION, RootCoordinates
from nestwise.inference.cr2_products import (
    MOST_COEFFICIENTS,
    AdjustedProducts,
    GroupProducts,
    of_samples,
    sample_chunks,
)
from nestwise.inference.sandwich import sandwich, variance_shortfall
from nestwise.numerics import hermite, status
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.roots import unit_matrices

ADJUSTED = ("cr2", "auto")
WITHOUT_REFITS = ("model", "robust", *ADJUSTED)  # the standard errors that a batch gives by itself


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
        """Return the fits on the data's scale, with CR2's coefficients still to be adjusted."""
        (reps, k), p = self.theta.shape, self.back_x.shape[1]
        good, root = self.status <= status.BOUNDARY, RootCoordinates(self.blocks)
        theta, back_x, back_z = self.theta[good], self.back_x[good], self.back_z[good]

        coef = (back_x @ theta[:, :p, None])[..., 0]
        values = np.hstack([coef, root.covariance(theta[:, p:], back_z)])
        jacobian = np.zeros((len(theta), k, k))
        jacobian[:, :p, :p] = back_x
        jacobian[:, p:, p:] = root.jacobian(theta[:, p:], back_z)
        bread, meat = np.linalg.inv(self.information[good]), self.meat[good]
        cov = sandwich(jacobian, bread) if cov_type == "model" else sandwich(jacobian @ bread, meat)
        if cov_type in ADJUSTED:
            cov += variance_shortfall(jacobian, bread, meat, p)

        out = Refits.empty(reps, p, k)
        out.status[:] = self.status
        out.store(good, self.status[good], self.llf[good], values, cov, np.inf)
        return out


def refits(
    x: Floats,
    z: Floats,
    y: Floats,
    starts: Integers,
    blocks: Integers,
    n_quad: int | None,
    cov_type: str,
    weights: tuple[Floats, ...] | None = None,
) -> tuple[Refits, Integers]:
    """Fit as `fit_batch` does, with standard errors of a kind in `WITHOUT_REFITS`. CR2 takes no weights.

    Also returns the replications that are left to do, because their CR2 needs the general way.
    """
    if cov_type not in ADJUSTED:
        return fit_batch(x, z, y, starts, blocks, n_quad, weights).refits(cov_type), np.empty(0, np.int64)
    p, k = x.shape[2], x.shape[2] + len(unit_matrices(blocks))
    if p > MOST_COEFFICIENTS:
        return Refits.empty(len(y), p, k), np.arange(len(y))
    by_group = np.empty((len(y), starts.shape[1] - 1, k + len(blocks)))
    batch = fit_batch(x, z, y, starts, blocks, n_quad, by_group=by_group)
    out, left = batch.refits(cov_type), np.zeros(len(y), bool)
    for at in sample_chunks(np.flatnonzero(batch.status <= status.BOUNDARY), y.shape[1]):
        adjusted = _adjusted(batch, at, *(of_samples(part, at) for part in (x, z, starts, by_group)))
        out.se[at], out.df[at] = np.sqrt(np.einsum("saa->sa", adjusted.cov())), adjusted.df(np.eye(p))
        left[at] = ~adjusted.usable
    return out, np.flatnonzero(left)


def _adjusted(
    batch: Batch, at: Integers, x: Floats, z: Floats, starts: Integers, by_group: Floats
) -> AdjustedProducts:
    """Adjust the scores of the replications `at`, as `inference.scored` does. The arrays are theirs alone."""
    theta, p, rows = batch.theta[at], x.shape[2], x.shape[1]
    scores, modes = np.split(by_group, [theta.shape[1]], axis=2)
    columns = x @ batch.back_x[at]
    loadings = z @ RootCoordinates(batch.blocks).loadings(theta[:, p:], batch.back_z[at])
    codes = np.array([np.searchsorted(own[:-1], np.arange(rows), "right") - 1 for own in starts])
    effects = np.take_along_axis(modes, codes[..., None], axis=1)
    chance = special.expit((columns @ theta[:, :p, None])[..., 0] + (loadings * effects).sum(axis=2))
    table = np.concatenate([columns, np.zeros((len(at), rows, 1)), loadings], axis=2).transpose(2, 0, 1)
    table = table * np.sqrt(np.maximum(chance * (1 - chance), LEAST_PRECISION))
    # The working model's information by group, made orthonormal, beside each group's true influence.
    information = GroupProducts.of(table, starts, p).solved()[:p, :p].transpose(2, 3, 0, 1)
    root = np.linalg.cholesky(information.sum(axis=1))
    turn = np.linalg.inv(root)
    influence = (scores @ np.linalg.inv(batch.information[at]))[..., :p] @ root
    products = np.zeros((p + 1, p + 1, *influence.shape[:2]))
    products[:p, :p] = (turn[:, None] @ information @ turn.mT[:, None]).transpose(2, 3, 0, 1)
    products[:p, p] = products[p, :p] = influence.transpose(2, 0, 1)
    return AdjustedProducts.of(GroupProducts(products, p), batch.back_x[at] @ turn.mT)


def fit_batch(
    x: Floats,
    z: Floats,
    y: Floats,
    starts: Integers,
    blocks: Integers,
    n_quad: int | None,
    weights: tuple[Floats, ...] | None = None,
    near: tuple[Floats, Floats] | None = None,
    by_group: Floats | None = None,
) -> Batch:
    """Fit each replication. The arrays are those of `quadrature.model.fit_many`.

    `weights` are those of the groups, (groups,) or (reps, groups), and those of the rows inside them. For
    refits of one sample with other weights, `near` holds their starts (reps, k) and an information (k, k).
    `by_group` is filled as in `fit_block`.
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
    start = plain(theta), plain(information), np.empty((0, 0, 0)) if by_group is None else by_group
    products, rules = logit_products(x.shape[2], blocks), hermite.rules(len(blocks), n_quad)
    found = fit_block(x, z, y, starts, row_weights, group_weights, blocks, products, *rules, *start)
    return Batch(*found, blocks=blocks)  # type: ignore[misc]


def logit_products(p: int, blocks: Integers) -> Integers:
    """Return `SignedRows.products`: one for each of `p` coefficients, and one for each cell of the root."""
    fixed = [(a, a, 0) for a in range(p)]
    random = [(p + entry, p + row, 1 + column) for entry, row, column in np.argwhere(unit_matrices(blocks))]
    return np.array(fixed + random, dtype=np.int64)
