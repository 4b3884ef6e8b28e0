import numpy as np
import pytest
from numpy.testing import assert_allclose

from nestwise.numerics.ascent import ascend

SQUARES = np.array([0.05, 0.2, 0.3, 0.5, 0.7, 1.0, 3.0])
NOISE = 0.1


def variance_likelihood(roots, which):
    """Ten normal values with the variance root**2 + NOISE, whose mean square is one of `SQUARES`."""
    total, seen = roots**2 + NOISE, SQUARES[which, None]
    return -5 * (np.log(total) + seen / total)[:, 0], 10 * roots * (seen - total) / total**2


def test_a_root_ends_at_zero_only_where_that_is_the_maximum():
    for start in (0.0, 1.0, 2.0):  # from 1, half of the longest step lands on zero
        roots, reached = ascend(variance_likelihood, np.full((len(SQUARES), 1), start))
        assert reached.all()
        assert_allclose(roots[:, 0] ** 2, (SQUARES - NOISE).clip(0), atol=1e-6)


@pytest.mark.parametrize("start", [0.0, 0.6, 1.0, 3.0])
def test_no_search_stops_at_a_zero_that_a_secant_step_hits_nor_swings_between_two_signs(start):
    rng, count = np.random.default_rng(0), 2000
    seen, noise, rows = np.exp(rng.uniform([-3, -4, 0], [2, 1, 6], (count, 3))).T

    def likelihood(roots, which):
        total = roots[:, 0] ** 2 + noise[which]
        value = -rows[which] / 2 * (np.log(total) + seen[which] / total)
        return value, roots * (rows[which] * (seen[which] - total) / total**2)[:, None]

    roots, reached = ascend(likelihood, np.full((count, 1), start))
    best, everyone = np.sqrt((seen - noise).clip(0))[:, None], np.arange(count)
    assert reached.all()
    assert_allclose(likelihood(roots, everyone)[0], likelihood(best, everyone)[0], atol=1e-6, rtol=0)
