"""The page "Do our intervals hold?": every contest runs, and its rule can fail."""

from dataclasses import replace

import numpy as np
import pytest

from nestwise.studies.intervals import wording
from nestwise.studies.intervals.contest import Contest
from nestwise.studies.intervals.contests import FURTHER, MAIN
from nestwise.studies.intervals.coverage import coverage
from nestwise.studies.intervals.designs import HardDesign
from nestwise.studies.intervals.misfits import MISFITS, RIGHT_MODELS
from nestwise.studies.intervals.situation import Situation
from nestwise.studies.intervals.structures import STRUCTURES
from nestwise.studies.intervals.systems import SYSTEMS


@pytest.mark.parametrize(
    "entry", MISFITS + RIGHT_MODELS + MAIN + FURTHER + STRUCTURES + SYSTEMS, ids=lambda entry: entry.name
)
def test_each_entry_gives_both_methods_an_interval(entry):
    table = coverage(
        [replace(entry, designs=entry.designs[:1]) if isinstance(entry, Contest) else entry], 2, 0
    )
    assert set(table["method"]) == {"default", "usual"} and table["coverage"].notna().all()
    assert not table["holds"].any()  # so few samples cannot show that


def test_cr2_holds_where_statas_formula_does_not_and_the_page_would_say_so():
    linear = next(contest for contest in MAIN if contest.name == "pooled, linear")
    linear = replace(linear, designs=[HardDesign(24, 4, unequal=True)])
    table = coverage([linear], 1000, 0)
    assert table["verdict"].tolist() == ["holds", "fails"] and "holds in all 1 cells" in wording.answer(table)
    swapped = coverage(
        [replace(linear, default=lambda rows, cov_type="stata": linear.default(rows, cov_type=cov_type))],
        1000,
        0,
    )
    assert "It fails for `treated` in `pooled, linear`" in wording.answer(swapped)


def test_the_default_survives_a_slope_that_the_formula_leaves_out():
    assert coverage(MISFITS[:1], 1000, 0)["verdict"].tolist() == ["holds", "fails"]


def test_coverage_and_width_are_those_of_the_intervals():
    def intervals(z):
        return [[[z - 1.96, z + 1.96]], [[z - 1, z + 1]]]

    known = Situation("mean", "one draw", "one SD", {"mean": 0.0}, np.random.Generator.normal, intervals)
    table = coverage([known], 50, 0)
    assert table["width"].tolist() == pytest.approx([1.96, 1]) and table["n_used"].tolist() == [50, 50]
    assert (abs(table["coverage"] - [0.95, 0.683]) < 3 * table["mcse"]).all()
    assert table["coverage"].iloc[0] > table["coverage"].iloc[1]
