import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from nestwise.estimators.families import NO_OWN, Binomial, NegativeBinomial, Ordinal, Poisson

ROWS = 40
ETA, TRIALS = np.linspace(-3, 1.5, ROWS), np.arange(ROWS) % 7 + 1.0
LATENT = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
CASES = [
    *((Binomial(link, TRIALS), NO_OWN, ETA) for link in Binomial.links),
    (Binomial(), NO_OWN, ETA),
    (Poisson(), NO_OWN, 2 * ETA + 3),
    *((NegativeBinomial(), np.array([alpha]), 2 * ETA + 5) for alpha in (0.002, 0.7)),  # counts to thousands
    *((Ordinal(link, (1, 2, 3, 7)), np.array([-2, -0.9, 0.2]), ETA / 2) for link in Ordinal.links),
]
each_family = pytest.mark.parametrize(("family", "own", "eta"), CASES)


def by_scipy(family, y, eta, own):
    if family.name == "binomial":
        return stats.binom.logpmf(y, family.sizes, LATENT[family.link].cdf(eta))
    if family.name == "poisson":
        return stats.poisson.logpmf(y, np.exp(eta))
    if family.name == "negbin":
        return stats.nbinom.logpmf(y, 1 / own[0], 1 / (1 + own[0] * np.exp(eta)))
    cuts, cdf = np.r_[-np.inf, own, np.inf], LATENT[family.link].cdf
    return np.log(cdf(cuts[y.astype(int) + 1] - eta) - cdf(cuts[y.astype(int)] - eta))


@each_family
def test_the_density_is_scipys_and_each_derivative_is_a_difference(family, own, eta):
    y, h, weights = family.draw(eta, own, np.random.default_rng(1)), 1e-6, TRIALS / 3
    at = family.derivatives(y, eta, own)
    assert_allclose([at.value, family.log_density(y, eta, own)], [by_scipy(family, y, eta, own)] * 2, 1e-9)
    up, down = (np.array(family.derivatives(y, eta + s, own)[:3]) for s in (h, -h))
    close = {"rtol": 1e-5, "atol": 1e-5}  # the error of a central difference
    assert_allclose(at[1:4], (up - down) / (2 * h), **close)
    for k, step in enumerate(h * np.eye(len(own))):
        up, down = (family.derivatives(y, eta, own + s) for s in (step, -step))
        assert_allclose(at.by_own[:, k], np.subtract(up[:3], down[:3]) / (2 * h), **close)
        change = (up.by_own[0] - down.by_own[0]) @ weights / (2 * h)
        assert_allclose(family.own_hessian(y, eta, own, weights)[k], change, **close)
        up, down = (family.natural(family.free(own) + s)[0] for s in (step, -step))
        assert_allclose(family.natural(family.free(own))[1][:, k], (up - down) / (2 * h), **close)
    assert_allclose(family.natural(family.free(own))[0], own)
    slope = (family.mean(eta + h, own) - family.mean(eta - h, own)) / (2 * h)
    assert_allclose(family.mean_slope(eta, own), slope, **close)


@each_family
def test_draws_have_the_mean_and_the_variance(family, own, eta):
    y = family.draw(np.tile(eta, (4000, 1)), own, np.random.default_rng(2))
    family.check_coded(y)
    y = family.observed(y)
    assert np.abs((y.mean(axis=0) - family.mean(eta, own)) / stats.sem(y)).max() < 4.5
    squares = ((y - family.mean(eta, own)) ** 2 / family.variance(eta, own)).ravel()
    assert abs(squares.mean() - 1) < 4 * stats.sem(squares)


def test_no_dispersion_is_poisson():
    y, eta = np.array([0, 3, 900.0]), np.array([0.1, 1, 6.8])
    at = NegativeBinomial().derivatives(y, eta, np.zeros(1))
    assert_allclose(at.value, stats.poisson.logpmf(y, np.exp(eta)), 1e-10)
    assert_allclose(at.by_own[0, 0], ((y - np.exp(eta)) ** 2 - y) / 2, 1e-8)  # the score test's numerator


@pytest.mark.parametrize("link", Binomial.links)
def test_far_tails_keep_their_digits(link):
    eta = np.array([-60.0, -31, -29, 12])
    for y, tail in ((1, LATENT[link].logcdf), (0, LATENT[link].logsf)):
        at = Binomial(link).derivatives(np.full(4, float(y)), eta)
        assert_allclose(at.value, tail(eta), 1e-10, 1e-15)
        assert_allclose(at.d1, (tail(eta + 1e-5) - tail(eta - 1e-5)) / 2e-5, 1e-6, 1e-15)
    assert Binomial(link).latent_variance() == pytest.approx(LATENT[link].var())
