"""From the parameters of a latent contextual model to its `Moments`, and the chain rule back.

The predictors are ``x = P' W + V + U + R``, with the covariances S_3, S_2 and S_1. Each group has its own
coefficients gamma and slopes b_1, b_2 and b_3: moderators and random slopes have already been added to them.
With ``K(b) = [I, b]'``, and e marking the outcome, a level with the residual variance t has the covariance

    J(S, b, t) = K(b) S K(b)' + t e e'.

If a group has N members, its part is G = U + (their mean R), with the covariance ``S_2 + S_1 / N``, and two
members' deviations from it have the covariance ``-S_1 / N``. So

    within = J(S_1, b_1, t_1),    between = J(S_2 + S_1 / N, b_2, t_2) - J(S_1 / N, b_1, 0).

The cluster's effects are V and the outcome's residual v. If it has a limited number of groups, the mean M of
their G moves from level 2 to level 3, and so adds ``(b_3 - b_2)' M`` to the outcome. M is then a third
effect. A group with the share a of its cluster covaries with M by ``a K(b_2) cov(G)``. That is the loading of
a fourth effect, which has the covariance I with M and no variance.

Arrays are laid out as in `general.py`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nestwise.estimators.latent.cells import Cells
from nestwise.estimators.latent.general import Moments
from nestwise.estimators.latent.parameters import Parts
from nestwise.estimators.latent.shares import Shares
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.pointwise import identity, inner, matvec, outer, transpose


@dataclass(frozen=True, eq=False)
class GroupDesign:
    """What the moments depend on besides the parameters: the `p` further terms, and the sampled `shares`."""

    cells: Cells
    shares: Shares
    p: int

    @property
    def depth(self) -> int:
        """Two or three levels."""
        return self.shares.sample.depth

    @cached_property
    def inside(self) -> Integers:
        """The further terms that vary inside groups."""
        return np.flatnonzero(self.shares.sample.levels[: self.p] == 0)

    @cached_property
    def above(self) -> Floats:
        """The groups' values (p, 1, groups) of the other further terms, and zeros for those."""
        above = self.shares.sample.statistics.means.T[: self.p, None].copy()
        above[self.inside] = 0.0
        return above

    @cached_property
    def further_parts(self) -> dict[int, Floats]:
        """`Shares.further_parts` as (p, 1, groups), for each level at which they are not all zero."""
        parts = self.shares.further_parts(self.p)
        return {level: part[:, None] for level, part in enumerate(parts) if part.any()}


