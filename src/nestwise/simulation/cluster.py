"""Computing blocks on a Dask cluster. Results return through the client, so workers need no shared disk."""

import importlib
import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import cloudpickle

from nestwise.errors import DataError, UsageError
from nestwise.fingerprint import edited_since_start
from nestwise.simulation.blocks import Block, Fits, compute
from nestwise.simulation.key import code_versions
from nestwise.simulation.processes import modules_to_send, pack, unpack
from nestwise.simulation.study import Study

CONNECTING = 10  # seconds to wait for the scheduler
PATIENCE = 60  # seconds without a worker after which a run gives up
# In a Dask worker, some Python releases fail when two threads parse source code or formulas at once.
_ONE_THREAD = threading.Lock()


def on_cluster(
    study: Study, seed: int, blocks: dict[int, Block], address: str, stored: bool
) -> Generator[tuple[int, Fits], None, None]:
    """Yield each block's key and fits as the scheduler at `address` finishes them.

    `stored` says whether the caller keeps them, so that a run which breaks off can go on.
    """
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise UsageError(
            "A scheduler needs Dask. Install nestwise with its `cluster` extra, or `pip install distributed`."
        ) from None
    modules = modules_to_send(study)
    payload = cloudpickle.dumps((modules, code_versions(modules), pack(study, modules)))
    if stored:
        advice = "Finished blocks are kept: run the same command again to go on."
    else:
        advice = "Pass store=True to nw.simulate to keep the finished blocks of the next run."
    try:
        client = Client(address, timeout=CONNECTING, set_as_default=False)
    except (OSError, ValueError):
        raise ConnectionError(
            f"No Dask scheduler answers at {address}. Start one, or check the address (tcp://HOST:PORT)."
        ) from None
    with client:
        # A task, where scattered data would be lost with the worker that held it.
        shipped = client.submit(bytes, payload, pure=False)
        futures = client.map(_work, list(blocks.values()), payload=shipped, seed=seed, pure=False)
        numbers = {future.key: number for future, number in zip(futures, blocks, strict=True)}
        try:
            for batch in _finished(client, futures):
                for future, fits in zip(batch, client.gather(batch), strict=True):
                    future.release()
                    yield numbers[future.key], fits
        except KilledWorker:
            raise ConnectionError(
                f"Workers keep dying on one block, perhaps out of memory. {advice}"
            ) from None
        except (CancelledError, ConnectionError) as error:
            raise ConnectionError(f"The cluster at {address} stopped working ({error}). {advice}") from None


def _finished(client: Any, futures: list[Any]) -> Iterator[list[Any]]:
    """Yield batches of finished futures. Dask alone would wait for ever once the last worker is gone."""
    from distributed import as_completed

    pending = as_completed(futures, loop=client.loop)
    last_seen = time.monotonic()  # when there last was a worker
    while not pending.is_empty():
        if batch := pending.next_batch(block=False):
            yield batch
            last_seen = time.monotonic()
        elif client.status != "running":
            raise ConnectionError("its scheduler is gone")
        elif time.monotonic() - last_seen > 1 and client.nthreads():
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > PATIENCE:
            raise ConnectionError(f"it has had no worker for {PATIENCE} seconds")
        else:
            time.sleep(0.02)


def _work(block: Block, payload: bytes, seed: int) -> Fits:
    with _ONE_THREAD:
        study = unpack(_checked(payload))
    with nullcontext() if study.batched else _ONE_THREAD:
        return compute(study, seed, block)


@lru_cache(maxsize=4)
def _checked(payload: bytes) -> bytes:
    """On a worker: refuse if the code here is not the client's, and else return the pickled study.

    Every task passes through here, so a worker that joins in mid-run is checked too.
    """
    from distributed import get_worker

    modules, expected, pickled = cloudpickle.loads(payload)
    try:
        for name in modules:
            importlib.import_module(name)
    except ImportError as error:
        differences = [str(error)]
    else:
        found = code_versions(modules)
        differences = [f"{k} {found[k]}, not {v}" for k, v in expected.items() if found[k] != v]
        if edited_since_start(modules):
            differences.append("its files were edited after it loaded them")
    if differences:
        raise DataError(
            f"The Dask worker {get_worker().address} has other code ({'; '.join(differences)}). "
            "Start every worker from the same environment as this one."
        )
    return pickled
