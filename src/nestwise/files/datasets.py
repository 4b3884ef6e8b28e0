"""Real data sets that ship with nestwise, each under its own licence."""

import tomllib
from typing import Any

import pandas as pd

from nestwise.design.labels import FileRecord
from nestwise.errors import choose
from nestwise.resources import resource


def catalogue() -> pd.DataFrame:
    """List the example data sets with their title, origin, citation and licence.

    Examples
    --------
    >>> import nestwise as nw
    >>> nw.datasets.catalogue().loc["hsb82", "title"]
    'High School and Beyond, 1982'
    """
    return pd.DataFrame.from_dict(_entries(), orient="index").drop(columns=["categories", "ordered"])


def load(name: str) -> pd.DataFrame:
    """Load an example data set.

    Parameters
    ----------
    name
        A name from `catalogue`, such as ``"hsb82"`` (pupils in schools). Letter case does not matter.

    Returns
    -------
    DataFrame
        Columns have their source's names, and factors their source's order of categories. ``attrs["labels"]``
        and ``attrs["units"]`` hold the words that tables and figures use for them.

    Examples
    --------
    >>> import nestwise as nw
    >>> nw.datasets.load("chem97").shape
    (31022, 6)
    """
    entries = _entries()
    name = str(name).lower()
    choose("The data set", name, entries)
    factors, ordered = entries[name].get("categories", {}), entries[name].get("ordered", [])
    table = pd.read_csv(
        resource(f"data/examples/{name}.csv.gz"),
        dtype={column: pd.CategoricalDtype(levels, column in ordered) for column, levels in factors.items()},
    )
    words = tomllib.loads(resource("data/examples/labels.toml").read_text(encoding="utf-8"))[name]
    table.attrs = {key: FileRecord(words[key]) for key in ("labels", "units")}
    return table


def _entries() -> dict[str, Any]:
    return tomllib.loads(resource("data/examples/catalogue.toml").read_text(encoding="utf-8"))
