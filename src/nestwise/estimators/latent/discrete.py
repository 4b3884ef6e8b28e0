"""The likelihood of `general.py` where the last response is the linear predictor of a discrete outcome.

The linear predictor eta is never observed. Given the other responses it is normal, and row i of group j has

    eta_ij = mean_ij + alpha_j' t + beta_j' t_j + c t_ij,

with standard normal t of the cluster, t_j of the group and t_ij of the row. So this is a model with random
intercepts, whose variances depend on how much each group's rows reveal. The outcomes are integrated over the
first two by adaptive quadrature. The third is there only if the row's own predictors are uncertain, because
they are missing or have items.

With ``l = (-k, 1)``, where k regresses a row's eta on the responses that it has, the effects T_j of
`general.py` enter eta as ``l' T_j``. Only a few directions of T_j and of V therefore matter, and only those
get nodes.

The outcomes tilt the normal posterior of T_j. If their log-likelihood has the derivatives g and H by its
mean, then q gains ``D g`` and the precision loses ``D H D'``, where ``D = I - precision @ between``. With
those two, every derivative follows from the rule of `general.py`. Its rows find T_j as ``m_j - N_j q``, which
holds with ``D - I`` in the place of D.

Arrays are laid out as there, with an axis for the nodes before the points.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from nestwise.estimators.families import Family, densities
from nestwise.estimators.latent.cells import Cells
from nestwise.estimators.latent.general import Evaluation, Moments
from nestwise.numerics import hermite
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.pointwise import (
    gram,
    identity,
    inner,
    inverse_cholesky,
    invert,
    matmul,
    matvec,
    outer,
    plus_transpose,
    transpose,
)
from nestwise.numerics.symmetric import square_root


class Points(NamedTuple):
    """A rule's nodes along each direction of a cluster and a group, the weightiest first; and a row's."""

    cluster: tuple[int, ...]
    group: tuple[int, ...]
    row: int


RULES = (
    Points((3, 2), (7, 2), 5),
    Points((5, 2, 2), (10, 3, 2), 7),
    Points((7, 3, 2), (15, 4, 2), 11),
    Points((11, 4, 2, 2), (24, 6, 3, 2), 18),
    Points((17, 6, 3, 2), (40, 9, 4, 2), 30),
)
_NOTHING = 1e-13  # a variance on the scale of eta
_SETTLED = 1e-6  # the change of eta that ends the search for the modes
_ITERATIONS = 50


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The discrete outcomes of some rows, which are sorted by cell.

    Attributes
    ----------
    starts : (cells + 1,)
    y, offset, weights : (rows,)
        A row whose outcome does not count has the weight zero.
    regressors, responses : (r, 1, rows) and (d, 1, rows)
        The standardised columns. The last response is zero.
    """

    family: Family
    starts: Integers
    y: Floats
    offset: Floats | float
    weights: Floats
    regressors: Floats
    responses: Floats

    def by_cell(self, values: Floats) -> Floats:
        """Sum the last axis over each cell's rows, by their weights."""
        return np.add.reduceat(values * self.weights, self.starts[:-1], axis=-1)

    def for_rows(self, values: Floats) -> Floats:
        """Repeat each cell's values for its rows."""
        return values if values.shape[-1] == 1 else np.repeat(values, np.diff(self.starts), axis=-1)


class _AtNode(NamedTuple):
    """Each group's log-likelihood at one node of the cluster, and some means over the group's own nodes.

    With s a row's derivative by eta, they are g and H; each row's s and derivative by the family's `second`;
    and each cell's sums of ``s t_j`` and of ``s^2 + s'``.
    """

    llf: Floats
    gradient: Floats
    hessian: Floats
    score: Floats
    by_second: Floats
    with_effect: Floats
    by_spread: Floats


