"""`aggregation` against R's package multilevel and against its population; and the path diagram."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

SOLDIERS = nw.datasets.load("lq2002")
TSIG = ["TSIG01", "TSIG02", "TSIG03"]


@pytest.mark.parametrize("name", ["LEAD", "TSIG", "HOSTIL"])
def test_it_matches_the_package_multilevel(oracle, name):
    theirs = oracle("aggregation")[name]
    table = nw.aggregation(SOLDIERS, theirs["items"], "COMPID", scale=(0, 4) if name == "HOSTIL" else (1, 5))
    equal = nw.aggregation(SOLDIERS.groupby("COMPID").head(10), theirs["items"], "COMPID")
    ours = *table.loc["COMPID", ["rwg", "icc2"]], equal.loc["COMPID", "icc1"], table.loc["rows", "alpha"]
    assert_allclose(ours, [theirs[key] for key in ("rwg", "icc2", "icc1_of_first_ten", "alpha_within")])


def test_three_levels_of_unequal_size_give_their_population():
    rng = np.random.default_rng(0)
    school_of = np.arange(1500).repeat(rng.integers(1, 6, 1500))
    room = np.arange(len(school_of)).repeat(rng.integers(1, 9, len(school_of)))
    units, true, error = (
        [np.arange(len(room)), room, school_of[room]],
        np.array([1, 0.3, 0.5]),
        np.array([1, 0.1, 0.6]),
    )

    def draw(variances):
        return sum(
            rng.normal(0, own**0.5, len(room))[codes] for own, codes in zip(variances, units, strict=True)
        )

    shared = draw(true)
    data = pd.DataFrame({name: shared + draw(error) for name in "abcd"} | {"room": room, "school": units[2]})
    data.loc[:9, "a"] = np.nan
    table, of_mean = nw.aggregation(data, list("abcd"), ["school", "room"]), true + error / 4
    assert table["units"].iloc[0] == len(data) - 10
    assert_allclose(table["icc1"][1:], of_mean[1:] / of_mean.sum(), atol=0.02)
    assert_allclose(table[["alpha", "omega"]].T, [true / of_mean] * 2, atol=0.025)


def test_one_item_has_no_reliability():
    table = nw.aggregation(SOLDIERS, "TSIG01", "COMPID", scale=(1, 5))
    assert table.loc["COMPID"].notna().to_list() == [True] * 4 + [False] * 2


@pytest.mark.parametrize(
    ("data", "items", "scale", "message"),
    [
        (SOLDIERS, TSIG, (0, 4), "the answer 5, outside"),
        (SOLDIERS, TSIG, 5, "lowest and the highest"),
        (SOLDIERS, [*TSIG, "HOSTIL01"], None, "'HOSTIL01' runs against"),
        (SOLDIERS, ["TSIG01", "TSIG1"], None, "TSIG1"),
        (SOLDIERS.drop_duplicates("COMPID"), TSIG, None, "COMPID"),
    ],
)
def test_a_mistake_is_named(data, items, scale, message):
    with pytest.raises(nw.DataError, match=message):
        nw.aggregation(data, items, "COMPID", scale=scale)


@pytest.mark.filterwarnings("ignore::nestwise.NestwiseWarning")
@pytest.mark.parametrize("standardized", [False, True])
def test_the_path_diagram_shows_every_slope_and_loading(standardized):
    fit = nw.contextual(
        ["tsig ~ LEAD", "HOSTILE ~ tsig + LEAD"], SOLDIERS, "COMPID", covariate="latent", items={"tsig": TSIG}
    )
    texts = [
        text.get_text().strip()
        for text in nw.plot.path_diagram(fit, {"LEAD": "$ lead"}, standardized).axes[0].texts
    ]
    drawn = [
        float(text.split()[0].replace("\N{MINUS SIGN}", "-"))
        for text in texts
        if text.endswith(")") and "(L" not in text
    ]
    assert_allclose(
        sorted(drawn), sorted(fit.standardized if standardized else fit.params[fit.paths.index]), atol=0.005
    )
    assert texts.count(r"\$ lead") == 2 and {*TSIG, "1.00"} <= set(texts)
    with pytest.raises(nw.DataError, match="nw.contextual"):
        nw.plot.path_diagram(nw.pooled("HOSTILE ~ LEAD", SOLDIERS))
