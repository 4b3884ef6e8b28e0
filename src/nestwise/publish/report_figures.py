"""The figures that show what a report's finding rests on, each with its caption and its alternative text."""

from contextlib import suppress
from typing import Any

from nestwise import plot
from nestwise.errors import DataError
from nestwise.models.first_step import FirstStep
from nestwise.publish import page
from nestwise.reports.inputs import single
from nestwise.reports.readings import in_focus
from nestwise.reports.rivals import Rivals
from nestwise.tables.names import Names, bare

Shown = tuple[Any, str, str]


def headline(rivals: Rivals, first: FirstStep | None, may_name: bool) -> Shown:
    """Draw the term in focus; or, if it has no figure of its own, all estimates."""
    (own, fit), *_ = rivals.fits.items()
    focus = in_focus(rivals)
    if first is not None and not focus and may_name:
        caption = (
            "Each group's estimate with its 95% interval. The diamond spans the interval of their average."
        )
        return plot.forest(single(fit)), caption, "A forest plot of the groups' estimates."
    if focus and focus[0].outcome is not None:
        caption = "The slopes of the equations at each level, with standard errors in brackets."
        return plot.path_diagram(fit), caption, "A path diagram of the model, with a panel for each level."
    for parameter in focus[:1]:
        variable, is_alone = parameter.variables[0][0], len(parameter.variables[0]) == 1
        with suppress(DataError):
            if first is not None:
                return added_variable(rivals, parameter.label, may_name)
            if is_alone and variable.part and not fit.wording.link:
                return slopes_by_level(rivals, variable._replace(part=0).label)
            if is_alone and not variable.part and bare(variable.name) in fit.design.frame:
                return (
                    plot.predictions(fit, bare(variable.name)),
                    "What the model predicts, averaged over the groups and the other predictors, with its "
                    "95% interval.",
                    "The predicted outcome against one predictor, with its interval.",
                )
    caption = "The model's estimates, with their 95% intervals."
    return plot.rival_intervals({own: fit}), caption, "The estimate and interval of each of the first slopes."


def slopes_by_level(rivals: Rivals, term: str) -> Shown:
    """Draw the data behind a split term's slopes."""
    return (
        plot.level_scatter(rivals.fits, term),
        f"What the slopes of {page.text(Names.of(rivals.fit).variable(term))} rest on. A point is a row or a "
        "group's mean, less the mean of the level above. The lines hold the other terms fixed, and the "
        "points do not.",
        "A scatter plot of the outcome against one predictor at each level, with the fitted slopes.",
    )


def added_variable(rivals: Rivals, term: str, may_name: bool) -> Shown:
    """Draw the groups behind one coefficient of step two."""
    return (
        plot.avplot(single(rivals.fit), term, names=may_name),
        f"What the coefficient of {page.text(Names.of(rivals.fit).term(term))} rests on. A point is a group, "
        "with an area in proportion to its weight. Both axes are net of the other terms.",
        "An added-variable plot of the groups' estimates against one macro term, with the fitted line.",
    )
