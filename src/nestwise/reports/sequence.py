"""The usual sequence of multilevel models, on the same rows: empty, with predictors, with random slopes."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from nestwise.analysis.comparison import compare
from nestwise.design.formula import expression
from nestwise.design.products import term_factors
from nestwise.errors import DataError, FitError, listing
from nestwise.models.misfit import varying_terms, with_slopes
from nestwise.models.results import Fit
from nestwise.models.summary import p_value
from nestwise.planning.check.cost import fit_cost
from nestwise.reports.design import intercepts, on_same_rows
from nestwise.reports.inputs import Inputs, single
from nestwise.reports.rivals import attempt, fixed_part
from nestwise.tables.formats import Table
from nestwise.tables.models import fixed, table
from nestwise.tables.names import Names, joined

EMPTY, PREDICTORS, SLOPES = "Empty", "Predictors", "Slopes"
_MOST_SLOPES = 3  # that the report adds itself; only one if the likelihood needs quadrature
_MOST_COST = 1000  # of such a fit without the slope, which makes it some twenty times as slow
_ADDED = {PREDICTORS: "The predictors", SLOPES: "The random slopes"}


@dataclass(frozen=True)
class Steps:
    """The `fits` by name, of which `own` is the report's, and the `tests` of each against the one before."""

    fits: dict[str, Fit]
    own: str
    tests: pd.DataFrame
    notes: tuple[str, ...]

    def table(self) -> Table:
        """Return the fits side by side, with the tests in the note."""
        return table(self.fits, note=" ".join(self.reading()))

    def reading(self) -> list[str]:
        """Say what each step adds, by its test."""
        sentences = []
        for name, row in self.tests.dropna(subset="p_value").iterrows():
            what = _ADDED[str(name)]
            if name == SLOPES:
                varied = [t for cov in self.fits[SLOPES].cov_re.values() for t in cov if t != "Intercept"]
                spell = Names.of(self.fits[SLOPES]).term
                what = (
                    f"Random slopes of {joined(list(dict.fromkeys(f'“{spell(term)}”' for term in varied)))}"
                )
            verdict = "improve" if row["p_value"] < 0.05 else "do not clearly improve"
            test = (
                f"{row['test']} {fixed(row['statistic'], 1)} on {row['df']:g} df, {p_value(row['p_value'])}"
            )
            sentences.append(f"{what} {verdict} the model ({test}).")
        return sentences


def model_sequence(inputs: Inputs, fit: Fit) -> Steps:
    """Fit the models that lead up to the report's `fit`. If it has no random slopes, try some after it."""
    formula, design = fit.design.formula, fit.design
    random = intercepts(design) if formula.random else ""  # correlated residuals need no random term
    own, texts = EMPTY, {EMPTY: fixed_part(formula, "1") + random}
    notes: tuple[str, ...] = ()
    if formula.fixed != "1":
        own, texts[PREDICTORS] = PREDICTORS, fixed_part(formula) + random
    if any(term.degree for each in formula.random for term in expression(each.effects)):
        own, texts[SLOPES] = SLOPES, formula.text
    elif random and all(level.scattered is None for level in design.levels):
        added, notes = _slopes_to_try(fit)
        if added:
            texts[SLOPES] = with_slopes(design, design.levels[0], added)
    inputs.fitted[texts[own]] = fit
    others = {name: partial(on_same_rows, inputs, fit, text) for name, text in texts.items() if name != own}
    found, failures = attempt(others)
    fits = {name: found.get(name, fit) for name in texts if name in (*found, own)}
    tests, untested = _tests(fits)
    return Steps(fits, own, tests, notes + failures + untested)


def _slopes_to_try(fit: Fit) -> tuple[list[str], tuple[str, ...]]:
    """Return the first terms that vary inside the outermost groups, as far as they are few."""
    level, estimate = fit.design.levels[0], single(fit).estimate
    most = _MOST_SLOPES
    if estimate.model.points(estimate):
        most = 1 if fit_cost(fit.design, estimate) < _MOST_COST else 0
    room = min(most, int(np.median(level.sizes)) - 2)
    added, left = [], []
    for term, columns in varying_terms(fit.design, level).items():
        if len(columns) <= room:
            added.append(term)
            room -= len(columns)
        else:
            left.append(term)
    if not left:
        return added, ()
    note = f"The sequence tries no random slope of {listing(left, 4)}. For one, write it into the formula."
    return added, (note,)


def _tests(fits: dict[str, Fit]) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Test by likelihood ratio. With weights or imputations there is none: test the predictors by Wald."""
    rows, notes = {}, []
    for before, name in pairwise(fits):
        fit = fits[name]
        if fit.lacks_likelihood():
            if name == SLOPES:
                notes.append("Weights and imputations leave no likelihood-ratio test of the random slopes.")
            elif terms := [":".join(term) for term in term_factors(fit.design.formula.fixed) if term]:
                rows[name] = {**fit.test(terms), "test": "Wald's F"}
            continue
        try:
            row = compare(fits[before], fit).iloc[1]
        except (DataError, FitError) as error:
            notes.append(f"The step {name!r} has no test. {error}")
            continue
        test = f"likelihood ratio by {row['likelihood']}"
        if row["test"] == "chi-square mixture":
            test += ", allowing for the boundary,"
        rows[name] = {**row, "test": test}
    columns = ["test", "statistic", "df", "df_resid", "p_value"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="step"), columns), tuple(notes)
