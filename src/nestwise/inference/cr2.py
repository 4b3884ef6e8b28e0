"""The bias-reduced sandwich of Bell and McCaffrey (2002), with Satterthwaite's degrees of freedom.

Residuals are smaller than the errors that they stand for, most of all in a cluster of high leverage. CR2
multiplies each cluster's residuals by the matrix that makes the sandwich unbiased if the working model holds.
The definitions are those of Pustejovsky and Tipton (2018).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from nestwise.inference.sandwich import blank, sandwich
from nestwise.inference.whitening import (
    Levels,
    group_products,
    multiply_nested,
    solve_nested,
    spread_back,
    whiten_nested,
)
from nestwise.inference.working import Working
from nestwise.numerics.arrays import Floats
from nestwise.numerics.inverse_root import inverse_root_rule
from nestwise.numerics.runs import run_sums
from nestwise.numerics.symmetric import square_root


@runtime_checkable
class Adjustment(Protocol):
    """CR2's adjusted levers, as a joint test needs them. A call gives contrasts' degrees of freedom."""

    @property
    def middle(self) -> Floats:
        """`Working.middle`."""

    def __call__(self, contrasts: Floats) -> Floats: ...

    def reach(self, contrasts: Floats) -> Floats:
        """Return the products (c, clusters, columns) of the contrasts' levers with `Working.columns`."""

    def squares(self, contrast: Floats, others: Floats) -> Floats:
        """Return the products (c, clusters) of one contrast's levers with those of some `others` (c, p)."""


@dataclass(frozen=True, eq=False)
class BiasReduced:
    """The `Adjustment` of a `working` model, with its `levers` (rows, r)."""

    working: Working
    levers: Floats

    @classmethod
    def of(cls, working: Working) -> "BiasReduced":
        """Adjust with the symmetric inverse root of the residuals' covariance."""
        return cls(working, working.unbiased_levers())

    def __call__(self, contrasts: Floats) -> Floats:
        return self.working.moments(self.levers, contrasts)[1]

    @property
    def middle(self) -> Floats:
        """See `Adjustment`."""
        return self.working.middle

    def reach(self, contrasts: Floats) -> Floats:
        """See `Adjustment`."""
        columns, levers = self.working.columns, contrasts @ self.working.back @ self.levers.T
        return np.stack([run_sums(columns * lever[:, None], self.working.starts) for lever in levers])

    def squares(self, contrast: Floats, others: Floats) -> Floats:
        """See `Adjustment`."""
        levers = self.levers @ (np.vstack([contrast, others]) @ self.working.back).T
        return run_sums(levers[:, 1:] * levers[:, :1], self.working.starts).T

    def scores(self, residuals: Floats) -> Floats:
        """Return the clusters' adjusted scores (clusters, r), from the whitened `residuals` (rows,)."""
        return run_sums(self.levers * residuals[:, None], self.working.starts)

    def cov(self, residuals: Floats) -> Floats:
        """Return the coefficients' covariance (p, p), with NaN for those that rest on one cluster."""
        scores = self.scores(residuals)
        return blank(sandwich(self.working.back, scores.T @ scores), list(self.working.single_cluster_terms))


def mixed_levers(working: Working, columns: Floats, plain_levers: Floats, levels: Levels) -> Floats:
    """Return the whitened levers of a nested linear mixed model, as clubSandwich defines them.

    A cluster's rows have the covariance V of the `levels`, and its residuals S = V - U C U'. Here C is
    ``working.middle``, and U and G are the `columns` and the `plain_levers` of `working` before whitening.
    The levers are A G, where A is the symmetric solution of A S A = V. That is 2 / pi times the integral of
    inv(S + t^2 inv(V)) over t > 0, and inv(V + t^2 inv(V)) is the real part of inv(V + i t).
    """
    least, largest = residual_range(working, working.columns, working.columns)
    effects = sum(run_sums((loadings**2).sum(axis=1), starts).max() for loadings, starts in levels)
    scales = least, (1 + effects) * largest
    change = low_rank_change(
        working, columns, plain_levers, lambda t: solve_nested(columns, levels, t), scales
    )
    return whiten_nested(multiply_nested(plain_levers + change, levels), levels)


def residual_range(working: Working, columns: Floats, solved: Floats) -> tuple[float, float]:
    """Return the least and the largest standard deviation that taking out U C U' leaves, as a share.

    U are the `columns`, and `solved` is the inverse of the rows' covariance times U. A direction in which
    the residuals cannot vary does not count.
    """
    explained = group_products(columns, solved, working.starts)
    if working.weighted is not working.basis:  # or else C is the identity
        root = square_root(explained)
        explained = root @ working.middle @ root
    left = 1 - np.linalg.eigvalsh(explained)
    return np.sqrt(left[left > 1e-9].min(initial=1.0)), np.sqrt(left.max(initial=1.0))


def low_rank_change(
    working: Working,
    columns: Floats,
    levers: Floats,
    resolve: Callable[[float], Floats],
    scales: tuple[float, float],
) -> Floats:
    """Return how CR2's adjusted `levers` change when U C U' is taken out of each cluster's covariance.

    U are the `columns` and C is ``working.middle``. The adjustment has no form of low rank, but it is 2 / pi
    times the integral of some matrix R(t) over t > 0. By Woodbury's identity, the integrand gains

        R U inv(inv(C) - U' R U) U' R,

    which takes time linear in the rows if `resolve`, which gives R(t) U, does. `scales` are the least and the
    largest t at which the integrand bends.
    """
    starts, inverse_middle, change = working.starts, np.linalg.inv(working.middle), np.zeros_like(levers)
    for t, weight in zip(*inverse_root_rule(*scales), strict=True):
        resolved = resolve(t)
        inner = inverse_middle - group_products(columns, resolved, starts)
        step = np.linalg.solve(inner, group_products(resolved, levers, starts))
        change += spread_back(resolved, weight * step, starts)
    return change
