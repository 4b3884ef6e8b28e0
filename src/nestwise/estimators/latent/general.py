"""The normal likelihood of responses with missing values, whose moments may differ between groups.

It knows nothing of slopes. Row i of group j has the d responses

    z_ij = coef_j' w_ij + mean_j + loadings_j V + U_j + R_ij,

where R_ij has the covariance ``within_j``, U_j has ``between_j``, and the cluster's V has ``top``. The last
two need not be positive semidefinite, as long as the covariance of the responses is.

The likelihood has two factors. A group's rows measure its effect ``T_j = loadings_j V + U_j`` by a mean
residual m_j, whose error has the covariance N_j. The first factor is the density of the rows given m_j, and
the second that of a cluster's m_j. A weight is the power of its unit's density.

Every derivative follows from one rule. If a residual r has the precision P, then with ``q = P r`` the log
density has the derivative q by the mean, and ``(q q' - P) / 2`` by the covariance.

Arrays are laid out as in `numerics.pointwise`, with the further axes (points, groups), and ``by_x`` is the
derivative by x. An inverse is that of the responses which were observed, padded with zeros.
"""

import math
from typing import NamedTuple

import numpy as np

from nestwise.estimators.latent.cells import Cells
from nestwise.numerics.arrays import Floats
from nestwise.numerics.pointwise import identity, inner, invert, matmul, matvec, outer, transpose


class Moments(NamedTuple):
    """The terms of the equation above. What all groups share may have a last axis of length 1.

    Attributes
    ----------
    coef : (r, d, points, groups)
        The coefficients of the regressors that vary inside groups.
    mean : (d, points, groups)
    within, between : (d, d, points, groups)
    loadings, top : (d, c, points, groups) and (c, c, points, clusters)
        With two levels, c is 0.
    """

    coef: Floats
    mean: Floats
    within: Floats
    between: Floats
    loadings: Floats
    top: Floats


class Evaluation:
    """The likelihood of `cells` at some `moments`.

    Attributes
    ----------
    llf : (points, clusters)
        Each cluster's log-likelihood, before the cluster's own weight.
    """

    def __init__(self, cells: Cells, moments: Moments) -> None:
        self._cells, self._moments = cells, moments
        self._rows = _CompleteRows(cells, moments) if cells.is_complete else _IncompleteRows(cells, moments)

        # If V were zero, each m_j would be normal on its own, with the precision A_j.
        covariance = moments.between + self._rows.noise
        self._precision, log_determinant = invert_seen(covariance, cells.seen_in_group)
        self._q = matvec(self._precision, self._rows.measure)
        deviance = self._rows.deviance + log_determinant + inner(self._q, self._rows.measure)
        deviance += cells.observed.sum(axis=0) * math.log(2 * math.pi)
        self.llf = -0.5 * cells.by_cluster(cells.group_weights * deviance)
        if len(moments.top):
            self._integrate_cluster_effect()

    def derivatives(self) -> Moments:
        """Return the derivatives of `llf` by each group's moments, and by each cluster's `top`."""
        q, precision = self._q, self._precision
        by_loadings, by_top = self._moments.loadings, self._moments.top  # empty with two levels
        if len(by_top):
            through = matmul(self._scaled, self._cells.for_groups(self._top_cov))
            precision = precision - matmul(through, transpose(self._scaled))  # m_j's block of the inverse
            by_loadings = outer(q, self._cells.for_groups(self._top_mean)) - through
            top_q = self._evidence - matvec(self._information, self._top_mean)
            shrunk = matmul(matmul(self._information, self._top_cov), self._information)
            by_top = 0.5 * (outer(top_q, top_q) - self._information + shrunk)
        by_between = 0.5 * (outer(q, q) - precision)
        by_coef, by_within = self._rows.derivatives(q, precision, by_between)

        weights = self._cells.group_weights
        if (weights == 1).all():
            return Moments(by_coef, q, by_within, by_between, by_loadings, by_top)
        by_groups = [weights * by for by in (by_coef, q, by_within, by_between, by_loadings)]
        return Moments._make([*by_groups, by_top])

    def expected_effects(self) -> Floats:
        """Return the mean (d, points, groups) of each T_j, given the data."""
        effects = matvec(self._moments.between, self._q)
        if len(self._moments.top):
            effects += matvec(self._moments.loadings, self._cells.for_groups(self._top_mean))
        return effects

    def _integrate_cluster_effect(self) -> None:
        """Add V to the likelihood by Woodbury's identity, and take its mean off the residuals."""
        cells, loadings, top = self._cells, self._moments.loadings, self._moments.top
        self._scaled = matmul(self._precision, loadings)
        self._information = cells.by_cluster(cells.group_weights * matmul(transpose(loadings), self._scaled))
        self._evidence = cells.by_cluster(cells.group_weights * matvec(transpose(loadings), self._q))

        # Given the data, V has the covariance inv(inv(top) + information), which needs no inverse of top.
        growth = np.moveaxis(identity(len(top)) + matmul(top, self._information), (0, 1), (2, 3))
        top_cov = np.linalg.solve(growth, np.moveaxis(top, (0, 1), (2, 3)))
        self._top_cov = np.moveaxis(top_cov, (2, 3), (0, 1)).astype(float, order="C")
        self._top_mean = matvec(self._top_cov, self._evidence)
        self.llf += 0.5 * (inner(self._evidence, self._top_mean) - np.log(np.linalg.det(growth)))
        self._q -= matvec(self._scaled, cells.for_groups(self._top_mean))


