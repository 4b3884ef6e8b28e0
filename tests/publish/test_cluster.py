"""Studies on a real Dask scheduler and worker processes, on loopback."""

import os
import socket
import subprocess
import sys

import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal

import nestwise as nw
from nestwise.simulation import cluster

# If the file `fuse` exists, the first process to draw the third condition removes it and dies.
STUDY = """
import os, signal
import numpy as np
import nestwise as nw

def generate(condition, rng, size):
    if condition["n"] == 30 and os.path.exists(fuse):
        os.remove(fuse)
        os.kill(os.getpid(), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
    return rng.normal(size=(size, condition["n"]))

def mean(condition, samples):
    error = samples.std(axis=1, keepdims=True)
    return nw.Estimates(["mu"], samples.mean(axis=1, keepdims=True), error, np.zeros(len(samples)))

study = nw.Study("s", nw.grid(n=[5, 10, 30, 40]), generate, {"mean": mean}, {"mu": 0}, True, block_size=200)
"""
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "threads_per_worker": 2,
    "silence_logs": 50,
}


def make_study(fuse=""):
    names = {"__name__": "__main__", "fuse": str(fuse)}  # as in a notebook, whose functions travel by value
    exec(STUDY, names)
    return names["study"]


@pytest.fixture(scope="module")
def address():
    with LocalCluster(n_workers=2, **LOOPBACK) as running:
        yield running.scheduler_address


@pytest.fixture
def empty():
    """A scheduler with no workers."""
    with LocalCluster(n_workers=0, **LOOPBACK) as running:
        yield running.scheduler_address


def test_one_worker_two_and_dask_write_the_same_file(address, tmp_path, write_notebook, command):
    save = "\nnw.simulate(study, 500, 3).summary().to_csv(os.environ['NESTWISE_RESULTS'] + '/s.csv')"
    notebook = write_notebook(tmp_path / "s.ipynb", ("code", "fuse = ''" + STUDY + save))
    with Client(address, set_as_default=False) as client:
        assert command("run", notebook, "--scheduler", address, "--out", tmp_path / "out").exit_code == 0
        computed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(computed.values()) >= 12
    for workers in (1, 2):
        local = nw.simulate(make_study(), 500, 3, workers=workers, store=False).summary().to_csv()
        assert (tmp_path / "out/results/s.csv").read_bytes() == local.encode()


def test_a_killed_worker_changes_nothing(address, tmp_path):
    (tmp_path / "fuse").touch()
    disturbed = nw.simulate(make_study(tmp_path / "fuse"), 500, scheduler=address).replications()
    assert not (tmp_path / "fuse").exists()
    assert_frame_equal(
        disturbed, nw.simulate(make_study(), 500, store=False).replications(), check_exact=True
    )


def test_blocks_from_the_cluster_are_kept(address, empty):
    first = nw.simulate(make_study(), 200, scheduler=address, store=True).replications()
    assert_frame_equal(nw.simulate(make_study(), 200, scheduler=empty, store=True).replications(), first)


def test_a_worker_with_other_code_is_refused(empty, package_copy, tmp_path):
    with (package_copy / "nestwise/numerics/status.py").open("a") as file:
        file.write("OTHER = 1\n")
    options = ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen(
        [sys.executable, "-m", "distributed.cli.dask_worker", empty, *options],
        env=os.environ | {"PYTHONPATH": str(package_copy)},
        stderr=subprocess.DEVNULL,
    ) as worker:
        try:
            with pytest.raises(nw.DataError, match=r"has other code \(source"):
                nw.simulate(make_study(), 200, scheduler=empty, store=True)
        finally:
            worker.kill()
    assert not list(tmp_path.glob("store/*/*.parquet"))


def test_a_cluster_with_no_worker_left_is_an_error(empty, monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE", 0.2)
    with pytest.raises(ConnectionError, match="no worker.*Finished blocks are kept"):
        nw.simulate(make_study(), 200, scheduler=empty, store=True)
    with pytest.raises(ConnectionError, match="no worker.*Pass store=True"):
        nw.simulate(make_study(), 200, scheduler=empty)


def test_an_address_with_no_scheduler_is_an_error(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECTING", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))  # ours, and not listening
        with pytest.raises(ConnectionError, match="No Dask scheduler answers"):
            nw.simulate(make_study(), 200, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
