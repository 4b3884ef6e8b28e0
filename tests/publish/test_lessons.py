"""What every lesson has, and that the glossary and the lessons lead to each other."""

import ast
import re
from pathlib import Path

import nbformat
import pytest

from nestwise.publish.notebooks import code_cells, tagged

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


def test_a_link_to_the_glossary_leads_to_a_term_and_not_to_its_letter():
    pages = [*ROOT.glob("notebooks/**/*.ipynb"), *ROOT.glob("book/**/*.md")]
    assert not [path.name for path in pages if re.search(r"glossary\.md#\w\)", prose(path))]


def defined_and_used(code):
    defined, used = set(), set()
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Name(name, ast.Load()):
                used.add(name)
            case ast.Name(name) | ast.FunctionDef(name) | ast.ClassDef(name) | ast.arg(name):
                defined.add(name)
            case ast.alias(name, asname):
                defined.add((asname or name).partition(".")[0])
    return defined, used


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/**/*.ipynb")), ids=lambda path: path.stem)
def test_a_visible_cell_uses_no_name_that_only_folded_cells_define(path):
    visible, folded = set(), set()
    for cell in code_cells(nbformat.read(path, 4)):
        defined, used = defined_and_used(cell.source)
        # A report folds its long list of parameters, which `nestwise list` and the manual show.
        if tagged(cell, "hide-input") and not tagged(cell, "parameters"):
            folded |= defined
        else:
            visible |= defined
            assert not used & folded - visible, cell.source
