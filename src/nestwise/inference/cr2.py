"""The bias-reduced sandwich of Bell and McCaffrey (2002), with Satterthwaite's degrees of freedom.

Residuals are smaller than the errors that they stand for, most of all in a cluster of high leverage. CR2
multiplies each cluster's residuals by the matrix that makes the sandwich unbiased if the working model holds.
The definitions are those of Pustejovsky and Tipton (2018).
"""

from dataclasses import dataclass

import numpy as np

from nestwise.inference.sandwich import Uncertainty, blank, sandwich
from nestwise.inference.working import Working, group_products, spread_back, whiten_nested
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_sums

Levels = list[tuple[Floats, Integers]]  # each level's loadings (rows, q) and starts, outermost first
_STEP = 0.6  # of the trapezoid rule in `mixed_levers`, whose relative error is 4 exp(-pi^2 / step) = 3e-7


@dataclass(frozen=True, eq=False)
class BiasReduced:
    """A `working` model and its adjusted `levers` (rows, r). A call gives contrasts' degrees of freedom."""

    working: Working
    levers: Floats

    @classmethod
    def of(cls, working: Working) -> "BiasReduced":
        """Adjust with the symmetric inverse root of the residuals' covariance."""
        return cls(working, working.levers(0.5))

    def __call__(self, contrasts: Floats) -> Floats:
        return self.working.moments(self.levers, contrasts)[1]

    def cov(self, residuals: Floats) -> Floats:
        """Return the covariance (p, p) of the coefficients, from the whitened `residuals` (rows,)."""
        scores = run_sums(self.levers * residuals[:, None], self.working.starts)
        return blank(sandwich(self.working.back, scores.T @ scores), list(self.working.single_cluster_terms))

    def uncertainty(self, residuals: Floats, others: Floats) -> Uncertainty:
        """Return `cov` as the first block of the covariance `others` (k, k) of all parameters."""
        p, cov = len(self.working.back), others.copy()
        cov[:p], cov[:, :p] = 0.0, 0.0
        cov[:p, :p] = self.cov(residuals)
        return Uncertainty("cr2", cov, self, self.working.single_cluster_terms)


def mixed_levers(working: Working, x: Floats, levels: Levels) -> Floats:
    """Return the whitened levers of a nested linear mixed model, as clubSandwich has them for lmer.

    A cluster's rows have the covariance V = I + sum of L L' over the `levels`, and its residuals S = V - X
    X', where X is `x` on the scale of ``working.basis``. The adjustment A is the symmetric solution of A S A
    = V. It has no form of low rank, but with R the real part of inv(V + i t),

        A - I = (2 / pi) * integral over t > 0 of R X inv(I - X' R X) X' R,

    and each value of that integrand takes time linear in the rows.
    """
    starts, r = working.starts, x.shape[1]
    largest = 1 + sum(run_sums((loadings**2).sum(axis=1), own).max() for loadings, own in levels)
    free = 1 - np.linalg.eigvalsh(group_products(working.basis, working.basis, starts))
    least = np.sqrt(free[free > 1e-9].min(initial=1.0))
    solved = _shifted_solve(x, levels, 0.0)
    levers = solved.copy()
    for node, t in enumerate(np.exp(np.arange(np.log(0.01 * least), np.log(300 * largest), _STEP))):
        resolved = _shifted_solve(x, levels, t)
        inner = np.eye(r) - group_products(x, resolved, starts)
        step = np.linalg.solve(inner, group_products(resolved, solved, starts))
        below = 1 / (1 - np.exp(-_STEP)) if node == 0 else 1.0  # further down, the integrand is constant
        levers += 2 / np.pi * _STEP * t * below * spread_back(resolved, step, starts)
    effects = (spread_back(part, group_products(part, levers, own), own) for part, own in levels)
    return whiten_nested(sum(effects, levers), levels)


def _shifted_solve(columns: Floats, levels: Levels, t: float) -> Floats:
    """Return the real part of ``inv(V + i t) @ columns``, by Woodbury's identity at each level."""
    solved: np.ndarray = np.hstack([columns, *(loadings for loadings, _ in levels)]) / (1 + 1j * t)
    for loadings, starts in reversed(levels):
        q = loadings.shape[1]
        products = group_products(loadings, solved, starts)
        step = np.linalg.solve(np.eye(q) + products[..., -q:], products[..., :-q])
        solved = solved[:, :-q] - spread_back(solved[:, -q:], step, starts)
    return solved.real
