"""Planning a linear mixed model with two or three levels: surveys, cluster trials and multisite trials."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from nestwise import limits
from nestwise.errors import choose
from nestwise.estimators.linear.estimator import LinearModel, fit_many
from nestwise.numerics.arrays import Integers
from nestwise.planning.plan.arms import Arms
from nestwise.planning.plan.scenario import (
    CR2,
    Approximation,
    block_size,
    cr2_df,
    describe_tests,
    planned_terms,
    slope_variance,
    three_shares,
    typical_sizes,
)
from nestwise.planning.plan.space import SizeRange
from nestwise.planning.plan.targets import by_level, number
from nestwise.simulation.populations.linear import CellSamples, Linear
from nestwise.simulation.study import Condition, Estimates, Study


class LinearScenario:
    """A `Scenario`. The outcome has variance 1 where the predictors are 0, with the covariates' part.

    The arguments are those of `nw.plan`.
    """

    def __init__(
        self,
        effects: Mapping[str, float],
        terms: str | Collection[str] | None,
        icc: Any,
        spread: float,
        slope_sd: float | None = None,
        binary: str | Collection[str] = (),
        allocation: float | None = None,
        r2: Any = None,
        dropout: Any = None,
        cov_type: str = "auto",
    ) -> None:
        choose("cov_type", cov_type, ("auto", *LinearModel.cov_types))
        three_levels = isinstance(icc, list | tuple)
        if three_levels:
            variances = tuple(three_shares("icc", icc)[::-1].tolist())
            known, predictors = ("x", "w", "z"), "zwx"
        else:
            share = number("icc", icc, 0, 1, "[)")
            variances = (share, 1 - share)
            known, predictors = ("x", "z", "x:z"), "zx"
        self.terms = planned_terms(effects, terms, known)
        slopes = {t: number(f"The effect of {t}, in SDs,", e, -10, 10) for t, e in effects.items()}
        tau11 = slope_variance(slope_sd, needed="x:z" in effects)
        varying = ""
        if slope_sd is not None:
            varying = "w" if "w" in effects else "x"
        needed = set(known) if "x:z" in effects else {*effects, varying}
        slopes = {term: slopes.get(term, 0.0) for term in known if term in needed}
        self.arms = Arms.of(binary, allocation, predictors, slopes)
        self.population = Linear(
            slopes,
            variances,
            explained=by_level("r2", r2, len(variances)),
            dropout=by_level("dropout", dropout, len(variances)),
            varying=varying,
            slope_variance=tau11,
            binary=self.arms.binary,
            treated=self.arms.share,
            spread=spread,
        )

        fixed = [*slopes, *self.population.covariates]
        self.fit = partial(_fit, fixed, varying, three_levels, cov_type)
        self.jackknife = cov_type == "jackknife"
        self.adjusted = cov_type in CR2
        self.t_tests = cov_type != "robust"
        if self.jackknife:
            self.reps = 1000
        else:
            self.reps = 4000 if varying or three_levels else 10_000  # restarts are slow

        least = 3 if varying == "x" else 2
        individuals = SizeRange(least, 1_000_000, (least, 200))
        at_top = f"1 + {varying}" if varying else "1"
        if three_levels:
            self.levels = [SizeRange(6, 20_000, (10, 1000)), SizeRange(2, 10_000, (2, 30)), individuals]
            self.most_drawn = (2, limits.PLANNED_GROUPS)
            random = f"({at_top} | cluster) + (1 | cluster:group)"
        else:
            self.levels = [SizeRange(5, 20_000, (10, 2000)), individuals]
            self.most_drawn = (1, self.levels[0].most)
            random = f"({at_top} | group)"
        self.formula = f"y ~ {' + '.join(fixed)} + {random}"
        self.facts = {
            "Analysis": f"{self.formula}, by REML, {describe_tests(cov_type, self.t_tests)}",
            "Effects, in SDs": self.arms.describe(effects),
            "Population": "ICC " + " and ".join(f"{share:.3g}" for share in variances[:-1]),
        }
        if varying:
            self.facts["Population"] += f", SD of the slopes {slope_sd:.3g}"

    def approximate(self, designs: Integers) -> Approximation:
        """Treat each top-level unit's mean and slope as one noisy observation, at the expected sizes."""
        truth = self.population
        expected = (designs * (1 - np.array(truth.dropout))).T
        unexplained = np.multiply(truth.variances, 1 - np.array(truth.explained))
        top, size = expected[0], expected[-1]
        top_variance, residual = unexplained[0], unexplained[-1]
        groups, group_variance = (expected[1], unexplained[1]) if len(expected) == 3 else (1.0, 0.0)
        vx, vw, vz = (self.arms.variance(name) for name in "xwz")
        n = typical_sizes(size, truth.spread)
        mean_variance = group_variance + residual / n  # of a group's mean about its top-level unit's

        # The precision of one top-level unit's slopes. A normal x gives up to one row to the group's mean.
        rows_lost = (
            0 if "x" in truth.binary else np.minimum(top_variance / (top_variance + mean_variance), n / 2)
        )
        noise = {"x": residual / (vx * groups * (n - rows_lost)), "w": mean_variance / (vw * groups)}
        if truth.varying:
            noise[truth.varying] = noise[truth.varying] + truth.slope_variance
        precision = {name: np.mean(1 / variance, axis=0) for name, variance in noise.items()}

        top_covariates = 1 if truth.explained[0] else 0
        top_df = np.maximum(top - 2 - top_covariates, 1.5)
        z_squares = vz * (top if "z" in truth.binary else top_df) * top_df / (top_df + top_covariates)
        information = {
            "x": precision["x"] * top,
            "w": precision["w"] * top,
            "z": np.mean(1 / (top_variance + mean_variance / groups), axis=0) * z_squares,
            "x:z": precision["x"] * z_squares,
        }
        se = np.stack([information[t] ** -0.5 / abs(truth.slopes[t]) for t in self.terms], axis=1)

        inner_df = {"x": top * groups * (size - 1) - 1, "w": top * (groups - 1) - 1}
        df = []
        for term in self.terms:
            tested_inside = term in inner_df and term != truth.varying and not self.jackknife
            df.append(np.maximum(inner_df[term], top_df) if tested_inside else top_df)
        if self.adjusted:
            df = [cr2_df(top_df + 2, term, self.arms) for term in self.terms]
        return Approximation.unbiased(se, np.stack(df, axis=1), top)

    def study(self, condition: Condition) -> Study:
        """Return the study of one design."""
        return Study(
            "plan",
            [condition],
            self.population.draw,
            {"planned": self.fit},
            {term: self.population.slopes[term] for term in self.terms},
            batched=True,
            block_size=block_size(3 * condition["n2"] * condition.get("n3", 1), 5 if self.jackknife else 250),
            to_frame=self.population.to_frame,
        )


