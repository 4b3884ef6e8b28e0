"""Waiting for other threads and processes in short turns, since on Windows Ctrl-C ends no endless wait."""

from collections.abc import Collection
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import TypeVar

Result = TypeVar("Result")

_TURN = 0.1  # seconds


def results_of(futures: Collection[Future[Result]]) -> list[Result]:
    """Return the results of `futures` in order, or raise as soon as any of them does."""
    pending = set(futures)
    while pending:
        done, pending = wait(pending, _TURN, FIRST_EXCEPTION)
        for future in done:
            future.result()
    return [future.result() for future in futures]


def result_of(future: Future[Result]) -> Result:
    """Return the result of one `future`."""
    return results_of([future])[0]
