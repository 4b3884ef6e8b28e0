"""The scorecard page's reading of the file that the studies write."""

from nestwise import page
from nestwise.publish.verdicts import differences, read_scorecard
from nestwise.studies.scorecard import COLUMNS, Scorecard


def test_an_absent_file_has_no_rows(tmp_path):
    rows = read_scorecard(tmp_path / "scorecard.csv")
    assert rows.empty
    assert list(rows.columns) == COLUMNS


def test_only_differences_are_listed_and_as_they_were_written(tmp_path, monkeypatch):
    monkeypatch.setenv("NESTWISE_RESULTS", str(tmp_path))
    card = Scorecard("sparse", full_size=True)
    card.number("Table 1", "agrees", "0.100", 0.1004, 0.001)
    card.number("Table 1", "<i>slope</i>", "0.100", 0.23456, 0.001, why="A known cause.")
    card.claim("Results", "range", "-10% to -15%", "-3% to -4%", False, predicate="it overlaps.")
    card.number("Results", "percentage", "35", 9.937, 3.311)
    page.save(card.table(), "scorecard")

    html = differences(read_scorecard(tmp_path / "scorecard.csv")).data
    assert "agrees" not in html
    assert "&lt;i&gt;slope" in html
    assert "Paper: <b>0.100</b>. Ours: <b>0.235</b> ± 0.001" in html
    assert "Ours: <b>9.9</b> ± 3.3" in html
    assert "A known cause." in html
    assert "Paper: <b>-10% to -15%</b>. Ours: <b>-3% to -4%</b>." in html
