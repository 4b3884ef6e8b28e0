"""Where a term rests on one cluster, a default takes that cluster's part of the variance from the model."""

from dataclasses import dataclass, replace

import numpy as np

from nestwise.inference.sandwich import DegreesOfFreedom, Uncertainty
from nestwise.numerics.arrays import Floats


def completed(found: Uncertainty, hidden: Floats, model_df: DegreesOfFreedom, back: Floats) -> Uncertainty:
    """Add the variance that the residuals cannot show to a covariance `found`, which has none there.

    `back` (p, r) is a root of the model's covariance of the coefficients, and `hidden` (r, count) are the
    orthonormal directions that rest on one cluster.
    """
    cov, unseen = found.cov.copy(), back @ hidden
    cov[: len(back), : len(back)] += unseen @ unseen.T
    df = _FewerDf(found.df, model_df, hidden, back)
    return replace(found, cov=cov, df=df, single_cluster_terms=(), modelled_terms=found.single_cluster_terms)


@dataclass(frozen=True, eq=False)
class _FewerDf:
    """The clusters' degrees of freedom; or the model's, if they are fewer and a contrast relies on it."""

    clustered: DegreesOfFreedom
    modelled: DegreesOfFreedom
    hidden: Floats
    back: Floats

    def __call__(self, contrasts: Floats) -> Floats:
        own, df = contrasts @ self.back, self.clustered(contrasts)
        relies = ((own @ self.hidden) ** 2).sum(axis=1) > 1e-10 * (own**2).sum(axis=1)
        return np.where(relies, np.fmin(df, self.modelled(contrasts)), df)
