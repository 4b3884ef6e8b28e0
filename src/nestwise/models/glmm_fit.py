"""The result of a multilevel model with a link function."""

from dataclasses import dataclass

import pandas as pd

from nestwise.analysis.imputations import averaged
from nestwise.analysis.variances import median_ratio
from nestwise.models.family_fit import FamilyFit
from nestwise.models.mixed_fit import MixedFit


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GeneralisedMixedFit(FamilyFit, MixedFit):
    """What `nestwise.glmm` returns. The coefficients are effects within a group, on the link's scale.

    Attributes
    ----------
    n_quad : int
        The quadrature points in each dimension, at the end. 1 is the Laplace approximation.
    integrated : tuple of str
        The groupings that got quadrature. Any others got the Laplace approximation.
    """

    n_quad: int
    integrated: tuple[str, ...]

    @property
    @averaged
    def residual_variance(self) -> float:
        """The variance that `icc` gives the rows.

        On the latent scale it is pi squared over 3 (logit), 1 (probit) or pi squared over 6 (cloglog). On the
        log scale it is log(1 + 1 / mean count + dispersion).
        """
        return self.row_variance(self.estimate.values)

    @property
    def median_odds_ratio(self) -> pd.Series:
        """By level: the median odds ratio between like rows of two groups, the higher over the lower.

        The groups differ only in that level's effects. Random slopes count at their predictors' means.
        """
        self._require_ratio("odds")
        return self._median_ratio

    @property
    def median_rate_ratio(self) -> pd.Series:
        """By level: the same for the rates of counts."""
        self._require_ratio("rate")
        return self._median_ratio

    @property
    @averaged
    def _median_ratio(self) -> pd.Series:
        variances = self.icc * self.residual_variance / (1 - self.icc.sum())
        return median_ratio(variances)

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if self.wording.ratio and self.strata:
            ratios = ", ".join(f"{name} {ratio:.3g}" for name, ratio in self._median_ratio.items())
            facts[f"Median {self.wording.ratio} ratio"] = ratios
        points = f"adaptive quadrature, {self.n_quad} points for each random effect"
        if len(self.integrated) < len(self.design.levels):
            points = f"adaptive quadrature with {self.n_quad} points for {', '.join(self.integrated)}"
            points += ", and the Laplace approximation for the rest"
        return facts | {"Integration": points if self.integrated else "Laplace approximation"}

    def _tables(self) -> dict[str, pd.DataFrame]:
        return self._with_ratios(super()._tables(), " within a group")
