"""Each model's default interval beside the usual one of other software. A new model adds a `Contest` here."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from nestwise.errors import DataError, FitError, NestwiseWarning
from nestwise.models.contextual import contextual
from nestwise.models.edv import edv
from nestwise.models.glmm import glmm
from nestwise.models.lmm import lmm
from nestwise.models.pooled import pooled
from nestwise.models.results import Fit
from nestwise.numerics.arrays import Floats
from nestwise.simulation.runner import simulate
from nestwise.simulation.study import Condition, Estimates, Study
from nestwise.studies.intervals import designs
from nestwise.studies.intervals.designs import DESIGNS, HardDesign

LEAST, MOST = 0.93, 0.98  # a default must cover this often
ERRORS = 2  # within so many Monte Carlo errors
MANY = 15  # balanced clusters, from which `MOST` applies
DEFAULT, USUAL = "default", "usual"
_TRIES = 10

Call = Callable[[pd.DataFrame], Fit]


@dataclass(frozen=True)
class Contest:
    """A public call with its `default` errors, and the same model as other software `usually` reports it.

    Attributes
    ----------
    usual : str
        That other method, in words.
    draw : ``draw(design, rng, size)``
        Returns outcomes as `Fit.refit` takes them: y, or x and y.
    frame : ``frame(design)``
        Returns the other columns.
    share : float
        Of the replications. A default that refits the model many times gets fewer.
    normal : bool
        Whether the usual method has z tests, whatever degrees of freedom the fit gives.
    """

    name: str
    default: Call
    usual: str
    usually: Call
    draw: Callable[[HardDesign, np.random.Generator, int], Floats]
    frame: Callable[[HardDesign], pd.DataFrame] = HardDesign.rows
    truth: Mapping[str, float] = field(default_factory=lambda: {"treated": 0.0})
    share: float = 1.0
    normal: bool = False
    designs: Sequence[HardDesign] = DESIGNS

    def study(self) -> Study:
        """Return the study. Each method is the `refit` of its public call, so it has that call's options."""
        by_name = {design.name: design for design in self.designs}
        calls = {DEFAULT: self.default, USUAL: self.usually}
        fits = {(m, name): self._fit(call, d) for m, call in calls.items() for name, d in by_name.items()}

        def refit(method: str, condition: Condition, outcomes: Floats) -> Estimates:
            fit = fits[method, condition["design"]]
            found = fit.refit(outcomes)
            df = np.inf if self.normal and method == USUAL else found.df
            return Estimates(list(fit.params.index), found.coef, found.se, found.status, df)

        return Study(
            f"intervals of {self.name}",
            [{"design": name} for name in by_name],
            lambda condition, rng, size: self.draw(by_name[condition["design"]], rng, size),
            {method: partial(refit, method) for method in calls},
            dict(self.truth),
            batched=True,
            block_size=200,
        )

    def _fit(self, call: Call, design: HardDesign) -> Fit:
        """Fit the first sample that can be fitted. Only its model and options are used."""

        def attempt(seed: int) -> Fit:
            drawn = self.draw(design, np.random.default_rng(seed), 1)[0]
            columns = {"y": drawn} if drawn.ndim == 1 else {"x": drawn[:, 0], "y": drawn[:, 1]}
            with warnings.catch_warnings(action="ignore", category=NestwiseWarning):
                return call(self.frame(design).assign(**columns))

        for seed in range(_TRIES - 1):
            with suppress(DataError, FitError):
                return attempt(seed)
        return attempt(_TRIES - 1)


_MIXED, _FLAT = "y ~ treated + (1 | g)", "y ~ treated"
_latent = partial(contextual, "y ~ x + treated", groups="g", covariate="latent")
_manifest = partial(contextual, "y ~ x + treated", groups="g", covariate="manifest")


def _of_marginal_effects(units: pd.DataFrame, method: str = "fgls1") -> Fit:
    """Fit step two to the effects ``x``, whose variances are ``y``."""
    return edv("x ~ treated", units.assign(se=units["y"] ** 0.5, n=2 * designs.RESPONDENTS), method=method)


def _family(name: str, family: str, draw: Callable[..., Floats], outcome: str = "y") -> Contest:
    """Return the contest of another family: on one design, since it has no tuned kernel for many samples."""
    call = partial(glmm, f"{outcome} ~ treated + x + (1 | g)", family=family)
    return Contest(
        f"glmm, {name}",
        call,
        "ML with z tests, as in lme4 and Stata",
        partial(call, cov_type="model"),
        draw,
        HardDesign.rows_with_x,
        truth={"treated": 0.0, "x": 0.0},
        share=0.03,
        designs=DESIGNS[:1],
    )


def _crossed(name: str, model: Callable[..., Fit], usual: dict, draw: Callable[..., Floats]) -> Contest:
    """Return the same for clusters that are crossed with raters. `usual` holds the usual method's options."""
    call = partial(model, "y ~ treated + x + (1 | g) + (1 | rater)")
    return Contest(
        name,
        call,
        "ML with z tests, as in Stata",
        partial(call, **usual),
        draw,
        HardDesign.rows_with_raters,
        truth={"treated": 0.0, "x": 0.0},
        share=0.025,
        normal=True,
        designs=DESIGNS[:1],
    )


_moderated = partial(contextual, "y ~ x * treated", groups="g")
_with_slope = partial(contextual, "y ~ x * treated + (1 + x | g)", groups="g")

