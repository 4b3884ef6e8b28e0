"""Each report on 10,000 rows, through the command, with the options that cost most."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg

from benchmarks.timing import NESTWISE, Comparison, command_times, within

TWO, THREE = {"groups": "school"}, {"groups": "school,room"}
SIX = "x1 + x2 + x3 + x4 + x5 + x6"
FAY = {"replicates": "r_*", "method": "brr", "fay": 0.5}
SURVEY = {"formula": "y ~ x1 + z", "weights": "w", "survey": json.dumps(FAY)}
PLAUSIBLE = [f"pv{k}" for k in range(1, 11)]
CASES = {
    "my-multilevel": {
        "logistic, three levels": THREE | {"formula": "passed ~ x1 + z"},
        "logistic, REML": THREE | {"formula": "passed ~ x1 + z", "reml": "true"},
        "logistic, REML and the jackknife": THREE
        | {"formula": "passed ~ x1 + z", "reml": "true", "cov_type": "jackknife"},
        "AR(1)": {"formula": "y ~ x1 + z", "correlation": "ar1(wave | room)"},
        "64 replicate weights": TWO | SURVEY,
        "64 replicate weights and ten plausible values": TWO | SURVEY | {"outcomes": ",".join(PLAUSIBLE)},
    },
    "my-contextual": {
        "FIML, six terms, three levels": THREE | {"formula": f"y ~ {SIX}", "missing": "fiml"},
        "ordinal, three levels": THREE | {"formula": "rating ~ x1 + x2 + z", "family": "ordinal"},
        "items and mediation": TWO | {"formula": "x2 ~ c; y ~ x2 + c", "items": '{"c": "item*"}'},
        "a random slope": {"formula": "y ~ x1 * z + (1 + x1 | school)"} | TWO,
    },
    "my-twostep": {
        "logistic": TWO | {"formula": "passed ~ x1", "model": "logit", "macro_formula": "x1 ~ z"},
    },
}


def sample() -> pd.DataFrame:
    """Draw 100 schools of five rooms of 20 pupils. Each x lacks 4% of its values."""
    rng, room = np.random.default_rng(1), np.arange(10_000) // 20
    school = room // 5

    def nested(between: float) -> np.ndarray:
        return between * (rng.normal(size=100)[school] + 0.6 * rng.normal(size=500)[room])

    x = {f"x{k}": rng.normal(size=10_000) + nested(0.6) for k in range(1, 7)}
    z, slope = rng.normal(size=(2, 100))[:, school]
    linear = (0.4 + 0.1 * z + 0.15 * slope) * x["x1"] + 0.2 * x["x2"] + 0.3 * z + nested(0.5)
    latent, weight = linear + rng.logistic(size=10_000), rng.uniform(0.5, 2, 100)[school]
    signs = linalg.hadamard(64)[:, 1 + school // 2] * np.where(school % 2, 1, -1)
    columns = {"school": school, "room": room, "wave": np.arange(10_000) % 20, "z": z, "w": weight}
    columns |= {"y": linear + rng.normal(size=10_000), "passed": 1 * (latent > 0)}
    columns |= {"rating": np.digitize(latent, [-1, 1])}
    columns |= {f"item{k}": x["x1"] + rng.normal(0, 0.7, 10_000) for k in range(1, 4)}
    columns |= {name: np.where(rng.random(10_000) < 0.04, np.nan, own) for name, own in x.items()}
    columns |= {name: columns["y"] + rng.normal(0, 0.5, 10_000) for name in PLAUSIBLE}
    return pd.DataFrame(columns | {f"r_{k}": weight * (1 + own / 2) for k, own in enumerate(signs)})


def run() -> list[Comparison]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        sample().to_csv(data := Path(folder, "pupils.csv"), index=False)
        command_times([*NESTWISE, "compile"])
        for report, cases in CASES.items():
            for name, parameters in cases.items():
                options = [word for pair in parameters.items() for word in ("-p", *pair)]
                command = [
                    *NESTWISE,
                    "run",
                    report,
                    "-p",
                    "data",
                    data,
                    *options,
                    "--out",
                    Path(folder, name),
                ]
                rows.append(
                    within(f"{report}, {name}, 10,000 rows, on the clock", command_times(command)[0], 60)
                )
    return rows
