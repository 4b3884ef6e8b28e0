"""Holding back Ctrl-C until machine code has handed over its result.

Python handles a signal when it next runs Python code. After a kernel, that is inside numba's conversion of
the result, which expects no exception: it gives a `SystemError` for a tuple, and crashes for a named one.
"""

import _signal  # what `signal` wraps; the wrapper's enums would add a tenth to a small kernel's time
import threading
from collections.abc import Callable
from typing import Any


def call_uninterrupted(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Call `function`, and only then deliver a Ctrl-C that came meanwhile."""
    handler = _signal.getsignal(_signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        return function(*args, **keywords)  # no Python handler runs here
    held = []
    _signal.signal(_signal.SIGINT, lambda number, frame: held.append((number, frame)))
    try:
        return function(*args, **keywords)
    finally:
        _signal.signal(_signal.SIGINT, handler)
        if held:
            handler(*held[0])
