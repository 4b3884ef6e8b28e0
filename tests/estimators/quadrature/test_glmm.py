import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import nestwise as nw
from nestwise.estimators.families import NO_OWN, Binomial
from nestwise.estimators.quadrature.reference import cluster_logliks
from nestwise.numerics.logistic import vector_exp

SLOPE = "y ~ x * z + (1 + x | g)"


def brute_force(fit, values=None):
    """Each group's log-likelihood on one fixed grid: no modes, no Hermite points."""
    model, values = fit.estimate.model, fit.estimate.values if values is None else values
    variances, axes = np.linalg.eigh(model.effects_cov(values))
    eta, loadings = model.x @ values[: model.n_coef], model.z @ (axes * variances.clip(0) ** 0.5)
    width, groups = 0.1 if len(axes) == 1 else 0.4, fit.design.levels[0].codes
    return cluster_logliks(Binomial(), model.y, eta, NO_OWN, loadings, groups, width=width)


def quietly(*args, **options):
    with warnings.catch_warnings(action="ignore", category=nw.BoundaryWarning):
        return nw.glmm(*args, **options)


def draw(groups, size, spread, stretch=1):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(groups), size)
    x, w = rng.normal(size=(2, len(g)))
    x[::16] *= stretch
    u = (rng.normal(size=(groups, 3)) * spread)[g]
    y = 0.4 + 0.5 * x + u[:, 0] + u[:, 1] * x + u[:, 2] * w + rng.logistic(size=len(g)) > 0
    return pd.DataFrame({"y": y.astype(int), "x": x, "w": w, "g": g})


@pytest.fixture(scope="module")
def five(case):
    return case("binary_5")


@pytest.fixture(scope="module")
def fit(five):
    return nw.glmm(SLOPE, five)


def test_the_hard_inputs(fit, five, case):
    assert [fit.llf, fit.params["Intercept"]] == pytest.approx([-599.5849, 0.8886], abs=1e-4)  # as printed
    assert np.diag(fit.effects_cov) == pytest.approx([0.3925, 0.2892], abs=1e-4)
    assert nw.glmm(SLOPE, five, n_quad=1).llf == pytest.approx(-601.130, abs=1e-3)
    pairs = quietly(SLOPE, case("binary_2"))
    assert pairs.llf == pytest.approx(-243.762, abs=1e-3)
    assert np.diag(pairs.effects_cov) == pytest.approx([1.83, 1.15], abs=1e-2)


@pytest.mark.parametrize(
    ("name", "data", "formula", "n_quad"),
    [
        ("laplace_five", "binary_5", SLOPE, 1),
        ("laplace_two", "binary_2", SLOPE, 1),
        ("laplace_independent", "binary_5", "y ~ x * z + (1 + x || g)", 1),
        ("three_points", "binary_5", "y ~ x * z + (1 | g)", 3),
        ("intercept", "binary_5", "y ~ x * z + (1 | g)", None),
        ("children", None, "immun ~ kid2p + rural + pcInd81 + (1 | mom)", None),
    ],
)
def test_matches_lme4(oracle, case, name, data, formula, n_quad):
    ours = quietly(formula, case(data) if data else nw.datasets.load("guimmun"), n_quad=n_quad)
    theirs = oracle("glmm")[name]
    # lme4 searches without derivatives, and takes its standard errors from differences.
    assert ours.llf == pytest.approx(theirs["llf"], abs=1e-3)
    assert_allclose(ours.params, theirs["params"], atol=1e-4)
    assert_allclose(ours.varcomp["estimate"], theirs["varcomp"], rtol=1e-3)
    assert_allclose(ours.model_bse, theirs["bse"], rtol=2e-3)
    assert_allclose(next(iter(ours.random_effects.values()))[:5], theirs["first_effects"], atol=1e-3)


def test_maximum_and_both_covariances_match_brute_force(five):
    model, robust = (nw.glmm(SLOPE, five[:600], cov_type=kind) for kind in ("model", "robust"))
    at, steps = np.r_[model.params, model.varcomp["estimate"]], 1e-3 * np.eye(7)
    up, down = (np.array([brute_force(model, at + sign * step) for step in steps]) for sign in (1, -1))
    scores, centre = (up - down).T / 2e-3, brute_force(model).sum()
    curves = (up + down).sum(axis=1) - 2 * centre
    hessian = np.diag(curves) / 1e-6
    for a, b in zip(*np.tril_indices(7, -1), strict=True):
        both = sum(brute_force(model, at + sign * (steps[a] + steps[b])).sum() for sign in (1, -1))
        hessian[a, b] = hessian[b, a] = (both - 2 * centre - curves[a] - curves[b]) / 2e-6
    bread = np.linalg.inv(-hessian)
    assert model.llf == pytest.approx(centre, abs=1e-3)
    assert np.abs(bread @ scores.sum(axis=0)).max() < 1e-4  # the Newton step that is left
    for ours, cov in ((model, bread), (robust, bread @ scores.T @ scores @ bread)):
        # Second derivatives are less exact than the quadrature of the likelihood itself.
        assert_allclose(np.r_[ours.bse, ours.varcomp["se"]], np.sqrt(np.diag(cov)), rtol=1e-3)


