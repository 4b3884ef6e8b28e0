"""Sampling weights at four and more nested levels. The data are synthetic."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime

import nestwise as nw
from nestwise.estimators.crossed import reference
from nestwise.numerics.symmetric import covariance_root

pytestmark = pytest.mark.filterwarnings("ignore:With .* clusters these intervals")
LEVELS = ["a", "b", "c"]
RANDOM = "(1 | a) + (1 + x | b) + (1 | c)"
WEIGHTS = {"weights": "w", "group_weights": {name: f"w_{name}" for name in LEVELS}}


@pytest.fixture(scope="module")
def data():
    """Unequal groups at four levels, with whole weights inside each group, and their products."""
    rng, rows = np.random.default_rng(4), np.arange(12 * 3 * 3 * 4)
    table = pd.DataFrame({"a": rows // 36, "b": rows // 12, "c": rows // 4, "row": rows})
    x, overall = rng.normal(size=len(rows)), 1
    eta = 0.5 * x + 0.5 * x * rng.normal(size=36)[table["b"]]
    for name in [*LEVELS, "row"]:
        table[f"copies_{name}"] = rng.integers(1, 4, len(rows))[table[name]]
        table[f"w_{name}"] = overall = overall * table[f"copies_{name}"]
    eta += sum(0.7 * rng.normal(size=len(rows))[table[name]] for name in LEVELS)
    y = eta + rng.normal(size=len(rows))
    table = table.assign(x=x, y=y, w=overall, count=rng.poisson(np.exp(eta + rng.normal(0, 0.5, len(rows)))))
    return table.assign(passed=y > 0, grade=np.digitize(y, [-1, 1])).sample(frac=0.85, random_state=1)


def copied(data, name):
    """Repeat each unit of the stage `name`, as new units with all that they hold."""
    rows = data.loc[data.index.repeat(data[f"copies_{name}"])]
    copy, stages = rows.groupby(level=0).cumcount(), [*LEVELS, "row"]
    renamed = {inner: rows[inner] + copy * (data[inner].max() + 1) for inner in stages[stages.index(name) :]}
    return rows.assign(**renamed).reset_index(drop=True)


MODELS = {
    "linear": partial(nw.lmm, f"y ~ x + {RANDOM}", reml=False),
    "binomial": partial(nw.glmm, "passed ~ x + (1 | a) + (1 | b) + (1 | c)"),
    "ordinal": partial(nw.glmm, f"grade ~ x + {RANDOM}", family="ordinal"),
    "negbin": partial(nw.glmm, "count ~ x + (1 | a) + (1 | b) + (1 | c)", family="negbin"),
}


@pytest.mark.parametrize("model", MODELS)
def test_whole_weights_inside_the_clusters_are_copies(data, model):
    inside = data.assign(**{name: data[name] / data["w_a"] for name in ("w", "w_a", "w_b", "w_c")})
    fit = MODELS[model](data=inside, cov_type="robust", scale_weights=False, **WEIGHTS)
    same = MODELS[model](data=copied(copied(copied(data, "row"), "c"), "b"), cov_type="robust")
    assert fit.llf == pytest.approx(same.llf, abs=1e-6)
    assert_allclose(fit.tidy(), same.tidy(), rtol=1e-3, atol=1e-5)  # each search's tolerance
    assert_allclose(fit.varcomp, same.varcomp, rtol=1e-3, atol=1e-5)
    for level, effects in fit.random_effects.items():
        assert_allclose(effects, same.random_effects[level].loc[effects.index], atol=1e-4)
        assert_allclose(
            fit.random_effects_se[level], same.random_effects_se[level].loc[effects.index], atol=1e-4
        )


@pytest.mark.parametrize("model", MODELS)
def test_a_whole_weight_on_a_cluster_is_copies(data, model):
    fit = MODELS[model](data=data, cov_type="robust", group_weights={"a": "w_a"})
    same = MODELS[model](data=copied(data, "a"), cov_type="robust")
    assert fit.llf * same.n_groups["a"] / 12 == pytest.approx(same.llf, abs=1e-6)
    assert_allclose(fit.estimate.values, same.estimate.values, rtol=1e-3, atol=1e-5)
    assert np.isnan(fit.aic)


def test_lmm_maximises_the_dense_pseudo_likelihood_and_has_its_sandwich(data):
    fit = nw.lmm(f"y ~ x + {RANDOM}", data, cov_type="robust", **WEIGHTS)
    ones, x = np.ones((len(data), 1)), data[["x"]].to_numpy()

    def inside(name, above):
        """Each row's group's weight, over the mean of those of the groups beside it."""
        units = data.drop_duplicates(name).set_index(name)
        scaled = units[f"w_{name}"] / units.groupby(units[above] if above else 0 * units["x"])[
            f"w_{name}"
        ].transform("mean")
        return scaled[data[name]].to_numpy()

    def by_cluster(values):
        a, b00, b01, b11, c, sigma2 = values[2:]
        slopes = np.hstack([ones, x]) @ covariance_root(np.array([[b00, b01], [b01, b11]]))
        stages = [
            (data["c"].to_numpy(), ones * np.sqrt(c), inside("c", "b")),
            (data["b"].to_numpy(), slopes, inside("b", "a")),
            (data["a"].to_numpy(), ones * np.sqrt(a), inside("a", None)),
        ]
        return reference.nested_pseudo(
            data["y"].to_numpy(), np.hstack([ones, x]), stages, inside("row", "c"), values[:2], sigma2
        )

    values, estimate = fit.estimate.values, fit.estimate
    assert by_cluster(values).sum() == pytest.approx(fit.llf, abs=1e-7)
    assert by_cluster(1.1 * values).sum() == pytest.approx(fit.loglik(1.1 * values), abs=1e-7)
    scores = approx_fprime(values, by_cluster, centered=True)
    assert_allclose(scores.sum(axis=0), 0, atol=1e-3)  # the search's tolerance
    bread = estimate.jacobian @ estimate.bread @ estimate.jacobian.T
    assert_allclose(fit.uncertainty.cov, bread @ scores.T @ scores @ bread, rtol=1e-3, atol=1e-6)


@pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")
@pytest.mark.parametrize("model", ["linear", "binomial"])
def test_the_default_is_the_jackknife_of_refitting_and_the_scale_changes_nothing(data, model):
    # By default, one of these logistic refits would choose another rule than the whole fit.
    call = partial(MODELS[model], n_quad=1) if model == "binomial" else MODELS[model]
    fit = call(data=data, **WEIGHTS)
    refits = [call(data=data[data["a"] != k], cov_type="robust", **WEIGHTS) for k in range(12)]
    shifts = np.array([refit.params - fit.params for refit in refits])
    assert fit.cov_type == "jackknife"
    assert_allclose(fit.bse, np.sqrt(11 * (shifts**2).mean(axis=0)), rtol=1e-3)
    larger = data.assign(w=100 * data["w"], w_b=data["w_b"] / 7e4)
    assert_allclose(call(data=larger, **WEIGHTS).tidy(), fit.tidy(), rtol=1e-4)


def test_effective_sizes_and_the_note_cover_every_level(data):
    fit = MODELS["linear"](data=data, cov_type="robust", scale_weights=False, **WEIGHTS)
    weights = [data.drop_duplicates(name)[f"w_{name}"] for name in [*LEVELS, "row"]]
    assert_allclose(fit.effective_sizes, [w.sum() ** 2 / (w @ w) for w in weights])
    assert "for 'c', 'w_c', over any weight of 'b'" in fit.notes[0]


def test_it_recovers_a_population_that_was_sampled_by_its_outcome():
    """At every stage a unit with a positive effect is sampled for certain, and any other with chance 1/2.

    The groups are large, since in small ones the pseudo-likelihood is biased.
    """
    rng, table = np.random.default_rng(23), pd.DataFrame({"y": [0.0], "w": [1.0]})
    for name, count in {"a": 80, "b": 16, "c": 16, "row": 16}.items():
        table = table.loc[table.index.repeat(count)].reset_index(drop=True)
        effect = rng.normal(size=len(table))
        chance = np.where(effect > 0, 1.0, 0.5)
        table = table.assign(y=table["y"] + effect, w=table["w"] / chance, **{name: table.index})
        table = table.assign(**{f"w_{name}": table["w"]})[rng.random(len(table)) < chance]
    formula = "y ~ 1 + (1 | a) + (1 | b) + (1 | c)"
    fit, unweighted = nw.lmm(formula, table, cov_type="robust", **WEIGHTS), nw.lmm(formula, table)
    assert abs(fit.params["Intercept"]) < 3 * fit.bse["Intercept"]
    assert unweighted.params["Intercept"] > 5 * fit.bse["Intercept"]  # each stage adds 0.27
    assert (abs(fit.varcomp["estimate"] - 1) < 3 * fit.varcomp["se"] + 0.05).all()  # 0.05 for that bias
