"""The paper's conditions and the methods that it compares, as a study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral

import numpy as np

from nestwise import limits
from nestwise.errors import DataError, choose
from nestwise.estimators.linear import estimator as linear
from nestwise.estimators.quadrature import model as logistic
from nestwise.estimators.quadrature.preparation import check_points
from nestwise.estimators.single_level import pooled
from nestwise.simulation.populations.two_level import TERMS, Samples
from nestwise.simulation.study import Condition, Estimates, Study, grid
from nestwise.studies.sparse.population import COEFFICIENTS, Population

REPS, SEED = 1000, 2008
GROUP_SIZES = (2, 5, 10, 20)
OUTCOMES = ("linear", "binary")
DESIGNS = ("balanced", "unbalanced", "covariance")
PAPER = Population()

_MOST_ROWS = 200_000  # in one sample: a block of 50 then takes about 1 GB


def sparse_study(
    population: Population = PAPER,
    group_sizes: Sequence[int] = GROUP_SIZES,
    *,
    outcomes: Sequence[str] = OUTCOMES,
    designs: Sequence[str] = DESIGNS,
    methods: Sequence[str] = ("multilevel", "pooled"),
    n_quad: int | None = None,
    free_covariance: bool = False,
    cov_type: str = "robust",
) -> Study:
    """Return the study. With no arguments it is the paper's; run it with `REPS` and `SEED`.

    A condition's samples depend only on the population and the seed, so every choice of methods sees the
    same data.

    Parameters
    ----------
    group_sizes
        Rows in a group, before the ``unbalanced`` design drops any.
    methods
        ``multilevel`` is maximum likelihood with MLR standard errors, and ``laplace`` the same with one
        quadrature point. ``pooled`` ignores the groups, and ``cluster-robust`` corrects its standard errors.
    n_quad
        Quadrature points of the binary ``multilevel`` fits. By default they grow until a fit settles.
    free_covariance
        Estimate tau01 in every design, and not only in ``covariance``.
    cov_type
        The standard errors of the two-level fits: ``robust`` or ``model``.

    Examples
    --------
    >>> len(sparse_study().grid), sparse_study().grid[0]
    (24, {'outcome': 'linear', 'design': 'balanced', 'group_size': 2})
    """
    known: dict[str, Callable[[Condition, Samples], Estimates]] = {
        "multilevel": _Multilevel(n_quad, free_covariance, cov_type),
        "laplace": _Multilevel(1, free_covariance, cov_type),
        "pooled": partial(_pooled, "model"),
        "cluster-robust": partial(_pooled, "stata"),
    }
    for name, values, options in (
        ("An outcome", outcomes, OUTCOMES),
        ("A design", designs, DESIGNS),
        ("A method", methods, known),
        ("cov_type", [cov_type], ("robust", "model")),
    ):
        for value in values:
            choose(name, value, options)
    if not len(group_sizes) or not all(isinstance(size, Integral) and size >= 2 for size in group_sizes):
        raise DataError(f"group_sizes must be whole numbers of at least 2, not {list(group_sizes)}.")
    limits.within("rows in a sample", population.n_groups * max(group_sizes), _MOST_ROWS)
    check_points(n_quad, 2)

    conditions = grid(outcome=outcomes, design=designs, group_size=sorted(group_sizes))
    for condition in conditions:
        population.parameters(condition)  # refuses an impossible covariance before any work
    chosen = {name: known[name] for name in methods}
    fits_variances = "multilevel" in methods or "laplace" in methods
    truth = partial(_truth, population, free_covariance, fits_variances)
    return Study(
        "sparse", conditions, population.draw, chosen, truth, batched=True, to_frame=population.to_frame
    )


@dataclass(frozen=True)
class _Multilevel:
    n_quad: int | None
    free_covariance: bool
    cov_type: str

    def __call__(self, condition: Condition, samples: Samples) -> Estimates:
        correlated = self.free_covariance or condition["design"] == "covariance"
        if correlated:
            terms, blocks = [*COEFFICIENTS, "tau00", "tau01", "tau11"], [0, 0]
        else:
            terms, blocks = [*COEFFICIENTS, "tau00", "tau11"], [0, 1]
        x = samples.design(TERMS)
        arrays = (x, x[..., :2], samples.y, samples.starts, np.array(blocks))

        if condition["outcome"] == "linear":
            fits = linear.fit_many(*arrays, reml=False, cov_type=self.cov_type)
            terms.append("sigma2")
        else:
            fits = logistic.fit_many(*arrays, n_quad=self.n_quad, cov_type=self.cov_type)
        estimate, se = np.hstack([fits.coef, fits.varcomp]), np.hstack([fits.se, fits.varcomp_se])
        return Estimates(terms, estimate, se, fits.status)


def _pooled(cov_type: str, condition: Condition, samples: Samples) -> Estimates:
    family = "gaussian" if condition["outcome"] == "linear" else "binomial"
    fits = pooled.fit_many(samples.design(TERMS), samples.y, samples.starts, family, cov_type=cov_type)
    return Estimates(COEFFICIENTS, fits.coef, fits.se, fits.status, fits.df)


def _truth(
    population: Population, free_covariance: bool, variances: bool, condition: Condition
) -> dict[str, float]:
    """Return the true values of the parameters that some method estimates."""
    true = population.parameters(condition)
    if not free_covariance and condition["design"] != "covariance":
        del true["tau01"]
    return true if variances else {term: true[term] for term in COEFFICIENTS}
