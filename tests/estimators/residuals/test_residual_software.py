"""Correlated and unequal residuals against nlme, the full covariance matrix, and closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import nestwise as nw
from nestwise.estimators.residuals import reference

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning", "ignore:Model-based standard")
AR1, UNSTRUCTURED = "ar1(visit | id)", "unstructured(visit | id)"


@pytest.mark.parametrize("number", range(20))
def test_a_fit_matches_nlme(visits, oracle, number):
    theirs, person = oracle("residuals")["fits"][number], oracle("residuals")["person"]
    options = {name: theirs.get(name) for name in ("reml", "correlation", "variance")}
    fit = nw.lmm(f"y ~ visit * arm + x {theirs['random']}", visits, cov_type="model", **options)
    # nlme's search has numerical gradients, and only nears a boundary
    assert -1e-6 < fit.llf - theirs["llf"] < (1e-4 if fit.singular else 1e-6)
    assert fit.n_params == theirs["n_params"]
    assert_allclose(fit.params, theirs["coef"], atol=2e-5)
    by_gls_and_ml = not theirs["random"] and not theirs["reml"]  # gls then divides by n - p all the same
    assert_allclose(fit.bse * (np.sqrt(390 / 385) if by_gls_and_ml else 1), theirs["se"], rtol=1e-4)
    rows = visits[visits["id"] == person].sort_values("visit").index
    assert_allclose(fit.fittedvalues[rows], theirs["fitted"], atol=1e-4)
    if options["correlation"]:
        assert_allclose(fit.cov_resid(person), theirs["cov_resid"], rtol=2e-4)
    else:
        sd = fit.predict_interval(visits.loc[rows], kind="row")["se"] ** 2
        rest = fit.predict_interval(visits.loc[rows], kind="group" if fit.strata else "mean")["se"] ** 2
        assert_allclose(sd - rest, np.diag(theirs["cov_resid"]), rtol=2e-4)


def full_covariance(fit, values):
    """V of the fit's sorted rows, by the reference."""
    frame, named = fit.design.frame, pd.Series(values, fit.estimate.names)
    ZGZ = sum(s.z @ s.cov(values) @ s.z.T * np.equal.outer(s.codes, s.codes) for s in fit.strata)
    ids, times = frame["id"].to_numpy(), frame[fit.residuals.options.time].to_numpy()
    if fit.residuals.visits is None:
        C = reference.autoregressive(ids, times, named["var(Residual)"], named.filter(like="ar1").item())
    else:
        Sigma = np.zeros((5, 5))
        Sigma[np.tril_indices(5)] = named.filter(like="visit[")
        C = reference.unstructured(ids, times - 1, Sigma + np.tril(Sigma, -1).T)
    return reference.covariance(ZGZ, C, frame[["x"]].to_numpy(), named.filter(like="logvar").to_numpy())


DENSE = [("(1 | site) + (1 + visit | id)", "ar1(age | id)"), ("(1 | site)", UNSTRUCTURED)]


@pytest.mark.parametrize(("random", "correlation"), DENSE)
def test_likelihoods_scores_and_effects_are_those_of_the_full_matrix(visits, random, correlation):
    options = {"correlation": correlation, "variance": "~ x"}
    fit = nw.lmm(f"y ~ visit + x + {random}", visits, reml=False, cov_type="robust", **options)
    restricted = nw.lmm(f"y ~ visit + x + {random}", visits, cov_type="model", **options)
    y, X, sites, values = fit.observed, fit.fitted_columns(), fit.strata[0].codes, fit.estimate.values

    def by_site(values):
        V = full_covariance(fit, values)
        each = (sites == site for site in range(18))
        return np.array([reference.log_likelihood(y[r], X[r], values[:3], V[np.ix_(r, r)]) for r in each])

    elsewhere = values * np.linspace(1.02, 1.1, len(values))
    assert fit.loglik(elsewhere) == pytest.approx(by_site(elsewhere).sum(), abs=1e-8)
    by_reml = reference.restricted_log_likelihood(y, X, full_covariance(fit, elsewhere))
    assert restricted.loglik(elsewhere) == pytest.approx(by_reml, abs=1e-8)

    scores = np.transpose(
        [(by_site(values + s) - by_site(values - s)) / 2e-6 for s in 1e-6 * np.eye(len(values))]
    )
    assert_allclose(fit.estimate.scores, scores @ fit.estimate.jacobian, atol=1e-5)

    V, tau = full_covariance(fit, values), values[3]
    members = np.equal.outer(np.arange(18), sites) * tau
    assert_allclose(fit.random_effects["site"]["Intercept"], members @ np.linalg.solve(V, y - X @ values[:3]))
    spread = tau - (members @ np.linalg.inv(V) * members).sum(axis=1)
    assert_allclose(fit.random_effects_se["site"]["Intercept"], np.sqrt(spread))

    drawn = fit.simulate(4000, seed=1)[:, fit.design.rows][:, :12]
    assert_allclose(
        np.cov(drawn.T), V[:12, :12], atol=4 * V.max() * np.sqrt(2 / 4000)
    )  # four standard errors


