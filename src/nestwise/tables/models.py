"""``nw.table``: fits side by side, as a journal prints them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nestwise.design.columns import names_of
from nestwise.design.weights import effective_sizes
from nestwise.errors import UsageError, choose, listing, suggestion
from nestwise.estimators.estimate import KINDS
from nestwise.models.edv_fit import EdvFit
from nestwise.models.first_step import FirstStep
from nestwise.models.mixed_fit import MixedFit
from nestwise.models.results import Fit
from nestwise.tables.formats import Table, from_frame
from nestwise.tables.names import Names, joined

_STARS = {0.05: "*", 0.01: "**", 0.001: "***"}
_COLUMNS = {"estimate": "", "se": ", SE", "lower": ", lower", "upper": ", upper", "p_value": ", p"}
_ORDER = ("Rows", "Units", "Groups", "Effective", "Imputations", "ICC", "R²", "Log", "Restricted", "Joint")


def table(
    fits: Fit | Sequence[Fit] | Mapping[str, Fit] | pd.DataFrame,
    *,
    labels: Mapping[str, str] | None = None,
    terms: str | Sequence[str] | None = None,
    show: str = "se",
    exponentiate: bool = False,
    stars: bool = True,
    digits: int = 2,
    title: str = "",
    note: str = "",
) -> Table:
    """Put fits side by side: coefficients, variances, the rows and groups, and a note on the errors.

    Parameters
    ----------
    fits
        Fits of any kind, by their column's heading, or in a list. A DataFrame, such as the result of
        `compare` or ``fit.slopes``, is set as it is.
    labels
        Words for a column of the data, such as ``{"ses": "Social status"}``, or for one parameter.
    terms
        The coefficients to show, in order. A column's name stands for all its categories.
    show : {"se", "interval"}
        What stands under an estimate: its standard error, or its 95% interval.
    exponentiate
        Show odds or rate ratios. Every fit needs a logit or log link.
    stars
        Whether to mark p values below 0.05, 0.01 and 0.001.
    digits
        The decimals. A row gets more if a standard error needs them to show two digits.
    title, note
        Text above the table, and text to add to its note.

    Returns
    -------
    Table
        Its ``save`` writes Word, LaTeX, HTML, Markdown or CSV.

    Examples
    --------
    >>> import nestwise as nw
    >>> pupils = nw.datasets.load("hsb82")
    >>> null, full = (nw.lmm(f"mAch ~ {x} + (1 | school)", pupils) for x in ("1", "ses + sector"))
    >>> nw.table({"Null": null, "Full": full}).cells.iloc[4].to_list()
    ['sector: Catholic', '', '2.10***']
    """
    choose("show", show, ("se", "interval"))
    choose("digits", digits, range(13))
    if isinstance(fits, pd.DataFrame | pd.Series):
        return from_frame(pd.DataFrame(fits), digits, title, note)
    fits = _named(fits)
    names = {key: Names(fit.design, labels) for key, fit in fits.items()}
    _check_labels(fits, labels or {})
    chosen = _chosen(fits, names, terms)
    tidy = {key: _coefficients(key, fit, exponentiate) for key, fit in fits.items()}
    coefficients = _rows(tidy, {key: each.term for key, each in names.items()}, chosen)
    variances = _rows(
        {key: _variances(fit) for key, fit in fits.items()},
        {key: each.component for key, each in names.items()},
    )
    variances.sort(key=lambda row: row[0] == "Residual variance")
    facts = _facts(fits, names)

    cells = [line for row in coefficients for line in _estimate_lines(*row, fits, digits, show, stars)]
    rules = [len(cells)]
    cells += [line for row in variances for line in _estimate_lines(*row, fits, digits, "", False)]
    rules.append(len(cells))
    cells += [[label, *(_fact(label, row.get(key)) for key in fits)] for label, row in facts.items()]
    notes = [*_notes(fits, names, show, exponentiate, chosen), _star_note() * stars, note]
    return Table(
        pd.DataFrame(cells, columns=["", *fits]),
        _numbers(fits, coefficients + variances, facts),
        rules=tuple(dict.fromkeys(rules)),
        title=title,
        note=" ".join(filter(None, notes)),
    )


def decimals(errors: Sequence[float], fewest: int = 2) -> int:
    """Return the decimals that show the least of some standard errors to two digits."""
    return max([fewest, *(1 - math.floor(math.log10(se)) for se in errors if 0 < se < np.inf)])


def fixed(value: float, places: int) -> str:
    """Write a number with so many decimals, and without the sign of a rounded zero."""
    if np.isnan(value):
        return "–"
    return f"{value:z,.{places}f}" if abs(value) < 1e12 and places < 10 else f"{value:.3g}"


Row = tuple[str, dict[str, pd.Series]]  # a label, and the numbers of each fit that has the parameter


def _named(fits: Any) -> dict[str, Fit]:
    if not isinstance(fits, Mapping):
        listed = fits if isinstance(fits, list | tuple) else [fits]
        fits = {f"Model {k}": fit for k, fit in enumerate(listed, 1)}
    if not fits:
        raise UsageError("nw.table needs at least one fit, as in nw.table({'Null': m0, 'Full': m1}).")
    for key, fit in fits.items():
        if isinstance(fit, FirstStep):
            raise UsageError(
                f"{key!r} is step one, with a fit for each group. Give step two, such as first.edv('x ~ 1'), "
                "or the DataFrame first.table()."
            )
        if not isinstance(fit, Fit):
            raise UsageError(f"nw.table takes fits, but {key!r} is a {type(fit).__name__}.")
    return {str(key): fit for key, fit in fits.items()}


def _check_labels(fits: dict[str, Fit], labels: Mapping[str, str]) -> None:
    """Refuse a near miss. Other unused labels pass, so that one dictionary serves a paper's tables."""
    known = {str(name) for fit in fits.values() for name in (*fit.design.frame, *fit.estimate.names)}
    folded = {name.casefold(): name for name in known}
    for name in (name for name in labels if name not in known and name.casefold() in folded):
        raise UsageError(f"labels names {name!r}, but the fits spell it {folded[name.casefold()]!r}.")


