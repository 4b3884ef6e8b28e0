"""The working model of a system: its equations side by side, on columns split at the observed means."""

import numpy as np

from nestwise.estimators.latent.rows import ContextualRows, LevelSplit
from nestwise.estimators.latent.sample import Sample
from nestwise.estimators.latent.system.structure import Structure
from nestwise.inference.whitening import whiten
from nestwise.inference.working import Working
from nestwise.numerics.arrays import Floats
from nestwise.numerics.runs import run_codes

_LEAST = 1e-6  # share of an outcome's residual variance, that its own level keeps


def working_model(structure: Structure, rows: ContextualRows, sample: Sample, residuals: Floats) -> Working:
    """Whiten each equation at its `residuals` (q, 3), the variances by level.

    The `rows` and their `sample` have one column for each construct. An outcome of groups keeps one row of
    each.
    """
    split, data = LevelSplit(sample, structure.p), sample.statistics
    main = split.main_columns(rows.table, rows.starts, split.observed(rows))
    groups, bounds = (
        run_codes(rows.starts),
        [np.arange(len(rows.table) + 1), rows.starts, rows.starts[rows.first]],
    )
    clusters, cuts = run_codes(rows.first)[groups], structure.family.n_cuts if structure.family else 0
    width = len(structure.coefficients) + bool(cuts)

    blocks, owners, at = [], [], 0
    for outcome, terms in structure.equations.items():
        columns = terms.columns(main)
        if cuts and outcome == structure.q - 1:
            columns.append(main[0])
        lowest, variances = structure.levels[outcome], residuals[outcome]
        kept = bounds[lowest][:-1]
        least = _LEAST * (variances.sum() or sample.scale[structure.p + outcome] ** 2)
        root = np.full(len(kept), max(variances[lowest], least) ** -0.5)
        if lowest == 0 and rows.weights is not None:
            root *= np.sqrt(rows.weights.rows)
        white = np.column_stack([*(column[kept] for column in columns), np.ones(len(kept))]) * root[:, None]
        for level in range(lowest, structure.depth):
            if level > lowest:
                starts = np.searchsorted(kept, bounds[level])
                white = whiten(white, white[:, -1:] * np.sqrt(variances[level]), starts)
            if level == 1:
                white *= np.sqrt(data.group_weights[groups[kept], None])
        blocks.append(np.pad(white[:, :-1], ((0, 0), (at, width - at - len(columns)))))
        owners.append(clusters[kept])
        at += len(columns)

    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    weights = data.cluster_weights[owner[order]] if np.ptp(data.cluster_weights) else None
    back = np.vstack([np.eye(width)[: len(structure.coefficients)], -np.tile(np.eye(width)[-1], (cuts, 1))])
    starts = np.append(0, np.bincount(owner).cumsum())
    return Working.of(np.vstack(blocks)[order], starts, weights, back)
