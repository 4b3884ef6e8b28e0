"""What the paper's text says of its figures and its other designs, as tests."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd

from nestwise.numerics.shares import share_mcse
from nestwise.studies import cells
from nestwise.studies.cells import averages, cell, contrast
from nestwise.studies.contextual.design import MOST_ROWS, SIZES, published
from nestwise.studies.contextual.findings import ContextualFindings
from nestwise.studies.contextual.tables import NAMES
from nestwise.studies.rule import POINTS, TENTH, Judgement, bounded, signed, unchecked
from nestwise.studies.scorecard import Claim

_ABSOLUTE_BIAS = "absolute_relative_bias"
_CASES = [(method, level) for method in ("manifest", "latent") for level in (2, 3)]


def of_figures() -> Iterator[Claim]:
    """Yield the features of Figures 1 to 5 that the text describes."""
    reason = "It is a diagram with no result in it, and our copy of the paper has only its note."
    tests: dict[str, Callable[[ContextualFindings], Judgement]] = {
        "diagram": lambda _: unchecked("redrawn", reason),
        "latent_flat": _latent_flat,
        "small_groups": _small_groups,
        "negative": _negative,
        "manifest_biased": _manifest_biased,
        "noisy_two": _noisy_two,
        "noisy_three": _noisy_three,
        "positive_power": _positive_power,
        "ribbon": _ribbon,
        "coverage_falls": partial(_coverage_falls, "n2"),
    }
    for key, exhibit, text, printed in published("figures").itertuples(index=False):
        yield Claim(key, exhibit, text, printed, tests[key])


def of_text() -> Iterator[Claim]:
    """Yield the other claims of the Method, the Results and the Discussion."""
    first = "Level 1 and convergence"
    for method, count in (("manifest", "3"), ("latent", "13")):
        text = f"Populations with convergence trouble: {method}"
        yield Claim(f"incomplete_{method}", "Results", text, count, partial(_incomplete, method), first)
    yield Claim("level_one", "Results", "Level-1 slopes are unbiased", "always", _level_one, first)
    for measure, larger, figure in (
        (_ABSOLUTE_BIAS, "latent", "Figure 3"),
        ("power", "manifest", "Figure 4"),
    ):
        text = f"{NAMES[measure]} tends to be higher in the {larger} approach"
        yield Claim(f"tends_{measure}", "Results", text, "tends to", partial(_tends, measure, larger), figure)
    text = "Manifest level-2 coverage of the negative and the large slope falls as clusters are added"
    falls = partial(_coverage_falls, "n3")
    yield Claim("coverage_falls_with_clusters", "Results", text, "drastically", falls, "Figure 5")

    other = partial(Claim, shown_in="Other designs")
    for method, level in _CASES:
        where = f"{method}, level {level}"
        for measure, usual, exceptions in (
            ("relative_bias", "at least twice as high", {("manifest", 2): "nearly unchanged"}),
            ("power", "at least 30% less", {("manifest", 3): "about 5% less"}),
        ):
            case = measure, method, level
            text = f"{NAMES[measure]} with n₂ = 2, not 5: {where}"
            printed = exceptions.get((method, level), usual)
            yield other(("two_groups", *case), "Discussion", text, printed, partial(_two_groups, *case))
        measures = (
            [_ABSOLUTE_BIAS, "power", "relative_bias"] if method == "manifest" else [_ABSOLUTE_BIAS, "power"]
        )
        for measure in measures:
            case = measure, method, level
            text = f"{NAMES[measure]} with 60% of x's variance at that level: {where}"
            printed = "not meaningfully affected" if measure == "power" else "smaller"
            yield other(("more_variance", *case), "Discussion", text, printed, partial(_more_variance, *case))
    text = "Unbalanced groups do not change the conclusions"
    yield other("unequal", "Method", text, "no meaningful impact", _unequal)


def _plotted(found: ContextualFindings, measure: str, **where: Any) -> pd.DataFrame:
    """Return the points of a figure: levels 2 and 3, in the sizes with at most 10,000 rows."""
    rows = cells.select(found.results, measure, **{"level": [2, 3]} | where)
    return rows[rows["rows"] <= MOST_ROWS]


def _unsigned(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Average first, so that noise is not counted as bias."""
    means = averages(rows, by)
    return means.assign(value=means["value"].abs())


def _latent_flat(found: ContextualFindings) -> Judgement:
    bias = _plotted(found, "relative_bias", method="latent")
    what = "a mean relative bias of {}, by level and group size"
    return bounded(bias, -TENTH, TENTH, what, by=["level", "n1"], slices=SIZES)


def _small_groups(found: ContextualFindings) -> Judgement:
    bias = partial(_plotted, found, "relative_bias", method="manifest", level=2)
    excess = contrast(_unsigned(bias(n1=5), ["slope"]), _unsigned(bias(n1=30), ["slope"]), ["slope"])
    return signed(excess, 1, "a bias that is {} larger in groups of 5 than of 30, by slope")


