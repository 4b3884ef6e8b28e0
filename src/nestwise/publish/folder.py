"""The output folder. It keeps a list of the files that it was given, and touches no other."""

import hashlib
import json
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from nestwise.errors import DataError


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class OutputFolder:
    """Work happens in `scratch`; only finished files are moved into `root`, by renaming."""

    def __init__(self, root: Path, inputs: Collection[Path] = ()) -> None:
        self.root = root
        self.private = root / ".nestwise"
        self.scratch = self.private / "scratch"
        self._inputs = {path.resolve() for path in inputs}
        self._list = self.private / "written.json"  # path -> [the job that wrote it, *its digests]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder, with an empty `scratch`. The system frees the lock of a killed process."""
        if self.root.is_file():
            raise DataError(f"{self.root} is a file. Give --out a folder.")
        self.private.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.private / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            print(f"Waiting for another build in {self.root} to end.", file=sys.stderr, flush=True)
            lock.acquire()
        try:
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir()
            yield
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)
            lock.release()

    def check(self, names: Iterable[str]) -> None:
        """Refuse if writing one of these relative paths would replace an input or someone else's work."""
        written = self._written()
        for name in names:
            target = self.root / name
            if target.resolve() in self._inputs:
                raise DataError(f"{target} is an input, and would be overwritten. Choose another --out.")
            if target.exists() and name not in written:
                raise DataError(
                    f"{target} was not written by nestwise, and would be overwritten. "
                    "Move it, or choose another --out."
                )
            if target.is_file() and digest(target) not in written[name][1:]:
                raise DataError(
                    f"{target} was changed after nestwise wrote it, and would be overwritten. "
                    "Move or delete it, or choose another --out."
                )

    def publish(self, finished: Path, job: str, keep: tuple[str, ...] = ()) -> None:
        """Move the tree `finished` into the folder, and remove what `job` wrote before and no longer does.

        An old file stays if it has been changed since, or if its path starts with one of `keep`.
        """
        files = {p.relative_to(finished).as_posix(): p for p in finished.rglob("*") if p.is_file()}
        self.check(files)
        before, new = self._written(), {name: [job, digest(path)] for name, path in files.items()}
        written = before | new
        # Whatever needs disk space comes first, so that a full disk cannot leave half a book.
        for name in files:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        # If the renaming is cut short, each file may be the old one or the new.
        self._record(written | {name: new[name] + before[name][1:] for name in new.keys() & before.keys()})
        for name, path in files.items():
            path.replace(self.root / name)
        for name, (writer, *contents) in list(written.items()):
            old = self.root / name
            if writer == job and name not in files and not name.startswith(keep):
                if old.is_file() and old.resolve() not in self._inputs and digest(old) in contents:
                    old.unlink()
                del written[name]
        self._record(written)

    def _written(self) -> dict[str, list[str]]:
        return json.loads(self._list.read_bytes()) if self._list.exists() else {}

    def _record(self, written: dict[str, list[str]]) -> None:
        draft = self.scratch / self._list.name
        draft.write_text(json.dumps(written))
        draft.replace(self._list)
