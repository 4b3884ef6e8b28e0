"""From a system's `Matrices` to its `Moments`, and the chain rule back.

At each level l, the constructs are ``B_l`` times themselves, plus ``Gamma' w_l`` of that level's further
terms, plus a source with the covariance Psi_l. So with ``A_l = inv(I - B_l)`` and the loadings Lambda, a
source *reaches* the responses through ``M_l = Lambda A_l``, and the level has the covariance

    M_l Psi_l M_l' + Theta_l,

where Theta holds the items' residual variances. Groups of a limited size are as in the `implied.py` of one
equation, with M_l in the place of K(b_l): a group's source has the covariance ``Psi_2 + Psi_1 / N``, and the
mean of a cluster's groups reaches the responses through ``M_3 - M_2``.

A response that is measured on clusters has no variance between their groups, which `general.py` needs. It is
therefore observed in one group, where it gets a variance of 1, and the cluster's effects take that back.

Arrays are laid out as in `general.py`, with an axis for the levels before the points.
"""

from collections.abc import Callable

import numpy as np

from nestwise.estimators.latent.general import Moments
from nestwise.estimators.latent.implied import GroupDesign
from nestwise.estimators.latent.system.groups import Matrices
from nestwise.estimators.latent.system.structure import Structure
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.pointwise import identity, matmul, matvec, outer, transpose


def direct_paths(structure: Structure, slopes: Floats) -> Floats:
    """Return B (outcomes, predictors, levels, ...) as a view of `Matrices.slopes`."""
    q = structure.q
    by_part = slopes[structure.p :].reshape(q, 3, q, *slopes.shape[2:])[:, : structure.depth]
    return np.moveaxis(by_part, 2, 0)


def total_paths(structure: Structure, direct: Floats) -> Floats:
    """Return A, which in a recursive system is the finite sum ``I + B + B^2 + ...``."""
    unit = np.eye(structure.q).reshape(structure.q, structure.q, *[1] * (direct.ndim - 2))
    total = unit + direct
    for _ in range(structure.steps.max() - 1):
        total = unit + matmul(direct, total)
    return total


def of_clusters(structure: Structure) -> Integers:
    """Return the normal responses that are measured on the clusters of three levels."""
    levels = np.array(structure.levels)[list(structure.owners)]
    return np.flatnonzero(levels[: structure.d - (structure.family is not None)] == 2)


