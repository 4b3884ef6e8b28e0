"""The key of a study in the store: a digest of all that its numbers depend on."""

import dis
import functools
import hashlib
import importlib.util
import io
import os
import pickle
import sys
import sysconfig
import types
import uuid
from collections.abc import Collection
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from nestwise.errors import UsageError
from nestwise.fingerprint import edited_since_start, source_digest
from nestwise.simulation.study import Study

_PROCESS = uuid.uuid4().hex
_UNDERNEATH = {"formulaic", "numba", "numpy", "pandas", "scipy", "statsmodels"}
_NOT_OWN = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))


def study_key(study: Study, seed: int) -> str:
    """Digest all that a block's numbers depend on, apart from its condition.

    That is the generator and methods with every value that they capture, the files that they name, the
    source of the modules that they reach, and the versions of the packages underneath.
    """
    pickled, modules = _recorded(
        (study.generate, dict(study.methods), study.batched, study.block_size, study.in_order, seed)
    )
    # After an edit, the files no longer describe the loaded code: share nothing with other processes.
    private = _PROCESS if edited_since_start(modules) else ""
    return hashlib.sha256(pickled + repr((code_versions(modules), private)).encode()).hexdigest()[:20]


def reached_modules(study: Study) -> set[str]:
    """Name the modules that a study's generator and methods refer to."""
    return _recorded((study.generate, dict(study.methods)))[1]


def code_versions(modules: Collection[str]) -> dict[str, str]:
    """Identify the code behind `modules`: their source, Python, and the packages underneath."""
    packages = {name.partition(".")[0] for name in modules} | _UNDERNEATH
    versions = {name: _version(name) for name in sorted(packages)}
    return {"source": source_digest(modules), "Python": "{}.{}".format(*sys.version_info), **versions}


def file_stamp(value: Any) -> tuple[int, int] | None:
    """Return the size and time of the file that `value` names, if it names one with a suffix."""
    if isinstance(value, str | Path) and "." in str(value):
        with suppress(OSError, ValueError, RuntimeError):  # any text may come here
            if (path := Path(value).expanduser()).is_file():
                return path.stat().st_size, path.stat().st_mtime_ns
    return None


def is_own(module: str | None) -> bool:
    """Tell whether a loaded module is a user's file: not the running script, this package or an install."""
    return module != "__main__" and _own_file(getattr(sys.modules.get(module or ""), "__file__", None))


@functools.cache
def _own_file(file: str | None) -> bool:
    path = Path(file or "")
    installed = {"site-packages", "dist-packages"}.intersection(path.parts)
    return path.suffix == ".py" and not installed and not any(map(path.is_relative_to, _NOT_OWN))


def _recorded(value: Any) -> tuple[bytes, set[str]]:
    pickled = io.BytesIO()
    recorder = _Recorder(pickled)
    try:
        recorder.dump(value)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"The study holds something that can be neither stored nor sent to a cluster ({error}). "
            "Create it inside the generator or method, or run on threads with store=False."
        ) from None
    try:
        recorder.dump_named()
    except (TypeError, pickle.PicklingError):  # nothing can tell whether such a global has changed
        pickled.write(uuid.uuid4().bytes)
    return pickled.getvalue(), recorder.modules | {"nestwise.simulation.store"}


def _version(package: str) -> str:
    if package in _UNDERNEATH:
        return version(package)
    return str(getattr(sys.modules.get(package), "__version__", ""))


class _Recorder(cloudpickle.Pickler):
    """A pickler for digests: it notes the modules it meets, and leaves out what differs between runs."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self._names: set[str] = set()  # of the globals and attributes in all code so far
        self._bodies: dict[Any, Any] = {}  # of the user's functions and classes that a pickle only names

    def dump_named(self) -> None:
        """Add the user's code and globals as they are now: a session can change both and edit no file."""
        done: set[Any] = set()
        while True:
            found = self._bodies | {
                (module, name): value
                for module in sorted(filter(is_own, self.modules))
                for name, value in vars(sys.modules[module]).items()
                if name in self._names
            }
            if not (new := [value for key, value in found.items() if key not in done]):
                return
            done.update(found)
            self.dump(new)

    def persistent_id(self, value: Any) -> Any:
        """Pickle the name of a file with its size and time. Of the hooks, only this one sees strings."""
        stamp = file_stamp(value)
        return None if stamp is None else (os.fsencode(value), stamp)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, types.FunctionType | type):
            self.modules.add(value.__module__ or "builtins")
            if is_own(value.__module__):
                self._bodies[value] = _body(value)
        elif isinstance(value, types.CodeType):  # without its file name, which a notebook makes up anew
            self._names.update(value.co_names)
            self.modules.update(_late_imports(value))
            return tuple, ((value.co_code, value.co_consts, value.co_names, value.co_varnames),)
        elif isinstance(value, np.ndarray) and value.dtype != object:
            return tuple, ((value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()),)
        elif isinstance(value, functools._lru_cache_wrapper) or hasattr(type(value), "get_call_template"):
            # A cached function is pickled by name alone, and a numba function with a random id.
            module = value.__module__
            self.modules.add(module)
            if module == "__main__" or is_own(module):
                self._bodies[value] = value.__wrapped__
            return tuple, ((module, value.__qualname__),)
        return super().reducer_override(value)


def _body(value: types.FunctionType | type) -> Any:
    if isinstance(value, type):
        members = vars(value).items()
        return value.__bases__, {k: v for k, v in members if callable(v) or not k.startswith(("__", "_abc_"))}
    return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__


def _late_imports(code: types.CodeType) -> list[str]:
    """Load and name the modules, the user's or ours, that a function imports only when it runs."""
    names = []
    for name in (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"):
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(name)
            if spec and (_own_file(spec.origin) or name.partition(".")[0] == "nestwise"):
                names.append(importlib.import_module(name).__name__)
    return names
