import ast
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from click.testing import CliRunner
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import nestwise
from nestwise import cli
from nestwise.publish.execution import Executor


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


@pytest.fixture(scope="session")
def names_used():
    """List each dotted name of nestwise in some code, with the call that is made of it, or None."""

    def find(code):
        nodes = list(ast.walk(ast.parse(code)))
        aliases, found = {"nw": "nestwise", "nestwise": "nestwise"}, []
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("nestwise"):
                aliases |= {name.asname or name.name: f"{node.module}.{name.name}" for name in node.names}
                found += [(f"{node.module}.{name.name}", None) for name in node.names]
            elif isinstance(node, ast.Import):
                found += [(name.name, None) for name in node.names if name.name.startswith("nestwise")]
        for node in nodes:  # a variable may take over an imported name
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                aliases.pop(node.id, None)
        for node in nodes:
            if isinstance(node, ast.Attribute | ast.Call):
                call = node if isinstance(node, ast.Call) else None
                written = re.fullmatch(r"(\w+)([\w.]*)", ast.unparse(call.func if call else node))
                if written and written[1] in aliases:
                    found.append((aliases[written[1]] + written[2], call))
        return found

    return find


@pytest.fixture
def notebooks_do_not_run(monkeypatch):
    """A build takes each notebook as it is, so that real chapters can be rendered with no simulation."""

    def execute(self, notebook, values, cwd, results):
        return nbformat.from_dict(
            {**notebook, "metadata": {**notebook.metadata, "papermill": {"parameters": {}}}}
        ), []

    monkeypatch.setattr(Executor, "execute", execute)


@pytest.fixture
def package_copy(tmp_path):
    """A folder for PYTHONPATH with a copy of the library, laid out as a wheel installs it."""
    from nestwise.resources import resource

    copy = tmp_path / "site/nestwise"
    shutil.copytree(Path(nestwise.__file__).parent, copy)
    shutil.copytree(resource("book/_static"), copy / "_compendium/book/_static", dirs_exist_ok=True)
    return copy.parent
