"""What the reader of a report must know before relying on it, in sentences of plain text."""

from collections.abc import Iterator

from nestwise.design.labels import shown
from nestwise.models.first_step import FirstStep
from nestwise.planning.check.result import Check, misfit_reading
from nestwise.reports.advice import as_command, parameter
from nestwise.reports.design import Analysed, order_notes
from nestwise.reports.inputs import Inputs
from nestwise.reports.rivals import Rivals
from nestwise.tables.names import Names

_SPARSE = 5  # rows in a group, on average


def cautions(analysed: Analysed, rivals: Rivals, first: FirstStep | None) -> Iterator[str]:
    """Yield the notes of the data and the fits, and the report's own."""
    fit, design = rivals.fit, analysed.design
    yield from order_notes(fit.design)
    yield from _event(analysed, first.outcome if first else fit.wording.coding)
    yield from analysed.inputs.notes
    yield from (as_command(note, step_one=True) for note in (first.notes if first else ()))
    yield from fit.summary().notes
    yield from rivals.notes
    if first is None and (size := len(design.rows) / len(design.levels[-1])) < _SPARSE:
        units = Names(design).units
        yield (
            f"The {units(design.levels[-1].name)} are small, with {size:.1f} {units()} "
            "on average. Clarke (2008) advises at least five: below that, the variances between groups are "
            "the first estimates to suffer."
        )
    if analysed.small:
        yield (
            f"Groups of fewer than {analysed.small.least} rows are neither named nor exported, since such a "
            "group can be one person. -p hide_below 0 turns that off."
        )


def _event(analysed: Analysed, coding: str | None) -> Iterator[str]:
    """Name the event of a binary outcome, and say how to choose the other."""
    design = analysed.design
    name, event = design.formula.outcome.strip("`"), (coding or "").partition("the event is ")[2]
    if not event or name not in design.frame:
        return
    for other in (shown(value) for value in design.frame[name].dropna().unique() if shown(value) != event):
        order = {**analysed.inputs.settings.order, name: [event, other]}
        yield (
            f"The model is of {Names(design).phrase(name)} being “{event}”. For “{other}” as the event, put "
            f"it last: {parameter('order', order)}"
        )


def about_the_check(trust: Check, inputs: Inputs) -> Iterator[str]:
    """Yield what the check found of the report's own fit, or that its simulation was left out."""
    if reps := trust.simulation.reps:
        version = " of the first imputation or plausible value" if len(inputs.versions) > 1 else ""
        found = trust.reading()[list(trust.simulation.study.methods).index(trust.method)].partition(": ")[2]
        yield f"The check{version}, on {reps:,} simulated samples of this design: {found}"
        return
    if trust.own_misfits:
        yield misfit_reading(trust.own_misfits)
    yield (
        "The check by simulation is left out, since enough samples of so large a model would take minutes. "
        "Add -p reps 200 to run it."
    )
