"""A synthetic survey in the shape of the paper's example, whose own data are not available."""

import numpy as np
import pandas as pd

INTERACTION = -0.025  # change in the income slope for each thousand of GDP per head
SLOPE_SD = 0.2  # about as large as the sampling error, so the sampling variance proportion is near a half
OUTLIER_INCOME = 6.0

# Invented countries, from the poorest to the richest.
_COUNTRIES = (
    "Brevia Tarsk Olmara Zhelen Kovria Lusand Merrow Pavlen Dravik Sorna Ystra Galdor Nevara Ulvara "
    "Corvia Haldria Iskar Fenwe Jorland Arvel Quenna Rostel Wexa Eldria Valmor Teslen Ambrel Xandor"
)


def synthetic_survey(seed: int = 2024) -> pd.DataFrame:
    """Return about 25,000 invented respondents in 28 invented countries.

    In country j, mean satisfaction (1 to 10) is linear in income (thousands a month), with the slope
    ``1.15 + INTERACTION * gdp + u``. The u are normal draws, scaled to the standard deviation `SLOPE_SD`.
    Women and the old are oversampled, which ``weight`` undoes. One dissatisfied respondent of the poorest
    country has a mistyped income, `OUTLIER_INCOME`.

    Examples
    --------
    >>> survey = synthetic_survey()
    >>> survey["country"].nunique(), list(survey)[-3:]
    (28, ['income', 'satisfaction', 'weight'])
    """
    rng = np.random.default_rng(seed)
    names = np.array(_COUNTRIES.split())
    count = len(names)
    gdp = np.append(np.linspace(6, 32, count - 1), 42).round(1)
    urban = (52 + 0.9 * gdp + rng.normal(0, 8, count)).clip(30, 98).round(1)
    bloc = np.where(gdp + rng.normal(0, 3, count) > 18, "old member", "new member")
    deviations = rng.standard_normal(count)
    slope = 1.15 + INTERACTION * gdp + SLOPE_SD * deviations / deviations.std(ddof=1)
    level = 5.0 + 0.055 * gdp + rng.normal(0, 0.3, count)
    sex_gap, age_slope = rng.normal(0.05, 0.08, count), rng.normal(-0.003, 0.008, count)

    j = np.repeat(np.arange(count), rng.integers(700, 1090, count))
    female, age = rng.random(len(j)) < 0.57, np.rint(18 + 72 * rng.beta(1.7, 2.3, len(j)))
    mean_income = 0.1 + 0.042 * gdp[j]
    income = (3.2 * mean_income * rng.beta(2, 4.4, len(j))).round(3)
    mean = level[j] + slope[j] * (income - mean_income) + sex_gap[j] * female + age_slope[j] * (age - 48)
    # Beta-binomial answers have exactly this mean. Rounding a normal score would flatten the slopes.
    chance = ((mean - 1) / 9).clip(0.01, 0.99)
    satisfaction = 1 + rng.binomial(9, rng.beta(6 * chance, 6 * (1 - chance)))
    weight = np.where(female, 0.88, 1.16) * np.exp(rng.normal(0, 0.25, len(j)) - 0.005 * (age - 48))
    weight /= (np.bincount(j, weight) / np.bincount(j))[j]

    mistyped = rng.choice(np.flatnonzero((j == 0) & (satisfaction <= 3) & (np.abs(weight - 1) < 0.3)))
    income[mistyped] = OUTLIER_INCOME
    return pd.DataFrame(
        {
            "id": np.arange(len(j)) + 10_001,
            "country": names[j],
            "bloc": bloc[j],
            "gdp": gdp[j],
            "urban": urban[j],
            "sex": pd.Categorical.from_codes(female.astype(int), ["male", "female"]),
            "age": age.astype(int),
            "income": income,
            "satisfaction": satisfaction,
            "weight": weight.round(4),
        }
    )
