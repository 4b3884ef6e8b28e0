"""The report notebooks, run cell by cell in this process on synthetic files."""

import re
import warnings

import docx
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.design.build import build_design
from nestwise.design.formula import parse
from nestwise.publish.markdown import MATH
from nestwise.reports.design import order_notes
from nestwise.reports.inputs import contextual_inputs, multilevel_inputs, twostep_inputs
from nestwise.reports.readings import contextual_reading, multilevel_reading
from nestwise.reports.rivals import contextual_rivals, multilevel_rivals
from nestwise.reports.sequence import model_sequence

TEXT = (".csv", ".tex", ".md")
HOSTILE = ["<script>alert(1)</script>", "$a_b_c$", "{{ x }}", "=1+1"]


@pytest.fixture(scope="module")
def pupils():
    rng = np.random.default_rng(1)
    school = np.repeat(np.arange(24), 20)
    ses = rng.normal(size=24)[school] + rng.normal(size=480)
    score = 50 + rng.normal(2, 0.7, 24)[school] * ses + rng.normal(0, 2, 24)[school] + rng.normal(0, 3, 480)
    return pd.DataFrame(
        {
            "School": [f"{HOSTILE[j % 4]} {j}" for j in school],
            "Kind": np.array(HOSTILE)[school % 4],
            "Home SES": ses,
            "Score": score,
            "Passed": np.where(score > 50, "yes", "no"),
            "Name": [f"pupil-{i}" for i in range(480)],
        }
    )


@pytest.fixture
def file(pupils, tmp_path):
    pupils.to_csv(tmp_path / "pupils.csv", index=False)
    return str(tmp_path / "pupils.csv")


@pytest.mark.parametrize(
    ("name", "parameters", "direct"),
    [
        (
            "my-contextual",
            {"formula": "score ~ home_ses + kind"},
            lambda d: nw.contextual("score ~ home_ses + kind", d, "school", covariate="latent"),
        ),
        (
            "my-multilevel",
            {"formula": "passed ~ home_ses + kind"},
            lambda d: nw.glmm("passed ~ home_ses + kind + (1 | school)", d),
        ),
        (
            "my-twostep",
            {"formula": "score ~ home_ses", "macro_formula": "home_ses ~ kind"},
            lambda d: nw.twostep("score ~ home_ses", d, "school").edv("home_ses ~ kind"),
        ),
    ],
)
def test_a_report_has_the_fit_keeps_labels_as_text_and_shows_no_row(
    report, file, pupils, name, parameters, direct
):
    html, names = report(name, data=file, groups=["school"], **parameters)
    fit = names["fit"]
    results = nw.page.results_folder()
    saved = pd.read_csv(results / f"{name}-estimates.csv")
    with warnings.catch_warnings(action="ignore", category=nw.NestwiseWarning):
        assert_allclose(
            saved["estimate"][: len(fit.params)], direct(pupils).params, rtol=1e-9
        )  # only rounding
    assert saved["method"].nunique() > 1

    soup = BeautifulSoup(html, "html.parser")
    assert not soup.find("script")
    assert MATH not in html
    assert all(label in soup.text for label in HOSTILE)
    assert "[T." not in soup.text and "_b_" not in soup.text.replace(HOSTILE[1], "")
    assert (results / f"{name}-estimates.pdf").read_bytes().startswith(b"%PDF")
    assert (results / f"{name}-estimates.png").read_bytes().startswith(b"\x89PNG")
    paragraph, *works = (each.text for each in docx.Document(results / f"{name}-methods.docx").paragraphs)
    assert paragraph.startswith("We analysed 480 rows in 24 groups")
    assert works and len(works) == len(set(re.findall(r"\S+, (?:19|20)\d\d\)", paragraph)))
    exported = {path.name: path.read_text("utf-8") for path in results.iterdir() if path.suffix in TEXT}
    assert {f"{name}-{part}.{kind}" for part in ("design", "check") for kind in ("csv", "tex", "md")} <= set(
        exported
    )
    everything = html + "".join(exported.values())
    assert "pupil-" not in everything
    assert not any(f"{value:.12g}"[:9] in everything for value in pupils["Score"])
    assert not re.search(
        r"(^|,)=", "\n".join(text for path, text in exported.items() if path.endswith("csv")), re.M
    )


