"""Linear models with correlated or unequal residuals, and with nested random effects or none."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from nestwise.estimators.crossed.covariance import Roots
from nestwise.estimators.estimate import Estimate, Model, NoEstimate
from nestwise.estimators.linear.scales import Satterthwaite
from nestwise.estimators.residuals.autoregressive import plain_maximum
from nestwise.estimators.residuals.covariances import Independent
from nestwise.estimators.residuals.likelihood import WhitenedLikelihood, WhitenedPoint
from nestwise.estimators.residuals.search import WhitenedOptimum, climb, is_identified, maximise
from nestwise.inference.cov_types import offered_with
from nestwise.inference.jackknife import jackknife_progress
from nestwise.inference.linearised import Linearised, MixedLinearised
from nestwise.inference.survey import Weights
from nestwise.inference.whitening import Levels, whiten_nested
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_codes
from nestwise.numerics.symmetric import normal_effects, square_root

_SHARES = (0.2, 0.95, 0.5)  # of the variance that the residuals have at the first start, and at any others
_EM_STEPS = 3  # for each effect, that improve the first start
_FEW_CLUSTERS = 30
_REFIT_NEAR = 1e-6  # the squared distance in standard errors from which one more step ends a refit


@dataclass(frozen=True, eq=False)
class _Standard:
    """The likelihood of standardised columns, and the way back to the data's scale.

    Coefficients are ``least_squares + back_x @ beta``, effects are `back_z` times theirs, and the slopes of
    the log variance `back_w` times theirs. `centre` holds the means of that variance's predictors.
    """

    likelihood: WhitenedLikelihood
    least_squares: Floats
    back_x: Floats
    back_z: Floats
    back_w: Floats
    centre: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class ResidualModel(Model):
    """The model ``y = x @ beta + z @ u + e`` on rows that are sorted by group, with e as in `reference`.

    The parameters are the coefficients; the effects' covariance, as in a `NestedModel`; the values of the
    residuals' `covariance`, where the `predictors` are zero; and the slopes of their log variance.

    Attributes
    ----------
    x, z, predictors, y : (rows, p), (rows, q), (rows, w) and (rows,)
        Both q and w may be zero.
    starts : an array (groups + 1,) for each nested level, outermost first
        Each group's first row. Without effects there is one level, of the independent clusters.
    levels, blocks : (q,)
        Each effect's level, in ascending order, and a label that correlated effects share.
    covariance, times
        The kind of C, whose persons lie inside the innermost groups, and each row's time or visit.
    weights : an array for each level, and one for the rows
        The power of each unit's likelihood inside the unit above it. A person's rows share theirs.
    """

    x: Floats
    z: Floats
    predictors: Floats
    y: Floats
    starts: tuple[Integers, ...]
    levels: Integers
    blocks: Integers
    covariance: Independent
    times: np.ndarray
    reml: bool = False
    weights: tuple[Floats, ...] | None = None
    cov_types: ClassVar[tuple[str, ...]] = offered_with("scores", "refits", "linearised")
    concentrates: ClassVar[bool] = True

    @property
    def n_coef(self) -> int:
        return self.x.shape[1]

    @property
    def n_params(self) -> int:
        return self._own.stop + self.predictors.shape[1]

    @property
    def n_clusters(self) -> int:
        return len(self.starts[0]) - 1

    @property
    def kind(self) -> str:
        if self.weights is not None:
            return "pseudo"
        return "REML" if self.reml else "ML"

    def effects_cov(self, values: Floats) -> Floats:
        """Return the covariance (q, q) of the random effects, from all parameters."""
        if self._roots is None:
            return np.zeros((0, 0))
        return self._roots.matrix(values[self.n_coef : self._own.start])

    def residual_variances(self, values: Floats, times: np.ndarray, predictors: Floats) -> Floats:
        """Return the variance of residuals at these `times` (rows,) and `predictors` (rows, w)."""
        factors = np.exp(predictors @ values[self._own.stop :])
        return self.covariance.variances(values[self._own], times) * factors

    def residual_cov(self, values: Floats, rows: Integers) -> Floats:
        """Return the covariance (..., t, t) of the residuals of one person's `rows` (..., t)."""
        sd = np.exp(self.predictors[rows] @ values[self._own.stop :] / 2)
        cov = self.covariance.between(values[self._own], self.times[rows])
        return cov * sd[..., :, None] * sd[..., None, :]

    def whiten(self, estimate: Estimate, columns: Floats) -> Floats:
        """Return `columns` (rows, c) in the form in which the residuals are independent, with variance 1."""
        at = self._at(estimate)
        log_variance = at.likelihood.split(at.point)[2] @ at.likelihood.predictors
        return at.factor.whiten(columns.T * np.exp(-log_variance / 2)).T

    def fit(self) -> Estimate:
        optimum = self._maximum()
        at, curvature, p, back = optimum.at, optimum.curvature, self.n_coef, self._standard.back_x
        values = self._values(at.beta, at.point)
        if not np.isfinite(values).all():
            raise NoEstimate(status.FAILED)
        # The inverse information: all parameters follow the axes, and beta has its own noise besides.
        slopes = np.vstack([curvature.beta_slopes.T, curvature.axes])
        bread = slopes @ slopes.T
        bread[:p, :p] += at.cov
        steps = 1e-6 * np.eye(len(at.point))
        by_point = [self._others(at.point + step) - self._others(at.point - step) for step in steps]
        jacobian = np.zeros((len(values), len(slopes)))
        jacobian[:p, :p], jacobian[p:, p:] = back, np.transpose(by_point) / 2e-6
        cov = jacobian @ bread @ jacobian.T
        cov[:p, p:] = cov[p:, :p] = 0.0  # as in the expected information, and in nlme
        cov[:p, :p] = back @ at.cov @ back.T
        df = Satterthwaite(cov[:p, :p], back @ curvature.cov_slopes @ back.T, np.eye(slopes.shape[1]))
        point = at.point, curvature.information
        self._kept[at.point.tobytes()] = at
        return Estimate(
            self, optimum.status, at.llf + self._log_volume, values, cov, bread, jacobian, df, point
        )

    def concentrated(self, values: Floats) -> float:
        return self.loglik(values, best=True)

    def loglik(self, values: Floats, best: bool = False) -> float:
        standard = self._standard
        try:
            with np.errstate(all="ignore"):
                at = standard.likelihood.at(self._point(values))
        except np.linalg.LinAlgError:
            return -np.inf
        llf = at.llf + self._log_volume
        if not (self.reml or best):  # the restricted likelihood has no coefficients
            shift = np.linalg.solve(standard.back_x, values[: self.n_coef] - standard.least_squares) - at.beta
            llf -= shift @ np.linalg.solve(at.cov, shift) / 2
        return float(llf) if np.isfinite(llf) else -np.inf

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        own, cov = values[self._own], self.effects_cov(values)
        factor = self.covariance.factor(np.ones(len(own)), own)
        drawn = factor.colour(rng.standard_normal((size, len(self.y))))
        drawn = (
            drawn * np.exp(self.predictors @ values[self._own.stop :] / 2) + self.x @ values[: self.n_coef]
        )
        for chosen, starts in self._effects_by_level():
            effects = normal_effects(rng, cov[np.ix_(chosen, chosen)], size, len(starts) - 1)
            drawn += np.einsum("rnq,nq->rn", effects[:, run_codes(starts)], self.z[:, chosen])
        return drawn

    def effects(self, estimate: Estimate) -> tuple[Floats, ...]:
        return self._by_level(self._standard.back_z @ self._at(estimate).effects()[0])

    def effect_errors(self, estimate: Estimate) -> tuple[Floats, ...]:
        roots = np.tensordot(self._standard.back_z, self._at(estimate).effects()[1], 1)
        return self._by_level(np.sqrt((roots**2).sum(axis=1)))

    def scores(self, estimate: Estimate) -> Floats:
        return self._at(estimate).cluster_scores()

    def working(self, estimate: Estimate) -> Working:
        """The weights inside a cluster count as precisions, as they would for copies."""
        at, back = self._at(estimate), self._standard.back_x
        design, levels = at.white[: self.n_coef].T, self._loadings(at)
        if self.weights is None:
            return Working.of(whiten_nested(design, levels), self.starts[0], terms=back)
        overall = at.likelihood.overall
        by_row = [own[run_codes(starts)] for own, starts in zip(overall, self.starts, strict=False)]
        levels = [
            (loadings * np.sqrt(overall[-1] / group)[:, None], starts)
            for (loadings, starts), group in zip(levels, by_row, strict=False)
        ]
        design = whiten_nested(design * np.sqrt(overall[-1] / by_row[0])[:, None], levels)
        return Working.of(design, self.starts[0], by_row[0], back)

    def linearised(self, estimate: Estimate) -> Linearised:
        """Without weights the adjustment is symmetric once the rows are fully whitened."""
        at, p = self._at(estimate), self.n_coef
        residuals, levels = at.white[p] - at.beta @ at.white[:p], self._loadings(at)
        if self.weights is None:
            whitened = whiten_nested(residuals[:, None], levels)[:, 0]
            return Linearised(estimate.working, whitened, others_by_sandwich=True)
        x = self.whiten(estimate, self.x)
        if levels:
            return MixedLinearised.of(x, residuals, levels, self.weights)
        return Linearised(Working.of(x, self.starts[0], at.likelihood.overall[-1]), residuals, True)

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        top, *others = self._standard.likelihood.inside
        with jackknife_progress(clusters) as bar:
            weights = ((top * (np.arange(len(top)) != j), *others) for j in bar.over(clusters))
            return self.reweighted(estimate, weights)

    def reweighted(self, estimate: Estimate, weights: Iterable[Weights]) -> Floats:
        (start, information), found = estimate.point, []
        if estimate.status == status.BOUNDARY:  # which no gradient would leave
            start, information = start + 0.02, None
        for inside in weights:
            if len(inside) == 1:  # of rows that are their own clusters
                inside = (*inside, np.ones(len(self.y)))
            likelihood = replace(self._standard.likelihood, inside=inside)
            with np.errstate(all="ignore"):
                if plain := plain_maximum(likelihood, start):
                    found.append(self._values(plain.at.beta, plain.at.point))
                    continue
                (point,), (reached,) = climb([likelihood], start, information, _REFIT_NEAR)
            found.append(
                self._values(likelihood.at(point).beta, point) if reached else np.nan * estimate.values
            )
        return np.array(found)

    def _maximum(self) -> WhitenedOptimum:
        """Search from one start, and from more where few clusters or a boundary may hide another maximum."""
        likelihood, found = self._standard.likelihood, []
        for share in _SHARES if self._roots is not None else (1.0,):
            with suppress(NoEstimate, np.linalg.LinAlgError):
                start = self._start(share)
                for _ in range(_EM_STEPS * len(self.levels) if share == _SHARES[0] else 0):
                    start = likelihood.at(start).by_expected_moments()
                found.append(plain_maximum(likelihood, start) or maximise(likelihood, start))
            if found and found[0].status == status.CONVERGED and self.n_clusters >= _FEW_CLUSTERS:
                break
        best = max(found, key=lambda optimum: round(optimum.at.llf, 4), default=None)
        is_steep = best is not None and best.curvature.axes.shape[1] == len(best.at.point)
        if (not is_steep or self.weights is not None) and not self._is_identified():
            raise NoEstimate(status.NOT_IDENTIFIED)
        if best is None:
            raise NoEstimate(status.NOT_CONVERGED)
        return best

    def _is_identified(self) -> bool:
        return is_identified(self._standard.likelihood, self._start(0.5))

    def _start(self, share: float) -> Floats:
        """Return a point at which the residuals have this `share` of the variance, and effects the rest."""
        likelihood, q = self._standard.likelihood, len(self.levels)
        entries: Floats = np.empty(0)
        if share == 1:  # the free form is measured from there
            return np.ones(self.n_params - self.n_coef)
        if self._roots is not None:
            entries = self._roots.entries(np.sqrt((1 - share) / q) * np.eye(q))
        own = self.covariance.start(likelihood.table[None, self.n_coef], share)
        free = self.covariance.free(own, likelihood.origin)
        return np.concatenate([entries, free, np.ones(len(likelihood.predictors))])

    @cached_property
    def _roots(self) -> Roots | None:
        if not len(self.levels):
            return None
        groups = np.array([len(starts) - 1 for starts in self.starts])
        return Roots(self.blocks, len(self.y) / groups[self.levels])

    @cached_property
    def _own(self) -> slice:
        """Where the values of the residuals' covariance stand among the parameters."""
        first = self.n_coef + len(self._roots or ())
        return slice(first, first + self.covariance.size)

    @cached_property
    def _standard(self) -> _Standard:
        """Make the columns orthonormal for rows of about the right variance, and y a residual."""
        back_x = _standardising(self.x)
        x = back_x.T @ self.x.T
        beta = x @ self.y / len(self.y)
        residuals = self.y - beta @ x
        if not residuals @ residuals > 1e-26 * (self.y @ self.y):
            raise NoEstimate(status.NOT_IDENTIFIED)
        origin, least_squares = self.covariance.start(residuals[None]), back_x @ beta
        sd = np.sqrt(self.covariance.variances(origin, self.times))[:, None]
        back_z = np.zeros((0, 0)) if self._roots is None else self._roots.whiten(self.z / sd)[1]
        centre = self.predictors.mean(axis=0)
        back_w = _standardising(self.predictors - centre)
        counts = [*(len(starts) - 1 for starts in self.starts), len(self.y)]
        likelihood = WhitenedLikelihood(
            table=np.vstack([x, residuals, back_z.T @ self.z.T]),
            predictors=back_w.T @ (self.predictors - centre).T,
            starts=self.starts,
            widths=tuple(np.bincount(self.levels, minlength=1).tolist()),
            roots=self._roots,
            covariance=self.covariance,
            origin=origin,
            inside=self.weights or tuple(map(np.ones, counts)),
            reml=self.reml,
        )
        return _Standard(likelihood, least_squares, back_x, back_z, back_w, centre)

    @cached_property
    def _log_volume(self) -> float:
        """What standardising x took from the restricted log-likelihood."""
        return float(np.log(np.abs(self._standard.back_x.diagonal())).sum()) if self.reml else 0.0

    def _values(self, beta: Floats, point: Floats) -> Floats:
        return np.append(self._standard.least_squares + self._standard.back_x @ beta, self._others(point))

    def _others(self, point: Floats) -> Floats:
        """Return the parameters but the coefficients, on the data's scale."""
        standard = self._standard
        entries, free, slopes = standard.likelihood.split(point)
        if self._roots is not None:
            loadings = standard.back_z @ self._roots.matrix(entries)
            entries = self._roots.entries(loadings @ loadings.T)
        slopes, own = standard.back_w @ slopes, self.covariance.values(free, standard.likelihood.origin)
        with np.errstate(over="ignore"):
            own[self.covariance.is_variance] *= np.exp(-standard.centre @ slopes)
        return np.concatenate([entries, own, slopes])

    def _point(self, values: Floats) -> Floats:
        """Undo `_others`."""
        standard, own, slopes = self._standard, values[self._own].copy(), values[self._own.stop :]
        entries: Floats = np.empty(0)
        if self._roots is not None:
            unmix = np.linalg.inv(standard.back_z)
            entries = self._roots.entries(square_root(unmix @ self.effects_cov(values) @ unmix.T))
        own[self.covariance.is_variance] *= np.exp(standard.centre @ slopes)
        free = self.covariance.free(own, standard.likelihood.origin)
        return np.concatenate([entries, free, 1 + np.linalg.solve(standard.back_w, slopes)])

    @cached_property
    def _kept(self) -> dict[bytes, WhitenedPoint]:
        """The likelihood at each maximum, by its point, so that it is evaluated once."""
        return {}

    def _at(self, estimate: Estimate) -> WhitenedPoint:
        point = estimate.point[0]
        if (key := point.tobytes()) not in self._kept:
            self._kept[key] = self._standard.likelihood.at(point)
        return self._kept[key]

    def _effects_by_level(self) -> list[tuple[np.ndarray, Integers]]:
        """Mark each level's effects, and give its groups' first rows."""
        return [(self.levels == level, self.starts[level]) for level in np.unique(self.levels)]

    def _loadings(self, at: WhitenedPoint) -> Levels:
        """Return each level's loadings on standard normal effects, for the whitened rows."""
        loadings = (at.root @ at.white[self.n_coef + 1 :]).T
        return [(loadings[:, chosen], starts) for chosen, starts in self._effects_by_level()]

    def _by_level(self, values: Floats) -> tuple[Floats, ...]:
        """Turn `values` (q, innermost groups) into an array (groups, effects) for each level."""
        return tuple(
            values[chosen][:, np.searchsorted(self.starts[-1], starts[:-1])].T
            for chosen, starts in self._effects_by_level()
        )


def _standardising(columns: Floats) -> Floats:
    """Return the triangle (c, c) that makes `columns` (rows, c) orthogonal, with mean squares of 1."""
    if not columns.shape[1]:
        return np.zeros((0, 0))
    triangle = np.asarray(np.linalg.qr(columns, mode="r"))
    return np.linalg.inv(triangle) * np.sign(triangle.diagonal()) * np.sqrt(len(columns))
