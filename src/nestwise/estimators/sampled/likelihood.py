"""The likelihood of partly sampled groups and its derivatives, on each group's means.

The deviations from the sampled means are as in the latent model. A group's sampled mean of the predictors is
``V + G + D``, where G is the own part of the mean of all members and D the error of sampling. They are
independent, with the covariances ``Sigma_2 + Sigma_1 / N`` and ``Sigma_1 (1 / n - 1 / N)``.

Let z hold that mean, and the outcome's mean less beta_2 times it. A cluster's z have the covariance
``diag(A_j) + W M W'``. A_j is the group's own. ``W_j = [I, b_j]``, where b_j is the covariance of the group's
G with the effect of the cluster's mean, of which G is a part.

Arrays are laid out as in `numerics.pointwise`, and ``by_x`` is the derivative by x.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nestwise.estimators.contextual.deviations import predictor_deviations, within_products
from nestwise.estimators.contextual.sample import Sample
from nestwise.estimators.sampled.shares import Shares
from nestwise.numerics.arrays import Floats
from nestwise.numerics.pointwise import (
    gram,
    identity,
    inner,
    invert,
    matmul,
    matvec,
    outer,
    plus_transpose,
    transpose,
)
from nestwise.numerics.runs import run_codes, run_sums


class SampledBlocks(NamedTuple):
    """The standardised parameters: P (p, m), gamma (p,), beta (3, m), and the roots of Sigma and tau."""

    paths: np.ndarray
    further: np.ndarray
    slopes: np.ndarray
    roots: np.ndarray
    residual: np.ndarray


class _Means(NamedTuple):
    """The log density of the z, their `weighted` residuals, and the derivatives by A, b and M's corner."""

    llf: Floats
    weighted: Floats
    by_own: Floats
    by_link: Floats
    by_shared: Floats


