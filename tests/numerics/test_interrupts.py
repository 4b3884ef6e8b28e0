"""Ctrl-C inside a kernel arrives as KeyboardInterrupt, whatever the kernel returns."""

import os
import subprocess
import sys

import pytest

# The kernel sends the signal itself, so that it surely comes while machine code runs.
SCRIPT = """
import signal
from typing import NamedTuple

import numpy as np
from numba import types

from nestwise.numerics.compile import kernel

send = types.ExternalFunction("raise", types.intc(types.intc))
SIGINT = int(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)

class Named(NamedTuple):
    values: np.ndarray
    size: int

@kernel
def in_a_tuple():
    return np.zeros(2), np.zeros(send(SIGINT))

@kernel
def in_a_named_tuple():
    return Named(np.zeros(2), send(SIGINT))

for function in (in_a_tuple, in_a_named_tuple):
    for call in ("the one that compiles", "a later one"):
        try:
            function()
        except KeyboardInterrupt:
            print("interrupted")
print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="numba cannot look up the C library's raise there")
def test_ctrl_c_in_a_kernel_is_a_keyboard_interrupt(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    settings = os.environ | {"NESTWISE_CACHE": str(tmp_path / "cache")}
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], env=settings, text=True)
    assert printed.split() == ["interrupted"] * 4 + ["True"]
