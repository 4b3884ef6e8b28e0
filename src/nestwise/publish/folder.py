"""The output folder. It keeps a list of the files that it was given, and touches no other."""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from nestwise.errors import DataError

_SHARED = "results/scorecard.csv"  # every study adds its rows
_COLOPHON = re.compile(rb'<p class="nw-colophon">.*?</p>')  # holds the time that the run took

# The list of written files maps each path to [the job that wrote it, the digests that it may have].
Written = dict[str, list[str]]


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _without_colophon(path: Path) -> bytes:
    """Return a report's file without what differs between two runs of one analysis."""
    return _COLOPHON.sub(b"", path.read_bytes())


class OutputFolder:
    """Work happens in `scratch`; only finished files are moved into `root`, by renaming."""

    def __init__(self, root: Path, inputs: Collection[Path] = ()) -> None:
        self.root = root
        self.private = root / ".nestwise"
        self.scratch = self.private / "scratch"
        self._inputs = {path.resolve() for path in inputs}
        self._list = self.private / "written.json"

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
            if written is None:
                continue  # `publish` keeps a copy of whatever it replaces
            if target.exists() and name not in written:
                raise DataError(
                    f"{target} was not written by nestwise, and would be overwritten. "
                    "Move it, or choose another --out."
                )
            if target.is_file() and not self._is_as_written(name, written):
                raise DataError(
                    f"{target} was changed after nestwise wrote it, and would be overwritten. "
                    "Move or delete it, or choose another --out."
                )

    def publish(self, finished: Path, job: str, keep: tuple[str, ...] = ()) -> None:
        """Move the tree `finished` into the folder, and remove what `job` wrote before and no longer does.

        An old file stays if it has been changed since, or if its path starts with one of `keep`.
        A report that would be lost is first copied to a new folder below ``earlier``.
        """
        files = {p.relative_to(finished).as_posix(): p for p in finished.rglob("*") if p.is_file()}
        self.check(files)
        before = self._written()
        new = {name: [job, digest(path)] for name, path in files.items()}

        # Whatever needs disk space comes first, so that a full disk cannot leave half a book.
        if before is None:
            before = {}
            why = f"{self._list} was damaged, so nothing shows who wrote the files that are replaced."
            self._set_aside("unlisted", files, f"{why} They are")
        for report, names in self._displaced(before, files, job).items():
            self._set_aside(report, names, f"The earlier report of {report} is")
        for name in files:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)

        # If the renaming is cut short, a file may be the old one or the new, so both digests are listed.
        meanwhile = before | new
        for name in new.keys() & before.keys():
            _, *old_digests = before[name]
            meanwhile[name] = [*new[name], *old_digests]
        self._record(meanwhile)
        for name, path in files.items():
            path.replace(self.root / name)

        after = before | new
        for name, (writer, *_) in before.items():
            if writer == job and name not in files and not name.startswith(keep):
                old = self.root / name
                if old.is_file() and old.resolve() not in self._inputs and self._is_as_written(name, before):
                    old.unlink()
                del after[name]
        self._record(after)

    def _is_as_written(self, name: str, written: Written) -> bool:
        _, *digests = written[name]
        return digest(self.root / name) in digests

    def _displaced(self, written: Written, files: dict[str, Path], job: str) -> dict[str, list[str]]:
        """Return the files of each report whose page or tables `job` would change or remove."""
        writers = {name: writer for name, (writer, *_) in written.items()}
        reports = set()
        for name, writer in writers.items():
            is_finding = writer.startswith("run ") and name != _SHARED and not name.endswith(".ipynb")
            if not is_finding or not (self.root / name).is_file():
                continue
            if name in files:
                if _without_colophon(files[name]) != _without_colophon(self.root / name):
                    reports.add(writer)
            elif writer == job:
                reports.add(writer)
        return {
            report.removeprefix("run "): [name for name, writer in writers.items() if writer == report]
            for report in sorted(reports)
        }

    def _set_aside(self, label: str, names: Iterable[str], what: str) -> None:
        """Copy those of `names` that exist to a new folder, which is never touched again, and say where."""
        existing = [name for name in names if (self.root / name).is_file()]
        if not existing:
            return
        draft, earlier = self.scratch / "earlier", self.root / "earlier"
        for name in existing:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.root / name, draft / name)
        number = 1
        while (earlier / f"{label}-{number}").exists():
            number += 1
        earlier.mkdir(exist_ok=True)
        home = draft.rename(earlier / f"{label}-{number}")
        print(f"{what} kept in {home}", file=sys.stderr, flush=True)

    def _written(self) -> Written | None:
        """Return the list, or None if it is damaged."""
        try:
            written = json.loads(self._list.read_bytes()) if self._list.exists() else {}
        except ValueError:
            return None
        return written if isinstance(written, dict) else None

    def _record(self, written: Written) -> None:
        draft = self.scratch / self._list.name
        with draft.open("w") as file:
            json.dump(written, file)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the renamed list empty
        draft.replace(self._list)
