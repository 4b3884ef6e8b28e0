"""Agreement with a slow version on full covariance matrices, and with closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import nestwise as nw
from nestwise.errors import BoundaryWarning
from nestwise.estimators.linear import reference

SLOPES = "y ~ x + z + (1 + x | school) + (1 + v || room)"


def dense_rows(frame, w1=1.0, w2=1.0, w3=1.0):
    """Lay out the data of `SLOPES` for the reference."""
    y, x, z, v, room, school = frame[["y", "x", "z", "v", "room", "school"]].to_numpy(float).T
    ones = np.ones(len(y))
    weights = (ones * np.asarray(w) for w in (w1, w2, w3))
    return reference.DenseRows(y, np.c_[ones, x, z], room, school, np.c_[ones, v], np.c_[ones, x], *weights)


def unpacked(parameters):
    beta, (t00, t01, t11, r0, r1, sigma2) = parameters[:3], parameters[3:]
    return beta, np.diag([r0, r1]), np.array([[t00, t01], [t01, t11]]), sigma2


@pytest.mark.parametrize(
    ("reml", "weights"), [(False, None), (True, None), (False, "scaled"), (False, "raw")]
)
def test_the_optimum_and_the_sandwich_are_those_of_the_dense_likelihood(pupils, reml, weights):
    fit = nw.lmm(
        SLOPES,
        pupils,
        reml,
        "robust",
        weights and "weight",
        group_weights=False,
        scale_weights=weights != "raw",
    )
    w = pupils["weight"] / pupils.groupby("room")["weight"].transform("mean")
    data = dense_rows(pupils, {None: 1.0, "scaled": w, "raw": pupils["weight"]}[weights])
    at = np.concatenate([fit.params, fit.varcomp["estimate"]])
    inverse = np.linalg.inv(reference.by_cluster(data, *unpacked(at))[1].sum(axis=0))

    def total(parameters):
        criterion = reference.restricted_log_likelihood if reml else reference.log_likelihood
        return criterion(data, *unpacked(parameters))

    def each(parameters):  # with each school's first-order share of REML's determinant
        values, informations = reference.by_cluster(data, *unpacked(parameters))
        return values - 0.5 * reml * (inverse * informations).sum(axis=(1, 2))

    scores = approx_fprime(at, each, centered=True)
    bread = np.linalg.inv(-approx_hess3(at, total))
    assert fit.llf == pytest.approx(total(at), abs=1e-8)  # rounding
    assert_allclose(
        scores.sum(axis=0), 0, atol=1e-5
    )  # the error of the numerical derivatives, here and below
    assert_allclose(fit.uncertainty.cov, bread @ scores.T @ scores @ bread, rtol=2e-3, atol=1e-6)
    if weights is None:
        assert_allclose(
            nw.lmm(SLOPES, pupils, reml, cov_type="model").varcomp["se"],
            np.sqrt(np.diag(bread))[3:],
            rtol=1e-3,
        )


def everything(fit):
    return np.concatenate([fit.params, fit.varcomp["estimate"]])


@pytest.mark.parametrize(
    ("formula", "top", "options", "rtol"),
    [
        (SLOPES, "school", {}, 1e-6),  # every refit is exact
        ("y ~ x + (1 + x | school)", "school", {"weights": "weight"}, 1e-6),
        ("y ~ x + (1 + v | room)", "room", {}, 0.005),  # the least influential take one Newton step
    ],
)
def test_the_jackknife_is_that_of_refitting(pupils, formula, top, options, rtol):
    fit = nw.lmm(formula, pupils, cov_type="jackknife", **options)
    others = [pupils[pupils[top] != label] for label in pupils[top].unique()]
    shifts = np.array([everything(nw.lmm(formula, rest, cov_type="robust", **options)) for rest in others])
    shifts -= everything(fit)
    expected = np.sqrt((len(others) - 1) * (shifts**2).mean(axis=0))
    assert_allclose(np.concatenate([fit.bse, fit.varcomp["se"]]), expected, rtol=rtol)
    assert (fit.df == len(others) - 1).all()


@pytest.mark.parametrize("spread", [1.0, 1e3, 1e6])
def test_a_balanced_nested_design_gives_the_analysis_of_variance(spread):
    rng = np.random.default_rng(1)
    a, b, n = 300, 4, 3  # more groups than one tile holds
    y = spread * (rng.normal(size=(a, 1, 1)) + rng.normal(size=(a, b, 1))) + rng.normal(size=(a, b, n))
    data = pd.DataFrame(
        {"y": y.ravel(), "a": np.arange(a).repeat(b * n), "b": np.tile(np.arange(b).repeat(n), a)}
    )
    fit = nw.lmm("y ~ 1 + (1 | a/b)", data, cov_type="model")
    squares = np.array(
        [b * n * y.mean((1, 2)).var(ddof=1), n * y.mean(2).var(1, ddof=1).mean(), y.var(2, ddof=1).mean()]
    )
    solve = np.array([[1, -1, 0], [0, b, -b], [0, 0, b * n]]) / (b * n)
    df = np.array([a - 1, a * (b - 1), a * b * (n - 1)])
    assert_allclose(fit.varcomp["estimate"], solve @ squares, rtol=1e-7)  # the search's tolerance
    assert_allclose(fit.varcomp["se"], np.sqrt(solve**2 @ (2 * squares**2 / df)), rtol=1e-4)  # differences
    assert_allclose(fit.bse, np.sqrt(squares[0] / y.size), rtol=1e-7)
    assert_allclose(fit.df, a - 1, rtol=1e-4)
    assert_allclose(fit.icc, (solve @ squares)[:2] / (solve @ squares).sum(), rtol=1e-7)
    shrunk = (1 - squares[1] / squares[0]) * (y.mean((1, 2)) - y.mean())
    assert_allclose(fit.random_effects["a"]["Intercept"], shrunk, rtol=1e-6)


def test_unscaled_whole_weights_repeat_rows(pupils):
    data = pupils.assign(weight=pupils["weight"].round().clip(1))
    weighted = nw.lmm(SLOPES, data, cov_type="robust", weights="weight", scale_weights=False)
    repeated = nw.lmm(SLOPES, data.loc[data.index.repeat(data["weight"])], reml=False, cov_type="robust")
    assert weighted.llf == pytest.approx(repeated.llf, abs=1e-8)  # the same likelihood
    assert_allclose(weighted.varcomp, repeated.varcomp, rtol=1e-4)  # Hessians by differences
    assert_allclose(weighted.tidy(), repeated.tidy(), rtol=1e-4, atol=1e-8)


def test_unscaled_weights_may_sum_to_one(pupils):
    data = pupils.assign(weight=pupils["weight"] / pupils["weight"].sum())
    with pytest.warns(BoundaryWarning):  # the groups then count for so little that their variance is zero
        fit = nw.lmm("y ~ x + (1 | school)", data, cov_type="robust", weights="weight", scale_weights=False)
    assert_allclose(fit.params[::-1], np.polyfit(data["x"], data["y"], 1, w=data["weight"] ** 0.5), rtol=1e-9)


def test_copies_of_the_data_divide_the_sandwich_by_their_number(pupils):
    copies = pd.concat(
        [pupils.assign(school=pupils["school"] + 99 * i, room=pupils["room"] + 999 * i) for i in range(16)]
    )
    one, many = (nw.lmm(SLOPES, data, reml=False, cov_type="robust") for data in (pupils, copies))
    assert_allclose(
        many.uncertainty.cov * 16, one.uncertainty.cov, rtol=1e-3, atol=1e-7
    )  # Hessians by differences
    for level in ("school", "room"):
        assert_allclose(many.random_effects[level], np.tile(one.random_effects[level], (16, 1)), atol=1e-7)
