"""The smallest effect that a given design detects."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from nestwise.planning.plan.targets import POWER, SURE, Targets

_FIRST_GUESS = 0.3
_THEORY_ROUNDS = 8
_LARGEST = {"contextual": 0.95, "logistic": math.log(99)}  # and otherwise 9.9 SDs


def effects_to_try(
    model: str,
    targets: Targets,
    reps: int,
    in_theory: Callable[[float], float],
    simulated: Callable[[float, int], float],
) -> list[float]:
    """Return the effects whose power is 3, 4 and more Monte Carlo errors of a confirmation above the target.

    `in_theory` gives an effect's power, and `simulated` does so from some replications. The probit of the
    power is nearly linear in the effect, so each value tells by what factor to change it.
    """
    target, critical = targets.low[POWER], special.ndtri(1 - targets.alpha / 2)
    powers = target + (SURE + np.arange(1, 5)) * math.sqrt(target * (1 - target) / reps)
    aims = critical + special.ndtri(powers.clip(max=0.998))  # the effects, in standard errors
    largest = _LARGEST.get(model, 9.9)
    as_effect = math.exp if model == "logistic" else float  # an odds ratio is searched on the log scale

    def rescaled(size: float, power: float) -> float:
        reached = critical + special.ndtri(np.clip(power, targets.alpha, 0.999))
        return min(size * aims[0] / reached, largest)

    size = _FIRST_GUESS
    for _ in range(_THEORY_ROUNDS):
        size = rescaled(size, in_theory(as_effect(size)))
    for count in (reps // 4, reps):
        size = rescaled(size, simulated(as_effect(size), count))
    sizes = np.unique((size * aims / aims[0]).clip(max=largest))
    return [as_effect(size) for size in sizes]
