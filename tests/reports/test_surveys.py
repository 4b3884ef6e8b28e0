"""Reports on synthetic surveys: rows and groups that are lost, weights, imputations and other families."""

import re

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.reports.design import Analysed
from nestwise.reports.effort import report_check
from nestwise.reports.inputs import contextual_inputs, multilevel_inputs, twostep_inputs
from nestwise.reports.readings import contextual_reading
from nestwise.reports.remarks import remarks
from nestwise.reports.rivals import contextual_rivals, edv_rivals, first_steps, multilevel_rivals
from nestwise.reports.sequence import model_sequence
from nestwise.reports.variables import describe
from nestwise.reports.wording import figures

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.NestwiseWarning")
PVS = ["pv1", "pv2", "pv3"]


@pytest.fixture(scope="module")
def whole():
    """30 schools of 16 pupils, whose slopes differ."""
    rng, school = np.random.default_rng(3), np.repeat(np.arange(30), 16)
    x, level = rng.normal(size=480) + rng.normal(size=30)[school], rng.normal(size=30)
    y = level[school] + rng.normal(1, 1, 30)[school] * x + rng.normal(size=480)
    own = np.exp(level / 2)[school]
    columns = {name: y + rng.normal(0, 0.5, 480) for name in PVS}
    columns |= {"w": own * rng.uniform(0.5, 2, 480), "w_school": own, "area": rng.integers(0, 12, 480)}
    columns |= {"count": rng.poisson(np.exp(y / 6)), "time": rng.uniform(1, 2, 480)}
    columns |= {"rating": np.digitize(y + rng.logistic(size=480), [-1, 1]), "z": rng.normal(size=30)[school]}
    return pd.DataFrame({"school": [f"s{j}" for j in school], "x": x, "y": y, **columns})


@pytest.fixture
def save(tmp_path):
    def write(frame):
        frame.to_csv(tmp_path / "data.csv", index=False)
        return str(tmp_path / "data.csv")

    return write


@pytest.fixture(scope="module")
def holed(whole):
    """Of its schools, s0 has no x, s1 no z, and s2 only one x. Five more rows lack x, and three a school."""
    data = whole.copy()
    data.loc[data["school"] == "s0", "x"] = np.nan
    data.loc[data["school"] == "s1", "z"] = np.nan
    data.loc[data["school"] == "s2", "x"] = 1.0
    data.loc[[100, 120, 140, 160, 180], "x"] = np.nan
    data.loc[[200, 220, 240], "school"] = np.nan
    return data


def saved(name):
    return pd.read_csv(nw.page.results_folder() / f"{name}.csv")


@pytest.mark.parametrize(
    ("name", "parameters", "flow", "lost"),
    [
        ("my-multilevel", {"formula": "y ~ x + z"}, [[440, 28]], ["s0", "s1"]),
        ("my-contextual", {"formula": "y ~ x + z"}, [[440, 28]], ["s0", "s1"]),
        (
            "my-twostep",
            {"formula": "y ~ x", "macro_formula": "x ~ z"},
            [[456, 29], [440, 28], [424, 27]],
            ["s0", "s1", "s2"],
        ),
    ],
)
def test_every_count_agrees_with_the_fit(report, holed, save, name, parameters, flow, lost):
    html, names = report(name, False, data=save(holed), groups=["school"], weights="w", **parameters)
    fit, text, (rows, groups) = names["fit"], BeautifulSoup(html, "html.parser").text, flow[-1]
    fitted = (fit.sizes.sum(), fit.nobs) if name == "my-twostep" else (fit.nobs, fit.n_groups["school"])
    assert fitted == (rows, groups)
    assert saved(f"{name}-flow").iloc[:, 1:].to_numpy().tolist() == [[480, 30], *flow]
    assert saved(f"{name}-design")["Groups"].to_list() == [groups]
    assert sorted(saved(f"{name}-lost")["Group"]) == lost
    assert re.findall(r"(\d+) rows in (\d+) groups", text) == [(str(rows), str(groups))] * 2
    assert f"{480 - rows} had to be left out" in text and f"{480 - rows} were left out" in text
    assert "_b_" not in text and "effective sample size" in text

    described = saved(f"{name}-variables").set_index("Variable")
    kept = holed[~holed["school"].isin([*lost, np.nan]) & holed["x"].notna()]
    assert described.loc[["y", "x", "z"], "N"].to_list() == [rows, rows, groups]
    assert described.loc["x", "Missing"] == 21
    assert_allclose(described.loc["x", ["Mean", "SD"]].astype(float), kept["x"].agg(["mean", "std"]))
    assert 0 <= described.loc["x", "Highest"] - kept["x"].max() < 0.1
    estimates = saved(f"{name}-estimates").groupby("method")["estimate"].last()
    assert estimates["unweighted"] != pytest.approx(fit.params.iloc[-1]) and "without, a gap" in text


