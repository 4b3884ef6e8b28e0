"""What the models with nested random effects share: their arrays, their draws and their working model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nestwise.estimators.estimate import Model
from nestwise.inference.whitening import Levels, group_products
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.roots import free_pairs
from nestwise.numerics.runs import run_codes
from nestwise.numerics.symmetric import covariance_root, normal_effects


@dataclass(frozen=True, kw_only=True, eq=False)
class NestedModel(Model):
    """A linear predictor ``x @ beta + z @ u`` on rows that are sorted by group.

    The parameters are the coefficients; the lower triangle of the effects' covariance, row by row and without
    the entries that are fixed at zero (tau00, tau01, tau11); and then the outcome's own, such as its
    variance.

    Attributes
    ----------
    x, z, y : (rows, p), (rows, q) and (rows,)
        The fixed design, the random design and the outcome.
    starts : (groups + 1,)
        The first row of each innermost group. None is empty.
    blocks : (q,)
        Effects with the same label are correlated. They must belong to the same level.
    outer, clusters : int and (clusters + 1,)
        With three levels: how many of the first effects belong to the top level, and the first
        group of each of its clusters.
    """

    x: Floats
    z: Floats
    y: Floats
    starts: Integers
    blocks: Integers
    outer: int = 0
    clusters: Integers | None = None

    @property
    def n_coef(self) -> int:
        return self.x.shape[1]

    @property
    def n_params(self) -> int:
        return self.n_coef + len(self.pairs)

    @property
    def n_clusters(self) -> int:
        return len(self.cluster_starts) - 1

    @cached_property
    def pairs(self) -> Integers:
        """The row and column (count, 2) of each free entry of the effects' covariance."""
        return free_pairs(self.blocks)

    @cached_property
    def cluster_starts(self) -> Integers:
        """The first row of each top-level cluster."""
        return self.starts if self.clusters is None else self.starts[self.clusters]

    def effects_cov(self, values: Floats) -> Floats:
        """Return the covariance (q, q) of the random effects, from all parameters."""
        rows, columns = self.pairs.T
        cov = np.zeros((len(self.blocks), len(self.blocks)))
        cov[rows, columns] = cov[columns, rows] = values[self.n_coef :][: len(rows)]
        return cov

    def draw_linear(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        """Draw the linear predictor (size, rows), with new random effects."""
        cov, linear = self.effects_cov(values), np.tile(self.x @ values[: self.n_coef], (size, 1))
        for own, starts in self._levels():
            effects = normal_effects(rng, cov[own, own], size, len(starts) - 1)
            linear += np.einsum("rnq,nq->rn", effects[:, run_codes(starts)], self.z[:, own])
        return linear

    def loadings(self, values: Floats, precision: Floats) -> Levels:
        """Return each level's loadings on standard normal effects, for rows of this `precision` (rows,)."""
        cov, scaled = self.effects_cov(values), self.z * np.sqrt(precision)[:, None]
        return [(scaled[:, own] @ covariance_root(cov[own, own]), starts) for own, starts in self._levels()]

    def conditional_errors(self, values: Floats, precision: Floats) -> tuple[Floats, ...]:
        """Return `effect_errors` for rows of this `precision`: with a link, the curvature at the modes.

        With the loadings A of a cluster and B of its groups, a group's standardised effects have the
        covariance C = inv(I + B'B) given the cluster's, on which they depend through K = C B'A.
        """
        cov, levels = self.effects_cov(values), self.loadings(values, precision)
        inner, starts = levels[-1]
        covs = [np.linalg.inv(np.eye(inner.shape[1]) + group_products(inner, inner, starts))]
        if self.outer and self.clusters is not None:
            outer = levels[0][0]
            shared = group_products(inner, outer, starts)
            reach = covs[0] @ shared
            left = group_products(outer, outer, starts) - shared.mT @ reach
            top = np.linalg.inv(np.eye(self.outer) + np.add.reduceat(left, self.clusters[:-1]))
            covs = [top, covs[0] + reach @ top[run_codes(self.clusters)] @ reach.mT]
        roots = [covariance_root(cov[own, own]) for own, _ in self._levels()]
        return tuple(np.sqrt(np.einsum("ab,jbc,ac->ja", r, c, r)) for r, c in zip(roots, covs, strict=True))

    def _levels(self) -> list[tuple[slice, Integers]]:
        inner = (slice(self.outer, None), self.starts)
        return [(slice(self.outer), self.cluster_starts), inner] if self.outer else [inner]
