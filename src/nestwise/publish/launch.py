"""Binder and Colab. Both open notebooks from a branch of a GitHub repository, which a build writes."""

import json
import re
from dataclasses import dataclass
from importlib.metadata import requires
from pathlib import Path
from urllib.parse import quote
from zipfile import ZipFile

import nbformat
import yaml
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from nestwise.errors import DataError
from nestwise.publish import pack

BRANCH = "launch"  # as in .github/workflows/pages.yml
_GITHUB = re.compile(r"https://github\.com/(?P<owner>[\w-]+)/(?P<name>[\w.-]+?)(?:\.git)?/?")
# Only a build needs these, or the host has its own: Colab breaks if its kernel is upgraded.
_NOT_FOR_A_NOTEBOOK = ("ipykernel", "ipython", "jupyter-", "nbclient", "papermill", "sphinx-")
_INSTALL = """\
# Install nestwise if it is missing, as it is on Colab. This takes a minute or two.
import importlib.util
import subprocess
import sys

if importlib.util.find_spec("nestwise") is None:
    wheel = {wheel}
    needed = {needed}
    pip = [sys.executable, "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, *needed], check=True)
    subprocess.run([*pip, "--no-deps", wheel], check=True)
    importlib.invalidate_caches()
    print("nestwise is installed. If an import now fails, restart the kernel and run the cells again.")"""


@dataclass(frozen=True)
class Repository:
    """The address of a book's repository on GitHub, and of the `site` that serves the built book."""

    url: str
    site: str

    @classmethod
    def at(cls, url: str, site: str | None = None) -> "Repository":
        """Check the addresses. By default the site is the repository's GitHub Pages."""
        found = _GITHUB.fullmatch(url)
        if not found:
            raise DataError(
                f"--repository must look like https://github.com/OWNER/NAME, not {url!r}. "
                "Colab opens notebooks only from GitHub."
            )
        if site and not re.match(r"https?://\S+$", site):
            raise DataError(f"--site must be the book's address, starting with https://, not {site!r}.")
        host = f"{found['owner'].lower()}.github.io"
        pages = f"https://{host}" if found["name"].lower() == host else f"https://{host}/{found['name']}"
        return cls(f"https://github.com/{found['owner']}/{found['name']}", (site or pages).rstrip("/"))

    def add_buttons(self, settings: Path) -> None:
        """Turn the theme's launch buttons on in a staged ``_config.yml``."""
        config = yaml.safe_load(settings.read_bytes())
        config["repository"] = {"url": self.url, "branch": BRANCH, "path_to_book": ""}
        config["launch_buttons"] = {
            "notebook_interface": "jupyterlab",
            "binderhub_url": "https://mybinder.org",
            "colab_url": "https://colab.research.google.com",
        }
        settings.write_text(yaml.safe_dump(config, sort_keys=False), "utf-8")

    def with_installer(self, notebook: NotebookNode) -> NotebookNode:
        """Return a copy whose first cell installs the library from the site, if it is missing."""
        needed = [
            line
            for line in requires("nestwise") or []
            if "extra ==" not in line and not line.startswith(_NOT_FOR_A_NOTEBOOK)
        ]
        wheel = f"{self.site}/downloads/{quote(pack.wheel_name())}"
        source = _INSTALL.format(wheel=json.dumps(wheel), needed=json.dumps(needed))
        cell = new_code_cell(source, id="install-nestwise")
        return nbformat.from_dict({**notebook, "cells": [cell, *notebook.cells]})

    def write_branch(self, course_pack: Path, folder: Path) -> None:
        """Write the files of the branch: the course pack with installers, and Binder's settings."""
        with ZipFile(course_pack) as archive:
            archive.extractall(folder.parent)
        folder.with_name(pack.NAME).rename(folder)
        for path in folder.glob("notebooks/**/*.ipynb"):
            nbformat.write(self.with_installer(nbformat.read(path, as_version=4)), path)
        (folder / "requirements.txt").write_text(f"./{pack.wheel_name()}\n")
        (folder / "postBuild").write_text("#!/bin/sh\nnestwise compile\n")
        (folder / "runtime.txt").write_text("python-3.12\n")
