"""The likelihoods of a mixed model with any groupings, in plain NumPy with dense matrices.

Nothing here is fast. The rest of this folder computes the same numbers, and is tested against this file.

==========  ================  ======================================================================
Symbol      Shape             Meaning
==========  ================  ======================================================================
y           (n,)              The outcome
X, beta     (n, p), (p,)      The fixed design and its coefficients
z           (n, q)            The columns that have random effects; `levels` gives each one's grouping
Sigma       (q, q)            The covariance of a row's q effects: zero between groupings
Z           (n, m)            A column for each group and effect, zero outside that group
Lambda      (m, m)            A root of the covariance of all m effects
U, u        (n, m), (m,)      Z Lambda, and the standard normal effects that it multiplies
sigma2      scalar            The residual variance
V           (n, n)            The covariance of y
eta         (n,)              The linear predictor
W           (n,)              Minus the second derivative of each row's log density by eta
H           (m, m)            U'WU + I, the precision of u given y
==========  ================  ======================================================================

The fast code never forms V. With W = 1 / sigma2, log det V = log det H + n log sigma2, and
inv(V) = W - W U inv(H) U' W, so that both likelihoods need only a Cholesky factor of H.

Nested groupings may have sampling weights. Their pseudo-likelihood is `nested_pseudo`, at the end.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from nestwise.estimators.families import Family
from nestwise.estimators.linear.reference import power_constant
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.symmetric import covariance_root


def loadings(z: Floats, codes: Sequence[Integers], levels: Integers, Sigma: Floats) -> Floats:
    """Return U, where `codes` hold each row's group in each grouping."""
    Z, Lambda = [], []
    for level, groups in enumerate(codes):
        own = levels == level
        for group in np.unique(groups):
            Z.append(z[:, own] * (groups == group)[:, None])
            Lambda.append(covariance_root(Sigma[np.ix_(own, own)]))
    return np.hstack(Z) @ linalg.block_diag(*Lambda)


def gaussian(y: Floats, X: Floats, U: Floats, beta: Floats, sigma2: float) -> float:
    """Return the log-likelihood of y ~ N(X beta, V)."""
    V = U @ U.T + sigma2 * np.eye(len(y))
    r = y - X @ beta
    return -(len(y) * np.log(2 * np.pi) + np.linalg.slogdet(V)[1] + r @ np.linalg.solve(V, r)) / 2


def restricted(y: Floats, X: Floats, U: Floats, sigma2: float) -> float:
    """Return the restricted log-likelihood (REML), in which beta is integrated out."""
    V = U @ U.T + sigma2 * np.eye(len(y))
    information = X.T @ np.linalg.solve(V, X)
    beta = np.linalg.solve(information, X.T @ np.linalg.solve(V, y))
    return gaussian(y, X, U, beta, sigma2) - np.linalg.slogdet(information / (2 * np.pi))[1] / 2


def laplace(y: Floats, fixed: Floats, U: Floats, family: Family, own: Floats) -> float:
    """Return Laplace's approximation to the log-likelihood. `fixed` is X beta plus any offset.

    It replaces the integrand over u by the normal curve that has the same mode and curvature.
    """
    u = np.zeros(U.shape[1])
    for _ in range(200):  # Newton's steps to the mode, none of which moves an eta by more than 1
        eta = fixed + U @ u
        _, slope, second, _ = family.eta_derivatives(y, eta, own)
        W = -second
        H = U.T * W @ U + np.eye(len(u))
        step = np.linalg.solve(H, U.T @ slope - u)
        if np.abs(step).max() < 1e-12:
            break
        u = u + step / max(1.0, np.abs(U @ step).max())
    return family.log_density(y, eta, own).sum() - u @ u / 2 - np.linalg.slogdet(H)[1] / 2


def nested_pseudo(
    y: Floats,
    X: Floats,
    stages: Sequence[tuple[Integers, Floats, Floats]],
    w: Floats,
    beta: Floats,
    sigma2: float,
) -> Floats:
    """Return each top-level cluster's log pseudo-likelihood in a linear model of any depth.

    `stages` has, for each level from the innermost out: each row's group, its loadings z Lambda, and the
    weight of its group inside the group above. `w` are the rows' weights inside their groups.
    """
    r = y - X @ beta
    # A normal density of covariance V to the power w is a constant times one of covariance V / w.
    V, constant = np.diag(sigma2 / w), power_constant(np.array([[sigma2]]), w)
    for groups, L, weights in stages:
        for own in (np.flatnonzero(groups == group) for group in np.unique(groups)):
            # Integrate over the group's effects, and raise its density to the power of its weight.
            V_g, w_g = V[np.ix_(own, own)] + L[own] @ L[own].T, weights[own[0]]
            V[np.ix_(own, own)] = V_g / w_g
            constant[own] *= w_g
            constant[own[0]] += power_constant(V_g, w_g)
    clusters, llf = stages[-1][0], []
    for own in (np.flatnonzero(clusters == cluster) for cluster in np.unique(clusters)):
        V_k = V[np.ix_(own, own)]
        density = -(np.linalg.slogdet(2 * np.pi * V_k)[1] + r[own] @ np.linalg.solve(V_k, r[own])) / 2
        llf.append(constant[own].sum() + density)
    return np.array(llf)
