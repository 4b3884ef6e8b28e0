"""Kernels run from their source until compiling pays, with the same printed results."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import nestwise as nw
from nestwise.numerics import compile, uncompiled
from nestwise.progress import fitting

FITS = """
import pandas as pd, nestwise as nw
data = pd.read_csv({path!r})
print(nw.lmm("y ~ x + (1 + x | g)", data), nw.pooled("y ~ x", data, cluster="g"), sep="\\n")
print(nw.contextual("y ~ x", data, "g", covariate="latent"))
print(nw.glmm("I(y > 0) ~ x + (1 | g)", data, cov_type="model"))
"""


def test_first_fits_compile_nothing_and_print_the_same(tmp_path, capsys):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(12), 10)
    x = rng.normal(size=12)[g] + rng.normal(size=120)
    y = rng.normal(size=12)[g] + rng.normal(0.3, 0.7, 12)[g] * x + rng.normal(size=120)
    pd.DataFrame({"g": g, "x": x, "y": y}).to_csv(tmp_path / "data.csv", index=False)
    script = FITS.format(path=str(tmp_path / "data.csv"))
    exec(script)
    settings = os.environ | {"NESTWISE_CACHE": str(tmp_path), "NESTWISE_COMPILE": "", "PYTHONUTF8": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=settings, encoding="utf-8")
    assert printed == capsys.readouterr().out
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.fixture
def double(tmp_path, monkeypatch):
    """Make a kernel that changes its argument, with an empty cache."""
    monkeypatch.setenv("NESTWISE_CACHE", str(tmp_path))
    monkeypatch.delenv("NESTWISE_COMPILE")
    compile._folder.cache_clear()

    @compile.kernel
    def double(values: np.ndarray, divisor: float) -> float:
        values[0] *= 2
        return 1.0 / divisor

    yield double
    compile._folder.cache_clear()


def test_it_compiles_once_the_time_is_spent_in_any_session(double, tmp_path, monkeypatch):
    assert double(np.ones(1), 2.0) == 0.5 and not double.signatures
    (ledger,) = tmp_path.rglob("*.seconds")
    ledger.write_text(str(uncompiled.SECONDS))
    compile._allowance.cache_clear()
    assert double(np.ones(1), 2.0) == 0.5 and double.signatures


def test_large_data_compile_at_once(double):
    double(np.ones(uncompiled.MOST_NUMBERS + 1), 2.0)
    assert double.signatures


def test_an_abandoned_attempt_leaves_no_trace_in_the_arguments(double):
    values = np.ones(1)
    assert double(values, 0.0) == np.inf and values[0] == 2


def test_a_simulation_is_always_compiled(double):
    def method(_, samples):
        return nw.Estimates(["mu"], samples + double(np.ones(1), 2.0), samples, np.zeros(len(samples)))

    study = nw.Study("s", nw.grid(n=[1]), lambda c, rng, n: np.ones((n, 1)), {"m": method}, {"mu": 0}, True)
    nw.simulate(study, 2, store=False)
    assert double.signatures


def test_a_kernel_in_a_loop_compiles_and_leaves_the_time_to_the_others(double, monkeypatch):
    monkeypatch.setattr(uncompiled, "LOOP_SECONDS", 0.0)
    for _ in range(uncompiled.LOOP_JOBS - 1):
        with fitting():  # two calls, which are one job
            double(np.ones(1), 2.0), double(np.ones(1), 2.0)
    double(np.ones(1), 2.0)
    assert not double.signatures

    @compile.kernel
    def halve(value: float) -> float:
        return value / 2

    assert double(np.ones(1), 2.0) == halve(1.0)
    assert double.signatures and not halve.signatures
