"""The shares of the outcome's variance that a model explains."""

from itertools import pairwise

import numpy as np
import pandas as pd

from nestwise.analysis.imputations import averaged
from nestwise.analysis.protocol import Fitted


@averaged
def r2(fit: Fitted) -> pd.Series:
    """R squared: ``marginal`` for the fixed part, ``conditional`` with the random effects, then by source.

    The first two are Nakagawa and Schielzeth's (2013), with Johnson's (2014) random slopes; with a link they
    are on its scale. The sources are Rights and Sterba's (2019) shares of the total variance, and sum to 1:
    the fixed part between and within nested groups, each level's intercepts and slopes, and the residual.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.lmm("mAch ~ cses + meanses + (1 + cses | school)", nw.datasets.load("hsb82"))
    >>> fit.r2[["marginal", "conditional"]].round(2).to_list()
    [0.17, 0.23]
    """
    if np.isfinite(share := fit.ordinary_r2()):
        return pd.Series(
            {"marginal": share, "conditional": share, "fixed": share, "residual": 1 - share}, name="r2"
        )
    fixed, random = _fixed_sources(fit), _random_sources(fit)
    marginal = sum(fixed.values())
    explained, residual = marginal + sum(random.values()), fit.row_variance(fit.estimate.values)
    variances = {"marginal": marginal, "conditional": explained, **fixed, **random, "residual": residual}
    shares = pd.Series(variances, name="r2") / (explained + residual)
    return shares.where(shares > 1e-14, 0.0)


def _fixed_sources(fit: Fitted) -> dict[str, float]:
    """Return the variance of the fixed part, split between and within the groups if those are nested."""
    (linear, latent), weights = fit.fixed_part(), fit.row_shares
    nested = bool(fit.strata) and all(outer.holds(inner) for outer, inner in pairwise(fit.strata))
    left, squares = linear - weights @ linear, {}
    if nested:
        for stratum in fit.strata:
            means = np.bincount(stratum.codes, weights * left) / np.bincount(stratum.codes, weights)
            squares[f"fixed, between {stratum.name}"] = weights @ means[stratum.codes] ** 2
            left = left - means[stratum.codes]
    squares["fixed, within" if nested else "fixed"] = weights @ left**2
    count = fit.trials().sum()
    variances = count / (count - 1) * np.array(list(squares.values())) + latent
    return dict(zip(squares, variances, strict=True))


def _random_sources(fit: Fitted) -> dict[str, float]:
    """Return the variance of each level's effects at their predictors' means, and that which slopes add."""
    sources, weights = {}, fit.row_shares
    for stratum in fit.strata:
        cov, centre = stratum.cov(fit.estimate.values), weights @ stratum.z
        sources[f"intercepts of {stratum.name}"] = float(np.maximum(centre @ cov @ centre, 0.0))
        if stratum.effects != ("Intercept",):
            deviations = stratum.z - centre
            sources[f"slopes of {stratum.name}"] = weights @ (deviations @ cov * deviations).sum(axis=1)
    return sources
