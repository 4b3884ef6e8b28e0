from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.estimators.linear import estimator as linear
from nestwise.plot.approaches import approach_intervals, method_grid
from nestwise.studies.twostep import example, population, published, readings, repeated
from nestwise.studies.twostep.evidence import Evidence
from nestwise.studies.twostep.study import _stacked, correlated_study, twostep_study, uncorrelated_effects
from nestwise.studies.twostep.survey import INTERACTION, OUTLIER_INCOME, synthetic_survey

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")

FORMULA = "satisfaction ~ income + C(sex) + age"
CONDITION = {
    "countries": 8,
    "sampling_share": 0.5,
    "tails": "heavy",
    "effect": 0.05,
    "slope_correlation": 0.0,
}


def test_the_synthetic_survey_has_its_stated_interaction_and_proportion():
    found = []
    for seed in range(20):
        survey = synthetic_survey(seed)
        clean = survey[(survey["income"] != OUTLIER_INCOME) | (survey["gdp"] > 6)]
        assert len(clean) == len(survey) - 1
        assert abs(len(survey) - 25_000) < 2_000
        fit = nw.twostep(FORMULA, clean, "country", weights="weight").edv("income ~ gdp")
        found.append([fit.params["gdp"], fit.sampling_variance_proportion])
    mean, error = np.mean(found, axis=0), np.std(found, axis=0, ddof=1) / np.sqrt(20)
    assert (np.abs(mean - [INTERACTION, 0.5]) < 3 * error).all()


@pytest.fixture(scope="module")
def steps():
    first = nw.twostep(FORMULA, synthetic_survey(), "country", weights="weight")
    return first, first.edv("income ~ gdp")


def test_the_planted_row_is_found_and_left_out(steps):
    first, second = steps
    outlier = example.without_outlier(first, second)
    assert first.data.loc[outlier.row, ["country", "income"]].tolist() == [outlier.unit, OUTLIER_INCOME]
    again = nw.twostep(FORMULA, first.data.drop(outlier.row), "country", weights="weight").edv("income ~ gdp")
    assert_allclose(outlier.second.tidy(), again.tidy())


def test_table_one_equals_the_models_written_out(survey):
    survey.loc[survey["country"] == "B", "gdp"] = np.nan
    first = nw.twostep("y ~ x + C(sex)", survey, "country", weights="w")
    with pytest.warns(nw.NestwiseWarning):
        second = first.edv("x ~ gdp + bloc")
    found = example.four_approaches(first, second)
    rows, terms = survey.dropna(), "x + C(sex) + x:gdp + x:bloc"
    rows = rows.assign(w=rows["w"] / rows["w"].mean())
    clusters = {"groups": pd.factorize(rows["country"])[0]}
    expected = {
        "cluster-robust": smf.wls(f"y ~ {terms} + gdp + bloc", rows, weights=rows["w"]).fit(
            cov_type="cluster", cov_kwds=clusters
        ),
        "fixed effects": smf.wls(f"y ~ {terms} + country", rows, weights=rows["w"]).fit(cov_type="HC1"),
        "random effects": nw.lmm(
            f"y ~ {terms} + gdp + bloc + (1 + x + C(sex) | country)",
            rows,
            False,
            "robust",
            "w",
            scale_weights=False,
        ),
    }
    for name, fit in expected.items():
        for term in ("gdp", "bloc[T.west]"):
            ours = found.table.loc[(term, name), ["estimate", "se"]]
            assert_allclose(ours, [fit.params[f"x:{term}"], fit.bse[f"x:{term}"]], rtol=1e-4)  # an optimiser
    assert_allclose(found.random_slopes, expected["random effects"].random_effects["country"]["x"], atol=1e-4)


