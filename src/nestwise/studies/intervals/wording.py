"""The tables of coverage in words and in small tables."""

import pandas as pd

from nestwise.studies.intervals.situation import DEFAULT, USUAL
from nestwise.studies.intervals.surveys import RIGHT
from nestwise.studies.intervals.variances import PROFILE
from nestwise.studies.intervals.verdicts import FAILS, HOLDS, LEAST, OPEN

ENOUGH = 1000  # samples in a cell


def answer(table: pd.DataFrame) -> str:
    """Say in how many cells the defaults hold, name their failures, and count the usual ones."""
    ours, usual = _by_method(table)
    said = f"Our default interval {_tally(ours)}."
    if len(failed := ours[ours["verdict"] == FAILS]):
        said += f" It fails for {'; '.join(map(_cell, failed.itertuples()))}."
    short = usual[(usual["verdict"] == FAILS) & (usual["coverage"] < LEAST)]
    if len(short):
        said += f" The usual one covers too rarely in {len(short)}, at worst {short['coverage'].min():.0%}."
    if ours["reps"].min() < ENOUGH:
        said += f" This run is small: with fewer than {ENOUGH:,} samples a cell, most stay open."
    return said


def lowest(table: pd.DataFrame) -> str:
    """Name the cell in which a default covers least."""
    ours, _ = _by_method(table)
    return f"The lowest coverage of a default is that for {_cell(ours.loc[ours['coverage'].idxmin()])}."


def methods(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each model, with the method that stands beside its default."""
    return (
        table.groupby("model", sort=False)[["usual"]]
        .first()
        .rename_axis("Model")
        .set_axis(["The usual method"], axis=1)
    )


def cells(table: pd.DataFrame, keys: tuple[str, ...] = ("model", "term", "design")) -> pd.DataFrame:
    """Return a row for each cell, which the columns `keys` name."""
    ours, usual = _by_method(table.set_index(list(keys)).rename_axis(index=str.capitalize))
    width = ours["width"].combine(ours["width_mcse"], lambda ratio, error: f"{ratio:.2f} ({error:.2f})")
    columns = {"Default": _percent(ours), "Verdict": ours["verdict"], "Usual": _percent(usual)}
    return pd.DataFrame(columns | {"Width": width, "Samples": ours["n_used"]})


def widest(table: pd.DataFrame) -> str:
    """Say by how much the default is wider than the usual interval, at most."""
    ours, _ = _by_method(table)
    ratio, error = ours.loc[ours["width"].idxmax(), ["width", "width_mcse"]]
    return f"{ratio - 1:.1%} (Monte Carlo error {100 * error:.1f} points)"


def survey_answer(table: pd.DataFrame) -> str:
    """Say how the methods of `survey_coverage` that allow for the selection cover, and how the others do."""
    is_right = table["method"].isin(RIGHT)
    right, naive = table[is_right], table[~is_right]
    return (
        f"The weighted fit and FIML cover {_span(right)} of the time, so their interval {_tally(right)}. The "
        f"methods that ignore the selection cover {_span(naive)} of the time."
    )


def survey_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each situation, term and method of `survey_coverage`."""
    rows = table.set_index(["situation", "term", "method"]).rename_axis(index=str.capitalize)
    bias = rows["bias"].combine(rows["bias_mcse"], lambda value, error: f"{value:.3f} ({error:.3f})")
    columns = {"Coverage": _percent(rows), "Verdict": rows["verdict"], "Bias": bias}
    return pd.DataFrame(columns | {"Samples": rows["n_used"]})


def variance_answer(table: pd.DataFrame) -> str:
    """Say how the intervals of `variance_coverage` cover."""
    ours, usual = table[table["method"] == PROFILE], table[table["method"] != PROFILE]
    return (
        f"The profile interval covers {_span(ours)} of the time, so it {_tally(ours)}. The symmetric one "
        f"covers {_span(usual)}."
    )


def variance_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each design, quantity and method of `variance_coverage`."""
    rows = table.set_index(["design", "quantity", "method"]).rename_axis(index=str.capitalize)
    return pd.DataFrame({"Coverage": _percent(rows), "Verdict": rows["verdict"], "Samples": rows["n_used"]})


def _by_method(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return table[table["method"] == DEFAULT], table[table["method"] == USUAL]


def _tally(rows: pd.DataFrame) -> str:
    holds, fails, left = ((rows["verdict"] == verdict).sum() for verdict in (HOLDS, FAILS, OPEN))
    if holds == len(rows):
        return f"holds in all {holds} cells"
    said = f"holds in {holds or 'none'} of {len(rows)} cells and fails in {fails or 'none'}"
    return f"{said}; the noise leaves {left} open" if left else said


def _cell(row: pd.Series) -> str:
    return f"`{row.term}` in `{row.model}`, on the design “{row.design}” ({row.coverage:.1%})"


def _span(rows: pd.DataFrame) -> str:
    return " to ".join(dict.fromkeys(f"{rate:.0%}" for rate in rows["coverage"].agg(["min", "max"])))


def _percent(rows: pd.DataFrame) -> pd.Series:
    return rows["coverage"].combine(rows["mcse"], lambda rate, error: f"{100 * rate:.1f} ({100 * error:.1f})")
