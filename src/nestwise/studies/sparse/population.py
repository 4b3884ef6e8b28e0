"""The paper's population, and samples from it.

The model is the paper's equation 4: the outcome, or its log odds, is
``intercept + effect * (x + z + x * z) + u0 + u1 * x``, where z, u0 and u1 belong to the group.
"""

import math
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from nestwise.errors import DataError
from nestwise.simulation.populations.two_level import TERMS, Samples, TwoLevel
from nestwise.simulation.study import Condition

COEFFICIENTS = ("Intercept", *TERMS)
RESIDUAL_VARIANCE = {"linear": 0.5, "binary": math.pi**2 / 3}


@dataclass(frozen=True)
class Population:
    """All that the conditions share. The defaults are the paper's, or our reading where it is silent.

    Attributes
    ----------
    icc
        Sets the variance of both random effects, which is rounded to three decimals as in the paper.
    share_kept
        Each row's chance of staying in the sample in the ``unbalanced`` design.
    covariance
        Of the two random effects in the ``covariance`` design. In the others it is zero.
    effect
        The coefficient of x, of z and of their product.
    predictor_sd, predictor_correlation
        x and z are normal with mean zero, this standard deviation and this correlation.
    x_icc
        The share of the variance of x, given z, that lies between groups.
    binary_predictors
        Cut x and z at zero, into 0 and 1.
    intercept
        Of the outcome, or of its log odds.

    Examples
    --------
    >>> Population().tau("linear"), Population().tau("binary")
    (0.056, 0.366)
    """

    n_groups: int = 200
    icc: float = 0.1
    share_kept: float = 0.6
    covariance: float = -0.02
    effect: float = 0.3
    predictor_sd: float = 1.0
    predictor_correlation: float = 0.0
    x_icc: float = 0.0
    binary_predictors: bool = False
    intercept: float = 1.0

    def __post_init__(self) -> None:
        for name, valid, wanted in (
            ("n_groups", self.n_groups >= 5 and self.n_groups % 1 == 0, "a whole number of at least 5"),
            ("icc", 0.001 <= self.icc < 1, "at least 0.001 and below 1"),
            ("share_kept", 0 < self.share_kept <= 1, "above 0 and at most 1"),
            ("predictor_sd", self.predictor_sd > 0, "above 0"),
            ("predictor_correlation", abs(self.predictor_correlation) < 1, "between -1 and 1"),
            ("x_icc", 0 <= self.x_icc < 1, "at least 0 and below 1"),
        ):
            if not valid:
                raise DataError(f"{name} must be {wanted}, not {getattr(self, name)!r}.")
        for field in fields(self):  # 1 and 1.0 are then one study to the store
            kind = {"n_groups": int, "binary_predictors": bool}.get(field.name, float)
            object.__setattr__(self, field.name, kind(getattr(self, field.name)))

    def tau(self, outcome: str) -> float:
        """Return the variance of the intercepts, which is also that of the slopes."""
        return round(self.icc / (1 - self.icc) * RESIDUAL_VARIANCE[outcome], 3)

    def parameters(self, condition: Condition) -> dict[str, float]:
        """Return the true value of every parameter in one condition."""
        outcome, tau = condition["outcome"], self.tau(condition["outcome"])
        covariance = self.covariance if condition["design"] == "covariance" else 0.0
        if abs(covariance) > tau:
            raise DataError(
                f"With an ICC of {self.icc:g} the {outcome} outcome's random effects have the variance "
                f"{tau:g}, so their covariance cannot be {covariance:g}. Choose one nearer to zero."
            )
        values = dict(zip(COEFFICIENTS, (self.intercept, self.effect, self.effect, self.effect), strict=True))
        values |= {"tau00": tau, "tau11": tau, "tau01": covariance}
        if outcome == "linear":
            values["sigma2"] = RESIDUAL_VARIANCE[outcome]
        return values

    def two_level(self, condition: Condition) -> TwoLevel:
        """Return the population of one condition."""
        true = self.parameters(condition)
        return TwoLevel(
            true["Intercept"],
            {term: true[term] for term in TERMS},
            true["tau00"],
            true["tau11"],
            true.get("sigma2"),
            share_kept=self.share_kept if condition["design"] == "unbalanced" else 1.0,
            effect_correlation=true["tau01"] / true["tau00"],
            x_icc=self.x_icc,
            predictor_correlation=self.predictor_correlation,
            predictor_sd=self.predictor_sd,
            cut=self.binary_predictors,
            every_row=True,  # the pooled fits count the rows
        )

    def draw(self, condition: Condition, rng: np.random.Generator, count: int) -> Samples:
        """Draw `count` samples of one condition."""
        sizes = {"n2": self.n_groups, "n1": condition["group_size"]}
        return self.two_level(condition).draw(sizes, rng, count)

    def to_frame(self, condition: Condition, samples: Samples, index: int) -> pd.DataFrame:
        """Return one sample, with the columns g, x, z and y."""
        return self.two_level(condition).to_frame(condition, samples, index).rename(columns={"group": "g"})
