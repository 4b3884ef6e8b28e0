"""Survey designs against R's survey package, and against refits by hand in the models that it lacks."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
PAIRED = nw.Survey(strata="stratum", psu="psu")
BANDED = nw.Survey(strata="band", psu="unit", fpc="population")
STAGES = {
    "paired": (PAIRED, None),
    "banded": (BANDED, "robust"),
    "flat": (nw.Survey(psu="unit"), None),
    "rows": (nw.Survey(strata="band"), None),
    "jkn": (BANDED, "jackknife"),
}
REPLICATES = {"brr": {}, "fay": {"method": "brr", "fay": 0.5}, "jk1": {}, "bootstrap": {}, "jk2": {}}
MODELS = {
    "linear": partial(nw.lmm, "y ~ x + (1 + x | unit)"),
    "three levels": partial(nw.lmm, "y ~ x + (1 | unit/kind)"),
    "unequal residuals": partial(nw.lmm, "y ~ x + (1 | unit)", variance="~ kind"),
    "no random term": partial(nw.lmm, "y ~ x", variance="~ kind"),
    "logistic": partial(nw.glmm, "event ~ x + (1 | unit)"),
    "restricted": partial(nw.glmm, "event ~ x + (1 | unit)", reml=True),
    "counts": partial(nw.glmm, "count ~ x + (1 | unit/kind)", family="poisson"),
    "manifest": partial(nw.contextual, "y ~ x", groups="unit", covariate="manifest"),
    "manifest counts": partial(
        nw.contextual, "count ~ x", groups="unit", covariate="manifest", family="poisson"
    ),
    "latent": partial(nw.contextual, "y ~ m", groups="unit", covariate="latent"),
    "mediation": partial(nw.contextual, ["m ~ x", "y ~ m + x"], groups="unit", covariate="manifest"),
    "pooled ordinal": partial(nw.pooled, "I(count.clip(0, 2)) ~ x", family="ordinal"),
}


@pytest.fixture(scope="module")
def sample():
    rows = pd.read_csv(Path(__file__).parents[1] / "oracles" / "survey.csv").sample(frac=1, random_state=1)
    return rows.assign(m=rows["count"] + np.sin(rows["unit"]))


def replicated(sample, oracle, name):
    """The sample with the replicate weights of one of the oracle's designs, and their `Survey`."""
    factors = np.array(oracle("survey")["designs"][name]["factors"])[sample["unit"] - 1]
    weights = pd.DataFrame(factors * sample[["w"]].to_numpy(), sample.index).add_prefix("r")
    return sample.join(weights), nw.Survey(replicates=weights.columns, **REPLICATES[name] or {"method": name})


@pytest.mark.parametrize("name", [*STAGES, *REPLICATES])
def test_a_pooled_fit_and_step_one_match_svyglm(sample, oracle, name):
    data, survey, cov_type = (
        (sample, *STAGES[name]) if name in STAGES else (*replicated(sample, oracle, name), None)
    )
    twice = pd.concat([data.assign(country=1), data.assign(country=2)], ignore_index=True)
    for theirs in oracle("survey")["designs"][name]["fits"]:
        options = {"weights": "w", "survey": survey, "cov_type": cov_type}
        fit = nw.pooled(theirs["formula"], data, theirs["family"], **options)
        assert_allclose(fit.params, theirs["coef"], atol=1e-7)
        assert_allclose(fit.cov, theirs["cov"], rtol=2e-4, atol=1e-7)
        # Of replicates, R counts neither a domain's empty units nor a stratum that was drawn in full
        if name != "jkn" and (name in STAGES or "part" not in theirs["formula"]):
            assert (fit.df == theirs["df"]).all()
        model = {"gaussian": "ols", "binomial": "logit", "poisson": "poisson"}[theirs["family"]]
        first = nw.twostep(theirs["formula"], twice, "country", model, **options)
        assert_allclose(first.cov[1], theirs["cov"], rtol=2e-4, atol=1e-7)
        assert (first.term_df == fit.df).all(axis=None)


@pytest.mark.parametrize("model", MODELS)
def test_replicates_are_fits_with_each_replicate_s_weights(sample, oracle, model):
    data, survey = replicated(sample, oracle, "fay")
    fit, plain = (
        MODELS[model](data, weights="w", survey=survey),
        partial(MODELS[model], data, cov_type="robust"),
    )
    with warnings.catch_warnings(action="ignore", category=nw.NestwiseWarning):  # of few clusters
        assert_allclose(plain(weights="w").estimate.values, fit.estimate.values)
        shifts = (
            np.array([plain(weights=name).estimate.values for name in survey.replicates])
            - fit.estimate.values
        )
    by_hand = np.sqrt((shifts**2).mean(axis=0)) / 0.5
    assert_allclose(np.sqrt(fit.uncertainty.cov.diagonal()), by_hand, rtol=0.01, atol=2e-4)
    linearised = MODELS[model](data, weights="w", survey=survey, cov_type="robust")
    assert_allclose(linearised.bse, MODELS[model](data, weights="w", survey=PAIRED).bse, rtol=1e-5)


