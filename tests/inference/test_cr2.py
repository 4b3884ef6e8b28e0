"""CR2 against clubSandwich and its definition, and the variances that clusters cannot show."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.inference.cov_types import COV_TYPES
from nestwise.inference.cr2_products import ProductsDf

PUPILS = pd.read_csv(Path(__file__).parents[1] / "oracles" / "lmm.csv").eval("few = 1 * (school <= 3)")
FITS = {
    "plain": lambda: nw.pooled("y ~ x * z + few", PUPILS, cluster="school"),
    "small_clusters": lambda: nw.pooled("y ~ x * z + v + u + kind", PUPILS, cluster="room"),
    "weighted": lambda: nw.pooled("y ~ x * z + few", PUPILS, cluster="school", weights="weight"),
    "nested_dummies": lambda: nw.pooled("y ~ 0 + x + v", PUPILS, cluster="school", absorb="room"),
    "crossing_dummies": lambda: nw.pooled("y ~ x + z", PUPILS, cluster="school", absorb="kind"),
    "intercepts": lambda: nw.lmm("y ~ x * z + few + (1 | school)", PUPILS, cov_type="cr2"),
    "slopes": lambda: nw.lmm("y ~ x * z + few + (1 + x | school)", PUPILS, cov_type="cr2"),
    "three_levels": lambda: nw.lmm(
        "y ~ x * z + few + (1 + x | school) + (1 + v | room)", PUPILS, reml=False, cov_type="cr2"
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_errors_and_df_match_clubsandwich(oracle, name):
    fit, theirs = FITS[name](), oracle("cr2")[name]
    terms = [
        t.replace("(Intercept)", "Intercept").replace("kindb", "kind[T.b]").replace("kindc", "kind[T.c]")
        for t in theirs["terms"]
    ]
    assert fit.cov_type == "cr2"
    # The mixed models' variances come from two optimisers.
    assert_allclose([fit.bse[terms], fit.df[terms]], [theirs["se"], theirs["df"]], rtol=2e-5)


def by_definition(x, residuals, clusters):
    """Bell and McCaffrey's errors and df, with full matrices."""
    bread, rest = np.linalg.inv(x.T @ x), np.eye(len(x)) - x @ np.linalg.pinv(x)
    levers, spread = [], []
    for own in (clusters == k for k in np.unique(clusters)):
        values, vectors = np.linalg.eigh(rest[own][:, own])
        lever = (vectors / np.sqrt(values)) @ vectors.T @ x[own] @ bread
        levers.append(residuals[own] @ lever)
        spread.append(rest[:, own] @ lever)
    products = np.einsum("jnp,knp->pjk", spread, spread)
    return np.sqrt(np.square(levers).sum(axis=0)), np.einsum("pjj->p", products) ** 2 / (products**2).sum(
        axis=(1, 2)
    )


def test_a_logistic_fit_gets_cr2_of_its_working_model():
    data = PUPILS.eval("high = 1 * (y > 1)")
    fit = nw.pooled("high ~ x + few", data, "binomial", cluster="school")
    root = np.sqrt(fit.fittedvalues * (1 - fit.fittedvalues)).to_numpy()
    expected = by_definition(
        fit.code().to_numpy() * root[:, None], fit.resid.to_numpy() / root, data["school"].to_numpy()
    )
    assert_allclose([fit.bse, fit.df], expected, rtol=1e-7)


@pytest.mark.parametrize(("model", "outcome"), [("ols", "y"), ("logit", "yes")])
@pytest.mark.parametrize("weights", [None, "w"])
def test_step_one_has_the_errors_of_a_pooled_fit(survey, model, outcome, weights):
    first = nw.twostep(f"{outcome} ~ x + age", survey, "country", model, weights, cluster="psu")
    family = "gaussian" if model == "ols" else "binomial"
    alone = nw.pooled(f"{outcome} ~ x + age", survey.query("country == 'K'"), family, "psu", weights=weights)
    assert_allclose(first.tidy().loc["K", ["se", "df"]], alone.tidy()[["se", "df"]], rtol=1e-6)


