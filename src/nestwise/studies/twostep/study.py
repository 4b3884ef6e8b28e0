"""The four approaches and the four weightings, as a simulation study of the cross-level interaction."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nestwise.estimators.edv import METHODS, fit_edv
from nestwise.estimators.linear import estimator as linear
from nestwise.estimators.single_level import pooled
from nestwise.simulation.study import Condition, Estimates, Study, grid
from nestwise.studies.twostep import population
from nestwise.studies.twostep.population import ONE, W, X, Y, Z

SEED, REPS = 2024, 1000
TERM = "x:z"
SLOPE_CORRELATION = 0.6


def twostep_study(
    countries: Sequence[int] = (10, 28, 50),
    sampling_shares: Sequence[float] = (0.1, 0.8),
    tails: Sequence[str] = population.TAILS,
    effects: Sequence[float] = (0.0, 0.05),
    slope_correlations: Sequence[float] = (0.0,),
) -> Study:
    """Return the study. An effect of zero measures the Type I error, as ``power``.

    Examples
    --------
    >>> study = twostep_study()
    >>> len(study.grid), list(study.methods)[-4:]
    (24, ['fgls1', 'fgls2', 'wls', 'ols'])
    """
    conditions = grid(
        countries=countries,
        sampling_share=sampling_shares,
        tails=tails,
        effect=effects,
        slope_correlation=slope_correlations,
    )
    for condition in conditions:
        population.check(condition)
    methods: dict[str, Callable[..., Estimates]] = {
        "cluster-robust": _cluster_robust,
        "fixed effects": _fixed_effects,
        "random effects": partial(_random_effects, reml=False),
        "random effects, REML": partial(_random_effects, reml=True),
    }
    methods |= {method: partial(_two_step, method=method) for method in METHODS}
    return Study(
        "twostep",
        conditions,
        population.generate,
        methods,
        _truth,
        batched=True,
        block_size=250,
        to_frame=population.to_frame,
    )


def correlated_study() -> Study:
    """Return the case that favours random effects: the slopes of x and of the control are correlated."""
    return twostep_study(countries=[28], tails=["normal"], slope_correlations=[SLOPE_CORRELATION])


def uncorrelated_effects(condition: Condition, samples: np.ndarray) -> Estimates:
    """Fit the mixed model by ML with the correlations of its random effects held at zero."""
    return _random_effects(condition, samples, reml=False, blocks=(0, 1, 2))


def _truth(condition: Condition) -> dict[str, float]:
    return {TERM: condition["effect"]}


def _stacked(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the design [1, x, w, z, x:z], the outcome and the countries' first rows."""
    size, countries, each = samples.shape[:3]
    rows = samples.reshape(size, countries * each, -1)
    design = np.concatenate([rows[..., :Y], rows[..., [ONE, X]] * rows[..., [Z]]], axis=-1)
    return (
        np.ascontiguousarray(design),
        np.ascontiguousarray(rows[..., Y]),
        np.arange(countries + 1)[None] * each,
    )


def _cluster_robust(condition: Condition, samples: np.ndarray) -> Estimates:
    x, y, starts = _stacked(samples)
    fits = pooled.fit_many(x, y, starts, cov_type="stata")
    _, pseudo, k = x.shape
    n = population.sizes(condition["countries"]).sum()
    recount = np.sqrt((n - 1) / (n - k) * (pseudo - k) / (pseudo - 1))  # Stata's factor, for the real rows
    return Estimates([TERM], fits.coef[:, -1:], fits.se[:, -1:] * recount, fits.status, fits.df[:, -1:])


def _fixed_effects(condition: Condition, samples: np.ndarray) -> Estimates:
    x, y, starts = _stacked(samples[:, :, 1:])  # a country's first pseudo-row holds its means
    fits = pooled.fit_many(np.ascontiguousarray(x[..., [X, W, -1]]), y, starts)
    df = population.sizes(condition["countries"]).sum() - condition["countries"] - 3
    se = fits.se[:, -1:] * np.sqrt(fits.df[:, -1:] / df)  # for the real rows
    return Estimates([TERM], fits.coef[:, -1:], se, fits.status, df)


def _random_effects(
    condition: Condition, samples: np.ndarray, reml: bool, blocks: Sequence[int] = (0, 0, 0)
) -> Estimates:
    """By ML with z tests, as Stata's ``mixed`` does by default, or by REML with Satterthwaite's t tests.

    With groups this large and x centred in each, further starts hardly ever help, and cost ten times more.
    """
    x, y, starts = _stacked(samples)
    counts = population.sizes(condition["countries"])
    fits = linear.fit_many(x, x[..., :Y], y, starts, blocks, reml=reml, counts=counts, restarts=False)
    df = fits.df[:, -1:] if reml else np.inf
    return Estimates([TERM], fits.coef[:, -1:], fits.se[:, -1:], fits.status, df)


def _two_step(condition: Condition, samples: np.ndarray, method: str) -> Estimates:
    """Step one is back-substitution in each country's triangular factor."""
    n = population.sizes(condition["countries"])
    ratio = samples[..., X, W] / samples[..., W, W]
    slopes = (samples[..., X, Y] - ratio * samples[..., W, Y]) / samples[..., X, X]
    variances = samples[..., Y, Y] ** 2 / (n - 3) * (1 + ratio**2) / samples[..., X, X] ** 2
    design = np.stack([np.ones_like(slopes), samples[..., 0, Z]], axis=-1)
    fits = fit_edv(slopes, design, variances, n, method, cov_type="model")
    return Estimates([TERM], fits.coef[:, 1:], fits.se[:, 1:], fits.constrained.astype(int), fits.df)