@pytest.mark.parametrize("model", ["manifest", "latent"])
def test_standardised_slopes_have_the_design_s_errors(sample, oracle, model):
    data, survey = replicated(sample, oracle, "fay")
    fit = MODELS[model](data, weights="w", survey=survey)
    shifts = [MODELS[model](data, weights=name).standardized - fit.standardized for name in survey.replicates]
    assert_allclose(
        fit.standardized_intervals()["se"], np.sqrt(np.mean(np.square(shifts), axis=0)) / 0.5, rtol=1e-3
    )
    by_unit, plain = (MODELS[model](data, weights="w", survey=own) for own in (nw.Survey(psu="unit"), None))
    assert_allclose(by_unit.standardized_intervals(), plain.standardized_intervals(), rtol=1e-3)


def test_a_replicate_that_varies_inside_a_cluster_is_divided_between_the_levels(sample, oracle):
    data, survey = replicated(sample, oracle, "fay")
    names = list(survey.replicates)
    data[names] *= np.random.default_rng(0).uniform(0.9, 1.1, (len(data), len(names)))
    fit = nw.lmm("y ~ x + (1 | unit/kind)", data, weights="w", group_weights={"unit": 1}, survey=survey)
    shifts = []
    for name in names:
        by_group = data.groupby(["unit", "kind"])[[name, "w"]].transform("mean")
        firsts = by_group[~data.duplicated(["unit", "kind"])].groupby(data["unit"]).sum()
        own = data.assign(top=data["unit"].map(firsts[name] / firsts["w"]))
        again = nw.lmm(fit.formula, own, weights=name, group_weights={"unit": "top"})
        shifts.append(again.params - fit.params)
    assert_allclose(fit.bse, np.sqrt(np.mean(np.square(shifts), axis=0)) / 0.5, rtol=1e-3)


def test_without_strata_a_multilevel_design_is_the_sandwich_and_the_jackknife(sample):
    fit = partial(nw.lmm, "y ~ x + (1 | unit)", sample, weights="w")
    with pytest.warns(nw.NestwiseWarning, match="20 clusters"):
        assert_allclose(
            fit(survey=nw.Survey(psu="unit")).cov, fit(cov_type="robust").cov * 20 / 19, rtol=1e-6
        )
    assert_allclose(fit(survey=nw.Survey(psu="unit"), cov_type="jackknife").bse, fit().bse, rtol=0.01)


ON_ONE_UNIT = {
    "pooled": partial(nw.pooled, "y ~ x + rare"),
    "logistic": partial(nw.pooled, "event ~ x + rare", family="binomial"),
    "linear": partial(nw.lmm, "y ~ x + rare + (1 | room)"),
    "counts": partial(nw.glmm, "count ~ x + rare + (1 | room)", family="poisson"),
    "latent": partial(nw.contextual, "y ~ x + rare", groups="room", covariate="latent"),
}


@pytest.mark.parametrize("design", ["paired", "fay", "jk2", "bootstrap"])
@pytest.mark.parametrize("model", [*ON_ONE_UNIT, "ols", "logit"])
def test_a_term_on_one_primary_unit_has_no_standard_error_but_one_on_two_has(sample, oracle, model, design):
    data, survey = (sample, PAIRED) if design == "paired" else replicated(sample, oracle, design)
    options = {"weights": "w", "survey": survey, "cov_type": "robust"}
    data = data.assign(room=2 * data["unit"] + data.groupby("unit").cumcount() % 2)
    one, two = (data.assign(rare=1 * data["unit"].isin(units)) for units in ([3], [3, 6]))
    if model in ON_ONE_UNIT:
        with pytest.warns(nw.NestwiseWarning, match="no standard error for 'rare'.* one primary unit"):
            errors = [ON_ONE_UNIT[model](one, **options).bse, ON_ONE_UNIT[model](two, **options).bse]
    else:
        both = pd.concat([one.assign(country=1), two.assign(country=2)], ignore_index=True)
        formula = f"{'y' if model == 'ols' else 'event'} ~ x + rare"
        with warnings.catch_warnings(action="ignore", category=nw.NestwiseWarning):
            first = nw.twostep(formula, both, "country", model, **options)
        errors = [first.bse.loc[1], first.bse.loc[2]]
    assert errors[0].index[errors[0].isna()].to_list() == ["rare"] and errors[1].notna().all()


