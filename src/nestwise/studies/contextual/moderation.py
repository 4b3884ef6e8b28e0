"""Our study of random slopes and cross-level interactions: observed against latent means, by group size."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd

from nestwise.errors import DataError, NestwiseWarning
from nestwise.estimators.estimate import Model
from nestwise.limits import within
from nestwise.models.contextual import contextual
from nestwise.numerics.arrays import Floats
from nestwise.simulation.populations.three_level import MOST_CLUSTERS
from nestwise.simulation.study import Condition, Estimates, Study, grid
from nestwise.studies.contextual.tables import with_error
from nestwise.studies.sizes import check_sizes

FORMULA = "y ~ x * w + (1 + x | g)"
TERMS = {
    "x[L1]:w": "Interaction within",
    "x[L2]:w": "Interaction between",
    "var(x[L1] | g)": "Slope's variance",
    "var(Intercept | g)": "Intercept's variance",
}
WITHIN, BETWEEN, INTERCEPTS = 0.3, 0.6, 0.2  # the slopes where w is 0, and the intercept's variance


@dataclass(frozen=True)
class ModerationDesign:
    """So many `groups` of each of the `sizes`, of which half have the moderator w at 1 and half at -1.

    Attributes
    ----------
    icc
        The predictor's share of variance between groups. Inside them it has, like the residual, variance 1.
    interactions
        Those of w with the predictor's part within groups, and with its latent mean.
    slope_variance
        That of the slope within groups, given w.
    """

    groups: int = 100
    sizes: Sequence[int] = (3, 5, 10, 20)
    icc: float = 0.25
    interactions: Sequence[float] = (0.2, 0.6)
    slope_variance: float = 0.2

    def study(self, covariates: Sequence[str]) -> Study:
        """Return the study of the manifest model, the latent one or both, with their model-based errors."""
        check_sizes("groups", [self.groups], least=20)
        check_sizes("sizes", self.sizes, least=2)
        within("groups in a sample", self.groups, MOST_CLUSTERS)
        if not (0 < self.icc < 1 and self.slope_variance >= 0 and len(self.interactions) == 2):
            raise DataError("Give an icc between 0 and 1, two interactions, and a variance of at least 0.")
        return Study(
            "random slopes and interactions",
            grid(size=sorted(self.sizes)),
            self.draw,
            {covariate: partial(_fit, covariate, self.groups) for covariate in covariates},
            dict(zip(TERMS, (*self.interactions, self.slope_variance, INTERCEPTS), strict=True)),
            batched=True,
        )

    def draw(self, condition: Condition, rng: np.random.Generator, count: int) -> Floats:
        """Draw x and y (count, rows, 2), with the rows sorted by group."""
        w = _moderator(self.groups)
        variances = [self.icc / (1 - self.icc), INTERCEPTS, self.slope_variance]
        mean, intercept, slope = (rng.normal(0, np.sqrt(v), (count, self.groups, 1)) for v in variances)
        own, residual = rng.standard_normal((2, count, self.groups, condition["size"]))
        y = (WITHIN + self.interactions[0] * w + slope) * own + (BETWEEN + self.interactions[1] * w) * mean
        return np.stack([mean + own, y + intercept + residual], axis=-1).reshape(count, -1, 2)

    def manifest_limit(self, size: int) -> float:
        """Return the between interaction that the manifest model tends to: a blend of the two true ones."""
        reliability = self.icc / (self.icc + (1 - self.icc) / size)
        return reliability * self.interactions[1] + (1 - reliability) * self.interactions[0]


def by_size(summary: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Lay out one measure, with a row for each term and model."""
    rows = summary[summary["measure"] == measure].dropna(subset="value")
    rows = rows.assign(text=with_error(rows["value"], rows["mcse"]), term=rows["term"].map(TERMS))
    wide = rows.pivot_table("text", index=["term", "method"], columns="size", aggfunc="first", sort=False)
    return wide.rename(columns="Groups of {}".format).rename_axis(index=["Term", "Model"], columns=None)


def _moderator(groups: int) -> Floats:
    return np.resize([1.0, -1.0], groups)[:, None]


@cache
def _model(covariate: str, groups: int, size: int) -> Model:
    """Return the model of the public call, on rows that only fix the design."""
    x, y = ModerationDesign(groups).draw({"size": size}, np.random.default_rng(0), 1)[0].T
    rows = pd.DataFrame({"g": np.arange(groups).repeat(size), "w": _moderator(groups).repeat(size), "x": x})
    with warnings.catch_warnings(action="ignore", category=NestwiseWarning):
        fit = contextual(FORMULA, rows.assign(y=y), "g", covariate=covariate, cov_type="model")
    return fit.estimate.model


def _fit(covariate: str, groups: int, condition: Condition, samples: Floats) -> Estimates:
    model = _model(covariate, groups, condition["size"])
    return Estimates.of(model.names, model.refit(samples, "model"))
