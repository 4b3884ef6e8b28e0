"""The study's draws, its agreement with a user's fit, and the statistics behind its tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.anova import anova_lm

import nestwise as nw
from nestwise.estimators.latent.balanced import draw_balanced
from nestwise.estimators.latent.batches import fit_balanced, fit_samples
from nestwise.estimators.latent.sample import summarise
from nestwise.studies.contextual import exact, readings, rules, scoring, shared, summaries, tables
from nestwise.studies.contextual.design import Design, published
from nestwise.studies.contextual.findings import ContextualFindings, entries
from nestwise.studies.contextual.reasons import cause_of
from nestwise.studies.rule import Judgement
from nestwise.studies.scorecard import Scorecard


def run(study, reps):
    return nw.simulate(study, reps, seed=1, store=False, progress=False)


@pytest.fixture(scope="module")
def whole_grid():
    return Design().annotate(run(Design().study(), 20).summary())


@pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
@pytest.mark.parametrize(("n2", "spread"), [(2, 0), (4, 0), (4, 0.8)])
def test_a_users_fit_of_a_replayed_sample_is_the_studys(n2, spread):
    simulation = run(Design([8], [n2], [3], ["SML"]).study(spread=spread, jackknife=True), 10)
    fits = simulation.replications()
    assert set(fits["status"]) == {"converged", "boundary"}
    for (rep, method), stored in fits.groupby(["rep", "method"]):
        covariate, cov_type = [*method.split(), "robust"][:2]
        fit = nw.contextual(
            "y ~ x", simulation.replay(rep), ["cluster", "group"], covariate=covariate, cov_type=cov_type
        )
        assert_allclose(fit.params[1:], stored["estimate"], rtol=1e-5)
        assert_allclose(fit.bse[1:], stored["se"], rtol=0.01)  # the jackknife's refits stop early
        assert fit.singular == (stored["status"] == "boundary").all()


@pytest.mark.parametrize("spread", [0, 1e-9])  # the second draws equal sizes by the code for unequal ones
def test_drawing_statistics_is_drawing_rows(spread):
    design, rng = Design([12], [4], [3], ["SML"]), np.random.default_rng(2)
    drawn = run(design.study(spread=spread), 800).replications().query("method == 'manifest'")
    rows = (design.populations()["SML"].rows(12, 4, 3, rng)[["x", "y"]].to_numpy() for _ in range(800))
    samples = [summarise(np.c_[np.ones(144), xy], np.arange(49) * 3, np.arange(13) * 4) for xy in rows]
    for field, from_rows in zip(("estimate", "se"), fit_samples(samples, "manifest", "robust"), strict=False):
        assert stats.ks_2samp(drawn[field].to_numpy().reshape(3, -1).T, from_rows).pvalue.min() > 0.001


@pytest.mark.parametrize("spread", [0, 0.5])
def test_more_replications_extend_fewer(spread):
    study = Design([15], [5], [5], ["SML"]).study(spread=spread)
    few, more = (run(study, reps).replications().query("rep < 3")["estimate"] for reps in (3, 8))
    assert few.tolist() == more.tolist()


def test_slopes_tend_to_their_closed_forms():
    design = Design([400], [5], [5], ["SLS"])
    means = run(design.study(), 1000).summary().query("measure == 'mean'")
    population = design.populations()["SLS"]
    expected = np.r_[population.manifest_limit(5, 5), population.slopes]
    assert (np.abs(means["value"] - expected) < 4 * means["mcse"]).all()


def test_default_intervals_cover_with_15_clusters():
    summary = run(Design([15], [5, 20], [10], ["SML"]).study(jackknife=True), 3000).summary()
    coverage = summary.query("measure == 'coverage' and term != 'x[L1]'").set_index(["method", "term"])[
        "value"
    ]
    assert coverage["latent jackknife"].between(0.925, 0.975).all()
    assert coverage.sort_index()["latent", "x[L3]"].lt(0.91).all()


def test_eta_squared_is_that_of_statsmodels(whole_grid):
    part = whole_grid.query("level == 2 and method == 'latent' and measure == 'power'")
    squares = anova_lm(smf.ols("value ~ effects + C(n3) * C(n2) * C(n1)", part).fit())["sum_sq"].to_numpy()
    assert_allclose(summaries.effect_sizes(part)["ours"], squares[:-1] / (squares[:-1] + squares[-1]))


def test_rules_are_derived_and_tested(whole_grid):
    rows = whole_grid.query("method == 'latent' and level == 3 and slope == 0.289 and measure == 'power'")
    enough = rows.eval("n3 >= 150 or (n3 >= 100 and n2 >= 10)")
    as_published = rows.assign(value=np.where(enough, 0.9, 0.5), mcse=0.01)
    assert rules.required_sizes(as_published)["ours"].item() == "n₃ ≥ 100, n₂ ≥ 10; or n₃ ≥ 150"
    (tested,) = rules.published_rules(as_published).values()
    assert tested.verdict == "reproduced"

    one_miss = as_published.assign(value=as_published["value"].mask(rows["rows"] == 180_000, 0.7))
    (tested,) = rules.published_rules(one_miss).values()
    assert tested.verdict == "differs" and tested.against["rows"].tolist() == [180_000]


@pytest.mark.parametrize(
    ("bias", "verdict"), [(0.04, "reproduced"), (0.12, "inconclusive"), (0.15, "differs")]
)
def test_a_rule_is_tested_on_its_sizes_together(whole_grid, bias, verdict):
    rows = whole_grid.query(
        "method == 'manifest' and level == 3 and slope == 0.058 and measure == 'relative_bias'"
    )
    (tested,) = rules.published_rules(rows.assign(value=bias, mcse=0.09)).values()  # no size could tell alone
    assert tested.verdict == verdict


def test_scorecard_covers_every_exhibit_and_judges_only_a_full_run(whole_grid, audit_rows):
    design = Design()
    supplements = design.annotate(
        pd.concat(
            run(study, 5).summary().assign(scenario=name) for name, study in design.supplements().items()
        )
    )
    card = scoring.score(design, 20, whole_grid, supplements, readings=["all"])
    rows = card.table()
    printed = sum(
        len(published(name)) for name in ("table2", "table3", "tables4-5-quartiles", "tables4-5-rules")
    )
    assert rows["exhibit"].str.startswith("Table").sum() == 12 + printed == 12 + 36 + 128 + 32 + 48
    assert {f"{kind} {n}" for kind in ("Table", "Figure") for n in range(1, 6)} <= set(rows["exhibit"])
    assert set(rows["verdict"]) == {"not checkable"} and not card.under
    assert rows["claim"].is_unique
    audit_rows(card)
    assert tables.table2(whole_grid, card).shape == (18, 4)


def table_verdicts(design):
    """Judge Tables 1 and 2 for SLS, on data from `design` that pass for the paper's."""
    study = design.study()
    small = replace(study, grid=[c for c in study.grid if c["n3"] * c["n2"] * c["n1"] <= 10_000])
    medians = entries(summaries.medians(Design().annotate(run(small, 100).summary())))
    found = ContextualFindings(design, 100, None, None, medians, {}, {}, {})
    own = (("table1", "SLS"), ("table2", 2, 0.289), ("table2", 1, 0.1))
    claims = [c for c in scoring.table_entries() if any(c.key[: len(start)] == start for start in own)]
    return {claim.key: claim.test(found).verdict for claim in claims}


