"""The paper's tables beside ours, laid out for reading."""

import pandas as pd

from nestwise.studies.contextual import rules, summaries
from nestwise.studies.contextual.design import Design, published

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


def table1(design: Design) -> pd.DataFrame:
    """Return the populations, with the standardised slopes that the paper prints and that they imply."""
    paper, rows = published("table1").set_index("effects"), []
    for name, population in design.populations().items():
        for k, (b, x, e) in enumerate(zip(*vars(population).values(), strict=True)):
            printed = paper[f"standardized{k + 1}"].get(name, "–")
            rows.append((name, str(k + 1), b, e, x, printed, b and b * (x / (b * b * x + e)) ** 0.5))
    columns = ["Slope", "Residual variance", "Variance of x", "Standardised: paper", "Standardised: ours"]
    return pd.DataFrame(rows, columns=["Effect set", "Level", *columns]).set_index(["Effect set", "Level"])


def table2(results: pd.DataFrame) -> pd.DataFrame:
    """Return the median estimates and standard errors."""
    rows = beside("table2", summaries.medians(results))
    rows = rows.assign(paper=rows["published"], ours=with_error(rows["ours"], rows["mcse"], 4))
    wide = _wide(rows, ["method", "level", "slope"], "measure", ["paper", "ours"])
    return wide.loc[["manifest", "latent"]]


def table3(results: pd.DataFrame, method: str) -> pd.DataFrame:
    """Return one approach's partial eta squared, as "paper | ours (MCSE)"."""
    rows = beside("table3", summaries.effect_sizes(results)).query("method == @method")
    ours = [text.replace("0.", ".") for text in with_error(rows["ours"], rows["mcse"])]
    rows = rows.assign(text=rows["published"] + " | " + ours, factor=rows["factor"].map(FACTORS))
    order = ["relative_bias", "absolute_relative_bias", "power", "coverage"]
    return _wide(rows, ["level", "factor"], "measure", "text")[[NAMES[measure] for measure in order]]


def absolute_bias(results: pd.DataFrame, method: str) -> pd.DataFrame:
    """Return the quartiles in Table 4 (manifest) or Table 5 (latent)."""
    rows = beside("tables4-5-quartiles", summaries.quartiles(results)).query("method == @method")
    rows = rows.assign(paper=rows["published"], ours=with_error(rows["ours"], rows["mcse"]))
    rows["quantile"] = rows["quantile"].map({0.25: "Q1", 0.75: "Q3"})
    return _wide(rows, ["level", "slope"], "quantile", ["paper", "ours"])


def sample_sizes(results: pd.DataFrame, method: str) -> pd.DataFrame:
    """Return the required sizes in Table 4 or 5, and how the sizes that the paper names fare here."""
    rows = beside("tables4-5-rules", rules.required_sizes(results))
    rows = rows.merge(rules.published_rules(results), how="left", on=rules.KEYS).query("method == @method")
    columns = {
        "Paper": rows["published"],
        "Of its sizes, we meet": [
            "–" if pd.isna(admitted) else f"{met:.0f} of {admitted:.0f}"
            for met, admitted in zip(rows["admitted_met"], rows["admitted"], strict=True)
        ],
    }
    rows = rows.assign(**columns).sort_values(["measure", "level", "slope"], ascending=[False, True, True])
    return _labelled(rows).set_index(["Measure", "Level", "Slope"])[[*columns, "Ours"]]


def averages(results: pd.DataFrame, by: list[str], measures: list[str]) -> pd.DataFrame:
    """Return `measures`, averaged over the conditions that share the columns `by`."""
    rows = pd.concat(summaries.averages(results[results["measure"] == m], by) for m in measures)
    return _wide(rows.assign(text=with_error(rows["value"], rows["mcse"])), by, "measure", "text")


def with_error(values: pd.Series, errors: pd.Series, digits: int = 3) -> list[str]:
    """Write each value with its Monte Carlo error in brackets, rounded up to the last digit if smaller."""
    pairs = zip(values.round(digits) + 0.0, errors.clip(lower=10.0**-digits), strict=True)
    return ["–" if pd.isna(v) else f"{v:.{digits}f}\u00a0({e:.{digits}f})" for v, e in pairs]


def _labelled(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(measure=rows["measure"].map(NAMES)) if "measure" in rows else rows
    return rows.rename(columns=_heading)


def _heading(column: str) -> str:
    return "Approach" if column == "method" else rules.SYMBOLS.get(column, column.capitalize())


def _wide(rows: pd.DataFrame, index: list[str], columns: str, values: str | list[str]) -> pd.DataFrame:
    """Pivot, with rows sorted by all but their last key, and otherwise in the order in which they come."""
    rows = _labelled(rows.sort_values(index[:-1], kind="stable"))
    index, single = [_heading(name) for name in index], isinstance(values, str)
    parts = {
        name if single else f"{name}: {value}": part.set_index(index)[_heading(value)]
        for name, part in rows.groupby(_heading(columns), sort=False)
        for value in ([values] if isinstance(values, str) else values)
    }
    return pd.concat(parts, axis=1, sort=False)
