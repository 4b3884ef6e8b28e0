"""The analyses that every fit offers as methods, and why a kind of fit lacks the others."""

from typing import Any

import numpy as np
import pandas as pd

from nestwise.analysis import (
    comparison,
    explained,
    groups,
    hypotheses,
    influence,
    lags,
    margins,
    moderation,
    prediction,
    shares,
    variances,
)
from nestwise.analysis.protocol import Fitted
from nestwise.errors import NotApplicable
from nestwise.inference.rubin import Rubin


class Lacking:
    """Stands for a result that only some kinds of fit have, and override. Reading it gives the `reason`."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, fit: object, owner: type) -> Any:
        raise NotApplicable(f"This fit has no {self.name}: {self.reason}.")


_NO_EFFECTS = "it has no random effects, as nw.lmm, nw.glmm and nw.contextual have"
_NOT_SPLIT = "only nw.contextual splits predictors by level"
_NO_ITEMS = "only a fit of nw.contextual with items= has"
_NOT_STEP_TWO = "only step two has, as in nw.edv"


class AfterFit(Fitted):
    """What follows any fit: contrasts and tests, slopes and margins, variances, R squared and influence."""

    contrast = hypotheses.contrast
    test = hypotheses.test
    test_terms = hypotheses.test_terms
    slopes = margins.slopes
    margins = margins.margins
    johnson_neyman = moderation.johnson_neyman
    predict_interval = prediction.predict_interval
    group_predictions = groups.group_predictions
    influence = influence.influence
    autocorrelation = lags.autocorrelation
    variance_intervals = variances.variance_intervals
    r2 = property(explained.r2)
    icc = property(shares.icc)
    icc_cumulative = property(shares.icc_cumulative)
    aic = property(comparison.aic)
    bic = property(comparison.bic)

    varcomp: Any = Lacking(_NO_EFFECTS)
    random_effects: Any = Lacking(_NO_EFFECTS)
    random_effects_se: Any = Lacking(_NO_EFFECTS)
    cov_re: Any = Lacking("only a model with random terms in its formula has")
    cov_resid: Any = Lacking("only a fit of nw.lmm with correlation= has")
    odds_ratios: Any = Lacking("only a logit link gives odds ratios, with family='binomial' or 'ordinal'")
    rate_ratios: Any = Lacking("only a log link gives rate ratios, with family='poisson' or 'negbin'")
    ratios: Any = Lacking("only a logit or log link gives ratios")
    probabilities: Any = Lacking("only family='ordinal' has categories. Use predict")
    median_odds_ratio: Any = Lacking("that needs random effects and a logit link, as in nw.glmm")
    median_rate_ratio: Any = Lacking("that needs random effects and a log link, as in nw.glmm")
    contextual_effects: Any = Lacking(_NOT_SPLIT)
    standardized: Any = Lacking(_NOT_SPLIT)
    standardized_intervals: Any = Lacking(_NOT_SPLIT)
    reliability: Any = Lacking(_NOT_SPLIT)
    indirect: Any = Lacking("only nw.contextual takes several equations, as in ['m ~ x', 'y ~ m + x']")
    loadings: Any = Lacking(_NO_ITEMS)
    omega: Any = Lacking(_NO_ITEMS)
    equal_loadings: Any = Lacking(_NO_ITEMS)
    heterogeneity: Any = Lacking(_NOT_STEP_TWO)
    leave_one_out: Any = Lacking(f"{_NOT_STEP_TWO}. Use influence")

    @property
    def fmi(self) -> pd.Series:
        """Each coefficient's fraction of missing information, in a fit from `nestwise.combine`; else NaN."""
        rubin, terms = self.uncertainty.df, self.params.index
        found = rubin.missing_information(np.eye(len(terms))) if isinstance(rubin, Rubin) else np.nan
        return pd.Series(found, terms, name="fmi")
