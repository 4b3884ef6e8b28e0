"""The deviance of a linear model, with the coefficients and the residual variance profiled out.

The symbols are those of `reference`. The root is relative to the residual standard deviation, so here V is
I + Z G Z', and G is the root's square. With r the generalised least-squares residual, M = X' inv(V) X, and n
the rows (under REML, less the coefficients), the residual variance is s2 = r' inv(V) r / n, and

    deviance = log det H + n (1 + log(2 pi s2))   (+ log det M under REML).                  (1)
"""

from functools import cached_property

import numpy as np
from scipy import linalg

from nestwise.estimators.crossed.cholesky import Precision
from nestwise.estimators.crossed.covariance import Roots
from nestwise.estimators.crossed.layout import Layout, sum_by
from nestwise.numerics.arrays import Floats, Integers
from nestwise.progress import evaluated

_FEW_ROWS = 500  # which cost less than it would to condense them


class GaussianSurface:
    """The profiled deviance for the random columns `z` (q, rows) and `table` (p + 1, rows): x, then y.

    `within` (p + 1, p + 1) holds the products of further rows of the table that no effect reaches,
    and `nobs` counts all rows.
    """

    def __init__(
        self, layout: Layout, roots: Roots, z: Floats, table: Floats, within: Floats, nobs: float, reml: bool
    ) -> None:
        self.layout, self.roots, self.z, self.table = layout, roots, z, table
        self.within, self.nobs, self.reml = within, nobs, reml
        self.dof = nobs - (len(table) - 1) if reml else nobs

    @cached_property
    def sums(self) -> Floats:
        """Z' [X y], as (p + 1, effects)."""
        return self.layout.collect(self.z, self.table)

    def at(self, position: Floats, near: object = None) -> "GaussianPoint":
        """Evaluate the deviance at the root with the entries `position`."""
        evaluated()
        return GaussianPoint(self, position)

    def condensed(self) -> "GaussianSurface":
        """Return the same surface on r rows or fewer for each combination of groups, if that halves them.

        r is the rank of `z`, in which the intercepts of all groupings count once.
        """
        layout, n = self.layout, self.z.shape[1]
        if n < _FEW_ROWS:
            return self
        sizes, span = np.linalg.eigh(self.z @ self.z.T)
        spanned = sizes > 1e-11 * sizes[-1]
        exact = np.abs(span[:, ~spanned].T @ self.z).max(initial=0.0) < 1e-11  # which squares cannot show
        span = span[:, spanned | ~exact]
        most, links = n / 2 / span.shape[1], len(layout.stages[0].group) / max(len(layout.others), 1)
        if max(layout.counts.max(), links) > most:
            return self
        # In each cell, rotate the rows so that z reaches only the first few. Those are kept.
        cell, member = layout.cells()
        if len(member) > most:
            return self
        z = span.T @ self.z
        squares = np.array([sum_by(cell, column * z, len(member)) for column in z])
        values, vectors = np.linalg.eigh(squares.T)
        kept = values > 1e-13 * values[:, -1:]
        kept[:, -1] = True  # so that no group loses its last row
        lengths = np.sqrt(np.where(kept, values, 0.0).clip(0))
        whitener = vectors / np.where(lengths > 0, lengths, np.inf)[:, None]
        sums = np.array([sum_by(cell, column * self.table, len(member)) for column in z])
        table = np.einsum("cae,apc->pce", whitener, sums)
        rest = self.table.copy()  # what no effect reaches: only its products are kept
        for column, slopes in zip(z, np.einsum("cae,pce->apc", whitener, table), strict=True):
            rest -= column * slopes.take(cell, axis=1)
        fewer = layout.take(member[kept.nonzero()[0]])
        z = span @ (vectors * lengths[:, None]).swapaxes(0, 1)[:, kept]
        table, within = np.ascontiguousarray(table[:, kept]), self.within + rest @ rest.T
        return GaussianSurface(fewer, self.roots, z, table, within, self.nobs, self.reml)


