"""Variable labels and units, from a file to a table and a figure."""

import shutil
import subprocess

import matplotlib.pyplot as plt
import pyreadstat
import pytest

import nestwise as nw
from nestwise.tables.names import Names

WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}


@pytest.fixture(scope="module")
def pupils():
    return nw.datasets.load("star").dropna(subset=["math", "read"]).iloc[:1500]


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_s_labels_reach_the_table_and_the_figure(pupils, tmp_path, suffix):
    file = tmp_path / f"pupils.{suffix}"
    labels = {"math": "Maths score", "read": "Reading score"}
    WRITERS[suffix](pupils[["sch", "math", "read", "exp"]], str(file), column_labels=labels)
    data = nw.read_table(file)
    fit = nw.lmm("MATH ~ Read + log(Read) + exp + (1 | sch)", data)
    table = nw.table(fit)
    assert table.cells.iloc[2:8:2, 0].to_list() == ["Reading score", "log(Reading score)", "exp"]
    assert "Outcome: Maths score." in table.note
    assert nw.table(fit, labels={"Read": "Literacy"}).cells.iloc[2, 0] == "Literacy"
    ax = nw.plot.predictions(nw.lmm("math ~ read + (1 | sch)", data), "read").axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Reading score", "Predicted Maths score")
    plt.close(ax.figure)


def test_units_name_the_levels_but_not_the_cells_of_crossed_groups(pupils):
    names = Names.of(nw.contextual("math ~ read", pupils, ["sch", "tch"], covariate="manifest"))
    parts = [names.term(f"read[L{level}]") for level in (1, 2, 3)]
    assert parts == [
        f"Reading score ({where})" for where in ("within classes", "between classes", "between schools")
    ]
    scots = nw.datasets.load("scotssec")
    fit = nw.lmm("attain ~ 1 + (1 | primary) + (1 | second) + (1 | primary:second)", scots, cov_type="model")
    assert Names.of(fit).level("primary:second") == "primary schools × secondary schools"


def test_labels_that_cannot_serve_as_names_give_way(pupils):
    data = pupils.copy()
    data.attrs = {"labels": {"read": "Score", "exp": "Score", "math": "How well, would you say, " * 4}}
    table = nw.table(nw.pooled("math ~ read + exp", data))
    assert table.cells.iloc[2:6:2, 0].to_list() == ["Score (read)", "Score (exp)"]
    assert "Outcome: math." in table.note


@pytest.mark.parametrize("name", nw.datasets.catalogue().index)
def test_an_example_s_words_are_for_its_own_columns(name):
    data = nw.datasets.load(name)
    assert set(data.attrs["labels"]) | set(data.attrs["units"]) - {"rows"} <= set(data)


def test_symbols_become_commands_that_pdflatex_knows(pupils, tmp_path):
    label = "Age ≥ 18, β × Δ ≠ 0 ± 1°, m² → é"
    text = nw.table(nw.pooled("math ~ read", pupils), labels={"read": label}, title=label).to_latex()
    assert r"Age $\geq$ 18, $\beta$ × $\Delta$ $\neq$ 0" in text
    if shutil.which("pdflatex"):
        source = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + text + r"\end{document}"
        (tmp_path / "t.tex").write_text(source, encoding="utf-8")
        subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, capture_output=True)
