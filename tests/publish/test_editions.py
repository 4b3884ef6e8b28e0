"""An edition holds what its teacher changes. The rest comes from the installed book."""

import re
import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest
from bs4 import BeautifulSoup

from nestwise import DataError
from nestwise.publish.contents import Contents
from nestwise.publish.imports import check_imports
from nestwise.publish.links import Links
from nestwise.publish.sources import find_notebook
from nestwise.resources import resource


@pytest.fixture
def edition(tmp_path, command, monkeypatch):
    assert "nestwise take" in command("copy", tmp_path / "course").output
    monkeypatch.chdir(tmp_path / "course")
    return tmp_path / "course"


def own_notebooks(edition):
    return [name for name, page in Contents(edition).notebooks.items() if page.own]


def edit(path, old, new):
    text = Path(path).read_text("utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), "utf-8")


def test_a_new_edition_is_the_whole_book_and_holds_no_notebook_but_the_problem_set(edition, contents):
    assert [name for name in contents(edition) if name.endswith(".ipynb")] == [
        "notebooks/problems/schools.ipynb"
    ]
    assert (edition / "book/teaching.md").is_file()
    assert list(Contents(edition).pages) == list(Contents(resource()).pages) and own_notebooks(edition) == []
    for name in ("centring", "centring.ipynb", "notebooks/centring.ipynb"):
        assert find_notebook(name) == resource("notebooks/centring.ipynb")


def test_a_taken_notebook_is_used_until_it_is_deleted(edition, command):
    assert "Wrote notebooks/centring.ipynb" in command("take", "centring").output
    edit("notebooks/centring.ipynb", "regroupings in exercise 2", "my own words")
    assert own_notebooks(edition) == ["centring"]
    assert re.match("centring [(]your own[)]: .*\n.*my own words", command("list", "centring").output)
    Path("notebooks/centring.ipynb").unlink()
    assert own_notebooks(edition) == [] and "my own words" not in command("list", "centring").output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["growth", "centring"], "rename your file and repeat"),
        (["book/teaching"], "already has book/teaching.md"),
        (["growth", "centering"], "Did you mean 'centring'"),
        (["book/../_toc.yml"], "has no notebook or page"),
        ([], "Name a notebook"),
    ],
)
def test_take_writes_nothing_if_anything_is_wrong(words, message, edition, command, contents):
    Path("notebooks/centring.ipynb").write_bytes(resource("notebooks/growth.ipynb").read_bytes())
    before = contents(edition)
    result = command("take", *words)
    assert result.exit_code != 0 and message in result.output and contents(edition) == before


