"""Random streams, failures, replay and the store."""

import importlib
import os
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import nestwise as nw
from nestwise.simulation import runner
from nestwise.studies.contextual.design import Design


def draw(condition, rng):
    return pd.DataFrame({"y": rng.normal(1, 1, condition["n"])})


def mean(sample):
    return SimpleNamespace(
        params=pd.Series({"mu": sample["y"].mean()}), bse=pd.Series({"mu": sample["y"].sem()})
    )


def batch_mean(condition, samples):
    average = samples.mean(axis=1, keepdims=True)
    return nw.Estimates(["mu"], average, np.ones_like(average), np.zeros(len(samples)))


PLAIN = nw.Study("plain", nw.grid(n=[4, 9]), draw, {"mean": mean}, {"mu": 1}, block_size=4)
BATCHED = replace(
    PLAIN,
    generate=lambda c, rng, size: rng.normal(1, 1, (size, c["n"])),
    methods={"mean": batch_mean},
    batched=True,
)
both_kinds = pytest.mark.parametrize("study", [PLAIN, BATCHED], ids=["plain", "batched"])


def fits(study, reps=10, seed=0, **options):
    return nw.simulate(study, reps, seed, **options).replications()


@pytest.fixture
def computed(monkeypatch):
    """The blocks that were computed and not taken from the store."""
    blocks, compute = [], runner.compute
    monkeypatch.setattr(runner, "compute", lambda *given: blocks.append(given[2]) or compute(*given))
    return blocks


def test_threads_give_the_same_bits():
    assert_frame_equal(fits(BATCHED, workers=3), fits(BATCHED, workers=1), check_exact=True)


@both_kinds
def test_a_users_study_runs_in_order_in_the_callers_thread(study, monkeypatch):
    monkeypatch.setenv("NESTWISE_WORKERS", "4")  # as under `nestwise run --workers 4`
    seen = []

    def generate(condition, *given):
        seen.append((condition["n"], os.getpid(), threading.get_ident()))
        return study.generate(condition, *given)

    fits(replace(study, generate=generate), 8)
    calls = 2 if study.batched else 8
    assert seen == [(n, os.getpid(), threading.get_ident()) for n in (4, 9) for _ in range(calls)]


def test_a_built_in_study_uses_every_core(monkeypatch):
    monkeypatch.setenv("NESTWISE_WORKERS", "3")
    together, compute = threading.Barrier(3, timeout=120), runner.compute

    def compute_with_two_others(*given):
        together.wait()
        return compute(*given)

    monkeypatch.setattr(runner, "compute", compute_with_two_others)
    assert len(fits(Design([4, 5, 6], [2], [2], ["SML"]).study(), 2)) == 3 * 2 * 3 * 2


@both_kinds
def test_results_do_not_depend_on_the_other_conditions(study):
    whole = fits(study)
    alone = fits(replace(study, grid=[{"n": 9}]))
    assert_frame_equal(alone, whole[whole["n"] == 9].reset_index(drop=True), check_exact=True)


@both_kinds
def test_more_replications_extend_fewer(study):
    assert_frame_equal(
        fits(study, 11).query("rep < 6").reset_index(drop=True), fits(study, 6), check_exact=True
    )


def test_no_two_seeds_conditions_or_blocks_share_a_stream():
    study = replace(BATCHED, grid=nw.grid(n=[4], label=["a", "b"]))
    assert pd.concat([fits(study, seed=0), fits(study, seed=1)])["estimate"].is_unique


@both_kinds
def test_a_replay_is_the_sample_that_was_fitted(study):
    result = nw.simulate(study, 10)
    assert np.mean(np.asarray(result.replay(6, n=9))) == pytest.approx(
        result.replications(n=9)["estimate"][6]
    )
    with pytest.raises(nw.DataError, match="2 conditions match"):
        result.replay(6)


def test_a_failed_fit_stays_as_a_row():
    def fussy(sample):
        if sample["y"].mean() > 1:
            raise nw.FitError
        return mean(sample)

    result = nw.simulate(replace(PLAIN, grid=[{"n": 4}], methods={"mean": mean, "fussy": fussy}), 20)
    estimates = result.replications().pivot(index="rep", columns="method", values="estimate")
    failed = estimates["mean"] > 1
    assert failed.any() and estimates["fussy"].equals(estimates["mean"].mask(failed).rename("fussy"))
    summary = result.summary().query("method == 'fussy'").set_index("measure")
    assert summary.loc["failure_rate", "value"] == failed.mean()
    assert summary.loc["coverage", "n_used"] == (~failed).sum()


