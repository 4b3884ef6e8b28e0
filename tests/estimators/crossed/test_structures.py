"""What users meet with crossed and deeply nested groups. All data but the named sets are synthetic."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw

CROSSED = "y ~ x + (1 | person) + (1 | item)"


def grid(persons=30, items=8, times=1, seed=0, item_sd=1.0, cell_sd=0.0):
    """Every person meets every item so many `times`. Both are numbered from 0."""
    rng, cell = np.random.default_rng(seed), np.repeat(np.arange(persons * items), times)
    person, item = np.divmod(cell, items)
    y = rng.normal(size=persons)[person] + item_sd * rng.normal(size=items)[item] + rng.normal(size=len(cell))
    y += cell_sd * rng.normal(size=persons * items)[cell]
    return pd.DataFrame({"person": person, "item": item, "x": rng.normal(size=len(cell)), "y": y})


def test_a_balanced_grid_gives_the_analysis_of_variance():
    data = grid()
    table = data["y"].to_numpy().reshape(30, 8)
    persons, items = 8 * table.mean(axis=1).var(ddof=1), 30 * table.mean(axis=0).var(ddof=1)
    error = (table.size * table.var() - 29 * persons - 7 * items) / (29 * 7)
    fit = nw.lmm("y ~ 1 + (1 | person) + (1 | item)", data, cov_type="model")
    assert_allclose(fit.varcomp["estimate"], [(items - error) / 30, (persons - error) / 8, error], rtol=1e-4)
    total = persons + items - error
    df = total**2 / (persons**2 / 29 + items**2 / 7 + error**2 / (29 * 7))  # Satterthwaite's own formula
    assert_allclose([fit.bse.iloc[0], fit.df.iloc[0]], [np.sqrt(total / 240), df], rtol=1e-4)
    assert "Crossed groups" in str(fit) and "item with person" in str(fit)


def test_order_labels_shift_and_scale_do_not_matter():
    data = grid(times=2).sample(frac=0.7, random_state=0)
    data["y"] += data["x"] * np.sin(data["person"])
    fit = nw.lmm("y ~ x + (1 + x | person) + (1 | item)", data)
    other = data[::-1].assign(
        x=1e4 * data["x"] + 2e6, y=data["y"] / 1e3, item="i" + (9 - data["item"]).astype(str)
    )
    again = nw.lmm("y ~ x + (1 | item) + (1 + x | person)", other)
    assert_allclose(
        again.tidy().loc["x", ["statistic", "df"]], fit.tidy().loc["x", ["statistic", "df"]], 1e-4
    )
    assert_allclose(1e3 * again.fittedvalues[data.index], fit.fittedvalues, atol=1e-4)


def test_a_new_group_has_no_effect_and_a_known_one_its_own():
    data = grid().sample(frac=1, random_state=0)
    fit = pickle.loads(pickle.dumps(nw.lmm(CROSSED, data)))
    assert_allclose(fit.predict(data), fit.fittedvalues)
    new = pd.DataFrame({"x": 0.0, "person": [3, 99, 99], "item": [99, 5, 99]})
    effects = [fit.random_effects["person"].loc[3].item(), fit.random_effects["item"].loc[5].item(), 0]
    assert_allclose(fit.predict(new) - fit.params["Intercept"], effects)
    assert_allclose(fit.refit(data["y"].to_numpy()[None]).se[0], fit.bse)


@pytest.mark.parametrize(
    "options", [{"times": 1, "item_sd": 0.2}, {"times": 3}, {"times": 3, "cell_sd": 0.5}]
)
@pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")
def test_persons_by_numbered_items_simply_fit(options):
    assert nw.lmm(CROSSED, grid(**options)).n_groups.to_dict() == {"item": 8, "person": 30}


@pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")
def test_labels_that_start_afresh_stop_the_fit_and_both_remedies_work():
    data = grid(times=3, item_sd=0, cell_sd=1)
    nested, crossed = "(1 | person/item)", "(1 | person) + (1 | item) + (1 | person:item)"
    with pytest.raises(nw.DataError, match="start afresh") as error:
        nw.lmm(CROSSED, data)
    assert nested in str(error.value) and crossed in str(error.value)
    first, second = (nw.lmm(f"y ~ x + {terms}", data) for terms in (nested, crossed))
    assert 0 <= second.llf - first.llf + 1e-7 < 2


def test_with_four_levels_the_advice_names_the_nearest_outer_group(case):
    data = case("three_level").assign(region=lambda d: d["school"] % 10)
    with pytest.raises(nw.DataError, match="school/room_in_school"):
        nw.lmm("y ~ x + (1 | region) + (1 | school) + (1 | room_in_school)", data)


@pytest.mark.parametrize("cov_type", ["robust", "jackknife", "cr2"])
def test_errors_that_need_clusters_are_refused_without_any(cov_type):
    with pytest.raises(nw.DataError, match="independent clusters.*'item' is crossed with 'person'"):
        nw.lmm(CROSSED, grid(), cov_type=cov_type)
    with pytest.raises(nw.DataError, match="independent clusters"):
        nw.lmm(CROSSED, grid()).refit(grid()["y"].to_numpy()[None], cov_type=cov_type)


def test_weights_are_refused_for_crossed_groups():
    with pytest.raises(nw.DataError, match="weights need nested levels.*item with person.*no such terms"):
        nw.lmm(CROSSED, grid().assign(w=2.0), weights="w")


def test_groups_crossed_inside_clusters_have_a_jackknife():
    sites = [grid(10, 5, seed=site).eval(f"y = y + {site % 3 * 2}").assign(site=site) for site in range(6)]
    data, formula = pd.concat(sites), "y ~ x + (1 | site) + (1 | site:person) + (1 | site:item)"
    fit = nw.lmm(formula, data, cov_type="jackknife")
    shifts = np.array([nw.lmm(formula, data[data["site"] != site]).params - fit.params for site in range(6)])
    assert_allclose(fit.cov, 5 / 6 * shifts.T @ shifts, rtol=1e-3)
    # In a balanced design, CR2 for the mean is the usual error of the clusters' means.
    mean = nw.lmm(formula.replace("x +", "1 +"), data, cov_type="cr2")
    assert_allclose([mean.bse.item(), mean.df.item()], [data.groupby("site")["y"].mean().sem(), 5], rtol=1e-6)


def test_a_dense_block_past_the_limit_is_refused_before_it_is_made():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: rng.integers(6_000, size=30_000) for name in ("person", "item", "x", "y")})
    tracemalloc.start()
    with pytest.raises(nw.DataError, match="random effects outside the largest.*limit of 5,000"):
        nw.lmm(CROSSED, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 5_000**2 / 5


def test_nested_levels_need_no_dense_block_however_many_groups():
    rng, rows = np.random.default_rng(0), np.arange(48_000)
    groups = {name: rows // 2**depth for depth, name in enumerate("dcba", 1)}
    y = rng.normal(size=len(rows)) + sum(rng.normal(size=len(rows))[codes] for codes in groups.values())
    fit = nw.lmm("y ~ 1 + (1 | a/b/c/d)", pd.DataFrame(groups | {"y": y}))
    assert (np.abs(fit.varcomp["estimate"] - 1) < 4 * fit.varcomp["se"]).all() and "Crossed" not in str(fit)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ 1 + (1 | person) + (1 + half | item)", "not identified"),
        ("y ~ C(item) + (1 | person) + (1 | item)", "already give each group of 'item'"),
        ("I(2 * x) ~ x + (1 | person) + (1 | item)", "predict .* exactly"),
        ("I(person % 7) ~ x + (1 | person) + (1 | item)", "residual variance is zero"),
        ("I(person % 7 + item ** 2) ~ x + (1 | person) + (1 | item)", "residual variance is zero"),
    ],
)
def test_models_without_a_maximum_name_the_cause(formula, message):
    with pytest.raises(nw.DataError, match=message):
        nw.lmm(formula, grid().eval("half = item % 2"))


def test_a_variance_of_a_hundred_million_residual_variances():
    data = grid()
    wide = data.assign(y=data["y"] + 1e4 * np.sin(data["person"]))
    fit, fixed = nw.lmm(CROSSED, wide), nw.lmm("y ~ x + C(person) + (1 | item)", data)
    assert_allclose([fit.params["x"], fit.model_bse["x"]], [fixed.params["x"], fixed.model_bse["x"]], 1e-3)
    assert_allclose(fit.bse["x"], fixed.bse["x"], 0.1)  # the first allows for the persons as clusters too


def test_a_crossed_fit_can_be_checked_by_simulation():
    result = nw.check(nw.lmm(CROSSED, grid()), reps=20)
    assert "multilevel" in str(result) and "cluster-robust" not in str(result)


def test_with_an_effect_for_every_row_the_residual_variance_may_be_zero():
    rng, rows = np.random.default_rng(0), np.arange(24)
    groups = {"a": rows // 2, "b": rng.permutation(24) // 2, "c": rng.permutation(24) // 4}
    y = sum(rng.normal(size=24)[codes] for codes in groups.values())
    with pytest.warns(nw.BoundaryWarning, match="residual variance is zero"):
        fit = nw.lmm("y ~ 1 + (1 | a) + (1 | b) + (1 | c)", pd.DataFrame(groups | {"y": y}))
    cov = sum(fit.cov_re[name].iloc[0, 0] * (codes[:, None] == codes) for name, codes in groups.items())
    assert_allclose(
        fit.model_bse.item(), np.linalg.inv(cov).sum() ** -0.5, rtol=1e-3
    )  # the search stops short of zero