@pytest.mark.parametrize(
    ("data", "formula"),
    [
        (draw(30, 12, [1, 0.8, 0.8]), "y ~ x + (1 + x + w | g)"),
        (draw(30, 12, [1, 0.8, 0.8]), "y ~ x + (1 + x | g) + (0 + w | g)"),
        (draw(6, 1500, [0.2, 0, 0]).sort_values("y"), "y ~ x + (1 | g)"),  # the plain product underflows
        (draw(200, 3, [5, 0, 0]), "y ~ x + (1 | g)"),  # needs dozens of points
    ],
)
def test_other_shapes_are_maxima_of_the_brute_force_likelihood(data, formula):
    fit = quietly(formula, data)
    at, best = np.r_[fit.params, fit.varcomp["estimate"]], brute_force(fit).sum()
    assert fit.llf == pytest.approx(best, abs=1e-3)
    scaled = np.r_[np.ones(2), np.full(len(fit.varcomp), 1.05)]
    for nearby in (at * scaled, at / scaled, at + 0.02 * np.eye(len(at))[1]):
        assert brute_force(fit, nearby).sum() < best


def test_a_gross_outlier_counts_in_full():
    data = draw(1000, 10, [0.7, 0, 0]).eval("y = y * (x > -0.5)")
    data.loc[0, ["x", "y"]] = 600, 0
    fit, pooled = nw.glmm("y ~ x + (1 | g)", data), nw.pooled("y ~ x", data, "binomial")
    assert 600 * pooled.params["x"] > 300  # past the clamp of the kernels' exponential
    assert fit.llf == pytest.approx(brute_force(fit).sum(), abs=1e-3)
    assert pooled.resid @ data.x == pytest.approx(0, abs=1e-6)  # the score


@pytest.mark.parametrize(("groups", "rtol"), [(25, 1e-6), (100, 0.01)])  # exact up to 60 groups
def test_jackknife_equals_refitting(groups, rtol):
    data, formula = draw(groups, 8, [1, 0, 0]), "y ~ x + (1 | g)"
    fit = nw.glmm(formula, data, cov_type="jackknife")
    # With a fixed rule a search ends ten times nearer to its maximum, which this tolerance needs.
    others = (nw.glmm(formula, data[data.g != g], n_quad=fit.n_quad) for g in range(groups))
    shifts = [np.r_[f.params - fit.params, f.varcomp["estimate"] - fit.varcomp["estimate"]] for f in others]
    expected = np.sqrt((groups - 1) * np.mean(np.square(shifts), axis=0))
    assert_allclose(np.r_[fit.bse, fit.varcomp["se"]], expected, rtol=rtol)
    assert (fit.df == groups - 1).all()


@given(st.floats(-2000, 2000), st.floats(-4, 4), st.integers(0, 99))
def test_origin_scale_row_order_and_labels_do_not_matter(fit, five, shift, power, seed):
    moved = five.assign(x=(five.x + shift) * 10**power, g="g" + five.g.astype(str)).sample(
        frac=1, random_state=seed
    )
    other = nw.glmm(SLOPE, moved)
    assert other.llf == pytest.approx(fit.llf, abs=1e-6)  # rounding, magnified by the shift
    assert other.tvalues["x:z"] == pytest.approx(fit.tvalues["x:z"], rel=1e-6)
    assert_allclose(other.fittedvalues.sort_index(), fit.fittedvalues, atol=1e-6)


