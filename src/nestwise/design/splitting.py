"""Which terms of a contextual model are split, and whether the data can carry that model."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np

from nestwise import limits
from nestwise.design.build import ModelFrame
from nestwise.design.formula import expression, main_effects
from nestwise.design.matrices import Matrix, check_rank
from nestwise.design.syntax import factor_columns
from nestwise.errors import DataError, UsageError, choose, listing
from nestwise.estimators.contextual.random_intercepts import cross_products
from nestwise.estimators.contextual.sample import Sample, manifest_statistics
from nestwise.estimators.parameters import Variable


def split_terms(design: ModelFrame, split: Sequence[str] | None) -> list[str]:
    """Check the terms to split, or choose every numeric one that varies inside top-level clusters."""
    names, top = design.fixed.names, design.levels[0]
    if "Intercept" not in names:
        raise UsageError("A contextual model needs its constant. Remove '0 +' or '- 1' from the formula.")

    @cache
    def varies(name: str) -> bool:
        column = design.fixed.values[:, names.index(name)]
        ranges = np.maximum.reduceat(column, top.starts[:-1]) - np.minimum.reduceat(column, top.starts[:-1])
        return bool(ranges.max() > 1e-10 * column.std())

    if split is None:
        # Plain columns come first, so that x is split in x + I(x**2), and the square is not.
        factors = {
            factor.expr: factor for term in expression(design.formula.fixed) for factor in term.factors
        }
        numeric = [term for term in main_effects(design.formula.fixed) if term in design.fixed.numeric]
        split, used = [], set[str]()
        for term in sorted(numeric, key=lambda term: term not in design.frame):
            own = [
                name for name in names if re.fullmatch(rf"{re.escape(term)}(\[\w+\])?", name) and varies(name)
            ]
            if own and used.isdisjoint(reads := set(factor_columns(factors[term]))):
                split, used = [*split, *own], used | reads
    for name in split:
        choose("A term to split", name, names[1:])
        if not varies(name):
            raise DataError(
                f"{name!r} is constant inside each {top.name!r}, so it has no parts to split into."
            )
    limits.within("split terms", len(split), limits.SPLIT_TERMS, "Name those that you need in split=[...].")
    return [name for name in names if name in split]


def split_interactions(design: ModelFrame, split: Sequence[str]) -> dict[str, dict[str, tuple[str, ...]]]:
    """Return the interactions with a split factor, and for each of their columns those that it multiplies.

    One that is not the product of main effects, as in ``x + x:w``, is not among them.
    """

    def columns(term: str) -> list[str]:
        return [n for n in design.fixed.names if term in (n, re.sub(r"\[[^\]]*\](?=:|$)", "", n))]

    found = {}
    for term in (term for term in expression(design.formula.fixed) if term.degree > 1):
        factors = [factor.expr for factor in term.factors]
        own = {":".join(names): names for names in product(*map(columns, factors))}
        if empty := design.fixed.empty_cells:
            own = {name: names for name, names in own.items() if name not in empty.left_out}
        if set(own) == set(columns(":".join(factors))) and any(
            set(names) & set(split) for names in own.values()
        ):
            found[":".join(factors)] = own
    return found


def entangled_terms(design: ModelFrame, split: Sequence[str]) -> list[str]:
    """List the terms, such as ``I(x**2)``, that are computed from a split term's data and stay whole."""
    (own, further), divided = columns_read(design, split), split_interactions(design, split)
    read = set().union(*own)
    return [term for term, columns in further.items() if term not in divided and columns & read]


def columns_read(design: ModelFrame, split: Sequence[str]) -> tuple[list[set[str]], dict[str, set[str]]]:
    """Return the data's columns that each split term reads, and those of each further term by name."""
    reads = {
        ":".join(factor.expr for factor in term.factors): {c for f in term.factors for c in factor_columns(f)}
        for term in expression(design.formula.fixed)
    }
    owners = [[term for term in reads if name == term or name.startswith(f"{term}[")] for name in split]
    further = {term: columns for term, columns in reads.items() if not any(term in own for own in owners)}
    return [set().union(*(reads[term] for term in own)) for own in owners], further


def check_identified(sample: Sample, names: Sequence[str], m: int, latent: bool) -> None:
    """Refuse collinear parts and responses without noise. `names` are those of the sample's columns."""
    p = len(names) - m - 1
    if sample.levels[-1] != 0:
        raise DataError(
            f"The outcome {names[-1]!r} is constant inside each group. Analyse one row for each group."
        )
    data, present = manifest_statistics(sample, m)
    parts = [f"{name}[L{level}]" for name in names[p:-1] for level in (1, 2, 3)]
    labels = (*names[:p], *(part for part, kept in zip(parts, present, strict=True) if kept))
    values, vectors = np.linalg.eigh(np.add(*cross_products(data))[:-1, :-1])
    root = (vectors * np.sqrt(np.where(values > 1e-14 * values[-1], values, 0))).T
    check_rank(Matrix(np.vstack((root, np.zeros(len(labels)))), tuple((Variable(n),) for n in labels)))

    within = cross_products(sample.statistics)[0]
    for c in range(p if latent else p + m, p + m + 1):
        explained = within[c, :c] @ np.linalg.lstsq(within[:c, :c], within[:c, c], rcond=1e-13)[0]
        if sample.levels[c] == 0 and within[c, c] - explained <= 1e-11 * within[c, c]:
            others = [name for name, level in zip(names[:c], sample.levels, strict=False) if level == 0]
            raise DataError(
                f"Inside groups, {names[c]!r} is determined exactly by {listing(others)}, so it has no "
                "variance of its own there. Remove a term, or use groups with more rows."
            )
