"""Tying a worker process to the process that started it.

This module imports nothing heavy, so that a worker is tied before it spends seconds on loading NumPy.
"""

import gc
import os
import signal
import threading
from contextlib import suppress
from multiprocessing.connection import Connection


def start_worker(lifeline: Connection) -> None:
    """Make this process end when the other end of the pipe `lifeline` closes.

    Only the parent holds that end, and the system closes it however the parent dies, even by ``kill -9``.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends its workers
    threading.Thread(target=_exit_when_closed, args=(lifeline,), daemon=True).start()
    gc.set_threshold(50_000)  # looking for garbage less often takes a fifth off the imports


def _exit_when_closed(lifeline: Connection) -> None:
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()  # nothing is ever sent
    os._exit(1)
