"""Adaptive quadrature over a cluster's random slopes, which are the one part that is not jointly normal.

A random slope multiplies a latent part or a missing value, and a product of normal variables is not normal.
Given the slopes, though, the model is (Rockwood 2020). So the s slopes are written as a root of their
covariance times a standard normal t, and the normal likelihood is averaged over nodes of t.

The nodes follow each cluster's posterior in two steps. A linear model on the observed columns says how that
posterior moves with the parameters. What this guide misses is measured by the quadrature itself.

Arrays are laid out as in `numerics.pointwise`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nestwise.numerics import hermite
from nestwise.numerics.arrays import Floats
from nestwise.numerics.pointwise import (
    gram,
    identity,
    inner,
    inverse_cholesky,
    matmul,
    matvec,
    outer,
    transpose,
)

# The nodes for each random slope that are tried in turn, by the number of slopes.
POINTS = {1: (3, 5, 8, 14, 24, 48, 96, 192), 2: (3, 4, 6, 9, 13, 19, 28, 44), 3: (3, 4, 6, 9, 13, 18)}
AGREEMENT = 1e-4  # between the log-likelihoods of two rules, summed over the clusters' differences
_AT_A_TIME = 12_000  # nodes x points x groups, so that the arrays stay in the cache
_LEAST_SPREAD = 0.01  # of a rule's variance, which the next one keeps even if one node took all the weight

# From t (s, nodes, points, clusters) to the log density and some values, each (..., nodes, points, clusters).
Integrand = Callable[[Floats], tuple[Floats, Sequence[Floats]]]


class Guide(NamedTuple):
    """A linear mixed model with n coefficients, and q random effects at the top level with the slopes last.

    With its whitened designs X and Z, the fields are each cluster's Z'Z (q, q, 1, clusters),
    Z'y (q, 1, clusters) and Z'X (q, n, 1, clusters).
    """

    information: Floats
    evidence: Floats
    overlap: Floats

    def posterior(self, coef: Floats, root: Floats, slopes: int) -> "Placement":
        """Return the posterior of t, where the effects are `root` (q, q, points, 1) times (..., t)."""
        precision = identity(len(root)) + matmul(transpose(root), matmul(self.information, root))
        half, _ = inverse_cholesky(precision)  # the covariance is half' half
        evidence = matvec(transpose(root), self.evidence - matvec(self.overlap, coef))
        mean = matvec(transpose(half), matvec(half, evidence))
        return Placement(mean[-slopes:], transpose(half)[-slopes:, -slopes:])


class Placement(NamedTuple):
    """Takes a standard node to ``mean + factor @ node``. The factor is upper triangular."""

    mean: Floats
    factor: Floats

    def after(self, first: "Placement") -> "Placement":
        """Return the placement that applies `first`, and then this one."""
        return Placement(self.mean + matvec(self.factor, first.mean), matmul(self.factor, first.factor))


@dataclass(frozen=True, eq=False)
class Rule:
    """A Gauss-Hermite rule: its `rung` in `POINTS`, and the `correction` to what the guide places.

    One evaluation of the integrand runs over so many `groups`.
    """

    slopes: int
    groups: int
    rung: int
    correction: Placement

    @classmethod
    def first(cls, slopes: int, groups: int) -> "Rule":
        """Return the coarsest rule, which trusts the guide."""
        return cls(slopes, groups, 0, Placement(np.zeros((slopes, 1, 1)), identity(slopes)))

    @property
    def is_finest(self) -> bool:
        """Whether no rule has more nodes."""
        return self.rung + 1 == len(POINTS[self.slopes])

    def nodes(self, guided: Placement) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield a few standard nodes at a time, with their t and their log weights under t's prior."""
        mean, factor = guided.after(self.correction)
        log_volume = np.log(np.einsum("aa...->a...", factor)).sum(axis=0)
        table = hermite.product(self.slopes, POINTS[self.slopes][self.rung]).T[..., None, None]
        some = max(_AT_A_TIME // (mean.shape[1] * self.groups), 1)
        for low in range(0, table.shape[1], some):
            log_weights, nodes = table[0, low : low + some], table[1:, low : low + some]
            t = mean[:, None] + matvec(factor[:, :, None], nodes)
            yield nodes, t, log_weights + log_volume - 0.5 * inner(t, t)

    def average(self, guided: Placement, integrand: Integrand) -> tuple[Floats, list[Floats]]:
        """Return the log of the integral (points, clusters), and the posterior means of the values."""
        return _average((log_weights, *integrand(t)) for _, t, log_weights in self.nodes(guided))

    def settled(self, guided: Placement, density: Callable[[Floats], Floats]) -> tuple["Rule", Floats]:
        """Return the first rule from this one on that agrees with the next, or the last; and its integral."""
        rule = self
        llf, measured = rule._measure(guided, density)
        while not rule.is_finest:
            finer = replace(rule, rung=rule.rung + 1, correction=measured)
            finer_llf, measured = finer._measure(guided, density)
            if np.abs(finer_llf - llf).sum() < AGREEMENT:
                break
            rule, llf = finer, finer_llf
        return rule, llf

    def recentred(self, guided: Placement, density: Callable[[Floats], Floats], finer: bool) -> "Rule":
        """Return this rule, or the next `finer` one, centred on the posterior that this one measures."""
        rung = self.rung + 1 if finer else self.rung
        return replace(self, rung=rung, correction=self._measure(guided, density)[1])

    def _measure(self, guided: Placement, density: Callable[[Floats], Floats]) -> tuple[Floats, Placement]:
        """Return the log of the integral, and the correction that matches the posterior's two moments."""
        llf, (mean, squares) = _average(
            (log_weights, density(t), (nodes, outer(nodes, nodes)))
            for nodes, t, log_weights in self.nodes(guided)
        )
        cov = (1 - _LEAST_SPREAD) * (squares - outer(mean, mean)) + _LEAST_SPREAD * identity(self.slopes)
        half, _ = inverse_cholesky(cov)
        half, _ = inverse_cholesky(gram(transpose(half)))  # of the precision, so that cov is half' half
        return llf, self.correction.after(Placement(mean, transpose(half)))


def _average(batches: Iterator[tuple[Floats, Floats, Sequence[Floats]]]) -> tuple[Floats, list[Floats]]:
    """Sum over batches of nodes, each with its log weights, log densities and values.

    The sums are kept relative to the largest term so far, so that nothing overflows.
    """
    largest: Floats | float = -np.inf
    total: Floats | float = 0.0
    sums: list[Floats] = []
    for log_weights, log_density, values in batches:
        terms = log_weights + log_density
        before, largest = largest, np.maximum(largest, terms.max(axis=0))
        weights, kept = np.exp(terms - largest), np.exp(before - largest)
        total = total * kept + weights.sum(axis=0)
        added = [np.einsum("...npk,npk->...pk", value, weights) for value in values]
        sums = [old * kept + new for old, new in zip(sums, added, strict=True)] if sums else added
    return largest + np.log(total), [part / total for part in sums]
