"""Missing values, population sizes and weights, together with interactions and random slopes."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.estimators.latent import manifest
from nestwise.estimators.latent.slopes import AGREEMENT

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")
TWO, THREE = ("room",), ("school", "room")

DATA = pd.read_csv(Path(__file__).parents[2] / "oracles" / "contextual.csv")
WITHIN = DATA["x"] - DATA.groupby("room")["x"].transform("mean")
DATA["y"] += WITHIN * (np.sin(DATA["room"]) + np.cos(DATA["school"])) / 2
DATA["n"] = DATA.groupby("room")["x"].transform("size")
DATA["k"] = DATA.groupby("school")["room"].transform("nunique")
# Each school's rooms have a whole mean size, so that the reference can write out those not sampled.
DATA["N"] = 17 + 2 * DATA.groupby("school")["room"].rank("dense") - DATA["k"]
DATA["K"] = DATA["k"] + DATA["school"] % 3
HOLES = DATA.assign(x=DATA["x"].mask(DATA.index % 5 == 1), y=DATA["y"].mask(DATA.index % 5 == 3))

MODELS = {
    "interaction": ("y ~ x * w2 + w1", TWO),
    "slope": ("y ~ x * w2 + w1 + (1 + x | room)", TWO),
    "three levels, interactions": ("y ~ x * (w2 + w3) + w1", THREE),
    "three levels, slope": ("y ~ x * w3 + w1 + (1 + x | school)", THREE),
}
DESIGNS = ["complete", "FIML", "sizes", "FIML and sizes"]


def fit(formula, data, groups, members=None, rooms=None, **options):
    sizes = {"room": members, "school": rooms if "school" in groups else None}
    sizes = {level: size for level, size in sizes.items() if size}
    options = {"covariate": "latent", "cov_type": "robust", "split": "x"} | options
    return nw.contextual(formula, data, groups, population_sizes=sizes, **options)


@cache
def combination(formula, groups, design):
    sizes = ("N", "K") if "sizes" in design else ()
    if "FIML" in design:
        return fit(formula, HOLES, groups, *sizes, missing="fiml")
    return fit(formula, DATA, groups, *sizes)


def values_of(source, names):
    """Return the `source`'s parameters of these names, and zero for those that it lacks."""
    known = dict(zip(source.estimate.names, source.estimate.values, strict=True))
    return np.array([known.get(name, 0.0) for name in names])


# The dense reference


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("model", MODELS)
def test_the_likelihood_and_scores_are_the_references(model, design, assert_dense):
    found = combination(*MODELS[model], design)
    assert found.nobs == len(DATA)
    if "slope" in model:
        assert_dense(found, 3, atol=AGREEMENT, rtol=1e-3)  # what the quadrature promises
    else:
        assert_dense(found, 3)


@pytest.mark.parametrize("model", MODELS)
def test_whole_weights_are_copies_of_rows_and_rooms(model, assert_dense):
    formula, groups = MODELS[model]
    data = DATA.assign(of_row=1 + DATA.index % 2, of_room=1 + (DATA["room"] % 3 == 0))
    options = {"weights": "overall", "group_weights": {"room": "of_room"}, "scale_weights": False}
    weighted = fit(formula, data.eval("overall = of_row * of_room"), groups, **options)
    rooms = pd.concat([data, data[data["of_room"] == 2].eval("room = room + 1000")], ignore_index=True)
    copied = fit(formula, rooms.loc[rooms.index.repeat(rooms["of_row"])], groups)

    assert_allclose(weighted.estimate.values, copied.estimate.values, atol=2e-4)  # two quadratures
    assert_allclose(weighted.r2, copied.r2, atol=2e-4)  # and n / (n - 1) counts other rows
    assert_dense(copied, 2, atol=AGREEMENT, rtol=1e-3)
    if groups == THREE:  # copies of rooms are no further clusters
        assert weighted.llf == pytest.approx(copied.llf, abs=2e-4)
        assert_allclose(weighted.bse, copied.bse, rtol=1e-3)


