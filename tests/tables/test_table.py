import shutil
import subprocess
import warnings
import zipfile

import docx
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.errors import UsageError
from nestwise.publish.markdown import MATH, parser
from nestwise.resources import resource
from nestwise.tables.formats import from_frame

AWKWARD = [
    "<script>alert(1)</script>",
    "$a_b_c$ & #1",
    "{{ x }}",
    "=1+1",
    "a|b",
    "[x](y)",
    "50% \\input{z}",
    "a:x]",
    "**Zürich** ~^ --",
]


@pytest.fixture(scope="module")
def pupils():
    unlabelled = nw.datasets.load("hsb82")
    unlabelled.attrs = {}
    return unlabelled


@pytest.fixture(scope="module")
def fits(pupils):
    return {
        "Null": nw.lmm("mAch ~ 1 + (1 | school)", pupils),
        "Slopes": nw.lmm("mAch ~ cses * sector + (1 + cses | school)", pupils),
        "Pooled": nw.pooled("mAch ~ cses + C(sector)", pupils, cluster="school"),
        "Logistic": nw.glmm("minrty ~ cses + (1 | school)", pupils),
        "Latent": nw.contextual("mAch ~ ses + sector", pupils, "school", covariate="latent"),
        "Two-step": nw.twostep("mAch ~ ses", pupils, "school").edv("ses ~ sector"),
    }


@pytest.fixture(scope="module")
def awkward():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=360), "kind": ["!base", *AWKWARD] * 36})
    fit = nw.pooled("y ~ kind * x", data.assign(y=rng.normal(size=360)))
    return nw.table({AWKWARD[1]: fit, AWKWARD[3]: fit}, title=AWKWARD[0], note=AWKWARD[6])


def test_every_kind_of_fit_shows_its_own_numbers(fits):
    table = nw.table(fits)
    cells, numbers = table.cells.set_index(""), table.numbers.set_index("Term")
    for name, fit in fits.items():
        tidy = fit.tidy()
        shown = numbers[[name, f"{name}, SE"]].dropna().iloc[: len(tidy)]
        assert_allclose(np.sort(shown, axis=0), np.sort(tidy[["estimate", "se"]], axis=0), rtol=1e-14)
        assert cells.loc["Units" if name == "Two-step" else "Rows", name] == f"{fit.nobs:,}"
    slopes, at = fits["Slopes"], cells.index.get_loc("cses × sector: Catholic")
    row = slopes.tidy().iloc[-1]
    assert cells["Slopes"].iloc[at : at + 2].to_list() == [f"{row.estimate:.2f}***", f"({row.se:.2f})"]
    assert (cells.loc["sector: Catholic", ["Slopes", "Pooled", "Latent"]] != "").all()
    assert cells.loc["sector: Catholic", "Two-step"] == "" != cells.loc["ses × sector: Catholic", "Two-step"]
    assert cells.loc["Variance of cses (school)", "Slopes"] == f"{slopes.cov_re['school'].iloc[1, 1]:.2f}"
    assert cells.loc["Groups: school"].to_list() == ["160"] * 5 + [""]
    assert numbers.loc["ses (between school)", "Latent"] == fits["Latent"].params["ses[L2]"]
    assert numbers.loc["R², marginal", "Slopes"] == slopes.r2["marginal"]
    assert cells.loc["AIC", "Slopes"] == "" != cells.loc["AIC", "Pooled"]
    assert "sector = Public" in table.note and "CR2" in table.note and "_b_" not in str(table)


def test_the_note_says_each_model_and_the_imputations_once(pupils):
    def combined(model, formula):
        return nw.combine([model(formula, pupils.assign(mAch=pupils["mAch"] + k / 100)) for k in range(3)])

    mixed, flat = combined(nw.lmm, "mAch ~ ses + (1 | school)"), combined(nw.pooled, "mAch ~ ses")
    note = nw.table({"A": mixed, "B": flat, "C": mixed}).note
    titles = mixed.imputations[0].title, flat.imputations[0].title
    assert note.startswith("Columns A and C: {}. Column B: {}. ".format(*titles))
    assert note.count("combined over 3 imputations") == 1


def test_options(fits):
    logistic = fits["Logistic"]
    table = nw.table(logistic, exponentiate=True, show="interval", stars=False, labels={"cses": "Status"})
    ratio = logistic.odds_ratios().loc["cses"]
    assert table.cells.iloc[2:4].to_numpy().tolist() == [
        ["Status", f"{ratio.estimate:.3f}"],
        ["", f"[{ratio.lower:.3f}, {ratio.upper:.3f}]"],
    ]
    chosen = nw.table([fits["Slopes"]], terms=["sector", "cses"])
    assert chosen.cells.iloc[: chosen.rules[0] : 2, 0].to_list() == ["sector: Catholic", "cses"]
    assert "not shown: 2" in chosen.note


def test_likelihoods_that_do_not_compare_are_pointed_out(fits, pupils):
    assert "Restricted likelihoods cannot" in nw.table([fits["Null"], fits["Slopes"]]).note
    fewer = nw.lmm("mAch ~ 1 + (1 | school)", pupils[5:])
    assert "different rows" in nw.table([fits["Null"], fewer]).note


def test_a_small_coefficient_keeps_its_digits_and_a_rounded_zero_has_no_sign(pupils):
    with warnings.catch_warnings(action="ignore"):
        fit = nw.pooled("cses ~ I(1000 * meanses)", pupils)
    cells = nw.table(fit).cells.iloc[:4, 1].to_list()
    assert cells[0] == "0.0000" and float(cells[3].strip("()")) == pytest.approx(fit.bse.iloc[1], rel=0.05)


