"""The jackknife over top-level clusters, in time linear in their number."""

from collections.abc import Callable, Collection, Sized
from dataclasses import dataclass

import numpy as np
from scipy import special

from nestwise.inference.working import Working
from nestwise.numerics.arrays import Floats, Integers
from nestwise.progress import Progress

EXACT_REFITS = 60
_SLIGHT = 0.03  # a cluster's leverage, below which it cannot cost an interval a point of coverage
_LEAST_COVERAGE = 0.94


def jackknife(shifts: Floats) -> Floats:
    """Return the covariance from the changes (..., clusters, k) of the estimates without each cluster.

    It is centred on the full-sample estimate, which never gives less than centring on the others' mean.
    """
    clusters = shifts.shape[-2]
    return (clusters - 1) / clusters * shifts.mT @ shifts


def jackknife_progress(left_out: Sized) -> Progress:
    """Return the bar of the refits, one without each of `left_out`."""
    return Progress("Jackknife", len(left_out), "refits")


def leave_one_out(
    influence: Floats,
    distance: Floats,
    working: Working,
    refit: Callable[[Integers], Floats],
    skipped: Collection[int],
) -> Floats:
    """Return how the estimates change (clusters, k) without each cluster.

    Parameters
    ----------
    influence : (clusters, k)
        Each cluster's score times the inverse information. Without the cluster, a Newton step goes that far
        the other way, and a little further, because one cluster's share of the information goes too.
    distance : (clusters,)
        That step's squared length in standard errors.
    refit
        Gives the exact changes (count, k) for some clusters. It is asked for the `EXACT_REFITS` most
        influential by distance and leverage, so with no more clusters than that the jackknife is exact.
    skipped
        The clusters without which the model has no fit. They keep their Newton step.
    """
    clusters = len(influence)
    shifts = -influence * clusters / (clusters - 1)
    order = np.argsort(distance + working.shared_leverage)
    chosen = order[~np.isin(order, list(skipped))][-EXACT_REFITS:]
    if len(chosen):
        shifts[chosen] = refit(chosen)
    return shifts


@dataclass(frozen=True, eq=False)
class JackknifeDf:
    """The jackknife's degrees of freedom: clusters - 1, or fewer for a contrast that few clusters inform.

    With a treated minority, say, the variance estimate is far noisier than clusters - 1 supposes. Its mean
    and spread follow from the working model, as in Hansen (2025). Where they leave the usual 95% interval a
    coverage below 94%, the degrees of freedom are lowered until it has 95%.
    """

    working: Working

    @property
    def back(self) -> Floats:
        """See `WorkingDf`."""
        return self.working.back

    def __call__(self, contrasts: Floats) -> Floats:
        leverage = self.working.shared_leverage
        usual = np.full(len(contrasts), len(leverage) - 1.0)
        if leverage.max() < _SLIGHT:
            return usual
        levers = self.working.jackknife_levers(np.flatnonzero(leverage > _SLIGHT))
        mean, own = self.working.moments(levers, contrasts)
        inflation = np.sqrt(mean * usual / len(leverage))
        short = 2 * special.stdtr(own, special.stdtrit(usual, 0.975) * inflation) - 1 < _LEAST_COVERAGE
        usual[short] = special.stdtridf(0.975, special.stdtrit(own[short], 0.975) / inflation[short])
        return usual
