"""The rule behind every verdict."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.studies.cells import cell, contrast
from nestwise.studies.readings import chosen
from nestwise.studies.rule import bounded, number, signed


@pytest.mark.parametrize(
    ("printed", "ours", "mcse", "whole", "verdict"),
    [
        ("0.100", 0.104, 0.001, 0, "reproduced"),  # within 3 * 0.0014 + 0.0005
        ("0.100", 0.105, 0.001, 0, "differs"),
        ("0.100", 0.100, 0.003, 0, "inconclusive"),  # 0.11 would pass too
        ("0.100", 0.100, 0.003, 1, "reproduced"),  # of a share, five points matter
        ("<.001", 0.0, 0.0001, 1, "reproduced"),
        ("<.001", 0.003, 0.0001, 1, "differs"),
        ("0.1", math.nan, 0.1, 0, "not checkable"),
    ],
)
def test_a_printed_number(printed, ours, mcse, whole, verdict):
    assert number(printed, ours, mcse, mcse, whole=whole).verdict == verdict


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([0.6, 0.04], "reproduced"),
        ([0.6, 0.003], "inconclusive"),  # one part cannot carry another
        ([0.6, -0.02], "inconclusive"),
        ([0.6, -0.04], "differs"),
        ([0.6, math.nan], "not checkable"),
    ],
)
def test_a_direction_must_clear_three_errors_in_every_part(values, verdict):
    assert signed(pd.DataFrame({"value": values, "mcse": 0.01}), 1, "a bias").verdict == verdict


def test_a_verdict_that_surprises_is_put_in_words():
    assert number("-0.023", -0.0232, 0.0007, 0.0007).reason == (
        "Our value matches the paper's, but the test is weak: it could miss a gap of 0.0035, and one of "
        "0.0023 would matter."
    )
    assert number("2.9", 3.03, 0, 0.07).reason.startswith("The gap of 0.13 is no more than chance")
    assert "above 0.0%. Ours comes too near" in signed(cell(0.01, 0.01), 1, "a bias").reason


def test_a_cell_or_a_slice_refutes_a_claim_whose_average_passes():
    cells = pd.DataFrame({"n": np.repeat(range(10), 16), "value": 0.0, "mcse": 0.02})
    assert bounded(cells, -0.1, 0.1, "a bias", by=[]).verdict == "reproduced"
    cells.loc[:15, "value"] = 0.14  # two errors too high in each, and eight in their average
    assert bounded(cells, -0.1, 0.1, "a bias", by=[], slices=["n"]).verdict == "differs"
    cells.loc[0, "value"] = 0.2
    found = bounded(cells, -0.1, 0.1, "a bias", by=[])
    assert (found.verdict, list(found.against.index)) == ("differs", [0]) and "at worst 20.0%" in found.ours


def test_many_cells_on_the_bound_seldom_differ_by_chance():
    rng = np.random.default_rng(0)
    runs = (pd.DataFrame({"value": rng.normal(size=500), "mcse": 1.0}) for _ in range(40))
    assert {signed(cells, 1, "a bias").verdict for cells in runs} == {
        "inconclusive"
    }  # unadjusted, half would


def test_contrasts_combine_monte_carlo_errors():
    first, second = cell(3, 0.09), cell(2, 0.08)
    assert_allclose(contrast(first, second, []), [[1, np.hypot(0.09, 0.08)]])
    assert_allclose(contrast(first, second, [], ratio=True), [[0.5, 1.5 * 0.05]])


def test_an_unknown_reading_is_refused():
    with pytest.raises(nw.DataError, match="boundary dropped"):
        chosen("sparse", ["boundary"])
