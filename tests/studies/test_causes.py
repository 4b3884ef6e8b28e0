"""A row that differs has a reason in words, and the readings say what became of its cause."""

import pandas as pd
import pytest

from nestwise.plot.readings import reading_grid
from nestwise.studies import causes, conclusions
from nestwise.studies.causes import Cause
from nestwise.studies.readings import history
from nestwise.studies.rule import number
from nestwise.studies.scorecard import Claim, Rerun, Scorecard

MAIN = {"a": (2, 0), "b": (1, 0), "c": (1, 0), "d": (3, 0)}  # a value and its error; the paper has 1
EDGES = Cause("Edges", "Fits were left out.", "boundary dropped")


def card_of(readings, cause=EDGES):
    """Row a has the `cause`, and row d none."""
    claims = [
        Claim(
            k,
            "Table 1",
            k,
            "1.00",
            lambda run, k=k: number("1.00", *run[k], 0),
            cause=cause if k in "ab" else causes.UNKNOWN,
        )
        for k in MAIN
    ]
    return Scorecard("sparse", True, claims, MAIN, readings)


def reading(every_claim=True, precise=None, **changes):
    return Rerun(lambda: MAIN | changes, every_claim, (), precise)


def evidence(card):
    return causes.evidence(card.readings())


@pytest.fixture
def card():
    return card_of(
        {
            "15 points": reading(),
            "boundary dropped": reading(a=(1, 0), b=(3, 0), d=(4, 0)),
            "covariance free": reading(d=(1, 0), b=(3, 0), c=(3, 0)),
            "algebra": reading(False, a=(5, 0), d=(2.5, 0)),
        }
    )


def test_the_rows_are_the_same_with_and_without_readings(card):
    rows = card_of({}).table()
    pd.testing.assert_frame_equal(rows, card.table())
    assert rows["verdict"].tolist() == ["differs", "reproduced", "reproduced", "differs"]
    assert rows["cause"].tolist() == ["Edges", "", "", "Unexplained"]
    assert rows["reason"][0] == "Fits were left out." and rows["reason"].str.endswith(".").all()


def test_a_reading_that_fits_counts_only_for_the_cause_that_we_propose(card):
    found = card.readings()
    assert card.under["covariance free"]["d"].verdict == "reproduced"
    assert found.loc[found["explains"], ["claim", "reading"]].to_numpy().tolist() == [
        ["a", "boundary dropped"]
    ]
    assert "cause for 1**" in card.tally() and "**1 unexplained**" in card.tally()


def test_the_evidence_tells_what_the_reading_did_with_its_price(card):
    assert evidence(card) == {
        "Edges": "When we redo the study that way, 1 row agrees with the paper. But 1 other row would then "
        "differ."
    }
    assert card.stories({"boundary dropped": "My story."})[0].startswith("My story. When we redo")
    assert card.stories({})[0].startswith("**Edges.** Fits were left out. When")


def test_a_cause_that_its_reading_does_not_bear_out_says_so():
    card = card_of({"threshold": reading(False, a=(4, 0))}, Cause("Signs", "A sign.", "threshold"))
    told = evidence(card)["Signs"]
    assert "1 row still differs" in told and "did not redo" in told and "weaker evidence" in told
    assert not card.readings()["explains"].any()
    assert "*threshold*" in history("sparse", card.under) and "second" not in history("sparse", ["15 points"])


@pytest.mark.parametrize(("value", "words"), [(1.0, "1 row agrees"), (1.2, "1 row still differs")])
def test_an_inconclusive_row_is_run_once_more_and_the_result_stands(value, words):
    asked = []

    def precise(keys):
        asked.append(keys)
        return {"a": (value, 0.01)}

    card = card_of({"boundary dropped": reading(precise=precise, a=(1.1, 0.1), b=(1, 0.1))})
    assert asked == [["a"]] and words in evidence(card)["Edges"]
    assert card.readings()["precise"].tolist() == [True, False, False, False]


def test_a_file_of_readings_from_the_last_release_gives_no_evidence(card):
    assert causes.evidence(card.readings().drop(columns=["cause", "proposed"])) == {}


@pytest.mark.parametrize(
    ("verdicts", "standing"),
    [
        (["reproduced", "inconclusive"], "holds"),
        (["reproduced", "differs"], "holds in part"),
        (["inconclusive", "differs"], "does not hold"),
        (["inconclusive", "not checkable"], "open"),
        (["not checkable"], "not checked"),
    ],
)
def test_a_conclusion_stands_as_its_rows_do(verdicts, standing):
    assert conclusions.standing(pd.Series(verdicts)) == standing


def test_the_figure_shows_every_reading(card):
    ax = reading_grid(card.readings()).axes[0]
    drawn = pd.Series({line.get_label(): list(line.get_xdata()) for line in ax.lines})
    assert drawn[["differs", "not touched", "agrees"]].tolist() == [[0, 0, 2, 4], [1, 1, 3], [2, 3]]
    assert sorted(text.get_text() for text in ax.texts) == ["0", "1", "2", "first list", "second list"]
