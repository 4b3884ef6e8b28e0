"""The likelihood of `reference`, for a block of samples at once and in time linear in the units.

A group's covariance is a diagonal matrix plus a constant, which the Sherman-Morrison formula inverts.

With V that covariance, r the residuals, C = inv(X' inv(V) X) and the levers A = inv(V) X C, a variance that
changes V by dV changes C by A' dV A, and twice the restricted log-likelihood by

    r' inv(V) dV inv(V) r - tr(inv(V) dV) + tr(inv(C) A' dV A).                                (1)
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # which loads optimize only if it is used
from scipy import special

from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.ascent import ascend
from nestwise.numerics.runs import run_codes

_STARTS = 7  # total variances that are tried first, since unequal errors can give a second maximum
_ROOT = 0.6  # where the search starts


class Evaluated(NamedTuple):
    """The fit at given variances. Coefficients are those of `Restricted.basis`; q counts the variances."""

    llf: Floats  # (samples,)
    coef: Floats  # (samples, k)
    cov: Floats  # (samples, k, k)
    cov_slopes: Floats  # (samples, q, k, k): its derivative by each variance
    scores: Floats  # (samples, groups, q): by each variance
    solved: Floats  # (samples, J): the inverse covariance times the residuals


@dataclass(frozen=True)
class Restricted:
    """Samples `y` and `v` (samples, J), with orthonormal designs `basis` (samples, J, k).

    With `starts`, the units are sorted into groups and the variances are tau2 and sigma2; without, sigma2.
    """

    y: Floats
    v: Floats
    basis: Floats
    starts: Integers | None = None

    @classmethod
    def of(cls, y: Floats, v: Floats, basis: Floats, starts: Integers | None = None) -> "Restricted":
        """Take arrays with any leading axes, which broadcast to those of `y`."""
        units, k = basis.shape[-2:]
        v, basis = np.broadcast_to(v, y.shape), np.broadcast_to(basis, (*y.shape, k))
        return cls(y.reshape(-1, units), v.reshape(-1, units), basis.reshape(-1, units, k), starts)

    def evaluate(self, variances: Floats, which: Integers | slice = slice(None)) -> Evaluated:
        """Evaluate the samples `which`, each at its own `variances` (samples, q).

        With w a unit's precision 1 / (v + sigma2) and m the sum of those in its group, the group has
        inv(V) = diag(w) - tau2 w w' / (1 + tau2 m), and log det V = log(1 + tau2 m) - sum of log w.
        """
        x, y, w = self.basis[which], self.y[which], 1 / (self.v[which] + variances[:, -1:])
        solved = np.concatenate([x, y[..., None]], axis=-1) * w[..., None]  # inv(V) [X y]
        inverse_diagonal, log_determinant = w, -np.log(w).sum(axis=1)
        if self.starts is not None:
            tau2, codes, m = variances[:, :1], run_codes(self.starts), self._sums(w)
            inflation = 1 + tau2 * m
            shrink = w * (tau2 / inflation)[:, codes]
            solved -= shrink[..., None] * self._sums(solved)[:, codes]
            inverse_diagonal = w * (1 - shrink)
            log_determinant += np.log(inflation).sum(axis=1)
        solved_x, solved_y = solved[..., :-1], solved[..., -1]
        information = x.mT @ solved_x
        cov = np.asarray(np.linalg.inv(information), dtype=float)
        levers = solved_x @ cov
        coef = np.einsum("sjk,sj->sk", levers, y)
        solved_r = solved_y - np.einsum("sjk,sk->sj", solved_x, coef)
        distance = np.einsum("sj,sj->s", solved_r, y - np.einsum("sjk,sk->sj", x, coef))
        constant = (x.shape[1] - x.shape[2]) * np.log(2 * np.pi)
        llf = -0.5 * (constant + log_determinant + np.linalg.slogdet(information)[1] + distance)

        # The three terms of equation (1) for sigma2, whose dV is the identity.
        slopes = [levers.mT @ levers]
        scores = [self._sums(solved_r**2 - inverse_diagonal + np.einsum("sjk,sjk->sj", levers, solved_x))]
        if self.starts is not None:
            # For tau2, dV is a block of ones for each group, so each factor is summed over the group first.
            # The entries of a group's inv(V) sum to m / (1 + tau2 m).
            totals = self._sums(levers)
            from_coefficients = np.einsum("sgk,sgk->sg", totals @ information, totals)
            slopes.insert(0, totals.mT @ totals)
            scores.insert(0, self._sums(solved_r) ** 2 - m / inflation + from_coefficients)
        return Evaluated(llf, coef, cov, np.stack(slopes, axis=1), np.stack(scores, axis=-1) / 2, solved_r)

    def maximum(self) -> Floats:
        """Return each sample's variances (samples, q): exactly 0 on the boundary, and NaN with no maximum."""
        q, everyone = 1 if self.starts is None else 2, np.arange(len(self.y))
        units, k = self.basis.shape[1:]
        fitted = self.basis @ (self.basis.mT @ self.y[..., None])
        least = self.v.min(axis=1) / 4
        most = least + ((self.y - fitted[..., 0]) ** 2).sum(axis=1) / (units - k)
        totals = np.geomspace(least, most, _STARTS)[..., None] / q * np.ones(q)
        scale = totals[np.argmax([self.evaluate(total).llf for total in totals], axis=0), everyone] / _ROOT**2

        def objective(roots: Floats, which: Integers) -> tuple[Floats, Floats]:
            """A variance is scale times root squared, which has the derivative 2 scale root."""
            found = self.evaluate(scale[which] * roots**2, which)
            return found.llf, 2 * scale[which] * roots * found.scores.sum(axis=1)

        roots, reached = ascend(objective, np.full_like(scale, _ROOT))
        variances = scale * roots**2
        best = self.evaluate(variances).llf
        for kept in 1 - np.eye(q):  # set each variance to zero where that loses nothing
            on_edge = self.evaluate(variances * kept).llf > best - 1e-9
            variances[on_edge] *= kept
        return np.where(reached[:, None], variances, np.nan)

    def _sums(self, values: Floats) -> Floats:
        return values if self.starts is None else np.add.reduceat(values, self.starts[:-1], axis=1)


def q_profile(y: Floats, v: Floats, x: Floats, alpha: float) -> tuple[float, float]:
    """Return the variances of the true coefficients at which Cochran's Q is at either end of its chi-square.

    That is the interval of Viechtbauer (2007). An end that no variance reaches is zero.
    """

    def end(quantile: float) -> float:
        def excess(variance: float) -> float:
            return heterogeneity(y, v + variance, x)[0] - quantile

        # Q falls as the variance grows, and is below the residuals' sum of squares over it.
        most = heterogeneity(y, np.ones(len(y)), x)[0] / quantile
        return scipy.optimize.brentq(excess, 0.0, 2 * most, xtol=1e-13 * most) if excess(0.0) > 0 else 0.0

    df = len(y) - x.shape[1]
    return end(special.chdtri(df, alpha / 2)), end(special.chdtri(df, 1 - alpha / 2))


def heterogeneity(y: Floats, v: Floats, x: Floats) -> tuple[float, float]:
    """Return Cochran's Q about the regression, and the typical variance of Higgins and Thompson (2002)."""
    basis = np.linalg.qr(x / np.sqrt(v)[:, None]).Q
    scaled = y / np.sqrt(v)
    residuals = scaled - basis @ (basis.T @ scaled)
    (units, k), leverage = x.shape, (basis**2).sum(axis=1)
    return float(residuals @ residuals), float((units - k) / ((1 - leverage) / v).sum())
