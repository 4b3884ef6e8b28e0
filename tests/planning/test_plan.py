"""The planner end to end: against a closed form, against the paper, and as a user calls it."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nestwise as nw

SCHOOLS = {"schools": 400, "pupils": 10}
CLASSES = {"schools": 400, "classes": 50, "pupils": 10}
SURVEY = {"model": "twostep", "effects": {"x:z": 0.05}, "icc": 0.1, "slope_sd": 0.08, "reps": 1000}
CLIMATE = {
    "model": "contextual",
    "effects": {"x[L1]": 0.1, "x[L2]": 0.4},
    "terms": "x[L2]",
    "icc": (0.2, 0.2),
    "costs": CLASSES,
    "reps": 2000,
}


def measured(plan, measure):
    return plan.results.set_index("measure").loc[measure]


def exact_power(schools, pupils, d=0.5, icc=0.15):
    """The t test on the schools' means, with half of the schools treated."""
    treated = schools // 2
    shift = d / np.sqrt((icc + (1 - icc) / pupils) * (1 / treated + 1 / (schools - treated)))
    return stats.nct.sf(stats.t.isf(0.025, schools - 2), schools - 2, shift)


def exact_table():
    schools, pupils = np.meshgrid(np.arange(10, 100, 2), np.arange(2, 60))
    return schools * (400 + 10 * pupils), exact_power(schools, pupils)


def test_cheapest_trial_agrees_with_the_noncentral_t():
    plan = nw.plan("linear", {"z": 0.5}, 0.15, binary="z", costs=SCHOOLS)
    costs, powers = exact_table()
    power, truth = measured(plan, "power"), exact_power(*plan.design.values())
    assert plan.met
    assert plan.binding == ("power",)
    assert truth >= 0.8
    assert abs(power.value - truth) < 3 * power.mcse
    assert plan.cost < 1.08 * costs[powers >= 0.8].min()  # the margin of safety is 4%, and one school 3%
    assert plan.cost == plan.design["schools"] * (400 + 10 * plan.design["pupils"])


def test_best_trial_within_a_budget_agrees_with_the_noncentral_t():
    plan = nw.plan("linear", {"z": 0.5}, 0.15, binary="z", costs=SCHOOLS, budget=11_000, reps=2000)
    costs, powers = exact_table()
    assert plan.cost <= 11_000
    assert exact_power(*plan.design.values()) > powers[costs <= 11_000].max() - 0.02  # two MCSEs
    assert not plan.met
    assert "does not secure the power" in plan.verdict


def t_power(shift, df):
    return stats.nct.sf(stats.t.isf(0.025, df), df, shift)


def with_pretest(schools, pupils):
    """The covariate's chance imbalance between the arms costs a factor of 1 + 1 / (schools - 4)."""
    variance = 4 * (0.2 * 0.3 + 0.8 * 0.5 / pupils) / schools * (1 + 1 / (schools - 4))
    return t_power(0.2 / np.sqrt(variance), schools - 3)


def unequal_arms(schools, pupils):
    treated = np.floor(0.25 * schools + 0.5)
    return t_power(0.4 / np.sqrt((0.2 + 0.8 / pupils) * (1 / treated + 1 / (schools - treated))), schools - 2)


def multisite(sites, pupils):
    return t_power(0.25 / np.sqrt((0.3**2 + 4 * 0.8 / pupils) / sites), sites - 1)


def three_levels(schools, classes, pupils):
    return t_power(0.4 / np.sqrt(4 * (0.15 + (0.1 + 0.75 / pupils) / classes) / schools), schools - 2)


