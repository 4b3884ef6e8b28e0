"""The covariance of a row's q random effects, as the square of a symmetric root (see `numerics.roots`)."""

import numpy as np

from nestwise.estimators.crossed.layout import Layout
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.roots import free_pairs

_FLOOR = 1e-6  # units: the search keeps the root invertible, which moves the deviance by 1e-12 a group
_SOME_ROWS = 20_000
_ZERO = 1e-3  # units: an eigenvalue below this is on the boundary


class Roots:
    """The k free entries of a root for effects that are correlated where their `blocks` (q,) agree.

    Attributes
    ----------
    pairs : (k, 2)
        Each entry's row and column.
    basis : (k, q, q)
        The derivative of the root by each entry.
    units : (q,)
        The standard error of a typical group's own estimate of each standardised effect.
    """

    def __init__(self, blocks: Integers, group_sizes: Floats) -> None:
        self.pairs, self.units = free_pairs(blocks), group_sizes**-0.5
        self.members = [np.flatnonzero(blocks == label) for label in np.unique(blocks)]
        self.basis = np.zeros((len(self.pairs), len(blocks), len(blocks)))
        each, (i, j) = np.arange(len(self.pairs)), self.pairs.T
        self.basis[each, i, j] = self.basis[each, j, i] = 1.0

    def __len__(self) -> int:
        return len(self.pairs)

    def matrix(self, entries: Floats) -> Floats:
        """Return the symmetric matrix (q, q) with these `entries` (k,)."""
        return np.einsum("k,kij->ij", entries, self.basis)

    def entries(self, matrix: Floats) -> Floats:
        """Return the free entries (..., k) of a symmetric `matrix` (..., q, q)."""
        return matrix[..., self.pairs[:, 0], self.pairs[:, 1]]

    def chain(self, derivative: Floats) -> Floats:
        """Turn a `derivative` (..., q, q) by all entries of a matrix into one (..., k) by the free ones."""
        return np.einsum("...ij,kij->...k", derivative, self.basis)

    def chain_rows(self, left: Floats, right: Floats) -> Floats:
        """Do the same, giving (k, rows), if a row's derivative is `left` times its `right` (q, rows)."""
        by_entry = np.empty((len(self.pairs), left.shape[1]))
        for entry, (i, j) in enumerate(self.pairs):
            by_entry[entry] = left[i] * right[j]
            if i != j:  # the entry stands on both sides of the diagonal
                by_entry[entry] += left[j] * right[i]
        return by_entry

    def changes(self, root: Floats) -> Floats:
        """Return the derivatives (k, q, q) of the covariance by the free entries of its `root` (q, q)."""
        return self.basis @ root + root @ self.basis

    def hessian_of_squaring(self, derivative: Floats, root: Floats) -> Floats:
        """Return the part (k, k) of the Hessian that comes from squaring, given the `derivative` (q, q).

        If D is the derivative by the covariance, that by the root is 2 D root. The covariance's second
        derivative by the entries a and b is E_a E_b + E_b E_a, so that part is 2 tr(D E_a E_b).
        """
        twice = derivative @ np.linalg.inv(root)
        return np.einsum("aij,bji->ab", (twice + twice.T) / 2 @ self.basis, self.basis)

    def _eigen(self, entries: Floats) -> tuple[Floats, Floats]:
        """Return the sizes (q,) of the root's eigenvalues, and its eigenvectors (q, q), block by block."""
        root = self.matrix(entries)
        values, vectors = np.diag(root).copy(), np.eye(len(root))
        for own in self.members:
            if len(own) > 1:
                values[own], vectors[np.ix_(own, own)] = np.linalg.eigh(root[np.ix_(own, own)])
        return np.abs(values), vectors

    def settle(self, entries: Floats, least: float = _FLOOR) -> Floats:
        """Return the positive root of the same covariance, with no eigenvalue below `least` units."""
        values, vectors = self._eigen(entries)
        return self.entries(vectors * np.maximum(values, least * self.units) @ vectors.T)

    def snap(self, entries: Floats) -> tuple[Floats, bool]:
        """Return the root (q, q) with its eigenvalues near zero set to zero, and whether there were any."""
        values, vectors = self._eigen(entries)
        zero = values < _ZERO * self.units
        return vectors * np.where(zero, 0.0, values) @ vectors.T, bool(zero.any())

    def axes(self, entries: Floats) -> Floats:
        """Return directions (k, k), in columns, along which a step of 1 changes the model a good deal."""
        values, vectors = self._eigen(entries)
        sizes, (i, j) = np.hypot(values, self.units), self.pairs.T
        turns = vectors.T[i, :, None] * vectors.T[j, None, :]
        return self.entries(turns + turns.mT).T * np.minimum(sizes[i], sizes[j]) / 2

    def whiten(self, z: Floats) -> tuple[Floats, Floats]:
        """Return columns (q, rows) that are orthonormal in each block, per row, and the map of their effects.

        That map (q, q) takes effects on the new columns to effects on the columns of `z` (rows, q).
        """
        scale = np.zeros((z.shape[1], z.shape[1]))
        for own in self.members:
            block = z[:, own]
            triangle = np.linalg.qr(block, mode="r") if len(own) > 1 else np.sqrt(block.T @ block)
            scale[np.ix_(own, own)] = np.linalg.inv(triangle) * np.sqrt(len(z))
        return scale.T @ z.T, scale


def identified(layout: Layout, roots: Roots, z: Floats, x: Floats, residual: bool, diagonal: bool) -> bool:
    """Tell whether different variances give different covariances of the rows, outside the span of `x`.

    The derivatives of that matrix are independent if their products with a few random vectors are.
    `z` is (q, rows), and `x` (p, rows) has orthonormal rows. With `residual` there is a variance of the
    rows too. Without `diagonal`, a row's own variance tells nothing, as with a binary outcome.
    """
    if z.shape[1] > 2 * _SOME_ROWS:  # what a part of the rows can tell apart, all can
        part = layout.take(np.arange(_SOME_ROWS)), roots, z[:, :_SOME_ROWS]
        if identified(*part, np.linalg.qr(x[:, :_SOME_ROWS].T)[0].T, residual, diagonal):
            return True
    probes = np.random.default_rng(0).normal(size=(max(map(len, roots.members)) + 1, z.shape[1]))
    probes -= probes @ x.T @ x
    sums, images, lengths = layout.collect(z, probes), [], []
    for change, (i, j) in zip(roots.basis, roots.pairs, strict=True):
        image = layout.spread(z, layout.mix(change, sums))  # Z dG Z' times the probes
        lengths.append(float(np.linalg.norm(image)))
        if not diagonal:
            image -= probes * z[i] * z[j] * (1 if i == j else 2)
        images.append(image - image @ x.T @ x)
    if residual:
        images.append(probes)
        lengths.append(float(np.linalg.norm(probes)))
    flat, scale = np.reshape(images, (len(images), -1)), np.maximum(lengths, 1e-9 * max(lengths) + 1e-100)
    return bool(np.linalg.eigvalsh(flat @ flat.T / np.outer(scale, scale))[0] > 1e-12)
