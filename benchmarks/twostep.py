"""Both steps of a two-step analysis, against a pandas groupby over statsmodels formulas."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import nestwise as nw
from benchmarks.timing import Comparison, cpu_time

ROWS, GROUPS = 1_000_000, 200
FORMULA = "y ~ x + C(sex) + age"


def sample() -> pd.DataFrame:
    """Draw a synthetic survey whose rows are in random order."""
    rng = np.random.default_rng(4)
    country, gdp = rng.integers(GROUPS, size=ROWS), rng.uniform(5, 45, GROUPS)
    slope, x = 1 - 0.02 * gdp + rng.normal(0, 0.1, GROUPS), rng.normal(size=ROWS)
    return pd.DataFrame(
        {
            "country": country,
            "gdp": gdp[country],
            "x": x,
            "sex": pd.Categorical.from_codes(rng.integers(2, size=ROWS), ["female", "male"]),
            "age": rng.integers(18, 90, ROWS),
            "w": rng.uniform(0.5, 2, ROWS),
            "y": slope[country] * x + rng.normal(0, 2, ROWS),
        }
    )


def ours(data: pd.DataFrame, weights: str | None) -> list[float]:
    fit = nw.twostep(FORMULA, data, "country", weights=weights).edv("x ~ gdp")
    return [*fit.params, *fit.bse]


def peer(data: pd.DataFrame, weights: str | None) -> list[float]:
    slopes = []
    for _, rows in data.groupby("country"):
        if weights:
            fit = smf.wls(FORMULA, rows, weights=rows[weights]).fit(cov_type="HC1")
        else:
            fit = smf.ols(FORMULA, rows).fit()
        slopes.append({"slope": fit.params["x"], "variance": fit.bse["x"] ** 2, "gdp": rows["gdp"].iloc[0]})
    table = pd.DataFrame(slopes)
    equal = smf.ols("slope ~ gdp", table).fit()
    sampling = table["variance"] @ (1 - equal.get_influence().hat_matrix_diag)
    sigma2 = max((equal.ssr - sampling) / equal.df_resid, 0)
    fit = smf.wls("slope ~ gdp", table, weights=1 / (sigma2 + table["variance"])).fit()
    return [*fit.params, *fit.bse]


def compare(data: pd.DataFrame, weights: str | None) -> Comparison:
    assert_allclose(ours(data, weights), peer(data, weights), rtol=1e-8)
    return Comparison(
        f"Both steps, {ROWS:,} rows in {GROUPS} groups" + (", with sampling weights" if weights else ""),
        "pandas groupby over statsmodels",
        cpu_time(lambda: ours(data, weights), warm=False),
        cpu_time(lambda: peer(data, weights), budget=3.0, warm=False),
        target=3,
        note="Estimates and standard errors agree to 1e-8.",
    )


def run() -> list[Comparison]:
    data = sample()
    return [compare(data, weights) for weights in (None, "w")]
