"""The likelihood of the latent contextual model, on full covariance matrices.

The rest of this folder gives the same numbers faster, and is tested against these. `by_cluster` is the model
with main effects and sampling weights. `cluster_loglik` adds moderators and population sizes, and
`with_random_slopes` integrates that over random slopes. All three allow for missing values.
The manifest model is the linear one, on columns that are split at the observed means.

=========  ==========  ===================================================================
Symbol     Shape       Meaning
=========  ==========  ===================================================================
z          n x d       The responses of the rows i, NaN where missing; the outcome is last
W          n x p       The regressors
group      n           Each row's group j
cluster    n           Each row's top-level cluster k. With two levels, its group again
B          p x d       The regressors' coefficients
Sigma      3 x d x d   The covariances of R, U and V. With two levels, the last is zero
w1         n           The weight of each row inside its group
w2         n           The weight of each row's group inside its cluster
w3         n           The weight of each row's cluster
=========  ==========  ===================================================================

The model is ``z_ijk = B' W_ijk + V_k + U_jk + R_ijk``, with independent normal V, U and R.

z holds the split predictors and the outcome, and `joint_covariance` gives each level's Sigma from its slopes.
A predictor that is measured on groups has no R, and is observed once: in one row of each group.

Each unit's density is raised to the power of its weight, as in the linear model's reference.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.linalg import slogdet, solve
from scipy.linalg import block_diag
from scipy.special import logsumexp

from nestwise.estimators.linear.reference import power_constant
from nestwise.numerics.arrays import Floats, Integers


class DenseResponses(NamedTuple):
    """The data, named as in the table above."""

    z: Floats
    W: Floats
    group: Integers
    cluster: Integers
    w1: Floats
    w2: Floats
    w3: Floats


def joint_covariance(predictors: Floats, slopes: Floats, residual: float) -> Floats:
    """Return one level's Sigma, where the outcome's part is ``slopes @ x`` plus a residual.

    `predictors` (m, m) is the covariance of the latent parts x, and `residual` a variance.
    """
    with_outcome = predictors @ slopes
    outcome = slopes @ predictors @ slopes + residual
    return np.block([[predictors, with_outcome[:, None]], [with_outcome, outcome]])


def by_cluster(data: DenseResponses, B: Floats, Sigma: Floats) -> Floats:
    """Return each cluster's weighted log-likelihood of the values that were observed."""
    llf = []
    for k in np.unique(data.cluster):
        z, W, group, _, w1, w2, w3 = (column[data.cluster == k] for column in data)
        residuals, blocks, constant = [], [], 0.0
        for j in np.unique(group):
            own = group == j
            r_j = (z[own] - W[own] @ B).ravel()  # row after row
            seen = ~np.isnan(r_j)
            # Given U and V, a row is normal with covariance Sigma[0]. Raise that density to the power w1.
            R = np.kron(np.diag(1 / w1[own]), Sigma[0])
            noisy = ~np.isnan(z[own]) & (Sigma[0].diagonal() > 0)
            rows_constant = sum(
                power_constant(Sigma[0][o][:, o], w) for o, w in zip(noisy, w1[own], strict=True) if w != 1
            )
            # Integrate over U and over what is missing, and raise the group's density to the power w2.
            V_j = (np.kron(np.ones((own.sum(), own.sum())), Sigma[1]) + R)[seen][:, seen]
            constant += w2[own][0] * rows_constant + power_constant(V_j, w2[own][0])
            blocks.append(V_j / w2[own][0])
            residuals.append(r_j)
        # Integrate over V, and raise the cluster's density to the power w3.
        seen = ~np.isnan(np.concatenate(residuals))
        r = np.concatenate(residuals)[seen]
        V = np.kron(np.ones((len(z), len(z))), Sigma[2])[seen][:, seen] + block_diag(*blocks)
        llf.append(w3[0] * (constant - 0.5 * slogdet(2 * np.pi * V)[1] - 0.5 * r @ solve(V, r)))
    return np.array(llf)


class DenseCluster(NamedTuple):
    """One cluster's n sampled rows, sorted by group. With two levels it has one group.

    Attributes
    ----------
    x, y : n x m and n
        The split predictors and the outcome, NaN where missing.
    W, level : n x p and p
        The constant and the centred further terms; and the lowest level at which each varies, from 0.
        The constant's is -1. A term is at its mean wherever it was not observed.
    group, N : n and J
        Each row's group from 0, and the members of each group, with the unsampled groups last.
    limited : two flags
        Whether the mean of those members acts, and that of those groups, and not a mean without limits.
    """

    x: Floats
    y: Floats
    W: Floats
    level: Integers
    group: Integers
    N: Integers
    limited: tuple[bool, bool]


