"""Finished blocks on disk: a cache keyed on the study, the seed and the code that computed them."""

import hashlib
import io
import json
import os
import pickle
import sys
import types
import uuid
from collections.abc import Collection
from contextlib import AbstractContextManager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from platformdirs import user_cache_path

from nestwise.errors import UsageError
from nestwise.fingerprint import edited_since_start, source_digest
from nestwise.simulation.blocks import FIELDS, Block, Fits
from nestwise.simulation.study import Study, identity

_PROCESS = uuid.uuid4().hex
_UNDERNEATH = {"formulaic", "numba", "numpy", "pandas", "scipy", "statsmodels"}


def default_folder() -> Path:
    """Return the folder that NESTWISE_STORE names, or else one in the user's cache."""
    return Path(os.environ.get("NESTWISE_STORE") or user_cache_path("nestwise") / "store")


class Store:
    """The blocks of one study and seed, one Parquet file each."""

    def __init__(self, root: Path, study: Study, seed: int) -> None:
        self.folder = root / study_key(study, seed)
        self.study = study

    def turn(self) -> AbstractContextManager[Any]:
        """Return a lock on this study, so that two processes which need it do not both compute it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "lock")

    def found(self, blocks: dict[int, Block]) -> dict[int, Fits]:
        """Return those of `blocks` that are here."""
        return {key: fits for key, block in blocks.items() if (fits := self.load(block))}

    def load(self, block: Block) -> Fits | None:
        """Return a block, or None if it is absent, too short or damaged."""
        try:
            with pq.ParquetFile(self._path(block), page_checksum_verification=True) as file:
                table = file.read(use_threads=False)
            pairs = tuple(map(tuple, json.loads(table.schema.metadata[b"pairs"])))
            values = np.stack([table[name].to_numpy().reshape(len(pairs), -1) for name in FIELDS], axis=1)
        except (OSError, pa.ArrowException, KeyError, ValueError):
            return None
        return Fits(pairs, values).first(block.count) if values.shape[2] >= block.count else None

    def save(self, block: Block, fits: Fits) -> None:
        """Write a block under another name and then rename it, so that it is whole or absent."""
        columns = {name: fits.values[:, j].ravel() for j, name in enumerate(FIELDS)}
        table = pa.table(columns, metadata={"pairs": json.dumps(fits.pairs)})
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / f"{uuid.uuid4().hex}.partial"
        try:
            pq.write_table(table, partial, use_dictionary=["df", "status"], write_page_checksum=True)
            partial.replace(self._path(block))
        finally:
            partial.unlink(missing_ok=True)

    def _path(self, block: Block) -> Path:
        terms = hashlib.sha256(repr(list(self.study.true_values(block.condition))).encode()).hexdigest()[:8]
        return self.folder / f"{identity(block.condition)}-{terms}-{block.number}.parquet"


def study_key(study: Study, seed: int) -> str:
    """Digest all that a block's numbers depend on, apart from its condition.

    That is the generator and methods with every value that they capture, the source of the modules
    that they reach, and the versions of the packages underneath.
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
    return pickled.getvalue(), recorder.modules | {__name__}


def _version(package: str) -> str:
    if package in _UNDERNEATH:
        return version(package)
    return str(getattr(sys.modules.get(package), "__version__", ""))


class _Recorder(cloudpickle.Pickler):
    """A pickler for digests: it notes the modules it meets, and leaves out what differs between runs."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, types.FunctionType | type):
            self.modules.add(value.__module__ or "builtins")
        elif isinstance(value, types.CodeType):  # without its file name, which a notebook makes up anew
            return tuple, ((value.co_code, value.co_consts, value.co_names, value.co_varnames),)
        elif isinstance(value, np.ndarray) and value.dtype != object:
            return tuple, ((value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()),)
        elif hasattr(type(value), "get_call_template"):  # a numba function, whose pickle has a random id
            return tuple, ((value.py_func,),) if value.__module__ == "__main__" else self._named(value)
        return super().reducer_override(value)

    def _named(self, function: Any) -> tuple[tuple[str, str]]:
        self.modules.add(function.__module__)
        return ((function.__module__, function.__qualname__),)
