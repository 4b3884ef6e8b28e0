"""Planning a linear mixed model with two or three levels: surveys, cluster trials and multisite trials."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from nestwise import limits
from nestwise.errors import choose
from nestwise.estimators.linear.estimator import fit_many
from nestwise.inference.sandwich import BATCH_COV_TYPES
from nestwise.numerics.arrays import Integers
from nestwise.planning.plan.arms import Arms
from nestwise.planning.plan.scenario import (
    Approximation,
    block_size,
    planned_terms,
    slope_variance,
    three_shares,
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
        cov_type: str = "model",
    ) -> None:
        choose("cov_type", cov_type, BATCH_COV_TYPES)
        three = isinstance(icc, list | tuple)
        share = 0.0 if three else number("icc", icc, 0, 1, "[)")
        variances = tuple(three_shares("icc", icc)[::-1].tolist()) if three else (share, 1 - share)
        known, depth = ("x", "w", "z") if three else ("x", "z", "x:z"), len(variances)
        self.terms = planned_terms(effects, terms, known)
        slopes = {t: number(f"The effect of {t}, in SDs,", e, -10, 10) for t, e in effects.items()}
        tau11 = slope_variance(slope_sd, needed="x:z" in effects)
        varying = "" if slope_sd is None else "w" if "w" in effects else "x"
        needed = set(known) if "x:z" in effects else {*effects, varying}
        slopes = {term: slopes.get(term, 0.0) for term in known if term in needed}
        self.arms = arms = Arms.of(binary, allocation, "zwx" if three else "zx", slopes)
        shares = by_level("r2", r2, depth), by_level("dropout", dropout, depth)
        self.population = Linear(slopes, variances, *shares, varying, tau11, arms.binary, arms.share, spread)

        fixed = [*slopes, *self.population.covariates]
        self.fit = partial(_fit, fixed, varying, three, cov_type)
        least, self.refits = 3 if varying == "x" else 2, cov_type == "jackknife"
        self.levels = [SizeRange(5, 20_000, (10, 2000)), SizeRange(least, 1_000_000, (least, 200))]
        if three:
            self.levels[:1] = SizeRange(6, 20_000, (10, 1000)), SizeRange(2, 10_000, (2, 30))
        self.most_drawn = (2, limits.PLANNED_GROUPS) if three else (1, self.levels[0].most)
        self.reps = 1000 if self.refits else 4000 if varying or three else 10_000  # restarts are slow
        self.t_tests = cov_type != "robust"

        top = f"1 + {varying}" if varying else "1"
        random = f"({top} | cluster) + (1 | cluster:group)" if three else f"({top} | group)"
        self.formula = f"y ~ {' + '.join(fixed)} + {random}"
        self.facts = {
            "Analysis": f"{self.formula}, by REML, {'model-based' if cov_type == 'model' else cov_type} "
            f"{'t' if self.t_tests else 'z'} tests",
            "Effects, in SDs": arms.describe(effects),
            "Population": f"ICC {' and '.join(f'{v:.3g}' for v in variances[:-1])}"
            + (f", SD of the slopes {slope_sd:.3g}" if varying else ""),
        }

    def approximate(self, designs: Integers) -> Approximation:
        """Treat each top-level unit's mean and slope as one noisy observation, at the expected sizes."""
        truth, kept = self.population, 1 - np.array(self.population.dropout)
        (top, *middle, size), left = (
            (designs * kept).T,
            np.multiply(truth.variances, 1 - np.array(truth.explained)),
        )
        groups, between = (middle[0], left[1]) if middle else (1.0, 0.0)
        vx, vw, vz = (self.arms.variance(name) for name in "xwz")
        n = size + np.floor(truth.spread * size) * np.linspace(-0.8, 0.8, 5)[:, None]
        of_group = between + left[-1] / n
        lost = 0 if "x" in truth.binary else np.minimum(left[0] / (left[0] + of_group), n / 2)
        noise = {"x": left[-1] / (vx * groups * (n - lost)), "w": of_group / (vw * groups)}
        of_slope = {
            name: np.mean(1 / (own + truth.slope_variance * (name == truth.varying)), axis=0)
            for name, own in noise.items()
        }
        df = np.maximum(top - 2 - bool(truth.explained[0]), 1.5)
        of_z = vz * (top if "z" in truth.binary else df) * df / (df + bool(truth.explained[0]))
        information = {name: own * top for name, own in of_slope.items()} | {"x:z": of_slope["x"] * of_z}
        information["z"] = np.mean(1 / (left[0] + of_group / groups), axis=0) * of_z
        inside = {"x": top * groups * (size - 1) - 1, "w": top * (groups - 1) - 1}
        dfs = [
            df if self.refits or t == truth.varying else np.maximum(inside.get(t, df), df) for t in self.terms
        ]
        se = np.stack([information[t] ** -0.5 / abs(truth.slopes[t]) for t in self.terms], axis=1)
        return Approximation(0 * se, se, np.stack(dfs, axis=1), 0 * se + top[:, None])

    def study(self, condition: Condition) -> Study:
        """Return the study of one design."""
        return Study(
            "plan",
            [condition],
            self.population.draw,
            {"planned": self.fit},
            {term: self.population.slopes[term] for term in self.terms},
            batched=True,
            block_size=block_size(3 * condition["n2"] * condition.get("n3", 1), 5 if self.refits else 250),
            to_frame=self.population.to_frame,
        )


def _fit(
    fixed: list[str], varying: str, three: bool, cov_type: str, condition: Condition, samples: CellSamples
) -> Estimates:
    size, top, groups, cells, rows = samples.columns["y"].shape
    effects = ["one", *[varying] * bool(varying)]
    x, z, y = (samples.design(names) for names in (["one", *fixed], effects + ["one"] * three, ["y"]))
    counts = samples.sizes.sum(axis=-1).reshape(size, -1)
    starts = np.pad(((counts > 0) * cells * rows).cumsum(axis=1), ((0, 0), (1, 0)))
    if not counts.all():  # a lost group's rows become padding
        order = np.argsort(np.repeat(counts == 0, cells * rows, axis=1), axis=1, kind="stable")[..., None]
        x, z, y = (np.take_along_axis(part, order, axis=1) for part in (x, z, y))
    levels: dict[str, Any] = {"outer": len(effects), "clusters": np.arange(top + 1) * groups} if three else {}
    blocks = [0] * len(effects) + [1] * three
    fits = fit_many(
        x, z, y[..., 0], starts, blocks, reml=True, cov_type=cov_type, counts=1.0 * counts, **levels
    )
    return Estimates(["Intercept", *fixed], fits.coef, fits.se, fits.status, fits.df)
