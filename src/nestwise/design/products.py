"""From factors to the columns of their terms.

formulaic multiplies the factors out, but takes about as long over a small design as the whole fit does. So
the usual designs are built directly: those whose terms are products of single columns, with every category
coded against its base. Both ways give the same columns and names.
"""

import re
from collections.abc import Mapping
from functools import lru_cache, reduce
from itertools import product
from operator import mul
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C

from nestwise.design.factors import Categories, is_boolean, is_vector
from nestwise.design.formula import expression
from nestwise.errors import DataError, listing
from nestwise.estimators.parameters import Product, Variable, product_label
from nestwise.numerics.arrays import Floats

_CHUNK = 8192  # rows that stay in the cache while all their columns are written

Terms = tuple[tuple[str, ...], ...]  # each term's factors


@lru_cache(maxsize=256)
def term_factors(text: str) -> Terms:
    """Return each term's factors by name. The intercept has none."""
    return tuple(
        tuple(factor.expr for factor in term.factors) if term.degree else () for term in expression(text)
    )


def multiply_out(
    terms: Terms, factors: Mapping[str, Any], rows: int, spec: ModelSpec | None = None
) -> tuple[Floats, tuple[Product, ...], ModelSpec | None]:
    """Return the columns (rows, p) of `terms`, each one's variables, and formulaic's record if it built them.

    For new rows, `spec` is that record of the fitted ones.
    """
    if spec is None and _is_usual(terms, factors):
        return *_directly(terms, factors, rows), None
    values, spec = _by_formulaic(terms, factors, rows, spec)
    return values, tuple(_variables(name, factors) for name in spec.column_names), spec


def _is_usual(terms: Terms, factors: Mapping[str, Any]) -> bool:
    categorical = set()
    for name, value in factors.items():
        if is_boolean(value) or (isinstance(value, Categories) and value.contrasts is None):
            categorical.add(name)
        elif not is_vector(value):
            return False
    return _has_margins(terms, frozenset(categorical))


@lru_cache(maxsize=256)
def _has_margins(terms: Terms, categorical: frozenset[str]) -> bool:
    """Tell whether no category needs a column for its base, since an earlier term stands for it."""
    for place, term in enumerate(terms):
        earlier = [set(other) for other in terms[:place]]
        if any(set(term) - {factor} not in earlier for factor in categorical.intersection(term)):
            return False
    return True


def _directly(terms: Terms, factors: Mapping[str, Any], rows: int) -> tuple[Floats, tuple[Product, ...]]:
    coded = {name: _coded(name, value) for name, value in factors.items()}
    choices = []  # for each column of the matrix, one column of each of its term's factors
    for term in terms:  # the first factor varies fastest
        choices += [backwards[::-1] for backwards in product(*(coded[name] for name in reversed(term)))]
    values = np.empty((rows, len(choices)))
    for start in range(0, rows, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        for j, choice in enumerate(choices):
            values[chunk, j] = reduce(mul, (column[chunk] for _, column in choice)) if choice else 1.0
    return values, tuple(tuple(variable for variable, _ in choice) for choice in choices)


def _coded(name: str, value: np.ndarray | Categories) -> list[tuple[Variable, np.ndarray]]:
    """Return a factor's columns: itself, or a dummy for each category but the base."""
    if isinstance(value, Categories):
        others = range(1, len(value.labels))
        return [(Variable(name, f"{value.labels[k]}", contrast=True), value.codes == k) for k in others]
    return [(Variable(name), value.astype(float, copy=False))]


def _by_formulaic(
    terms: Terms, factors: Mapping[str, Any], rows: int, spec: ModelSpec | None
) -> tuple[Floats, ModelSpec]:
    """Hand formulaic the finished factors, which it looks up by name."""
    context = dict(factors)
    for name, value in factors.items():
        if is_boolean(value):
            context[name] = C(pd.Series(value), levels=[False, True])
        elif isinstance(value, Categories):
            context[name] = C(value.series(), value.contrasts, levels=value.labels)
    intercept = [Factor("1", eval_method="literal")]
    lookups = [Term([Factor(name, eval_method="lookup") for name in term] or intercept) for term in terms]
    try:
        with np.errstate(all="ignore"):
            built = (SimpleFormula(lookups) if spec is None else spec).get_model_matrix(
                pd.DataFrame(index=range(rows)), output="numpy", na_action="ignore", context=context
            )
        return np.array(built, dtype=float, order="C"), built.model_spec
    except (FormulaicError, TypeError, ValueError) as error:
        raise DataError(f"Cannot compute {listing(list(factors))}: {str(error).splitlines()[0]}") from None


def _variables(column: str, factors: Mapping[str, Any]) -> Product:
    """Find the variables of a `column` of formulaic's, which gives only its name.

    A category may hold any character, so the name is cut only where one of the `factors` starts.
    """
    known = "|".join(map(re.escape, sorted(factors, key=len, reverse=True)))
    matches = re.finditer(rf"({known})(?:\[(T\.)?(.*?)\])?(?::(?={known})|$)", column, re.DOTALL)
    found = tuple(Variable(match[1], match[3], contrast=bool(match[2])) for match in matches)
    if product_label(found) != column:
        return () if column == "Intercept" else (Variable(column),)
    # The column that sets true against false has the factor's own name.
    return tuple(Variable(v.name) if v.contrast and is_boolean(factors[v.name]) else v for v in found)
