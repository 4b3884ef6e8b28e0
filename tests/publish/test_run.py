import contextlib
import subprocess
import sys
from types import SimpleNamespace

import nbformat
import pytest
from bs4 import BeautifulSoup

PARAMETERS = (
    "code parameters",
    'data: str = ""  # a file\nother: str = ""  # another\nreps: int = 9  # count',
)


@pytest.fixture(scope="module")
def report(tmp_path_factory, write_notebook, command):
    home = tmp_path_factory.mktemp("my {reports}")
    (home / "pupils.csv").write_text("label\n<script>$a_b$\n")
    (home / "near.txt").write_text("found beside the user")
    shown = """
import warnings, matplotlib.pyplot as plt, pandas as pd, tqdm
from nestwise.publish import page
list(tqdm.trange(3, desc="progress"))
warnings.warn("take care")
page.say(f"Read {page.text(data)}, {open(other).read()}.")
page.table(pd.read_csv(data), "Labels")
page.save(pd.DataFrame({"reps": [reps]}), "size")
page.figure(plt.subplots(figsize=(2, 1))[1], "A slope $b$", alt='An "empty" plot')
"""
    write_notebook(
        home / "mine.ipynb",
        ("markdown", "# Title\n\nSee [the lesson](lesson.ipynb) on $a < b$."),
        PARAMETERS,
        ("code hide-input", shown),
        ("code solution", "print('the answer')"),
    )
    with contextlib.chdir(home):
        values = ["-p", "data", home / "pupils.csv", "-p", "other", "near.txt", "-p", "reps", "-3"]
        result = command("run", "mine.ipynb", *values, "--out", "out")
    assert result.exit_code == 0, result.output
    html = (home / "out/mine.html").read_text("utf-8")
    return SimpleNamespace(home=home, result=result, html=html, page=BeautifulSoup(html, "html.parser"))


def test_a_run_gives_a_page_a_notebook_and_tables(report):
    assert report.result.stdout.strip().endswith(str(report.home / "out/mine.html"))
    assert (report.home / "out/results/size.csv").read_text().split() == ["reps", "-3"]
    executed = nbformat.read(report.home / "out/mine.ipynb", as_version=4)
    assert executed.cells[-1].outputs[0].text == "the answer\n"


def test_the_page_stands_alone(report):
    assert [tag["src"][:15] for tag in report.page.select("[src]")] == ["data:image/png;"]
    assert not report.page.select("a[href]")
    assert [tag.text for tag in report.page.select(".math")] == [r"\(a < b\)", r"\(b\)"]
    assert len(report.page.select("script")[-1].text) > 1e6  # MathJax itself
    assert report.page.img["alt"] == 'An "empty" plot'


def test_hidden_code_is_absent_and_solutions_are_folded(report):
    assert "matplotlib" not in report.page.article.text
    assert "the answer" in report.page.select_one("details.nw-solution").text


def test_a_label_stays_text(report):
    assert report.page.td.text == "<script>$a_b$"


def test_files_are_found_from_the_users_folder_and_shown_without_it(report):
    assert "Read pupils.csv, found beside the user." in report.page.article.text
    assert report.home.name not in report.page.article.text + (report.home / "out/mine.ipynb").read_text()


def test_progress_and_warnings_reach_the_terminal_only(report):
    for words in ("progress: 100%", "Warning (UserWarning): take care"):
        assert words in report.result.stderr and words not in report.html


def test_bad_data_gives_a_short_message_and_no_output(tmp_path, write_notebook, command):
    source = "import nestwise\nraise nestwise.DataError('No column x.')"
    result = command("run", write_notebook(tmp_path / "a.ipynb", ("code", source)), "--out", tmp_path / "out")
    assert (result.exit_code, result.output) == (1, "Error: No column x.\n")
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".nestwise"]


def test_a_fit_that_stops_at_a_doubt_gives_its_remedy_as_a_parameter(tmp_path, command):
    file = tmp_path / "a.csv"
    file.write_text("y,x,g\n1,0,a\n3,1,a\n2,2,b\n5,3+,b\n")
    given = ["-p", "data", file, "-p", "formula", "y ~ x", "-p", "groups", "g"]
    result = command("run", "my-multilevel", *given, "--out", tmp_path / "out")
    assert """as in -p read '{"numbers": {"x": {"3+": 3}}}'. If""" in result.output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a.ipynb", "-p", "rep", "5"], "Did you mean 'reps'"),
        (["a.ipynb", "-p", "reps", "five"], "takes a whole number"),
        (["a.ipynb", "--out", "."], "is an input"),
        (["a.ipynb", "--out", "a.ipynb"], "is a file"),
        (["b.ipynb"], "There is no notebook"),
        (["broken.ipynb"], "not a valid notebook"),
    ],
)
def test_mistakes_fail_before_any_work(words, message, tmp_path, monkeypatch, write_notebook, command):
    monkeypatch.chdir(tmp_path)
    write_notebook(tmp_path / "a.ipynb", PARAMETERS, ("code", "open('ran', 'w')"))
    (tmp_path / "broken.ipynb").write_text("{")
    result = command("run", *words)
    assert result.exit_code == 1 and message in result.output
    assert not (tmp_path / "ran").exists()


def test_list_shows_types_defaults_and_comments(tmp_path, write_notebook, command):
    lines = command("list", write_notebook(tmp_path / "a.ipynb", ("markdown", "# Title"), PARAMETERS)).output
    assert lines.startswith("a: Title\n") and "reps: int = 9 count" in " ".join(lines.split())


def test_help_loads_nothing_heavy():
    probe = "import sys, nestwise.cli; print({'numpy', 'nbformat', 'papermill'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "set()"
