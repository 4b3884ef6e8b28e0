"""The multiway cluster-robust covariance, for crossed groups that leave no independent clusters.

Two rows may depend on each other in any way if they share a group of some grouping. As in Cameron, Gelbach
and Miller (2011), each grouping gives a sandwich, and that of their cells is taken off, since each of the
others counts it. Here each sandwich replaces only the part of the model's covariance that it can see.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from nestwise.inference.cr2 import BiasReduced
from nestwise.inference.linearised import Linearised
from nestwise.numerics.arrays import Floats
from nestwise.numerics.symmetric import matrix_function, square_root

# Of the model's variance. A difference of sandwiches can be too small by chance, or even negative.
LEAST_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Multiway:
    """A model's clusterings. A call gives contrasts' degrees of freedom.

    All matrices are in r coordinates in which the model's covariance of the coefficients is the identity.

    Attributes
    ----------
    ways : a Linearised for each grouping that no other holds
        Its basis has the products that the model expects of its sandwich, which are less than the identity.
    cell_excess : (r, r)
        The sandwich of the cells, less what the model expects of it.
    back : (p, r)
        Turns the coordinates into the fit's coefficients.
    hidden : (r, count)
        The orthonormal directions that rest on one group.
    """

    ways: tuple[Linearised, ...]
    cell_excess: Floats
    back: Floats
    hidden: Floats

    def cov(self, model_cov: Floats) -> Floats:
        """Return the model's covariance (k, k) of all parameters, stretched to what the clusters show.

        The `hidden` directions get no variance.
        """
        (p, r), stretch = self.back.shape, np.eye(len(model_cov))
        seen = np.eye(r) - self.hidden @ self.hidden.T
        excess = sum(own for _, _, own in self._parts) - (len(self.ways) - 1) * self.cell_excess
        ratio = matrix_function(
            np.eye(r) + seen @ excess @ seen, lambda values: np.maximum(values, LEAST_SHARE)
        )
        root = np.linalg.cholesky(model_cov[:p, :p])  # with cut points, r is less than p
        forth = linalg.pinv(np.linalg.solve(root, self.back)) @ np.linalg.inv(root)
        stretch[:p, :p] += self.back @ (seen @ square_root(ratio) - np.eye(r)) @ forth
        return np.where(np.isnan(model_cov), np.nan, stretch @ np.nan_to_num(model_cov) @ stretch.T)

    def __call__(self, contrasts: Floats) -> Floats:
        """Join the sandwiches' own degrees of freedom by Satterthwaite's rule.

        A sandwich counts at least as much as the model expects, so that a chance low does not lower them.
        """
        own = contrasts @ self.back
        total, spread = (own**2).sum(axis=1), np.zeros(len(contrasts))
        for adjusted, expected, excess in self._parts:
            more = (own @ excess * own).sum(axis=1).clip(0)
            total += more
            spread += np.nan_to_num(((own @ expected * own).sum(axis=1) + more) ** 2 / adjusted(contrasts))
        return np.divide(total**2, spread, out=np.full(len(total), np.inf), where=spread > 0)

    @cached_property
    def _parts(self) -> list[tuple[BiasReduced, Floats, Floats]]:
        """Each grouping's adjustment, the sandwich that the model expects, and the excess over that."""
        parts: list[tuple[BiasReduced, Floats, Floats]] = []
        for way in self.ways:
            adjusted, expected = way.bias_reduced(), way.working.basis.T @ way.working.basis
            scores = adjusted.scores(way.residuals)
            parts.append((adjusted, expected, scores.T @ scores - expected))
        return parts
