"""Where along a moderator the slope of a predictor can be told from zero."""

import numpy as np
import pandas as pd
import scipy  # which loads optimize only if it is used

from nestwise.analysis.margins import categories, observed_range, slope_function
from nestwise.analysis.protocol import Fitted
from nestwise.errors import DataError, UsageError

_POINTS = 33  # at which the search for a change begins


def johnson_neyman(fit: Fitted, name: str, by: str, alpha: float = 0.05) -> pd.DataFrame:
    """Cut the observed range of `by` where the interval of the slope of `name` reaches zero.

    Each row is a stretch from ``lower`` to ``upper``, where the ``slope`` is ``"negative"``, ``"positive"``
    or ``"unclear"``. The intervals are those of `slopes`, and hold for each value by itself.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.lmm("mAch ~ sector * meanses + (1 | school)", nw.datasets.load("hsb82"))
    >>> fit.johnson_neyman("sector", "meanses")["slope"].to_list()
    ['positive', 'unclear']
    """
    if categories(fit, by) is not None or len(categories(fit, name) or ()) > 2:
        raise UsageError(
            "A Johnson-Neyman region needs a numeric moderator, and a predictor that is numeric or has two "
            f"categories. See fit.slopes({name!r}, at={{{by!r}: [...]}})."
        )
    grid, slopes = np.linspace(*observed_range(fit, by), _POINTS), slope_function(fit, name)
    table = slopes({by: grid}, alpha)
    if table["lower"].isna().any():
        raise DataError(f"The slope of {name!r} has no standard error in this fit. See its notes.")

    def end(value: float, which: str) -> float:
        return slopes({by: value}, alpha)[which].iloc[0]

    cuts = sorted(
        scipy.optimize.brentq(end, grid[j], grid[j + 1], (which,), xtol=1e-7 * np.ptp(grid))
        for which in ("lower", "upper")
        for j in np.flatnonzero(np.diff(table[which].to_numpy() > 0))
    )
    bounds = np.array([grid[0], *cuts, grid[-1]])
    middle = slopes({by: (bounds[1:] + bounds[:-1]) / 2}, alpha)
    sign = np.select([middle["lower"] > 0, middle["upper"] < 0], ["positive", "negative"], "unclear")
    return pd.DataFrame({"lower": bounds[:-1], "upper": bounds[1:], "slope": sign})
