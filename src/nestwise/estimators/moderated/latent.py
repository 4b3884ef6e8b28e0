"""The latent two-level model with cross-level interactions and random slopes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nestwise.estimators.contextual.parameters import Parts, joint_form
from nestwise.estimators.contextual.rows import LevelSplit
from nestwise.estimators.contextual.sample import Sample
from nestwise.estimators.estimate import Estimate, Model, NoEstimate
from nestwise.estimators.moderated.likelihood import SlopesBlocks, SlopesLikelihood
from nestwise.estimators.moderated.manifest import ManifestSlopesModel
from nestwise.estimators.surface import Surface, SurfaceModel, as_point, inner_root
from nestwise.inference.whitening import whiten_nested
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.pointwise import gram
from nestwise.numerics.runs import run_codes
from nestwise.numerics.symmetric import covariance_root, normal_effects


class _Coding(NamedTuple):
    """How the coefficients stand in the likelihood, whose `moderators` (k, groups) are standardised.

    Each has a `place` in gamma and B, laid end to end. `back` takes those entries to the data's scale.
    """

    moderators: Floats
    place: Integers
    back: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class LatentSlopesModel(SurfaceModel, Model):
    """The terms of a `manifest` model, with its predictors split at their latent means.

    Each product has at most one split factor, and then others that are measured on groups. Each random slope
    is a split term's. The parameters are the manifest model's, and then those of the predictors in the order
    of the latent model without slopes.
    """

    manifest: ManifestSlopesModel

    @property
    def n_coef(self) -> int:
        return self.manifest.n_coef

    @property
    def n_params(self) -> int:
        p, m = self._shape
        return self.manifest.n_params + m * (m + 1) + p * m

    @property
    def n_clusters(self) -> int:
        return self.manifest.n_clusters

    @property
    def kind(self) -> str:
        return "joint"

    def fit(self) -> Estimate:
        (p, m), coding = self._shape, self._coding
        plain = replace(self.manifest.plain, latent=True)
        latent = plain.fit().values
        entries = np.zeros(p + 2 * m * len(coding.moderators), dtype=bool)
        entries[coding.place] = True
        slopes = entries[p:].reshape(2, m, -1)
        # As without slopes, a predictor whose latent mean has no variance is fitted without that part.
        live = np.array(
            [slopes[0, :, 0], slopes[1, :, 0] & np.isfinite(plain.parts(latent).coef[p + 1 :: 3])]
        )
        slopes &= live[..., None]
        q, effects = len(self._effects), np.zeros((m + 1, len(self._effects)), dtype=bool)
        effects[self._effects] = np.tri(q, dtype=bool) & (
            self.manifest.blocks[:, None] == self.manifest.blocks
        )
        triangles = np.tri(m, dtype=bool) & live[:, :, None] & live[:, None]
        free = SlopesBlocks(np.ones((p, m), bool), entries[:p], slopes, triangles, effects, np.ones(1, bool))
        roots = SlopesBlocks._make(np.zeros_like(mask) for mask in free)
        roots.roots[1], roots.effects[self._effects] = np.eye(m), np.eye(q)

        found = self._maximum(free, roots, self._start(latent[plain.n_coef + 2 :], live))
        known = np.append(entries[coding.place], np.ones(self.n_params - self.n_coef, bool))
        blank = np.where(known, 1.0, np.nan)
        return replace(
            found,
            status=found.status if live.all() else status.BOUNDARY,
            llf=found.llf - self._log_scale,
            values=found.values * blank,
            cov=found.cov * np.outer(blank, blank),
            jacobian=found.jacobian * blank[:, None],
        )

    def loglik(self, values: Floats) -> float:
        return self._likelihood.accurate(as_point(self._blocks(values)))[1] - self._log_scale

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        """Draw the split predictors and the outcome (size, rows, m + 1)."""
        p, sample, blocks = self._shape[0], self._sample, self._blocks(values)
        codes = run_codes(self.manifest.starts)
        levels = zip(blocks.roots, self._known_parts(blocks), (np.arange(len(codes)), codes), strict=True)
        within, between = (
            known + normal_effects(rng, root @ root.T, size, units[-1] + 1)[:, units]
            for root, known, units in levels
        )
        u = normal_effects(rng, blocks.effects @ blocks.effects.T, size, self.n_clusters)[:, codes]
        slopes = (blocks.slopes @ self._coding.moderators[:, codes]).mT
        y = self._further @ blocks.further + u[..., 0] + blocks.residual * rng.standard_normal(u.shape[:2])
        y += (within * (slopes[0] + u[..., 1:]) + between * slopes[1]).sum(axis=2)
        drawn = np.concatenate([blocks.paths[0] + within + between, y[..., None]], axis=2)
        return drawn * sample.scale[p:] + sample.centre[p:]

    def with_outcome(self, outcome: Floats) -> Self:
        if outcome.ndim == 1:
            outcome = np.column_stack([self.manifest.plain.table.table[:, self._shape[0] : -1], outcome])
        return replace(self, manifest=self.manifest.with_outcome(outcome))

    def effects(self, estimate: Estimate) -> tuple[Floats, ...]:
        return (self._expected(estimate.values)[1][:, self._effects] * self._effect_scale,)

    def effect_errors(self, estimate: Estimate) -> tuple[Floats, ...]:
        return (np.sqrt(self._expected(estimate.values)[2][:, self._effects].clip(0)) * self._effect_scale,)

    def explained(self, values: Floats) -> tuple[Floats, Floats]:
        """Return each row's mean given its further terms, and the variance that x[L2] and x[L1] add to it."""
        blocks, sample = self._blocks(values), self._sample
        slopes = (blocks.slopes @ self._coding.moderators[:, run_codes(self.manifest.starts)]).mT
        mean = self._further @ blocks.further + (self._known_parts(blocks) * slopes).sum(axis=(0, 2))
        added = ((slopes @ blocks.roots) ** 2).sum(axis=2).mean(axis=1)[::-1]
        return mean * sample.scale[-1] + sample.centre[-1], added * sample.scale[-1] ** 2

    def effect_spread(self, values: Floats) -> Floats:
        """Return the SD (q,) of each random effect's column: of x[L1], or zero for the intercept."""
        blocks = self._blocks(values)
        variances = self._known_parts(blocks)[0].var(axis=0) + (blocks.roots[0] ** 2).sum(axis=1)
        return np.append(0.0, np.sqrt(variances) * self._sample.scale[self._shape[0] : -1])[self._effects]

    def working(self, estimate: Estimate) -> Working:
        """Whiten the manifest model's design, which has the same terms."""
        model = self.manifest
        precision = np.full(len(model.y), 1 / estimate.values[model.n_params - 1])
        rows = whiten_nested(model.x * np.sqrt(precision[0]), model.loadings(estimate.values, precision))
        return Working.of(rows, model.starts)

    def parts(self, values: Floats) -> Parts:
        """Name the main effects, the variances of residual and intercept, and the predictors' parameters."""
        plain = replace(self.manifest.plain, latent=True)
        own = plain.parts(np.concatenate([np.zeros(plain.n_coef + 2), values[self.manifest.n_params :]]))
        return self.manifest.parts(values)._replace(predictors=own.predictors, paths=own.paths)

    def split(self, values: Floats) -> tuple[LevelSplit, Floats, Floats]:
        """Return the split at the latent means, with each group's expected own part, and none above."""
        (p, _), sample = self._shape, self._sample
        means, paths = sample.statistics.means, self._blocks(values).paths
        own = means[:, p:-1] - self._expected(values)[0] - means[:, :p] * (sample.levels[:p] != 0) @ paths
        return LevelSplit(sample, self.parts(values)), own * sample.scale[p:-1], np.zeros_like(own)

    @property
    def _sample(self) -> Sample:
        return self.manifest.plain.sample

    @property
    def _shape(self) -> tuple[int, int]:
        m = self.manifest.plain.m
        return len(self._sample.levels) - m - 1, m

    @property
    def _log_scale(self) -> float:
        return len(self.manifest.y) * float(np.log(self._sample.scale[self._shape[0] :]).sum())

    @cached_property
    def _further(self) -> Floats:
        """The rows' standardised further terms (rows, p)."""
        sample = self._sample
        return ((self.manifest.plain.table.table - sample.centre) / sample.scale)[:, : self._shape[0]]

    def _known_parts(self, blocks: SlopesBlocks) -> Floats:
        """Return what the further terms predict (2, rows, m) of x[L1] and x[L2]."""
        levels = self._sample.levels[: self._shape[0]]
        return np.array([self._further * (levels == level) @ blocks.paths for level in (0, 1)])

    @cached_property
    def _effects(self) -> Integers:
        """Each random effect's place in u: 0 for the intercept."""
        effects, terms = np.zeros(self.manifest.z.shape[1], dtype=np.int64), self.manifest.plain.terms
        for effect, column in self.manifest.products.random.items():
            effects[effect] = 1 + (terms[column] - self._shape[0]) // 3
        return effects

    @property
    def _random(self) -> Integers:
        return self._effects[self._effects > 0] - 1

    @property
    def _effect_scale(self) -> Floats:
        scale = self._sample.scale
        return scale[-1] / np.append(1.0, scale[self._shape[0] : -1])[self._effects]

    @cached_property
    def _likelihood(self) -> SlopesLikelihood:
        return SlopesLikelihood(self._sample, self._shape[1], self._coding.moderators, self._random)

    @cached_property
    def _coding(self) -> _Coding:
        (p, m), sample, plain = self._shape, self._sample, self.manifest.plain
        products = [sorted(plain.terms[list(factors)].tolist()) for factors in self.manifest.products.fixed]
        kinds = list(dict.fromkeys([(), *(tuple(own[:-1]) for own in products)]))
        groups = plain.table.table[plain.table.starts[:-1]]
        moderators = np.array([groups[:, kind].prod(axis=1) for kind in kinds])
        centre, scale = moderators.mean(axis=1), moderators.std(axis=1)
        centre[0], scale[0] = 0.0, 1.0
        place, back = np.empty(len(products), dtype=np.int64), np.zeros((len(products),) * 2)
        for i, (*others, last) in enumerate(products):
            if last < p:
                place[i], back[i, i] = last, sample.scale[-1] / sample.scale[last]
                back[products.index([0]), i] -= sample.centre[last] * back[i, i]
                continue
            (a, level), k = divmod(last - p, 3), kinds.index(tuple(others))
            place[i] = p + (level * m + a) * len(kinds) + k
            back[i, i] = sample.scale[-1] / (sample.scale[p + a] * scale[k])
            back[products.index([last]), i] -= centre[k] * back[i, i]
        return _Coding((moderators - centre[:, None]) / scale[:, None], place, back)

    def _maximum(self, free: SlopesBlocks, roots: SlopesBlocks, start: SlopesBlocks) -> Estimate:
        """Search with ever more points, until a finer rule changes nothing at the maximum."""
        likelihood = self._likelihood.accurate(as_point(start))[0]
        while True:
            surface = Surface(free, roots, likelihood, self._values, self.n_clusters)
            try:
                found = surface.maximum(self, start)
            except NoEstimate:  # a rule that is too coarse has scores that do not match its values
                if (finer := likelihood.finer()) is None:
                    raise
                likelihood = finer
                continue
            enough, llf = likelihood.accurate(surface.blocks(found.point[1][None]))
            if enough is likelihood:
                return replace(found, llf=llf)
            likelihood = enough

    def _start(self, predictors: Floats, live: np.ndarray) -> SlopesBlocks:
        """Take the manifest fit, and correct its between slopes by the means' typical reliability."""
        start = self._blocks(np.append(self.manifest.fit().values, predictors))
        start.roots[:] = [inner_root(root @ root.T, own) for root, own in zip(start.roots, live, strict=True)]
        effects = start.effects[self._effects]
        start.effects[self._effects] = inner_root(effects @ effects.T, np.ones(len(effects), bool))
        within, between = (start.roots**2).sum(axis=2)[..., None]
        reliability = (between / (between + within / self._sample.statistics.sizes)).mean(axis=1)[:, None]
        start.slopes[1] = start.slopes[0] + (start.slopes[1] - start.slopes[0]) / reliability.clip(0.4)
        return start

    def _values(self, blocks: SlopesBlocks) -> Floats:
        (p, m), centre, scale = self._shape, self._sample.centre, self._sample.scale
        paths, further, slopes, roots, effects, residual = (block[..., 0] for block in blocks)
        coef = (
            self._coding.back
            @ np.vstack([further, *slopes.reshape(-1, *slopes.shape[2:])])[self._coding.place]
        )
        coef[0] += centre[-1]
        t = gram(effects[self._effects] * self._effect_scale[:, None, None])[tuple(self.manifest.pairs.T)]
        sigma = np.stack([gram(root * scale[p:-1, None, None]) for root in roots[::-1]], axis=2)
        paths = paths * (scale[p:-1] / scale[:p, None])[..., None]
        paths[0] += centre[p:-1, None] - np.tensordot(centre[:p], paths, 1)
        return np.vstack([coef, t, (residual * scale[-1]) ** 2, *sigma[np.tril_indices(m)], *paths])

    def _blocks(self, values: Floats) -> SlopesBlocks:
        (p, m), sample, coding, parts = self._shape, self._sample, self._coding, self.parts(values)
        entries, coef = np.zeros(p + 2 * m * len(coding.moderators)), np.nan_to_num(values[: self.n_coef])
        coef[0] -= sample.centre[-1]
        entries[coding.place] = np.linalg.solve(coding.back, coef)
        effects = np.zeros((m + 1, len(self._effects)))
        effects[self._effects] = (
            covariance_root(self.manifest.effects_cov(values)) / self._effect_scale[:, None]
        )
        return SlopesBlocks(
            joint_form(parts, sample)[0][:, :m],
            entries[:p],
            entries[p:].reshape(2, m, -1),
            np.array([covariance_root(cov) for cov in parts.predictors[:2]]) / sample.scale[p:-1, None],
            effects,
            np.sqrt(parts.residual[:1]) / sample.scale[-1],
        )

    def _expected(self, values: Floats) -> list[Floats]:
        """Return each group's expected D (groups, m) and u (groups, 1 + m), and the variances of u."""
        point = as_point(self._blocks(values))
        return [part[:, 0].T for part in self._likelihood.accurate(point)[0].evaluate(point)[2:]]
