"""Designs on which intervals tend to fail, and outcomes for them. The treatment has no effect."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from nestwise.numerics.arrays import Floats, Integers
from nestwise.simulation.populations.estimates import marginal_slopes, observed_rates

EQUAL, UNEQUAL = 12, (3, 60)  # rows in a cluster
MANY = 15  # clusters
PAIR_SD = 1.5  # on the scale of the log odds
TRIALS = 10  # in a row of proportions
RESPONDENTS = 200  # in each half of a cluster that gives a marginal effect
WITHIN, BETWEEN = 0.3, 0.6  # the slopes of x
SLOPE_SD = 0.5  # where the within slope varies


@dataclass(frozen=True)
class HardDesign:
    """Clusters of which some are `treated`. Unequal sizes rise geometrically, with the treated among all."""

    clusters: int
    treated: int
    unequal: bool = False
    icc: float = 0.2
    size: int = EQUAL  # of equal clusters

    @property
    def name(self) -> str:
        """The design in words."""
        name = f"{self.clusters} {'unequal' if self.unequal else 'equal'}, {self.treated} treated"
        return name if self.icc == HardDesign.icc else f"{name}, ICC {self.icc:g}"

    @property
    def is_easy(self) -> bool:
        """Whether there are `MANY` clusters of one size, and half of them are treated."""
        return self.clusters >= MANY and not self.unequal and abs(2 * self.treated - self.clusters) <= 1

    @property
    def sizes(self) -> Integers:
        """The rows of each cluster."""
        smallest, largest = UNEQUAL if self.unequal else (self.size, self.size)
        return np.geomspace(smallest, largest, self.clusters).round().astype(np.int64)

    @property
    def codes(self) -> Integers:
        """Each row's cluster."""
        return np.repeat(np.arange(self.clusters), self.sizes)

    def units(self) -> pd.DataFrame:
        """Return a row for each cluster: ``treated``, and the ``se`` of an estimate from it."""
        treated = np.zeros(self.clusters, np.int64)
        treated[((np.arange(self.treated) + 0.5) * self.clusters / self.treated).astype(int)] = 1
        return pd.DataFrame({"treated": treated, "se": np.sqrt((1 - self.icc) * EQUAL) / self.sizes})

    def rows(self) -> pd.DataFrame:
        """Return the rows' cluster ``g`` and ``treated``."""
        return pd.DataFrame({"g": self.codes, "treated": self.units()["treated"].to_numpy()[self.codes]})

    def rows_with_x(self) -> pd.DataFrame:
        """Add a predictor ``x``, the same in every sample. Half of its variance is between the clusters."""
        rng = np.random.default_rng(self.clusters)
        x = rng.normal(size=self.clusters)[self.codes] + rng.normal(size=len(self.codes))
        return self.rows().assign(x=x)

    def rows_with_sizes(self) -> pd.DataFrame:
        """Add each cluster's ``members``: twice its rows."""
        return self.rows().assign(members=2 * self.sizes[self.codes])

    def rows_with_raters(self) -> pd.DataFrame:
        """Add ``x`` and a ``rater``, who is crossed with the clusters: their rows go to 12 raters in turn."""
        return self.rows_with_x().assign(rater=np.arange(len(self.codes)) % EQUAL)

    def rows_with_pairs(self) -> pd.DataFrame:
        """Add ``x`` and a ``pair``: groups of two rows, which are drawn at random from all clusters."""
        return self.rows_with_x().assign(pair=np.random.default_rng(0).permutation(len(self.codes)) // 2)

    def effects(self, rng: np.random.Generator, size: int, residual: float) -> Floats:
        """Draw each row's cluster effect (size, rows), of a variance that has the ICC beside `residual`."""
        spread = np.sqrt(residual * self.icc / (1 - self.icc))
        return rng.normal(0, spread, (size, self.clusters))[:, self.codes]


DESIGNS = (
    HardDesign(8, 4),
    HardDesign(15, 2),
    HardDesign(24, 4, unequal=True),
    HardDesign(30, 15, icc=0.02),
    HardDesign(100, 10, unequal=True, icc=0.05),
)


def normal(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw a continuous outcome (size, rows)."""
    effects = design.effects(rng, size, 1.0)
    return effects + rng.standard_normal(effects.shape)


def binary(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw an outcome that is 1 in half of the rows, with the ICC on the latent scale."""
    effects = design.effects(rng, size, np.pi**2 / 3)
    return (effects + rng.logistic(size=effects.shape) > 0).astype(float)


def proportions(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw the events in `TRIALS` trials. Each row has an effect of its own, which a binomial model lacks."""
    effects = design.effects(rng, size, np.pi**2 / 3)
    return rng.binomial(TRIALS, special.expit(rng.normal(effects, 0.5))).astype(float)


def counts(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw negative binomial counts, with a dispersion of 0.5 and a mean of 3 in a typical cluster."""
    effects = design.effects(rng, size, np.log(1 + 1 / 3 + 0.5))
    return rng.poisson(3 * np.exp(effects) * rng.gamma(2, 0.5, effects.shape)).astype(float)


def ratings(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw four ordered categories, coded from 0, with the ICC on the latent scale."""
    effects = design.effects(rng, size, np.pi**2 / 3)
    return np.digitize(effects + rng.logistic(size=effects.shape), (-1.2, 0, 1.2)).astype(float)


def _rater_effects(design: HardDesign, rng: np.random.Generator, size: int, residual: float) -> Floats:
    """Draw each row's cluster effect plus its rater's, which has the same variance."""
    raters = rng.normal(0, np.sqrt(residual * design.icc / (1 - design.icc)), (size, EQUAL))
    return design.effects(rng, size, residual) + raters[:, design.rows_with_raters()["rater"]]


def rated_normal(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw as `normal` does, with crossed raters."""
    effects = _rater_effects(design, rng, size, 1.0)
    return effects + rng.standard_normal(effects.shape)


def rated_counts(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw counts of about 5, with crossed raters and the dispersion of `counts`."""
    effects = _rater_effects(design, rng, size, 1.0)
    return rng.poisson(5 * np.exp(effects) * rng.gamma(2, 0.5, effects.shape)).astype(float)


def paired_binary(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw a binary outcome on which x acts, and the pairs of `rows_with_pairs` have large effects."""
    rows = design.rows_with_pairs()
    odds = design.effects(rng, size, np.pi**2 / 3) + WITHIN * rows["x"].to_numpy()
    odds += rng.normal(0, PAIR_SD, (size, len(rows) // 2))[:, rows["pair"]]
    return rng.binomial(1, special.expit(odds)).astype(float)


def with_covariate(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw x and y (size, rows, 2) from the latent contextual model. Half of the variance of x is between."""
    between = rng.standard_normal((size, design.clusters))[:, design.codes]
    within = rng.standard_normal(between.shape)
    y = BETWEEN * between + WITHIN * within + normal(design, rng, size)
    return np.stack([between + within, y], axis=-1)


def half_sampled(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw the same, where the rows are half of each cluster's members and the mean of all acts."""
    sizes, codes = design.sizes, design.codes
    between = rng.standard_normal((size, design.clusters))
    within = rng.standard_normal((size, sizes.sum()))
    sampled_sums = np.add.reduceat(within, np.cumsum(sizes) - sizes, axis=1)
    other_sums = rng.normal(0, np.sqrt(sizes), between.shape)
    x = between[:, codes] + within
    mean = (between + (sampled_sums + other_sums) / sizes / 2)[:, codes]
    return np.stack([x, BETWEEN * mean + WITHIN * (x - mean) + normal(design, rng, size)], axis=-1)


def varying_slopes(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw x and y as `with_covariate` does, but give each cluster's within slope a deviation of its own."""
    between, slopes = rng.standard_normal((2, size, design.clusters))[..., design.codes]
    within = rng.standard_normal(between.shape)
    y = BETWEEN * between + (WITHIN + SLOPE_SD * slopes) * within + normal(design, rng, size)
    return np.stack([between + within, y], axis=-1)


def left_out_slopes(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw an outcome (size, rows) on which the x of `rows_with_x` has a slope of its own in each cluster."""
    x = design.rows_with_x().groupby("g")["x"].transform(lambda own: own - own.mean()).to_numpy()
    slopes = rng.normal(WITHIN, SLOPE_SD, (size, design.clusters))
    return slopes[:, design.codes] * x + normal(design, rng, size)


def estimates(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw each cluster's estimate (size, clusters), whose true value has the ICC as its variance."""
    return rng.normal(0, np.sqrt(design.icc + design.units()["se"].to_numpy() ** 2), (size, design.clusters))


def marginal_effects(design: HardDesign, rng: np.random.Generator, size: int) -> Floats:
    """Draw each cluster's marginal effect of a binary predictor, and its variance: (size, clusters, 2)."""
    logits = rng.normal((-1.0, 0.0), 0.3, (size, design.clusters, 2))
    return marginal_slopes(observed_rates(special.expit(logits), RESPONDENTS, rng), RESPONDENTS)
