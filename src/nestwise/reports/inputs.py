"""From a report's parameters to its data, formula and groups."""

import ast
import inspect
import json
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from nestwise.analysis.combining import combine
from nestwise.design.columns import find_column, has_column
from nestwise.design.formula import Formula, parse
from nestwise.design.matrices import variables
from nestwise.design.population_sizes import PopulationSizes
from nestwise.design.syntax import quoted
from nestwise.errors import DataError, UsageError, choose, listing
from nestwise.files import datasets
from nestwise.files.reading import read_table
from nestwise.models.results import Fit
from nestwise.reports.survey import Survey

AnyFit = TypeVar("AnyFit", bound=Fit)
CLUSTER, WEIGHT = "the cluster", "the weight"  # names that no formula is likely to use
_READ_OPTIONS = [name for name in inspect.signature(read_table).parameters if name not in ("path", "columns")]


@dataclass(frozen=True)
class Inputs:
    """What a report analyses. The tables have only the columns in use.

    Attributes
    ----------
    versions : list of DataFrame
        One table, or one for each imputation or plausible value.
    source : str
        The data, in words.
    built : bool
        Whether the report wrote the formula's random terms itself.
    """

    versions: list[pd.DataFrame]
    source: str
    formula: str
    groups: list[str]
    notes: tuple[str, ...]
    survey: Survey
    built: bool = False
    macro: pd.DataFrame | None = None
    macro_formula: str = ""

    @property
    def data(self) -> pd.DataFrame:
        """The first version."""
        return self.versions[0]

    def fit(self, model: Callable[[pd.DataFrame], AnyFit], like: Fit | None = None) -> AnyFit:
        """Fit a `model` to each version, and combine the fits.

        It gets only the rows of the fit `like`, if there is one, with that fit's `CLUSTER` and `WEIGHT`.
        """
        tables = self.versions
        if like is not None:
            designs = [fit.design for fit in like.single_fits]
            tables = [
                table.take(design.rows).assign(**{CLUSTER: design.levels[0].codes, WEIGHT: design.weights})
                for table, design in zip(tables, designs, strict=True)
            ]
        return as_one(list(map(model, tables)))


def as_one(fits: Sequence[AnyFit]) -> AnyFit:
    """Return the only fit, or else the fits combined by Rubin's rules."""
    return combine(fits) if len(fits) > 1 else fits[0]


def single(fit: AnyFit) -> AnyFit:
    """Return the fit of the first version, which the check and the plots of rows and groups use."""
    return fit.single_fits[0]


def contextual_inputs(
    data: str, formula: str, groups: list[str], read: dict[str, Any], sizes: dict | None = None, **survey: Any
) -> Inputs:
    """Open the data of ``my-contextual``, by default STAR's. `survey` has the fields of a `Survey`.

    `sizes` are the population sizes, whose columns are read too.
    """
    if not data:
        formula, groups = formula or "math ~ read + cltype", groups or ["sch", "tch"]
    _parsed(formula)
    groups = _required(groups, "school,room (outermost first)")
    return _open(data, "star", formula, groups, PopulationSizes(sizes or {}).columns, read, Survey(**survey))


def multilevel_inputs(
    data: str, formula: str, groups: list[str], weights: str, read: dict[str, Any], **survey: Any
) -> Inputs:
    """Open the data of ``my-multilevel``. A formula without random terms gets an intercept for each group."""
    if not data:
        formula = formula or "mAch ~ ses + meanses + sector + (1 + ses | school)"
    in_bars = list(dict.fromkeys(name for term in _parsed(formula).random for name in term.groups))
    if not in_bars:
        _required(groups, "school, or add a term like (1 | school) to the formula")
        formula += f" + (1 | {'/'.join(map(quoted, groups))})"
    elif extra := [name for name in groups if not has_column(pd.DataFrame(columns=in_bars), name)]:
        raise UsageError(
            f"-p groups names {listing(extra)}, but the formula's random terms group by {listing(in_bars)}. "
            "Put every level in the formula, and leave -p groups out."
        )
    inputs = _open(data, "hsb82", formula, in_bars or groups, [], read, Survey(weights, **survey))
    return replace(inputs, built=not in_bars)