def test_the_weighted_and_unweighted_fits_are_the_librarys(whole, save):
    weighting = {"group_weights": {"school": "w_school"}}
    inputs = multilevel_inputs(save(whole), "y ~ x", ["school"], "w", {}, **weighting)
    rivals, formula = multilevel_rivals(inputs, "", "w", ""), "y ~ x + (1 | school)"
    direct = nw.lmm(formula, whole, weights="w", **weighting)
    assert_allclose(rivals.fit.tidy(), direct.tidy(), rtol=1e-6)  # the file rounds the last digit
    assert_allclose(rivals.every["unweighted"].params, nw.lmm(formula, whole).params, rtol=1e-6)
    assert_allclose(Analysed(inputs, rivals).effective, direct.effective_sizes)
    steps = model_sequence(inputs, rivals.fit)
    assert steps.tests["p_value"].to_list() == pytest.approx([direct.pvalues["x"]])


@pytest.mark.parametrize(
    ("given", "direct"),
    [
        ({"strata": "stratum"}, {"psu": "school"}),
        ({"strata": "stratum", "psu": "district"}, {}),
        ({"replicates": [f"r{k}" for k in range(15)], "method": "jk1"}, {}),
    ],
)
def test_a_pooled_rival_has_the_survey_s_standard_errors(whole, save, given, direct):
    school = np.arange(480) // 16
    data = whole.assign(district=school // 2, stratum=school // 6, x=whole["x"].mask(school < 2))
    data = data.assign(**{f"r{k}": data["w"] * (data["district"] != k) * 15 / 14 for k in range(15)})
    inputs = multilevel_inputs(save(data), "y ~ x", ["school"], "w", {}, model_options={"survey": given})
    rivals = multilevel_rivals(inputs, "", "w", "")
    expected = nw.pooled("y ~ x", data, weights="w", survey=nw.Survey(**given, **direct))
    assert_allclose(rivals.fits["design-based"].tidy(), expected.tidy(), rtol=1e-5)
    assert rivals.fits["design-based"].nobs == rivals.fit.nobs == 448


def test_a_number_gives_every_group_the_same_weight(whole, save):
    same = {"group_weights": {"school": 1}}
    inputs = multilevel_inputs(save(whole), "y ~ x", ["school"], "w", {}, **same)
    direct = nw.lmm("y ~ x + (1 | school)", whole, weights="w", group_weights=False)
    assert_allclose(multilevel_rivals(inputs, "", "w", "").fit.tidy(), direct.tidy(), rtol=1e-6)
    inputs = twostep_inputs(save(whole), "y ~ x", ["school"], "", "x ~ 1", "", {}, {}, **same)
    steps = first_steps(inputs, "ols")
    by_design = edv_rivals(steps, inputs, "fgls1", "").every["group-weighted"]
    assert by_design.params.iloc[0] == pytest.approx(steps[0].params["x"].mean())


def test_step_two_takes_the_groups_weights(whole, save):
    inputs = twostep_inputs(
        save(whole), "y ~ x", ["school"], "", "x ~ 1", "", {}, {}, group_weights={"school": "w_school"}
    )
    (first,) = first_steps(inputs, "ols")
    rivals, weights = edv_rivals([first], inputs, "fgls1", ""), whole.groupby("school")["w_school"].first()
    average = np.average(first.params["x"], weights=weights[first.params.index])
    assert rivals.every["group-weighted"].params.iloc[0] == pytest.approx(average)
    kish = weights.sum() ** 2 / (weights**2).sum()
    assert Analysed(inputs, rivals, first).effective["school"] == pytest.approx(kish)


@pytest.mark.parametrize(
    ("name", "direct"),
    [
        ("my-multilevel", lambda d: nw.lmm("y ~ x + (1 | school)", d)),
        ("my-contextual", lambda d: nw.contextual("y ~ x", d, "school", covariate="latent")),
        ("my-twostep", lambda d: nw.twostep("y ~ x", d, "school").edv("x ~ 1")),
    ],
)
def test_plausible_values_are_combined(report, whole, save, name, direct):
    file = save(whole.drop(columns="y"))
    html, names = report(name, False, data=file, formula="y ~ x", groups=["school"], outcomes=PVS)
    combined = nw.combine(direct(whole.assign(y=whole[column])) for column in PVS)
    assert_allclose(names["fit"].tidy(), combined.tidy(), rtol=1e-5)  # the file's rounding, through a search
    assert "3 plausible values were pooled" in html


def test_stacked_imputations_are_combined_without_the_original(whole, save):
    copies = [whole.assign(y=np.nan), *(whole.assign(y=whole[column]) for column in PVS)]
    stacked = pd.concat([copy.assign(m=k) for k, copy in enumerate(copies)])
    inputs = multilevel_inputs(save(stacked), "y ~ x + (1 | school)", [], "", {}, imputation="m")
    combined = nw.combine(nw.lmm("y ~ x + (1 | school)", copy) for copy in copies[1:])
    assert_allclose(multilevel_rivals(inputs, "", "", "").fit.tidy(), combined.tidy(), rtol=1e-5)
    with pytest.raises(nw.DataError, match="complete copies"):
        multilevel_inputs(save(stacked[1:]), "y ~ x", ["school"], "", {}, imputation="m")


def test_fiml_keeps_the_incomplete_rows(report, holed, save):
    html, names = report(
        "my-contextual", False, data=save(holed), formula="y ~ x", groups=["school"], missing="fiml"
    )
    assert names["fit"].nobs == saved("my-contextual-flow")["Rows"].iloc[-1] == 477
    assert "only the 456 complete rows" in html and "21 incomplete rows" in html


@pytest.mark.parametrize(
    ("formula", "family", "words"),
    [
        ("count ~ x + offset(log(time)) + (1 | school)", "poisson", "times the rate of “count”"),
        ("rating ~ x + (1 | school)", "ordinal", "times the odds of a higher “rating”"),
        ("cbind(rating, 2 - rating) ~ x + (1 | school)", "", "times the odds of “rating”"),
        ("I(y + area / 2) ~ x + (1 | school) + (1 | area)", "", "The groupings are crossed"),
    ],
)
def test_other_families_and_crossed_groups(report, whole, save, formula, family, words):
    html, names = report("my-multilevel", False, data=save(whole), formula=formula, family=family, reps=2)
    assert words in BeautifulSoup(html, "html.parser").text
    assert saved("my-multilevel-design")["ICC"].notna().all()
    offsets = {
        fit.design.formula.offsets for fit in [*names["steps"].fits.values(), *names["rivals"].fits.values()]
    }
    assert len(offsets) == 1


def test_the_headline_holds_if_slopes_vary(whole, save):
    inputs = multilevel_inputs(save(whole), "y ~ x", ["school"], "", {})
    rivals = multilevel_rivals(inputs, "", "", "")
    steps, sloped = model_sequence(inputs, rivals.fit), nw.lmm("y ~ x + (1 + x | school)", whole)
    assert rivals.fit.bse["x"] > 0.9 * sloped.bse["x"] > 2 * rivals.fit.model_bse["x"]
    assert list(steps.fits) == ["Empty", "Predictors", "Slopes"]
    direct = nw.compare(nw.lmm(inputs.formula, whole), sloped)
    assert steps.tests.loc["Slopes", "statistic"] == pytest.approx(direct["statistic"].iloc[1], rel=1e-6)
    assert "no slope's standard error" not in " ".join(remarks(rivals))


def test_a_model_that_the_data_contradict_is_not_called_faultless(report, whole, save):
    given = {"formula": "y ~ x + (1 | school)", "cov_type": "model", "reps": 100}
    html, names = report("my-multilevel", False, data=save(whole), **given)
    assert names["trust"].table.loc[("x", "multilevel"), "verdict"].startswith("model fails")
    assert "The data contradict" in html and "No fault found" not in html
    assert "Try -p formula 'y ~ x + (1 + x | school)'" in BeautifulSoup(html, "html.parser").text


def test_a_finding_that_depends_on_the_model_says_so(whole, save):
    rivals = contextual_rivals(contextual_inputs(save(whole), "y ~ x", ["school"], {}), "latent", [], "")
    unclear = rivals.fits["manifest"]
    assert unclear.contextual_effects()["p_value"].iloc[0] > 0.05
    assert "depends on the model" not in " ".join(contextual_reading(rivals))
    means = whole.groupby("school")["x"].transform("mean")
    rivals.fits["latent"] = nw.contextual(
        "y ~ x", whole.assign(y=whole["y"] + 3 * means), "school", covariate="latent"
    )
    said = " ".join(contextual_reading(rivals))
    assert "but that depends on the model, since the manifest one gives" in said


def test_categories_are_described_by_their_shares(whole, save):
    inputs = multilevel_inputs(save(whole), "y ~ x + C(rating)", ["school"], "", {})
    table = describe(Analysed(inputs, multilevel_rivals(inputs, "", "", "model"))).set_index("Variable")
    assert_allclose(table.loc["rating", "Mean"], whole["rating"].value_counts(normalize=True).sort_index())
    icc = nw.lmm("x ~ 1 + (1 | school)", whole).icc["school"]
    assert table.loc["x", "Share, school"] == pytest.approx(icc, rel=1e-6)


def test_a_number_is_rounded_to_its_interval():
    row = pd.Series({"estimate": -1.04e-9, "lower": -0.5, "upper": 0.5})
    assert figures(row) == ["0.000", "−0.500", "0.500"]


def test_the_default_check_has_enough_samples_or_none(report, save):
    pupils = nw.datasets.load("hsb82")
    pupils["f"] = np.random.default_rng(0).integers(0, 100, len(pupils))
    small = nw.lmm("mAch ~ ses + (1 | school)", pupils[:1000])
    assert report_check(small, 0, 1, most=120).simulation.reps == 100
    html, names = report(
        "my-multilevel", False, data=save(pupils), formula="mAch ~ ses + C(f)", groups=["school"], reps=0
    )
    assert names["trust"].simulation.reps == 0 and names["trust"].tested
    assert "Add -p reps 200 to run it" in html and "biased" not in html and "samples simulated" not in html
