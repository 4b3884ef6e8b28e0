"""How far a group's predicted mean may be from its true one, on the scale of the linear predictor.

At its predicted effects any fit is nearly a linear mixed model, whose rows can be whitened. In that model the
target x'beta + c'u of a group has, at known variances, Henderson's error variance

    c' Cov(u | y, beta) c + a' Cov(beta) a,    a = x - (how c'u follows beta).                     (1)

With few groups that is too small, and at a variance of zero it has nothing for the group's own effect. So
(1), plus the squared change of the prediction, is averaged over the level's variance, with the
restricted likelihood as its weight. That is the posterior mean squared error under a flat prior (Morris
1983).
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from nestwise.analysis.protocol import Fitted
from nestwise.estimators.crossed.cholesky import Precision
from nestwise.estimators.crossed.layout import Layout, sum_by
from nestwise.estimators.parameters import Variable, covariance_places, positions
from nestwise.numerics.arrays import Floats
from nestwise.numerics.symmetric import covariance_root

_CELLS = 12  # of the grid over the variance
_BELOW, _ABOVE = 4.0, 5.0  # its reach, in standard errors of the logarithm of a group's total variance
_STEP = 0.01


class _AtVariance(NamedTuple):
    """The whitened model at one variance: its likelihoods, each group's prediction, and the parts of (1)."""

    full: float
    restricted: float
    prediction: Floats
    of_effects: Floats
    of_coefficients: Floats
    levers: Floats  # (r, groups): a


def prediction_variances(
    fit: Fitted, depth: int, columns: list[Floats], linear: Floats, shares: Floats
) -> Floats:
    """Return the mean squared error (groups,) of the predictions for the groups of ``fit.strata[depth]``.

    `columns` are each stratum's, `linear` (rows,) has all predicted effects, and `shares` (rows,) say how a
    group's target averages its rows.
    """
    model = _WhitenedModel(fit, depth, columns, linear, shares)
    fitted, noise, groups = model.at(model.variance), model.noise, len(fit.strata[depth].labels)
    t = np.log(model.variance + noise)  # the logarithm of a typical group's total variance

    def maximised(own: _AtVariance) -> float:
        return own.restricted if fit.estimate.kind == "REML" else own.full

    # With a link or weights, or with other variances held still, this model's likelihood peaks elsewhere than
    # the fit's, and more sharply. Tilt and flatten it until the two agree at the estimate.
    near, far = (
        maximised(model.at(np.exp(t + step) - noise)) - maximised(fitted) for step in (_STEP, 2 * _STEP)
    )
    tilt, curvature = (2 * near - far / 2) / _STEP, (2 * near - far) / _STEP**2
    tilt = tilt if model.variance > 0 else max(tilt, 0.0)
    flattening = max(curvature * model.sampling_variance / np.exp(2 * t), 1.0)

    left = max(groups - model.between, 2)
    se = np.sqrt(2 * flattening / left)
    reach = max(t - _BELOW * se, np.log(noise)), t + np.log(groups / left) + _ABOVE * se
    nodes = np.linspace(*reach, 2 * _CELLS + 1)[1::2]
    grid = [model.at(np.exp(node) - noise) for node in nodes]
    heights = np.array([maximised(own) for own in grid])
    corrections = np.array([own.restricted for own in grid]) - heights
    weights = special.softmax(
        (heights - tilt * nodes) / flattening + corrections + nodes
    )  # d variance = exp(t) dt

    of_effects = weights @ [own.of_effects + (own.prediction - fitted.prediction) ** 2 for own in grid]
    by_model = weights @ [own.of_coefficients for own in grid]
    by_fit = fit.uncertainty.variances(
        fitted.levers.T @ model.terms
    )  # which may allow for more than the model
    return of_effects + np.fmax(by_model, by_fit)


