"""The check for labels that start afresh. Its rates are measured by ``python -m benchmarks.guards``."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import nestwise as nw
from nestwise.design.crossing import refuse_reused_labels
from nestwise.design.formula import parse
from nestwise.design.random_terms import mixed_design

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")


def test_correct_models_of_a_rare_outcome_are_seldom_stopped():
    rng, cell = np.random.default_rng(1), np.repeat(np.arange(240), 3)
    data = pd.DataFrame({"a": cell // 8, "b": cell % 8, "y": rng.normal(size=720)})
    design, random = mixed_design(parse("y ~ (1 | a) + (1 | b)"), data)
    stops = 0
    for _ in range(1000):
        effects = rng.normal(0, 0.7, (30, 1)) + rng.normal(0, 0.2, 8)
        y = 1.0 * (rng.random(720) < expit(effects.ravel()[cell] - 4))
        try:
            refuse_reused_labels(design, random, y[design.rows])
        except nw.DataError:
            stops += 1
    assert stops <= 10


def test_few_workers_on_few_machines_pass():
    """Synthetic scores with the mean squares of nlme's Machines: 877.6, 248.4, 42.65 and 0.925."""
    noise = np.random.default_rng(0).normal(size=(6, 3, 3))
    means = noise.mean(axis=2, keepdims=True)
    workers, machines = (means.mean(axis=axis, keepdims=True) - means.mean() for axis in (1, 0))
    parts = [machines, workers, means - workers - machines - means.mean(), noise - means]
    score = np.zeros_like(noise)
    for part, squares in zip(parts, [1755.263, 1241.895, 426.53, 33.287], strict=True):
        score += part * np.sqrt(squares / (np.broadcast_to(part, noise.shape) ** 2).sum())
    worker, machine, _ = np.indices(noise.shape).reshape(3, -1)
    data = pd.DataFrame({"worker": worker, "machine": np.take(list("ABC"), machine), "score": score.ravel()})
    fit = nw.lmm("score ~ (1 | worker) + (1 | machine)", data)
    assert fit.n_groups.to_dict() == {"machine": 3, "worker": 6}


def test_real_gives_the_model_as_written(case):
    data, formula = case("pupil_numbers").copy(), "y ~ t + arm + (1 | school) + (1 | pupil)"
    with pytest.raises(nw.DataError, match=r"school/pupil.*exactly as written.*real=\['pupil'\]"):
        nw.lmm(formula, data)
    data.attrs["real"] = ["school"]  # that says nothing of the pupils' numbers
    with pytest.raises(nw.DataError, match=r"real=\['school', 'pupil'\]"):
        nw.lmm(formula, data)
    data.attrs["real"] = ["pupil"]
    assert nw.lmm(formula, data).n_groups.to_dict() == data[["school", "pupil"]].nunique().to_dict()
