"""The paper's claims against this run."""

import math
from functools import partial

import numpy as np
import pandas as pd

from nestwise.simulation.results import Simulation
from nestwise.studies.scorecard import Scorecard
from nestwise.studies.sparse.claims import Claims, contrast
from nestwise.studies.sparse.design import GROUP_SIZES
from nestwise.studies.sparse.findings import VARIANCES, Finding, average, averages, largest, select
from nestwise.studies.sparse.population import COEFFICIENTS, RESIDUAL_VARIANCE, Population
from nestwise.studies.sparse.theory import pooled_attenuation, pooled_se_bias

_PLAIN = ("balanced", "unbalanced")
_CELL = ["outcome", "design", "group_size"]


def scorecard(run: Simulation, mirrored: Simulation, population: Population, full_size: bool) -> Scorecard:
    """Judge every claim. `mirrored` is the ``covariance`` design with the covariance's sign turned."""
    claims, summary, interior = Claims(full_size), run.summary(), run.summary(boundary=False)
    _methods(claims, summary, mirrored.summary(), population, run.seed)
    _convergence(claims, summary)
    _linear(claims, summary, population)
    _binary(claims, summary, population)
    _variances(claims, summary, interior)
    _covariance(claims, summary, interior)
    _conclusions(claims, summary, population)
    return claims.card


def _methods(
    claims: Claims, summary: pd.DataFrame, mirrored: pd.DataFrame, population: Population, seed: int
) -> None:
    for outcome, residual in RESIDUAL_VARIANCE.items():
        exact = population.icc / (1 - population.icc) * residual
        claims.card.number(*claims.published[f"tau_{outcome}"], exact, 0.0)
    for size in GROUP_SIZES:
        rows = np.random.default_rng(seed).binomial(size, population.share_kept, (1000, population.n_groups))
        means = rows.sum(axis=1) / np.count_nonzero(rows, axis=1).clip(1)
        spread, note = means.std(ddof=1), "The paper's value is taken to come from one sample."
        row = claims.published[f"size_{size}"]
        claims.card.number(
            *row, means.mean(), spread / math.sqrt(len(means)), published_mcse=spread, note=note
        )
    bias = partial(
        select,
        measure="relative_bias",
        design="covariance",
        method="multilevel",
        term=COEFFICIENTS + VARIANCES,
    )
    change = contrast(bias(mirrored), bias(summary), [*_CELL, "term"])
    claims.within(
        "sign_of_covariance",
        change,
        0,
        0,
        what="the change in a relative bias",
        note="The two runs share their random numbers, but the errors are those of separate runs.",
    )


def _convergence(claims: Claims, summary: pd.DataFrame) -> None:
    rate = partial(select, summary, method="multilevel", term="Intercept")
    failures = rate("failure_rate", design=["balanced", "covariance"], group_size=GROUP_SIZES[1:])
    claims.within("converged_from_five", failures.assign(mcse=0.0), 0, 0, what="a failure rate")
    for design in _PLAIN:
        failed, edge = (
            average(rate(m, outcome="linear", design=design, group_size=2))
            for m in ("failure_rate", "boundary_rate")
        )
        inside = Finding(1 - failed.value - edge.value, edge.mcse)
        why = (
            f"A maximum on the boundary counts as converged here. {inside} of our fits lie off the boundary, "
            "so the paper's failures may have been boundary cases."
        )
        claims.percentage(f"converged_{design}", Finding(1 - failed.value, failed.mcse), why=why)
    claims.within(
        "converged_binary",
        rate("failure_rate", outcome="binary"),
        0,
        0.02,
        what="a failure rate",
    )