def _negative(found: ContextualFindings) -> Judgement:
    bias = partial(_plotted, found, "relative_bias", method="manifest", level=2)
    negative = bias(slope=-0.058)  # whose relative bias is negative where it is overestimated
    excess = contrast(negative.assign(value=-negative["value"]), bias(slope=0.058), [])
    return signed(excess, 1, "an overestimate that is {} of the slope larger")


def _manifest_biased(found: ContextualFindings) -> Judgement:
    manifest, latent = (
        _unsigned(_plotted(found, "relative_bias", method=m), ["level", "slope"])
        for m in ("manifest", "latent")
    )
    return signed(contrast(manifest, latent, ["level"]), 1, "a bias that is {} larger, by level")


def _noisy_two(found: ContextualFindings) -> Judgement:
    rows = _plotted(found, _ABSOLUTE_BIAS, level=2, slope=[-0.058, 0.058])
    larger = averages(rows[rows["rows"] > MOST_ROWS / 2], ["method", "slope"])
    return bounded(larger, 0.5, math.inf, "a mean of {} past 5,000 rows, by approach and slope")


def _noisy_three(found: ContextualFindings) -> Judgement:
    rows = _plotted(found, _ABSOLUTE_BIAS, method="latent", level=3, slope=0.289)
    return bounded(averages(rows, []), 0.5, math.inf, "a mean absolute bias")


def _positive_power(found: ContextualFindings) -> Judgement:
    power = partial(_plotted, found, "power", method="manifest", level=2)
    return signed(contrast(power(slope=0.058), power(slope=-0.058), []), 1, "a mean gain in power")


def _ribbon(found: ContextualFindings) -> Judgement:
    rows = _plotted(found, "coverage").query("level == 3 or method == 'latent'")
    gaps = rows.assign(value=rows["value"] - rows.groupby(["level", *SIZES])["value"].transform("mean"))
    what = "a mean distance from the other lines of {}, by line"
    return bounded(gaps, -POINTS, POINTS, what, by=["level", "method", "slope"])


def _coverage_falls(size: str, found: ContextualFindings) -> Judgement:
    rows = cells.select(found.results, "coverage", method="manifest", level=2, slope=[-0.058, 0.289])
    least, most = (rows[rows[size] == end] for end in (rows[size].min(), rows[size].max()))
    what = "a fall of {} from the fewest to the most, by slope, over the whole grid"
    return bounded(contrast(least, most, ["slope"]), TENTH, math.inf, what)


def _incomplete(method: str, found: ContextualFindings) -> Judgement:
    short = cells.select(found.results, "mean", method=method).query("n_used < @found.reps")
    reason = "Convergence depends on the software. We count the populations with a failed or undefined slope."
    return unchecked(str(len(short.drop_duplicates([*SIZES, "effects"]))), reason)


def _level_one(found: ContextualFindings) -> Judgement:
    return bounded(cells.select(found.results, "relative_bias", level=1), -TENTH, TENTH, "a relative bias")


def _tends(measure: str, larger: str, found: ContextualFindings) -> Judgement:
    wide = _plotted(found, measure).pivot(
        index=["effects", *SIZES, "level"], columns="method", values="value"
    )
    unequal = wide.query("latent != manifest")
    share = (unequal[larger] == unequal.max(axis=1)).mean()
    error = share_mcse(share, len(unequal))
    return bounded(cell(share, error), 0.5, math.inf, "it higher at {} of the points where the two differ")


def _change(found: ContextualFindings, scenario: str, measure: str, **where: Any) -> pd.DataFrame:
    """Return a scenario's change from the baseline, by approach and level; a bias counts without sign."""

    def means(name: str) -> pd.DataFrame:
        rows = cells.select(found.supplements, measure, scenario=name, **where)
        return _unsigned(rows, ["method", "level", "effects"])

    return contrast(means(scenario), means("baseline"), ["method", "level"])


def _two_groups(measure: str, method: str, level: int, found: ContextualFindings) -> Judgement:
    gap, error = _change(found, "n2 = 2", measure, method=method, level=level)[["value", "mcse"]].iloc[0]
    reason = "The size of the change depends on the grid, and the article does not give its own."
    return unchecked(f"a change of {gap:+.3f} (MCSE {error:.3f})", reason)


def _more_variance(measure: str, method: str, level: int, found: ContextualFindings) -> Judgement:
    change = _change(found, f"60% at level {level}", measure, method=method, level=level)
    low, high = (-POINTS, POINTS) if measure == "power" else (-math.inf, 0)
    return bounded(change, low, high, "a mean change of {} on our smaller grid")


def _unequal(found: ContextualFindings) -> Judgement:
    changes = pd.concat(_change(found, "unbalanced", m, level=[2, 3]) for m in ("coverage", "power"))
    return bounded(changes, -POINTS, POINTS, "a change in mean coverage or power of {} on our smaller grid")
