"""The likelihood of any latent contextual model, and its derivatives by the parameters of the search.

The chain has three links. `Roots` and the random slopes give each group its own `Parts`, here. Those imply
`Moments` (`implied.py`), which have a normal likelihood (`general.py`). The derivatives run back through the
same links. With random slopes they are averaged over the slopes' posterior (`slopes.py`): by Fisher's
identity, that is the derivative of the log of the integral.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from nestwise.estimators.latent.general import Evaluation
from nestwise.estimators.latent.implied import GroupDesign, Implied
from nestwise.estimators.latent.manifest import ManifestModel
from nestwise.estimators.latent.parameters import Parts, Scaling
from nestwise.estimators.latent.slopes import Guide, Placement, Rule
from nestwise.estimators.latent.terms import Terms
from nestwise.inference.whitening import group_products, whiten
from nestwise.numerics.arrays import Floats
from nestwise.numerics.pointwise import gram, matmul, outer, plus_transpose
from nestwise.numerics.runs import run_codes
from nestwise.numerics.symmetric import covariance_root
from nestwise.progress import evaluated


class Roots(NamedTuple):
    """The standard parameters, with each covariance matrix as a root, so that any values are valid.

    A variance of zero is then an ordinary maximum, and the delta method holds it there without being told.

    Attributes
    ----------
    coef : (n,)
    effects : (q, q)
        Triangular if the slopes are put first. So the slopes' columns load on the t of `slopes.py`, and what
        is left of an intercept has the SD on the diagonal.
    residual : (1,)
    predictors, paths : (3, m, m) and (p, m)
    """

    coef: np.ndarray
    effects: np.ndarray
    residual: np.ndarray
    predictors: np.ndarray
    paths: np.ndarray

    def as_point(self) -> "Roots":
        """Add the further axes (points, 1) of one point."""
        return Roots._make(block[..., None, None] for block in self)


@dataclass(frozen=True, eq=False)
class LatentLikelihood:
    """The likelihood of standardised data. With random slopes it has a `guide` and a `rule` for them.

    Its methods take `Roots` with the further axes (points, 1).
    """

    design: GroupDesign
    scaling: Scaling
    guide: Guide | None = None
    rule: Rule | None = None

    @property
    def terms(self) -> Terms:
        """The model's terms."""
        return self.scaling.order.terms

    def __call__(self, roots: Roots) -> tuple[Floats, Roots]:
        """Return each cluster's weighted log-likelihood (points, clusters), and its derivatives."""
        if self.rule is None:
            llf, derivatives = self._given_slopes(roots, None)
        else:
            llf, derivatives = self.rule.average(self.guided(roots), partial(self._given_slopes, roots))
        by_coef, by_residual, by_covs, by_paths, *by_loadings = derivatives

        # A covariance is root @ root.T, so a derivative D by it becomes (D + D') @ root.
        by_effects = np.zeros((*roots.effects.shape[:2], *llf.shape))
        if by_loadings:
            by_effects[:, self.terms.slopes] = by_loadings[0]
        for level, effect in self.terms.intercepts.items():
            by_effects[effect, effect] = 2 * roots.effects[effect, effect] * by_residual[level]
        by_predictors = np.zeros(by_covs.shape)
        for level in range(self.design.depth):
            by_predictors[level] = matmul(plus_transpose(by_covs[level]), roots.predictors[level])
        by = Roots(by_coef, by_effects, 2 * roots.residual * by_residual[0], by_predictors, by_paths)

        weights = self.design.cells.cluster_weights
        if (weights == 1).all():
            return llf, by
        return weights * llf, Roots._make(weights * block for block in by)

    def settled(self, roots: Roots) -> tuple[Self, Floats]:
        """Return the likelihood with a rule that is fine enough at this point, and its value by cluster."""
        weights = self.design.cells.cluster_weights
        if self.rule is None:
            return self, weights * self.evaluate(roots, None)[1].llf[0]
        rule, llf = self.rule.settled(self.guided(roots), partial(self._density, roots))
        return (self if rule is self.rule else replace(self, rule=rule)), weights * llf[0]

    def recentred(self, roots: Roots, finer: bool) -> Self:
        """Return the likelihood whose rule, or the next `finer` one, is centred at this point."""
        assert self.rule is not None
        rule = self.rule.recentred(self.guided(roots), partial(self._density, roots), finer)
        return replace(self, rule=rule)

    def guided(self, roots: Roots) -> Placement:
        """Return where the guide puts the nodes."""
        assert self.guide is not None
        effects = top_effects(self.terms)
        return self.guide.posterior(roots.coef, roots.effects[effects][:, effects], len(self.terms.slopes))

    def evaluate(self, roots: Roots, t: Floats | None) -> tuple[Implied, Evaluation]:
        """Evaluate the normal likelihood given `t` (s, nodes, points, clusters). Nodes count as points."""
        evaluated()
        implied = Implied(self.design, self._parts(roots, t))
        return implied, Evaluation(self.design.cells, implied.moments)

    def standard(self, roots: Roots) -> Floats:
        """Return the standard parameters (points, k)."""
        predictors = np.array([gram(root) for root in roots.predictors])
        blocks = [
            roots.coef,
            gram(roots.effects)[tuple(self.terms.pairs.T)],
            roots.residual**2,
            predictors[self.scaling.order.entries],
            *roots.paths,
        ]
        return np.concatenate(blocks)[..., 0].T

    def roots(self, standard: Floats) -> Roots:
        """Return the roots, without further axes, of `standard` parameters (k,)."""
        order, terms = self.scaling.order, self.terms
        parts = order.parts(standard)
        slopes_first = np.ix_(*[[*terms.slopes, *terms.intercepts.values()]] * 2)
        cov = terms.effects_cov(standard[order.effects])
        effects = np.empty(cov.shape)
        effects[slopes_first] = _triangular_root(cov[slopes_first])
        predictors = np.array([_triangular_root(cov) for cov in parts.predictors])
        return Roots(
            standard[: len(terms.fixed)], effects, np.sqrt(parts.residual[:1]), predictors, parts.paths
        )

    def _parts(self, roots: Roots, t: Floats | None) -> Parts:
        """Give each group its own coefficients: the main effects, the interactions and the random slopes."""
        terms, points = self.terms, roots.coef.shape[1]
        coef = np.zeros((terms.p + 3 * terms.m, points, self._moderators.shape[-1]))
        for target, value, moderator in zip(terms.targets, roots.coef, self._moderators, strict=True):
            coef[target] += value * moderator
        residual = np.zeros((3, points, 1))
        residual[0] = roots.residual[0] ** 2
        for level, effect in terms.intercepts.items():
            residual[level] = roots.effects[effect, effect] ** 2
        others = residual, np.array([gram(root) for root in roots.predictors]), roots.paths
        if t is None:
            return Parts(coef, *others)

        loadings = np.tensordot(self._directions.T, roots.effects[..., 0][:, terms.slopes], 1)
        coef = coef[:, None] + self.design.cells.for_groups(np.einsum("csp,snpk->cnpk", loadings, t))
        nodes = t.shape[1]
        return Parts(coef.reshape(len(coef), nodes * points, -1), *(np.tile(a, (nodes, 1)) for a in others))

    def _density(self, roots: Roots, t: Floats) -> Floats:
        """Return the log-likelihood (nodes, points, clusters) given `t`."""
        return self.evaluate(roots, t)[1].llf.reshape(t.shape[1:])

    def _given_slopes(self, roots: Roots, t: Floats | None) -> tuple[Floats, list[Floats]]:
        """Return the log-likelihood given `t`, and the derivatives by all that `_parts` reads."""
        cells = self.design.cells
        implied, evaluation = self.evaluate(roots, t)
        by = implied.back(evaluation.derivatives())
        by_coef = cells.by_cluster(by.coef[self.terms.targets] * self._moderators)
        derivatives = [by_coef, by.residual, by.predictors, by.paths]
        if t is None:
            return evaluation.llf, derivatives
        by_effects = cells.by_cluster(np.tensordot(self._directions, by.coef, 1))
        derivatives.append(outer(by_effects, t.reshape(len(t), *evaluation.llf.shape)))
        by_node = [part.reshape(*part.shape[:-2], *t.shape[1:]) for part in derivatives]
        return evaluation.llf.reshape(t.shape[1:]), by_node

    @cached_property
    def _moderators(self) -> Floats:
        """What each coefficient is multiplied by (n, 1, groups): 1 for a main effect."""
        groups = self.design.above.shape[-1] if self.terms.has_interactions else 1
        moderators = np.ones((len(self.terms.fixed), 1, groups))
        for interaction, (values, _, _) in self.scaling.moderators.items():
            moderators[interaction] = values
        return moderators

    @cached_property
    def _directions(self) -> Floats:
        """What one unit of each random effect adds to the main effects (q, p + 3 m)."""
        terms, sample = self.terms, self.scaling.sample
        directions = np.eye(terms.p + 3 * terms.m)[list(terms.effects)]
        # A further term's random slope turns about the term's zero, and not about its mean.
        directions[:, 0] += directions[:, : terms.p] @ (sample.centre / sample.scale)[: terms.p]
        return directions


