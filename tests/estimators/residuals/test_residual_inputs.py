"""What a user may give as correlation and variance, and what follows such a fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import nestwise as nw

AR1, UNSTRUCTURED = "ar1(visit | id)", "unstructured(visit | id)"


def fitted(data, random="", **options):
    return nw.lmm(f"y ~ visit {random}", data, cov_type="model", **options)


def test_time_may_have_any_form(visits):
    fit = fitted(visits, correlation=AR1)
    rho = fit.varcomp.loc["ar1(visit | Residual)", "estimate"]
    forms = {
        1: pd.Categorical.from_codes(visits["visit"] - 1, list("vwxyz"), ordered=True),
        7: pd.Timestamp("2020-01-06") + pd.to_timedelta(7 * visits["visit"], "D"),
        0.1: visits["visit"] * 0.1 + 2000,
    }
    for step, time in forms.items():
        other = fitted(visits.assign(t=time), correlation="ar1(t | id)")
        assert other.llf == pytest.approx(fit.llf, abs=1e-7)
        assert other.varcomp.loc["ar1(t | Residual)", "estimate"] ** step == pytest.approx(rho)


def test_a_negative_correlation_needs_whole_steps(visits):
    zigzag = visits.assign(y=visits["y"] * (-1) ** visits["visit"])
    assert fitted(zigzag, correlation=AR1).varcomp["estimate"].iloc[-1] < -0.5
    with pytest.warns(nw.BoundaryWarning, match="the autocorrelation is zero"):
        uneven = fitted(zigzag, correlation="ar1(age | id)")
    assert uneven.llf == pytest.approx(
        nw.lmm("y ~ visit", zigzag, variance="~ x").loglik([0, 0, uneven.sigma2, 0])
    )


def test_a_residual_variance_that_vanishes_is_a_boundary():
    rng, time = np.random.default_rng(3), np.tile(np.arange(4), 40)
    level = rng.normal(size=40).repeat(
        4
    )  # the first visit covaries with the others by more than its variance
    y = np.where(time == 0, level, 1.5 * level + 2 * rng.normal(size=160))
    data = pd.DataFrame({"id": np.arange(160) // 4, "visit": time, "y": y})
    with pytest.warns(nw.BoundaryWarning, match="tends to zero in 40 of the rows"):
        fit = fitted(data, "+ (1 | id)", variance="~ I(visit > 0)")
    assert np.isfinite(fit.tidy()).all().all()


def test_compare_knows_which_covariances_hold_which(visits):
    fits = {
        "ar1": fitted(visits, correlation=AR1),
        "months": fitted(visits.assign(t=visits["visit"] * 12), "+ (1 | id)", correlation="ar1(t | id)"),
        "uneven": fitted(visits, "+ (1 | id)", correlation="ar1(age | id)"),
        "intercept": fitted(visits, "+ (1 | id)"),
        "by visit": fitted(visits, "+ (1 | id)", variance="~ C(visit)"),
        "by arm": fitted(visits, "+ (1 | id)", variance="~ arm"),
        "free": fitted(visits, correlation=UNSTRUCTURED),
        "free by arm": fitted(visits, correlation=UNSTRUCTURED, variance="~ arm"),
    }
    expected = {
        ("ar1", "months"): "chi-square mixture",
        ("ar1", "uneven"): "none: not nested",
        ("intercept", "uneven"): "chi-square mixture",
        ("intercept", "by arm"): "chi-square",
        ("by arm", "by visit"): "none: not nested",
        ("ar1", "free"): "chi-square",
        ("by visit", "free"): "chi-square",
        ("uneven", "free"): "none: not nested",
        ("by arm", "free by arm"): "none: not nested",
        ("free", "free by arm"): "chi-square",
    }
    assert {pair: nw.compare(*map(fits.get, pair))["test"].iloc[1] for pair in expected} == expected
    found = nw.compare(fits["ar1"], fits["free"])
    assert list(found.index.str.split("; ").str[1]) == [AR1, UNSTRUCTURED]
    assert found["p_value"].iloc[1] == pytest.approx(stats.chi2.sf(2 * np.diff(found["llf"])[0], 13))


def test_the_interval_of_the_autocorrelation_is_its_profile(visits):
    fit = fitted(visits, correlation=AR1)
    for end in fit.variance_intervals().loc["ar1(visit | Residual)", ["lower", "upper"]]:
        best = max(fit.loglik([0, 0, sigma2, end]) for sigma2 in fit.sigma2 * np.linspace(0.6, 1.6, 101))
        assert 2 * (fit.llf - best) == pytest.approx(3.841, abs=0.02)  # the grid's and the search's errors


def test_the_autocorrelation_sets_the_data_beside_the_model(visits):
    complete = visits[visits.groupby("id")["y"].transform("size") == 5]
    free = nw.lmm("y ~ C(visit)", complete, correlation=UNSTRUCTURED).autocorrelation()
    wide = complete.pivot(index="id", columns="visit", values="y").corr().to_numpy()
    assert_allclose(
        free[["observed", "model"]].T, [[wide.diagonal(lag).mean() for lag in (1, 2, 3, 4)]] * 2, 1e-5
    )
    assert_allclose(free["normalised"], 0, atol=1e-5)

    flat = fitted(visits, "+ (1 | id)")
    found = flat.autocorrelation("visit")
    assert_allclose(found["model"], flat.icc.item())
    assert found.loc[1, "normalised"] > 3 * found.loc[1, "se"]
    assert len(flat.autocorrelation(visits["age"])) == 12
    panels = nw.plot.diagnostics(flat, time="visit").axes
    assert_allclose(panels[-1].lines[-1].get_ydata(), found["normalised"])


def test_a_table_spells_the_residuals(visits):
    made = nw.table(
        [fitted(visits, correlation=AR1, variance="~ arm"), fitted(visits, correlation=UNSTRUCTURED)]
    )
    labels = set(made.cells[""])
    assert {"Log residual variance: slope of arm: b", "Residual covariance (visit: 1 and visit: 2)"} <= labels


REFUSED = [
    ({"correlation": "ar1(visit)"}, r"Write correlation as 'ar1\(time \| person\)'"),
    ({"correlation": "exchangeable(visit | id)"}, r"add the random term \(1 \| person\)"),
    ({"correlation": "ar1(visits | id)"}, "no column 'visits'"),
    ({"correlation": "ar1(label | id)"}, "numbers, dates or an ordered Categorical"),
    (
        {"correlation": "ar1(visit | site)"},
        "'visit' is . more than once in the group '1' of 'site', and 17 more",
    ),
    ({"correlation": "ar1(visit | row)"}, "only one row"),
    ({"correlation": "ar1(tiny | id)"}, "Count time in units"),
    ({"correlation": "unstructured(age | id)"}, r"limit of 30.*'ar1\(age \| id\)'"),
    ({"correlation": "unstructured(apart | id)"}, "has both '10' and '5' of 'apart'|has both '5' and '10'"),
    ({"correlation": UNSTRUCTURED, "random": "+ (1 | id)"}, "not identified.*leave out random terms of 'id'"),
    ({"correlation": UNSTRUCTURED, "variance": "~ visit"}, "not identified"),
    ({"correlation": "ar1(visit | number)", "random": "+ (1 | site)"}, r"ar1\(visit \| site:number\)"),
    ({"correlation": AR1, "random": "+ (1 | id) + (1 | visit)"}, "crossed"),
    ({"correlation": AR1, "weights": "age"}, "weights vary inside the group '1' of 'id'"),
    ({"variance": "y ~ arm"}, "as in '~ sex'"),
    ({"variance": "~ 1 | arm"}, r"'~ C\(column\)'"),
    ({"variance": "~ 0 + arm"}, "always has a constant"),
    ({"variance": "~ I(x + 1e6)"}, "Centre the terms"),
]


@pytest.mark.parametrize(("options", "message"), REFUSED)
def test_a_slip_is_named(visits, options, message):
    data = visits.assign(
        label=visits["visit"].map("v{}".format),
        row=np.arange(len(visits)),
        tiny=visits["visit"] / 1e4,
        apart=visits["visit"].mask((visits["visit"] == 5) & (visits["arm"] == "a"), 10),
        number=(visits["id"] - 1) % 5,
    )
    with pytest.raises(nw.DataError, match=message):
        fitted(data, **options)


def test_the_advice_on_reused_labels_works_and_a_baseline_of_zeros_is_named(visits):
    data = visits.assign(number=(visits["id"] - 1) % 5)
    one, other = (
        fitted(data, "+ (1 | site)", correlation=text) for text in (AR1, "ar1(visit | site:number)")
    )
    assert one.llf == pytest.approx(other.llf)
    with pytest.raises(nw.DataError, match="does not vary where 'visit' is '1'"):
        fitted(data.assign(y=data["y"] * (data["visit"] > 1)), correlation=UNSTRUCTURED)
    with pytest.raises(nw.DataError, match="only for 1, 2, 3, 4, 5"):
        fitted(data, correlation=UNSTRUCTURED).predict_interval(pd.DataFrame({"visit": [6]}), kind="row")
