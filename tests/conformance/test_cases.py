"""Inputs at which two features meet, each with the answer of lme4, of a closed form or of its plain twin."""

import numpy as np
import pandas as pd
import pytest
from kinds import DATA, plain_case
from numpy.testing import assert_allclose
from scipy import stats

import nestwise as nw

MODEL = {"cov_type": "model"}
pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")


def test_quadrature_and_laplace_are_compared_by_one_approximation(case):
    data = case("compare_laplace")
    small, crossed = nw.glmm("y ~ x + (1 | subj)", data, **MODEL), "y ~ x + (1 | subj) + (1 | item)"
    by_quadrature = nw.compare(small, nw.glmm(crossed, data)).iloc[1]
    assert by_quadrature["likelihood"] == "ML" and by_quadrature["p_value"] < 0.001
    large = nw.glmm(crossed, data, n_quad=1)
    row = nw.compare(small, large).iloc[1]
    assert row["statistic"] == pytest.approx(11.471, abs=0.002) and row["likelihood"] == "ML, Laplace"  # lme4
    assert row["p_value"] == pytest.approx(0.0007 / 2, abs=0.00003)  # on the boundary, half of lme4's
    assert "approximated in different ways" in nw.table([small, large]).note


def test_a_coarse_rule_is_not_compared_with_a_settled_one(case):
    data = case("compare_laplace")
    small = nw.glmm("y ~ 1 + (1 | subj)", data, **MODEL)
    settled, coarse = (nw.glmm("y ~ x + (1 | subj)", data, n_quad=n, **MODEL) for n in (None, 2))
    assert abs(settled.llf - coarse.llf) > 0.1
    assert_allclose(nw.compare(small, coarse)["llf"], [small.llf, settled.llf], atol=1e-3)


@pytest.mark.parametrize(
    ("small", "large", "nested"),
    [
        ("x + offset(log(exposure))", "x + log(exposure)", True),
        ("x + offset(log(exposure))", "x + z + offset(log(2 * exposure))", True),
        ("x", "x + log(exposure) + offset(log(exposure))", True),
        ("x + offset(log(exposure))", "x + z", False),
        ("x", "x + z + offset(log(exposure))", False),
    ],
)
def test_nesting_is_found_from_what_columns_and_offsets_span(small, large, nested):
    fits = [nw.pooled(f"count ~ {terms}", DATA, "poisson", **MODEL) for terms in (small, large)]
    assert nw.compare(fits).iloc[1]["test"] == ("chi-square" if nested else "none: not nested")


def test_absorbed_constants_and_cut_points_count_among_the_columns():
    absorbed = nw.pooled("y ~ x", DATA, absorb="region")
    for large in (nw.pooled("y ~ x + v + C(region)", DATA), nw.pooled("y ~ x", DATA, absorb="school")):
        assert nw.compare(absorbed, large).iloc[1]["test"] == "chi-square"
    assert nw.compare(absorbed, nw.pooled("y ~ x + C(room) - x", DATA)).iloc[1]["test"] == "none: not nested"
    ordinal = [nw.pooled(f"rating ~ {terms}", DATA, "ordinal") for terms in ("I(x + 3)", "x + z")]
    assert nw.compare(ordinal).iloc[1]["test"] == "chi-square"


def test_a_table_and_compare_have_one_rule():
    data = DATA.assign(y=np.exp(DATA["y"] / 4), x=DATA["x"].mask(DATA["unseen"]))
    complete = data.dropna().sort_values("v")

    def fit(formula, rows=data, reml=False):
        return nw.lmm(f"{formula} + (1 | school)", rows, reml=reml)

    full = fit("y ~ x")
    for other, reason in [
        (fit("log(y) ~ x"), "The outcomes 'y' and 'log(y)' differ"),
        (fit("y ~ 1"), "The fits use different rows"),
        (nw.glmm("event ~ x + (1 | school)", data, **MODEL), "is a density"),
        (nw.contextual("y ~ x", data, "school", covariate="latent"), "covers its split terms"),
        (fit("y ~ 1", complete), None),
        (fit("y ~ 1", data.dropna().reset_index(drop=True)), None),
    ]:
        note = nw.table([full, other]).note
        if reason is None:
            assert "compare" not in note and nw.compare(full, other)["df"].iloc[1] == 1
        else:
            with pytest.raises(nw.DataError) as error:
                nw.compare(full, other)
            assert reason in note and reason in str(error.value)
    assert "restricted likelihood cannot" in nw.table([full, fit("y ~ x", reml=True)]).note
    same = [fit(f"y ~ {term}", reml=True) for term in ("f", "C(f, contr.treatment('b'))")]
    assert "compare" not in nw.table(same).note


