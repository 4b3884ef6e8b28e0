"""With `workers`, a study with formulas runs in other processes, and none of them outlives it."""

import functools
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from pandas.testing import assert_frame_equal

import nestwise as nw


def draw(condition, rng):
    return pd.DataFrame({"y": rng.normal(size=condition["n"])})


def study(generate):
    methods = {"ols": lambda sample: nw.pooled("y ~ 1", sample)}
    return nw.Study("mean", nw.grid(n=[10]), generate, methods, {"Intercept": 0}, block_size=2)


def test_workers_give_the_same_bits_and_each_block_gets_a_fresh_copy(tmp_path):
    calls = []

    def generate(condition, rng):
        calls.append(condition)
        with (tmp_path / "log").open("a") as log:
            print(os.getpid(), len(calls), file=log)
        return draw(condition, rng)

    shared = nw.simulate(study(generate), 12, workers=2).replications()
    assert_frame_equal(nw.simulate(study(draw), 12).replications(), shared, check_exact=True)
    log = pd.read_csv(tmp_path / "log", sep=" ", names=["pid", "calls"])
    assert not calls and sorted(log["calls"]) == [1] * 6 + [2] * 6
    assert not any(map(psutil.pid_exists, log["pid"]))


def test_a_slip_in_a_worker_is_the_same_error():
    with pytest.raises(nw.DataError, match="'y'"):
        nw.simulate(study(lambda c, rng: draw(c, rng).rename(columns={"y": "x"})), 4, workers=2)


def test_a_study_that_cannot_be_sent_runs_here_and_says_so():
    lock = threading.Lock()

    def generate(condition, rng):
        with lock:
            return draw(condition, rng)

    with pytest.warns(nw.NestwiseWarning, match="runs on one core.*lock"):
        assert len(nw.simulate(study(generate), 5, workers=2).replications()) == 5


def test_a_study_that_no_worker_can_load_runs_here_and_says_so(monkeypatch):
    def size():
        return 10

    size.__module__, size.__qualname__ = "__main__", "size"  # as in a notebook: it is pickled by name
    cached = functools.cache(size)
    monkeypatch.setattr(sys.modules["__main__"], "size", cached, raising=False)
    with pytest.warns(nw.NestwiseWarning, match="runs on one core.*cannot load"):
        result = nw.simulate(study(lambda c, rng: draw({"n": cached()}, rng)), 5, workers=2)
    assert len(result.replications()) == 5


# Each process that draws leaves a file, and then never finishes its block.
ENDLESS = """
import os, pathlib, signal, sys, time
import nestwise as nw

def generate(condition, rng):
    pathlib.Path(f"{os.getpid()}.busy").touch()
    time.sleep(600)

signal.signal(signal.SIGINT, signal.default_int_handler)
study = nw.Study("endless", nw.grid(n=[1, 2, 3]), generate, {"m": print}, {"mu": 0})
try:
    nw.simulate(study, 2, workers=int(sys.argv[1]))
except KeyboardInterrupt:
    sys.exit("interrupted")
"""


def until(condition):
    deadline = time.monotonic() + 120  # only so that a fault cannot hang the suite
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")
@pytest.mark.parametrize(("how", "workers"), [("kill -9", 2), ("Ctrl-C", 2), ("Ctrl-C", 1)])
def test_a_stopped_study_leaves_no_process(how, workers, tmp_path):
    words = [sys.executable, "-c", ENDLESS, str(workers)]
    run = subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True)
    started = [psutil.Process(run.pid)]
    try:
        until(lambda: len(list(tmp_path.glob("*.busy"))) == workers)
        started += started[0].children(recursive=True)
        if how == "kill -9":
            run.kill()
        else:
            os.killpg(run.pid, signal.SIGINT)  # a terminal signals the whole group
        until(lambda: all(map(has_ended, started)))
    finally:
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        said = run.communicate(timeout=120)[1]
    assert how == "kill -9" or said == "interrupted\n"
