"""The working model of main effects and random intercepts, from a sample's statistics and not its rows."""

import numpy as np

from nestwise.estimators.latent.parameters import Scaling
from nestwise.estimators.latent.statistics import Statistics
from nestwise.estimators.latent.unrestricted import cross_products, overall_weights
from nestwise.inference.whitening import whiten
from nestwise.inference.working import Working
from nestwise.numerics.arrays import Floats
from nestwise.numerics.runs import run_codes, run_sums
from nestwise.numerics.symmetric import square_root


def working_model(scaling: Scaling, values: Floats) -> Working:
    """Whiten the design that is split at the observed means, at the residual variances among `values`.

    A cluster has a row for each group's means, and as few as stand for the deviations from them.
    """
    terms = scaling.order.terms
    manifest, present = scaling.sample.at_observed_means(terms.p)
    variances = scaling.order.parts(values).residual / manifest.scale[-1] ** 2
    data = manifest.statistics
    regressors, clusters, inside = data.means.shape[1] - 1, len(data.first) - 1, data.varying[:-1]
    starts = data.first + len(inside) * np.arange(clusters + 1)
    rows = np.zeros((starts[-1], regressors))

    root = np.sqrt(data.group_weights / (variances[1] + variances[0] / data.sizes))[:, None]
    means = data.means[:, :-1] * root
    if variances[2] > 0:
        means = whiten(means, root * np.sqrt(variances[2]), data.first)
    rows[np.arange(len(means)) + len(inside) * (run_codes(data.first) + 1)] = means
    deviations = starts[:-1, None, None] + np.arange(len(inside))[:, None]
    scatter = data.within[:, :-1, :-1] / (variances[0] * data.cluster_weights[:, None, None])
    rows[deviations, inside] = square_root(scatter)

    n = len(terms.fixed)
    back = np.zeros((n, len(present)))
    back[:, terms.targets] = scaling.back[:n, :n]
    weights = data.cluster_weights[run_codes(starts)] if np.ptp(data.cluster_weights) else None
    return Working.of(rows, starts, weights, back[:, present])


def largest_leverage(data: Statistics) -> float:
    """Return the largest sum of a cluster's hat values, by least squares of the last column on the others."""
    inverse = np.zeros((data.means.shape[1],) * 2)
    inverse[:-1, :-1] = np.linalg.inv(np.add(*cross_products(data))[:-1, :-1])
    between = data.sizes * overall_weights(data) * np.einsum("ja,ja->j", data.means @ inverse, data.means)
    within = np.einsum("kab,ab->k", data.within, inverse[data.varying[:, None], data.varying])
    return float((run_sums(between, data.first) + within).max())