def test_a_rule_for_most_sizes_bears_a_miss_but_a_rule_for_all_does_not(whole_grid):
    rows = whole_grid.query("method == 'latent' and level == 2 and slope == 0.173")
    rows = rows.assign(value=np.where(rows["measure"] == "power", 0.9, 0.0), mcse=0.01)
    rows.loc[rows["rows"] == 180_000, "value"] = 0.5
    found = rules.published_rules(rows, most=True)
    assert [found["latent", 2, 0.173, m].verdict for m in ("power", "relative_bias")] == [
        "reproduced",
        "differs",
    ]


def test_a_wrong_population_turns_the_rows_that_depend_on_it_to_differs():
    right = table_verdicts(Design(effects=["SLS"]))
    slope = table_verdicts(Design(effects=[], own_effects={"SLS": [0.1, 0.25, 0.058, 0.99, 0.25, 0.33]}))
    variance = table_verdicts(Design(effects=["SLS"], x_shares=[1 / 3] * 3, x_variance=3))
    estimate, error = (("table2", 2, 0.289, "latent", measure) for measure in ("mean", "mean_se"))
    assert [found[estimate] for found in (right, slope, variance)] == ["reproduced", "differs", "reproduced"]
    assert [found[error] for found in (right, variance)] == ["reproduced", "differs"]
    assert slope["table2", 1, 0.1, "latent", "mean"] == "reproduced"
    assert [found["table1", "SLS", 2] for found in (right, variance)] == ["differs", "reproduced"]


