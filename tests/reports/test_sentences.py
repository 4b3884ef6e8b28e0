"""Each report on every family: each sentence that states a number or a fact, against the library's own fit.

The synthetic file is Stata's, with variable labels, value labels, holes, a lost school and a school of two.
"""

import re
import warnings
from functools import partial
from importlib import metadata

import docx
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from bs4 import BeautifulSoup

import nestwise as nw

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.NestwiseWarning")
LABELS = {"y": "Maths", "passed": "Passed", "absent": "Days absent", "rating": "Mood", "x": "Status ≥ β"}
LABELS["z"] = "Funding"
MOODS = ["poor", "fair", "good"]
N = r"(−?\d+(?:,\d{3})*(?:\.\d+)?)"
INTERVAL = rf"\(95% interval {N}( lower)? to {N}(?: higher)?(, so the direction is unclear)?\)"
# The outcome, its family, its link, its model in step one, and what a coefficient does to it
FAMILIES = {
    "gaussian": ("y", "gaussian", None, "ols", "higher|lower", "“Maths”"),
    "logit": ("passed", "binomial", None, "logit", "odds", "“Passed” being “no”"),
    "probit": ("passed", "binomial", "probit", "probit", "higher|lower", "the probit of “Passed” being “no”"),
    "poisson": ("absent", "poisson", None, "poisson", "rate", "“Days absent”"),
    "negbin": ("absent", "negbin", None, "negbin", "rate", "“Days absent”"),
    "ordinal": ("rating", "ordinal", None, "ologit", "odds", "a higher “Mood”"),
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    rng, school = np.random.default_rng(7), np.repeat(np.arange(24), 40)
    z = rng.normal(size=24)[school]
    x = rng.normal(size=960) + rng.normal(size=24)[school]
    eta = 0.5 * x + 0.3 * z + rng.normal(0, 0.6, 24)[school]
    data = pd.DataFrame({"school": 500 + school, "x": x, "z": z, "y": eta + rng.normal(size=960)})
    data["passed"] = np.where(eta + rng.logistic(size=960) > 0, 1, 2)
    data["absent"] = rng.poisson(np.exp(1 + eta / 2) * rng.gamma(2, 1 / 2, 960))
    data["rating"] = np.array(MOODS)[np.digitize(eta + rng.logistic(size=960), [-1, 1])]
    data.loc[data.index % 31 == 5, "x"] = np.nan
    data.loc[data["school"] == 503, "z"] = np.nan
    data.loc[[0, 1], ["school", "x"]] = 98765, np.nan
    path = tmp_path_factory.mktemp("sentences") / "pupils.dta"
    pyreadstat.write_dta(
        data, path, column_labels=LABELS, variable_value_labels={"passed": {1: "yes", 2: "no"}}
    )
    return str(path)


@pytest.fixture(scope="module")
def data(file):
    table = nw.read_table(file)
    return table.assign(rating=pd.Categorical(table["rating"], MOODS, ordered=True))


def same(shown, *values):
    """Each number on the page is its value, to the decimals that it has."""
    for text, value in zip(shown, values, strict=True):
        places = len(text.partition(".")[2])
        assert abs(float(text.replace("−", "-").replace(",", "")) - value) <= 0.501 * 10**-places, (
            text,
            value,
        )


def differs_by(row, value, side, low, low_side, high, unclear):
    assert (side == "higher") == (row["estimate"] > 0)
    assert bool(unclear) == bool(low_side) == (row["lower"] < 0 < row["upper"])
    ends = row[["lower", "upper"]].abs()
    same([value, low, high], abs(row["estimate"]), *(ends if unclear else sorted(ends)))


def multiplies_by(row, value, low, _, high, unclear):
    assert bool(unclear) == (row["lower"] < 0 < row["upper"])
    same([value, low, high], *np.exp(row[["estimate", "lower", "upper"]].astype(float)))


def effect(family, row):
    """The pattern of what a coefficient does, and its check."""
    kind, words = FAMILIES[family][4:]
    if kind == "higher|lower":
        return rf"are (?:on average )?{N} ({kind}) in {words} {INTERVAL}", partial(differs_by, row)
    return rf"have {N} times the {kind} of {words} {INTERVAL}", partial(multiplies_by, row)


def term_of(fit, words):
    terms = {"Status ≥ β": "x", "Funding": "z", "Intercept": "Intercept"}
    terms |= {"Status ≥ β (within schools)": "x[L1]", "Status ≥ β (between schools)": "x[L2]"}
    return terms[words]


def shared_claims(data, fit, trust, kept):
    rows, schools, complete = len(kept), kept["school"].nunique(), data.dropna(subset=["x", "z"])
    own = trust.table.xs(trust.method, level="method")["coverage"]
    return {
        rf"(?:Analysed:|We analysed) {N} pupils in {N} schools": lambda *n: same(n, rows, schools),
        rf"Of the {N} pupils in the data, {N} (?:had to be|were) left out": lambda *n: same(
            n, 960, 960 - rows
        ),
        rf"{N} rows were dropped: “Status ≥ β” is missing in {N}, “Funding” is missing in {N}": lambda *n: (
            same(n, 960 - len(complete), data["x"].isna().sum(), 40)
        ),
        r"No row is left in a small group and '503' of 'school'": lambda: same(
            ["0"], (kept["school"] == 503).sum()
        ),
        r"Groups of fewer than 5 rows are neither|-p hide_below 0 turns": lambda: same(
            ["2"], (data["school"] == 98765).sum()
        ),
        rf"The check, on {N} simulated samples": lambda n: same([n], trust.simulation.reps),
        rf"its 95% intervals cover {N}% to {N}% of": lambda *n: same(n, 100 * own.min(), 100 * own.max()),
        rf"its 95% intervals cover {N}% of": lambda n: same([n, n], 100 * own.min(), 100 * own.max()),
        rf"{N}% of its fits end on the boundary": lambda n: same(
            [n], 100 * trust.table.xs(trust.method, level="method")["boundary_rate"].max()
        ),
        rf"quadrature of {N} points": lambda n: same([n], fit.n_quad),
        r"with the (CR2) correction": lambda name: same(["1"], fit.cov_type == name.lower()),
        r"used nestwise (\S+)\.": lambda version: same(["1"], version == metadata.version("nestwise")),
        r"The model is of “Passed” being “(\w+)”": lambda event: same(["1"], event == "no"),
    }


def run(report, name, file, family, /, **parameters):
    common = {"data": file, "groups": ["school"], "units": "pupils in schools", "order": {"rating": MOODS}}
    html, names = report(name, False, **common, **parameters)
    results = nw.page.results_folder()
    texts = [path.read_text("utf-8") for path in results.iterdir() if path.suffix in (".csv", ".md", ".tex")]
    assert "98765" not in html + "".join(texts) and "503" in html
    soup = BeautifulSoup(html, "html.parser")
    assert ("odds" in soup.text) == (FAMILIES[family][4] == "odds" and name != "my-twostep")
    links = {link["href"].removeprefix("results/") for link in soup.select("a.nw-file")}
    assert {path.name for path in results.iterdir()} == {
        link for link in links if link[-3:] not in ("pdf", "png")
    }
    for path in results.glob("*.docx"):
        title, *rest = (each.text for each in docx.Document(path).paragraphs)
        assert "methods" in path.name or (title and rest[0].startswith("Note. ")), path.name
        if FAMILIES[family][1] == "binomial" and re.search(
            "methods|findings|estimates|models|effects", path.name
        ):
            assert re.search("being “no”|the event is no|= no", " ".join([title, *rest])), path.name
    return soup, names


def check_sentences(soup, claims, notes=()):
    """Every sentence of prose with a number in it is one of the `claims`, or of the fit's own `notes`."""
    cautions = soup.find("strong", string="Take note").find_next("ul")
    blocks = [*soup.select("p:has(> span.mathjax_ignore)"), *cautions.select("li")]
    blocks = [block for block in blocks if not block.get("class") and "samples come from" not in block.text]
    noted, unused = [re.findall(N, part) for note in notes for part in note.split(". ")], set(claims)
    for sentence in (part for block in blocks for part in re.split(r"(?<=\.) (?=[A-Z\d-])", block.text)):
        found = {pattern: match for pattern in claims if (match := re.search(pattern, sentence))}
        for pattern, match in found.items():
            claims[pattern](*match.groups())
        unused -= set(found)
        uncited = re.sub(r", (19|20)\d\d\)|\(1 [+|]|significant at 5%|fgls1", "", sentence)
        assert found or not re.search(r"\d", uncited) or re.findall(N, sentence) in noted, sentence
    return unused


def check_findings(name, fit):
    results = nw.page.results_folder()
    saved = pd.read_csv(results / f"{name}-findings.csv", index_col=0)
    np.testing.assert_allclose(saved[["estimate", "se"]], fit.tidy()[["estimate", "se"]], rtol=1e-6)
    rows = docx.Document(results / f"{name}-findings.docx").tables[0].rows[1:]
    for row, (_, truth) in zip(rows, fit.tidy().iterrows(), strict=True):
        shown = re.findall(N, " ".join(cell.text for cell in row.cells[1:4]).replace(", ", " "))
        same(shown, *truth[["estimate", "se", "lower", "upper"]])


def mixed(formula, rows, family):
    _, kind, link = FAMILIES[family][:3]
    return nw.lmm(formula, rows) if kind == "gaussian" else nw.glmm(formula, rows, kind, link=link)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_multilevel_report(report, file, data, family):
    y, kind, link = FAMILIES[family][:3]
    soup, names = run(
        report, "my-multilevel", file, family, formula=f"{y} ~ x + z", family=kind, link=link or ""
    )
    kept = data.dropna(subset=["x", "z"])
    fit, icc = (
        mixed(f"{y} ~ x + z + (1 | school)", data, family),
        mixed(f"{y} ~ 1 + (1 | school)", kept, family).icc,
    )
    ratios = nw.pooled(f"{y} ~ x + z", kept, kind, link=link).bse / fit.bse
    pattern, check = effect(family, fit.tidy().loc["x"])
    own = {
        rf"^Pupils one unit higher in “Status ≥ β” {pattern}, with the other predictors held equal": check,
        rf"^Of the variance in “{LABELS[y]}”.*, {N}% lies between schools": lambda n: same(
            [n], 100 * icc.item()
        ),
        rf"standard error of “(.*)” {N}% smaller": lambda term, n: same(
            [n], 100 - 100 * ratios[term_of(fit, term)]
        ),
    }
    claims = shared_claims(data, fit, names["trust"], kept) | own
    assert not check_sentences(soup, claims, fit.summary().notes) & set(own)
    check_findings("my-multilevel", fit)
    results = nw.page.results_folder()
    models = pd.read_csv(results / "my-multilevel-models.csv", index_col=0)
    everywhere = [
        pd.read_csv(results / "my-multilevel-design.csv")["ICC"][0],
        models.loc["ICC: schools", "Empty"],
    ]
    everywhere.append(pd.read_csv(results / "my-multilevel-variables.csv")["Share, school"][0])
    assert everywhere == pytest.approx([icc.item()] * 3, rel=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_contextual_report(report, file, data, family):
    y, kind, link = FAMILIES[family][:3]
    options = (
        {"family": kind, "link": link} if family != "logit" else {}
    )  # two values are binomial by default
    given = {"formula": f"{y} ~ x + z", "model_options": options, "cov_type": "robust", "reps": 2}
    soup, names = run(report, "my-contextual", file, family, **given)
    fit, manifest = (
        nw.contextual(
            f"{y} ~ x + z", data, "school", covariate=each, family=kind, link=link, cov_type="robust"
        )
        for each in ("latent", "manifest")
    )
    (within, check_within), (between, check_between) = (
        effect(family, fit.tidy().loc[f"x[L{k}]"]) for k in (1, 2)
    )
    contrast = fit.contextual_effects().iloc[0]

    def check_contrast(value, low, high, rest):
        same([value, low, high], *contrast[["estimate", "lower", "upper"]])
        assert "depends on the model" in rest or ("may be chance" in rest) == (contrast["p_value"] > 0.05)

    own = {
        rf"^Within schools, pupils one unit higher in “Status ≥ β” {within}": check_within,
        rf"^Schools one unit higher in average “Status ≥ β” {between}": check_between,
        rf"for schools it is {N} \(95% interval {N} to {N}\)(.*)": check_contrast,
        rf"differ most on “(.*)”: {N} if latent, and {N} if manifest": lambda term, *n: same(
            n, fit.params[term_of(fit, term)], manifest.params[term_of(fit, term)]
        ),
    }
    claims = shared_claims(data, fit, names["trust"], data.dropna(subset=["x", "z"])) | own
    claims[rf"have a reliability of {N}"] = lambda n: same([n], fit.reliability.loc["x", "L2"])
    assert not check_sentences(soup, claims, fit.summary().notes) & set(own)
    check_findings("my-contextual", fit)
    cells = docx.Document(nw.page.results_folder() / "my-contextual-effects.docx").tables[0].rows[1].cells
    assert cells[0].text == "Status ≥ β (between schools) less that within schools"
    same([cells[1].text], contrast["estimate"])


@pytest.mark.parametrize("family", FAMILIES)
def test_the_two_step_report(report, file, data, family):
    y, model = FAMILIES[family][0], FAMILIES[family][3]
    given = {"formula": f"{y} ~ x", "macro_formula": "x ~ z", "model": model}
    soup, names = run(report, "my-twostep", file, family, **given)
    with warnings.catch_warnings(action="ignore"):
        first = nw.twostep(f"{y} ~ x", data, "school", model)
        fit = first.edv("x ~ z")
    kept, without = (
        data[data["school"].isin(fit.estimates.index) & data["x"].notna()],
        fit.leave_one_out()["z"],
    )
    most = (without - fit.params["z"]).abs().idxmax()
    own = {
        rf"^Across the {N} schools, the .* of “{LABELS[y]}”.* on “Status ≥ β” runs from {N} to {N}, with a "
        rf"median of {N}": lambda *n: same(n, fit.nobs, *fit.estimates.quantile([0, 1, 0.5])),
        rf"^In schools one unit higher in “Funding”, it is on average {N} (higher|lower) {INTERVAL}": partial(
            differs_by, fit.tidy().loc["z"]
        ),
        rf"accounts for {N}% of the scatter": lambda n: same([n], 100 * fit.sampling_variance_proportion),
        r"The most influential group is '(\d+)'": lambda n: same([n], most),
        rf"moves from {N} to {N}, by {N} standard": lambda *n: same(
            n, fit.params["z"], without[most], abs(without[most] - fit.params["z"]) / fit.bse["z"]
        ),
    }
    claims = shared_claims(data, fit, names["trust"], kept) | own
    notes = [note.replace("'98765'", "") for note in (*first.notes, *fit.summary().notes)]
    assert not check_sentences(soup, claims, notes) & set(own)
    check_findings("my-twostep", fit)
    assert len(pd.read_csv(nw.page.results_folder() / "my-twostep-groups.csv")) == 24
