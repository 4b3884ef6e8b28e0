"""What a check found: its measures, a verdict on each, and a reading in words."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nestwise.errors import listing
from nestwise.models.summary import Summary, format_number
from nestwise.planning.check_trial import Trial
from nestwise.simulation.results import Simulation

# Kerkhoff and Nussbeck's (2023) criteria. A fault must also exceed this many Monte Carlo errors.
MOST_BIAS, COVERAGE, ERRORS = 0.10, (0.91, 0.98), 3
MOST_FAILURES = 0.05
NO_FAULT = "no fault found"

_MEASURES = ("relative_bias", "rmse", "coverage", "power", "boundary_rate", "failure_rate")


@dataclass(frozen=True, repr=False, eq=False)
class Check:
    """What `nestwise.check` returns. `simulation` holds every fit, and every measure of a study."""

    trial: Trial
    simulation: Simulation

    @property
    def method(self) -> str:
        """The method of the fit that was checked."""
        return self.trial.own

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each term and method.

        The columns are ``truth``; ``bias``, ``relative_bias``, ``rmse``, ``coverage``, ``power``,
        ``boundary_rate`` and ``failure_rate``, each with its ``_mcse``; ``n_used``; and ``verdict``.
        """
        long = self.simulation.summary().set_index(["measure", "term", "method"]).sort_index()
        mean, order = (
            long.loc["mean"],
            [(t, m) for t in self.trial.truth for m in self.simulation.study.methods],
        )
        rows = pd.MultiIndex.from_tuples([row for row in order if row in mean.index], names=mean.index.names)
        table = pd.DataFrame({"truth": [self.trial.truth[term] for term, _ in rows]}, index=rows)
        table["bias"], table["bias_mcse"] = mean["value"].reindex(rows) - table["truth"], mean["mcse"]
        for name in _MEASURES:
            table[name], table[f"{name}_mcse"] = long.loc[name, "value"], long.loc[name, "mcse"]
        table["n_used"] = mean["n_used"]
        return table.assign(verdict=_verdicts(table, long.loc["empirical_se", "value"].reindex(rows)))

    def tidy(self) -> pd.DataFrame:
        """Return `table` with the term and method as columns."""
        return self.table.reset_index()

    def reading(self) -> list[str]:
        """Say what was found: a sentence or two on each method, the user's own first."""
        sentences = []
        for method in self.simulation.study.methods:
            rows = self.table.xs(method, level="method")
            found = [_faults(rows, fault) for fault in ("biased", "covers too rarely", "covers too often")]
            if (worst := rows["failure_rate"].max()) > 0:
                found.append(f"{worst:.1%} of its fits fail, and are left out of the other measures.")
            if not any(found[:3]) and worst <= MOST_FAILURES:
                low, high = rows["coverage"].min(), rows["coverage"].max()
                span = " to ".join(dict.fromkeys(f"{rate:.0%}" for rate in (low, high)))
                chance = "" if COVERAGE[0] <= low <= high <= COVERAGE[1] else ", which may still be chance"
                found.insert(0, f"No fault found. Its 95% intervals cover {span} of the time{chance}.")
            if (rate := rows["boundary_rate"].max()) >= 0.05:
                found.append(f"{rate:.0%} of its fits end on the boundary.")
            name = f"{method} (your fit)" if method == self.method else method
            sentences.append(f"{name}: {' '.join(filter(None, found))}")
        return sentences

    def summary(self) -> Summary:
        """Return the measures, with Monte Carlo errors in brackets, and the reading."""
        table, reps = self.table, self.simulation.reps
        shown = pd.DataFrame(
            {
                "Truth": table["truth"].map("{:.4g}".format),
                "Bias": _column(table, "bias"),
                "RMSE": _column(table, "rmse"),
                "Coverage, %": _column(table, "coverage", percent=True),
                "Verdict": table["verdict"],
            }
        ).rename_axis(["Term", "Method"])
        fits = table.groupby(level="method", sort=False).first().rename_axis("Method")
        ends = {"On the boundary, %": "boundary_rate", "Failed, %": "failure_rate"}
        ended = pd.DataFrame({title: _column(fits, name, percent=True) for title, name in ends.items()})
        facts = {
            "Population": self.trial.population,
            "Samples": f"{reps:,}, with seed {self.simulation.seed}; Monte Carlo errors are in brackets",
        }
        notes = [*self.reading(), *self.trial.notes]
        if reps < 200:
            notes.append(f"{reps} samples show only large faults. Use 500 or more before you rely on this.")
        tables = {"Estimates and 95% intervals": shown, "How the fits ended": ended}
        return Summary(f"Check by simulation: {self.method} and its rivals", facts, tables, tuple(notes))

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _verdicts(table: pd.DataFrame, spread: pd.Series) -> list[str]:
    """Name each row's faults. A tenth of a truth near zero is no yardstick, so its SD stands in."""
    tolerated = MOST_BIAS * np.maximum(table["truth"].abs(), spread)
    beyond_chance = (table["coverage"] - 0.95).abs() > ERRORS * np.sqrt(0.95 * 0.05 / table["n_used"])
    faults = pd.DataFrame(
        {
            "biased": table["bias"].abs() > np.maximum(tolerated, ERRORS * table["bias_mcse"]),
            "covers too rarely": (table["coverage"] < COVERAGE[0]) & beyond_chance,
            "covers too often": (table["coverage"] > COVERAGE[1]) & beyond_chance,
            "often fails": (table["failure_rate"] > MOST_FAILURES) | (table["n_used"] < 2),
        }
    )
    return [", ".join(faults.columns[row]) or NO_FAULT for row in faults.to_numpy()]


def _faults(rows: pd.DataFrame, fault: str) -> str:
    """Name the terms that have a fault, with the size of the worst."""
    rows = rows[rows["verdict"].str.contains(fault)]
    if rows.empty:
        return ""
    names = listing(list(rows.index), 4)
    if fault == "biased":
        term = (rows["bias"].abs() / rows["rmse"]).idxmax()
        truth, mean = (f"{v:.3g}" for v in rows.loc[term, ["truth", "bias"]].cumsum())
        which = "the estimate" if len(rows) == 1 else repr(term)
        return f"It is biased for {names}: {which} averages {mean} where the truth is {truth}."
    rate = rows["coverage"].iloc[(rows["coverage"] - 0.95).abs().argmax()]
    how = fault.removeprefix("covers ")
    return f"Its 95% intervals cover {names} {how}: {'at worst ' * (len(rows) > 1)}{rate:.0%} of the time."


def with_error(value: float, error: float) -> str:
    """Write a value with its standard error in brackets, both to the error's second digit."""
    if np.isnan(value) or np.isnan(error):
        return format_number(value)
    digits = max(0, 1 - int(np.floor(np.log10(error)))) if 0 < error < np.inf else 3
    return f"{value:,.{digits}f} ({error:,.{digits}f})"


def _column(table: pd.DataFrame, name: str, percent: bool = False) -> pd.Series:
    def as_percent(value: float, error: float) -> str:
        return "–" if np.isnan(value) else f"{100 * value:.1f} ({100 * error:.1f})"

    return table[name].combine(table[f"{name}_mcse"], as_percent if percent else with_error)
