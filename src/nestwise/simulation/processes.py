"""More cores for a study written with formulas. Its Python holds the GIL, so threads would take turns."""

import multiprocessing
import pickle
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator

import cloudpickle
from threadpoolctl import threadpool_limits

from nestwise.errors import NestwiseWarning, UsageError
from nestwise.fingerprint import edited_since_start, is_users_module
from nestwise.simulation.blocks import Block, Fits, compute
from nestwise.simulation.key import reached_modules
from nestwise.simulation.lifeline import start_worker
from nestwise.simulation.study import Study
from nestwise.waiting import result_of


class WorkerPool:
    """Processes that compute the blocks of one study. They end with `close`, or when this process dies.

    Raises `UsageError` if the study cannot be sent to them.
    """

    def __init__(self, study: Study, workers: int) -> None:
        from loky import ProcessPoolExecutor

        self._payload = pack(study, modules_to_send(study))
        self._workers_end, self._own_end = multiprocessing.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(workers, initializer=start_worker, initargs=(self._workers_end,))
        try:
            # One for each worker, so that they all load their imports at the same time.
            loads = [self._pool.submit(_try_to_load, self._payload) for _ in range(workers)]
            if failure := result_of(loads[0]):
                raise UsageError(f"Another process cannot load the study ({failure}).")
        except BaseException:
            self.close()
            raise

    def compute(self, seed: int, blocks: Iterable[Block]) -> Iterator[Fits]:
        """Yield the fits of each block, in order."""
        futures = [self._pool.submit(_compute_copy, self._payload, seed, block) for block in blocks]
        return map(result_of, futures)

    def close(self) -> None:
        """End the workers, even in the middle of a block."""
        self._pool.shutdown(kill_workers=True)
        self._own_end.close()
        self._workers_end.close()


def modules_to_send(study: Study) -> tuple[str, ...]:
    """Name the modules that another process needs to run the study."""
    modules = tuple(sorted(reached_modules(study) | {"nestwise"}))
    if edited_since_start(modules):
        raise UsageError("The code was edited after Python loaded it, so no worker has it. Restart Python.")
    return modules


def pack(study: Study, modules: Collection[str]) -> bytes:
    """Pickle a study, with the user's `modules` by value. An import of them would miss a changed global."""
    names = set(filter(is_users_module, modules)) - cloudpickle.list_registry_pickle_by_value()
    for name in names:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        return cloudpickle.dumps(study)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"A module of the study holds something that cannot be sent to another process ({error}). "
            "Create it inside the generator or method."
        ) from None
    finally:
        for name in names:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])


def unpack(payload: bytes) -> Study:
    """On a worker: return a new copy of the study.

    Each block gets its own, so that no result depends on which blocks the worker happened to compute before.
    """
    study = cloudpickle.loads(payload)
    threadpool_limits(1)  # as in the caller's process, so that sums add up in one order
    warnings.simplefilter("ignore", NestwiseWarning)
    return study


def _compute_copy(payload: bytes, seed: int, block: Block) -> Fits:
    """On a worker: compute one block."""
    return compute(unpack(payload), seed, block)


def _try_to_load(payload: bytes) -> str:
    """Return why the study cannot be loaded here, or nothing if it can."""
    try:
        unpack(payload)
    except Exception as error:
        return str(error)
    return ""
