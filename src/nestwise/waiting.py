"""Waiting for other threads and processes in short turns, since on Windows Ctrl-C ends no endless wait."""

from collections.abc import Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TypeVar

Result = TypeVar("Result")

_TURN = 0.1  # seconds


def as_finished(futures: Collection[Future[Result]]) -> Iterator[Result]:
    """Yield the results of `futures` as they come, or raise as soon as any of them does."""
    pending = set(futures)
    while pending:
        done, pending = wait(pending, _TURN, FIRST_COMPLETED)
        for future in done:
            yield future.result()


def results_of(futures: Collection[Future[Result]]) -> list[Result]:
    """Return the same in the order of `futures`."""
    list(as_finished(futures))
    return [future.result() for future in futures]


def result_of(future: Future[Result]) -> Result:
    """Return the result of one `future`."""
    return results_of([future])[0]
