"""Three-level populations with one contextual predictor, and studies of both approaches on them.

Samples are drawn as their sufficient statistics, which is exact for normal data and needs no rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral

import numpy as np
import pandas as pd

from nestwise.errors import DataError, choose
from nestwise.estimators.latent.balanced import draw_balanced
from nestwise.estimators.latent.batches import (
    fit_balanced,
    fit_samples,
    one_predictor,
    unpack_balanced,
    upper_root,
)
from nestwise.estimators.latent.model import COVARIATES
from nestwise.estimators.latent.sample import Sample
from nestwise.inference.sandwich import BATCH_COV_TYPES
from nestwise.limits import within
from nestwise.numerics.arrays import Floats, Integers
from nestwise.simulation.populations.two_level import uneven_sizes
from nestwise.simulation.study import Condition, Estimates, Study

TERMS = ("x[L1]", "x[L2]", "x[L3]")
MOST_CLUSTERS, MOST_GROUPS = 20_000, 200_000


@dataclass(frozen=True)
class ThreeLevel:
    """The latent model as the truth. Each field has three numbers, from level 1 up."""

    slopes: Sequence[float]
    x_variances: Sequence[float]
    residual_variances: Sequence[float]

    def __post_init__(self) -> None:
        fields = self.slopes, self.x_variances, self.residual_variances
        if any(len(field) != 3 for field in fields) or not np.isfinite(fields).all():
            raise DataError("A population needs three slopes and twice three variances, from level 1 up.")
        if min(self.x_variances) <= 0 or self.residual_variances[0] <= 0 or min(self.residual_variances) < 0:
            raise DataError(
                "Variances must be above zero; only a higher level's residual variance may be zero."
            )

    def roots(self) -> Floats:
        """Return the lower Cholesky factors (3, 2, 2) of the covariance of x and y at each level."""
        x, noise = np.sqrt(self.x_variances), np.sqrt(self.residual_variances)
        return np.array([[x, np.zeros(3)], [x * self.slopes, noise]]).transpose(2, 0, 1)

    def strata(self, n2: int, n1: int) -> Floats:
        """Return the expected mean squares (3, 2, 2) of x and y: in groups, of groups and of clusters."""
        roots = self.roots()
        return np.cumsum(roots @ roots.swapaxes(1, 2) * np.reshape([1, n1, n1 * n2], (3, 1, 1)), axis=0)

    def manifest_limit(self, n2: float, n1: float) -> Floats:
        """Return the slopes (3,) that the manifest model tends to with many clusters of these sizes.

        Each is a mean of the true slopes at and below its level, weighted by their share of the
        observed means' variance.
        """
        weights = np.array(self.x_variances) * [1, n1, n1 * n2]
        return np.cumsum(weights * self.slopes) / np.cumsum(weights)

    def rows(self, n3: int, n2: int, n1: int, rng: np.random.Generator) -> pd.DataFrame:
        """Draw a balanced sample row by row, as the columns cluster, group, x and y."""
        shapes = (n3, n2, n1, 2), (n3, n2, 1, 2), (n3, 1, 1, 2)
        values = sum(
            rng.normal(size=shape) @ root.T for shape, root in zip(shapes, self.roots(), strict=True)
        )
        return _frame(np.full(n3, n2), np.full(n3 * n2, n1), np.reshape(values, (-1, 2)))


def three_level_study(
    name: str,
    conditions: Sequence[Condition],
    populations: Mapping[str, ThreeLevel],
    methods: Mapping[str, tuple[str, str]],
    spread: float = 0.0,
    block_size: int = 500,
) -> Study:
    """Make a study of the three slopes.

    Parameters
    ----------
    conditions
        Each has ``n3`` clusters of ``n2`` groups of ``n1`` rows, from the population named by ``effects``.
    methods : dict of name to (covariate, cov_type)
    spread : float
        Above 0, each cluster's n2 and each group's n1 is drawn evenly from the whole numbers
        within this share of its mean.
    """
    for condition in conditions:
        choose("effects", condition["effects"], populations)
        for size, least in (("n3", 4), ("n2", 2), ("n1", 2)):
            if not isinstance(condition[size], Integral) or condition[size] < least:
                raise DataError(
                    f"{size} must be a whole number of at least {least}, not {condition[size]!r}."
                )
        within("clusters in a sample", condition["n3"], MOST_CLUSTERS)
        within("groups in a sample", condition["n3"] * condition["n2"], MOST_GROUPS)
    for covariate, cov_type in methods.values():
        choose("covariate", covariate, COVARIATES)
        choose("cov_type", cov_type, BATCH_COV_TYPES)
    if not 0 <= spread < 1:
        raise DataError(f"spread must be at least 0 and below 1, not {spread!r}.")
    return Study(
        name,
        conditions,
        generate=partial(_draw, dict(populations), spread),
        methods={method: partial(_fit, *options) for method, options in methods.items()},
        truth=lambda condition: dict(zip(TERMS, populations[condition["effects"]].slopes, strict=True)),
        batched=True,
        block_size=block_size,
        in_order=True,
        to_frame=_replay,
    )


def _draw(
    populations: dict[str, ThreeLevel],
    spread: float,
    condition: Condition,
    rng: np.random.Generator,
    size: int,
) -> Floats | list[Sample]:
    population = populations[condition["effects"]]
    n3, n2, n1 = condition["n3"], condition["n2"], condition["n1"]
    if spread:
        return [_draw_unequal(population.roots(), spread, n3, n2, n1, rng) for _ in range(size)]
    return draw_balanced(rng, np.linalg.cholesky(population.strata(n2, n1)), size, n3, n2, n1)


def _draw_unequal(
    roots: Floats, spread: float, n3: int, n2: int, n1: int, rng: np.random.Generator
) -> Sample:
    """Draw the statistics of one sample: each group's mean, and each cluster's squares within its groups."""
    counts = uneven_sizes(n2, spread, n3, rng)
    sizes = uneven_sizes(n1, spread, counts.sum(), rng)
    first = np.concatenate(([0], np.cumsum(counts)))
    means = np.repeat(rng.normal(size=(n3, 2)) @ roots[2].T, counts, axis=0)
    means += rng.normal(size=means.shape) @ roots[1].T
    means += rng.normal(size=means.shape) @ roots[0].T / np.sqrt(sizes)[:, None]
    # The squares are Wishart, drawn by Bartlett's decomposition: chi on the diagonal, and normal below it.
    df = np.add.reduceat(sizes - 1, first[:-1])
    bartlett = np.zeros((n3, 2, 2))
    bartlett[:, [0, 1], [0, 1]] = np.sqrt(2 * rng.standard_gamma(np.maximum(df[:, None] - [0, 1], 0) / 2))
    bartlett[:, 1, 0] = rng.normal(size=n3) * (df > 0)
    factor = roots[0] @ bartlett
    return one_predictor(first, sizes, means, factor @ factor.swapaxes(1, 2))


def _fit(covariate: str, cov_type: str, condition: Condition, samples: Floats | list[Sample]) -> Estimates:
    if isinstance(samples, list):
        fits = fit_samples(samples, covariate, cov_type)
    else:
        fits = fit_balanced(samples, condition["n2"], condition["n1"], covariate, cov_type)
    return Estimates(TERMS, *fits, df=condition["n3"] - 1 if cov_type == "jackknife" else np.inf)


def _replay(condition: Condition, samples: Floats | list[Sample], index: int) -> pd.DataFrame:
    """Return rows that have exactly a sample's statistics. What those leave open is drawn at random."""
    sample = samples[index]
    drawn = sample.statistics.within if isinstance(sample, Sample) else sample
    rng = np.random.default_rng(np.frombuffer(drawn.tobytes()[:64], np.uint64))  # seeded by the sample
    if not isinstance(sample, Sample):
        contrasts = np.array([_contrasts(np.array([condition["n2"]]), rng) for _ in sample])
        sample = unpack_balanced(sample, condition["n1"], contrasts)
    data = sample.statistics
    sizes = data.sizes.astype(int)
    clusters = zip(np.split(sizes, data.first[1:-1]), upper_root(data.within), strict=True)
    deviations = np.concatenate([_contrasts(group_sizes, rng) @ root for group_sizes, root in clusters])
    return _frame(np.diff(data.first), sizes, np.repeat(data.means[:, 1:], sizes, axis=0) + deviations)


def _contrasts(sizes: Integers, rng: np.random.Generator) -> Floats:
    """Draw two orthonormal columns that sum to zero in each group; one that cannot exist is zero."""
    noise = rng.normal(size=(sizes.sum(), 2))
    noise -= np.repeat(np.add.reduceat(noise, np.cumsum(sizes) - sizes) / sizes[:, None], sizes, axis=0)
    rank = min(2, sizes.sum() - len(sizes))
    basis, triangle = np.linalg.qr(noise[:, :rank])
    return np.pad(basis * np.sign(triangle.diagonal()), ((0, 0), (0, 2 - rank)))


def _frame(counts: Integers, sizes: Integers, values: Floats) -> pd.DataFrame:
    cluster = np.repeat(np.repeat(np.arange(len(counts)), counts), sizes)
    group = np.repeat(np.arange(len(sizes)), sizes)
    return pd.DataFrame({"cluster": cluster + 1, "group": group + 1, "x": values[:, 0], "y": values[:, 1]})
