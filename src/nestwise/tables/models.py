"""``nw.table``: fits side by side, as a journal prints them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nestwise.errors import UsageError, choose
from nestwise.models.first_step import FirstStep
from nestwise.models.results import Fit
from nestwise.tables.formats import Table, from_frame
from nestwise.tables.names import Names
from nestwise.tables.notes import notes
from nestwise.tables.rows import Row, coefficient_rows, fact_rows, variance_rows

_STARS = {0.05: "*", 0.01: "**", 0.001: "***"}
_COLUMNS = {"estimate": "", "se": ", SE", "lower": ", lower", "upper": ", upper", "p_value": ", p"}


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
        Words for a column of the data, such as ``{"ses": "Social status"}``, or for one parameter. They
        replace those of the data's ``attrs["labels"]``, such as a Stata or SPSS file's variable labels.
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
    ['Sector: Catholic', '', '2.10***']
    """
    choose("show", show, ("se", "interval"))
    choose("digits", digits, range(13))
    if isinstance(fits, pd.DataFrame | pd.Series):
        return from_frame(pd.DataFrame(fits), digits, title, note)
    fits = _named(fits)
    labels = dict(labels or {})
    _check_labels(fits, labels)
    names = {key: Names.of(fit, _shared_levels(fits, labels) | labels) for key, fit in fits.items()}
    tidy = {key: _coefficients(key, fit, exponentiate) for key, fit in fits.items()}
    coefficients, hidden = coefficient_rows(fits, names, tidy, terms)
    variances, facts = variance_rows(fits, names), fact_rows(fits, names)

    cells = [line for row in coefficients for line in _coefficient_lines(row, fits, digits, show, stars)]
    rules = [len(cells)]
    for row in variances:
        largest = max(abs(own["estimate"]) for own in row.by_fit.values())
        cells.append(_plain_line(row, fits, decimals([largest], digits)))
    rules.append(len(cells))
    for row in facts:
        cells.append(_plain_line(row, fits, row.places))
        if any("lower" in own for own in row.by_fit.values()):
            cells.append(
                ["", *(_interval(row.by_fit[key], row.places) if key in row.by_fit else "" for key in fits)]
            )
    sentences = [*notes(fits, names, show, exponentiate, hidden), _star_note() if stars else "", note]
    return Table(
        pd.DataFrame(cells, columns=["", *fits]),
        _numbers(fits, coefficients + variances + facts),
        rules=tuple(dict.fromkeys(rules)),
        title=title,
        note=" ".join(filter(None, sentences)),
    )


def decimals(errors: Sequence[float], fewest: int = 2) -> int:
    """Return the decimals that show the least of some standard errors to two digits."""
    return max([fewest, *(1 - math.floor(math.log10(se)) for se in errors if 0 < se < np.inf)])


def fixed(value: float, places: int) -> str:
    """Write a number with so many decimals, and without the sign of a rounded zero."""
    if np.isnan(value):
        return "–"
    return f"{value:z,.{places}f}" if abs(value) < 1e12 and places < 10 else f"{value:.3g}"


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


def _shared_levels(fits: dict[str, Fit], labels: Mapping[str, str]) -> dict[str, str]:
    """Label a level such as ``school:room`` as ``room``, if another fit has as many groups by that name."""
    levels = [level for fit in fits.values() for level in fit.design.levels]
    known = {(level.name, len(level)) for level in levels}
    shared = {}
    for level in levels:
        own = list(level.keys)[-1]
        if own != level.name and (own, len(level)) in known:
            shared[level.name] = labels.get(own, own)
    return shared


def _check_labels(fits: dict[str, Fit], labels: Mapping[str, str]) -> None:
    """Refuse a near miss. Other unused labels pass, so that one dictionary serves a paper's tables."""
    known = {str(name) for fit in fits.values() for name in (*fit.design.frame, *fit.estimate.names)}
    folded = {name.casefold(): name for name in known}
    for name in labels:
        if name not in known and name.casefold() in folded:
            raise UsageError(f"labels names {name!r}, but the fits spell it {folded[name.casefold()]!r}.")


def _coefficients(key: str, fit: Fit, exponentiate: bool) -> pd.DataFrame:
    tidy = fit.tidy()
    if not exponentiate:
        return tidy
    if not fit.wording.ratio:
        raise UsageError(f"exponentiate needs a logit or log link, which {key!r} lacks.")
    return fit.ratios().join(tidy["p_value"])


def _coefficient_lines(
    row: Row, fits: dict[str, Fit], digits: int, show: str, stars: bool
) -> Iterator[list[str]]:
    """Yield the line of the estimates, and that of their standard errors or intervals."""
    places = decimals([own["se"] for own in row.by_fit.values()], digits)

    def estimate(own: pd.Series) -> str:
        marks = [mark for level, mark in _STARS.items() if stars and own["p_value"] < level]
        return fixed(own["estimate"], places) + (marks[-1] if marks else "")

    def error(own: pd.Series) -> str:
        if show == "se":
            return f"({fixed(own['se'], places)})"
        return _interval(own, places)

    yield [row.label, *(estimate(row.by_fit[key]) if key in row.by_fit else "" for key in fits)]
    yield ["", *(error(row.by_fit[key]) if key in row.by_fit else "" for key in fits)]


def _interval(numbers: pd.Series, places: int) -> str:
    return f"[{fixed(numbers['lower'], places)}, {fixed(numbers['upper'], places)}]"


def _plain_line(row: Row, fits: dict[str, Fit], places: int) -> list[str]:
    return [
        row.label,
        *(fixed(row.by_fit[key]["estimate"], places) if key in row.by_fit else "" for key in fits),
    ]


def _numbers(fits: dict[str, Fit], rows: list[Row]) -> pd.DataFrame:
    lines = [
        [row.label, *(row.by_fit.get(key, {}).get(name, np.nan) for key in fits for name in _COLUMNS)]
        for row in rows
    ]
    return pd.DataFrame(lines, columns=["Term", *(key + end for key in fits for end in _COLUMNS.values())])


def _star_note() -> str:
    return ", ".join(f"{mark} p < {level}" for level, mark in _STARS.items()) + "."
