"""What users stored or wrote with a release still works, or the upgrade step does.

released/make.sh made the archives: an edition and an output folder of each release.
"""

import ast
import inspect
import pkgutil
import re
import shutil
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import nestwise as nw
from nestwise.publish.contents import Contents
from nestwise.publish.imports import check_imports
from nestwise.publish.notebooks import code_cells, read_notebook
from nestwise.resources import resource

RELEASED = Path(__file__).parent / "released"
RELEASES = ["0.1.0", "0.2.0"]


@pytest.fixture
def unpack(tmp_path):
    def unpacked(name, release):
        shutil.unpack_archive(RELEASED / f"{name}-{release}.tar.xz", tmp_path, filter="data")
        return tmp_path / name

    return unpacked


def resolved(dotted):
    """Follow attributes first, as the code does: `nestwise.plot.dot` may be both a function and a module."""
    parent, _, name = dotted.rpartition(".")
    found = getattr(resolved(parent), name, None) if parent else None
    return pkgutil.resolve_name(dotted) if found is None else found


def broken(names):
    """Return the names that do not resolve, or that do not take the arguments of their call."""
    faults = set()
    for dotted, call in names:
        try:
            value = resolved(dotted)
            if call and (inspect.isfunction(value) or inspect.isclass(value)):
                keywords = {word.arg: None for word in call.keywords}
                starred = None in keywords or any(isinstance(each, ast.Starred) for each in call.args)
                if not starred:
                    inspect.signature(value).bind(*call.args, **keywords)
        except (ImportError, AttributeError, TypeError) as error:
            faults.add(f"{dotted}: {error}")
    return faults


def test_every_name_in_the_notebooks_of_0_2_0_resolves_and_takes_its_arguments(unpack, names_used):
    names = []
    for path in unpack("edition", "0.2.0").rglob("*.ipynb"):
        if path.stem == "intervals":  # its study was replaced, and the changelog says what to do
            assert "If you edited `intervals`" in (Path(__file__).parents[2] / "CHANGELOG.md").read_text(
                "utf-8"
            )
            continue
        names += names_used("\n".join(cell.source for cell in code_cells(read_notebook(path))))
    assert len(names) > 1000 and not broken(names)


def test_every_name_in_the_pages_of_0_2_0_resolves_and_takes_its_arguments(unpack, names_used):
    names = []
    for path in unpack("edition", "0.2.0").rglob("*.md"):
        text = path.read_text("utf-8")
        for block in re.findall(r"(?ms)^```python\n(.*?)^```", text):
            names += names_used(block)
        names += [(f"nestwise{rest}", None) for rest in re.findall(r"`(?:nw|nestwise)((?:\.\w+)+)", text)]
    assert ("nestwise.estimators.linear.fit_many", None) in names
    assert len(names) > 200 and not broken(names)


@pytest.mark.parametrize("release", RELEASES)
def test_an_old_edition_builds_with_its_own_pages_and_the_installed_notebooks(
    release, unpack, command, contents, tmp_path, monkeypatch, notebooks_do_not_run
):
    # The pages of the whole API would take most of the time, and every build of the book renders them.
    monkeypatch.setattr(
        "nestwise.publish.api.public_names", lambda: [("nw.check", nw.check), ("nw.plan", nw.plan)]
    )
    edition = unpack("edition", release)
    api = edition / "book/reference/api.md"
    api.write_text(api.read_text("utf-8") + "\nA note of my own.\n", "utf-8")
    settings = edition / "_config.yml"
    settings.write_text(settings.read_text("utf-8").replace("the nestwise developers", "A Teacher"), "utf-8")
    before = contents(edition)

    result = command("build", "--source", edition, "--out", tmp_path / "out")

    assert result.exit_code == 0, result.output
    assert "Your own notebooks: none" in result.output and "you may delete the copies: start" in result.output
    assert contents(edition) == before
    html = tmp_path / "out/html"
    assert all((html / name).with_suffix(".html").is_file() for name in Contents(edition).pages)
    page = BeautifulSoup((html / "book/reference/api.html").read_text("utf-8"), "html.parser")
    assert "A note of my own." in page.text and "A Teacher" in page.text
    built = read_notebook(tmp_path / "out/notebooks/twostep.ipynb")
    assert built.cells == read_notebook(resource("notebooks/twostep.ipynb")).cells
    if release == "0.1.0":  # its page lists the classes by their modules
        assert {"Check", "Plan"} <= {name.text for name in page.select("dl.class > dt .sig-name")}
        assert "LogisticMixedFit is not in this version" in page.text


