"""Which groupings are crossed, and whether they only seem so because labels start afresh."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from nestwise.design.build import ModelFrame
from nestwise.design.codes import as_real
from nestwise.design.labels import is_declared
from nestwise.design.nesting import Grouping
from nestwise.design.random_terms import RandomPart
from nestwise.errors import DataError
from nestwise.numerics.arrays import Floats, Integers

# The p values below which each is taken as shown.
_CELLS_DIFFER = 0.005
_CELLS_DIFFER_ROBUSTLY = 0.01
_LABELS_MATTER = 0.02

Nesting = tuple[Grouping, Grouping]  # outer, inner
Term = tuple[Grouping, Floats]  # a random effect's groups, and its column (rows,)


def crossed_pairs(groupings: Sequence[Grouping]) -> list[tuple[Grouping, Grouping]]:
    """Return the pairs of `distinct` groupings of which neither lies within the other, the finest first."""
    return [(coarse, fine) for fine, coarse in combinations(groupings[::-1], 2) if not fine.within(coarse)]


def refuse_reused_labels(design: ModelFrame, random: RandomPart, outcome: Floats) -> None:
    """Refuse two crossed groupings if the labels of one seem to start afresh in each group of the other.

    The signs are that no term has the pair's cells as its groups, that one label occurs in most of the outer
    groups, that the cells hold several rows and differ, and that a label means nothing across those groups.
    `outcome` (rows,) need only be roughly on the scale of the linear predictor.
    """
    for first, second in crossed_pairs(random.groupings):
        nestings = _possible_nestings(first, second, design, random, outcome)
        if len(nestings) > 1:
            as_given = np.argsort(design.rows)
            nestings = _likely_nestings(
                first.take(as_given), second.take(as_given), design.frame.take(as_given)
            )
        inner_columns = [design.frame[name] for _, inner in nestings for name in inner.columns]
        if nestings and not any(is_declared(column, "real") for column in inner_columns):
            raise DataError(_advice(nestings, inner_columns[0]))


def _possible_nestings(
    first: Grouping, second: Grouping, design: ModelFrame, random: RandomPart, outcome: Floats
) -> list[Nesting]:
    """Return the ways, if any, in which two crossed groupings show all the signs of being nested."""
    cell_of, keys = pd.factorize(first.codes * second.count + second.codes)
    cells = Grouping(first.columns + second.columns, cell_of, len(keys))
    finer = next((grouping for grouping in random.groupings if grouping.within(cells)), None)
    if cells.count == (len(cell_of) if finer is None else finer.count):
        return []
    sides = dict(zip((first, second), np.divmod(keys, second.count), strict=True))  # each cell's two groups
    df = cells.count - first.count - second.count + 1
    nestings = [
        (outer, inner)
        for outer, inner in ((second, first), (first, second))
        if np.bincount(sides[inner]).max() > outer.count / 2
    ]
    if df < 1 or not nestings:
        return []

    terms = [(random.groupings[level], z) for level, z in zip(random.levels, random.z.T, strict=True)]
    terms += [(side, np.ones(len(cell_of))) for side in sides if not _has_intercept(side, terms)]
    basis = np.linalg.qr(design.fixed.values)[0]
    residuals, intercepts = _sweep(outcome, basis, [term for term in terms if not term[0].within(cells)])
    if finer is not None:  # its groups, not the rows, are what a cell holds several of
        residuals, intercepts = _means(finer.codes, residuals), _means(finer.codes, intercepts)
        cell_of = finer.by_group(cell_of)
    if not _cells_differ(residuals, cell_of, list(sides.values()), df):
        return []

    # A label's effect is tested against the cells, as in a two-way analysis of variance with random cells.
    means = _means(cell_of, residuals + intercepts)
    error = _sum_of_squares(means, list(sides.values()))

    def labels_matter(outer: Grouping, inner: Grouping) -> bool:
        explained = _sum_of_squares(means, [sides[outer]]) - error
        return _f_test(explained, inner.count - 1, error, df) < _LABELS_MATTER

    return [nesting for nesting in nestings if not labels_matter(*nesting)]


def _has_intercept(grouping: Grouping, terms: Sequence[Term]) -> bool:
    return any(own is grouping and np.ptp(z) == 0 for own, z in terms)


def _sweep(outcome: Floats, basis: Floats, terms: Sequence[Term]) -> tuple[Floats, Floats]:
    """Fit the fixed part's `basis`, and each term's column in each of its groups, by least squares in turn.

    Returns the residuals (rows,), and the sum of each row's fitted intercepts (rows,).
    """
    residuals, intercepts = outcome.astype(float), np.zeros(len(outcome))
    for _ in range(50):
        before = residuals @ residuals
        residuals -= basis @ (residuals @ basis)
        for grouping, z in terms:
            is_slope = np.ptp(z) > 0
            if is_slope and _has_intercept(grouping, terms):
                z = z - z.mean()
            squares = np.bincount(grouping.codes, z * z) + 1e-12 * z @ z
            fitted = z * (np.bincount(grouping.codes, z * residuals) / squares)[grouping.codes]
            residuals -= fitted
            if not is_slope:
                intercepts += fitted
        if before - residuals @ residuals <= 0.1 * before / len(residuals):
            break
    return residuals, intercepts


def _cells_differ(residuals: Floats, cell_of: Integers, sides: Sequence[Integers], df: int) -> bool:
    """Tell whether the cells' means vary more than the values inside them explain, by two tests.

    The F test is exact for a normal outcome. With a rare one, two events in one cell are enough to mislead
    it. So the cells' own excesses of variance must also have a mean above zero, by a t test whose standard
    error comes from those excesses. No few cells can carry that test.
    """
    sizes, means = np.bincount(cell_of), _means(cell_of, residuals)
    several = sizes > 1
    variances = np.bincount(cell_of, (residuals - means[cell_of]) ** 2)[several] / (sizes[several] - 1)
    squares = sizes * _without_additive_effects(means, sides, sizes) ** 2
    # Each cell's variance counts alike, as its mean does: large cells may vary less, as large counts do.
    df_inside = len(variances) / np.mean(1 / (sizes[several] - 1))
    if not _f_test(squares.sum(), df, variances.mean() * df_inside, df_inside) < _CELLS_DIFFER:
        return False
    if len(variances) < 2:
        return False
    excess = squares[several] * len(sizes) / df - variances
    critical = special.stdtrit(len(excess) - 1, 1 - _CELLS_DIFFER_ROBUSTLY)
    return bool(excess.mean() > critical * excess.std(ddof=1) / np.sqrt(len(excess)))


def _means(codes: Integers, values: Floats, weights: Integers | None = None) -> Floats:
    return np.bincount(codes, values if weights is None else values * weights) / np.bincount(codes, weights)


def _without_additive_effects(values: Floats, sides: Sequence[Integers], weights: Integers) -> Floats:
    """Return what additive effects of the `sides` leave of the cells' `values`, by sweeping out means."""
    squares = np.inf
    for _ in range(200):
        for side in sides:
            values = values - _means(side, values, weights)[side]
        before, squares = squares, float(values @ (values * weights))
        if before - squares <= 1e-7 * squares:
            break
    return values


