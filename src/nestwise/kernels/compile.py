"""The decorator that compiles a kernel and caches its machine code."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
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
    config: Any = numba.config  # its settings are made at run time
    usual, folder = config.CACHE_DIR, _folder(function.__module__)
    config.CACHE_DIR = folder
    try:
        return numba.njit(function, nogil=True, cache=bool(folder), error_model="numpy", **options)
    finally:
        config.CACHE_DIR = usual


@cache
def _folder(module: str) -> str:
    """Return nothing if the folder cannot be written: numba would fall back to one with no digest."""
    root = os.environ.get("NESTWISE_CACHE") or user_cache_path("nestwise")
    folder = Path(root, "kernels", source_digest([module]))
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return str(folder) if os.access(folder, os.W_OK) else ""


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