def test_all_that_follows_a_fit_has_the_design(sample, oracle):
    data, survey = replicated(sample, oracle, "fay")
    rng = np.random.default_rng(0)
    fits = [
        nw.lmm(
            "y ~ x * kind + (1 | unit)",
            data.assign(y=data["y"] + rng.normal(0, 0.3, len(data))),
            weights="w",
            survey=survey,
        )
        for _ in range(3)
    ]
    fit, combined = fits[0], nw.combine(fits)
    assert "12 replicates" in str(fit) and "10 degrees of freedom" in str(fit)
    assert (fit.slopes("x", at={"kind": ["a", "b"]})["df"] == 10).all()
    assert (combined.df < 10).all() and (
        combined.bse**2 > np.mean([own.bse**2 for own in fits], axis=0)
    ).all()
    assert "design" in str(nw.table([fit, combined]))
    assert fit.variance_intervals().notna().all(axis=None)
    again = fit.refit(fit.design.unsort(fit.observed).to_numpy()[None])
    assert_allclose(again.se[0], fit.bse)


def test_step_one_gives_its_options_to_one_of_our_models(sample, oracle):
    data, survey = replicated(sample, oracle, "fay")
    twice = pd.concat([data.assign(country=1), data.assign(country=2, y=-data["y"])], ignore_index=True)
    first = nw.twostep("y ~ x + (1 | unit)", twice, "country", nw.lmm, weights="w", survey=survey)
    fit = nw.lmm("y ~ x + (1 | unit)", data, weights="w", survey=survey)
    assert_allclose(first.params, [fit.params, -fit.params], rtol=1e-5)
    assert_allclose(first.bse, [fit.bse, fit.bse], rtol=1e-4)


def test_first_steps_of_plausible_values_combine_as_fits_do(sample, oracle):
    data, survey = replicated(sample, oracle, "fay")
    twice = pd.concat([data.assign(country=1), data.assign(country=2, y=-data["y"])], ignore_index=True)
    values = [
        twice.assign(y=twice["y"] + noise) for noise in np.random.default_rng(0).normal(size=(3, len(twice)))
    ]
    options = {"weights": "w", "survey": survey}
    first = nw.combine(nw.twostep("y ~ x", own, "country", **options) for own in values)
    fit = nw.combine(nw.pooled("y ~ x", own.query("country == 1"), **options) for own in values)
    assert_allclose(
        [first.params.loc[1], first.bse.loc[1], first.term_df.loc[1]], [fit.params, fit.bse, fit.df]
    )


def test_step_one_keeps_each_country_s_contextual_effect():
    pupils = nw.datasets.load("hsb82").assign(country=lambda rows: pd.factorize(rows["school"])[0] % 4)
    model = partial(nw.contextual, groups="school", covariate="latent")
    first, fit = (
        nw.twostep("mAch ~ ses", pupils, "country", model),
        model("mAch ~ ses", pupils.query("country == 2")),
    )
    effect = fit.contextual_effects().iloc[0]
    term = first.params.columns[-1]
    assert_allclose(
        [first.params.loc[2, term], first.bse.loc[2, term]], effect[["estimate", "se"]].astype(float)
    )
    assert first.params[term].min() < first.edv(f"`{term}` ~ 1").params.item() < first.params[term].max()


def test_a_wrong_design_is_refused_with_its_remedy(sample, oracle):
    data, survey = replicated(sample, oracle, "fay")
    linear = partial(nw.lmm, "y ~ x + (1 | unit)", weights="w")
    with pytest.raises(nw.DataError, match="only one primary unit in .*2.*Merge"):
        linear(data[data["unit"] != 3], survey=PAIRED)
    with pytest.raises(nw.DataError, match="'r4' is missing in the row 7.*set it to 0"):
        linear(data.assign(r4=data["r4"].mask(data.index == 7)), survey=survey)
    for design in (PAIRED, survey):
        with pytest.raises(nw.DataError, match="cut across.*nw.twostep"):
            nw.lmm("y ~ x + (1 | band)", data, weights="w", survey=design)
    with pytest.raises(nw.DataError, match="fay=0.5"):
        linear(data, survey=nw.Survey(replicates=survey.replicates, method="brr"))
    with pytest.raises(nw.DataError, match="multiply each by the weight"):
        linear(data.assign(w=data["w"] * 30), survey=survey)
    visits = data.assign(time=data.groupby("unit").cumcount(), w=1.0)
    visits[list(survey.replicates)] /= data[["w"]].to_numpy()
    linear(visits, survey=survey, correlation="ar1(time | unit)")
    with pytest.raises(nw.DataError, match="vary inside the group.*each replicate"):
        linear(
            visits.assign(r0=visits["r0"] + visits["time"] / 500),
            survey=survey,
            correlation="ar1(time | unit)",
        )
    with pytest.raises(UsageError, match="ignore the survey's design"):
        linear(data, survey=PAIRED, cov_type="model")
    with pytest.raises(UsageError, match="psu='unit'"):
        nw.pooled("y ~ x", data, cluster="unit", survey=PAIRED)
    with pytest.raises(UsageError, match="crossed"):
        nw.lmm("y ~ x + (1 | unit) + (1 | count)", data, survey=PAIRED)
    with pytest.raises(UsageError, match="already hold the design"):
        nw.Survey(strata="stratum", replicates=survey.replicates, method="brr")
