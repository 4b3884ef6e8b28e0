"""What a system's parameters say of its constructs, on the data's scale: variances, paths and loadings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nestwise.estimators.latent.shares import Shares
from nestwise.estimators.latent.system.implied import direct_paths, total_paths
from nestwise.estimators.latent.system.layout import Layout
from nestwise.estimators.latent.unrestricted import cross_products, overall_weights
from nestwise.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Description:
    """The system of a `layout` at some `values`, with each observed moderator at its mean.

    Levels are the first axis of every array.
    """

    layout: Layout
    shares: Shares
    values: Floats

    @cached_property
    def slopes(self) -> Floats:
        """The slope (p + 3 q, q) of each main column on each construct."""
        layout, structure, values = self.layout, self.layout.structure, np.nan_to_num(self.values)
        slopes = np.zeros((structure.p + 3 * structure.q, structure.q))
        place, column, outcome = layout.mains
        slopes[column, outcome] = values[place]
        for own, where in layout.interactions.items():
            if own.latent is None:
                slopes[own.column, own.outcome] += values[where] * layout.moderators[own.observed][1]
        return slopes

    @cached_property
    def total(self) -> Floats:
        """What a unit of each construct's source adds to each construct (levels, q, q)."""
        structure = self.layout.structure
        return np.moveaxis(total_paths(structure, direct_paths(structure, self.slopes)), 2, 0)

    @cached_property
    def sources(self) -> Floats:
        """The covariances (3, sources, sources) of the residuals and the random slopes."""
        row, column, level = self.layout.entries
        covs = np.zeros((3, len(self.layout.rank), len(self.layout.rank)))
        covs[level, row, column] = covs[level, column, row] = self.values[self.layout.at.covariances]
        return covs

    @cached_property
    def covariances(self) -> Floats:
        """Those (3, q, q) of the constructs' parts given the further terms, in groups without limits."""
        return self._spread(self.sources[:, : self.layout.structure.q, : self.layout.structure.q])

    @cached_property
    def part_covariances(self) -> Floats:
        """The same of the parts that the slopes multiply, in groups of their real sizes."""
        q = self.layout.structure.q
        return self._spread(self.shares.part_covariances(self.sources[:, :q, :q]))

    @cached_property
    def paths(self) -> Floats:
        """The total effect (p, q) of each further term on each construct; the constant's is the mean."""
        layout, structure = self.layout, self.layout.structure
        direct, centre = self.slopes[: structure.p], layout.sample.centre[: structure.p]
        paths = np.einsum("cab,cb->ca", self.total[list(structure.further_levels)], direct)
        paths[0] = direct[0] + centre @ (direct - paths)
        return paths

    def variances(self, of_parts: bool = False) -> Floats:
        """Return each construct's variance (q, 3) by level, or that `of_parts` in groups of their real sizes.

        It includes what the further terms explain, and what interactions and random slopes add.
        """
        structure, sample = self.layout.structure, self.layout.sample
        p, data = structure.p, sample.statistics
        covs = self.part_covariances if of_parts else self.covariances
        variances = covs.diagonal(axis1=1, axis2=2).T.copy()
        further = np.add(*cross_products(data))[:p, :p] / (overall_weights(data) @ data.sizes)
        for level in range(structure.depth):
            paths = self.paths * (sample.scale[:p] * (np.array(structure.further_levels) == level))[:, None]
            variances[:, level] += np.einsum("ca,ce,ea->a", paths, further, paths)
        for level, added in self.from_products(variances):
            variances[:, level] += added
        for source, own in enumerate(structure.slopes, structure.q):
            of_column = (
                variances[structure.part(own.column)] if own.column >= p else sample.scale[own.column] ** 2
            )
            level = structure.level_of(own.column)
            added = self.sources[structure.top, source, source] * of_column
            variances[:, level] += added * self.total[level, :, own.outcome] ** 2
        return variances

    def from_products(self, variances: Floats) -> list[tuple[int, Floats]]:
        """Return the level of each interaction, and the variance (q,) that it adds there."""
        layout, structure, found = self.layout, self.layout.structure, []
        for own, place in layout.interactions.items():
            construct, level = structure.part(own.column)
            added = np.nan_to_num(self.values[place]) ** 2 * variances[construct, level]
            if own.observed:
                added *= layout.moderators[own.observed][2] ** 2
            if own.latent is not None:
                added *= variances[own.latent, 1]
            found.append((level, added * self.total[level, :, own.outcome] ** 2))
        return found

    @cached_property
    def loadings(self) -> Floats:
        """Each response's loading (d,) on its construct."""
        loadings = np.ones(self.layout.structure.d)
        loadings[self.layout.later_items] = self.values[self.layout.at.loadings]
        return loadings

    @cached_property
    def unique(self) -> Floats:
        """Each response's residual variance (d, 3) by level."""
        unique = np.zeros((self.layout.structure.d, 3))
        unique[tuple(self.layout.unique)] = self.values[self.layout.at.unique]
        return unique

    def scores(self, responses: Floats, construct: int) -> Floats:
        """Return Bartlett's unbiased scores (rows,) of a construct from its items, some perhaps NaN."""
        layout, structure = self.layout, self.layout.structure
        items = np.flatnonzero(np.array(structure.owners) == construct)
        centre = layout.sample.centre[: structure.p]
        means = np.zeros(structure.d)
        means[layout.later_items] = self.values[layout.at.means]
        means[items[0]] = self.paths[0, construct] + centre @ self.paths[:, construct]
        noise = self.unique[items].sum(axis=1).clip(1e-8 * layout.response_scale[items] ** 2)
        weights = np.isfinite(responses) * self.loadings[items] / noise
        with np.errstate(invalid="ignore"):
            deviations = (weights * np.nan_to_num(responses - means[items])).sum(axis=1)
            return means[items[0]] + deviations / (weights @ self.loadings[items])

    def _spread(self, sources: Floats) -> Floats:
        covs, depth = np.zeros(sources.shape), self.layout.structure.depth
        covs[:depth] = self.total @ sources[:depth] @ self.total.mT
        return covs
