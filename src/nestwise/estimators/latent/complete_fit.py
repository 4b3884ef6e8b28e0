"""The fast path: complete data, main effects, random intercepts, and groups without limits.

Such a model only rewrites the unrestricted means and covariances of `unrestricted.py`, level by level, as
regressions. So it is fitted in those terms, by the tuned kernel, and translated afterwards.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nestwise.estimators.estimate import NoEstimate
from nestwise.estimators.latent.complete import evaluate
from nestwise.estimators.latent.parameters import Order
from nestwise.estimators.latent.regression import regression_form
from nestwise.estimators.latent.sample import Sample
from nestwise.estimators.latent.search import maximise, maximise_without
from nestwise.estimators.latent.unrestricted import JointMaximum, constant, optimise
from nestwise.inference.jackknife import jackknife_progress
from nestwise.inference.profile import Tangent
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers, plain

_WELL_INSIDE = 0.4  # the root of the lowest reliability at which a short search is trusted


@dataclass(frozen=True, eq=False)
class CompleteMaximum:
    """The `joint` maximum of a `sample`, as the model with this `order`. It mirrors `GeneralMaximum`."""

    sample: Sample
    order: Order
    joint: JointMaximum

    @property
    def status(self) -> int:
        """Converged, or on the boundary."""
        return self.joint.status

    @property
    def llf(self) -> float:
        """The log-likelihood of the standardised data."""
        return self.joint.llf

    @property
    def standard(self) -> Floats:
        """The standard parameters (k,)."""
        standard = self._regressions[0][self._places]
        for level, effect in self.order.terms.intercepts.items():
            if self.joint.lost[level]:
                standard[self.order.effects.start + effect] = 0.0
        return standard

    @property
    def undefined(self) -> Integers:
        """The coefficients of parts without variance."""
        terms = self.order.terms
        live = np.concatenate([np.ones(terms.p, dtype=bool), self.joint.live[:, :-1].T.ravel()])
        return np.flatnonzero(~live[terms.targets])

    @property
    def jacobian(self) -> Floats:
        """The derivative (k, r) of `standard` by the kernel's parameters."""
        return self._regressions[1][self._places]

    @property
    def bread(self) -> Floats:
        """The inverse (r, r) of the observed information."""
        return self.joint.bread

    @property
    def model_cov(self) -> Floats:
        """The model-based covariance (r, r). With one response, that of generalised least squares."""
        p, cov = self.order.terms.p, self.joint.bread.copy()
        if not self.order.latent:
            cov[:p, :p] = np.linalg.inv(self.joint.evaluated[2][:p, :p])
        return cov

    @property
    def scores(self) -> Floats:
        """The clusters' scores (clusters, r)."""
        return self.joint.evaluated[1]

    def without(self, clusters: Integers) -> Floats:
        """Return the standard parameters (count, k) without each of `clusters`; NaN where there are none."""
        joint, data = self.joint, self.sample.statistics
        found = np.full((len(clusters), len(joint.free)), np.nan)
        with jackknife_progress(clusters) as bar:
            for position, cluster in enumerate(bar.over(clusters.tolist())):
                coef, sigma = joint.coef.copy(), joint.sigma.copy()
                code = maximise_without(data, coef, sigma, joint.free, cluster, joint.evaluated)
                if code <= status.BOUNDARY:
                    found[position] = regression_form(coef, sigma, self._levels)[0]
        return found[:, self._places]

    def nearby(self, sample: Sample) -> Floats | None:
        """Return the standard parameters (k,) of a `sample` with other weights, from a short search.

        Near the boundary, return None: only a whole fit tells whether a part has variance.
        """
        data, coef, sigma = sample.statistics, self.joint.coef.copy(), self.joint.sigma.copy()
        start, past_the_last = evaluate(data, coef, sigma, -1, True), len(data.first) - 1
        code, _, _, roots = maximise(data, coef, sigma, self.joint.free, past_the_last, start)
        if code != status.CONVERGED or roots[self.joint.live].min() < _WELL_INSIDE:
            return None
        return regression_form(coef, sigma, self._levels)[0][self._places]

    @cached_property
    def _levels(self) -> Integers:
        return self.sample.levels[: self.order.terms.p].copy()

    @cached_property
    def _regressions(self) -> tuple[Floats, Floats]:
        return regression_form(self.joint.coef, self.joint.sigma, self._levels)

    @cached_property
    def _places(self) -> Integers:
        return places(self.order)


