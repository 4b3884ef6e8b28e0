"""The arrays of a linear mixed model, checked and arranged for its kernels.

The arguments are those of `LinearModel`.
"""

import numpy as np
from numpy.typing import ArrayLike

from nestwise.estimators.linear.groups import Rows, Structure, compress, identified, standardise
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.roots import free_pairs


def structure(
    blocks: ArrayLike, p: int, outer: int = 0, reml: bool = False, restarts: bool = True
) -> Structure:
    """Describe a model with `p` coefficients."""
    given = np.asarray(blocks).tolist()
    labels = [given.index(label) for label in given]
    if not 0 <= outer < len(labels) or set(labels[:outer]) & set(labels[outer:]):
        raise ValueError("The innermost level needs an effect, and no block may span two levels.")
    return Structure(
        np.array(labels + [-1] * (p + 1)),
        free_pairs(np.array([*labels, -1])),
        int(outer),
        bool(reml),
        bool(restarts),
    )


def layout(
    rows: int, starts: Integers, weights: Floats | None, counts: Floats | None, clusters: Integers | None
) -> tuple[Floats, Integers, Floats, Integers]:
    """Fill in the defaults, and check the indices, which kernels do not. Weights become their roots."""
    starts = plain(starts, np.int64)
    sizes = np.diff(starts)
    clusters = np.arange(starts.shape[-1]) if clusters is None else plain(clusters, np.int64)
    if starts[..., 0].any() or (sizes < 0).any() or (starts[..., -1] > rows).any():
        raise ValueError(f"starts must rise from 0 to at most {rows}, the number of rows.")
    if clusters[0] != 0 or (clusters[1:] < clusters[:-1]).any() or clusters[-1] != sizes.shape[-1]:
        raise ValueError(f"clusters must rise from 0 to {sizes.shape[-1]}, the number of groups.")
    if counts is None and weights is not None:
        running = np.insert(np.cumsum(weights, axis=-1), 0, 0.0, axis=-1)
        counts = np.diff(np.take_along_axis(np.array(running, ndmin=starts.ndim), starts, axis=-1))
    counts = plain(sizes if counts is None else counts)
    roots = np.ones(rows) if weights is None else plain(np.sqrt(weights))
    if counts.shape[-1] != sizes.shape[-1] or roots.shape[-1] != rows:
        raise ValueError("counts needs one number for each group, and weights one for each row.")
    return roots, starts, counts, clusters


def unit_weights(clusters: Integers, groups: Floats | None, top: Floats | None) -> tuple[Floats, Floats]:
    """Return the weights of the `groups` inside their `clusters`, and the clusters' own, for `Rows`."""
    if groups is None and top is None:
        return np.empty(0), np.empty(0)
    groups = np.ones(clusters[-1]) if groups is None else plain(groups)
    top = np.ones(len(clusters) - 1) if top is None else plain(top)
    if groups.shape != (clusters[-1],) or top.shape != (len(clusters) - 1,):
        raise ValueError("group_weights needs a number for each group, cluster_weights for each cluster.")
    return groups, top


def check_shapes(x: Floats, z: Floats, y: Floats, model: Structure) -> None:
    """Refuse designs that do not go with the outcome and the model."""
    if x.shape[-2] != y.shape[-1] or z.shape[-2:] != (y.shape[-1], model.pairs[-1, 0]):
        raise ValueError("x and z need the rows of y, and z a column for each label in blocks.")


def standard_rows(
    x: Floats,
    z: Floats,
    y: Floats,
    model: Structure,
    starts: Integers,
    weights: Floats | None = None,
    counts: Floats | None = None,
    clusters: Integers | None = None,
    group_weights: Floats | None = None,
    cluster_weights: Floats | None = None,
) -> tuple[Rows, Floats]:
    """Return one sample's standardised rows, and the triangle that takes them back to the data."""
    check_shapes(x, z, y, model)
    roots, starts, counts, clusters = layout(len(y), starts, weights, counts, clusters)
    table = np.empty((len(model.labels) + 1, 1, starts[-1]))
    triangle = standardise(plain(x), plain(z), plain(y), roots, model, table)
    if weights is None and counts.sum() != len(y):  # rows that stand for more get the scale of those
        multiple = np.sqrt(counts.sum() / len(y))
        table[:-1] *= multiple
        triangle /= multiple
    above = unit_weights(clusters, group_weights, cluster_weights)
    return Rows(table, starts, counts, clusters, *above), triangle


def variances_identified(
    z: Floats, starts: Integers, blocks: ArrayLike, outer: int = 0, clusters: Integers | None = None
) -> bool:
    """Tell whether the random design identifies the variance parameters, whatever the outcome."""
    model = structure(blocks, 0, outer)
    rows, _ = standard_rows(z[:, :0], z, z[:, 0], model, starts, clusters=clusters)
    return identified(compress(rows, model), model)


def unexplained(x: Floats, z: Floats, y: Floats, starts: Integers) -> tuple[float, float]:
    """Return the size of y's residual on x, and the share of its square that each group's own z leaves."""
    model = structure(np.arange(z.shape[1]), x.shape[1])
    rows, triangle = standard_rows(x, z, y, model, starts)
    compress(rows, model)
    left, outcome = rows.table[z.shape[1] : -2, 0].T, rows.table[-2, 0]
    residuals = outcome - left @ np.linalg.lstsq(left, outcome)[0]
    return float(triangle[-1, -1]), float(np.mean(residuals**2))
