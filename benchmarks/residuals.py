"""Linear models with correlated residuals against nlme and mmrm, by REML and with model-based errors.

If mmrm is installed in another R than the other peers, name that one's Rscript in ``MMRM_RSCRIPT``.
"""

import os
import warnings
from functools import partial

import numpy as np
import pandas as pd

import nestwise as nw
from benchmarks.timing import Comparison, cpu_time, in_r, in_turns, scaling

SIZES = ((200, 5), (1_000, 6))  # persons and visits
TREND, CELLS = "y ~ baseline + arm * visit", "y ~ baseline + arm * C(visit)"
AR1, UNSTRUCTURED = "ar1(visit | id)", "unstructured(visit | id)"
# Our formula and correlation, and the same model for each peer.
MODELS = {
    "AR(1)": (
        TREND,
        AR1,
        {
            "nlme": f"nlme::gls({TREND}, data, nlme::corAR1(form = ~ visit | id))",
            "mmrm": f"mmrm::mmrm({TREND} + ar1(occasion | id), data)",
        },
    ),
    "AR(1) and a random slope": (
        f"{TREND} + (1 + visit | id)",
        AR1,
        {"nlme": f"nlme::lme({TREND}, data, ~ visit | id, nlme::corAR1(form = ~ visit | id))"},
    ),
    "unstructured": (
        CELLS,
        UNSTRUCTURED,
        {
            "nlme": "nlme::gls(y ~ baseline + arm * occasion, data, nlme::corSymm(form = ~ visit | id), "
            "nlme::varIdent(form = ~ 1 | occasion))",
            "mmrm": "mmrm::mmrm(y ~ baseline + arm * occasion + us(occasion | id), data)",
        },
    ),
}
TARGETS = {"nlme": 10, "mmrm": 1}
RSCRIPTS = {"nlme": "Rscript", "mmrm": os.environ.get("MMRM_RSCRIPT", "Rscript")}
IN_R = """
data <- transform(data, id = factor(id), occasion = factor(visit))
invisible(loadNamespace("{peer}"))
run <- function() fit <<- {call}
first <- sum(system.time(run())[1:2])
time <- if (first > 5) first else cpu_time(run, budget = 1, warm = FALSE)
result <- list(llf = as.numeric(logLik(fit)), time = time, version = as.character(packageVersion("{peer}")))
"""


def trial(persons: int, visits: int) -> pd.DataFrame:
    """Draw a trial with growth curves and AR(1) residuals. Some persons drop out, and some miss a visit."""
    rng, visit = np.random.default_rng(0), np.arange(1, visits + 1)
    noise = rng.multivariate_normal(np.zeros(visits), 0.4 ** np.abs(visit[:, None] - visit), persons)
    baseline, level, slope = rng.normal(size=(3, persons, 1))
    arm = np.arange(persons)[:, None] % 2
    y = 0.5 * baseline + 1.5 * level + (0.2 * arm + 0.4 * slope) * visit + noise
    seen = (visit <= rng.geometric(0.05, (persons, 1))) & (rng.random(y.shape) > 0.05)
    columns = {"id": np.arange(persons)[:, None], "visit": visit, "arm": arm, "baseline": baseline, "y": y}
    return pd.DataFrame({name: np.broadcast_to(values, y.shape)[seen] for name, values in columns.items()})


def ours(formula: str, correlation: str, data: pd.DataFrame) -> float:
    fit = nw.lmm(formula, data, correlation=correlation, cov_type="model")
    fit.cov_params()
    return fit.llf


def against(name: str, peer: str, persons: int, visits: int) -> Comparison:
    (formula, correlation, calls), data, runs = MODELS[name], trial(persons, visits), []

    def theirs() -> float:
        runs.append(in_r(IN_R.format(peer=peer, call=calls[peer]), data, RSCRIPTS[peer]))
        return runs[-1]["time"]

    fit = partial(ours, formula, correlation, data)
    times = in_turns(partial(cpu_time, fit), theirs, rounds=3)
    work, version, gap = f"nw.lmm, {name}, {persons:,} x {visits}", runs[0]["version"], fit() - runs[0]["llf"]
    return Comparison(work, f"{peer} {version}", *times, TARGETS[peer], gap)


def run() -> list[Comparison]:
    with warnings.catch_warnings(action="ignore"):
        rows = [
            against(name, peer, *size)
            for name, model in MODELS.items()
            for size in SIZES
            for peer in model[2]
        ]
        times = [cpu_time(partial(ours, TREND, AR1, trial(persons, 10))) for persons in (100_000, 10_000)]
    return [*rows, scaling("nw.lmm, AR(1), 100,000 x 10", *times)]