# The edges


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    ("model", "main_effects"), [("slope", "y ~ x + w2 + w1"), ("three levels, slope", "y ~ x + w3 + w1")]
)
def test_without_interactions_and_slope_variance_it_is_the_model_of_main_effects(model, main_effects, design):
    formula, groups = MODELS[model]
    full, plain = (combination(own, groups, design) for own in (formula, main_effects))
    assert full.loglik(values_of(plain, full.estimate.names)) == pytest.approx(plain.llf, abs=1e-6)
    assert nw.compare(plain, full)["df"].iloc[-1] == 3 + len(groups)


@pytest.mark.parametrize("design", ["complete", "FIML"])
def test_without_variance_between_schools_three_levels_are_two(design):
    two, three = (combination("y ~ x * w2 + w1", groups, design) for groups in (TWO, THREE))
    assert three.loglik(values_of(two, three.estimate.names)) == pytest.approx(two.llf, abs=1e-6)


@pytest.mark.parametrize("model", MODELS)
def test_without_limits_to_the_sizes_it_is_the_latent_model(model):
    formula, groups = MODELS[model]
    ours, latent = fit(formula, DATA, groups, 1e10, 1e10), combination(formula, groups, "complete")
    assert_allclose(ours.parameters()[["estimate", "se"]], latent.parameters()[["estimate", "se"]], atol=1e-5)


