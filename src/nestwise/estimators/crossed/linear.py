"""Linear mixed models with any crossed and nested groupings, on arrays."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np
from scipy import linalg

from nestwise.estimators.crossed import search
from nestwise.estimators.crossed.clusterings import multiway
from nestwise.estimators.crossed.covariance import identified
from nestwise.estimators.crossed.gaussian import GaussianPoint, GaussianSurface
from nestwise.estimators.crossed.layout import Layout
from nestwise.estimators.crossed.model import CrossedModel
from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.linear.scales import Satterthwaite
from nestwise.inference.cr2_products import MOST_COEFFICIENTS, AdjustedProducts, GroupProducts, UpperLevel
from nestwise.inference.linearised import Linearised, MixedLinearised
from nestwise.inference.multiway import Multiway
from nestwise.inference.sandwich import Uncertainty
from nestwise.inference.whitening import Levels
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers

_WORSE = 0.1  # the share by which coefficients fit worse than those of least squares
_HUGE = 3e3  # units of the root, at which each group has in effect its own coefficients
_SLIVER = 1e-9  # of the outcome's variance: what stands for a residual variance of zero


@dataclass(frozen=True, kw_only=True, eq=False)
class CrossedLinearModel(CrossedModel):
    """The model ``y = x @ beta + z @ u + e``, whose last parameter is the variance of e.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> person, item = np.divmod(np.arange(6000), 30)
    >>> y = 2 * rng.normal(size=200)[person] + rng.normal(size=30)[item] + rng.normal(size=6000)
    >>> ones, each = np.ones((6000, 2)), np.arange(2)
    >>> model = CrossedLinearModel(x=ones[:, :1], z=ones, y=y, codes=(item, person), levels=each, blocks=each)
    >>> model.fit().values.round()[1:]
    array([1., 3., 1.])
    """

    reml: bool = False
    concentrates: ClassVar[bool] = True

    @property
    def n_params(self) -> int:
        return self.n_coef + len(self.pairs) + 1

    @property
    def kind(self) -> str:
        return "REML" if self.reml and self.weights is None else super().kind

    def fit(self) -> Estimate:
        p, surface = self.n_coef, self._condensed
        if self._exact or not self._identified():
            raise NoEstimate(status.NOT_IDENTIFIED)
        start = self._roots.entries(np.eye(len(self.levels)))
        optimum = search.maximise(
            surface, start, lambda point: self._doubtful(point, self.restarts and self._conflict(point))
        )
        if optimum.status > status.BOUNDARY:
            raise NoEstimate(optimum.status)

        point, root_cov = optimum.point, optimum.covariance()
        values, (variances, by_root) = self._values(point), self._variances(point)
        beta_slopes, cov_slopes, scale_slopes = point.slopes()
        # The coefficients and the log residual variance are functions of the root, plus independent noise.
        slopes = np.vstack([beta_slopes.T, np.eye(len(root_cov)), scale_slopes])
        bread = slopes @ root_cov @ slopes.T
        bread[:p, :p] += point.variance * point.unscaled
        bread[-1, -1] += 2 / surface.dof
        jacobian = linalg.block_diag(self._to_beta, by_root, values[-1])
        jacobian[p:-1, -1] = variances
        cov = jacobian @ bread @ jacobian.T
        cov[:p, p:] = cov[p:, :p] = 0.0  # as in the expected information, and in lme4
        cov[:p, :p] = point.variance * self._to_beta @ point.unscaled @ self._to_beta.T
        cov_slopes = point.variance * self._to_beta @ cov_slopes @ self._to_beta.T
        df = Satterthwaite(cov[:p, :p], np.vstack([cov_slopes, cov[None, :p, :p]]), bread[p:, p:])
        if optimum.endless:
            values[-1] = 0.0
        if surface is self._surface:
            self._kept[point.position.tobytes()] = point
        llf = self._llf(point.deviance)
        return Estimate(self, optimum.status, llf, values, cov, bread, jacobian, df, point.position)

    def _identified(self) -> bool:
        """Tell whether the variances are identified. Unequal weights would hide it if they are not."""
        if self.weights is None:
            basis = self._standard[0][:-1] / np.sqrt(len(self.y))
        else:
            basis = np.linalg.qr(self.x).Q.T
        return identified(self._layout, self._roots, self._standard_z[0], basis, residual=True, diagonal=True)

    def _conflict(self, point: GaussianPoint) -> bool:
        """Tell whether the coefficients are far from those of least squares, or from those within groups."""
        if point.beta @ point.beta > _WORSE:
            return True
        within = self._condensed.at(self._roots.entries(_HUGE * np.diag(self._roots.units)))
        shift = point.beta - within.beta
        hausman = shift @ np.linalg.solve(within.unscaled, shift) / within.variance
        return bool(hausman > self.n_coef + self._layout.counts.min() / 2)

    def unexplained(self) -> tuple[float, float]:
        """Return the size of y's residual on x, and the share of its square that z leaves."""
        if self._exact:
            return 0.0, 0.0
        huge = self._roots.entries(_HUGE * np.diag(self._roots.units))
        share = float(np.mean(self._surface.at(huge).residuals ** 2))
        return float(self._unit), share if share > 1e-10 else 0.0

    def concentrated(self, values: Floats) -> float:
        return self.loglik(values, best=True)

    def loglik(self, values: Floats, best: bool = False) -> float:
        surface, variance = self._condensed, max(values[-1] / self._unit**2, _SLIVER)
        try:
            point = surface.at(self._root_of(values, variance))
        except np.linalg.LinAlgError:
            return -np.inf
        ratio = point.variance / variance
        deviance = point.deviance + surface.dof * (ratio - 1 - np.log(ratio))
        if not (self.reml or best):  # the restricted likelihood has no coefficients
            shift = np.linalg.solve(self._to_beta, values[: self.n_coef] - self._values(point)[: self.n_coef])
            deviance += shift @ np.linalg.solve(point.unscaled, shift) / variance
        return self._llf(deviance)

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        linear = self.draw_linear(values, rng, size)
        return linear + rng.normal(0, np.sqrt(values[-1]), linear.shape)

    def scores(self, estimate: Estimate) -> Floats:
        clusters = self.cluster_codes
        return self._point(estimate).scores(clusters, np.bincount(clusters, self._overall[-1])).T

    def working(self, estimate: Estimate) -> Working:
        point = self._point(estimate)
        return self._working(
            point.precision, self._surface.table[:-1] / np.sqrt(point.variance), self._to_beta
        )

    def multiway(self, estimate: Estimate) -> Multiway:
        point = self._point(estimate)
        spread = np.sqrt(point.variance)
        x, residuals = self._surface.table[:-1] / spread, point.residuals / spread
        return multiway(point.precision, x, residuals, self._to_beta)

    def uncertainty(self, estimate: Estimate, cov_type: str) -> Uncertainty:
        """With nested groups CR2 comes from their products where it can, as in `LinearModel`."""
        is_plain = self.weights is None and not len(self._layout.dense)
        if cov_type == "cr2" and is_plain and self.n_coef <= MOST_COEFFICIENTS:
            found = self._adjusted_products(estimate)
            if found.usable[0]:
                return found.uncertainty(estimate.sandwich + estimate.shortfall)
        return super().uncertainty(estimate, cov_type)

    def _adjusted_products(self, estimate: Estimate) -> AdjustedProducts:
        point = self._point(estimate)
        order, levels = self._nested_levels(point)
        back = self._to_beta @ np.linalg.cholesky(point.variance * point.unscaled)
        columns = np.vstack([back.T @ self.x.T, self.y - self.x @ estimate.coef])[:, order]
        table = np.vstack([columns / (np.sqrt(point.variance) * self._unit), *(own.T for own, _ in levels)])
        upper = tuple(
            UpperLevel(loadings.shape[1], np.searchsorted(inner, starts))
            for (_, inner), (loadings, starts) in pairwise(reversed(levels))
        )
        products = GroupProducts.of(table[:, None], levels[-1][1][None], self.n_coef, upper)
        return AdjustedProducts.of(products, back[None])

    @property
    def _outermost_first(self) -> Integers:
        return np.argsort(self._layout.counts, kind="stable")

    def _nested_levels(self, point: GaussianPoint) -> tuple[Integers, Levels]:
        """Return the order that sorts the rows by their nested groups, and the levels in that order."""
        order = np.lexsort([self.codes[level] for level in self._outermost_first[::-1]])
        loadings = (point.root @ self._standard_z[0]).T[order]
        levels: Levels = []
        for level in self._outermost_first:
            starts = np.flatnonzero(np.diff(self.codes[level][order], prepend=-1, append=-1))
            levels.append((loadings[:, self.levels == level], starts))
        return order, levels

    def linearised(self, estimate: Estimate) -> Linearised:
        point = self._point(estimate)
        spread = np.sqrt(point.variance) * self._unit  # the residual standard deviation
        residuals = (self.y - self.x @ estimate.coef) / spread
        if len(self._layout.dense):  # clubSandwich has no crossed model: adjust the whitened residuals
            whitened = self._whiten(point.precision, residuals[None])[0][:, 0]
            return Linearised(estimate.working, whitened, others_by_sandwich=True)
        order, levels = self._nested_levels(point)
        weights = [
            self.weights[level][self.codes[level][order[starts[:-1]]]]
            for level, (_, starts) in zip(self._outermost_first, levels, strict=True)
            if self.weights is not None
        ]
        inside = None if self.weights is None else [*weights, self.weights[-1][order]]
        return MixedLinearised.of(self.x[order] / spread, residuals[order], levels, inside)

    @cached_property
    def _standard(self) -> tuple[Floats, Floats]:
        """The weighted x and y, orthonormal per row (p + 1, rows), and the triangle that undoes that."""
        table = np.empty((len(self.y), self.n_coef + 1), order="F")  # which LAPACK needs no copy of
        table[:, :-1], table[:, -1] = self.x, self.y
        if self.weights is not None:
            table *= np.sqrt(self._overall[-1])[:, None]
        table, triangle = linalg.qr(table, overwrite_a=True, mode="economic", check_finite=False)
        scale = np.where(triangle.diagonal() < 0, -1, 1) * np.sqrt(self._overall[-1].sum())
        table *= scale
        return table.T, triangle / scale[:, None]

    @property
    def _exact(self) -> bool:
        return self._unit <= 1e-13 * np.abs(self._standard[1][:, -1]).max()

    @property
    def _unit(self) -> float:
        return self._standard[1][-1, -1]

    @cached_property
    def _to_beta(self) -> Floats:
        return np.linalg.inv(self._standard[1][:-1, :-1]) * self._unit

    @cached_property
    def _surface(self) -> GaussianSurface:
        return self._rows(self._layout, slice(None))

    @cached_property
    def _condensed(self) -> GaussianSurface:
        return self._surface.condensed()

    def _rows(self, layout: Layout, rows: Integers | slice) -> GaussianSurface:
        z, table, weights = self._weighted_z[:, rows], self._standard[0][:, rows], self._overall[-1][rows]
        if self.weights is not None:
            z = z * np.sqrt(weights)
        within = np.zeros((len(table), len(table)))
        return GaussianSurface(layout, self._roots, z, table, within, weights.sum(), self.reml)

    def _surface_of(self, rows: Integers) -> GaussianSurface:
        return self._rows(self._layout.take(rows), rows).condensed()

    def _values(self, point: GaussianPoint) -> Floats:
        beta = self._to_beta @ (point.beta + self._standard[1][:-1, -1] / self._unit)
        return np.concatenate([beta, self._variances(point)[0], [point.variance * self._unit**2]])

    def _llf(self, deviance: float) -> float:
        volume = np.log(self._standard[1].diagonal()[:-1]).sum() if self.reml else 0.0
        return float(-deviance / 2 - self._surface.dof * np.log(self._unit) - volume)
