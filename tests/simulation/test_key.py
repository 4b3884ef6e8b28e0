"""A user changes something that a study reads, and runs it again: the old results must not come back."""

import importlib
import pickle
import subprocess
import sys
from dataclasses import replace
from functools import wraps

import numpy as np
import pytest

import nestwise as nw
from nestwise.simulation.key import study_key
from nestwise.simulation.processes import pack
from nestwise.studies.contextual.design import Design

POPULATION = """
import dataclasses, enum, threading
import numpy as np
EFFECT = 1
LOCK = threading.Lock()

class Kind(enum.Enum):
    A = 0

@dataclasses.dataclass
class Model:
    slope = 1
    kind: Kind = Kind.A
    def effect(self): return self.slope

def effect(depth=1): return effect(depth - 1) if depth else EFFECT
def locked():
    with LOCK: return EFFECT
def generate(c, rng, size): return np.full((size, 1), effect())
"""


def first(condition, samples):
    return nw.Estimates(["mu"], samples, samples, np.zeros(len(samples)))


def make(generate, **condition):
    return nw.Study("s", [{"n": 1} | condition], generate, {"first": first}, {"mu": 1}, batched=True)


def drawn(generate, **condition):
    return nw.simulate(make(generate, **condition), 2, store=True).replications()["estimate"][0]


def in_notebook(expression, before="", **names):
    names |= {"__name__": "__main__", "np": np}
    exec(f"{before}\ndef generate(c, rng, size): return np.full((size, 1), {expression})", names)
    return names["generate"]


@pytest.fixture
def population(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "population.py").write_text(POPULATION)
    yield importlib.import_module("population")
    del sys.modules["population"]


def test_a_users_study_is_not_stored_unless_asked(tmp_path):
    """The typo is in a row that the first replications never draw, so no spot check would see it."""

    def generate(condition, rng, size):
        return np.resize(np.loadtxt(tmp_path / f"pilot-{condition['site']}.csv"), (size, 1))

    for last in (40, 4):
        np.savetxt(tmp_path / "pilot-a.csv", [1, 2, 3, last])
        assert nw.simulate(make(generate, site="a"), 4).replications()["estimate"].max() == last
    assert not (tmp_path / "store").exists()


def test_a_built_in_study_is_stored_until_a_user_puts_a_function_in(tmp_path):
    study = Design([4], [2], [2]).study()

    @wraps(study.generate.func)
    def generate(*given):
        return study.generate(*given)

    nw.simulate(replace(study, generate=generate), 2)
    nw.simulate(replace(study, methods={"mine": lambda *given: study.methods["latent"](*given)}), 2)
    nw.simulate(study, 2, store=False)
    assert not (tmp_path / "store").exists()
    nw.simulate(replace(study, grid=study.grid[:3]), 2)
    assert len(list(tmp_path.glob("store/*/*.parquet"))) == 3


BOOK_KEYS = """
from nestwise.simulation.key import study_key
from nestwise.studies.contextual import design, moderation, sampling
from nestwise.studies.sparse import design as sparse, outcomes, population
from nestwise.studies.twostep import repeated, scales, study

studies = [
    design.Design().study(),
    design.Design(x_variance=2).study(),
    sampling.SamplingDesign().study(),
    moderation.ModerationDesign().study(["latent"]),
    sparse.sparse_study(),
    sparse.sparse_study(n_quad=3),
    sparse.sparse_study(population.Population(effect=0)),
    outcomes.study("Count", [10], [2], 1),
    study.twostep_study(),
    repeated.study([10], 3),
    scales.scale_study(),
    scales.weighting_study(),
]
assert all(each.built_in for each in studies)
keys = [study_key(each, seed) for each in studies for seed in (0, 1)]
"""


def test_the_books_studies_have_distinct_keys_that_another_process_finds():
    here = {}
    exec(BOOK_KEYS, here)
    there = subprocess.check_output([sys.executable, "-c", BOOK_KEYS + "print(*keys)"], text=True)
    assert there.split() == here["keys"] and len(set(here["keys"])) == 24


@pytest.mark.parametrize("expression", ["p.EFFECT", "p.effect()", "p.locked()", "p.Model().effect()"])
def test_a_value_set_in_the_users_module(expression, population):
    for value in (1, 2):
        population.EFFECT = population.Model.slope = value
        assert drawn(in_notebook(expression, p=population)) == value


def test_a_module_that_is_reloaded_only_after_a_run(population, tmp_path):
    (tmp_path / "population.py").write_text(POPULATION.replace("effect())", "effect() + 1)"))
    assert drawn(population.generate) == 1
    assert drawn(importlib.reload(population).generate) == 2


def test_a_module_that_is_imported_inside_a_function(population):
    helper = "def effect():\n    from population import EFFECT\n    return EFFECT"
    for value in (1, 2):
        population.EFFECT = value
        assert drawn(in_notebook("effect()", helper)) == value


@pytest.mark.parametrize("decorator", ["functools.cache", "numba.njit"])
def test_a_decorated_helper(decorator, monkeypatch):
    for value in (1, 2):
        helper = f"import functools, numba\n@{decorator}\ndef effect(): return {value}"
        generate = in_notebook("effect()", helper)
        monkeypatch.setattr(sys.modules["__main__"], "effect", generate.__globals__["effect"], raising=False)
        assert drawn(generate) == value


@pytest.mark.parametrize("name", ["'pilot.txt'", "path", "c['file']"])
def test_a_file_that_the_study_names(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generate = in_notebook(f"np.loadtxt({name})", path=tmp_path / "pilot.txt")
    for value in (1, 22):
        (tmp_path / "pilot.txt").write_text(str(value))
        assert drawn(generate, file="pilot.txt" if "file" in name else "") == value


def test_a_file_whose_name_is_put_together(tmp_path):
    generate = in_notebook("np.loadtxt(DIR / 'pilot.txt')", DIR=tmp_path)
    for value in (1, 2):
        (tmp_path / "pilot.txt").write_text(str(value))
        assert drawn(generate) == value


def test_a_change_that_one_condition_shows_renews_all_blocks(tmp_path):
    def generate(condition, rng, size):
        values = np.full((size, 1), np.loadtxt(tmp_path / "pilot.txt"))
        values[:3] = condition["start"] or np.nan  # the first replications show nothing, or have failed
        return values

    study = nw.Study("s", nw.grid(start=[0, 9]), generate, {"first": first}, {"mu": 1}, True, block_size=6)
    for value in (1, 2):
        (tmp_path / "pilot.txt").write_text(str(value))
        assert set(nw.simulate(study, 24, store=True).replications()["estimate"].dropna()) == {9, value}


def test_an_unchanged_study_keeps_its_key(population):
    study = make(in_notebook("p.effect() + p.Model().effect()", p=population))
    key = study_key(study, 0)
    nw.simulate(study, 2, store=True)
    assert study_key(study, 0) == key


def test_a_changed_global_travels_to_a_cluster(population):
    population.EFFECT = 2
    sent = pack(make(population.generate), ("population",))
    population.EFFECT = 1  # as a worker would import it
    assert pickle.loads(sent).generate({}, None, 1) == 2
