"""What a check found: its measures, a verdict on each, and a reading in words."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, product

import numpy as np
import pandas as pd

from nestwise.errors import listing
from nestwise.inference.cov_types import COV_TYPES
from nestwise.models.results import Fit
from nestwise.models.summary import Summary, format_number
from nestwise.planning.check.fit_to_data import Misfit
from nestwise.planning.check.trial import Trial
from nestwise.planning.check.verdicts import (
    COVERAGE,
    NO_FAULT,
    NO_INTERVAL,
    UNTOLD,
    simulated_faults,
    verdict,
)
from nestwise.simulation.results import Simulation

_MEASURES = ("relative_bias", "rmse", "coverage", "power", "boundary_rate", "failure_rate")


@dataclass(frozen=True, repr=False, eq=False)
class Check:
    """What `nestwise.check` returns.

    Attributes
    ----------
    simulation : Simulation
        Every simulated fit, and every measure of a study.
    misfits : list of Misfit
        The tests against the data that the model failed.
    tested : list of str
        What those tests looked for.
    """

    fit: Fit
    trial: Trial
    simulation: Simulation
    misfits: list[Misfit]
    tested: list[str]

    @property
    def method(self) -> str:
        """The method of the fit that was checked."""
        return self.trial.own

    @property
    def own_misfits(self) -> list[Misfit]:
        """The `misfits` that bear on the fit. Robust standard errors are not faulted with the model's."""
        trusts_model = COV_TYPES[self.fit.cov_type].trusts_model
        return [misfit for misfit in self.misfits if trusts_model or not misfit.only_errors]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each term and method.

        The columns are ``truth``; ``bias``, ``relative_bias``, ``rmse``, ``coverage``, ``power``,
        ``boundary_rate`` and ``failure_rate``, each with its ``_mcse``; ``n_used``; and ``verdict``.
        """
        long = self.simulation.summary().set_index(["measure", "term", "method"]).sort_index()
        mean, order = long.loc["mean"], product(self.trial.truth, self.simulation.study.methods)
        rows = pd.MultiIndex.from_tuples([row for row in order if row in mean.index], names=mean.index.names)
        table = pd.DataFrame({"truth": [self.trial.truth[term] for term, _ in rows]}, index=rows)
        table["bias"], table["bias_mcse"] = mean["value"].reindex(rows) - table["truth"], mean["mcse"]
        for name in _MEASURES:
            table[name], table[f"{name}_mcse"] = long.loc[name, "value"], long.loc[name, "mcse"]
        table["n_used"] = mean["n_used"]
        faults = simulated_faults(
            table, long.loc["empirical_se", "value"].reindex(rows), self.simulation.reps
        )
        return table.assign(
            verdict=list(map(self._verdict, rows, faults, table["n_used"], table["coverage"]))
        )

    def _verdict(self, row: tuple[str, str], faults: str, samples: float, coverage: float) -> str:
        term, method = row
        own = method == self.method and term in self.fit.params.index
        cov_type = self.fit.cov_type if own else self.trial.methods[method].cov_type
        trusts_model = (cov_type != "auto" and COV_TYPES[cov_type].trusts_model) or (
            method == "pooled" and bool(self.trial.design.levels)
        )
        misfits = [m for m in self.misfits if term in m.terms and (trusts_model or not m.only_errors)]
        lacks_error = np.isnan(self.fit.bse[term] if own else coverage)
        has_error = term not in self.fit.params.index or not lacks_error
        return verdict(faults, samples, misfits, trusts_model, has_error)

    def tidy(self) -> pd.DataFrame:
        """Return `table` with the term and method as columns."""
        return self.table.reset_index()

    def reading(self) -> list[str]:
        """Say what was found: a sentence or two on each method, the user's own first."""
        sentences = []
        for method in self.simulation.study.methods:
            rows = self.table.xs(method, level="method")
            failed = [m for m in self.misfits if rows["verdict"].str.contains(m.found, regex=False).any()]
            found = [misfit_reading(failed)] if failed and method == self.method else []
            if failed and not found:
                found.append("It was simulated from the same model, which the data contradict.")
            found += [_faults(rows, fault) for fault in ("biased", "too rarely", "too often")]
            if (blank := rows.index[rows["verdict"].str.contains(NO_INTERVAL)]).size:
                found.append(f"It has no standard error for {listing(list(blank), 4)}.")
            if (worst := rows["failure_rate"].max()) > 0:
                found.append(f"{worst:.1%} of its fits fail, and are left out of the other measures.")
            if rows["verdict"].isin([NO_FAULT, UNTOLD]).all():
                low, high = rows["coverage"].min(), rows["coverage"].max()
                span = " to ".join(dict.fromkeys(f"{rate:.0%}" for rate in (low, high)))
                chance = "" if COVERAGE[0] <= low <= high <= COVERAGE[1] else ", which may still be chance"
                opening = (
                    "No fault found" if (rows["verdict"] == NO_FAULT).any() else "Too few samples to tell"
                )
                found.insert(
                    0, f"{opening}. If the model holds, its 95% intervals cover {span} of the time{chance}."
                )
            if (rate := rows["boundary_rate"].max()) >= 0.05:
                found.append(f"{rate:.0%} of its fits end on the boundary.")
            name = f"{method} (your fit)" if method == self.method else method
            sentences.append(f"{name}: {' '.join(filter(None, found))}")
        return sentences

    def cautions(self) -> list[str]:
        """Say what the check took for granted, and whether it was too small."""
        said, reps = list(self.trial.notes), self.simulation.reps
        if reps < 200:
            said.append(f"{reps} samples show only large faults. Use 500 or more before you rely on this.")
        granted = "The rest of the model, such as its terms and its distributions, was taken for granted."
        if self.tested:
            granted = f"The data were tested for {', and for '.join(self.tested)}. {granted}"
        return [*said, granted]

    def measures(self) -> pd.DataFrame:
        """Return the main columns of `table` as text, with Monte Carlo errors in brackets."""
        columns = {
            "Truth": self.table["truth"].map("{:.4g}".format),
            "Bias": _column(self.table, "bias"),
            "RMSE": _column(self.table, "rmse"),
            "Coverage, %": _column(self.table, "coverage", percent=True),
            "Verdict": self.table["verdict"].map(self._brief),
        }
        return pd.DataFrame(columns).rename_axis(["Term", "Method"])

    def _brief(self, text: str) -> str:
        """Leave a misfit's details to the reading."""
        for misfit in self.misfits:
            text = text.replace(f": {misfit.found}; try {misfit.remedy}", "")
        return ". ".join(dict.fromkeys(text.split(". ")))

    def endings(self) -> pd.DataFrame:
        """Return each method's shares of boundary fits and of failures, likewise."""
        fits = self.table.groupby(level="method", sort=False).first().rename_axis("Method")
        shares = {"On the boundary, %": "boundary_rate", "Failed, %": "failure_rate"}
        return pd.DataFrame({title: _column(fits, name, percent=True) for title, name in shares.items()})

    def summary(self) -> Summary:
        """Return the measures and the reading, which print as text and show as HTML in a notebook."""
        reps, seed = self.simulation.reps, self.simulation.seed
        facts = {
            "Population": self.trial.population,
            "Samples": f"{reps:,}, with seed {seed}; Monte Carlo errors are in brackets",
        }
        tables = {"Estimates and 95% intervals": self.measures(), "How the fits ended": self.endings()}
        notes = (*self.reading(), *self.cautions())
        return Summary(f"Check by simulation: {self.method} and its rivals", facts, tables, notes)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def misfit_reading(misfits: list[Misfit]) -> str:
    """Say what some failed tests found, what they affect, and what to try."""
    sentences = []
    for remedy, alike in groupby(misfits, key=lambda misfit: misfit.remedy):
        for misfit in alike:
            found, terms = misfit.found[0].upper() + misfit.found[1:], listing(list(misfit.terms), 4)
            sentences.append(f"{found}, so the simulation does not speak for {terms}.")
        sentences.append(f"Try {remedy}.")
    return " ".join(sentences)


