"""Combinations of categories that no row has, and the columns of an interaction that they cost.

As in lme4, the model is fitted without those columns. Other collinearity is left to `check_rank`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nestwise.design.factors import Categories, categories, is_vector
from nestwise.design.rank import RowSpace, dependencies
from nestwise.errors import listing
from nestwise.estimators.parameters import Product, product_label
from nestwise.numerics.arrays import Floats

_MOST_CELLS = 100_000  # of one term: far more than it may have columns
_GLANCE = 8  # rows that are enough to see that most numbers take more than two values

Term = tuple[str, ...]  # its factors
Cell = dict[str, Any]  # the category of each factor


@dataclass(frozen=True)
class EmptyCells:
    """The empty cells of a design, and what cannot be estimated because of them.

    Attributes
    ----------
    categories : tuple of dict
        Each cell's category of each factor.
    left_out : tuple of str
        The columns that the design goes without.
    confounded : tuple of str
        The remaining columns whose coefficients take up the effects of those, and so lose their usual
        meaning. There are some if an empty cell lies in a base category.
    space : RowSpace
        Of the design with all its columns.
    """

    categories: tuple[Cell, ...]
    left_out: tuple[str, ...]
    confounded: tuple[str, ...]
    space: RowSpace

    @property
    def cells(self) -> tuple[str, ...]:
        """Each cell in words, such as ``"f = c with h = v"``."""
        return tuple(" with ".join(f"{name} = {cell[name]}" for name in cell) for cell in self.categories)

    def note(self) -> str:
        """Say what was left out, and what follows from it."""
        which = "that empty cell" if len(self.cells) == 1 else "those empty cells"
        note = (
            f"No row has {listing(self.cells, 4)}, so the model is fitted without "
            f"{listing(self.left_out, 4)}. Predictions and margins that need {which} are not estimable."
        )
        if self.confounded:
            note += (
                f" That also changes the meaning of {listing(self.confounded, 4)}: compare the predictions "
                "of the cells that occur."
            )
        return note


def find_empty_cells(
    values: Floats, products: Sequence[Product], factors: Mapping[str, Any]
) -> EmptyCells | None:
    """Return what empty cells cost the design `values` (rows, p), or None if they cost nothing.

    `products` are the variables of its columns, and `factors` has their factors' values.
    """
    terms = [tuple(variable.name for variable in product) for product in products]
    interactions = [term for term in dict.fromkeys(terms) if len(term) > 1]
    if not interactions:
        return None
    possible = {name for name, value in factors.items() if _may_have_categories(value)}
    if all(len(possible.intersection(term)) < 2 for term in interactions):
        return None
    candidates = {name: _as_categories(factors[name]) for name in possible}
    categorical = {name: found for name, found in candidates.items() if found is not None}

    cells: list[Cell] = []
    determined: dict[int, Floats] = {}
    for term in interactions:
        empty = _empty({name: categorical[name] for name in term if name in categorical})
        lost = _lost_columns(values, terms, term, set(categorical)) if empty else {}
        if lost:
            determined |= lost
            cells += [cell for cell in empty if not any(known.items() <= cell.items() for known in cells)]
    if not determined:
        return None

    space = RowSpace.of(determined, len(products))
    return EmptyCells(
        categories=tuple(cells),
        left_out=tuple(product_label(products[j]) for j in determined),
        confounded=tuple(product_label(products[j]) for j in space.free if space.null[j].any()),
        space=space,
    )


def _may_have_categories(value: Any) -> bool:
    """Rule out most numbers at a glance. The rows are spread out, since neighbours often share a group."""
    if isinstance(value, Categories):
        return True
    return is_vector(value) and len(set(value[:: 1 + len(value) // _GLANCE].tolist())) <= 2


def _as_categories(value: Any) -> Categories | None:
    """Return a factor's categories. A number with just two values, such as a dummy, has them too."""
    if isinstance(value, Categories):
        return value
    found = categories(value)
    return found if len(found.labels) == 2 else None


def _empty(factors: dict[str, Categories]) -> list[Cell]:
    """List the combinations of the categories of two or more `factors` that no row has."""
    shape = [len(factor.labels) for factor in factors.values()]
    if len(shape) < 2 or math.prod(shape) > _MOST_CELLS:
        return []
    occurs = np.zeros(shape, dtype=bool)
    occurs[tuple(factor.codes for factor in factors.values())] = True
    return [
        {name: factors[name].labels[code] for name, code in zip(factors, codes, strict=True)}
        for codes in np.argwhere(~occurs)
    ]


def _lost_columns(
    values: Floats, terms: Sequence[Term], term: Term, categorical: set[str]
) -> dict[int, Floats]:
    """Return the columns that `term` loses to its empty cells, each with its multipliers (p,) of the others.

    They are those that the term's own table of cells determines. That table is made of the terms with the
    same numeric factors: the first, which holds its constant, and those that share a categorical factor.
    A column that only some other predictor determines is collinear for another reason, and stays.
    """
    numeric, crossed = set(term) - categorical, set(term) & categorical
    alike = [j for j, other in enumerate(terms) if set(other) - categorical == numeric]
    table = [j for j in alike if terms[j] == terms[alike[0]] or crossed.intersection(terms[j])]
    lost: dict[int, Floats] = {}
    for place, multipliers in dependencies(values[:, table]):
        if terms[table[place]] == term:
            lost[table[place]] = np.zeros(len(terms))
            lost[table[place]][table] = multipliers
    return lost
