"""Exercises and their solutions, from the cell tags ``exercise``, ``solution`` and ``answer``."""

from copy import deepcopy
from itertools import groupby

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from nestwise.publish.notebooks import tagged

_GUESS = "Guess first, then open the answer"


def _is_solution(cell: NotebookNode) -> bool:
    return tagged(cell, "solution")


def folded(notebook: NotebookNode) -> NotebookNode:
    """Return a copy for a web page: each exercise in a box, each solution and answer folded away."""
    copy = deepcopy(notebook)
    cells: list[NotebookNode] = []
    for solution, run in groupby(copy.cells, _is_solution):
        if solution:
            opening = new_markdown_cell('<details class="nw-solution"><summary>Solution</summary>')
            cells += [opening, *run, new_markdown_cell("</details>")]
        else:
            cells += run
    for cell in cells:
        if tagged(cell, "exercise") and cell.cell_type == "markdown":
            cell.source = f'<div class="nw-exercise">\n\n{cell.source}\n\n</div>'
        _fold_answer(cell)
    copy.cells = cells
    return copy


def for_students(notebook: NotebookNode) -> NotebookNode:
    """Return a copy with an empty cell in the place of each solution, and the puzzle's answer folded."""
    copy = deepcopy(notebook)
    cells: list[NotebookNode] = []
    for number, (solution, run) in enumerate(groupby(copy.cells, _is_solution)):
        if solution:
            cells.append(new_code_cell("# Your answer", id=f"answer-{number}"))
        else:
            cells += run
    for cell in cells:
        _fold_answer(cell)
    copy.cells = cells
    return copy


def _fold_answer(cell: NotebookNode) -> None:
    if tagged(cell, "answer") and cell.cell_type == "markdown":
        cell.metadata.tags.remove("answer")  # so that it is folded only once
        cell.source = f"<details><summary>{_GUESS}</summary>\n\n{cell.source}\n\n</details>"
