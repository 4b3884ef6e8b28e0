import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import nestwise as nw
from nestwise.estimators.quadrature.reference import cluster_logliks
from nestwise.estimators.single_level import reference

HERDS = "cbind(incidence, size - incidence) ~ C(period)"
DEATHS = "deaths ~ uvb + offset(log(expected))"
FAMILIES = {"binomial": "cbind(hits, 6 - hits)", "poisson": "count", "negbin": "count", "ordinal": "rating"}
each_family = pytest.mark.parametrize("family", FAMILIES)


def quietly(model, *args, **options):
    with warnings.catch_warnings(action="ignore", category=nw.BoundaryWarning):
        return model(*args, **options)


def draw(groups=12, size=12, seed=0):
    """Synthetic: classes `g`, three to a school, with an outcome for each family."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    x, time = rng.normal(size=len(g)), rng.uniform(0.5, 2, len(g))
    eta = 0.4 * x + np.log(time) + rng.normal(0, 0.6, groups)[g] + rng.normal(0, 0.8, groups)[g // 3]
    outcomes = {
        "hits": rng.binomial(6, special.expit(eta)),
        "count": rng.poisson(np.exp(eta + 1) * rng.gamma(2, 0.5, len(g))),
        "rating": np.digitize(eta + rng.logistic(size=len(g)), [-1, 0, 1.5]) * 2 + 1,
    }
    return pd.DataFrame(outcomes | {"x": x, "time": time, "g": g, "school": g // 3}).sample(
        frac=1, random_state=0
    )


def fixed(family):
    return f"{FAMILIES[family]} ~ x + offset(log(time))"


def agrees(ours, theirs):
    """The peers stop their searches early, and take their errors from differences."""
    p = len(theirs["params"])
    assert ours.llf == pytest.approx(theirs["llf"], abs=1e-3)
    assert_allclose(ours.params[:p], theirs["params"], atol=1e-3)
    if "bse" in theirs:
        assert_allclose(ours.bse[:p], theirs["bse"], rtol=3e-3)
    if "own" in theirs:
        own = ours.dispersion if ours.family == "negbin" else ours.tidy()[p:]
        assert_allclose(own["estimate"], theirs["own"], rtol=2e-3, atol=1e-4)
        assert_allclose(own["se"], theirs["own_se"], rtol=3e-3)


@pytest.mark.parametrize("number", range(15))
def test_mixed_models_match_r_on_real_data(oracle, number):
    theirs = oracle("families")["mixed"][number]
    data, options = nw.datasets.load(theirs["data"]), {"link": theirs["link"], "n_quad": theirs["option"]}
    if (theirs["peer"], theirs["link"]) == ("clmm", "cloglog"):  # it counts from the top, unlike clm
        data["SURENESS"] = -data["SURENESS"]
        mirrored = {"params": np.negative(theirs["params"]), "own": np.negative(theirs["own"][::-1])}
        theirs = theirs | mirrored | {"own_se": theirs["own_se"][::-1]}
    ours = quietly(nw.glmm, theirs["formula"], data, theirs["family"], cov_type="model", **options)
    agrees(ours, theirs)
    assert_allclose(ours.varcomp["estimate"], theirs["varcomp"], rtol=3e-3, atol=1e-6)
    if "effects" in theirs and len(ours.n_groups) == 1:
        assert_allclose(
            next(iter(ours.random_effects.values()))["Intercept"][:5], theirs["effects"], atol=1e-3
        )


@pytest.mark.parametrize("number", range(8))
def test_pooled_models_and_step_one_match_r_on_real_data(oracle, number):
    theirs = oracle("families")["pooled"][number]
    formula, family, link = theirs["formula"], theirs["family"], theirs["link"]
    data = nw.datasets.load(theirs["data"])
    ours = nw.pooled(formula, data, family, link=link, cov_type="model")
    agrees(ours, theirs)
    clustered = nw.pooled(formula, data, family, theirs["option"], link=link, cov_type="stata")
    if "stata" in theirs:
        assert_allclose(clustered.bse, theirs["stata"], rtol=1e-6)
    model = {"binomial": link, "ordinal": f"o{link}"}.get(family, family)
    twice = pd.concat([data.assign(unit=unit) for unit in "ab"], ignore_index=True)
    row = nw.twostep(formula, twice, "unit", model=model, cov_type="model").table().iloc[0]
    assert_allclose(row.filter(like="_b_").astype(float), ours.params, atol=1e-8)
    assert_allclose(row.filter(like="_se_").astype(float), ours.bse, rtol=1e-7)


@each_family
def test_three_levels_by_default_are_a_maximum_of_the_reference(family):
    fit = nw.glmm(fixed(family) + " + (1 | school/g)", draw(18, 6, seed=1), family, cov_type="model")
    model, p, (schools, classes) = fit.estimate.model, len(fit.params), fit.design.levels

    def slow(values):
        a, b = (np.full((fit.nobs, 1), np.sqrt(variance)) for variance in values[p : p + 2])
        eta, tops = model.x @ values[:p] + model.offset, schools.codes[classes.starts[:-1]]
        return cluster_logliks(model.family, model.y, eta, model.own(values), b, classes.codes, a, tops).sum()

    at = fit.estimate.values
    assert fit.n_quad > 4 and fit.llf == pytest.approx(slow(at), abs=1e-3)
    for step in np.diag(np.sqrt(fit.estimate.cov.diagonal())) / 100:
        assert abs(slow(at + step) - slow(at - step)) < 1e-4  # so within 0.005 standard errors
    assert fit.loglik(at * 1.1) == pytest.approx(slow(at * 1.1), abs=1e-3)


@each_family
def test_whole_weights_repeat_rows_groups_and_clusters(family):
    data, formula = draw(18, 6, seed=1), fixed(family) + " + (1 | school/g)"
    model = nw.glmm(formula, data, family, 5, "model").estimate.model
    weights = (
        1.0 + (np.arange(6) == 0),
        1.0 + (np.arange(18) == 4),
        1.0 + (model.x[:, -1] + model.offset > 0.3),
    )
    rows = data.set_index(np.log(data.time)).loc[np.repeat(model.offset, weights[2].astype(int))]
    rows = pd.concat([rows, rows[rows.g == 4].assign(g=18), rows[rows.school == 0].assign(school=6)])
    weighted, repeated = replace(model, weights=weights).fit(), nw.glmm(formula, rows, family, 5, "model")
    assert weighted.kind == "pseudo" and weighted.llf == pytest.approx(repeated.llf, abs=1e-6)
    assert_allclose(weighted.values, repeated.estimate.values, atol=1e-4)


@each_family
@pytest.mark.parametrize("groups", ["(1 | g)", "(1 + x | g)", "(1 | school/g)"])
def test_the_jackknife_equals_refitting(family, groups):
    data, formula = draw(15 if "/" in groups else 8), f"{fixed(family)} + {groups}"
    fit = quietly(nw.glmm, formula, data, family, cov_type="jackknife")
    top = data["school" if "/" in groups else "g"]
    others = [quietly(nw.glmm, formula, data[top != t], family, cov_type="model").params for t in set(top)]
    expected = np.sqrt((len(others) - 1) * np.mean(np.square(others - fit.params.to_numpy()), axis=0))
    assert fit.cov_type == "jackknife"
    assert_allclose(fit.bse, expected, rtol=5e-3)


@each_family
def test_pooled_fits_maximise_the_reference_and_their_sandwiches_agree(family):
    data = draw(60, 10)
    fit = nw.pooled(fixed(family), data, family, "g", weights="time")
    model, at = fit.model, fit.estimate.values

    def slow(values):
        eta, own = model.x @ values[: model.n_coef] + model.offset, model.family.own_of(values, model.n_coef)
        return reference.loglik(model.family, model.y, eta, own, model.weights)

    assert fit.llf == pytest.approx(slow(at)) and fit.loglik(at * 1.1) == pytest.approx(slow(at * 1.1))
    assert_allclose([slow(at + step) - slow(at - step) for step in 1e-5 * np.eye(len(at))], 0, atol=1e-9)
    stata, jackknife = (
        nw.pooled(fixed(family), data, family, "g", weights="time", cov_type=c)
        for c in ("stata", "jackknife")
    )
    assert (
        fit.cov_type == "cr2" and (fit.bse / stata.bse).between(0.98, 1.15).all()
    )  # CR2 lies between the two
    assert (fit.bse / jackknife.bse).between(0.85, 1.02).all()


def test_weighted_least_squares_is_the_references():
    fit = nw.pooled("count ~ x", draw(), weights="time")
    assert_allclose(fit.params, reference.least_squares(fit.model.x, fit.model.y, fit.model.weights))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_absorbing_equals_dummies_and_clusters_by_default(family):
    data = draw(8, 12)
    with pytest.warns(nw.NestwiseWarning, match="no standard error"):  # for the constants
        absorbed = nw.pooled(fixed(family), data, family, absorb="g")
        dummies = nw.pooled(fixed(family) + " + C(g)", data, family, "g")
    assert_allclose(absorbed.tidy().loc["x"], dummies.tidy().loc["x"], rtol=1e-6)
    assert_allclose(absorbed.predict(data), dummies.predict(data), rtol=1e-7)


def test_what_is_derived_from_a_fit_of_counts():
    counties = nw.datasets.load("mmmec")
    fit = nw.glmm(DEATHS + " + (1 | nation/region)", counties, "negbin", cov_type="model")
    variances, effects = fit.varcomp["estimate"].to_numpy(), list(fit.random_effects.values())
    rows = np.log(1 + 1 / counties.deaths.mean() + fit.dispersion["estimate"])
    assert_allclose(fit.icc, variances / (variances.sum() + rows))
    assert_allclose(fit.median_rate_ratio, np.exp(stats.halfnorm.median(scale=np.sqrt(2 * variances))))
    assert_allclose(fit.rate_ratios()[["lower", "upper"]], np.exp(fit.conf_int()))
    assert_allclose(fit.rate_ratios()["se"], np.exp(fit.params) * fit.bse)
    typical = counties.expected * np.exp(fit.params["Intercept"] + fit.params["uvb"] * counties.uvb)
    shifts = (
        effects[0].loc[counties.nation].to_numpy() + effects[1].droplevel(0).loc[counties.region].to_numpy()
    )
    assert_allclose(fit.predict(counties, effects=False), typical)
    assert_allclose(fit.resid, counties.deaths - typical * np.exp(shifts[:, 0]))
    assert (
        fit.aic == pytest.approx(-2 * fit.llf + 10) and "log scale" in str(fit) and "Dispersion" in str(fit)
    )
    with pytest.raises(nw.DataError, match="Use rate_ratios"):
        fit.odds_ratios()


@pytest.mark.parametrize(
    ("link", "error"), [("logit", stats.logistic), ("probit", stats.norm), ("cloglog", stats.gumbel_l)]
)
def test_what_is_derived_from_an_ordinal_fit(link, error):
    data = draw()
    fit = nw.glmm("rating ~ x + (1 | g)", data, "ordinal", link=link, cov_type="model")
    variance, chances = fit.varcomp.iloc[0, 0], fit.probabilities(data, effects=False)
    assert list(fit.params.index) == ["x", "cut1", "cut2", "cut3"] and list(chances) == ["1", "3", "5", "7"]
    assert fit.icc["g"] == pytest.approx(variance / (variance + error.var()))
    assert_allclose(chances["1"], error.cdf(fit.params["cut1"] - fit.params["x"] * data.x))
    assert_allclose(fit.probabilities() @ [1, 3, 5, 7], data.rating - fit.resid)
    words = pd.Categorical.from_codes(data.rating // 2, ["bad", "fair", "good", "super"], ordered=True)
    moved = nw.glmm(
        "rating ~ x + (1 | g)",
        data.assign(rating=words, x=data.x * 1e3 + 1e6),
        "ordinal",
        link=link,
        cov_type="model",
    )
    assert [moved.llf, moved.tvalues["x"]] == pytest.approx([fit.llf, fit.tvalues["x"]], rel=1e-6)
    assert "cut3" in str(nw.glmm("rating ~ 1 + (1 | g)", data, "ordinal", link=link))


def test_counts_of_events_give_the_fit_of_one_row_for_each_trial():
    herds = nw.datasets.load("cbpp")
    cows = herds.loc[herds.index.repeat(herds["size"])]
    cows = cows.assign(ill=cows.groupby(level=0).cumcount() < cows.incidence)
    short, long = nw.glmm(HERDS + " + (1 | herd)", herds), nw.glmm("ill ~ C(period) + (1 | herd)", cows)
    assert_allclose(short.tidy()[["estimate", "se"]], long.tidy()[["estimate", "se"]], atol=2e-3)
    assert_allclose(short.median_odds_ratio, np.exp(0.9539 * np.sqrt(long.varcomp["estimate"])), rtol=1e-3)
    assert_allclose(short.resid + short.fittedvalues, herds.incidence / herds["size"])


def test_overdispersed_counts_get_errors_that_allow_for_it():
    data, formula = draw(20, 30), fixed("poisson") + " + (1 | g)"
    default, trusting = (nw.glmm(formula, data, "poisson", cov_type=kind) for kind in ("auto", "model"))
    assert (
        default.bse["x"] > 1.5 * trusting.bse["x"]
        and "'negbin'" in str(default)
        and "too small" in str(trusting)
    )
    assert nw.pooled(fixed("poisson"), data, "poisson").cov_type == "hc2"
    proper = data.assign(count=default.simulate()[0])
    assert "negbin" not in str(nw.glmm(formula + " + I(g == 3)", proper, "poisson"))


def test_overdispersion_that_biases_the_intercept_stops_a_default_fit():
    data, formula = draw(300, 3), fixed("poisson") + " + (1 | g)"
    with pytest.raises(nw.DataError, match=r"lowers the intercept.*'negbin'"):
        nw.glmm(formula, data, "poisson")
    asked, right = nw.glmm(formula, data, "poisson", cov_type="jackknife"), nw.glmm(formula, data, "negbin")
    assert asked.params["Intercept"] < right.params["Intercept"] - asked.bse["Intercept"]


def test_counts_that_vary_too_little_give_the_poisson_fit():
    data = draw()
    for model, formula in ((nw.glmm, "hits ~ x + (1 | g)"), (nw.pooled, "hits ~ x + C(g)")):
        with pytest.warns(nw.BoundaryWarning, match="dispersion is zero"):
            fit = model(formula, data, "negbin", cov_type="model")
        poisson = model(formula, data, "poisson", cov_type="model")
        assert fit.singular and fit.dispersion["estimate"] == 0 and np.isnan(fit.dispersion["se"])
        assert_allclose([fit.params, fit.bse], [poisson.params, poisson.bse], atol=1e-4)


@each_family
def test_a_check_simulates_from_the_family(family):
    fit = nw.glmm(fixed(family) + " + (1 | g)", draw(), family, cov_type="model")
    table = nw.check(fit, reps=20, workers=1, progress=False).table
    again = fit.refit(fit.simulate(40))
    assert abs(again.coef[:, fit.params.index.get_loc("x")].mean() - fit.params["x"]) < 0.7 * fit.bse["x"]
    assert {"multilevel", "laplace", "pooled", "cluster-robust"} == set(table.loc["x"].index)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(count - 1) ~ x", {"family": "poisson"}, r"cannot be negative.* -1 in row \d+ \(and"),
        ("time ~ x", {"family": "negbin"}, "whole number, but 'time'.*offset"),
        ("cbind(hits, 5 - hits) ~ x", {}, r"more events than trials: '5 - hits' is -1 in row \d+"),
        ("cbind(hits, 0 * x) ~ x", {}, "is 0 in every row"),
        ("cbind(hits) ~ x", {}, r"cbind\(events, trials - events\)"),
        ("cbind(hits, 6 - hits) ~ x", {"family": "poisson"}, "family='binomial'"),
        ("I(hits / 6) ~ x", {}, "two values.*cbind"),
        ("word ~ x", {"family": "ordinal"}, "'word' is text.*no order"),
        ("unordered ~ x", {"family": "ordinal"}, "'unordered' is text.*no order"),
        ("rating ~ 0 + x", {"family": "ordinal"}, "place of the intercept"),
        ("rating ~ x + I(rating > 3)", {"family": "ordinal"}, "separation"),
        ("count ~ x + none", {"family": "negbin"}, "^'none' predicts a count of zero"),
        (
            "count ~ x + offset(log(hits))",
            {"family": "poisson"},
            "exposure must be positive, but 'hits' is 0 in row",
        ),
        ("count ~ x * offset(time)", {"family": "poisson"}, "offset by itself"),
        ("count ~ x", {"family": "poisson", "link": "logit"}, "must be one of 'log'"),
    ],
)
def test_refusals_name_the_cause(formula, options, message):
    data = draw().assign(word=lambda d: d.rating.map({1: "low", 3: "mid", 5: "high", 7: "top"}))
    data = data.assign(unordered=data.word.astype("category"), none=(data["count"] == 0) & (data.x > 0))
    for model, groups in ((nw.glmm, " + (1 | g)"), (nw.pooled, "")):
        with pytest.raises(nw.DataError, match=message):
            model(formula + groups, data, **{"family": "binomial"} | options)


def test_a_linear_model_refuses_an_offset_and_cbind():
    for formula, message in (("count ~ offset(time)", "no offset"), ("cbind(hits, count) ~ x", "nw.glmm")):
        with pytest.raises(nw.DataError, match=message):
            nw.lmm(formula + " + (1 | g)", draw())


def test_poisson_is_nested_in_the_negative_binomial_and_not_the_other_way():
    data = draw()
    small, large = (
        [nw.pooled(f, data, family) for family in ("poisson", "negbin")]
        for f in ("count ~ 1", "count ~ x + time")
    )
    assert "mixture" in nw.compare(*large)["test"].iloc[1]
    assert "not nested" in nw.compare(small[1], large[0])["test"].iloc[1]


def test_step_one_allows_for_overdispersion_by_default():
    data = draw()
    first = nw.twostep(fixed("poisson"), data, "school", "poisson")
    alone = nw.pooled(fixed("poisson"), data[data.school == 1], "poisson", robust=True)
    assert_allclose(first.bse.loc[1], alone.bse, rtol=1e-7)