def test_the_reading_states_the_fit(file):
    rivals = contextual_rivals(
        contextual_inputs(file, "score ~ home_ses", ["school"], {}), "manifest", [], "model"
    )
    within, between, effect = contextual_reading(rivals)[:3]
    assert f"{rivals.fits['manifest'].params['home_ses[L1]']:.2f} higher in “score”" in within
    assert f"{rivals.fits['manifest'].params['home_ses[L2]']:.2f} higher in “score”" in between
    assert f"it is {rivals.fit.contextual_effects()['estimate'].item():.2f}".replace("-", "−") in effect


def test_groups_that_look_reversed_are_pointed_out(case):
    data, formula = case("three_level"), parse("y ~ x")
    right, reverse = (
        build_design(formula, data, [["school"], ["room_in_school"]][::step]) for step in (1, -1)
    )
    assert not order_notes(right)
    assert "If 'school' is the outer one" in order_notes(reverse)[0]


@pytest.mark.parametrize(
    ("focus", "start", "end"),
    [
        ("", "Pupils one unit higher in socio-economic status", "× sector: Catholic” is 0 or at its base."),
        ("Sector", "Pupils in schools whose sector is “Catholic” rather than “Public”", "at its base."),
        ("meanses", "Pupils in schools one unit higher", "with the other predictors held equal."),
        ("ses:sector", "For mathematics achievement, the coefficient of “Socio-economic status ×", ")."),
    ],
)
def test_the_finding_is_about_the_term_in_focus(focus, start, end):
    inputs = multilevel_inputs("hsb82", "mAch ~ ses * sector + meanses", ["school"], "", {}, focus=focus)
    (said,) = multilevel_reading(multilevel_rivals(inputs, "", "", ""), pd.DataFrame({"ICC": []}))
    assert said.startswith(start) and said.endswith(end)


def test_a_rival_that_cannot_be_fitted_is_explained(file):
    inputs = contextual_inputs(file, "score ~ home_ses + I(home_ses**2)", ["school"], {})
    rivals = contextual_rivals(inputs, "latent", [], "model")
    assert list(rivals.fits) == ["manifest"]
    assert "There is no latent fit" in rivals.notes[0]


def test_pooled_rivals_use_the_rows_of_the_multilevel_fit(pupils, tmp_path):
    pupils.assign(School=pupils["School"].mask(pupils.index < 7)).to_csv(tmp_path / "a.csv", index=False)
    inputs = multilevel_inputs(str(tmp_path / "a.csv"), "score ~ home_ses", ["school"], "", {})
    assert [fit.nobs for fit in multilevel_rivals(inputs, "", "", "").fits.values()] == [473] * 3


def test_macro_variables_come_from_either_file(file, pupils, tmp_path):
    pd.DataFrame({"school": pupils["School"].unique(), "budget": range(24)}).to_excel(
        tmp_path / "m.xlsx", index=False
    )
    inputs = twostep_inputs(
        file, "score ~ 1", ["school"], str(tmp_path / "m.xlsx"), "cons ~ budget + kind", "", {}, {}
    )
    assert list(inputs.data) == ["Score", "School", "Kind"]


@pytest.mark.parametrize(
    ("formula", "groups", "read", "message"),
    [
        ("", ["school"], {}, "-p formula"),
        ("score ~ home_ses", [], {}, "-p groups"),
        ("score ~ home_sez", ["school"], {}, "Did you mean 'Home SES'"),
        ("score ~ 1 + (1 | school)", ["kind"], {}, "leave -p groups out"),
        ("score ~ 1", ["school"], {"misssing": []}, "Did you mean 'missing'"),
        (
            "score ~ name",
            ["school"],
            {"numbers": ["name"]},
            """-p read '{"numbers": {"Name": {"pupil-0": 0, """,
        ),
        ("score ~ 1", ["school"], {"text": 3, "missing": None}, "by its name"),
    ],
)
def test_a_mistake_names_its_remedy(file, formula, groups, read, message):
    with pytest.raises(nw.DataError, match=message):
        multilevel_inputs(file, formula, groups, "", read)


