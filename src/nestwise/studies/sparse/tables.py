"""The paper's four tables, rebuilt from its descriptions of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nestwise.models.summary import format_number
from nestwise.studies.rule import DIFFERS
from nestwise.studies.scorecard import MARKS, Scorecard
from nestwise.studies.sparse.findings import average, select
from nestwise.studies.sparse.population import COEFFICIENTS, RESIDUAL_VARIANCE, Population
from nestwise.studies.sparse.theory import pooled_limits

_MEASURES = {"mean": "Mean", "mean_se": "SE", "empirical_se": "SD"}
_SHOWN_BY = {"relative_bias": "mean", "se_bias": "mean_se", "power": "mean_se"}  # for the marks
_CELL = ["outcome", "design", "group_size", "method", "term", "measure"]
_SYMBOLS = {
    "Intercept": "γ00 (intercept)",
    "x": "γ10 (x)",
    "z": "γ01 (z)",
    "x:z": "γ11 (x:z)",
    "tau00": "τ00 (intercepts)",
    "tau11": "τ11 (slopes)",
    "tau01": "τ01 (covariance)",
    "sigma2": "σ² (residual)",
}
_HEADINGS = {"outcome": "Outcome", "design": "Design", "group_size": "Size", "method": "Method"}


def settings(population: Population, group_sizes: Sequence[int]) -> pd.DataFrame:
    """Return the variances, and the expected size of the unbalanced groups that are not empty."""
    kept = population.share_kept
    values = {f"τ00 and τ11, {outcome} outcome": population.tau(outcome) for outcome in RESIDUAL_VARIANCE}
    values |= {f"Mean unbalanced size, of {n} rows": n * kept / (1 - (1 - kept) ** n) for n in group_sizes}
    return pd.Series(values, name="Value").rename_axis("Setting").to_frame()


def coefficients(
    summary: pd.DataFrame, outcome: str, card: Scorecard | None = None
) -> tuple[pd.DataFrame, str]:
    """Return Table 1 (``linear``) or 2 (``binary``), and a sentence on how to read it.

    The cells that contradict a claim of `card` are marked.
    """
    rows = summary[(summary["outcome"] == outcome) & (summary["design"] != "covariance")]
    return _table(rows, ["method", "design", "group_size"], list(COEFFICIENTS), card)


def variances(
    summary: pd.DataFrame, designs: list[str], card: Scorecard | None = None
) -> tuple[pd.DataFrame, str]:
    """Return Table 3 (``balanced`` and ``unbalanced``) or 4 (``covariance``), and how to read it."""
    rows = summary[summary["design"].isin(designs) & (summary["method"] == "multilevel")]
    index = ["outcome", "design", "group_size"] if len(designs) > 1 else ["outcome", "group_size"]
    terms = [term for term in _SYMBOLS if term not in COEFFICIENTS and term in set(rows["term"])]
    return _table(rows, index, terms, card)


def evidence(summary: pd.DataFrame, population: Population) -> pd.DataFrame:
    """Return the paper's claims on pooled fits, beside the simulation and the algebra."""

    def row(
        published: str, outcome: str, measure: str, design: str = "balanced", **where: Any
    ) -> tuple[str, str, str]:
        rows = select(summary, measure, outcome=outcome, method="pooled", design=design, **where)
        condition = {"outcome": outcome, "design": design, "group_size": where.get("group_size", 2)}
        limit = pooled_limits(population, condition).loc[where.get("term", slice(None)), measure].mean()
        return published, str(average(rows)) if len(rows) else "–", f"{limit:.1%}".replace("-", "−")

    rows = {
        f"Linear standard errors, groups of {size}": row(published, "linear", "se_bias", group_size=size)
        for size, published in ((2, "−10 to −15%"), (5, "−15%"), (20, "as far as −40%"))
    }
    rows["Logistic standard errors, groups of 2"] = row("−25%", "binary", "se_bias", group_size=2)
    rows["Logistic coefficient of z"] = row("about −20%", "binary", "relative_bias", term="z")
    rows["Logistic coefficient of x, unbalanced"] = row(
        "above zero", "binary", "relative_bias", "unbalanced", term="x"
    )
    return pd.DataFrame(rows, ["The paper", "This run", "Algebra"]).T


def _table(
    rows: pd.DataFrame, index: list[str], terms: list[str], card: Scorecard | None
) -> tuple[pd.DataFrame, str]:
    rows = rows[rows["measure"].isin(_MEASURES) & rows["term"].isin(terms)]
    marked = pd.MultiIndex.from_frame(rows[_CELL]).isin(_contradicting(card) if card else [])
    cells = rows.assign(text=rows["value"].map(_decimals) + np.where(marked, f"\u00a0{MARKS[DIFFERS]}", ""))
    # The first key keeps the order in which its values come, and the others follow the rows.
    order = cells.sort_values(index[0], key=lambda first: first.factorize()[0], kind="stable")[index]
    table = cells.pivot(index=index, columns=["term", "measure"], values="text").reindex(
        index=pd.MultiIndex.from_frame(order.drop_duplicates()),
        columns=pd.MultiIndex.from_product([terms, list(_MEASURES)]),
    )
    errors = [format_number(rows.loc[rows["measure"] == measure, "mcse"].max()) for measure in _MEASURES]
    reading = (
        "Each term has its mean estimate, its mean standard error and the standard deviation of its "
        f"estimates. Their Monte Carlo errors are at most {errors[0]}, {errors[1]} and {errors[2]}."
    )
    return table.fillna("–").rename(columns=_SYMBOLS | _MEASURES).rename_axis(index=_HEADINGS), reading


def _contradicting(card: Scorecard) -> list[tuple]:
    """Return the cells on which a claim differs. One that compares cells has none of its own."""
    cells: list[tuple] = []
    for found in card.found.values():
        if found.against is not None and set(_CELL) <= set(found.against):
            shown = found.against[_CELL].replace({"measure": _SHOWN_BY})
            cells += shown.itertuples(index=False, name=None)
    return cells


def _decimals(value: float) -> str:
    return format_number(round(value, 3) + 0.0)  # adding zero turns -0.0 into 0.0
