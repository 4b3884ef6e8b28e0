"""The latent model of a recursive system: items, several equations, any outcome, and the stabilised slope.

It is one more mapping to the `Moments` of `general.py`. With one normal outcome of the rows and no items, it
is the model of `latent/model.py`, which is faster and is tested against it.

=======================  ===============================================================================
`structure`, `layout`    What the system has, and where each parameter stands
`groups`, `implied`      Parameters to each group's matrices, those to moments, and the chain rule back
`penalty`                What the stabilised fit adds
`surface`                The chain, which `search` maximises from `starts`
`posterior`, `draws`     What follows a fit; as do `described`, `working` and `invariance`
=======================  ===============================================================================
"""

import math
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nestwise.estimators.estimate import Estimate, Model, NoEstimate
from nestwise.estimators.families import Family
from nestwise.estimators.latent.cells import Cells, cell_rows
from nestwise.estimators.latent.discrete import Outcomes
from nestwise.estimators.latent.implied import GroupDesign
from nestwise.estimators.latent.rows import ContextualRows
from nestwise.estimators.latent.sample import Sample
from nestwise.estimators.latent.shares import FullSizes, Shares
from nestwise.estimators.latent.system.described import Description
from nestwise.estimators.latent.system.draws import draw
from nestwise.estimators.latent.system.implied import of_clusters
from nestwise.estimators.latent.system.layout import Layout
from nestwise.estimators.latent.system.posterior import SystemPosterior
from nestwise.estimators.latent.system.search import maximise
from nestwise.estimators.latent.system.starts import starts
from nestwise.estimators.latent.system.structure import Structure
from nestwise.estimators.latent.system.surface import SystemSurface
from nestwise.estimators.latent.system.working import working_model
from nestwise.estimators.latent.terms import Terms
from nestwise.estimators.latent.unrestricted import overall_weights
from nestwise.estimators.latent.working import largest_leverage
from nestwise.estimators.parameters import Parameters
from nestwise.inference.profile import Tangent, Tangents
from nestwise.inference.survey import Weights
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_codes, run_sums


