from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def visits():
    """Synthetic: 90 persons in sites and regions, at up to five visits, in shuffled rows."""
    return pd.read_csv(Path(__file__).parents[2] / "oracles" / "residuals.csv")
