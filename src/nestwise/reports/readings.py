"""A report's finding, in two or three sentences of plain text. Its tables have the rest."""

import numpy as np
import pandas as pd

from nestwise.design.columns import has_column
from nestwise.errors import UsageError, listing, suggestion
from nestwise.estimators.parameters import Parameter
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.edv_fit import EdvFit
from nestwise.models.first_step import FirstStep
from nestwise.models.results import Fit
from nestwise.models.summary import p_value
from nestwise.reports.findings import estimated, indirect_effects, path_name
from nestwise.reports.rivals import GROUP_WEIGHTED, Rivals
from nestwise.reports.wording import (
    coefficient_parameters,
    difference,
    effect,
    estimate,
    figure,
    has_link,
    outcome_words,
    proviso,
    sentence,
    step,
)
from nestwise.tables.names import Names, bare, joined


def in_focus(rivals: Rivals) -> list[Parameter]:
    """Return the coefficients of the term that a report is about: by default the first, if split."""
    fit, by_term = rivals.fit, dict[str, list[Parameter]]()
    final = [own for own in coefficient_parameters(fit).values() if own.outcome in (None, _final(fit))]
    for own in sorted(final, key=lambda own: not own.variables[0][0].part or len(own.variables[0]) > 1):
        by_term.setdefault(":".join(bare(v.name) for v in own.variables[0]), []).append(own)
    if not rivals.focus:
        return next(iter(by_term.values()), [])
    for term, own_coefficients in by_term.items():
        if has_column(pd.DataFrame(columns=[term]), bare(rivals.focus)):
            return own_coefficients
    hint = suggestion(rivals.focus, by_term) or f" It has {listing(by_term)}."
    raise UsageError(f"-p focus names {rivals.focus!r}, which is no term of the model.{hint}")


def _final(fit: Fit) -> str | None:
    return list(coefficient_parameters(fit).values())[-1].outcome


def multilevel_reading(rivals: Rivals[Fit], design: pd.DataFrame) -> list[str]:
    """Read the term in focus, how its slope varies, and the outcome's ICC from the table of the `design`."""
    fit, names, focus = rivals.fit, Names.of(rivals.fit), in_focus(rivals)
    sentences = [_term(fit, focus)]
    varying = [(level, cov) for level, cov in _covariances(fit) if len(focus) == 1 and focus[0].label in cov]
    for level, cov in varying[:1]:
        label = focus[0].label
        ends = fit.params[label] + np.array([-1.96, 1.96]) * np.sqrt(cov.loc[label, label])
        ratio = fit.wording.ratio and has_link(fit, focus[0])
        low, high = np.exp(ends.clip(max=700)) if ratio else ends
        what = f"{fit.wording.ratio} ratio" if ratio else "slope"
        sentences.append(
            f"By the model, this {what} lies between {figure(low, 0 if ratio else high)} and "
            f"{figure(high, low)} in 95% of the {names.units(level)}."
        )
    if shares := [
        f"{icc:.1%} lies between {names.units(str(v))}" for v, icc in design["ICC"].dropna().items()
    ]:
        scale = f", on the {fit.wording.icc_scale}" if fit.wording.icc_scale else ""
        formula = fit.design.formula
        outcome = names.phrase(str(fit.event) if formula.counts else formula.outcome)
        sentences.append(f"Of the variance in {outcome}{scale}, {joined(shares)}.")
    return sentences


def _covariances(fit: Fit) -> list[tuple[str, pd.DataFrame]]:
    return list(fit.cov_re.items()) if fit.strata else []


def _term(fit: Fit, focus: list[Parameter]) -> str:
    """Read one term that is not split: its coefficient, or the test of its several."""
    names, table = Names.of(fit), fit.tidy()
    if not focus:
        return f"The model has no predictor, and its constant is {estimate(table.iloc[0])}."
    if len(focus) > 1:
        return _several(fit, focus, outcome_words(fit).removeprefix("a higher "))
    (own,), row = focus, table.loc[focus[0].label]
    if not (which := step(own.variables[0], fit.design)):
        scale = f" on the {fit.wording.link} scale" if has_link(fit, own) else ""
        term = names.term(own.label)
        return f"For {outcome_words(fit)}, the coefficient of “{term}” is {estimate(row)}{scale}."
    column, who = fit.design.frame[bare(own.variables[0][0].name)], names.units()
    for level in fit.design.levels:
        if column.groupby(level.codes).nunique().max() == 1:
            who += f" in {names.units(level.name)}"
            break
    return sentence(f"{who} {which} {effect(fit, own, row)}{proviso(fit, own)}")


def _several(fit: Fit, focus: list[Parameter], outcome: str) -> str:
    factors = [variable.name for variable in focus[0].variables[0]]
    test, term = fit.test([own.label for own in focus]), " × ".join(map(Names.of(fit).phrase, factors))
    verdict = "an" if test["p_value"] < 0.05 else "no clear"
    return (
        f"The data show {verdict} association of {term} with {outcome} ({p_value(test['p_value'])} in a "
        f"joint test of its {len(focus)} coefficients, which the table lists)."
    )


