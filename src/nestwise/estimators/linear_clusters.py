"""What a linear mixed model says of single groups: their predicted effects, and the fit without each."""

import numpy as np

from nestwise.estimators.covariance import leave_one_out
from nestwise.kernels import status
from nestwise.kernels.linalg import Floats
from nestwise.kernels.linear_descent import descend
from nestwise.kernels.linear_groups import Groups, Model, Rows
from nestwise.kernels.linear_likelihood import State
from nestwise.kernels.roots import unpack


class NoEstimate(Exception):
    """A fit failed with this `status`; in the jackknife, it was the fit without this `cluster`."""

    def __init__(self, code: int, cluster: int | None = None) -> None:
        super().__init__(status.DESCRIPTIONS[code])
        self.status, self.cluster = code, cluster


def predict_effects(
    groups: Groups, model: Model, state: State, root: Floats, scale: Floats
) -> tuple[tuple[Floats, ...], tuple[Floats, ...]]:
    """Return each level's conditional means and standard deviations (groups, effects), outermost first.

    With G the effects' covariance, they are G Z' inv(V) r and the root of the diagonal of
    G - G Z' inv(V) Z G. `state` is at `root`, and `scale` takes the effects to the data's scale.
    """
    outer, q, bounds = model.outer, model.pairs[-1, 0], groups.bounds
    matrix = unpack(root, model.pairs)[:q, :q]
    gain = scale @ matrix @ matrix
    prior = (gain * scale).sum(axis=1)[:, None]
    first = len(state.weights) + outer + len(groups.within)
    pulled = np.tensordot(gain, state.pulled[:q], 1)
    means = pulled[:, 0]
    learnt = (np.tensordot(gain, state.white[first : first + q], 1) ** 2).sum(axis=1)
    learnt[outer:] -= (pulled[outer:, len(state.weights) :] ** 2).sum(axis=1)
    slots = np.delete(np.arange(bounds[-1]), (bounds[:-1, None] + np.arange(outer)).ravel())
    levels = [(means[outer:, slots], prior[outer:] - learnt[outer:, slots])]
    if outer:
        mean, less = (np.add.reduceat(part[:outer], bounds[:-1], axis=1) for part in (means, learnt))
        levels.insert(0, (mean, prior[:outer] - less))
    return tuple(mean.T for mean, _ in levels), tuple(np.sqrt(left.clip(0)).T for _, left in levels)


def leave_clusters_out(
    rows: Rows, groups: Groups, model: Model, state: State, root: Floats, bread: Floats, scores: Floats
) -> Floats:
    """Return how the standardised estimates change (clusters, p + k) without each cluster that has rows.

    `state` is at the optimum `root`, and is overwritten. `scores` are (p + k, clusters).
    """
    q, pairs, runs = model.pairs[-1, 0], model.pairs, rows.starts[rows.clusters]
    filled = np.flatnonzero(np.diff(runs))
    spread = np.diag(state.cov).copy()

    def estimates(at: Floats) -> Floats:
        matrix = unpack(at, pairs)
        return np.concatenate([state.beta, (matrix @ matrix)[pairs[:, 0], pairs[:, 1]]])

    centre = estimates(root)

    def refit(position: int) -> Floats:
        k = int(filled[position])
        slots = np.s_[..., groups.bounds[k] : groups.bounds[k + 1]]
        own = rows.table[q:-1, 0, runs[k] : runs[k + 1]]
        nobs = rows.counts[rows.clusters[k] : rows.clusters[k + 1]].sum()
        stack, real = groups.stack[slots].copy(), groups.real[slots].copy()
        spare = round(groups.spare - nobs + real.sum(), 9)
        rest = groups._replace(within=groups.within - own @ own.T, spare=spare, nobs=groups.nobs - nobs)
        groups.stack[slots], groups.real[slots] = 0.0, 0.0
        best = descend(rest, model, state, root, np.inf)
        groups.stack[slots], groups.real[slots] = stack, real
        if best.status > status.BOUNDARY or (np.diag(state.cov) > 1e9 * spread).any():
            raise NoEstimate(status.NOT_IDENTIFIED, k)
        return estimates(best.root) - centre

    steps = -(bread @ scores[:, filled]).T
    influence = -(steps * scores[:, filled].T).sum(axis=1)
    return leave_one_out(steps * len(filled) / (len(filled) - 1), influence, refit)
