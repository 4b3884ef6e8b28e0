"""The progress bar of whatever may take long. It appears only once the work has turned out to be slow."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

Item = TypeVar("Item")

DELAY = 3.0  # seconds

_thread = threading.local()  # `is_quiet` while no further bar may appear; `shown` is the one that may


@contextmanager
def quiet() -> Iterator[bool]:
    """Show no bar for what this thread starts meanwhile. Yields whether that was so already."""
    before, _thread.is_quiet = getattr(_thread, "is_quiet", False), True
    try:
        yield before
    finally:
        _thread.is_quiet = before


def outermost() -> "Progress | None":
    """Return the bar of the whole piece of work that this thread is doing, if that has one."""
    return getattr(_thread, "shown", None)


def evaluated() -> None:
    """Say that a likelihood was evaluated. That wakes this thread's bar, and counts if it has no total."""
    if (bar := outermost()) is not None:
        bar.advance(1 if bar.total is None else 0)


def fitting() -> "Progress":
    """Return the bar of a search, whose length is not known."""
    return Progress("Fitting", None, "evaluations")


class Progress:
    """A context that counts up to `total` of some `unit`. Inside another one, it shows nothing.

    The bar goes to stderr after `delay` seconds, by default `DELAY`. Unless it `stays`, its end erases it.
    """

    def __init__(
        self, name: str, total: int | None, unit: str, *, delay: float | None = None, stays: bool = False
    ) -> None:
        self._options = {"desc": name, "total": total, "unit": f" {unit}", "leave": stays, "smoothing": 0.05}
        self._due, self._done = time.monotonic() + (DELAY if delay is None else delay), 0
        self._bar: Any = None
        self.total = total

    def __enter__(self) -> Self:
        self._others = quiet()
        self._is_hidden = self._others.__enter__()
        if not self._is_hidden:
            _thread.shown = self
        return self

    def __exit__(self, *_: object) -> None:
        self._others.__exit__(None, None, None)
        if not self._is_hidden:
            _thread.shown = None
        if self._bar is not None:
            self._bar.close()

    def advance(self, count: int = 1) -> None:
        """Count some finished work."""
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif not self._is_hidden and time.monotonic() >= self._due:
            from tqdm import tqdm  # a bar starts a thread and takes a lock, which quick work is spared

            self._bar = tqdm(initial=self._done, **self._options)

    def over(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield the `items`, and count each as finished when the next is asked for."""
        for item in items:
            yield item
            self.advance()
