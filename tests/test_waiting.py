"""`interrupt_main` wakes no thread that is blocked, so it acts everywhere as Ctrl-C does on Windows."""

import signal
import threading
from _thread import interrupt_main
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from nestwise.publish.execution import Executor
from nestwise.waiting import result_of, results_of


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A job that a shell starts in the background ignores Ctrl-C, and so `interrupt_main` too."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interrupts_until(stopped, seen):
    def task():
        stopped.wait(0.3)  # by then the main thread waits
        interrupt_main()
        seen.append(stopped.wait(20))

    return task


def test_ctrl_c_ends_a_wait_before_the_work_ends():
    stopped, seen = threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt):
            result_of(pool.submit(interrupts_until(stopped, seen)))
        stopped.set()
    assert seen == [True]


def test_ctrl_c_stops_the_kernels_of_running_notebooks(tmp_path, monkeypatch):
    stopped, seen, executor = threading.Event(), [], Executor(tmp_path)
    monkeypatch.setattr(executor, "_stop", stopped.set)
    with pytest.raises(KeyboardInterrupt):
        executor.in_threads([interrupts_until(stopped, seen)])
    assert seen == [True]


def test_an_error_does_not_wait_for_earlier_work():
    unfinished, failed = Future(), Future()
    failed.set_exception(ValueError("the second"))
    with pytest.raises(ValueError, match="the second"):
        results_of([unfinished, failed])
