"""A model's options in a report, its advice as parameters, and the groups that it must not name."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.publish.notebooks import read_notebook
from nestwise.publish.parameters import declared, parse_values
from nestwise.reports.advice import as_command
from nestwise.reports.inputs import multilevel_inputs
from nestwise.resources import resource

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.NestwiseWarning")
ITEMS = {"climate": ["c1", "c2", "c3"]}


@pytest.fixture(scope="module")
def rows():
    """Synthetic: 20 schools of 4 rooms of 6 pupils."""
    rng, school = np.random.default_rng(2), np.arange(480) // 24
    x = rng.normal(size=480) + rng.normal(size=20)[school]
    m = x / 2 + rng.normal(size=480) + rng.normal(size=20)[school]
    y = x / 2 + m / 3 + rng.normal(size=20)[school] + rng.normal(size=480)
    data = pd.DataFrame({"school": school, "room": np.arange(480) // 6, "time": np.arange(480) % 6})
    data = data.assign(x=x, m=m, y=y, w=rng.uniform(1, 2, 20)[school], stratum=school // 4, cases=1)
    data = data.assign(**{name: x + rng.normal(size=480) for name in ITEMS["climate"]})
    data["mood"] = np.array(["poor", "fair", "good"])[np.digitize(y + rng.logistic(size=480), [-1, 1])]
    return data.assign(passed=np.where(y + 2 * rng.logistic(size=480) > 0, "yes", "no"))


@pytest.fixture
def command(report, rows, tmp_path):
    """Run a report on a file, with parameters as a shell gives them. Returns its text and its fit."""

    def run(name, line, data=rows):
        data.to_csv(tmp_path / "d.csv", index=False)
        words = shlex.split(line)
        known = declared(read_notebook(resource(f"notebooks/{name}.ipynb")))
        values = parse_values(known, zip(words[1::3], words[2::3], strict=True))
        html, names = report(name, False, **{"data": str(tmp_path / "d.csv"), "reps": 2} | values)
        return BeautifulSoup(html, "html.parser").text, names["fit"]

    return run


@pytest.mark.parametrize(
    ("name", "line", "direct", "words"),
    [
        (
            "my-multilevel",
            "-p formula 'y ~ x' -p correlation 'ar1(time | room)' -p variance '~ passed' -p reml false",
            lambda d: nw.lmm("y ~ x", d, reml=False, correlation="ar1(time | room)", variance="~ passed"),
            "the residuals have a first-order autoregressive correlation over time. The logarithm of the "
            "residual variance depends on passed.",
        ),
        (
            "my-multilevel",
            """-p formula 'y ~ x' -p groups school -p weights w -p survey '{"strata": "stratum"}'""",
            lambda d: nw.lmm("y ~ x + (1 | school)", d, weights="w", survey=nw.Survey(strata="stratum")),
            "The survey's design has 20 primary units in 5 strata, and 15 degrees of freedom.",
        ),
        (
            "my-contextual",
            """-p formula 'm ~ climate; y ~ m + climate' -p groups school -p items '{"climate": "c*"}'""",
            lambda d: nw.contextual(
                ["m ~ climate", "y ~ m + climate"], d, "school", covariate="latent", items=ITEMS
            ),
            "The indirect effect climate → m → y is",
        ),
        (
            "my-contextual",
            "-p formula 'y ~ x' -p groups school,room -p covariate stabilised "
            "-p units 'pupils in classes in schools'",
            lambda d: nw.contextual("y ~ x", d, ["school", "room"], covariate="stabilised"),
            "480 pupils in 80 classes in 20 schools",
        ),
        (
            "my-twostep",
            "-p formula 'y ~ x' -p groups school -p first_cov_type robust -p subset 'stratum > 0'",
            lambda d: nw.twostep("y ~ x", d, "school", cov_type="robust").edv("x ~ 1", subset="stratum > 0"),
            "384 rows in 16 groups",
        ),
    ],
)
def test_a_report_takes_its_model_s_options(command, rows, name, line, direct, words):
    text, fit = command(name, line)
    assert_allclose(fit.tidy(), direct(rows).tidy(), rtol=1e-4, atol=1e-7)  # the file rounds the last digit
    assert words in text
    assert ("We measured climate by c1, c2 and c3," in text) == ("items" in line)
    assert ("further specified by its first_cov_type (robust)" in text) == ("first_cov_type" in line)


def advice(text, name):
    return re.search(rf"-p {name} ('[^']*'|\w+)", text)[0]


def test_the_advice_of_a_report_works_as_it_stands(command, rows):
    line = "-p formula 'passed ~ x' -p groups school -p model logit"
    text, fit = command("my-twostep", line)
    _, marginal = command("my-twostep", f"{line} {advice(text, 'effects')}")
    direct = nw.twostep("passed ~ x", rows, "school", "logit", effects="marginal").edv("x ~ 1")
    assert_allclose(marginal.params, direct.params)
    turned_text, turned = command("my-twostep", f"{line} {advice(text, 'order')}")
    assert_allclose(turned.params, -fit.params, rtol=1e-6)
    assert "“passed” being “yes”" in text and "“passed” being “no”" in turned_text

    line, coded = "-p formula 'y ~ x' -p groups school", rows.assign(x=rows["x"].mask(rows.index < 9, -99))
    with pytest.raises(nw.DataError) as stop:
        command("my-multilevel", line, coded)
    assert command("my-multilevel", f"{line} {advice(str(stop.value), 'read')}", coded)[1].nobs == 471


def test_the_other_event_of_zeros_and_ones(command, rows):
    line, coded = (
        "-p formula 'passed ~ x' -p groups school",
        rows.assign(passed=1.0 * (rows["passed"] == "yes")),
    )
    text, fit = command("my-multilevel", line, coded)
    turned_text, turned = command("my-multilevel", f"{line} {advice(text, 'order')}", coded)
    assert_allclose(turned.params, -fit.params, rtol=1e-4)
    assert "“passed” being “1”" in text and "“passed” being “0”" in turned_text


def test_words_get_their_order(command, rows):
    line = "-p formula 'mood ~ x' -p groups school -p family ordinal -p n_quad 1"
    with pytest.raises(nw.DataError, match="""-p order '{"mood": """):
        command("my-multilevel", line)
    with pytest.raises(nw.DataError, match="leaves out 'fair'"):
        command("my-multilevel", line + """ -p order '{"mood": ["poor", "good"]}'""")
    text, fit = command("my-multilevel", line + """ -p order '{"Mood": ["Poor", "fair", "good"]}'""")
    assert "poor < fair < good" in text and fit.params["x"] > 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-p effects marginal", "takes no 'effects'"),
        ("-p n_quad 5", "takes no 'n_quad'"),
        ("-p corelation x", "Did you mean 'correlation'"),
        ("-p variance '~ pased'", "Did you mean 'passed'"),
        ("""-p survey '{"stratta": "stratum"}'""", "Did you mean 'strata'"),
        ("-p survey stratum", "takes a JSON object"),
        ("""-p survey '{"strata": stratum}'""", "takes a JSON object"),
        ("""-p labels '{"tme": "Time"}'""", "Did you mean 'time'"),
        ("-p units 'pupils in classes in schools'", "one for each of 'school'"),
        ("-p focus m", "no term of the model"),
        ("-p hide_below -1", "number of rows"),
    ],
)
def test_a_wrong_option_is_refused(command, line, message):
    with pytest.raises(nw.DataError, match=message):
        command("my-multilevel", f"-p formula 'y ~ x' -p groups school {line}")


