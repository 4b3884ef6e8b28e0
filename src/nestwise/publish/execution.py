"""Run one notebook with papermill, on a kernel of this environment."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from nestwise.errors import BuildError, DataError, FitError
from nestwise.publish.sources import code_cells, tagged

# The kernel shows a warning as one line with no path, which is also how a build finds it.
_SHORT_WARNINGS = (
    "__import__('warnings').formatwarning = "
    "lambda message, category, *_, **__: 'Warning (%s): %s\\n' % (category.__name__, message)"
)
_WARNING = re.compile(r"Warning \(\w+\): .*")
_SHORT_ERRORS: dict[str, type[Exception]] = {
    **{kind.__name__: kind for kind in (DataError, *DataError.__subclasses__())},
    "FitError": FitError,
    **dict.fromkeys(["OSError", "FileNotFoundError", "PermissionError", "ConnectionError"], OSError),
}


@dataclass(frozen=True)
class Resources:
    """Where simulations run and are kept. These never change a result, so they are not parameters."""

    store: Path
    workers: int | None = None
    scheduler: str | None = None

    def environment(self) -> dict[str, str]:
        values = {"STORE": self.store.resolve(), "WORKERS": self.workers, "SCHEDULER": self.scheduler}
        return {f"NESTWISE_{name}": str(value) for name, value in values.items() if value}


def execute(
    notebook: NotebookNode, values: dict[str, Any], *, cwd: Path, results: Path, resources: Resources
) -> tuple[NotebookNode, list[str]]:
    """Run `notebook` with the parameter `values`; return the executed copy and the warnings it gave.

    What the kernel writes to stderr, progress bars and warnings, goes to the terminal and not to the copy.
    """
    results.mkdir(parents=True, exist_ok=True)
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    environment = os.environ | resources.environment() | {"NESTWISE_RESULTS": str(results.resolve())}
    try:
        with _kernel(cwd, environment) as manager:
            executed = papermill.execute_notebook(
                notebook,
                None,
                values,
                kernel_name="python3",
                language="python",
                progress_bar=False,
                stderr_file=sys.stderr,
                start_timeout=300,
                km=manager,
                record_timing=False,
            )
    except papermill.PapermillExecutionError as error:
        if error.ename in _SHORT_ERRORS:
            raise _SHORT_ERRORS[error.ename](error.evalue) from None
        trace = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error.traceback))
        raise BuildError(f"Cell {error.exec_count} raised {error.ename}.\n{trace}") from None
    except DeadKernelError:
        raise BuildError(
            "The notebook's process died, perhaps for lack of memory. Finished simulations are kept."
        ) from None
    return executed, _tidy(executed)


@contextmanager
def _kernel(cwd: Path, environment: dict[str, str]) -> Iterator[AsyncKernelManager]:
    """Start this interpreter's kernel, whatever kernels and profiles the user has; always end it."""
    with TemporaryDirectory(prefix="nestwise-") as private:
        manager = AsyncKernelManager(
            kernel_name="python3",
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            connection_file=str(Path(private, "kernel.json")),
            transport="ipc" if os.name == "posix" else "tcp",
        )
        try:
            run_sync(manager.start_kernel)(
                cwd=str(cwd),
                env=environment | {"IPYTHONDIR": private},
                extra_arguments=[
                    f"--IPKernelApp.exec_lines={_SHORT_WARNINGS}",
                    "--HistoryManager.enabled=False",
                ],
            )
            yield manager
        finally:
            if manager.has_kernel:
                run_sync(manager.shutdown_kernel)(now=True)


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
        warnings += _WARNING.findall("".join(out.text for out in cell.outputs if out.get("name") == "stderr"))
        cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]
    return warnings
