"""The manifest and the latent contextual model, from the same statistics."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from nestwise.estimators.contextual.full_information import (
    evaluate_patterns,
    expected_responses,
    maximise_patterns_without,
    observed_counts,
)
from nestwise.estimators.contextual.likelihood import evaluate
from nestwise.estimators.contextual.parameters import (
    Parts,
    coefficient_map,
    joint_form,
    parameter_map,
    places,
    unpack,
)
from nestwise.estimators.contextual.random_intercepts import (
    JointMaximum,
    constant,
    cross_products,
    optimise,
    overall_weights,
)
from nestwise.estimators.contextual.rows import ContextualRows, LevelSplit
from nestwise.estimators.contextual.sample import (
    Powers,
    Sample,
    manifest_statistics,
    restated,
    varying_levels,
    working_model,
)
from nestwise.estimators.contextual.search import maximise_without
from nestwise.estimators.contextual.slopes import regression_form
from nestwise.estimators.contextual.statistics import Statistics
from nestwise.estimators.estimate import Estimate, Model, NoEstimate
from nestwise.inference.working import Working
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers, plain
from nestwise.numerics.runs import run_codes, run_sums

COVARIATES = ("manifest", "latent")


class _Found(NamedTuple):
    """A maximum, the `levels` of its `regression_form`, and the map from that to the parameters."""

    maximum: JointMaximum
    levels: Integers
    back: Floats
    origin: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class ContextualModel(Model):
    """A random-intercept model in which the `m` columns before the outcome have a slope at each level.

    The parameters are the coefficients and then those of `Places`; `parts` names them.

    Attributes
    ----------
    terms : (coefficients,)
        Which entries of `Parts.coef` are the coefficients, in their order.
    rows
        The rows behind the `sample`. A model without them can be fitted, but not simulated or refitted.
    """

    sample: Sample
    m: int
    latent: bool
    terms: Integers
    rows: ContextualRows | None = None

    @property
    def n_coef(self) -> int:
        return len(self.terms)

    @property
    def n_params(self) -> int:
        return self.n_coef + len(places(self._p, self._d, self.sample.depth).at)

    @property
    def n_clusters(self) -> int:
        return len(self.sample.statistics.first) - 1

    @property
    def kind(self) -> str:
        weighted = self.rows is not None and self.rows.weights is not None
        return "pseudo" if weighted else "joint" if self._d > 1 else "ML"

    def parts(self, values: Floats) -> Parts:
        """Name the parameters."""
        return unpack(values, self.sample, self.m, self._d, self.terms)

    def fit(self) -> Estimate:
        sample, m, p, d = self.sample, self.m, self._p, self._d
        if d > 1:
            best, levels = _latent_optimum(sample, m), sample.levels[:p].copy()
            present = best.live[:, :m].T.ravel()
        else:
            present = self._manifest[1]
            levels = np.full(p + present.sum(), -1)
            best = optimise(self._data, len(levels), varying_levels(sample, 1))
        if best.status > status.BOUNDARY:
            raise NoEstimate(best.status)
        found = _Found(best, levels, *parameter_map(sample, m, d, self.terms, present))
        standard, slopes = regression_form(best.coef, best.sigma, levels)
        values, jacobian = found.back @ standard + found.origin, found.back @ slopes
        values[self.n_coef :][: sample.depth][best.lost[sample.depth - 1 :: -1] > 0] = 0.0
        bread = best.bread.copy()
        if d == 1:  # one response: generalised least squares, as in lme4
            bread[: len(levels), : len(levels)] = np.linalg.inv(
                best.evaluated[2][: len(levels), : len(levels)]
            )
        emptied = not present[varying_levels(sample, m + 1)[:, :m].T.ravel()].all()
        code, llf = max(best.status, int(emptied)), best.llf - self._log_scale
        return Estimate(
            self, code, llf, values, jacobian @ bread @ jacobian.T, best.bread, jacobian, point=found
        )

    def loglik(self, values: Floats) -> float:
        sample, parts, p = self.sample, self.parts(values), self._p
        if self._d > 1:
            coef, sigma = joint_form(parts, sample)
        else:
            known = np.concatenate((np.ones(p, dtype=bool), self._manifest[1]))
            centred = np.nan_to_num(parts.coef) - sample.centre[-1] * (np.arange(len(known)) == 0)
            coef = np.linalg.solve(coefficient_map(sample, self.m), centred)[known, None]
            sigma = parts.residual[:, None, None] / sample.scale[-1] ** 2
        if sample.patterns is not None:
            return float(
                evaluate_patterns(sample.patterns, plain(coef), plain(sigma), -1, False)[0] - self._log_scale
            )
        llf = evaluate(self._data, plain(coef), plain(sigma), -1, False)[0]
        return float(llf + constant(self._data, varying_levels(sample, self._d)) - self._log_scale)

    def simulate(self, values: Floats, rng: np.random.Generator, size: int) -> Floats:
        """Draw outcomes (size, rows) or, if latent, split predictors and outcomes (size, rows, m + 1)."""
        if self._d > 1:
            return self.table.draw_joint(self.sample, *joint_form(self.parts(values), self.sample), rng, size)
        return self.table.draw_outcomes(self.sample, self.parts(values), rng, size)

    def with_outcome(self, outcome: Floats) -> Self:
        table, outcome = self.table.table.copy(), outcome.reshape(len(outcome), -1)
        table[:, -outcome.shape[1] :] = outcome
        rows = replace(self.table, table=table)
        return replace(self, rows=rows, sample=rows.summarised(self.sample.statistics.first))

    def only(self, clusters: np.ndarray) -> Self:
        """Return the same model on the rows of the `clusters` that are marked."""
        table, first = self.table, self.sample.statistics.first
        groups = clusters[run_codes(first)]
        rows, w = groups[run_codes(table.starts)], table.weights
        kept = ContextualRows(
            table.table[rows],
            np.append(0, np.diff(table.starts)[groups].cumsum()),
            None if w is None else Powers(w.rows[rows], w.groups[groups], w.clusters[clusters]),
            None if table.seen is None else table.seen[rows],
        )
        return replace(
            self, rows=kept, sample=kept.summarised(np.append(0, np.diff(first)[clusters].cumsum()))
        )

    def part_covariances(self, values: Floats) -> Floats:
        """Return the covariance (3, m, m) of the latent parts that the slopes multiply, from level 1 up."""
        return self.parts(values).predictors

    def completed(self, estimate: Estimate) -> Estimate:
        """Return the same fit, with each hole of its model filled by its mean, given all that was seen."""
        sample, rows, best, p = self.sample, self.table, estimate.point.maximum, self._p
        if sample.patterns is None or rows.seen is None:
            return estimate
        standard, table = (rows.table - sample.centre) / sample.scale, rows.table.copy()
        expected = expected_responses(
            sample.patterns, standard, rows.seen, rows.starts, best.coef, best.sigma
        )
        table[:, p:] = np.where(rows.seen, table[:, p:], expected * sample.scale[p:] + sample.centre[p:])
        rows = replace(rows, table=table)
        sample = replace(sample, statistics=restated(sample, table, rows.starts, rows.weights))
        return replace(estimate, model=replace(self, rows=rows, sample=sample))

    def own_parts(self, values: Floats) -> tuple[tuple[Floats, Floats], tuple[Floats, Floats]]:
        """Return `LevelSplit.fitted` at these parameters."""
        return LevelSplit(self.sample, self.parts(values)).fitted(self.table)

    def effects(self, estimate: Estimate) -> tuple[Floats, ...]:
        middle, top = self.own_parts(estimate.values)[1]
        return (top[self.sample.statistics.first[:-1], None], middle[:, None])[3 - self.sample.depth :]

    def scores(self, estimate: Estimate) -> Floats:
        return estimate.point.maximum.evaluated[1]

    def working(self, estimate: Estimate) -> Working:
        """Whiten the manifest model's design, which has the same terms as the latent one."""
        data, present = self._manifest
        known = np.concatenate((np.ones(self._p, dtype=bool), present))
        variances = self.parts(estimate.values).residual / self.sample.scale[-1] ** 2
        return working_model(data, variances, coefficient_map(self.sample, self.m)[self.terms][:, known])

    def single_cluster_terms(self, estimate: Estimate) -> tuple[int, ...]:
        data = self._manifest[0]  # least squares finds a leverage of 1 too, and much sooner
        inverse = np.zeros((data.means.shape[1],) * 2)
        inverse[:-1, :-1] = np.linalg.inv(np.add(*cross_products(data))[:-1, :-1])
        between = data.sizes * overall_weights(data) * np.einsum("ja,ja->j", data.means @ inverse, data.means)
        within = np.einsum("kab,ab->k", data.within, inverse[data.varying[:, None], data.varying])
        return (
            estimate.working.single_cluster_terms
            if (run_sums(between, data.first) + within).max() > 0.999
            else ()
        )

    def without(self, estimate: Estimate, clusters: Integers) -> Floats:
        best, levels, back, origin = estimate.point
        found = np.full((len(clusters), back.shape[1]), np.nan)
        patterns = self.sample.patterns
        search = (
            partial(maximise_patterns_without, patterns)
            if patterns
            else partial(maximise_without, self._data)
        )
        for position, cluster in enumerate(clusters.tolist()):
            coef, sigma = best.coef.copy(), best.sigma.copy()
            if search(coef, sigma, best.free, cluster, best.evaluated) <= status.BOUNDARY:
                found[position] = regression_form(coef, sigma, levels)[0]
        return found @ back.T + origin

    @property
    def _p(self) -> int:
        return len(self.sample.levels) - self.m - 1

    @property
    def _d(self) -> int:
        """The number of responses."""
        return self.m + 1 if self.latent else 1

    @property
    def table(self) -> ContextualRows:
        """The `rows`, for what needs them."""
        if self.rows is None:
            raise ValueError("This model was made from statistics, and has no rows.")
        return self.rows

    @cached_property
    def _manifest(self) -> tuple[Statistics, np.ndarray]:
        return manifest_statistics(self.sample, self.m)

    @property
    def _data(self) -> Statistics:
        return self.sample.statistics if self._d > 1 else self._manifest[0]

    @property
    def _log_scale(self) -> float:
        """What standardising the responses added to the log-likelihood."""
        data, d = self.sample.statistics, self._d
        weights = overall_weights(data)
        counts = np.where(self.sample.levels[-d:] == 0, weights @ data.sizes, weights.sum())
        if self.sample.patterns is not None:
            counts = observed_counts(self.sample.patterns)
        return float(counts @ np.log(self.sample.scale[-d:]))


def _latent_optimum(sample: Sample, m: int) -> JointMaximum:
    """Fit the joint model, without the predictors that have no variance at a level.

    Fitted together with the outcome, such a predictor borrows a sliver of variance, a correlation of
    1 and so a huge slope. Whether it has variance of its own is therefore asked of the predictors alone.
    """
    data, p, live = sample.statistics, len(sample.levels) - m - 1, varying_levels(sample, m + 1)
    while (joint := optimise(data, p, live, sample.patterns)).status != status.CONVERGED and m:
        alone = optimise(data, p, live[:, :m], sample.patterns)
        empty = np.flatnonzero((alone.lost > 0) | (joint.lost > 1))
        if not len(empty):
            break
        variances = alone.sigma.diagonal(axis1=1, axis2=2)
        shares = np.where(live[:, :m], variances / variances.sum(axis=0), np.inf)[empty[-1]]
        live[empty[-1], shares.argmin()] = False
    return joint
