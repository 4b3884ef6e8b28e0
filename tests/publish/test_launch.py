"""The cell that installs the library for Binder and Colab. test_build.py has their buttons."""

import os
import subprocess
import sysconfig
import threading
import venv
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import nbformat
import pytest

import nestwise as nw
from nestwise.publish import pack
from nestwise.publish.contents import Contents
from nestwise.publish.launch import Repository

NOT_INSTALLED = ("jupyter_book", "nbclient", "papermill", "sphinx")  # by the cell, among others


@pytest.mark.parametrize(
    ("url", "site"),
    [
        ("https://github.com/Ann/my.book.git", "https://ann.github.io/my.book"),
        ("https://github.com/ann/ann.github.io/", "https://ann.github.io"),
    ],
)
def test_the_site_is_the_repositorys_pages(url, site):
    assert Repository.at(url).site == site


@pytest.mark.parametrize(
    "addresses", [["https://gitlab.com/ann/book"], ["ann/book"], ["https://github.com/ann/book", "ann.org"]]
)
def test_an_address_that_cannot_work_is_refused(addresses):
    with pytest.raises(nw.DataError, match="must"):
        Repository.at(*addresses)


@pytest.fixture
def python_without_nestwise(tmp_path):
    """A new environment that sees this one's packages, but for nestwise and the tools of a build."""
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin") / "python"
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        left_out = "nestwise" in path.name or path.name.startswith(("pip", "setuptools", *NOT_INSTALLED))
        if not left_out and path.suffix != ".pth" and not (packages / path.name).exists():
            (packages / path.name).symlink_to(path)
    return python


def test_the_first_cell_installs_from_a_served_book_once(tmp_path, python_without_nestwise):
    (tmp_path / "_config.yml").touch()
    (tmp_path / "_toc.yml").write_text("root: notebooks/clustering")
    asked = []

    class Site(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Site, directory=tmp_path)) as server:
        repository = Repository.at("https://github.com/ann/book", f"http://127.0.0.1:{server.server_port}/")
        repository.write_branch(pack.write_pack(tmp_path, Contents(tmp_path)), tmp_path / "downloads")
        cell = nbformat.read(tmp_path / "downloads/notebooks/clustering.ipynb", 4).cells[0].source
        use = "import nestwise as nw\nfrom nestwise.publish import exhibits, page, report_page\n"
        use += "print(len(nw.datasets.load('hsb82')), nw.__file__)"
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        env |= {"PIP_NO_INDEX": "1", "PIP_COMPILE": "0", "PIP_NO_CACHE_DIR": "1", "NO_PROXY": "127.0.0.1"}
        run = partial(subprocess.run, env=env, cwd=tmp_path, capture_output=True, text=True)
        threading.Thread(target=server.serve_forever).start()
        try:
            first = run([python_without_nestwise, "-c", f"{cell}\n{use}"])
            second = run([python_without_nestwise, "-c", cell])
        finally:
            server.shutdown()
    assert "7185" in first.stdout and str(tmp_path / "env") in first.stdout, first.stderr
    assert (second.returncode, second.stdout) == (0, "") and len(asked) == 1
