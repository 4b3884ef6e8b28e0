"""Regression with an estimated dependent variable (Giesecke & Kohler 2024, section 2.3).

The weights are those of Lewis & Linzer (2005).
J is the number of units and k the number of coefficients. The arrays of `fit_edv` may carry leading axes of
replications, written ``...``: one call fits them all.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from nestwise.estimators.estimate import Estimate, Model, NoEstimate, Refits
from nestwise.estimators.meta_regression.likelihood import Restricted
from nestwise.inference.cov_types import COV_TYPES, offered_with
from nestwise.inference.jackknife import jackknife
from nestwise.inference.linearised import Linearised
from nestwise.inference.sandwich import FixedDf, Uncertainty, blank, sandwich, stata_factor
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_sums

METHODS = ("fgls1", "fgls2", "wls", "ols")  # the paper's
WEIGHTINGS = (*METHODS, "reml")
IN_BATCHES = ("model", "robust", "hc2", "hc3")  # the errors that `fit_edv` has
_OFFERED = offered_with("scores", "refits", "linearised", "correction", "single rows")
# Here "robust" takes each unit as a cluster, and refits leave out single units.
CLUSTERED = tuple(
    name
    for name in _OFFERED
    if COV_TYPES[name].cluster_robust and not COV_TYPES[name].refits and name != "robust"
)
UNCLUSTERED = tuple(name for name in _OFFERED if name not in CLUSTERED)
_CHUNK = 1_000_000  # numbers in the designs that are refitted at one time


@dataclass(frozen=True)
class WeightedFits:
    """Weighted regressions of the units' estimates on their characteristics."""

    coef: np.ndarray  # [..., k]
    cov: np.ndarray  # [..., k, k]
    df: int  # of the t tests: J - k
    weights: np.ndarray  # [..., J], 1 / error variance: the square of the paper's w
    residuals: np.ndarray  # [..., J]
    leverage: np.ndarray  # [..., J]
    sigma2: np.ndarray  # [...], variance of the true coefficients about the regression
    proportion: np.ndarray  # [...], equation 12
    constrained: np.ndarray  # [...], whether a negative variance was set to zero
    back: np.ndarray  # [..., k, k], from coefficients of the orthonormal weighted design

    @property
    def se(self) -> np.ndarray:
        """Standard errors, ``[..., k]``."""
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))


