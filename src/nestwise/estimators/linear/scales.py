"""From the optima of linear mixed models to estimates and covariances on the data's scale.

Leading axes of an array are samples, so that one fit and a block of simulated ones share this code.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nestwise.estimators.linear.block import Solutions
from nestwise.estimators.linear.groups import Structure
from nestwise.numerics.arrays import Floats


@dataclass(frozen=True)
class Scale:
    """The linear map from standardised coefficients and variances (..., p + k) to the data's.

    `effects` (..., q, q) does the same for random effects. `unit` is the outcome's scale, and `log_volume`
    that of the fixed design, which counts under REML.
    """

    jacobian: Floats
    origin: Floats
    effects: Floats
    unit: Floats
    log_volume: Floats
    spent: int

    @classmethod
    def of(cls, triangle: Floats, model: Structure) -> "Scale":
        """Undo the `triangle` of `standardise`."""
        samples, k, q = triangle.shape[:-2], len(model.pairs), model.pairs[-1, 0]
        p, unit = triangle.shape[-1] - q - 1, triangle[..., -1, -1]
        inverse = np.linalg.inv(triangle[..., :-1, :-1]) * unit[..., None, None]
        effects = np.zeros((*samples, q + 1, q + 1))
        effects[..., :q, :q], effects[..., q, q] = inverse[..., :q, :q], unit
        # The covariance G becomes E G E', so entry (i, j) takes E[i, u] E[j, v] of G[u, v] and of G[v, u].
        u, v = model.pairs.T
        i, j = u[:, None], v[:, None]
        jacobian, origin = np.zeros((*samples, p + k, p + k)), np.zeros((*samples, p + k))
        jacobian[..., :p, :p] = inverse[..., q:, q:]
        jacobian[..., p:, p:] = effects[..., i, u] * effects[..., j, v]
        jacobian[..., p:, p:] += np.where(u != v, effects[..., i, v] * effects[..., j, u], 0.0)
        origin[..., :p] = triangle[..., q:-1, -1] / unit[..., None]  # least squares
        log_volume, spent = np.zeros(samples), 0
        if model.reml:
            log_volume, spent = np.log(np.einsum("...ii->...i", triangle)[..., q:-1]).sum(axis=-1), p
        return cls(jacobian, origin, inverse[..., :q, :q], unit, log_volume, spent)

    def values(self, standard: Floats) -> Floats:
        """Return the parameters on the data's scale."""
        return (self.jacobian @ (standard + self.origin)[..., None])[..., 0]

    def standardise(self, values: Floats) -> Floats:
        """Undo `values`."""
        return (self._inverse @ values[..., None])[..., 0] - self.origin

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.jacobian)

    def llf(self, deviance: Any, nobs: Any) -> Floats:
        """Return the log-likelihood, or the restricted one, from the kernels' deviance."""
        return -0.5 * (deviance + (nobs - self.spent) * np.log(2 * np.pi * self.unit**2)) - self.log_volume


@dataclass(frozen=True)
class Satterthwaite:
    """The degrees of freedom of contrasts, from how their variance depends on the estimated variances.

    Attributes
    ----------
    cov : (..., p, p)
        Of the coefficients.
    slopes, variances_cov : (..., k, p, p) and (..., k, k)
        Its derivatives by any k parameters of the variances, and the covariance of those.
    """

    cov: Floats
    slopes: Floats
    variances_cov: Floats

    def __call__(self, contrasts: Floats) -> Floats:
        variance = (contrasts @ self.cov * contrasts).sum(axis=-1)
        change = (contrasts @ self.slopes * contrasts).sum(axis=-1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 * variance**2 / (self.variances_cov @ change * change).sum(axis=-2)


class Unscaled(NamedTuple):
    """The fields of each sample's `Estimate`, and the `slopes` and `variances_cov` of its `Satterthwaite`."""

    llf: Floats
    values: Floats
    cov: Floats
    bread: Floats
    jacobian: Floats
    cov_slopes: Floats
    axes_cov: Floats


def infer(found: Solutions, model: Structure, nobs: Floats | float) -> Unscaled:
    """Return the estimates of samples of `nobs` observations whose fits all converged."""
    scale, p = Scale.of(found.triangle, model), found.beta.shape[1]
    variances = 0.5 * found.jacobian @ found.root[..., None]  # Euler's identity for a quadratic
    values = scale.values(np.concatenate([found.beta, variances[..., 0]], axis=1))

    # The inverse information: all parameters follow the search's axes, and beta has its own noise besides.
    axes_cov = 2 * np.linalg.inv(found.hessian)
    slopes = np.concatenate([found.beta_slopes.mT, found.jacobian @ found.axes], axis=1)
    bread = slopes @ axes_cov @ slopes.mT
    bread[:, :p, :p] += found.cov
    cov, to_beta = scale.jacobian @ bread @ scale.jacobian.mT, scale.jacobian[:, :p, :p]
    cov[:, :p, p:] = cov[:, p:, :p] = 0.0  # as in the expected information, and in lme4
    cov[:, :p, :p] = to_beta @ found.cov @ to_beta.mT
    cov_slopes = to_beta[:, None] @ found.cov_slopes @ to_beta[:, None].mT
    return Unscaled(scale.llf(found.deviance, nobs), values, cov, bread, scale.jacobian, cov_slopes, axes_cov)
