"""The rules that turn a check's measures into words."""

from collections.abc import Sequence

import pandas as pd
from scipy import special

from nestwise.planning.check.fit_to_data import Misfit

MOST_BIAS, COVERAGE = 0.10, (0.91, 0.98)  # Kerkhoff and Nussbeck's (2023) criteria
CHANCE = 0.005  # that noise alone shows a fault of one kind in any row of a check
HARMLESS, HARMFUL = 0.2, 0.5  # biases in SDs of the estimate, at which a 95% interval covers 94.5% and 92%
SLIGHTLY_RARE = 0.88
FEW_FAILURES, MOST_FAILURES = 0.01, 0.05
FEWEST = 100  # samples, below which the absence of a fault says too little
NO_FAULT, UNTOLD, NO_INTERVAL = "no fault found", "too few samples to tell", "no standard error"
MISFIT, UNTESTED = "model fails", "not checked"


def simulated_faults(table: pd.DataFrame, spread: pd.Series, reps: int) -> list[str]:
    """Name each row's faults in a simulation. `spread` is the standard deviation of its estimates.

    A fault must be large enough to matter, and must pass a test that holds with any number of samples: a t
    test of the bias, whose Monte Carlo error is itself an estimate, and binomial tests of the shares.
    """
    bias, coverage, used = table["bias"].abs(), table["coverage"], table["n_used"]
    tail = CHANCE / 2 / len(table)
    tolerated = (MOST_BIAS * table["truth"].abs()).clip(HARMLESS * spread, HARMFUL * spread)
    matters = (bias - table["bias_mcse"] > tolerated) & (bias - 2 * table["bias_mcse"] > HARMLESS * spread)
    biased = matters & (bias > -special.stdtrit(used - 1, tail) * table["bias_mcse"])
    rare = (coverage < COVERAGE[0]) & (_as_many(1 - coverage, used, 0.05) < tail)
    often = (coverage > COVERAGE[1]) & (_as_many(coverage, used, 0.95) < tail)
    failures = table["failure_rate"]
    fails = (failures > MOST_FAILURES) & (_as_many(failures, reps, FEW_FAILURES) < CHANCE)
    faults = pd.DataFrame(
        {
            "slightly biased": biased & (bias <= HARMFUL * spread),
            "biased": biased & (bias > HARMFUL * spread),
            "covers slightly too rarely": rare & (coverage >= SLIGHTLY_RARE),
            "covers too rarely": rare & (coverage < SLIGHTLY_RARE),
            "covers too often": often,
            "often fails": fails | (used < 2),
        }
    )
    return [", ".join(faults.columns[row]) for row in faults.to_numpy()]


def _as_many(share: pd.Series, samples: pd.Series | int, chance: float) -> pd.Series:
    """Return the probability of so high a `share` of the `samples`, if each has this `chance`."""
    count = (share * samples).round()
    return special.betainc(count, samples - count + 1, chance).where(count > 0, 1.0)


def verdict(
    faults: str, samples: float, misfits: Sequence[Misfit], trusts_model: bool, has_error: bool
) -> str:
    """Put the tests against the data before the simulated `faults` of one term and method.

    Errors that do not trust the model may survive its failure, but the simulation has not shown that they do.
    """
    failed = [f"{MISFIT if trusts_model else UNTESTED}: {m.found}; try {m.remedy}" for m in misfits]
    found = [*failed, "" if has_error else NO_INTERVAL, faults]
    return ". ".join(filter(None, found)) or (NO_FAULT if samples >= FEWEST else UNTOLD)
