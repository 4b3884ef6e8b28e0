"""Compiling every kernel ahead of its first use, by small analyses that together call them all."""

import multiprocessing
import warnings
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import pandas as pd
from loky import ProcessPoolExecutor, cpu_count

import nestwise as nw
from nestwise.numerics.compile import Notice
from nestwise.numerics.uncompiled import compiled_only
from nestwise.progress import Progress
from nestwise.simulation.lifeline import start_worker
from nestwise.studies.contextual.design import Design
from nestwise.waiting import as_finished

_MIXED = "~ x + (1 | group)"


def compile_all(workers: int | None = None) -> None:
    """Put the machine code of every kernel into the cache, with `workers` processes or else on all cores."""
    with ExitStack() as stack:
        workers_end, _ = map(stack.enter_context, multiprocessing.Pipe(duplex=False))
        pool = ProcessPoolExecutor(
            min(workers or cpu_count(), len(STEPS)), initializer=start_worker, initargs=(workers_end,)
        )
        stack.callback(pool.shutdown, kill_workers=True)  # after Ctrl-C or an error
        bar = stack.enter_context(Progress("Compiling", len(STEPS), "models", delay=0, stays=True))
        bar.advance(0)
        for _ in as_finished([pool.submit(_run, step) for step in STEPS]):
            bar.advance()
        pool.shutdown()


def _run(step: Callable[[pd.DataFrame], object]) -> None:
    Notice.said = True  # the bar says it
    with compiled_only(), warnings.catch_warnings(action="ignore"):
        step(_sample())


def _sample() -> pd.DataFrame:
    """Draw 12 clusters of 4 groups of 6 rows, with an outcome of each kind."""
    rng, group = np.random.default_rng(0), np.arange(288) // 6
    x, noise = rng.normal(size=(2, 288)) + rng.normal(size=(2, 48))[:, group]
    above = rng.normal(size=(2, 12))[:, group // 4]
    x, y = x + above[0], 0.3 * x + noise + above[1]
    count = rng.poisson(np.exp(y / 3) * rng.gamma(2, 1, 288))
    return pd.DataFrame({"cluster": group // 4, "group": group, "x": x, "y": y, "yes": y > 0, "count": count})


def _linear(data: pd.DataFrame) -> object:
    fit = nw.lmm(f"y {_MIXED}", data, cov_type="jackknife")
    weighted = nw.lmm(f"y {_MIXED}", data.assign(w=1 + data["yes"]), weights="w")
    return fit.random_effects, nw.lmm("y ~ x + (1 + x | group)", data).variance_intervals(), weighted


def _linear_samples(data: pd.DataFrame) -> object:
    return nw.lmm(f"y {_MIXED}", data).refit(data["y"].to_numpy()[None])


def _logistic(data: pd.DataFrame) -> object:
    return nw.glmm(f"yes {_MIXED}", data).variance_intervals(), nw.pooled("yes ~ x", data, "binomial")


def _other_families(data: pd.DataFrame) -> object:
    return nw.glmm(f"count {_MIXED}", data, "negbin")


def _crossed(data: pd.DataFrame) -> object:
    """Only large crossed designs use kernels: here 900 persons by 400 items."""
    rng, person = np.random.default_rng(0), np.arange(3600) // 4
    item = rng.integers(400, size=3600)
    y = rng.normal(size=900)[person] + rng.normal(size=400)[item] + rng.normal(size=3600)
    return nw.lmm("y ~ (1 | person) + (1 | item)", pd.DataFrame({"y": y, "person": person, "item": item}))


def _latent(data: pd.DataFrame) -> object:
    return nw.contextual("y ~ x", data, ["cluster", "group"], covariate="latent").variance_intervals()


def _balanced_samples(data: pd.DataFrame) -> object:
    return nw.simulate(Design([50], [10]).study(), 2, workers=1, store=False, progress=False)


# The longest come first. Those that need a linear fit come late, so that they do not wait for it.
STEPS = (_linear, _logistic, _latent, _other_families, _linear_samples, _balanced_samples, _crossed)
