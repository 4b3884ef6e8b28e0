"""The sandwich, and the covariance of estimates as every method returns it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from nestwise.numerics.arrays import Floats
from nestwise.numerics.symmetric import matrix_function, square_root

BATCH_COV_TYPES = ("model", "robust", "jackknife")  # those that the studies' multilevel fitters compute
FEW_CLUSTERS = 50  # with fewer, the plain sandwich's intervals are too narrow

DegreesOfFreedom = Callable[[Floats], Floats]  # from contrasts (c, p) of the coefficients to (c,)


@runtime_checkable
class WorkingDf(Protocol):
    """Degrees of freedom that come from a working model."""

    @property
    def back(self) -> Floats:
        """A root (p, r) of the coefficients' covariance in that model."""


@dataclass(frozen=True)
class FixedDf:
    """The same degrees of freedom for every contrast. Infinity gives z tests."""

    value: float = np.inf

    def __call__(self, contrasts: Floats) -> Floats:
        return np.full(len(contrasts), float(self.value))


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The covariance (k, k) of all parameters by one `method`, and the degrees of freedom of any contrast.

    `single_cluster_terms` lists the coefficients whose variance the clusters cannot show. Their rows of `cov`
    are NaN. A default takes what is lacking from the model, and then lists them as `modelled_terms`.
    """

    method: str
    cov: Floats
    df: DegreesOfFreedom = FixedDf()
    single_cluster_terms: tuple[int, ...] = ()
    modelled_terms: tuple[int, ...] = ()

    def of(self, contrasts: Floats) -> Floats:
        """Return the covariance (c, c) of `contrasts` (c, p). One that needs an unknown variance is NaN."""
        p = contrasts.shape[1]
        cov = contrasts @ np.nan_to_num(self.cov[:p, :p]) @ contrasts.T
        return blank(cov, self._unknown(contrasts))

    def variances(self, contrasts: Floats) -> Floats:
        """Return the diagonal (c,) of `of`, for however many contrasts."""
        p = contrasts.shape[1]
        variances = (contrasts @ np.nan_to_num(self.cov[:p, :p]) * contrasts).sum(axis=1)
        return np.where(self._unknown(contrasts), np.nan, variances.clip(0))

    def _unknown(self, contrasts: Floats) -> np.ndarray:
        return np.asarray(contrasts[:, np.isnan(self.cov.diagonal()[: contrasts.shape[1]])].any(axis=1))


def sandwich(bread: Floats, meat: Floats) -> Floats:
    """Return the sandwich with no small-sample factor, which is Mplus's MLR. Leading axes stack samples.

    `bread` (..., k, r) turns a score into a change of the estimates: the inverse of the observed
    information, times the Jacobian if the scores are by other parameters. `meat` (..., r, r) is the sum
    over the clusters of each one's score times its transpose.
    """
    return bread @ meat @ bread.mT


def stata_factor(rows: Any, clusters: Any, spent: Any) -> Any:
    """Return what Stata multiplies the sandwich by: `spent` is 1, or for least squares the coefficients."""
    return clusters / (clusters - 1) * (rows - 1) / (rows - spent)


def variance_shortfall(jacobian: Floats, bread: Floats, meat: Floats, n_coef: int) -> Floats:
    """Return what raises the sandwich (..., k, k) to the model's covariance, in all but the coefficients.

    The sandwich of a variance rests on fourth moments, and with few clusters is mostly far too small. The
    arguments are those of `Estimate` and `sandwich`, in the estimator's own coordinates.
    """
    root = square_root(bread)
    reach = jacobian @ root  # from coordinates in which the model's covariance is the identity
    reach[..., :n_coef, :] = 0.0
    is_held = (jacobian @ bread * jacobian).sum(axis=-1) == 0  # on the boundary
    reach[is_held] = 0.0  # where the root has left rounding errors
    lengths = np.linalg.norm(reach, axis=-1, keepdims=True)
    _, sizes, axes = np.linalg.svd(np.nan_to_num(reach / lengths.clip(1e-300)), full_matrices=False)
    axes = axes * (sizes > 1e-13)[..., None]
    ratio = axes @ root @ meat @ root @ axes.mT
    return sandwich(reach @ axes.mT, matrix_function(ratio, lambda values: (1 - values).clip(0)))


def beside(coefficients: Floats, others: Floats) -> Floats:
    """Put the covariance (..., p, p) of the `coefficients` into that of all parameters, as a block apart."""
    cov, p = others.copy(), coefficients.shape[-1]
    cov[..., :p, :], cov[..., :, :p] = 0.0, 0.0
    cov[..., :p, :p] = coefficients
    return cov


def blank(cov: Floats, which: Any) -> Floats:
    """Return `cov` with NaN in the rows and columns `which`."""
    cov = cov.copy()
    cov[which] = cov[:, which] = np.nan
    return cov
