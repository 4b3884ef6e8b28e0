import json
import os
import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

from nestwise.studies.conclusions import CONCLUSIONS
from nestwise.studies.readings import READINGS

HERE = Path(__file__).parent

os.environ["NESTWISE_COMPILE"] = "1"  # the tests are of the machine code, whatever the cache holds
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


@pytest.fixture
def survey():
    """Synthetic: 12 countries of unequal size, in shuffled rows with an index that is not their position."""
    rng = np.random.default_rng(5)
    code = rng.permutation(np.repeat(np.arange(12), np.arange(70, 190, 10)))
    n, gdp = len(code), rng.uniform(5, 40, 12).round(1)
    data = pd.DataFrame(
        {
            "id": np.arange(n) + 5000,
            "country": np.array(list("ABCDEFGHIJKL"))[code],
            "gdp": gdp[code],
            "urban": (rng.uniform(40, 70, 12) + gdp)[code],
            "bloc": np.array(["east", "west"])[code % 2],
            "x": rng.normal(size=n),
            "age": rng.uniform(18, 80, n),
            "sex": rng.choice(["f", "m"], n),
            "edu": rng.choice(["a", "b", "c"], n),
            "w": rng.uniform(0.3, 3, n),
            "psu": rng.integers(0, 15, n),
        },
        index=rng.permutation(n) + 100,
    )
    slope = 1.2 - 0.02 * gdp + rng.normal(0, 0.3, 12)
    data["y"] = slope[code] * data["x"] + 0.4 * (data["sex"] == "m") + rng.normal(size=n)
    return data.assign(
        yes=(data["y"] + rng.logistic(size=n) > 0) * 1, count=rng.poisson(np.exp(data["y"] / 3))
    )


@pytest.fixture
def units(oracle):
    return pd.DataFrame(oracle("twostep")["units"])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def audit_rows():
    """Check a paper's scorecard: every row has a reason in words, and every conclusion has its rows."""

    def audit(card):
        rows = card.table()
        reasons = {*rows["reason"], *(claim.cause.reason for claim in card.claims.values())}
        assert all(len(re.findall(r"\.(?: [A-Z]|$)", reason)) in (1, 2) for reason in reasons)
        assert (rows["cause"].ne("") == rows["verdict"].eq("differs")).all()
        assert {claim.cause.reading for claim in card.claims.values()} <= {"", *READINGS[card.paper]}
        for text, names in CONCLUSIONS[card.paper].items():
            assert rows["conclusion"].eq(text).sum() >= len(names), text

    return audit
