"""The decorator that compiles a kernel and caches its machine code."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from platformdirs import user_cache_path

from nestwise.fingerprint import source_digest


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile `function` on first use, without the GIL; `options` go to ``numba.njit``.

    numba's own cache misses a change to a called function in another file. So each file's
    machine code is kept in a folder named by the digest of that file and all that it imports.
    """
    if function is None:
        return partial(kernel, **options)
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = _folder(function.__module__)
    try:
        return numba.njit(function, nogil=True, cache=True, error_model="numpy", **options)
    finally:
        numba.config.CACHE_DIR = usual


@cache
def _folder(module: str) -> str:
    root = os.environ.get("NESTWISE_CACHE") or user_cache_path("nestwise")
    return str(Path(root, "kernels", source_digest([module])))


class _Notice(event.Listener):
    """Explain the wait, once in a process."""

    said = False

    def on_start(self, happening: event.Event) -> None:
        if not self.said and happening.data["dispatcher"].py_func.__module__.startswith("nestwise."):
            self.said = True
            print("nestwise is compiling its kernels. Later runs reuse them.", file=sys.stderr, flush=True)

    def on_end(self, happening: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())