def test_step_two_has_cr2_of_its_weighted_regression(units):
    fit = nw.edv("slope ~ gdp", units, cluster="region")
    root = np.sqrt(fit.weights.to_numpy())
    expected = by_definition(
        fit.exog.to_numpy() * root[:, None], fit.resid.to_numpy() * root, units["region"].to_numpy()
    )
    assert_allclose([fit.bse, fit.df], expected, rtol=1e-9)


@pytest.mark.parametrize("cov_type", ["cr2", "jackknife", "stata"])
@pytest.mark.parametrize(
    ("formula", "rows", "shown"),
    [
        ("y ~ C(g)", "g == g", []),
        ("y ~ treated", "g == g", ["Intercept"]),
        ("y ~ treated * post", "g in (3, 4)", []),
    ],
)
def test_what_rests_on_one_cluster_has_no_standard_error(case, formula, rows, shown, cov_type):
    with pytest.warns(nw.NestwiseWarning, match="no standard error.*alone"):
        fit = nw.pooled(formula, case("one_treated_cluster").query(rows), cluster="g", cov_type=cov_type)
    assert list(fit.tidy().dropna(subset=["se", "p_value", "lower"], how="all").index) == shown
    assert "cannot show its variance" in fit.notes[0]


@pytest.mark.parametrize("cov_type", ["robust", "jackknife"])
def test_nor_has_it_in_a_multilevel_model(cov_type):
    data = PUPILS.eval("one = 1 * (school == 7)").eval("high = 1 * (y > 1)")
    for call in (
        lambda: nw.lmm("y ~ x + one + (1 | school)", data, cov_type=cov_type),
        lambda: nw.glmm("high ~ x + one + (1 | school)", data, cov_type=cov_type),
        lambda: nw.contextual("y ~ x + one", data, "school", covariate="latent", cov_type=cov_type),
    ):
        with pytest.warns(nw.NestwiseWarning) as caught:
            errors = call().bse
        assert list(errors.index[errors.isna()]) == ["one"]
        said = " ".join(str(warning.message) for warning in caught)
        assert "'7' of 'school' alone" in said and ("too narrow" in said) == (cov_type == "robust")
        assert caught[0].filename == __file__


def test_absorbing_the_clusters_leaves_the_constant_no_error():
    with pytest.warns(nw.NestwiseWarning, match="no standard error for 'Intercept'"):
        fit = nw.pooled("y ~ x", PUPILS, cluster="school", absorb="school")
    assert fit.bse.isna().tolist() == [True, False]


@pytest.mark.parametrize("random", ["(1 | a/b/c)", "(1 + x | a) + (1 | b) + (1 + x | c) + (1 | d)"])
def test_the_products_of_deeply_nested_groups_give_the_numbers_of_the_rows(random, monkeypatch):
    monkeypatch.setattr("nestwise.inference.cr2_products._CHUNK", 5000)  # so that it is cut into parts
    rng = np.random.default_rng(0)
    rows = rng.permutation(1296)[:1000]
    groups = {name: rows // size for name, size in zip("abcd", (108, 36, 12, 3), strict=True)}
    x, y = rng.normal(size=(2, 1000))
    y += sum(rng.normal(size=1296)[own] + x * rng.normal(size=1296)[own] for own in groups.values())
    fit = nw.lmm(f"y ~ x + {random}", pd.DataFrame(groups | {"x": x, "y": y}))
    by_rows = COV_TYPES["cr2"].uncertainty(fit.estimate)
    assert isinstance(fit.uncertainty.df, ProductsDf)
    assert_allclose(fit.uncertainty.cov, by_rows.cov, rtol=1e-6, atol=1e-9)  # each integrates to about 1e-7
    assert_allclose(fit.df, by_rows.df(np.eye(2)), rtol=1e-6)
