import shutil
from pathlib import Path

import nbformat
import pytest
from click.testing import CliRunner
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import nestwise
from nestwise import cli


@pytest.fixture(scope="session")
def write_notebook():
    """Write cells given as (kind and tags, source), such as ("code hide-input", "x = 1")."""

    def write(path, *cells):
        made = []
        for label, source in cells:
            kind, *tags = label.split()
            made.append(
                (new_code_cell if kind == "code" else new_markdown_cell)(source, metadata={"tags": tags})
            )
        kernel = {"name": "python3", "language": "python", "display_name": "Python 3"}
        path.parent.mkdir(parents=True, exist_ok=True)
        nbformat.write(new_notebook(cells=made, metadata={"kernelspec": kernel}), path)
        return path

    return write


@pytest.fixture(scope="session")
def command():
    """Call `nestwise` in this process. A traceback, which no user should see, fails the test."""
    return lambda *words: CliRunner().invoke(cli.main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="session")
def contents():
    """Map each file below a folder to its bytes."""
    return lambda folder: {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.fixture
def package_copy(tmp_path):
    """A folder for PYTHONPATH with a copy of the library, laid out as a wheel installs it."""
    from nestwise.resources import resource

    copy = tmp_path / "site/nestwise"
    shutil.copytree(Path(nestwise.__file__).parent, copy)
    shutil.copytree(resource("book/_static"), copy / "_compendium/book/_static", dirs_exist_ok=True)
    return copy.parent
