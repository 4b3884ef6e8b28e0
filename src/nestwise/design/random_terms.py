"""The random part of a formula: its levels, its columns and the names of its variances."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nestwise import limits
from nestwise.design.build import ModelFrame, usable_rows
from nestwise.design.formula import Formula, RandomTerm
from nestwise.design.matrices import Matrix, check_rank
from nestwise.design.nesting import Grouping, check_levels, cross, distinct, group_rows
from nestwise.errors import DataError, UsageError, listing
from nestwise.estimators.parameters import INTERCEPT, Parameters, Product, covariance, product_label
from nestwise.inference.boundary import boundary_note, degeneracy
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.roots import free_pairs


@dataclass(frozen=True)
class RandomPart:
    """The q random effects of a model, those of the outermost level first.

    Attributes
    ----------
    z : (rows, q)
        Their columns, on the design's sorted rows.
    products, groups : q of each
        The variables of each effect's column, and the name of its level.
    levels, blocks : (q,)
        Each effect's level, from 0, and a label that it shares with those it is correlated with.
    terms : tuple of (str, Matrix)
        Each term's expression and coded columns.
    groupings : tuple of Grouping
        Each level's groups, as its codes.
    """

    z: Floats
    products: tuple[Product, ...]
    groups: tuple[str, ...]
    levels: Integers
    blocks: Integers
    terms: tuple[tuple[str, Matrix], ...]
    groupings: tuple[Grouping, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The effects' labels."""
        return tuple(map(product_label, self.products))

    @property
    def parameters(self) -> Parameters:
        """The variances and covariances, in the estimators' order: the lower triangle by row."""
        pairs = free_pairs(self.blocks).tolist()
        return tuple(covariance(self.products[j], self.products[i], self.groups[i]) for i, j in pairs)

    def labels(self) -> list[str]:
        """Name the `parameters`."""
        return [parameter.label for parameter in self.parameters]

    def boundary_note(self, cov: Floats, residual: float = 1.0, also: Sequence[str] = ()) -> str:
        """Say what is on the boundary, given the effects' covariance (q, q) and the residual variance."""
        causes = list(also)
        for block in np.unique(self.blocks):
            members = np.flatnonzero(self.blocks == block)
            names = [self.names[e] for e in members]
            causes += degeneracy(cov[np.ix_(members, members)], names, self.groups[members[0]])
        if residual == 0:
            causes.append("the residual variance is zero")
        return boundary_note(causes)

    def covariance(self, entries: Floats) -> Floats:
        """Return the effects' covariance (q, q) from parameters that begin with `parameters`."""
        cov = np.zeros((len(self.blocks), len(self.blocks)))
        rows, columns = free_pairs(self.blocks).T
        cov[rows, columns] = cov[columns, rows] = entries[: len(rows)]
        return cov


def mixed_design(
    formula: Formula,
    data: pd.DataFrame,
    weights: str | None = None,
    group_weights: Sequence[str] = (),
    *,
    most_effects: int = limits.RANDOM_EFFECTS,
    single_rows: bool = False,
    also: Sequence[str] = (),
    more: Sequence[str] = (),
) -> tuple[ModelFrame, RandomPart]:
    """Return the checked design of a mixed model, and its random part.

    Its levels are the groupings, nested or crossed, from the fewest groups to the most, each with at most
    `most_effects` effects. Terms whose groups are the same, however they are written, share a level, which is
    named as in the first of them. `also` and `more` are as in `build_design`.
    """
    if not formula.random:
        raise UsageError(
            f"{formula.text!r} has no random term. Add one, such as '+ (1 | group)', or use nw.pooled."
        )
    groups = [term.groups for term in formula.random]
    keys = [name for names in groups for name in names]
    complete = usable_rows(formula, data, [*keys, *also], weights, group_weights, more)
    written = group_rows(complete.columns, groups)
    groupings = distinct(written)
    limits.within("groupings", len(groupings), limits.GROUPINGS)
    design, _ = complete.sorted_by(groupings, cross)
    check_levels(design.levels, single_rows)
    check_rank(design.fixed)
    levels = []
    for grouping, level in zip(groupings, design.levels, strict=True):
        terms = [term for term, own in zip(formula.random, written, strict=True) if own.same(grouping)]
        levels.append((replace(grouping, codes=level.codes), terms))
    return design, random_part(design, levels, most_effects)