@dataclass(frozen=True, kw_only=True, eq=False)
class EdvModel(Model):
    """Step two, with the arrays of `fit_edv`. The parameters are the coefficients and sigma2.

    `clusters` (J,) holds codes from 0, in any order. Without them each unit is its own.
    """

    x: Floats
    y: Floats
    variances: Floats | None = None
    sizes: Floats | None = None
    method: str = "fgls1"
    clusters: Integers | None = None
    cov_types: ClassVar[tuple[str, ...]] = _OFFERED

    @property
    def n_coef(self) -> int:
        return self.x.shape[1]

    @property
    def n_params(self) -> int:
        return self.n_coef + 1

    @property
    def n_clusters(self) -> int:
        return len(self._sorted[1]) - 1

    @property
    def kind(self) -> str:
        return "REML" if self.method == "reml" else "moments"

    def regression(self, cov_type: str = "model") -> WeightedFits:
        """Return the weighted regression, with one of `IN_BATCHES`."""
        return fit_edv(self.y, self.x, self.variances, self.sizes, self.method, cov_type)

    def fit(self) -> Estimate:
        found, k = self.regression(), self.n_coef
        if self.method == "reml" and np.isnan(found.sigma2):
            raise NoEstimate(status.NOT_CONVERGED)
        values, jacobian = np.append(found.coef, found.sigma2), np.pad(found.back, ((0, 1), (0, 0)))
        cov = blank(np.pad(found.cov, (0, 1)), -1)
        code = status.BOUNDARY if found.constrained else status.CONVERGED
        llf = self._loglik(found, values)
        return Estimate(self, code, llf, values, cov, np.eye(k), jacobian, FixedDf(found.df), found)

    def loglik(self, values: Floats) -> float:
        return self._loglik(self.regression(), values)

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        """Draw estimates (size, J). With known sizes, their variances are drawn too: (size, J, 2)."""
        errors = self._errors(self.regression(), values[-1])
        y = rng.normal(self.x @ values[:-1], np.sqrt(errors), (size, len(errors)))
        if self.variances is None or self.sizes is None:
            return y
        df = np.maximum(self.sizes - 2, 1)
        return np.stack([y, self.variances * rng.chisquare(df, y.shape) / df], axis=-1)

    def with_outcome(self, outcome: Floats) -> Self:
        if outcome.ndim == 1:
            return replace(self, y=outcome)
        return replace(self, y=outcome[:, 0], variances=outcome[:, 1])

    def refit(self, outcomes: Floats, cov_type: str) -> Refits:
        if cov_type not in IN_BATCHES:
            return super().refit(outcomes, cov_type)
        y, variances = (outcomes, self.variances) if outcomes.ndim == 2 else np.moveaxis(outcomes, -1, 0)
        found = fit_edv(y, self.x, variances, self.sizes, self.method, cov_type)
        out = Refits.empty(len(y), self.n_coef, self.n_params)
        out.status[:] = np.where(found.constrained, status.BOUNDARY, status.CONVERGED)
        out.coef[:], out.se[:], out.df[:] = found.coef, found.se, found.df
        out.varcomp[:, 0] = found.sigma2
        out.status[np.isnan(found.sigma2) & (self.method == "reml")] = status.NOT_CONVERGED
        return out

    def scores(self, estimate: Estimate) -> Floats:
        found, (order, starts) = estimate.point, self._sorted
        return run_sums((self.x @ found.back * (found.weights * found.residuals)[:, None])[order], starts)

    def working(self, estimate: Estimate) -> Working:
        order, starts = self._sorted
        return Working.of((self.x * np.sqrt(estimate.point.weights)[:, None])[order], starts)

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        """Leave out single units, and estimate the weights again each time."""
        count, found = len(self.y), []
        for chunk in np.array_split(clusters, 1 + len(clusters) * self.x.size // _CHUNK):
            places = np.arange(count - 1)
            others = np.where(places < chunk[:, None], places, places + 1)  # each row skips one unit
            variances = None if self.variances is None else self.variances[others]
            sizes = None if self.sizes is None else self.sizes[others]
            with np.errstate(divide="ignore", invalid="ignore"):  # J - 1 units may leave no residual
                fits = fit_edv(self.y[others], self.x[others], variances, sizes, self.method)
            found.append(np.column_stack([fits.coef, fits.sigma2]))
        return np.concatenate(found)

    def linearised(self, estimate: Estimate) -> Linearised:
        found = estimate.point
        return Linearised(estimate.working, (found.residuals * np.sqrt(found.weights))[self._sorted[0]])

    def stata_correction(self, clustered: bool) -> tuple[float, float]:
        units, k = self.x.shape
        return stata_factor(units, self.n_clusters, k), self.n_clusters - 1 if clustered else units - k

    def uncertainty(self, estimate: Estimate, cov_type: str) -> Uncertainty:
        """Errors from single units have the regression's degrees of freedom, as in Stata."""
        found = super().uncertainty(estimate, cov_type)
        return replace(found, df=estimate.df) if COV_TYPES[found.method].needs == "single rows" else found

    def default_uncertainty(self, estimate: Estimate) -> Uncertainty:
        """Take Stata's errors, unless they would treat very unequal, estimated weights as known."""
        if self.clusters is not None:
            return self.uncertainty(estimate, "cr2")
        variances = self._weighting_variances
        if variances is None or len(self.y) < self.n_coef + 2 or not _weights_are_unsure(variances):
            return self.uncertainty(estimate, "model")
        found, working = self.uncertainty(estimate, "jackknife"), estimate.working
        # A unit that alone informs a term hides its own error. The model supplies that.
        own = np.pad(working.basis[list(working.sole_clusters)] @ working.back.T, ((0, 0), (0, 1)))
        scale = estimate.point.weights @ estimate.point.residuals**2 / estimate.point.df
        return replace(found, cov=jackknife(estimate.shifts) + scale * own.T @ own, single_cluster_terms=())

    @property
    def _weighting_variances(self) -> Floats | None:
        """The sampling variances, up to a factor, that are added to an estimated sigma2; if any are."""
        if self.method == "fgls2" and self.sizes is not None:
            return 1 / self.sizes
        return self.variances if self.method in ("fgls1", "reml") else None

    @cached_property
    def _sorted(self) -> tuple[Integers, Integers]:
        """The order that sorts the units by cluster, and each cluster's start in it."""
        codes = np.arange(len(self.y)) if self.clusters is None else self.clusters
        return np.argsort(codes, kind="stable"), np.append(0, np.bincount(codes).cumsum())

    def _loglik(self, found: WeightedFits, values: Floats) -> float:
        if self.method != "reml" or self.variances is None:
            return _normal(self.y - self.x @ values[:-1], self._errors(found, values[-1]))
        restricted = Restricted.of(self.y, self.variances, np.linalg.qr(self.x).Q)
        return float(restricted.evaluate(values[None, -1:]).llf[0])

    def _errors(self, found: WeightedFits, sigma2: float | np.ndarray) -> Floats:
        """Return each unit's error variance if the true coefficients have the variance `sigma2`."""
        if self.method == "ols":
            return np.full(len(self.y), found.residuals @ found.residuals / found.df)
        return 1 / found.weights - found.sigma2 + sigma2


def fit_edv(
    estimates: np.ndarray,
    design: np.ndarray,
    variances: np.ndarray | None = None,
    nobs: np.ndarray | None = None,
    method: str = "fgls1",
    cov_type: str = "model",
) -> WeightedFits:
    """Fit step two as Stata's ``regress`` does with analytic weights: the scale is estimated again.

    Parameters
    ----------
    estimates : array [..., J]
        The coefficient of step one in each unit.
    design : array [J, k] or [..., J, k]
        The macro variables and the constant, of full column rank, with J > k.
    variances : array [J] or [..., J]
        Squared standard errors of `estimates`, positive. For ``"fgls1"``, ``"wls"`` and ``"reml"``.
    nobs : array [J] or [..., J]
        Rows behind each estimate. For ``"fgls2"``.
    method : {"fgls1", "fgls2", "wls", "ols", "reml"}
    cov_type : {"model", "robust", "hc2", "hc3"}
        ``"robust"`` is HC1.
    """
    sigma2, sampling, constrained = _error_variances(estimates, design, variances, nobs, method)
    total = np.nan_to_num(sigma2)[..., None] + np.nan_to_num(sampling)
    weights = 1 / np.where(total > 0, total, 1.0)  # nothing to tell the units apart: equal weights
    with np.errstate(invalid="ignore"):
        proportion = sampling.mean(-1) / (sigma2 + sampling.mean(-1))

    root, (units, k) = np.sqrt(weights), design.shape[-2:]
    q, r = np.linalg.qr(design * root[..., None])
    back = np.linalg.inv(r)
    coef = np.einsum("...jk,...j->...k", q @ back.mT, root * estimates)
    residuals = estimates - np.einsum("...jk,...k->...j", design, coef)
    squares, leverage = weights * residuals**2, (q**2).sum(-1)
    if cov_type == "model":
        squares = squares.sum(-1, keepdims=True) / (units - k)
    elif cov_type == "robust":
        squares = squares * stata_factor(units, units, k)
    else:  # a unit with a leverage of 1 has no residual
        free = np.where(leverage < 1 - 1e-9, 1 - leverage, np.inf)
        squares = squares / free if cov_type == "hc2" else squares / free**2
    cov = sandwich(back, q.mT @ (q * squares[..., None]))
    return WeightedFits(
        coef, cov, units - k, weights, residuals, leverage, sigma2, proportion, constrained, back
    )


def _error_variances(
    estimates: np.ndarray,
    design: np.ndarray,
    variances: np.ndarray | None,
    nobs: np.ndarray | None,
    method: str,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return sigma2 [...], the sampling variances [..., J] and whether a constraint applied [...]."""
    batch = estimates.shape[:-1]
    if method == "ols":
        return np.full(batch, np.nan), np.full(estimates.shape, np.nan), np.zeros(batch, bool)
    given = np.broadcast_to(np.asarray(nobs if method == "fgls2" else variances, float), estimates.shape)
    if method == "wls":
        return np.zeros(batch), given, np.zeros(batch, bool)

    q = np.linalg.qr(design).Q
    if method == "reml":
        sigma2 = Restricted.of(estimates, given, q).maximum().reshape(batch)
        return sigma2, given, sigma2 == 0
    fitted = np.einsum("...jk,...k->...j", q, np.einsum("...jk,...j->...k", q, estimates))
    squares = (estimates - fitted) ** 2
    if method == "fgls2":
        return _lewis_linzer(squares, 1 / given)
    # Hanushek. The paper's trace is the sum of leverage times sampling variance.
    excess = (squares - given * (1 - (q**2).sum(-1))).sum(-1) / (design.shape[-2] - design.shape[-1])
    return np.maximum(excess, 0.0), given, excess < 0


def _lewis_linzer(squares: np.ndarray, inverse_n: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit squared residuals by a + b / n, with neither a nor b below zero."""
    equal = np.ptp(inverse_n, axis=-1) == 0  # then b cannot be told from a
    centred = inverse_n - inverse_n.mean(-1, keepdims=True)
    b = np.where(equal, np.nan, (centred * squares).sum(-1) / np.where(equal, 1.0, (centred**2).sum(-1)))
    constrained = b < 0
    b = np.maximum(b, 0.0)
    a = squares.mean(-1) - np.nan_to_num(b) * inverse_n.mean(-1)
    b = np.where(a < 0, (inverse_n * squares).sum(-1) / (inverse_n**2).sum(-1), b)
    return np.maximum(a, 0.0), b[..., None] * inverse_n, constrained | (a < 0)


def _weights_are_unsure(variances: Floats) -> bool:
    """Tell whether the error of estimating a sigma2 of zero exceeds the precise units' sampling `variances`.

    The imprecise units set that error, and the precise ones carry the fit.
    """
    error = np.sqrt(2 * np.mean(variances**2) / len(variances))
    precise = np.average(variances, weights=variances**-2)
    return bool(error > precise)


def _normal(residuals: Floats, variances: Floats) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(-0.5 * (np.log(2 * np.pi * variances) + residuals**2 / variances).sum())
