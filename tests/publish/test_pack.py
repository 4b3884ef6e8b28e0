"""What the course pack holds and withholds. .ci/check_pack.py installs and runs it."""

import io
import posixpath
import re
import subprocess
import sys
import warnings
from zipfile import ZipFile

import matplotlib as mpl
import nbformat
import numpy as np
import pandas as pd
import pytest

import nestwise as nw
from nestwise.publish.contents import Contents
from nestwise.publish.exercises import for_students
from nestwise.publish.notebooks import code_cells, read_notebook, tagged
from nestwise.publish.pack import write_pack
from nestwise.publish.sources import PROBLEMS, start_edition
from nestwise.resources import resource


@pytest.fixture(scope="module")
def edition(tmp_path_factory):
    """A teacher's copy, with the files that a teacher leaves lying about."""
    source = tmp_path_factory.mktemp("pack") / "copy"
    start_edition(source)
    for name in (f"{PROBLEMS}/results/key.csv", "notebooks/marks.csv", "notebooks/handouts/towns.csv"):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text("a\n1\n")
    return source


@pytest.fixture(scope="module")
def pack(edition):
    with ZipFile(write_pack(edition.parent, Contents(edition))) as archive:
        return {name.removeprefix("nestwise-course/"): archive.read(name) for name in archive.namelist()}


def notebook(data):
    return nbformat.reads(data.decode(), 4)


def test_no_solution_and_no_key_is_in_the_pack_or_its_wheel(pack):
    (wheel,) = (ZipFile(io.BytesIO(data)) for name, data in pack.items() if name.endswith(".whl"))
    everything = pack | {name: wheel.read(name) for name in wheel.namelist()}
    handed = {
        c.source for n, data in everything.items() if n.endswith(".ipynb") for c in notebook(data).cells
    }
    cells = [cell for path in resource("notebooks").rglob("*.ipynb") for cell in read_notebook(path).cells]
    secret = {cell.source for cell in cells if tagged(cell, "solution")}
    assert any("schools-key" in source for source in secret) and not secret & handed
    assert f"{PROBLEMS}/schools.ipynb" in pack
    assert [name for name in pack if name.endswith(".csv")] == ["notebooks/handouts/towns.csv"]


def test_the_wheel_is_sound_and_holds_the_library_and_its_data(pack, tmp_path):
    (name,) = (name for name in pack if name.endswith(".whl"))
    (tmp_path / name).write_bytes(pack[name])
    # This checks each file against the wheel's record.
    subprocess.run([sys.executable, "-m", "wheel", "unpack", name], cwd=tmp_path, check=True)
    (unpacked,) = tmp_path.glob("*+student")
    assert (unpacked / "nestwise/_compendium/data/examples/hsb82.csv.gz").is_file()
    assert (unpacked / "nestwise/__init__.pyi").is_file()
    assert "MIT" in next(unpacked.glob("*.dist-info/licenses/LICENSE")).read_text()


def test_every_link_of_a_student_notebook_leads_to_a_file_of_the_pack(pack):
    targets = {
        posixpath.normpath(posixpath.join(posixpath.dirname(name), link))
        for name, data in pack.items()
        if name.endswith(".ipynb")
        for cell in notebook(data).cells
        if cell.cell_type == "markdown"
        for link in re.findall(r"\]\(([^()\s#:]+)[#)]", cell.source)
    }
    assert "book/reference/data-sources.md" in targets and targets <= set(pack)


def test_the_pack_opens_on_its_pages_in_the_books_order_and_gives_its_size(pack, edition):
    (listing,) = notebook(pack["contents.ipynb"]).cells
    links = re.findall(r"\]\((.+)\)", listing.source)
    assert links == [*Contents(edition).pages, f"{PROBLEMS}/schools.ipynb"]
    assert b'"contents.ipynb"' in pack["start.py"] and listing.source.encode() in pack["README.md"]
    assert b" GB" in pack["README.md"]


def test_a_student_meets_the_answer_and_the_plotting_code_folded(pack):
    lesson = notebook(pack["notebooks/clustering.ipynb"])
    (answer,) = (cell.source for cell in lesson.cells if "Short answer" in cell.source)
    assert answer.startswith("<details>") and "How often does ordinary regression" not in answer
    folded = [cell.metadata.get("jupyter", {}).get("source_hidden", False) for cell in code_cells(lesson)]
    assert any(folded) and folded == [tagged(cell, "hide-input") for cell in code_cells(lesson)]


def test_the_starter_explains_a_missing_wheel(pack, tmp_path):
    (tmp_path / "start.py").write_bytes(pack["start.py"])
    result = subprocess.run([sys.executable, tmp_path / "start.py"], capture_output=True, text=True)
    assert result.returncode == 1 and "Unpack the whole zip" in result.stderr


def test_a_problem_set_cannot_be_made_a_page(tmp_path):
    (tmp_path / "_config.yml").touch()
    (tmp_path / "_toc.yml").write_text(f"root: {PROBLEMS}/schools")
    with pytest.raises(nw.DataError, match="would show the key"):
        Contents(tmp_path)


def test_the_key_answers_each_students_own_sample():
    def run(version, seed):
        names = {"seed": seed, "students": 2}
        for cell in code_cells(version):
            if not tagged(cell, "parameters"):
                exec(cell.source, names)
        return names

    teacher = read_notebook(resource(f"{PROBLEMS}/schools.ipynb"))
    with warnings.catch_warnings(), mpl.rc_context():  # `page.setup` changes both
        pupils = run(for_students(teacher), 2)["pupils"]
        run(teacher, 0)
    key = pd.read_csv(nw.page.results_folder() / "schools-key.csv", index_col="seed")
    assert key["1: ICC"].nunique() == 3

    # With schools of one size, REML has closed forms: the analysis of variance, and least squares.
    def components(name):
        within = pupils.groupby("school")[name].var().mean()
        return means[name].var() - within / 12, within

    means = pupils.groupby("school")[["ses", "mAch"]].mean()
    own = pupils["ses"] - pupils["school"].map(means["ses"])
    contextual = np.polyfit(means["ses"], means["mAch"], 1)[0] - np.polyfit(own, pupils["mAch"], 1)[0]
    corrected = contextual * means["ses"].var() / components("ses")[0]
    found = key.loc[2, ["1: between", "1: within", "5: contextual", "6: corrected"]]
    assert list(found) == pytest.approx([*components("mAch"), contextual, corrected], rel=1e-5)  # the search
