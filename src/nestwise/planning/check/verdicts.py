"""The rules that turn a check's measures into words."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nestwise.planning.check.fit_to_data import Misfit

MOST_BIAS, COVERAGE = 0.10, (0.91, 0.98)  # Kerkhoff and Nussbeck's (2023) criteria
ERRORS = 3  # Monte Carlo errors, by which a fault must differ from none
HARMLESS, HARMFUL = 0.2, 0.5  # biases in SDs of the estimate, at which a 95% interval covers 94.5% and 92%
SLIGHTLY_RARE = 0.88
MOST_FAILURES = 0.05
FEWEST = 100  # samples, below which the absence of a fault says too little
NO_FAULT, UNTOLD, NO_INTERVAL = "no fault found", "too few samples to tell", "no standard error"
MISFIT, UNTESTED = "model fails", "not checked"


def simulated_faults(table: pd.DataFrame, spread: pd.Series) -> list[str]:
    """Name each row's faults in the simulation. `spread` is the standard deviation of its estimates."""
    bias, coverage = table["bias"].abs(), table["coverage"]
    tolerated = (MOST_BIAS * table["truth"].abs()).clip(HARMLESS * spread, HARMFUL * spread)
    biased = (bias - table["bias_mcse"] > tolerated) & (
        bias > HARMLESS * spread + (ERRORS - 1) * table["bias_mcse"]
    )
    beyond_chance = (coverage - 0.95).abs() > ERRORS * np.sqrt(0.95 * 0.05 / table["n_used"])
    rare = (coverage < COVERAGE[0]) & beyond_chance
    faults = pd.DataFrame(
        {
            "slightly biased": biased & (bias <= HARMFUL * spread),
            "biased": biased & (bias > HARMFUL * spread),
            "covers slightly too rarely": rare & (coverage >= SLIGHTLY_RARE),
            "covers too rarely": rare & (coverage < SLIGHTLY_RARE),
            "covers too often": (coverage > COVERAGE[1]) & beyond_chance,
            "often fails": (table["failure_rate"] > MOST_FAILURES) | (table["n_used"] < 2),
        }
    )
    return [", ".join(faults.columns[row]) for row in faults.to_numpy()]


def verdict(
    faults: str, samples: float, misfits: Sequence[Misfit], trusts_model: bool, has_error: bool
) -> str:
    """Put the tests against the data before the simulated `faults` of one term and method.

    Errors that do not trust the model may survive its failure, but the simulation has not shown that they do.
    """
    failed = [f"{MISFIT if trusts_model else UNTESTED}: {m.found}; try {m.remedy}" for m in misfits]
    found = [*failed, "" if has_error else NO_INTERVAL, faults]
    return ". ".join(filter(None, found)) or (NO_FAULT if samples >= FEWEST else UNTOLD)