def _chosen(fits: dict[str, Fit], names: dict[str, Names], terms: str | Sequence[str] | None) -> list[str]:
    """Return the coefficients to show. By default, interactions follow all main effects."""
    factors = {term: names[key].factors(term) for key, fit in fits.items() for term in fit.params.index}
    if terms is None:
        return sorted(factors, key=lambda term: -1 if term == "Intercept" else len(factors[term]) or 99)
    plain = Names(next(iter(fits.values())).design).variable
    columns = {term: ":".join(plain(factor) for factor, _ in parts) for term, parts in factors.items()}
    chosen = []
    for name in names_of(terms):
        if not (own := [term for term in factors if name in (term, columns[term])]):
            hint = suggestion(name, [*factors, *columns.values()]) or f" They have {listing(list(factors))}."
            raise UsageError(f"No fit has the term {name!r}.{hint}")
        chosen += own
    return list(dict.fromkeys(chosen))


def _coefficients(key: str, fit: Fit, exponentiate: bool) -> pd.DataFrame:
    tidy = fit.tidy()
    if not exponentiate:
        return tidy
    if (link := getattr(fit, "link", "")) not in ("logit", "log"):
        raise UsageError(f"exponentiate needs a logit or log link, which {key!r} lacks.")
    ratios = fit.odds_ratios() if link == "logit" else fit.rate_ratios()  # type: ignore[attr-defined]
    return ratios.join(tidy["p_value"])


def _variances(fit: Fit) -> pd.DataFrame:
    found = getattr(fit, "varcomp", None)
    parts = {} if found is None else dict(found.iterrows())
    if found is None and np.isfinite(sigma2 := getattr(fit, "sigma2", np.nan)):
        name = "Variance between units" if isinstance(fit, EdvFit) else "var(Residual)"
        parts[name] = pd.Series({"estimate": sigma2})
    if getattr(fit, "family", "") == "negbin":
        parts["Dispersion"] = fit.dispersion  # type: ignore[attr-defined]
    return pd.DataFrame.from_dict(parts, orient="index")


def _rows(
    tables: dict[str, pd.DataFrame], spell: dict[str, Callable[[str], str]], order: list[str] | None = None
) -> list[Row]:
    """Line up the fits' parameters. Those that read alike, such as of ``f`` and ``C(f)``, share a row."""
    rows: list[Row] = []
    places: dict[str, list[Row]] = {}
    for name in order or dict.fromkeys(name for table in tables.values() for name in table.index):
        for key in (key for key, table in tables.items() if name in table.index):
            alike = places.setdefault(label := spell[key](name), [])
            if not (free := [row for row in alike if key not in row[1]]):
                free = [(label, {})]
                alike += free
                rows += free
            free[0][1][key] = tables[key].loc[name]
    return rows


def _estimate_lines(
    label: str, row: dict[str, pd.Series], fits: dict[str, Fit], digits: int, show: str, stars: bool
) -> Iterator[list[str]]:
    scales = [each["se"] if show else abs(each["estimate"]) for each in row.values()]
    places = decimals([max(scales)] if not show else scales, digits)

    def estimate(own: pd.Series) -> str:
        marks = [mark for level, mark in _STARS.items() if stars and own["p_value"] < level]
        return fixed(own["estimate"], places) + "".join(marks[-1:])

    def error(own: pd.Series) -> str:
        if show == "se":
            return f"({fixed(own['se'], places)})"
        return f"[{fixed(own['lower'], places)}, {fixed(own['upper'], places)}]"

    yield [label, *(estimate(row[key]) if key in row else "" for key in fits)]
    if show:
        yield ["", *(error(row[key]) if key in row else "" for key in fits)]


def _facts(fits: dict[str, Fit], names: dict[str, Names]) -> dict[str, dict[str, float]]:
    rows: dict[str, dict[str, float]] = {}
    for key, fit in fits.items():
        for label, value in _facts_of(fit, names[key]).items():
            if np.isfinite(value):
                rows.setdefault(label, {})[key] = value
    rank = {
        label: next((k for k, start in enumerate(_ORDER) if label.startswith(start)), 99) for label in rows
    }
    return {label: rows[label] for label in sorted(rows, key=rank.__getitem__)}


