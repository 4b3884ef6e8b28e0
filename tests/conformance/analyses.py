"""Everything that follows a fit. A new analysis joins all conformance tests by a line here.

Each gives numbers that do not depend on how its case is written: rows are found by their `id`, groups stand in
the order of their labels, coefficients in that of their estimates, and values of x and z are in their first units.
"""

import pickle
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np

import nestwise as nw

TESTS = ["estimate", "se", "df"]


@dataclass(frozen=True)
class Analysis:
    """A function of a `Case`.

    Attributes
    ----------
    needs : str
        The traits without which it has no meaning.
    pools : str
        What a combined fit gives: "rubin" for rows of `TESTS`, "mean", or nothing if it has a rule of its own.
    depends : str
        What may change it though the model is the same: the "coding" of the terms, or what the "rows" are.
    slow : bool
        Whether only a few kinds of fit repeat it for each way of writing.
    """

    run: Callable
    needs: str = ""
    pools: str = ""
    depends: str = ""
    slow: bool = False


def result(case, name):
    """Run an analysis once for a case."""
    if name not in case.results:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "An end is missing.*boundary", nw.NestwiseWarning)
            case.results[name] = np.asarray(ANALYSES[name].run(case), dtype=float)
    return case.results[name]


def unit(case, name):
    """Return what one unit of a predictor is in this case's data, which say so if it is not 1."""
    return case.data.attrs.get(name, 1.0)


def at_z(case):
    return {"z": unit(case, "z") * np.array([-0.5, 1.0])}


@cache
def new_rows(case):
    """Return eight rows, from several groups, that all imputations share."""
    rows = case.data.dropna(subset="z").drop_duplicates("id").set_index("id", drop=False)
    return rows.loc[1 + 40 * np.arange(8)]


def by_id(case, table):
    return table.iloc[np.argsort(case.data.loc[table.index, "id"].to_numpy())]


def by_estimate(table):
    return table.drop(index=table.index[table.index.str.match(r"(\w+ ~ )?Intercept|C\(rater")]).sort_values(
        "estimate"
    )


def term_of(case, column):
    """Return the term that holds f, or v, as this case writes it."""
    return next(term for term in case.terms.split(" + ") if column in term.replace("df=", ""))


def slope_names(case):
    """Return the names of the coefficients of x, at its lowest level, and of z."""
    names = (named(case, name) for name in ("x", "x[L1]", "x[L2]"))
    return next(name for name in names if name in case.fit.params), named(case, "z")


def named(case, term):
    """Return the name of a coefficient of y. Among several equations, it starts with its outcome."""
    return f"y ~ {term}" if case.kind.has("mediator") else term


def contrast(case):
    x, z = slope_names(case)
    return case.fit.contrast(f"{unit(case, 'x'):.17g} * {x} - {2 * unit(case, 'z'):.17g} * {z}")[TESTS]


def joint_test(case):
    return case.fit.test(" = ".join([*slope_names(case), "0"]))


def slopes(case):
    return case.fit.slopes("x", at_z(case))[TESTS] * [unit(case, "x"), unit(case, "x"), 1]


def johnson_neyman(case):
    return case.fit.johnson_neyman("x", "z")[["lower", "upper"]] / unit(case, "z")


def compare(case):
    smaller = case.with_terms(case.terms.replace(" + " + term_of(case, "v"), ""))
    if case.fit.design.levels and not case.kind.has("effects"):  # clusters that the likelihood ignores
        return np.diff(nw.compare(smaller, case.fit)["llf"])
    return nw.compare(smaller, case.fit).iloc[1][["statistic", "df", "p_value"]]


def wald_intervals(case):
    return case.fit.variance_intervals(method="wald")


def default_intervals(case):
    """Ask only for the first variance and the last ICC, which reach all that a profile needs."""
    names = wald_intervals(case).index
    return case.fit.variance_intervals(only=[names[0], *names[names.str.startswith("icc")][-1:]])