def test_each_method_of_the_study_equals_the_users_fit_of_the_same_sample():
    study, samples = twostep_study(), population.generate(CONDITION, np.random.default_rng(3), 2)
    rows = population.to_frame(CONDITION, samples, 1)
    first, mixed = nw.twostep("y ~ x + w", rows, "country"), "y ~ x * z + w + (1 + x + w | country)"
    fits = {
        "cluster-robust": nw.pooled("y ~ x * z + w", rows, cluster="country", cov_type="stata"),
        "fixed effects": nw.pooled("y ~ x + x:z + w", rows, absorb="country"),
        "random effects": nw.lmm(mixed, rows, reml=False, cov_type="model"),
        "random effects, REML": nw.lmm(mixed, rows, cov_type="model"),
    }
    for name, method in study.methods.items():
        fit = (
            fits[name].tidy().loc["x:z"]
            if name in fits
            else first.edv("x ~ z", method=name, cov_type="model").tidy().loc["z"]
        )
        batch = method(CONDITION, samples)
        df = np.inf if name == "random effects" else fit["df"]
        ours = batch.estimate[1, 0], batch.se[1, 0], np.broadcast_to(batch.df, (2, 1))[1, 0]
        assert_allclose(ours, [fit["estimate"], fit["se"], df], rtol=1e-4 if "random" in name else 1e-9)


def test_one_start_finds_the_mixed_models_maximum():
    samples = population.generate(CONDITION, np.random.default_rng(2), 60)
    x, y, starts = _stacked(samples)
    searched = linear.fit_many(x, x[..., :3], y, starts, [0, 0, 0], counts=population.sizes(8))
    once = twostep_study().methods["random effects"](CONDITION, samples)
    assert_allclose(once.estimate[:, 0], searched.coef[:, -1], atol=1e-5)  # a thousandth of a standard error


@pytest.mark.parametrize(("share", "tails"), [(0.1, "normal"), (0.8, "heavy")])
def test_the_population_has_the_stated_variances(share, tails):
    condition = CONDITION | {"countries": 50, "sampling_share": share, "tails": tails}
    samples = population.generate(condition, np.random.default_rng(0), 1000)
    inverse = np.linalg.inv(samples[..., :3, :3])
    slopes = np.einsum("...k,...k", inverse[..., 1, :], samples[..., :3, 3])
    sampling = samples[..., 3, 3] ** 2 / (population.sizes(50) - 3) * (inverse[..., 1, :] ** 2).sum(-1)
    for values, expected in [((slopes - 0.5 - 0.05 * samples[..., 0, 4]) ** 2, 1), (sampling, share)]:
        assert abs(values.mean() - expected * population.ERROR_SD**2) < 3 * values.std() / np.sqrt(
            values.size
        )


def test_an_interaction_shifts_every_estimate_and_leaves_the_errors_alone():
    null, real = (
        population.generate(CONDITION | {"effect": e}, np.random.default_rng(1), 3) for e in (0, 0.05)
    )
    for method in twostep_study().methods.values():
        one, other = method(CONDITION, null), method(CONDITION, real)
        assert_allclose([other.estimate - 0.05, other.se], [one.estimate, one.se], atol=1e-6)


@pytest.fixture(scope="module")
def evidence():
    return Evidence(nw.simulate(twostep_study(countries=[10]), 40, store=False, progress=False))


def test_the_ratio_of_rmses_and_its_error_match_a_bootstrap(evidence):
    where = {"sampling_share": 0.8, "tails": "normal", "effect": 0.0}
    squares = (
        evidence.simulation.replications(**where).pivot(index="rep", columns="method", values="estimate") ** 2
    )
    pair = squares[["ols", "fgls1"]].to_numpy()
    means = pair[np.random.default_rng(0).integers(0, 40, (2000, 40))].mean(axis=1)
    found = evidence.average("relative_rmse", "ols", **where)
    assert_allclose(found.value, np.sqrt(pair[:, 0].mean() / pair[:, 1].mean()))
    assert_allclose(found.mcse, np.sqrt(means[:, 0] / means[:, 1]).std(), rtol=0.2)  # a first-order formula
    assert evidence.average("type_one_error", "fixed effects", sampling_share=0.1).value > 0.4