def random_part(
    design: ModelFrame, levels: Sequence[tuple[Grouping, Sequence[RandomTerm]]], most_effects: int
) -> RandomPart:
    """Code and check each level's terms. The groupings are on the design's rows, and need not nest."""
    terms, depths = [], []
    blocks: list[int] = []
    for depth, (grouping, own) in enumerate(levels):
        owners: dict[frozenset, RandomTerm] = {}
        for term in own:
            matrix = _code(design, term)
            size = len(matrix.products)
            if size == 0:
                raise UsageError(
                    f"The random term for {grouping.name!r} has no effect: write (1 | {grouping.name})."
                )
            first = len(blocks)
            blocks += [first] * size if term.correlated else range(first, first + size)
            depths += [depth] * size
            limits.within(f"random effects of {grouping.name!r}", depths.count(depth), most_effects)
            check_rank(matrix)
            _check_empty_cells(matrix, design.fixed, grouping)
            _check_not_fixed(matrix, design.fixed, grouping)
            for name, product in zip(matrix.names, matrix.products, strict=True):
                variables = frozenset(product)  # x:z is z:x
                if variables in owners:
                    raise _twice(name, owners[variables], term)
                owners[variables] = term
            terms.append((term.effects, matrix))
    groupings = tuple(grouping for grouping, _ in levels)
    products = tuple(product for _, matrix in terms for product in matrix.products)
    groups = tuple(groupings[depth].name for depth in depths)
    columns = [matrix.values for _, matrix in terms]
    z = np.ascontiguousarray(columns[0]) if len(terms) == 1 else np.hstack(columns)
    return RandomPart(z, products, groups, np.array(depths), np.array(blocks), tuple(terms), groupings)


def _code(design: ModelFrame, term: RandomTerm) -> Matrix:
    """Code a term's effects. The usual lone intercept needs no look at the data, and no memory."""
    if term.effects == "1":
        return Matrix(np.broadcast_to(1.0, (len(design.rows), 1)), (INTERCEPT,))
    return design.code(term.effects)


def _twice(effect: str, first: RandomTerm, second: RandomTerm) -> DataError:
    """Return the error for an effect that two terms give to the same groups."""
    group, other = ":".join(first.groups), ":".join(second.groups)
    if set(first.groups) != set(second.groups):
        return DataError(
            f"Every group of {group!r} holds only one group of {other!r}, so their two variances of "
            f"{effect!r} cannot be told apart. In a/b the outer group comes first; or leave one term out."
        )
    remedy = "Keep it in one of the terms."
    if effect == "Intercept":
        remedy += f" A term has an intercept unless it starts with 0, as in (0 + x | {group})."
    return UsageError(
        f"{effect!r} is a random effect of {group!r} twice, so its two variances are not identified. {remedy}"
    )


def _check_empty_cells(effects: Matrix, fixed: Matrix, grouping: Grouping) -> None:
    """A random term may go without an empty cell only if the fixed part does, whose note says so."""
    own, noted = effects.empty_cells, fixed.empty_cells.categories if fixed.empty_cells else ()
    if own and any(cell not in noted for cell in own.categories):
        raise DataError(
            f"No row has {listing(own.cells, 4)}, so {listing(own.left_out, 4)} cannot vary between the "
            f"groups of {grouping.name!r}. Remove that interaction from the random term, or add it to the "
            "fixed part too."
        )


def _check_not_fixed(effects: Matrix, fixed: Matrix, grouping: Grouping) -> None:
    """Refuse a random effect if the fixed terms already give each group its own value of it."""
    for name, column in zip(effects.names, effects.values.T, strict=True):
        reached = grouping.count if name == "Intercept" else np.count_nonzero(grouping.by_group(column))
        if reached > len(fixed.names):  # each group that the effect reaches would need a fixed column
            continue
        squares = np.bincount(grouping.codes, column**2)
        if np.count_nonzero(squares) <= len(fixed.names):
            # The squared length of each group's own column, projected on the fixed part, summed over groups.
            basis = np.linalg.qr(fixed.values)[0]
            explained = sum((np.bincount(grouping.codes, axis * column) ** 2).sum() for axis in basis.T)
            if explained > (1 - 1e-10) * squares.sum():
                raise DataError(
                    f"The fixed terms already give each group of {grouping.name!r} its own {name!r}, so the "
                    "variance of that effect is not identified. Remove it, or the fixed terms that absorb it."
                )
