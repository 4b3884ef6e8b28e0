"""The test of each claim in ``data/published/sparse/claims.csv``, by its key.

A test takes the claim as printed, and the results. "No bias" is the paper's own limit of 10%: each
condition's terms are tested together, and any one of them can refute it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nestwise.studies.cells import averages, cell, contrast
from nestwise.studies.rule import DIFFERS, POINTS, TENTH, Judgement, bounded, number, signed, unchecked
from nestwise.studies.sparse.design import GROUP_SIZES
from nestwise.studies.sparse.findings import VARIANCES, average, largest
from nestwise.studies.sparse.population import COEFFICIENTS, RESIDUAL_VARIANCE
from nestwise.studies.sparse.readings import MIRRORED, SparseResults

Rows = Callable[[SparseResults], pd.DataFrame]
Test = Callable[[str, SparseResults], Judgement]

BIAS, SE_BIAS = "relative_bias", "se_bias"
_PLAIN = ("balanced", "unbalanced")
_CELL = ["outcome", "design", "group_size"]
_WHAT = {BIAS: "a relative bias", SE_BIAS: "a bias of the standard errors"}


def _rows(measure: str, **where: Any) -> Rows:
    """By default, the multilevel coefficients of the balanced and the unbalanced design."""
    return lambda results: results(measure, **{"design": _PLAIN, "method": "multilevel"} | where)


def _joined(*parts: Rows, keep: str = "group_size > 0") -> Rows:
    return lambda results: pd.concat([part(results) for part in parts]).query(keep)


def _within(rows: Rows, low: float, high: float, what: str, by: list[str] | None = None) -> Test:
    return lambda _, results: bounded(rows(results), low, high, what, by=by)


def _unbiased(rows: Rows, limit: float = TENTH) -> Test:
    def test(_: str, results: SparseResults) -> Judgement:
        found = rows(results)
        what = " or ".join(_WHAT[measure] for measure in found["measure"].unique())
        found = found.assign(coefficient=found["term"].isin(COEFFICIENTS))
        return bounded(
            found, -limit, limit, what + " of {}, by condition", by=[*_CELL, "measure", "coefficient"]
        )

    return test


def _has_sign(sign: int, rows: Rows, what: str, by: list[str] | None = None) -> Test:
    low, high = (0, math.inf) if sign > 0 else (-math.inf, 0)
    return _within(rows, low, high, what, by)


def _exceeds(first: Rows, second: Rows, by: list[str], what: str, ratio: bool = False) -> Test:
    return lambda _, results: signed(contrast(first(results), second(results), by, ratio), 1, what)


def _percentage(rows: Rows, sign: int = 1, statistic: Callable = average) -> Test:
    """A `sign` of -1 is for a percentage by which something is too small."""

    def test(published: str, results: SparseResults) -> Judgement:
        found = rows(results)
        value, mcse = (100 * part for part in statistic(found))
        _, paper_mcse = statistic(found.assign(mcse=found["paper_mcse"]))
        judged = number(published, sign * value, mcse, 100 * paper_mcse, whole=100)
        return replace(judged, against=found) if judged.verdict == DIFFERS else judged

    return test


def _tau(outcome: str, published: str, results: SparseResults) -> Judgement:
    icc = results.population.icc
    return number(published, icc / (1 - icc) * RESIDUAL_VARIANCE[outcome], 0.0, 0.0)


def _mean_size(size: int, published: str, results: SparseResults) -> Judgement:
    """The paper's value is taken to come from one sample."""
    rng, population = np.random.default_rng(results.seed), results.population
    rows = rng.binomial(size, population.share_kept, (1000, population.n_groups))
    means = rows.sum(axis=1) / np.count_nonzero(rows, axis=1).clip(1)
    found = number(published, means.mean(), means.std(ddof=1) / math.sqrt(len(means)), means.std(ddof=1))
    one_sample = "The paper seems to give the mean size in one sample, and ours is the mean over many."
    return replace(found, reason=f"{one_sample} {found.reason}")


def _shortfall_of_pairs(_: str, results: SparseResults) -> Judgement:
    """The paper's range is for the mean over the terms, as is its number for groups of five."""
    rows = _ols(SE_BIAS, group_size=2)(results)
    value, mcse = average(rows)
    found = bounded(cell(-value, mcse), 0.10, 0.15, "a mean shortfall")
    return replace(found, against=rows) if found.verdict == DIFFERS else found


