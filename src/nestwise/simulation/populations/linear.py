"""Linear populations with two or three levels, as trials have them: with arms, covariates and dropout.

    y = b_z z + b_w w + (b_x + b_xz z) x + covariates + random intercepts + u1 * (w or x) + residual

z describes the top-level units, w the groups of a middle level, and x individuals.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nestwise.numerics.arrays import Floats, Integers
from nestwise.simulation.populations.two_level import expand_rows, in_turn, pseudo_rows, uneven_sizes
from nestwise.simulation.study import Condition


@dataclass(frozen=True)
class CellSamples:
    """A block of samples. A cell is an innermost group, or one arm of it, and has a few pseudo-rows.

    Attributes
    ----------
    columns : dict of (samples, top-level units, groups in each, cells, pseudo-rows)
        The constant ``one``, the predictors, the covariates ``c1`` (individuals') and up, and ``y``.
    sizes : (samples, top-level units, groups in each, cells)
    """

    columns: dict[str, Floats]
    sizes: Integers

    def __getitem__(self, which: slice) -> "CellSamples":
        return CellSamples({name: part[which] for name, part in self.columns.items()}, self.sizes[which])

    def design(self, names: list[str]) -> Floats:
        """Return the columns (samples, rows, names)."""
        return np.stack([self.columns[name].reshape(len(self.sizes), -1) for name in names], axis=-1)


@dataclass(frozen=True)
class Linear:
    """A population. Its conditions have ``n1``, ``n2`` and perhaps ``n3``; tuples start at the top.

    Attributes
    ----------
    slopes : dict
        Of each term that the samples hold.
    variances, explained
        Each level's variance, and the share of it that one normal covariate of that level explains.
    dropout
        Each unit's chance of being lost, with all that it holds.
    varying, slope_variance
        The predictor whose slope varies between the top-level units, if any, and by how much.
    binary, treated
        The predictors that are 1/2 in the share `treated` of their units, and else -1/2. Others are normal.
    spread
        Above 0, each innermost size is drawn evenly from the whole numbers within this share of n1.
    """

    slopes: Mapping[str, float]
    variances: tuple[float, ...]
    explained: tuple[float, ...]
    dropout: tuple[float, ...]
    varying: str = ""
    slope_variance: float = 0.0
    binary: tuple[str, ...] = ()
    treated: float = 0.5
    spread: float = 0.0

    @property
    def covariates(self) -> list[str]:
        """The names of those that explain something."""
        return [f"c{level}" for level, share in enumerate(self.explained[::-1], start=1) if share]

    def draw(self, condition: Condition, rng: np.random.Generator, size: int) -> CellSamples:
        """Draw `size` samples, in a time that does not depend on n1."""
        depth = len(self.variances)
        tops, groups = condition[f"n{depth}"], condition["n2"] if depth == 3 else 1
        # The shape of a variable of each upper level, which broadcasts over the cells and their pseudo-rows.
        upper_shapes = [(size, tops, 1, 1, 1)]
        if depth == 3:
            upper_shapes.append((size, tops, groups, 1, 1))
        sizes = self._draw_sizes(condition["n1"], upper_shapes, rng)
        columns = self._draw_individuals(sizes, rng)
        one, y = columns["one"], columns["y"] * np.sqrt(self.variances[-1] * (1 - self.explained[-1]))

        for level, shape in enumerate(upper_shapes):
            name = "z" if level == 0 else "w"
            values, covariate, effect = rng.standard_normal((3, *shape))
            if name in self.binary:
                units = shape[1 + level :]
                values = in_turn(np.arange(units[0]), self.treated).reshape(units)
            if name in self.slopes:
                columns[name] = one * values
            if name == "z" and "x:z" in self.slopes:
                columns["x:z"] = columns["x"] * values
            if self.explained[level]:
                columns[f"c{depth - level}"] = one * covariate
            y += one * (effect * np.sqrt(self.variances[level] * (1 - self.explained[level])))
        for level in reversed(range(depth)):
            if self.explained[level]:
                y += columns[f"c{depth - level}"] * np.sqrt(self.variances[level] * self.explained[level])
        if self.varying:
            y += columns[self.varying] * rng.normal(0, np.sqrt(self.slope_variance), upper_shapes[0])
        columns["y"] = y + sum(slope * columns[term] for term, slope in self.slopes.items())
        return CellSamples(columns, sizes)

    def to_frame(self, condition: Condition, samples: CellSamples, index: int) -> pd.DataFrame:
        """Return rows that have the same fit as one sample's pseudo-rows."""
        rng = np.random.default_rng(index)
        names = sorted(set(samples.columns) - {"one", "x:z"})
        factors = np.stack([samples.columns[name][index] for name in names], axis=-1)
        parts = []
        for (top, group, arm), n in np.ndenumerate(samples.sizes[index]):
            if n:
                factor = factors[top, group, arm]
                rows = expand_rows(factor, rng.standard_normal((n, len(factor) - 1)))
                parts.append(np.column_stack([np.tile([top + 1, group + 1], (n, 1)), rows]))
        frame = pd.DataFrame(np.concatenate(parts), columns=["cluster", "group", *names])
        frame = frame.astype({"cluster": int, "group": int})
        if len(self.variances) == 3:
            return frame
        return frame.drop(columns="group").rename(columns={"cluster": "group"})

    @property
    def _arms_in_groups(self) -> bool:
        return "x" in self.slopes and "x" in self.binary

    def _draw_sizes(self, n1: int, upper_shapes: list[tuple], rng: np.random.Generator) -> Integers:
        """Return the individuals that stay in each cell."""
        sizes = uneven_sizes(n1, self.spread, upper_shapes[-1][:-1], rng)
        if self._arms_in_groups:
            treated = np.floor(self.treated * sizes + 0.5).astype(np.int64)
            sizes = np.concatenate([treated, sizes - treated], axis=-1)
        if self.dropout[-1]:
            sizes = rng.binomial(sizes, 1 - self.dropout[-1])
        for shape, chance in zip(upper_shapes, self.dropout[:-1], strict=True):
            sizes = np.where(rng.random(shape[:-1]) >= chance, sizes, 0)
        return sizes

    def _draw_individuals(self, sizes: Integers, rng: np.random.Generator) -> dict[str, Floats]:
        """Return the pseudo-rows of the individuals' variables, with ``y`` as a standard residual."""
        names = ["one"]
        if "x" in self.slopes and not self._arms_in_groups:
            names.append("x")
        if self.explained[-1]:
            names.append("c1")
        names.append("y")
        factors = pseudo_rows(sizes, len(names), rng)
        columns = {name: factors[..., j] for j, name in enumerate(names)}
        if self._arms_in_groups:
            columns["x"] = columns["one"] * np.array([[0.5], [-0.5]])
        return columns
