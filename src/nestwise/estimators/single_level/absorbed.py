"""Fixed effects for many groups, without a column for each."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nestwise import limits
from nestwise.inference.cr2 import BiasReduced, low_rank_change, residual_range
from nestwise.inference.linearised import Linearised
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.runs import run_codes

_MOST_NUMBERS = 50_000_000  # in the columns that stand for absorbed groups


def deviations(values: Floats, groups: Integers, weights: Floats) -> Floats:
    """Return `values` (rows, columns) less the weighted means of their `groups` (rows,), coded from 0."""
    members = sparse.csr_array((weights, (groups, np.arange(len(groups)))))
    return values - (members @ values / members.sum(axis=1)[:, None])[groups]


def absorb(values: Floats, groups: Integers, weights: Floats) -> Floats:
    """Replace each group's mean by the overall mean, so that the constant is areg's."""
    return deviations(values, groups, weights) + np.average(values, axis=0, weights=weights)


def independent_columns(x: Floats, groups: Integers) -> list[int]:
    """List the columns of `x` (rows, p) that neither the groups nor the earlier columns determine."""
    within = deviations(x, groups, np.ones(len(x)))
    triangle = np.asarray(np.linalg.qr(within, mode="r"))
    kept: list[int] = []
    for j, length in enumerate(np.linalg.norm(x, axis=0)):
        basis = np.linalg.qr(triangle[:, kept])[0]
        if np.linalg.norm(triangle[:, j] - basis @ (basis.T @ triangle[:, j])) > 1e-11 * length:
            kept.append(j)
    return kept


def spanning(groups: Integers, starts: Integers) -> np.ndarray:
    """Mark the `groups` that have rows in more than one of the clusters that begin at `starts`."""
    clusters, one = run_codes(starts)[: len(groups)], np.zeros(groups.max(initial=-1) + 1, np.int64)
    one[groups] = clusters
    return np.bincount(groups, clusters != one[groups]) > 0


def affordable(count: int, rows: int) -> bool:
    """Tell whether `count` absorbed groups can have a column each."""
    return count <= limits.DESIGN_COLUMNS and count * rows <= _MOST_NUMBERS


def explicit(
    x: Floats, constant: int | None, groups: Integers, weights: Floats, dummies: np.ndarray
) -> tuple[Floats, Floats]:
    """Return a design with a column for each of the groups `dummies`, and the map to the coefficients of `x`.

    A group inside one cluster needs no column: absorbing it leaves the cluster-robust errors of the slopes as
    they would be with one (Pustejovsky and Tipton 2018). With sampling weights, CR2 needs `WeightedAbsorbed`.
    """
    slopes, chosen = [j for j in range(x.shape[1]) if j != constant], np.flatnonzero(dummies)
    design = np.hstack([deviations(x[:, slopes], groups, weights), groups[:, None] == chosen])
    terms = np.zeros((x.shape[1], design.shape[1]))
    terms[slopes, range(len(slopes))] = 1.0
    if constant is not None:
        shares = np.bincount(groups, weights)[chosen] / weights.sum()
        terms[constant] = np.append(-np.average(x[:, slopes], axis=0, weights=weights), shares)
    return design, terms


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedAbsorbed(Linearised):
    """A weighted regression that absorbs groups inside its clusters. Its CR2 is that of their dummies.

    A group's whitened dummy d and its weighted form s = W d make N = I - d s' / s'd, which takes d out
    of the errors. With unequal weights N is no orthogonal projection, so it changes the covariance of the
    residuals to N N' - (N U) C (N U)', in the symbols of `Working`. Apart from the direction s, which no
    residual has, N N' is I + L L' with one column L for each group.

    Attributes
    ----------
    groups : (rows,)
    dummy, weighted_dummy : (rows,)
        Each row's entry of d and of s. Both are zero for a group that has a column in the `working` model.
    """

    groups: Integers
    dummy: Floats
    weighted_dummy: Floats

    def bias_reduced(self) -> BiasReduced:
        working, d, s = self.working, self.dummy[:, None], self.weighted_dummy[:, None]
        members = sparse.csr_array((np.ones(len(d)), (self.groups, np.arange(len(d)))))

        def sums(values: Floats) -> Floats:
            return (members @ values)[self.groups]

        # A floor keeps the groups whose d is zero out of every division.
        dd, ds, ss = (np.maximum(sums(product), 1e-100) for product in (d * d, d * s, s * s))
        loadings = (d - s * ds / ss) * np.sqrt(ss) / ds
        lengths = sums(loadings**2)
        columns = working.columns - d * sums(s * working.columns) / ds
        levers = working.weighted - s * sums(s * working.weighted) / ss
        along = loadings * sums(loadings * columns)

        def resolve(t: float) -> Floats:
            """Return inv((1 + t^2) I + L L') times the `columns`."""
            return (columns - along / (1 + t**2 + lengths)) / (1 + t**2)

        # The inverse root of I + L L' is I - shrink L L'.
        shrink = 1 / (np.sqrt(1 + lengths) * (1 + np.sqrt(1 + lengths)))
        least, largest = residual_range(working, columns, resolve(0.0))
        scales = least, np.sqrt(1 + lengths.max()) * largest
        change = low_rank_change(working, columns, levers, resolve, scales)
        adjusted = levers - shrink * loadings * sums(loadings * levers) + change
        # Times N', the levers see the residuals of the `working` model as they would those with the dummies.
        return BiasReduced(working, adjusted - s * sums(d * adjusted) / ds)
