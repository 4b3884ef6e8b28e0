"""Linear mixed models on arrays: one sample, or a block of simulated ones.

The model is ``y = x @ beta + z @ u + e``. Its parameters are those of a `NestedModel`, of which the last is
the residual variance: beta, tau00, tau01, tau11, sigma2.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from nestwise.errors import choose
from nestwise.estimators.estimate import Estimate, NoEstimate, Refits
from nestwise.estimators.linear.block import Solutions, estimable, fit_block, new_solutions
from nestwise.estimators.linear.clusters import predict_effects, refit_without
from nestwise.estimators.linear.cr2 import adjusted_products
from nestwise.estimators.linear.groups import Groups, Rows, Structure, compress
from nestwise.estimators.linear.likelihood import State, evaluate, new_state
from nestwise.estimators.linear.rows import check_shapes, layout, standard_rows, structure, unit_weights
from nestwise.estimators.linear.scales import Satterthwaite, Scale, infer
from nestwise.estimators.linear.scores import cluster_scores
from nestwise.estimators.linear.search import maximise
from nestwise.estimators.nested import NestedModel
from nestwise.inference.cov_types import offered_with
from nestwise.inference.cr2_products import MOST_COEFFICIENTS, of_samples, sample_chunks
from nestwise.inference.jackknife import jackknife_progress
from nestwise.inference.linearised import Linearised, MixedLinearised
from nestwise.inference.profile import Tangent, Tangents
from nestwise.inference.sandwich import Uncertainty, sandwich, variance_shortfall
from nestwise.inference.survey import Weights
from nestwise.inference.whitening import whiten_nested
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.roots import square_jacobian, unpack
from nestwise.numerics.runs import run_codes
from nestwise.numerics.symmetric import square_root

_IN_KERNEL = ("model", "robust")  # the errors that `fit_block` prepares
_MANY_GROUPS = 2000  # from which the gradient saves a profile more than its chain rule costs
_ADJUSTED = ("cr2", "auto")  # and those that follow from the groups' products, without weights


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearModel(NestedModel):
    """A linear mixed model with two or three nested levels.

    Attributes
    ----------
    weights : (rows,)
        Each row's power in the pseudo-likelihood.
    group_weights, cluster_weights : (groups,) and (clusters,)
        With three levels, each group's power inside its cluster; and the clusters', which average 1.
    counts : (groups,)
        How many observations each group's rows stand for: by default their number, or summed weight.
        So any rows with a group's cross-products of [z, x, y] can take the place of its own.
    restarts
        Whether to start again where there may be a second maximum. A study can save that time if
        it has checked that its design has none.
    """

    reml: bool = False
    weights: Floats | None = None
    group_weights: Floats | None = None
    cluster_weights: Floats | None = None
    counts: Floats | None = None
    restarts: bool = True
    cov_types: ClassVar[tuple[str, ...]] = offered_with("scores", "refits", "linearised")
    concentrates: ClassVar[bool] = True

    @property
    def n_params(self) -> int:
        return super().n_params + 1

    @property
    def kind(self) -> str:
        if self._inside is not None:
            return "pseudo"
        return "REML" if self.reml else "ML"

    def fit(self) -> Estimate:
        _, groups, triangle = self._reduced
        shape = self._structure
        if not estimable(groups, shape, triangle):
            raise NoEstimate(status.NOT_IDENTIFIED)
        state = new_state(groups, shape)
        best = maximise(groups, shape, state, np.empty(0))
        if best.status > status.BOUNDARY:
            raise NoEstimate(best.status)
        parts = (*best, state.beta, state.cov, triangle, square_jacobian(best.root, shape.pairs), ())
        found = infer(Solutions._make(np.asarray(part)[None] for part in parts), shape, groups.nobs)
        values, cov, bread, jacobian, *slopes = (part[0] for part in found[1:])
        df = Satterthwaite(cov[: self.n_coef, : self.n_coef], *slopes)
        return Estimate(self, best.status, float(found.llf[0]), values, cov, bread, jacobian, df, best.root)

    def concentrated(self, values: Floats) -> float:
        return self.loglik(values, best=True)

    def loglik(self, values: Floats, best: bool = False) -> float:
        deviance, state = self._evaluated(values)
        if not (self.reml or best) and np.isfinite(deviance):  # the restricted likelihood has no coefficients
            shift = self._scale.standardise(values)[: self.n_coef] - state.beta
            deviance += float(shift @ np.linalg.solve(state.cov, shift))
        return float(self._scale.llf(deviance, self._reduced[1].nobs))

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        linear = self.draw_linear(values, rng, size)
        return linear + rng.normal(0, np.sqrt(values[-1]), linear.shape)

    def refit(self, outcomes: Floats, cov_type: str) -> Refits:
        if cov_type not in (*_IN_KERNEL, *_ADJUSTED):
            return super().refit(outcomes, cov_type)
        return fit_many(
            self.x,
            self.z,
            outcomes,
            self.starts,
            self.blocks,
            reml=self.reml,
            cov_type=cov_type,
            weights=self.weights,
            group_weights=self.group_weights,
            cluster_weights=self.cluster_weights,
            counts=self.counts,
            outer=self.outer,
            clusters=self.clusters,
            restarts=self.restarts,
        )

    def effects(self, estimate: Estimate) -> tuple[Floats, ...]:
        return predict_effects(*self._reduced[:2], self._state(estimate), self._scale.effects)[0]

    def effect_errors(self, estimate: Estimate) -> tuple[Floats, ...]:
        return predict_effects(*self._reduced[:2], self._state(estimate), self._scale.effects)[1]

    def scores(self, estimate: Estimate) -> Floats:
        return cluster_scores(*self._reduced[:2], self._structure, self._state(estimate)).T

    def working(self, estimate: Estimate) -> Working:
        """The weights inside a cluster count as precisions, as they would for copies."""
        precision = (np.ones(len(self.y)) if self.weights is None else self.weights) / self._variance(
            estimate
        )
        levels = self.loadings(estimate.values, precision)
        if self.outer and self.group_weights is not None:  # it divides all of a group's own covariance
            precision = precision * self.group_weights[run_codes(self.starts)]
            levels[0] = self.loadings(estimate.values, precision)[0]
        design, weights = whiten_nested(self.x * np.sqrt(precision)[:, None], levels), self.cluster_weights
        if weights is not None:
            weights = weights[run_codes(self.cluster_starts)]
        return Working.of(design, self.cluster_starts, weights)

    def linearised(self, estimate: Estimate) -> Linearised:
        variance, residuals = self._variance(estimate), self.y - self.x @ estimate.coef
        levels = self.loadings(estimate.values, np.full(len(self.y), 1 / variance))
        return MixedLinearised.of(
            self.x / np.sqrt(variance), residuals / np.sqrt(variance), levels, self._inside
        )

    def tangents(self, estimate: Estimate) -> Tangents | None:
        def tangent(values: Floats) -> Tangent:
            deviance, state = self._evaluated(values)
            llf = float(self._scale.llf(deviance, self._reduced[1].nobs))
            return Tangent(llf, -state.gradient / 2, self._scale.jacobian[:, self.n_coef :])

        return tangent if len(self.starts) > _MANY_GROUPS else None

    def uncertainty(self, estimate: Estimate, cov_type: str) -> Uncertainty:
        """CR2 comes from the groups' products where it can, which is much quicker than from the rows."""
        if cov_type == "cr2" and self._inside is None and self.n_coef <= MOST_COEFFICIENTS:
            arrays = self.x[None], self.z[None], self.y[None], self.starts[None]
            optimum = estimate.coef[None], self._state(estimate).cov[None], estimate.point[None]
            found = adjusted_products(arrays, self.clusters, self._structure, self._scale, optimum)
            if found.usable[0]:
                return found.uncertainty(estimate.sandwich + estimate.shortfall)
        return super().uncertainty(estimate, cov_type)

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        with jackknife_progress(clusters) as bar:
            standard = refit_without(
                *self._reduced[:2], self._structure, self._state(estimate), bar.over(clusters)
            )
        return self._scale.values(standard)

    def release(self) -> None:
        vars(self).pop("_reduced", None)

    def with_weights(self, weights: Weights) -> Self:
        groups = weights[1] if self.outer else None
        return replace(self, cluster_weights=weights[0], group_weights=groups, weights=weights[-1])

    def reweighted(self, estimate: Estimate, weights: Iterable[Weights]) -> Floats:
        """Each search starts from the estimate. The weights inside a group must keep their sum."""
        shape, free, found = self._structure, tuple(self._structure.pairs.T), []
        counted = replace(self, counts=self._reduced[0].counts)
        for own in weights:
            model = counted.with_weights(own)
            _, groups, triangle = model._reduced
            state = new_state(groups, shape)
            best = maximise(groups, shape, state, estimate.point)
            standard = np.append(state.beta, (state.root @ state.root)[free])
            found.append(
                Scale.of(triangle, shape).values(standard) * (1 if best.status <= status.BOUNDARY else np.nan)
            )
        return np.array(found)

    @cached_property
    def _inside(self) -> tuple[Floats, ...] | None:
        """The weights of each level and then of the rows, with ones for those that have none; or None."""
        if self.weights is None and self.group_weights is None and self.cluster_weights is None:
            return None
        rows = np.ones(len(self.y)) if self.weights is None else self.weights
        groups = np.ones(len(self.starts) - 1) if self.group_weights is None else self.group_weights
        clusters = np.ones(self.n_clusters) if self.cluster_weights is None else self.cluster_weights
        return (clusters, groups, rows) if self.outer else (clusters * groups, rows)

    @cached_property
    def _structure(self) -> Structure:
        return structure(self.blocks, self.n_coef, self.outer, self.reml, self.restarts)

    @cached_property
    def _reduced(self) -> tuple[Rows, Groups, Floats]:
        """The standardised rows, their statistics, and the triangle that takes them back to the data."""
        rows, triangle = standard_rows(
            self.x,
            self.z,
            self.y,
            self._structure,
            self.starts,
            self.weights,
            self.counts,
            self.clusters,
            self.group_weights,
            self.cluster_weights,
        )
        return rows, compress(rows, self._structure), triangle

    @cached_property
    def _scale(self) -> Scale:
        return Scale.of(self._reduced[2], self._structure)

    def _evaluated(self, values: Floats) -> tuple[float, State]:
        """Return the kernel's deviance and state at the variances among `values`."""
        groups, pairs = self._reduced[1], self._structure.pairs
        variances = self._scale.standardise(values)[self.n_coef :]
        if len(pairs) == len(self.blocks) + 1:  # no covariances
            root = np.sqrt(np.maximum(variances, 0.0))
        else:
            root = plain(square_root(unpack(plain(variances), pairs))[tuple(pairs.T)])
        state = new_state(groups, self._structure)
        return evaluate(groups, self._structure, state, root), state

    def _state(self, estimate: Estimate) -> State:
        state = new_state(self._reduced[1], self._structure)
        evaluate(self._reduced[1], self._structure, state, estimate.point)
        return state

    def _variance(self, estimate: Estimate) -> float:
        """Return the residual variance, kept above zero so that the rows' precision is finite."""
        return max(estimate.values[-1], 1e-10 * self._reduced[2][-1, -1] ** 2)


