"""Signs that a model's own standard errors are too small, and the formula that would allow for them."""

import re

import numpy as np
from scipy import special

from nestwise.design.build import ModelFrame
from nestwise.design.formula import expression
from nestwise.design.nesting import Level
from nestwise.errors import listing
from nestwise.estimators.estimate import Estimate
from nestwise.numerics.arrays import Floats

PLAIN_GAP = 1.25  # a cluster-robust error over the model's, at which a 95% interval covers 88%
_CHANCE = 0.001


def error_ratios(estimate: Estimate) -> Floats:
    """Return each coefficient's cluster-robust standard error over its model-based one."""
    p = estimate.model.n_coef
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(estimate.sandwich.diagonal()[:p] / estimate.cov.diagonal()[:p])


def error_gaps(estimate: Estimate, which: np.ndarray) -> tuple[Floats, Floats]:
    """Return some coefficients' squared `error_ratios` over their mean under the model, with p values."""
    working = estimate.working
    mean, df = working.moments(working.weighted, np.eye(estimate.model.n_coef)[which])
    gaps = error_ratios(estimate)[which] ** 2 / mean
    return gaps, special.chdtrc(df, df * gaps)


def gap_note(design: ModelFrame, estimate: Estimate) -> tuple[str, ...]:
    """Say so if the clusters show a much larger error than the model does, beyond what chance explains."""
    if (
        not estimate.model.n_clusters
        or not (large := np.flatnonzero(error_ratios(estimate) > PLAIN_GAP)).size
    ):
        return ()
    ratios = error_ratios(estimate)[large]
    plain = error_gaps(estimate, large)[1] < _CHANCE / estimate.model.n_coef
    if not plain.any():
        return ()
    names = [estimate.names[j] for j in large[plain]]
    slopes = [
        term for term in varying_terms(design, design.levels[0]) if any(involves(n, term) for n in names)
    ]
    cause = f" Its slope may vary: try {with_slopes(design, design.levels[0], slopes)}." if slopes else ""
    return (
        f"The model's standard error of {listing(names, 4)} is too small for these data: the clusters show "
        f"{'up to ' * (len(names) > 1)}{ratios[plain].max():.1f} times as much.{cause} "
        "cov_type='jackknife' does not rely on the model.",
    )


def varying_terms(design: ModelFrame, level: Level) -> dict[str, list[int]]:
    """Return the columns of each main effect that varies inside `level`'s groups with no random slope."""
    own = [term for term in design.formula.random if _same(term.groups, level, design)]
    random = {str(term) for each in own for term in expression(each.effects)}
    x, starts = design.fixed.values[level.order], level.bounds[:-1]
    varies = (np.maximum.reduceat(x, starts) - np.minimum.reduceat(x, starts)).max(axis=0) > 0
    mains = [str(term) for term in expression(design.formula.fixed) if term.degree == 1]
    columns = {
        term: [j for j, name in enumerate(design.fixed.names) if varies[j] and _factors(name) == [term]]
        for term in mains
        if term not in random
    }
    return {term: found for term, found in columns.items() if found}


def involves(coefficient: str, term: str) -> bool:
    """Tell whether a coefficient belongs to the main effect `term` or to one of its interactions."""
    return term in _factors(coefficient)


def with_slopes(design: ModelFrame, level: Level, terms: list[str]) -> str:
    """Return the mixed model's formula in which `terms` have random slopes at `level` too."""
    formula, added = design.formula, [_written(term, design) for term in terms]
    random = [(t.effects, t.groups, t.correlated) for t in formula.random]
    random = random or [("1", tuple(each.keys), True) for each in design.levels]
    first = next((i for i, (_, groups, _) in enumerate(random) if _same(groups, level, design)), 0)
    bars = [
        f"({' + '.join([effects, *added * (i == first)])} {'|' if correlated else '||'} "
        f"{':'.join(_written(name, design) for name in groups)})"
        for i, (effects, groups, correlated) in enumerate(random)
    ]
    offsets = [f"offset({text})" for text in formula.offsets]
    text = " + ".join([f"{formula.outcome} ~ {formula.fixed}", *offsets, *bars])
    return text if formula.random else f"nw.lmm with {text}"


def _same(groups: tuple[str, ...], level: Level, design: ModelFrame) -> bool:
    """Tell whether the columns `groups` name this level: they are among its keys, and no higher one's."""
    above = [set(each.keys) for each in design.levels if len(each) < len(level)]
    return set(groups) <= set(level.keys) and not any(set(groups) <= keys for keys in above)


def _factors(coefficient: str) -> list[str]:
    """Return the factors of a coefficient's term, without their categories."""
    return re.split(r":(?![^(]*\))", re.sub(r"\[[^\]]*\](?=:|$)", "", coefficient))


def _written(name: str, design: ModelFrame) -> str:
    return f"`{name}`" if name in design.frame and not name.isidentifier() else name
