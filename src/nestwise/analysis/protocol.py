"""What a fit tells everything that follows it. Analyses, tables and plots ask nothing else of a model.

The rows of every array here are the fitted ones, sorted as in `design`. A `frame` holds complete new rows.
The defaults are those of a linear model without random effects, and a kind of fit overrides what differs.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from nestwise.analysis.strata import Stratum
from nestwise.design.build import ModelFrame
from nestwise.design.matrices import recode, variables
from nestwise.design.residuals import ResidualPart
from nestwise.errors import listing
from nestwise.estimators.estimate import Estimate
from nestwise.inference.sandwich import Uncertainty
from nestwise.numerics.arrays import Floats, Integers


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fitted:
    """What a fit tells its analyses. It is for contributors, and may change: your programs should use `Fit`.

    The fields are described there.
    """

    title: str
    formula: str
    params: pd.Series
    design: ModelFrame
    estimate: Estimate
    uncertainty: Uncertainty
    options: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    imputations: tuple[Self, ...] = ()

    row_name: ClassVar[str] = "Rows"  # what a table calls them

    # From rows to the linear predictor

    def predictors(self) -> list[str]:
        """List the columns of the data on which a prediction depends, groups aside."""
        return list(variables(self.design.formula.fixed))

    def columns_read(self, effects: bool) -> list[str]:
        """List the columns that new rows need, for a prediction with or without the groups' `effects`."""
        return list(variables(self.design.formula.fixed))

    def fitted_columns(self) -> Floats:
        """Return the column (rows, p) of each coefficient. That of a cut point is zero."""
        return self._as_fitted(self.design.fixed.values)

    def new_columns(self, frame: pd.DataFrame) -> Floats:
        """Return the same for new rows. One that the fit cannot predict is NaN."""
        return self._as_fitted(recode(self.design.formula.fixed, self.design.fixed, frame))

    def omitted_columns(self, frame: pd.DataFrame) -> Floats:
        """Return how far new rows depart (rows, omitted) from what let the fit leave some terms out."""
        return np.zeros((len(frame), 0))

    def gaps(self) -> str:
        """Say what the fit could not estimate, as the reason why something that needs it is not estimable."""
        empty = self.design.fixed.empty_cells
        return (
            f"no fitted row has {listing(empty.cells, 4)}" if empty else "the fit cannot predict those rows"
        )

    def offset(self, frame: pd.DataFrame | None = None) -> Floats | float:
        """Return what is added to the linear predictor without a coefficient."""
        return 0.0

    # The groups

    @property
    def strata(self) -> tuple[Stratum, ...]:
        """The random effects of each grouping, in the order of ``estimate.model.effects``."""
        return ()

    def effect_columns(self, frame: pd.DataFrame) -> list[Floats]:
        """Return the columns of each of `strata` for new rows."""
        return [np.ones((len(frame), 1)) for _ in self.strata]

    def cluster_sizes(self) -> pd.Series:
        """Return the number of rows in each of the model's independent clusters, by label."""
        if not self.design.levels:
            return pd.Series(1, self.design.index[self.design.rows])
        return pd.Series(self.design.levels[0].sizes, self.design.levels[0].labels)

    def absorbed_groups(self) -> np.ndarray | None:
        """Return each row's group, as a code, if the groups have constants that are not among `params`."""
        return None

    def with_constants(self) -> Self:
        """Return the same fit with a coefficient for each absorbed constant."""
        return self

    # From the linear predictor to the outcome

    @property
    def link(self) -> str:
        """``"identity"``, or the link function of a discrete outcome."""
        return "identity"

    def inverse_link(self, linear: Floats, values: Floats | None = None) -> Floats:
        """Return the expected outcome, at the estimates or at other `values` of all parameters."""
        return linear

    def outcome_parts(self, linear: Floats) -> Floats:
        """Return terms (parts, ...) whose sum is `inverse_link`: one for each cut point, if there are any."""
        return self.inverse_link(linear)[None]

    def row_variance(self, values: Floats) -> float:
        """Return the rows' variance on the scale of the linear predictor, at these `values`."""
        return values[[parameter.is_residual for parameter in self.estimate.parameters].index(True)]

    def new_row_variance(self, frame: pd.DataFrame) -> Floats | float:
        """Return the same for each new row, at the estimates."""
        return self.row_variance(self.estimate.values)

    def relative_spread(self) -> Floats:
        """Return each row's residual standard deviation over that of a typical row."""
        return np.ones(len(self.design.rows))

    @property
    def residual_part(self) -> ResidualPart | None:
        """How the residuals are correlated or unequal, if they are."""
        return None

    def residual_cov(self, rows: Integers) -> Floats:
        """Return the covariance (..., t, t) of the residuals of one person's `rows` (..., t)."""
        return self.row_variance(self.estimate.values) * np.eye(rows.shape[-1])

    def working_residuals(self, linear: Floats) -> Floats:
        """Return the outcome less this `linear` predictor (rows,), on that predictor's scale."""
        return self.observed - linear

    def whitened(self, columns: Floats, linear: Floats) -> Floats:
        """Transform `columns` (rows, c) as it takes to make those residuals independent, with variance 1."""
        return columns / np.sqrt(max(self.row_variance(self.estimate.values), 1e-10 * linear.var()))

    @property
    def observed(self) -> Floats:
        """The outcome as the model has it (rows,), sorted as in `design`."""
        return self.design.outcome()

    def trials(self) -> Floats:
        """Return how many observations each row stands for: 1, but for the trials of a proportion."""
        return np.ones(len(self.design.rows))

    @property
    def event(self) -> str | None:
        """The value, or the count, whose probability a binomial fit models."""
        return None

    def estimated_term(self) -> str | None:
        """Return the coefficient of an earlier step that is this fit's outcome, if it is one."""
        return None

    # The likelihood, and what the fit explains

    def lacks_likelihood(self) -> str:
        """Say why the fit has no likelihood to compare, as in "... is combined"; or say nothing."""
        if self.imputations:
            return "is combined over imputations, and so has no one likelihood"
        if self.estimate.kind == "pseudo":
            return "has sampling weights, and so only a pseudo-likelihood"
        if self.design.survey is not None:
            return "has a survey design, which its likelihood ignores"
        return ""

    @property
    def n_params(self) -> int:
        """The number of parameters that were estimated."""
        return int(np.isfinite(self.estimate.values).sum())

    def modelled_terms(self) -> dict[str, Floats]:
        """Return the predictors that the likelihood covers beside the outcome; NaN where they are missing."""
        return {}

    def moved_columns(self, frame: pd.DataFrame) -> Floats:
        """Return `new_columns` for copies of the fitted rows, in which some predictors have other values."""
        return self.new_columns(frame)

    def latent_paths(self) -> set[Any]:
        """Return a key for each slope and loading of a latent part, which a larger model must have too."""
        return set()

    def fixed_part(self) -> tuple[Floats, Floats | float]:
        """Return the fixed part of each row, and any variance of it that they do not show, by level."""
        return self.fitted_columns() @ np.nan_to_num(self.params.to_numpy()), 0.0

    def q_profile(self, alpha: float) -> tuple[float, float] | None:
        """Return the exact interval for the one variance of a step two with known standard errors."""
        return None

    def ordinary_r2(self) -> float:
        """Return the R squared of a fit by least squares, and otherwise NaN."""
        return np.nan

    # What follows from the above

    @property
    def single_fits(self) -> tuple[Self, ...]:
        """The fits of the imputations, or this one alone."""
        return self.imputations or (self,)

    @cached_property
    def row_shares(self) -> Floats:
        """Each row's share of the population: its sampling weight times its trials, over their sum."""
        design = self.design
        weights = design.weights if design.level_weights is None else design.level_weights.overall
        sizes = self.trials() if weights is None else weights * self.trials()
        return sizes / sizes.sum()

    def effects_variance(self, frame: pd.DataFrame) -> Floats:
        """Return the variance that the random effects give each new row."""
        variance = np.zeros(len(frame))
        for stratum, z in zip(self.strata, self.effect_columns(frame), strict=True):
            variance += (z @ stratum.cov(self.estimate.values) * z).sum(axis=1).clip(0)
        return variance

    def _as_fitted(self, columns: Floats) -> Floats:
        """Pick the coefficients' columns from those of the formula. One that is not among them gets zeros."""
        names = self.design.fixed.names
        if names == tuple(self.params.index):
            return columns
        places = pd.Index(names).get_indexer(self.params.index)
        return np.where(places >= 0, columns[:, places], 0.0)
