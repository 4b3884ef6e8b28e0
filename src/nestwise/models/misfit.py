"""Signs that a model's own standard errors are too small, and the formula that would allow for them."""

from dataclasses import replace

import numpy as np
from scipy import special

from nestwise.design.build import ModelFrame
from nestwise.design.formula import RandomTerm, expression, term_text
from nestwise.design.nesting import Level
from nestwise.errors import listing
from nestwise.estimators.estimate import Estimate
from nestwise.estimators.parameters import Parameter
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


def gap_note(design: ModelFrame, estimate: Estimate, relied_on: bool) -> tuple[str, ...]:
    """Say so if the clusters show a much larger error than the model does, beyond what chance explains.

    The model's standard errors are `relied_on` if they are the fit's own.
    """
    if not estimate.model.n_clusters:
        return ()
    ratios = error_ratios(estimate)
    large = np.flatnonzero(ratios > PLAIN_GAP)
    if len(large):
        large = large[error_gaps(estimate, large)[1] < _CHANCE / estimate.model.n_coef]
    if not len(large):
        return ()
    top, affected = design.levels[0], [estimate.parameters[j] for j in large]
    slopes = [term for term in varying_terms(design, top) if any(involves(own, term) for own in affected)]
    cause = f" Its slope may vary: try {with_slopes(design, top, slopes)}." if slopes else ""
    robust = "The default standard errors do" if relied_on else "This fit's own standard errors and tests do"
    return (
        f"The model's standard error of {listing([own.label for own in affected], 4)} is too small for these "
        f"data: the clusters show {'up to ' if len(large) > 1 else ''}{ratios[large].max():.1f} times as "
        f"much.{cause} {robust} not rely on the model.",
    )


def varying_terms(design: ModelFrame, level: Level) -> dict[str, list[int]]:
    """Return the columns of each main effect that varies inside `level`'s groups with no random slope."""
    own = [term for term in design.formula.random if _same(term.groups, level, design)]
    random = {term.factors[0].expr for each in own for term in expression(each.effects) if term.degree == 1}
    x, starts = design.fixed.values[level.order], level.bounds[:-1]
    ranges = (np.maximum.reduceat(x, starts) - np.minimum.reduceat(x, starts)).max(axis=0)
    found: dict[str, list[int]] = {}
    mains = _main_effects(design)
    for j, product in enumerate(design.fixed.products):
        if ranges[j] > 0 and len(product) == 1 and product[0].name in mains and product[0].name not in random:
            found.setdefault(product[0].name, []).append(j)
    return found


def involves(parameter: Parameter, term: str) -> bool:
    """Tell whether a coefficient belongs to the main effect `term` or to one of its interactions."""
    return any(variable.name == term for product in parameter.variables for variable in product)


def with_slopes(design: ModelFrame, level: Level, terms: list[str]) -> str:
    """Return the same model's formula, in which `terms` have random slopes at `level` too."""
    added, random = " + ".join(_main_effects(design)[term] for term in terms), list(design.formula.random)
    own = [i for i, term in enumerate(random) if _same(term.groups, level, design)]
    if own:
        random[own[0]] = replace(random[own[0]], effects=f"{random[own[0]].effects} + {added}")
    else:  # a contextual model has an intercept at each level, whether the formula names it or not
        random.append(RandomTerm(f"1 + {added}", (level.name,), True))
    return design.formula.with_random(random)


def _main_effects(design: ModelFrame) -> dict[str, str]:
    """Return each main effect by its factor's name, as a formula must write it."""
    return {t.factors[0].expr: term_text(t) for t in expression(design.formula.fixed) if t.degree == 1}


def _same(groups: tuple[str, ...], level: Level, design: ModelFrame) -> bool:
    """Tell whether the columns `groups` name this level: they are among its keys, and no higher one's."""
    above = [set(each.keys) for each in design.levels if len(each) < len(level)]
    return set(groups) <= set(level.keys) and not any(set(groups) <= keys for keys in above)
