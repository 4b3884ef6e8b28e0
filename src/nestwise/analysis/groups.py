"""Each fitted group's own mean or risk, with an interval."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from nestwise.analysis.averages import expected_outcome, fitted_frame
from nestwise.analysis.group_errors import prediction_variances
from nestwise.analysis.imputations import Estimated, by_rubin
from nestwise.analysis.protocol import Fitted
from nestwise.errors import UsageError, choose
from nestwise.inference.coefficients import check_alpha
from nestwise.numerics.arrays import Floats

_STEP = 1e-4  # of the numerical derivative, on the link's scale


def group_predictions(fit: Fitted, level: str | None = None, alpha: float = 0.05) -> pd.DataFrame:
    """Return each fitted group's mean or risk as ``estimate``, with ``se``, ``lower`` and ``upper``.

    It is the average prediction for the group's own rows, with its predicted effects and those of the groups
    that hold it. The effects of any other grouping are averaged over. The interval allows for the error in
    those predicted effects, in the coefficients and in the level's variance. With a link, it is formed on the
    link's scale. Like the estimate, it is shrunk: it covers 95% of the groups, but the extreme ones less
    often.

    Parameters
    ----------
    level
        A key of ``fit.n_groups``. By default it is the outermost.

    Examples
    --------
    >>> import nestwise as nw
    >>> fit = nw.glmm("immun ~ kid2p + (1 | comm)", nw.datasets.load("guimmun"))
    >>> fit.group_predictions("comm").iloc[0].round(1).to_list()
    [0.6, 0.2, 0.2, 0.9]
    """
    check_alpha(alpha)
    depth = level_depth(fit, level)
    each = [_Groups.of(own, depth) for own in fit.single_fits]
    exact = np.full(len(each[0].variance), np.inf)
    pooled = by_rubin(
        [Estimated(own.means(0 * own.variance), own.variance * own.slope**2, exact) for own in each]
    )
    margin = special.stdtrit(pooled.df, 1 - alpha / 2) * np.sqrt(pooled.variance)
    lower, upper = (
        np.mean([own.means(side * margin / own.slope) for own in each], axis=0) for side in (-1, 1)
    )
    table = {"estimate": pooled.estimate, "se": np.sqrt(pooled.variance), "lower": lower, "upper": upper}
    return pd.DataFrame(table, fit.strata[depth].labels)


def level_depth(fit: Fitted, level: str | None) -> int:
    """Return the place of a `level` among the fit's strata. By default it is the outermost."""
    names = [stratum.name for stratum in fit.strata]
    if not names:
        raise UsageError(
            "This fit has no random effects, so it predicts nothing of single groups. Use nw.lmm."
        )
    choose("level", names[0] if level is None else level, names)
    return 0 if level is None else names.index(level)


class _Groups(NamedTuple):
    """One level of a single fit.

    Attributes
    ----------
    codes, shares : (rows,)
        Each row's group, and its share of that group.
    linear, sd : (rows,)
        The linear predictor, and the standard deviation of the effects that it leaves out.
    slope, variance : (groups,)
        How a group's mean changes with the linear predictor, and its error variance on that scale.
    """

    fit: Fitted
    codes: np.ndarray
    shares: Floats
    linear: Floats
    sd: Floats
    slope: Floats
    variance: Floats

    @classmethod
    def of(cls, fit: Fitted, depth: int) -> "_Groups":
        target, values = fit.strata[depth], fit.estimate.values
        columns, effects = fit.effect_columns(fitted_frame(fit)), fit.estimate.model.effects(fit.estimate)
        linear = fit.fitted_columns() @ np.nan_to_num(fit.params.to_numpy()) + fit.offset()
        left_out, variance = np.zeros((2, len(linear)))
        for stratum, z, own in zip(fit.strata, columns, effects, strict=True):
            predicted = (z * own[stratum.codes]).sum(axis=1)
            if stratum.holds(target):
                linear = linear + predicted
            else:
                left_out += predicted
                variance += (z @ stratum.cov(values) * z).sum(axis=1).clip(0)
        sd, codes = np.sqrt(variance), target.codes
        shares = fit.row_shares / np.bincount(codes, fit.row_shares)[codes]
        slopes = shares
        if fit.link != "identity":
            below, above = (expected_outcome(fit, linear + step, sd) for step in (-_STEP, _STEP))
            slopes = shares * np.maximum((above - below) / (2 * _STEP), 1e-100)
        slope = np.bincount(codes, slopes).astype(float)
        errors = prediction_variances(fit, depth, columns, linear + left_out, slopes / slope[codes])
        return cls(fit, codes, shares, linear, sd, slope, errors)

    def means(self, shifts: Floats) -> Floats:
        """Return each group's expected outcome, with its linear predictor moved by `shifts` (groups,)."""
        expected = self.linear + shifts[self.codes]
        if self.fit.link != "identity":
            expected = expected_outcome(self.fit, expected, self.sd)
        return np.bincount(self.codes, self.shares * expected).astype(float)
