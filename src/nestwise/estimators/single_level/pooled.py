"""Single-level regression on arrays: one sample, or a block of simulated ones."""

from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import linalg

from nestwise.errors import choose
from nestwise.estimators.estimate import Estimate, Model, NoEstimate, Refits
from nestwise.estimators.single_level import absorbed
from nestwise.estimators.single_level.least_squares import least_squares_shifts, project, row_space
from nestwise.estimators.single_level.regression import regress_many
from nestwise.inference.cov_types import COV_TYPES, offered_with
from nestwise.inference.cr2 import BiasReduced
from nestwise.inference.linearised import Linearised
from nestwise.inference.sandwich import FixedDf, Uncertainty, sandwich, stata_factor
from nestwise.inference.survey import Weights
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.runs import run_codes, run_sums

FAMILIES = ("gaussian", "binomial")
_OFFERED = offered_with("scores", "refits", "linearised", "correction")
# In a single-level model "robust" takes each row as a cluster.
CLUSTERED = tuple(name for name in _OFFERED if COV_TYPES[name].cluster_robust and name != "robust")
UNCLUSTERED = tuple(name for name in _OFFERED if name not in CLUSTERED)
IN_KERNEL = ("model", "robust", "stata")  # the errors that `fit_many` has


class _Fitted(NamedTuple):
    """The design less what is absorbed, and the fitted values with the absorbed constants."""

    x: Floats
    linear: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class SingleLevelModel(Model):
    """What regressions without random effects share: their arrays, their clusters and their errors.

    Attributes
    ----------
    x, y, weights : (rows, p), (rows,) and (rows,)
        Sampling weights have a mean of 1.
    starts : (clusters + 1,)
        Each cluster's first row. Without clusters, each row is one.
    units : (rows,)
        Codes from 0 of groups that each have a constant of their own. The column `constant` of `x`, if there
        is one, is then their average, as in Stata's ``areg``.
    """

    x: Floats
    y: Floats
    weights: Floats | None = None
    starts: Integers | None = None
    units: Integers | None = None
    constant: int | None = None
    cov_types: ClassVar[tuple[str, ...]] = _OFFERED
    refits_sole_clusters: ClassVar[bool] = True

    @property
    def n_coef(self) -> int:
        return self.x.shape[1]

    @property
    def n_clusters(self) -> int:
        return len(self._starts) - 1

    @property
    def kind(self) -> str:
        return "ML" if self.weights is None else "pseudo"

    @property
    def spent(self) -> int:
        """The number of coefficients, absorbed ones included."""
        if self.units is None:
            return self.n_coef
        groups = int(self.units.max()) + 1
        return len(self._slopes) + groups

    def single_cluster_terms(self, estimate: Estimate) -> tuple[int, ...]:
        terms = set(estimate.working.single_cluster_terms)
        if self.constant is not None and self.units is not None and not self.spanning.all():
            terms.add(self.constant)  # it averages constants that each rest on one cluster
        return tuple(sorted(terms))

    def linearised(self, estimate: Estimate) -> Linearised:
        working, residuals = estimate.working, self._residuals(estimate)
        if self.units is None or self.weights is None or self.spanning.all():
            return Linearised(working, residuals)
        dummy = np.where(self.spanning[self.units], 0.0, np.sqrt(self._precision(estimate)))
        return absorbed.WeightedAbsorbed(
            working, residuals, groups=self.units, dummy=dummy, weighted_dummy=self.weights * dummy
        )

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        found, codes = np.full((len(clusters), self.n_params), np.nan), run_codes(self._starts)
        working = estimate.working
        for position, cluster in enumerate(clusters):
            rest = self._only(codes != cluster)
            with suppress(NoEstimate):
                if cluster in working.sole_clusters:
                    unknown = working.back @ working.sole_clusters[cluster]
                    found[position] = self._fit_holding(rest, unknown, estimate.coef)
                else:
                    found[position] = rest.fit().values
        return found

    def with_weights(self, weights: Weights) -> Self:
        return replace(self, weights=weights[0])

    def _fit_holding(self, rest: Self, unknown: Floats, coef: Floats) -> Floats:
        """Fit the `rest` of the rows, which say nothing of the directions `unknown` (p, count).

        One coefficient for each direction is held at its value in `coef`. The model is fitted without those,
        and then moved along the directions, which changes no fitted value, until they have that value.
        """
        sizes = np.linalg.norm(self.x, axis=0)
        if self.units is not None and self.constant is not None:
            sizes[self.constant] = 0.0  # like a cut point, the absorbed constant must stay in the model
        _, by_importance = linalg.qr((unknown * sizes[:, None]).T, mode="r", pivoting=True)
        held = by_importance[: unknown.shape[1]]
        kept = np.setdiff1d(np.arange(self.n_coef), held)
        constant = kept.tolist().index(self.constant) if self.constant in kept else None
        smaller = replace(rest, x=rest.x[:, kept], constant=constant).fit()
        values = np.zeros(self.n_params)
        values[np.setdiff1d(np.arange(self.n_params), held)] = smaller.values
        values[: self.n_coef] += unknown @ np.linalg.solve(unknown[held], coef[held])
        return values

    def default_uncertainty(self, estimate: Estimate) -> Uncertainty:
        """Take CR2 where it is possible."""
        return self.uncertainty(estimate, "cr2" if self.has_cr2 else "stata")

    @property
    def has_cr2(self) -> bool:
        """Whether the working model can hold each absorbed group that spans several clusters."""
        return bool(self._dummies.sum() == self.spanning.sum())

    @cached_property
    def spanning(self) -> np.ndarray:
        """Mark the absorbed groups that have rows in several clusters."""
        return absorbed.spanning(np.zeros(0, np.int64) if self.units is None else self.units, self._starts)

    @property
    def _dummies(self) -> np.ndarray:
        """Mark the absorbed groups that get a column in the working model."""
        if self.starts is not None and absorbed.affordable(self.spanning.sum(), len(self.y)):
            return self.spanning
        return np.zeros_like(self.spanning)

    @property
    def _slopes(self) -> list[int]:
        return [j for j in range(self.n_coef) if j != self.constant]

    @cached_property
    def _starts(self) -> Integers:
        return np.arange(len(self.y) + 1) if self.starts is None else self.starts

    @cached_property
    def _weights(self) -> Floats:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @cached_property
    def constants(self) -> Floats | float:
        """Each row's absorbed constant at the maximum, less their average if that is a coefficient."""
        if self.units is None:
            return 0.0
        estimate = self.fit()
        return estimate.point.linear - self.x @ estimate.coef

    def _linear(self, values: Floats) -> Floats:
        return self.x @ values[: self.n_coef] + self.constants

    def working(self, estimate: Estimate) -> Working:
        x, terms, precision = self.x, None, self._precision(estimate)
        if self.units is not None:
            x, terms = absorbed.explicit(
                x, self.constant, self.units, self._weights * precision, self._dummies
            )
        return Working.of(x * np.sqrt(precision)[:, None], self._starts, self.weights, terms)

    def _only(self, kept: np.ndarray) -> Self:
        """Return the model of the rows that are marked, for a fit without errors."""
        units = None if self.units is None else np.unique(self.units[kept], return_inverse=True)[1]
        return replace(self, x=self.x[kept], y=self.y[kept], weights=self._weights[kept], units=units)

    @abstractmethod
    def _precision(self, estimate: Estimate) -> Floats:
        """Return each row's precision in the working model, sampling weights aside."""

    @abstractmethod
    def _residuals(self, estimate: Estimate) -> Floats:
        """Return the residuals of the working model."""


