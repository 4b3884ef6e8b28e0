"""Inputs on which mixed-model software goes wrong, and what a user is told."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.errors import BoundaryWarning, NestwiseWarning

M = "y ~ x * z + (1 + x | g)"
PRINTED = 1e-4  # the expected values have four decimals


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (2000, 1), (0, 1e4), (1e5, 1), (0, 1e-9)])
def test_the_origin_and_scale_of_a_predictor_do_not_matter(case, shift, scale):
    data = case("linear_5")
    fit, moved = nw.lmm(M, data, reml=False), nw.lmm(M, data.assign(x=data["x"] * scale + shift), reml=False)
    assert moved.llf == pytest.approx(-1120.0819, abs=PRINTED)
    assert not moved.singular
    columns = ["statistic", "df"]  # the shift costs up to five digits, and a variance ten
    assert_allclose(moved.tidy().loc[["x", "x:z"], columns], fit.tidy().loc[["x", "x:z"], columns], rtol=1e-4)
    assert_allclose(moved.varcomp.loc["var(x | g)"] * scale**2, fit.varcomp.loc["var(x | g)"], rtol=1e-4)
    assert_allclose(moved.fittedvalues, fit.fittedvalues, atol=1e-6)
    assert_allclose(moved.icc, fit.icc, rtol=1e-4)


@given(seed=st.integers(0, 10**6))
def test_the_order_of_rows_and_the_labels_of_groups_do_not_matter(pupils, seed):
    formula, rng = "y ~ x + kind + (1 + x | school) + (1 | room)", np.random.default_rng(seed)
    other = pupils.sample(frac=1, random_state=rng)
    other["school"] = [f"s{label}" for label in rng.permutation(25)[other["school"]]]
    fit, again = nw.lmm(formula, pupils), nw.lmm(formula, other)
    assert again.llf == pytest.approx(fit.llf, abs=1e-8)  # rounding
    assert again.resid.index.equals(other.index)
    assert_allclose(again.resid.sort_index(), fit.resid, atol=1e-7)


def test_inner_labels_may_start_afresh_but_are_not_taken_for_crossed_groups(case):
    data = case("three_level")
    formulas = [
        "(1 | school/room_in_school)",
        "(1 | room) + (1 | school)",
        "(1 | room_in_school:school) + (1 | school)",
    ]
    fits = [nw.lmm(f"y ~ x + {terms}", data) for terms in formulas]
    assert np.ptp([fit.llf for fit in fits]) < 1e-8  # rounding
    assert all(fit.n_groups.to_list() == [100, 1000] for fit in fits)
    for terms in ["(1 | school) + (1 | room_in_school)", "(1 | room_in_school) + (1 | school)"]:
        with pytest.raises(nw.DataError, match="crossed.*school/room_in_school"):
            nw.lmm(f"y ~ x + {terms}", data)


@pytest.mark.parametrize("column", ["x", "g"])
def test_incomplete_rows_are_dropped_and_reported(case, column):
    data = case("linear_5").astype(float)
    data.loc[[3, 17, 400], column] = np.nan
    fit = nw.lmm(M, data, reml=False)
    assert (fit.nobs, fit.n_groups["g"]) == (997, 200)
    assert fit.llf == pytest.approx(-1118.018, abs=1e-3)  # three decimals
    assert f"3 rows were dropped: '{column}' is missing in 3" in str(fit.summary())
    assert fit.fittedvalues.index.equals(data.dropna().index)


def test_two_rows_a_group_are_enough_unless_all_groups_are_alike(case):
    data = case("linear_2")
    assert nw.lmm(M, data, reml=False).llf == pytest.approx(-469.1540, abs=PRINTED)
    alike = data.assign(x=[0, 1] * 200, w=np.linspace(1, 2, 400))
    for weights in (None, "w"):
        with pytest.raises(nw.DataError, match="not identified"):
            nw.lmm(M, alike, weights=weights)
    assert nw.lmm("y ~ x * z + (1 | g)", alike).nobs == 400


def test_groups_of_one_are_kept_and_counted_but_cannot_be_all(case):
    data = case("linear_5")
    fit = nw.lmm(M, data[(data["g"] > 30) | ~data["g"].duplicated()])
    assert (fit.singletons, fit.n_groups["g"]) == (30, 200)
    with pytest.raises(nw.DataError, match="only one row"):
        nw.lmm(M, data.drop_duplicates("g"))


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@pytest.mark.parametrize("cov_type", ["model", "robust", "jackknife"])
def test_a_zero_variance_is_flagged_at_any_scale(case, scale, cov_type):
    data = case("zero_variance")
    with pytest.warns(BoundaryWarning, match="variance of 'Intercept' between the groups of 'g' is zero"):
        fit = nw.lmm("y ~ z + (1 | g)", data.assign(y=data["y"] * scale), cov_type=cov_type)
    assert fit.singular and fit.converged
    assert_allclose(fit.params / scale, [4.987373, 2.013650], atol=1e-6)  # least squares, to six decimals
    assert fit.varcomp["estimate"].iloc[0] == 0 and np.isnan(fit.varcomp["se"].iloc[0])
    assert np.isfinite(fit.tidy().drop(columns="df")).all(axis=None)


def test_a_residual_variance_of_zero_is_a_boundary_fit():
    rng = np.random.default_rng(2)
    x, lines = rng.normal(size=(80, 2)), rng.normal(size=(80, 2))
    lines[:, 1] *= np.abs(x[:, 0] - x[:, 1]) ** 0.5  # close rows differ too little for any noise
    y = lines[:, :1] + lines[:, 1:] * x
    with pytest.warns(BoundaryWarning, match="residual variance is zero"):
        fit = nw.lmm(
            "y ~ x + (1 + x | g)", pd.DataFrame({"y": y.ravel(), "x": x.ravel(), "g": np.arange(160) // 2})
        )
    assert fit.singular and fit.sigma2 == 0
    assert_allclose(fit.params, lines.mean(axis=0), rtol=1e-6)  # each group's own line is then known
    assert_allclose(fit.cov_re["g"], np.cov(lines.T), rtol=1e-6)
    assert_allclose(fit.df, 79, rtol=1e-3)


def test_a_perfect_correlation_is_a_boundary_fit(case):
    data = case("linear_5")
    own_lines = data.groupby("g")[["x", "y"]].apply(
        lambda d: d["y"] - np.polyval(np.polyfit(d["x"], d["y"], 1), d["x"])
    )
    data["y"] = own_lines.to_numpy() + data["z"] * (1 + data["x"])
    with pytest.warns(BoundaryWarning, match="'Intercept', 'x' of 'g' are perfectly correlated"):
        cov = nw.lmm("y ~ x + (1 + x | g)", data).cov_re["g"].to_numpy()
    assert cov[0, 1] ** 2 == pytest.approx(cov[0, 0] * cov[1, 1], rel=1e-12)  # rounding


def test_weights_change_the_defaults_and_their_scale_does_not_matter(pupils):
    formula = "y ~ x + (1 + x | school)"
    fit, large = (nw.lmm(formula, pupils.assign(w=pupils["weight"] * k), weights="w") for k in (1, 100))
    assert (fit.reml, fit.cov_type) == (False, "jackknife")
    assert_allclose(large.tidy(), fit.tidy(), rtol=1e-7)  # rounding
    assert_allclose(large.varcomp, fit.varcomp, rtol=1e-7)
    with pytest.warns(NestwiseWarning, match="do not allow for sampling weights"):
        nw.lmm(formula, pupils, weights="weight", cov_type="model")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {}, "no random term"),
        ("y ~ x + (1 | school) + (x | school)", {}, "twice"),
        ("y ~ x + (0 | school)", {}, "no effect"),
        ("y ~ C(school) + (1 | school)", {}, "already give each group"),
        ("y ~ x + (1 + I(z > 0) | school)", {}, "not identified"),
        ("y ~ x + (poly(x, 8) | school)", {}, "limit of 8"),
        ("y ~ x + (1 | shcool)", {}, "Did you mean 'school'"),
        ("z ~ x + (1 | school)", {}, "constant or predicted exactly"),
        ("I(2 * x + 1) ~ x + (1 | school)", {}, "exactly"),
        (
            "y ~ x + (1 | school)",
            {"cov_type": "sandwich"},
            "'model', 'robust', 'cr2', 'multiway', 'jackknife'",
        ),
        ("y ~ x + (1 | school)", {"reml": "no"}, "True, False"),
        ("y ~ x + (1 | school)", {"weights": "u"}, "not negative"),
    ],
)
def test_a_mistake_is_explained(pupils, formula, options, message):
    with pytest.raises(nw.DataError, match=message):
        nw.lmm(formula, pupils, **options)


def test_predictions_for_old_and_new_groups(pupils):
    fit = pickle.loads(pickle.dumps(nw.lmm("y ~ x + kind + (1 + x | school) + (1 | school:room)", pupils)))
    rows = pupils.iloc[[300, 5, 5, 40]]
    assert_allclose(fit.predict(rows), fit.fittedvalues[rows.index], rtol=1e-12)  # rounding, here and below
    average = fit.predict(rows[["x", "kind"]], effects=False)
    assert_allclose(fit.predict(rows.assign(school=-1)), average, rtol=1e-12)
    own = fit.random_effects["school"].loc[rows["school"]].to_numpy()
    assert_allclose(
        fit.predict(rows.assign(room=-1)), average + own[:, 0] + own[:, 1] * rows["x"], rtol=1e-12
    )
    assert fit.predict(rows.assign(x=[1, np.nan, 2, 3])).isna().to_list() == [False, True, False, False]


def test_among_many_groups_the_jackknife_finds_the_one_that_a_term_rests_on(case):
    with pytest.warns(nw.NestwiseWarning, match="the group '7' of 'g' alone"):
        fit = nw.lmm("y ~ x + C(g == 7) + (1 | g)", case("linear_5"), cov_type="jackknife")
    assert fit.bse.isna().tolist() == [False, False, True]