class GaussianPoint:
    """The deviance at one root, and what follows from it.

    Attributes
    ----------
    beta, variance : (p,) and float
        The profiled coefficients and residual variance.
    unscaled : (p, p)
        inv(X' inv(V) X), where V is the rows' covariance over the residual variance.
    """

    def __init__(self, surface: GaussianSurface, position: Floats) -> None:
        self.surface, self.position, self.root = surface, position, surface.roots.matrix(position)
        layout = surface.layout
        self.precision = Precision(layout, self.root @ surface.z)
        self._modes = self.precision.solve(layout.mix(self.root, surface.sums))
        self._whitened = surface.table - layout.spread(self.precision.u, self._modes)  # inv(V) [X y]
        squares = self._whitened @ self._whitened.T + self._modes @ self._modes.T + surface.within
        triangle = np.linalg.cholesky(squares)
        inverse = linalg.lapack.dtrtri(triangle, lower=1)[0]
        # `_contrast` turns [X y] into r, and `_directions` into a basis of X, orthonormal in inv(V).
        self._contrast, self._directions = inverse[-1] * triangle[-1, -1], inverse[:-1]
        self.beta, self.variance = -self._contrast[:-1], triangle[-1, -1] ** 2 / surface.dof
        self.unscaled = inverse[:-1, :-1].T @ inverse[:-1, :-1]
        self.deviance = self.precision.logdet + surface.dof * (1 + np.log(2 * np.pi * self.variance))
        if surface.reml:
            self.deviance += 2 * np.log(np.diag(triangle)[:-1]).sum()

    @property
    def modes(self) -> Floats:
        """The conditional means (effects,) of the spherical effects u."""
        return self._contrast @ self._modes

    @property
    def residuals(self) -> Floats:
        """The outcome (rows,) less its fixed and random parts."""
        return self._contrast @ self._whitened

    @cached_property
    def _z_solved(self) -> Floats:
        """Z' inv(V) [X y], as (p + 1, effects)."""
        return self.surface.layout.collect(self.surface.z, self._whitened)

    @cached_property
    def _expected(self) -> Floats:
        """Half the derivative (q, q) of the determinants in equation (1), by all entries of the root.

        With U = Z root, d log det H = 2 tr(inv(H) U' dU), and
        d log det M = -tr(inv(M) X' inv(V) dV inv(V) X).
        """
        surface, levels = self.surface, self.surface.layout.levels
        expected = np.where(levels[:, None] == levels, surface.z @ self.precision.inverse_times_rows().T, 0.0)
        if surface.reml:
            expected -= surface.layout.products(
                self._directions @ self._z_solved, self._directions @ self._modes
            )
        return expected

    @cached_property
    def _observed(self) -> Floats:
        """Minus half that of n log s2, which is -r' inv(V) dV inv(V) r / s2: beta is at its optimum."""
        return self.surface.layout.products(self._contrast @ self._z_solved, self.modes) / self.variance

    @property
    def _by_root(self) -> Floats:
        """The derivative (q, q) of the deviance by all entries of the root."""
        return 2 * (self._expected - self._observed)

    @cached_property
    def gradient(self) -> Floats:
        """The derivative of the deviance by the root's free entries."""
        return self.surface.roots.chain(self._by_root)

    @property
    def observed_over_expected(self) -> Floats:
        """For each column, its squared predicted effects over their expectation."""
        return np.diag(self.root @ self._observed) / np.maximum(np.diag(self.root @ self._expected), 1e-300)

    def curvature(self) -> Floats:
        """Return the average of the observed and the expected Hessian.

        Its entries are a' P b / s2, where each entry of the root has the variate dV inv(V) r, and P is inv(V)
        less its projection on X and on r (Gilmour, Thompson and Cullis 1995).
        """
        surface, layout, z_residuals = self.surface, self.surface.layout, self._contrast @ self._z_solved
        shifts = np.array([layout.mix(change, z_residuals) for change in surface.roots.changes(self.root)])
        variates, modes = self.precision.absorb(layout.spread(surface.z, shifts))
        on_x, on_residual = shifts @ (self._directions @ self._z_solved).T, shifts @ z_residuals
        squares = variates @ variates.T + modes @ modes.T - on_x @ on_x.T
        squares -= np.outer(on_residual, on_residual) / (self.variance * surface.dof)
        return squares / self.variance + surface.roots.hessian_of_squaring(self._by_root, self.root)

    def slopes(self) -> tuple[Floats, Floats, Floats]:
        """Return the slopes by the root of `beta` (k, p), `unscaled` (k, p, p) and log `variance` (k,).

        With A = inv(M) X' inv(V) Z and a = Z' inv(V) r, they are -A dG a, A dG A' and -a' dG a / (n s2).
        """
        surface, z_residuals = self.surface, self._contrast @ self._z_solved
        sides = np.vstack([self.unscaled @ self._z_solved[:-1], z_residuals])
        forms = np.array([surface.layout.mix(c, sides) @ sides.T for c in surface.roots.changes(self.root)])
        return -forms[:, -1, :-1], forms[:, :-1, :-1], -forms[:, -1, -1] / (self.variance * surface.dof)

    def scores(self, clusters: Integers, counts: Floats) -> Floats:
        """Return the derivatives (p + k + 1, clusters) of each cluster's log-likelihood.

        They are by the coefficients, the root and the log of the residual variance. `clusters` (rows,)
        gives each row's cluster, and `counts` each cluster's observations. No row may be in `within`.
        """
        surface, layout = self.surface, self.surface.layout
        # Under REML, each direction of X enters the derivatives of the variances as r / sqrt(s2) does.
        explained = self._contrast[None] / np.sqrt(self.variance)
        if surface.reml:
            explained = np.vstack([explained, self._directions])
        whitened, modes = explained @ self._whitened, explained @ self._modes
        # X' inv(V) r / s2
        by_beta = surface.table[:-1] * self.residuals / self.variance
        # `_observed` less `_expected`, before the sum over the rows
        observed = np.array([(whitened * modes.take(place, axis=1)).sum(axis=0) for place in layout.place])
        by_root = surface.roots.chain_rows(surface.z, observed - self.precision.inverse_times_rows())
        # (r' inv(V) r / s2 - observations) / 2
        by_variance = (whitened * (explained @ surface.table)).sum(axis=0) / 2
        scores = sum_by(clusters, np.vstack([by_beta, by_root, by_variance]), len(counts))
        scores[-1] -= counts / 2
        return scores
