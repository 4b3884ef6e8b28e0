"""Planning a three-level contextual model."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nestwise.errors import choose
from nestwise.estimators.latent.batches import fit_balanced, fit_samples
from nestwise.estimators.latent.model import COVARIATES
from nestwise.estimators.latent.sample import Sample
from nestwise.inference.sandwich import BATCH_COV_TYPES
from nestwise.numerics.arrays import Floats, Integers
from nestwise.planning.plan.arms import Arms
from nestwise.planning.plan.scenario import Approximation, block_size, planned_terms, three_shares
from nestwise.planning.plan.space import SizeRange
from nestwise.planning.plan.targets import number
from nestwise.simulation.populations.three_level import (
    MOST_CLUSTERS,
    MOST_GROUPS,
    TERMS,
    ThreeLevel,
    three_level_study,
)
from nestwise.simulation.study import Condition, Estimates, Study

_DIFFERENCES = {"x[L2] - x[L1]": (-1, 1, 0), "x[L3] - x[L2]": (0, -1, 1)}
_CONTRASTS = dict(zip(TERMS, np.eye(3), strict=True)) | _DIFFERENCES
_TESTS = {"jackknife": "jackknife t tests", "robust": "robust (MLR) z tests", "model": "model-based z tests"}


class ContextualScenario:
    """A `Scenario`. The outcome and the predictor have variance 1; the arguments are those of `nw.plan`."""

    def __init__(
        self,
        effects: Mapping[str, float],
        terms: str | Collection[str] | None,
        icc: Any,
        spread: float,
        covariate: str | None = None,
        x_icc: Any = None,
        cov_type: str = "jackknife",
    ) -> None:
        choose("covariate", covariate, COVARIATES)
        choose("cov_type", cov_type, BATCH_COV_TYPES)
        self.terms = planned_terms(effects, None, TERMS)
        r = np.array([number(f"The effect of {t}, a correlation,", effects.get(t, 0), -1, 1) for t in TERMS])
        y = three_shares("icc", icc)
        x = three_shares("x_icc", icc if x_icc is None else x_icc)
        self.population = ThreeLevel(tuple(r * np.sqrt(y / x)), tuple(x), tuple(y * (1 - r**2)))
        truth = {t: round(float(np.dot(c, self.population.slopes)), 12) for t, c in _CONTRASTS.items()}
        if terms is not None:
            self.terms = planned_terms(truth, terms, _CONTRASTS)
        self.truth = {term: truth[term] for term in self.terms}
        self.contrasts = np.array([_CONTRASTS[term] for term in self.terms], float)
        self.arms = Arms()
        self.covariate, self.cov_type, self.spread = str(covariate), cov_type, spread
        self.levels = [
            SizeRange(5, MOST_CLUSTERS, (10, 1000)),
            SizeRange(2, 10_000, (2, 30)),
            SizeRange(2, 100_000, (2, 50)),
        ]
        self.most_drawn = 2, MOST_GROUPS
        self.closed_form = not spread and cov_type != "model"
        if self.closed_form:
            self.reps = 10_000
        else:
            self.reps = 1000 if cov_type == "jackknife" else 2000
        self.t_tests = cov_type == "jackknife"
        self.facts = {
            "Analysis": f"contextual model with a {covariate} covariate, {_TESTS[cov_type]}",
            "Correlations": ", ".join(f"{term} {value:.3g}" for term, value in zip(TERMS, r, strict=True)),
            "ICCs": "; ".join(
                f"{name} {v[2]:.3g} at level 3, {v[1]:.3g} at level 2" for name, v in (("y", y), ("x", x))
            ),
        }
        if differences := [f"{t} = {value:.3g}" for t, value in self.truth.items() if t in _DIFFERENCES]:
            self.facts["Differences of slopes"] = ", ".join(differences)

    def approximate(self, designs: Integers) -> Approximation:
        """Use the delta method on the three strata's mean squares, which are independent Wishart matrices.

        A manifest slope is xy / xx of its stratum. A latent one first subtracts the stratum below, and in
        large samples a stabilised one is the same.
        """
        n3, n2, n1 = designs.T.astype(float)
        roots = self.population.roots()
        weights = np.stack([np.ones_like(n1), n1, n1 * n2], axis=1)
        moments = (roots @ roots.mT)[:, [0, 0, 1], [0, 1, 1]]  # xx, xy and yy of each level
        strata = np.cumsum(weights[..., None] * moments, axis=1)  # (designs, levels, moments)
        df = np.stack([n3 * n2 * (n1 - 1), n3 * (n2 - 1), n3 - 1], axis=1)
        subtracted = np.zeros_like(strata)
        if self.covariate != "manifest":
            subtracted[:, 1:] = strata[:, :-1]
        own_xx, own_xy, _ = np.moveaxis(strata - subtracted, -1, 0)
        slope = own_xy / own_xx

        # A slope's error is that of xy - slope * xx, over own_xx. Its own stratum and the subtracted one add
        # to it. For a Wishart mean square, cov(ab, cd) = (ac * bd + ad * bc) / df.
        variance, xx_noise = np.zeros_like(df), np.zeros_like(df)
        for part, part_df in ((strata, df), (subtracted, _of_level_below(df))):
            xx, xy, yy = np.moveaxis(part, -1, 0)
            variance += (xx * (yy - 2 * slope * xy + slope**2 * xx) + (xy - slope * xx) ** 2) / part_df
            xx_noise += xx**2 / part_df

        # A latent slope subtracts the stratum that gives the slope below it, so the two covary.
        xx, xy, yy = np.moveaxis(subtracted, -1, 0)
        lower = _of_level_below(slope)
        shared = xx * (yy - (slope + lower) * xy + slope * lower * xx) + (xy - slope * xx) * (xy - lower * xx)
        covariance = -shared / (_of_level_below(df) * own_xx * _of_level_below(own_xx))

        c = self.contrasts.T
        contrast_variance = variance / own_xx**2 @ c**2 + 2 * covariance @ (c * np.roll(c, 1, axis=0))
        truth, clusters = np.array(list(self.truth.values())), n3[:, None]
        return Approximation(
            bias=slope @ c / truth - 1,
            se=np.sqrt(contrast_variance) / np.abs(truth),
            df=np.repeat(clusters - 1, len(truth), axis=1),
            units=np.minimum(clusters, 1 / (xx_noise / own_xx**2 @ c**2)),
        )

    def study(self, condition: Condition) -> Study:
        """Return the study of one design."""
        size = block_size(condition["n3"]) if self.closed_form else 5
        conditions, populations = [{**condition, "effects": "planned"}], {"planned": self.population}
        methods = {"planned": (self.covariate, self.cov_type)}
        study = three_level_study("plan", conditions, populations, methods, self.spread, size)
        if set(self.terms) <= set(TERMS):
            return study
        fit = partial(_fit_contrasts, self.covariate, self.cov_type, self.terms, self.contrasts)
        return replace(study, methods={"planned": fit}, truth=self.truth)


def _of_level_below(values: Floats) -> Floats:
    """Move `values` (designs, levels) up one level. Level 1 gets a filler, which only ever meets a zero."""
    return np.roll(values, 1, axis=1)


def _fit_contrasts(
    covariate: str,
    cov_type: str,
    terms: list[str],
    contrasts: Floats,
    condition: Condition,
    samples: Floats | list[Sample],
) -> Estimates:
    if isinstance(samples, list):
        fits = fit_samples(samples, covariate, cov_type, contrasts)
    else:
        fits = fit_balanced(samples, condition["n2"], condition["n1"], covariate, cov_type, contrasts)
    return Estimates(terms, *fits, df=condition["n3"] - 1 if cov_type == "jackknife" else np.inf)
