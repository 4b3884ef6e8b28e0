"""Weights that nobody means stop the fit, and each choice in the message works. The data are synthetic."""

import json
import shlex
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.errors import UsageError
from nestwise.reports.inputs import multilevel_inputs
from nestwise.reports.rivals import multilevel_rivals

pytestmark = pytest.mark.filterwarnings("ignore:With .* clusters these intervals")
THREE = "y ~ x + (1 | country/school)"
MODELS = {
    "lmm": partial(nw.lmm, THREE, cov_type="robust"),
    "glmm": partial(nw.glmm, "passed ~ x + (1 | country/school)", cov_type="robust", n_quad=1),
    "contextual": partial(
        nw.contextual, "y ~ x", groups=["country", "school"], covariate="latent", cov_type="robust"
    ),
}


@pytest.fixture(scope="module")
def pisa():
    """Samples of one size from 40 countries whose populations differ six hundredfold, as PISA's do."""
    rng = np.random.default_rng(22)
    school = np.repeat(np.arange(240), 5)
    country = school // 6
    w_school = (np.geomspace(1, 600, 40).repeat(6) * rng.uniform(1, 3, 240))[school]
    x = rng.normal(size=40)[country] + rng.normal(size=240)[school] + rng.normal(size=1200)
    y = 0.5 * x + rng.normal(size=40)[country] + rng.normal(size=240)[school] + rng.normal(size=1200)
    inside = rng.uniform(1, 3, 1200)
    columns = {"country": country, "school": school, "x": x, "y": y, "passed": y > 0}
    return pd.DataFrame(columns | {"w_school": w_school, "inside": inside, "w": w_school * inside})


def code_in(error):
    """The indented lines of a message, which a user would paste."""
    return [line.strip() for line in str(error.value).splitlines() if line.startswith("    ")]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "options", [{"weights": "w"}, {"weights": "w", "group_weights": {"school": "w_school"}}], ids=str
)
def test_a_derived_top_weight_that_halves_the_clusters_stops_and_each_choice_works(pisa, model, options):
    with pytest.raises(
        nw.DataError, match=r"gives '3\d' 1\d% .* '\d' 0.0\d+%.* 12 effective groups of 40"
    ) as stop:
        MODELS[model](data=pisa, **options)
    equal, own_column, *by_means = code_in(stop)

    def follow(*lines):
        names = {"data": pisa.assign(w_country=np.where(pisa["country"] < 20, 1, 3))}
        exec("\n".join(lines), names)
        return MODELS[model](data=names["data"], **options | {"group_weights": names["group_weights"]})

    assert follow(equal).effective_sizes["country"] == pytest.approx(40)
    assert follow(own_column).effective_sizes["country"] == pytest.approx(32)
    means = pisa.groupby("country")["w"].mean()
    assert follow(*by_means).effective_sizes["country"] == pytest.approx(means.sum() ** 2 / (means**2).sum())


def test_the_choice_for_a_report_works(pisa, tmp_path):
    pisa.to_csv(path := tmp_path / "pisa.csv", index=False)

    def fit(**survey):
        inputs = multilevel_inputs(str(path), THREE, [], "w", {}, **survey)
        return multilevel_rivals(inputs, "", "w", "robust").fit

    with pytest.raises(nw.DataError, match="-p group_weights") as stop:
        fit()
    typed = shlex.split(str(stop.value).splitlines()[2])[-1]
    assert fit(group_weights=json.loads(typed)).effective_sizes["country"] == pytest.approx(40)


def test_it_stops_when_only_a_lower_level_has_a_weight(pisa):
    with pytest.raises(nw.DataError, match="rows' mean of 'w_school'"):
        nw.lmm(THREE, pisa, group_weights={"school": "w_school"})


@pytest.mark.parametrize(("heavy", "stops"), [(5.9, False), (6.1, True)])
def test_the_line_is_a_design_effect_of_two(pisa, heavy, stops):
    """With a tenth of the groups at 6 and the others at 1, the mean square is twice the squared mean."""
    data = pisa.assign(w=np.where(pisa["country"] < 4, heavy, 1.0))
    if stops:
        with pytest.raises(nw.DataError, match="Say which weights you mean"):
            MODELS["lmm"](data=data, weights="w")
    else:
        assert 20 < MODELS["lmm"](data=data, weights="w").effective_sizes["country"] < 21


