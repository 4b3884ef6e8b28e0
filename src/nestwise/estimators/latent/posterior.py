"""What the data say of all that a latent model does not observe: parts, random effects and missing values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nestwise.estimators.latent.general import Evaluation, invert_seen
from nestwise.estimators.latent.implied import Implied
from nestwise.estimators.latent.likelihood import LatentLikelihood, Roots
from nestwise.estimators.latent.rows import ContextualRows, OwnParts
from nestwise.numerics.arrays import Floats
from nestwise.numerics.pointwise import matvec, transpose
from nestwise.numerics.runs import run_codes


@dataclass(frozen=True, eq=False)
class Posterior:
    """The means given the data, on the data's scale, at one point of `roots`.

    Given the random slopes they are those of a normal model. These are averaged over the slopes' posterior.
    """

    likelihood: LatentLikelihood
    roots: Roots

    def own_parts(self) -> OwnParts:
        """Return each group's expected parts."""
        design, sample = self.likelihood.design, self.likelihood.scaling.sample
        expected = np.zeros((2, self.likelihood.terms.m, design.above.shape[-1]))
        for _, probabilities, implied, evaluation in self._nodes():
            parts = np.array(implied.expected_parts(evaluation.derivatives().mean))
            expected += (design.cells.for_groups(probabilities) * parts).sum(axis=2)

        # In a limited group, a further term's mean moves up a level, and takes along what it predicts.
        further, levels = sample.statistics.means[:, : design.p].T, sample.levels[: design.p, None]
        moved = design.shares.further_parts(design.p)[1:] - [further * (levels == 1), further * (levels == 2)]
        expected += self.roots.paths[..., 0, 0].T @ moved
        return OwnParts(*expected.mT * sample.scale[design.p : -1])

    def effects(self) -> tuple[tuple[Floats, ...], tuple[Floats, ...]]:
        """Return the means and the SDs (units, effects) of each level's random effects, outermost first.

        Given t, what is left of an intercept has the variance v. If the likelihood's derivative by the
        unit's mean is q, and by v is D, it has the mean ``v q`` and the mean square ``v + 2 v^2 D``.
        """
        terms, cells = self.likelihood.terms, self.likelihood.design.cells
        root = self.roots.effects[..., 0, 0]
        top = terms.effect_levels[0]
        units = [len(cells.cluster_weights if k == top else cells.group_weights) for k in terms.effect_levels]
        means, squares = [np.zeros(count) for count in units], [np.zeros(count) for count in units]
        for t, probabilities, _, evaluation in self._nodes():
            by = evaluation.derivatives()
            for effect, level in enumerate(terms.effect_levels):
                mean = np.tensordot(root[effect, terms.slopes], t, 1) if level == top else 0.0
                square = mean**2
                if terms.effects[effect] == 0:
                    if level == 1:
                        q = by.mean[-1] / cells.group_weights
                        by_variance = by.between[-1, -1] / cells.group_weights
                    else:
                        q, by_variance = cells.by_cluster(by.mean[-1]), by.top[terms.m, terms.m]
                    variance = root[effect, effect] ** 2
                    square += 2 * mean * variance * q + variance + 2 * variance**2 * by_variance
                    mean += variance * q
                weights = probabilities if level == top else cells.for_groups(probabilities)
                means[effect] += (weights * mean).sum(axis=0)
                squares[effect] += (weights * square).sum(axis=0)

        scale, by_level, errors = self.likelihood.scaling.effect_scale, [], []
        for level in dict.fromkeys(terms.effect_levels):
            own = np.flatnonzero(np.array(terms.effect_levels) == level)
            mean, square = (np.column_stack([part[effect] for effect in own]) for part in (means, squares))
            by_level.append(mean * scale[own])
            errors.append(np.sqrt((square - mean**2).clip(0)) * scale[own])
        return tuple(by_level), tuple(errors)

    def responses(self, rows: ContextualRows) -> Floats:
        """Return the split predictors and the outcome (rows, m + 1), with its mean in each hole."""
        assert rows.seen is not None
        design, sample, p = self.likelihood.design, self.likelihood.scaling.sample, self.likelihood.terms.p
        holes = np.flatnonzero(~rows.seen.all(axis=1))
        groups = run_codes(rows.starts)[holes]
        columns = ((rows.table[holes] - sample.centre) / sample.scale).T[:, None]
        seen = rows.seen[holes].T[:, None] * design.cells.noisy

        def for_rows(values: Floats) -> Floats:
            return values if values.shape[-1] == 1 else values[..., groups]

        expected = np.zeros((len(seen), len(holes)))
        for _, probabilities, implied, evaluation in self._nodes():
            moments = implied.moments
            mean = for_rows(moments.mean + evaluation.expected_effects())
            mean += matvec(transpose(for_rows(moments.coef)), columns[design.inside])
            within = for_rows(moments.within)  # and the regression on what the row itself shows
            mean += matvec(within, matvec(invert_seen(within, seen)[0], columns[p:] - mean))
            expected += (for_rows(design.cells.for_groups(probabilities)) * mean).sum(axis=1)

        responses = rows.table[:, p:].copy()
        filled = expected.T * sample.scale[p:] + sample.centre[p:]
        responses[holes] = np.where(rows.seen[holes], responses[holes], filled)
        return responses

    def _nodes(self) -> Iterator[tuple[Floats, Floats, Implied, Evaluation]]:
        """Yield a few nodes at a time: t (s, nodes, clusters), its probabilities, and the normal model."""
        likelihood, llf = self._settled
        if likelihood.rule is None:
            yield np.empty((0, 1, len(llf))), np.ones((1, 1)), *self._without_slopes
            return
        for _, t, log_weights in likelihood.rule.nodes(likelihood.guided(self.roots)):
            implied, evaluation = likelihood.evaluate(self.roots, t)
            yield t[:, :, 0], np.exp(log_weights[:, 0] + evaluation.llf - llf), implied, evaluation

    @cached_property
    def _settled(self) -> tuple[LatentLikelihood, Floats]:
        likelihood, llf = self.likelihood.settled(self.roots)
        return likelihood, llf / likelihood.design.cells.cluster_weights

    @cached_property
    def _without_slopes(self) -> tuple[Implied, Evaluation]:
        return self.likelihood.evaluate(self.roots, None)
