"""A small book as a PDF: its contents, its links, and what is folded on the web."""

import nbformat
from click.testing import CliRunner
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from pypdf import PdfReader

from nestwise import cli

TOC = """
format: jb-book
root: book/index
parts: [{caption: Lessons, chapters: [{file: notebooks/long, sections: [{file: book/last}]}]}]
"""


def test_the_contents_give_each_chapters_page_and_links_stay_inside(tmp_path):
    def command(*words):
        result = CliRunner().invoke(cli.main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, result.output

    book = tmp_path / "book"
    command("copy", book)
    (book / "_toc.yml").write_text(TOC)
    (book / "book/index.md").write_text("# Welcome\n\nGo to [the end](last.md#the-end).\n")
    (book / "book/last.md").write_text("# Last words\n\n## The end\n")
    cells = [
        new_markdown_cell("# A long lesson\n\n$\\sqrt{2}$\n\n" + "A paragraph.\n\n" * 80),
        new_code_cell("print('the ' + 'output')  # drawing", metadata={"tags": ["hide-input"]}),
        new_markdown_cell("It is four.", metadata={"tags": ["solution"]}),
    ]
    kernel = {"name": "python3", "language": "python", "display_name": "Python 3"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), book / "notebooks/long.ipynb")
    command("build", "--source", book, "--out", tmp_path / "out", "--pdf")

    assert "../downloads/nestwise.pdf" in (tmp_path / "out/html/book/index.html").read_text("utf-8")
    pdf = PdfReader(tmp_path / "out/html/downloads/nestwise.pdf")
    pages = [" ".join(page.extract_text().split()) for page in pdf.pages]
    assert len(pages) > 5 and pages[-1].startswith("Last words")
    assert f"Welcome 3 Lessons A long lesson 4 Last words {len(pages)}" in pages[1]
    text = " ".join(pages)
    assert "the output" in text and "It is four." in text and "drawing" not in text and "sqrt" not in text
    (link,) = (annotation.get_object() for annotation in pdf.pages[2]["/Annots"])
    assert pdf.get_destination_page_number(pdf.named_destinations[link["/Dest"]]) == len(pages) - 1
