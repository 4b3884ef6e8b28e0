"""Notebooks are users' programs: they use the names that the API page documents."""

import nbformat
import pytest

from nestwise.publish.api import public_names
from nestwise.resources import resource

NOTEBOOKS = sorted(resource("notebooks").glob("*.ipynb")) + sorted(
    resource("notebooks").glob("problems/*.ipynb")
)

# A chapter that reports a study may also use the modules that lay out and judge that study's results.
# They serve that chapter alone, and change with it. No lesson, report or explorer belongs in this table.
STUDY_MODULES = {
    "contextual": ["contextual"],
    "contextual-readings": ["contextual", "readings"],
    "contextual-beyond": ["contextual"],
    "contextual-sampled": ["contextual.sampling"],
    "contextual-slopes": ["contextual.moderation"],
    "contextual-stabilised": ["contextual"],
    "sparse": ["sparse"],
    "sparse-readings": ["sparse", "readings"],
    "sparse-beyond": ["sparse"],
    "sparse-outcomes": ["sparse.outcomes", "contextual.tables.with_error"],
    "twostep": ["twostep"],
    "twostep-readings": ["twostep", "readings"],
    "twostep-beyond": ["twostep"],
    "twostep-repeated": ["twostep", "contextual.tables.with_error"],
    "intervals": ["intervals"],
    "scorecard": ["causes", "rule"],
}


def undocumented(names, further=()):
    documented = [name.replace("nw", "nestwise", 1) for name, _ in public_names()]
    allowed = [*documented, "nestwise.limits", *(f"nestwise.studies.{module}" for module in further)]
    homes = {name.rpartition(".")[0] for name in documented} | {"nestwise.studies"}
    return {
        name
        for name, _ in names
        if name not in homes and not any(f"{name}.".startswith(f"{other}.") for other in allowed)
    }


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_uses_documented_names_only(path, names_used):
    cells = nbformat.read(path, 4).cells
    names = names_used("\n".join(cell.source for cell in cells if cell.cell_type == "code"))
    assert names and not undocumented(names, STUDY_MODULES.get(path.stem, []))


@pytest.mark.parametrize(
    "code",
    [
        "from nestwise.plot.theme import BLUE",
        "from nestwise.plot import theme",
        "import nestwise.design.macro",
        "nw.reports.inputs.quoted('a b')",
        "from nestwise import page\npage.display(1)",
        "from nestwise.studies import sparse\nsparse.theory",
    ],
)
def test_an_inner_name_is_noticed_however_it_is_reached(code, names_used):
    assert undocumented(names_used(code))
