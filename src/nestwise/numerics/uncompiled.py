"""Running a kernel as plain Python, for as long as that is quicker than compiling it.

Compiling a model takes about twenty seconds, and a textbook's data take a second or two without. So a kernel
that is not in the cache runs from its source, until the time spent that way, in all sessions together, would
have paid for the compiling, or until it turns out to be in a loop. The two ways differ only in how sums are
rounded.
"""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from nestwise.progress import outermost

SECONDS = 20.0  # that the kernels of one folder may take uncompiled
LOOP_JOBS, LOOP_SECONDS = 5, 0.5  # a kernel that has had both in this process is likely to get many more
MOST_NUMBERS = 1_000_000  # in a call's arrays

_thread = threading.local()  # `deadline` while a kernel runs uncompiled; `exact` while none may


class Allowance:
    """The uncompiled time that some kernels have left. It is kept in `file`, so that short scripts add up."""

    def __init__(self, file: Path) -> None:
        self._file = file
        # In this process, each kernel's seconds and jobs. All the calls of one fit or jackknife are one job.
        self._seconds: dict[object, float] = defaultdict(float)
        self._jobs: dict[object, set[object]] = defaultdict(set)
        self.spent = 0.0
        with suppress(OSError, ValueError):
            self.spent = float(file.read_text())

    def covers(self, kernel: object) -> bool:
        """Tell whether time is left, and the `kernel` does not seem to be in a loop."""
        in_loop = len(self._jobs[kernel]) >= LOOP_JOBS and self._seconds[kernel] >= LOOP_SECONDS
        return self.spent < SECONDS and not in_loop

    def spend(self, kernel: object, seconds: float) -> None:
        self._jobs[kernel].add(outermost() or object())
        self._seconds[kernel] += seconds
        self.spent += seconds
        with suppress(OSError):
            self._file.write_text(f"{self.spent:.3f}")


@contextmanager
def compiled_only() -> Iterator[None]:
    """Compile whatever this thread calls, so that its results have the same bits in every run."""
    before = getattr(_thread, "exact", False)
    _thread.exact = True
    try:
        yield
    finally:
        _thread.exact = before


def choose_way(
    kernel: Any, compile_for: Callable[..., Any], allowance: Callable[[], Allowance], *args: Any
) -> Callable[..., Any]:
    """Return what to call for `args`, for which `kernel` has no machine code loaded."""
    if getattr(_thread, "deadline", None):
        return _as_python(kernel)
    if getattr(_thread, "exact", False) or os.environ.get("NESTWISE_COMPILE") or kernel._cache.has_code():
        return compile_for(*args)
    arrays = list(_arrays(args))
    budget = allowance()
    if not budget.covers(kernel) or sum(array.size for array in arrays) > MOST_NUMBERS:
        return compile_for(*args)

    def attempt(*args: Any) -> Any:
        before = [array.copy() for array in arrays]
        start = time.thread_time()
        _thread.deadline = start + SECONDS - budget.spent
        try:
            with np.errstate(all="ignore"):
                return _as_python(kernel)(*args)
        except (TimeoutError, ArithmeticError, ValueError):  # Python raises where machine code gives NaN
            for array, original in zip(arrays, before, strict=True):
                if array.flags.writeable:
                    array[...] = original
        finally:
            _thread.deadline = None
            budget.spend(kernel, time.thread_time() - start)
        with compiled_only():
            return kernel(*args)

    return attempt


def _arrays(values: tuple) -> Iterator[np.ndarray]:
    for value in values:
        if isinstance(value, tuple):
            yield from _arrays(value)
        elif isinstance(value, np.ndarray):
            yield value


@cache
def _as_python(kernel: Dispatcher) -> Callable[..., Any]:
    """Return the kernel's source function, calling the source of the kernels that it calls."""
    source = kernel.py_func
    called = {name: source.__globals__.get(name) for name in source.__code__.co_names}
    names = source.__globals__ | {
        name: _as_python(k) for name, k in called.items() if isinstance(k, Dispatcher)
    }
    function = FunctionType(source.__code__, names, source.__name__, source.__defaults__, source.__closure__)
    if all(kind in (float, int) for name, kind in source.__annotations__.items() if name != "return"):
        return function  # too short to be worth a look at the clock

    calls = count()

    def timed(*args: Any) -> Any:
        if next(calls) % 32 == 0 and time.thread_time() > _thread.deadline:
            raise TimeoutError
        return function(*args)

    return timed
