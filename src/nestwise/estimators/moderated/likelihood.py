"""The latent model's likelihood with interactions and random slopes, and its derivatives, by group.

It has three factors. The predictors' density leaves D normal: the distance of their observed mean from the
latent one. The outcome's deviations from its mean do not depend on D, and leave the effects u normal. Only
the outcome's mean is left. Given D it is normal, with a mean that is linear in D and a variance that is
quadratic in the entries with a random slope. Those are integrated by adaptive quadrature, the others exactly.

By Price's theorem, the derivatives of that integral by the mean and covariance of D are expectations of the
integrand's first and second derivatives by D. Those are Hermite polynomials, and need no inverse covariance.

Arrays are laid out as in `numerics.pointwise`, and ``by_x`` is the derivative by x.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nestwise.estimators.contextual.deviations import predictor_deviations, within_products
from nestwise.estimators.contextual.sample import Sample
from nestwise.numerics import hermite
from nestwise.numerics.arrays import Floats, Integers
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

# The points for each random slope that are tried in turn, by the number of those.
POINTS = {0: (1,), 1: (8, 14, 24, 48, 96, 192), 2: (5, 8, 12, 18, 28, 44), 3: (4, 6, 9, 13, 18)}
_AGREEMENT = 1e-4  # between the log-likelihoods of two rules, summed over the groups' differences
_NODES = 50_000  # at a time


class SlopesBlocks(NamedTuple):
    """The standardised parameters: P (p, m), gamma (p,), B (2, m, k), and roots of Sigma, T and sigma2."""

    paths: np.ndarray
    further: np.ndarray
    slopes: np.ndarray
    roots: np.ndarray
    effects: np.ndarray
    residual: np.ndarray


class _Integral(NamedTuple):
    """The log density of the outcome's mean, D given that mean, and the derivatives by its arguments."""

    llf: Floats
    distance: Floats
    by_level: Floats
    by_tilt: Floats
    by_effects_cov: Floats
    by_mean: Floats
    by_cov: Floats


