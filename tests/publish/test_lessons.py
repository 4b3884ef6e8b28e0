"""What every lesson has, and that the glossary and the lessons lead to each other."""

import re
from pathlib import Path

import nbformat
import pytest

from nestwise.publish.notebooks import tagged

ROOT = Path(__file__).parents[2]
GLOSSARY = ROOT / "book/reference/glossary.md"
ENTRIES = dict(re.findall(r"^### (.+)\n\n((?:.+\n)+)", GLOSSARY.read_text("utf-8"), re.MULTILINE))
FOUNDATIONS = (ROOT / "_toc.yml").read_text("utf-8").split("caption: Foundations")[1].split("caption:")[0]


def words(text):
    return " ".join(re.sub(r"[*$^]", "", text.replace("-squared", "2")).lower().split())


def prose(path):
    if path.suffix == ".md":
        return path.read_text("utf-8")
    return "\n".join(cell.source for cell in nbformat.read(path, 4).cells)


@pytest.mark.parametrize("name", re.findall(r"file: (\S+)", FOUNDATIONS))
def test_a_lesson_has_an_answer_three_exercises_and_links_to_the_glossary(name):
    path = ROOT / f"{name}.ipynb"
    cells = nbformat.read(path, 4).cells
    assert [sum(tagged(cell, tag) for cell in cells) for tag in ("answer", "exercise")] == [1, 3]
    assert "glossary.md" in prose(path)


def test_a_glossary_entry_leads_to_a_page_that_has_its_term():
    assert len(ENTRIES) > 50
    missing = []
    for term, entry in ENTRIES.items():
        names = [words(name) for name in re.split(r" and |[(),]", term) if name.strip()]
        for link in re.findall(r"\]\(([^)#]+)", entry):
            if not any(name in words(prose(GLOSSARY.parent / link)) for name in names):
                missing.append((term, link))
    assert not missing
