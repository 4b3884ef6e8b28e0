"""Intraclass correlations: each level's share of the variance, and the correlation of two members."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from nestwise.analysis.imputations import averaged
from nestwise.analysis.protocol import Fitted
from nestwise.design.columns import name_index
from nestwise.errors import NotApplicable
from nestwise.numerics.arrays import Floats


@averaged
def icc(fit: Fitted) -> pd.Series:
    """Each level's share of the variance, outermost first, for a row at the means of the slopes' predictors.

    With one grouping, that is also the correlation of two of its members. With more, see `icc_cumulative`.
    """
    if not fit.strata:
        raise NotApplicable("This fit has no random effects, so it has no ICC. Use nw.lmm or nw.glmm.")
    shares = share_function(fit)(fit.estimate.values).clip(0)
    return pd.Series(shares, name_index(stratum.name for stratum in fit.strata))


def icc_cumulative(fit: Fitted) -> pd.Series:
    """The correlation of two members of one group, by level, as in Stata's ``estat icc``.

    They share that group and every group that holds it, so this is the sum of those levels' `icc`.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.lmm("score ~ 1 + (1 | lea/school)", nw.datasets.load("chem97"))
    >>> fit.icc.round(2).to_list(), fit.icc_cumulative.round(2).to_list()
    ([0.01, 0.24], [0.01, 0.25])
    """
    shares = icc(fit)
    return pd.Series(shared_levels(fit) @ shares.to_numpy(), shares.index)


def shared_levels(fit: Fitted) -> np.ndarray:
    """Mark, for each level (a row), the levels whose groups the members of one of its groups share."""
    return np.array([[outer.holds(inner) for outer in fit.strata] for inner in fit.strata])


def share_function(fit: Fitted) -> Callable[[Floats], Floats]:
    """Return the function from all parameters to the levels' shares."""
    by_level = variance_function(fit)

    def shares(values: Floats) -> Floats:
        variances = by_level(values)
        return variances / (variances.sum() + fit.row_variance(values))

    return shares


def variance_function(fit: Fitted) -> Callable[[Floats], Floats]:
    """Return the function from all parameters to each level's variance, at its slopes' mean columns."""
    p, k = len(fit.params), len(fit.estimate.values)
    multipliers = np.zeros((len(fit.strata), k))  # a level's variance is linear in the parameters
    for level, stratum in enumerate(fit.strata):
        centre = fit.row_shares @ stratum.z
        free = stratum.places >= 0
        np.add.at(multipliers[level], stratum.places[free], np.outer(centre, centre)[free])
    return lambda values: multipliers[:, p:] @ values[p:]
