"""The variance of small groups that are crossed with larger ones: ``python -m benchmarks.small_groups``.

It prints the medians that the reference quotes, each with its Monte Carlo error.
"""

from functools import partial

import numpy as np
import pandas as pd

import nestwise as nw

NEIGHBOURHOODS, SCHOOLS, SAMPLES = 500, 30, 200
TRUTH = {"var(Intercept | neighbourhood)": 1.5**2, "var(Intercept | school)": 0.7**2, "x": 0.5}


def sample(condition: dict, rng: np.random.Generator) -> pd.DataFrame:
    neighbourhood = np.repeat(np.arange(NEIGHBOURHOODS), condition["rows"])
    school, x = rng.integers(SCHOOLS, size=len(neighbourhood)), rng.normal(size=len(neighbourhood))
    odds = 0.5 * x + rng.normal(0, 1.5, NEIGHBOURHOODS)[neighbourhood] + rng.normal(0, 0.7, SCHOOLS)[school]
    y = odds + rng.logistic(size=len(x)) > 0
    return pd.DataFrame({"neighbourhood": neighbourhood, "school": school, "x": x, "y": y})


if __name__ == "__main__":
    default = partial(nw.glmm, "y ~ x + (1 | neighbourhood) + (1 | school)")
    methods = {"default": default, "Laplace": partial(default, n_quad=1)}
    study = nw.Study("small groups", nw.grid(rows=[2, 3]), sample, methods, TRUTH)
    found = nw.simulate(study, SAMPLES, seed=24).summary().query("measure in ('median', 'coverage')")
    print(found.assign(truth=found["term"].map(TRUTH)).round(3).to_string(index=False))