def fit_many(
    x: Floats,
    z: Floats,
    y: Floats,
    starts: Integers,
    blocks: ArrayLike,
    *,
    reml: bool = False,
    cov_type: str = "model",
    weights: Floats | None = None,
    group_weights: Floats | None = None,
    cluster_weights: Floats | None = None,
    counts: Floats | None = None,
    outer: int = 0,
    clusters: Integers | None = None,
    restarts: bool = True,
) -> Refits:
    """Fit a `LinearModel` to each of the samples in `y` (samples, rows); a failure is a status.

    `x`, `z`, `starts`, `weights` and `counts` have a first axis of samples too, unless all samples share
    them: then it has length 1, or is left out. A group may be empty, and rows past the last start are
    ignored. All samples share the weights of the groups and clusters.

    The loop over the samples runs in one kernel, without the GIL, unless `cov_type` is the jackknife, or CR2
    with weights.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> y = np.repeat(rng.normal(size=(500, 40)), 5, axis=1) + rng.normal(size=(500, 200))
    >>> ones = np.ones((200, 1))
    >>> fits = fit_many(ones, ones, y, np.arange(0, 201, 5), blocks=[0], reml=True)
    >>> fits.varcomp.mean(axis=0).round(1)
    array([1., 1.])
    """
    choose("cov_type", cov_type, ("auto", *LinearModel.cov_types))
    size, p = len(y), x.shape[-1]
    shape = structure(blocks, p, outer, reml, restarts)
    roots, starts, counts, clusters = layout(y.shape[1], np.atleast_2d(starts), weights, counts, clusters)
    x, z = (plain(design if design.ndim == 3 else design[None]) for design in (x, z))
    roots, counts = np.atleast_2d(roots, counts)
    if any(len(part) not in (1, size) for part in (x, z, starts, roots, counts)):
        raise ValueError(f"Each array needs a first axis of {size} samples, or of 1 if they share it.")
    check_shapes(x, z, y, shape)
    above = unit_weights(clusters, group_weights, cluster_weights)
    out = Refits.empty(size, p, p + len(shape.pairs))

    def fit_alone(r: int) -> None:
        edges, sizes = starts[r % len(starts)], counts[r % len(counts)]
        own_x, own_z, own_y, root = (part[r % len(part)][: edges[-1]] for part in (x, z, y, roots))
        filled = np.flatnonzero(np.diff(edges))
        firsts = np.searchsorted(filled, clusters)
        model = LinearModel(
            x=own_x,
            z=own_z,
            y=own_y,
            starts=np.unique(edges),
            blocks=np.asarray(blocks),
            outer=outer,
            clusters=np.unique(firsts),
            reml=reml,
            weights=None if weights is None else root**2,
            group_weights=above[0][filled] if len(above[0]) else None,
            cluster_weights=above[1][np.diff(firsts) > 0] if len(above[1]) else None,
            counts=sizes[filled],
            restarts=restarts,
        )
        out.fill(r, model, cov_type)

    unweighted = weights is None and not len(above[0])
    by_products = cov_type in _ADJUSTED and unweighted and p <= MOST_COEFFICIENTS
    if cov_type not in _IN_KERNEL and not by_products:
        for r in range(size):
            fit_alone(r)
        return out

    solved = new_solutions(size, p, shape)
    fit_block(x, z, plain(y), roots, starts, counts, clusters, *above, shape, cov_type != "model", solved)
    out.status[:], good = solved.status, np.flatnonzero(solved.status <= status.BOUNDARY)
    fitted = Solutions._make(part[good] for part in solved)
    nobs = counts @ (above[0] * above[1][run_codes(clusters)]) if len(above[0]) else counts.sum(axis=1)
    found = infer(fitted, shape, np.broadcast_to(nobs, size)[good])
    if cov_type == "model":
        cov = found.cov
        df = Satterthwaite(cov[:, :p, :p], found.cov_slopes, found.axes_cov)(np.eye(p))
    else:
        cov, df = sandwich(found.jacobian @ found.bread, fitted.meat), np.inf  # type: ignore[assignment]
    if by_products:
        cov = cov + variance_shortfall(found.jacobian, found.bread, fitted.meat, p)
    out.store(good, fitted.status, found.llf, found.values, cov, df)
    if by_products:
        for at in sample_chunks(good, y.shape[1]):
            arrays = of_samples(x, at), of_samples(z, at), y[at], of_samples(starts, at)
            optimum = out.coef[at], solved.cov[at], solved.root[at]
            adjusted = adjusted_products(
                arrays, clusters, shape, Scale.of(solved.triangle[at], shape), optimum
            )
            out.se[at], out.df[at] = np.sqrt(np.einsum("saa->sa", adjusted.cov())), adjusted.df(np.eye(p))
            for r in at[~adjusted.usable]:
                fit_alone(r)
    return out
