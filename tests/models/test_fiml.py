"""The latent contextual model with missing values: against lavaan and the dense reference."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import nestwise as nw
from nestwise.errors import UsageError
from nestwise.estimators.latent import reference

pytestmark = pytest.mark.filterwarnings("ignore:With .* clusters these intervals")
LEVELS = ["school", "room"]


@pytest.fixture(scope="module")
def whole():
    return pd.read_csv(Path(__file__).parents[1] / "oracles" / "contextual.csv")


@pytest.fixture(scope="module")
def holes(whole):
    """The holes of tests/oracles/missing.R."""
    i = whole.index + 1
    lacks_x = ((whole["y"] > 2) & (i % 2 == 0)) | (whole["room"] % 17 == 0)
    return whole.assign(
        x=whole["x"].mask(lacks_x), v=whole["v"].mask(i % 5 == 0), y=whole["y"].mask(i % 7 == 0)
    )


def fiml(formula, data, groups=LEVELS, **options):
    return nw.contextual(formula, data, groups, covariate="latent", missing="fiml", **options)


def test_two_levels_agree_with_lavaan(holes, oracle):
    theirs, before = oracle("missing"), holes.copy()
    fit = fiml("y ~ x + v + w1 + w2", holes, "room", split=["x", "v"], cov_type="model")
    terms = list(theirs["coef"])
    assert fit.nobs == theirs["rows"]
    assert fit.llf == pytest.approx(theirs["llf"], abs=1e-4)  # lavaan's tolerance, here and below
    assert_allclose(fit.params[terms], list(theirs["coef"].values()), atol=1e-4)
    assert_allclose(fit.bse[terms], list(theirs["se"].values()), rtol=1e-3)
    pd.testing.assert_frame_equal(holes, before)


def dense(fit, data, responses, weights=(1.0, 1.0, 1.0)):
    """Return each school's log-likelihood as a function of the fit's parameters."""
    ones, m = np.ones(len(data)), len(responses) - 1
    codes, powers = data[LEVELS[::-1]].to_numpy().T, (ones * w for w in weights)
    rows = reference.DenseResponses(data[responses].to_numpy(), ones[:, None], *codes, *powers)

    def by_cluster(values):
        parts = fit.model.order.parts(values)
        slopes = np.nan_to_num(parts.coef[1:]).reshape(m, 3).T
        sigma = list(map(reference.joint_covariance, parts.predictors, slopes, parts.residual))
        return reference.by_cluster(rows, np.c_[parts.paths, parts.coef[0]], np.array(sigma))

    return by_cluster


def test_three_levels_agree_with_the_dense_likelihood(holes):
    data = holes.dropna(subset=["x", "y"], how="all")
    fits = {kind: fiml("y ~ x", data, cov_type=kind) for kind in ("model", "robust")}
    fit = fits["model"]
    values, by_cluster = fit.estimate.values, dense(fit, data, ["x", "y"])
    assert by_cluster(values).sum() == pytest.approx(fit.llf, abs=1e-8)
    assert by_cluster(1.1 * values).sum() == pytest.approx(fit.loglik(1.1 * values), abs=1e-8)
    scores = approx_fprime(values, by_cluster, centered=True)
    assert_allclose(scores.sum(axis=0), 0, atol=1e-4)  # central differences
    bread = np.linalg.inv(-approx_hess3(values, fit.loglik))
    for kind, cov in {"model": bread, "robust": bread @ scores.T @ scores @ bread}.items():
        assert_allclose(fits[kind].uncertainty.cov.diagonal(), cov.diagonal(), rtol=1e-3)  # that Hessian's


def test_weights_and_a_predictor_of_the_rooms(holes):
    data = holes.assign(r=holes["w2"].mask(holes["room"] % 5 == 0) + holes["w3"], w=1.0 + holes.index % 3)
    data = data.dropna(subset=["r", "y"], how="all").assign(top=lambda d: 1 + d["school"] % 2)
    data["middle"] = data["top"] * (1 + data["room"] % 2)
    options = {"weights": "w", "group_weights": {"school": "top", "room": "middle"}, "scale_weights": False}
    fit = fiml("y ~ r", data, cov_type="robust", **options)
    assert list(fit.params.index) == ["Intercept", "r[L2]", "r[L3]"]
    top = data["top"] / data.groupby("school")["top"].first().mean()
    once = data.assign(r=data["r"].mask(data["room"].duplicated()))
    weights = [w.to_numpy() for w in (data["w"] / data["middle"], data["middle"] / data["top"], top)]
    by_cluster, values = dense(fit, once, ["r", "y"], weights), fit.estimate.values
    assert by_cluster(values).sum() == pytest.approx(fit.llf, abs=1e-8)
    free = values != 0  # the predictor has no variance inside rooms
    slopes = approx_fprime(
        values[free],
        lambda t: by_cluster(np.bincount(np.flatnonzero(free), t, len(free))).sum(),
        centered=True,
    )
    assert_allclose(slopes, 0, atol=1e-4)


@pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
def test_the_jackknife_is_that_of_refitting(holes):
    fit, schools = fiml("y ~ x + w1", holes, split="x"), holes["school"].unique()
    refits = [fiml("y ~ x + w1", holes[holes["school"] != k], split="x", cov_type="model") for k in schools]
    shifts = np.array([refit.params - fit.params for refit in refits])
    assert_allclose(fit.bse[1:], np.sqrt((len(schools) - 1) * (shifts**2).mean(axis=0))[1:], rtol=5e-3)


def test_without_holes_nothing_changes(whole):
    assert (
        fiml("y ~ x", whole).tidy().equals(nw.contextual("y ~ x", whole, LEVELS, covariate="latent").tidy())
    )


def test_a_hole_gets_its_conditional_mean_and_no_residual(holes):
    fit = fiml("y ~ x", holes, cov_type="model")
    own = holes[holes["school"] == 2].dropna(subset=["x", "y"], how="all")
    parts, room = fit.parts, own["room"].to_numpy()
    sigma = map(reference.joint_covariance, parts.predictors, parts.coef[1:, None], parts.residual)
    shared = np.eye(len(own)), room[:, None] == room, np.ones((len(own),) * 2)
    cov = sum(np.kron(together, level) for together, level in zip(shared, sigma, strict=True))
    mean = np.tile([parts.paths[0, 0], parts.coef[0]], len(own))
    values = own[["x", "y"]].to_numpy().ravel()
    seen = ~np.isnan(values)
    expected = mean + cov[:, seen] @ np.linalg.solve(cov[seen][:, seen], (values - mean)[seen])
    assert not seen[::2].all() and not seen[1::2].all()
    assert_allclose(fit.design.unsort(fit.design.fixed.values[:, 1])[own.index], expected[::2], atol=1e-8)
    assert_allclose(fit.predict()[own.index][~seen[1::2]], expected[1::2][~seen[1::2]], atol=1e-8)
    assert fit.resid.isna().equals(holes["y"][fit.resid.index].isna())
    assert fit.design.frame["x"].isna().sum() == holes["x"][fit.resid.index].isna().sum()


def test_the_variances_by_level_use_all_responses(holes):
    fit = fiml("y ~ x", holes, cov_type="model")
    assert_allclose(fit.level_variances.loc["x"], fit.parts.predictors[:, 0, 0], rtol=1e-5)  # the same model
    counts = holes.dropna(subset=["x", "y"], how="all").groupby("room")["x"].count()
    within, between, _ = fit.level_variances.loc["x"]
    assert fit.reliability.loc["x", "L2"] == pytest.approx(
        (between * counts / (between * counts + within)).mean()
    )


def test_further_terms_must_be_complete_and_the_notes_say_so(holes):
    data = holes.assign(w3=holes["w3"].mask(holes["school"] == 4))
    fit = fiml("y ~ x + w3", data, cov_type="model")
    assert "'4' of 'school'" in fit.notes[0] and "'x' is missing in" in fit.notes[1]
    assert fit.nobs == len(data.dropna(subset="w3").dropna(subset=["x", "y"], how="all"))
    assert "full-information" in repr(fit)


def test_computed_terms_and_row_order(holes):
    fit = fiml("I(2 * y) ~ exp(x / 9)", holes.sample(frac=1, random_state=0), cov_type="model")
    same = fiml("a ~ b", holes.assign(a=2 * holes["y"], b=np.exp(holes["x"] / 9)), cov_type="model")
    assert_allclose(fit.tidy(), same.tidy(), rtol=1e-4, atol=1e-8)  # the information is from differences


def test_the_check_keeps_the_holes(holes):
    checked = nw.check(fiml("y ~ x", holes, "room", cov_type="robust"), reps=10, progress=False, workers=1)
    assert "the data's holes" in repr(checked)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ scale(x)", {}, "Make it a column"),
        ("y ~ x + apart", {}, "'x' and 'apart' are observed together in no row"),
        ("y ~ x + never", {}, "'never' is missing in every row"),
        ("y ~ x", {"covariate": "manifest"}, "needs covariate='latent'"),
        ("y ~ x", {"missing": "ml"}, "'drop', 'fiml'"),
    ],
)
def test_refusals_name_the_cause(holes, formula, options, message):
    data = holes.assign(apart=holes["v"].where(holes["x"].isna()), never=np.nan)
    with pytest.raises((nw.DataError, UsageError), match=message):
        nw.contextual(formula, data, LEVELS, **{"covariate": "latent", "missing": "fiml"} | options)