@both_kinds
def test_a_misspelt_term_is_an_error(study):
    with pytest.raises(nw.DataError, match="No method estimates 'Mu'. Did you mean 'mu'"):
        fits(replace(study, truth={"Mu": 1}))


@pytest.mark.parametrize(
    "part",
    [
        {"grid": {"n": [4]}},
        {"grid": pd.DataFrame({"n": [4]})},
        {"methods": [mean]},
        {"truth": 1},
        {"truth": {}},
    ],
)
def test_a_part_of_the_wrong_kind_is_named(part):
    with pytest.raises(nw.DataError, match=f"^{next(iter(part))} must"):
        fits(replace(PLAIN, **part))


def test_the_truth_may_be_a_series():
    assert_frame_equal(fits(replace(PLAIN, truth=pd.Series({"mu": 1}))), fits(PLAIN))


def test_a_level_in_percent_is_refused():
    with pytest.raises(nw.DataError, match="alpha must"):
        nw.simulate(PLAIN, 2).summary(alpha=5)


def test_a_misspelt_column_is_an_error_and_not_a_failed_fit():
    with pytest.raises(nw.DataError, match="yy"):
        fits(replace(PLAIN, methods={"ols": lambda sample: nw.pooled("yy ~ 1", sample)}))


@pytest.mark.parametrize(
    "options", [{"reps": 1}, {"reps": 2.5}, {"seed": -1}, {"workers": 0}, {"reps": 10**9}]
)
def test_impossible_sizes_are_refused_at_once(options, computed):
    with pytest.raises(nw.DataError):
        nw.simulate(PLAIN, **options)
    assert not computed


def test_the_store_serves_what_it_has_and_computes_the_rest(computed):
    fits(BATCHED, 6, store=True)
    computed.clear()
    fits(BATCHED, 5, store=True)
    assert sorted(block.count for block in computed) == [1, 1, 2, 2]  # only the checks, on each block's start
    computed.clear()
    longer = fits(BATCHED, 10, store=True)
    done = sorted((block.number, block.count) for block in computed if block.condition["n"] == 4)
    assert done == [(0, 2), (1, 4), (2, 2)]  # block 0 is checked, and block 1 had been left half done
    assert_frame_equal(longer, fits(BATCHED, 10), check_exact=True)


def test_a_block_with_one_damaged_number_is_computed_again(tmp_path, computed):
    study = replace(BATCHED, grid=[{"n": 4}])
    first = fits(study, 4, store=True)
    (path,) = tmp_path.glob("store/*/*.parquet")
    column, content = pq.read_metadata(path).row_group(0).column(0), bytearray(path.read_bytes())
    content[column.data_page_offset + column.total_compressed_size - 2] ^= 1  # a bit of the last estimate
    path.write_bytes(content)
    assert_frame_equal(fits(study, 4, store=True), first)
    assert len(computed) == 2


def test_a_captured_value_is_part_of_the_key():
    for shift in (np.zeros(4), np.ones(4)):
        study = replace(BATCHED, generate=lambda c, rng, size, shift=shift: np.tile(shift, (size, 1)))
        assert set(fits(study, store=True)["estimate"]) == {shift[0]}


def test_an_edit_to_the_users_own_module_is_part_of_the_key(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for value in (1, 22):
        source = f"import numpy as np\ndef generate(c, rng, size): return np.full((size, 1), {value}.0)"
        (tmp_path / "own_population.py").write_text(source)
        os.utime(tmp_path / "own_population.py", (value, value))  # as if edited before Python started
        module = importlib.reload(importlib.import_module("own_population"))
        assert set(fits(replace(BATCHED, generate=module.generate), store=True)["estimate"]) == {value}


def test_a_study_that_cannot_be_keyed_says_what_to_do():
    study = replace(PLAIN, generate=lambda c, rng, lock=threading.Lock(): draw(c, rng))  # noqa: B008
    with pytest.raises(nw.DataError, match="leave out store"):
        fits(study, store=True)
    assert len(fits(study)) == 20
