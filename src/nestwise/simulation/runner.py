"""Running a study: take the blocks that the store has if they still hold, and compute the others."""

import math
import os
import warnings
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby
from numbers import Integral
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from nestwise import limits
from nestwise.errors import DataError, NestwiseWarning, UsageError
from nestwise.progress import Progress
from nestwise.simulation.blocks import FIELDS, Block, Fits, compute
from nestwise.simulation.cluster import on_cluster
from nestwise.simulation.processes import WorkerPool
from nestwise.simulation.results import Simulation
from nestwise.simulation.store import Store, default_folder
from nestwise.simulation.study import Study
from nestwise.waiting import result_of

Finished = Generator[tuple[int, Fits], None, None]  # each block's position in the run, with its fits

_CHECKED = 2  # replications of a stored block that are computed again before any block is served


def simulate(
    study: Study,
    reps: int = 1000,
    seed: int = 0,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    store: str | Path | bool | None = None,
    progress: bool = True,
) -> Simulation:
    """Run `reps` replications of each condition of a `Study`.

    More replications extend fewer. A study that has a function of yours runs in this process, one
    replication after another, and is not stored, unless you pass `workers` or `store`. The built-in studies
    of the book read and change nothing outside themselves, so they use every core and the store by default.

    Parameters
    ----------
    workers : int, optional
        The number of cores, which never changes the random numbers. Above 1, other processes run copies of
        the study, so what its functions change outside themselves does not reach you. A batched study runs
        on threads instead, in no fixed order.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then run copies of the study. By default
        NESTWISE_SCHEDULER.
    store : path or bool, optional
        Where finished blocks are kept, so that an interrupted run resumes. True means NESTWISE_STORE, or else
        your cache folder. Use it only if the study reads no files.
    progress : bool
        Show a bar with the time left, once the run has taken a second.
    """
    _check_whole_number("reps", reps, least=2)
    _check_whole_number("seed", seed, least=0)
    fits = len(study.grid) * len(study.methods) * reps
    limits.within("fits", fits, limits.SIMULATED_FITS, "Use fewer conditions or replications.")

    size, per_condition = study.block_size, math.ceil(reps / study.block_size)
    blocks = [Block(c, n, min(size, reps - n * size)) for c in study.grid for n in range(per_condition)]
    if workers is None:
        workers = min(_available_cores(), len(blocks)) if study.built_in else 1
    _check_whole_number("workers", workers, least=1)
    address = scheduler or os.environ.get("NESTWISE_SCHEDULER")
    cache = _open_store(study, int(seed), study.built_in if store is None else store)

    with cache.lock() if cache else nullcontext():
        done = cache.found(blocks) if cache else {}
        if cache and done and not _still_hold(study, seed, blocks, done, workers):
            cache.clear()  # the study reads something that the key cannot see, and that has changed
            done = {}
        missing = {i: block for i, block in enumerate(blocks) if i not in done}
        if missing:
            if address:
                finished = on_cluster(study, seed, missing, address, stored=cache is not None)
            else:
                finished = _on_this_machine(study, seed, missing, workers)
            done |= _collect(finished, missing, cache, study.name, progress)

    starts = range(0, len(blocks), per_condition)
    by_condition = [Fits.join([done.pop(start + n) for n in range(per_condition)]) for start in starts]
    return Simulation(study, reps, seed, tuple(by_condition))


def _check_whole_number(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise DataError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _available_cores() -> int:
    if setting := os.environ.get("NESTWISE_WORKERS"):
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _open_store(study: Study, seed: int, where: str | Path | bool) -> Store | None:
    if where is True:
        return Store(default_folder(), study, seed)
    return Store(Path(where), study, seed) if where else None


def _still_hold(study: Study, seed: int, blocks: list[Block], stored: dict[int, Fits], workers: int) -> bool:
    """Begin each condition's first and last stored block again, past any failed fits, and compare."""
    checks = {}
    for _, positions in groupby(sorted(stored), lambda i: blocks[i].condition):
        of_condition = list(positions)
        for i in (of_condition[0], of_condition[-1]):
            fitted = np.isfinite(stored[i].values[:, FIELDS.index("estimate")])
            first_fitted = int(fitted.argmax(axis=1).max())  # by then each method has given each term
            checks[i] = replace(blocks[i], count=min(first_fitted + _CHECKED, blocks[i].count))
    with closing(_on_this_machine(study, seed, checks, workers)) as again:
        try:
            return all(stored[i].starts_with(fits) for i, fits in again)
        except OSError:  # its input is gone, or only a cluster's workers have it
            return False


def _collect(
    finished: Finished, blocks: dict[int, Block], cache: Store | None, name: str, progress: bool
) -> dict[int, Fits]:
    """Take the blocks as they finish, store them, and move the progress bar."""
    done, total = {}, sum(block.count for block in blocks.values())
    bar = Progress(name, total, "samples", delay=1 if progress else math.inf, stays=True)
    with bar, closing(finished):
        for i, fits in finished:
            if cache:
                cache.save(blocks[i], fits)
            done[i] = fits
            bar.advance(blocks[i].count)
    return done


def _on_this_machine(study: Study, seed: int, blocks: dict[int, Block], workers: int) -> Finished:
    """Yield the blocks in order. Where each one runs depends on the arguments alone, never on timing."""
    if workers > 1 and not study.batched:
        try:
            processes = WorkerPool(study, min(workers, len(blocks)))
        except UsageError as error:
            warnings.warn(f"The study runs on one core. {error}", NestwiseWarning, stacklevel=4)
            workers = 1
        else:
            with closing(processes):
                yield from zip(blocks, processes.compute(seed, blocks.values()), strict=True)
            return

    # One BLAS thread each: the workers fill the cores, and sums then add up in one order.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", NestwiseWarning)  # the status column has them
        work = partial(compute, study, seed)
        if workers == 1:
            yield from zip(blocks, map(work, blocks.values()), strict=True)
            return
        threads = ThreadPoolExecutor(workers)
        try:
            futures = [threads.submit(work, block) for block in blocks.values()]
            yield from zip(blocks, map(result_of, futures), strict=True)
        finally:
            threads.shutdown(cancel_futures=True)
