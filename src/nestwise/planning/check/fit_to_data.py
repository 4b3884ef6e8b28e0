"""Tests of a model against its data, each judged by the model's own simulations.

A check draws its samples from the fitted model, so it cannot see a way in which the data differ from that
model. Two such ways ruin intervals, and are tested first: slopes that vary between groups, and errors that
the clusters show to be larger than the model says.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from nestwise.design.nesting import Level
from nestwise.estimators.single_level.absorbed import deviations
from nestwise.estimators.single_level.least_squares import row_space
from nestwise.models.misfit import error_gaps, error_ratios, involves, varying_terms, with_slopes
from nestwise.numerics.arrays import Floats
from nestwise.numerics.runs import run_sums
from nestwise.planning.check.cost import fit_cost
from nestwise.planning.check.trial import Trial

SAMPLES = 200
_MOST_COST = 10_000  # of refitting them; beyond it, the errors are judged by their chi-square approximation
CHANCE = 0.01  # that a right model fails any test of one kind
MATTERS = 1.2  # a variance this many times the model's leaves a 95% interval a coverage of 92.6%


@dataclass(frozen=True)
class Misfit:
    """A test that the model failed: what was `found`, the coefficients that it affects, and the `remedy`."""

    terms: tuple[str, ...]
    found: str
    remedy: str
    ratio: float  # of the variance in the data to that in the model's own samples
    only_errors: bool = False  # whether it faults just the model's own standard errors


def examine(trial: Trial, seed: int) -> tuple[list[Misfit], list[str]]:
    """Return the tests that the model fails, and in words those that were made."""
    misfits, tested = [], []
    for level in trial.design.levels:
        if terms := varying_terms(trial.design, level):
            tested.append(f"slopes that vary between the groups of {level.name!r}")
            misfits += _varying_slopes(trial, seed, level, terms)
    if trial.tested.model.n_clusters:
        tested.append("cluster-robust errors that exceed the model's")
        misfits += _small_errors(trial, seed, explained={name for found in misfits for name in found.terms})
    return misfits, tested


def _varying_slopes(trial: Trial, seed: int, level: Level, terms: dict[str, list[int]]) -> list[Misfit]:
    statistic = _slope_spread(trial.design.fixed.values, level, list(terms.values()))
    ratios, failed = _judge(statistic(trial.outcome[None])[0], _simulated(trial, seed, statistic))
    varying = [term for term, fails in zip(terms, failed, strict=True) if fails]
    if not varying:
        return []
    coefficients, misfits = trial.tested.parameters[: trial.tested.model.n_coef], []
    remedy = trial.advice(with_slopes(trial.design, level, varying))
    for term, ratio in zip(varying, ratios[failed], strict=True):
        affected = tuple(own.label for own in coefficients if involves(own, term))
        found = f"the slope of {term!r} varies between the groups of {level.name!r}"
        misfits.append(Misfit(affected, found, remedy, ratio))
    return misfits


def _small_errors(trial: Trial, seed: int, explained: set[str]) -> list[Misfit]:
    """Test the model's standard errors, except where a varying slope has `explained` a gap."""
    estimate, model = trial.tested, trial.tested.model
    names, observed = estimate.names[: model.n_coef], error_ratios(estimate) ** 2
    open_to_test = np.array([name not in explained for name in names])
    if not (open_to_test & (observed > MATTERS)).any():
        return []

    def squared_ratios(outcomes: Floats) -> Floats:
        return (model.refit(outcomes, "robust").se / model.refit(outcomes, "model").se) ** 2

    if 2 * SAMPLES * fit_cost(trial.design, estimate) > _MOST_COST:
        ratios, chance = error_gaps(estimate, np.arange(len(names)))
        failed = (ratios > MATTERS) & (chance < CHANCE / 10 / len(names))  # its tail runs thin
    else:
        ratios, failed = _judge(observed, _simulated(trial, seed, squared_ratios))
    misfits = []
    for j in np.flatnonzero(failed & open_to_test):
        found = f"the data show {np.sqrt(ratios[j]):.1f} times the model's standard error"
        misfits.append(Misfit((names[j],), found, "the default standard errors", ratios[j], only_errors=True))
    return misfits


def _simulated(trial: Trial, seed: int, statistic: Callable[[Floats], Floats]) -> Floats:
    """Return a `statistic` (samples, c) of outcomes drawn from the model that is tested."""
    rng, estimate, found = np.random.default_rng([seed, 1]), trial.tested, []
    for done in range(0, SAMPLES, trial.block_size):
        size = min(trial.block_size, SAMPLES - done)
        found.append(statistic(estimate.model.simulate(estimate.values, rng, size)))
    return np.concatenate(found)


def _slope_spread(x: Floats, level: Level, terms: list[list[int]]) -> Callable[[Floats], Floats]:
    """Return the statistic (samples, terms) of outcomes (samples, rows) that tests for varying slopes.

    After a regression within groups, it is the sum of the groups' squared scores of a term's columns, over
    that of the rows' squared scores: the factor by which the groups inflate the variance of its slope.
    """
    ones, order, x = np.ones(len(x)), level.order, x[level.order]
    codes = level.codes[order]
    within = deviations(x, codes, ones)
    within[:, np.abs(within).max(axis=0) <= 1e-10 * np.abs(x).max(axis=0)] = 0.0
    basis = within @ row_space(within)[0]

    def statistic(outcomes: Floats) -> Floats:
        residuals = deviations(outcomes.T[order], codes, ones)
        residuals -= basis @ (basis.T @ residuals)
        by_row = (within**2).T @ residuals**2
        factors = [
            sum((run_sums(within[:, j, None] * residuals, level.bounds) ** 2).sum(axis=0) for j in columns)
            / by_row[columns].sum(axis=0)
            for columns in terms
        ]
        return np.transpose(factors)

    return statistic


def _judge(observed: Floats, simulated: Floats) -> tuple[Floats, np.ndarray]:
    """Return each statistic over its simulated mean, and whether that both matters and is beyond chance.

    The chance comes from the gamma distribution with the simulated mean and variance, which reaches further
    into the tail than the samples do, and moves less with the seed.
    """
    simulated = np.ma.masked_invalid(simulated)
    mean, variance = (moment.filled(np.nan) for moment in (simulated.mean(axis=0), simulated.var(axis=0)))
    with np.errstate(divide="ignore", invalid="ignore"):
        chance = special.gammaincc(mean**2 / variance, observed * mean / variance)
        return observed / mean, (observed > MATTERS * mean) & (chance < CHANCE / len(observed))
