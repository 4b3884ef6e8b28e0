"""The scorecard page's reading of the file that the studies write."""

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from nestwise import page
from nestwise.publish import exhibits
from nestwise.publish.verdicts import conclusions, differences, read_scorecard
from nestwise.studies.causes import Cause
from nestwise.studies.rule import number
from nestwise.studies.scorecard import COLUMNS, Claim, Rerun, Scorecard


@pytest.fixture
def card():
    """A run is the value of the second claim here."""
    claims = [
        Claim(
            "a", "Table 1", "agrees", "0.100", lambda _: number("0.100", 0.1004, 0.001, 0.001), is_entry=True
        ),
        Claim(
            "b",
            "Table 1",
            "<i>slope</i>",
            "0.100",
            lambda run: number("0.100", run, 0.001, 0.001),
            cause=Cause("Edges", "Fits <u>were</u> left out.", "boundary dropped"),
        ),
        Claim(
            "ols_se_two",
            "Results",
            "share",
            "-35 to -30",
            lambda _: number("35", 9.937, 3.311, 0),
            "Figure 2",
        ),
    ]
    readings = {"15 points": Rerun(lambda: 0.3), "boundary dropped": Rerun(lambda: 0.1, every_claim=True)}
    return Scorecard("sparse", True, claims, 0.23456, readings)


@pytest.fixture
def shown(monkeypatch):
    """Return the HTML and Markdown that has been displayed so far."""
    outputs = []
    for module in (page, exhibits):
        monkeypatch.setattr(
            module, "display", lambda output, **_: outputs.append(getattr(output, "data", ""))
        )
    return lambda: BeautifulSoup("".join(text for text in outputs if isinstance(text, str)), "html.parser")


def test_an_absent_file_has_no_rows(tmp_path):
    rows = read_scorecard(tmp_path / "scorecard.csv")
    assert rows.empty
    assert list(rows.columns) == COLUMNS


def test_a_difference_reads_as_a_sentence_and_links_to_its_exhibit(card):
    page.save(card.table(), "scorecard")
    rows = read_scorecard(page.results_folder() / "scorecard.csv")
    assert rows["link"].tolist()[1:] == [
        f"notebooks/sparse.html#exhibit-{name}" for name in ("table-1", "figure-2")
    ]
    slope, share = BeautifulSoup(differences(rows).data, "html.parser").select(".nw-cause")
    assert slope.b.text == "Edges" and slope.select_one(".nw-row").text.replace("\xa0", " ") == (
        "Table 1: <i>slope</i>. ≠ differs. The paper: 0.100. We find 0.235 (Monte Carlo error 0.001). "
        "Fits <u>were</u> left out."
    )
    assert "The paper: -35 to -30. We find 9.9 (Monte Carlo error\xa03.3)" in share.text
    assert "Unexplained" in share.text
    assert "Does not hold.</b> With two rows a group, that shortfall" in conclusions(rows).data
    assert share.a["href"] == "./sparse.html#exhibit-figure-2"


def test_the_rows_of_an_earlier_release_are_kept_and_read(card):
    path = page.results_folder() / "scorecard.csv"
    path.write_text(",".join(COLUMNS[:8]) + "\ntwostep,Section 4,old,1,2,,differs,A note.\n")
    assert "A note." in differences(read_scorecard(path)).data
    page.scorecard(card)
    rows = read_scorecard(path)
    assert list(pd.read_csv(path)) == COLUMNS and rows["claim"].tolist()[-1] == "old"


def test_an_exhibit_has_its_anchor_verdict_marks_and_files(card, shown):
    chapter = page.exhibits("sparse", card)
    table = pd.DataFrame({"Ours": [f"0.100{card.mark('a')}", f"0.235{card.mark('b')}"]}, ["a", "<b>"])
    chapter.table("Table 1", "Slopes.", table, data=table)
    chapter.figure("Figure 2", plt.figure(), "Shares.", "Nothing.", table)
    caption = shown().select_one("#exhibit-table-1").text.replace("\xa0", " ")
    assert "Verdicts: ≠ differs 1, ✓ reproduced 1." in caption
    assert [cell.text for cell in shown().select("td.nw-differs")] == ["0.235\xa0≠"]
    assert shown().select("tbody th")[1].text == "<b>" and shown().select_one("#exhibit-figure-2")
    files = [page.results_folder().parent / link["href"] for link in shown().select("a.nw-file")]
    assert [file.name for file in files] == [
        "sparse-table-1.csv",
        "sparse-figure-2.csv",
        "sparse-figure-2.pdf",
    ]
    assert all(file.stat().st_size for file in files)


def test_the_reason_stands_above_its_exhibit_and_a_reproduced_entry_has_only_a_mark(card, shown):
    table = pd.DataFrame({"Ours": [f"0.100{card.mark('a')}"]})
    page.exhibits("sparse", card).table("Table 1", "Slopes.", table, data=table)
    assert "left out" in shown().select_one("#exhibit-table-1 + .nw-differences").text
    assert shown().select_one("td.nw-reproduced").text == "0.100\xa0✓" and "agrees" not in shown().text


def test_a_caption_keeps_the_rows_of_another_part_of_the_paper_apart(card, shown):
    page.exhibits("sparse", card).figure("Figure 2", plt.figure(), "Shares.", "Nothing.", None)
    assert (
        shown().select_one(".nw-tally").text == "Claims of the paper's Results that it tests: ≠\xa0differs 1."
    )


def test_the_account_tells_the_tested_causes_and_lists_the_rest(card, shown):
    stories = card.stories({"15 points": "Integration.", "boundary dropped": "Boundaries."})
    page.exhibits("sparse", card).account(*stories)
    text = shown().text
    assert "Integration." not in text and "Boundaries. When we redo the study that way, 1 row agrees" in text
    assert "share" in text and "slope" not in text
