"""Our studies of single surveys: logits against marginal effects, and REML against the other weights."""

from functools import partial

import numpy as np
from scipy import special

from nestwise.estimators.edv import fit_edv
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats
from nestwise.simulation.populations.estimates import logit_slopes, marginal_slopes, observed_rates
from nestwise.simulation.study import Condition, Estimates, Study, grid

COUNTRIES, HALF = 30, 750  # rows with each value of the predictor
SCALES = {"logit": logit_slopes, "marginal": marginal_slopes}
WORLDS = (
    "Nothing differs",
    "Base rate rises, same odds ratio",
    "Base rate rises, same difference in risk",
    "Base rate and difference rise",
    "Same coefficient, more unexplained variation",
)
_NODES = special.ndtri((np.arange(200) + 0.5) / 200)  # to average over a standard normal variable


def chances(world: str, z: Floats) -> Floats:
    """Return the chances (countries, 2) without and with the predictor, for a moderator z from 0 to 1."""
    base = 0.08 + 0.3 * z
    nothing, same_odds_ratio, same_difference, rising_difference, _ = WORLDS
    if world == nothing:
        return np.tile([0.23, 0.38], (len(z), 1))
    if world == same_odds_ratio:
        return np.column_stack([base, special.expit(special.logit(base) + 0.8)])
    if world == same_difference:
        return np.column_stack([base, base + 0.12])
    if world == rising_difference:
        return np.column_stack([base, base + 0.12 + 0.05 * z])
    omitted = 2 * z[:, None, None] * _NODES
    return special.expit(np.array([[-0.4], [0.4]]) + omitted).mean(axis=-1)


def scale_study() -> Study:
    """Return the study of step two's slope on each scale. Its power is the rate of finding a moderation."""
    methods = {scale: partial(_on_scale, scale) for scale in SCALES}
    return Study("scales", grid(world=WORLDS), _draw_rates, methods, {"z": 0.0}, batched=True, block_size=500)


def weighting_study() -> Study:
    """Return the study of weightings. The standard errors are spread by the ``ratio`` about 1."""
    methods = {method: partial(_weighted, method) for method in ("reml", "fgls1", "wls", "ols")}
    conditions = grid(ratio=[2, 10], sigma2=[0.1, 1.0])

    def truth(condition: Condition) -> dict[str, float]:
        return {"z": 0.0, "sigma2": condition["sigma2"]}

    return Study("weightings", conditions, _draw_estimates, methods, truth, batched=True, block_size=500)


def _design() -> Floats:
    return np.column_stack([np.ones(COUNTRIES), np.linspace(0, 1, COUNTRIES)])


def _draw_rates(condition: Condition, rng: np.random.Generator, size: int) -> Floats:
    true = chances(condition["world"], _design()[:, 1])
    return observed_rates(np.broadcast_to(true, (size, *true.shape)), HALF, rng)


def _on_scale(scale: str, condition: Condition, rates: Floats) -> Estimates:
    slopes, variances = np.moveaxis(SCALES[scale](rates, HALF), -1, 0)
    found = fit_edv(slopes, _design(), variances)
    return Estimates(["Intercept", "z"], found.coef, found.se, found.constrained.astype(int), found.df)


def _draw_estimates(condition: Condition, rng: np.random.Generator, size: int) -> Floats:
    variances = condition["ratio"] ** rng.uniform(-1, 1, (size, COUNTRIES))
    return np.stack([rng.normal(0, np.sqrt(condition["sigma2"] + variances)), variances], axis=-1)


def _weighted(method: str, condition: Condition, samples: Floats) -> Estimates:
    found = fit_edv(samples[..., 0], _design(), samples[..., 1], method=method)
    codes = np.where(np.isnan(found.sigma2) & (method == "reml"), status.NOT_CONVERGED, found.constrained)
    values = np.column_stack([found.coef, found.sigma2])
    errors = np.column_stack([found.se, np.full(len(samples), np.nan)])
    return Estimates(["Intercept", "z", "sigma2"], values, errors, codes, found.df)
