"""The rows of a table of fits: which parameters and facts stand side by side."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nestwise.analysis.between_groups import median_ratios, variance_changes
from nestwise.design.columns import names_of
from nestwise.design.weights import effective_sizes
from nestwise.errors import UsageError, listing, suggestion
from nestwise.estimators.estimate import KINDS
from nestwise.estimators.parameters import SPREADS, Parameter, Product, Variable, positions, product_label
from nestwise.models.results import Fit
from nestwise.tables.names import Names, bare


class Row(NamedTuple):
    """A label, the numbers of each fit that has them, and the decimals of a row that is no estimate."""

    label: str
    by_fit: dict[str, pd.Series]
    places: int = 0


class _Entry(NamedTuple):
    """One parameter of the fit `key`, as the table shows it, with its numbers."""

    key: str
    parameter: Parameter
    numbers: pd.Series


def coefficient_rows(
    fits: Mapping[str, Fit],
    names: Mapping[str, Names],
    tables: Mapping[str, pd.DataFrame],
    terms: str | Sequence[str] | None,
) -> tuple[list[Row], int]:
    """Line up the coefficients in `tables`, or the chosen `terms`. Also count the rows left out."""
    entries = []
    for key, fit in fits.items():
        estimated = _estimated_column(fit, fits)
        for parameter in fit.estimate.parameters[: len(fit.params)]:
            if parameter.label in tables[key].index:
                numbers = tables[key].loc[parameter.label]
                if estimated:
                    parameter = parameter._replace(variables=(estimated + parameter.variables[0],))
                entries.append(_Entry(key, parameter, numbers))
    every = _line_up(sorted(entries, key=_degree), names)
    if terms is None:
        return every, 0
    chosen = _line_up([entry for term in names_of(terms) for entry in _matching(term, entries)], names)
    return chosen, len(every) - len(chosen)


def variance_rows(fits: Mapping[str, Fit], names: Mapping[str, Names]) -> list[Row]:
    """Line up the variances, covariances and dispersions. Those of the residuals come last."""
    entries = []
    for key, fit in fits.items():
        table, parameters = fit.parameters()[["estimate", "se"]], fit.estimate.parameters
        for j in positions(parameters, *SPREADS):
            if np.isfinite(fit.estimate.values[j]):
                entries.append(_Entry(key, parameters[j], table.iloc[j]))
    return _line_up(
        sorted(entries, key=lambda own: (own.parameter.of_residuals, own.parameter.is_residual)), names
    )


def fact_rows(fits: Mapping[str, Fit], names: Mapping[str, Names]) -> list[Row]:
    """Line up the numbers of rows and groups, the ICCs and their like, R squared and the likelihoods."""
    rows: dict[tuple[int, str], Row] = {}
    for (key, fit), changes in zip(fits.items(), variance_changes(list(fits.values())), strict=True):
        for rank, (places, facts) in enumerate(_facts(fit, names[key], changes)):
            for label, value in facts.items():
                numbers = value if isinstance(value, pd.Series) else pd.Series({"estimate": value})
                if np.isfinite(numbers["estimate"]):
                    rows.setdefault((rank, label), Row(label, {}, places)).by_fit[key] = numbers
    return [rows[place] for place in sorted(rows, key=lambda place: place[0])]


def _estimated_column(fit: Fit, fits: Mapping[str, Fit]) -> Product:
    """Return the column whose coefficient a step two explains, if it stands beside a one-step fit.

    Its constant is then that column's main effect, and its other terms are that column's interactions.
    """
    term = fit.estimated_term()
    one_step = [other for other in fits.values() if other.estimated_term() is None]
    if term is None or not one_step:
        return ()
    known = {product_label(own): own for other in one_step for own in other.design.fixed.products}
    return () if term == "Intercept" else known.get(term, (Variable(term),))


def _degree(entry: _Entry) -> float:
    """Put the intercept first, interactions after all main effects, and cut points last."""
    if entry.parameter.outcome is not None:  # several equations keep their order
        return 0
    return len(entry.parameter.variables[0]) if entry.parameter.variables else np.inf


def _spellings(parameter: Parameter) -> list[str]:
    """List what `terms` may call a coefficient: its label, or the columns of the data that it belongs to."""
    return [parameter.label, *(":".join(bare(v.name) for v in own) for own in parameter.variables if own)]


def _matching(term: str, entries: list[_Entry]) -> list[_Entry]:
    found = [entry for entry in entries if term in _spellings(entry.parameter)]
    if not found:
        known = [spelling for entry in entries for spelling in _spellings(entry.parameter)]
        labels = list(dict.fromkeys(entry.parameter.label for entry in entries))
        raise UsageError(
            f"No fit has the term {term!r}.{suggestion(term, known) or f' They have {listing(labels)}.'}"
        )
    return found


def _line_up(entries: list[_Entry], names: Mapping[str, Names]) -> list[Row]:
    """Give parameters that read alike one row, such as ``f`` and ``C(f)``, or ``x:z`` and ``z:x``."""
    rows: list[Row] = []
    alike: dict[Hashable, list[Row]] = {}
    for key, parameter, numbers in {(entry.key, entry.parameter): entry for entry in entries}.values():
        spell = names[key]
        in_order = tuple(tuple(sorted(own, key=lambda v: spell.product((v,)))) for own in parameter.variables)
        candidates = alike.setdefault(spell.parameter(parameter._replace(variables=in_order)), [])
        # Two parameters of one fit never share a row, even if `labels` call them the same.
        row = next((row for row in candidates if key not in row.by_fit), None)
        if row is None:
            row = Row(spell.parameter(parameter), {})
            candidates.append(row)
            rows.append(row)
        row.by_fit[key] = numbers
    return rows


def _facts(fit: Fit, names: Names, changes: dict[str, float]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each kind of fact in the table's order, with its decimals. Every fit yields every kind."""

    def by_level(title: str, values: pd.Series | dict[str, Any]) -> dict[str, Any]:
        return {f"{title}: {names.level(str(level))}": value for level, value in values.items()}

    design, nothing = fit.design, pd.Series(dtype=float)
    yield 0, {fit.row_name: fit.nobs}
    groups = {level.name: len(level) for level in design.levels} | {s.name: len(s.labels) for s in fit.strata}
    yield 0, by_level("Groups", pd.Series(groups))
    yield 0, by_level("Effective size", nothing if design.level_weights is None else effective_sizes(design))
    yield 0, {"Imputations": len(fit.imputations) or np.nan}
    shares, cumulative = (fit.icc, fit.icc_cumulative) if fit.strata else (nothing, nothing)
    yield 3, by_level("ICC", shares)
    yield 3, by_level("Cumulative ICC", cumulative[cumulative != shares])
    yield 2, by_level(f"Median {fit.wording.ratio} ratio", dict(median_ratios(fit).iterrows()))
    yield 3, by_level("Proportional change in variance", changes)
    yield 3, _explained(fit)
    yield 1, {KINDS[fit.estimate.kind].partition(" of ")[0]: fit.llf}
    # No other kind of likelihood compares models with different predictors.
    yield 1, {"AIC": fit.aic, "BIC": fit.bic} if fit.estimate.kind == "ML" else {}


def _explained(fit: Fit) -> dict[str, float]:
    if fit.design.fixed.names == ("Intercept",):
        return {}
    if fit.strata and np.isnan(fit.ordinary_r2()):
        return {f"R², {kind}": share for kind, share in fit.r2[["marginal", "conditional"]].items()}
    return {"R²": fit.ordinary_r2()}
