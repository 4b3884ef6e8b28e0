"""A small first fit runs its kernels as plain Python. Every kind of fit must give the same numbers that way."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from kinds import KINDS, plain_case
from numpy.testing import assert_allclose

SINGLE = [name for name, kind in KINDS.items() if kind.has("single")]
SCRIPT = """
import pickle, sys
from kinds import plain_case
from nestwise.numerics import uncompiled

uncompiled.SECONDS = uncompiled.LOOP_SECONDS = 1e6  # never turn to the compiler
found = {}
for name in sys.argv[2:]:
    fit = plain_case(name).fit
    found[name] = fit.estimate.llf, fit.parameters()[["estimate", "se"]], fit.df, fit.fittedvalues
with open(sys.argv[1], "wb") as file:
    pickle.dump(found, file)
"""


@pytest.fixture(scope="module")
def uncompiled(tmp_path_factory):
    """Fit every kind in a process that has an empty cache."""
    folder = tmp_path_factory.mktemp("uncompiled")
    settings = os.environ | {"NESTWISE_CACHE": str(folder), "NESTWISE_COMPILE": ""}
    command = [sys.executable, "-c", SCRIPT, folder / "fits.pickle", *SINGLE]
    subprocess.run(command, env=settings, cwd=Path(__file__).parent, check=True)
    assert not list(folder.rglob("*.nbc")), "a kernel was compiled after all"
    return pickle.loads((folder / "fits.pickle").read_bytes())


@pytest.mark.parametrize("kind", SINGLE)
def test_a_fit_is_the_same_uncompiled(uncompiled, kind):
    fit, (llf, *tables) = plain_case(kind).fit, uncompiled[kind]
    assert llf == pytest.approx(fit.estimate.llf, abs=1e-7)
    compiled = [fit.parameters()[["estimate", "se"]], fit.df, fit.fittedvalues]
    for theirs, ours in zip(tables, compiled, strict=True):
        # Sums are rounded otherwise, and a search follows.
        assert_allclose(theirs, ours, rtol=1e-5, atol=1e-7)