@pytest.mark.parametrize("name", ["shared numbers", "shared, outcome first"])
def test_shared_numbers_tie_the_effect_sets_together_and_change_no_distribution(name):
    design = Design([30], [5], [10], ["SML", "SSM+"])
    tied = run(shared.shared_study(design, [name]), 1000).replications().set_index("term")
    apart = run(design.study(), 1000).replications().query("method == 'latent' and term == 'x[L2]'")
    for effects, own in apart.groupby("effects"):
        for field in ("estimate", "se"):
            assert stats.ks_2samp(own[field], tied.loc[f"{name}: {effects} latent 2", field]).pvalue > 0.001
    estimates = [tied.loc[f"{name}: {effects} latent 2", "estimate"] for effects in design.effects]
    assert np.corrcoef(estimates)[0, 1] > 0.8


def test_scaled_fits_are_the_fits_of_the_scaled_samples():
    roots = np.linalg.cholesky(Design().populations()["SML"].strata(3, 3))
    standard, scaled = (
        draw_balanced(np.random.default_rng(0), r, 40, 8, 3, 3)
        for r in (np.tile(np.eye(2), (3, 1, 1)), roots)
    )
    fits = [fit_balanced(scaled, 3, 3, how, "robust") for how in ("manifest", "latent")]
    assert set(fits[1][2]) == {0, 1}  # some are on the boundary
    expected = np.concatenate([np.array(own[:2])[..., 1:] for own in fits], axis=-1)
    assert_allclose(shared.scaled_fits(standard, 3, 3, [roots]), expected, rtol=1e-5)  # a search's tolerance


def test_one_stream_cuts_every_number_of_clusters_from_the_same_sequence():
    design = Design([50, 100], [5], [10], ["SML"])
    fits = run(shared.stream_study(design), 200).replications().set_index("term")["estimate"]
    halves, wholes = (fits[f"{n3}: SML manifest 2"].to_numpy() for n3 in design.n3)
    assert np.corrcoef(halves.reshape(-1, 2).mean(axis=1), wholes[:100])[0, 1] > 0.98


@pytest.mark.parametrize("stream", [False, True])
def test_table_3_under_shared_numbers_is_that_of_the_engines_measures(stream):
    design, name = Design([30, 50], [5, 10], [5, 10], ["SML", "SSM+", "SLS"]), "shared numbers"
    tied = run(shared.stream_study(design) if stream else shared.shared_study(design, [name]), 50)
    rows = tied.summary()
    rows[["variant", "effects", "method", "level"]] = rows["term"].str.extract(r"(.*): (.*) (.*) (.*)")
    rows = rows.assign(n3=rows["variant"].astype(int)) if stream else rows
    expected = entries(summaries.effect_sizes(rows.astype({"level": int})))
    found = (
        shared.stream_effect_sizes(tied, design) if stream else shared.shared_effect_sizes(tied, design, name)
    )
    assert_allclose([found[key][0] for key in expected], [value for value, _ in expected.values()], atol=1e-9)


def test_the_manifest_closed_forms_are_what_the_simulation_tends_to():
    design = Design([6, 30], [3], [4], ["SLS", "SSM-"])
    study = design.study()
    study = replace(study, methods={"manifest": study.methods["manifest"]})
    both = exact.manifest_results(design).drop(columns="mcse").rename(columns={"value": "exact"})
    both = both.merge(run(study, 20_000).summary())
    assert len(both) == 24 and (abs(both["value"] - both["exact"]) < 4 * both["mcse"]).all()


def test_rescaled_results_are_those_of_the_other_population_on_the_same_random_numbers():
    design = Design([15], [5], [4], ["SLS"])
    other = replace(design, effects=[], own_effects={"SLS": [0.1, 0.058, 0.3, 0.99, 0.33, 0.2]})
    results, anew = (own.annotate(run(own.study(), 30).summary()) for own in (design, other))
    found = exact.rescaled(results, design, other)
    expected = found[["method", "term", "measure"]].merge(anew)
    assert len(found) == 4
    assert_allclose(found[["slope", "value", "mcse"]], expected[["slope", "value", "mcse"]])


