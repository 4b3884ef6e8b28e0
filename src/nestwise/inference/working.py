"""The working model: a linear regression with independent errors of variance 1 that stands in for a fit.

Any model here becomes one, at its estimates, once its rows are linearised and whitened. That tells how much
each cluster weighs in each coefficient, from the design alone. With X its design and W the matrix of its
sampling weights, the residuals of cluster j have the covariance ``I - U_j C U_j'``, where U and C are
`columns` and `middle` below.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import by_size, gather, run_sums
from nestwise.numerics.symmetric import matrix_function

_WHOLE = 1 - 1e-9  # a leverage that is 1 but for rounding


@dataclass(frozen=True, eq=False)
class Working:
    """A working model on rows that are sorted by cluster. Make it with `of`.

    Attributes
    ----------
    basis : (rows, r)
        The design, made orthonormal in the inner product of W.
    weighted : (rows, r)
        W times the basis: a row's residual times this is its score. Without weights, it is `basis` itself.
    back : (p, r)
        Turns coefficients of `basis` into those of the fit.
    starts : (clusters + 1,)
        Each cluster's first row. None is empty.
    """

    basis: Floats
    weighted: Floats
    back: Floats
    starts: Integers

    @classmethod
    def of(
        cls, design: Floats, starts: Integers, weights: Floats | None = None, terms: Floats | None = None
    ) -> "Working":
        """Take a whitened `design` (rows, r), whose coefficients `terms` (p, r) turns into the fit's."""
        scaled = design if weights is None else design * np.sqrt(weights)[:, None]
        back = np.linalg.inv(np.linalg.qr(scaled, mode="r"))
        basis = design @ back
        weighted = basis if weights is None else basis * weights[:, None]
        return cls(basis, weighted, back if terms is None else terms @ back, starts)

    def merged(self, owners: Integers) -> "Working":
        """Return the same model with larger clusters: `owners` (clusters,) has a code for each one's."""
        codes = owners.repeat(np.diff(self.starts))
        order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
        starts = np.append(0, np.cumsum(sizes[sizes > 0]))
        return Working(self.basis[order], self.weighted[order], self.back, starts)

    @cached_property
    def columns(self) -> Floats:
        """U: the basis and, with weights, the weighted basis."""
        return self.basis if self.weighted is self.basis else np.hstack([self.basis, self.weighted])

    @cached_property
    def middle(self) -> Floats:
        """C: the identity or, with weights, ``[[-X'WWX, I], [I, 0]]``."""
        identity = np.eye(self.basis.shape[1])
        if self.weighted is self.basis:
            return identity
        return np.block([[-self.weighted.T @ self.weighted, identity], [identity, 0 * identity]])

    @cached_property
    def leverage(self) -> Floats:
        """Each cluster's sum of hat values (clusters,)."""
        return run_sums(np.einsum("nr,nr->n", self.basis, self.weighted), self.starts)

    @cached_property
    def sole_clusters(self) -> dict[int, Floats]:
        """The clusters that alone inform some combinations (r, count) of the basis's coefficients."""
        found = {}
        for cluster in np.flatnonzero(self.leverage > _WHOLE):
            # The eigenvalues of X_j' W X_j are the cluster's shares of the information. With X_j' = Q R,
            # they are those of the smaller matrix R W X_j Q.
            rows = slice(self.starts[cluster], self.starts[cluster + 1])
            span, parts = np.linalg.qr(self.basis[rows].T)
            shares, axes = np.linalg.eigh(parts @ self.weighted[rows] @ span)
            if shares[-1] > _WHOLE:
                found[int(cluster)] = span @ axes[:, shares > _WHOLE]
        return found

    @property
    def hidden(self) -> Floats:
        """The orthonormal directions (r, count) of all `sole_clusters`."""
        return np.hstack([np.empty((self.basis.shape[1], 0)), *self.sole_clusters.values()])

    @property
    def single_cluster_terms(self) -> tuple[int, ...]:
        """The coefficients that rest on one cluster, whose residuals therefore hide that cluster's error."""
        return terms_along(self.back, self.hidden)

    @cached_property
    def shared_leverage(self) -> Floats:
        """The `leverage` less what a cluster alone informs, so that absorbing its dummies changes nothing."""
        leverage = self.leverage.copy()
        for cluster, directions in self.sole_clusters.items():
            leverage[cluster] -= directions.shape[1]
        return leverage

    def unbiased_levers(self) -> Floats:
        """Return `weighted`, with each cluster's rows times the inverse root of its residuals' covariance.

        Only the span of a cluster's `columns` changes, so the time is linear in the rows. A direction in
        which the residuals cannot vary is dropped.
        """
        levers, r = self.weighted.copy(), self.basis.shape[1]
        for rows in by_size(self.starts):
            span, parts = np.linalg.qr(gather(self.columns, rows))
            moved = span @ (_gain(parts @ self.middle @ parts.mT, 0.5) @ parts[..., -r:])
            levers[rows[rows >= 0]] += moved[rows >= 0]
        return levers

    def jackknife_levers(self, clusters: Integers | None = None) -> Floats:
        """Return the levers that turn a cluster's residuals into the coefficients' change without it.

        They are W X_j inv(I - X_j' W X_j), less what the cluster alone informs. With `clusters`, the others
        keep the rows of `weighted`.
        """
        levers = self.weighted.copy()
        if len(self.starts) - 1 == len(levers):  # each row is a cluster, and is divided by 1 - its leverage
            chosen = slice(None) if clusters is None else clusters
            levers[chosen] *= 1 + _gain(self.leverage[chosen, None, None], 1.0)[:, 0]
            return levers
        for rows in by_size(self.starts, clusters):
            span, parts = np.linalg.qr(gather(self.basis, rows).mT)  # as in `sole_clusters`
            own = gather(self.weighted, rows) @ span
            moved = own @ _gain(parts @ own, 1.0) @ span.mT
            levers[rows[rows >= 0]] += moved[rows >= 0]
        return levers

    def moments(self, levers: Floats, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return the relative mean and the degrees of freedom of each contrast's variance estimate.

        That estimate is the sum over the clusters of (levers' residuals) squared. Those terms have the
        covariance P, so the mean is tr P and the degrees of freedom are (tr P)^2 / tr PP.
        """
        means, df = np.full((2, len(contrasts)), np.nan)
        for i, contrast in enumerate(contrasts @ self.back):
            if not np.abs(contrast).sum() > 0:
                continue
            # P = diag(each cluster's lever' lever) - reach C reach'
            lever = levers @ contrast
            reach = run_sums(self.columns * lever[:, None], self.starts)
            shared = np.einsum("ja,ja->j", reach @ self.middle, reach)
            diagonal, coupling = run_sums(lever**2, self.starts) - shared, self.middle @ (reach.T @ reach)
            squares = diagonal @ diagonal - shared @ shared + (coupling * coupling.T).sum()
            means[i] = diagonal.sum() / ((self.weighted @ contrast) ** 2).sum()
            if means[i] > 1e-10:
                df[i] = diagonal.sum() ** 2 / squares
        return means, df


def terms_along(back: Floats, directions: Floats) -> tuple[int, ...]:
    """List the coefficients that move with some `directions` (r, count), which `back` (p, r) maps to them."""
    moved = ((back @ directions) ** 2).sum(axis=1)
    return tuple(np.flatnonzero(moved > 1e-10 * (back**2).sum(axis=1)).tolist())


def _gain(explained: Floats, power: float) -> Floats:
    """Return ``(I - explained)^-power - I`` of symmetric matrices, with a pseudo-inverse where need be."""

    def gain(shares: Floats) -> Floats:
        return np.where(shares < _WHOLE, (1 - np.minimum(shares, _WHOLE)) ** -power, 0.0) - 1

    return matrix_function(explained, gain)
