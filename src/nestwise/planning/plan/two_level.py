"""Planning a two-level study: a logistic mixed model, or a two-step analysis."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from scipy import optimize, special

from nestwise import limits
from nestwise.errors import choose
from nestwise.estimators import edv
from nestwise.estimators.estimate import MANY
from nestwise.inference.sandwich import BATCH_COV_TYPES
from nestwise.numerics.arrays import Integers
from nestwise.planning.plan.arms import Arms
from nestwise.planning.plan.logistic import LogisticTest
from nestwise.planning.plan.scenario import Approximation, block_size, planned_terms, slope_variance
from nestwise.planning.plan.space import SizeRange
from nestwise.planning.plan.targets import by_level, number
from nestwise.simulation.populations.two_level import TERMS, Samples, TwoLevel
from nestwise.simulation.study import Condition, Estimates, Study

_NODES = special.ndtri((np.arange(2000) + 0.5) / 2000)  # to average over a standard normal variable


class TwoLevelScenario:
    """A `Scenario`. Given the predictors, the outcome of two steps has variance 1 where x is 0.

    The arguments are those of `nw.plan`.
    """

    def __init__(
        self,
        model: str,
        effects: Mapping[str, float],
        terms: str | Collection[str] | None,
        icc: Any,
        spread: float,
        slope_sd: float | None = None,
        binary: str | Collection[str] = (),
        allocation: float | None = None,
        dropout: Any = None,
        prevalence: float | None = None,
        method: str = "fgls1",
        cov_type: str | None = None,
    ) -> None:
        self.model, odds = model, model == "logistic"
        cov_type = ("auto" if odds else "model") if cov_type is None else cov_type
        choose("method", method, edv.WEIGHTINGS)
        choose("cov_type", cov_type, ("auto", *BATCH_COV_TYPES) if odds else edv.IN_BATCHES)
        self.terms = planned_terms(effects, terms, TERMS if odds else ("x", "x:z"), null=float(odds))
        tau11, self.random_slope = (
            slope_variance(slope_sd, not odds or "x:z" in effects),
            slope_sd is not None,
        )
        needed = set(TERMS) if "x:z" in effects or not odds else {*effects, *("x" * self.random_slope)}
        fitted = [term for term in TERMS if term in needed]
        self.arms = arms = Arms.of(binary, allocation, "zx", fitted)
        if odds:
            slopes = {t: math.log(number(f"The odds ratio of {t}", e, 0, 100)) for t, e in effects.items()}
        else:
            slopes = {t: number(f"The effect of {t}, in SDs,", e, -10, 10) for t, e in effects.items()}
        icc = number("icc", icc, 0, 1, "[)")
        tau00 = icc / (1 - icc) * math.pi**2 / 3 if odds else icc
        intercept, lost = _intercept(prevalence, tau00) if odds else 0.0, by_level("dropout", dropout, 2)
        self.population = replace(
            TwoLevel(intercept, slopes, tau00, tau11, None if odds else 1 - icc, arms.binary, spread),
            treated=arms.share,
            groups_kept=1 - lost[0],
            share_kept=1 - lost[1],
        )

        self.t_tests, self.refits = not odds or cov_type in ("auto", "jackknife"), cov_type == "jackknife"
        tests = f"{'model-based' if cov_type == 'model' else cov_type} {'t' if self.t_tests else 'z'} tests"
        if odds:
            self.fit: Any = LogisticTest(tuple(fitted), self.random_slope, cov_type, arms)
            formula = f"y ~ {' + '.join(fitted)} + ({'1 + x' if self.random_slope else '1'} | group)"
            analysis = (
                f"{formula}, logistic, by quadrature, {'default tests' if cov_type == 'auto' else tests}"
            )
            least = 3 if self.random_slope else 2
            self.levels = [SizeRange(5, 20_000, (10, 2000)), SizeRange(least, 1_000_000, (least, 200))]
        else:
            self.fit = partial(_two_steps, method, cov_type)
            analysis = f"two steps: y ~ x in each group, then the slopes on z by {method}, {tests}"
            least = next(n for n in count(4) if n - int(spread * n) >= 4)
            self.levels = [
                SizeRange(5, 20_000, (10, 500)),
                SizeRange(least, 1_000_000, (max(least, 10), 5000 + least)),
            ]
        self.most_drawn = (2, limits.PLANNED_BINARY_ROWS) if odds else (1, self.levels[0].most)
        self.reps = 1000 if self.refits else 2000 if odds else 10_000
        self.facts = {
            "Analysis": analysis,
            **({"Default tests": self.fit.describe()} if cov_type == "auto" else {}),
            "Odds ratios" if odds else "Effects, in SDs": arms.describe(effects),
            "Population": f"ICC {icc:.3g}"
            + (f", SD of the slopes {slope_sd:.3g}" if self.random_slope else "")
            + (f", prevalence {prevalence:.3g}" if odds else ""),
        }

    def approximate(self, designs: Integers) -> Approximation:
        """Treat each group's intercept and slope as one noisy observation; linearise a binary outcome."""
        truth, (vx, vz) = self.population, map(self.arms.variance, "xz")
        groups, size = np.maximum(designs * (truth.groups_kept, truth.share_kept), (3.5, 1.5)).T
        residual = truth.residual_variance
        if residual is None:
            fixed = [truth.slopes.get(t, 0) ** 2 * v for t, v in zip(TERMS, (vx, vz, vx * vz), strict=True)]
            sd = math.sqrt(sum(fixed) + truth.intercept_variance + vx * truth.slope_variance)
            chance = special.expit(truth.intercept + sd * _NODES)
            residual = 1 / np.mean(chance * (1 - chance))
        n = size + np.floor(truth.spread * size) * np.linspace(-0.8, 0.8, 5)[:, None]
        reliability = truth.intercept_variance / (truth.intercept_variance + residual / n)
        lost = 0 if "x" in truth.binary else 2 if self.model == "twostep" else reliability
        of_level = np.mean(1 / (truth.intercept_variance + residual / n), axis=0)
        of_slope = np.mean(1 / (truth.slope_variance + residual / (vx * (n - lost))), axis=0)
        of_z = vz * (groups if "z" in truth.binary else groups - 2)
        information = {"x": of_slope * groups, "z": of_level * of_z, "x:z": of_slope * of_z}
        se = np.stack([information[t] ** -0.5 / abs(truth.slopes[t]) for t in self.terms], axis=1)
        pooled = not (self.random_slope or self.refits)
        df = [groups * (size - 1) - 1 if pooled and term == "x" else groups - 2 for term in self.terms]
        units = np.minimum(groups, groups * size / residual)
        if self.model == "logistic" and self.fit.cov_type == "auto":
            few, inflation = groups < MANY, self.fit.inflation(groups, self.terms)
            se = se * np.where(few[:, None], inflation**0.25, 1)  # the sandwich's own bias undoes the rest
            df = [np.where(few, groups - 2, 1e4)] * len(df)
        return Approximation(0 * se, se, np.stack(df, axis=1), 0 * se + units[:, None])

    def study(self, condition: Condition) -> Study:
        """Return the study of one design."""
        rows = condition["n2"] * (condition["n1"] if self.model == "logistic" else 3)
        return Study(
            "plan",
            [condition],
            self.population.draw,
            {"planned": self.fit},
            {term: self.population.slopes[term] for term in self.terms},
            batched=True,
            block_size=block_size(rows, 5 if self.refits else 50 if self.model == "logistic" else 250),
            to_frame=self.population.to_frame,
        )


def _intercept(prevalence: float | None, variance: float) -> float:
    """Return the intercept at which this share of individuals, over all groups, has the outcome."""
    share = number("prevalence, the share of individuals with the outcome,", prevalence, 0.001, 0.999, "[]")
    effects = math.sqrt(variance) * _NODES
    reach = 10 + effects[-1]
    return float(optimize.brentq(lambda a: special.expit(a + effects).mean() - share, -reach, reach))


def _two_steps(method: str, cov_type: str, condition: Condition, samples: Samples) -> Estimates:
    """A group's second pseudo-row gives its slope, and its third the residual sum of squares."""
    x, y, z = samples.x[:, 1::3], samples.y[:, 1::3], samples.z[:, ::3]
    variances = samples.y[:, 2::3] ** 2 / (samples.sizes - 2) / x**2
    fits = edv.fit_edv(y / x, np.stack([np.ones_like(z), z], -1), variances, samples.sizes, method, cov_type)
    return Estimates(["x", "x:z"], fits.coef, fits.se, fits.constrained.astype(int), fits.df)
