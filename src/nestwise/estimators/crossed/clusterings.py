"""The parts of the multiway covariance of a crossed model.

The symbols are those of `reference`, and all rows are multiplied by the root of W. The coefficients' error is
the sum over the rows of a lever, inv(V) X, times the row's whole error.

A grouping's sandwich sums that by group. It needs the residuals with the effects of that grouping left in.
The other groupings' effects would only add noise, so they are taken out, as predicted without the row itself:
a prediction from all rows would take away a part of what the sandwich looks for.
"""

import numpy as np
from scipy import linalg

from nestwise.estimators.crossed.cholesky import Precision
from nestwise.estimators.crossed.layout import Layout, holds, sum_by
from nestwise.inference.linearised import Linearised
from nestwise.inference.multiway import Multiway
from nestwise.inference.working import Working
from nestwise.numerics.arrays import Floats, Integers


def multiway(precision: Precision, x: Floats, slopes: Floats, terms: Floats) -> Multiway:
    """Return the clusterings of a model with the design `x` (r, rows), whose coefficients `terms` maps.

    `slopes` (rows,) are the derivatives of the rows' log densities by the linear predictor, at the predicted
    effects: in a linear model, the standardised residuals that those leave.
    """
    layout = precision.layout
    weights = np.ones(len(slopes)) if precision.weights is None else np.maximum(precision.weights, 1e-12)
    # Side by side, the levers and their sums over each group are orthonormal.
    levers, effect_levers = precision.absorb(x)
    triangle = np.asarray(np.linalg.qr(np.hstack([levers, effect_levers]).T, mode="r"))
    turn = np.linalg.inv(triangle)
    levers, effect_levers, back = turn.T @ levers, turn.T @ effect_levers, terms @ turn
    residuals, effects = slopes / np.sqrt(weights), layout.collect(precision.u, slopes)
    leverage = precision.inverse_times_rows() * precision.u * weights  # of a row on each of its effects
    left = np.maximum(1 - leverage.sum(axis=0), 1e-6)

    def by(clusters: Integers) -> tuple[Floats, Floats, Integers]:
        """Return the levers, residuals and clusters of the rows, and then of the effects inside clusters."""
        inside = np.array([holds(clusters, codes) for codes in layout.codes])[layout.levels]
        owners = np.full(layout.size, -1)
        owners[layout.place[inside]] = clusters
        kept = owners >= 0
        restored = residuals * (1 + leverage[~inside].sum(axis=0) / left)
        return (
            np.hstack([levers, effect_levers[:, kept]]),
            np.append(restored, effects[kept]),
            np.append(clusters, owners[kept]),
        )

    ways, hidden = [], [np.empty((len(x), 0))]
    for clusters in _outermost(layout):
        basis, errors, owners = by(clusters)
        order, starts = _sorting(owners)
        basis = basis.T[order]
        ways.append(Linearised(Working(basis, basis, back, starts), errors[order]))
        order, starts = _sorting(clusters)
        plain = Working.of(x.T[order], starts)
        hidden.append(triangle @ plain.back @ plain.hidden)

    basis, errors, owners = by(_cells(_outermost(layout)))
    scores = sum_by(owners, basis * errors, owners.max() + 1)
    cell_excess = scores @ scores.T - basis @ basis.T
    return Multiway(tuple(ways), cell_excess, back, linalg.orth(np.hstack(hidden), rcond=1e-8))


def _outermost(layout: Layout) -> list[Integers]:
    """Return the codes of the groupings that lie in no other."""
    found: list[Integers] = []
    for codes in sorted(layout.codes, key=np.max):
        if not any(holds(outer, codes) for outer in found):
            found.append(codes)
    return found


def _cells(groupings: list[Integers]) -> Integers:
    """Return each row's combination of groups, as a code from 0."""
    cells = groupings[0]
    for codes in groupings[1:]:
        cells = np.unique(cells * (codes.max() + 1) + codes, return_inverse=True)[1]
    return cells


def _sorting(codes: Integers) -> tuple[Integers, Integers]:
    return np.argsort(codes, kind="stable"), np.append(0, np.bincount(codes).cumsum())