def _sign_of_covariance(results: SparseResults) -> pd.DataFrame:
    """The two runs share their random numbers, but the errors are those of separate runs."""
    terms = COEFFICIENTS + VARIANCES
    mirrored = _rows(BIAS, design=MIRRORED, term=terms)(results)
    original = _rows(BIAS, design="covariance", term=terms)(results)
    return contrast(mirrored, original, ["outcome", "group_size", "term"])


def _converged(design: str, results: SparseResults) -> pd.DataFrame:
    failed = _failures(outcome="linear", design=design, group_size=2)(results)
    return failed.assign(value=1 - failed["value"])


def _growth(results: SparseResults) -> pd.DataFrame:
    """Return the change in the bias of the pooled standard errors from each group size to the next."""
    sizes = averages(_ols(SE_BIAS)(results), ["design", "group_size"])
    step = sizes.groupby("design").cumcount()
    return contrast(sizes.assign(step=step), sizes.assign(step=step + 1), ["design", "step"])


def _false_rejections(results: SparseResults) -> pd.DataFrame:
    covered = averages(_ols("coverage", design="balanced", group_size=2)(results), [])
    return covered.assign(value=1 - covered["value"])


_linear = partial(_rows, outcome="linear")
_binary = partial(_rows, outcome="binary")
_ols = partial(_linear, method="pooled")
_logit = partial(_binary, method="pooled")
_failures = partial(_rows, "failure_rate", term="Intercept")
_variances = partial(_rows, term=VARIANCES)
_variances_of_pairs = partial(_variances, group_size=2)
_covariance = partial(_rows, design="covariance")
_TAU00 = {"outcome": "linear", "design": "balanced", "term": "tau00"}
_TAU11 = {"outcome": "binary", "design": "balanced", "term": "tau11"}
_FROM_FIVE = "group_size >= 10 or (group_size >= 5 and design != 'unbalanced')"  # rows a group, on average
_NOT_SPARSEST = "design == 'balanced' or group_size > 2"
_EVERYTHING = {"design": (*_PLAIN, "covariance"), "term": (*COEFFICIENTS, *VARIANCES, "sigma2")}

