"""The score test that the items of a construct have the same loadings at every level."""

from dataclasses import replace

import numpy as np

from nestwise.estimators.latent.system.search import SystemMaximum
from nestwise.numerics.arrays import Floats
from nestwise.numerics.ascent import STEP

_NO_INFORMATION = 1e-12  # the mean square of a score


def equal_loadings(found: SystemMaximum) -> dict[int, tuple[float, int, int]]:
    """Return an F statistic and its two degrees of freedom, for each construct with items.

    Each cluster has a score for letting a loading differ at a higher level, net of what the fitted parameters
    can absorb. Hotelling's test asks whether those scores have a mean of zero, so it needs no normality. The
    statistic is NaN if the construct has no variance above its lowest level, or if the clusters are too few.
    """
    surface, layout = replace(found.surface, stabilised=False), found.surface.layout
    structure, r, upper = layout.structure, len(found.point), layout.structure.top
    extra = len(layout.later_items) * upper
    wider = replace(surface, free=np.append(surface.free, np.ones(extra, dtype=bool)))
    points = np.append(found.point, np.zeros(extra)) + STEP * np.eye(r + extra)[r - 1 :]
    points[0, r - 1] = found.point[-1]
    totals = wider.total(points, np.zeros(len(points), dtype=np.int64))[1][:, :r]
    scores = wider.by_cluster(points[:1])[1][:, 0].T
    efficient = scores[:, r:] - scores[:, :r] @ found.bread @ (totals[0] - totals[1:]).T / STEP

    owners = np.array(structure.owners)[layout.later_items].repeat(upper)
    above = (
        np.tile(np.arange(1, structure.depth), len(layout.later_items)) > np.array(structure.levels)[owners]
    )
    informed = above & ((scores[:, r:] ** 2).mean(axis=0) > _NO_INFORMATION)
    return {int(own): _hotelling(efficient[:, informed & (owners == own)]) for own in np.unique(owners)}


def _hotelling(scores: Floats) -> tuple[float, int, int]:
    clusters, df = scores.shape
    if not 0 < df < clusters - 1:
        return np.nan, df, max(clusters - df, 0)
    mean = scores.mean(axis=0)
    squared = clusters * mean @ np.linalg.lstsq(np.atleast_2d(np.cov(scores.T)), mean)[0]
    return float(squared * (clusters - df) / (df * (clusters - 1))), df, clusters - df