@dataclass(frozen=True, eq=False)
class SampledLikelihood:
    """The likelihood of a `sample` with `m` split predictors, of which these `shares` were sampled."""

    sample: Sample
    m: int
    shares: Shares

    def __call__(self, blocks: SampledBlocks) -> tuple[Floats, SampledBlocks]:
        """Return each cluster's log-likelihood of the standardised data, and its derivatives."""
        (paths, further, slopes, roots, residual), m, p = blocks, self.m, len(blocks.further)
        n, (member, share, _), total = self.sample.statistics.sizes, self.shares, self._total
        sigma, gap, step = [gram(root) for root in roots], slopes[0] - slopes[1], slopes[2] - slopes[1]
        llf, by_paths, by_within = predictor_deviations(self._products, self._df, paths, sigma[0])
        contrast = np.concatenate([-further, -slopes[0], np.ones_like(residual[:1])])
        with_residual = matvec(self._products, contrast) / residual[0] ** 2
        squares = inner(with_residual, contrast)
        llf += self._constant - 0.5 * (self._df * np.log(residual[0] ** 2) + squares)

        predictors, means = self._means(blocks, sigma)
        by_x, by_y, by_own = means.weighted[:m], means.weighted[m], means.by_own
        on_further = total(self._columns[:p] * by_y)
        on_parts = total(self._further_parts * by_y)
        by_paths += total(outer(self._columns[:p], by_x - slopes[1] * by_y))
        by_paths += np.einsum("lp...,lm...->pm...", on_parts, slopes)
        by_slopes = np.einsum("lp...,pm...->lm...", on_parts, paths)
        by_slopes[0] += with_residual[p:-1]
        by_slopes[1] += total(predictors * by_y)

        # Through A: the sampling error D is in the predictors' mean and, times the gap, in the outcome's.
        by_error = total(by_own[m] * (1 / n - member))
        by_gap = 2 * (by_error[:m] + by_error[m] * gap)
        by_sigma = [
            by_within + total(by_own[:m, :m] / n) + outer(by_gap - by_error[m] * gap, gap),
            total(by_own[:m, :m]),
            np.zeros_like(by_within),
        ]
        by_gap, by_step = matvec(sigma[0], by_gap), np.zeros_like(by_gap)
        by_tau = [
            (squares - self._df) / (2 * residual[0] ** 2) + total(by_own[m, m] / n),
            total(by_own[m, m]),
        ]
        by_tau.append(np.zeros_like(llf))
        if self.sample.depth == 3:  # through b and M
            by_tau[2], by_sigma[2] = means.by_shared[m, m], means.by_shared[:m, :m]
            links = total(means.by_link * share * member), total(means.by_link * share)
            for level, (link, part) in enumerate(
                zip((*links, 2 * means.by_shared[m, :m]), (*self._whole, 1), strict=True)
            ):
                by_sigma[level] = by_sigma[level] + outer(link + by_tau[2] * part * step, step)
                by_step += matvec(sigma[level], link + 2 * by_tau[2] * part * step)
        by_slopes += np.array([by_gap, -by_gap - by_step, by_step])
        by_roots = np.array(
            [matmul(plus_transpose(by), root) for by, root in zip(by_sigma, roots, strict=True)]
        )
        by_further = with_residual[:p] + on_further
        return llf + means.llf, SampledBlocks(
            by_paths, by_further, by_slopes, by_roots, 2 * residual * by_tau
        )

    def expected(self, blocks: SampledBlocks) -> tuple[Floats, Floats, Floats, Floats]:
        """Return, given the data, the parts x[L2] and x[L3] (m, points, groups), and the effects u and v."""
        m, (member, share, _), step = self.m, self.shares, blocks.slopes[2] - blocks.slopes[1]
        sigma, codes = [gram(root) for root in blocks.roots], self._codes
        weighted = self._means(blocks, sigma)[1].weighted
        summed, own = self._total(weighted), sigma[1] + sigma[0] * member
        pull = step * summed[m]
        cluster = matvec(sigma[2], summed[:m] + pull)
        group = cluster[..., codes] + matvec(own, weighted[:m] + share * pull[..., codes])
        cluster += self._total(share * matvec(own, weighted[:m]))
        cluster += matvec(sigma[0] * self._whole[0] + sigma[1] * self._whole[1], pull)
        middle, top = (matvec(transpose(blocks.paths), part) for part in self._further_parts[1:])
        u, v = blocks.residual[1:] ** 2 * [weighted[m], summed[m][..., codes]]
        return middle + group - cluster[..., codes], top + cluster[..., codes], u, v

    def _means(self, blocks: SampledBlocks, sigma: list[Floats]) -> tuple[Floats, _Means]:
        """Return the residuals of the predictors' means, and the density of the z."""
        (paths, further, slopes, _, residual), m, p = blocks, self.m, len(blocks.further)
        n, (member, share, _), total = self.sample.statistics.sizes, self.shares, self._total
        predictors = self._columns[p:-1] - matvec(transpose(paths), self._columns[:p])
        outcome = self._columns[-1] - inner(further, self._columns[:p]) - inner(slopes[1], predictors)
        outcome -= np.einsum("lp...,pl...->...", self._further_parts, matmul(paths, transpose(slopes)))
        z, gap = np.concatenate([predictors, outcome[None]]), slopes[0] - slopes[1]
        error = matvec(sigma[0], gap) * (1 / n - member)
        variance = inner(error, gap) + residual[1] ** 2 + residual[0] ** 2 / n
        precision, log_determinant = invert(_bordered(sigma[1] + sigma[0] / n, error, variance))
        weighted = matvec(precision, z)
        if self.sample.depth == 2:
            by_own = 0.5 * (outer(weighted, weighted) - precision)
            llf = -0.5 * (log_determinant + inner(weighted, z))
            return predictors, _Means(llf, weighted, by_own, np.empty(0), np.empty(0))

        step, d = slopes[2] - slopes[1], m + 1
        with_step = [matvec(part, step) for part in sigma]
        link = share * (with_step[1] + with_step[0] * member)
        scaled = np.concatenate([precision, matvec(precision[:, :m], link)[:, None]], axis=1)  # A^-1 W
        sums = total(scaled)
        gram = _bordered(sums[:, :d], sums[:, d], total(inner(link, scaled[:m, d])))
        spread = with_step[2] + self._whole[0] * with_step[0] + self._whole[1] * with_step[1]
        middle = np.zeros_like(gram)
        middle[:d, :d] = _bordered(sigma[2], with_step[2], inner(spread, step) + residual[2] ** 2)
        middle[m, d] = middle[d, m] = 1.0
        stacked = np.nan_to_num(identity(d + 1) + matmul(middle, gram)).transpose(2, 3, 0, 1)
        core = np.linalg.solve(stacked, middle.transpose(2, 3, 0, 1)).transpose(2, 3, 0, 1).astype(float, "C")
        evidence = total(matvec(transpose(scaled), z))
        shift = matvec(core, evidence)
        weighted -= matvec(scaled, shift[..., self._codes])
        through, left = matmul(scaled, core[..., self._codes]), (evidence - matvec(gram, shift))[:d]
        return predictors, _Means(
            -0.5 * (total(log_determinant + inner(weighted, z)) + np.log(np.linalg.det(stacked))),
            weighted,
            0.5 * (outer(weighted, weighted) - precision + matmul(through, transpose(scaled))),
            weighted[:m] * shift[d][..., self._codes] - through[:m, d],
            0.5 * (outer(left, left) - gram[:d, :d] + matmul(matmul(gram[:d], core), gram[:, :d])),
        )

    def _total(self, values: Floats) -> Floats:
        """Sum the last axis over each cluster's groups."""
        first = self.sample.statistics.first
        return values if self.sample.depth == 2 else np.add.reduceat(values, first[:-1], axis=-1)

    @cached_property
    def _codes(self) -> np.ndarray:
        return run_codes(self.sample.statistics.first)

    @cached_property
    def _whole(self) -> Floats:
        return self.shares.whole(self.sample.statistics.first)

    @cached_property
    def _columns(self) -> Floats:
        return self.sample.statistics.means.T[:, None].copy()

    @cached_property
    def _further_parts(self) -> Floats:
        data, levels = self.sample.statistics, self.sample.levels[: -self.m - 1]
        parts = self.shares.further_parts(data.means[:, : len(levels)], levels, data.sizes, data.first)
        return parts[:, :, None].copy()

    @cached_property
    def _products(self) -> Floats:
        return within_products(self.sample)

    @cached_property
    def _df(self) -> Floats:
        return run_sums(self.sample.statistics.sizes - 1, self.sample.statistics.first)

    @cached_property
    def _constant(self) -> Floats:
        n, noisy = self.sample.statistics.sizes, (self.sample.levels[-self.m - 1 :] == 0).sum()
        return -0.5 * self._total(noisy * np.log(n) + (noisy * (n - 1) + self.m + 1) * np.log(2 * np.pi))


def _bordered(matrix: Floats, edge: Floats, corner: Floats) -> Floats:
    """Add a last row and column to a symmetric matrix."""
    whole = np.empty((len(matrix) + 1, len(matrix) + 1, *corner.shape))
    whole[:-1, :-1], whole[:-1, -1], whole[-1, :-1], whole[-1, -1] = matrix, edge, edge, corner
    return whole