def test_the_readings_that_need_no_run_give_the_causes_that_algebra_expects(whole_grid):
    names = ["Table 1 alone", "Table 1 with a misprint", "rules on more sets", "closed form"]
    main = ContextualFindings.of(Design(), 20, whole_grid, None)
    bias = ("manifest", 3, 0.058, "relative_bias")
    main = replace(main, rules=main.rules | {bias: Judgement("differs", "too high")})  # as at full size
    card = Scorecard("contextual", True, scoring.table_entries(), main, readings.reruns(main, 1, names))
    for key in card.open:
        if key[0] == "table1":
            assert card.under[cause_of(key).reading][key].verdict == "reproduced"
    assert [card.under[name]["table1", "SSM+", 3].verdict for name in names[:2]] == ["differs", "reproduced"]
    assert [card.under[name]["tables4-5-rules", *bias].verdict for name in names[2:]] == [
        "reproduced",
        "differs",
    ]


def test_standardised_supplements_keep_the_standardised_slopes():
    design = Design(effects=["SML"])
    study = design.supplements(standardised=True)["60% at level 2"]
    slopes = list(study.true_values(study.grid[0]).values())
    assert_allclose(slopes * np.sqrt([1 / 3, 1, 1 / 3]), [0.1, 0.173, 0.289] * np.sqrt([1, 1 / 3, 1 / 3]))


def test_table_1_takes_a_level_with_no_effect_and_no_variance():
    table = tables.table1(Design(effects=[], own_effects={"nil": [1, 0, 0, 3, 0.3, 0]}))
    assert table["Standardised: ours"].tolist() == [0.5, 0, 0]


def test_figure_shows_the_results_of_each_panel(whole_grid):
    small = summaries.small_samples(whole_grid)
    assert len(small[["n3", "n2", "n1"]].drop_duplicates()) == 86
    top_left = nw.plot.size_grid(small, "power").axes[0]
    drawn = top_left.lines[0].get_ydata()
    expected = small.query(
        "level == 3 and n3 == 15 and slope == 0.289 and method == 'latent' and measure == 'power'"
    )
    assert_allclose(drawn[~np.isnan(drawn)], expected["value"])


@pytest.mark.parametrize("measure", ["power", "coverage"])
def test_the_papers_layout_has_level_3_above_and_for_coverage_a_ribbon(whole_grid, measure):
    small = summaries.small_samples(whole_grid)
    axes = nw.plot.size_grid(small, measure, by="level").axes
    assert len(axes) == 12 and [label.get_text() for label in axes[0].get_xticklabels()[:2]] == [
        "5/5",
        "10/5",
    ]
    for ax, level in ((axes[0], 3), (axes[6], 2)):
        rows = small[small["measure"].eq(measure) & small["level"].eq(level) & small["n3"].eq(15)]
        if measure == "coverage":
            alike = rows["method"].eq("latent") | (level == 3)
            ends = rows[alike].groupby(["n2", "n1"])["value"].agg(["min", "max"])
            assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == set(ends.to_numpy().ravel())
            rows = rows[~alike]
        expected = rows.groupby(["method", "slope"])["value"].agg(tuple)
        assert sorted(tuple(line.get_ydata()) for line in ax.lines) == sorted(expected)


def test_the_file_of_table_4_has_the_counts_that_it_shows(whole_grid):
    shown = tables.sample_sizes(whole_grid, "manifest")["Of its sizes, we meet"]
    saved = tables.requirements(whole_grid, "manifest").dropna(subset="sizes")
    assert len(saved) == len(shown) == 24 and shown["Relative bias", 3, 0.058].endswith(" of 36")
    for row in saved.itertuples():
        assert shown[tables.NAMES[row.measure], row.level, row.slope] == f"{row.met} of {row.sizes}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effects": ["SSM"]}, "SLS"),
        ({"n2": [1]}, "n2 must"),
        ({"n3": [10**6]}, "limit"),
        ({"x_shares": [0.6, 0.6, 0.2]}, "add up"),
        ({"own_effects": {"mine": [0.1, 0.2]}}, "three slopes"),
    ],
)
def test_bad_design_is_refused(options, message):
    with pytest.raises(nw.DataError, match=message):
        Design(**options).study()