TESTS: dict[str, Test] = {
    **{f"tau_{outcome}": partial(_tau, outcome) for outcome in RESIDUAL_VARIANCE},
    **{f"size_{size}": partial(_mean_size, size) for size in GROUP_SIZES},
    **dict.fromkeys(
        (f"table_{n}" for n in (1, 2, 3, 4)),
        lambda *_: unchecked("rebuilt", "Our copy of the paper has its text but not its tables."),
    ),
    "sign_of_covariance": _within(_sign_of_covariance, -POINTS, POINTS, "a change in bias", ["outcome"]),
    "converged_from_five": _within(
        _failures(design=["balanced", "covariance"], group_size=GROUP_SIZES[1:]), 0, 0, "a failure rate"
    ),
    **{f"converged_{design}": _percentage(partial(_converged, design)) for design in _PLAIN},
    "converged_binary": _within(
        _failures(outcome="binary", design=_EVERYTHING["design"]), -math.inf, 0.02, "a failure rate"
    ),
    # Table 1
    "linear_unbiased": _unbiased(_linear(BIAS)),
    "linear_trivial_bias": _unbiased(_linear(BIAS, group_size=2), 0.01),
    "linear_se_unbiased": _unbiased(_linear(SE_BIAS)),
    "linear_less_precise": _exceeds(
        _linear("mean_se", design="unbalanced"),
        _linear("mean_se", design="balanced"),
        ["group_size", "term"],
        "a growth of the standard errors",
        ratio=True,
    ),
    "ols_unbiased": _unbiased(_ols(BIAS)),
    "ols_se_low": _has_sign(-1, _ols(SE_BIAS), "a bias of {}, by condition", _CELL),
    "ols_se_two": _shortfall_of_pairs,
    "ols_se_grows": _has_sign(-1, _growth, "a change in bias of {} from one size to the next"),
    "ols_se_five": _percentage(_ols(SE_BIAS, design="balanced", group_size=5), -1),
    "ols_se_twenty": _percentage(_ols(SE_BIAS, group_size=20), -1, largest),
    # Table 2
    "binary_unbiased": _unbiased(_joined(_binary(BIAS), keep=_NOT_SPARSEST)),
    "binary_se_unbiased": _unbiased(_joined(_binary(SE_BIAS), keep=_NOT_SPARSEST)),
    "binary_sparse_bias": _percentage(_binary(BIAS, design="unbalanced", group_size=2), 1, largest),
    "logit_se_low": _has_sign(-1, _logit(SE_BIAS), "a bias of {}, by condition", _CELL),
    "logit_se_two": _percentage(_logit(SE_BIAS, group_size=2), -1),
    "logit_z_low": _percentage(_logit(BIAS, term="z"), -1),
    "logit_x_high": _has_sign(1, _logit(BIAS, design="unbalanced", term="x"), "a relative bias"),
    # Table 3
    **{
        f"binary_variances_{d}": _within(
            _variances_of_pairs(BIAS, outcome="binary", design=d), 0.3, math.inf, "a bias"
        )
        for d in _PLAIN
    },
    "binary_variances_worse": _exceeds(
        _variances_of_pairs(BIAS, outcome="binary", design="unbalanced"),
        _variances_of_pairs(BIAS, outcome="binary", design="balanced"),
        ["term"],
        "a rise in bias",
    ),
    "linear_variances_balanced": _unbiased(_variances(BIAS, outcome="linear", design="balanced")),
    "linear_variances_unbalanced": _percentage(
        _variances_of_pairs(BIAS, outcome="linear", design="unbalanced"), 1, largest
    ),
    "variances_less_precise": _exceeds(
        _variances_of_pairs("mean_se"),
        _variances("mean_se", group_size=5),
        ["outcome", "design", "term"],
        "a growth of the standard errors of {} against groups of five",
        ratio=True,
    ),
    "linear_tau00_se": _within(_variances_of_pairs(SE_BIAS, **_TAU00), 1, math.inf, "a bias"),
    "binary_tau11_se": _percentage(_variances_of_pairs(SE_BIAS, **_TAU11)),
    "variance_power": _within(
        _joined(_variances_of_pairs("power", **_TAU00), _variances_of_pairs("power", **_TAU11)),
        -math.inf,
        0.3,
        "a power",
    ),
    "variance_se_worse": _exceeds(
        _variances_of_pairs(SE_BIAS, design="unbalanced"),
        _variances_of_pairs(SE_BIAS, design="balanced"),
        ["outcome"],
        "a rise in bias of {}, by outcome",
    ),
    "variances_from_five": _unbiased(_joined(_variances(BIAS), keep=_FROM_FIVE)),
    "variance_se_from_five": _unbiased(_joined(_variances(SE_BIAS), keep=_FROM_FIVE)),
    # Table 4
    "covariance_unbiased": _unbiased(_covariance(BIAS)),
    "covariance_se_unbiased": _unbiased(_covariance(SE_BIAS)),
    "covariance_variances_two": _has_sign(
        1, _variances_of_pairs(BIAS, design="covariance"), "a bias of {}, by outcome", _CELL
    ),
    "covariance_variances_from_five": _unbiased(
        _joined(_variances(BIAS, design="covariance"), keep=_FROM_FIVE)
    ),
    "covariance_less_precise": _exceeds(
        _variances_of_pairs("mean_se", design="covariance"),
        _variances_of_pairs("mean_se", design="balanced"),
        ["outcome"],
        "a growth of the standard errors of {}, by outcome",
        ratio=True,
    ),
    "covariance_efficiency": _exceeds(
        _variances_of_pairs("mean_se", design="covariance"),
        _variances("mean_se", design="covariance", group_size=5),
        ["outcome", "term"],
        "a growth of the standard errors of {} in groups of two against five",
        ratio=True,
    ),
    # Abstract and Discussion
    "five_is_enough": _unbiased(_joined(*(_rows(m, **_EVERYTHING) for m in _WHAT), keep=_FROM_FIVE)),
    "two_for_coefficients": _unbiased(_joined(*(_rows(m, design="balanced", group_size=2) for m in _WHAT))),
    "type_one_error": _within(
        _false_rejections, 0.05, math.inf, "a Type I error rate of {} for least squares"
    ),
    "binary_variances_magnified": _exceeds(
        _variances_of_pairs(BIAS, outcome="binary"),
        _variances_of_pairs(BIAS, outcome="linear"),
        ["design"],
        "a further bias of {}, by design",
    ),
    "binary_se_magnified": _exceeds(
        _ols(SE_BIAS), _logit(SE_BIAS), ["design", "group_size"], "a further shortfall of {}, by condition"
    ),
    "logit_others_unbiased": _unbiased(_logit(BIAS, term=["Intercept", "x", "x:z"])),
}
