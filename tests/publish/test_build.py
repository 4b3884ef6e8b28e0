"""Builds of a tiny book, whose notebooks log each run. Most skip Sphinx, which takes seconds."""

import re
import shutil
from urllib.parse import unquote

import nbformat
import pytest
from bs4 import BeautifulSoup

from nestwise.publish import reuse, staging
from nestwise.publish.contents import Contents
from nestwise.publish.notebooks import code_cells
from nestwise.resources import resource

TOC = """
format: jb-book
root: notebooks/start
parts:
  - {caption: First, chapters: [{file: notebooks/scorecard}, {file: book/about}]}
  - {caption: Second, chapters: [{file: notebooks/study}]}
"""
OPENING = """
import os, pathlib
results = pathlib.Path(os.environ["NESTWISE_RESULTS"])
with open(os.environ["RUN_LOG"], "a") as log:
    print(results.name, file=log)
"""
STUDY = """
from IPython.display import Image, display
(results / "study.csv").write_text(f"reps\\n{reps}\\n")
(results / "scorecard.csv").write_text("paper,verdict\\nstudy,reproduced\\n")
pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
display(Image(__import__("base64").b64decode(pixel), alt="One: 'pixel'", width=9))
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory, write_notebook, command):
    """A teacher's copy, cut down to four pages, with its book in ``_build``."""
    source = tmp_path_factory.mktemp("course") / "copy"
    assert command("copy", source).exit_code == 0
    shutil.rmtree(source / "notebooks", ignore_errors=True)
    (source / "_toc.yml").write_text(TOC)
    (source / "book/about.md").write_text(
        "# About\n\n[The study](../notebooks/study.ipynb)\n\n## All\n\n```{include} /parameters.md\n```\n"
    )
    write_notebook(source / "notebooks/start.ipynb", ("markdown", "# Start"), ("code", OPENING))
    write_notebook(
        source / "notebooks/scorecard.ipynb",
        ("markdown", "# Scorecard"),
        ("code", OPENING + "print((results / 'scorecard.csv').read_text())"),
    )
    write_notebook(
        source / "notebooks/study.ipynb",
        ("markdown", "# Study\n\nFirst words. Back to [the start](start.ipynb)."),
        ("markdown answer", "> **Short answer.** Two."),
        ("code parameters", "reps: int = 1000  # how many | <b>"),
        ("code", OPENING + STUDY),
        ("markdown exercise", "**Exercise 1.** Add $1 + 1$."),
        ("code solution", "print('it is', 1 + 1)"),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUN_LOG", str(source.parent / "log"))
        patch.setattr(reuse, "resource", lambda relative="": source / relative)  # as if it were shipped
        patch.chdir(source)
        result = command("build", "--reps", 50, "--seed", 1)
    assert result.exit_code == 0, result.output
    assert result.stdout.strip().endswith(str(source / "_build/html/index.html"))
    return source


@pytest.fixture
def rebuild(built, tmp_path, monkeypatch, command):
    """Build again in a copy of that folder; return the command's result and the notebooks that ran."""
    shutil.copytree(built, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    monkeypatch.setenv("RUN_LOG", str(tmp_path / "log"))
    monkeypatch.setattr(reuse, "resource", lambda relative="": tmp_path / "copy" / relative)

    def build(*words, render=False):
        (tmp_path / "log").write_text("")
        with monkeypatch.context() as patch:
            if not render:
                patch.setattr(staging.Stage, "render", lambda self, html, opening: html.mkdir())
            return command("build", "--reps", 50, *words), (tmp_path / "log").read_text().split()

    return build


def page(source, name):
    return BeautifulSoup((source / "_build/html" / name).read_text("utf-8"), "html.parser").select_one(
        ".bd-article"
    )


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_scorecard_runs_last_on_the_others_rows(built):
    assert (built.parent / "log").read_text().split()[2:] == ["scorecard"]
    assert "study,reproduced" in page(built, "notebooks/scorecard.html").text
    assert (built / "_build/results/scorecard.csv").read_text() == "paper,verdict\nstudy,reproduced\n"


def test_reps_reach_the_notebooks_that_have_them(built):
    assert (built / "_build/results/study.csv").read_text() == "reps\n50\n"
    assert "notebooks/start.html" in (built / "_build/html/index.html").read_text()
    assert "how many | <b>" in page(built, "book/about.html").table.text


def test_a_page_has_alt_text_folded_solutions_and_downloads(built):
    study = page(built, "notebooks/study.html")
    assert study.img["alt"] == "One: 'pixel'"
    assert (
        study.select_one(".nw-exercise .math") and "it is 2" in study.select_one("details.nw-solution").text
    )
    assert "Short answer" in study.select_one("details:not([open]) blockquote").text
    assert "mybinder" not in (built / "_build/html/notebooks/study.html").read_text("utf-8")
    links = [built / "_build/html/notebooks" / a["href"] for a in study.select("a[download]")]
    full, student, pack, table = links
    assert (full.name, student.name, pack.is_file()) == ("study-with-solutions.ipynb", "study.ipynb", True)
    assert nbformat.read(full, 4).cells[-1].outputs[0].text == "it is 2\n"
    assert "Back to the start." in student.read_text()  # alone, it has no other page to link to
    assert "Exercise 1" in student.read_text() and "it is" not in student.read_text()
    assert table.read_text() == "reps\n50\n"


def test_no_file_of_the_site_names_the_folder_it_was_built_in(built, contents):
    assert not [name for name, data in contents(built / "_build/html").items() if bytes(built) in data]


def test_a_prose_edit_runs_nothing(rebuild, tmp_path):
    edit(tmp_path / "copy/notebooks/study.ipynb", "First words", "Better words")
    assert rebuild()[1] == []
    executed = nbformat.read(tmp_path / "copy/_build/notebooks/study.ipynb", 4)
    assert "Better words" in executed.cells[0].source and executed.cells[-1].outputs[0].text == "it is 2\n"


def test_another_parameter_runs_its_notebook_again(rebuild, tmp_path):
    assert rebuild("--reps", 60)[1] == ["study"]
    assert (tmp_path / "copy/_build/results/study.csv").read_text() == "reps\n60\n"


def test_a_kept_run_is_identified_by_all_that_it_depends_on(tmp_path, monkeypatch, write_notebook):
    monkeypatch.setattr(reuse, "resource", lambda relative="": tmp_path / relative)
    monkeypatch.setattr(reuse, "_PACKAGE", tmp_path / "library")
    path = write_notebook(tmp_path / "notebooks/a.ipynb", ("code", "open('../far.csv')"))

    def key(notebook=None, values=(), given=""):
        kept = reuse.KeptRuns(tmp_path / "runs", tmp_path)
        return kept.key("a", notebook or nbformat.read(path, 4), dict(values), given)

    keys = [key(), key(values={"seed": 2}), key(given="rows")]
    assert key() == keys[0]
    for name in ("library/kernel.py", "data/table.csv", "notebooks/helper.py", "far.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("new")
        keys.append(key())
    own = nbformat.read(path, 4)
    edit(path, "open", "print")
    assert len({*keys, key()}) == 8
    assert key(own) is None  # not the shipped code, so it may read anything


@pytest.mark.parametrize(
    ("new", "message"),
    [("print(1 / 0,", "ZeroDivisionError"), ("__import__('warnings').warn('odd'); print(", "gave a warning")],
)
def test_a_failed_notebook_leaves_the_last_book(new, message, rebuild, tmp_path, contents):
    out = tmp_path / "copy/_build"
    before = [contents(out / part) for part in ("html", "notebooks", "results")]
    edit(tmp_path / "copy/notebooks/study.ipynb", "print('it is',", new)
    result, _ = rebuild("--reps", 60)
    assert result.exit_code == 1 and message in result.output and "'study'" in result.output
    assert [contents(out / part) for part in ("html", "notebooks", "results")] == before


def test_a_broken_link_leaves_the_last_book(rebuild, tmp_path, contents):
    before = contents(tmp_path / "copy/_build/html")
    edit(tmp_path / "copy/book/about.md", "study.ipynb", "stdy.ipynb")
    result, _ = rebuild(render=True)
    assert result.exit_code == 1 and "book/about.md:3" in result.output and "Traceback" not in result.output
    assert contents(tmp_path / "copy/_build/html") == before


def test_only_gives_a_book_that_opens_on_that_notebook(rebuild, tmp_path):
    shutil.rmtree(tmp_path / "copy/_build/.nestwise/runs/start")
    result, ran = rebuild("--only", "study", "--reps", 60, render=True)
    assert (result.exit_code, ran) == (0, ["study"])
    html = tmp_path / "copy/_build/html"
    assert "notebooks/study.html" in (html / "index.html").read_text()
    assert sorted(path.stem for path in (html / "notebooks").iterdir()) == ["scorecard", "study"]
    assert "Back to the start." in page(tmp_path / "copy", "notebooks/study.html").text


def test_a_repository_gives_buttons_to_notebooks_that_install_from_the_site(rebuild, tmp_path):
    result, ran = rebuild("--repository", "https://github.com/ann/book", render=True)
    assert (result.exit_code, ran) == (0, [])
    out = tmp_path / "copy/_build"
    study = BeautifulSoup((out / "html/notebooks/study.html").read_text("utf-8"), "html.parser")
    assert {link["href"] for link in study.select(".dropdown-launch-buttons a")} == {
        "https://mybinder.org/v2/gh/ann/book/launch?urlpath=lab/tree/notebooks/study.ipynb",
        "https://colab.research.google.com/github/ann/book/blob/launch/notebooks/study.ipynb",
    }
    for path in ("launch/notebooks/study.ipynb", "html/downloads/study-with-solutions.ipynb"):
        first = nbformat.read(out / path, 4).cells[0].source
        (wheel,) = re.findall(r'"https://ann.github.io/book/(.*)"', first)
        assert (out / "html" / unquote(wheel)).is_file()
    assert (out / "launch" / (out / "launch/requirements.txt").read_text().strip()).is_file()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--only", "stdy"], "Did you mean 'study'"),
        (["--out", "."], "is an input"),
        (["--out", "book/site"], "among the book's sources"),
        (["--source", "book"], "lacks _toc.yml"),
        (["--repository", "ann/book"], "must look like https://github.com/OWNER/NAME"),
        (["--site", "https://example.org"], "needs --repository"),
        (["--reps", "0"], "not in the range"),
    ],
)
def test_mistakes_fail_before_any_work(words, message, rebuild):
    result, ran = rebuild(*words)
    assert result.exit_code != 0 and message in result.output and not ran


def test_copy_refuses_a_folder_in_use(built, command):
    assert "not an empty folder" in command("copy", built).output


def test_the_shipped_book_lists_every_page_and_keeps_no_output():
    listed = {page.file for page in Contents(resource()).pages.values()}
    notebooks = list(resource("notebooks").glob("*.ipynb"))
    assert listed == {*resource("book").rglob("*.md"), *notebooks}
    for path in notebooks:
        assert not any(cell.outputs for cell in code_cells(nbformat.read(path, 4)))