def test_a_variance_at_zero_gives_the_pooled_fit():
    data = pd.DataFrame({"y": [0, 1, 1] * 40, "x": np.sin(np.arange(120)), "g": np.arange(120) // 3})
    with pytest.warns(nw.BoundaryWarning, match="zero"):
        fit = nw.glmm("y ~ x + (1 | g)", data, cov_type="model")
    pooled = nw.pooled("y ~ x", data, "binomial")
    assert fit.singular and fit.converged and fit.varcomp.iloc[0, 0] == 0 and np.isnan(fit.varcomp.iloc[0, 1])
    assert_allclose([fit.params, fit.bse], [pooled.params, pooled.bse], atol=1e-5)  # the last step's length


def test_a_correlation_of_one_is_a_boundary_fit(case):
    with pytest.warns(nw.BoundaryWarning, match="perfectly correlated"):
        fit = nw.glmm(SLOPE, case("binary_2")[200:])
    at = np.r_[fit.params, fit.varcomp["estimate"]]
    inside = at * [1, 1, 1, 1, 1, 0.95, 1]
    assert fit.singular and brute_force(fit, inside).sum() < brute_force(fit).sum()


@pytest.mark.parametrize(
    ("coding", "event", "sign"),
    [
        (lambda y: y == 1, "True", 1),
        (lambda y: y.map({0: "no", 1: "yes"}), "yes", 1),
        (lambda y: pd.Categorical.from_codes(1 - y, ["well", "ill"]), "ill", -1),
    ],
)
def test_the_summary_names_the_event(fit, five, coding, event, sign):
    other = nw.glmm(SLOPE, five.assign(y=coding(five.y)))
    assert f"y = {event}" in str(other.summary())
    assert_allclose(other.params, sign * fit.params, rtol=1e-8)  # the rule is symmetric


def test_odds_ratios_icc_residuals_and_predictions(five):
    fit = nw.glmm("y ~ x + (1 | g)", five)
    variance = fit.varcomp.iloc[0, 0]
    assert fit.icc["g"] == pytest.approx(variance / (variance + np.pi**2 / 3))
    assert_allclose(fit.odds_ratios()["estimate"], np.exp(fit.params))
    at_the_mode = variance * fit.resid.groupby(five.g).sum()
    assert_allclose(fit.random_effects["g"]["Intercept"], at_the_mode, atol=1e-8)
    assert_allclose(fit.predict(five), fit.fittedvalues)
    assert fit.predict(pd.DataFrame({"x": [1]}), effects=False)[0] == pytest.approx(
        special.expit(fit.params.sum())
    )


def test_separation_names_the_term(case):
    with pytest.raises(nw.DataError, match="^'w' predicts"):
        nw.glmm("y ~ x + w + (1 | g)", case("separation"))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 + time | g)", {}, "not identified"),
        ("y ~ x + (1 + time || g)", {}, "not identified"),
        ("y ~ x + (1 | row)", {}, "only one row"),
        ("I(z > 0) ~ x + (1 | g)", {}, "does not vary inside"),
        ("y ~ x + (1 + x * z | g)", {"n_quad": 3}, "limit of 1"),
        ("x ~ z + (1 | g)", {}, "two values"),
        ("y ~ x + I(g == 1) + (1 | g)", {}, "separation"),
        (SLOPE, {"n_quad": 0}, "at least 1"),
        (SLOPE, {"n_quad": 10**6}, "limit"),
        (SLOPE, {"family": "gamma"}, "'binomial'"),
        (SLOPE, {"cov_type": "MLR"}, "'robust'"),
    ],
)
def test_refusals_name_the_cause(case, formula, options, message):
    data = case("binary_2").assign(time=np.arange(400) % 2, row=np.arange(400))
    data["first"] = data.g == data.groupby("g").y.nunique().idxmax()
    with pytest.raises(nw.DataError, match=message):
        nw.glmm(formula, data, **options)


def test_a_slope_on_extreme_values_gives_a_fit_that_states_its_precision():
    data = draw(30, 8, [1, 0.8, 0], stretch=30)
    with pytest.warns(nw.NestwiseWarning, match="did not quite settle"):
        fit = nw.glmm("y ~ x + (1 + x || g)", data)
    finer = nw.glmm("y ~ x + (1 + x || g)", data, n_quad=200, cov_type="model")
    assert fit.cov_type == "cr2"
    assert (abs(fit.params - finer.params) < 0.2 * fit.bse).all()  # the bound that the fit applies


def test_a_variance_without_limit_is_an_error_not_a_result():
    data = draw(60, 6, [0, 0, 0])
    with pytest.raises(nw.FitError, match="without limit"):
        nw.glmm("y ~ x + (1 | g)", data.assign(y=data.x > np.sin(data.g)))


def test_the_kernels_exponential_is_exact_to_rounding():
    logits = np.linspace(-25, 25, 501)
    ours = [vector_exp.py_func(logit) for logit in logits]
    assert_allclose(ours, np.exp(logits), rtol=1e-12)  # its stated bound
