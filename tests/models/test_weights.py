"""The multilevel pseudo-likelihood: against WeMix, the dense references, and copies of the groups."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime

import nestwise as nw
from nestwise.errors import NestwiseWarning, UsageError
from nestwise.estimators.latent import reference as joint
from nestwise.estimators.linear import reference as linear

pytestmark = pytest.mark.filterwarnings("ignore:With .* clusters these intervals")
THREE = "y ~ x + z + (1 | school) + (1 | room)"
BOTH = {"school": "w_school", "room": "w_room"}
MODELS = {
    "lmm, two levels": partial(nw.lmm, "y ~ x + z + (1 + x | school)", reml=False),
    "lmm, three levels": partial(nw.lmm, "y ~ x + (1 + x | school) + (1 + v | room)", reml=False),
    **{
        f"{covariate}, {len(groups) + 1} levels": partial(
            nw.contextual, "y ~ both + v", groups=groups, covariate=covariate, split="both"
        )
        for covariate in ("manifest", "latent")
        for groups in (["school"], ["school", "room"])
    },
}


@pytest.fixture(scope="module")
def pupils():
    """The data and weights of tests/oracles/weights.R, and a predictor with variance at every level."""
    data, rng = pd.read_csv(Path(__file__).parents[1] / "oracles" / "lmm.csv"), np.random.default_rng(0)
    data["w_school"] = 1 + data["school"] % 4
    data["copies"] = 1 + data["room"] % 3
    data["w_room"] = data["w_school"] * (1 + data["room"] % 3 / 2)
    data["both"] = data["x"] + rng.normal(size=200)[data["room"]] + 2 * rng.normal(size=200)[data["school"]]
    return data.assign(w=data["w_room"] * data["weight"])


def copied(data, level, times):
    rows = data.loc[data.index.repeat(data[times])]
    copy = rows.groupby(level=0).cumcount() * 1000
    return rows.assign(**{name: rows[name] + copy for name in {level, "room"}}).reset_index(drop=True)


def test_one_weight_that_is_constant_in_each_group_is_the_groups_weight(case):
    data, formula = case("person_weights"), "y ~ x + (1 | person)"
    fit = nw.lmm(formula, data, weights="w")
    assert_allclose(fit.params, [1.70090, 0.70853], atol=1e-5)
    assert fit.cov_type == "jackknife" and np.isnan(fit.aic)
    assert "for 'person', the mean of its rows' weights" in fit.notes[0]
    assert_allclose(
        nw.lmm(formula, data, weights="w", group_weights=False).params, [1.18064, 0.61068], atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("two", {"group_weights": {"school": "w_school"}}),
        ("mean", {}),
        ("three", {"group_weights": BOTH}),
        ("unscaled", {"group_weights": BOTH, "scale_weights": False}),
    ],
)
def test_lmm_agrees_with_wemix(pupils, oracle, name, options):
    theirs = oracle("weights")[name]
    fit = nw.lmm(theirs["formula"], pupils, cov_type="robust", weights="w", **options)
    assert_allclose(fit.params, theirs["coef"], atol=1e-5)  # WeMix's tolerance, here and below
    assert_allclose(sorted(fit.varcomp["estimate"]), sorted(theirs["variances"]), rtol=1e-4)
    top = pupils.groupby("school")["w" if name == "mean" else "w_school"].mean()
    assert fit.llf * top.mean() == pytest.approx(theirs["llf"], abs=1e-4)  # ours average 1


@pytest.mark.parametrize("model", MODELS)
def test_a_whole_weight_on_a_cluster_is_that_many_copies(pupils, model):
    fit = MODELS[model](data=pupils, group_weights={"school": "w_school"}, cov_type="robust")
    same = MODELS[model](data=copied(pupils, "school", "w_school"), cov_type="model")
    assert_allclose(
        fit.estimate.values, same.estimate.values, rtol=1e-5, atol=1e-7
    )  # the searches' tolerance
    assert fit.llf * same.n_groups.iloc[0] / fit.n_groups.iloc[0] == pytest.approx(same.llf, abs=1e-6)
    assert_allclose(fit.icc, same.icc, rtol=1e-5)
    assert_allclose(fit.predict(), same.predict(pupils), atol=1e-5)
    for derived in ("standardized", "reliability", "level_variances") if "lmm" not in model else ():
        assert_allclose(getattr(fit, derived), getattr(same, derived), rtol=1e-5)


@pytest.mark.parametrize("model", [name for name in MODELS if "three" in name or "3" in name])
def test_so_is_an_unscaled_weight_on_a_group_inside_its_cluster(pupils, model):
    fit = MODELS[model](
        data=pupils, group_weights={"room": "copies"}, scale_weights=False, cov_type="jackknife"
    )
    same = MODELS[model](data=copied(pupils, "room", "copies"), cov_type="jackknife")
    assert fit.llf == pytest.approx(same.llf, abs=1e-6)
    assert_allclose(fit.tidy(), same.tidy(), rtol=1e-3, atol=1e-6)  # where the jackknife's refits stop
    assert_allclose(fit.predict(), same.predict(pupils), atol=1e-5)
    if "lmm" in model:
        for level, errors in fit.random_effects_se.items():
            assert_allclose(errors, same.random_effects_se[level].loc[errors.index], rtol=1e-5)
    else:
        assert_allclose(fit.reliability, same.reliability, rtol=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_the_scale_of_any_weight_changes_nothing(pupils, model):
    options = {"weights": "w", "group_weights": {"school": "w_school"}}
    fit = MODELS[model](data=pupils, **options)
    other = MODELS[model](
        data=pupils.assign(w=pupils["w"] * 100, w_school=pupils["w_school"] / 7e4), **options
    )
    assert_allclose(other.tidy(), fit.tidy(), rtol=1e-6, atol=1e-9)
    assert other.llf == pytest.approx(fit.llf, abs=1e-8)


@pytest.mark.parametrize("model", ["lmm, three levels", "manifest, 3 levels", "latent, 2 levels"])
def test_the_jackknife_is_that_of_refitting(pupils, model):
    fit = MODELS[model](data=pupils, weights="w")
    refits = [
        MODELS[model](data=pupils[pupils["school"] != k], weights="w", cov_type="robust")
        for k in range(1, 25)
    ]
    shifts = np.array([refit.params - fit.params for refit in refits])
    # A contextual intercept refers to the mean of the split term, which moves with the sample.
    assert_allclose(fit.bse[1:], np.sqrt(23 * (shifts**2).mean(axis=0))[1:], rtol=2e-3)


def test_glmm_agrees_with_wemix(case, oracle):
    data, theirs = case("binary_5"), oracle("weights")["logistic"]
    data = data.assign(w_g=1 + data["g"] % 3, w=1 + data.index % 4)
    fit = nw.glmm(theirs["formula"], data, cov_type="robust", weights="w", group_weights={"g": "w_g"})
    assert_allclose(fit.params, theirs["coef"], atol=1e-4)  # both searches' tolerance
    assert_allclose(fit.varcomp["estimate"], theirs["variances"], rtol=1e-3)
    assert fit.llf * data["w_g"].mean() == pytest.approx(theirs["llf"], abs=1e-3)
    assert_allclose(fit.bse * np.sqrt(200 / 199), theirs["se"], rtol=1e-3)  # WeMix has a small-sample factor


@pytest.mark.parametrize(
    ("random", "family", "level", "column"),
    [
        ("(1 + x | school)", "binomial", "school", "w_school"),
        ("(1 | school) + (1 | room)", "binomial", "school", "w_school"),
        ("(1 | school) + (1 | room)", "ordinal", "room", "copies"),
    ],
)
def test_whole_weights_are_copies_in_glmm_too(pupils, random, family, level, column):
    data = pupils.assign(y=np.digitize(pupils["y"], [1] if family == "binomial" else [0, 2]))
    call = partial(nw.glmm, f"y ~ x + {random}", family=family, n_quad=5, cov_type="robust")
    fit = call(data, group_weights={level: column}, scale_weights=level == "school")
    same = call(copied(data, level, column))
    assert_allclose(
        fit.estimate.values, same.estimate.values, rtol=2e-3, atol=1e-4
    )  # the searches' tolerance
    assert_allclose(fit.icc, same.icc, rtol=2e-3)


@pytest.mark.parametrize("n_quad", [1, 9])
def test_the_tuned_logistic_model_agrees_with_the_general_one(pupils, n_quad):
    data = pupils.assign(y=pupils["y"] > 1, school=pupils["school"] // 2)  # some groups span two chunks
    tuned = nw.glmm("y ~ x + (1 + x | school)", data, n_quad=n_quad, cov_type="robust", weights="w").estimate
    general = replace(tuned.model, fast_path=False).fit()
    assert tuned.model.is_tuned
    assert tuned.model.loglik(general.values) == pytest.approx(general.llf, abs=1e-6)
    assert_allclose(tuned.values, general.values, atol=1e-3)  # the searches' tolerance
    assert_allclose(tuned.sandwich.diagonal()[:2] ** 0.5, general.sandwich.diagonal()[:2] ** 0.5, rtol=5e-3)
    assert_allclose(tuned.model.effects(tuned), general.model.effects(general), atol=1e-3)


def test_glmm_has_the_jackknife_by_default_and_no_scale(pupils):
    data = pupils.assign(y=pupils["y"] > 1)
    fit, other = (
        nw.glmm("y ~ x + (1 | school)", d, weights="w") for d in (data, data.assign(w=100 * data["w"]))
    )
    assert fit.cov_type == "jackknife" and np.isnan(fit.aic)
    assert_allclose(other.tidy(), fit.tidy(), rtol=1e-5)
    refits = [
        nw.glmm("y ~ x + (1 | school)", data[data["school"] != k], cov_type="robust", weights="w")
        for k in range(1, 25)
    ]
    shifts = np.array([refit.params - fit.params for refit in refits])
    assert_allclose(fit.bse, np.sqrt(23 * (shifts**2).mean(axis=0)), rtol=5e-3)


def powers(data):
    rooms = data.drop_duplicates("room").set_index("room")
    in_school = rooms["w_room"] / rooms.groupby("school")["w_room"].transform("mean")
    in_room = data["w"] / data.groupby("room")["w"].transform("mean")
    top = data["w_school"] / data.groupby("school")["w_school"].first().mean()
    return in_room.to_numpy(), in_school[data["room"]].to_numpy(), top.to_numpy()


def assert_sandwich(fit, by_cluster, values):
    """The `values` are where `by_cluster` is highest, and its scores give the fit's sandwich."""
    assert by_cluster(values).sum() == pytest.approx(fit.llf, abs=1e-8)
    scores = approx_fprime(values, by_cluster, centered=True)
    assert_allclose(scores.sum(axis=0), 0, atol=1e-5)  # central differences
    bread = fit.estimate.jacobian @ fit.estimate.bread @ fit.estimate.jacobian.T
    assert_allclose(fit.uncertainty.cov, bread @ scores.T @ scores @ bread, rtol=1e-4, atol=1e-7)


