import warnings
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.plot.sparse import by_group_size, variance_estimates
from nestwise.studies.sparse import tables, theory
from nestwise.studies.sparse.claims import TESTS
from nestwise.studies.sparse.design import PAPER, sparse_study
from nestwise.studies.sparse.findings import select
from nestwise.studies.sparse.population import Population
from nestwise.studies.sparse.readings import SparseResults, reruns
from nestwise.studies.sparse.reasons import proposed_causes
from nestwise.studies.sparse.scoring import scorecard


def simulate(study, reps):
    return nw.simulate(study, reps, seed=1, store=False, progress=False)


@pytest.fixture(scope="module")
def run():
    return simulate(sparse_study(), 20)


@pytest.mark.parametrize("outcome", ["linear", "binary"])
@pytest.mark.parametrize(("design", "bar"), [("unbalanced", "||"), ("covariance", "|")])
def test_a_replayed_sample_gives_a_user_the_studys_fits(run, outcome, design, bar):
    where = {"outcome": outcome, "design": design, "group_size": 2}
    data, formula = run.replay(3, **where), f"y ~ x * z + (1 + x {bar} g)"
    with warnings.catch_warnings(action="ignore", category=nw.BoundaryWarning):
        if outcome == "linear":
            fit, pooled = nw.lmm(formula, data, reml=False, cov_type="robust"), nw.pooled("y ~ x * z", data)
        else:
            fit, pooled = nw.glmm(formula, data, cov_type="robust"), nw.pooled("y ~ x * z", data, "binomial")
    stored = run.replications(**where).query("rep == 3").set_index(["method", "term"])[["estimate", "se"]]
    same = {"rtol": 1e-6}  # one estimator; only the order of sums differs
    assert_allclose(
        stored.loc["multilevel"], pd.concat([fit.tidy()[["estimate", "se"]], fit.varcomp]), **same
    )
    assert_allclose(stored.loc["pooled"], pooled.tidy()[["estimate", "se"]], **same)
    assert stored.loc[("multilevel", "tau11"), "estimate"] == pytest.approx(fit.cov_re["g"].loc["x", "x"])


@pytest.mark.parametrize("outcome", ["linear", "binary"])
@pytest.mark.parametrize("design", ["unbalanced", "covariance"])
def test_one_huge_sample_recovers_the_population(outcome, design):
    population = Population(6000, icc=0.3, covariance=-0.15, predictor_sd=1.5, predictor_correlation=0.4)
    condition = {"outcome": outcome, "design": design, "group_size": 8}
    samples = population.draw(condition, np.random.default_rng(0), 2)
    method = sparse_study(population, free_covariance=True).methods["multilevel"]
    found, true, data = (
        method(condition, samples),
        population.parameters(condition),
        population.to_frame(condition, samples, 0),
    )
    assert np.abs((found.estimate - [true[term] for term in found.terms]) / found.se).max() < 4
    kept = 0.6 if design == "unbalanced" else 1
    facts = [len(data) / 48_000, data.x.std(), data.z.std(), data.x.corr(data.z)]
    assert_allclose(facts, [kept, 1.5, 1.5, 0.4], atol=0.05)  # over three standard errors of each


def test_x_can_have_a_group_part_and_both_predictors_can_be_binary():
    condition, rng = {"outcome": "linear", "design": "balanced", "group_size": 2}, np.random.default_rng(0)
    pairs = Population(5000, x_icc=0.5).draw(condition, rng, 1).x.reshape(-1, 2)
    assert_allclose(np.cov(pairs.T), [[1, 0.5], [0.5, 1]], atol=0.07)  # over three standard errors
    cut = Population(5000, binary_predictors=True).draw(condition, rng, 1)
    assert set(cut.x.ravel()) == set(cut.z.ravel()) == {0, 1}
    fit = np.linalg.lstsq(cut.design(["x", "z", "x:z"])[0], cut.y[0])[0]
    assert_allclose(fit, [1, 0.3, 0.3, 0.3], atol=0.1)


def test_pooled_standard_errors_are_off_by_what_algebra_says():
    population = Population(400, predictor_sd=1.3)
    study = sparse_study(population, [5], outcomes=["linear"], designs=["balanced"], methods=["pooled"])
    rows = select(simulate(study, 1500).summary(), "se_bias")
    expected = rows["term"].map(theory.pooled_se_bias(population, 5))
    assert (abs(rows["value"] - expected) < 3 * rows["mcse"]).all()