def test_the_scorecard_never_judges_the_example_or_a_small_run(steps, evidence, monkeypatch, audit_rows):
    correlated = Evidence(nw.simulate(correlated_study(), 40, store=False, progress=False))
    parts = steps[1], example.four_approaches(*steps), example.without_outlier(*steps), evidence, correlated
    assert set(published.scorecard(*parts).table()["verdict"]) == {"not checkable"}
    monkeypatch.setattr(published, "REPS", 40)
    card = published.scorecard(*parts, readings=["10 countries"])
    audit_rows(card)
    rows = card.table()
    unchecked = rows["verdict"] == "not checkable"
    assert (unchecked == ~rows["exhibit"].str.match(r"Section \d\.")).all()
    assert {"Table 1", *(f"Figure {n}" for n in range(1, 9))} <= set(rows["exhibit"])
    assert rows.loc[unchecked, "note"].str.contains("synthetic").all()
    assert card.found["downward"].verdict == "reproduced"
    assert set(card.under["10 countries"]) == set(card.open) != set()
    assert card.found["light"].note.endswith("passes it.") and card.found["tails"].note.endswith("fails it.")


def test_a_wrong_population_turns_the_rows_that_depend_on_it_to_differs():
    study = twostep_study([28], tails=["normal"], effects=[0.0])
    study = replace(study, methods={name: study.methods[name] for name in ("fgls1", "wls", "ols")})

    def verdicts(shares):
        def generate(condition, rng, size):  # the conditions keep their names
            share = shares[condition["sampling_share"]]
            return population.generate({**condition, "sampling_share": share}, rng, size)

        run = Evidence(nw.simulate(replace(study, generate=generate), 3000, store=False, progress=False))
        return [
            published.ADVICE[key](run).verdict for key in ("ols_small", "wls_inefficient", "ols_inefficient")
        ]

    assert verdicts({0.1: 0.1, 0.8: 0.8}) == ["reproduced"] * 3
    assert verdicts({0.1: 1.0, 0.8: 0.8}) == ["differs", "differs", "reproduced"]  # the slopes do not vary


def test_a_reading_takes_from_the_main_run_the_fits_that_it_would_make_anew(evidence):
    main = evidence.simulation
    lacking = replace(main, study=replace(main.study, methods={"ols": main.study.methods["ols"]}))
    taken, anew = (readings.rerun(run, "10 countries", ["efficient"]) for run in (main, lacking))
    pd.testing.assert_frame_equal(taken.table, anew.table)
    assert set(taken.table["tails"]) == {"normal"} and set(taken.table["method"]) == {
        "random effects",
        "fgls1",
    }


def test_the_reading_without_correlations_is_the_users_fit():
    samples = population.generate(CONDITION, np.random.default_rng(3), 1)
    rows = population.to_frame(CONDITION, samples, 0)
    fit = nw.lmm("y ~ x * z + w + (1 + x + w || country)", rows, reml=False, cov_type="model")
    found = uncorrelated_effects(CONDITION, samples)
    assert_allclose([found.estimate.item(), found.se.item()], [fit.params["x:z"], fit.bse["x:z"]], rtol=1e-4)


def test_the_figures_show_the_tables_numbers(evidence):
    table = evidence.table.query("measure == 'relative_rmse' and effect > 0")
    ax = method_grid(table, "RMSE", 1).axes[1]
    drawn = {line.get_gid(): line.get_xdata()[0] for line in ax.get_lines()}
    assert (
        drawn["wls 0.1"]
        == evidence.average("relative_rmse", "wls", tails="heavy", sampling_share=0.1, effect=0.05).value
    )
    paper = published.table_one()
    bars = approach_intervals({"Paper": paper}).axes[0].containers
    assert_allclose([np.ptp(bar[2][0].get_segments()[0][:, 0]) for bar in bars], 4 * paper["se"])


def test_a_condition_that_cannot_be_drawn_is_refused():
    for options in (
        {"countries": [3]},
        {"sampling_shares": [0]},
        {"tails": ["t"]},
        {"slope_correlations": [1]},
    ):
        with pytest.raises(nw.DataError, match="must"):
            twostep_study(**options)


def test_only_clustered_errors_hold_for_a_trend_when_countries_drift():
    study = repeated.study([15], 6)
    summary = nw.simulate(replace(study, grid=study.grid[1:]), 150, store=False).summary()
    covered = summary.query("measure == 'coverage'").set_index(["term", "method"])["value"]
    assert covered.xs(repeated.DEFAULT, level="method").min() > 0.9  # three Monte Carlo errors
    assert max(covered["growth", repeated.MODEL], covered["wealth", repeated.INDEPENDENT]) < 0.88