def test_lmm_maximises_the_dense_pseudo_likelihood(pupils):
    fit = nw.lmm(THREE, pupils, cov_type="robust", weights="w", group_weights=BOTH)
    y, x, z, room, school = pupils[["y", "x", "z", "room", "school"]].to_numpy().T
    one = np.ones((len(y), 1))
    data = linear.DenseRows(y, np.c_[one, x, z], room, school, one, one, *powers(pupils))
    by_cluster = lambda t: linear.by_cluster(data, t[:3], t[4:5, None], t[3:4, None], t[5])[0]  # noqa: E731
    assert_sandwich(fit, by_cluster, fit.estimate.values)
    assert_allclose(fit.refit(y[None]).se[0], fit.bse, rtol=1e-6)
    assert fit.refit(y[None]).llf[0] == pytest.approx(fit.llf)


def test_the_latent_model_maximises_the_dense_pseudo_likelihood(pupils):
    options = {"covariate": "latent", "cov_type": "robust", "weights": "w", "group_weights": BOTH}
    fit = nw.contextual("y ~ both", pupils, ["school", "room"], **options)
    codes = pupils[["room", "school"]].to_numpy().T
    data = joint.DenseResponses(
        pupils[["both", "y"]].to_numpy(), np.ones((len(pupils), 1)), *codes, *powers(pupils)
    )

    def by_cluster(values):
        parts = fit.model.order.parts(values)
        sigma = map(joint.joint_covariance, parts.predictors, parts.coef[1:, None], parts.residual)
        return joint.by_cluster(data, np.c_[parts.paths, parts.coef[0]], np.array(list(sigma)))

    assert_sandwich(fit, by_cluster, fit.estimate.values)


