"""Which terms of a contextual model are split, and whether the data can carry that model."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import cast

import numpy as np

from nestwise import limits
from nestwise.design.build import ModelFrame
from nestwise.design.equations import Equations
from nestwise.design.formula import expression, main_effects
from nestwise.design.matrices import Matrix, check_rank
from nestwise.design.syntax import factor_columns
from nestwise.errors import DataError, UsageError, choose, listing
from nestwise.estimators.latent.sample import Sample
from nestwise.estimators.latent.unrestricted import cross_products
from nestwise.estimators.parameters import Product, product_label


def split_terms(design: ModelFrame, split: Sequence[str] | None) -> list[str]:
    """Check the terms to split, or choose every numeric one that varies inside top-level clusters.

    Those that the design's `Equations` model, or name a part of, are always split.
    """
    names, top, formula = design.fixed.names, design.levels[0], cast(Equations, design.formula)
    always = [*formula.modelled, *formula.with_parts]
    if categorical := [name for name in always if name not in names]:
        raise DataError(
            f"{categorical[0]!r} must be one column of numbers to have parts, or an equation of its own. "
            "Code a variable with two categories as 0 and 1."
        )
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
        split, used = [], {column for name in always for column in factor_columns(factors[name])}
        for term in sorted(numeric, key=lambda term: term not in design.frame):
            own = [name for name in _columns_of(design, (term,)) if varies(name)]
            reads = set(factor_columns(factors[term]))
            if own and used.isdisjoint(reads):
                split += own
                used |= reads
    split = list(dict.fromkeys([*split, *always]))
    for name in split:
        choose("A term to split", name, names[1:])
        if name not in formula.modelled and not varies(name):
            raise DataError(
                f"{name!r} is constant inside each {top.name!r}, so it has no parts to split into."
            )
    limits.within("split terms", len(split), limits.SPLIT_TERMS, "Name those that you need in split=[...].")
    return [name for name in names if name in split]


def split_interactions(design: ModelFrame, split: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return the columns of the interactions with a split factor, each with the columns that it multiplies.

    An interaction that is not the product of main effects, as in ``x + x:w``, is not among them.
    """
    found: dict[str, tuple[str, ...]] = {}
    for term in dict.fromkeys(map(_term, design.fixed.products)):
        if len(term) < 2:
            continue
        columns = {
            product_label(own): tuple(variable.label for variable in own)
            for own in design.fixed.products
            if _term(own) == term
        }
        factors = {factor for own in columns.values() for factor in own}
        if factors <= set(design.fixed.names) and factors & set(split):
            found |= columns
    return found


def table_columns(design: ModelFrame, split: Sequence[str], interactions: Collection[str]) -> list[int]:
    """Return the design's columns that are further terms, and then the `split` ones."""
    names = design.fixed.names
    further = [at for at, name in enumerate(names) if name not in split and name not in interactions]
    return further + [names.index(name) for name in split]


def entangled_terms(design: ModelFrame, split: Sequence[str]) -> list[str]:
    """List the terms, such as ``I(x**2)``, that are computed from a split term's data and stay whole."""
    own, further = columns_read(design, split)
    read = set[str]().union(*own)
    return [term for term, columns in further.items() if columns & read]


def columns_read(design: ModelFrame, split: Sequence[str]) -> tuple[list[set[str]], dict[str, set[str]]]:
    """Return the data's columns that each split term reads, and those of each term that stays whole."""
    reads = {
        ":".join(factor.expr for factor in term.factors): {c for f in term.factors for c in factor_columns(f)}
        for term in expression(design.formula.fixed)
    }
    products = dict(zip(design.fixed.names, design.fixed.products, strict=True))
    owners = [":".join(_term(products[name])) for name in split]
    divided = [*owners, *(":".join(_term(products[name])) for name in split_interactions(design, split))]
    further = {term: columns for term, columns in reads.items() if term not in divided}
    return [reads[term] for term in owners], further


def check_identified(design: ModelFrame, sample: Sample, columns: Sequence[int], m: int) -> np.ndarray:
    """Refuse collinear parts. The `sample` has these `columns` of the design, and the outcome.

    Returns which of the further terms, and of the three parts of each of the last `m` columns, are not zero.
    """
    p, products = len(columns) - m, [design.fixed.products[column] for column in columns]
    manifest, present = sample.at_observed_means(p)
    parts = [(*own[:-1], own[-1]._replace(part=level)) for own in products[p:] for level in (1, 2, 3)]
    kept = tuple(own for own, varies in zip(products[:p] + parts, present, strict=True) if varies)
    values, vectors = np.linalg.eigh(np.add(*cross_products(manifest.statistics))[:-1, :-1])
    root = (vectors * np.sqrt(np.where(values > 1e-14 * values[-1], values, 0))).T
    check_rank(Matrix(np.vstack((root, np.zeros(len(kept)))), kept))
    return present


def check_noise(design: ModelFrame, sample: Sample, columns: Sequence[int], responses: Iterable[int]) -> None:
    """Refuse any of the sample's `responses` that the columns before it determine inside groups."""
    names = [*(design.fixed.names[column] for column in columns), design.formula.outcome]
    varying, within = sample.statistics.varying.tolist(), sample.statistics.within.sum(axis=0)
    for c in [varying.index(response) for response in responses if response in varying]:
        explained = within[c, :c] @ np.linalg.lstsq(within[:c, :c], within[:c, c], rcond=1e-13)[0]
        if within[c, c] - explained <= 1e-11 * within[c, c]:
            raise DataError(
                f"Inside groups, {names[varying[c]]!r} is determined exactly by "
                f"{listing([names[other] for other in varying[:c]])}, so it has no variance of its own "
                "there. Remove a term, or use groups with more rows."
            )


def _term(column: Product) -> tuple[str, ...]:
    """Return the factors of the term that a column belongs to."""
    return tuple(variable.name for variable in column)


def _columns_of(design: ModelFrame, term: tuple[str, ...]) -> list[str]:
    return [product_label(column) for column in design.fixed.products if _term(column) == term]
