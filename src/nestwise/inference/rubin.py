"""Rubin's rules, for estimates from m imputations or plausible values."""

from dataclasses import dataclass

import numpy as np

from nestwise.inference.joint import reference, wald
from nestwise.inference.sandwich import Uncertainty
from nestwise.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Rubin:
    """The `values` (m, k) of m fits, with their uncertainties. A call gives contrasts' degrees of freedom."""

    values: Floats
    each: tuple[Uncertainty, ...]

    def uncertainty(self) -> Uncertainty:
        """Return the total covariance: the mean of the fits' own, and 1 + 1/m times that between them."""
        cov = np.mean([own.cov for own in self.each], axis=0) + self._between(self.values)
        single_cluster_terms = tuple(sorted({j for own in self.each for j in own.single_cluster_terms}))
        return Uncertainty(self.each[0].method, cov, self, single_cluster_terms)

    def __call__(self, contrasts: Floats) -> Floats:
        """Return the degrees of freedom that `pool` gives."""
        variances = np.array([own.variances(contrasts) for own in self.each])
        return pool(self._of(contrasts), variances, np.array([own.df(contrasts) for own in self.each]))[2]

    def missing_information(self, contrasts: Floats) -> Floats:
        """Return each contrast's fraction of missing information."""
        share = self._share(contrasts)
        return share + (1 - share) * 2 / (self(contrasts) + 3)

    def test(self, contrasts: Floats, gaps: Floats) -> tuple[float, float]:
        """Return the F statistic D1 of Li, Raghunathan and Rubin (1991), and its second degrees of freedom.

        With finite degrees of freedom in complete data they are Reiter's (2007), where those are defined.
        """
        q, within = len(contrasts), np.mean([own.of(contrasts) for own in self.each], axis=0)
        if np.isnan(statistic := wald(within, gaps)):
            return np.nan, np.nan
        factor, complete = np.mean([reference(own, contrasts) for own in self.each], axis=0)
        r = max(np.trace(np.linalg.solve(within, self._between(self._of(contrasts)))) / q, 1e-100)
        t, v = q * (len(self.each) - 1), _observed(complete)
        if t > 4 and 4 * (1 + (a := r * t / (t - 2))) < v < np.inf:
            b, c = v - 2 * (1 + a), v - 4 * (1 + a)
            rest = b / (1 + a) ** 2 + (8 * b / c + 4) / (1 + a) + 4 / b + 16 * b / c**2 + 8 / c
            df = 4 + c / (1 + a**2 * rest / (t - 4))
        else:
            large = (
                4 + (t - 4) * (1 + (1 - 2 / t) / r) ** 2 if t > 4 else t * (1 + 1 / q) * (1 + 1 / r) ** 2 / 2
            )
            df = 1 / (1 / large + (1 + r) / v)
        return factor * statistic / (1 + r), df

    def _of(self, contrasts: Floats) -> Floats:
        return np.nan_to_num(self.values[:, : contrasts.shape[1]]) @ contrasts.T

    def _between(self, values: Floats) -> Floats:
        m, centred = len(values), values - values.mean(axis=0)
        return (1 + 1 / m) / (m - 1) * centred.T @ centred

    def _share(self, contrasts: Floats) -> Floats:
        """The share of each contrast's total variance that is due to the imputation."""
        between = _between_variance(self._of(contrasts))
        with np.errstate(invalid="ignore"):
            return between / (between + np.mean([own.variances(contrasts) for own in self.each], axis=0))


def pool(estimates: Floats, variances: Floats, df: Floats) -> tuple[Floats, Floats, Floats]:
    """Pool c quantities, given for each of m fits (m, c): return their estimates, variances and df (c,).

    The degrees of freedom are Barnard and Rubin's (1999). The complete data's are the fits' mean.
    """
    between = _between_variance(estimates)
    total = variances.mean(axis=0) + between
    with np.errstate(divide="ignore", invalid="ignore"):
        share = between / total
        pooled_df = 1 / (share**2 / (len(estimates) - 1) + 1 / (_observed(df.mean(axis=0)) * (1 - share)))
    return estimates.mean(axis=0), total, pooled_df


def _between_variance(estimates: Floats) -> Floats:
    return (1 + 1 / len(estimates)) * estimates.var(axis=0, ddof=1)


def _observed(complete: Floats) -> Floats:
    """Return v (v + 1) / (v + 3) of the complete data's degrees of freedom v, which may be infinite."""
    return complete * (1 - 2 / (complete + 3))