def _facts_of(fit: Fit, names: Names) -> dict[str, float]:
    facts: dict[str, float] = {"Units" if isinstance(fit, EdvFit) else "Rows": fit.nobs}
    facts |= {f"Groups: {names.level(level.name)}": len(level) for level in fit.design.levels}
    if fit.design.level_weights is not None:
        sizes = effective_sizes(fit.design).items()
        facts |= {f"Effective size: {names.level(str(name))}": size for name, size in sizes}
    facts["Imputations"] = len(fit.imputations) or np.nan
    facts |= {f"ICC: {names.level(name)}": share for name, share in getattr(fit, "icc", {}).items()}
    if list(fit.design.fixed.names) != ["Intercept"]:
        facts["R²"] = getattr(fit, "rsquared", np.nan)
        if isinstance(fit, MixedFit):
            facts |= {f"R², {kind}": share for kind, share in fit.r2.iloc[:2].items()}
    facts[KINDS[fit.estimate.kind].partition(" of ")[0]] = fit.llf
    if fit.estimate.kind == "ML":  # no other kind compares models with different predictors
        facts |= {"AIC": getattr(fit, "aic", np.nan), "BIC": getattr(fit, "bic", np.nan)}
    return facts


def _fact(label: str, value: float | None) -> str:
    places = 3 if label.startswith(("ICC", "R²")) else int(not label.startswith(_ORDER[:5]))
    return "" if value is None else fixed(value, places)


def _numbers(fits: dict[str, Fit], rows: list[Row], facts: dict[str, dict[str, float]]) -> pd.DataFrame:
    rows = rows + [
        (label, {k: pd.Series({"estimate": v}) for k, v in r.items()}) for label, r in facts.items()
    ]
    lines = [
        [label, *(row[key].get(name, np.nan) if key in row else np.nan for key in fits for name in _COLUMNS)]
        for label, row in rows
    ]
    return pd.DataFrame(lines, columns=["Term", *(key + end for key in fits for end in _COLUMNS.values())])


def _notes(
    fits: dict[str, Fit], names: dict[str, Names], show: str, exponentiate: bool, shown: list[str]
) -> Iterator[str]:
    def by_fit(texts: dict[str, str]) -> str:
        """Say each text once, with the fits that it holds for unless that is all."""
        keys = {text: [key for key in texts if texts[key] == text] for text in texts.values()}
        return "; ".join(text + f" for {joined(own)}" * (len(own) < len(fits)) for text, own in keys.items())

    facts = {key: fit.summary().facts for key, fit in fits.items()}
    yield by_fit({key: fit.title for key, fit in fits.items()}) + "."
    yield f"Outcome: {by_fit({key: _outcome(fit, names[key]) for key, fit in fits.items()})}."
    if exponentiate:
        links = {key: getattr(fit, "link", "") for key, fit in fits.items()}
        kinds = {key: "rate ratios" if link == "log" else "odds ratios" for key, link in links.items()}
        yield f"The coefficients are {by_fit(kinds)}; any variances stay on the scale of their logarithms."
    yield f"{'Standard errors' if show == 'se' else '95% intervals'} are in brackets."
    yield f"Errors: {by_fit({key: each['Standard errors'] for key, each in facts.items()})}."
    if weighted := {
        key: "Sampling weights were used" for key, fit in fits.items() if fit.design.weights is not None
    }:
        yield f"{by_fit(dict.fromkeys(weighted, 'Sampling weights were used'))}."
    bases = {f"{name} = {base}": None for each in names.values() for name, base in each.bases().items()}
    if bases:
        yield f"Base categories: {'; '.join(bases)}."
    if hidden := {term for fit in fits.values() for term in fit.params.index} - set(shown):
        yield f"Coefficients not shown: {len(hidden):,}."
    if edge := {key: "on its boundary" for key, fit in fits.items() if getattr(fit, "singular", False)}:
        yield f"A variance or correlation is {by_fit(edge)}."
    restricted = {tuple(fit.params.index) for fit in fits.values() if fit.estimate.kind == "REML"}
    likelihoods = [fit for fit in fits.values() if np.isfinite(getattr(fit, "llf", np.nan))]
    if len({np.sort(fit.design.rows).tobytes() for fit in likelihoods}) > 1:
        yield "The fits use different rows, so their likelihoods cannot be compared."
    elif len(restricted) > 1:
        yield "Restricted likelihoods cannot compare models whose coefficients differ."


def _outcome(fit: Fit, names: Names) -> str:
    if isinstance(fit, EdvFit):
        return f"the units' estimates of {names.variable(fit.outcome.removeprefix('_b_'))}"
    event = getattr(fit, "event", None)
    binary = event is not None and not fit.design.formula.counts
    return names.variable(fit.design.formula.outcome) + f" = {event}" * binary


def _star_note() -> str:
    return ", ".join(f"{mark} p < {level}" for level, mark in _STARS.items()) + "."