@pytest.mark.parametrize(
    ("python", "parameters"),
    [
        ("missing='fiml' needs covariate='latent'.", "-p missing fiml needs -p covariate latent."),
        ("Try n_quad=1. Or fay=0.5.", "Try -p n_quad 1. Or fay=0.5."),
        ("Leave it out of split=[...].", "Leave it out of -p split."),
        ("Give group_weights={'a': 1}", """Give -p group_weights '{"a": 1}'"""),
        (
            "It may vary: try y ~ a.b + (1 + x | g). So",
            "It may vary: try -p formula 'y ~ a.b + (1 + x | g)'. So",
        ),
        ("The label 'weights=3' is odd.", "The label 'weights=3' is odd."),
        ("Use nw.lmm or nw.glmm.", "Use the report my-multilevel."),
    ],
)
def test_advice_becomes_parameters_once(python, parameters):
    assert as_command(python) == parameters == as_command(parameters)


def test_units_follow_the_nesting_and_not_the_formula_s_order():
    inputs = multilevel_inputs(
        "star", "math ~ 1 + (1 | tch) + (1 | sch)", [], "", {}, units="kids in rooms in sites"
    )
    assert inputs.data.attrs["units"] == {"rows": "kids", "tch": "rooms", "sch": "sites"}


@pytest.mark.parametrize("name", ["my-multilevel", "my-contextual", "my-twostep"])
def test_a_small_group_is_neither_named_nor_exported(report, rows, tmp_path, monkeypatch, name):
    data = rows.assign(school="Ü" + rows["school"].astype(str))
    data.loc[:3, "school"], data.loc[:3, "y"] = "Outlier", 40 * data.loc[:3, "x"] + [30, 31, 29, 30]
    data.loc[4, ["school", "x"]] = "Vanished", np.nan
    data.to_csv(tmp_path / "d.csv", index=False)

    def everything(**parameters):
        drawn = []
        monkeypatch.setattr(nw.page, "figure", lambda drawing, *_, **__: drawn.append(drawing.figure))
        html, _ = report(name, data=str(tmp_path / "d.csv"), formula="y ~ x", groups=["school"], **parameters)
        texts = [
            text.get_text() for figure in drawn for text in figure.findobj(lambda a: hasattr(a, "get_text"))
        ]
        files = [path.read_bytes() for path in nw.page.results_folder().glob("*.csv")]
        assert all(
            file.isascii() or file.startswith(b"\xef\xbb\xbf") for file in files
        )  # Excel needs the mark
        return html + " ".join(texts) + b"".join(files).decode()

    assert not re.search("Outlier|Vanished", everything())
    named = everything(hide_below=0)
    assert "Vanished" in named and ("Outlier" in named or name == "my-contextual")


def test_an_indirect_effect_through_a_mediator_without_variance_is_called_undefined(report, tmp_path):
    rng, school = np.random.default_rng(0), np.arange(300) // 10
    x, noise = rng.normal(size=(2, 300)) + rng.normal(size=(2, 30))[:, school]
    m = pd.Series(x + rng.normal(size=300))
    m -= 0.9 * m.groupby(school).transform("mean")  # so that the schools differ less than by chance
    pd.DataFrame({"school": school, "x": x, "m": m, "y": m + noise}).to_csv(tmp_path / "m.csv", index=False)
    parameters = {"data": str(tmp_path / "m.csv"), "formula": "m ~ x; y ~ x + m", "groups": ["school"]}
    html, _ = report("my-contextual", figures=False, **parameters)
    assert "and undefined between" in html and "nan" not in html.split()