def test_the_exported_groups_hold_only_the_macro_columns_in_use(survey, tmp_path):
    macro = survey.groupby("country", as_index=False)["gdp"].first().assign(minister="A. Name", salary=9)
    macro.rename(columns={"gdp": "GDP"}).to_csv(tmp_path / "macro.csv", index=False)
    survey.drop(columns="gdp").to_csv(tmp_path / "data.csv", index=False)
    data, macro = (str(tmp_path / f"{name}.csv") for name in ("data", "macro"))
    inputs = twostep_inputs(data, "y ~ x", ["country"], macro, "x ~ gdp + urban", "", {}, {})
    exported = nw.twostep(inputs.formula, inputs.data, inputs.groups).table(inputs.macro)
    assert [name for name in exported if not name.startswith("_")] == ["country", "GDP", "urban"]


@pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")
def test_the_sequence_of_a_file_with_holes_has_likelihoods_that_compare(pupils, tmp_path):
    pupils.assign(**{"Home SES": pupils["Home SES"].mask(pupils.index % 7 == 0)}).to_csv(tmp_path / "h.csv")
    inputs = multilevel_inputs(str(tmp_path / "h.csv"), "passed ~ home_ses", ["school"], "", {})
    steps = model_sequence(inputs, multilevel_rivals(inputs, "", "", "").fit)
    assert len(steps.fits) == 3 and "compare" not in steps.table().note


def test_the_sequence_compares_by_one_approximation(case, tmp_path):
    """Four random effects allow only Laplace's approximation, and the step before them has quadrature."""
    data = case("compare_laplace").assign(**{f"v{k}": lambda d, k=k: np.sin(k * d.index) for k in (1, 2)})
    data.to_csv(tmp_path / "d.csv")
    inputs = multilevel_inputs(str(tmp_path / "d.csv"), "y ~ x + (1 + x + v1 + v2 || subj)", [], "", {})
    with warnings.catch_warnings(action="ignore", category=nw.NestwiseWarning):
        steps = model_sequence(inputs, multilevel_rivals(inputs, "", "", "model").fit)
    before = nw.glmm("y ~ x + (1 | subj)", data, n_quad=1, cov_type="model")
    row = steps.tests.loc["Slopes"]
    assert "Laplace" in row["test"] and steps.fits["Predictors"].n_quad > 1
    assert row["statistic"] == pytest.approx(2 * (steps.fits["Slopes"].llf - before.llf), abs=1e-4)


def test_a_linear_report_speaks_of_no_link(report, file):
    html, _ = report("my-multilevel", data=file, formula="score ~ kind", groups=["school"])
    assert "These are on the" not in html and "laplace" not in html


def test_the_methods_paragraph_knows_a_row_without_trials(report, case, tmp_path):
    data = case("cbind_margins")
    data.loc[:2, ["k", "n"]] = 0
    data.to_csv(tmp_path / "d.csv")
    html, _ = report(
        "my-multilevel", data=str(tmp_path / "d.csv"), formula="cbind(k, n - k) ~ x", groups=["g"]
    )
    assert "3 were left out for having no trials" in html


@pytest.mark.parametrize(("level", "covariate"), [("school", "latent"), ("room", "manifest")])
def test_the_contextual_report_takes_the_random_slope_that_its_check_advises(
    report, pupils, tmp_path, level, covariate
):
    data = pupils.assign(room=pupils.index // 10)
    data.to_csv(tmp_path / "d.csv")
    formula, groups = f"score ~ home_ses + (1 + home_ses | {level})", ["school", "room"]
    html, names = report("my-contextual", data=str(tmp_path / "d.csv"), formula=formula, groups=groups)
    with warnings.catch_warnings(action="ignore", category=nw.NestwiseWarning):
        assert_allclose(names["fit"].params, nw.contextual(formula, data, groups, covariate=covariate).params)
    assert f"random intercepts and slopes of home_ses (within room) for {level}" in html
    assert pd.read_csv(nw.page.results_folder() / "my-contextual-design.csv")["ICC"].count() == 2
