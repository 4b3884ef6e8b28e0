import numpy as np
import pytest
from numpy.testing import assert_allclose

from nestwise.numerics import pointwise


@pytest.mark.parametrize("size", [1, 2, 4])
def test_inverses_and_determinants_are_numpys(size):
    matrices = pointwise.gram(np.random.default_rng(0).normal(size=(size, size + 2, 5)))
    stack = np.moveaxis(matrices, -1, 0)
    half, log_determinant = pointwise.inverse_cholesky(matrices)
    assert_allclose(np.moveaxis(half, -1, 0), np.linalg.inv(np.linalg.cholesky(stack)), atol=1e-12)
    assert_allclose(log_determinant, np.linalg.slogdet(stack)[1])
    assert_allclose(np.moveaxis(pointwise.invert(matrices)[0], -1, 0), np.linalg.inv(stack))


def test_an_indefinite_matrix_spoils_only_its_own_result():
    matrices = np.stack([np.eye(2), [[1.0, 2.0], [2.0, 1.0]]], axis=-1)
    assert np.isfinite(pointwise.inverse_cholesky(matrices)[1]).tolist() == [True, False]