@dataclass(frozen=True, kw_only=True, eq=False)
class SystemModel(Model):
    """A `structure` on some `rows`, whose columns are the further terms and the responses.

    Attributes
    ----------
    sizes
        The groups' full sizes, if the mean of all their members acts.
    manifest : bool
        Whether the rows are all the members, so that the observed means act.
    stabilised : bool
        Whether the likelihood gets the `penalty`.
    offset : (rows,)
        That of a discrete outcome, which the last column holds as its family codes it.
    """

    structure: Structure
    rows: ContextualRows
    sizes: FullSizes | None = None
    manifest: bool = False
    stabilised: bool = False
    offset: Floats | float = 0.0

    @property
    def n_coef(self) -> int:
        return self.layout.at.cuts.stop

    @property
    def n_params(self) -> int:
        return self.layout.size

    @property
    def n_clusters(self) -> int:
        return len(self.rows.first) - 1

    @property
    def kind(self) -> str:
        return "joint" if self.rows.weights is None else "pseudo"

    @property
    def terms(self) -> Terms:
        """The terms of the final outcome."""
        return self.structure.equations[self.structure.q - 1]

    @property
    def family(self) -> Family | None:
        """That of the final outcome, unless it is normal."""
        return self.structure.family

    @property
    def y(self) -> Floats:
        """The final outcome's observed values, one for each unit on which it is measured."""
        return self.rows.table[self._outcome_weights > 0, -1]

    @cached_property
    def sample(self) -> Sample:
        """The statistics of the rows."""
        return self.rows.summarised()

    @cached_property
    def layout(self) -> Layout:
        """Where each parameter stands."""
        return Layout(self.structure, self.sample)

    @property
    def is_tuned(self) -> bool:
        return self._surface.is_shared

    def fit(self) -> Estimate:
        layout, found = self.layout, maximise(self._surface, self._starts())
        values, jacobian = layout.values(found.standard), layout.back @ found.jacobian
        values[found.undefined], jacobian[found.undefined] = np.nan, np.nan
        cov, llf = jacobian @ found.bread @ jacobian.T, found.llf + self._constant
        return Estimate(self, found.status, llf, values, cov, found.bread, jacobian, point=found)

    def loglik(self, values: Floats) -> float:
        point = self.layout.point_of(values)
        if not np.isfinite(point).all():
            return np.nan
        with np.errstate(all="ignore"):
            return (self._kept or self._surface.settled(point)).loglik(point) + self._constant

    def tangents(self, estimate: Estimate) -> Tangents | None:
        layout = self.layout
        surface = replace(estimate.point.surface, free=self._surface.free, stabilised=False)

        def tangent(values: Floats) -> Tangent:
            point = layout.point_of(values)
            (llf,), (score,) = surface.total(point[None], np.zeros(1, dtype=np.int64))
            return Tangent(llf + self._constant, score, layout.back @ surface.jacobian(point))

        return tangent

    def with_rule_of(self, estimate: Estimate) -> Self:
        other = copy(self)
        vars(other)["_kept"] = replace(estimate.point.surface, free=self._surface.free)
        return other

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        """Draw the responses (size, rows, d)."""
        drawn = draw(self.layout, self._design, self.rows, self.layout.point_of(values), rng, size)
        if (family := self.structure.family) is not None:
            outcomes = family.draw(drawn[..., -1] + self.offset, values[self.layout.own], rng)
            drawn[..., -1] = outcomes[:, self._outcome_units[run_codes(self._outcome_units)]]
        return drawn

    def with_outcome(self, outcome: Floats) -> Self:
        return replace(self, rows=self.rows.with_responses(outcome))

    def with_weights(self, weights: Weights) -> Self:
        return replace(self, rows=self.rows.with_weights(weights))

    def with_family(self, family: Family) -> Self:
        """Return the same model with another family, which codes the outcome alike."""
        return replace(self, structure=replace(self.structure, family=family))

    def with_parameters(self, parameters: Parameters) -> Self:
        """Return the model with this table, and with the statistics that it has already."""
        named = replace(self, parameters=parameters)
        vars(named).update(sample=self.sample, layout=self.layout)
        return named

    def described(self, values: Floats) -> Description:
        """Return what these parameters say of the constructs."""
        return Description(self.layout, self._design.shares, values)

    def posterior(self, estimate: Estimate) -> SystemPosterior:
        """Return what the data say of all that is not observed."""
        return SystemPosterior(estimate.point.surface, estimate.point.whole)

    def residual_variances(self, values: Floats) -> Floats:
        """Return each construct's residual variance (q, 3) by level, on the scale of any link."""
        structure = self.structure
        variances = self.described(values).sources.diagonal(axis1=1, axis2=2).T[: structure.q].copy()
        if structure.family is not None:
            mean = float(np.average(self.rows.table[:, -1], weights=self.rows.overall_weights()))
            variances[-1, structure.levels[-1]] = structure.family.latent_variance(
                values[self.layout.own], mean
            )
        return variances

    def effect_sources(self) -> dict[int, list[int]]:
        """Return the sources that are the final outcome's random effects, by level from the top."""
        structure, terms, final = self.structure, self.terms, self.structure.q - 1
        slopes = iter(structure.q + j for j, own in enumerate(structure.slopes) if own.outcome == final)
        found: dict[int, list[int]] = {}
        for column, level in zip(terms.effects, terms.effect_levels, strict=True):
            if level > structure.levels[-1]:
                found.setdefault(level, []).append(next(slopes) if column else final)
        return found

    def effects(self, estimate: Estimate) -> tuple[Floats, ...]:
        posterior = self.posterior(estimate)
        return tuple(posterior.sources(level)[0][:, own] for level, own in self.effect_sources().items())

    def effect_errors(self, estimate: Estimate) -> tuple[Floats, ...]:
        posterior = self.posterior(estimate)
        return tuple(posterior.sources(level)[1][:, own] for level, own in self.effect_sources().items())

    def scores(self, estimate: Estimate) -> Floats:
        return estimate.point.scores

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        values = self.layout.values(estimate.point.without(clusters))
        values[:, estimate.point.undefined] = np.nan
        return values

    def working(self, estimate: Estimate) -> Working:
        return working_model(self.structure, *self._composites, self.residual_variances(estimate.values))

    def single_cluster_terms(self, estimate: Estimate) -> tuple[int, ...]:
        at_observed_means = self._composites[1].at_observed_means(self.structure.p)[0]
        if not self.layout.interactions and largest_leverage(at_observed_means.statistics) < 0.999:
            return ()  # least squares finds a leverage of 1 too, and much sooner
        return super().single_cluster_terms(estimate)

    @cached_property
    def _composites(self) -> tuple[ContextualRows, Sample]:
        """The rows and their statistics, with the mean of each construct's items in their place."""
        structure, p = self.structure, self.structure.p
        if not len(structure.items):
            return self.rows, self.sample
        means = np.add.reduceat(self.rows.table[:, p:], structure.firsts, axis=1) / np.bincount(
            structure.owners
        )
        rows = replace(self.rows, table=np.hstack([self.rows.table[:, :p], means]), seen=None)
        return rows, rows.summarised()

    @cached_property
    def _normal_rows(self) -> ContextualRows:
        """The rows that the normal likelihood sees: no linear predictor, and a cluster's value once."""
        rows, structure = self.rows, self.structure
        if structure.family is None and not len(of_clusters(structure)):
            return rows
        seen = np.ones((len(rows.table), structure.d), dtype=bool) if rows.seen is None else rows.seen.copy()
        groups = run_codes(rows.starts)
        for response in of_clusters(structure):
            first_seen = self._first_marked(seen[:, response], rows.starts[rows.first])
            seen[:, response] = np.isin(groups, groups[first_seen])
        seen[:, -1] &= structure.family is None
        return replace(rows, seen=seen)

    @cached_property
    def _design(self) -> GroupDesign:
        data, sizes, p = self.sample.statistics, self.sizes, self.structure.p
        if self.manifest:
            groups = run_sums(data.group_weights, data.first)
            sizes = FullSizes(data.sizes, groups if self.structure.depth == 3 else np.inf * groups)
        return GroupDesign(Cells.of(self._normal_rows, self.sample, p), Shares.of(self.sample, sizes), p)

    @cached_property
    def _surface(self) -> SystemSurface:
        return SystemSurface.of(self.layout, self._design, self.stabilised, self._outcomes)

    @cached_property
    def _kept(self) -> SystemSurface | None:
        """The surface on whose rules a fit settled, if `loglik` is to keep those."""
        return None

    @cached_property
    def _outcome_units(self) -> Integers:
        """Where the units start on which the final outcome is measured."""
        rows = self.rows
        return [np.arange(len(rows.table) + 1), rows.starts, rows.starts[rows.first]][
            self.structure.levels[-1]
        ]

    @cached_property
    def _outcome_weights(self) -> Floats:
        """The power of each row's discrete outcome inside its group. That of a group counts in one row."""
        rows, level = self.rows, self.structure.levels[-1]
        seen = np.ones(len(rows.table), dtype=bool) if rows.seen is None else rows.seen[:, -1]
        weights = np.zeros(len(seen))
        weights[self._first_marked(seen, self._outcome_units)] = 1.0
        if rows.weights is not None and level == 0:
            weights *= rows.weights.rows
        if rows.weights is not None and level == 2:  # a cluster's outcome is not weighted with its group
            weights /= rows.weights.groups[run_codes(rows.starts)]
        return weights

    @cached_property
    def _outcomes(self) -> Outcomes | None:
        family, sample, p = self.structure.family, self.sample, self.structure.p
        if family is None:
            return None
        order, cell_starts, _, _ = cell_rows(self._normal_rows, self.structure.d)
        table = self.rows.table[order]
        columns = ((table - sample.centre) / sample.scale).T[:, None].copy()
        columns[-1] = 0.0
        offset, weights = np.broadcast_to(self.offset, len(table))[order], self._outcome_weights[order]
        inside = columns[self._design.inside]
        return Outcomes(family.take(order), cell_starts, table[:, -1], offset, weights, inside, columns[p:])

    @cached_property
    def _constant(self) -> float:
        """What standardising the responses took from the log-likelihood, and what a cluster's value adds."""
        data, scale = self.sample.statistics, self.layout.response_scale
        observed, weights = self._design.cells.observed[:, 0].copy(), data.group_weights
        constant, high = 0.0, of_clusters(self.structure)
        if len(high):  # it stands in a group, with that group's weight as its variance and its power
            excess = np.log(2 * math.pi * weights) - math.log(2 * math.pi) / weights
            constant = 0.5 * observed[high].sum(axis=0) * excess @ overall_weights(data)
            observed[high] /= weights
        return float(constant - np.log(scale) @ observed @ overall_weights(data))

    def _starts(self) -> Floats:
        family, y = self.structure.family, self.rows.table[:, -1]
        if family is None:
            return starts(self.layout)
        if (
            family.take(self._outcome_weights > 0).is_degenerate(self.y)
            or len(np.unique(self.y)) <= family.n_cuts
        ):
            raise NoEstimate(status.NOT_IDENTIFIED)
        constant, own = family.start(y, self._outcome_weights, self.offset)
        steepness = family.mean_slope(np.array([constant + np.mean(self.offset)]), own)[0]
        return starts(self.layout, constant, own, float(family.observed(y).std() / steepness))

    @staticmethod
    def _first_marked(marks: np.ndarray, bounds: Integers) -> Integers:
        """Return the first marked row of each unit that has one."""
        marked = np.flatnonzero(marks)
        return marked[np.unique(run_codes(bounds)[marked], return_index=True)[1]]