def _linear(claims: Claims, summary: pd.DataFrame, population: Population) -> None:
    multilevel = partial(select, summary, outcome="linear", design=_PLAIN, method="multilevel")
    pooled = partial(multilevel, method="pooled")
    _entries(claims, 1)
    claims.within("linear_unbiased", multilevel("relative_bias"))
    claims.within("linear_trivial_bias", multilevel("relative_bias", group_size=2), -0.01, 0.01)
    claims.within("linear_se_unbiased", multilevel("se_bias"))
    wider = contrast(
        multilevel("mean_se", design="unbalanced"),
        multilevel("mean_se", design="balanced"),
        ["group_size", "term"],
        ratio=True,
    )
    claims.signed("linear_less_precise", wider, 1, "the growth of a standard error")
    claims.within("ols_unbiased", pooled("relative_bias"))
    claims.signed("ols_se_low", averages(pooled("se_bias"), _CELL), -1, "a condition's average bias")

    def algebra(size: int) -> str:
        low, high = sorted({-bias for bias in pooled_se_bias(population, size).values()})
        return f"In large balanced samples, algebra gives {low:.0%} to {high:.0%}, by coefficient."

    claims.within("ols_se_two", averages(pooled("se_bias", group_size=2), _CELL), -0.15, -0.1, why=algebra(2))
    by_size = averages(pooled("se_bias"), ["design", "group_size"])
    steps = contrast(
        by_size.assign(step=by_size.groupby("design").cumcount()),
        by_size.assign(step=by_size.groupby("design").cumcount() + 1),
        ["design", "step"],
    )
    claims.signed("ols_se_grows", steps, -1, "the change in average bias from one size to the next")
    claims.percentage(
        "ols_se_five", average(pooled("se_bias", design="balanced", group_size=5)), -1, why=algebra(5)
    )
    claims.percentage("ols_se_twenty", largest(pooled("se_bias", group_size=20)), -1, why=algebra(20))


def _binary(claims: Claims, summary: pd.DataFrame, population: Population) -> None:
    multilevel = partial(select, summary, outcome="binary", design=_PLAIN, method="multilevel")
    pooled = partial(multilevel, method="pooled")
    _entries(claims, 2)
    for key, measure in (("binary_unbiased", "relative_bias"), ("binary_se_unbiased", "se_bias")):
        claims.within(key, multilevel(measure).query("design == 'balanced' or group_size > 2"))
    claims.percentage(
        "binary_sparse_bias", largest(multilevel("relative_bias", design="unbalanced", group_size=2))
    )
    claims.signed("logit_se_low", averages(pooled("se_bias"), _CELL), -1, "a condition's average bias")
    bound = 1 - (1 + population.icc) ** -0.5
    why = (
        f"The design effect of pairs, 1 + ICC, implies only about {bound:.0%}, and binary outcomes "
        "correlate less than the ICC."
    )
    claims.percentage("logit_se_two", average(pooled("se_bias", group_size=2)), -1, why=why)
    claims.percentage(
        "logit_z_low", average(pooled("relative_bias", term="z")), -1, why=_attenuated(population)
    )
    bias = pooled("relative_bias", design="unbalanced", term="x")
    claims.signed(
        "logit_x_high",
        bias,
        1,
        "a relative bias",
        why="Pooling shrinks logistic coefficients, and dropping rows at random cannot reverse that.",
    )


def _variances(claims: Claims, summary: pd.DataFrame, interior: pd.DataFrame) -> None:
    variances = partial(select, summary, design=_PLAIN, method="multilevel", term=VARIANCES)
    sparse = partial(variances, group_size=2)

    def without_boundary(outcome: str, design: str) -> str:
        bias = select(interior, "relative_bias", outcome=outcome, design=design, group_size=2, term=VARIANCES)
        return f"Without the boundary fits, our largest bias is {largest(bias)}."

    _entries(claims, 3)
    binary = {design: sparse("relative_bias", outcome="binary", design=design) for design in _PLAIN}
    for design, bias in binary.items():
        claims.within(
            f"binary_variances_{design}", bias, 0.3, math.inf, why=without_boundary("binary", design)
        )
    claims.signed(
        "binary_variances_worse",
        contrast(binary["unbalanced"], binary["balanced"], ["term"]),
        1,
        "the rise in bias",
    )
    claims.within(
        "linear_variances_balanced", variances("relative_bias", outcome="linear", design="balanced")
    )
    bias = largest(sparse("relative_bias", outcome="linear", design="unbalanced"))
    claims.percentage("linear_variances_unbalanced", bias, why=without_boundary("linear", "unbalanced"))
    wider = contrast(
        sparse("mean_se"), variances("mean_se", group_size=5), ["outcome", "design", "term"], ratio=True
    )
    claims.signed("variances_less_precise", wider, 1, "a standard error's excess over that at size five")

    why = (
        "Standard errors at or near a variance of zero depend on the software. Ours gives none at zero; "
        "a few very large ones could raise a mean this far."
    )
    named = [{"outcome": "linear", "term": "tau00"}, {"outcome": "binary", "term": "tau11"}]
    linear_se, binary_se = (sparse("se_bias", design="balanced", **which) for which in named)
    claims.within("linear_tau00_se", linear_se, 1, math.inf, why=why)
    claims.percentage("binary_tau11_se", average(binary_se), why=why)
    power = pd.concat([sparse("power", design="balanced", **which) for which in named])
    claims.within(
        "variance_power",
        power,
        0,
        0.3,
        "a rate of rejection",
        why="The paper's larger standard errors would lower the power.",
    )
    rise = contrast(sparse("se_bias", design="unbalanced"), sparse("se_bias", design="balanced"), ["outcome"])
    why = (
        "A few huge binary variances can inflate the standard deviation with which the standard errors are "
        "compared."
    )
    claims.signed("variance_se_worse", rise, 1, "the rise in an outcome's average bias", why=why)
    claims.within("variances_from_five", _from_five(variances("relative_bias")))
    claims.within("variance_se_from_five", _from_five(variances("se_bias")))