def test_step_two_stands_beside_the_interactions_that_it_estimates():
    one_step = nw.lmm("y ~ z * x + (1 + x | school)", DATA)
    second = nw.twostep("y ~ x", DATA, "school").edv("x ~ z")
    numbers = nw.table({"One": one_step, "Two": second}).numbers.set_index("Term")
    assert numbers.loc[["x", "z × x"], "Two"].to_list() == second.params.to_list()
    assert numbers.loc[["Intercept", "z"], "Two"].isna().all()
    assert list(nw.table(second).numbers["Term"][:2]) == ["Intercept", "z"]


def test_a_level_has_one_row_however_its_fits_name_it():
    fits = [plain_case(kind).fit for kind in ("lmm, three levels", "latent")]
    numbers = nw.table(fits, labels={"room": "Class"}).numbers.set_index("Term")
    rows = ["Groups: Class", "Variance of intercept (Class)", "ICC: Class", "v²"]
    assert numbers.loc[rows, ["Model 1", "Model 2"]].notna().all(axis=None)


def test_a_chain_of_equations_is_tested_whole(case):
    fit = nw.lmm("y2 ~ f + z + (1 | g)", case("test_chain"), **MODEL)
    found = fit.test("f[T.c] = f[T.d] = 0")
    assert found["statistic"] == pytest.approx(12.106, abs=0.001) and found["df"] == 2  # lmerTest
    assert fit.test("f = z = 0")["df"] == 4 and fit.test("f[T.b] = f[T.c] = f[T.d]")["df"] == 2
    assert_allclose(fit.contrast("f[T.c] = f[T.d] = 1")["estimate"], fit.params[["f[T.c]", "f[T.d]"]] - 1)


def test_an_interaction_is_known_in_either_order():
    fit = plain_case("lmm").fit
    assert_allclose(fit.contrast("x + z:x"), fit.contrast("x + x:z"))


@pytest.mark.parametrize(
    "step",
    [
        "I(time >= 3)",
        "I(1 * (time >= 3))",
        "I(1 * (time == 3))",
        "I(1 * (time > 0))",
        "I(time**2 + 0.01 * (time > 2.5))",
        "np.where(time > 2.5, 1, 0)",
        "np.floor(time / 2)",
        "I(time // 2)",
        "I(time % 2)",
        "np.sign(time - 1.5)",
    ],
)
def test_there_is_no_slope_across_a_step(case, step):
    with pytest.raises(nw.DataError, match="jumps as 'time' changes"):
        nw.lmm(f"y ~ time + {step} + (1 | g)", case("slopes_step")).slopes("time")


@pytest.mark.parametrize("bend", ["np.where(time > 2.5, time - 2.5, 0)", "I((time > 2.5) * (time - 2.5))"])
def test_there_is_a_slope_across_a_bend(case, bend):
    data = case("slopes_step")
    fit = nw.lmm(f"y ~ time + {bend} + (1 | g)", data)
    want = fit.params["time"] + fit.params.iloc[2] * (data["time"] > 2.5).mean()
    assert fit.slopes("time")["estimate"].iloc[0] == pytest.approx(want)


@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("I(y > 0.5)", "binomial")])
def test_what_needs_an_absorbed_coefficient_is_not_estimable(case, outcome, family):
    data = case("slopes_absorbed")
    with pytest.warns(nw.NestwiseWarning):
        fit = nw.pooled(f"{outcome} ~ x * z", data, family, absorb="g")
    for ask in (lambda: fit.slopes("z"), lambda: fit.margins(at={"z": 1})):
        with pytest.raises(nw.DataError, match="not estimable: it needs the coefficient of 'z'"):
            ask()
    rows = data.loc[fit.resid.index[:3]]
    assert fit.predict(rows).notna().all() and fit.predict(rows.assign(z=9)).isna().all()
    assert fit.slopes("x").notna().all(axis=None)
    if family == "gaussian":
        assert_allclose(fit.slopes("x", at={"z": 2}), fit.contrast("x + 2 * x:z"))


def test_the_margins_of_a_proportion_count_its_trials(case):
    fit = nw.glmm("cbind(k, n - k) ~ x + t + (1 | g)", case("cbind_margins"))
    found = [fit.margins()["estimate"].iloc[0], fit.slopes("t")["estimate"].iloc[0], fit.r2["marginal"]]
    assert_allclose(found, [0.162, 0.066, 0.147], atol=0.0005)  # those of one row for each trial


def test_imputations_in_a_long_table_have_residuals(case):
    data = case("combine_long")
    fit = nw.combine(nw.lmm("y ~ x + z + (1 | g)", rows) for _, rows in data.groupby("imp"))
    assert fit.resid.count() == fit.fittedvalues.count() == len(fit.predict_interval().dropna()) == 240
    assert_allclose(fit.resid + fit.fittedvalues, data["y"].to_numpy().reshape(-1, 240).mean(axis=0))