@pytest.mark.parametrize("size", [2, 20])
def test_the_quadrature_of_the_pooled_limits_gives_the_linear_closed_form(size):
    population = Population(predictor_sd=1.3)
    limits = theory.pooled_limits(population, {"outcome": "linear", "design": "balanced", "group_size": size})
    assert_allclose(limits["se_bias"], list(theory.pooled_se_bias(population, size).values()))
    assert_allclose(limits["relative_bias"], 0, atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [{"binary_predictors": True}, {"x_icc": 0.5, "predictor_correlation": 0.5, "intercept": -1, "icc": 0.3}],
)
def test_pooled_logistic_fits_tend_to_their_limits(options):
    population = Population(300, **options)
    study = sparse_study(population, [10], outcomes=["binary"], designs=["unbalanced"], methods=["pooled"])
    summary = simulate(study, 800).summary()
    for measure, limits in theory.pooled_limits(population, study.grid[0]).items():
        rows = select(summary, measure)
        assert (abs(rows["value"] - limits.to_numpy()) < 3.5 * rows["mcse"]).all()  # 16 comparisons


@pytest.mark.parametrize(
    ("name", "bias", "own", "measures", "other"),
    [
        ("two-level spread", "se_bias", "pooled z", ("mean_se", "empirical_se"), {"method": "multilevel"}),
        ("two-level estimates", "relative_bias", "pooled x", ("mean", "mean"), {"method": "multilevel"}),
        ("spread at five", "se_bias", "multilevel tau00", ("mean_se", "empirical_se"), {"group_size": 5}),
    ],
)
def test_another_yardstick_divides_the_cells_that_it_names(run, mirrored, name, bias, own, measures, other):
    method, term = own.split()
    where = {"outcome": "binary", "design": "balanced", "group_size": 2, "method": method, "term": term}
    main, found = SparseResults.of(run, mirrored, PAPER), reruns(run, mirrored, PAPER, [name])[name].run()
    ratio = main(measures[0], **where)["value"].item() / main(measures[1], **where | other)["value"].item()
    assert found(bias, **where)["value"].item() == pytest.approx(ratio - 1)
    assert found(bias, **where | other)["value"].item() == main(bias, **where | other)["value"].item()


def test_more_replications_shrink_our_error_and_not_the_papers(run, mirrored):
    reading = reruns(run, mirrored, PAPER, ["boundary dropped"])["boundary dropped"]
    where = {
        "outcome": "linear",
        "design": "unbalanced",
        "group_size": 2,
        "method": "multilevel",
        "term": "x",
    }
    for results, reps in ((reading.run(), 20), (reading.precise([]), 100)):
        (row,) = results("failure_rate", **where).itertuples()
        assert row.n_used == reps
        # The error of a share adds four samples, which is a tenth of it at 20.
        assert row.paper_mcse == pytest.approx(nw.share_mcse(row.value, 1000), rel=0.1)


def test_the_result_file_has_the_fixed_columns_and_terms(run):
    summary = run.summary()
    assert list(summary) == [
        "outcome",
        "design",
        "group_size",
        "method",
        "term",
        "measure",
        "value",
        "mcse",
        "n_used",
    ]
    terms = summary.groupby(["outcome", "design", "method"])["term"].agg(set)
    assert terms["binary", "balanced", "pooled"] == {"Intercept", "x", "z", "x:z"}
    assert terms["linear", "covariance", "multilevel"] - terms["binary", "balanced", "multilevel"] == {
        "tau01",
        "sigma2",
    }
    assert select(summary, "failure_rate")["value"].max() == 0


def test_tables_and_figures_show_the_summarys_numbers(run):
    summary = run.summary()
    cell = {"outcome": "binary", "design": "unbalanced", "method": "pooled", "term": "z"}
    numbers = [
        select(summary, m, **cell, group_size=10)["value"].item() for m in ("mean", "mean_se", "empirical_se")
    ]
    table, _ = tables.coefficients(summary, "binary")
    assert table.loc[("pooled", "unbalanced", 10), "γ01 (z)"].tolist() == [f"{n:.3f}" for n in numbers]
    fig = by_group_size(select(summary, "se_bias", design="unbalanced"), "bias")
    assert_allclose(
        fig.axes[6].containers[1][0].get_ydata().astype(float), select(summary, "se_bias", **cell)["value"]
    )
    ax = variance_estimates(pd.Series([0, 0, 0.4, 99, np.nan]), 0.4, "variance")
    heights = [bar.get_height() for bar in ax.patches]
    assert heights[-2:] == [0.5, 0.25] and sum(heights) == 1
    plt.close("all")


