"""Adaptive Gauss-Hermite quadrature over any family's density, on two or three levels, with exact scores.

A row's linear predictor is ``offset + l'r``. Here r holds q standard normal effects, those of the row's group
first and then those of its cluster, and the loadings l are its random columns times S, the symmetric root of
the effects' covariance. An evaluation takes three steps, each with a file of its own.

1. Find the joint mode m of each cluster's effects. The curvature there has the shape of an arrow, so its
   Cholesky factor has one triangle for each group. That triangle's inverse is the group's spread R.
2. Sum over the points ``r = m + R t``: over a group's coordinates of t, inside the sum over the cluster's.
   One point gives the Laplace approximation.
3. Differentiate that sum, allowing for how m and R move with the parameters.
"""

from copy import copy
from typing import Self

import numpy as np

from nestwise.estimators.families import NO_OWN, Family
from nestwise.estimators.quadrature.general.integral import integrate
from nestwise.estimators.quadrature.general.rows import Hierarchy
from nestwise.numerics import hermite
from nestwise.numerics.arrays import Floats, plain
from nestwise.numerics.runs import run_sums
from nestwise.progress import evaluated


class NestedLikelihood:
    """A log-likelihood in `theta`: the coefficients, the free entries of S, and the family's free parameters.

    Attributes
    ----------
    x, z : (rows, p) and (rows, q)
        The random columns are in the order of r.
    units : (entries, q, q)
        The derivative of S by each free entry.
    entries : slice
        Where those stand in `theta`.
    weights : (rows,)
        Each row's weight times those of its group and its cluster.
    modes : (q, groups)
        Those of the last evaluation, from which the next one starts.
    """

    def __init__(
        self,
        family: Family,
        x: Floats,
        z: Floats,
        y: Floats,
        offset: Floats | float,
        units: Floats,
        tree: Hierarchy,
        cluster_weights: Floats,
    ) -> None:
        n, q = z.shape
        self.family, self.units, self.tree = family, units, tree
        self.x, self.z, self.y, self.offset = x, plain(z), plain(y), offset
        self.entries = slice(x.shape[1], x.shape[1] + len(units))
        self.modes = np.zeros((q, len(tree.group_weights)))
        self._flat_units = units.reshape(len(units), -1)
        self._cluster_starts = tree.starts[tree.clusters].astype(int)
        self._cluster_weights = cluster_weights
        self.weights = tree.row_weights[:n] * tree.group_weights[tree.owners[:n]]
        self.weights *= cluster_weights.repeat(np.diff(self._cluster_starts))

        self._fixed_terms = family.fixed_terms(y)
        self._has_own, self._has_dispersion = bool(family.own_parameters), family.has_dispersion
        self._outcome = np.empty((2, n))  # each row's `first` and `second`
        if not self._has_own:
            self._outcome[0], self._outcome[1] = family.describe(y, NO_OWN)

    def without(self, cluster: int) -> Self:
        """Return the likelihood in which `cluster` has no weight."""
        rest = copy(self)
        rest.modes = self.modes.copy()
        rest._cluster_weights = self._cluster_weights.copy()
        rest._cluster_weights[cluster] = 0.0
        rest.weights = self.weights.copy()
        rest.weights[self._cluster_starts[cluster] : self._cluster_starts[cluster + 1]] = 0.0
        return rest

    def root(self, theta: Floats) -> Floats:
        """Return the matrix (q, q) that turns r into effects of the columns of `z`."""
        return theta[self.entries].dot(self._flat_units).reshape(self.units.shape[1:])

    def evaluate(self, theta: Floats, points: int) -> tuple[float, Floats]:
        """Return the log-likelihood and its gradient, with so many `points` for each effect."""
        logliks, constants, by_loadings, by_offset, by_own = self._parts(theta, points)
        by_root = self._flat_units.dot(by_loadings.dot(self.z).ravel())
        gradient = np.concatenate([by_offset.dot(self.x), by_root, by_own.sum(axis=1)])
        return logliks.dot(self._cluster_weights) + constants.dot(self.weights), gradient

    def by_cluster(self, theta: Floats, points: int) -> tuple[Floats, Floats]:
        """Return each cluster's part (clusters,) and (clusters, parameters) of `evaluate`."""
        logliks, constants, by_loadings, by_offset, by_own = self._parts(theta, points)
        by_root = np.einsum("na,eab,bn->ne", self.z, self.units, by_loadings)
        scores = np.column_stack([self.x * by_offset[:, None], by_root, by_own.T])
        logliks = logliks * self._cluster_weights + run_sums(constants * self.weights, self._cluster_starts)
        return logliks, run_sums(scores, self._cluster_starts)

    def _parts(self, theta: Floats, points: int) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Return the clusters' log integrals, the rows' constants, and the rows' weighted derivatives.

        Those are by the loadings (q, rows), the offset (rows,) and the free own parameters (own, rows).
        """
        evaluated()
        family, tree, q = self.family, self.tree, len(self.modes)
        if self._has_own:
            own, own_slopes = family.natural(theta[self.entries.stop :])
            self._outcome[0], self._outcome[1] = family.describe(self.y, own)
        offset = self.x.dot(theta[: self.entries.start]) + self.offset
        rules = hermite.product(tree.n_inner, points), hermite.product(q - tree.n_inner, points)
        arrays = self._outcome, offset, self.z, self.root(theta)
        logliks, by_row = integrate(family.density, self._has_own, *arrays, tree, self.modes, *rules)

        by_loadings, by_offset, by_second = by_row[:q], by_row[q], by_row[q + 1]  # views
        constants = self._fixed_terms
        if self._has_dispersion:
            terms = family.dispersion_terms(self.y, own)
            constants = constants + terms[0]
            by_second += terms[1]
        by_row *= self.weights
        by_own = np.empty((0, len(self.y)))
        if self._has_own:
            by_own = own_slopes.T @ family.by_own(self.y, by_offset, by_second)
        return logliks, constants, by_loadings, by_offset, by_own
