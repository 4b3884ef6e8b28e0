"""Put coefficients into plain sentences. They are text, not markup: they hold the user's own names."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.formula import factors_of
from nestwise.design.syntax import factor_columns
from nestwise.estimators.parameters import Parameter, Product, Variable
from nestwise.models.results import Fit
from nestwise.tables.names import Names, bare

_NO_INTERVAL = "(with no interval: see the notes)"


def figure(value: float, beside: float = 0) -> str:
    """Write a number with three significant digits, but with no more decimals than a larger one `beside`."""
    size = max(abs(value), abs(beside))
    if not np.isfinite(size) or (size != 0 and not 1e-6 <= size < 1e12):
        return f"{value:.3g}"
    return f"{value:z,.{max(0, 2 - int(np.floor(np.log10(size or 1))))}f}".replace("-", "−")


def figures(row: pd.Series) -> list[str]:
    """Write the estimate and the ends of the interval in a row of ``tidy()``, all to the same decimals."""
    values = row[["estimate", "lower", "upper"]].to_numpy(float)
    return [figure(value, np.nanmax(np.abs(values))) for value in values]


def estimate(row: pd.Series) -> str:
    """Write a row of ``tidy()`` as its estimate and its interval."""
    value, lower, upper = figures(row)
    return (
        f"{value} {_NO_INTERVAL}" if np.isnan(row["lower"]) else f"{value} (95% interval {lower} to {upper})"
    )


def difference(row: pd.Series, of: str = "") -> str:
    """Write a row of ``tidy()`` as so much higher or lower in what it is `of`, with its interval."""
    value, lower, upper = (text.removeprefix("−") for text in figures(row))
    said = f"{value} {'lower' if row['estimate'] < 0 else 'higher'}"
    if of:
        said += f" in {of}"
    if np.isnan(row["lower"]):
        return f"{said} {_NO_INTERVAL}"
    if row["lower"] <= 0 <= row["upper"]:
        return f"{said} (95% interval {lower} lower to {upper} higher, so the direction is unclear)"
    return (
        f"{said} (95% interval {upper} to {lower})"
        if row["estimate"] < 0
        else f"{said} (95% interval {lower} to {upper})"
    )


def outcome_words(fit: Fit, outcome: str | None = None) -> str:
    """Say what a coefficient raises, with the event or the direction. `outcome` is that of its equation."""
    names, final = Names.of(fit), fit.design.formula.outcome
    if outcome is not None and bare(outcome) != bare(final):
        return names.phrase(outcome)
    if fit.event is None:
        return fit.wording.subject(names.phrase(final))
    return (
        names.phrase(fit.event) if fit.design.formula.counts else f"{names.phrase(final)} being “{fit.event}”"
    )


def has_link(fit: Fit, parameter: Parameter) -> bool:
    """Tell whether a coefficient is on the scale of the fit's link. Those of a mediator are linear."""
    is_final = parameter.outcome is None or bare(parameter.outcome) == bare(fit.design.formula.outcome)
    return is_final and bool(fit.wording.link)


def effect(fit: Fit, parameter: Parameter, row: pd.Series) -> str:
    """Say what a coefficient does, after a plural subject: a difference, or with a logit or log a ratio."""
    outcome = outcome_words(fit, parameter.outcome)
    if not has_link(fit, parameter):
        return f"are on average {difference(row, outcome)}"
    if not fit.wording.ratio:
        return f"are {difference(row, f'the {fit.wording.link} of {outcome}')}"
    value, lower, upper = map(
        figure, np.exp(row[["estimate", "lower", "upper"]].astype(float).clip(upper=700))
    )
    unclear = ", so the direction is unclear" if row["lower"] <= 0 <= row["upper"] else ""
    interval = _NO_INTERVAL if np.isnan(row["lower"]) else f"(95% interval {lower} to {upper}{unclear})"
    return f"have {value} times the {fit.wording.ratio} of {outcome} {interval}"


def step(product: Product, design: ModelFrame) -> str:
    """Say which units a coefficient is about, after their plural; nothing unless it is a plain column's."""
    if len(product) != 1 or bare(product[0].name) not in design.frame:
        return ""
    (variable,), names = product, Names(design)
    column, words = design.frame[bare(variable.name)], names.phrase(variable.name)
    if variable.column is None and column.dtype.kind == "b":
        return f"for which {words} is true rather than false"
    if variable.column is None and not variable.part and set(column.unique()) == {0, 1}:
        return f"for which {words} is 1 rather than 0"
    if variable.column is None:
        return f"one unit higher in {words}"
    if not variable.contrast:
        return ""
    base = names.base(variable.name)
    return f"whose {words} is “{variable.column}” rather than {'the base' if base is None else f'“{base}”'}"


def coefficient_parameters(fit: Fit) -> dict[str, Parameter]:
    """Return each coefficient but the constants, by its label."""
    own = (each for each in fit.estimate.parameters if each.role == "coefficient" and each.variables[0])
    return {each.label: each for each in own if each.label in fit.params.index}


def proviso(fit: Fit, parameter: Parameter) -> str:
    """Return the clause that says what is held equal, or where the other factor of an interaction is."""
    (variable,), design = parameter.variables[0], fit.design
    others = [
        each
        for each in coefficient_parameters(fit).values()
        if each.outcome == parameter.outcome and [v.name for v in each.variables[0]] != [variable.name]
    ]
    for other in others:
        if _shares_a_column(variable, other.variables[0], design):
            name = Names.of(fit).product(other.variables[0])
            if len(other.variables[0]) > 1:
                return f", where the other part of “{name}” is 0 or at its base"
            return f", apart from what “{name}” adds"
    return ", with the other predictors held equal" if others else ""


def _shares_a_column(variable: Variable, product: Product, design: ModelFrame) -> bool:
    read = {factor.expr: set(factor_columns(factor)) for factor in factors_of(design.formula.fixed)}
    own = read.get(variable.name, set())
    return any(own & read.get(each.name, set()) and each.part in (0, variable.part) for each in product)


def sentence(text: str) -> str:
    """Give a text its capital and its full stop."""
    return f"{text[0].upper()}{text[1:]}."


def spelled(sentences: Iterable[str], names: Names) -> list[str]:
    """Put the `names` of a manuscript in the place of the terms and levels that the sentences quote."""
    words = {repr(name): f"“{names.variable(name)}”" for name in names.variables}
    words |= {repr(label): f"“{names.term(label)}”" for label in names.known if repr(label) not in words}
    words |= {f"groups of {level!r}": names.units(level) for level in names.levels}
    quoted = re.compile("|".join(map(re.escape, words)))
    return [quoted.sub(lambda found: words[found[0]], text) for text in sentences]
