"""How far each top-level cluster moves the coefficients."""

import numpy as np
import pandas as pd

from nestwise.analysis.imputations import averaged
from nestwise.analysis.protocol import Fitted
from nestwise.design.macro import labels
from nestwise.errors import DataError, UsageError
from nestwise.estimators.estimate import NoEstimate


@averaged
def influence(fit: Fitted) -> pd.DataFrame:
    """Return a row for each top-level cluster: ``rows``, ``leverage``, ``cooks_d`` and each term's DFBETAS.

    A DFBETAS is the coefficient less that without the cluster, in the fit's standard errors. Cook's distance
    is the squared length of all those changes, by the model-based covariance, over their number. The 60 most
    influential clusters are refitted, and the others take one Newton step. A cluster that alone informs
    some term has no fit without it, and gets NaN.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.lmm("mAch ~ cses + (1 | school)", nw.datasets.load("hsb82"))
    >>> list(fit.influence())
    ['rows', 'leverage', 'cooks_d', 'dfbetas(Intercept)', 'dfbetas(cses)']
    """
    estimate, p, sizes = fit.estimate, len(fit.params), fit.cluster_sizes()
    if not estimate.model.n_clusters or len(sizes) != estimate.model.n_clusters:
        raise UsageError("No grouping of this fit holds all the others, so it has no clusters to leave out.")
    try:
        changes = -estimate.close_shifts[:, :p]
    except NoEstimate as failure:
        raise DataError(
            f"The model has no fit without {labels(sizes.index[[failure.cluster or 0]])[0]!r}: some term or "
            "variance rests on that cluster alone."
        ) from None
    changes[list(estimate.working.sole_clusters)] = np.nan
    known = np.isfinite(estimate.coef)
    cov = estimate.cov[:p, :p][np.ix_(known, known)]
    standard = changes[:, known] / (sd := np.sqrt(cov.diagonal()))
    distance = (standard @ np.linalg.pinv(cov / np.outer(sd, sd), hermitian=True) * standard).mean(axis=1)
    table = pd.DataFrame({"rows": sizes, "leverage": estimate.working.leverage, "cooks_d": distance})
    each = pd.DataFrame(
        changes / np.sqrt(fit.uncertainty.cov.diagonal()[:p]),
        table.index,
        [f"dfbetas({n})" for n in fit.params.index],
    )
    return pd.concat([table, each], axis=1)
