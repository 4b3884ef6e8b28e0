"""Finished blocks on disk: a cache keyed on the study, the seed and the code that computed them."""

import hashlib
import json
import os
import uuid
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from platformdirs import user_cache_path

from nestwise.simulation.blocks import FIELDS, Block, Fits
from nestwise.simulation.key import study_key
from nestwise.simulation.study import Study, identity


def default_folder() -> Path:
    """Return the folder that NESTWISE_STORE names, or else one in the user's cache."""
    return Path(os.environ.get("NESTWISE_STORE") or user_cache_path("nestwise") / "store")


class Store:
    """The blocks of one study and seed, one Parquet file each."""

    def __init__(self, root: Path, study: Study, seed: int) -> None:
        self.folder = root / study_key(study, seed)
        self.study = study

    def lock(self) -> AbstractContextManager[Any]:
        """Return a lock on this study, so that two processes which need it do not both compute it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "lock")

    def found(self, blocks: list[Block]) -> dict[int, Fits]:
        """Return those of `blocks` that are here, by their position."""
        if not any(self.folder.glob("*.parquet")):
            return {}
        return {i: fits for i, block in enumerate(blocks) if (fits := self.load(block))}

    def clear(self) -> None:
        """Remove every block of this study."""
        for path in self.folder.glob("*.parquet"):
            path.unlink(missing_ok=True)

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
        terms = list(self.study.true_values(block.condition))  # a block holds the fits of these alone
        digest = hashlib.sha256(repr(terms).encode()).hexdigest()[:8]
        return self.folder / f"{identity(block.condition)}-{digest}-{block.number}.parquet"
