"""The contextual model between the manifest and the latent one."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from nestwise.estimators.contextual.estimator import ContextualModel
from nestwise.estimators.contextual.parameters import Parts, coefficient_map, joint_form, parameter_map
from nestwise.estimators.contextual.sample import varying_levels
from nestwise.estimators.estimate import Estimate
from nestwise.estimators.sampled.likelihood import SampledBlocks, SampledLikelihood
from nestwise.estimators.sampled.shares import Shares
from nestwise.estimators.surface import Surface, SurfaceModel, as_point, inner_root
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats
from nestwise.numerics.pointwise import gram
from nestwise.numerics.runs import run_codes, run_sums
from nestwise.numerics.symmetric import covariance_root, normal_effects


@dataclass(frozen=True, kw_only=True, eq=False)
class SampledModel(SurfaceModel, ContextualModel):
    """A latent model in which the mean of all members of a group acts. It has that model's parameters.

    Attributes
    ----------
    members, groups : (groups,) and (clusters,)
        How many members each group has in all, and how many groups each cluster. Without a limit, infinity.
    """

    members: Floats
    groups: Floats

    def fit(self) -> Estimate:
        sample, m, p = self.sample, self.m, self._p
        manifest, latent = (
            (model := ContextualModel(sample=sample, m=m, latent=kind, terms=self.terms)).parts(
                model.fit().values
            )
            for kind in (False, True)
        )
        # A slope needs variance in its part. In a group of limited size, the level below lends it some.
        varies = varying_levels(sample, m + 1)[:, :m]
        live = varies & np.isfinite(manifest.coef[p:]).reshape(m, 3).T
        empty = np.isnan(latent.coef[p:]).reshape(m, 3).T
        for level, sizes in ((1, self.members), (2, self.groups)):
            live[level] &= ~empty[level] | (np.isfinite(sizes[0]) & live[level - 1])
        triangles = np.tri(m, dtype=bool) & live[:, :, None] & live[:, None]
        paths = (sample.levels[:p, None] >= sample.levels[p:-1]) | (sample.levels[:p, None] < 0)
        levels, above = np.arange(3) < sample.depth, np.arange(3) > 0
        free = SampledBlocks(paths, np.ones(p, dtype=bool), live, triangles, levels)
        roots = SampledBlocks(
            paths & False, ~free.further, live & False, np.eye(m, dtype=bool) & above[:, None, None], above
        )
        start = self._blocks(latent._replace(coef=manifest.coef, residual=manifest.residual))
        start = start._replace(
            roots=np.array([inner_root(r @ r.T, own) for r, own in zip(start.roots, live, strict=True)]),
            residual=inner_root(np.diag(start.residual**2), levels).diagonal(),
        )
        values = partial(_values, *parameter_map(sample, m, m + 1, self.terms, live.T.ravel()))
        found = Surface(free, roots, self._likelihood, values, len(self.members)).maximum(self, start)
        code = found.status if (live == varies).all() else status.BOUNDARY
        return replace(found, status=code, llf=found.llf - self._log_scale)

    def loglik(self, values: Floats) -> float:
        return float(self._likelihood(as_point(self._blocks(self.parts(values))))[0].sum() - self._log_scale)

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        """Draw the split predictors and the outcome (size, rows, m + 1), and the unsampled members' means."""
        sample, rows, p = self.sample, self.table, self._p
        data, shares, blocks = sample.statistics, self._likelihood.shares, self._blocks(self.parts(values))
        groups, clusters = run_codes(rows.starts), run_codes(data.first)
        sigma, further = blocks.roots @ blocks.roots.mT, (rows.table - sample.centre) / sample.scale

        def draw(level: int, count: int, multiple: Floats | float = 1.0) -> Floats:
            return normal_effects(rng, sigma[level], size, count) * np.sqrt(multiple).reshape(-1, 1)

        def summed(parts: Floats, starts: np.ndarray) -> Floats:
            return run_sums(parts.swapaxes(0, 1), starts).swapaxes(0, 1)

        r, u, v = draw(0, len(groups)), draw(1, len(clusters)), draw(2, self.n_clusters)
        own = u + summed(r, rows.starts) * shares.member[:, None]
        own += draw(0, len(clusters), shares.member * (1 - data.sizes * shares.member).clip(0))
        whole = summed(own * shares.group[:, None], data.first)
        whole += sum(draw(level, self.n_clusters, shares.unseen[level]) for level in (0, 1))
        known = shares.further_parts(data.means[:, :p], sample.levels[:p], data.sizes, data.first)
        middle = (own - whole[:, clusters] + known[1].T @ blocks.paths)[:, groups]
        top = ((v + whole)[:, clusters] + known[2].T @ blocks.paths)[:, groups]
        x = further[:, :p] @ blocks.paths + r + (u + v[:, clusters])[:, groups]
        y = further[:, :p] @ blocks.further + (x - blocks.paths[0] - middle - top) @ blocks.slopes[0]
        y += middle @ blocks.slopes[1] + top @ blocks.slopes[2]
        for sd, codes in zip(
            blocks.residual, (np.arange(len(groups)), groups, clusters[groups]), strict=True
        ):
            y += sd * rng.standard_normal((size, codes[-1] + 1))[:, codes]
        return np.concatenate([x, y[..., None]], axis=2) * sample.scale[p:] + sample.centre[p:]

    def only(self, clusters: np.ndarray) -> Self:
        members = self.members[clusters[run_codes(self.sample.statistics.first)]]
        return replace(ContextualModel.only(self, clusters), members=members, groups=self.groups[clusters])

    def part_covariances(self, values: Floats) -> Floats:
        """The mean of a limited group takes some variance from the level below."""
        (rows, groups, clusters), data = self.parts(values).predictors, self.sample.statistics
        shares, sizes = self._likelihood.shares, run_sums(data.sizes, data.first)
        middle = np.average(shares.member, weights=data.sizes) * rows
        top = np.tensordot(np.average(shares.whole(data.first), axis=1, weights=sizes), [rows, groups], 1)
        return np.array([rows - middle, groups + middle - top, clusters + top])

    def own_parts(self, values: Floats) -> tuple[tuple[Floats, Floats], tuple[Floats, Floats]]:
        sample, p, point = self.sample, self._p, as_point(self._blocks(self.parts(values)))
        *parts, u, v = (found[..., 0, :].T for found in self._likelihood.expected(point))
        middle, top = (
            (part - sample.statistics.means[:, :p] * (sample.levels[:p] == level) @ point.paths[..., 0, 0])
            * sample.scale[p:-1]
            for level, part in enumerate(parts, 1)
        )
        return (middle, top), (u * sample.scale[-1], v * sample.scale[-1])

    @cached_property
    def _likelihood(self) -> SampledLikelihood:
        shares = Shares.of(self.members, self.groups, self.sample.statistics.first)
        return SampledLikelihood(self.sample, self.m, shares)

    def _blocks(self, parts: Parts) -> SampledBlocks:
        sample, p, scale = self.sample, self._p, self.sample.scale
        centred = np.nan_to_num(parts.coef) - sample.centre[-1] * (np.arange(len(parts.coef)) == 0)
        coef = np.linalg.solve(coefficient_map(sample, self.m), centred)
        roots = np.array([covariance_root(cov) for cov in parts.predictors]) / scale[p:-1, None]
        paths, residual = joint_form(parts, sample)[0][:, :-1], np.sqrt(parts.residual) / scale[-1]
        return SampledBlocks(paths, coef[:p], coef[p:].reshape(-1, 3).T, roots, residual)


def _values(back: Floats, origin: Floats, blocks: SampledBlocks) -> Floats:
    """Lay the blocks out as the latent model's `regression_form`, and take that to the data's scale."""
    coef = np.concatenate([blocks.paths, blocks.further[:, None]], axis=1)
    form, lower = [coef.reshape(-1, *coef.shape[2:])], np.tril_indices(blocks.slopes.shape[1])
    for root, slopes, residual in zip(blocks.roots, blocks.slopes, blocks.residual, strict=True):
        form += [gram(root)[lower], slopes, residual[None] ** 2]
    return back @ np.concatenate(form)[..., 0] + origin[:, None]