@pytest.mark.parametrize("random", ["", "+ (1 | id)"])
def test_cr2_is_its_definition_on_whitened_rows(visits, random):
    fit = nw.lmm(f"y ~ visit * arm + x {random}", visits, cov_type="cr2", correlation=AR1, variance="~ x")
    whitener = np.linalg.inv(np.linalg.cholesky(full_covariance(fit, fit.estimate.values)))
    X, persons = whitener @ fit.fitted_columns(), fit.design.levels[0].codes
    residuals, bread = whitener @ fit.observed - X @ fit.params, np.linalg.inv(X.T @ X)
    scores = []
    for own in (persons == person for person in range(90)):
        adjustment = np.linalg.inv(linalg.sqrtm(np.eye(own.sum()) - X[own] @ bread @ X[own].T))
        scores.append(bread @ X[own].T @ adjustment @ residuals[own])
    assert_allclose(fit.bse, np.linalg.norm(scores, axis=0), rtol=1e-6)


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_jackknife_is_that_of_refits(visits, weights):
    data = visits.assign(w=1 + visits["id"] % 3)
    options = {"correlation": AR1, "variance": "~ arm", "weights": weights}
    fit = nw.lmm("y ~ visit + (1 | site)", data, cov_type="jackknife", **options)
    each = [
        nw.lmm("y ~ visit + (1 | site)", data[data["site"] != k], cov_type="model", **options)
        for k in range(1, 19)
    ]
    shifts = np.array([own.estimate.values for own in each]) - fit.estimate.values
    assert_allclose(fit.parameters()["se"], np.sqrt(17 / 18 * (shifts**2).sum(axis=0)), rtol=2e-3)


def test_complete_visits_give_the_sample_covariance_and_t_tests(visits):
    complete = visits[visits.groupby("id")["y"].transform("size") == 5]
    wide = complete.pivot(index="id", columns="visit", values="y")
    for cov_type in ("model", "cr2"):
        fit = nw.lmm("y ~ 0 + C(visit)", complete, cov_type=cov_type, correlation=UNSTRUCTURED)
        assert_allclose(fit.cov_resid(), wide.cov(), rtol=1e-6)
        assert_allclose(fit.tidy()[["estimate", "se"]].T, [wide.mean(), wide.sem()], rtol=1e-6)
        assert_allclose(fit.df, len(wide) - 1, rtol=1e-3)  # numerical second derivatives


def test_a_variance_for_each_arm_gives_welchs_test(visits):
    first = visits[visits["visit"] == 5]
    found = nw.lmm("y ~ arm", first, cov_type="model", variance="~ arm").tidy().iloc[1]
    welch = stats.ttest_ind(*(first.loc[first["arm"] == arm, "y"] for arm in "ba"), equal_var=False)
    assert_allclose(
        found[["statistic", "df", "p_value"]], [welch.statistic, welch.df, welch.pvalue], rtol=1e-3
    )


def test_two_outcomes_on_any_scales_are_their_own_regressions(visits):
    """With the same predictors and no holes, seemingly unrelated regressions are least squares."""
    wide = visits.pivot(index=["id", "arm"], columns="visit", values="y")[[1, 5]].dropna().reset_index()
    wide = wide.assign(reading=wide[1] / 1000, income=wide[5] * 1e5)
    long = wide.melt(["id", "arm"], ["reading", "income"], "outcome")
    fit = nw.lmm(
        "value ~ 0 + outcome + outcome:arm", long, cov_type="model", correlation="unstructured(outcome | id)"
    )
    for name in ("reading", "income"):
        own = nw.pooled(f"{name} ~ arm", wide, cov_type="model").tidy()[["estimate", "se"]]
        assert_allclose(fit.tidy().filter(like=name, axis=0)[["estimate", "se"]], own, rtol=1e-6)


@pytest.mark.parametrize("random", ["", "+ (1 | site)", "+ (1 | site) + (1 | id)"])
def test_a_persons_whole_weight_is_that_many_copies(visits, random):
    data = visits.assign(w=1 + visits["id"] % 3)
    copies = data.loc[data.index.repeat(data["w"])]
    copies = copies.assign(id=copies["id"] * 10 + copies.groupby(level=0).cumcount())
    by_person = {"group_weights": {"id": "w"}} if "site)" not in random[-5:] else {"weights": "w"}
    shared = {"formula": f"y ~ visit + x {random}", "correlation": AR1, "variance": "~ arm", "reml": False}
    weighted = nw.lmm(data=data, cov_type="cr2", scale_weights=False, **by_person, **shared)
    copied = nw.lmm(data=copies, cov_type="cr2", **shared)
    assert_allclose(weighted.estimate.values, copied.estimate.values, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("cov_type", ["model", "robust", "cr2", "jackknife"])
@pytest.mark.filterwarnings("ignore:With 18 clusters")
def test_weights_are_those_of_the_plain_model_where_the_variances_are_equal(visits, cov_type):
    """Each row has a twin with the other value of the variance's predictor, so its slope is zero."""
    data = visits.assign(w=np.exp(visits["x"] / 2))
    twins = pd.concat([data.assign(half=0), data.assign(half=1)])
    shared = {
        "formula": "y ~ visit + arm + (1 | site/id)",
        "data": twins,
        "weights": "w",
        "cov_type": cov_type,
    }
    ours, plain = nw.lmm(variance="~ half", **shared), nw.lmm(**shared)
    assert ours.llf == pytest.approx(plain.llf, abs=1e-7)
    assert_allclose(ours.tidy(), plain.tidy(), rtol=2e-3, atol=1e-8)
