"""The parts that the three reports share. Each is shown, and written to the results folder."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from nestwise import plot
from nestwise.models.edv_fit import EdvFit
from nestwise.models.first_step import FirstStep
from nestwise.planning.check.result import Check
from nestwise.publish import page
from nestwise.reports.design import Analysed, order_notes
from nestwise.reports.inputs import Inputs, single
from nestwise.reports.methods import methods
from nestwise.reports.rivals import Rivals
from nestwise.reports.variables import describe, for_reading
from nestwise.reports.wording import spelled
from nestwise.tables.formats import Table, as_markdown
from nestwise.tables.models import decimals, fixed
from nestwise.tables.names import Names
from nestwise.tables.word import prose, write


class ReportPage:
    """What `nestwise.page.report` returns. Each method shows one part of a report, and writes its files.

    Attributes
    ----------
    analysed
        The rows and groups that were analysed. Its ``nesting`` is the table of levels that `design` shows.
    names
        Its ``term("sex[T.f]")`` returns a term's name for reading.
    """

    def __init__(
        self, name: str, inputs: Inputs, rivals: Rivals, trust: Check, first: FirstStep | None = None
    ) -> None:
        self._name, self._inputs, self._rivals, self._trust, self._first = name, inputs, rivals, trust, first
        self.analysed, self.names = Analysed(inputs, rivals, first), Names.of(rivals.fit)

    def table(
        self,
        part: str,
        shown: pd.DataFrame | Table,
        caption: str,
        numbers: pd.DataFrame | None = None,
        **look: Any,
    ) -> None:
        """Show a table, write it for a manuscript, and save its `numbers` as CSV."""
        page.table(shown, caption, **look)
        page.export(shown, f"{self._name}-{part}", look.get("digits", 3))
        if numbers is None:
            numbers = shown.numbers if isinstance(shown, Table) else shown
        page.save(numbers, f"{self._name}-{part}")

    def figure(self, part: str, drawing: Any, caption: str, alt: str) -> None:
        """Show a figure, and write it as PDF and PNG."""
        page.figure(drawing, caption, alt, name=f"{self._name}-{part}")

    def opening(self, model: str) -> None:
        """Name the data, the `model` (Markdown) and the size of the analysis."""
        source, size = page.text(self._inputs.source), page.text(self.analysed.size())
        page.say(f"**Data:** {source}. **Model:** {model}. **Analysed:** {size}.")

    def in_short(self, reading: Iterable[str], notes: Iterable[str] = ()) -> None:
        """Give the findings, what the reader must know about them, and the check's verdict."""
        fit, trust, first = self._rivals.fit, self._trust, self._first
        verdicts = trust.table.xs(trust.method, level="method")["verdict"]
        if verdicts.str.contains("model fails").any():
            page.say(
                "**The data contradict this model's standard errors:** see the check below, before you "
                "rely on an interval."
            )
        page.points(reading)
        page.say(
            "Each coefficient holds the other terms fixed. It is an association, and not by itself a cause."
        )
        notes = [
            *order_notes(fit.design),
            *self._inputs.notes,
            *(first.notes if first else ()),
            *fit.summary().notes,
            *self._rivals.notes,
            *notes,
        ]
        if notes:
            page.say("**Take note**")
            notes = spelled(notes, Names.of(fit))
            page.points(notes if first is None else spelled(notes, Names(first.design)))
        reps = trust.simulation.reps
        size = (
            f"**The check:** {reps:,} simulated samples of this design, which give a coverage near 95% a "
            f"Monte Carlo standard error (MCSE) of {(0.95 * 0.05 / reps) ** 0.5:.1%}. `-p reps` sets their "
            "number."
        )
        if fit.imputations:
            size += " It is of the first imputation or plausible value alone."
        page.say(size)
        page.points(spelled([*trust.reading(), *trust.cautions()], Names.of(fit)))

    def design(self) -> None:
        """Show the flow from the file to the analysis, the groups that were lost, and those that are left."""
        analysed = self.analysed
        page.say(page.text(" ".join(analysed.sentences())))
        self.table("flow", analysed.flow, "From the data to the analysis: what is left at each stage.")
        if len(analysed.lost):
            self.table(
                "lost", analysed.lost, f"The groups that are lost whole ({len(analysed.lost):,})", folded=True
            )
        caption = "The groups analysed. The ICC is the outcome's own, by ML with no predictor or weight."
        if "Residual ICC" in analysed.nesting:
            caption += " The residual ICC is the share of what this report's model leaves unexplained."
        self.table("design", analysed.nesting, caption)
        self.figure(
            "sizes",
            plot.group_sizes(analysed.design),
            "How many rows the groups have. Small groups carry little information on themselves.",
            "A histogram of the number of rows in a group, for each level.",
        )

    def variables(self) -> None:
        """Describe each variable of the model."""
        fit = single(self._rivals.fit)
        numbers = describe(self.analysed, self._first, fit if isinstance(fit, EdvFit) else None)
        caption = (
            "The variables, over the units that were analysed. A category's mean is its share, and *Missing* "
            "counts in all the data. *Share* is the part of a variable's variance that lies between a "
            "level's groups."
        )
        if self._rivals.fit.imputations:
            caption += " This is the first imputation or plausible value."
        self.table("variables", for_reading(numbers), caption, numbers)

    def estimates(self) -> None:
        """Show every method's estimates side by side."""
        rivals = self._rivals
        caption = "Estimates, with standard errors in brackets."
        if "unweighted" in rivals.every:
            caption += " *unweighted* is this report's model without the sampling weights."
        self.table("estimates", rivals.side_by_side(), caption, rivals.tidy())

    def check(self) -> None:
        """Show the check's measures."""
        trust, names = self._trust, self.names

        def spell(term: str) -> str:
            return names.term(term)

        self.figure(
            "check",
            plot.bias_and_coverage(trust.table, names.term),
            "A method that can be trusted here has no bias, and a coverage in the grey band. "
            "Bars reach two Monte Carlo errors to each side.",
            "Bias and coverage of each method for each slope, in the simulated samples.",
        )
        measures = trust.measures().rename(index=spell, level="Term")
        # A true value gets as many decimals as its most precise estimate deserves.
        least_rmse = trust.table["rmse"].groupby(level="term").transform("min")
        measures["Truth"] = [
            fixed(truth, decimals([rmse]))
            for truth, rmse in zip(trust.table["truth"], least_rmse, strict=True)
        ]
        caption = "The check in numbers, with Monte Carlo errors in brackets"
        self.table("check", measures, caption, trust.table, folded=True)
        page.table(trust.endings(), "How the simulated fits ended", folded=True)

    def methods(self) -> None:
        """Show the methods paragraph with its references, and write both as Word and Markdown."""
        parts = methods(self.analysed, self._rivals, self._trust, self._first)
        paragraph, *references = parts
        page.say(f"> {page.text(paragraph)}")
        page.points(references)
        path = page.results_folder() / f"{self._name}-methods"
        write(prose(parts), path.with_suffix(".docx"))
        path.with_suffix(".md").write_text("\n\n".join(map(as_markdown, parts)) + "\n", encoding="utf-8")
