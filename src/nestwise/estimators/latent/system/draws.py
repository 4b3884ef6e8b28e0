"""New data from a system."""

import numpy as np

from nestwise.estimators.latent.draws import draw_sources
from nestwise.estimators.latent.implied import GroupDesign
from nestwise.estimators.latent.rows import ContextualRows
from nestwise.estimators.latent.system.groups import GroupParameters
from nestwise.estimators.latent.system.implied import Implied
from nestwise.estimators.latent.system.layout import Layout
from nestwise.numerics.arrays import Floats
from nestwise.numerics.pointwise import matvec, transpose
from nestwise.numerics.runs import run_codes


def draw(
    layout: Layout,
    design: GroupDesign,
    rows: ContextualRows,
    point: Floats,
    rng: np.random.Generator,
    size: int,
) -> Floats:
    """Draw the responses (size, rows, d) at a `point`. A discrete outcome is left as its linear predictor."""
    structure, sample = layout.structure, layout.sample
    groups, clusters = run_codes(rows.starts), run_codes(rows.first)
    units = [np.arange(len(groups)), groups, clusters[groups]]
    t = None
    if structure.conditioned:
        t = rng.standard_normal((len(structure.conditioned), size, len(rows.first) - 1))
    matrices = GroupParameters(layout, design, np.tile(point, (1 if t is None else size, 1)), t).matrices
    implied = Implied(structure, design, matrices)

    def for_rows(values: Floats) -> Floats:
        return values if values.shape[-1] == 1 else values[..., groups]

    covs = np.zeros((3, structure.q, structure.q))
    covs[: structure.depth] = np.moveaxis(matrices.covs[..., 0, 0], 2, 0)
    _, sources = draw_sources(rows, design.shares, covs, rng, size)
    inside = ((rows.table - sample.centre) / sample.scale).T[design.inside, None]
    drawn = for_rows(implied.moments.mean) + matvec(transpose(for_rows(implied.moments.coef)), inside)
    for level in range(structure.depth):
        own = np.moveaxis(sources[level], 2, 0)[..., units[level]]
        drawn = drawn + matvec(for_rows(implied.reach[:, :, level]), own)
        noise = rng.standard_normal((len(structure.items), size, units[level][-1] + 1))
        drawn[structure.items] += (
            np.sqrt(matrices.unique[structure.items, level, :1]) * noise[..., units[level]]
        )
    return np.moveaxis(drawn, 0, 2) * layout.response_scale + layout.response_centre