POOLED_VARIANCE = {"cov_type": "model"}  # with unequal arms CR2 is like Welch's test, and has no exact power
TRIALS = {
    with_pretest: {"effects": {"z": 0.2}, "icc": 0.2, "binary": "z", "r2": (0.7, 0.5)},
    unequal_arms: {"effects": {"z": 0.4}, "icc": 0.2, "binary": "z", "allocation": 0.25, **POOLED_VARIANCE},
    multisite: {"effects": {"x": 0.25}, "icc": 0.2, "binary": "x", "slope_sd": 0.3},
    three_levels: {"effects": {"z": 0.4}, "icc": (0.15, 0.1), "binary": "z", "costs": CLASSES},
}


@pytest.mark.parametrize("exact", TRIALS)
def test_other_trials_agree_with_the_noncentral_t(exact):
    options = {"costs": SCHOOLS} | TRIALS[exact]
    plan, prices = nw.plan("linear", **options), list(options["costs"].values())
    top = np.arange(10, 130, 2 if exact in (with_pretest, three_levels) else 1)
    sizes = np.array(np.meshgrid(top, *[np.arange(2, 6)] * (len(prices) - 2), np.arange(2, 60)))
    costs, truth = np.tensordot(prices, sizes.cumprod(axis=0), 1), exact(*plan.design.values())
    assert truth >= 0.8
    assert abs(measured(plan, "power").value - truth) < 3 * measured(plan, "power").mcse
    assert plan.cost < 1.08 * costs[exact(*sizes) >= 0.8].min()
    ((level, (treated, control)),) = plan.arms.items()
    assert treated + control == plan.design[level]
    assert f"({treated} treated, {control} control)" in plan.verdict
    assert abs(treated - options.get("allocation", 0.5) * plan.design[level]) <= 0.5 * (exact is unequal_arms)


def test_dropout_costs_about_the_power_of_those_who_are_lost():
    sizes = {"schools": 50, "pupils": 10}
    plan = nw.plan(
        "linear", {"z": 0.5}, 0.15, binary="z", costs=SCHOOLS, sizes=sizes, dropout=(0.2, 0.3), reps=4000
    )
    assert -0.035 < measured(plan, "power").value - exact_power(40, 7) < 0.01  # uneven losses cost more
    assert plan.cost == 50 * 500


def test_the_smallest_detectable_effect_agrees_with_the_noncentral_t():
    plan = nw.plan(
        "linear", {"z": None}, 0.15, binary="z", costs=SCHOOLS, sizes={"schools": 30, "pupils": 20}
    )
    assert exact_power(30, 20, plan.detectable) > 0.8 > exact_power(30, 20, plan.detectable / 1.03)
    assert f"smallest detectable effect of z is {plan.detectable:.3g}" in plan.verdict


def test_a_contextual_difference_takes_more_than_the_slope():
    options = CLIMATE | {"covariate": "latent", "sizes": {"classes": 4, "pupils": 12}, "cov_type": "robust"}
    slope, difference = (nw.plan(**options | {"terms": term}) for term in ("x[L2]", "x[L2] - x[L1]"))
    assert difference.met and difference.cost > 1.3 * slope.cost


def large_level_3_effect(n2, n1, **targets):
    """Table 1's population SML on the paper's numbers of clusters, with its latent model and MLR tests."""
    slopes, x, residual = np.array([[0.1, 0.173, 0.289], [1, 1 / 3, 1 / 3], [0.99, 0.303, 0.25]])
    y = slopes**2 * x + residual
    effects = dict(zip(["x[L1]", "x[L2]", "x[L3]"], slopes * np.sqrt(x / y), strict=True))
    sizes = {"clusters": [15, 30, 50, 100, 150, 200], "groups": n2, "individuals": n1}
    options = {"x_icc": (0.2, 0.2), "covariate": "latent", "cov_type": "robust", "terms": "x[L3]"}
    return nw.plan("contextual", effects, (y[2] / y.sum(), y[1] / y.sum()), sizes=sizes, **options, **targets)


