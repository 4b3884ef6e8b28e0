"""After each fault, the command ends with an undisturbed run's result files, or with a clear error.

Two builds in one folder are in test_folder.py, and the faults of a cluster in test_cluster.py.
"""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from nestwise.numerics import compile
from nestwise.numerics.compile import kernel

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")

# Each block leaves a line in `drawn`. While the file `stall` exists, the fourth block never ends.
STUDY = """
import os, time
import numpy as np
import nestwise as nw

def generate(condition, rng, size):
    with open("drawn", "a") as log:
        print(condition["n"], file=log)
    while condition["n"] == 5 and os.path.exists("stall"):
        time.sleep(0.05)
    return rng.normal(size=(size, condition["n"]))

def mean(condition, samples):
    error = samples.std(axis=1, keepdims=True)
    return nw.Estimates(["mu"], samples.mean(axis=1, keepdims=True), error, np.zeros(len(samples)))

study = nw.Study("s", nw.grid(n=[2, 3, 4, 5, 6]), generate, {"mean": mean}, {"mu": 0}, True, block_size=4000)
nw.simulate(study, 4000, 1, store=True).summary().to_csv(os.environ["NESTWISE_RESULTS"] + "/study.csv")
"""
RUN = ["run", "study.ipynb", "--workers", "1"]
BUILD = ["build", "--workers", "1"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("NESTWISE_RESULTS", str(folder))
        exec(STUDY.replace(", store=True", ""), {})
    return (folder / "study.csv").read_bytes()


@pytest.fixture
def here(tmp_path, monkeypatch, write_notebook):
    monkeypatch.chdir(tmp_path)
    write_notebook(tmp_path / "study.ipynb", ("code", STUDY))
    return tmp_path


def start(prelude="", words=RUN, **options):
    code = f"{prelude}\nfrom nestwise.cli import main\nmain()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *words], stderr=subprocess.PIPE, text=True, **options
    )


def until(condition):
    deadline = time.monotonic() + 120  # only so that a fault in the test cannot hang the suite
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def stalled(here, words=RUN):
    """Start the command and wait until it is in mid-study; return it and its kernel."""
    (here / "stall").touch()
    process = start("import signal; signal.signal(signal.SIGINT, signal.default_int_handler)", words)
    until(lambda: (here / "drawn").exists() and "5" in (here / "drawn").read_text())
    (child,) = psutil.Process(process.pid).children()
    return process, child


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_ctrl_c_stops_in_mid_block_and_leaves_no_kernel(here, write_notebook):
    write_notebook(here / "notebooks/study.ipynb", ("code", "import os; os.chdir('..')"), ("code", STUDY))
    (here / "_toc.yml").write_text("root: notebooks/study")
    (here / "_config.yml").touch()
    (here / "book").mkdir()
    process, child = stalled(here, BUILD)
    process.send_signal(signal.SIGINT)
    message = process.communicate(timeout=120)[1]
    assert process.returncode == 130 and "Finished work is kept" in message and "Traceback" not in message
    assert ended(child)
    assert len(list(here.glob("_build/store/*/*.parquet"))) == 3


@pytest.mark.parametrize(
    ("store", "said"), [(True, "simulations are kept"), (None, "Nothing new was stored")]
)
def test_ctrl_c_on_a_report_says_truly_what_is_kept(here, write_notebook, store, said):
    write_notebook(here / "study.ipynb", ("code", STUDY.replace("store=True", f"store={store}")))
    process, child = stalled(here)
    process.send_signal(signal.SIGINT)
    message = process.communicate(timeout=120)[1]
    assert process.returncode == 130 and said in message and "Traceback" not in message
    assert ended(child)


def test_kill_9_and_a_truncated_block_cost_only_the_unfinished_work(here, command, undisturbed):
    process, child = stalled(here)
    process.kill()
    process.communicate(timeout=120)
    until(lambda: ended(child))
    block = next(here.glob("_build/store/*/*.parquet"))
    block.write_bytes(block.read_bytes()[:1000])
    (here / "stall").unlink()
    (here / "drawn").unlink()
    assert command(*RUN).exit_code == 0
    assert (here / "_build/results/study.csv").read_bytes() == undisturbed
    assert len((here / "drawn").read_text().split()) == 2 + 3  # two checks; the truncated block, the last two


