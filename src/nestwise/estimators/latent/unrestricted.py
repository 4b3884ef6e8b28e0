"""Maximum likelihood for complete responses with any covariance at each level, from several starts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nestwise.estimators.latent.complete import evaluate
from nestwise.estimators.latent.search import maximise
from nestwise.estimators.latent.statistics import Statistics
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers


@dataclass(frozen=True)
class JointMaximum:
    """The maximum for p regressors and d responses. Levels count from the rows (0) up to the clusters (2).

    Attributes
    ----------
    coef, sigma : (p, d), (3, d, d)
    live : (3, d)
        Whether a response has variance at a level; if not, it is held at zero.
    lost : (3,)
        How far the covariance of a level's live responses falls short of full rank.
    free, evaluated, bread
        As in `maximise`. `evaluated` holds the scores and the information.
    """

    status: int
    llf: float
    coef: Floats
    sigma: Floats
    live: np.ndarray
    lost: Integers
    free: np.ndarray
    evaluated: tuple[float, Floats, Floats]
    bread: Floats


def optimise(data: Statistics, p: int, live: np.ndarray) -> JointMaximum:
    """Fit the d responses that follow the first `p` columns, where `live` is (3, d)."""
    found = maxima(data, p, live)
    return max(found, key=lambda one: one.llf if one.status <= status.BOUNDARY else -np.inf)


def maxima(data: Statistics, p: int, live: np.ndarray) -> list[JointMaximum]:
    """Return where the search ends from each of the `starting_points`."""
    return [climb(data, live, coef, sigma) for coef, sigma in starting_points(data, p, live)]


def climb(data: Statistics, live: np.ndarray, coef: Floats, sigma: Floats) -> JointMaximum:
    """Return the maximum next to `coef` and `sigma`, which move there."""
    free_sigma = (live[:, :, None] & live[:, None, :])[:, np.tri(live.shape[1], dtype=bool)]
    free = np.concatenate((_free_coef(data, len(coef), live).ravel(), free_sigma.ravel()))
    start = evaluate(data, coef, sigma, -1, True)
    code, evaluated, bread, reliabilities = maximise(data, coef, sigma, free, -1, start)
    lost, llf = ((reliabilities == 0) & live).sum(axis=1), evaluated[0] + constant(data, live)
    return JointMaximum(code, llf, coef, sigma, live, lost, free, evaluated, bread)


def constant(data: Statistics, live: np.ndarray) -> float:
    """Return what `evaluate` leaves out of the log-likelihood."""
    weights, inside = overall_weights(data), live[0].sum()
    rows, groups = weights @ data.sizes, weights.sum()
    normal = np.log(2 * np.pi) * (inside * (rows - groups) + live.shape[1] * groups)
    return -0.5 * (normal + inside * (weights @ np.log(data.sizes)))


def overall_weights(data: Statistics) -> Floats:
    """Return each group's weight (groups,) times its cluster's."""
    return data.group_weights * data.cluster_weights.repeat(data.first[1:] - data.first[:-1])


def cross_products(data: Statistics) -> tuple[Floats, Floats]:
    """Return the columns' cross-products inside groups, and those of the group means."""
    within = np.zeros((data.means.shape[1],) * 2)
    within[data.varying[:, None], data.varying] = data.within.sum(axis=0)
    return within, (data.means.T * (data.sizes * overall_weights(data))) @ data.means


def cluster_means(data: Statistics, values: Floats) -> Floats:
    """Average the groups' `values` (groups, k) over the rows of each group's cluster, as (groups, k)."""
    rows = (data.sizes * data.group_weights)[:, None]
    means = np.add.reduceat(values * rows, data.first[:-1]) / np.add.reduceat(rows, data.first[:-1])
    return np.repeat(means, np.diff(data.first), axis=0)


def starting_points(data: Statistics, p: int, live: np.ndarray) -> Iterator[tuple[Floats, Floats]]:
    """Yield `coef` and `sigma` from least squares, and from each other place near which a maximum can lie.

    A regressor whose slopes at two levels differ, but which has one coefficient, can give two maxima:
    one near the lower level's slope, with a large variance above, and one near least squares, with little.
    """
    d, three_levels = live.shape[1], len(data.sizes) >= len(data.first)
    within, between = (part[: p + d, : p + d] for part in cross_products(data))
    strata = np.array([within, np.zeros_like(between), between])  # the cross-products of each level
    weightings = [(1.0, 1.0, 1.0)]
    if p > 1:
        if three_levels:
            means = data.means[:, : p + d]
            strata[2] = (means.T * (data.sizes * overall_weights(data))) @ cluster_means(data, means)
            strata[1] = between - strata[2]
        varies = strata.diagonal(axis1=1, axis2=2)[:, :p] > 1e-10 * data.sizes.sum()
        if (varies.sum(axis=0) > 1).any():
            weightings += [(1, 1e-3, 1e-6), (1, 1, 1e-3)] if three_levels else [(1, 1, 1e-3)]

    free_coef = _free_coef(data, p, live)
    for weights in weightings:
        total, coef = strata.T @ weights, np.zeros((p, d))
        for response in range(d):
            used = np.flatnonzero(free_coef[:, response])
            coef[used, response] = np.linalg.solve(total[used[:, None], used], total[used, p + response])
        sigma = _spread(data, coef, within) * (live[:, :, None] & live[:, None, :])
        if len(weightings) > 1 and weights[1] == 1:  # also with little variance at the levels that count
            yield coef.copy(), sigma * np.reshape([1, 1e-3, 1e-3 / weights[2]], (3, 1, 1))
        yield coef, sigma


def _free_coef(data: Statistics, p: int, live: np.ndarray) -> np.ndarray:
    """A regressor that varies inside groups cannot predict a response that does not."""
    free = np.ones((p, live.shape[1]), dtype=bool)
    free[data.varying[data.varying < p]] = live[0]
    return free


def _spread(data: Statistics, coef: Floats, within: Floats) -> Floats:
    """Estimate the covariance (3, d, d) of the residuals at each level from their observed spread."""
    p, d = coef.shape
    contrast = np.vstack((-coef, np.eye(d)))
    residuals = data.means[:, : p + d] @ contrast
    groups, clusters = len(data.sizes), len(data.first) - 1
    top = cluster_means(data, residuals) if groups > clusters else np.zeros_like(residuals)
    middle = residuals - top
    sigma, weights = np.empty((3, d, d)), overall_weights(data)
    sigma[0] = contrast.T @ within @ contrast / abs(weights @ (data.sizes - 1))
    sigma[1], sigma[2] = (part.T * weights @ part / weights.sum() for part in (middle, top))
    # Observed means also carry the noise of the level below: take most of it off, but stay inside.
    noise = sigma[0] * np.mean(1 / data.sizes), sigma[1] * clusters / groups
    for level in (1, 2):
        spread, below = sigma[level].diagonal(), noise[level - 1].diagonal()
        kept = np.sqrt(np.clip(1 - below / (spread + 1e-300), 0.1, 1))
        sigma[level] = sigma[level] * np.outer(kept, kept) + np.diag(0.02 * below)
    return sigma
