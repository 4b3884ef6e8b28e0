"""The derivatives that a profile takes from a model, against differences of its likelihood."""

import numpy as np
import pytest
from kinds import DATA, plain_case
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.estimators.linear import estimator as linear
from nestwise.inference.profile import Tangent


@pytest.mark.parametrize(
    "kind",
    [
        "logistic",
        "logistic, crossed",
        "Poisson, three levels",
        "negative binomial",
        "ordinal",
        "latent",
        "latent, FIML",
        "latent, partly sampled",
        "latent, slopes",
        "mediation",
        "items, weighted",
        "stabilised",
        "own value by the mean",
        "latent logistic",
    ],
)
def test_a_tangent_has_the_value_and_the_slopes_of_the_likelihood(kind):
    estimate = plain_case(kind).fit.estimate
    loglik, errors = estimate.model.with_rule_of(estimate).loglik, np.sqrt(estimate.cov.diagonal())
    values, directions = estimate.values + 0.3 * errors, np.diag(errors)
    tangent = estimate.model.tangents(estimate)(values)
    slopes = [(loglik(values + 1e-3 * step) - loglik(values - 1e-3 * step)) / 2e-3 for step in directions]
    assert tangent.llf == pytest.approx(loglik(values), abs=1e-6)
    # Per standard error. The score of an adaptive rule may leave out that its nodes move.
    assert_allclose(tangent.along(directions), slopes, atol=1e-3)


@pytest.mark.parametrize("root", [0.0, 1e-6])
def test_a_direction_that_singular_coordinates_cannot_take_has_no_slope(root):
    """The parameters are twice the first coordinate, and the square of the second."""
    tangent = Tangent(0.0, np.array([3.0, root]), np.diag([2.0, 2 * root]))
    assert_allclose(tangent.along(np.eye(2)), [1.5, np.nan])


def test_intervals_are_the_same_without_the_derivatives(monkeypatch):
    fit = plain_case("latent, FIML").fit
    quick = fit.variance_intervals()
    monkeypatch.setattr(type(fit.estimate.model), "tangents", lambda *_: None)
    assert_allclose(quick, fit.variance_intervals(), rtol=2e-4)  # as against lme4's profiles


@pytest.mark.parametrize("random", ["(1 + x | school)", "(1 | school/room)"])
def test_a_linear_model_of_many_groups_has_the_same_intervals_by_its_gradient(random, monkeypatch):
    fit = nw.lmm(f"y ~ x + {random}", DATA)
    by_differences = fit.variance_intervals()
    monkeypatch.setattr(linear, "_MANY_GROUPS", 0)
    assert fit.estimate.model.tangents(fit.estimate) is not None
    assert_allclose(fit.variance_intervals(), by_differences, rtol=1e-3, atol=1e-4)  # where each search stops
