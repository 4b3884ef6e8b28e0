"""The paper's tables beside ours, laid out for reading."""

import pandas as pd

from nestwise.studies.contextual import rules, summaries
from nestwise.studies.contextual.design import Design, published
from nestwise.studies.scorecard import Scorecard

NAMES = {
    "mean": "Estimate",
    "mean_se": "SE",
    "relative_bias": "Relative bias",
    "absolute_relative_bias": "Absolute bias",
    "coverage": "Coverage",
    "power": "Power",
    "boundary_rate": "Boundary fits",
}
FACTORS = {"effects": "Effect set", "n3:n2:n1": "n₃ × n₂ × n₁"} | {
    factor: " × ".join(rules.SYMBOLS[size] for size in factor.split(":"))
    for factor in summaries.FACTORS[1:-1]
}


def beside(name: str, ours: pd.DataFrame) -> pd.DataFrame:
    """Add the column ``published`` from the paper's table `name`, where it has the entry."""
    paper = published(name)
    keys = [column for column in paper if column in ours and column != "rule"]
    paper = paper[[*keys, "published"]].astype(ours[keys].dtypes.to_dict())
    return ours.merge(paper, on=keys, how="left").fillna({"published": "–"})


def table1(design: Design, card: Scorecard | None = None) -> pd.DataFrame:
    """Return the populations, with the standardised slopes that the paper prints and that they imply.

    Here and below, the cells get the marks of their verdicts from `card`.
    """
    paper, populations, rows = published("table1").set_index("effects"), design.populations(), []
    for (name, level), ours in design.standardised_slopes().items():
        population, k = populations[name], level - 1
        b, x, e = population.slopes[k], population.x_variances[k], population.residual_variances[k]
        shown = f"{ours:.3f}{card.mark(('table1', name, level))}" if card else ours
        rows.append((name, str(level), b, e, x, paper[f"standardized{level}"].get(name, "–"), shown))
    columns = ["Slope", "Residual variance", "Variance of x", "Standardised: paper", "Standardised: ours"]
    return pd.DataFrame(rows, columns=["Effect set", "Level", *columns]).set_index(["Effect set", "Level"])


def table2(results: pd.DataFrame, card: Scorecard | None = None) -> pd.DataFrame:
    """Return the median estimates and standard errors."""
    rows = _pairs("table2", summaries.medians(results), card, digits=4)
    wide = _wide(rows, ["method", "level", "slope"], "measure", ["paper", "ours"])
    return wide.loc[["manifest", "latent"]]


def table3(results: pd.DataFrame, method: str, card: Scorecard | None = None) -> pd.DataFrame:
    """Return one approach's partial eta squared."""
    rows = _pairs("table3", summaries.effect_sizes(results[results["method"] == method]), card)
    rows = rows.assign(ours=rows["ours"].str.replace("0.", "."), factor=rows["factor"].map(FACTORS))
    wide = _wide(rows, ["level", "factor"], "measure", ["paper", "ours"])
    return wide[[NAMES[measure] for measure in summaries.ANOVA_MEASURES]]


def absolute_bias(results: pd.DataFrame, method: str, card: Scorecard | None = None) -> pd.DataFrame:
    """Return the quartiles in Table 4 (manifest) or Table 5 (latent)."""
    rows = _pairs("tables4-5-quartiles", summaries.quartiles(results[results["method"] == method]), card)
    rows["quantile"] = rows["quantile"].map({0.25: "Q1", 0.75: "Q3"})
    return _wide(rows, ["level", "slope"], "quantile", ["paper", "ours"])


def sample_sizes(results: pd.DataFrame, method: str, card: Scorecard | None = None) -> pd.DataFrame:
    """Return the required sizes in Table 4 or 5, and how the sizes that the paper names fare here."""
    rows = _rules(results[results["method"] == method])
    counts = [
        "–" if pd.isna(sizes) else f"{met} of {sizes}"
        for met, sizes in zip(rows["met"], rows["sizes"], strict=True)
    ]
    keys = rows[rules.KEYS].itertuples(index=False)
    marks = [card.mark(("tables4-5-rules", *key)) if card else "" for key in keys]
    columns = {
        "Paper": rows["published"],
        "Of its sizes, we meet": [count + mark for count, mark in zip(counts, marks, strict=True)],
    }
    rows = rows.assign(**columns).sort_values(["measure", "level", "slope"], ascending=[False, True, True])
    return _labelled(rows).set_index(["Measure", "Level", "Slope"])[[*columns, "Ours"]]


