"""Each model on designs where intervals tend to fail. A new model adds a `Contest` or a `Situation` here."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from nestwise.models.contextual import contextual
from nestwise.models.edv import edv
from nestwise.models.glmm import glmm
from nestwise.models.lmm import lmm
from nestwise.models.pooled import pooled
from nestwise.models.results import Fit
from nestwise.numerics.arrays import Floats
from nestwise.studies.intervals import designs
from nestwise.studies.intervals.contest import Call, Contest
from nestwise.studies.intervals.designs import DESIGNS, HardDesign
from nestwise.studies.intervals.situation import Situation

_MIXED, _FLAT = "y ~ treated + (1 | g)", "y ~ treated"
_Z_TESTS = "ML with z tests, as in lme4 and Stata"
_MLR = "Mplus's MLR"
_BOTH = {"treated": 0.0, "x": 0.0}
_latent = partial(contextual, "y ~ x + treated", groups="g", covariate="latent")
_moderated = partial(contextual, "y ~ x * treated", groups="g")
_crossed = "y ~ treated + x + (1 | g) + (1 | rater)"


def _of_marginal_effects(units: pd.DataFrame, method: str = "fgls1") -> Fit:
    """Fit step two to the effects ``x``, whose variances are ``y``."""
    return edv("x ~ treated", units.assign(se=units["y"] ** 0.5, n=2 * designs.RESPONDENTS), method=method)


def _nested_edv(rows: pd.DataFrame, cov_type: str | None = None) -> Fit:
    return edv(_MIXED, rows.assign(se=0.5), cov_type=cov_type)


def _family(name: str, family: str, draw: Callable[..., Floats], outcome: str = "y") -> Contest:
    call: Call = partial(glmm, f"{outcome} ~ treated + x + (1 | g)", family=family)
    return Contest(f"glmm, {name}", call, _Z_TESTS, "model", draw, HardDesign.rows_with_x, _BOTH)


# The main models, on all of `DESIGNS`
MAIN = [
    Contest(
        "lmm",
        partial(lmm, _MIXED),
        "ML with z tests, as in Stata's mixed",
        partial(lmm, _MIXED, reml=False, cov_type="model"),
        designs.normal,
        normal=True,
        in_batches=True,
        designs=DESIGNS,
    ),
    Contest(
        "glmm", partial(glmm, _MIXED), _Z_TESTS, "model", designs.binary, in_batches=True, designs=DESIGNS
    ),
    Contest(
        "pooled, linear",
        partial(pooled, _FLAT, cluster="g"),
        "Stata's vce(cluster)",
        "stata",
        designs.normal,
        in_batches=True,
        designs=DESIGNS,
    ),
    Contest(
        "pooled, logistic",
        partial(pooled, _FLAT, family="binomial", cluster="g"),
        "Stata's vce(cluster)",
        "stata",
        designs.binary,
        designs=DESIGNS,
    ),
    Contest(
        "contextual, latent",
        _latent,
        _MLR,
        "robust",
        designs.with_covariate,
        truth={"treated": 0.0, "x[L2]": designs.BETWEEN},
        designs=DESIGNS,
    ),
    Contest(
        "contextual, manifest",
        partial(_latent, covariate="manifest"),
        _MLR,
        "robust",
        designs.normal,
        HardDesign.rows_with_x,
        truth={"treated": 0.0, "x[L2]": 0.0},
        designs=DESIGNS,
    ),
    Contest(
        "edv",
        partial(edv, _FLAT),
        "weights taken as known, as in Stata's twostep",
        "model",
        designs.estimates,
        HardDesign.units,
        truth={"Intercept": 0.0, "treated": 0.0},
        designs=DESIGNS,
    ),
]

# The others, each on one design
FURTHER: list[Contest | Situation] = [
    _family("proportions", "binomial", designs.proportions, f"cbind(y, {designs.TRIALS} - y)"),
    _family("Poisson", "poisson", designs.counts),
    _family("negative binomial", "negbin", designs.counts),
    _family("ordinal", "ordinal", designs.ratings),
    Contest(
        "lmm, crossed normal",
        partial(lmm, _crossed),
        "the model's standard errors, as in lmerTest",
        "model",
        designs.rated_normal,
        HardDesign.rows_with_raters,
        _BOTH,
    ),
    Contest(
        "glmm, crossed Poisson",
        partial(glmm, _crossed, family="poisson"),
        _Z_TESTS,
        "model",
        designs.rated_counts,
        HardDesign.rows_with_raters,
        _BOTH,
    ),
    Contest(
        "glmm, small crossed groups",
        partial(glmm, "y ~ treated + x + (1 | g) + (1 | pair)"),
        _Z_TESTS,
        "model",
        designs.paired_binary,
        HardDesign.rows_with_pairs,
        {"treated": 0.0, "x": designs.WITHIN},
        designs=[HardDesign(16, 8, size=40)],
    ),
    Contest(
        "contextual, partly sampled",
        partial(_latent, population_sizes={"g": "members"}),
        "the latent model with Mplus's MLR",
        partial(_latent, cov_type="robust"),
        designs.half_sampled,
        HardDesign.rows_with_sizes,
        truth={"x[L2]": designs.BETWEEN},
        designs=[HardDesign(16, 8, unequal=True)],
    ),
    Contest(
        "contextual, slope left out",
        partial(_moderated, covariate="manifest"),
        "the model's standard errors, as in lme4",
        "model",
        designs.left_out_slopes,
        HardDesign.rows_with_x,
        truth={"x[L1]:treated": 0.0},
        normal=True,
        designs=[HardDesign(24, 12, unequal=True)],
    ),
    Contest(
        "contextual, latent slopes",
        partial(contextual, "y ~ x * treated + (1 + x | g)", groups="g", covariate="latent"),
        "no random slope, ML with z tests",
        partial(_moderated, covariate="latent", cov_type="model"),
        designs.varying_slopes,
        truth={"x[L1]:treated": 0.0, "x[L2]:treated": 0.0},
        designs=[HardDesign(16, 8)],
    ),
    Contest(
        "edv, REML",
        partial(edv, _FLAT, method="reml"),
        "z tests",
        "model",
        designs.estimates,
        HardDesign.units,
        normal=True,
        designs=[HardDesign(9, 4, unequal=True)],
    ),
    Contest(
        "edv, multilevel",
        _nested_edv,
        "the model's standard errors with z tests, as in metafor's rma.mv",
        "model",
        designs.normal,
        normal=True,
        in_batches=True,
    ),
    Contest(
        "edv, marginal effects",
        _of_marginal_effects,
        "weights of 1 / se², as if the units differed by sampling error alone",
        partial(_of_marginal_effects, method="wls"),
        designs.marginal_effects,
        HardDesign.units,
    ),
]
