"""The groups and categories of which a fit keeps no row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nestwise.design.columns import is_missing
from nestwise.design.macro import labels
from nestwise.design.nesting import Level


def lost_groups(
    kept: pd.DataFrame, left_out: pd.DataFrame, levels: Sequence[Level], also: Sequence[str] = ()
) -> dict[str, list[str]]:
    """Return the labels that only the rows `left_out` have, for each level, category and column of `also`."""
    present: dict[str, dict[str, pd.Index]] = {level.name: level.keys for level in levels}
    grouped = {name for level in levels for name in level.keys}
    for name, dtype in kept.dtypes.items():
        if name not in grouped and (dtype.kind not in "fiubmM" or name in also):
            present[str(name)] = {str(name): pd.Index(kept[name].unique())}
    lost = {name: _absent_from(keys, left_out) for name, keys in present.items()}
    return {name: found for name, found in lost.items() if found}


def _absent_from(keys: dict[str, pd.Index], left_out: pd.DataFrame) -> list[str]:
    """List the groups of the rows `left_out` that are not among those whose columns are `keys`."""
    known = len(next(iter(keys.values())))
    # Number the known groups and then those of the rows, in order of appearance.
    codes = np.zeros(known + len(left_out), np.int64)
    labelled = np.ones(len(left_out), dtype=bool)
    for column, values in keys.items():
        own, distinct = pd.factorize(values.append(pd.Index(left_out[column].array)))
        codes = pd.factorize(codes * (len(distinct) + 1) + own)[0]
        labelled &= ~is_missing(left_out[column])
    codes = codes[known:]
    rows = np.flatnonzero(labelled & (codes >= known))
    if not len(rows):
        return []
    first = rows[np.unique(codes[rows], return_index=True)[1]]
    return labels(pd.MultiIndex.from_arrays([left_out[column].array[first] for column in keys]))
