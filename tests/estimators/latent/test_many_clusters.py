"""What FIML leaves out when it has many clusters changes no result."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.estimators.latent import general_fit, starts


def test_the_short_ways_give_the_same_fit(monkeypatch):
    rng, g = np.random.default_rng(0), np.arange(6000) // 5
    x, z, noise = rng.normal(size=(3, 6000)) + rng.normal(size=(3, 1200))[:, g]
    data = pd.DataFrame(
        {"g": g, "x": x, "z": np.where(rng.random(6000) < 0.1, np.nan, z), "y": x + z + noise}
    )

    def fit():
        return nw.contextual("y ~ x + z", data, "g", covariate="latent", missing="fiml")

    monkeypatch.setattr(general_fit, "_MOST_KEPT", 40 * 15**2)  # some of the refitted clusters, and not all
    short = fit()
    monkeypatch.undo()
    monkeypatch.setattr(general_fit, "_SURE", 0.0)
    monkeypatch.setattr(general_fit, "_CLUSTERS_EACH", np.inf)
    monkeypatch.setattr(starts, "_MANY_CLUSTERS", np.inf)
    long = fit()
    assert_allclose(short.estimate.values, long.estimate.values, atol=1e-6)
    assert not short.bse.equals(long.bse)
    assert_allclose(short.bse, long.bse, rtol=1e-3)
    # A refit stops within 0.003 standard errors, before a last step.
    errors = np.sqrt(long.estimate.cov.diagonal())
    assert_allclose(short.estimate.shifts / errors, long.estimate.shifts / errors, atol=0.005)