class _WhitenedModel:
    """The linear mixed model that matches a fit, with one more row of no weight for each group's target.

    Attributes
    ----------
    variance, sampling_variance : float
        The level's variance at the means of its columns, and the model-based variance of that estimate.
    noise : float
        The sampling variance of a typical group's own estimate of its effect there.
    between : int
        The number of columns that are constant inside its groups.
    terms : (r, p)
        Turns a contrast of the model's columns into one of the fit's coefficients.
    """

    def __init__(
        self, fit: Fitted, depth: int, columns: list[Floats], linear: Floats, shares: Floats
    ) -> None:
        strata, target, self._depth = fit.strata, fit.strata[depth], depth
        groups, codes = len(target.labels), target.codes
        x, self.terms = _design(fit)
        member = np.empty(groups, np.int64)
        member[codes] = np.arange(len(codes))
        self.between = int((x[member[codes]] == x).all(axis=0).sum())
        self._covs = [stratum.cov(fit.estimate.values) for stratum in strata]
        self._latent = _latent_variances(fit)
        levels = np.repeat(np.arange(len(strata)), [len(cov) for cov in self._covs])
        self._layout = Layout([np.append(own.codes, own.codes[member]) for own in strata], levels)

        effects = linear - fit.fitted_columns() @ np.nan_to_num(fit.params.to_numpy()) - fit.offset()
        table = np.column_stack([x, effects + fit.working_residuals(linear), *columns])
        seen = np.isfinite(table).all(axis=1, keepdims=True)  # FIML keeps rows without an outcome
        white = fit.whitened(np.where(seen, table, 0.0), linear).T * np.sqrt(_relative_sizes(fit))
        r = x.shape[1]
        means = sum_by(codes, np.delete(table, r, axis=1).T * shares, groups)
        in_target = np.array([own.holds(target) for own in strata])[levels]
        self._fixed, self._x = np.pad(white[: r + 1], ((0, 0), (0, groups))), means[:r]
        self._z = np.hstack([white[r + 1 :], means[r:] * in_target[:, None]])
        self._weights = np.append(np.ones(len(codes)), np.zeros(groups))

        z, cov = columns[depth], self._covs[depth]
        centre, sizes = fit.row_shares @ z, np.sqrt(fit.row_shares @ z**2)
        centre = centre if (np.abs(centre) > 0.1 * sizes).any() else sizes  # slopes alone, of centred columns
        self.variance = max(float(centre @ cov @ centre), 0.0)
        free = target.places >= 0
        by_parameter = np.bincount(
            target.places[free], np.outer(centre, centre)[free], len(fit.estimate.values)
        )
        self.sampling_variance = float(by_parameter @ np.nan_to_num(fit.estimate.cov) @ by_parameter)
        first = np.eye(len(cov))[np.argmax(np.abs(centre) / sizes)]
        self._direction = cov @ centre / self.variance if self.variance > 0 else first / (first @ centre)
        information = np.bincount(codes, (self._direction @ white[r + 1 :][levels == depth]) ** 2)
        self.noise = float(1 / np.median(information[information > 0]))

    def at(self, variance: float) -> _AtVariance:
        """Solve Henderson's equations with this `variance` for the level."""
        covs, targets = list(self._covs), slice(-self._x.shape[1], None)
        covs[self._depth] = covs[self._depth] + (variance - self.variance) * np.outer(*2 * [self._direction])
        covs = [
            cov + np.diag(added * np.eye(len(cov))[0]) for cov, added in zip(covs, self._latent, strict=True)
        ]
        loadings = linalg.block_diag(*map(covariance_root, covs)).T @ self._z
        precision = Precision(self._layout, loadings, self._weights)
        residuals, modes = precision.absorb(self._fixed)
        products = residuals @ residuals.T + modes @ modes.T
        triangle = np.linalg.cholesky(products[:-1, :-1])
        explained = linalg.solve_triangular(triangle, products[:-1, -1], lower=True)
        full = -(precision.logdet + products[-1, -1] - explained @ explained) / 2

        predicted = self._layout.spread(loadings, modes)[:, targets]
        levers = self._x - predicted[:-1]
        standard = linalg.solve_triangular(triangle, levers, lower=True)
        return _AtVariance(
            full,
            full - np.log(triangle.diagonal()).sum(),
            predicted[-1] + explained @ standard,
            (precision.inverse_times_rows() * loadings)[:, targets].sum(axis=0),
            (standard**2).sum(axis=0),
            levers,
        )


def _design(fit: Fitted) -> tuple[Floats, Floats]:
    """Return the columns that have a coefficient, with a constant for any cut points, and their `terms`."""
    cuts, known = positions(fit.estimate.parameters, "cut point"), np.isfinite(fit.params.to_numpy())
    columns = fit.fitted_columns()
    known &= columns.any(axis=0)  # those of cut points, and of other equations, are zero
    x, terms = columns[:, known], np.eye(len(known))[known]
    if not cuts:
        return x, terms
    return np.column_stack([x, np.ones(len(x))]), np.vstack([terms, -np.eye(len(known))[cuts].mean(axis=0)])


def _latent_variances(fit: Fitted) -> list[float]:
    """Return what the error in its latent means adds to each stratum's intercepts, for groups of mean size.

    That error moves a group's part of a predictor one way and its members' parts the other, so it counts by
    the difference of their slopes.
    """
    parameters, values = fit.estimate.parameters, np.nan_to_num(fit.estimate.values)
    coefficients = positions(parameters, "coefficient")
    final = [j for j in coefficients if parameters[j].outcome == parameters[coefficients[-1]].outcome]
    slopes = {parameters[j].variables: values[j] for j in final}
    latent = [j for j in positions(parameters, "variance") if parameters[j].of_predictors]
    by_part: dict[int, dict[Variable, int]] = {}
    for j in latent:
        variable = parameters[j].variables[0][0]
        by_part.setdefault(variable.part, {})[variable._replace(part=0)] = j
    names = list(dict.fromkeys(name for own in by_part.values() for name in own))

    def of_part(part: int) -> tuple[Floats, Floats]:
        own, cov = by_part.get(part, {}), np.zeros((len(names), len(names)))
        places, chosen = (
            covariance_places(parameters, list(own.values())),
            [names.index(name) for name in own],
        )
        cov[np.ix_(chosen, chosen)] = np.where(places >= 0, values[places], 0.0)
        return np.array([slopes.get(((name._replace(part=part),),), 0.0) for name in names]), cov

    counts = [len(fit.design.rows), *(len(stratum.labels) for stratum in reversed(fit.strata))]
    added, (below, spread) = [], of_part(1)
    for part, (members, groups) in enumerate(pairwise(counts), 2):
        slope, cov = of_part(part)
        spread = cov + spread * groups / members  # that of the observed means
        unknown = cov - cov @ np.linalg.pinv(spread, hermitian=True) @ cov
        added.append(float((slope - below) @ unknown @ (slope - below)))
        below = slope
    return added[::-1]


def _relative_sizes(fit: Fitted) -> Floats | float:
    """Return the rows' sampling weights, scaled to the effective size of their innermost group."""
    if fit.design.level_weights is None:
        return 1.0
    weights, codes = fit.design.level_weights.rows, fit.design.levels[-1].codes
    return weights * (np.bincount(codes, weights) / np.bincount(codes, weights**2))[codes]