def twostep_inputs(
    data: str,
    formula: str,
    groups: list[str],
    macro: str,
    macro_formula: str,
    weights: str,
    read: dict[str, Any],
    read_macro: dict[str, Any],
    **survey: Any,
) -> Inputs:
    """Open the data of ``my-twostep``, and its file of macro variables if there is one."""
    if not data and not formula:
        formula, macro_formula = "mAch ~ ses", macro_formula or "ses ~ sector + meanses"
    _parsed(formula)
    groups = _required(groups or (["school"] if not data else []), "country")
    needed = variables(parse(macro_formula).fixed) if macro_formula else ()
    weighting = Survey(weights, **survey)
    for level in weighting.group_weights:
        choose("The level of group_weights", level, [":".join(groups)])
    needed = (*needed, *weighting.group_columns)
    in_use = partial(has_column, pd.DataFrame(columns=[*groups, *needed]))  # the report exports these
    table = _read(macro, in_use, read_macro, "read_macro") if macro else None
    from_data = [
        name
        for name in needed
        if not name.startswith(("_b_", "_se_", "_n_", "_stat_"))
        and (table is None or not has_column(table, name))
    ]
    inputs = _open(data, "hsb82", formula, groups, from_data, read, replace(weighting, group_weights={}))
    notes = inputs.notes + tuple(() if table is None else table.attrs.get("notes", ()))
    return replace(inputs, macro=table, macro_formula=macro_formula, notes=notes, survey=weighting)


def _parsed(formula: str) -> Formula:
    if not formula.strip():
        raise UsageError('Give the model too, as in -p formula "score ~ ses".')
    return parse(formula)


def _required(groups: list[str], example: str) -> list[str]:
    if not groups:
        raise UsageError(f"Name the group columns, as in -p groups {example}.")
    return groups


def _open(
    data: str,
    example: str,
    formula: str,
    groups: list[str],
    also: Sequence[str],
    read: dict[str, Any],
    survey: Survey,
) -> Inputs:
    parsed = parse(formula)
    parts = [parsed.fixed, *(term.effects for term in parsed.random), *(f"I({o})" for o in parsed.offsets)]
    names = [*survey.columns(parsed), *(name for part in parts for name in variables(part)), *groups, *also]
    examples = datasets.catalogue()
    if data and data.lower() not in examples.index:
        table, source = _read(data, names, read, "read"), Path(data).name
        notes = tuple(table.attrs.get("notes", ()))
    else:
        example, notes = data.lower() or example, ()
        table, source = datasets.load(example), f"the example {example} ({examples.loc[example, 'title']})"
        try:
            table = table[list(dict.fromkeys(find_column(table, name).name for name in names))]
        except DataError as error:
            raise UsageError(
                f"{error} These are the example data {example!r}: name yours with -p data FILE."
            ) from None
    versions, said = survey.versions(table, parsed)
    return Inputs(versions, source, formula, groups, notes + said, survey)


def _read(
    path: str, columns: list[str] | Callable[[str], bool], options: dict[str, Any], parameter: str
) -> pd.DataFrame:
    for name in options:
        choose(f"An option in {parameter}", name, _READ_OPTIONS)
    try:
        return read_table(path, columns=columns, **options)
    except DataError as error:
        raise DataError(f"{error}{as_parameter(str(error), parameter)}") from None


def as_parameter(message: str, parameter: str) -> str:
    """Show how a report is given the first option of `read_table` that a message suggests."""
    found = re.search(rf"\b({'|'.join(_READ_OPTIONS)})=(\{{.*?[]}}]\}}|\[.*?\]|'.*?')?", message)
    if not found:
        return ""
    try:
        value = json.dumps(ast.literal_eval(found[2] or ""), ensure_ascii=False)
    except (SyntaxError, ValueError):
        value = "..."
    option = shlex.quote(f'{{"{found[1]}": {value}}}')
    return f" A report takes such an option as JSON: -p {parameter} {option}"