CONTESTS = [
    Contest(
        "lmm",
        partial(lmm, _MIXED),
        "ML with z tests, as in Stata's mixed",
        partial(lmm, _MIXED, reml=False),
        designs.normal,
        normal=True,
    ),
    Contest(
        "glmm",
        partial(glmm, _MIXED),
        "ML with z tests, as in lme4 and Stata",
        partial(glmm, _MIXED, cov_type="model"),
        designs.binary,
        share=0.1,
    ),
    _family("proportions", "binomial", designs.proportions, f"cbind(y, {designs.TRIALS} - y)"),
    _family("Poisson", "poisson", designs.counts),
    _family("negative binomial", "negbin", designs.counts),
    _family("ordinal", "ordinal", designs.ratings),
    _crossed("lmm, crossed normal", lmm, {"reml": False}, designs.rated_normal),
    _crossed(
        "glmm, crossed Poisson", partial(glmm, family="poisson"), {"cov_type": "model"}, designs.rated_counts
    ),
    Contest(
        "pooled, linear",
        partial(pooled, _FLAT, cluster="g"),
        "Stata's vce(cluster)",
        partial(pooled, _FLAT, cluster="g", cov_type="stata"),
        designs.normal,
    ),
    Contest(
        "pooled, logistic",
        partial(pooled, _FLAT, family="binomial", cluster="g"),
        "Stata's vce(cluster)",
        partial(pooled, _FLAT, family="binomial", cluster="g", cov_type="stata"),
        designs.binary,
        share=0.1,
    ),
    Contest(
        "contextual, latent",
        _latent,
        "Mplus's MLR",
        partial(_latent, cov_type="robust"),
        designs.with_covariate,
        truth={"treated": 0.0, "x[L2]": designs.BETWEEN},
        share=0.1,
    ),
    Contest(
        "contextual, manifest",
        _manifest,
        "Mplus's MLR",
        partial(_manifest, cov_type="robust"),
        designs.normal,
        HardDesign.rows_with_x,
        truth={"treated": 0.0, "x[L2]": 0.0},
        share=0.1,
    ),
    Contest(
        "contextual, partly sampled",
        partial(_latent, population_sizes={"g": "members"}),
        "the latent model with Mplus's MLR",
        partial(_latent, cov_type="robust"),
        designs.half_sampled,
        HardDesign.rows_with_sizes,
        truth={"x[L2]": designs.BETWEEN},
        share=0.02,
        designs=[HardDesign(16, 8, unequal=True)],
    ),
    Contest(
        "contextual, slope left out",
        partial(_moderated, covariate="manifest"),
        "the model's errors, as in lme4",
        partial(_moderated, covariate="manifest", cov_type="model"),
        designs.left_out_slopes,
        HardDesign.rows_with_x,
        truth={"x[L1]:treated": 0.0},
        share=0.04,
        normal=True,
        designs=[HardDesign(24, 12, unequal=True)],
    ),
    Contest(
        "contextual, latent slopes",
        partial(_with_slope, covariate="latent"),
        "no random slope, ML with z tests",
        partial(_moderated, covariate="latent", cov_type="model"),
        designs.varying_slopes,
        truth={"x[L1]:treated": 0.0, "x[L2]:treated": 0.0},
        share=0.05,
        designs=[HardDesign(16, 8)],
    ),
    Contest(
        "edv",
        partial(edv, _FLAT),
        "weights taken as known, as in Stata's twostep",
        partial(edv, _FLAT, cov_type="model"),
        designs.estimates,
        HardDesign.units,
        truth={"Intercept": 0.0, "treated": 0.0},
        share=0.2,
    ),
    Contest(
        "edv, REML",
        partial(edv, _FLAT, method="reml"),
        "z tests",
        partial(edv, _FLAT, method="reml", cov_type="model"),
        designs.estimates,
        HardDesign.units,
        share=0.025,
        normal=True,
        designs=DESIGNS[1:2],
    ),
    Contest(
        "edv, multilevel",
        lambda rows: edv(_MIXED, rows.assign(se=0.5)),
        "the model's errors with z tests, as in metafor's rma.mv",
        lambda rows: edv(_MIXED, rows.assign(se=0.5), cov_type="model"),
        designs.normal,
        share=0.05,
        normal=True,
        designs=DESIGNS[:1],
    ),
    Contest(
        "edv, marginal effects",
        _of_marginal_effects,
        "weights of 1 / se², as if the units differed by sampling error alone",
        partial(_of_marginal_effects, method="wls"),
        designs.marginal_effects,
        HardDesign.units,
        share=0.1,
        designs=DESIGNS[:1],
    ),
]


def allowance(rate: float, rows: pd.DataFrame) -> pd.Series:
    """Return how far chance may move each row's coverage, if its true one is `rate`."""
    return ERRORS * np.sqrt(rate * (1 - rate) / rows["n_used"])


def coverage(contests: Sequence[Contest], reps: int, seed: int) -> pd.DataFrame:
    """Return a row for each model, term, design and method: its coverage, and whether that `holds`."""
    parts = []
    for contest in contests:
        own = max(round(contest.share * reps), 2)
        summary = simulate(contest.study(), own, seed, store=False, progress=False).summary()
        rows = summary[summary["measure"] == "coverage"].drop(columns="measure")
        capped = {d.name for d in contest.designs if d.balanced and d.clusters >= MANY}
        too_wide = (rows["value"] > MOST + allowance(MOST, rows)) & rows["design"].isin(capped)
        holds = (rows["value"] >= LEAST - allowance(0.95, rows)) & ~too_wide
        parts.append(rows.assign(model=contest.name, usual=contest.usual, reps=own, holds=holds))
    table = pd.concat(parts, ignore_index=True).rename(columns={"value": "coverage"})
    return table[
        ["model", "term", "design", "method", "coverage", "mcse", "n_used", "reps", "holds", "usual"]
    ]