def test_a_full_disk_is_a_short_message_and_leaves_no_damaged_file(here, command, undisturbed):
    # No file may grow past 20 kB, so a block's write fails half way, as it does on a full disk.
    process = start("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))")
    message = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "File too large" in message and "Traceback" not in message
    assert {path.name for path in here.glob("_build/store/*/*")} <= {"lock"}
    assert command(*RUN).exit_code == 0
    assert (here / "_build/results/study.csv").read_bytes() == undisturbed


KERNEL_STUDY = """
import numpy as np
import nestwise as nw
from nestwise.numerics.outer import outer

def method(condition, samples):
    return nw.Estimates(["mu"], samples + outer(), samples + 1, np.zeros(len(samples)))

study = nw.Study("s", nw.grid(n=[1]), lambda c, rng, n: np.zeros((n, 1)), {"m": method}, {"mu": 0}, True)
print(nw.simulate(study, 2, store=True).replications()["estimate"][0])
"""


def add_kernels(site, value):
    """Add a kernel that calls one in another file, the case that numba's own cache gets wrong."""
    head = "from nestwise.numerics.compile import kernel\n"
    (site / "nestwise/numerics/inner.py").write_text(f"{head}@kernel\ndef inner():\n    return {value}\n")
    if not (outer := site / "nestwise/numerics/outer.py").exists():
        outer.write_text(
            f"{head}from nestwise.numerics.inner import inner\n@kernel\ndef outer():\n    return inner()\n"
        )


def test_an_edited_kernel_gives_no_stale_code_or_result(package_copy, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(package_copy), "NESTWISE_CACHE": str(tmp_path / "cache")}
    for value in (1.0, 22.0):
        add_kernels(package_copy, value)
        assert float(subprocess.check_output([sys.executable, "-c", KERNEL_STUDY], env=environment)) == value


def test_with_no_writable_cache_folder_nothing_is_cached(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NESTWISE_CACHE", str(tmp_path / "file/cache"))

    assert fresh_kernel().stats.cache_path is None


def fresh_kernel():
    """A kernel with nothing in memory, as a new process would have it."""
    compile._folder.cache_clear()

    @kernel
    def seven():
        return 7

    return seven


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_truncated_kernel_is_compiled_and_cached_again(suffix, tmp_path, monkeypatch):
    monkeypatch.setenv("NESTWISE_CACHE", str(tmp_path))
    assert fresh_kernel()() == 7
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:40])
    for hits in (0, 1):
        seven = fresh_kernel()
        assert seven() == 7 and sum(seven.stats.cache_hits.values()) == hits


def test_a_full_cache_disk_does_not_fail_a_kernel(tmp_path, monkeypatch):
    import resource

    monkeypatch.setenv("NESTWISE_CACHE", str(tmp_path))
    seven, before = fresh_kernel(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, before[1]))
    try:
        value = seven()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert value == 7 and not list(tmp_path.rglob("*.nbc"))


def test_a_read_only_install_runs_and_is_never_written_to(package_copy, here, write_notebook, contents):
    add_kernels(package_copy, 7.5)
    write_notebook(here / "study.ipynb", ("code", KERNEL_STUDY))
    before, paths = contents(package_copy), list(package_copy.rglob("*"))
    environment = {"PYTHONPATH": str(package_copy), "NESTWISE_CACHE": str(here / "cache")}
    try:
        for path in paths:
            path.chmod(0o555)
        process = start(env=os.environ | environment | {"PYTHONDONTWRITEBYTECODE": "1"})
        message = process.communicate(timeout=120)[1]
    finally:
        for path in paths:
            path.chmod(0o755)
    assert process.returncode == 0, message
    assert '<pre class="output">7.5' in (here / "_build/study.html").read_text()
    assert contents(package_copy) == before  # permissions do not hold root back


def test_two_runs_of_one_study_share_the_work(here):
    names = {"__name__": "__main__"}
    exec(STUDY.rpartition("nw.simulate")[0], names)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: names["nw"].simulate(names["study"], 4000).summary(), range(2))
    assert (
        first.equals(second) and len((here / "drawn").read_text().split()) == 5 + 5
    )  # each block and its check
