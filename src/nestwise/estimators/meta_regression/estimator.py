"""A step two with units inside groups, such as country-years in countries (Konstantopoulos 2011)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import linalg

from nestwise.estimators.edv import EdvModel
from nestwise.estimators.estimate import Estimate, NoEstimate, Refits
from nestwise.estimators.meta_regression.likelihood import Evaluated, Restricted
from nestwise.inference.cov_types import offered_with
from nestwise.inference.linearised import Linearised
from nestwise.inference.whitening import whiten
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_sums


@dataclass(frozen=True, eq=False)
class _KnownErrorsDf:
    """Satterthwaite's degrees of freedom, of which there are never more than the residuals have.

    A contrast's variance v has the slopes g by the variance components, and so the sampling variance g' A g,
    where A is `variances_cov`. The degrees of freedom are 2 v^2 / g' A g.
    """

    cov: Floats
    cov_slopes: Floats
    variances_cov: Floats
    most: int

    def __call__(self, contrasts: Floats) -> Floats:
        slopes = np.einsum("ca,qab,cb->cq", contrasts, self.cov_slopes, contrasts)
        noise = (slopes @ self.variances_cov * slopes).sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.fmin(2 * (contrasts @ self.cov * contrasts).sum(axis=1) ** 2 / noise, self.most).clip(1)


@dataclass(frozen=True, kw_only=True, eq=False)
class NestedEdvModel(EdvModel):
    """The parameters are the coefficients, tau2 and sigma2. The groups are the `clusters`."""

    variances: Floats
    clusters: Integers
    method: str = "reml"
    cov_types: ClassVar[tuple[str, ...]] = offered_with("refits", "linearised")

    @property
    def n_params(self) -> int:
        return self.n_coef + 2

    def fit(self) -> Estimate:
        return self._at(self._restricted(self.y).maximum()[0])

    def loglik(self, values: Floats) -> float:
        return float(self._restricted(self.y).evaluate(values[None, -2:]).llf[0])

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        """Draw estimates (size, J). Their sampling variances are known, and so stay as they are."""
        effects = rng.normal(0, np.sqrt(values[-2]), (size, self.n_clusters))[:, self.clusters]
        return rng.normal(self.x @ values[:-2] + effects, np.sqrt(values[-1] + self.variances))

    def refit(self, outcomes: Floats, cov_type: str) -> Refits:
        out = Refits.empty(len(outcomes), self.n_coef, self.n_params)
        for at, variances in enumerate(self._restricted(outcomes).maximum()):
            try:
                model = self.with_outcome(outcomes[at])
                estimate = model._at(variances)
                found = model.uncertainty(estimate, cov_type)
            except NoEstimate as failure:
                out.status[at] = failure.status
            else:
                df = found.df(np.eye(self.n_coef))
                out.store(at, estimate.status, estimate.llf, estimate.values, found.cov, df)
        return out

    def effects(self, estimate: Estimate) -> tuple[Floats, ...]:
        return (estimate.values[-2] * run_sums(estimate.point.solved[0], self._sorted[1])[:, None],)

    def effect_errors(self, estimate: Estimate) -> tuple[Floats, ...]:
        tau2, sigma2 = estimate.values[-2:]
        precision = np.bincount(self.clusters, 1 / (sigma2 + self.variances))
        return (np.sqrt(tau2 / (1 + tau2 * precision))[:, None],)

    def leverage(self, estimate: Estimate) -> Floats:
        """Return the diagonal (J,) of the whitened regression's hat matrix."""
        return (estimate.working.basis**2).sum(axis=1)[np.argsort(self._sorted[0])]

    def scores(self, estimate: Estimate) -> Floats:
        (order, starts), found = self._sorted, estimate.point
        return np.hstack([run_sums(self.x[order] * found.solved.T, starts), found.scores[0]])

    def working(self, estimate: Estimate) -> Working:
        return Working.of(self._whitened(self.x, estimate), self._sorted[1])

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        """Leave out whole groups."""
        found = np.full((len(clusters), self.n_params), np.nan)
        for at, cluster in enumerate(clusters):
            kept = self.clusters != cluster
            codes = np.where(self.clusters > cluster, self.clusters - 1, self.clusters)
            arrays = {"x": self.x[kept], "y": self.y[kept], "variances": self.variances[kept]}
            if kept.sum() > self.n_coef:
                try:
                    found[at] = replace(self, clusters=codes[kept], **arrays).fit().values
                except NoEstimate:
                    continue
        return found

    def linearised(self, estimate: Estimate) -> Linearised:
        residuals = self._whitened((self.y - self.x @ estimate.coef)[:, None], estimate)
        return Linearised(estimate.working, residuals[:, 0])

    def _at(self, variances: Floats) -> Estimate:
        """Return the estimate whose `variances` maximise the likelihood."""
        if np.isnan(variances).any():
            raise NoEstimate(status.NOT_CONVERGED)
        # The information of the variances that are not zero comes from differences of their scores.
        free, steps = np.flatnonzero(variances), np.diag(1e-6 * (variances + self.variances.min()))
        points = variances + np.vstack([np.zeros(2), steps[free]])
        found = self._restricted(self.y).evaluate(points, np.zeros(len(points), int))
        slopes = (found.scores[0] - found.scores[1:]).sum(axis=1)[:, free] / steps[free, free, None]
        variances_cov, back = np.zeros((2, 2)), np.linalg.inv(self._factors[1])
        variances_cov[np.ix_(free, free)] = np.linalg.pinv((slopes + slopes.T) / 2, hermitian=True)
        coef_cov, values = back @ found.cov[0] @ back.T, np.append(back @ found.coef[0], variances)
        df = _KnownErrorsDf(
            coef_cov, back @ found.cov_slopes[0] @ back.T, variances_cov, len(self.y) - len(back)
        )
        cov, point = linalg.block_diag(coef_cov, variances_cov), Evaluated._make(part[:1] for part in found)
        code = status.CONVERGED if variances.all() else status.BOUNDARY
        return Estimate(self, code, float(found.llf[0]), values, cov, cov, np.eye(len(cov)), df, point)

    @cached_property
    def _factors(self) -> tuple[Floats, Floats]:
        return np.linalg.qr(self.x[self._sorted[0]])

    def _restricted(self, y: Floats) -> Restricted:
        order, starts = self._sorted
        return Restricted.of(y[..., order], self.variances[order], self._factors[0], starts)

    def _whitened(self, columns: Floats, estimate: Estimate) -> Floats:
        """Return `columns` (J, c) sorted by group, with independent errors of variance 1."""
        (order, starts), (tau2, sigma2) = self._sorted, estimate.values[-2:]
        root = (sigma2 + self.variances[order, None]) ** -0.5
        return whiten(columns[order] * root, np.sqrt(tau2) * root, starts)
