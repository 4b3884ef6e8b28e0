"""The paper's four tables, rebuilt from its descriptions of them."""

from statistics import fmean
from typing import Any

import pandas as pd

from nestwise.models.summary import format_number
from nestwise.studies.sparse.findings import average, select
from nestwise.studies.sparse.population import COEFFICIENTS, Population
from nestwise.studies.sparse.theory import pooled_attenuation, pooled_se_bias

_MEASURES = ["mean", "mean_se", "empirical_se"]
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


def coefficients(summary: pd.DataFrame, outcome: str) -> tuple[pd.DataFrame, str]:
    """Return Table 1 (``linear``) or 2 (``binary``), and a sentence on how to read it."""
    rows = summary[(summary["outcome"] == outcome) & (summary["design"] != "covariance")]
    return _table(rows, ["design", "group_size", "method"], list(COEFFICIENTS))


def variances(summary: pd.DataFrame, designs: list[str]) -> tuple[pd.DataFrame, str]:
    """Return Table 3 (``balanced`` and ``unbalanced``) or 4 (``covariance``), and how to read it."""
    rows = summary[summary["design"].isin(designs) & (summary["method"] == "multilevel")]
    index = ["outcome", "design", "group_size"] if len(designs) > 1 else ["outcome", "group_size"]
    return _table(rows, index, [t for t in _SYMBOLS if t not in COEFFICIENTS and t in set(rows["term"])])


def evidence(summary: pd.DataFrame, population: Population) -> pd.DataFrame:
    """Return the paper's claims on pooled fits, beside the simulation and the algebra."""

    def ours(outcome: str, measure: str, design: str = "balanced", **where: Any) -> str:
        rows = select(summary, measure, outcome=outcome, method="pooled", design=design, **where)
        return str(average(rows)) if len(rows) else "–"

    def percent(value: float) -> str:
        return f"{value:.1%}".replace("-", "−")

    rows = {}
    for size, published in ((2, "−10 to −15%"), (5, "−15%"), (20, "as far as −40%")):
        algebra = percent(fmean(pooled_se_bias(population, size).values()))
        rows[f"Linear standard errors, groups of {size}"] = (
            published,
            ours("linear", "se_bias", group_size=size),
            algebra,
        )
    shrinkage = percent(pooled_attenuation(population))
    rows["Logistic standard errors, groups of 2"] = ("−25%", ours("binary", "se_bias", group_size=2), "–")
    rows["Logistic coefficient of z"] = ("about −20%", ours("binary", "relative_bias", term="z"), shrinkage)
    of_x = ours("binary", "relative_bias", "unbalanced", term="x")
    rows["Logistic coefficient of x, unbalanced"] = ("above zero", of_x, shrinkage)
    return pd.DataFrame(rows, ["The paper", "This run", "Algebra"]).T


def _table(rows: pd.DataFrame, index: list[str], terms: list[str]) -> tuple[pd.DataFrame, str]:
    parts = [select(rows, measure, term=terms).set_index([*index, "term"]) for measure in _MEASURES]
    mean, mean_se, spread = (part["value"].map(_decimals) for part in parts)
    cells = mean + " (" + mean_se + ";\u00a0" + spread + ")"
    table = (
        cells.unstack("term").reindex(index=cells.index.droplevel("term").unique(), columns=terms).fillna("–")
    )
    errors = [format_number(part["mcse"].max()) for part in parts]
    reading = (
        "Each cell has the mean estimate and, in brackets, the mean standard error and the standard "
        f"deviation of the estimates. Their Monte Carlo errors are at most {errors[0]}, {errors[1]} and "
        f"{errors[2]}."
    )
    return table.rename(columns=_SYMBOLS).rename_axis(index=_HEADINGS, columns=None), reading


def _decimals(value: float) -> str:
    return format_number(round(value, 3) + 0.0)