def _sum_of_squares(values: Floats, sides: Sequence[Integers]) -> float:
    left = _without_additive_effects(values, sides, np.ones(len(values), np.int64))
    return float(left @ left)


def _f_test(squares: float, df: int, error: float, error_df: float) -> float:
    """Return the p value of a sum of `squares` against that of the `error`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(special.fdtrc(df, error_df, np.divide(max(squares, 0.0) / df, error / error_df)))


def _likely_nestings(first: Grouping, second: Grouping, frame: pd.DataFrame) -> list[Nesting]:
    """Return how two crossed groupings nest, supposing that one's labels start afresh in the other.

    The signs of the outer one are, in order: other columns are constant in its groups; each of its groups
    holds the inner labels from the first on, without a gap; its rows stand together in `frame`.
    If they do not decide, both ways round are returned.
    """
    others = [pd.factorize(frame[name])[0] for name in frame if name not in first.columns + second.columns]

    def signs(outer: Grouping, inner: Grouping) -> tuple[int, bool, bool]:
        constant_columns = sum(map(outer.fixes, others))
        highest = np.zeros(outer.count, dtype=np.int64)
        np.maximum.at(highest, outer.codes, inner.codes)
        n_cells = len(pd.unique(outer.codes * inner.count + inner.codes))
        n_runs = 1 + int(np.count_nonzero(np.diff(outer.codes)))
        return constant_columns, int((highest + 1).sum()) == n_cells, n_runs == outer.count

    found = {nesting: signs(*nesting) for nesting in ((first, second), (second, first))}
    return [nesting for nesting in found if found[nesting] == max(found.values())]


def _advice(nestings: Sequence[Nesting], inner_column: pd.Series) -> str:
    a, b = (grouping.name for grouping in nestings[0])
    nested = [
        f"If the labels of {inner.name!r} start afresh in each {outer.name!r}, write "
        f"(1 | {outer.name}/{inner.name}), and {outer.name}:{inner.name} for the inner groups alone."
        for outer, inner in nestings
    ]
    return (
        f"{a!r} and {b!r} are crossed as written, but the data do not look so: the cells of {a}:{b} differ, "
        f"while a label of {b!r} shows no effect across the groups of {a!r}. {' '.join(nested)} If a label "
        f"names the same group everywhere, let the cells differ: (1 | {a}) + (1 | {b}) + (1 | {a}:{b}). "
        f"To fit the model exactly as written, {as_real(inner_column)}"
    )