@dataclass(frozen=True, kw_only=True, eq=False)
class PooledModel(SingleLevelModel):
    """Least squares. The parameters are the coefficients, then the residual variance."""

    @property
    def n_params(self) -> int:
        return self.n_coef + 1

    def fit(self) -> Estimate:
        x, y, n = self.x, self.y, len(self.y)
        if n <= self.spent:
            raise NoEstimate(status.NOT_IDENTIFIED)
        if self.units is not None:
            remove = absorbed.deviations if self.constant is None else absorbed.absorb
            within = remove(np.column_stack([x, y]), self.units, self._weights)
            x, y = within[:, :-1], within[:, -1]
        root = np.sqrt(self._weights)
        weighted = x if self.weights is None else x * root[:, None]
        back, identified = row_space(weighted)
        if not identified.all():
            raise NoEstimate(status.NOT_IDENTIFIED)
        theta, residuals = project(y * root, weighted @ back)
        coef, bread, squares = back @ theta, np.eye(len(back)), float(residuals @ residuals)
        left, point = n - self.spent, _Fitted(x, self.y - y + x @ coef)
        llf = -n / 2 * (np.log(2 * np.pi * squares / n) + 1) if squares else np.inf
        variance, jacobian = squares / left, np.vstack([back, np.zeros(len(back))])
        cov = variance * jacobian @ bread @ jacobian.T
        cov[-1, -1] = 2 * variance**2 / left
        values = np.append(coef, variance)
        return Estimate(self, status.CONVERGED, llf, values, cov, bread, jacobian, FixedDf(left), point)

    def loglik(self, values: Floats) -> float:
        """Absorbed constants stay at their estimates."""
        squares = (self.y - self._linear(values)) ** 2
        return float(-0.5 * self._weights @ (np.log(2 * np.pi * values[-1]) + squares / values[-1]))

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        """Draw independent rows: this model knows of no effect of its clusters."""
        return rng.normal(self._linear(values), np.sqrt(values[-1]), (size, len(self.y)))

    def refit(self, outcomes: Floats, cov_type: str) -> Refits:
        if self.units is not None or cov_type not in (*IN_KERNEL, "cr2", "auto"):
            return super().refit(outcomes, cov_type)
        if cov_type in IN_KERNEL:
            return fit_many(
                self.x[None], outcomes, self._starts[None], cov_type=cov_type, weights=self.weights
            )
        out = self.refit(outcomes, "model")  # CR2's levers and degrees of freedom are the design's
        adjusted = BiasReduced.of(Working.of(self.x, self._starts, self.weights))
        out.df[:] = adjusted(np.eye(self.n_coef))
        for at, outcome in enumerate(outcomes):
            out.se[at] = np.sqrt(adjusted.cov(outcome - self.x @ out.coef[at]).diagonal())
        return out

    def scores(self, estimate: Estimate) -> Floats:
        """These and the information lack the factor 1 / variance, which cancels."""
        by_row = estimate.point.x * (self._weights * self._residuals(estimate))[:, None]
        return run_sums(by_row, self._starts) @ estimate.jacobian[: self.n_coef]

    def reweighted(self, estimate: Estimate, weights: Iterable[Weights]) -> Floats:
        if self.units is not None:
            return super().reweighted(estimate, weights)
        back = estimate.jacobian[: self.n_coef]
        shifts, squares = least_squares_shifts(self.x @ back, self._residuals(estimate), weights)
        return np.column_stack([estimate.coef + shifts @ back.T, squares / (len(self.y) - self.spent)])

    def _precision(self, estimate: Estimate) -> Floats:
        return np.ones(len(self.y))

    def _residuals(self, estimate: Estimate) -> Floats:
        return self.y - estimate.point.linear

    def stata_correction(self, clustered: bool) -> tuple[float, float]:
        return _as_stata(len(self.y), self.n_clusters, self.spent, "gaussian", clustered)


