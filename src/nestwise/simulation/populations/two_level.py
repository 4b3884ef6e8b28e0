"""Two-level populations with a predictor x for individuals and a predictor z for groups.

    intercept + u0 + (b_x + u1) x + b_z z + b_xz x z

A linear outcome adds a normal residual to this; a binary one has it as its log odds. The random
effects u0 and u1 are normal.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nestwise.numerics.arrays import Floats, Integers
from nestwise.simulation.study import Condition

TERMS = ("x", "z", "x:z")


def pseudo_rows(sizes: np.ndarray, columns: int, rng: np.random.Generator) -> Floats:
    """Draw the triangular factor (..., columns, columns) of each group's cross-products.

    The first column is the constant and the others are independent standard normal variables. By
    Bartlett's decomposition this is exact, and takes the same time for any `sizes` (...) from 1 up.
    """
    factor = np.triu(rng.standard_normal((*sizes.shape, columns, columns)), 1)
    factor[..., 0, 0] = np.sqrt(sizes)
    for k in range(1, columns):
        factor[..., k, k] = np.sqrt(2 * rng.standard_gamma(np.maximum(sizes - k, 0) / 2))
    exists = np.arange(columns) < sizes[..., None]  # a group has no more pseudo-rows than rows
    return factor * exists[..., None]


def expand_rows(factor: Floats, columns: Floats) -> Floats:
    """Return real rows that have the cross-products of the pseudo-rows `factor`.

    The rows are built on an orthonormal basis of the constant and the `columns` (rows, pseudo-rows - 1).
    """
    n = len(columns)
    basis, triangle = np.linalg.qr(np.column_stack([np.ones(n), columns]))
    return basis * np.sign(triangle.diagonal()) @ factor[:n]


@dataclass(frozen=True)
class Samples:
    """A block of samples, each sorted by group. Rows from a sample's last start on are padding.

    Attributes
    ----------
    one, x, z, y : (samples, rows)
        `one` is the constant's column, which is not 1 in pseudo-rows.
    starts : (samples, groups + 1)
    sizes : (samples, groups)
        The individuals that each group's rows stand for.
    """

    one: Floats
    x: Floats
    z: Floats
    y: Floats
    starts: Integers
    sizes: Integers

    def __getitem__(self, which: slice) -> "Samples":
        return Samples(*(part[which] for part in vars(self).values()))

    def design(self, terms: Collection[str]) -> Floats:
        """Return the columns (samples, rows, 1 + terms) of the constant and of `terms`."""
        columns = {"x": self.x, "z": self.one * self.z, "x:z": self.x * self.z}
        return np.stack([self.one, *(columns[term] for term in terms)], axis=-1)


@dataclass(frozen=True)
class TwoLevel:
    """A population. Its conditions have ``n2`` groups of ``n1`` individuals.

    Attributes
    ----------
    slopes : dict
        By the names in `TERMS`; one that is left out is zero.
    residual_variance
        None for a binary outcome.
    binary
        Which of x and z take the values 1/2 and -1/2 in turn. The others are standard normal.
    spread
        Above 0, each group's size is drawn evenly from the whole numbers within this share of n1.
    share_kept
        Each individual's chance of staying in the sample. A group may lose them all.
    effect_correlation
        Of u0 and u1.
    x_icc
        The share of the variance of x, given z, that lies between groups.
    predictor_correlation, predictor_sd
        Of x and z.
    cut
        Turn x and z into 1 where they are above zero, and 0 elsewhere.
    every_row
        Draw a linear outcome's rows even where pseudo-rows would do.
    treated, groups_kept
        For a binary outcome: the share of 1/2 in a `binary` predictor, and each group's chance of staying.
    """

    intercept: float
    slopes: Mapping[str, float]
    intercept_variance: float
    slope_variance: float
    residual_variance: float | None
    binary: tuple[str, ...] = ()
    spread: float = 0.0
    share_kept: float = 1.0
    effect_correlation: float = 0.0
    x_icc: float = 0.0
    predictor_correlation: float = 0.0
    predictor_sd: float = 1.0
    cut: bool = False
    every_row: bool = False
    treated: float = 0.5
    groups_kept: float = 1.0

    @property
    def condensed(self) -> bool:
        """Whether a sample holds pseudo-rows, which are exact for a linear outcome and no empty group."""
        return not (self.residual_variance is None or self.every_row or self.cut or self.share_kept < 1)

    def draw(self, condition: Condition, rng: np.random.Generator, size: int) -> Samples:
        """Draw `size` samples: three pseudo-rows for each group if `condensed`, and otherwise every row."""
        groups = condition["n2"]
        sizes = self._draw_sizes(condition["n1"], (size, groups), rng)
        z, u0, u1 = rng.standard_normal((3, size, groups))
        u1 = self.effect_correlation * u0 + np.sqrt(1 - self.effect_correlation**2) * u1
        if "z" in self.binary:
            z[:] = in_turn(np.arange(groups), self.treated)
        if self.condensed:
            counts = np.full_like(sizes, 3)
            one, x, noise = self._draw_pseudo_rows(sizes, rng)
        else:
            totals = sizes.sum(axis=1)
            counts = sizes.copy()
            counts[:, -1] += totals.max() - totals  # the padding
            one, x, noise = self._draw_rows((size, totals.max()), rng)

        def by_row(of_groups: np.ndarray) -> Floats:
            return np.repeat(of_groups, counts.ravel()).reshape(size, -1)

        if self.x_icc:
            x = np.sqrt(1 - self.x_icc) * x + np.sqrt(self.x_icc) * one * by_row(rng.standard_normal(z.shape))
        if rho := self.predictor_correlation:
            x = rho * one * by_row(z) + np.sqrt(1 - rho**2) * x
        if self.cut:
            x, z = (x > 0).astype(float), (z > 0).astype(float)
        else:
            x, z = self.predictor_sd * x, self.predictor_sd * z

        b_x, b_z, b_xz = (self.slopes.get(term, 0.0) for term in TERMS)
        level = self.intercept + b_z * z + np.sqrt(self.intercept_variance) * u0
        slope = b_x + b_xz * z + np.sqrt(self.slope_variance) * u1
        y = by_row(level) * one + by_row(slope) * x
        if self.residual_variance is None:
            y = (y + noise > 0).astype(float)
        else:
            y += np.sqrt(self.residual_variance) * noise
        starts = np.pad((counts if self.condensed else sizes).cumsum(axis=1), ((0, 0), (1, 0)))
        return Samples(one, x, by_row(z), y, starts, sizes)

    def to_frame(self, condition: Condition, samples: Samples, index: int) -> pd.DataFrame:
        """Return one sample as the columns group, x, z and y, with the same fit as its pseudo-rows."""
        sizes, starts = samples.sizes[index], samples.starts[index]
        rows = np.column_stack([samples.x[index], samples.y[index]])[: starts[-1]]
        if self.condensed:
            rng, parts = np.random.default_rng(index), []
            for n, end, factor in zip(sizes, sizes.cumsum(), rows.reshape(-1, 3, 2), strict=True):
                x = in_turn(np.arange(end - n, end)) if "x" in self.binary else rng.standard_normal(n)
                parts.append(expand_rows(factor, np.column_stack([x, rng.standard_normal(n)])))
            rows = np.concatenate(parts)
        group = np.repeat(np.arange(len(sizes)), sizes)
        z = samples.z[index, starts[group]]
        return pd.DataFrame({"group": group + 1, "x": rows[:, 0], "z": z, "y": rows[:, 1]})

    def _draw_sizes(self, n1: int, shape: tuple[int, int], rng: np.random.Generator) -> Integers:
        sizes = uneven_sizes(n1, self.spread, shape, rng)
        if self.share_kept < 1:
            sizes = rng.binomial(sizes, self.share_kept)
        if self.groups_kept < 1:
            sizes = np.where(rng.random(shape) < self.groups_kept, sizes, 0)
        return sizes

    def _draw_pseudo_rows(self, sizes: Integers, rng: np.random.Generator) -> Floats:
        """Return the constant, x and the standard residual (3, samples, pseudo-rows)."""
        factor = pseudo_rows(sizes, 3, rng)
        if "x" in self.binary:
            # The values of x cancel in pairs, so a group of odd size sums to its first value.
            first_rows = sizes.cumsum(axis=1) - sizes
            total = sizes % 2 * in_turn(first_rows)
            factor[..., 0, 1] = total / np.sqrt(sizes)
            factor[..., 1, 1] = np.sqrt(sizes / 4 - total**2 / sizes)
        return factor.reshape(len(sizes), -1, 3).transpose(2, 0, 1)

    def _draw_rows(self, shape: tuple[int, int], rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """Return the same for real rows. A binary outcome's residual is that of its latent variable."""
        one = np.ones(shape)
        if "x" in self.binary:
            x = one * in_turn(np.arange(shape[1]), self.treated)
        else:
            x = rng.standard_normal(shape)
        noise = rng.logistic(size=shape) if self.residual_variance is None else rng.standard_normal(shape)
        return one, x, noise


def uneven_sizes(
    mean: int, spread: float, shape: int | tuple[int, ...], rng: np.random.Generator
) -> Integers:
    """Draw sizes evenly from the whole numbers within the share `spread` of their `mean`."""
    half_width = int(spread * mean)
    return rng.integers(mean - half_width, mean + half_width + 1, shape)


def in_turn(position: Integers, share: float = 0.5) -> Floats:
    """Return 1/2 at an evenly spread `share` of the positions, and -1/2 at the others."""
    return np.floor(share * (position + 1) + 0.5) - np.floor(share * position + 0.5) - 0.5
