"""Read the formats that store their columns' types: Parquet, Stata, SPSS and SAS."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat

from nestwise.errors import listing
from nestwise.files import times
from nestwise.files.choices import Choices, Options

# For each suffix: the reader, and the display formats of times.
READSTAT: dict[str, tuple[Any, dict[str, times.Clock]]] = {
    ".dta": (pyreadstat.read_dta, times.STATA),
    ".sav": (pyreadstat.read_sav, times.SPSS),
    ".zsav": (pyreadstat.read_sav, times.SPSS),
    ".sas7bdat": (pyreadstat.read_sas7bdat, times.SAS),
    ".xpt": (pyreadstat.read_xport, times.SAS),
}


@dataclass(frozen=True)
class Stored:
    """The wanted columns, with declared missing codes as NaN; the labels of their codes, and their own."""

    table: pd.DataFrame
    choices: Choices
    labels: dict[str, dict[Any, str]] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)
    titles: dict[str, Any] = field(default_factory=dict)


def read_parquet(file: Path, options: Options) -> Stored:
    """Read a Parquet file. A named index becomes a column."""
    with pyarrow.parquet.ParquetFile(file) as source:
        header = source.schema_arrow.empty_table().to_pandas()
        index_names = [name for name in header.index.names if name]
        choices = options.resolve([str(name) for name in [*index_names, *header.columns]])
        wanted = [name for name in choices.wanted if name in source.schema_arrow.names]
        found = source.read(wanted, use_pandas_metadata=True)
    # With a gap, pandas would turn whole numbers into floats, which hold only 15 digits.
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    table = found.to_pandas(types_mapper=exact.get, date_as_object=False)
    return Stored(table.reset_index(drop=not any(table.index.names)).rename(columns=str), choices)


def read_readstat(file: Path, options: Options) -> Stored:
    """Read a file of Stata, SPSS or SAS."""
    reader, clocks = READSTAT[file.suffix.lower()]
    # The library's own conversion of dates gives up on the whole file at one impossible date.
    read = partial(reader, str(file), encoding=options.encoding, disable_datetime_conversion=True)
    choices = options.resolve(read(metadataonly=True)[1].column_names)
    table, about = read(usecols=choices.wanted)
    table, labels, cautions = table.infer_objects(), dict(about.variable_value_labels), []
    for name in choices.wanted:
        clock = times.clock_of(about.original_variable_types.get(name) or "", clocks)
        if clock and table[name].dtype.kind in "fiu" and choices.kinds.get(name) != "numbers":
            counts = table[name].mask(table[name].isin(choices.missing[name]))
            table[name] = times.as_times(counts, *clock)
            labels.pop(name, None)
            if len(lost := np.flatnonzero(counts.notna() & table[name].isna())):
                cautions.append(
                    f"column {name!r} has an impossible date, now missing, in row {listing(lost + 1)}."
                )
    return Stored(table, choices, labels, cautions, about.column_names_to_labels)
