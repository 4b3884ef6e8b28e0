"""The population of the simulation: countries whose slopes depend on a macro variable z.

    y = a + (0.5 + effect * z + u) * x + c * w + e

The intercept a, the slope's deviation u and the control's slope c vary between countries. A country is drawn
as four pseudo-rows: the triangular factor of the cross-products of [1, x, w, y], by Bartlett's decomposition.
That is exact, and takes the same time for any number of respondents.
"""

import numpy as np
import pandas as pd

from nestwise.errors import DataError, choose
from nestwise.simulation.populations.two_level import expand_rows, pseudo_rows
from nestwise.simulation.study import Condition

ONE, X, W, Y, Z = range(5)  # the columns of a sample; Z repeats the country's z
TAILS = ("normal", "heavy")  # of the study
SMALLEST, LARGEST = 300, 2000  # respondents in a country
ERROR_SD = 0.1  # of a country's estimated slope about the macro regression, from both sources together
CORRELATION = 0.3  # of x and w
SPREAD = 0.3  # x has the standard deviation exp(SPREAD * z), as incomes spread more in rich countries
ODD_SHARE, ODD_FACTOR = 0.1, 5.0  # heavy tails: this share of the countries deviates so many times as far
ODD = {"heavy": (ODD_SHARE, ODD_FACTOR), "stronger": (0.04, 15.0)}


def sizes(countries: int) -> np.ndarray:
    """Return the number of respondents in each country."""
    return np.rint(np.geomspace(SMALLEST, LARGEST, countries))


def check(condition: Condition) -> None:
    """Refuse a condition that cannot be drawn or fitted."""
    choose("tails", condition["tails"], ["normal", *ODD])
    if not 5 <= condition["countries"] <= 1000:
        raise DataError(f"The number of countries must be from 5 to 1,000, not {condition['countries']}.")
    if not 0 < condition["sampling_share"] <= 1:
        raise DataError(f"A sampling share must be above 0 and up to 1, not {condition['sampling_share']}.")
    if not abs(condition["slope_correlation"]) < 1:
        raise DataError(f"A correlation must lie between -1 and 1, not {condition['slope_correlation']}.")


def generate(condition: Condition, rng: np.random.Generator, size: int) -> np.ndarray:
    """Draw samples [size, countries, 4 pseudo-rows, 5 columns].

    ``sampling_share`` is the expected sampling variance of a slope over ``ERROR_SD ** 2``, and
    ``slope_correlation`` is that of u and c, before any heavy tails.
    """
    n, share = sizes(condition["countries"]), condition["sampling_share"]
    shape = (size, len(n))
    normal = pseudo_rows(np.broadcast_to(n, shape), 4, rng)  # of [1, and three standard normal variables]
    z, a, u, c = rng.standard_normal((4, *shape, 1))
    c = condition["slope_correlation"] * u + np.sqrt(1 - condition["slope_correlation"] ** 2) * c
    if condition["tails"] in ODD:
        odd, factor = ODD[condition["tails"]]
        u *= np.where(rng.random(u.shape) < odd, factor, 1) / np.sqrt(1 + odd * (factor**2 - 1))
    slope = 0.5 + condition["effect"] * z + ERROR_SD * np.sqrt(1 - share) * u
    per_residual_variance = np.mean(1 / (n - 4)) * np.exp(2 * SPREAD**2) / (1 - CORRELATION**2)
    residual_sd = ERROR_SD * np.sqrt(share / per_residual_variance)

    one, x = normal[..., ONE], np.exp(SPREAD * z) * normal[..., X]
    w = CORRELATION * normal[..., X] + np.sqrt(1 - CORRELATION**2) * normal[..., W]
    y = 0.3 * a * one + slope * x + (0.3 + 0.1 * c) * w + residual_sd * normal[..., Y]
    return np.stack([one, x, w, y, np.broadcast_to(z, y.shape)], axis=-1)


def to_frame(condition: Condition, samples: np.ndarray, index: int) -> pd.DataFrame:
    """Return respondents whose cross-products are those of one sample, so that every fit is the same."""
    rng, parts = np.random.default_rng(index), []
    for country, (n, factor) in enumerate(zip(sizes(condition["countries"]), samples[index], strict=True)):
        rows = expand_rows(factor, rng.standard_normal((int(n), 3)))
        columns = {"country": country, "z": factor[0, Z], "x": rows[:, X], "w": rows[:, W], "y": rows[:, Y]}
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)
