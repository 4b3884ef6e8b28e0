"""The cluster-robust defaults of lmm and glmm, against their definitions in dense matrices."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special

import nestwise as nw
from nestwise.inference.cov_types import COV_TYPES
from nestwise.inference.cr2_products import ProductsDf
from nestwise.inference.joint import reference
from nestwise.inference.multiway import LEAST_SHARE
from nestwise.numerics.inverse_root import inverse_root_rule

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")


@pytest.fixture(scope="module")
def rows():
    """Twelve schools of 1 to 40 pupils in up to three rooms, crossed with seven raters."""
    rng = np.random.default_rng(24)
    school = np.repeat(np.arange(12), np.geomspace(1, 40, 12).round().astype(int))
    n = len(school)
    room, rater, x = rng.integers(3, size=n), rng.integers(7, size=n), rng.normal(size=n)
    effects = rng.normal(size=12)[school] + 0.7 * rng.normal(size=(12, 3))[school, room]
    y = (
        effects
        + (0.5 + 0.6 * rng.normal(size=12)[school]) * x
        + rng.normal(size=7)[rater]
        + rng.normal(size=n)
    )
    columns = {"school": school, "room": room, "rater": rater, "x": x, "z": rng.normal(size=12)[school]}
    table = pd.DataFrame(columns).assign(
        y=y, event=1.0 * (y + rng.logistic(size=n) > 0), one=1.0 * (school == 9)
    )
    table.attrs["real"] = ["rater", "school"]
    return table.assign(rating=np.digitize(y + rng.logistic(size=n), [-1, 0.5, 2]))


def power(matrix, exponent):
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values**exponent @ vectors.T


@pytest.mark.parametrize("largest", [1.0, 3.0, 1e3, 1e8])
def test_the_rule_gives_inverse_roots_over_its_whole_range(largest):
    t, w = inverse_root_rule(0.1, largest)
    roots = np.geomspace(0.1, largest, 200)
    assert_allclose((w / (roots[:, None] ** 2 + t**2)).sum(axis=1) * roots, 1, rtol=3e-7)


@pytest.mark.parametrize(
    "random", ["(1 | school)", "(1 + x | school)", "(1 + x | school) + (1 | school:room)"]
)
def test_cr2_from_products_is_cr2_from_the_rows(rows, random):
    fit = nw.lmm(f"y ~ x * z + {random}", rows)
    by_rows, contrasts = COV_TYPES["cr2"].uncertainty(fit.estimate), np.eye(4) + 0.3
    assert fit.cov_type == "cr2" and isinstance(fit.uncertainty.df, ProductsDf)
    # Each has a quadrature error of 1e-7.
    assert_allclose(fit.uncertainty.cov, by_rows.cov, rtol=1e-5, atol=1e-8)
    assert_allclose(fit.uncertainty.df(contrasts), by_rows.df(contrasts), rtol=1e-6)
    assert_allclose(reference(fit.uncertainty, contrasts[1:]), reference(by_rows, contrasts[1:]), rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "formula"),
    [
        (nw.lmm, "y ~ x * z + (1 + x | school)"),
        (nw.lmm, "y ~ x + z + (1 | school/room)"),
        (nw.lmm, "y ~ x + one + (1 | school)"),
        (nw.glmm, "event ~ x + z + (1 | school)"),
        (nw.glmm, "event ~ x + z + (1 + x | school)"),
        (nw.glmm, "event ~ x + one + (1 | school)"),
    ],
)
def test_a_batch_of_refits_has_the_errors_of_single_fits(rows, model, formula):
    fit = model(formula, rows)
    outcomes = fit.simulate(3, seed=1)
    batch = fit.refit(outcomes)
    for at, outcome in enumerate(outcomes):
        single = model(formula, rows.assign(**{formula.split()[0]: outcome}))
        # A batch takes the scores of the search's last step, which are within 0.01% of those at its end.
        assert_allclose(batch.se[at], single.bse, rtol=1e-3)
        assert_allclose(batch.df[at], single.df, rtol=1e-3)
        assert_allclose(batch.varcomp_se[at], single.varcomp["se"], rtol=5e-3)


def test_cr2_of_a_logistic_model_is_its_definition(rows):
    fit = nw.glmm("event ~ x + z + (1 | school)", rows)
    x, chance = fit.code().to_numpy(), fit.predict().to_numpy()
    same = rows["school"].to_numpy()[:, None] == rows["school"].to_numpy()
    white = power(np.diag(1 / (chance * (1 - chance))) + fit.varcomp["estimate"].iloc[0] * same, -0.5) @ x
    root = power(white.T @ white, -0.5)
    basis, shifts, levers = white @ root, [], []
    for school, influence in enumerate(fit.estimate.influence[:, :3]):
        own = basis * (rows["school"] == school).to_numpy()[:, None]
        gain = power(np.eye(3) - own.T @ own, -0.5)
        shifts.append(root @ gain @ np.linalg.solve(root, influence))
        levers.append((np.eye(len(x)) - basis @ basis.T) @ own @ gain @ root)
    assert_allclose(fit.cov, np.transpose(shifts) @ shifts, rtol=1e-6)
    products = np.einsum("gnp,hnp->pgh", levers, levers)
    assert_allclose(fit.df, np.einsum("pgg->p", products) ** 2 / (products**2).sum(axis=(1, 2)), rtol=1e-6)


def test_without_variance_between_groups_it_is_the_cr2_of_a_pooled_model():
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(10), 20), rng.normal(size=200)
    ranks = pd.Series(x + rng.logistic(size=200)).groupby(g).rank()
    data = pd.DataFrame({"g": g, "x": x, "y": ranks > 10})  # every group has the same share of events
    mixed, flat = nw.glmm("y ~ x + (1 | g)", data), nw.pooled("y ~ x", data, "binomial", cluster="g")
    assert mixed.singular
    assert_allclose(mixed.tidy(), flat.tidy(), rtol=1e-4, atol=1e-6)


def test_gaps_between_cut_points_have_errors_and_tests(rows):
    fit = nw.glmm("rating ~ x + (1 | school)", rows, "ordinal")
    gap = fit.contrast("cut2 - cut1").iloc[0]
    assert 1 < gap["df"] < 11 and gap["se"] > 0
    assert 0 < fit.test("cut1 = 0, cut2 = 0, cut3 = 0")["df_resid"] < 11


def test_the_multiway_covariance_is_its_definition(rows):
    fit = nw.lmm("y ~ x + z + (1 | school) + (1 | rater)", rows)
    x, n, variances = fit.code().to_numpy(), len(rows), fit.varcomp["estimate"]
    residual, codes = (
        variances["var(Residual)"],
        {name: rows[name].to_numpy() for name in ("school", "rater")},
    )
    parts = {
        name: variances[f"var(Intercept | {name})"] * (own[:, None] == own) for name, own in codes.items()
    }
    inverse = np.linalg.inv(residual * np.eye(n) + sum(parts.values()))
    root = power(x.T @ inverse @ x, -0.5)
    levers, solved = inverse @ x @ root, inverse @ (rows["y"] - x @ fit.params).to_numpy()
    # A row's pull on each grouping's predicted effect, and what the effects leave of it
    pull, left = {name: np.diag(part @ inverse) for name, part in parts.items()}, residual * np.diag(inverse)

    def excess(clusters, own):
        others = sum(pull[name] for name in parts if name != own)
        cov = residual * np.eye(n) + parts.get(own, 0)
        errors = cov @ solved + residual * solved * others / left
        total = -levers.T @ cov @ levers
        for cluster in np.unique(clusters):
            inside = levers * (clusters == cluster)[:, None]
            score = inside.T @ errors
            if own:
                score = power(np.eye(3) - inside.T @ cov @ inside, -0.5) @ score
            total += np.outer(score, score)
        return total

    ratio = np.eye(3) + sum(excess(own, name) for name, own in codes.items())
    values, vectors = np.linalg.eigh(ratio - excess(7 * codes["school"] + codes["rater"], ""))
    assert fit.cov_type == "multiway" and values[-1] > 2  # the slope of x varies
    assert_allclose(fit.cov, root @ (vectors * values.clip(LEAST_SHARE) @ vectors.T) @ root, rtol=1e-6)
    assert_allclose(fit.varcomp["se"], nw.lmm(fit.formula, rows, cov_type="model").varcomp["se"])


def test_multiway_is_refused_where_clusters_are_independent(rows):
    with pytest.raises(nw.DataError, match="for crossed groups.*Leave cov_type out"):
        nw.lmm("y ~ x + (1 | school/room)", rows, cov_type="multiway")


@pytest.mark.parametrize("random", ["(1 | school)", "(1 | school) + (1 | rater)"])
def test_a_term_of_one_cluster_gets_that_clusters_variance_from_the_model(rows, random):
    fit = nw.lmm(f"y ~ x + one + {random}", rows)
    assert any("'one' rests on" in note and "comes from the model" in note for note in fit.notes)
    with pytest.warns(nw.NestwiseWarning, match="no standard error for 'one'"):
        named = nw.lmm(fit.formula, rows, cov_type=fit.cov_type)
    assert_allclose(fit.tidy().loc[["Intercept", "x"]], named.tidy().loc[["Intercept", "x"]], rtol=1e-6)
    # That cluster's own mean is wholly the model's.
    mean = f"Intercept + one + {rows.loc[rows['one'] == 1, 'x'].mean():.12f} * x"
    modelled = nw.lmm(fit.formula, rows, cov_type="model")
    exact = random == "(1 | school)"  # or else the mean leans a little on the raters of other schools
    assert_allclose(fit.contrast(mean)["se"], modelled.contrast(mean)["se"], rtol=1e-6 if exact else 0.05)


def test_a_variance_never_gets_less_than_the_models_error(rows):
    formula = "y ~ x + (1 + x | school)"
    default, plain, modelled = (
        nw.lmm(formula, rows, cov_type=kind).uncertainty.cov[2:, 2:] for kind in (None, "robust", "model")
    )
    assert linalg.eigvalsh(plain, modelled)[0] < 0.5
    assert linalg.eigvalsh(default, modelled)[0] == pytest.approx(1)
    assert linalg.eigvalsh(default, plain)[0] == pytest.approx(1)


def test_a_summary_shows_the_models_errors_beside_the_default(rows):
    formula = "y ~ x + (1 | school)"
    fit, modelled = nw.lmm(formula, rows), nw.lmm(formula, rows, cov_type="model")
    tables = fit.summary().tables
    assert_allclose(tables["Coefficients"]["model_se"], modelled.bse)
    assert_allclose(tables["Variance components"]["model_se"], modelled.varcomp["se"])
    assert "Model SE" in str(fit) and "Model SE" not in str(modelled)
    versions = [rows, rows.assign(y=rows["y"] + special.expit(rows["x"]))]
    pooled = [
        nw.combine(nw.lmm(formula, each, cov_type=kind) for each in versions) for kind in (None, "model")
    ]
    assert_allclose(pooled[0].model_bse, pooled[1].bse)


@pytest.mark.parametrize(
    ("model", "small", "large", "added"),
    [
        (nw.lmm, "y ~ x", "y ~ x * z", "z, x:z"),
        (nw.lmm, "y ~ I(x + z)", "y ~ x + z", "x = z"),
        (nw.glmm, "event ~ z + offset(0.5 * x)", "event ~ z + x", "x = 0.5"),
        (lambda formula, data: nw.glmm(formula, data, "ordinal"), "rating ~ 1", "rating ~ x + z", "x, z"),
    ],
)
def test_compare_gives_the_larger_fits_own_test(rows, model, small, large, added):
    small, large = (model(f"{formula} + (1 | school)", rows) for formula in (small, large))
    for row in (nw.compare(small, large).iloc[1], nw.compare(large, small).iloc[1]):
        assert_allclose(row.filter(like="wald_").astype(float), large.test(added), rtol=1e-7)


def test_compare_has_no_wald_test_of_a_variance(rows):
    fits = nw.lmm("y ~ x + (1 | school)", rows), nw.lmm("y ~ x + (1 + x | school)", rows)
    row = nw.compare(*fits).iloc[1]
    assert row["p_value"] < 0.05 and row.filter(like="wald_").isna().all()
