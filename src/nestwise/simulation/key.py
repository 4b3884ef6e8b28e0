"""The key of a study in the store: a digest of its code, the values that the code captures, and the seed."""

import hashlib
import io
import pickle
import sys
import uuid
from collections.abc import Collection
from importlib.metadata import version
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from nestwise.errors import UsageError
from nestwise.fingerprint import edited_since_start, source_digest
from nestwise.simulation.study import Study

_THIS_PROCESS = uuid.uuid4().hex
_NUMERICAL_PACKAGES = {"formulaic", "numba", "numpy", "pandas", "scipy", "statsmodels"}


def study_key(study: Study, seed: int) -> str:
    """Digest the generator and methods, the source that they reach, the packages underneath and the seed.

    That is all that the blocks of a built-in study depend on, apart from their condition. A user's study may
    also read files or other state, which no key can see.
    """
    pickled, modules = _pickled_code(study)
    settings = (study.batched, study.block_size, study.in_order, seed)
    # After an edit, the files no longer describe the loaded code: share nothing with other processes.
    owner = _THIS_PROCESS if edited_since_start(modules) else ""
    return hashlib.sha256(pickled + repr((settings, code_versions(modules), owner)).encode()).hexdigest()[:20]


def reached_modules(study: Study) -> set[str]:
    """Name the modules that a study's generator and methods refer to."""
    return _pickled_code(study)[1]


def code_versions(modules: Collection[str]) -> dict[str, str]:
    """Identify the code behind `modules`: their source, Python, and the packages underneath."""
    packages = {name.partition(".")[0] for name in modules} | _NUMERICAL_PACKAGES
    versions = {name: _version(name) for name in sorted(packages)}
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"source": source_digest(modules), "Python": python, **versions}


def _version(package: str) -> str:
    if package in _NUMERICAL_PACKAGES:
        return version(package)
    return str(getattr(sys.modules.get(package), "__version__", ""))


def _pickled_code(study: Study) -> tuple[bytes, set[str]]:
    """Return the generator and methods as bytes, and the modules that they refer to."""
    file = io.BytesIO()
    pickler = _KeyPickler(file)
    try:
        pickler.dump((study.generate, dict(study.methods)))
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"The study holds something that can be neither stored nor sent to another process ({error}). "
            "Create it inside the generator or method, or leave out store, workers and scheduler."
        ) from None
    return file.getvalue(), pickler.modules


class _KeyPickler(cloudpickle.Pickler):
    """A pickler that notes the modules it meets. Its output is digested, and never loaded."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules = {"nestwise.simulation.store"}  # the code that computes and writes every block

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # without its file name, which a notebook makes up anew
            return tuple, ((value.co_code, value.co_consts, value.co_names, value.co_varnames),)
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif callable(value):
            self.modules.add(getattr(value, "__module__", None) or "builtins")
        return super().reducer_override(value)