def _faults(rows: pd.DataFrame, fault: str) -> str:
    """Name the terms that have a fault, with the size of the worst."""
    rows = rows[rows["verdict"].str.contains(fault)]
    if rows.empty:
        return ""
    names = listing(list(rows.index), 4)
    if fault == "biased":
        term = (rows["bias"].abs() / rows["rmse"]).idxmax()
        truth, bias, error = rows.loc[term, ["truth", "bias", "bias_mcse"]]
        which = "the estimate" if len(rows) == 1 else repr(term)
        mean = with_error(truth + bias, error).replace("(", "(MCSE ")
        return f"It is biased for {names}: {which} averages {mean} where the truth is {truth:.4g}."
    rate, error = rows[["coverage", "coverage_mcse"]].iloc[(rows["coverage"] - 0.95).abs().argmax()]
    worst = "at worst " if len(rows) > 1 else ""
    return f"Its 95% intervals cover {names} {fault}: {worst}{rate:.1%} of the time (MCSE {error:.1%})."


def with_error(value: float, error: float) -> str:
    """Write a value with its standard error in brackets, both to the error's second digit."""
    if np.isnan(value) or np.isnan(error):
        return format_number(value)
    digits = max(0, 1 - int(np.floor(np.log10(error)))) if 0 < error < np.inf else 3
    if digits > 8:
        return f"{value:.3g} ({error:.2g})"
    return f"{value:z,.{digits}f} ({error:,.{digits}f})"


def _column(table: pd.DataFrame, name: str, percent: bool = False) -> pd.Series:
    def as_percent(value: float, error: float) -> str:
        return "–" if np.isnan(value) else f"{100 * value:.1f} ({100 * error:.1f})"

    return table[name].combine(table[f"{name}_mcse"], as_percent if percent else with_error)
