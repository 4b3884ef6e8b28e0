"""The estimator against a slow likelihood on full covariance matrices, differentiated numerically."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import nestwise as nw
from nestwise.estimators.latent import reference


@pytest.fixture(scope="module")
def pupils():
    rng = np.random.default_rng(3)
    school_of = np.repeat(np.arange(18), rng.integers(1, 6, 18))
    room = np.repeat(np.arange(len(school_of)), rng.integers(1, 6, len(school_of)))
    school = school_of[room]
    x, noise = (rng.normal(size=(2, index.max() + 1))[:, index] for index in (room, school))
    w = rng.normal(size=len(room))
    return pd.DataFrame(
        {
            "school": school,
            "room": room,
            "w": w,
            "x": x[0] + noise[0] + 0.3 * w + rng.normal(size=len(room)),
            "room_x": x[0] + noise[0],
            "y": 0.5 * x[0] + x[1] + noise[1] + 0.4 * w + rng.normal(size=len(room)),
        }
    )


def dense_llf(theta, data):
    """Each school's log-likelihood of (x, y) given w, in the paper's regression form."""
    mean_x, mean_y, path, effect = theta[:4]
    slopes, residuals, variances = theta[4:].reshape(3, 3)
    sigma = [
        reference.joint_covariance(np.array([[v]]), np.array([b]), r)
        for b, r, v in zip(slopes, residuals, variances, strict=True)
    ]
    coef = np.array([[mean_x, mean_y], [path, effect + slopes[0] * path]])
    return reference.by_cluster(dense_rows(data, ["x", "y"], ["w"]), coef, np.array(sigma))


def dense_rows(data, responses, regressors):
    ones, codes = np.ones(len(data)), data[["room", "school"]].to_numpy().T
    columns = data[responses].to_numpy(), np.c_[ones, data[regressors]]
    return reference.DenseResponses(*columns, *codes, ones, ones, ones)


def test_likelihood_maximum_information_and_sandwich(pupils):
    fits = {
        kind: nw.contextual(
            "y ~ w + x", pupils, ["school", "room"], covariate="latent", split="x", cov_type=kind
        )
        for kind in ("model", "robust")
    }
    fit, estimate = fits["model"], fits["model"].parts
    mean_x, path = estimate.paths[:, 0]
    mean_y = fit.params["Intercept"] - fit.params["x[L1]"] * path * pupils["w"].mean()
    theta = np.r_[mean_x, mean_y, path, fit.params.iloc[1:], estimate.residual, estimate.predictors[:, 0, 0]]

    assert dense_llf(theta, pupils).sum() == pytest.approx(fit.llf, abs=1e-8)
    scores = approx_fprime(theta, dense_llf, args=(pupils,), centered=True)
    assert_allclose(scores.sum(axis=0), 0, atol=1e-5)  # central differences leave about 1e-7
    bread = np.linalg.inv(-approx_hess3(theta, lambda t: dense_llf(t, pupils).sum()))
    for kind, cov in {"model": bread, "robust": bread @ scores.T @ scores @ bread}.items():
        variances = fits[kind].varcomp["se"].to_numpy().reshape(2, 3)[:, ::-1].ravel()
        ours = np.r_[fits[kind].bse.iloc[1:], variances]
        assert_allclose(ours, np.sqrt(np.diag(cov))[3:], rtol=1e-4)  # the numerical Hessian's accuracy


def test_predictor_measured_on_rooms(pupils):
    fit = nw.contextual("y ~ room_x", pupils, ["school", "room"], covariate="latent", cov_type="model")
    assert list(fit.params.index) == ["Intercept", "room_x[L2]", "room_x[L3]"]

    once = pupils.assign(room_x=pupils["room_x"].mask(pupils["room"].duplicated()))

    def llf(theta):
        mean_x, mean_y, b2, b3, e, r2, r3, v2, v3 = theta
        levels = [(0.0, 0.0, e), (v2, b2, r2), (v3, b3, r3)]
        sigma = [reference.joint_covariance(np.array([[v]]), np.array([b]), r) for v, b, r in levels]
        data = dense_rows(once, ["room_x", "y"], [])
        return reference.by_cluster(data, np.array([[mean_x, mean_y]]), np.array(sigma)).sum()

    theta = np.r_[fit.parts.paths[0], fit.params, fit.parts.residual, fit.parts.predictors[1:, 0, 0]]
    assert llf(theta) == pytest.approx(fit.llf, abs=1e-8)
    assert_allclose(approx_fprime(theta, llf, centered=True), 0, atol=1e-5)


@pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
@pytest.mark.parametrize("covariate", ["manifest", "latent"])
def test_jackknife_equals_refitting(pupils, covariate):
    def fit(data, cov_type):
        return nw.contextual(
            "y ~ x + w", data, ["school", "room"], covariate=covariate, split="x", cov_type=cov_type
        )

    full = fit(pupils, "jackknife")
    shifts = np.array([fit(pupils[pupils["school"] != k], "model").params - full.params for k in range(18)])
    # The intercept is left out: it refers to the mean of x, which moves with the sample.
    assert_allclose(full.bse[1:], np.sqrt(17 / 18 * (shifts**2).sum(axis=0))[1:], rtol=1e-3)
    assert full.df.max() == 17
