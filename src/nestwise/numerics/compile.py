"""The decorator that compiles a kernel and caches its machine code."""

import gc
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core import caching, event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from platformdirs import user_cache_path

from nestwise.fingerprint import source_digest
from nestwise.numerics.interrupts import call_uninterrupted
from nestwise.numerics.pipelines import InnerCompiler, OuterCompiler
from nestwise.numerics.uncompiled import Allowance, choose_way


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile `function`, without the GIL, once that pays; `options` go to ``numba.njit``."""
    if function is None:
        return partial(kernel, **options)
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled = _dispatcher(function, _Cache, pipeline_class=OuterCompiler, **options)
    if compiled is function:  # NUMBA_DISABLE_JIT is set
        return function
    compiled.__class__ = _Kernel
    compiled.options = options
    if folder := _folder(function.__module__):
        allowance = partial(_allowance, Path(folder).parent, function.__module__.rpartition(".")[0])
        compiled._compile_for_args = partial(choose_way, compiled, compiled._compile_for_args, allowance)
    return compiled


def _dispatcher(function: Callable[..., Any], cache_class: type["_Cache"], **options: Any) -> Any:
    compiled: Any = numba.njit(function, **options)
    if compiled is not function and (folder := _folder(function.__module__)):
        compiled._cache = cache_class(function)
        lock = Path(folder, f"{compiled._cache.name}.lock")
        compiled.compile = partial(_in_turn, compiled.compile, lock)
    return compiled


class _Kernel(CPUDispatcher):
    """A kernel whose machine code is safe from Ctrl-C. Compiling and running uncompiled stop at once."""

    options: dict[str, Any]

    @property
    def _numba_type_(self) -> Any:
        """What other kernels see of this one."""
        return self._inner._numba_type_

    @cached_property
    def _inner(self) -> Any:
        options = self.options | {"no_cpython_wrapper": True, "pipeline_class": InnerCompiler}
        return _dispatcher(self.py_func, _InnerCache, **options)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if self.overloads:
            return call_uninterrupted(super().__call__, *args, **keywords)
        return super().__call__(*args, **keywords)  # which calls what `_compile_for_args` returns

    def _compile_for_args(self, *args: Any) -> Callable[..., Any]:
        return partial(call_uninterrupted, super()._compile_for_args(*args))  # type: ignore[misc]


def _in_turn(compile_for: Callable[[Any], Any], lock: Path, signature: Any) -> Any:
    """Compile in one process at a time, so that the others wait and then find the code in the cache."""
    with global_compiler_lock, ExitStack() as held:
        with suppress(OSError):
            held.enter_context(FileLock(lock))
        if gc.isenabled():  # the compiler makes millions of objects, and frees few
            gc.disable()
            held.callback(gc.enable)
        return compile_for(signature)


@cache
def _allowance(root: Path, package: str) -> Allowance:
    return Allowance(root / f"{package}-{version('nestwise')}.seconds")


@cache
def _folder(module: str) -> str:
    """Return the folder for a file's machine code, or nothing if it cannot be written.

    numba's own cache misses a change to a called function in another file. So the folder is named by the
    digest of the file and of all that it imports, and serves every install of that source.
    """
    root = os.environ.get("NESTWISE_CACHE") or user_cache_path("nestwise")
    folder = Path(root, "kernels", f"{module.rpartition('.')[2]}-{source_digest([module])}")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return str(folder) if os.access(folder, os.W_OK) else ""


class _Locator(caching.UserProvidedCacheLocator):
    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> "_Locator":
        locator = cls(py_func, py_file)
        locator._cache_path = _folder(py_func.__module__)
        return locator


class _Cache(caching.FunctionCache):
    """A cache that never fails a fit: damaged code is compiled again, and a full disk keeps none."""

    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = [_Locator]

    @property
    def name(self) -> str:
        return self._impl.filename_base

    def has_code(self) -> bool:
        return any(Path(self.cache_path).glob(f"{self.name}.*.nbc"))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # a damaged pickle can raise nearly anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # the same, if the damaged index could not be replaced
            super().save_overload(sig, data)


class _InnerCache(_Cache):
    """The same for the code that other kernels call, in files of its own."""

    class _impl_class(_Cache._impl_class):
        def get_filename_base(self, fullname: str, abiflags: str) -> str:
            return f"inner-{super().get_filename_base(fullname, abiflags)}"


class Notice(event.Listener):
    """Explain the wait, once in a process."""

    said = False

    def on_start(self, happening: event.Event) -> None:
        if not self.said and happening.data["dispatcher"].py_func.__module__.startswith("nestwise."):
            self.said = True
            print("nestwise is compiling its kernels. Later runs reuse them.", file=sys.stderr, flush=True)

    def on_end(self, happening: event.Event) -> None:
        pass


event.register("numba:compile", Notice())
