"""A system's parameters: where each stands, and the three scales on which they are written.

In order, they are the equations' coefficients; any cut points; the sources' covariances; the items' loadings
and residual variances; the exogenous constructs' paths; the means of the items after each first; and any
dispersion.

*Values* are on the data's scale, and *standard* parameters on that of the standardised columns. A *point* of
the search has the same order, with the entries of a triangular root in the place of each covariance matrix,
and a square root in that of each other variance. So every point is valid, and zero is an ordinary maximum.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np

from nestwise.estimators.latent.sample import Sample
from nestwise.estimators.latent.system.structure import Coefficient, Structure
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.pointwise import gram

_ROUNDING = 1e-9  # of a variance, on the standard scale


class Blocks(NamedTuple):
    """Where each kind of parameter stands."""

    coefficients: slice
    cuts: slice
    covariances: slice
    loadings: slice
    unique: slice
    paths: slice
    means: slice
    dispersion: slice


@dataclass(frozen=True, eq=False)
class Layout:
    """The parameters of a `structure`, whose columns were standardised as in `sample`."""

    structure: Structure
    sample: Sample

    @cached_property
    def at(self) -> Blocks:
        """Where each kind stands."""
        structure, family = self.structure, self.structure.family
        cuts, dispersion = (0, 0) if family is None else (family.n_cuts, int(family.has_dispersion))
        sizes = [len(structure.coefficients), cuts, self.entries.shape[1], len(self.later_items)]
        sizes += [self.unique.shape[1], len(structure.paths), len(self.later_items), dispersion]
        return Blocks(*(slice(low, high) for low, high in pairwise(accumulate(sizes, initial=0))))

    @property
    def size(self) -> int:
        """The number of parameters, k."""
        return self.at.dispersion.stop

    @cached_property
    def own(self) -> Integers:
        """Where the family's own parameters stand."""
        return np.r_[self.at.cuts, self.at.dispersion]

    @cached_property
    def later_items(self) -> Integers:
        """The items that have a loading and a mean of their own: all but each construct's first."""
        return np.setdiff1d(self.structure.items, self.structure.firsts)

    @cached_property
    def unique(self) -> Integers:
        """The item and the level (2, count) of each residual variance of an item."""
        structure = self.structure
        pairs = [
            (item, level)
            for level in range(structure.top, -1, -1)
            for item in structure.items
            if level >= structure.levels[structure.owners[item]]
        ]
        return np.array(pairs, dtype=np.int64).reshape(-1, 2).T

    @cached_property
    def rank(self) -> Integers:
        """Each source's place in the triangular roots. Those that are conditioned on come first."""
        structure = self.structure
        others = [source for source in range(structure.q) if source not in structure.conditioned]
        return np.argsort([*structure.conditioned, *others])

    @cached_property
    def entries(self) -> Integers:
        """The row, column and level (3, count) of each covariance, as an entry of its root.

        The outcomes' come first, each from the top level down, and then those of the exogenous constructs.
        """
        structure, q = self.structure, self.structure.q
        shown = [
            source
            for outcome in structure.equations
            for source in (
                outcome,
                *(q + j for j, own in enumerate(structure.slopes) if own.outcome == outcome),
            )
        ]
        shown += structure.exogenous
        owner = [*range(q), *(own.outcome for own in structure.slopes)]
        found = [
            (shown.index(owner[b]), -level, shown.index(b), shown.index(a), a, b)
            for a, b in combinations_with_replacement(shown, 2)
            for level in range(structure.depth)
            if structure.varies(a, level) and structure.varies(b, level) and structure.correlated(a, b)
        ]
        entries = [
            (a, b, -level) if self.rank[a] > self.rank[b] else (b, a, -level)
            for _, level, _, _, a, b in sorted(found)
        ]
        return np.array(entries, dtype=np.int64).reshape(-1, 3).T

    @cached_property
    def regressions(self) -> dict[Coefficient, int]:
        """Where each coefficient and each path stands."""
        places = np.r_[self.at.coefficients, self.at.paths].tolist()
        return dict(zip([*self.structure.coefficients, *self.structure.paths], places, strict=True))

    @cached_property
    def mains(self) -> Integers:
        """The place, the column and the outcome (3, count) of those that have no moderator."""
        mains = [
            (place, own.column, own.outcome)
            for own, place in self.regressions.items()
            if not own.observed and own.latent is None
        ]
        return np.array(mains, dtype=np.int64).reshape(-1, 3).T

    @cached_property
    def interactions(self) -> dict[Coefficient, int]:
        """Where the others stand."""
        return {
            own: place for own, place in self.regressions.items() if own.observed or own.latent is not None
        }

    @cached_property
    def moderators(self) -> dict[tuple[int, ...], tuple[Floats, float, float]]:
        """For each product of observed moderators: the groups' standardised values, and its mean and SD."""
        sample, found = self.sample, {}
        for columns in {own.observed for own in self.interactions if own.observed}:
            at = list(columns)
            moderator = (sample.statistics.means[:, at] * sample.scale[at] + sample.centre[at]).prod(axis=1)
            mean, sd = float(moderator.mean()), float(moderator.std())
            found[columns] = ((moderator - mean) / sd, mean, sd)
        return found

    @cached_property
    def squared(self) -> Integers:
        """Where the variances stand that are the square of one coordinate."""
        return np.r_[self.at.unique, self.at.dispersion]

    @cached_property
    def may_be_zero(self) -> np.ndarray:
        """Mark the coordinates (k,) that are zero on the boundary."""
        marks = np.zeros(self.size, dtype=bool)
        row, column, level = self.entries
        has_items = np.isin(row, np.array(self.structure.owners)[self.structure.items])
        marks[self.at.covariances] = (row == column) & ((level > 0) | has_items)
        marks[self.squared] = True
        return marks

    def roots(self, points: Floats) -> Floats:
        """Spread the roots of `points` (k, ...) into matrices (sources, sources, levels, ...)."""
        n = len(self.rank)
        roots = np.zeros((n, n, self.structure.depth, *points.shape[1:]))
        roots[tuple(self.entries)] = points[self.at.covariances]
        return roots

    def standard(self, points: Floats) -> Floats:
        """Return the standard parameters of `points` (count, k)."""
        standard = points.copy()
        standard[:, self.at.covariances] = gram(self.roots(points.T))[tuple(self.entries)].T
        standard[:, self.squared] **= 2
        return standard

    def point(self, standard: Floats) -> Floats:
        """Undo `standard`, for parameters (k,). Where a covariance matrix has no root, the point has NaN."""
        point, covs = standard.copy(), standard[self.at.covariances]
        roots = self.roots(np.zeros(self.size))
        row, column, level = self.entries
        for j in np.lexsort((self.rank[column], self.rank[row])):  # Cholesky's order
            a, b, root = row[j], column[j], roots[..., level[j]]
            left = covs[j] - root[a] @ root[b]
            if a == b:
                root[a, a] = np.sqrt(max(left, 0.0)) if left > -_ROUNDING else np.nan
            elif root[b, b] > _ROUNDING:
                root[a, b] = left / root[b, b]
        point[self.at.covariances] = roots[tuple(self.entries)]
        with np.errstate(invalid="ignore"):
            point[self.squared] = np.sqrt(standard[self.squared])
        return point

    def values(self, standard: Floats) -> Floats:
        """Take standard parameters (..., k) to the data's scale."""
        return standard @ self.back.T + self.origin

    def point_of(self, values: Floats) -> Floats:
        """Return the point of `values` (k,). An undefined slope counts as zero."""
        return self.point(np.linalg.solve(self.back, np.nan_to_num(values) - self.origin))

    @cached_property
    def response_scale(self) -> Floats:
        """What each response was divided by. A linear predictor keeps its scale."""
        scale = self.sample.scale[self.structure.p :].copy()
        if self.structure.family is not None:
            scale[-1] = 1.0
        return scale

    @cached_property
    def response_centre(self) -> Floats:
        """What was subtracted from each response."""
        centre = self.sample.centre[self.structure.p :].copy()
        if self.structure.family is not None:
            centre[-1] = 0.0
        return centre

    @cached_property
    def column_scale(self) -> Floats:
        """What each main column was divided by."""
        constructs = self.response_scale[self.structure.firsts]
        return np.concatenate([self.sample.scale[: self.structure.p], constructs.repeat(3)])

    @cached_property
    def source_scale(self) -> Floats:
        """What takes each standard source to the data's scale."""
        constructs = self.response_scale[self.structure.firsts]
        slopes = [constructs[own.outcome] / self.column_scale[own.column] for own in self.structure.slopes]
        return np.concatenate([constructs, slopes])

    @cached_property
    def back(self) -> Floats:
        """The matrix (k, k) of ``values = back @ standard + origin``."""
        structure, at, scale, sources = self.structure, self.at, self.response_scale, self.source_scale
        factors = np.ones(self.size)
        for own, place in self.regressions.items():
            factors[place] = sources[own.outcome] / self.column_scale[own.column]
            if own.latent is not None:
                factors[place] /= sources[own.latent]
            if own.observed:
                factors[place] /= self.moderators[own.observed][2]
        factors[at.covariances] = sources[self.entries[0]] * sources[self.entries[1]]
        factors[at.loadings] = (scale / sources[list(structure.owners)])[self.later_items]
        factors[at.unique] = scale[self.unique[0]] ** 2
        factors[at.means] = scale[self.later_items]
        back = np.diag(factors)

        # Centring a moderator moved the slope that it moderates, and centring a further term the constant.
        for own, place in self.regressions.items():
            if own.observed:
                moderated = self.regressions[own._replace(observed=())]
                back[moderated, place] = -self.moderators[own.observed][1] * factors[place]
            elif 0 < own.column < structure.p:
                shift = self.sample.centre[own.column] * factors[place]
                if (constant := Coefficient(own.outcome, 0)) in self.regressions:
                    back[self.regressions[constant], place] = -shift
                else:
                    back[at.cuts, place] = shift
        return back

    @cached_property
    def origin(self) -> Floats:
        """The vector (k,) of the same equation: the responses' means."""
        origin = np.zeros(self.size)
        place, column, outcome = self.mains
        origin[place[column == 0]] = self.response_centre[self.structure.firsts[outcome[column == 0]]]
        origin[self.at.means] = self.response_centre[self.later_items]
        return origin