class Implied:
    """The `moments` that standard `parts` imply. Those have the further axes (points, 1).

    The coefficients may differ between groups, and then have the further axes (points, groups).
    """

    def __init__(self, design: GroupDesign, parts: Parts) -> None:
        self._design, self._parts, shares = design, parts, design.shares
        (p, m), covs, residual = parts.paths.shape[:2], parts.predictors, parts.residual
        self._slopes = slopes = [parts.coef[p + level :: 3] for level in range(3)]
        gamma, paths = parts.coef[:p], parts.paths

        # A further term predicts the part of x at its own level, and so the outcome through that slope.
        self._known = {k: matvec(transpose(paths), part) for k, part in design.further_parts.items()}
        outcome_mean = inner(gamma, design.above)
        for level, known in self._known.items():
            outcome_mean += inner(slopes[level], known)
        mean = np.concatenate([matvec(transpose(paths), design.above), outcome_mean[None]])
        coef = np.empty((len(design.inside), m + 1, *gamma.shape[1:]))
        coef[:, :m] = paths[design.inside]
        coef[:, m] = gamma[design.inside] + matvec(paths[design.inside], slopes[0])

        within = joint(covs[0], slopes[0], residual[0])
        self._group_cov: Floats = covs[1]
        between: Floats
        if shares.limits_groups:
            self._lent = covs[0] * shares.member
            self._group_cov = covs[1] + self._lent
            between = joint(self._group_cov, slopes[1], residual[1]) - joint(self._lent, slopes[0], 0.0)
        else:
            between = joint(covs[1], slopes[1], residual[1])
        self.moments = Moments(coef, mean, within, between, *self._cluster_effects())

    def back(self, by: Moments) -> Parts:
        """Turn derivatives by the moments into those by `Parts`: by group for `coef`, else by cluster."""
        design, shares, slopes, paths = self._design, self._design.shares, self._slopes, self._parts.paths
        (p, m), covs = paths.shape[:2], self._parts.predictors
        by_coef = np.zeros((p + 3 * m, *by.mean.shape[1:]))
        by_slopes = [by_coef[p + level :: 3] for level in range(3)]

        # The means are P' W for the predictors, and gamma' W + sum of b_l' P' W_l for the outcome.
        by_outcome_mean, by_outcome_coef = by.mean[m], by.coef[:, m]
        by_coef[:p] = design.above * by_outcome_mean
        by_paths = outer(design.above, by.mean[:m])
        for level, known in self._known.items():
            by_slopes[level] += known * by_outcome_mean
            by_paths += outer(design.further_parts[level], slopes[level] * by_outcome_mean)
        if len(design.inside):
            by_coef[design.inside] += by_outcome_coef
            by_slopes[0] += matvec(transpose(paths[design.inside]), by_outcome_coef)
            by_paths[design.inside] += by.coef[:, :m] + outer(by_outcome_coef, slopes[0])

        # The covariances of rows and groups.
        by_row_cov, by_slope = joint_derivatives(covs[0], slopes[0], by.within)
        by_slopes[0] += by_slope
        by_group_cov, by_slope = joint_derivatives(self._group_cov, slopes[1], by.between)
        by_slopes[1] += by_slope

        # The loadings: K(b_3) for V, e (b_3 - b_2)' for M, and a K(b_2) cov(G) for the fourth effect.
        if design.depth == 3:
            by_slopes[2] += by.loadings[m, :m]
        if shares.limits_clusters:
            by_step, by_link = by.loadings[m, m + 1 : -m], shares.group * by.loadings[:, -m:]
            by_slopes[2] += by_step
            by_slopes[1] += matvec(self._group_cov, by_link[m]) - by_step
            by_group_cov += by_link[:m] + outer(slopes[1], by_link[m])

        if shares.limits_groups:  # S_1 / N is part of cov(G), and is taken off again with the slopes b_1
            by_lent, by_slope = joint_derivatives(self._lent, slopes[0], by.between)
            by_slopes[0] -= by_slope
            by_row_cov += (by_group_cov - by_lent) * shares.member

        by_cluster = design.cells.by_cluster
        by_paths = by_cluster(by_paths)
        by_residual, by_covs = np.zeros((3, *by_paths.shape[2:])), np.zeros((3, m, *by_paths.shape[1:]))
        by_residual[0], by_covs[0] = by_cluster(by.within[m, m]), by_cluster(by_row_cov)
        by_residual[1], by_covs[1] = by_cluster(by.between[m, m]), by_cluster(by_group_cov)
        if design.depth == 3:
            by_residual[2], by_covs[2] = by.top[m, m], by.top[:m, :m]
        if shares.limits_clusters:
            for level in (0, 1):
                by_covs[level] += shares.whole[level] * by.top[m + 1 : -m, m + 1 : -m]
        return Parts(by_coef, by_residual, by_covs, by_paths)

    def expected_parts(self, by_mean: Floats) -> tuple[Floats, Floats]:
        """Return the means of G - M and of V + M (m, points, groups), given the data.

        A normal variable's mean given the data is its covariance with the groups' effects times `by_mean`.
        """
        cells, shares = self._design.cells, self._design.shares
        slopes, covs = self._slopes, self._parts.predictors
        by_predictors, by_outcome = by_mean[:-1], by_mean[-1]
        group = matvec(self._group_cov, by_predictors + slopes[1] * by_outcome) / cells.group_weights
        cluster = matvec(covs[2], cells.by_cluster(by_predictors + slopes[2] * by_outcome))
        if not shares.limits_clusters:
            return group, cells.for_groups(cluster)
        by_moved = cells.by_cluster((slopes[2] - slopes[1]) * by_outcome)
        moved = cells.by_cluster(shares.group * group) + matvec(self._moved_cov(), by_moved)
        group += shares.group * matvec(self._group_cov, cells.for_groups(by_moved))
        return group - cells.for_groups(moved), cells.for_groups(cluster + moved)

    def _cluster_effects(self) -> tuple[Floats, Floats]:
        """Return the loadings and the covariance of the cluster's effects."""
        design, shares, slopes, parts = self._design, self._design.shares, self._slopes, self._parts
        m, points = slopes[0].shape[:2]
        if design.depth == 2:
            return np.empty((m + 1, 0, points, 1)), np.empty((0, 0, points, 1))
        if shares.limits_clusters:
            loadings = np.zeros((m + 1, 3 * m + 1, points, len(shares.group)))
            top = np.zeros((3 * m + 1, 3 * m + 1, points, shares.whole.shape[1]))
            moved, link = slice(m + 1, 2 * m + 1), slice(2 * m + 1, None)
            loadings[m, moved] = slopes[2] - slopes[1]
            loadings[:m, link] = shares.group * self._group_cov
            loadings[m, link] = shares.group * matvec(self._group_cov, slopes[1])
            top[moved, moved] = self._moved_cov()
            top[moved, link] = top[link, moved] = identity(m)
        else:
            loadings = np.zeros((m + 1, m + 1, *slopes[2].shape[1:]))
            top = np.zeros((m + 1, m + 1, points, 1))
        loadings[: m + 1, : m + 1] = identity(m + 1)
        loadings[m, :m] = slopes[2]
        top[:m, :m], top[m, m] = parts.predictors[2], parts.residual[2]
        return loadings, top

    def _moved_cov(self) -> Floats:
        """Return the covariance (m, m, points, clusters) of M."""
        whole, covs = self._design.shares.whole, self._parts.predictors
        return whole[0] * covs[0] + whole[1] * covs[1]


def joint(cov: Floats, slopes: Floats, residual: Floats | float) -> Floats:
    """Return J(S, b, t): the covariance of predictors and outcome at one level."""
    m, with_outcome = len(cov), matvec(cov, slopes)
    whole = np.empty((m + 1, m + 1, *with_outcome.shape[1:]))
    whole[:m, :m] = cov
    whole[:m, m] = whole[m, :m] = with_outcome
    whole[m, m] = inner(slopes, with_outcome) + residual
    return whole


def joint_derivatives(cov: Floats, slopes: Floats, by_joint: Floats) -> tuple[Floats, Floats]:
    """Return the derivatives by S and b from that by J, here D: they are K' D K and 2 S K' D e."""
    m = len(cov)
    half = by_joint[:m] + outer(slopes, by_joint[m])  # K' D
    return half[:, :m] + outer(half[:, m], slopes), 2 * matvec(cov, half[:, m])