def stacked(by_level):
    """Join the tables of all levels. Step two has only one, as a Series."""
    tables = by_level.values() if isinstance(by_level, dict) else [by_level]
    return np.concatenate([table.sort_index().to_numpy().ravel() for table in tables])


def influence(case):
    return np.sort(case.fit.influence()[["leverage", "cooks_d"]], axis=0)


def refit(case):
    found = case.fit.refit(case.fit.simulate(2, seed=1))
    return found.coef[found.status <= 1]


def check(case):
    options = {} if case.kind.has("effects|second|visits") else {"groups": case.data["school"]}
    with mock.patch("nestwise.planning.check.fit_to_data.SAMPLES", 5):  # no verdict is read here
        found = nw.check(case.fit, reps=2, workers=1, progress=False, **options)
    assert found.method in str(found)
    return np.sort(found.table.xs(found.method, level="method")["truth"])


def table(case):
    made = nw.table({"Ours": case.fit}, show="interval")
    assert "Ours" in made.to_markdown() and made.note
    estimates = made.numbers.set_index("Term")["Ours"].dropna()
    return np.sort(estimates.drop(estimates.index[estimates.index.str.match("Rows|Units")]))


def summary(case):
    copy = pickle.loads(pickle.dumps(case.fit))
    assert str(copy) == str(case.fit) and "<table" in copy._repr_html_()
    return [len(copy.summary().tables)]


def drawn(figure):
    """Return the heights of all points and lines, each set sorted. Those at random places are left out."""
    heights = [line.get_ydata() for ax in figure.axes for line in ax.lines if line.get_gid() != "lowess"]
    heights += [points.get_offsets().ravel() for ax in figure.axes for points in ax.collections]
    plt.close(figure)
    return np.concatenate([np.sort(np.asarray(each, dtype=float)) for each in heights])