def maximise_complete(sample: Sample, order: Order) -> CompleteMaximum:
    """Return the maximum, or raise `NoEstimate`."""
    joint = joint_without_empty_parts(sample, order.latent)
    if joint.status > status.BOUNDARY:
        raise NoEstimate(joint.status)
    return CompleteMaximum(sample, order, joint)


def joint_without_empty_parts(sample: Sample, m: int) -> JointMaximum:
    """Fit the `m` predictors and the outcome, without the predictors that have no variance at a level.

    Fitted together with the outcome, such a predictor borrows a sliver of variance, a correlation of
    1 and so a huge slope. Whether it has variance of its own is therefore asked of the predictors alone.
    """
    data, p, live = sample.statistics, len(sample.levels) - m - 1, sample.varying_levels(m + 1)
    while True:
        joint = optimise(data, p, live)
        if joint.status == status.CONVERGED or not m:
            return joint
        alone = optimise(data, p, live[:, :m])
        singular = (alone.lost > 0) | (joint.lost > 1)
        if not singular.any():
            return joint
        live[emptiest_part(singular, alone.sigma, live[:, :m])] = False


def emptiest_part(singular: np.ndarray, covs: Floats, live: np.ndarray) -> tuple[int, int]:
    """Return the highest `singular` level, and the `live` predictor with the least variance there."""
    level, variances = np.flatnonzero(singular)[-1], covs.diagonal(axis1=1, axis2=2)
    shares = np.where(live, variances / variances.sum(axis=0), np.inf)
    return int(level), int(shares[level].argmin())


def complete_loglik(sample: Sample, order: Order, standard: Floats) -> float:
    """Return the log-likelihood of the standardised data at `standard` parameters."""
    return _evaluated(sample, order, *_joint_form(sample, order, standard))[0]


def complete_tangent(sample: Sample, order: Order, standard: Floats, free: np.ndarray) -> Tangent:
    """Return the same with its derivatives, by those of the kernel's parameters that are `free`."""
    coef, sigma = _joint_form(sample, order, standard)
    llf, scores = _evaluated(sample, order, coef, sigma)
    jacobian = regression_form(coef, sigma, sample.levels[: order.terms.p].copy())[1][places(order)]
    return Tangent(llf, scores.sum(axis=0)[free], jacobian[:, free])


def _evaluated(sample: Sample, order: Order, coef: Floats, sigma: Floats) -> tuple[float, Floats]:
    llf, scores, _ = evaluate(sample.statistics, coef, sigma, -1, False)
    return float(llf + constant(sample.statistics, sample.varying_levels(order.latent + 1))), scores


def _joint_form(sample: Sample, order: Order, standard: Floats) -> tuple[Floats, Floats]:
    """Return the kernel's `coef` and `sigma`, of which `regression_form` is the inverse."""
    parts, p, m = order.parts(standard), order.terms.p, order.latent
    slopes = np.nan_to_num(parts.coef[p:]).reshape(m, 3).T
    mixing, independent = np.tile(np.eye(m + 1), (3, 1, 1)), np.zeros((3, m + 1, m + 1))
    mixing[:, m, :m] = slopes
    independent[:, :m, :m], independent[:, m, m] = parts.predictors, parts.residual
    # A further term predicts the part of its own level, and so the outcome through that level's slope.
    coef = np.column_stack([parts.paths, parts.coef[:p]])
    coef[1:, m] += (parts.paths * slopes[sample.levels[:p]]).sum(axis=1)[1:]
    return plain(coef), plain(mixing @ independent @ mixing.mT)


def places(order: Order) -> Integers:
    """Return where each parameter of a model without interactions or slopes stands in `regression_form`."""
    terms, m = order.terms, order.latent
    p, d = terms.p, m + 1

    def entry(level: int, row: int, column: int) -> int:
        return p * d + level * d * (d + 1) // 2 + row * (row + 1) // 2 + column

    columns = [c * d + m for c in range(p)] + [entry(level, m, a) for a in range(m) for level in range(3)]
    coef = [columns[target] for target in terms.targets]
    residuals = [entry(level, m, m) for level in (*terms.effect_levels, 0)]
    predictors = [entry(*where) for where in zip(*order.entries, strict=True)]
    paths = [c * d + a for c in range(p) for a in range(m)]
    return np.array(coef + residuals + predictors + paths)