def requirements(results: pd.DataFrame, method: str) -> pd.DataFrame:
    """Return the entries of Table 4 or 5 in long form: first the rules, then the quartiles."""
    own = results[results["method"] == method]
    quartiles = beside("tables4-5-quartiles", summaries.quartiles(own))
    quartiles["measure"] = "absolute_relative_bias"
    return pd.concat([_rules(own), quartiles], ignore_index=True)


def _rules(results: pd.DataFrame) -> pd.DataFrame:
    """Return our rules beside the paper's. Of the ``sizes`` that the paper's admits, ``met`` meet the target.

    ``met_in_grid`` and ``sizes_in_grid`` count the same over all sizes.
    """
    ours = rules.required_sizes(results).rename(columns={"met": "met_in_grid", "sizes": "sizes_in_grid"})
    admitted = [
        (*key, (sizes["margin"] >= 0).sum(), len(sizes))
        for key, (_, sizes) in rules.admitted(results).items()
    ]
    counts = pd.DataFrame(admitted, columns=[*rules.KEYS, "met", "sizes"]).astype(ours[rules.KEYS].dtypes)
    rows = beside("tables4-5-rules", ours.merge(counts, how="left"))
    return rows.astype(dict.fromkeys(["met", "sizes", "met_in_grid", "sizes_in_grid"], "Int64"))


def averages(results: pd.DataFrame, by: list[str], measures: list[str]) -> pd.DataFrame:
    """Return `measures`, averaged over the conditions that share the columns `by`."""
    rows = pd.concat(summaries.averages(results[results["measure"] == m], by) for m in measures)
    return _wide(rows.assign(text=with_error(rows["value"], rows["mcse"])), by, "measure", "text")


def with_error(values: pd.Series, errors: pd.Series, digits: int = 3) -> list[str]:
    """Write each value with its Monte Carlo error in brackets, rounded up to the last digit if smaller."""
    pairs = zip(values.round(digits) + 0.0, errors.clip(lower=10.0**-digits), strict=True)
    return ["–" if pd.isna(v) else f"{v:.{digits}f}\u00a0({e:.{digits}f})" for v, e in pairs]


def _pairs(name: str, ours: pd.DataFrame, card: Scorecard | None, digits: int = 3) -> pd.DataFrame:
    """Write the entries of the paper's table `name` and ours as the text columns ``paper`` and ``ours``."""
    marks = [card.mark((name, *key)) if card else "" for *key, _, _ in ours.itertuples(index=False)]
    rows = beside(name, ours)
    texts = with_error(rows["ours"], rows["mcse"], digits)
    return rows.assign(
        paper=rows["published"], ours=[text + mark for text, mark in zip(texts, marks, strict=True)]
    )


def _labelled(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(measure=rows["measure"].map(NAMES)) if "measure" in rows else rows
    return rows.rename(columns=_heading)


def _heading(column: str) -> str:
    return "Approach" if column == "method" else rules.SYMBOLS.get(column, column.capitalize())


def _wide(rows: pd.DataFrame, index: list[str], columns: str, values: str | list[str]) -> pd.DataFrame:
    """Pivot, with rows sorted by all but their last key, and otherwise in the order in which they come."""
    rows = _labelled(rows.sort_values(index[:-1], kind="stable"))
    index = [_heading(name) for name in index]
    parts = {}
    for name, part in rows.groupby(_heading(columns), sort=False):
        keyed = part.set_index(index)
        if isinstance(values, str):
            parts[name] = keyed[_heading(values)]
        else:
            parts |= {(name, value): keyed[_heading(value)] for value in values}
    return pd.concat(parts, axis=1, sort=False)
