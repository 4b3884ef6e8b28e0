"""Quadrature for small groups that are crossed with others."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import nestwise as nw
from nestwise.estimators.crossed.generalised import LaplaceModel

OUTCOMES = {"binomial": "event", "ordinal": "rating", "negbin": "count"}
CROSSED = "(1 | area) + (1 | school)"


def people(areas, size, schools, seed=0):
    rng = np.random.default_rng(seed)
    area, n = np.repeat(np.arange(areas), size), areas * size
    school, x = rng.integers(schools, size=n), rng.normal(size=n)
    linear = 0.5 * x + rng.normal(0, 1.5, areas)[area] + rng.normal(0, 0.7, schools)[school]
    latent, mean = linear + rng.logistic(size=n), np.exp(linear / 1.5 - 1) * rng.gamma(2, 0.5, n)
    outcomes = {"event": latent > 0, "rating": np.digitize(latent, [-1, 0, 1]), "count": rng.poisson(mean)}
    return pd.DataFrame({"area": area, "school": school, "x": x, "w": rng.uniform(1, 3, n), **outcomes})


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("family", OUTCOMES)
def test_with_one_grouping_it_is_the_nested_quadrature(family, weights):
    formula = f"{OUTCOMES[family]} ~ x + (1 | area)"
    nested = nw.glmm(
        formula, people(150, 3, 8), family, n_quad=30, cov_type="robust", weights=weights
    ).estimate
    own, first = nested.model, np.zeros(1, np.int64)
    codes = (np.repeat(np.arange(150), 3),)
    arrays = {"x": own.x, "z": own.z, "y": own.y, "family": own.family, "weights": own.weights}
    found = LaplaceModel(**arrays, codes=codes, levels=first, blocks=first).fit()
    assert found.model.rule > 1
    # The points stop growing within 0.003 standard errors.
    assert np.abs((found.values - nested.values) / np.sqrt(nested.cov.diagonal())).max() < 0.005
    assert found.llf == pytest.approx(nested.llf, abs=0.01)
    assert_allclose(found.sandwich.diagonal(), nested.sandwich.diagonal(), rtol=0.01)


@pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
def test_the_likelihood_is_near_the_exact_integral_where_laplaces_is_not():
    rows = people(100, 2, 2)
    fit = nw.glmm(f"event ~ x + {CROSSED}", rows, cov_type="model", n_quad=1)
    values, sign = np.array([0.1, 0.5, 0.5, 2.25]), 2.0 * rows["event"].to_numpy() - 1
    grid, (nodes, weights) = np.linspace(-5, 5, 61), special.roots_hermitenorm(30)
    effects = np.sqrt(0.5) * np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2)
    linear = 0.1 + 0.5 * rows["x"].to_numpy() + effects[:, rows["school"]]
    chances = special.expit(sign[:, None] * (linear[..., None] + 1.5 * nodes)).reshape(-1, 100, 2, 30)
    given = np.log(chances.prod(axis=2) @ (weights / weights.sum())).sum(axis=1)
    exact = special.logsumexp(given - (effects**2).sum(axis=1)) + np.log(
        (grid[1] - grid[0]) ** 2 / (2 * np.pi)
    )
    # The Laplace approximation over two schools of 100 rows is good to about 1 / 100.
    assert replace(fit.estimate.model, rule=24).loglik(values) == pytest.approx(exact, abs=0.03)
    assert abs(fit.loglik(values) - exact) > 1


@pytest.mark.filterwarnings("ignore::nestwise.BoundaryWarning")
@pytest.mark.parametrize(
    ("family", "random", "weights"),
    [*((family, CROSSED, None) for family in OUTCOMES), ("binomial", "(1 | region/town/area)", "w")],
)
def test_the_gradient_is_that_of_the_deviance(family, random, weights):
    rows = people(120, 2, 8).assign(town=lambda d: d["area"] // 6, region=lambda d: d["area"] // 24)
    formula = f"{OUTCOMES[family]} ~ x + {random}"
    estimate = nw.glmm(
        formula, rows, family, n_quad=1, cov_type="robust" if weights else "model", weights=weights
    ).estimate
    surface, position = replace(estimate.model, rule=32)._surface, estimate.point + 0.2
    point, steps = surface.at(position), 1e-5 * np.eye(len(position))
    changes = [
        surface.at(position + h, point).deviance - surface.at(position - h, point).deviance for h in steps
    ]
    assert_allclose(point.gradient, np.divide(changes, 2e-5), atol=1e-4)  # the error of 32 points


@pytest.mark.parametrize("size", [2, 3])
def test_the_default_recovers_the_variance_that_laplace_misses(size):
    formula, rows = f"event ~ x + {CROSSED}", people(8000, size, 40)
    fit, laplace = nw.glmm(formula, rows), nw.glmm(formula, rows, n_quad=1)
    estimate, se = fit.varcomp.loc["var(Intercept | area)"]
    assert abs(estimate - 2.25) < 3 * se < 0.25 * 2.25
    assert laplace.varcomp.loc["var(Intercept | area)", "estimate"] < 2.25 - 3 * se
    assert fit.integrated == ("area",) and not fit.notes and "for area" in fit.summary().facts["Integration"]
    assert fit.loglik(fit.estimate.values) == pytest.approx(fit.llf)
    assert "Leave n_quad out" in laplace.notes[0]


def test_large_groups_keep_the_laplace_fit():
    formula, rows = f"event ~ x + {CROSSED}", people(30, 100, 10)
    fit = nw.glmm(formula, rows)
    assert fit.n_quad == 1 and not fit.notes and fit.llf == nw.glmm(formula, rows, n_quad=1).llf
