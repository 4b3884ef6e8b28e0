"""A contextual model's parameters: their order, their names, and their scale.

In order, they are the coefficients; the free entries of the random effects' covariance; the residual
variance; and, if the model is latent, the predictors' covariances and their paths. The covariances go by
entry of the lower triangle, each from the top level down, and the paths by further term.

The likelihoods work on standardised columns. The *standard* parameters are the same ones on that scale.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nestwise.estimators.latent.sample import Sample
from nestwise.estimators.latent.terms import Terms
from nestwise.numerics.arrays import Floats, Integers


class Parts(NamedTuple):
    """The parameters by name, for p further terms and m split predictors.

    Attributes
    ----------
    coef : (p + 3 m,)
        The constant, the further terms, and then each predictor's slopes from level 1 up. With interactions,
        those where the moderators are zero. A slope is NaN where its predictor has no variance.
    residual : (3,)
        The outcome's residual variance at each level, from the rows up.
    predictors : (3, m, m)
        The latent predictors' covariance at each level, given the further terms. Empty if manifest.
    paths : (p, m)
        The latent predictors' coefficients on the constant and the further terms. Empty if manifest.
    """

    coef: Floats
    residual: Floats
    predictors: Floats
    paths: Floats


@dataclass(frozen=True, eq=False)
class Order:
    """Where each parameter stands, in a model of `depth` levels in which `latent` predictors are modelled."""

    terms: Terms
    depth: int
    latent: int

    @cached_property
    def effects(self) -> slice:
        """The random effects' variances and covariances."""
        return slice(len(self.terms.fixed), len(self.terms.fixed) + len(self.terms.pairs))

    @property
    def residual(self) -> int:
        """The residual variance."""
        return self.effects.stop

    @cached_property
    def entries(self) -> tuple[Integers, Integers, Integers]:
        """The level, row and column of each of the predictors' covariances."""
        levels = range(self.depth - 1, -1, -1)
        entries = [(k, a, b) for a in range(self.latent) for b in range(a + 1) for k in levels]
        level, row, column = np.array(entries, dtype=np.int64).reshape(-1, 3).T
        return level, row, column

    @cached_property
    def predictors(self) -> slice:
        """The predictors' covariances."""
        return slice(self.residual + 1, self.residual + 1 + len(self.entries[0]))

    @cached_property
    def paths(self) -> slice:
        """The predictors' paths, which come last."""
        return slice(self.predictors.stop, self.predictors.stop + self.terms.p * self.latent)

    def parts(self, values: Floats) -> Parts:
        """Name the parameters."""
        terms = self.terms
        coef = np.full(terms.p + 3 * terms.m, np.nan)
        coef[terms.targets[terms.mains]] = values[terms.mains]

        residual = np.array([values[self.residual], 0.0, 0.0])
        effects_cov = terms.effects_cov(values[self.effects])
        for own_level, effect in terms.intercepts.items():
            residual[own_level] = effects_cov[effect, effect]

        predictors = np.zeros((3, self.latent, self.latent))
        level, row, column = self.entries
        predictors[level, row, column] = predictors[level, column, row] = values[self.predictors]
        return Parts(coef, residual, predictors, values[self.paths].reshape(terms.p, self.latent))


@dataclass(frozen=True, eq=False)
class Scaling:
    """The linear map ``values = back @ standard + origin`` from standard parameters to the data's scale."""

    order: Order
    sample: Sample

    def values(self, standard: Floats) -> Floats:
        """Take standard parameters (..., k) to the data's scale."""
        return standard @ self.back.T + self.origin

    def standard(self, values: Floats) -> Floats:
        """Take parameters (k,) to the standard scale. An undefined slope counts as zero."""
        return np.linalg.solve(self.back, np.nan_to_num(values) - self.origin)

    @cached_property
    def column_scale(self) -> Floats:
        """What each main column was divided by."""
        p, scale = self.order.terms.p, self.sample.scale
        return np.concatenate([scale[:p], np.repeat(scale[p:-1], 3)])

    @cached_property
    def effect_scale(self) -> Floats:
        """What takes each standard random effect to the data's scale."""
        return self.sample.scale[-1] / self.column_scale[list(self.order.terms.effects)]

    @cached_property
    def moderators(self) -> dict[int, tuple[Floats, float, float]]:
        """For each interaction: the groups' standardised moderator, and its mean and SD."""
        terms, sample = self.order.terms, self.sample
        found = {}
        for coefficient, factors in enumerate(terms.fixed):
            if others := list(factors[:-1]):
                columns = sample.statistics.means[:, others] * sample.scale[others] + sample.centre[others]
                moderator = columns.prod(axis=1)
                mean, sd = moderator.mean(), moderator.std()
                found[coefficient] = ((moderator - mean) / sd, mean, sd)
        return found

    @cached_property
    def back(self) -> Floats:
        """The matrix (k, k)."""
        order, terms, centre, scale = self.order, self.order.terms, self.sample.centre, self.sample.scale
        p, m = terms.p, order.latent
        _, row, column = order.entries
        factors = [
            scale[-1] / self.column_scale[terms.targets],
            self.effect_scale[terms.pairs].prod(axis=1),
            scale[-1:] ** 2,
            scale[p + row] * scale[p + column],
            (scale[p : p + m] / scale[:p, None]).ravel(),
        ]
        back = np.diag(np.concatenate(factors))

        # Centring a further term moved the constants, and centring a moderator the slope that it moderates.
        further = np.flatnonzero(terms.targets < p)
        back[0, further] -= centre[terms.targets[further]] * back[further, further]
        paths = back[order.paths].reshape(p, m, len(back))
        for term in range(1, p):
            paths[0] -= centre[term] * paths[term]
        for interaction, (_, mean, sd) in self.moderators.items():
            back[interaction] /= sd
            back[terms.fixed.index(terms.fixed[interaction][-1:])] -= mean * back[interaction]
        return back

    @cached_property
    def origin(self) -> Floats:
        """The vector (k,): the means of the outcome and of the latent predictors."""
        order, p = self.order, self.order.terms.p
        origin = np.zeros(order.paths.stop)
        origin[0] = self.sample.centre[-1]
        origin[order.paths][: order.latent] = self.sample.centre[p : p + order.latent]
        return origin