class Implied:
    """The `moments` that some `matrices` imply.

    Attributes
    ----------
    total, reach : (q, q, levels, ...) and (d, q, levels, ...)
        A and M.
    known : dict
        The mean (q, points, groups) of each level's sources, unless it is zero.
    """

    def __init__(self, structure: Structure, design: GroupDesign, matrices: Matrices) -> None:
        self._structure, self._design, self._matrices, shares = structure, design, matrices, design.shares
        self.total = total_paths(structure, direct_paths(structure, matrices.slopes))
        self.reach = matmul(matrices.loadings, self.total)
        self._reach = reach = [self.reach[:, :, level] for level in range(structure.depth)]
        self._covs = covs = [matrices.covs[:, :, level] for level in range(structure.depth)]

        further = matrices.slopes[: structure.p]
        self.known = {k: matvec(transpose(further), part) for k, part in design.further_parts.items()}
        if matrices.shift is not None:
            self.known[structure.top] = self.known.get(structure.top, 0.0) + matrices.shift
        mean = matrices.means
        for level, known in self.known.items():
            mean = mean + matvec(reach[level], known)
        coef = matmul(further[design.inside], transpose(reach[0]))

        self._group_cov = covs[1] + covs[0] * shares.member if shares.limits_groups else covs[1]
        self._spread = matmul(reach[0], covs[0]), matmul(reach[1], self._group_cov)
        within, between = (matmul(self._spread[level], transpose(reach[level])) for level in (0, 1))
        if shares.limits_groups:
            between = between - within * shares.member
        if len(items := structure.items):
            within[items, items] += matrices.unique[items, 0]
            between[items, items] += matrices.unique[items, 1]

        loadings, top = self._cluster_effects()
        if len(high := of_clusters(structure)):  # a group's weight divides its covariance
            between = np.broadcast_to(between, (*between.shape[:-1], len(shares.group))).copy()
            between[high, high] += design.cells.group_weights
        self.moments = Moments(coef, mean, within, between, loadings, top)

    def back(self, by: Moments, collect: Callable[[Floats], Floats], summed: bool = False) -> Matrices:
        """Turn derivatives by the moments into those by `Matrices`, as `GroupParameters.back` takes them.

        `collect` sums over each cluster's groups. If they are `summed`, all derivatives but that by the mean
        have been summed over all groups, and `collect` does the same.
        """
        structure, design, shares = self._structure, self._design, self._design.shares
        p, q, reach, matrices = structure.p, structure.q, self._reach, self._matrices
        merge = collect if summed else np.asarray
        by_reach = np.zeros((*self.reach.shape[:3], *by.within.shape[2:]))
        by_slopes = np.zeros((*matrices.slopes.shape[:2], *by.within.shape[2:]))

        # The mean is that of the responses, plus M_l times the known part of each level's sources.
        by_shift = None
        for level, known in self.known.items():
            by_known = matvec(transpose(reach[level]), by.mean)
            by_reach[:, :, level] += merge(outer(by.mean, known))
            if level in design.further_parts:
                by_slopes[:p] += merge(outer(design.further_parts[level], by_known))
            if level == structure.top and matrices.shift is not None:
                by_shift = by_known
        if len(design.inside):
            by_slopes[design.inside] += matmul(by.coef, reach[0])
            by_reach[:, :, 0] += matmul(transpose(by.coef), matrices.slopes[design.inside])

        # M S M' with the derivative D gives 2 D M S by M, and M' D M by S.
        by_rows = by.within - by.between * shares.member if shares.limits_groups else by.within
        by_covs = []
        for level, by_cov in enumerate([by_rows, by.between]):
            by_reach[:, :, level] += 2 * matmul(by_cov, self._spread[level])
            by_covs.append(matmul(transpose(reach[level]), matmul(by_cov, reach[level])))
        by_unique = [collect(np.einsum("aa...->a...", by_cov)) for by_cov in (by.within, by.between)]

        moved, link = self._limited
        if structure.depth == 3:
            by_reach[:, :, 2] += by.loadings[:, :q]
        if shares.limits_clusters:  # the loadings M_3 - M_2, and a M_2 cov(G)
            by_link = shares.group * by.loadings[:, link]
            by_reach[:, :, 2] += by.loadings[:, moved]
            by_reach[:, :, 1] += matmul(by_link, self._group_cov) - by.loadings[:, moved]
            by_covs[1] += matmul(transpose(reach[1]), by_link)
        if shares.limits_groups:
            by_covs[0] += by_covs[1] * shares.member
        by_covs = [collect(by_cov) for by_cov in by_covs]
        if structure.depth == 3:
            by_covs.append(by.top[:q, :q])
            by_unique.append(np.zeros(by_unique[0].shape))
            by_unique[2][self._apart] = np.einsum("aa...->a...", by.top)[q : moved.start]
        if shares.limits_clusters:
            for level in (0, 1):
                by_covs[level] = by_covs[level] + shares.whole[level] * by.top[moved, moved]

        # M = Lambda A changes by dLambda A + M dB A.
        by_loadings = matmul(by_reach, transpose(self.total))
        direct_paths(structure, by_slopes)[...] = matmul(transpose(self.reach), by_loadings)
        by_covs_and_loadings = np.stack(by_covs, axis=2), collect(by_loadings)
        return Matrices(by_slopes, by_shift, *by_covs_and_loadings, np.stack(by_unique, 1), collect(by.mean))

    def expected_sources(self, by_mean: Floats) -> list[Floats]:
        """Return the mean (q, points, groups) given the data of each level's sources, from level 2 up.

        A normal variable's mean given the data is its covariance with the groups' effects times `by_mean`.
        What is `known` of the sources is left out.
        """
        cells, shares, reach = self._design.cells, self._design.shares, self._reach
        group = matvec(transpose(self._spread[1]), by_mean) / cells.group_weights
        if self._structure.depth == 2:
            return [group]
        cluster = matvec(self._covs[2], cells.by_cluster(matvec(transpose(reach[2]), by_mean)))
        if not shares.limits_clusters:
            return [group, cells.for_groups(cluster)]
        by_moved = cells.by_cluster(matvec(transpose(reach[2] - reach[1]), by_mean))
        moved = cells.by_cluster(shares.group * cells.group_weights * group)
        moved += matvec(self._moved_cov(), by_moved)
        group += shares.group * matvec(self._group_cov, cells.for_groups(by_moved))
        return [group - cells.for_groups(moved), cells.for_groups(cluster + moved)]

    @property
    def _apart(self) -> Integers:
        """The responses that have a cluster effect of their own."""
        return np.union1d(self._structure.items, of_clusters(self._structure))

    @property
    def _limited(self) -> tuple[slice, slice]:
        """Where the two effects of a cluster with a limited number of groups stand."""
        q = self._structure.q
        first = q + len(self._apart) if self._structure.depth == 3 else 0
        return slice(first, first + q), slice(first + q, first + 2 * q)

    def _cluster_effects(self) -> tuple[Floats, Floats]:
        """Return the loadings and the covariance of the cluster's sources, and of its other effects."""
        structure, shares, reach = self._structure, self._design.shares, self._reach
        d, q, points = structure.d, structure.q, self.reach.shape[3]
        if structure.depth == 2:
            return np.empty((d, 0, points, 1)), np.empty((0, 0, points, 1))
        apart, (moved, link) = self._apart, self._limited
        if shares.limits_clusters:
            loadings = np.zeros((d, link.stop, points, len(shares.group)))
            top = np.zeros((link.stop, link.stop, points, shares.whole.shape[1]))
            loadings[:, moved] = reach[2] - reach[1]
            loadings[:, link] = shares.group * self._spread[1]
            top[moved, moved] = self._moved_cov()
            top[moved, link] = top[link, moved] = identity(q)
        else:
            loadings = np.zeros((d, moved.start, *reach[2].shape[2:]))
            top = np.zeros((moved.start, moved.start, points, 1))
        own = np.arange(q, moved.start)
        loadings[:, :q], loadings[apart, own] = reach[2], 1.0
        top[:q, :q] = self._covs[2]
        top[own, own] = (
            self._matrices.unique[apart, 2] - np.isin(apart, of_clusters(structure))[:, None, None]
        )
        return loadings, top

    def _moved_cov(self) -> Floats:
        """Return the covariance (q, q, points, clusters) of the mean of a cluster's groups."""
        whole = self._design.shares.whole
        return whole[0] * self._covs[0] + whole[1] * self._covs[1]
