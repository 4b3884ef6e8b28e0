"""The likelihood of `reference` and its exact gradient, in time linear in the rows.

Whitening the rows leaves an ordinary nested model, whose effects are eliminated from the innermost level
outwards. The same steps, run backwards, give the distribution of the effects given the data; under REML that
includes the coefficients. By Fisher's identity the gradient is then the expected gradient of the residuals'
own log density, which needs only their expected products. Those are held as a few columns of *errors*: the
residuals at the predicted effects, and one column for each effect that is uncertain.

A point is the entries of the effects' root S, the free form of C, and one more than the slopes of the log
variance. The effects are S v, with v standard normal. Rows and groups are the last axis of every array.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nestwise.estimators.crossed.covariance import Roots
from nestwise.estimators.residuals.covariances import Independent, Scores
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.pointwise import inverse_cholesky
from nestwise.numerics.runs import run_codes
from nestwise.numerics.symmetric import square_root
from nestwise.progress import evaluated


@dataclass(frozen=True, eq=False)
class WhitenedLikelihood:
    """Standardised data on rows that are sorted by group.

    Attributes
    ----------
    table : (p + 1 + q, rows)
        The columns x, y and z.
    predictors : (w, rows)
        Those of the log variance, centred.
    starts, widths : one for each level, outermost first
        Each group's first row, and the number of its effects. Only a lone level may have none.
    roots : Roots or None
        The form of S, if there are effects.
    origin
        The values from which the free form of the `covariance` is measured.
    inside : an array for each level, and one for the rows
        The power of each unit's likelihood inside the unit above it.
    """

    table: Floats
    predictors: Floats
    starts: tuple[Integers, ...]
    widths: tuple[int, ...]
    roots: Roots | None
    covariance: Independent
    origin: Floats
    inside: tuple[Floats, ...]
    reml: bool

    @property
    def p(self) -> int:
        """The number of coefficients."""
        return len(self.table) - 1 - sum(self.widths)

    @cached_property
    def children(self) -> list[Integers]:
        """For each level, where its groups start among the units of the next: groups, or at last the rows."""
        return [*(np.searchsorted(inner, outer) for outer, inner in pairwise(self.starts)), self.starts[-1]]

    @cached_property
    def overall(self) -> list[Floats]:
        """The weights of each level's groups and of the rows, times those of all groups above them."""
        overall = [self.inside[0]]
        for weights, starts in zip(self.inside[1:], self.children, strict=True):
            overall.append(weights * overall[-1].repeat(np.diff(starts)))
        return overall

    def split(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the entries of S, the free form of C, and the slopes of the log variance."""
        entries = len(self.roots or ())
        slopes = entries + self.covariance.size
        return point[:entries], point[entries:slopes], point[slopes:] - 1

    def at(self, point: Floats) -> "WhitenedPoint":
        """Evaluate the likelihood. Raises `LinAlgError` where there is none."""
        evaluated()
        return WhitenedPoint(self, point)


class _Eliminated(NamedTuple):
    """A level's inverse Cholesky factor (q, q, groups), and its factor's entries for the earlier columns."""

    whitener: Floats
    entries: Floats


class WhitenedPoint:
    """The likelihood at one point, with the coefficients at their best.

    Attributes
    ----------
    llf : float
    beta, cov : (p,) and (p, p)
        The generalised least-squares coefficients of the standardised columns, and their covariance.
    white : (p + 1 + q, rows)
        The whitened table.
    """

    def __init__(self, likelihood: WhitenedLikelihood, point: Floats) -> None:
        self.likelihood, self.point = likelihood, point
        entries, free, slopes = likelihood.split(point)
        p, weights = likelihood.p, likelihood.overall[-1]
        self.root = np.zeros((0, 0)) if likelihood.roots is None else likelihood.roots.matrix(entries)
        self.factor = likelihood.covariance.factor(free, likelihood.origin)
        self._scaled = likelihood.table
        log_diagonal = self.factor.log_diagonal - np.log(2 * np.pi) / 2
        if len(slopes):
            log_sd = slopes @ likelihood.predictors / 2
            self._scaled, log_diagonal = likelihood.table * np.exp(-log_sd), log_diagonal - log_sd
        self.white = self.factor.whiten(self._scaled)
        self.llf = float((weights * log_diagonal).sum())

        products = (self.white[: p + 1] * weights) @ self.white[: p + 1].T
        self._steps: list[_Eliminated] = []
        if len(self.root):
            products -= self._eliminate()
        triangle = np.linalg.cholesky(products[:p, :p])
        self._cov_root = np.linalg.inv(triangle).T
        explained = products[p, :p] @ self._cov_root
        self.beta, self.cov = self._cov_root @ explained, self._cov_root @ self._cov_root.T
        self.llf -= (products[p, p] - explained @ explained) / 2
        if likelihood.reml:
            self.llf -= np.log(triangle.diagonal()).sum() - p * np.log(2 * np.pi) / 2

    @cached_property
    def gradient(self) -> Floats:
        """The derivative of `llf` by the point."""
        likelihood, scores = self.likelihood, self._scores
        weights = likelihood.overall[-1]
        parts = [
            self._by_root @ likelihood.overall[-2],
            scores.by_free @ weights[scores.rows],
            likelihood.predictors @ (scores.by_log_variance * weights),
        ]
        return np.concatenate(parts)

    def cluster_scores(self) -> Floats:
        """Return each top-level cluster's derivative (clusters, p + k) by the coefficients and the point."""
        likelihood, scores = self.likelihood, self._scores
        weights, clusters = likelihood.overall[-1], run_codes(likelihood.starts[0])
        residuals = self.factor.whiten(self._errors[:1])
        parts = [
            (self.white[: likelihood.p] * (residuals * weights), clusters),
            (self._by_root * likelihood.overall[-2], clusters[likelihood.starts[-1][:-1]]),
            (scores.by_free * weights[scores.rows], clusters[scores.rows]),
            (likelihood.predictors * (scores.by_log_variance * weights), clusters),
        ]
        return np.column_stack([np.bincount(owners, line) for lines, owners in parts for line in lines])

    def effects(self) -> tuple[Floats, Floats]:
        """Return the mean (q, groups) of each innermost group's effects and those above it, and their root.

        The root (q, q, groups) is that of their covariance, with the coefficients taken as known.
        """
        q, effects = len(self.root), self._posterior[2]
        return -effects[:, 0], effects[:, -q:]

    def by_expected_moments(self) -> Floats:
        """Return the point of the effects' and residuals' expected products: roughly a step of EM."""
        likelihood, effects = self.likelihood, self._posterior[2]
        assert likelihood.roots is not None
        products = np.einsum("acg,bcg->ab", effects, effects) / effects.shape[2]
        root = square_root(likelihood.roots.matrix(likelihood.roots.entries(products)))
        free = likelihood.covariance.free(likelihood.covariance.start(self._errors), likelihood.origin)
        return np.concatenate([likelihood.roots.entries(root), free, 1 + likelihood.split(self.point)[2]])

    def _eliminate(self) -> Floats:
        """Integrate out the effects. Return what they explain of the products (p + 1, p + 1) of x and y."""
        likelihood, fixed = self.likelihood, self.likelihood.p + 1
        weighted, firsts = self.white[fixed:] * likelihood.inside[-1], likelihood.starts[-1][:-1]
        self._z_products = np.array([np.add.reduceat(self.white * z, firsts, axis=1) for z in weighted])
        # A group's front holds the products of its effects' loadings, z S, with [x, y, z S].
        front = _mixed(self.root, self._z_products)
        front[:, fixed:] = self.root @ front[:, fixed:]
        explained = np.zeros((fixed, fixed))
        for level, q in reversed(list(enumerate(likelihood.widths))):
            whitener, log_determinants = inverse_cholesky(front[-q:, -q:] + np.eye(q)[..., None])
            entries = np.einsum("ijg,jag->iag", whitener, front[-q:, :-q])
            self._steps.insert(0, _Eliminated(whitener, entries))
            self.llf -= float(log_determinants @ likelihood.overall[level]) / 2
            for line in entries[:, :fixed]:
                explained += (line * likelihood.overall[level]) @ line.T
            if level:
                left = front[:-q, :-q] - np.einsum("iag,ibg->abg", entries[:, fixed:], entries)
                firsts = likelihood.children[level - 1][:-1]
                front = np.add.reduceat(left * likelihood.inside[level], firsts, axis=2)
        return explained

    @cached_property
    def _posterior(self) -> tuple[Floats, Floats, Floats]:
        """The multiples that give the errors: of [x, y] (p + 1, c), of z S and of z (q, c, innermost groups).

        Column 0 holds the means of -beta, 1 and -v. Each other is their change with one standard normal.
        """
        likelihood, p, q = self.likelihood, self.likelihood.p, len(self.root)
        fixed = np.zeros((p + 1, 1 + (p if likelihood.reml else 0) + q))
        fixed[:p, 0], fixed[p, 0] = -self.beta, 1.0
        if likelihood.reml:
            fixed[:p, 1 : p + 1] = self._cov_root
        spherical = np.empty((0, fixed.shape[1], len(likelihood.starts[0]) - 1))
        for level, (whitener, entries) in enumerate(self._steps):
            own = -fixed.T @ entries[:, : p + 1]
            if level:
                spherical = spherical.repeat(np.diff(likelihood.children[level - 1]), axis=2)
                own -= np.einsum("iag,acg->icg", entries[:, p + 1 :], spherical)
            for effect, line in enumerate(own, len(spherical)):
                line[effect - q] += 1.0
            spherical = np.concatenate([spherical, np.einsum("jig,jcg->icg", whitener, own)])
        return fixed, spherical, _mixed(self.root, spherical)

    @cached_property
    def _errors(self) -> Floats:
        """The errors (c, rows), over the standard deviation that the predictors of the variance give."""
        (fixed, _, effects), sizes = self._posterior, np.diff(self.likelihood.starts[-1])
        errors = fixed.T @ self._scaled[: len(fixed)]
        for own, z in zip(effects, self._scaled[len(fixed) :], strict=True):
            errors += own.repeat(sizes, axis=1) * z
        return errors

    @cached_property
    def _scores(self) -> Scores:
        return self.factor.scores(self._errors)

    @cached_property
    def _by_root(self) -> Floats:
        """Each innermost group's derivative (entries, groups) by S, which is the expected z' inv(R) e v'."""
        (fixed, spherical, effects), roots = self._posterior, self.likelihood.roots
        if roots is None:
            return np.empty((0, len(self.likelihood.starts[-1]) - 1))
        with_errors = fixed.T @ self._z_products[:, : len(fixed)]
        with_errors += np.einsum("abg,bcg->acg", self._z_products[:, len(fixed) :], effects)
        by_entry = -np.einsum("acg,bcg->abg", with_errors, spherical)
        return roots.basis.reshape(len(roots), -1) @ by_entry.reshape(-1, by_entry.shape[2])


def _mixed(matrix: Floats, stack: Floats) -> Floats:
    """Multiply the first axis of `stack` (q, c, groups) by `matrix` (q, q)."""
    return (matrix @ stack.reshape(len(stack), stack.shape[1] * stack.shape[2])).reshape(stack.shape)
