"""Put coefficients into plain sentences. They are text, not markup: they hold the user's own names."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.formula import factors_of
from nestwise.design.syntax import factor_columns
from nestwise.estimators.parameters import Product, Variable, product_label
from nestwise.models.results import Fit
from nestwise.tables.names import Names, bare

MOST_TERMS = 8  # that get a sentence each


def figure(value: float, beside: float = 0) -> str:
    """Write a number with three significant digits, but with no more decimals than a larger one `beside`."""
    size = max(abs(value), abs(beside))
    if not np.isfinite(size) or (size != 0 and not 1e-6 <= size < 1e12):
        return f"{value:.3g}"
    return f"{value:z,.{max(0, 2 - int(np.floor(np.log10(size or 1))))}f}"


def estimate(row: pd.Series, null: float = 0) -> tuple[str, str]:
    """Write a row of ``tidy()`` as its estimate and its interval, which says if it holds no effect."""
    if np.isnan(row["lower"]):
        return figure(row["estimate"]), "(with no interval: see the notes)"
    scale = 0 if null else (row["upper"] - row["lower"]) / 10
    value, lower, upper = (figure(row[name], scale) for name in ("estimate", "lower", "upper"))
    unclear = f", which includes {null:g}" if row["lower"] <= null <= row["upper"] else ""
    return value, f"(95% interval {lower} to {upper}{unclear})"


def spelled(sentences: Iterable[str], names: Names) -> list[str]:
    """Put the `names` of a manuscript's table in place of the labels that the sentences quote."""
    words = {repr(label): repr(names.term(label)) for label in names.known}
    quoted = re.compile("|".join(map(re.escape, words)))
    return [quoted.sub(lambda found: words[found[0]], sentence) for sentence in sentences]


def coefficients(fit: Fit, design: ModelFrame, terms: Sequence[str], outcome: str) -> list[str]:
    """Say what each of `terms` goes with: a difference, or with a logit or log link a ratio."""
    table, products, ratio = fit.tidy(), coefficient_columns(fit), fit.wording.ratio
    sentences = []
    for term in terms[:MOST_TERMS]:
        row = table.loc[term, ["estimate", "lower", "upper"]]
        value, bounds = estimate(np.exp(row.clip(upper=700)), null=1) if ratio else estimate(row)
        subject = _subject(products[term], design)
        if not subject:
            kind = f"{ratio} ratio" if ratio else "coefficient"
            sentences.append(f"The {kind} of {term!r} is {value} {bounds}.")
            continue
        if ratio:
            change = f"{value} times the {ratio} of {outcome}"
        elif fit.wording.link:
            change = f"a difference of {value} in the {fit.wording.link} of {outcome}"
        else:
            change = f"a difference of {value} in {outcome}"
        qualified = caveat(products[term][0], products.values(), design)
        sentences.append(f"{subject} goes with {change} {bounds}.{qualified}")
    if len(terms) > MOST_TERMS:
        sentences.append(f"The tables have the other {len(terms) - MOST_TERMS} coefficients.")
    return sentences


def coefficient_columns(fit: Fit) -> dict[str, Product]:
    """Return the column of each coefficient, by its label."""
    return {own.label: own.variables[0] for own in fit.estimate.parameters if own.role == "coefficient"}


def caveat(variable: Variable, others: Iterable[Product], design: ModelFrame) -> str:
    """Qualify the main effect of a `variable`, if one of the `others` is computed from the same data."""
    read = {factor.expr: set(factor_columns(factor)) for factor in factors_of(design.formula.fixed)}
    own = read.get(variable.name, set())
    for other in others:
        is_main_effect = [each.name for each in other] == [variable.name]
        if is_main_effect or not any(own & read.get(each.name, set()) for each in other):
            continue
        label = product_label(other)
        if len(other) > 1:
            return f" As it also enters {label!r}, this holds where the rest is 0 or at its base."
        return f" As it also enters {label!r}, this is only a part of its effect."
    return ""


def _subject(product: Product, design: ModelFrame) -> str:
    """Say what a coefficient compares; or nothing, unless it is that of a plain number or category."""
    if len(product) != 1:
        return ""
    (variable,) = product
    if variable.column is None and variable.name in design.frame:
        if design.frame[variable.name].dtype.kind == "b":
            return f"{variable.name!r} being true"
        return f"One unit more of {variable.name!r}"
    if not variable.contrast or bare(variable.name) not in design.frame:
        return ""
    base = Names(design).base(variable.name)
    against = "the base category" if base is None else repr(base)
    return f"For {bare(variable.name)!r}, {variable.column!r} instead of {against}"
