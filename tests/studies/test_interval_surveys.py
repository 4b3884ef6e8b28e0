import numpy as np
import pytest

from nestwise.studies.intervals import surveys, wording


def test_the_weights_restore_the_population_that_the_sampling_distorts():
    sample = surveys.informative_sample({"schools": 4000}, np.random.default_rng(0))
    y, w = sample["y"], sample["w"]
    assert y.mean() < -0.4
    assert np.average(y, weights=w) == pytest.approx(0, abs=0.03)  # three standard errors, here and below
    assert np.average(y**2, weights=w) == pytest.approx(1, abs=0.04)


def test_only_the_outcome_decides_what_is_missing():
    sample = surveys.missing_at_random({"schools": 4000}, np.random.default_rng(0))
    lacking = sample["x"].isna().groupby(sample["y"] > 0).mean()
    assert lacking.tolist() == pytest.approx([0, surveys.LACKING], abs=0.01)


def test_the_right_methods_are_far_less_biased():
    table = surveys.survey_coverage(20, seed=0)
    right = table["method"].isin(surveys.RIGHT)
    assert right.sum() == 3 and (table["bias"].abs() < 3 * table["bias_mcse"])[right].all()
    assert (table["bias"] < -3 * table["bias_mcse"])[~right].all()
    assert "of 3 cells" in wording.survey_answer(table)
    assert wording.survey_cells(table)["Samples"].tolist() == [20] * 7