@dataclass(frozen=True, eq=False)
class SlopesLikelihood:
    """The likelihood of a two-level `sample` with `m` split predictors, of which some have `random` slopes.

    `moderators` (k, groups) are the reference's h, standardised. `rung` is the rule's place in `POINTS`.
    """

    sample: Sample
    m: int
    moderators: Floats
    random: Integers
    rung: int = 0

    def __call__(self, blocks: SlopesBlocks) -> tuple[Floats, SlopesBlocks]:
        """Return each group's log-likelihood of the standardised data, and its derivatives."""
        return self.evaluate(blocks)[:2]

    def finer(self) -> "SlopesLikelihood | None":
        """Return the same likelihood with the next rule, if there is one."""
        return replace(self, rung=self.rung + 1) if self.rung + 1 < len(POINTS[len(self.random)]) else None

    def accurate(self, blocks: SlopesBlocks) -> "tuple[SlopesLikelihood, float]":
        """Return the first rule from this one that agrees with the next, or the last, with its value."""
        likelihood, llf = self, self(blocks)[0]
        while finer := likelihood.finer():
            if np.abs((next_llf := finer(blocks)[0]) - llf).sum() < _AGREEMENT:
                break
            likelihood, llf = finer, next_llf
        return likelihood, float(llf.sum())

    def evaluate(self, blocks: SlopesBlocks) -> tuple[Floats, SlopesBlocks, Floats, Floats, Floats]:
        """Return those, and the expected D (m, ...) and u (1 + m, ...) given the data, and u's variances."""
        (paths, further, slopes, roots, effects, residual), n = blocks, self.sample.statistics.sizes
        (p, m), columns, products = paths.shape[:2], self._columns, self._products
        inside = columns[:p] * (self.sample.levels[:p] == 0)[:, None, None]
        within, between = (matvec(level, self.moderators[:, None]) for level in slopes)
        sigma2 = residual[0] ** 2

        # The predictors.
        sigma = [gram(root) for root in roots]
        llf, by_paths, by_within = predictor_deviations(products, n - 1, paths, sigma[0])
        noise, surprise = sigma[0] / n, columns[p:-1] - matvec(transpose(paths), columns[:p])
        precision, log_determinant = invert(sigma[1] + noise)
        weighted, gain = matvec(precision, surprise), matmul(noise, precision)
        mean, cov = matvec(gain, surprise) + matvec(transpose(paths), inside), matmul(gain, sigma[1])
        llf += self._constant - 0.5 * (log_determinant + inner(weighted, surprise))

        # The outcome's deviations.
        contrast = np.empty((p + m + 1, *llf.shape))
        contrast[:p], contrast[p:-1], contrast[-1] = -further, -within, 1.0
        with_residual = matvec(products, contrast) / sigma2
        squares, evidence = inner(with_residual, contrast), with_residual[p - 1 : -1].copy()
        evidence[0], information = 0.0, self._slope_products / sigma2
        core, log_determinant = invert(
            identity(effects.shape[1]) + matmul(transpose(effects), matmul(information, effects))
        )
        u_cov = matmul(matmul(effects, core), transpose(effects))
        u = matvec(u_cov, evidence)
        llf -= 0.5 * ((n - 1) * np.log(sigma2) + log_determinant + squares - inner(evidence, u))

        # The outcome's mean.
        centred = columns[p:-1] - paths[0]
        level = columns[-1] - inner(further, columns[:p]) - inner(between, centred) - u[0]
        arguments = level, within - between + u[1:], u_cov, sigma2 / n, mean, cov
        some = max(_NODES // (self._rule[0].size * len(level)), 1)
        runs = [self._integrate(*(a[..., j : j + some] for a in arguments)) for j in range(0, len(n), some)]
        found = _Integral._make(np.concatenate(parts, axis=-1) for parts in zip(*runs, strict=True))

        by_u = np.concatenate([-found.by_level[None], found.by_tilt])
        kept, left = identity(m + 1) - matmul(information, u_cov), evidence - matvec(information, u)
        by_t = 0.5 * (outer(left + 2 * matvec(kept, by_u), left) - matmul(kept, information))
        by_t += matmul(matmul(kept, found.by_effects_cov), transpose(kept))
        expected = u + matvec(u_cov, by_u)
        by_information = outer(0.5 * u - expected, u) - 0.5 * u_cov
        by_information -= (half_change := matmul(matmul(u_cov, found.by_effects_cov), u_cov))
        by_sigma2 = 0.5 * (squares - n + 1) - inner(expected, evidence)
        by_sigma2 -= np.einsum("ab...,ab...->...", by_information, information)
        by_sigma2 = by_sigma2 / sigma2 + found.by_effects_cov[0, 0] / n
        by_contrast = matvec(products[:, p:-1], expected[1:]) / sigma2 - with_residual
        by_slopes = found.by_tilt - by_contrast[p:-1], -found.by_level * centred - found.by_tilt

        by_total = 0.5 * (outer(weighted, weighted) - precision)
        by_between, by_noise = (
            by_total
            + outer(matvec(transpose(share), found.by_mean), weighted)
            + matmul(matmul(transpose(share), found.by_cov), share)
            for share in (-gain, identity(m) - gain)
        )
        by_paths += outer(columns[:p], weighted - matvec(transpose(gain), found.by_mean))
        by_paths += outer(inside, found.by_mean)
        by_paths[0] += found.by_level * between
        derivatives = SlopesBlocks(
            by_paths,
            -by_contrast[:p] - found.by_level * columns[:p],
            np.array([outer(by, self.moderators[:, None]) for by in by_slopes]),
            np.array(
                [
                    matmul(plus_transpose(by_within + by_noise / n), roots[0]),
                    matmul(plus_transpose(by_between), roots[1]),
                ]
            ),
            matmul(plus_transpose(by_t), effects),
            2 * residual * by_sigma2,
        )
        variances = np.einsum("aa...->a...", u_cov + 2 * half_change) - (expected - u) ** 2
        return llf + found.llf, derivatives, found.distance, expected, variances

    def _integrate(
        self, level: Floats, tilt: Floats, u_cov: Floats, noise: Floats, mean: Floats, cov: Floats
    ) -> _Integral:
        """Integrate the normal density of ``level - tilt @ D`` over D, which has this `mean` and `cov`.

        Its variance is ``k @ u_cov @ k + noise``, where k is 1 and then D.
        """
        rest, root = cov.copy(), np.zeros((len(mean), len(self.random), *level.shape))
        for column, a in enumerate(self.random):  # Cholesky's first columns, and what they leave
            root[:, column] = rest[a] / np.sqrt(np.maximum(rest[a, a], 1e-300))
            rest -= outer(root[:, column], root[:, column])
        with_rest = matvec(rest, tilt)
        noise, k = noise + inner(with_rest, tilt), np.concatenate([np.ones_like(level)[None], mean])

        # The nodes follow the posterior that a constant variance would give.
        typical = noise + inner(k, matvec(u_cov, k)) + np.einsum("ab...,ab...->...", u_cov[1:, 1:], cov)
        reach = matvec(transpose(root), tilt)
        whole, typical = np.sqrt(typical + inner(reach, reach)), np.sqrt(typical)
        log_weights, nodes = self._rule[0], self._rule[1:]
        shift = (level - inner(tilt, mean)) / whole**2 - inner(reach, nodes) / (whole * (whole + typical))
        t = nodes + reach[:, None] * shift
        k = k[:, None].repeat(len(log_weights), axis=1)
        k[1:] += matvec(root, t)

        variance = noise + inner(k, matvec(u_cov, k))
        residual = level - inner(tilt, k[1:])
        first = residual / variance
        terms = log_weights - 0.5 * (inner(t, t) + first * residual + np.log(variance))
        largest = terms.max(axis=0)
        weights = np.exp(terms - largest)
        total = weights.sum(axis=0)
        weights /= total
        second = first * first - 1 / variance
        third = first * (second - 2 / variance)
        fourth = first * third - 3 * second / variance

        by_k, with_third, plain = (np.einsum("aq...,q...->a...", k, weights * h) for h in (first, third, 1.0))
        with_second, with_fourth = (
            np.einsum("aq...,bq...->ab...", k * (weights * h), k) for h in (second, fourth)
        )
        slopes = u_cov[1:]
        curved = with_second[0, 0] * (outer(tilt, tilt) + slopes[:, 1:])
        curved += plus_transpose(outer(tilt, matvec(slopes, with_third)))
        return _Integral(
            largest + np.log(total * typical / whole),
            plain[1:] + by_k[0] * with_rest,
            -by_k[0],
            by_k[1:] + with_second[0, 0] * with_rest,
            0.5 * with_second,
            by_k[0] * tilt + matvec(slopes, with_second[0]),
            0.5 * (curved + matmul(matmul(slopes, with_fourth), transpose(slopes))),
        )

    @cached_property
    def _rule(self) -> Floats:
        return hermite.product(len(self.random), POINTS[len(self.random)][self.rung]).T[..., None, None]

    @cached_property
    def _columns(self) -> Floats:
        return self.sample.statistics.means.T[:, None].copy()

    @cached_property
    def _products(self) -> Floats:
        return within_products(self.sample)

    @cached_property
    def _slope_products(self) -> Floats:
        """The cross-products of the effects' columns about their means: those of the intercept are zero."""
        products = self._products[-self.m - 2 : -1, -self.m - 2 : -1].copy()
        products[0] = products[:, 0] = 0.0
        return products

    @cached_property
    def _constant(self) -> Floats:
        n = self.sample.statistics.sizes
        return -0.5 * (self.m + 1) * (np.log(n) + n * np.log(2 * np.pi))
