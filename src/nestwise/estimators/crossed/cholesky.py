"""The blocked Cholesky factor of the effects' precision, H = U'WU + I.

Each stage of the chain removes its groups' effects, all groups at once. A group keeps a small *front*:
the entries of H among its own effects and those of the groups above it. What the chain leaves of the
dense block goes to LAPACK. The entries of inv(H) that any row touches come from the same steps run
backwards (Takahashi's equations), so the whole inverse is never formed.

With H = L L', log det H is a sum over the groups of the log determinant of each one's block of L, twice.
Sampling weights multiply each of those terms by its group's power. With the powers in a diagonal P, the
derivative of that sum by H is inv(L') P inv(L), which then takes the place of inv(H) in all but `solve`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from nestwise.estimators.crossed.layout import ChainedLevel, Layout, sum_by
from nestwise.estimators.crossed.links import product_at_entries, subtract_square
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.pointwise import inverse_cholesky
from nestwise.numerics.uncompiled import compiled_only

_CHUNK = 2**18  # entries of a dense product that are held at once


@dataclass(frozen=True)
class _Eliminated:
    """A stage's columns of the factor, for groups with q effects of their own and a above them.

    Attributes
    ----------
    whitener : (q, q, groups)
        The inverse of each group's triangle.
    above : (q, a, groups)
        The factor's entries for the effects above.
    links, matrix : (q, links) and (q * groups, m)
        Its entries for the dense block, in two forms.
    """

    stage: ChainedLevel
    whitener: Floats
    above: Floats
    links: Floats
    matrix: Floats | sparse.csr_array


class Precision:
    """H in factored form, for U with the entries `u` (q, rows) and the diagonal `weights` (rows,) of W.

    Raises `numpy.linalg.LinAlgError` if rounding leaves H indefinite.

    Attributes
    ----------
    logdet : float
        The logarithm of H's determinant.
    """

    def __init__(self, layout: Layout, u: Floats, weights: Floats | None = None) -> None:
        self.layout, self.u, self.weights, self.logdet = layout, u, weights, 0.0
        front, links, dense = _assemble(layout, u, u if weights is None else u * weights)
        self._steps: list[_Eliminated] = []
        for stage in layout.stages:
            if self._steps:
                below = self._steps[-1].stage
                front = sum_by(below.parent, front, stage.count)
                links = sum_by(below.parent_link, links, len(stage.group))
            # Factorise each group's own block, and whiten its entries for the later effects.
            q = stage.width
            whitener, log_determinants = inverse_cholesky(front[:q, :q] + np.eye(q)[..., None])
            if stage.powers is not None:
                log_determinants = log_determinants * stage.powers
            self.logdet += log_determinants.sum()
            if not np.isfinite(self.logdet):
                raise np.linalg.LinAlgError("A group's precision is not positive definite.")
            above = np.einsum("ijg,jag->iag", whitener, front[:q, q:])
            own = np.einsum("ijl,jl->il", whitener.take(stage.group, axis=-1), links[:q])
            matrix = stage.matrix(own)
            # Subtract the products of those entries from what is left of H.
            front = front[q:, q:]
            for line, entries in zip(front, above.swapaxes(0, 1), strict=True):
                line -= np.einsum("ig,ibg->bg", entries, above)
            links = links[q:] - np.einsum("ial,il->al", above.take(stage.group, axis=-1), own)
            _subtract_square(matrix, dense)
            self._steps.append(_Eliminated(stage, whitener, above, own, matrix))
        self._triangle: Floats
        self._triangle, failed = lapack.dpotrf(dense.T, lower=1, overwrite_a=1) if len(dense) else (dense, 0)
        if failed:
            raise np.linalg.LinAlgError("The effects' precision is not positive definite.")
        self.logdet += 2 * np.log(np.diag(self._triangle)).sum()

    def solve(self, right: Floats) -> Floats:
        """Return inv(H) times `right` (..., effects)."""
        if right.ndim > 1 and right.size > _CHUNK:  # one at a time, to stay in the cache
            return np.array([self.solve(line) for line in right])
        layout, out = self.layout, np.array(right, ndmin=2)
        r, dense, whitened = len(out), out[:, layout.dense], []
        carried: Floats = np.zeros((r, len(layout.chained), 1))
        for step in self._steps:  # solve with L, up the chain
            stage = step.stage
            own = out[:, stage.effects].reshape(r, stage.width, -1) - carried[:, : stage.width]
            whitened.append(white := np.einsum("ijg,rjg->rig", step.whitener, own))
            dense -= white.reshape(r, -1) @ step.matrix
            pushed = np.einsum("iag,rig->rag", step.above, white)
            pushed += carried[:, stage.width :]
            carried = sum_by(stage.parent, pushed, stage.parent.max() + 1)
        if dense.size:
            out[:, layout.dense] = dense = lapack.dpotrs(self._triangle, dense.T, lower=1)[0].T
        for step, white in zip(self._steps[::-1], whitened[::-1], strict=True):  # and with L', down again
            carried = carried.take(step.stage.parent, axis=-1)
            white -= np.einsum("iag,rag->rig", step.above, carried)
            if dense.size:
                white -= (step.matrix @ dense.T).T.reshape(white.shape)
            own = np.einsum("jig,rjg->rig", step.whitener, white)
            out[:, step.stage.effects] = own.reshape(r, -1)
            if step is not self._steps[0]:
                carried = np.concatenate([own, carried], axis=1)
        return out.reshape(right.shape)

    def absorb(self, columns: Floats) -> tuple[Floats, Floats]:
        """Regress `columns` (c, rows) on U, with the penalty. Return the weighted residuals and the slopes.

        Side by side, these have the products that the columns have in inv(inv(W) + U U').
        """
        weights = 1.0 if self.weights is None else self.weights
        modes = self.solve(self.layout.collect(self.u, columns * weights))
        residuals = columns - self.layout.spread(self.u, modes)
        residuals *= np.sqrt(weights)
        return residuals, modes

    def inverse_times_rows(self) -> Floats:
        """Return (q, rows): for each row of U, inv(H) times that row, at the row's own effects."""
        layout, u, (front, links, dense) = self.layout, self.u, self._selected_inverse()
        out = np.zeros_like(u)
        for i, a in enumerate(layout.chained):
            for j, b in enumerate(layout.chained):
                out[a] += front[i, j].take(layout.first) * u[b]
            for link, b in zip(layout.link, layout.others, strict=True):
                entries = links[i].take(link)
                out[a] += entries * u[b]
                out[b] += entries * u[a]
        for place, a in zip(layout.dense_place, layout.others, strict=True):
            for other, b in zip(layout.dense_place, layout.others, strict=True):
                out[a] += dense.take(place * len(dense) + other) * u[b]
        return out

    def variances(self, loadings: Floats) -> Floats:
        """Return the variances (effects,) of `loadings` (q, q) times effects whose covariance is inv(H)."""
        layout, (front, _, dense) = self.layout, self._selected_inverse()
        out, chained = np.zeros(layout.size), loadings[np.ix_(layout.chained, layout.chained)]
        by_group = np.einsum("ai,ijg,aj->ag", chained, front, chained)
        out[layout.place[layout.chained]] = by_group.take(layout.first, axis=-1)
        for a in layout.others:
            own = [b for b in layout.others if loadings[a, b]]
            at = {b: np.searchsorted(layout.dense, np.arange(layout.size)[layout.parts[b]]) for b in own}
            out[layout.parts[a]] = sum(
                loadings[a, b] * loadings[a, c] * dense[at[b], at[c]] for b in own for c in own
            )
        return out

    def _selected_inverse(self) -> tuple[Floats, Floats, Floats]:
        """Return inv(H) at the first stage's fronts (w, w, groups) and links (w, links), and in the rest.

        For one group, let T be its `whitener`, B its entries of the factor for all later effects (`above`
        and `links`), and S the part of inv(H) among those effects, which is known by then. Its own rows
        of inv(H) are -T' B S beside the later effects, and T' (power I + B S B') T beside its own.
        """
        dense = self._triangle
        if len(dense):
            lower = lapack.dpotri(dense, lower=1)[0]
            dense = np.add(lower, lower.T, order="C")
            np.fill_diagonal(dense, np.diag(lower))
        front, links = np.empty((0, 0, 1)), np.empty((0, len(dense)))
        for step in self._steps[::-1]:
            stage, group = step.stage, step.stage.group
            front, links = front.take(stage.parent, axis=-1), links.take(stage.parent_link, axis=-1)
            # B S, in two parts: at the dense block's effects, and at those of the groups above
            to_dense = _product_at_links(step, dense)
            to_dense += np.einsum("ial,al->il", step.above.take(group, axis=-1), links)
            to_above = np.einsum("ibg,bag->iag", step.above, front)
            to_above += sum_by(group, step.links[:, None] * links, stage.count)
            # power I + B S B'
            powers = 1.0 if stage.powers is None else stage.powers
            own = np.einsum("iag,jag->ijg", to_above, step.above) + np.eye(stage.width)[..., None] * powers
            own += sum_by(group, to_dense[:, None] * step.links, stage.count)
            # Multiply by T.
            own = np.einsum("ikg,kjg->ijg", np.einsum("lig,lkg->ikg", step.whitener, own), step.whitener)
            to_above = -np.einsum("jig,jag->iag", step.whitener, to_above)
            to_dense = -np.einsum("jil,jl->il", step.whitener.take(group, axis=-1), to_dense)
            # Together with S, that is the S of the stage below.
            q, size, upper = stage.width, stage.width + len(front), front
            front = np.empty((size, size, stage.count))
            front[:q, :q], front[q:, q:] = own, upper
            front[:q, q:], front[q:, :q] = to_above, to_above.swapaxes(0, 1)
            links = np.vstack([to_dense, links])
        return front, links, dense


def _assemble(layout: Layout, u: Floats, weighted: Floats) -> tuple[Floats, Floats, Floats]:
    """Return U'WU at the first stage's fronts and links, and the upper triangle of H's dense block."""
    stage, w, m = layout.stages[0], len(layout.chained), len(layout.dense)
    front, links, dense = np.empty((w, w, stage.count)), np.zeros((w, len(stage.group))), np.eye(m)
    for i, a in enumerate(layout.chained):
        for j, b in enumerate(layout.chained[: i + 1]):
            front[i, j] = front[j, i] = np.bincount(layout.first, weighted[a] * u[b], stage.count)
        for link, b in zip(layout.link, layout.others, strict=True):
            links[i] += np.bincount(link, weighted[a] * u[b], len(stage.group))
    for i, (place, a) in enumerate(zip(layout.dense_place, layout.others, strict=True)):
        for other, b in zip(layout.dense_place[i:], layout.others[i:], strict=True):
            np.add.at(dense.reshape(-1), place * m + other, weighted[a] * u[b])
    return front, links, dense


def _subtract_square(matrix: Floats | sparse.csr_array, dense: Floats) -> None:
    """Take a stage's `matrix`, squared, off at least the upper triangle of `dense` (m, m)."""
    if rows := _for_kernels(matrix):
        with compiled_only():
            subtract_square(*rows, dense)
    else:
        square = matrix.T @ matrix
        dense -= square if isinstance(square, np.ndarray) else square.toarray()


def _product_at_links(step: _Eliminated, dense: Floats) -> Floats:
    """Return the stage's matrix times `dense` (m, m), at the links only: (q, links)."""
    stage = step.stage
    if rows := _for_kernels(step.matrix):
        with compiled_only():
            return product_at_entries(*rows, dense).reshape(step.links.shape)
    product = (step.matrix @ dense).reshape(stage.width, stage.count, len(dense))
    return product[:, stage.group, stage.column]


def _for_kernels(matrix: Floats | sparse.csr_array) -> tuple[Integers, Integers, Floats] | None:
    """Return a sparse matrix as `links` takes it, if it is so large that a second of compiling pays."""
    if isinstance(matrix, np.ndarray) or matrix.shape[0] * matrix.shape[1] <= _CHUNK:
        return None
    return plain(matrix.indptr, np.int64), plain(matrix.indices, np.int64), plain(matrix.data)
