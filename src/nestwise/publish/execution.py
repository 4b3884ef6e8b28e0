"""Run notebooks with papermill, on kernels of this environment."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import click
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from nestwise.errors import BuildError, DataError, FitError, UsageError
from nestwise.publish.notebooks import code_cells, tagged
from nestwise.waiting import results_of

Result = TypeVar("Result")

# The kernel shows a warning as one line with no path, which is also how a build finds it.
_SHORT_WARNINGS = (
    "__import__('warnings').formatwarning = "
    "lambda message, category, *_, **__: 'Warning (%s): %s\\n' % (category.__name__, message)"
)
# By default, looking for garbage takes a tenth of the time of importing, compiling and rendering.
RARE_COLLECTION = "__import__('gc').set_threshold(50_000)"
_WARNING = re.compile(r"Warning \(\w+\): .*")
_SHORT_ERRORS: dict[str, type[Exception]] = {
    "DataError": DataError,
    "UsageError": UsageError,
    "FitError": FitError,
    "OSError": OSError,
    "FileNotFoundError": FileNotFoundError,
    "PermissionError": PermissionError,
    "ConnectionError": ConnectionError,
}


class Executor:
    """Runs notebooks, from any thread, and tells their simulations where to run and to keep their blocks.

    Those settings never change a result, so they travel as environment variables and not as parameters.
    """

    def __init__(self, store: Path, workers: int | None = None, scheduler: str | None = None) -> None:
        self.workers = workers or os.cpu_count() or 1
        self._settings = {"NESTWISE_STORE": str(store.resolve()), "NESTWISE_COMPILE": "1"}
        if workers:
            self._settings["NESTWISE_WORKERS"] = str(workers)
        if scheduler:
            self._settings["NESTWISE_SCHEDULER"] = scheduler
        self._store, self._started = store, time.time()
        self._running: set[_Kernel] = set()
        logging.getLogger("papermill").setLevel(logging.CRITICAL)

    def execute(
        self, notebook: NotebookNode, values: dict[str, Any], cwd: Path, results: Path
    ) -> tuple[NotebookNode, list[str]]:
        """Run `notebook` with the parameter `values`; return the executed copy and the warnings it gave.

        The kernel's stderr, with progress bars and warnings, goes to the terminal and not to the copy.
        """
        # In the main thread, nbclient would take over Ctrl-C, and report it as a dead kernel.
        return self.in_threads([partial(self._execute, notebook, values, cwd, results)])[0]

    def in_threads(self, tasks: Sequence[Callable[[], Result]], threads: int = 1) -> list[Result]:
        """Return the results of `tasks` that run notebooks. Ctrl-C or an error ends all kernels."""
        pool = ThreadPoolExecutor(threads)
        jobs = [pool.submit(task) for task in tasks]
        try:
            return results_of(jobs)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            while running := [job for job in jobs if job.running()]:
                self._stop()
                wait(running, timeout=0.1)

    def kept(self) -> str:
        """Say whether the notebooks run so far have left anything for a second attempt."""
        if any(path.stat().st_mtime >= self._started for path in self._store.glob("*/*.parquet")):
            return "Finished simulations are kept: the same command goes on from them."
        return "Nothing new was stored: the same command starts this notebook again."

    def _execute(
        self, notebook: NotebookNode, values: dict[str, Any], cwd: Path, results: Path
    ) -> tuple[NotebookNode, list[str]]:
        try:
            with self._kernel(cwd, results) as kernel:
                executed = papermill.execute_notebook(
                    notebook,
                    None,
                    values,
                    kernel_name="python3",
                    language="python",
                    progress_bar=False,
                    stderr_file=sys.stderr,
                    start_timeout=300,
                    iopub_timeout=300,  # papermill fails a cell whose output lags, by default after 4 s
                    km=kernel,
                    record_timing=False,
                )
        except papermill.PapermillExecutionError as error:
            if error.ename in _SHORT_ERRORS:
                raise _SHORT_ERRORS[error.ename](error.evalue) from None
            trace = click.unstyle("\n".join(error.traceback))
            raise BuildError(f"Cell {error.exec_count} raised {error.ename}.\n{trace}") from None
        except DeadKernelError:
            raise BuildError(
                f"The notebook's process died, perhaps for lack of memory. {self.kept()}"
            ) from None
        return executed, _tidy(executed)

    def _stop(self) -> None:
        """Kill the running kernels, which makes `execute` raise in the threads that wait for them."""
        for kernel in list(self._running):
            if process := getattr(kernel.provisioner, "process", None):
                process.kill()

    @contextmanager
    def _kernel(self, cwd: Path, results: Path) -> Iterator["_Kernel"]:
        """Start this interpreter's kernel, whatever kernels and profiles the user has; always end it."""
        with TemporaryDirectory(prefix="nestwise-") as private:
            folders = {"NESTWISE_RESULTS": str(results.resolve()), "IPYTHONDIR": private}
            kernel = _Kernel(
                kernel_name="python3",
                kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
                connection_file=str(Path(private, "k")),
                # Socket files open no port, but their paths may have only about 100 bytes.
                transport="ipc" if os.name == "posix" and len(os.fsencode(private)) < 90 else "tcp",
            )
            self._running.add(kernel)
            try:
                run_sync(kernel.start_kernel)(
                    cwd=str(cwd),
                    env=os.environ | self._settings | folders,
                    extra_arguments=[
                        f"--IPKernelApp.exec_lines={_SHORT_WARNINGS}; {RARE_COLLECTION}",
                        "--HistoryManager.enabled=False",
                    ],
                )
                yield kernel
            finally:
                self._running.discard(kernel)
                kernel.close()


class _Kernel(AsyncKernelManager):
    """papermill closes neither a kernel that it was given nor its own connection to it."""

    _connection = None

    def client(self, **options: Any) -> Any:
        self._connection = super().client(**options)
        return self._connection

    def close(self) -> None:
        if self._connection:
            self._connection.stop_channels()
        if self.has_kernel:
            run_sync(self.shutdown_kernel)(now=True)


def _tidy(notebook: NotebookNode) -> list[str]:
    """Remove stderr and papermill's paths and timings from `notebook`; return the warnings in stderr."""
    warnings = []
    notebook.metadata.papermill = {"parameters": notebook.metadata.papermill.get("parameters", {})}
    hidden = any(tagged(cell, "parameters") and tagged(cell, "hide-input") for cell in notebook.cells)
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        if hidden and tagged(cell, "injected-parameters"):
            cell.metadata.tags.append("hide-input")
    for cell in code_cells(notebook):
        stderr = "".join(out.text for out in cell.outputs if out.get("name") == "stderr")
        warnings += _WARNING.findall(stderr)
        cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]
    return warnings