def test_imputations_whose_rows_cannot_be_matched_have_no_residuals(case):
    first, second = (rows for _, rows in list(case("combine_long").groupby("imp"))[:2])
    fit = nw.combine(nw.lmm("y ~ x + (1 | g)", rows) for rows in (first, second.sort_values("y")))
    with pytest.raises(nw.DataError, match="Sort all imputations alike"):
        fit.predict()
    assert fit.predict(first).notna().all()


def test_a_margin_that_needs_an_empty_cell_is_not_estimable(case):
    data = case("empty_cell")
    fit = nw.lmm("y ~ f * h + (1 | g)", data)
    seen = pd.crosstab(data["f"], data["h"]).stack() > 0
    with pytest.warns(nw.NestwiseWarning, match="not estimable .* no fitted row has"):
        found = fit.margins(at={"f": sorted(set(data["f"])), "h": sorted(set(data["h"]))})
    assert found["estimate"].notna().to_list() == seen.to_list()
    with pytest.raises(nw.DataError, match="not estimable"):
        fit.slopes("h")


def test_the_cumulative_icc_is_the_correlation_of_two_members():
    fit = plain_case("lmm, three levels").fit
    school, room, residual = fit.varcomp["estimate"]
    assert_allclose(fit.icc_cumulative, np.array([school, school + room]) / (school + room + residual))
    facts, rows = fit.summary().facts, list(nw.table(fit).numbers["Term"])
    assert "share of the variance" in facts["ICC"] and "correlation of two" in facts["Cumulative ICC"]
    assert {"ICC: room in school", "Cumulative ICC: room in school"} <= set(rows)
    crossed = plain_case("lmm, crossed").fit
    assert crossed.icc_cumulative.equals(crossed.icc) and "Cumulative ICC" not in crossed.summary().facts


def test_the_interval_for_a_new_group_has_no_more_df_than_the_groups():
    fit, far = nw.lmm("y ~ v + (1 | school)", DATA, **MODEL), pd.DataFrame({"v": [30.0]})
    assert fit.contrast("Intercept + 30 * v")["df"].iloc[0] > 100
    row = fit.predict_interval(far, kind="group").iloc[0]
    assert (row["upper"] - row["estimate"]) / row["se"] == pytest.approx(stats.t.ppf(0.975, 20 - 2))


def test_the_sampling_share_of_a_nested_step_two_counts_both_variances():
    fit, sampling = plain_case("step two, nested").fit, (DATA["se"] ** 2).mean()
    assert fit.varcomp["estimate"].min() > 0.1
    assert fit.sampling_variance_proportion == pytest.approx(
        sampling / (sampling + fit.varcomp["estimate"].sum())
    )


def test_the_interval_of_a_reml_step_two_is_a_profile():
    fit = plain_case("step two, REML").fit
    for end in fit.variance_intervals(method="profile").loc["sigma2", ["lower", "upper"]]:
        deviance = 2 * (fit.estimate.llf - fit.loglik(np.append(fit.params, end)))
        assert deviance == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.01)


@pytest.mark.parametrize("covariate", ["manifest", "latent", None])
def test_the_advice_of_a_check_can_be_followed(covariate):
    data = DATA.assign(y=DATA["y"] + np.sin(3 * pd.factorize(DATA["school"])[0]) * DATA["x"])

    def fit(formula):
        if covariate is None:
            return nw.pooled(formula, data, cluster="school")
        return nw.contextual(formula, data, "school", covariate=covariate)

    found = nw.check(fit("y ~ x + z"), reps=2, progress=False)
    advice = found.misfits[0].remedy
    if covariate is None:
        assert advice == "nw.lmm with y ~ x + z + (1 + x | school)"
        better = nw.lmm(advice.removeprefix("nw.lmm with "), data)
    else:
        better = fit(advice)
        assert {"x[L1]", "x[L2]"} <= set(better.params.index)
    assert better.cov_re["school"].iloc[1, 1] > 0.2


@pytest.mark.parametrize("options", [{}, {"missing": "fiml"}])
def test_slopes_that_a_latent_model_cannot_hold_are_advised_as_manifest(options):
    data = DATA.assign(y=DATA["y"] + 2 * np.sin(3 * pd.factorize(DATA["room"])[0]) * DATA["x"])
    data.loc[::40, "x"] = np.nan
    fit = nw.contextual("y ~ x", data, ["school", "room"], covariate="latent", cov_type="model", **options)
    advice = nw.check(fit, reps=2, progress=False).misfits[-1].remedy
    assert advice == "the manifest model with y ~ x + (1 + x | room)"
    better = nw.contextual(advice.partition(" with ")[2], data, ["school", "room"], covariate="manifest")
    assert better.cov_re["room"].iloc[1, 1] > 1