class DenseModel(NamedTuple):
    """The model ``y_ij = gamma' W_ij + sum over l of beta_jl' x_ij[Ll] + v + u_j + e_ij``.

    Attributes
    ----------
    P, gamma : p x m and p
        The further terms' coefficients for the predictors, ``x_ij = P' W_ij + V + U_j + R_ij``, and for y.
    beta : sampled groups x 3 x m
        Each group's slopes at each level: the main effects, plus the interactions times its moderators.
    Sigma, tau : 3 x m x m and 3
        The covariances of R, U and V, and the variances of e, u and v.
    """

    P: Floats
    gamma: Floats
    beta: Floats
    Sigma: Floats
    tau: Floats


def cluster_loglik(data: DenseCluster, model: DenseModel) -> float:
    """Return the log density of what was observed, with every member of the cluster written out."""
    (x, y, W, level, group, N, limited), (P, gamma, beta, Sigma, tau) = data, model
    member_group = np.repeat(np.arange(len(N)), N)
    sampled = np.concatenate([np.flatnonzero(member_group == j)[: sum(group == j)] for j in range(len(N))])
    same_row = np.eye(N.sum())
    same = [same_row, np.equal.outer(member_group, member_group).astype(float), np.ones_like(same_row)]

    # The further terms of all members.
    W_all = np.where(level == 2, W[0], 0.0) * np.ones((N.sum(), 1))
    for j in np.unique(group):
        W_all[member_group == j] += np.where(level == 1, W[group == j][0], 0.0)
    W_all[sampled] = W

    # Each level is a source of x. In a limited unit, the mean of the sources below moves up a level.
    nothing = np.zeros_like(same_row)
    to_group = same[1] / N[member_group] if limited[0] else nothing
    to_cluster = same[2] / N.sum() if limited[1] else nothing
    parts_of_source = [
        [same_row - to_group, to_group - to_cluster @ to_group, to_cluster @ to_group],
        [nothing, same_row - to_cluster, to_cluster],
        [nothing, nothing, same_row],
    ]

    # What was observed is a linear map of the three sources, plus the outcome's residuals.
    mean = np.concatenate([np.tile(P[0], len(y)), W @ gamma])
    cov = np.zeros((len(mean), len(mean)))
    for source, parts in enumerate(parts_of_source):
        to_x = np.kron(same_row[sampled], np.eye(x.shape[1]))
        to_y = np.einsum("lik,ila->ika", np.array(parts)[:, sampled], beta[group]).reshape(len(y), -1)
        to_observed = np.vstack([to_x, to_y])
        mean += to_observed @ ((W_all * (level == source)) @ P).ravel()
        cov += to_observed @ np.kron(same[source], Sigma[source]) @ to_observed.T
        cov[x.size :, x.size :] += tau[source] * same[source][np.ix_(sampled, sampled)]
    r = np.concatenate([x.ravel(), y]) - mean
    seen = ~np.isnan(r)
    return normal_density(r[seen], cov[seen][:, seen])


def with_random_slopes(
    data: DenseCluster,
    model: DenseModel,
    slopes: list[tuple[int, int]],
    T: Floats,
    top: int,
    grid: list[Floats],
) -> float:
    """Integrate `cluster_loglik` over the cluster's random `slopes`, each given by its level and predictor.

    T is the covariance of those and, last, of the random intercept, whose level is `top`. The `grid` has
    evenly spaced values of each slope, which must cover all that are likely given the data.
    """
    s = len(slopes)
    intercept_on_slopes = solve(T[:s, :s], T[:s, s])
    tau = model.tau.copy()
    tau[top] = T[s, s] - T[s, :s] @ intercept_on_slopes
    terms = []
    for effects in map(np.array, product(*grid)):
        beta, gamma = model.beta.copy(), model.gamma.copy()
        for (level, predictor), effect in zip(slopes, effects, strict=True):
            beta[:, level, predictor] += effect
        gamma[0] += effects @ intercept_on_slopes
        llf = cluster_loglik(data, model._replace(gamma=gamma, beta=beta, tau=tau))
        terms.append(llf + normal_density(effects, T[:s, :s]))
    return float(logsumexp(terms) + sum(np.log(values[1] - values[0]) for values in grid))


def normal_density(r: Floats, cov: Floats) -> float:
    """Return the log density of a normal vector with mean zero."""
    return float(-0.5 * (slogdet(2 * np.pi * cov)[1] + r @ solve(cov, r)))
