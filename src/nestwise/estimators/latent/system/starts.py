"""Where the search of a system starts: near the moments of its responses, as if those were complete."""

from collections.abc import Iterator

import numpy as np

from nestwise.estimators.latent.system.layout import Layout
from nestwise.estimators.latent.system.structure import Coefficient, Structure
from nestwise.estimators.latent.unrestricted import starting_points
from nestwise.numerics.arrays import Floats
from nestwise.numerics.symmetric import matrix_function

_ROUNDS = 8  # of principal-axis factoring
_LEAST_SHARE = 0.05  # of a variance, that a start leaves to each of its parts
_INSIDE = 0.05  # a standardised SD from which a search can leave zero
_SLOPE_SD = 0.15
_DISAGREE = 0.25  # the least variance that a pair of items gives their construct, over the most


def starts(layout: Layout, constant: float = 0.0, own: Floats | None = None, stretch: float = 1.0) -> Floats:
    """Return one or more points (count, k).

    A discrete outcome has a `constant` and `own` parameters, and its linear predictor moves by `stretch` for
    one SD of the outcome.
    """
    structure, sample, found = layout.structure, layout.sample, []
    scale = np.append(np.ones(structure.d - 1), stretch)
    for coef, sigma in starting_points(sample.statistics, structure.p, sample.varying_levels(structure.d)):
        coef, sigma = coef * scale, sigma[: structure.depth] * np.outer(scale, scale)
        if own is not None:
            coef[0, -1] = constant
        for measurement in _measurements(structure, sigma):
            standard = _standard(layout, coef, *measurement)
            standard[layout.own] = () if own is None else own
            found.append(layout.point(standard))
    points = np.array(found)
    points[:, layout.may_be_zero] = points[:, layout.may_be_zero].clip(_INSIDE)
    return points


def _standard(
    layout: Layout, coef: Floats, loadings: Floats, unique: Floats, weights: Floats, covs: Floats
) -> Floats:
    """Return standard parameters (k,) from the responses' coefficients (p, d) and a `_measurement`."""
    structure, at, standard = layout.structure, layout.at, np.zeros(layout.size)
    p, q = structure.p, structure.q
    reduced = coef @ weights  # the further terms' total effects on the constructs
    reduced[0] = coef[0, structure.firsts]

    # At each level, regress each outcome on the parts in its equation.
    direct = np.zeros((structure.depth, q, q))
    used = np.zeros(direct.shape, dtype=bool)
    for own in structure.coefficients:
        if own.column >= p:
            construct, level = structure.part(own.column)
            used[level, own.outcome, construct] = True
    for level, outcome in np.argwhere(used.any(axis=2)):
        predictors = np.flatnonzero(used[level, outcome])
        cov = covs[level][predictors[:, None], predictors]
        direct[level, outcome, predictors] = np.linalg.solve(cov, covs[level][predictors, outcome])
    for own, place in layout.regressions.items():
        if own != Coefficient(own.outcome, own.column):
            continue
        if own.column >= p:
            construct, level = structure.part(own.column)
            standard[place] = direct[level, own.outcome, construct]
        else:
            through = direct[structure.further_levels[own.column], own.outcome] @ reduced[own.column]
            standard[place] = reduced[own.column, own.outcome] - (through if own.column else 0.0)

    sources = np.tile(_SLOPE_SD**2 * np.eye(len(layout.rank)), (structure.depth, 1, 1))
    sources[:, :q, :q] = (np.eye(q) - direct) @ covs @ (np.eye(q) - direct).mT
    row, column, level = layout.entries
    standard[at.covariances] = sources[level, row, column]
    standard[at.loadings], standard[at.means] = loadings[layout.later_items], coef[0, layout.later_items]
    standard[at.unique] = unique[layout.unique[1], layout.unique[0]]
    return standard


def _measurements(structure: Structure, sigma: Floats) -> Iterator[tuple[Floats, Floats, Floats, Floats]]:
    """Yield the `_measurement`, and before it another if some items disagree on their construct's variance.

    The likelihood may then have two peaks: one where the construct takes the variance, and one where they do.
    """
    loadings, unique, weights, covs = _measurement(structure, sigma)
    owners, stretch, wider = np.array(structure.owners), np.ones(covs.shape[:2]), unique.copy()
    for construct in np.unique(owners[structure.items]):
        items = np.flatnonzero(owners == construct)
        a, b = items[np.array(np.triu_indices(len(items), 1))]
        by_pair = sigma[:, a, b] / (loadings[a] * loadings[b])
        for level in np.flatnonzero(by_pair.min(axis=1) < _DISAGREE * by_pair.max(axis=1)):
            stretch[level, construct] = np.sqrt(
                max(by_pair[level].max() / covs[level, construct, construct], 1)
            )
            wider[level, items] = sigma[level, items, items] / 2
    if (stretch > 1).any():
        yield loadings, wider, weights, covs * stretch[:, :, None] * stretch[:, None]
    yield loadings, unique, weights, covs


def _measurement(structure: Structure, sigma: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Factor each construct's items at its lowest level.

    Returns the loadings (d,), the residual variances (levels, d), the weights (d, q) of unbiased scores, and
    the constructs' covariances (levels, q, q).
    """
    owners, variances = np.array(structure.owners), sigma.diagonal(axis1=1, axis2=2)
    loadings, unique, weights = np.ones(structure.d), np.zeros(variances.shape), np.eye(structure.q)[owners]
    for construct in np.unique(owners[structure.items]):
        items, lowest = np.flatnonzero(owners == construct), structure.levels[construct]
        covs = sigma[:, items[:, None], items]
        reduced, common = covs[lowest].copy(), variances[lowest, items] / 2
        for _ in range(_ROUNDS):
            np.fill_diagonal(reduced, common)
            values, vectors = np.linalg.eigh(reduced)
            common = np.minimum(
                values[-1] * vectors[:, -1] ** 2, (1 - _LEAST_SHARE) * variances[lowest, items]
            )
        first = np.copysign(max(abs(vectors[0, -1]), _LEAST_SHARE), vectors[0, -1])
        loadings[items[1:]] = vectors[1:, -1] / first

        # Each level's variance is that which best gives the covariances between the items.
        pattern = np.outer(loadings[items], loadings[items]) * (1 - np.eye(len(items)))
        shared = (covs * pattern).sum(axis=(1, 2)) / (pattern**2).sum()
        left = variances[:, items] - shared[:, None] * loadings[items] ** 2
        unique[:, items] = left.clip(
            _LEAST_SHARE * variances[:, items], (1 - _LEAST_SHARE) * variances[:, items]
        )
        precise = loadings[items] / unique[lowest, items]
        weights[items, construct] = precise / (precise @ loadings[items])

    observed = weights.T @ sigma @ weights
    if not len(structure.items):
        return loadings, unique, weights, observed
    spread = np.sqrt(observed.diagonal(axis1=1, axis2=2).clip(1e-300))
    scale = spread[:, :, None] * spread[:, None]
    true = (observed - weights.T @ (unique[:, :, None] * weights)) / scale
    return loadings, unique, weights, scale * matrix_function(true, lambda values: values.clip(_LEAST_SHARE))
