"""What the quadrature model asks of a set of kernels, and the coordinates that both sets work in.

Their parameters `theta` are the coefficients of standardised columns, the free entries of the symmetric root
S of the standardised effects' covariance, and the free form of the family's own parameters.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from nestwise.inference.survey import Weights
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.roots import free_pairs, unit_matrices

LEAST_PRECISION = 3e-7  # of a row: that of a logit of 15
NEAR = 1.0  # a parameter that moves further without one cluster may be running off
Gradient = Callable[[Floats], tuple[float, Floats]]  # to the log-likelihood and its derivative


class QuadratureOptimum(NamedTuple):
    """A maximum, with the inverse information `bread`, and the `points` in each dimension at the end.

    `state` is whatever else helps its solver to return there.
    """

    status: int
    llf: float
    theta: Floats
    bread: Floats
    points: int
    state: Any = None


class Solver(Protocol):
    """One model's data, as some kernels read them."""

    @property
    def back_x(self) -> Floats:
        """What turns the standardised coefficients and the own parameters into those of the data."""

    @property
    def back_z(self) -> Floats:
        """What turns the standardised effects into those of the data."""

    def maximum(self) -> QuadratureOptimum:
        """Search from the start, or raise `NoEstimate`."""

    def loglik(self, theta: Floats, points: int) -> float:
        """Return the log-likelihood under the rule with so many `points`."""

    def scores(self, optimum: QuadratureOptimum) -> Floats:
        """Return each cluster's derivative (clusters, k)."""

    def modes(self, optimum: QuadratureOptimum) -> Floats:
        """Return the conditional modes (groups, q) of each innermost group's standard normal effects."""

    def without(self, optimum: QuadratureOptimum, clusters: Integers) -> Floats:
        """Return `theta` (count, k) without each of `clusters`, searching from `optimum`; or NaN."""

    def reweighted(self, optimum: QuadratureOptimum, weights: Sequence[Weights]) -> Floats:
        """Return the same with each set of `weights`. NaN may also mean that the maximum is not near."""

    def gradient(self, points: int) -> Gradient:
        """Return the log-likelihood and its derivative as a function of `theta`, with so many `points`."""


class RootCoordinates:
    """The way from the free entries (..., k) of S to the effects on the data's scale. Leading axes stack.

    Attributes
    ----------
    units : (k, q, q)
        The derivative of S by each free entry.
    """

    def __init__(self, blocks: Integers) -> None:
        self.units = unit_matrices(blocks)
        self._rows, self._columns = free_pairs(blocks).T

    def loadings(self, entries: Floats, back_z: Floats) -> Floats:
        """Return L = back_z S (..., q, q), which turns standard normal effects into those of the data."""
        return back_z @ np.einsum("...e,eab->...ab", entries, self.units)

    def covariance(self, entries: Floats, back_z: Floats) -> Floats:
        """Return the free entries (..., k) of the effects' covariance L L'."""
        loadings = self.loadings(entries, back_z)
        return (loadings @ loadings.mT)[..., self._rows, self._columns]

    def jacobian(self, entries: Floats, back_z: Floats) -> Floats:
        """Return the derivatives (..., k, k) of `covariance`, from d(L L') = dL L' + L dL'."""
        half = back_z[..., None, :, :] @ self.units @ self.loadings(entries, back_z).mT[..., None, :, :]
        return (half + half.mT)[..., self._rows, self._columns].mT