def contextual_reading(rivals: Rivals[ContextualFit]) -> list[str]:
    """Read the slopes of the split term in focus, and then its contextual effects or its indirect ones."""
    fit, focus = rivals.fit, in_focus(rivals)
    if not focus[0].variables[0][0].part or len(focus[0].variables[0]) > 1:
        return [_term(fit, focus)]
    names, table, levels = Names.of(fit), fit.tidy(), [level.name for level in fit.design.levels[::-1]]
    said = []
    for own in focus:
        variable, row = own.variables[0][0], table.loc[own.label]
        words = (
            names.phrase(variable.name)
            if variable.column is None
            else f"“{names.product((variable._replace(part=0),))}”"
        )
        who = names.units(levels[variable.part - 2] if variable.part > 1 else None)
        where = f"within {names.units(levels[variable.part - 1])}, " if variable.part <= len(levels) else ""
        if np.isnan(row["estimate"]):
            said.append(f"{where}{who} do not differ in {words}, so that level has no slope")
        else:
            mean = "average " if variable.part > 1 else ""
            said.append(f"{where}{who} one unit higher in {mean}{words} {effect(fit, own, row)}")
    sentences = [sentence(said[0] + proviso(fit, focus[0]))]
    if len(said) > 1:
        sentences.append(sentence("; and ".join(said[1:])))
    return [*sentences, *(_indirect(fit) or _contextual_effects(rivals, focus))]


def _contextual_effects(rivals: Rivals[ContextualFit], focus: list[Parameter]) -> list[str]:
    fit, names, said = rivals.fit, Names.of(rivals.fit), []
    tables = {name: each.contextual_effects() for name, each in rivals.fits.items()}
    own_table, *_ = tables.values()
    scale = f" on the {fit.wording.link} scale" if fit.wording.link else ""
    for lower, higher in zip(focus, focus[1:], strict=False):
        label = f"{higher.label} - {lower._replace(outcome=None).label}"
        if label not in own_table.index or np.isnan((row := own_table.loc[label])["estimate"]):
            continue
        level = names.units(fit.design.levels[1 - higher.variables[0][0].part].name)
        text = f"for {level} it is {estimate(row)}{scale}"
        dissent = [
            f", but that depends on the model, since the {name} one gives {estimate(other.loc[label])}"
            for name, other in tables.items()
            if label in other.dropna(subset="p_value").index and finding(other.loc[label]) != finding(row)
        ]
        said.append(text + (dissent[0] if dissent else "" if finding(row) else ", which may be chance"))
    opening = "The contextual effect is the difference between a level's slope and the one below it: "
    return [f"{opening}{'; '.join(said)}."] if said else []


def _indirect(fit: ContextualFit) -> list[str]:
    """Read the first indirect effect of several equations, at each level."""
    table = indirect_effects(fit)
    paths = [label for label in table.index if label.count("->") > 1]
    if not paths:
        return []
    own = [label for label in paths if label.rpartition(" [")[0] == paths[0].rpartition(" [")[0]]
    parts = []
    for label in own:
        row = table.loc[label]  # a level at which the mediator does not vary has no slope
        size = "undefined" if np.isnan(row["estimate"]) else estimate(row)
        parts.append(f"{size} {path_name(fit, label)[1]}")
    return [f"The indirect effect {path_name(fit, paths[0])[0]} is {joined(parts)}."]


def finding(row: pd.Series) -> float:
    """Return the sign of an estimate if it is significant at 5%, and else 0."""
    return np.sign(row["estimate"]) if row["p_value"] < 0.05 else 0


def twostep_reading(first: FirstStep, rivals: Rivals[EdvFit]) -> list[str]:
    """Read the spread of the groups' estimates, and the term of step two that is in focus."""
    fit, focus = rivals.fit, in_focus(rivals)
    groups = Names(first.design).units(first.design.levels[0].name)
    low, middle, high = (figure(value, fit.estimates.std()) for value in fit.estimates.quantile([0, 0.5, 1]))
    spread = f"Across the {fit.nobs:,} {groups}, {estimated(first, fit)} runs from {low} to {high}"

    def read(each: Fit) -> str:
        if not focus:
            return f"Its average is {estimate(each.tidy().iloc[0])}."
        if len(focus) > 1:
            return _several(each, focus, "it")
        (own,), row = focus, each.tidy().loc[focus[0].label]
        if not (which := step(own.variables[0], fit.design)):
            return (
                f"Its regression on “{Names.of(fit).term(own.label)}” has a coefficient of {estimate(row)}."
            )
        return f"In {groups} {which}, it is on average {difference(row)}{proviso(fit, own)}."

    averaged = ", if each is averaged over the imputations" if fit.imputations else ""
    sentences = [f"{spread}, with a median of {middle}{averaged}.", read(fit)]
    if GROUP_WEIGHTED in rivals.reweighted:
        weighted = read(rivals.reweighted[GROUP_WEIGHTED])
        sentences[1:] = [
            f"{weighted[:-1]}, in the population of {groups} that their sampling weights describe.",
            "All that follows, and the check, take the groups as sampled with equal chances.",
        ]
    return sentences