def fit_many(
    x: Floats,
    y: Floats,
    starts: Integers,
    family: str = "gaussian",
    *,
    cov_type: str = "model",
    weights: Floats | None = None,
) -> Refits:
    """Fit least squares or a logistic regression to each replication in one kernel, with Stata's errors.

    Parameters
    ----------
    x : (reps or 1, rows, p)
    y : (reps, rows)
    starts : (reps or 1, clusters + 1)
        Each cluster's first row. Clusters may be empty, and rows from ``starts[r, -1]`` on are ignored.
    cov_type : {"model", "robust", "stata"}
        ``"robust"`` takes each row as a cluster.
    weights : (rows,), optional
    """
    choose("family", family, FAMILIES)
    choose("cov_type", cov_type, IN_KERNEL)
    rows, p = x.shape[1:]
    if y.shape[1:] != (rows,) or starts.max() > rows:
        raise ValueError("x and starts need the rows of y.")
    if cov_type == "robust":
        starts = np.minimum(np.arange(rows + 1), starts[:, -1:])
    arrays = plain(x), plain(y), plain(np.ones(rows) if weights is None else weights), plain(starts, np.int64)
    coef, back, bread, meat, deviance, codes = regress_many(*arrays, family == "binomial")

    n = np.broadcast_to(starts[:, -1], len(y))
    clusters = np.broadcast_to(np.count_nonzero(np.diff(starts), axis=1), len(y))
    out = Refits.empty(len(y), p, p + 1 if family == "gaussian" else p)
    with np.errstate(divide="ignore", invalid="ignore"):
        factor, df = _as_stata(n, clusters, p, family, cov_type == "stata")
        variance = deviance / (n - p) if family == "gaussian" else np.ones(len(y))
        llf = -n / 2 * (np.log(2 * np.pi * deviance / n) + 1) if family == "gaussian" else -deviance / 2
        if cov_type == "model":
            cov = variance[:, None, None] * back @ bread @ back.mT
        else:
            cov = factor[:, None, None] * sandwich(back @ bread, meat)
    too_few = (n <= p) | ((clusters < 2) & (cov_type == "stata"))
    out.status[:] = np.where(too_few, status.NOT_IDENTIFIED, codes)
    good = out.status == status.CONVERGED
    out.llf[good], out.coef[good], out.varcomp[good] = llf[good], coef[good], variance[good, None]
    out.se[good], out.df[good] = np.sqrt(np.einsum("rii->ri", cov[good])), (df * np.ones(len(y)))[good, None]
    return out


def _as_stata(rows: Any, clusters: Any, spent: int, family: str, clustered: bool) -> tuple[Any, Any]:
    """Return the factor of Stata's sandwich, and its degrees of freedom. Logistic fits have z tests."""
    if family == "binomial":
        return stata_factor(rows, clusters, 1), np.inf
    return stata_factor(rows, clusters, spent), clusters - 1 if clustered else rows - spent
