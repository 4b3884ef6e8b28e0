import pytest
from numpy.testing import assert_allclose

import nestwise as nw


@pytest.mark.parametrize(
    ("name", "rows", "groups"),
    [
        ("chem97", 31022, {"lea": 131, "school": 2410}),
        ("star", 6325, {"sch": 79, "tch": 339}),
        ("guimmun", 2159, {"comm": 161, "mom": 1595}),
        ("hsb82", 7185, {"school": 160}),
        ("tv16", 44932, {"state": 51}),
        ("cbpp", 56, {"herd": 15}),
        ("mmmec", 354, {"nation": 9, "region": 78}),
        ("grouseticks", 403, {"LOCATION": 63, "BROOD": 118}),
        ("egsingle", 7230, {"schoolid": 60, "childid": 1721}),
        ("soup", 1847, {"RESP": 185}),
        ("scotssec", 3435, {"primary": 148, "second": 19}),
        ("verbagg", 7584, {"id": 316, "item": 24}),
        ("arabidopsis", 625, {"reg": 3, "popu": 9, "gen": 24}),
        ("lq2002", 2042, {"COMPID": 49}),
        ("apipop", 6194, {"dnum": 757}),
    ],
)
def test_sizes_are_those_of_the_source_and_credit_is_given(name, rows, groups):
    data = nw.datasets.load(name)
    assert len(data) == rows
    assert data[list(groups)].nunique().to_dict() == groups
    assert nw.datasets.catalogue().loc[name, ["origin", "citation", "licence"]].notna().all()


def test_factors_keep_their_order_and_every_value():
    children = nw.datasets.load("guImmun")
    assert list(children["ord"].cat.categories) == ["01", "23", "46", "7p"]
    assert children.notna().all(axis=None)


def test_meanses_is_the_mean_of_its_own_school():
    pupils = nw.datasets.load("hsb82")
    means = pupils.groupby("school")["ses"].transform("mean")
    assert_allclose(pupils["meanses"], means, atol=1e-12)  # the file has 15 digits


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(nw.DataError, match="'tv16'.*Did you mean 'chem97'"):
        nw.datasets.load("chem79")


def test_an_unknown_quarter_of_birth_is_missing():
    assert nw.datasets.load("star")["birthq"].dropna().str.fullmatch(r"19\d\d:[1-4]").all()