# Table 5: power needs n3 >= 150, or n3 = 100 with n2 >= 10. At 100/10/5 it is 0.80, too close to call.
@pytest.mark.parametrize(("n2", "n1", "n3"), [(5, 5, 150), (5, 30, 150), (10, 15, 100), (30, 5, 100)])
def test_table_5_on_the_power_of_the_large_level_3_effect(n2, n1, n3):
    plan = large_level_3_effect(n2, n1)
    assert plan.design["clusters"] == n3
    assert plan.binding == ("power",)


def test_table_5_on_its_coverage():
    plan = large_level_3_effect(30, 30, power=None)
    assert plan.design["clusters"] == 50
    assert plan.binding == ("coverage",)


def test_bias_sets_the_class_size_of_the_manifest_approach():
    plan = nw.plan(**CLIMATE, covariate="manifest")
    n1, within, between = plan.design["pupils"], 0.1, 0.4
    limit = (0.6 * within + n1 * 0.2 * between) / (0.6 + n1 * 0.2) / between - 1
    assert "bias" in plan.binding
    assert -0.1 < limit < -0.05
    assert abs(measured(plan, "bias").value - limit) < 3 * measured(plan, "bias").mcse


def test_no_number_of_schools_cures_the_manifest_bias():
    plan = nw.plan(**CLIMATE, covariate="manifest", sizes={"pupils": 5}, coverage=None)
    assert (plan.met, plan.design, plan.binding) == (False, None, ("bias",))
    assert plan.verdict.startswith("No design in range meets every target. The target that binds is bias.")


def test_too_few_countries_miss_the_power():
    plan = nw.plan(**SURVEY, sizes={"groups": (10, 15)})
    assert (plan.design, plan.binding, plan.closest["groups"]) == (None, ("power",), 15)
    assert "top of its range" in plan.notes[0]


def test_every_planned_term_must_meet_the_targets():
    plan = nw.plan(**CLIMATE | {"terms": None}, covariate="latent", sizes={"schools": (40, 200)})
    assert list(plan.results["term"].unique()) == ["x[L1]", "x[L2]"]
    assert (plan.results["verdict"] == "met").all()


def test_logistic_power_without_clustering_is_that_of_two_proportions():
    sizes = {"groups": 30, "individuals": 20}
    plan = nw.plan("logistic", {"x": 1.5}, 0.0, binary="x", prevalence=0.5, sizes=sizes, reps=1000)
    p = 1 / (1 + 1.5**-0.5)
    shift = np.log(1.5) / np.sqrt(2 / (300 * p * (1 - p)))
    power = measured(plan, "power")
    assert abs(power.value - stats.norm.cdf(shift - 1.96)) < 3 * power.mcse


def test_unequal_groups_cost_power():
    sizes, common = {"groups": 30, "individuals": 40}, SURVEY | {"slope_sd": 0.0, "effects": {"x:z": 0.08}}
    equal, unequal = (
        measured(nw.plan(**common, sizes=sizes, method="ols", spread=spread), "power") for spread in (0, 0.9)
    )
    assert equal.value - unequal.value > 3 * np.hypot(equal.mcse, unequal.mcse)


def test_unequal_three_level_groups_are_simulated():
    sizes = {"schools": 20, "classes": 4, "pupils": 5}
    common = CLIMATE | {"reps": 400, "covariate": "manifest", "cov_type": "robust", "sizes": sizes}
    equal, unequal = (nw.plan(**common, spread=spread) for spread in (0, 0.8))
    assert not equal.results.equals(unequal.results)
    assert "within 80% of their mean" in repr(unequal)


def test_the_default_test_is_the_fits_own():
    options = CLIMATE | {"covariate": "manifest", "sizes": {"schools": 8, "classes": 8, "pupils": 200}}
    default, mlr = nw.plan(**options), nw.plan(**options, cov_type="robust")
    assert measured(default, "coverage").verdict == "met"
    assert measured(mlr, "coverage").verdict == "missed"


