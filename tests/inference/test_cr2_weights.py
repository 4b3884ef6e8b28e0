"""CR2 with sampling weights: against clubSandwich, its definition in full matrices, and at its edges."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.numerics.symmetric import matrix_function

PUPILS = pd.read_csv(Path(__file__).parents[1] / "oracles" / "lmm.csv").eval(
    """
    w_school = 1 + school % 4
    w_room = w_school * (1 + room % 3 / 2)
    w = w_room * weight
    district = school // 3
    w_district = 1 + district % 2
    """
)
LEVELS = {
    "two": ("(1 + x | school)", {"school": "w_school"}),
    "three": ("(1 | school) + (1 | room)", {"school": "w_school", "room": "w_room"}),
    "four": ("(1 | district) + (1 + x | school) + (1 | room)", {"district": "w_district", "room": "w_room"}),
}

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.errors.BoundaryWarning")


def weighted(name, data=PUPILS, fixed="x + z"):
    random, columns = LEVELS[name]
    return nw.lmm(f"y ~ {fixed} + {random}", data, cov_type="cr2", weights="w", group_weights=columns)


@pytest.mark.parametrize("name", ["two", "three"])
def test_errors_df_and_the_joint_test_match_clubsandwich(oracle, name):
    fit, theirs = weighted(name), oracle("cr2_weights")[name]
    joint = fit.test(["x = 0", "z = 0"])
    # Their variances are WeMix's, which agree with ours to 1e-4.
    assert_allclose([fit.bse, fit.df], [theirs["se"], theirs["df"]], rtol=1e-4)
    assert_allclose(
        joint[["statistic", "df_resid"]].squeeze(), [theirs["joint_F"], theirs["joint_df"]], rtol=1e-4
    )


def by_definition(fit):
    """Return CR2's errors and df (Pustejovsky and Tipton 2018), and the exact mean of its variances."""
    design, random, inside = fit.design, fit.random, fit.design.level_weights.inside
    X, y, G = design.fixed.values, design.outcome(), fit.estimate.model.effects_cov(fit.estimate.values)
    sigma2 = fit.estimate.values[-1]
    V, weighted_V = sigma2 * np.eye(len(y)), np.diag(sigma2 / inside[-1])
    for depth, level in reversed(list(enumerate(design.levels))):
        z = random.z * (random.levels == depth)
        part = z @ G @ z.T * np.equal.outer(level.codes, level.codes)
        V, weighted_V = V + part, (weighted_V + part) / inside[depth][level.codes]
    W = np.linalg.inv(weighted_V)
    levers = W @ X @ np.linalg.inv(X.T @ W @ X)
    residual_maker = np.eye(len(y)) - X @ levers.T
    S, spread = residual_maker @ V @ residual_maker.T, []
    for own in (design.levels[0].codes == k for k in range(len(design.levels[0]))):
        root = matrix_function(V[own][:, own], np.sqrt)
        A = root @ matrix_function(root @ S[own][:, own] @ root, lambda values: values**-0.5) @ root
        spread.append(residual_maker[own].T @ A @ levers[own])
    P = np.einsum("jnp,nm,kmp->pjk", spread, V, spread, optimize=True)
    mean = np.einsum("pjj->p", P)
    assert_allclose(mean, np.diag(levers.T @ V @ levers))  # it is unbiased if the model holds
    errors = np.sqrt((np.einsum("jnp,n->jp", spread, y) ** 2).sum(axis=0))
    return errors, mean**2 / (P**2).sum(axis=(1, 2))


@pytest.mark.parametrize("name", LEVELS)
@pytest.mark.parametrize("power", [1, 3])
def test_it_is_the_definition_at_any_depth(name, power):
    columns = {column: PUPILS[column] ** power for column in ("w", "w_room", "w_school", "w_district")}
    fit = weighted(name, PUPILS.assign(**columns))
    assert_allclose([fit.bse, fit.df], by_definition(fit), rtol=2e-6)  # the error of the integral's rule


@pytest.mark.parametrize("name", LEVELS)
def test_constant_weights_are_no_weights_and_their_scale_changes_nothing(name):
    columns = ["w", *LEVELS[name][1].values()]
    plain = nw.lmm(f"y ~ x + z + {LEVELS[name][0]}", PUPILS, reml=False, cov_type="cr2")
    assert_allclose(
        weighted(name, PUPILS.assign(**dict.fromkeys(columns, 3.0))).tidy(), plain.tidy(), rtol=1e-4
    )
    larger = PUPILS.assign(**{column: 100 * PUPILS[column] for column in columns})
    assert_allclose(weighted(name, larger).tidy(), weighted(name).tidy(), rtol=1e-6)


def test_with_no_variance_between_groups_it_is_that_of_least_squares(case):
    data = case("zero_variance")
    data["w"] = 1.0 + data["g"] % 3
    fit = nw.lmm("y ~ z + (1 | g)", data, cov_type="cr2", weights="w")
    assert fit.singular
    same = nw.pooled("y ~ z", data, cluster="g", weights="w")
    assert_allclose([fit.params, fit.bse, fit.df], [same.params, same.bse, same.df], rtol=2e-6)


def test_a_shifted_predictor_keeps_its_error():
    assert_allclose(weighted("three", fixed="I(x + 1e6) + z").bse[1:], weighted("three").bse[1:], rtol=1e-6)


def test_what_rests_on_one_cluster_has_no_error_and_leaves_the_others_theirs():
    with pytest.warns(nw.NestwiseWarning, match="no standard error for 'one'"):
        fit = weighted("three", PUPILS.eval("one = 1 * (school == 7)"), "x + one")
    assert fit.bse.isna().tolist() == [False, False, True]
    assert_allclose(fit.bse[:2], weighted("three", fixed="x").bse, rtol=0.1)  # one school of 24 less


def test_pooled_cr2_has_the_same_edges():
    def fit(weights):
        return nw.pooled("y ~ x + z", PUPILS.assign(w=weights), cluster="school", weights="w").tidy()

    assert_allclose(fit(3.0), nw.pooled("y ~ x + z", PUPILS, cluster="school").tidy(), rtol=1e-9)
    assert_allclose(fit(100 * PUPILS["w"]), fit(PUPILS["w"]), rtol=1e-9)
