"""The tables of a report's own model: its coefficients, its contextual effects and its indirect ones."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from nestwise.design.formula import factors_of
from nestwise.design.syntax import factor_text
from nestwise.errors import NotApplicable
from nestwise.models.first_step import FirstStep
from nestwise.models.results import Fit
from nestwise.reports.wording import coefficient_parameters, has_link, outcome_words
from nestwise.tables.models import decimals, fixed
from nestwise.tables.names import Names

_PATH = re.compile(r"(?P<path>.*) \[L(?P<part>\d)\](?P<rest>.*)")


def for_reading(tidy: pd.DataFrame, spell: Callable[[str], str]) -> pd.DataFrame:
    """Return the rows of ``tidy()`` as text, each rounded to two digits of its standard error."""
    rows = []
    for label, row in tidy.iterrows():
        value, se, lower, upper = (
            fixed(row[name], decimals([row["se"]])) for name in ("estimate", "se", "lower", "upper")
        )
        p = "<0.001" if row["p_value"] < 0.001 else fixed(row["p_value"], 3)
        rows.append([spell(str(label)), value, se, f"[{lower}, {upper}]", p])
    return pd.DataFrame(rows, columns=["Term", "Estimate", "SE", "95% interval", "p"])


def coefficient_table(fit: Fit) -> pd.DataFrame:
    """Return a fit's coefficients as text, with their odds or rate ratios if it has such."""
    tidy = fit.tidy()
    table = for_reading(tidy, Names.of(fit).term)
    if fit.wording.ratio:
        slopes = [label for label, own in coefficient_parameters(fit).items() if has_link(fit, own)]
        ratios = np.exp(tidy[["estimate", "lower", "upper"]].clip(upper=700))
        table[f"{fit.wording.ratio.capitalize()} ratio [95% interval]"] = [
            "{} [{}, {}]".format(*(fixed(value, decimals([row.min()])) for value in row))
            if label in slopes
            else ""
            for label, row in ratios.iterrows()
        ]
    return table


def about(fit: Fit, first: FirstStep | None = None) -> str:
    """Return the note that a table of a fit's coefficients needs: its outcome, scale and base categories."""
    names, said = Names.of(fit), []
    if first is not None:
        said.append(f"The outcome is {estimated(first, fit)}.")
    elif any(own.outcome for own in coefficient_parameters(fit).values()) and not fit.wording.link:
        said.append("Each row is of the regression of its first variable.")
    elif fit.wording.link:
        scale = f"log {fit.wording.ratio}" if fit.wording.ratio else fit.wording.link
        order = f" ({fit.wording.coding})" if fit.wording.coding and fit.event is None else ""
        said.append(
            f"The outcome's coefficients are differences in the {scale} of {outcome_words(fit)}{order}."
        )
    else:
        said.append(f"The outcome is {outcome_words(fit)}.")
    if any(variable.part for own in coefficient_parameters(fit).values() for variable in own.variables[0]):
        said.append("A slope within groups compares the members of a group, and one between compares groups.")
    if bases := [f"{name} = {base}" for name, base in names.bases().items()]:
        said.append(f"Base categories: {'; '.join(bases)}.")
    return " ".join(said)


def estimated(first: FirstStep, fit: Fit) -> str:
    """Say what step two explains, such as the slope of one variable in a regression of another."""
    names, name = Names(first.design), str(fit.estimated_term())
    outcome = names.phrase(first.design.formula.outcome)
    coding = f" ({first.outcome})" if first.outcome else ""
    if name not in first.params:  # a statistic of step one, such as its R squared
        return f"the statistic “{name}” of the regression of {outcome}{coding}"
    if name == "Intercept":
        return f"the intercept of {outcome}{coding}"
    is_column = name in map(factor_text, factors_of(first.design.formula.fixed))
    term = names.phrase(name) if is_column else f"“{names.term(name)}”"
    if first.effects == "marginal":
        return f"the average marginal effect of {term} on {outcome}{coding}"
    kind = "slope" if first.model == "ols" else f"{first.model} coefficient"
    return f"the {kind} of {outcome}{coding} on {term}"


def levels_note(fit: Fit) -> str:
    """Explain the headings L1, L2 and L3."""
    names = Names.of(fit)
    return "; ".join(f"L{k} is {names.part(k)}" for k in range(1, len(names.levels) + 2)) + "."


def contrast_name(fit: Fit, label: str) -> str:
    """Spell a row of ``contextual_effects()``, which is one coefficient less another."""
    names, coefficients = Names.of(fit), coefficient_parameters(fit).values()
    for higher in coefficients:
        for lower in coefficients:
            if label == f"{higher.label} - {lower._replace(outcome=None).label}":
                below = next(v for v in lower.variables[0] if v not in higher.variables[0])
                return f"{names.parameter(higher)} less that {names.part(below.part)}"
    return label


def indirect_effects(fit: Fit) -> pd.DataFrame:
    """Return the indirect, direct and total effects; no row if the fit has one equation."""
    try:
        return fit.indirect()
    except NotApplicable:
        return pd.DataFrame()


def path_name(fit: Fit, label: str) -> tuple[str, str]:
    """Spell a row of ``indirect()`` as its path and its level."""
    names, found = Names.of(fit), _PATH.fullmatch(label)
    path, where = (found["path"] + found["rest"], names.part(int(found["part"]))) if found else (label, "")
    path, _, kind = path.partition(", total")
    return " → ".join(map(names.variable, path.split(" -> "))) + (f", total{kind}" if _ else ""), where
