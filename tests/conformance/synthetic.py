"""One small synthetic table that can carry every kind of fit."""

import numpy as np
import pandas as pd
from scipy import special


def pupils():
    """Pupils in rooms in schools in regions, crossed with raters. Slopes vary, and the sizes are unequal."""
    rng = np.random.default_rng(1)
    room = np.repeat(np.arange(60), rng.integers(4, 8, 60))
    school, n = room // 3, len(room)
    rater = rng.integers(0, 8, n)

    def effect(groups, sd):
        return rng.normal(0, sd, groups.max() + 1)[groups]

    x = effect(school, 0.7) + effect(room, 0.6) + rng.normal(size=n)
    z, v, f = effect(school, 1.0), rng.normal(size=n), rng.choice(["a", "b", "c"], n)
    slope = 0.5 + 0.2 * z + effect(school, 0.35) + effect(room, 0.3)
    groups = effect(school // 2, 0.6) + effect(school, 0.6) + effect(room, 0.6) + effect(rater, 0.5)
    linear = slope * x + 0.3 * z + 0.4 * (f == "b") + 0.15 * v**2 + groups
    exposure, trials = rng.uniform(1, 3, n), rng.integers(1, 5, n)
    columns = {
        "id": np.arange(n),
        "region": [f"r{k:02}" for k in school // 2],
        "school": [f"s{k:02}" for k in school],
        "room": [f"c{k:02}" for k in room],
        "rater": [f"t{k}" for k in rater],
        "visit": np.arange(n) - np.searchsorted(room, room),  # as if a room were a person
        "stratum": school // 5,
        "x": x,
        "z": z,
        "v": v,
        "f": f,
        "y": linear + rng.normal(size=n),
        "event": 1 * (linear + rng.logistic(size=n) > 0.3),
        "rating": np.searchsorted([-0.8, 1.2], linear + rng.logistic(size=n)),
        "count": rng.negative_binomial(3, 1 / (1 + exposure * np.exp(linear / 2) / 3)),
        "exposure": exposure,
        "hits": rng.binomial(trials, special.expit(linear)),
        "trials": trials,
        # Whole numbers that depend on the predictors, so that an average which ignores them is far off.
        "weight": rng.integers(1, 3, n) + 2 * (x > 0.5),
        "school_weight": rng.integers(1, 4, 20)[school],
        "se": rng.uniform(0.2, 0.7, n),
        "unseen": rng.random(n) < 0.12,  # where FIML goes without x
        "m": 0.5 * x + effect(school, 0.7) + effect(room, 0.6) + rng.normal(size=n),
    }
    errors = {f"e{k}": effect(school, 0.3) + effect(room, 0.3) + rng.normal(0, 0.6, n) for k in (1, 2, 3)}
    return pd.DataFrame(columns | errors)


def imputed(data, number):
    """Return another completed version, in which a quarter of x and of y differ. Its index is its own."""
    rng = np.random.default_rng(number)
    filled = data["id"].to_numpy() % 4 == 0
    changed = {name: data[name] + filled * rng.normal(0, 0.8, len(data)) for name in ("x", "y")}
    return data.assign(**changed).set_axis(data.index + number * len(data))
