"""The likelihood of `general.py`, summed over the clusters, for complete data that share their covariances.

One matrix T makes the covariances within and between groups diagonal at once. A group's mean residual then
has a diagonal precision whatever its size, so a group costs d^2 operations, and not d^3. With many items that
is tens of times as fast as `general.py`, and as the kernel of `complete.py`, which has every covariance free.

Inside, the points are the first axis, as in NumPy's own stacks of matrices.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nestwise.estimators.latent.cells import Cells
from nestwise.estimators.latent.general import Moments
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_codes

_LEAST = 1e-100  # eigenvalue, so that a singular covariance gives a likelihood near zero


@dataclass(frozen=True, eq=False)
class SharedLikelihood:
    """The likelihood of complete `cells`, at moments of which only the mean differs between groups."""

    cells: Cells

    def __call__(self, moments: Moments, without: Integers | None = None) -> tuple[Floats, Moments]:
        """Return the weighted log-likelihood (points,), and its derivatives. Each point may do `without` one.

        The derivative by the mean is each group's. The others are summed, and have a last axis of length 1.
        """
        cells, n, d = self.cells, self.cells.counts, len(moments.within)
        coef, within, between, loadings, top = (
            np.moveaxis(part[..., 0], -1, 0) for part in (moments.coef, *moments[2:])
        )
        cluster_weights, scatter = cells.cluster_weights[None], self._scatter.sum(axis=0)[None]
        if without is not None:
            cluster_weights = cluster_weights * (without[:, None] != np.arange(cluster_weights.shape[1]))
            scatter = scatter - self._scatter[without]
        weights = (cells.for_groups(cluster_weights) * cells.group_weights)[:, None]

        # The deviations from the group means. A response that is measured on groups has none.
        noisy, df = cells.noisy[:, 0, 0], weights[:, 0] @ (n - 1)
        both = np.nan_to_num(np.stack([within + np.diag(1 - noisy), within + between]))
        values, vectors = np.linalg.eigh(both)
        values = values.clip(_LEAST)
        halves, log_determinants = vectors.mT / np.sqrt(values)[..., None], np.log(values).sum(axis=-1)
        precision = halves[0].mT @ halves[0] * np.outer(noisy, noisy)
        contrast = np.concatenate([-coef, np.broadcast_to(np.eye(d), (len(coef), d, d))], axis=1)
        cross = scatter @ contrast @ precision
        scaled_scatter = contrast.mT @ cross
        deviance = df * log_determinants[0] + np.trace(scaled_scatter, axis1=1, axis2=2)
        by_coef = cross[:, : coef.shape[1]]
        by_within = 0.5 * (precision @ scaled_scatter - df[:, None, None] * precision)

        # T within T' holds the shares of the rows on its diagonal, and T between T' the rest.
        shares, axes = np.linalg.eigh(halves[1] @ np.nan_to_num(within) @ halves[1].mT)
        to_axes, shares = axes.mT @ halves[1], shares.clip(0, 1)[..., None]
        inverse = 1 / (1 - shares + shares / n)  # (points, d, groups): each group's precision
        regressors = cells.regressors[:, 0]
        measure = cells.responses[:, 0] - moments.mean.swapaxes(0, 1)
        measure = to_axes @ (measure - coef.mT @ regressors if len(regressors) else measure)
        q = inverse * measure
        by_group = (q * measure - np.log(inverse)).sum(axis=1) + log_determinants[1][:, None] + self._constant
        deviance += (weights[:, 0] * by_group).sum(axis=1)

        # The weights of a group's derivative by its covariance: 1 for `between`, and 1 / n for `within`.
        multiples = np.stack([weights, weights / n])
        by_covs: Floats = -np.eye(d) * (multiples * inverse).sum(axis=-1)[..., None]
        by_top: Floats = np.zeros(within.shape)
        if top.shape[1]:
            top_cov = to_axes @ loadings @ top @ loadings.mT @ to_axes.mT
            gain, q, restored, by_top = self._cluster_effects(top_cov, inverse, q, cluster_weights, multiples)
            deviance, by_covs, by_top = deviance - gain, by_covs + restored, to_axes.mT @ by_top @ to_axes
        by_between, by_noise = 0.5 * to_axes.mT @ (by_covs + (multiples * q) @ q.mT) @ to_axes
        by_mean = to_axes.mT @ (weights * q)

        summed = [by_coef + regressors @ by_mean.mT, by_within + by_noise, by_between]
        summed += [2 * by_top @ loadings @ top, loadings.mT @ by_top @ loadings]
        by_coef, *others = (np.moveaxis(part, 0, -1)[..., None] for part in summed)
        llf = np.where(np.isfinite(within + between).all(axis=(1, 2)), -0.5 * deviance, np.nan)
        return llf, Moments(by_coef, by_mean.swapaxes(0, 1), *others)

    def _cluster_effects(
        self, top: Floats, inverse: Floats, q: Floats, weights: Floats, multiples: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Integrate over V, which has the covariance `top`, as `Evaluation` does.

        Returns what the deviance loses, the new q, what V restores of the groups' precisions, and the
        derivative by `top`.
        """
        cells, unit = self.cells, np.eye(top.shape[1])
        information, evidence = (cells.by_cluster(cells.group_weights * part).mT for part in (inverse, q))
        growth = unit + top[:, None] * information[:, :, None]
        cov = np.linalg.solve(growth, np.broadcast_to(top[:, None], growth.shape))  # (points, clusters, d, d)
        mean = (cov @ evidence[..., None])[..., 0]
        gain = (weights * ((evidence * mean).sum(axis=-1) - np.linalg.slogdet(growth)[1])).sum(axis=1)

        top_q = evidence - information * mean
        by_top = top_q[..., None] * top_q[:, :, None] - unit * information[..., None]
        by_top += information[..., None] * cov * information[:, :, None]
        shrunk = inverse.mT[..., None] * cov[:, self._clusters] * inverse.mT[:, :, None]
        restored = (multiples @ shrunk.reshape(*shrunk.shape[:2], -1)).reshape(2, *top.shape)
        by_top = 0.5 * (weights[..., None, None] * by_top).sum(axis=1)
        return gain, q - inverse * mean.mT[..., self._clusters], restored, by_top

    @cached_property
    def _clusters(self) -> Integers:
        return run_codes(self.cells.first)

    @cached_property
    def _scatter(self) -> Floats:
        """Each cluster's weighted cross-products (clusters, r + d, r + d) about the group means."""
        cells = self.cells
        weighted = cells.by_cluster(cells.scatter[:, :, 0] * cells.group_weights) * cells.cluster_weights
        return np.ascontiguousarray(np.moveaxis(weighted, -1, 0))

    @cached_property
    def _constant(self) -> Floats:
        """What each group adds to the deviance whatever the moments are."""
        cells = self.cells
        return cells.noisy.sum() * np.log(cells.counts) + cells.observed.sum(axis=(0, 1)) * math.log(
            2 * math.pi
        )
