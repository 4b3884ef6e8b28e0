"""The usual design matrices, built directly: formulaic takes longer over them than a whole fit does.

They are those whose terms are products of single columns, with every category coded against its
base. The columns and their names are the same as formulaic's.
"""

import re
from functools import lru_cache, reduce
from itertools import product
from operator import mul

import numpy as np

from nestwise.design.factors import Categories
from nestwise.design.formula import expression
from nestwise.design.syntax import factor_columns
from nestwise.estimators.parameters import Product, Variable
from nestwise.numerics.arrays import Floats

_CHUNK = 8192  # rows that stay in the cache while all their columns are written

Columns = dict[str, np.ndarray | Categories]
Terms = tuple[tuple[str, ...], ...]  # each term's factors


@lru_cache(maxsize=256)
def wrapped(text: str) -> tuple[str, ...]:
    """Return the columns that an expression uses only as ``C(column)``."""
    factors = [factor for term in expression(text) for factor in term.factors]
    names = {match[1] for factor in factors if (match := re.fullmatch(r"C\((\w+)\)", factor.expr))}
    otherwise = {name for f in factors for name in factor_columns(f) if f.expr != f"C({name})"}
    return tuple(name for name in names - otherwise if name.isidentifier())


@lru_cache(maxsize=256)
def term_factors(text: str) -> Terms:
    """Return each term's factors by name. The intercept has none."""
    return tuple(
        tuple(factor.expr for factor in term.factors if factor.eval_method.value != "literal")
        for term in expression(text)
    )


@lru_cache(maxsize=256)
def has_margins(terms: Terms, categorical: frozenset[str]) -> bool:
    """Tell whether no category needs a column for its base, since an earlier term stands for it."""
    return all(
        set(term) - {factor} in map(set, terms[:place])
        for place, term in enumerate(terms)
        for factor in categorical.intersection(term)
    )


def multiply_out(terms: Terms, factors: Columns, rows: int) -> tuple[Floats, tuple[Product, ...]]:
    """Return the design matrix (rows, columns), and what each column is the product of."""
    coded = {name: _coded(name, column) for name, column in factors.items()}
    # in an interaction, the first factor varies fastest
    choices = [c[::-1] for term in terms for c in product(*(coded[name] for name in reversed(term)))]
    values = np.empty((rows, len(choices)))
    for low in range(0, rows, _CHUNK):
        chunk = slice(low, low + _CHUNK)
        for j, choice in enumerate(choices):
            values[chunk, j] = reduce(mul, (column[chunk] for _, column in choice)) if choice else 1.0
    return values, tuple(tuple(variable for variable, _ in choice) for choice in choices)


def _coded(factor: str, column: np.ndarray | Categories) -> list[tuple[Variable, np.ndarray]]:
    if isinstance(column, Categories):
        others = list(enumerate(column.labels))[1:]
        return [(Variable(factor, f"{label}", contrast=True), column.codes == k) for k, label in others]
    return [(Variable(factor), column.astype(float, copy=False))]