def test_labels_stay_text_in_every_format(awkward, tmp_path):
    wanted = [f"kind: {label}{end}" for end in ("", " × x") for label in AWKWARD]
    for suffix in ("docx", "html", "md", "csv"):
        awkward.save(tmp_path / f"t.{suffix}")
    word = docx.Document(tmp_path / "t.docx")
    assert set(wanted) <= {row.cells[0].text for row in word.tables[0].rows}
    assert word.paragraphs[0].text == AWKWARD[0] and word.paragraphs[-1].text.endswith(AWKWARD[6])
    page, markdown = ((tmp_path / name).read_text("utf-8") for name in ("t.html", "t.md"))
    for html in (page, parser().render(markdown)):
        soup = BeautifulSoup(html, "html.parser")
        assert set(wanted) <= {cell.text for cell in soup.select("td:first-child")}
        assert not soup.select("script, a, td strong") and MATH not in html
    sheet = pd.read_csv(tmp_path / "t.csv")
    assert set(wanted) <= set(sheet["Term"]) and "'=1+1" in sheet
    assert (sheet.dtypes.iloc[1:] == "float64").all()


@pytest.mark.parametrize(("rows", "environment"), [(30, "tabular"), (60, "longtable")])
def test_only_a_long_latex_table_runs_across_pages(rows, environment):
    text = from_frame(pd.DataFrame({"value": range(rows)}), title="Title").to_latex()
    assert rf"\begin{{{environment}}}" in text and text.count(r"\caption{Title}") == 1
    assert (r"\begin{table}" in text) == (environment == "tabular")  # a float cannot break


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="TeX is not installed")
def test_the_latex_compiles(awkward, fits, tmp_path):
    awkward.save(tmp_path / "a.tex")
    nw.table(fits, show="interval").save(tmp_path / "b.tex")
    nw.page.export(pd.DataFrame({"χ²": -1.5}, index=[*AWKWARD, "*"]), "c")
    from_frame(pd.DataFrame({"value": range(100)}), title="Long", note="A note.").save(tmp_path / "d.tex")
    body = r"\input{a}\input{b}\input{results/c}\input{d}"
    source = (
        rf"\documentclass{{article}}\usepackage{{booktabs,longtable}}\begin{{document}}{body}\end{{document}}"
    )
    (tmp_path / "paper.tex").write_text(source)
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-1000:]
    assert b"too large for page" not in done.stdout and b"Overfull \\vbox" not in done.stdout
    assert r"kind: 50\% \textbackslash{}input\{z\} &" in (tmp_path / "a.tex").read_text("utf-8")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: nw.table({}), "at least one fit"),
        (lambda f: nw.table({"a": 1}), "'a' is a int"),
        (lambda f: nw.table(f, terms="sectr"), "Did you mean 'sector'"),
        (lambda f: nw.table(f, labels={"CSES": "x"}), "spell it 'cses'"),
        (lambda f: nw.table(f, exponentiate=True), "which 'Null' lacks"),
        (lambda f: nw.table(f["Null"]).save("t.doc"), "Did you mean '.docx'"),
        (lambda f: nw.table(f["Null"]).save("nowhere/t.md"), "no folder 'nowhere'"),
    ],
)
def test_a_mistake_names_its_cause(fits, call, message):
    with pytest.raises(UsageError, match=message):
        call(fits)


def test_weighted_combined_and_other_families(survey):
    data = survey.assign(rating=np.digitize(survey["y"], [-1, 1]))
    with warnings.catch_warnings(action="ignore"):
        fits = {
            "Weighted": nw.lmm("y ~ x + (1 | country)", data, weights="w"),
            "Combined": nw.combine(
                nw.pooled("y ~ x", data.assign(y=data["y"] + k * data["w"])) for k in (0, 1)
            ),
            "Counts": nw.pooled("count ~ x", data, "negbin"),
            "Rating": nw.pooled("rating ~ x", data, "ordinal"),
        }
    numbers = nw.table(fits).numbers.set_index("Term")
    assert numbers.loc["x", list(fits)].to_list() == [fit.params["x"] for fit in fits.values()]
    assert numbers.loc["Effective size: rows", "Weighted"] == fits["Weighted"].effective_sizes["rows"]
    assert numbers.loc["Imputations", "Combined"] == 2
    assert numbers.loc["Dispersion", "Counts"] == fits["Counts"].dispersion["estimate"]
    assert numbers.loc["Cut point 2", "Rating"] == fits["Rating"].params.iloc[-1]
    ratios = nw.table([fits["Counts"], fits["Rating"]], exponentiate=True)
    assert "rate ratios for Model 1; odds ratios for Model 2" in ratios.note


def test_the_same_table_is_the_same_word_file(awkward, tmp_path):
    awkward.save(tmp_path / "t.docx")
    with zipfile.ZipFile(tmp_path / "t.docx") as archive:
        assert {entry.date_time[0] for entry in archive.infolist()} == {1980}


def test_the_books_ten_lines_make_a_table_and_two_figures(tmp_path, monkeypatch):
    section = resource("book/which-method.md").read_text("utf-8").split("## From a fit to a paper")[1]
    code = section.split("```")[1].removeprefix("python\n")
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert len(code.splitlines()) <= 10 and len(docx.Document("table.docx").tables[0].columns) == 5
    assert {path.name for path in tmp_path.glob("*.pdf")} == {"interaction.pdf", "diagnostics.pdf"}
