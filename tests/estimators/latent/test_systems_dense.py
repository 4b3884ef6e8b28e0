"""Discrete outcomes, x[L1]:x[L2] and the stabilised slope, against full matrices and their populations.

The references read a fit's parameters by their names, and share no code with the estimator.
"""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import nestwise as nw

pytestmark = pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
THREE = ["school", "room"]
SLOPES, PRODUCT = np.array([0.4, 1.2, -0.8]), 0.5
ITEMS = {"items": {"x": ["x1", "x2", "x3"]}}


def sample(schools, rooms, pupils, seed, third=1.0):
    """Draw the latent model, with a share `third` of the schools' variation."""
    rng, room = np.random.default_rng(seed), np.arange(schools * rooms).repeat(pupils)
    units, n = [np.arange(len(room)), room, room // rooms], len(room)

    def parts(*sds):
        return np.array([rng.normal(0, sd, own.max() + 1)[own] for sd, own in zip(sds, units, strict=True)])

    x = parts(1, 0.7, 0.7 * third)
    linear = 0.2 + SLOPES @ x + parts(0, 0.7, 0.6 * third).sum(axis=0)
    columns = {
        "school": units[2],
        "room": room,
        "x": 1 + x.sum(axis=0),
        "y": linear + rng.normal(size=n),
        "moderated": linear + PRODUCT * x[0] * x[1] + rng.normal(size=n),
        "event": 1 * (linear + rng.logistic(size=n) > 0),
        "rating": np.searchsorted([-0.8, 1.0], linear + rng.normal(size=n)),
        "count": rng.poisson(np.exp(linear / 2)),
    }
    items = {f"x{k}": columns["x"] + parts(0.6, 0.3, 0.3 * third).sum(axis=0) for k in (1, 2, 3)}
    return pd.DataFrame(columns | items)


def joint_normal(named, rows, groups, columns):
    """Return the mean and the covariance of a cluster's `columns` of x, and then of its linear predictors."""
    later = columns[1:]
    loadings = np.array([1.0, *(named[f"loading({item} ~ x)"] for item in later)])
    means = [
        named["path(x ~ Intercept)"],
        *(named[f"mean({item})"] for item in later),
        named.get("Intercept", 0),
    ]
    cov = 0
    for k, level in enumerate([None, *reversed(groups)], 1):
        codes = (rows[level] if level else rows.index).to_numpy()
        reach = np.append(loadings, named[f"x[L{k}]"])
        own = [named.get(f"var(Residual of {item}[L{k}])", 0) for item in columns]
        own.append(named.get(f"var(Intercept | {level})" if level else "var(Residual)", 0))
        cov = cov + np.kron(
            named[f"var(x[L{k}])"] * np.outer(reach, reach) + np.diag(own), codes[:, None] == codes
        )
    return np.repeat(means, len(rows)), cov


def log_probability(named, outcome, y, linear):
    if outcome == "count":
        return stats.poisson.logpmf(y, np.exp(linear))
    if outcome == "event":
        return special.log_expit((2 * y - 1) * linear)
    cuts = np.array([-np.inf, named["cut1"], named["cut2"], np.inf])
    return np.log((special.ndtr(cuts[y + 1] - linear) - special.ndtr(cuts[y] - linear)).clip(1e-300))


def discrete_loglik(named, data, groups, outcome, columns):
    """Given x, a cluster's linear predictors are normal. Integrate over as many dimensions as they have."""
    points = 40 if outcome == "rating" else 24  # a probit bends more sharply
    nodes, weights = special.roots_hermitenorm(points)
    total = 0.0
    for _, rows in data.groupby(groups[0]):
        mean, cov = joint_normal(named, rows, groups, columns)
        x = rows[columns].to_numpy().T.ravel()
        seen, last = np.flatnonzero(np.isfinite(x)), np.arange(len(x), len(mean))
        total += stats.multivariate_normal.logpdf(x[seen], mean[seen], cov[np.ix_(seen, seen)])
        slopes = np.linalg.solve(cov[np.ix_(seen, seen)], cov[np.ix_(seen, last)]).T
        values, vectors = np.linalg.eigh(cov[np.ix_(last, last)] - slopes @ cov[np.ix_(seen, last)])
        root = vectors[:, values > 1e-10] * np.sqrt(values[values > 1e-10])
        grid = np.array(list(product(range(points), repeat=root.shape[1])))
        linear = mean[last] + slopes @ (x[seen] - mean[seen]) + nodes[grid] @ root.T
        logs = log_probability(named, outcome, rows[outcome].to_numpy(), linear).sum(axis=1)
        total += special.logsumexp(logs, b=(weights / weights.sum())[grid].prod(axis=1))
    return total


def product_loglik(named, data):
    """Given a room's latent mean, x and y are normal. Integrate over it by the trapezoidal rule."""
    between, total = np.linspace(-4, 4, 161)[:, None], 0.0
    for _, rows in data.groupby("room"):
        within = rows["x"].to_numpy() - named["path(x ~ Intercept)"] - between
        mean = (
            named["Intercept"]
            + named["x[L2]"] * between
            + (named["x[L1]"] + named["x[L1]:x[L2]"] * between) * within
        )
        cov = named["var(Intercept | room)"] + named["var(Residual)"] * np.eye(len(rows))
        logs = stats.multivariate_normal.logpdf(rows["moderated"].to_numpy() - mean, cov=cov)
        logs += stats.norm.logpdf(within, scale=named["var(x[L1])"] ** 0.5).sum(axis=1)
        logs += stats.norm.logpdf(between[:, 0], scale=named["var(x[L2])"] ** 0.5)
        total += special.logsumexp(logs, b=0.05)
    return total


def penalised_loglik(named, data, groups):
    """Return the log-likelihood, and the log reliabilities of the means of units of average size."""
    total = 0.0
    for _, rows in data.groupby(groups[0]):
        responses = rows[["x", "y"]].to_numpy().T.ravel()
        total += stats.multivariate_normal.logpdf(responses, *joint_normal(named, rows, groups, ["x"]))
    sizes = [1, *(len(data) / data[level].nunique() for level in reversed(groups))]
    squares = np.array([size * named[f"var(x[L{k}])"] for k, size in enumerate(sizes, 1)])
    return total, np.log(squares / squares.cumsum()).sum()


def assert_maximum(fit, objective, atol):
    """Along a random line, the `objective` peaks at the estimate, with the fit's curvature."""
    values, cov = pd.Series(fit.estimate.values, fit.estimate.names), fit.estimate.cov
    direction = np.random.default_rng(0).normal(size=len(values))
    scales, axes = np.linalg.eigh(cov)
    live = scales > 1e-9  # not on the boundary
    step = 0.05 * axes @ (live * np.sqrt(scales.clip(0)) * direction) / np.linalg.norm(direction[live])
    below, at, above = (objective(values + k * step) for k in (-1, 0, 1))
    assert (above - below) / 0.1 == pytest.approx(0, abs=atol)
    assert (2 * at - above - below) / 0.05**2 == pytest.approx(1, abs=0.02)
    return at


@pytest.mark.parametrize(
    ("outcome", "options", "groups", "sizes"),
    [
        ("event", {"family": "binomial"}, ["room"], (30, 2, 5)),
        ("event", {"family": "binomial"}, THREE, (40, 2, 5)),
        ("rating", {"family": "ordinal", "link": "probit"}, THREE, (40, 2, 3)),
        ("count", {"family": "poisson"}, ["room"], (30, 2, 3)),
        ("event", {"family": "binomial"} | ITEMS, ["room"], (60, 2, 2)),
        ("rating", {"family": "ordinal", "link": "probit", "missing": "fiml"}, ["room"], (40, 2, 3)),
    ],
)
def test_a_discrete_outcome_has_the_dense_likelihood(outcome, options, groups, sizes):
    data = sample(*sizes, seed=1)
    if "missing" in options:
        data["x"] = data["x"].mask(data.index % 7 == 0)
    fit = nw.contextual(f"{outcome} ~ x", data, groups, covariate="latent", cov_type="model", **options)
    columns = options.get("items", {"x": ["x"]})["x"]
    at = assert_maximum(fit, lambda named: discrete_loglik(named, data, groups, outcome, columns), atol=0.01)
    assert fit.llf == pytest.approx(at, abs=5e-3)  # the agreement of the estimator's two last rules


def test_the_product_of_two_parts_has_the_dense_likelihood():
    data = sample(30, 2, 5, seed=2, third=0).sample(frac=0.8, random_state=0)
    fit = nw.contextual("moderated ~ x + x[L1]:x[L2]", data, "room", covariate="latent", cov_type="model")
    assert fit.llf == pytest.approx(
        assert_maximum(fit, lambda named: product_loglik(named, data), 0.01), abs=1e-3
    )


@pytest.mark.parametrize("groups", [["room"], THREE])
def test_a_stabilised_fit_maximises_the_likelihood_times_the_reliabilities(groups):
    data = sample(20, 3, 4, seed=3).sample(frac=0.8, random_state=0)
    fit = nw.contextual("y ~ x", data, groups, covariate="stabilised", cov_type="model")
    assert_maximum(fit, lambda named: sum(penalised_loglik(named, data, groups)), atol=2e-3)
    named = pd.Series(fit.estimate.values, fit.estimate.names)
    assert fit.llf == pytest.approx(penalised_loglik(named, data, groups)[0], abs=1e-8)


@pytest.mark.parametrize(
    ("formula", "groups", "options", "truth"),
    [
        ("event ~ x", ["room"], {"family": "binomial"}, SLOPES[:2]),
        ("event ~ x", THREE, {"family": "binomial"}, SLOPES),
        ("rating ~ x", ["room"], {"family": "ordinal", "link": "probit"}, SLOPES[:2]),
        ("count ~ x", ["room"], {"family": "poisson"}, SLOPES[:2] / 2),
        ("moderated ~ x + x[L1]:x[L2]", ["room"], {}, [*SLOPES[:2], PRODUCT]),
        ("y ~ x", THREE, {"covariate": "stabilised"}, SLOPES),
    ],
)
def test_a_large_sample_gives_its_population_and_the_manifest_model_does_not(formula, groups, options, truth):
    data, options = sample(500, 3, 4, seed=4, third=len(groups) - 1), {"cov_type": "robust"} | options
    fits = (
        nw.contextual(formula, data, groups, **own)
        for own in ({"covariate": "latent"} | options, options | {"covariate": "manifest"})
    )
    latent, manifest = (((fit.params.filter(like="x[") - truth) / fit.bse).abs().max() for fit in fits)
    assert latent < 3 < manifest


@pytest.mark.parametrize("groups", [["room"], THREE])
def test_a_manifest_product_and_family_are_glmm_on_split_columns(groups):
    data = sample(30, 3, 6, seed=5)
    means = [
        data["x"],
        *(data.groupby(level)["x"].transform("mean") for level in reversed(groups)),
        data["x"].mean(),
    ]
    parts = {f"l{k}": means[k - 1] - means[k] for k in range(1, len(means))}
    ours = nw.contextual(
        "event ~ x + x[L1]:x[L2]", data, groups, covariate="manifest", family="binomial", cov_type="model"
    )
    theirs = nw.glmm(
        f"event ~ {' + '.join(parts)} + l1:l2 + (1 | {'/'.join(groups)})",
        data.assign(**parts),
        cov_type="model",
    )
    assert_allclose(ours.tidy()[["estimate", "se"]], theirs.tidy()[["estimate", "se"]], rtol=1e-4)