class _CompleteRows:
    """The first factor without missing values: m_j is the mean residual, and N_j is ``within_j / n_j``.

    Attributes
    ----------
    measure, noise, deviance
        m_j, N_j, and minus twice the log density of the rows given m_j, without its constant.
    precision
        That of a row's responses.
    """

    def __init__(self, cells: Cells, moments: Moments) -> None:
        self._cells, n = cells, cells.counts
        self.measure, self._cross, scatter = _residuals(cells, moments.coef, moments.mean)
        self.noise = moments.within / n
        self.precision, log_determinant = invert_seen(moments.within, cells.noisy)
        self._scaled_scatter = matmul(self.precision, scatter)
        self.deviance = (n - 1) * log_determinant + np.trace(self._scaled_scatter)
        self.deviance += cells.noisy.sum() * np.log(n)

    def derivatives(self, q: Floats, precision: Floats, by_noise: Floats) -> tuple[Floats, Floats]:
        """Return the derivatives of both factors by `coef` and `within`, from those of the second."""
        n = self._cells.counts
        by_coef = matmul(self._cross, self.precision) + outer(self._cells.regressors, q)
        by_deviations = matmul(self._scaled_scatter, self.precision) - (n - 1) * self.precision
        return by_coef, 0.5 * by_deviations + by_noise / n


class _IncompleteRows:
    """The same with missing values. A cell's rows have the precision L, of the responses that they have.

    m_j is the generalised least-squares mean of the group's residuals, and N_j the inverse of the sum of L.
    """

    def __init__(self, cells: Cells, moments: Moments) -> None:
        self._cells, n = cells, cells.counts
        coef, mean = cells.for_cells(moments.coef), cells.for_cells(moments.mean)
        self._residual, self._cross, self._scatter = _residuals(cells, coef, mean)
        patterns = cells.patterns * cells.noisy
        if moments.within.shape[-1] == 1:  # all groups share it, so each pattern is inverted once
            precision, log_determinant = invert_seen(moments.within, patterns)
            precision, log_determinant = (
                part.take(cells.pattern, -1) for part in (precision, log_determinant)
            )
        else:
            within = cells.for_cells(moments.within)
            precision, log_determinant = invert_seen(within, patterns[..., cells.pattern])
        self.precision = precision

        weighted = n * matvec(precision, self._residual)
        evidence, measured = cells.by_group(weighted), cells.seen_in_group * cells.noisy
        self.noise, log_information = invert_seen(cells.by_group(n * precision), measured)
        self.measure = matvec(self.noise, evidence)
        squares = np.einsum("ab...,ab...->...", precision, self._scatter) + inner(weighted, self._residual)
        self.deviance = cells.by_group(n * log_determinant + squares)
        self.deviance += log_information - inner(evidence, self.measure)
        if not cells.noisy.all():  # a response of the group itself is the same in all cells, and has no error
            self.measure += (1 - cells.noisy) * self._residual[..., cells.starts[:-1]]

    def derivatives(self, q: Floats, precision: Floats, by_noise: Floats) -> tuple[Floats, Floats]:
        """Return the derivatives by `coef` and `within`: those for a known T_j, averaged given the data."""
        cells, n = self._cells, self._cells.counts
        effect = self.measure - matvec(self.noise, q)
        effect_cov = self.noise - matmul(matmul(self.noise, precision), self.noise)
        left = self._residual - cells.for_cells(effect)
        cross = self._cross + outer(n * cells.regressors, left)
        scatter = self._scatter + n * (outer(left, left) + cells.for_cells(effect_cov))
        by_within = matmul(matmul(self.precision, scatter), self.precision) - n * self.precision
        return cells.by_group(matmul(cross, self.precision)), 0.5 * cells.by_group(by_within)


def invert_seen(matrix: Floats, seen: Floats) -> tuple[Floats, Floats]:
    """Invert the rows and columns where `seen` is 1, and pad with zeros. Also return the log determinant."""
    if seen.all():
        return invert(matrix)
    both = outer(seen, seen)
    inverse, log_determinant = invert(matrix * both + identity(len(matrix)) * (1 - both))
    return inverse * both, log_determinant


def _residuals(cells: Cells, coef: Floats, mean: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each cell's mean residual; and its deviations' products with the regressors' and their own."""
    r, scatter = len(coef), cells.scatter
    if not r:
        return cells.responses - mean, scatter[:0], scatter
    residual = cells.responses - mean - matvec(transpose(coef), cells.regressors)
    with_residuals = scatter[:, r:] - matmul(scatter[:, :r], coef)
    return residual, with_residuals[:r], with_residuals[r:] - matmul(transpose(coef), with_residuals[:r])