def _fit(
    fixed: list[str],
    varying: str,
    three_levels: bool,
    cov_type: str,
    condition: Condition,
    samples: CellSamples,
) -> Estimates:
    size, top, groups, cells, rows = samples.columns["y"].shape
    top_effects = ["one", varying] if varying else ["one"]
    group_effects = ["one"] if three_levels else []
    x = samples.design(["one", *fixed])
    z = samples.design(top_effects + group_effects)
    y = samples.design(["y"])
    counts = samples.sizes.sum(axis=-1).reshape(size, -1)
    pseudo_rows = np.where(counts > 0, cells * rows, 0)
    starts = np.pad(pseudo_rows.cumsum(axis=1), ((0, 0), (1, 0)))
    if not counts.all():  # a lost group's rows become padding
        order = np.argsort(np.repeat(counts == 0, cells * rows, axis=1), axis=1, kind="stable")[..., None]
        x, z, y = (np.take_along_axis(part, order, axis=1) for part in (x, z, y))
    levels: dict[str, Any] = {}
    if three_levels:
        levels = {"outer": len(top_effects), "clusters": np.arange(top + 1) * groups}
    blocks = [0] * len(top_effects) + [1] * len(group_effects)
    fits = fit_many(
        x, z, y[..., 0], starts, blocks, reml=True, cov_type=cov_type, counts=counts.astype(float), **levels
    )
    return Estimates(["Intercept", *fixed], fits.coef, fits.se, fits.status, fits.df)
