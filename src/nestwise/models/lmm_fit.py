"""The result of a linear mixed model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nestwise.data.design import Design
from nestwise.estimators import linear
from nestwise.kernels.linalg import Floats
from nestwise.models.random_terms import RandomPart
from nestwise.models.results import MultilevelFit


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LinearMixedFit(MultilevelFit):
    """What `nestwise.lmm` returns.

    Attributes
    ----------
    reml : bool
        Whether `llf` is the restricted log-likelihood, which compares only models with the same fixed part.
    design, random
        The sorted rows that were fitted, and their random effects.
    estimate : LinearEstimate
        The estimates as arrays, with the joint covariance of the coefficients and `varcomp`.
    options : dict
        The arguments of the array-level estimator that follow its x, z and y.
    """

    reml: bool
    design: Design
    random: RandomPart
    estimate: linear.LinearEstimate
    options: dict[str, Any]

    @property
    def sigma2(self) -> float:
        """The residual variance."""
        return float(self.estimate.varcomp[-1])

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting the coefficients and the variance components."""
        return -2 * self.llf + 2 * (len(self.params) + len(self.varcomp))

    @property
    def bic(self) -> float:
        """The Bayesian criterion, with the number of rows as the sample size."""
        return -2 * self.llf + float(np.log(self.nobs)) * (len(self.params) + len(self.varcomp))

    @property
    def cov_re(self) -> dict[str, pd.DataFrame]:
        """The covariance matrix of the random effects, for each level by name."""
        whole = pd.DataFrame(self.estimate.effects_cov, list(self.random.names), list(self.random.names))
        own = {level.name: self.random.levels == depth for depth, level in enumerate(self.design.levels)}
        return {name: whole.loc[mask, mask] for name, mask in own.items()}

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """The predicted effects (BLUPs) of each level by name: a row for each group."""
        return self._by_group(self.estimate.effects)

    @property
    def random_effects_se(self) -> dict[str, pd.DataFrame]:
        """Their conditional standard deviations, which take the estimates as known."""
        return self._by_group(self.estimate.effects_se)

    @property
    def fittedvalues(self) -> pd.Series:
        """The fixed part plus the predicted effects, for the rows used, with the data's index."""
        return self.design.unsort(self._fitted, "fitted")

    @property
    def resid(self) -> pd.Series:
        """The outcome less `fittedvalues`."""
        return self.design.unsort(self.design.outcome() - self._fitted, "resid")

    def refit(self, outcomes: Floats, **changes: Any) -> linear.LinearEstimates:
        """Fit this model to other `outcomes` (samples, rows), whose rows are sorted as in `design`.

        `changes` replace entries of `options`, such as ``cov_type="robust"``.
        """
        return linear.fit_many(self.design.fixed.values, self.random.z, outcomes, **self.options | changes)

    @cached_property
    def _fitted(self) -> Floats:
        by_row = [u[level.codes] for u, level in zip(self.estimate.effects, self.design.levels, strict=True)]
        return self.design.fixed.values @ self.estimate.coef + (self.random.z * np.hstack(by_row)).sum(axis=1)

    def _by_group(self, arrays: tuple[Floats, ...]) -> dict[str, pd.DataFrame]:
        names = pd.Index(self.random.names)
        return {
            level.name: pd.DataFrame(values, level.labels, names[self.random.levels == depth], copy=True)
            for depth, (level, values) in enumerate(zip(self.design.levels, arrays, strict=True))
        }