def test_running_and_saving_an_old_notebook_is_no_edit_but_any_other_change_is(unpack):
    edition = unpack("edition", "0.2.0")
    names = ["centring", "clustering", "counts", "growth"]
    run, reworded, retagged, renamed = (
        nbformat.read(edition / f"notebooks/{name}.ipynb", 4) for name in names
    )
    run.metadata.language_info = {"name": "python", "version": "3.13.1"}
    run.cells.append(nbformat.v4.new_code_cell())
    for cell in code_cells(run):
        cell.update(execution_count=3, outputs=[nbformat.v4.new_output("stream", text="a result")])
        cell.metadata.scrolled = True
    reworded.cells[0].source += "!"
    code_cells(retagged)[1].metadata.tags = ["hide-input"]
    renamed.metadata.title = "Mine"
    for name, notebook in zip(names, (run, reworded, retagged, renamed), strict=True):
        nbformat.write(notebook, edition / f"notebooks/{name}.ipynb")
    assert {name for name, page in Contents(edition).notebooks.items() if page.own} == set(names[1:])


def test_an_unchanged_copy_is_not_replaced_but_can_be_deleted_and_taken(
    unpack, command, contents, monkeypatch
):
    monkeypatch.chdir(unpack("edition", "0.1.0"))
    before = contents(Path())
    assert "delete that file and repeat" in command("take", "twostep").output and contents(Path()) == before
    Path("notebooks/twostep.ipynb").unlink()
    assert command("take", "twostep").exit_code == 0
    assert Path("notebooks/twostep.ipynb").read_bytes() == resource("notebooks/twostep.ipynb").read_bytes()


@pytest.fixture
def edited_twostep(unpack, monkeypatch):
    """The chapter of 0.1.0 as far as step one, and then a cell of a teacher's."""
    monkeypatch.chdir(unpack("edition", "0.1.0"))
    path = Path("notebooks/twostep.ipynb")
    notebook = nbformat.read(path, 4)
    mine = "page.save(pd.DataFrame({'name': labels(pd.Index([7.0])), 'units': [first.n_groups]}), 'mine')"
    notebook.cells[7:] = [nbformat.v4.new_code_cell(mine)]
    nbformat.write(notebook, path)
    return path


def test_an_edited_notebook_runs_once_it_has_the_import_that_the_message_gives(edited_twostep, command):
    before = edited_twostep.read_bytes()
    result = command("run", "twostep", "--workers", 1)
    assert (
        result.exit_code == 1 and "Traceback" not in result.output and edited_twostep.read_bytes() == before
    )
    (advice,) = re.findall(r"In the place of nestwise.data.macro.labels, write `(.*)`", result.output)

    edited_twostep.write_bytes(before.replace(b"from nestwise.data.macro import labels", advice.encode()))
    result = command("run", "twostep", "--workers", 1)
    assert result.exit_code == 0, result.output
    saved = pd.read_csv("_build/results/mine.csv")
    assert saved["name"][0] == 7 and saved["units"][0] > 1


def test_a_build_stops_at_once_at_a_moved_import_and_starting_again_works(edited_twostep, command):
    result = command("build")
    assert result.exit_code == 1 and not Path("_build").exists()
    assert "rename your copy to twostep-old.ipynb, run `nestwise take twostep`" in result.output

    edited_twostep.rename("notebooks/twostep-old.ipynb")
    assert command("take", "twostep").exit_code == 0
    check_imports(
        {name: page.file for name, page in Contents(Path()).pages.items() if page.own and page.is_notebook}
    )
    assert edited_twostep.read_bytes() == resource("notebooks/twostep.ipynb").read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "function"),
    [
        (
            "nestwise.planning.check_result import Check",
            "nestwise.planning.check.result import Check",
            "check",
        ),
        ("nestwise.planning.plan_result import Plan", "nestwise.planning.plan.result import Plan", "plan"),
        (
            "nestwise.models.glmm_fit import LogisticMixedFit",
            "nestwise.models.glmm_fit import GeneralisedMixedFit",
            "glmm",
        ),
    ],
)
def test_the_changelogs_new_imports_give_the_classes_of_the_results(old, new, function):
    with pytest.raises(ImportError):
        exec(f"from {old}")
    names = {}
    exec(f"from {new} as result_class", names)
    assert inspect.signature(getattr(nw, function)).return_annotation is names["result_class"]


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_output_folder_is_accepted_and_its_report_kept(release, unpack, command, contents):
    out = unpack("output", release)
    report = {name: data for name, data in contents(out).items() if "tiny." in name}
    result = command("run", RELEASED / "tiny.ipynb", "-p", "mean", 5, "--out", out, "--workers", 1)
    assert result.exit_code == 0 and str(out / "earlier/tiny-1") in result.output
    assert len(report) == 3 and contents(out / "earlier/tiny-1") == report
    old, new = (pd.read_csv(folder / "results/tiny.csv") for folder in (out / "earlier/tiny-1", out))
    assert list(new["estimate"] - old["estimate"]) == pytest.approx([3, 3, 3])