class DiscreteEvaluation(Evaluation):
    """The likelihood of `cells` and their `outcomes`, with the family's `own` parameters (count, points).

    After `derivatives`, `by_own` (count, points, clusters) holds those by the own parameters.
    """

    def __init__(self, cells: Cells, moments: Moments, outcomes: Outcomes, own: Floats, rule: Points) -> None:
        super().__init__(cells, moments)
        self._outcomes, self._row_points, family = outcomes, rule.row, outcomes.family
        own = own if len(own) else own[:, :1]  # without own parameters, one point stands for all
        self._first, self._second = np.stack([family.describe(outcomes.y, each) for each in own.T], axis=1)
        self._constant = np.stack([family.constant(outcomes.y, each) for each in own.T], axis=1)

        self._condition()
        self._choose_directions(rule)
        self._integrate(rule)
        constant = cells.by_group(outcomes.by_cell(self._constant[0]))
        self.llf = self.llf + self._outcomes_llf + cells.by_cluster(cells.group_weights * constant)
        self.llf[(np.diff(own[: family.n_cuts], axis=0) <= 0).any(axis=0) | np.zeros(len(self.llf), bool)] = (
            np.nan
        )

    def derivatives(self) -> Moments:
        cells, moments, weights = self._cells, self._moments, self._cells.group_weights
        chances, nodes = cells.for_groups(self._chances), cells.for_groups(self._cluster_nodes)
        each_q, lost, q, precision = self._tilted(self._tilt)
        by_loadings, by_top = moments.loadings, moments.top
        if len(by_top):
            directions, back = cells.for_groups(self._cluster_directions), transpose(moments.loadings)
            by_loadings = outer(q, cells.for_groups(self._top_mean))
            by_loadings -= matmul(self._scaled, cells.for_groups(self._uninformed))
            by_loadings += matmul(_mean_product(chances, each_q, nodes), transpose(directions))
            top_q = cells.by_cluster(weights * matvec(back[:, :, None], each_q))
            by_top = _mean_product(self._chances, top_q, top_q) - self._information
            by_top += matmul(matmul(self._information, self._uninformed), self._information)
            by_top += cells.by_cluster(weights * matmul(back, matmul(lost, moments.loadings)))
            by_top /= 2
        by_between = 0.5 * (outer(q, q) - precision)

        by_coef, by_within = self._rows.derivatives(
            *self._tilted(self._tilt - identity(len(q)))[2:], by_between
        )
        direct_coef, direct_within = self._direct_derivatives(
            cells.for_cells(chances), cells.for_cells(nodes)
        )
        by_groups = by_coef + direct_coef, q, by_within + direct_within, by_between, by_loadings
        return Moments._make([*(weights * by for by in by_groups), by_top])

    def _tilted(self, tilt: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return each group's q at each node of V, what its precision loses given V, and both over all V."""
        cells, at, chances = self._cells, self._at_nodes, self._cells.for_groups(self._chances)
        each_q = self._q[:, None] + matvec(tilt[:, :, None], at.gradient)
        lost = matmul(matmul(tilt, (chances * at.hessian).sum(axis=2)), transpose(tilt))
        if not len(self._moments.top):
            return each_q, lost, each_q[:, 0], self._precision - lost
        directions, nodes = cells.for_groups(self._cluster_directions), cells.for_groups(self._cluster_nodes)
        each_q -= matvec(matmul(self._scaled, directions)[:, :, None], nodes)
        q = (chances * each_q).sum(axis=1)
        through = matmul(matmul(self._scaled, cells.for_groups(self._uninformed)), transpose(self._scaled))
        return (
            each_q,
            lost,
            q,
            self._precision - lost - through - _mean_product(chances, each_q, each_q) + outer(q, q),
        )

    def _direct_derivatives(self, chances: Floats, nodes: Floats) -> tuple[Floats, Floats]:
        """Return the derivatives of the outcomes' density given T_j, by `coef` and by `within`.

        A change E of `within` moves k by ``L E l``, with the cell's precision L, and c^2 by ``l' E l``.
        """
        cells, outcomes, at, contrast = self._cells, self._outcomes, self._at_nodes, self._contrast
        score, by_second = (
            (outcomes.for_rows(chances) * part).sum(axis=0) for part in (at.score, at.by_second)
        )
        by_own = outcomes.family.by_own(outcomes.y, score, by_second + self._constant[1]).swapaxes(0, 1)
        self.by_own = cells.by_cluster(cells.group_weights * cells.by_group(outcomes.by_cell(by_own)))

        by_regression = outcomes.by_cell(score * self._residuals)
        by_regression -= matvec(
            cells.for_cells(self._group_directions), (chances * at.with_effect).sum(axis=1)
        )
        if len(nodes):
            with_cluster = (chances * nodes * outcomes.by_cell(at.score)).sum(axis=1)
            by_regression -= matvec(cells.for_cells(self._cluster_reach), with_cluster)
        by_within = plus_transpose(outer(matvec(self._rows.precision, by_regression), contrast))
        by_within += (chances * at.by_spread).sum(axis=0) * outer(contrast, contrast)
        by_coef = outer(outcomes.by_cell(score * outcomes.regressors), contrast)
        return cells.by_group(by_coef), cells.by_group(by_within) / 2

    def _condition(self) -> None:
        """Find each cell's l, and the mean and the SD c of each row's eta."""
        cells, moments, outcomes = self._cells, self._moments, self._outcomes
        with_eta = cells.for_cells(moments.within)[:, -1]
        self._contrast = -matvec(self._rows.precision, with_eta)
        self._contrast[-1] = 1.0
        variance = outcomes.for_rows(inner(with_eta, self._contrast))
        self._uncertain = np.flatnonzero((variance > _NOTHING).any(axis=0) & (outcomes.weights > 0))
        self._spread = np.sqrt(variance[:, self._uncertain].clip(0))

        effects = moments.mean + self.expected_effects()
        self._residuals = outcomes.responses - outcomes.for_rows(cells.for_cells(effects))
        self._residuals -= matvec(
            transpose(outcomes.for_rows(cells.for_cells(moments.coef))), outcomes.regressors
        )
        self._mean = outcomes.offset - inner(outcomes.for_rows(self._contrast), self._residuals)

    def _choose_directions(self, rule: Points) -> None:
        """Find the directions of T_j given V, and of V, that move eta most; and alpha and beta."""
        cells, moments, contrast = self._cells, self._moments, self._contrast
        self._tilt = identity(len(contrast)) - matmul(self._precision, moments.between)
        counts = self._outcomes.by_cell(np.ones(len(self._outcomes.y)))
        if len(cells.counts) == len(cells.group_weights):
            importance = contrast[:, None]
        else:
            importance = _root(cells.by_group(counts * outer(contrast, contrast)))
        count = min(len(rule.group), np.diff(cells.starts).max())
        self._group_directions = _leading(matmul(moments.between, self._tilt), importance, count)
        self._beta = matvec(transpose(cells.for_cells(self._group_directions)), contrast)

        self._alpha: Floats = np.empty((0, *self._beta.shape[1:]))
        if len(moments.top):
            reach = matmul(transpose(self._tilt), moments.loadings)  # how T_j follows V, given the responses
            on_eta = matvec(transpose(cells.for_cells(reach)), contrast)
            importance = _root(cells.by_cluster(cells.by_group(counts * outer(on_eta, on_eta))))
            self._cluster_directions = _leading(self._top_cov, importance, len(rule.cluster))
            self._uninformed = self._top_cov - gram(self._cluster_directions)  # by the outcomes
            self._cluster_reach = matmul(reach, cells.for_groups(self._cluster_directions))
            self._alpha = matvec(transpose(cells.for_cells(self._cluster_reach)), contrast)

    def _integrate(self, rule: Points) -> None:
        """Place the nodes by the normal approximation at the modes, and sum over them."""
        cells = self._cells
        cluster_mode, cluster_precision, group_mode, group_precision, lean = self._modes()
        offsets, log_weights = _nodes(rule.cluster, cluster_precision)
        self._cluster_nodes = cluster_mode[:, None] + offsets
        log_weights = log_weights - 0.5 * inner(self._cluster_nodes, self._cluster_nodes)
        group_offsets, group_log_weights = _nodes(rule.group, group_precision)

        found = []
        for node in range(len(log_weights)):
            centre = group_mode - matvec(lean, cells.for_groups(offsets[:, node]))
            t = centre[:, None] + group_offsets
            cluster_part = inner(self._alpha, cells.for_cells(cells.for_groups(self._cluster_nodes[:, node])))
            found.append(self._over_groups(cluster_part, t, group_log_weights - 0.5 * inner(t, t)))
        self._at_nodes = _AtNode._make(np.stack(part, axis=-3) for part in zip(*found, strict=True))
        terms = log_weights + cells.by_cluster(cells.group_weights * self._at_nodes.llf)
        self._outcomes_llf = logsumexp(terms, axis=0)
        self._chances = np.exp(terms - self._outcomes_llf)

    def _over_groups(self, cluster_part: Floats, t: Floats, log_weights: Floats) -> _AtNode:
        """Integrate each group over its nodes `t` (directions, nodes, points, groups)."""
        cells, outcomes, contrast = self._cells, self._outcomes, self._contrast
        t = cells.for_cells(t)
        table = self._rows_at(self._mean + outcomes.for_rows(cluster_part + inner(self._beta[:, None], t)))
        value, score, curvature = outcomes.by_cell(table[:3])
        terms = log_weights + cells.by_group(value)
        largest = terms.max(axis=0)
        chances = np.exp(terms - largest)
        total = chances.sum(axis=0)
        chances /= total

        of_cells = cells.for_cells(chances)
        of_rows = outcomes.for_rows(of_cells)
        each = cells.by_group(contrast[:, None] * score)
        gradient, curvature = (chances * each).sum(axis=1), (of_cells * curvature).sum(axis=0)
        hessian = _mean_product(chances, each, each) - outer(gradient, gradient)
        hessian += cells.by_group(curvature * outer(contrast, contrast))
        weighted = of_rows * table[1]
        return _AtNode(
            llf=largest + np.log(total),
            gradient=gradient,
            hessian=hessian,
            score=weighted.sum(axis=0),
            by_second=np.einsum("npr,npr->pr", of_rows, table[3]),
            with_effect=(of_cells * score * t).sum(axis=1),
            by_spread=curvature + outcomes.by_cell(np.einsum("npr,npr->pr", weighted, table[1])),
        )

    def _modes(self) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Return the joint mode and the precision of t; those of t_j given t; and how t_j leans against t.

        Newton's step is damped by ``log(1 + x) / x`` of the largest change x of eta, so that it always gains.
        """
        cells, outcomes, alpha, beta = self._cells, self._outcomes, self._alpha, self._beta
        points, weights = beta.shape[1], cells.group_weights
        cluster = np.zeros((len(alpha), points, len(cells.cluster_weights)))
        group, shift = np.zeros((len(beta), points, len(weights))), np.zeros(beta.shape[1:])
        first_cells = cells.starts[cells.first[:-1]]
        for _ in range(_ITERATIONS):
            score, curvature = outcomes.by_cell(self._rows_at(self._mean + outcomes.for_rows(shift))[1:3])
            curvature = -np.minimum(curvature, 0.0)
            group_precision = identity(len(beta)) + cells.by_group(curvature * outer(beta, beta))
            group_cov = invert(group_precision)[0]
            shared = cells.by_group(curvature * outer(beta, alpha))
            lean, group_score = matmul(group_cov, shared), cells.by_group(score * beta) - group
            left = cells.by_group(curvature * outer(alpha, alpha)) - matmul(transpose(shared), lean)
            cluster_precision = identity(len(alpha)) + cells.by_cluster(weights * left)
            cluster_score = cells.by_group(score * alpha) - matvec(transpose(lean), group_score)
            cluster_step = matvec(
                invert(cluster_precision)[0], cells.by_cluster(weights * cluster_score) - cluster
            )
            group_step = matvec(group_cov, group_score) - matvec(lean, cells.for_groups(cluster_step))

            change = inner(alpha, cells.for_cells(cells.for_groups(cluster_step)))
            change += inner(beta, cells.for_cells(group_step))
            largest = np.maximum.reduceat(np.abs(change), first_cells, axis=-1).clip(1e-300)
            damping = np.log1p(largest) / largest
            cluster += damping * cluster_step
            group += cells.for_groups(damping) * group_step
            shift += cells.for_cells(cells.for_groups(damping)) * change
            if not (largest > _SETTLED).any():
                break
        return cluster, cluster_precision, group, group_precision, lean

    def _rows_at(self, eta: Floats) -> Floats:
        """Return each row's log density, two derivatives by `eta` (..., points, rows), and one by `second`.

        An uncertain row is integrated over its own t_ij.
        """
        table = _tabulated(self._outcomes.family, self._first, self._second, eta)
        if len(rows := self._uncertain):
            log_weights, nodes = _standard_rule((self._row_points,))
            nodes, log_weights = (part.reshape(-1, *[1] * eta.ndim) for part in (nodes, log_weights))
            spread_out = eta[..., rows] + self._spread * nodes
            value, d1, d2, by_second = _tabulated(
                self._outcomes.family, self._first[:, rows], self._second[:, rows], spread_out
            )
            value += log_weights - nodes**2 / 2
            largest = value.max(axis=0)
            chances = np.exp(value - largest)
            total = chances.sum(axis=0)
            score, square, by_second = (
                (chances * part).sum(axis=0) / total for part in (d1, d2 + d1**2, by_second)
            )
            table[..., rows] = largest + np.log(total), score, square - score**2, by_second
        return table


def _tabulated(family: Family, first: Floats, second: Floats, eta: Floats) -> Floats:
    """Return four of the `densities.Terms` at `eta`, against which the rows' descriptions broadcast."""
    table = np.zeros((8, eta.size))
    first, second = (plain(np.broadcast_to(part, eta.shape)).ravel() for part in (first, second))
    densities.tabulate(family.density, first, second, plain(eta).ravel(), table)
    table[3] = table[densities.BY_SECOND]
    return table[:4].reshape(4, *eta.shape)


def _mean_product(chances: Floats, left: Floats, right: Floats) -> Floats:
    """Average the outer products of two vectors (a, nodes, ...) over the nodes."""
    return np.einsum("an...,bn...->ab...", chances * left, right)


def _root(matrix: Floats) -> Floats:
    """Return the symmetric root of a positive semidefinite matrix."""
    return np.moveaxis(square_root(np.moveaxis(np.nan_to_num(matrix), (0, 1), (2, 3))), (2, 3), (0, 1))


def _leading(cov: Floats, importance: Floats, count: int) -> Floats:
    """Return `count` columns of a root of `cov`: those that carry most of ``importance' cov importance``."""
    moved = matmul(cov, importance)
    small = matmul(transpose(importance), moved)
    if len(small) == 1:
        values = small[0]
    else:
        values, vectors = np.linalg.eigh(np.moveaxis(np.nan_to_num(small), (0, 1), (2, 3)))
        values = np.moveaxis(values, -1, 0)[::-1][:count]
        moved = matmul(moved, np.moveaxis(vectors, (2, 3), (0, 1))[:, ::-1][:, :count])
    return moved * (values > _NOTHING) / np.sqrt(values.clip(_NOTHING))


def _nodes(points: tuple[int, ...], precision: Floats) -> tuple[Floats, Floats]:
    """Return the offsets (directions, nodes, ...) of a rule from its mode, and its log weights."""
    log_weights, nodes = _standard_rule(points[: len(precision)])
    half, log_determinant = inverse_cholesky(precision)  # the covariance is half' half
    return np.einsum("ba...,bn->an...", half, nodes), log_weights[:, None, None] - 0.5 * log_determinant


@cache
def _standard_rule(points: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Return ``log(weight) + t't / 2`` and t (directions, nodes) of a product rule with these `points`."""
    log_weights, nodes = np.zeros(1), np.empty((0, 1))
    for count in points:
        own_weights, own_nodes = hermite.product(1, count).T
        nodes = np.vstack([nodes.repeat(count, axis=1), np.tile(own_nodes, len(log_weights))])
        log_weights = (log_weights[:, None] + own_weights).ravel()
    return log_weights, nodes
