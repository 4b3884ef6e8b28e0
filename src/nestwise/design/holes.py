"""The design of a contextual model that keeps rows in which the outcome or a split term is missing."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from nestwise.design.build import ModelFrame, build_design
from nestwise.design.columns import find_column, is_missing
from nestwise.design.formula import Formula
from nestwise.design.matrices import variables
from nestwise.design.nesting import Level
from nestwise.design.splitting import columns_read, split_terms
from nestwise.design.weights import WeightColumns
from nestwise.errors import DataError, listing
from nestwise.numerics.arrays import Floats
from nestwise.numerics.runs import run_codes, run_sums


def design_with_holes(
    build: Callable[[pd.DataFrame], ModelFrame],
    formula: Formula,
    data: pd.DataFrame,
    groups: Sequence[str],
    split: Sequence[str] | None,
) -> tuple[ModelFrame, list[str]]:
    """Return the design that `build` makes of every row with some response, and the terms to split.

    Its `seen` marks the values that were observed. Each hole holds a neighbour's value, which serves only to
    start the search, until `with_expected_values`.
    """
    names = dict.fromkeys([*variables(formula.response), *variables(formula.fixed)])
    missing = {name: is_missing(find_column(data, name)) for name in names}
    for name, is_hole in missing.items():
        if is_hole.all():
            raise DataError(f"{name!r} is missing in every row.")
    first = build(_filled(data, {name: rows for name, rows in missing.items() if name not in groups}, groups))
    split = split_terms(first, split)
    own, further = columns_read(first, split)
    reads, needed = [*own, set(variables(formula.response))], set(groups).union(*further.values())
    seen = np.column_stack([~np.any([missing[name] for name in read or missing], axis=0) for read in reads])
    holes = {name: rows & seen.any(axis=1) for name, rows in missing.items() if name not in needed}
    same = all(np.array_equal(rows, holes.get(name, np.zeros_like(rows))) for name, rows in missing.items())
    design = first if same else build(_filled(data, holes, groups))
    if (seen := seen[design.rows]).all():
        return design, split

    responses = [*split, formula.outcome]
    if any(name.strip("`") not in design.frame for name in responses):
        other = build(_filled(data, holes, groups, last=True))
        changed = ~np.isclose(_responses(design, split), _responses(other, split), rtol=1e-10, atol=0) & seen
        if computed := [name for name, found in zip(responses, changed.any(axis=0), strict=True) if found]:
            raise DataError(
                f"With missing='fiml', {listing(computed)} cannot be computed in the formula, since a row's "
                "value depends on the others'. Make it a column of the data first."
            )
    _check_pairs(design, seen, responses)
    return replace(design, seen=seen), split


def with_expected_values(
    design: ModelFrame, data: pd.DataFrame, split: Sequence[str], expected: Floats
) -> ModelFrame:
    """Put the `expected` split terms (rows, m) into the matrix, and the holes back into the frame."""
    values = design.fixed.values.copy()
    values[:, [design.fixed.names.index(name) for name in split]] = expected
    columns = dict(design.columns.columns)
    for name, column in columns.items():
        if (holes := is_missing(find_column(data, name))[design.rows]).any():
            columns[name] = column.mask(holes)
    with_holes = replace(design.columns, columns=columns)
    return replace(design, columns=with_holes, fixed=replace(design.fixed, values=values))


def complete_part(design: ModelFrame) -> ModelFrame:
    """Return the design of the complete rows, from one that `with_expected_values` gave."""
    weighting = design.level_weights.columns if design.level_weights else WeightColumns()
    groups = [[level.name] for level in design.levels]
    complete = build_design(design.formula, design.frame, groups, weighting.rows, (), weighting.group_columns)
    return weighting.added_to(complete, design.frame)


def holes_note(seen: np.ndarray | None, responses: Sequence[str]) -> tuple[str, ...]:
    """Say which rows full-information maximum likelihood kept, if any, from the `responses` `seen`."""
    if seen is None:
        return ()
    counts = zip(responses, (~seen).sum(axis=0), strict=True)
    return (
        f"{(~seen.all(axis=1)).sum():,} of the rows are incomplete, and their other values are used: "
        f"{', '.join(f'{name!r} is missing in {count:,}' for name, count in counts if count)}. That is right "
        "if, given the values that the model sees, being missing does not depend on the missing value.",
    )


def filled_in_groups(values: Floats, levels: Sequence[Level]) -> Floats:
    """Fill the NaN of `values` (rows, columns) by the mean of the innermost group that has any value."""
    seen = np.isfinite(values)
    for starts in [*(level.starts for level in reversed(levels)), np.array([0, len(values)])]:
        if np.isfinite(values).all():
            break
        with np.errstate(invalid="ignore"):
            means = run_sums(np.where(seen, values, 0.0), starts) / run_sums(seen.astype(int), starts)
        values = np.where(np.isnan(values), means[run_codes(starts)], values)
    return values


def _filled(
    data: pd.DataFrame, holes: dict[str, np.ndarray], groups: Collection[str], last: bool = False
) -> pd.DataFrame:
    """Fill the `holes` of each column from the nearest group with a value, which keeps its level."""
    units, filled = [np.zeros(len(data), np.int64)], data.copy(deep=False)
    for codes, labels in (pd.factorize(find_column(data, name)) for name in groups):
        units.append(pd.factorize(units[-1] * (len(labels) + 1) + codes)[0])
    for name in (name for name, rows in holes.items() if rows.any()):
        column, donors = find_column(data, name), np.arange(len(data))
        known = np.flatnonzero(~is_missing(column))[:: -1 if last else 1]
        for unit in units:  # from the whole sample inwards
            found, first = np.unique(unit[known], return_index=True)
            donor = np.full(len(data), -1)
            donor[found] = known[first]
            donors = np.where(holes[name] & (donor[unit] >= 0), donor[unit], donors)
        filled[column.name] = column.take(donors).set_axis(data.index)
    return filled


def _responses(design: ModelFrame, split: Sequence[str]) -> Floats:
    """Return the split terms and the outcome. An outcome that is a plain column counts as zero."""
    plain = design.formula.outcome.strip("`") in design.frame
    outcome = (
        np.zeros(len(design.rows))
        if plain
        else design.code(design.formula.response, as_numbers=True).values[:, 0]
    )
    return np.column_stack([design.fixed.values[:, [design.fixed.names.index(n) for n in split]], outcome])


def _check_pairs(design: ModelFrame, seen: np.ndarray, names: Sequence[str]) -> None:
    """Refuse two responses whose covariance at some level nothing shows."""
    top = design.levels[0]
    by_cluster = run_sums(seen.astype(int), top.starts) > 0
    for a, b in combinations(range(len(names)), 2):
        if not (seen[:, a] & seen[:, b]).any() or (by_cluster[:, a] & by_cluster[:, b]).sum() < 3:
            raise DataError(
                f"{names[a]!r} and {names[b]!r} are observed together in no row, or in under three groups of "
                f"{top.name!r}, so the data cannot show how they are related. Remove one of them."
            )
