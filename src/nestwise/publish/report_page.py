"""The parts that the three reports share. Each is shown, and written to the results folder."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from nestwise import plot
from nestwise.design.macro import labels
from nestwise.inference.cov_types import COV_TYPES
from nestwise.models.edv_fit import EdvFit
from nestwise.models.first_step import FirstStep
from nestwise.planning.check.result import Check
from nestwise.publish import page
from nestwise.publish.report_figures import added_variable, headline, slopes_by_level
from nestwise.publish.report_files import ReportFiles
from nestwise.reports import findings
from nestwise.reports.advice import as_command
from nestwise.reports.cautions import about_the_check, cautions
from nestwise.reports.design import Analysed
from nestwise.reports.inputs import Inputs, single
from nestwise.reports.methods import methods
from nestwise.reports.readings import in_focus
from nestwise.reports.remarks import remarks
from nestwise.reports.rivals import DESIGN_BASED, UNWEIGHTED, Rivals
from nestwise.reports.variables import describe, for_reading
from nestwise.reports.wording import spelled
from nestwise.tables.formats import as_markdown
from nestwise.tables.models import decimals, fixed, table
from nestwise.tables.names import Names
from nestwise.tables.word import prose, write


class ReportPage(ReportFiles):
    """What `nestwise.page.report` returns. Each method shows one part of a report, and writes its files.

    Attributes
    ----------
    analysed
        The rows and groups that were analysed. Its ``nesting`` is the table of levels that `design` shows.
    names
        Its ``term("sex[T.f]")`` returns a term's name for reading.
    focus : list of str
        The coefficients that the report is about.
    """

    def __init__(
        self, name: str, inputs: Inputs, rivals: Rivals, trust: Check, first: FirstStep | None = None
    ) -> None:
        super().__init__(name)
        self._inputs, self._rivals, self._trust, self._first = inputs, rivals, trust, first
        self.analysed, self.names = Analysed(inputs, rivals, first), Names.of(rivals.fit)
        self.focus = [own.label for own in in_focus(rivals)]
        self._about = findings.about(rivals.fit, first)

    def opening(self, model: str) -> None:
        """Name the data, the `model` (Markdown) and the size of the analysis."""
        source, size = page.text(self._inputs.source), page.text(self.analysed.size())
        page.say(f"**Data:** {source}. **Model:** {model}. **Analysed:** {size}.")

    def in_short(self, reading: Iterable[str], notes: Iterable[str] = ()) -> None:
        """Give the finding with its figure, the model's estimates, and what the reader must know of them."""
        fit, trust = self._rivals.fit, self._trust
        if trust.misfits and COV_TYPES[trust.fit.cov_type].trusts_model:
            page.say(
                "**The data contradict this model's standard errors:** see the check below, before you "
                "rely on an interval."
            )
        page.say(page.text(" ".join(reading)))
        self.figure("finding", *headline(self._rivals, self._first, may_name=not self.analysed.small))
        errors = f"Standard errors (SE): {fit.summary().facts['Standard errors']}."
        note = f"{self._about} {errors} A coefficient is an association, and not by itself a cause."
        self.table("findings", findings.coefficient_table(fit), "The model's estimates", fit.tidy(), note)
        page.say("**Take note**")
        said = [*cautions(self.analysed, self._rivals, self._first), *notes]
        page.points(self._worded([*said, *about_the_check(trust, self._inputs)]))

    def design(self) -> None:
        """Show the flow from the file to the analysis, the groups that were lost, and those that are left."""
        analysed, names = self.analysed, Names(self.analysed.design)
        page.say(page.text(" ".join(analysed.sentences())))
        units = [names.units(), *map(names.units, names.levels)]
        flow = analysed.flow.set_axis([unit[0].upper() + unit[1:] for unit in units], axis=1)
        note = "Each row counts what is left after that stage."
        self.table("flow", flow, "From the data to the analysis", analysed.flow, note)
        if len(lost := analysed.lost):
            shown, note = lost.assign(Level=lost["Level"].map(names.level)), "None of their rows is analysed."
            self.table("lost", shown, "The groups that are lost whole", lost, note, folded=True)
        note = (
            "Sizes count the rows of a group. "
            "The intraclass correlation (ICC) is the share of the outcome's variance that lies between a "
            "level's groups, in a model without predictors."
        )
        levels = analysed.design.levels
        if len(levels) > 1 and all(level.scattered is None for level in levels):
            note += " The correlation of two members of an inner group is its ICC plus those above it."
        if self._rivals.fit.wording.link or (self._first is not None and self._first.model != "ols"):
            note += " It is on the scale of the model's link."
        if analysed.design.weights is not None:
            note += " It is weighted." if self._first is None else " It is not weighted."
        if "Residual ICC" in analysed.nesting:
            note += " The residual ICC is that share of what the report's model leaves unexplained."
        shown = analysed.nesting.rename(index=lambda level: names.heading(names.level(level)))
        if "Effective groups" in shown:
            shown["Effective groups"] = shown["Effective groups"].map("{:,.1f}".format)
        shown = shown.rename(
            columns={"Fewest rows": "Smallest", "Most rows": "Largest", "Groups of one": "Of one"}
        )
        self.table("design", shown, "The groups analysed", analysed.nesting, note)
        self.figure(
            "sizes",
            plot.group_sizes(analysed.design),
            "How large the groups are. Small groups carry little information on themselves.",
            "A histogram of the number of rows in a group, for each level.",
        )

    def variables(self) -> None:
        """Describe each variable of the model."""
        fit = single(self._rivals.fit)
        numbers = describe(self.analysed, self._first, fit if isinstance(fit, EdvFit) else None)
        note = (
            "Each variable is described over the units that were analysed, but Missing counts in all the "
            "data. A category's mean is its share. Ranges are rounded outwards. A predictor's ICC is its "
            "unweighted share of variance between a level's groups."
        )
        if self._rivals.fit.imputations:
            note += " This is the first imputation or plausible value."
        shown = for_reading(numbers, Names(self.analysed.design), self.names)
        self.table("variables", shown, "The variables", numbers, note)

    def effects(self) -> None:
        """Show a contextual fit's contextual effects, and any indirect effects and loadings."""
        fit, names = self._rivals.fit, self.names
        if len(effects := fit.contextual_effects()):
            shown = findings.for_reading(effects, lambda label: findings.contrast_name(fit, label))
            note = f"A contextual effect is the difference between the slopes at two levels. {self._about}"
            self.table("effects", shown, "The contextual effects", effects, note)
        if len(paths := findings.indirect_effects(fit)):
            shown = findings.for_reading(
                paths, lambda label: names.heading(", ".join(findings.path_name(fit, label)))
            )
            note = "An indirect effect is the product of its slopes, so its interval is not symmetric."
            self.table("indirect", shown, "The indirect, direct and total effects", paths, note)
        if fit.items:
            shown = fit.loadings.rename(index=names.variable).rename_axis(["Construct", "Item"])
            note = "A construct has the scale of its first item. The last columns are standardised: "
            note += findings.levels_note(fit)
            self.table("loadings", shown, "The items' loadings", fit.loadings, note)

    def reliability(self) -> None:
        """Show the reliability of the split terms' group means. The CSV has their shares of variance too."""
        fit = single(self._rivals.fit)
        shown = fit.reliability.rename(index=self.names.term)
        shown.columns = [f"Means of {self.names.units(level)}" for level in self.names.levels[::-1]]
        numbers = fit.variance_shares.join(fit.reliability.add_prefix("Reliability, ")).rename_axis(
            "Variable"
        )
        note = "A reliability is the part of the variance of the observed means that is not sampling error."
        self.table(
            "reliability",
            shown.rename_axis("Variable"),
            "The reliability of the groups' means",
            numbers,
            note,
            digits=2,
        )

    def step_one(self) -> None:
        """Show how the groups' estimates are spread, and save those of the groups that may be named."""
        first, fit, small = self._first, self._rivals.fit, self.analysed.small
        assert first is not None
        said = f"Step one fits {first.n_groups:,} groups, and {fit.nobs:,} of them go on to step two."
        page.say(said + (" This is the first imputation or plausible value." if fit.imputations else ""))
        (title, spread), *_ = first.summary().tables.items()
        coding = f" For the outcome, {first.outcome}." if first.outcome else ""
        note = f"Each row describes one term's estimates over the groups. SE is the standard error.{coding}"
        shown = spread.rename(index=Names(first.design).term).rename_axis("Term")
        self.table("spread", shown, title, spread.rename_axis("term"), note)
        self.figure(
            "groups",
            plot.dot(first, fit.outcome, names=first.n_groups <= 60 and not small),
            "Each group's own estimate. The wider the intervals, the more of the spread is sampling error.",
            "The groups' estimates in rank order, with their intervals.",
        )
        hidden = pd.Index(labels(first.params.index)).isin(small.by_level[first.design.levels[0].name])
        self.save("groups", first.table(self._inputs.macro)[~hidden], "Step one, with a row for each group")

    def further_slopes(self) -> None:
        """Draw the data behind the split terms, or the first terms of step two, that are not in focus."""
        fit, may_name = self._rivals.fit, not self.analysed.small
        if self._first is not None:
            terms = list(fit.params.index.drop("Intercept", errors="ignore")[:4])
        else:  # the plot is of the outcome as it stands, so it does not suit a link
            terms = [] if fit.wording.link else list(fit.split)
        for number, term in enumerate(terms, 1):
            if not any(term == label or f"{term}[L" in label for label in self.focus[:1]):
                is_split = self._first is None
                shown = (
                    slopes_by_level(self._rivals, term)
                    if is_split
                    else added_variable(self._rivals, term, may_name)
                )
                self.figure(f"slopes-{number}", *shown)

    def estimates(self) -> None:
        """Show every method's estimates side by side, and say where they differ."""
        rivals = self._rivals
        note = f"Standard errors are in brackets. {self._about}"
        if DESIGN_BASED in rivals.every:
            note += " The design-based fit is the pooled one with the standard errors of the survey's design."
        if UNWEIGHTED in rivals.every:
            note += " The unweighted fit is the report's model without the sampling weights."
        self.table("estimates", rivals.side_by_side(), "The estimates of each method", rivals.tidy(), note)
        page.say(page.text(" ".join(self.analysed.small.unnamed(remarks(rivals)))))

    def models(self) -> None:
        """Show the fits with their variances, as a journal prints them."""
        fits = self._rivals.every if self._first is None else self._rivals.fits
        note = "" if self._first is None else self._about
        self.table("models", table(fits), "The models, with their variances", note=note, folded=True)

    def check(self) -> None:
        """Show what the check found of each method, and its measures."""
        trust, names = self._trust, self.names
        if not trust.simulation.reps:
            page.points(self._worded([*about_the_check(trust, self._inputs), trust.cautions()[-1]]))
            return
        page.say(f"The {trust.simulation.reps:,} samples come from {page.text(trust.trial.population)}.")
        page.points(self._worded([*trust.reading(), *trust.cautions()]))
        self.figure(
            "check",
            plot.bias_and_coverage(trust.table, names.term),
            "A method that can be trusted here has no bias, and a coverage in the grey band. "
            "Bars reach two Monte Carlo errors to each side.",
            "Bias and coverage of each method for each slope, in the simulated samples.",
        )
        measures = trust.measures().rename(index=lambda term: names.term(term), level="Term")
        # A true value gets as many decimals as its most precise estimate deserves.
        least_rmse = trust.table["rmse"].groupby(level="term").transform("min")
        measures["Truth"] = [
            fixed(truth, decimals([rmse]))
            for truth, rmse in zip(trust.table["truth"], least_rmse, strict=True)
        ]
        note = (
            f"The measures are over {trust.simulation.reps:,} simulated samples, with Monte Carlo standard "
            "errors in brackets. RMSE is the root mean squared error, and the coverage is that of 95% "
            f"intervals. {self._about}"
        )
        self.table("check", measures, "The check in numbers", trust.table, note, folded=True)
        page.table(trust.endings(), "How the simulated fits ended", folded=True)

    def in_full(self) -> None:
        """Show the fit's summary, whose notes the page has given, and save its variances."""
        fit = self._rivals.fit
        page.display(replace(fit.summary(), notes=()))
        if self._first is None:
            self.save("variances", fit.varcomp.rename_axis("component"), "The variances")

    def methods(self) -> None:
        """Show the methods paragraph with its references, and write both as Word and Markdown."""
        parts = methods(self.analysed, self._rivals, self._trust, self._first)
        paragraph, *references = parts
        page.say(f"> {page.text(paragraph)}")
        page.points(references)
        path = page.results_folder() / f"{self.name}-methods"
        write(prose(parts), path.with_suffix(".docx"))
        path.with_suffix(".md").write_text("\n\n".join(map(as_markdown, parts)) + "\n", encoding="utf-8")
        self.link("methods", "docx", "md")

    def _worded(self, sentences: Iterable[str]) -> list[str]:
        """Put the library's sentences in the page's words: its parameters, its names, and no small group."""
        said = spelled(map(as_command, sentences), self.names)
        if self._first is not None:
            said = spelled(said, Names(self._first.design))
        return self.analysed.small.unnamed(said)