# fmt: off
ANALYSES = {
    "tidy": Analysis(lambda c: by_estimate(c.fit.tidy())[TESTS], depends="coding"),
    "parameters": Analysis(lambda c: by_estimate(c.fit.parameters())["estimate"], depends="coding"),
    "contrast": Analysis(contrast, pools="rubin"),
    "test": Analysis(lambda c: joint_test(c)[["statistic", "df"]]),
    "p value of test": Analysis(joint_test, depends="coding"),  # lmerTest's rule for the joint df takes the units as given
    "test_terms": Analysis(lambda c: c.fit.test_terms().loc[[term_of(c, "f"), "z"], ["statistic", "df"]]),
    "margins": Analysis(lambda c: c.fit.margins()[TESTS], pools="rubin"),
    "margins at": Analysis(lambda c: c.fit.margins({"f": sorted(c.data["f"].dropna().unique())} | at_z(c))[TESTS], pools="rubin"),
    "slopes": Analysis(slopes, pools="rubin"),
    "slopes of categories": Analysis(lambda c: c.fit.slopes("f")[TESTS], pools="rubin", depends="coding"),
    "johnson_neyman": Analysis(johnson_neyman, slow=True),
    "predict": Analysis(lambda c: c.fit.predict(new_rows(c)), pools="mean"),
    "predict without effects": Analysis(lambda c: c.fit.predict(new_rows(c), effects=False), pools="mean"),
    "linear_predictor": Analysis(lambda c: c.fit.linear_predictor(new_rows(c)), pools="mean", depends="coding"),
    "code": Analysis(lambda c: np.sort(c.fit.code(new_rows(c)), axis=1), depends="coding"),
    "fittedvalues": Analysis(lambda c: by_id(c, c.fit.fittedvalues), pools="mean", depends="rows"),
    "resid": Analysis(lambda c: by_id(c, c.fit.resid).dropna(), pools="mean", depends="rows"),
    "probabilities": Analysis(lambda c: by_id(c, c.fit.probabilities()), "ordinal", "mean", "rows"),
    "predict_interval": Analysis(lambda c: c.fit.predict_interval(new_rows(c))),
    "predict_interval of the fitted rows": Analysis(lambda c: by_id(c, c.fit.predict_interval()), depends="rows", slow=True),
    "predict_interval for a group": Analysis(lambda c: c.fit.predict_interval(new_rows(c), kind="group"), "effects"),
    "predict_interval for a row": Analysis(lambda c: c.fit.predict_interval(new_rows(c), kind="row"), "linear"),
    "r2": Analysis(lambda c: c.fit.r2, pools="mean"),
    "icc": Analysis(lambda c: c.fit.icc, "effects", "mean"),
    "icc_cumulative": Analysis(lambda c: c.fit.icc_cumulative, "effects", "mean"),
    "varcomp": Analysis(lambda c: c.fit.varcomp["estimate"], "effects|visits", "mean", "coding"),
    "variance_intervals": Analysis(default_intervals, "variances", depends="coding", slow=True),
    "variance_intervals by Wald": Analysis(wald_intervals, "variances", depends="coding"),
    "random_effects": Analysis(lambda c: stacked(c.fit.random_effects), "effects", "mean", "coding"),
    "random_effects_se": Analysis(lambda c: stacked(c.fit.random_effects_se), "effects", depends="coding"),
    "group_predictions": Analysis(lambda c: c.fit.group_predictions().sort_index(), "effects"),
    "odds_ratios": Analysis(lambda c: by_estimate(c.fit.odds_ratios()), "logit", depends="coding"),
    "rate_ratios": Analysis(lambda c: by_estimate(c.fit.rate_ratios()), "log", depends="coding"),
    "median_odds_ratio": Analysis(lambda c: c.fit.median_odds_ratio, "logit effects", "mean"),
    "median_rate_ratio": Analysis(lambda c: c.fit.median_rate_ratio, "log effects", "mean"),
    "contextual_effects": Analysis(lambda c: c.fit.contextual_effects()[TESTS], "split", "rubin", "coding"),
    "standardized": Analysis(lambda c: c.fit.standardized, "split", "mean"),
    "standardized_intervals": Analysis(lambda c: c.fit.standardized_intervals()[TESTS], "split", "rubin", slow=True),
    "reliability": Analysis(lambda c: c.fit.reliability, "split", "mean"),
    "indirect": Analysis(lambda c: c.fit.indirect()[["statistic", "df"]], "mediator"),
    "loadings": Analysis(lambda c: c.fit.loadings.fillna(0), "items"),
    "omega": Analysis(lambda c: c.fit.omega, "items", "mean"),
    "equal_loadings": Analysis(lambda c: c.fit.equal_loadings, "items"),
    "heterogeneity": Analysis(lambda c: c.fit.heterogeneity[["Q", "I2"]], "second", "mean"),
    "leave_one_out": Analysis(lambda c: np.sort(c.fit.leave_one_out()["z"]) * unit(c, "z"), "second"),
    "influence": Analysis(influence, "clusters"),
    "compare": Analysis(compare, "likelihood"),
    "simulate and refit": Analysis(refit, "single", depends="coding rows seed"),
    "check": Analysis(check, depends="coding", slow=True),
    "summary": Analysis(summary),
    "table": Analysis(table, depends="coding rows"),
    "plot.interaction": Analysis(lambda c: drawn(nw.plot.interaction(c.fit, "f", by="z", at=at_z(c)["z"])), depends="coding", slow=True),
    "plot.diagnostics": Analysis(lambda c: drawn(nw.plot.diagnostics(c.fit)), depends="coding rows", slow=True),
    "plot.caterpillar": Analysis(lambda c: drawn(nw.plot.caterpillar(c.fit)), "effects", depends="coding", slow=True),
    "plot.caterpillar of the outcome": Analysis(lambda c: drawn(nw.plot.caterpillar(c.fit, scale="outcome")), "effects", slow=True),
    "plot.forest": Analysis(lambda c: drawn(nw.plot.forest(c.fit).figure), "second", depends="coding rows", slow=True),
}
# fmt: on


def has_meaning(kind, name):
    return all(map(kind.has, ANALYSES[name].needs.split()))