@pytest.fixture(scope="module")
def mirrored():
    return simulate(sparse_study(replace(PAPER, covariance=0.02), [2], designs=["covariance"]), 5)


def test_every_claim_has_a_row_and_a_difference_has_its_reason(run, mirrored, audit_rows):
    names = ["boundary dropped", "two-level spread", "model errors", "threshold", "algebra"]
    card = scorecard(run, mirrored, PAPER, full_size=True, readings=names)
    assert set(card.claims) == set(TESTS) > set(proposed_causes())
    audit_rows(card)
    rows = card.table().set_index("published")
    assert rows.loc["69.3", "verdict"] == "differs" and "not converged" in rows.loc["69.3", "reason"]
    assert card.readings().query("published == '69.3' and explains")["reading"].item() == "boundary dropped"
    assert rows.loc["too large", "cause"].startswith("Unexplained")
    assert card.under["algebra"]["logit_x_high"].verdict == "differs"
    marked = tables.coefficients(run.summary(), "binary", card)[0].map(lambda cell: cell.endswith("≠"))
    assert marked.loc[("pooled", "unbalanced", 20), ("γ10 (x)", "Mean")]
    assert not marked.loc["multilevel"].any(axis=None)


@pytest.mark.parametrize(
    ("shortfall", "verdict"), [(0.077, "differs"), (0.09, "inconclusive"), (0.125, "reproduced")]
)
def test_ten_to_fifteen_percent_is_a_range(shortfall, verdict):
    rows = pd.DataFrame({"value": [-shortfall], "mcse": 0.007})
    assert TESTS["ols_se_two"]("by 10 to 15%", lambda *_, **__: rows).verdict == verdict


def test_a_reading_reruns_only_the_conditions_that_it_changes(run, mirrored):
    free = reruns(run, mirrored, PAPER, ["covariance free"])["covariance free"].run()
    main = SparseResults.of(run, mirrored, PAPER)
    for design, same in (("covariance", True), ("balanced", False)):
        where = {
            "outcome": "linear",
            "design": design,
            "group_size": 2,
            "method": "multilevel",
            "term": "tau00",
        }
        assert (free("mean", **where)["value"].item() == main("mean", **where)["value"].item()) == same


def test_a_wrong_population_turns_the_rows_that_depend_on_it_to_differs():
    def verdicts(population):
        study = sparse_study(PAPER, [5], outcomes=["linear"], designs=["balanced"])
        found = simulate(replace(study, generate=population.draw), 600)  # the truth stays the paper's
        results = SparseResults.of(found, found, PAPER)
        keys = ("linear_unbiased", "linear_variances_balanced", "ols_se_five")
        return [TESTS[key]("15", results).verdict for key in keys]

    *unbiased, pooled = verdicts(PAPER)
    assert unbiased == ["reproduced", "reproduced"] and pooled != "differs"
    assert verdicts(replace(PAPER, effect=0.36))[:2] == ["differs", "reproduced"]
    assert verdicts(replace(PAPER, icc=0.25)) == ["reproduced", "differs", "differs"]


def test_another_design_gets_no_verdict():
    other = simulate(sparse_study(Population(30), [3]), 5)
    assert set(scorecard(other, other, Population(30), full_size=False).table()["verdict"]) == {
        "not checkable"
    }


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sparse_study(Population(icc=0.01)), "covariance cannot be"),
        (lambda: Population(share_kept=60), "share_kept"),
        (lambda: sparse_study(group_sizes=[1, 2]), "at least 2"),
        (lambda: sparse_study(group_sizes=[10**6]), "limit"),
        (lambda: sparse_study(methods=["gee"]), "'cluster-robust'"),
        (lambda: sparse_study(n_quad=-3), "n_quad"),
    ],
)
def test_an_impossible_study_is_refused_before_any_work(build, message):
    with pytest.raises(nw.DataError, match=message):
        build()