def linear_guide(manifest: ManifestModel, values: Floats, scaling: Scaling) -> Guide:
    """Take the `manifest` model, at the variances among its `values`, to the standard scale.

    A row counts if it has the outcome and every predictor that has a random slope.
    """
    terms, seen, n = manifest.terms, manifest.rows.seen, manifest.n_coef
    precision = (np.ones(len(manifest.y)) if manifest.weights is None else manifest.weights) / values[-1]
    if seen is not None:
        predictors = [(column - terms.p) // 3 for column in terms.effects if column >= terms.p]
        precision = precision * seen[:, [*predictors, -1]].all(axis=1)
    effects = top_effects(terms)
    z = manifest.z[:, effects] * scaling.effect_scale[effects]
    columns = np.column_stack([z, manifest.y - scaling.origin[0], manifest.x @ scaling.back[:n, :n]])
    columns *= np.sqrt(precision)[:, None]
    if manifest.clusters is not None:
        columns = whiten(columns, *manifest.loadings(values, precision)[-1])
        if manifest.group_weights is not None:
            columns *= np.sqrt(manifest.group_weights)[run_codes(manifest.starts), None]
    q = len(effects)
    products = group_products(columns[:, :q], columns, manifest.cluster_starts)
    products = np.moveaxis(products, 0, -1)[:, :, None].copy()
    return Guide(products[:, :q], products[:, q], products[:, q + 1 :])


def top_effects(terms: Terms) -> list[int]:
    """List the random effects of the top level, with the slopes last."""
    top = terms.effect_levels[0]
    return [terms.intercepts[top], *terms.slopes] if top in terms.intercepts else terms.slopes


def _triangular_root(cov: Floats) -> Floats:
    """Return the Cholesky factor of `cov`, which may be singular. A row without variance stays zero."""
    if (cov.diagonal() > 0).all():
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(cov).astype(float)
    root, live = np.zeros(cov.shape), np.ix_(*[cov.diagonal() > 0] * 2)
    if cov[live].size:
        root[live] = np.linalg.qr(covariance_root(cov[live]).T).R.T
    return root * np.where(root.diagonal() < 0, -1, 1)
