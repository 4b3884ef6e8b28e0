"""What the data say of all that a system does not observe: the parts, the effects and the constructs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from nestwise.estimators.latent.general import Moments, invert_seen
from nestwise.estimators.latent.rows import ContextualRows
from nestwise.estimators.latent.system.groups import GroupParameters
from nestwise.estimators.latent.system.implied import Implied
from nestwise.estimators.latent.system.surface import SystemSurface
from nestwise.numerics.arrays import Floats
from nestwise.numerics.pointwise import matmul, matvec, transpose
from nestwise.numerics.runs import run_codes


class _Nodes(NamedTuple):
    """Some nodes of t, with each group's chance of them (nodes, groups), and the normal model given each."""

    chances: Floats
    parameters: GroupParameters
    implied: Implied
    by: Moments


@dataclass(frozen=True, eq=False)
class SystemPosterior:
    """The means given the data, on the data's scale, at the point `whole` (k,) of a `surface`."""

    surface: SystemSurface
    whole: Floats

    def parts(self) -> Floats:
        """Return each group's expected parts (2, groups, q) of the constructs: its own, and its cluster's."""
        layout = self.surface.layout
        parts = np.zeros((2, layout.structure.q, self.surface.design.above.shape[-1]))
        for nodes in self._nodes:
            for level, part in enumerate(self._upper_parts(nodes)):
                parts[level] += (nodes.chances * part).sum(axis=1)
        return parts.mT * layout.source_scale[: layout.structure.q]

    def sources(self, level: int) -> tuple[Floats, Floats]:
        """Return the means and the SDs (units, sources) of the sources of a `level` above the rows.

        Given t, what is left of them has the covariance S. If the likelihood's derivative by the unit's mean
        is q, and by S is D, they have the mean ``S q`` and the mean square ``S + 2 S D S``.
        """
        layout, cells = self.surface.layout, self.surface.design.cells
        q, groups = layout.structure.q, len(cells.group_weights)
        mean, square = np.zeros((2, len(layout.rank), groups))
        for chances, parameters, implied, by in self._nodes:
            reach, cov = implied.reach[:, :, level], parameters.matrices.covs[:, :, level]
            by_mean: Floats = matvec(transpose(reach), by.mean)
            by_cov: Floats
            if level == 1:
                by_mean = by_mean / cells.group_weights
                by_cov = matmul(transpose(reach), matmul(by.between, reach)) / cells.group_weights
            else:
                by_mean, by_cov = (
                    cells.for_groups(cells.by_cluster(by_mean)),
                    cells.for_groups(by.top[:q, :q]),
                )
            own, own_square = np.zeros((2, len(mean), *chances.shape))
            own[:q] = matvec(cov, by_mean)
            own_square[:q] = np.einsum("aa...->a...", cov + 2 * matmul(cov, matmul(by_cov, cov)))
            if level == layout.structure.top and self.surface.rule is not None:
                own_square += parameters.given * (parameters.given + 2 * own)
                own += parameters.given
            mean += (chances * own).sum(axis=1)
            square += (chances * own_square).sum(axis=1)
        units = cells.first[:-1] if level == 2 else slice(None)
        spread = np.sqrt((square - mean**2).clip(0))
        return mean.T[units] * layout.source_scale, spread.T[units] * layout.source_scale

    def constructs(self, rows: ContextualRows, wanted: np.ndarray) -> Floats:
        """Return the expected constructs (count, q) of the `wanted` rows, which lack some responses."""
        assert rows.seen is not None
        layout, design = self.surface.layout, self.surface.design
        structure, sample, cells = layout.structure, layout.sample, design.cells
        groups = run_codes(rows.starts)[wanted]
        columns = ((rows.table[wanted] - sample.centre) / sample.scale).T[:, None]
        seen = rows.seen[wanted].T[:, None] * cells.noisy
        if structure.family is not None:
            seen[-1] = 0.0

        def for_rows(values: Floats) -> Floats:
            return values if values.shape[-1] == 1 else values[..., groups]

        expected = np.zeros((structure.q, len(groups)))
        for nodes in self._nodes:
            matrices, implied, moments = nodes.parameters.matrices, nodes.implied, nodes.implied.moments
            effects = matvec(moments.between, nodes.by.mean) / cells.group_weights
            if len(moments.top):
                evidence = cells.by_cluster(matvec(transpose(moments.loadings), nodes.by.mean))
                effects += matvec(moments.loadings, cells.for_groups(matvec(moments.top, evidence)))
            residuals = columns[structure.p :] - for_rows(moments.mean + effects)
            residuals -= matvec(transpose(for_rows(moments.coef)), columns[design.inside])

            # The row's own source is regressed on the residuals that it shows.
            with_source = for_rows(matmul(matrices.covs[:, :, 0], transpose(implied.reach[:, :, 0])))
            own = matvec(with_source, matvec(invert_seen(for_rows(moments.within), seen)[0], residuals))
            own += matvec(transpose(for_rows(matrices.slopes[design.inside])), columns[design.inside])
            found = matvec(for_rows(implied.total[:, :, 0]), own) + for_rows(
                reduce(np.add, self._upper_parts(nodes))
            )
            expected += (for_rows(nodes.chances) * (found + matrices.means[structure.firsts])).sum(axis=1)
        return expected.T * layout.source_scale[: structure.q] + layout.response_centre[structure.firsts]

    def _upper_parts(self, nodes: _Nodes) -> list[Floats]:
        implied = nodes.implied
        return [
            matvec(implied.total[:, :, level], source + implied.known.get(level, 0.0))
            for level, source in enumerate(implied.expected_sources(nodes.by.mean), 1)
        ]

    @cached_property
    def _nodes(self) -> list[_Nodes]:
        return list(self._each_batch())

    def _each_batch(self) -> Iterator[_Nodes]:
        surface, whole, cells = self.surface, self.whole[None], self.surface.design.cells
        if surface.rule is None:
            parameters, implied, evaluation = surface.chain(whole)
            yield _Nodes(
                np.ones((1, len(cells.group_weights))), parameters, implied, evaluation.derivatives()
            )
            return
        llf = surface.by_cluster(whole[:, surface.free])[0] / cells.cluster_weights
        for _, t, log_weights in surface.rule.nodes(surface.placement(whole)):
            parameters, implied, evaluation = surface.chain(whole, t)
            chances = cells.for_groups(np.exp(log_weights[:, 0] + evaluation.llf - llf))
            yield _Nodes(chances, parameters, implied, evaluation.derivatives())