def test_take_needs_an_edition(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "nestwise copy FOLDER" in command("take", "centring").output and not list(tmp_path.iterdir())


def test_take_all_adds_the_other_notebooks_and_a_deleted_page_can_be_taken(edition, command, contents):
    Path("notebooks/centring.ipynb").write_text("mine")
    Path("book/teaching.md").unlink()
    assert command("take", "--all", "book/teaching.md").exit_code == 0
    installed = {
        f"notebooks/{path.name}": path.read_bytes() for path in resource("notebooks").glob("*.ipynb")
    }
    installed["book/teaching.md"] = resource("book/teaching.md").read_bytes()
    assert (installed | {"notebooks/centring.ipynb": b"mine"}).items() <= contents(edition).items()


@pytest.mark.parametrize("words", [("build", "--out", "."), ("run", "scorecard", "--out", "notebooks")])
def test_an_executed_notebook_cannot_land_among_an_editions_own(words, edition, command):
    assert "Choose another --out" in command(*words).output and not list(edition.glob("notebooks/*.ipynb"))


def test_a_misspelt_line_of_the_contents_gets_a_suggestion(edition):
    edit("_toc.yml", "notebooks/centring", "notebooks/centering")
    with pytest.raises(DataError, match="Did you mean 'notebooks/centring'"):
        Contents(edition)


def test_a_short_course_of_two_files_and_one_edited_lesson(edition, command, notebooks_do_not_run):
    shutil.rmtree("book")
    shutil.rmtree("notebooks")
    chapters = "[{file: notebooks/clustering}, {file: notebooks/centring}, {file: book/reference/lmm}]"
    Path("_toc.yml").write_text(f"format: jb-book\nroot: book/teaching\nchapters: {chapters}\n")
    command("take", "centring")
    edit("notebooks/centring.ipynb", "regroupings in exercise 2", "my own words")

    result = command("build")

    assert result.exit_code == 0, result.output
    assert "Your own notebooks: centring. From the installed nestwise: 1." in result.output
    html = edition / "_build/html"
    assert "my own words" in (html / "notebooks/centring.html").read_text("utf-8")
    assert (html / "_static/book.css").is_file()
    schedule = BeautifulSoup((html / "book/teaching.html").read_text("utf-8"), "html.parser").select_one(
        "table"
    )
    assert [a["href"] for a in schedule.select("a")] == [
        "../notebooks/clustering.html",
        "../notebooks/centring.html",
    ]
    assert "Crossed groups" in schedule.text
    with ZipFile(html / "downloads/nestwise-course.zip") as pack:
        handed = {Path(name).stem: pack.read(name) for name in pack.namelist() if name.endswith(".ipynb")}
    assert set(handed) == {"contents", "clustering", "centring"} and b"my own words" in handed["centring"]


@pytest.mark.parametrize(
    ("page", "link", "mended"),
    [
        ("notebooks/clustering.ipynb", "[a](../book/mine.md#kept)", None),
        ("notebooks/clustering.ipynb", "[a](../book/mine.md#gone)", "[a](../book/mine.md)"),
        ("book/mine.md", "[a](../notebooks/clustering.ipynb#what-to-remember)", None),
        ("book/mine.md", "[a](../notebooks/clustering.ipynb#gone)", "[a](../notebooks/clustering.ipynb)"),
        ("book/mine.md", "[a](/notebooks/growth.ipynb#what-to-remember)", "a"),
        ("book/mine.md", "[a](#likelihood-linear)", None),
        ("book/mine.md", "[a](#likelihood-gone) {ref}`b <likelihood-gone>`", "a b"),
        # The teacher's own slips stay, so that the build reports them.
        ("book/mine.md", "[a](mine.md#misspelt)", None),
        ("book/mine.md", "[a](../notebooks/grwoth.ipynb)", None),
    ],
)
def test_only_links_that_nobody_got_wrong_are_mended(page, link, mended, edition):
    Path("book/mine.md").write_text("# Mine\n\n## Kept\n")
    chapters = "[{file: notebooks/clustering}, {file: book/reference/likelihoods}]"
    Path("_toc.yml").write_text(f"root: book/mine\nchapters: {chapters}\n")
    contents = Contents(edition)
    assert Links(contents, contents.pages.values()).mended(link, contents.pages[page]) == (mended or link)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (
            "from nestwise.planning.check_result import Check",
            "`from nestwise.planning.check.result import Check`",
        ),
        (
            "%time 1\nfrom nestwise.planning.plan_result import Plan",
            "`from nestwise.planning.plan.result import Plan`",
        ),
        ("from nestwise.data import macro", "`from nestwise.design import macro`"),
        ("import nestwise.data.macro as m", "write `nestwise.design.macro`"),
        ("from nestwise.old.twostep.study import SEED", "`from nestwise.studies.twostep.study import SEED`"),
        (
            "from nestwise.studies.scorecard import VERDICTS",
            "There is no nestwise.studies.scorecard.VERDICTS",
        ),
    ],
)
def test_a_moved_import_is_told_its_new_place(code, advice, tmp_path, write_notebook):
    with pytest.raises(DataError, match=re.escape(advice)) as refusal:
        check_imports({"mine.ipynb": write_notebook(tmp_path / "mine.ipynb", ("code", code))})
    assert "nestwise take" not in str(refusal.value)  # no installed notebook has this name


def test_imports_that_work_or_may_fail_pass(tmp_path, write_notebook):
    guarded = "try:\n    import nestwise.data\nexcept ImportError:\n    pass"
    cells = [("code", code) for code in (guarded, "from nestwise.plot import *", "import absent", "x = (")]
    assert check_imports({"mine.ipynb": write_notebook(tmp_path / "mine.ipynb", *cells)}) is None
