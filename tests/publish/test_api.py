"""Which names get a page. tests/browser checks the pages, and searches for them."""

import nestwise as nw
from nestwise.publish.api import Reference, public_names
from nestwise.resources import resource


def test_every_public_name_has_a_page_and_a_line_in_the_index():
    reference = Reference()
    names = {f"nw.{name}" for name in nw.__all__ if callable(getattr(nw, name))}
    names |= {f"nw.plot.{name}" for name in nw.plot.__all__ if not name.isupper()}
    names |= {"nw.datasets.load", "nw.page.figure", "Fit", "LinearMixedFit", "EdvFit", "Plan", "Simulation"}
    names |= {
        "nw.studies.contextual.Design",
        "nw.reports.report_check",
        "ReportPage",
        "Exhibits",
        "ThreeLevel",
    }
    assert names <= set(reference.entries)
    index = reference.index("api")
    assert [name for name in names if f"(/api/{name}.md)" not in index] == []
    assert "nw.page.display" not in reference.entries  # only imported there


def test_every_public_constant_is_explained_on_the_api_page():
    text = resource("book/reference/api.md").read_text("utf-8")
    constants = [name for name, value in public_names() if not callable(value)]
    assert "nw.plot.BLUE" in constants and [name for name in constants if f"`{name}`" not in text] == []


def test_pages_do_not_collide_where_file_names_ignore_case():
    names = list(Reference().entries)
    assert len({name.lower() for name in names}) == len(names)


def test_a_new_name_needs_no_edit(monkeypatch):
    def refit() -> "Fit":  # noqa: F821
        """Fit a | b again."""

    refit.__module__ = "nestwise.elsewhere"
    monkeypatch.setattr(nw, "refit", refit, raising=False)
    monkeypatch.setattr(nw, "__all__", [*nw.__all__, "refit"])
    reference = Reference()
    assert r"(/api/nw.refit.md) | Fit a \| b again. |" in reference.index("api")
    assert "(Fit.md)" in reference.page("nw.refit")