def test_the_same_seed_gives_the_same_plan_on_any_number_of_workers(monkeypatch, tmp_path):
    first = nw.plan(**SURVEY)
    monkeypatch.setenv("NESTWISE_WORKERS", "1")
    monkeypatch.setenv("NESTWISE_STORE", str(tmp_path / "other"))
    pd.testing.assert_frame_equal(first.trials, nw.plan(**SURVEY).trials)
    assert not first.results.equals(nw.plan(**SURVEY, seed=1).results)


def test_names_of_levels_stay_text():
    plan = nw.plan(**SURVEY, costs={"<script>": 2000, r"$a_\b$": 3})
    assert "<script>" not in plan._repr_html_()
    figure = plan.plot()
    figure.canvas.draw()  # matplotlib would refuse the second name as math
    star = next(line for line in figure.axes[0].lines if line.get_label() == "Chosen")
    assert star.get_xydata().tolist() == [[plan.cost, measured(plan, "power").value]]
    plt.close(figure)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "lineer"}, "Did you mean 'linear'"),
        ({"effects": 0.3}, "dict of effect sizes"),
        ({"effects": {"w": 0.3}}, "'x', 'z', 'x:z'"),
        ({"effects": {"z": 0}}, "other than 0"),
        ({"effects": {"z": float("nan")}}, "The effect of z"),
        ({"effects": {"z": "0.3"}}, "The effect of z"),
        ({"effects": {"x:z": 0.1}}, "needs slope_sd"),
        ({"r2": 0.7}, "a share for each of the 2 levels"),
        ({"dropout": (10, 20)}, "Each share in dropout"),
        ({"allocation": 0.3}, "name the treatment in binary"),
        ({"allocation": 0.05, "binary": "z", "sizes": {"schools": 12}}, "an arm too small"),
        ({"effects": {"z": None}}, "needs a power, no budget and one design"),
        ({"terms": "x"}, "other than 0"),
        ({"icc": 15}, "icc must be a number at least 0 and below 1"),
        ({"costs": CLASSES}, "2 entries"),
        ({"costs": [-1, 1]}, "The cost of 'groups'"),
        ({"costs": [0, 0]}, "Every cost is zero"),
        ({"costs": {"cost": 1, "pupils": 1}}, "cannot name a level"),
        ({"sizes": {"pupil": 5}}, "Did you mean 'pupils'"),
        ({"sizes": {"pupils": (30, 5)}}, "fewest, most"),
        ({"sizes": {"pupils": 2.5}}, "whole numbers"),
        ({"sizes": {"schools": 10**9}}, "to 20,000"),
        ({"sizes": {"schools": range(5, 2000), "pupils": range(2, 200)}}, "more than the limit"),
        ({"budget": 100}, "smallest design in range costs 4,200"),
        ({"power": 80}, "power must be"),
        ({"bias": 10}, "bias"),
        ({"coverage": 0.95}, "two bounds"),
        ({"spread": 2}, "spread"),
        ({"reps": 50}, "at least 400"),
        ({"reps": 10**7}, "more than the limit"),
        ({"seed": -1}, "seed"),
        ({"binary": True}, "binary must be one of"),
        ({"cov_type": "hc3"}, "cov_type must be one of"),
        ({"covariate": "latent"}, "takes no 'covariate'"),
        ({"model": "logistic", "effects": {"z": 1.5}}, "prevalence"),
        ({"model": "logistic", "effects": {"z": -0.3}, "prevalence": 0.2}, "odds ratio"),
        (CLIMATE, "covariate must be one of 'manifest', 'latent'"),
        (CLIMATE | {"covariate": "latent", "icc": 0.2}, "two shares"),
        (CLIMATE | {"covariate": "latent", "icc": (0.6, 0.5)}, "leave some variance"),
        (CLIMATE | {"covariate": "latent", "effects": {"x[L2]": 1.2}}, "a correlation"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(nw.DataError, match=message):
        nw.plan(**{"model": "linear", "effects": {"z": 0.3}, "icc": 0.1, "costs": SCHOOLS} | changes)