def test_effective_sizes_are_kishs(pupils):
    fit = nw.lmm(THREE, pupils, weights="w", group_weights=BOTH)
    rows, rooms, schools = powers(pupils)
    first = {level: ~pupils[level].duplicated() for level in ("school", "room")}
    weights = schools[first["school"]], (schools * rooms)[first["room"]], schools * rooms * rows
    assert_allclose(fit.effective_sizes, [w.sum() ** 2 / (w**2).sum() for w in weights])
    assert "Effective sizes" in repr(fit)
    assert nw.lmm(THREE, pupils).effective_sizes.to_dict() == {**fit.n_groups, "rows": len(pupils)}


def test_a_dominant_cluster_costs_degrees_of_freedom(pupils):
    data = pupils.assign(w=np.where(pupils["school"] < 3, 25.0, 1.0))
    for model in ("lmm, three levels", "latent, 2 levels"):
        assert MODELS[model](data=data, group_weights={"school": "w"}).df["Intercept"] < 10


def test_zero_weights_are_dropped_and_their_groups_named(pupils):
    data = pupils.assign(w_school=pupils["w_school"].mask(pupils["school"] == 3, 0))
    fit = nw.lmm(THREE, data, group_weights={"school": "w_school"})
    assert "the weight 'w_school' is zero" in fit.notes[0] and "'3' of 'school'" in fit.notes[0]
    assert_allclose(
        fit.params, nw.lmm(THREE, data[data["school"] != 3], group_weights={"school": "w_school"}).params
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (2.5, {"group_weights": BOTH}, "'w_school' varies inside the group '7' of 'school'"),
        (0.0, {"group_weights": BOTH}, "'w_school' varies inside the group '7' of 'school'"),
        (-1.0, {"group_weights": BOTH}, "not negative.* the group '7' of 'school'.*-1"),
        (-1.0, {"weights": "w_school"}, r"not negative.*-1.0 in '7 / \d+' of 'room'"),
        (1.0, {"group_weights": {"schol": "w"}}, "Did you mean 'school'"),
        (1.0, {"group_weights": "w_school"}, "as in {'school': 'w_school'}"),
    ],
)
def test_refusals_name_the_cause(pupils, change, options, message):
    data = pupils.astype({"w_school": float})
    data.loc[data.index[data["school"] == 7][0], "w_school"] = change
    with pytest.raises((nw.DataError, UsageError), match=message):
        nw.lmm(THREE, data, **options)


def test_model_based_errors_warn(pupils):
    with pytest.warns(NestwiseWarning, match="do not allow for sampling weights"):
        MODELS["latent, 2 levels"](data=pupils, weights="w", cov_type="model")


@pytest.mark.parametrize("model", ["lmm, two levels", "latent, 2 levels"])
def test_the_check_keeps_the_weights(pupils, model):
    fit = MODELS[model](data=pupils, weights="w", cov_type="robust")
    checked = nw.check(fit, reps=20, progress=False, workers=1)
    assert {
        method.model.kind
        for name, method in checked.trial.methods.items()
        if name in ("multilevel", "manifest", "latent")
    } == {"pseudo"}
    assert "The weights are kept" in repr(checked)
