"""Planning a two-level study: a logistic mixed model, or a two-step analysis."""

import math
from collections.abc import Collection, Mapping
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from scipy import optimize, special

from nestwise import limits
from nestwise.errors import choose
from nestwise.estimators import edv
from nestwise.estimators.quadrature.model import QuadratureModel, fit_many
from nestwise.numerics.arrays import Floats, Integers
from nestwise.planning.plan.arms import Arms
from nestwise.planning.plan.scenario import (
    CR2,
    Approximation,
    block_size,
    cr2_df,
    describe_tests,
    planned_terms,
    slope_variance,
    typical_sizes,
)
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
        self.logistic = logistic = model == "logistic"
        if cov_type is None:
            cov_type = "auto" if logistic else "model"
        choose("method", method, edv.WEIGHTINGS)
        choose("cov_type", cov_type, ("auto", *QuadratureModel.cov_types) if logistic else edv.IN_BATCHES)
        if logistic:
            self.terms = planned_terms(effects, terms, TERMS, null=1.0)
        else:
            self.terms = planned_terms(effects, terms, ("x", "x:z"))
        every_term = not logistic or "x:z" in effects
        tau11 = slope_variance(slope_sd, needed=every_term)
        self.random_slope = slope_sd is not None
        fitted = [t for t in TERMS if every_term or t in effects or (t == "x" and self.random_slope)]
        self.arms = Arms.of(binary, allocation, "zx", fitted)

        icc = number("icc", icc, 0, 1, "[)")
        if logistic:
            slopes = {t: math.log(number(f"The odds ratio of {t}", e, 0, 100)) for t, e in effects.items()}
            tau00 = icc / (1 - icc) * math.pi**2 / 3
            intercept, residual = _intercept(prevalence, tau00), None
        else:
            slopes = {t: number(f"The effect of {t}, in SDs,", e, -10, 10) for t, e in effects.items()}
            tau00, intercept, residual = icc, 0.0, 1 - icc
        groups_lost, individuals_lost = by_level("dropout", dropout, 2)
        self.population = TwoLevel(
            intercept,
            slopes,
            intercept_variance=tau00,
            slope_variance=tau11,
            residual_variance=residual,
            binary=self.arms.binary,
            spread=spread,
            treated=self.arms.share,
            groups_kept=1 - groups_lost,
            share_kept=1 - individuals_lost,
        )

        self.jackknife = cov_type == "jackknife"
        self.adjusted = logistic and cov_type in CR2
        self.t_tests = not logistic or self.adjusted or self.jackknife
        self.facts: dict[str, str] = {}
        population = f"ICC {icc:.3g}"
        if self.random_slope:
            population += f", SD of the slopes {slope_sd:.3g}"
        if logistic:
            self._plan_logistic(fitted, cov_type)
            self.facts["Odds ratios"] = self.arms.describe(effects)
            self.facts["Population"] = f"{population}, prevalence {prevalence:.3g}"
        else:
            self._plan_two_steps(method, cov_type)
            self.facts["Effects, in SDs"] = self.arms.describe(effects)
            self.facts["Population"] = population

    def _plan_logistic(self, fitted: list[str], cov_type: str) -> None:
        """Set the analysis, the sizes that it allows and the replications that it can afford."""
        self.fit: Any = partial(_logistic, fitted, self.random_slope, cov_type)
        least = 3 if self.random_slope else 2
        self.levels = [SizeRange(5, 20_000, (10, 2000)), SizeRange(least, 1_000_000, (least, 200))]
        self.most_drawn = (2, limits.PLANNED_BINARY_ROWS)
        self.reps = 1000 if self.jackknife else 2000
        formula = f"y ~ {' + '.join(fitted)} + ({'1 + x' if self.random_slope else '1'} | group)"
        tests = describe_tests(cov_type, self.t_tests)
        self.facts["Analysis"] = f"{formula}, logistic, by quadrature, {tests}"

    def _plan_two_steps(self, method: str, cov_type: str) -> None:
        """Do the same for two steps, where even the smallest group needs four rows."""
        self.fit = partial(_two_steps, method, cov_type)
        least = next(n for n in count(4) if n - int(self.population.spread * n) >= 4)
        self.levels = [
            SizeRange(5, 20_000, (10, 500)),
            SizeRange(least, 1_000_000, (max(least, 10), 5000 + least)),
        ]
        self.most_drawn = (1, self.levels[0].most)
        self.reps = 1000 if self.jackknife else 10_000
        tests = describe_tests(cov_type, self.t_tests)
        self.facts["Analysis"] = f"two steps: y ~ x in each group, then the slopes on z by {method}, {tests}"

    def approximate(self, designs: Integers) -> Approximation:
        """Treat each group's intercept and slope as one noisy observation; linearise a binary outcome."""
        truth = self.population
        vx, vz = self.arms.variance("x"), self.arms.variance("z")
        groups, size = np.maximum(designs * (truth.groups_kept, truth.share_kept), (3.5, 1.5)).T
        residual = truth.residual_variance
        if residual is None:  # the variance of a row's log odds is 1 / E[p (1 - p)]
            fixed = [truth.slopes.get(t, 0) ** 2 * v for t, v in zip(TERMS, (vx, vz, vx * vz), strict=True)]
            sd = math.sqrt(sum(fixed) + truth.intercept_variance + vx * truth.slope_variance)
            chance = special.expit(truth.intercept + sd * _NODES)
            residual = 1 / np.mean(chance * (1 - chance))
        n = typical_sizes(size, truth.spread)

        # The rows that a group's slope loses because its values of x are drawn, and not set.
        rows_lost: Floats | int
        if "x" in truth.binary:
            rows_lost = 0
        elif self.logistic:
            rows_lost = truth.intercept_variance / (truth.intercept_variance + residual / n)
        else:
            rows_lost = 2
        mean_precision = np.mean(1 / (truth.intercept_variance + residual / n), axis=0)
        slope_precision = np.mean(1 / (truth.slope_variance + residual / (vx * (n - rows_lost))), axis=0)
        z_squares = vz * (groups if "z" in truth.binary else groups - 2)
        information = {
            "x": slope_precision * groups,
            "z": mean_precision * z_squares,
            "x:z": slope_precision * z_squares,
        }
        se = np.stack([information[t] ** -0.5 / abs(truth.slopes[t]) for t in self.terms], axis=1)

        x_tested_inside = not (self.random_slope or self.jackknife)
        df = [groups * (size - 1) - 1 if x_tested_inside and t == "x" else groups - 2 for t in self.terms]
        if self.adjusted:
            df = [cr2_df(groups, term, self.arms) for term in self.terms]
        return Approximation.unbiased(se, np.stack(df, axis=1), np.minimum(groups, groups * size / residual))

    def study(self, condition: Condition) -> Study:
        """Return the study of one design."""
        if self.logistic:
            rows, most = condition["n2"] * condition["n1"], 50
        else:
            rows, most = condition["n2"] * 3, 250  # pseudo-rows
        return Study(
            "plan",
            [condition],
            self.population.draw,
            {"planned": self.fit},
            {term: self.population.slopes[term] for term in self.terms},
            batched=True,
            block_size=block_size(rows, 5 if self.jackknife else most),
            to_frame=self.population.to_frame,
        )


