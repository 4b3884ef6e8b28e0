from pathlib import Path

import pandas as pd
import pytest

import nestwise as nw


@pytest.fixture(scope="session")
def pupils():
    """Synthetic, in shuffled rows whose index is their place in the file that R read."""
    data = pd.read_csv(Path(__file__).parents[1] / "oracles" / "lmm.csv")
    return data.assign(event=1 * (data["y"] > data["y"].median())).sample(frac=1, random_state=1)


@pytest.fixture(scope="session")
def full(pupils):
    return nw.lmm("y ~ x * z + kind + (1 + x | school)", pupils, cov_type="model")


@pytest.fixture(scope="session")
def r(oracle):
    return oracle("analysis")


@pytest.fixture(scope="session")
def logistic(pupils):
    return nw.glmm("event ~ x + z + (1 | school)", pupils, n_quad=25, cov_type="model")
