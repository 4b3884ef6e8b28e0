"""Errors for mixed models that the data cannot carry. A formula that they advise has been tried."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from nestwise.design.build import ModelFrame
from nestwise.design.formula import RandomTerm, expression, parse, term_text
from nestwise.design.nesting import Grouping
from nestwise.design.random_terms import RandomPart, mixed_design
from nestwise.errors import DataError, listing
from nestwise.estimators.crossed.covariance import Roots, identified
from nestwise.estimators.crossed.layout import Layout
from nestwise.estimators.parameters import product_label

RandomTerms = tuple[RandomTerm, ...]


def not_identified(design: ModelFrame, random: RandomPart, *, residual: bool, spread: bool) -> DataError:
    """Return the error for variances that the design cannot tell apart, with the nearest models that it can.

    `residual` says whether the model has a residual variance, and `spread` whether a single row shows a
    variance apart from its mean, as a count does and a binary outcome does not.
    """

    def first_identified(candidates: Iterable[RandomTerms]) -> str | None:
        texts = map(design.formula.with_random, candidates)
        return next((text for text in texts if _is_identified(text, design, residual, spread)), None)

    variances = [*random.labels(), "var(Residual)"] if residual else random.labels()
    message = (
        f"The variances are not identified: different values of {', '.join(variances)} fit these data "
        "equally well. This happens when a random slope's predictor is constant within groups, or when all "
        "groups have the same few rows."
    )
    if smaller := first_identified(_with_fewer_effects(design.formula.random)):
        message += f" Fit {smaller!r} instead."
    else:
        message += " Use nw.pooled, with cluster= for the groups."
    if independent := first_identified(_without_a_correlation(design.formula.random)):
        message += f" Or keep the slope and fix its correlations at zero: {independent!r}."
    return DataError(message)


def group_outcome_advice(design: ModelFrame, groups: Grouping, family: str | None = None) -> str:
    """Say how to analyse an outcome of a `family` that is constant inside the `groups` of the sorted rows."""
    columns = zip(design.fixed.products, design.fixed.values.T, strict=True)
    rated = [product_label(product) for product, column in columns if not groups.fixes(column)]
    if not rated:
        return f"Keep one row for each group of {groups.name!r}, as with drop_duplicates, and use nw.pooled."
    options = "covariate='latent'" + (f", family={family!r}" if family else "")
    if not set(rated) <= set(design.fixed.numeric):
        options += f", split={rated}"
    formula = f"{design.formula.outcome} ~ {design.formula.fixed}"
    return (
        f"Do not just average {listing(rated, 4)} by group: a mean of a few members or ratings is noisy, "
        f"which biases its slope. Use nw.contextual({formula!r}, data, {groups.name.split(':')}, {options})."
    )


def _without_a_correlation(terms: RandomTerms) -> Iterator[RandomTerms]:
    for j, term in enumerate(terms):
        if term.correlated:
            yield (*terms[:j], replace(term, correlated=False), *terms[j + 1 :])


def _with_fewer_effects(terms: RandomTerms) -> Iterator[RandomTerms]:
    """Yield the terms without one slope; then with intercepts alone; and then without one grouping too."""
    for j, term in enumerate(terms):
        effects = [term_text(effect) for effect in expression(term.effects)]
        for slope in reversed([effect for effect in effects if effect != "1"]):
            rest = [effect for effect in effects if effect != slope]
            text = " + ".join(rest if "1" in rest else ["0", *rest])
            shorter = [replace(term, effects=text)] if rest else []
            yield (*terms[:j], *shorter, *terms[j + 1 :])
    intercepts = tuple(dict.fromkeys(RandomTerm("1", term.groups, correlated=True) for term in terms))
    yield intercepts
    for left_out in reversed(intercepts):
        yield tuple(term for term in intercepts if term != left_out)


def _is_identified(text: str, design: ModelFrame, residual: bool, spread: bool) -> bool:
    try:
        design, random = mixed_design(parse(text), design.frame, single_rows=spread and not residual)
        layout = Layout([grouping.codes for grouping in random.groupings], random.levels)
    except DataError:
        return False
    roots = Roots(random.blocks, group_sizes=np.ones(len(random.blocks)))
    basis = np.linalg.qr(design.fixed.values)[0].T
    return identified(layout, roots, roots.whiten(random.z)[0], basis, residual=residual, diagonal=spread)
