"""From a report's parameters to its data, formula and groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from nestwise.analysis.combining import combine
from nestwise.design.columns import find_column, has_column
from nestwise.design.equations import parse_equations
from nestwise.design.formula import Formula, parse
from nestwise.design.matrices import variables
from nestwise.design.population_sizes import PopulationSizes
from nestwise.design.syntax import quoted
from nestwise.errors import DataError, UsageError, choose, listing
from nestwise.files import datasets
from nestwise.files.reading import read_table
from nestwise.models.results import Fit
from nestwise.reports.advice import READ_OPTIONS, advising, as_command
from nestwise.reports.options import expanded, is_numbered, words_in
from nestwise.reports.settings import Settings
from nestwise.reports.versions import outcome_columns, versions
from nestwise.reports.words import with_labels, with_order, with_units

AnyFit = TypeVar("AnyFit", bound=Fit)
CLUSTER, WEIGHT = "the cluster", "the weight"  # names that no formula is likely to use


@dataclass(frozen=True)
class Inputs:
    """What a report analyses. The tables have only the columns in use.

    Attributes
    ----------
    versions : list of DataFrame
        One table, or one for each imputation or plausible value.
    source : str
        The data, in words.
    fitted : dict
        The fits that several parts of a report share, by formula.
    """

    versions: list[pd.DataFrame]
    source: str
    formula: str
    groups: list[str]
    notes: tuple[str, ...]
    settings: Settings
    macro: pd.DataFrame | None = None
    macro_formula: str = ""
    fitted: dict[str, Any] = field(default_factory=dict)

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
    data: str,
    formula: str,
    groups: list[str],
    read: dict[str, Any],
    sizes: dict | None = None,
    **settings: Any,
) -> Inputs:
    """Open the data of ``my-contextual``, by default hsb82. `settings` are the report's other parameters.

    `sizes` are the population sizes, whose columns are read too.
    """
    if not data:
        formula, groups = formula or "mAch ~ ses + sector + (1 + ses | school)", groups or ["school"]
    parsed = parse_equations(_given(formula))
    groups = _required(groups, "school,room (outermost first)")
    also = PopulationSizes(sizes or {}).columns
    return _open(data, formula, parsed, groups, also, read, Settings(**settings))


def multilevel_inputs(
    data: str, formula: str, groups: list[str], weights: str, read: dict[str, Any], **settings: Any
) -> Inputs:
    """Open the data of ``my-multilevel``. A formula without random terms gets an intercept for each group."""
    if not data:
        formula = formula or "mAch ~ cses + meanses + sector + (1 + cses | school)"
    own = Settings(weights, **settings)
    in_bars = list(dict.fromkeys(name for term in parse(_given(formula)).random for name in term.groups))
    in_options = [name.strip(" `)") for word in words_in(own.model_options) for name in word.split("|")[1:]]
    if not in_bars and (groups or not in_options):
        _required(groups, "school, or add a term like (1 | school) to the formula")
        formula += f" + (1 | {'/'.join(map(quoted, groups))})"
    elif extra := [name for name in groups if not has_column(pd.DataFrame(columns=in_bars), name)]:
        raise UsageError(
            f"-p groups names {listing(extra)}, but the formula's random terms group by {listing(in_bars)}. "
            "Put every level in the formula, and leave -p groups out."
        )
    groups = list(dict.fromkeys([*(in_bars or groups), *in_options]))
    return _open(data, formula, parse(formula), groups, [], read, own)


def twostep_inputs(
    data: str,
    formula: str,
    groups: list[str],
    macro: str,
    macro_formula: str,
    weights: str,
    read: dict[str, Any],
    read_macro: dict[str, Any],
    **settings: Any,
) -> Inputs:
    """Open the data of ``my-twostep``, and its file of macro variables if there is one."""
    if not data and not formula:
        formula, macro_formula = "mAch ~ ses", macro_formula or "ses ~ sector + meanses"
    parsed, own = parse(_given(formula)), Settings(weights, **settings)
    groups = _required(groups or (["school"] if not data else []), "country")
    for level in own.group_weights:
        choose("The level of group_weights", level, [":".join(groups)])
    needed = [*(_predictors(parse(macro_formula)) if macro_formula else ()), *own.group_columns]
    table, words = None, [*groups, *needed, *words_in(own.model_options)]
    if macro:
        table = _read(macro, lambda name: _is_named(name, words), read_macro, "read_macro")
        table = with_order(with_labels(table, own.labels), own.order)
    from_data = [
        name
        for name in needed
        if not name.startswith(("_b_", "_se_", "_n_", "_stat_"))
        and (table is None or not has_column(table, name))
    ]
    inputs = _open(data, formula, parsed, groups, from_data, read, replace(own, group_weights={}), table)
    own = replace(inputs.settings, group_weights=own.group_weights)
    notes = () if table is None else (as_command(note, "read_macro") for note in table.attrs.get("notes", ()))
    return replace(
        inputs, macro=table, macro_formula=macro_formula, notes=(*inputs.notes, *notes), settings=own
    )


def _given(formula: str) -> str:
    if not formula.strip():
        raise UsageError('Give the model too, as in -p formula "score ~ ses".')
    return formula


def _required(groups: list[str], example: str) -> list[str]:
    if not groups:
        raise UsageError(f"Name the group columns, as in -p groups {example}.")
    return groups


def _predictors(formula: Formula) -> list[str]:
    parts = [formula.fixed, *(term.effects for term in formula.random), *(f"I({o})" for o in formula.offsets)]
    groups = (name for term in formula.random for name in term.groups)
    return [*(name for part in parts for name in variables(part)), *groups]


def _open(
    data: str,
    formula: str,
    parsed: Formula,
    groups: list[str],
    also: Sequence[str],
    read: dict[str, Any],
    settings: Settings,
    macro: pd.DataFrame | None = None,
) -> Inputs:
    options = settings.model_options
    made = [
        key for value in options.values() if isinstance(value, dict) for key in value
    ]  # as constructs are
    in_formula = [*outcome_columns(parsed, settings), *_predictors(parsed)]
    needed = [*(name for name in in_formula if name not in made), *groups, *also, *settings.columns]
    table, source, header = _table(data, needed, list(words_in(options)), read)
    known = pd.DataFrame(
        columns=[*header, *made, *variables(parsed.response), *([] if macro is None else macro)]
    )
    for name in (*settings.labels, *settings.order):
        if not has_column(known, name):
            find_column(known, name)  # which names the nearest column
    notes = tuple(map(as_command, table.attrs.get("notes", ())))
    settings = replace(settings, model_options=expanded(options, list(table.columns)))
    table = with_units(
        with_order(table, settings.order), settings.units, _unit_columns(table, groups, settings)
    )
    tables, said = versions(table, parsed, settings)
    tables = [with_labels(each, settings.labels) for each in tables]
    return Inputs(tables, source, formula, groups, notes + said, settings)


def _unit_columns(table: pd.DataFrame, groups: list[str], settings: Settings) -> list[str]:
    """Return the `groups` outermost first if they are nested, whatever their order in a formula."""
    if not settings.units:
        return groups
    counts = {name: find_column(table, name).nunique() for name in groups}
    by_size = sorted(groups, key=counts.__getitem__)
    cells = len(pd.DataFrame({name: find_column(table, name) for name in groups}).dropna().drop_duplicates())
    return by_size if cells <= counts[by_size[-1]] else groups


def _table(
    data: str, needed: list[str], words: list[str], read: dict[str, Any]
) -> tuple[pd.DataFrame, str, list[str]]:
    """Return the columns `needed` and any that the `words` name; their source; and all columns' names."""
    header: dict[str, None] = {}  # a reader may ask twice about a name

    def is_wanted(name: str) -> bool:
        header[name] = None
        near = get_close_matches(name.casefold(), map(str.casefold, words), 1, 0.8)  # for a model to suggest
        return bool(near) or _is_named(name, [*needed, *words])

    examples, hint = datasets.catalogue(), ""
    if data and data.lower() not in examples.index:
        table, source = _read(data, is_wanted, read, "read"), Path(data).name
    else:
        example = data.lower() or "hsb82"
        table, source = datasets.load(example), f"the example {example} ({examples.loc[example, 'title']})"
        table = table[list(filter(is_wanted, table.columns))]
        hint = f" These are the example data {example!r}: name yours with -p data FILE."
    try:
        own = [find_column(pd.DataFrame(columns=list(header)), name).name for name in needed]
    except DataError as error:
        raise UsageError(f"{error}{hint}") from None
    absent = [word.casefold() for word in words if not has_column(table, word)]
    named = (
        name
        for name in table.columns
        if _is_named(name, words) or get_close_matches(name.casefold(), absent, 1, 0.8)
    )
    return table[list(dict.fromkeys([*own, *named]))], source, list(header)


def _is_named(column: str, words: list[str]) -> bool:
    return has_column(pd.DataFrame(columns=words), column) or any(is_numbered(column, word) for word in words)


def _read(path: str, columns: Callable[[str], bool], options: dict[str, Any], parameter: str) -> pd.DataFrame:
    for name in options:
        choose(f"An option in {parameter}", name, READ_OPTIONS)
    with advising(parameter):
        return read_table(path, columns=columns, **options)