def _intercept(prevalence: float | None, variance: float) -> float:
    """Return the intercept at which this share of individuals, over all groups, has the outcome."""
    share = number("prevalence, the share of individuals with the outcome,", prevalence, 0.001, 0.999, "[]")
    effects = math.sqrt(variance) * _NODES
    reach = 10 + effects[-1]
    return float(optimize.brentq(lambda a: special.expit(a + effects).mean() - share, -reach, reach))


def _logistic(
    terms: list[str], random_slope: bool, cov_type: str, condition: Condition, samples: Samples
) -> Estimates:
    x, z = samples.design(terms), samples.design(["x"] if random_slope else [])
    fits = fit_many(x, z, samples.y, samples.starts, np.zeros(z.shape[-1], np.int64), cov_type=cov_type)
    return Estimates(terms, fits.coef[:, 1:], fits.se[:, 1:], fits.status, fits.df[:, 1:])


def _two_steps(method: str, cov_type: str, condition: Condition, samples: Samples) -> Estimates:
    """A group's second pseudo-row gives its slope, and its third the residual sum of squares."""
    x, y, z = samples.x[:, 1::3], samples.y[:, 1::3], samples.z[:, ::3]
    variances = samples.y[:, 2::3] ** 2 / (samples.sizes - 2) / x**2
    fits = edv.fit_edv(y / x, np.stack([np.ones_like(z), z], -1), variances, samples.sizes, method, cov_type)
    return Estimates(["x", "x:z"], fits.coef, fits.se, fits.constrained.astype(int), fits.df)
