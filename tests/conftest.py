import json
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from hypothesis import settings

HERE = Path(__file__).parent

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def case():
    """Read one of the synthetic hard inputs."""
    return lambda name: pd.read_csv(HERE / "cases" / f"{name}.csv")


@pytest.fixture(scope="session")
def oracle():
    """Read what other software gave; the script of the same name made it."""
    return lambda name: json.loads((HERE / "oracles" / f"{name}.json").read_text())


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("NESTWISE_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("NESTWISE_RESULTS", str(tmp_path / "results"))