def test_two_levels_and_other_choices_do_not_stop(pisa):
    assert (
        nw.lmm("y ~ x + (1 | school)", pisa, cov_type="robust", weights="w").effective_sizes["school"] < 120
    )
    assert MODELS["lmm"](data=pisa, weights="w", group_weights=False).effective_sizes["country"] == 40


@pytest.mark.parametrize("model", MODELS)
def test_a_number_is_a_constant_column_and_removes_the_size_of_each_population(pisa, model):
    fit = MODELS[model](data=pisa, weights="w", group_weights={"country": 1})
    senate = pisa["w"] / pisa.groupby("country")["w"].transform("mean")
    for same in (
        MODELS[model](data=pisa.assign(same=7.0), weights="w", group_weights={"country": "same"}),
        MODELS[model](data=pisa, weights="w", group_weights={"country": 2.5}),
        MODELS[model](data=pisa.assign(w=senate), weights="w"),
    ):
        assert_allclose(same.tidy(), fit.tidy(), rtol=1e-6, atol=1e-9)
    assert "for 'country', the same in every group;" in " ".join(fit.notes)


def test_a_number_for_a_lower_level_leaves_the_top_weight_to_the_column(pisa):
    data = pisa.assign(w_country=1 + pisa["country"] % 3)
    fit = MODELS["lmm"](data=data, group_weights={"country": "w_country", "school": 1})
    assert_allclose(fit.tidy(), MODELS["lmm"](data=data, group_weights={"country": "w_country"}).tidy())


@pytest.mark.parametrize("number", [0, -1.0, np.inf, np.nan, True])
def test_the_number_must_be_positive(pisa, number):
    with pytest.raises(UsageError, match="positive number, such as 1"):
        nw.lmm(THREE, pisa, weights="w", group_weights={"country": number})


@pytest.mark.parametrize("scaling", ["raw", "to the school's size"])
def test_weights_inside_groups_stop_an_unscaled_fit_and_both_remedies_work(pisa, scaling):
    data = pisa.query("country >= 36").copy()
    if scaling != "raw":  # and then no school's weight is large enough to show the slip by itself
        data["inside"] /= data.groupby("school")["inside"].transform("mean")
        data["w_school"] /= data["w_school"].mean()
        assert data["w_school"].max() < 2
    options = {"cov_type": "robust", "weights": "inside", "group_weights": {"school": "w_school"}}
    fit = partial(nw.lmm, "y ~ x + (1 | school)", **options)
    with pytest.raises(
        nw.DataError, match="'inside' must be an overall weight.*Leave scale_weights out"
    ) as stop:
        fit(data, scale_weights=False)
    scaled = fit(data)
    exec("\n".join(code_in(stop)), {"data": data})
    assert_allclose(fit(data).tidy(), scaled.tidy(), rtol=1e-6)
    assert fit(data, scale_weights=False).varcomp["estimate"].iloc[0] > 0.5  # it is 2 in the population


def test_the_remedy_covers_every_level_below(pisa):
    data = pisa.assign(w_country=10.0 + pisa["country"], w_school=1.0 + pisa["school"] % 3)
    options = {"weights": "inside", "group_weights": {"country": "w_country", "school": "w_school"}}
    with pytest.raises(nw.DataError, match="inside the groups of 'country'") as stop:
        MODELS["lmm"](data=data, scale_weights=False, **options)
    exec("\n".join(code_in(stop)), {"data": data})
    found = MODELS["lmm"](data=data, scale_weights=False, **options).design
    assert_allclose(found.level_weights.rows, pisa["inside"].to_numpy()[found.rows])


def test_weights_that_were_scaled_to_the_effective_size_pass(pisa):
    data = pisa.assign(inside=pisa["inside"] ** 4)
    by_school = data.groupby("school")["inside"]
    data["w"] = data["w_school"] * data["inside"] * by_school.transform(lambda w: w.sum() / (w @ w))
    options = {"weights": "w", "group_weights": {"school": "w_school"}, "scale_weights": False}
    assert not nw.lmm("y ~ x + (1 | school)", data, cov_type="robust", **options).singular
