"""The examples in the docstrings run, and print what they show."""

import doctest
import importlib
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import nestwise

PACKAGE = Path(nestwise.__file__).parent
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>>" in path.read_text("utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    outcome = doctest.testmod(importlib.import_module(name), optionflags=flags, verbose=False)
    plt.close("all")
    assert outcome.attempted and not outcome.failed
