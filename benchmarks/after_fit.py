"""Each analysis of each model, through its public call, against five times the fit.

``python -m benchmarks.after_fit 1000`` prints one size alone.
"""

import statistics
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import nestwise as nw
from benchmarks.report import table
from benchmarks.timing import Comparison, cpu_time, within
from nestwise.errors import UsageError

SIZES = (1_000, 100_000)
FITS_ALLOWED = 5
BUDGET = 0.3  # seconds for one row, which gets at least one run


def sample(rows: int) -> pd.DataFrame:
    """Draw groups of 10 rows, four to a cluster, and 30 raters who are crossed with them."""
    rng, group = np.random.default_rng(0), np.arange(rows) // 10
    cluster, rater = group // 4, rng.integers(30, size=rows)

    def effect(codes: np.ndarray, sd: float) -> np.ndarray:
        return rng.normal(0, sd, codes.max() + 1)[codes]

    x, z = (rng.normal(size=rows) + effect(group, 0.6) + effect(cluster, 0.4) for _ in range(2))
    linear = (0.4 + effect(group, 0.4)) * x + 0.2 * z + effect(group, 0.6) + effect(cluster, 0.5)
    linear += effect(rater, 0.4)
    latent = linear + rng.logistic(size=rows)
    return pd.DataFrame({"cluster": cluster, "group": group, "rater": rater, "x": x, "z": z}).assign(
        y=linear + rng.normal(size=rows),
        yes=latent > 0,
        rating=np.digitize(latent, [-1.5, -0.5, 0.5, 1.5]),
        partial_z=np.where(rng.random(rows) < 0.1, np.nan, z),
    )


_contextual = partial(nw.contextual, groups="group")
MODELS = {
    "nw.lmm, random slope": partial(nw.lmm, "y ~ x + z + (1 + x | group)"),
    "nw.lmm, crossed": partial(nw.lmm, "y ~ x + z + (1 | group) + (1 | rater)"),
    "nw.glmm, logistic, random slope": partial(nw.glmm, "yes ~ x + z + (1 + x | group)"),
    "nw.glmm, logistic, three levels": partial(nw.glmm, "yes ~ x + z + (1 | cluster/group)"),
    "nw.glmm, logistic, crossed": partial(nw.glmm, "yes ~ x + z + (1 | group) + (1 | rater)"),
    "nw.glmm, ordinal": partial(nw.glmm, "rating ~ x + z + (1 | group)", family="ordinal"),
    "nw.contextual, manifest": partial(_contextual, "y ~ x + z", covariate="manifest"),
    "nw.contextual, latent": partial(_contextual, "y ~ x + z", covariate="latent"),
    "nw.contextual, FIML": partial(_contextual, "y ~ x + partial_z", covariate="latent", missing="fiml"),
}
ANALYSES: dict[str, Callable[[Any], Any]] = {
    "summary": lambda fit: str(fit.summary()),
    "test_terms": lambda fit: fit.test_terms(),
    "margins": lambda fit: fit.margins({"x": [-1, 0, 1]}),
    "slopes": lambda fit: fit.slopes("x"),
    "predict_interval": lambda fit: fit.predict_interval(),
    "group_predictions": lambda fit: fit.group_predictions(),
    "influence": lambda fit: fit.influence(),
    "variance_intervals": lambda fit: fit.variance_intervals(),
    "standardized_intervals": lambda fit: fit.standardized_intervals(),
}


def times(fit: Callable[[], Any], analysis: Callable[[Any], Any]) -> tuple[float, float]:
    """Return the median CPU times of a fit and its `analysis`. A fit keeps results, so each run refits."""
    fits: list[float] = []
    analyses: list[float] = []
    while sum(fits) + sum(analyses) < BUDGET:
        start = time.process_time()
        found = fit()
        between = time.process_time()
        analysis(found)
        fits.append(between - start)
        analyses.append(time.process_time() - between)
    return statistics.median(fits), statistics.median(analyses)


def applies(fit: Callable[[], Any], analysis: Callable[[Any], Any]) -> bool:
    """Tell whether the model has this analysis. Trying it also loads all that it needs."""
    try:
        analysis(fit())
    except UsageError:
        return False
    return True


def fiml() -> Comparison:
    """Fit groups of 25 rows, in which each of six correlated predictors lacks 5% of its values."""
    rng, group = np.random.default_rng(0), np.arange(100_000) // 25
    x = rng.normal(size=(6, len(group))) + rng.normal(0, 0.6, (6, 4000))[:, group]
    x[1:] += 0.3 * x[0]
    y = 0.3 * x.sum(axis=0) + rng.normal(size=len(group)) + rng.normal(0, 0.5, 4000)[group]
    data = pd.DataFrame(np.where(rng.random(x.shape) < 0.05, np.nan, x).T, columns=list("abcdef"))
    call = partial(_contextual, "y ~ a + b + c + d + e + f", covariate="latent", missing="fiml")
    time = cpu_time(partial(call, data.assign(y=y, group=group)), budget=10, warm=False)
    return within("FIML with six terms and its jackknife, 100,000 rows in 4,000 groups", time, 5)


def kept_fits() -> Comparison:
    """Weigh what `nw.combine` would get."""
    data = sample(SIZES[-1])
    tracemalloc.start()
    fits = [MODELS["nw.lmm, random slope"](data=data) for _ in range(100)]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    copies = 100 * fits[0].design.frame.memory_usage().sum()
    work = "Memory of 100 fits of nw.lmm, random slope, 100,000 rows"
    return Comparison(work, "100 copies of their columns", held, copies, is_memory=True)


def run(sizes: tuple[int, ...] = SIZES) -> list[Comparison]:
    rows, small = [], sample(SIZES[0])
    with warnings.catch_warnings(action="ignore"):
        pairs = [
            (model, name)
            for model, fit in MODELS.items()
            for name, analysis in ANALYSES.items()
            if applies(partial(fit, data=small), analysis)
        ]
        for size in sizes:
            data = sample(size)
            for model, name in pairs:
                of_fit, of_analysis = times(partial(MODELS[model], data=data), ANALYSES[name])
                work = f"{name} of {model}, {size:,} rows"
                rows.append(Comparison(work, "the fit", of_analysis, of_fit, 1 / FITS_ALLOWED))
        return [*rows, fiml(), kept_fits()]


if __name__ == "__main__":
    print(table(run(tuple(map(int, sys.argv[1:])) or SIZES)))