@pytest.mark.parametrize("lacks_outcomes", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_with_everyone_sampled_it_is_a_linear_model_on_the_observed_means(model, lacks_outcomes):
    """That holds with missing outcomes too: their rows only add to the means."""
    formula, groups = MODELS[model]
    data = DATA.assign(y=HOLES["y"]) if lacks_outcomes else DATA
    ours = fit(formula, data, groups, "n", "k", missing="fiml")

    columns = fit(formula, DATA, groups, covariate="manifest").code()
    names = dict(zip(columns, (f"c{j}" for j in range(columns.shape[1])), strict=True))
    effects = f"1 + {names['x[L1]']}" if "slope" in model else "1"
    random = f"({effects} | {groups[0]})" + (" + (1 | room)" if groups == THREE else "")
    table = data.join(columns.rename(columns=names))
    linear = nw.lmm(f"y ~ {' + '.join(list(names.values())[1:])} + {random}", table, reml=False)

    # The two centre x at different estimates of its mean, which moves the other coefficients.
    slopes = ours.params.index.str.startswith("x")
    assert_allclose(ours.params[slopes], linear.params[slopes], atol=2e-4)
    assert_allclose(ours.cov_re[groups[0]], linear.cov_re[groups[0]], atol=2e-4)
    for ask in (lambda own: own.random_effects, lambda own: own.random_effects_se):
        theirs = ask(linear)[groups[0]]
        assert_allclose(ask(ours)[groups[0]].loc[theirs.index], theirs, atol=5e-4)


@pytest.mark.parametrize("model", MODELS)
def test_equal_weights_change_nothing(model):
    formula, groups = MODELS[model]
    weighted = fit(formula, DATA.assign(weight=7.0), groups, weights="weight")
    assert_allclose(weighted.tidy(), combination(formula, groups, "complete").tidy(), rtol=1e-4, atol=1e-7)


# The populations

SLOPES, INTERACTIONS = np.array([0.3, 0.8, -0.5]), np.array([0.2, -0.4, 0.3])
SLOPE_VARIANCE, COVARIANCE = 0.16, 0.1


def population(groups, clusters, slope, finite, rng):
    """Write out every member. In `finite` groups the members' mean acts, and else the latent one."""
    school = np.arange(clusters).repeat(rng.integers(3, 7, clusters) if groups == THREE else 1)
    room = np.arange(len(school)).repeat(rng.integers(4, 12, len(school)))
    data = pd.DataFrame({"school": school[room], "room": room, "w": rng.normal(size=len(school))[room]})
    parts = [rng.normal(size=len(room)), rng.normal(0, 0.6, len(school))[room]]
    if groups == THREE:
        parts.append(rng.normal(0, 0.6, clusters)[data["school"]])
    data["x"] = sum(parts)
    if finite:
        means = [data["x"], *(data.groupby(level)["x"].transform("mean") for level in reversed(groups)), 0]
        parts = [lower - higher for lower, higher in zip(means, means[1:], strict=False)]

    cov = [[0.25, COVARIANCE], [COVARIANCE, SLOPE_VARIANCE]]
    intercepts, slopes = rng.multivariate_normal([0, 0], cov, clusters)[data["school"]].T
    y = intercepts + 0.4 * data["w"] + rng.normal(size=len(room))
    for level, part in enumerate(parts):
        y += (SLOPES[level] + INTERACTIONS[level] * data["w"]) * part
    if slope:
        y += slopes * parts[0]
    if groups == THREE:
        y += rng.normal(0, 0.5, len(school))[room]
    sizes = {"N": data.groupby("room")["x"].transform("size")}
    sizes["K"] = data.groupby("school")["room"].transform("nunique")
    return data.assign(y=y, **sizes)


def errors_in_standard_errors(found, groups, slope):
    top, truth = groups[0], {"w": 0.4, "var(Residual)": 1.0}
    for level in range(len(groups) + 1):
        truth |= {f"x[L{level + 1}]": SLOPES[level], f"x[L{level + 1}]:w": INTERACTIONS[level]}
    truth |= {f"var(Intercept | {level})": 0.25 for level in groups}
    if slope:
        truth |= {f"var(x[L1] | {top})": SLOPE_VARIANCE, f"cov(Intercept, x[L1] | {top})": COVARIANCE}
    table = found.parameters().loc[list(truth)]
    return ((table["estimate"] - pd.Series(truth)) / table["se"]).abs()


@pytest.mark.parametrize("design", [*DESIGNS, "weights"])
@pytest.mark.parametrize("slope", [False, True])
@pytest.mark.parametrize("groups", [TWO, THREE], ids=["two levels", "three levels"])
def test_it_recovers_its_population(groups, slope, design):
    """And the fit that ignores how the sample came about is further off."""
    rng = np.random.default_rng(0)
    data = population(groups, 4000 if groups == TWO else 1200, slope, "sizes" in design, rng)
    options = {}
    if "sizes" in design:
        sampled_rooms = rng.random(data["room"].max() + 1) < 0.7
        data = data[sampled_rooms[data["room"]] & (rng.random(len(data)) < 0.6)]
        options |= {"members": "N", "rooms": "K"}
    if "FIML" in design:  # at random, given the outcome
        data = data.assign(x=data["x"].mask(rng.random(len(data)) < np.where(data["y"] > 0.5, 0.6, 0.05)))
        options |= {"missing": "fiml"}
    if design == "weights":  # clusters with extreme outcomes are sampled less often
        chance = np.where(data.groupby("school")["y"].transform("mean").abs() > 0.6, 0.3, 0.9)
        data = data.assign(weight=1 / chance)[rng.random(data["school"].max() + 1)[data["school"]] < chance]
        options |= {"group_weights": {groups[0]: "weight"}}
    formula = "y ~ x * w" + (f" + (1 + x | {groups[0]})" if slope else "")

    # The 20 cases judge 190 estimates, so by Bonferroni all are within 4 standard errors 99 times in 100.
    largest = errors_in_standard_errors(fit(formula, data, groups, **options), groups, slope).max()
    assert largest < 4
    if options:
        assert errors_in_standard_errors(fit(formula, data, groups), groups, slope).max() > largest


def test_its_draws_come_from_the_model():
    data = population(THREE, 500, slope=True, finite=True, rng=np.random.default_rng(1)).iloc[::2]
    found = fit("y ~ x * w + (1 + x | school)", data.eval("K = K + 2"), THREE, "N", "K", cov_type="model")
    again, p = found.refit(found.simulate(1, seed=0)), len(found.params)
    coef, others = np.split(found.estimate.values, [p])
    errors = np.append((again.coef - coef) / again.se, (again.varcomp - others) / again.varcomp_se)
    assert np.abs(errors).max() < 3.5  # Bonferroni's 1% for 18 estimates


# The default standard errors


@pytest.mark.parametrize(
    "options", [{"members": "N", "rooms": "K"}, {"group_weights": {"school": "K"}}], ids=["sizes", "weights"]
)
def test_the_jackknife_is_that_of_whole_refits(options):
    data, schools = HOLES[HOLES["school"] <= 20], range(1, 21)

    def fitted(rows, cov_type):
        formula = "y ~ x * w2 + (1 + x || school)"
        return fit(formula, rows, THREE, missing="fiml", cov_type=cov_type, **options)

    found = fitted(data, "jackknife")
    shifts = pd.DataFrame(
        [fitted(data[data["school"] != k], "robust").params - found.params for k in schools]
    )
    slopes = found.params.index.str.startswith("x")  # the others refer to a mean of x, which moves
    assert_allclose(found.bse[slopes], np.sqrt((shifts**2).sum() * 19 / 20)[slopes], rtol=5e-3)


def test_a_part_that_vanishes_in_a_refit_spoils_only_its_own_slopes():
    """Without school 27, x shows no variance between schools, and x[L3] has no finite slope."""
    rng, room = np.random.default_rng([101, 60, 8]), np.arange(60).repeat(8)
    between, within, w = rng.normal(0, 0.6, (2, 60))[0], rng.normal(size=(2, 480)), rng.normal(size=60)
    slopes, intercepts = 0.3 + 0.2 * w + rng.normal(0, 0.2**0.5, 60), rng.normal(0, 0.3**0.5, 60)
    y = slopes[room] * within[0] + 0.2 * within[1] + (0.8 * between + intercepts)[room] + rng.normal(size=480)
    data = pd.DataFrame(
        {"school": room // 2, "room": room, "x": between[room] + within[0], "w": w[room], "y": y}
    )
    found = fit("y ~ x * w + (1 + x | school)", data, THREE, cov_type="jackknife")
    assert np.abs(found.estimate.shifts[:, 3]).argmax() == 27
    assert found.bse["x[L3]"] > 5 and found.bse[["x[L1]", "x[L1]:w", "x[L2]"]].max() < 0.5


# The fast paths


@pytest.mark.parametrize("weights", [None, "N"])
@pytest.mark.parametrize("groups", [TWO, THREE], ids=["two levels", "three levels"])
def test_the_tuned_kernel_agrees_with_the_general_one(groups, weights):
    found = fit("y ~ x + v + w1 + w2 + w3", DATA, groups, split=["x", "v"], weights=weights)
    assert found.model.is_tuned
    tuned, general = found.estimate, found.model.estimate(found.model.search())
    assert_allclose([general.llf, *general.values], [tuned.llf, *tuned.values], atol=1e-6)
    for name in ("cov", "sandwich"):  # the general information is from differences
        assert_allclose(getattr(general, name), getattr(tuned, name), rtol=1e-3, atol=1e-7)
    assert_allclose(general.shifts, tuned.shifts, atol=2e-3 * found.bse.max())  # both end their refits early


@pytest.mark.parametrize("weights", [None, "N"])
@pytest.mark.parametrize(("groups", "outcome"), [(TWO, "y"), (THREE, "y"), (THREE, "near_zero")])
def test_a_manifest_fit_from_statistics_is_that_from_rows(groups, outcome, weights, monkeypatch):
    """The last outcome has so little variance between schools that refits may lie on the boundary or not."""
    data = DATA.assign(
        centred=DATA["v"] - DATA.groupby("room")["v"].transform("mean"),
        near_zero=DATA["y"] - 0.6 * DATA.groupby("school")["y"].transform("mean"),
        w2=DATA["w2"] + 9,
    )

    def fitted(many_groups):
        monkeypatch.setattr(manifest, "MANY_GROUPS", many_groups)
        options = {"split": ["x", "centred"], "weights": weights, "cov_type": "jackknife"}
        found = fit(f"{outcome} ~ w1 + x + centred + w2 + w3", data, groups, covariate="manifest", **options)
        estimate = found.estimate
        exact = [estimate.llf, estimate.values, estimate.cov, estimate.sandwich, found.df, found.fittedvalues]
        return found, [*exact, estimate.working.shared_leverage]

    (fast, ours), (slow, theirs) = fitted(0), fitted(np.inf)
    for one, other in zip(ours, theirs, strict=True):
        assert_allclose(one, other, rtol=1e-6, atol=1e-9)
    assert not np.array_equal(fast.estimate.shifts, slow.estimate.shifts)
    assert_allclose(fast.bse, slow.bse, rtol=1e-3)  # the tuned refits end a hundredth of an error early
