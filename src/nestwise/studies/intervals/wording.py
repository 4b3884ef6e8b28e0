"""The table of `coverage` in words and in small tables."""

import pandas as pd

from nestwise.studies.intervals.contests import DEFAULT, LEAST, USUAL
from nestwise.studies.intervals.surveys import RIGHT
from nestwise.studies.intervals.variances import PROFILE

_THIN = 200  # samples


def answer(table: pd.DataFrame) -> str:
    """Say in how many cells the defaults and the usual methods hold, and name the defaults' misses."""
    ours, usual = (table[table["method"] == method] for method in (DEFAULT, USUAL))
    failed = [
        f"`{r.model}`, `{r.term}`, with {r.design} ({r.coverage:.1%})"
        for r in ours[~ours["holds"]].itertuples()
    ]
    short = usual[~usual["holds"] & (usual["coverage"] < LEAST)]
    thin = (ours["reps"] < _THIN).sum()
    caveat = ""
    if thin:
        caveat = f" But {thin} cells have under {_THIN} samples, and could show only a gross failure."
    count = f"{ours['holds'].sum()} of" if failed else "all"
    misses = f"They miss the rule for {'; '.join(failed)}. " if failed else ""
    return (
        f"Within Monte Carlo error, our defaults hold in {count} {len(ours)} cells. They cover "
        f"{ours['coverage'].min():.0%} to {ours['coverage'].max():.0%} of the time. {misses}The usual "
        f"methods fall short in {len(short)}, and cover as little as {usual['coverage'].min():.0%}.{caveat}"
    )


def methods(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each model, with the lowest coverage of each method."""
    lowest = table.loc[table.groupby(["model", "method"], sort=False)["coverage"].idxmin()].set_index("model")
    ours, usual = (lowest[lowest["method"] == method] for method in (DEFAULT, USUAL))
    columns = {"Samples": ours["reps"], "Default": _percent(ours), "Usual": _percent(usual)}
    return pd.DataFrame(columns | {"The usual method": usual["usual"]}).rename_axis("Model")


def cells(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each model, term and design."""
    keyed = table.set_index(["model", "term", "design"]).rename_axis(index=str.capitalize)
    ours, usual = (keyed[keyed["method"] == method] for method in (DEFAULT, USUAL))
    columns = {"Default": _percent(ours), "Holds": ours["holds"].map({True: "yes", False: "no"})}
    return pd.DataFrame(columns | {"Samples with an interval": ours["n_used"], "Usual": _percent(usual)})


def survey_answer(table: pd.DataFrame) -> str:
    """Say how the methods of `survey_coverage` that allow for the selection cover, and how the others do."""
    is_right = table["method"].isin(RIGHT)
    right, naive = table[is_right], table[~is_right]
    return (
        f"The weighted fit and FIML cover {right['coverage'].min():.0%} to {right['coverage'].max():.0%} of "
        f"the time, and meet the rule in {right['holds'].sum()} of {len(right)} cells. The methods that "
        f"ignore the selection cover {naive['coverage'].min():.0%} to {naive['coverage'].max():.0%} of the "
        f"time, and meet it in {naive['holds'].sum() or 'none'} of {len(naive)}."
    )


def survey_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each situation, term and method of `survey_coverage`."""
    rows = table.set_index(["situation", "term", "method"]).rename_axis(index=str.capitalize)
    bias = rows["bias"].combine(rows["bias_mcse"], lambda value, error: f"{value:.3f} ({error:.3f})")
    return pd.DataFrame({"Coverage": _percent(rows), "Bias": bias, "Samples": rows["n_used"]})


def variance_answer(table: pd.DataFrame) -> str:
    """Say how the intervals of `variance_coverage` cover."""
    ours, usual = table[table["method"] == PROFILE], table[table["method"] != PROFILE]
    return (
        f"The profile intervals cover {ours['coverage'].min():.0%} to {ours['coverage'].max():.0%} of the "
        f"time, and meet the rule in {ours['holds'].sum()} of {len(ours)} cells. The symmetric ones cover "
        f"{usual['coverage'].min():.0%} to {usual['coverage'].max():.0%}."
    )


def variance_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each design, quantity and method of `variance_coverage`."""
    rows = table.set_index(["design", "quantity", "method"]).rename_axis(index=str.capitalize)
    return pd.DataFrame({"Coverage": _percent(rows), "Samples": rows["n_used"]})


def _percent(rows: pd.DataFrame) -> pd.Series:
    return rows["coverage"].combine(rows["mcse"], lambda rate, error: f"{100 * rate:.1f} ({100 * error:.1f})")