def _covariance(claims: Claims, summary: pd.DataFrame, interior: pd.DataFrame) -> None:
    coefficients = partial(select, summary, design="covariance", method="multilevel")
    variances = partial(coefficients, term=VARIANCES)
    _entries(claims, 4)
    claims.within("covariance_unbiased", coefficients("relative_bias"))
    claims.within("covariance_se_unbiased", coefficients("se_bias"))
    bias = averages(variances("relative_bias", group_size=2), ["outcome"])
    why = f"Our linear bias is {average(bias[bias['outcome'] == 'linear'])}."
    claims.signed("covariance_variances_two", bias, 1, "an outcome's average bias", why=why)
    claims.within("covariance_variances_from_five", _from_five(variances("relative_bias")))
    errors = variances("mean_se", group_size=2)

    def growth(table: pd.DataFrame) -> pd.DataFrame:
        correlated, independent = (
            select(table, "mean_se", design=d, term=VARIANCES, group_size=2)
            for d in ("covariance", "balanced")
        )
        return contrast(correlated, independent, by=["outcome"], ratio=True)

    why = (
        "Our fits at a correlation of 1 or -1 hold it fixed, which lowers their standard errors. "
        f"Without the boundary fits, the average growth is {average(growth(interior))}."
    )
    claims.signed(
        "covariance_less_precise", growth(summary), 1, "the growth of an outcome's standard errors", why=why
    )
    narrower = contrast(variances("mean_se", group_size=5), errors, ["outcome", "term"], ratio=True)
    claims.signed("covariance_efficiency", narrower, -1, "a standard error's change from size two to five")


def _conclusions(claims: Claims, summary: pd.DataFrame, population: Population) -> None:
    multilevel = partial(select, summary, method="multilevel")
    pooled = partial(select, summary, design=_PLAIN, method="pooled")
    measures, biases = ("relative_bias", "se_bias"), "the bias of an estimate or of its standard error"
    everything = pd.concat([multilevel(m, term=(*COEFFICIENTS, *VARIANCES, "sigma2")) for m in measures])
    claims.within("five_is_enough", _from_five(everything), what=biases)
    pairs = pd.concat([multilevel(m, design="balanced", group_size=2) for m in measures])
    claims.within("two_for_coefficients", pairs, what=biases)
    missed = averages(pooled("coverage", outcome="linear", design="balanced", group_size=2), _CELL)
    what = "the excess over 5% of the rate at which least squares rejects a true value"
    claims.signed("type_one_error", missed.assign(value=0.95 - missed["value"]), 1, what)
    bias = partial(multilevel, "relative_bias", term=VARIANCES, group_size=2)
    excess = contrast(bias(outcome="binary"), bias(outcome="linear"), ["design"])
    claims.signed("binary_variances_magnified", excess, 1, "binary less linear bias")
    shortfall = contrast(
        pooled("se_bias", outcome="binary"), pooled("se_bias", outcome="linear"), ["design", "group_size"]
    )
    why = "At the same latent ICC, two binary outcomes of a group correlate less than two linear ones."
    claims.signed("binary_se_magnified", shortfall, -1, "binary less linear bias", why=why)
    others = pooled("relative_bias", outcome="binary", term=["Intercept", "x", "x:z"])
    claims.within("logit_others_unbiased", others, why=_attenuated(population))


def _entries(claims: Claims, number: int) -> None:
    claims.not_available(
        f"table_{number}", "rebuilt", "Our copy of the paper has its text but not its tables."
    )


def _from_five(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the conditions with an average of five or more rows a group."""
    return rows.query("group_size >= 10 or (group_size >= 5 and design != 'unbalanced')")


def _attenuated(population: Population) -> str:
    return (
        "Pooling shrinks every logistic coefficient; the usual approximation gives "
        f"{-pooled_attenuation(population):.0%}."
    )
