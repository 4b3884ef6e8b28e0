"""What a linear mixed model says of single groups: their predicted effects, and the fit without each."""

from collections.abc import Iterable

import numpy as np

from nestwise.estimators.linear.groups import Groups, Rows, Structure
from nestwise.estimators.linear.likelihood import State, explain_tile, whiten_tile
from nestwise.estimators.linear.scores import condition_effects
from nestwise.estimators.linear.search import maximise
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats


def predict_effects(
    rows: Rows, groups: Groups, state: State, scale: Floats
) -> tuple[tuple[Floats, ...], tuple[Floats, ...]]:
    """Return each level's conditional means and standard deviations (groups, effects), outermost first.

    With G the effects' covariance, they are G Z' inv(V) r and the root of the diagonal of
    G - G Z' inv(V) Z G. `state` is at the optimum; `scale` takes the effects to the data's scale.
    """
    gain, outer = scale @ (state.root @ state.root)[:-1, :-1], len(state.by_cluster)
    means, spreads = np.zeros((2, max(len(rows.counts), len(rows.clusters) - 1), len(gain)))
    for tile in range(len(groups.bounds)):  # looping in the kernel would compile these two again
        whiten_tile(groups, state, tile)
        explain_tile(groups, state, tile)
        condition_effects(groups, state, tile, rows.clusters, gain, means, spreads)
    for e, prior in enumerate((gain * scale).sum(axis=1)):
        spreads[:, e] = np.sqrt(np.maximum(prior - spreads[:, e], 0.0))
    inner = np.s_[: len(rows.counts), outer:]
    if not outer:
        return (means[inner],), (spreads[inner],)
    top = np.s_[: len(rows.clusters) - 1, :outer]
    return (means[top], means[inner]), (spreads[top], spreads[inner])


def refit_without(
    rows: Rows, groups: Groups, model: Structure, state: State, clusters: Iterable[int]
) -> Floats:
    """Return the standardised estimates (count, p + k) without each of `clusters`; NaN where there are none.

    `state` is at the optimum, and is overwritten.
    """
    q, free, runs = model.pairs[-1, 0], tuple(model.pairs.T), rows.starts[rows.clusters]
    root, spread = state.root[free], np.diag(state.cov).copy()
    found = []
    groups = groups._replace(stack=groups.stack.copy(), mask=groups.mask.copy())
    for k in clusters:
        # Empty the cluster's slots, and take its other rows out of the pooled products.
        tile = np.searchsorted(groups.firsts, k, side="right") - 1
        in_tile = k - groups.firsts[tile]
        slots = np.s_[tile, ..., groups.bounds[tile, in_tile] : groups.bounds[tile, in_tile + 1]]
        own = rows.table[q:-1, 0, runs[k] : runs[k + 1]]
        members = slice(rows.clusters[k], rows.clusters[k + 1])
        stack, mask = groups.stack[slots].copy(), groups.mask[slots].copy()
        weights = rows.group_weights[members] * rows.cluster_weights[k] if len(rows.cluster_weights) else 1.0
        nobs = (weights * rows.counts[members]).sum()
        within_df = round(groups.within_df - nobs + (weights * mask[:, model.outer :]).sum(), 9)
        rest = groups._replace(
            within=groups.within - own @ own.T, within_df=within_df, nobs=groups.nobs - nobs
        )
        groups.stack[slots], groups.mask[slots] = 0.0, 0.0
        best = maximise(rest, model, state, root)
        groups.stack[slots], groups.mask[slots] = stack, mask
        still_identified = (np.diag(state.cov) <= 1e9 * spread).all()
        values = np.concatenate([state.beta, (state.root @ state.root)[free]])
        found.append(values if best.status <= status.BOUNDARY and still_identified else np.nan * values)
    return np.reshape(found, (-1, len(spread) + len(root)))
