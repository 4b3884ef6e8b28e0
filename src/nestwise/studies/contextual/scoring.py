"""The paper's rows of the scorecard: each entry of Tables 2 to 5, and the claims of its text."""

import math
from typing import Any

import numpy as np
import pandas as pd

from nestwise.studies.contextual import rules, summaries
from nestwise.studies.contextual.design import REPS, SIZES, Design
from nestwise.studies.contextual.tables import FACTORS, NAMES, beside
from nestwise.studies.scorecard import Scorecard

_TABLE = {"manifest": "Table 4", "latent": "Table 5"}
_PREDICATES = {
    "none": "no size meets the target by more than three combined Monte Carlo errors.",
    "most": "more than half of the sizes meet the target.",
}


def score(design: Design, reps: int, results: pd.DataFrame, supplements: pd.DataFrame) -> Scorecard:
    """Score annotated `results`, and `supplements`, which also has the column ``scenario``."""
    card = Scorecard("contextual", full_size=reps >= REPS and design.is_published())
    if not design.is_published():
        card.unchecked("Tables 2 to 5", "All entries", "", "", "This run's design is not the paper's.")
        return card
    # The paper's Monte Carlo error is what ours would be with its number of replications.
    _numbers(card, design, results, math.sqrt(reps / REPS))
    _rules(card, results)
    _main_claims(card, results, reps)
    _supplementary_claims(card, supplements)
    return card


def _numbers(card: Scorecard, design: Design, results: pd.DataFrame, scale: float) -> None:
    def add(exhibit: str, what: str, row: Any, why: str) -> None:
        card.number(
            exhibit, what, row.published, row.ours, row.mcse, published_mcse=row.mcse * scale, why=why
        )

    for row in beside("table2", summaries.medians(results)).itertuples():
        what = f"Median {'estimate' if row.measure == 'mean' else 'SE'}: {_slope(row)}"
        add("Table 2", what, row, _why_median(design, results, row))
    for row in beside("table3", summaries.effect_sizes(results)).itertuples():
        what = f"{FACTORS[row.factor]} on {NAMES[row.measure].lower()}: {row.method}, level {row.level}"
        add("Table 3", what, row, _why_effect_size(row.noise))
    for row in beside("tables4-5-quartiles", summaries.quartiles(results)).itertuples():
        why = (
            f"Ours is {row.ours / float(row.published) - 1:+.1%} from it. If the paper's conditions share "
            "random numbers, which it does not say, their errors do not average out, and this rule is too "
            "strict."
        )
        add(_TABLE[row.method], f"Absolute bias, Q{4 * row.quantile:.0f}: {_slope(row)}", row, why)


def _why_median(design: Design, results: pd.DataFrame, row: Any) -> str:
    gap = f"The gap is {row.ours - float(row.published):+.4f}."
    if (row.method, row.measure) != ("manifest", "mean"):
        return f"{gap} If the paper's conditions share random numbers, their errors do not average out."
    rows = summaries.small_samples(
        results.query("level == @row.level and slope == @row.slope and measure == 'mean'")
    )
    populations = design.populations()
    limits = [populations[r.effects].manifest_limit(r.n2, r.n1)[row.level - 1] for r in rows.itertuples()]
    return (
        f"{gap} The closed form for Table 1's population gives {np.median(limits):.3f}. A manifest slope "
        "depends on the slopes below it, so the paper's median may include its supplementary effect sets; "
        "that is a guess."
    )


def _why_effect_size(noise: float) -> str:
    if noise > 0.2:
        return (
            f"Monte Carlo error makes up {noise:.0%} of this analysis's residual. The entry therefore "
            "depends on whether conditions share random numbers: ours do not, and the paper does not say."
        )
    return (
        f"Monte Carlo error makes up only {noise:.0%} of this analysis's residual. If the paper's conditions "
        "share random numbers, their errors add up in its factors' effects. We know of no other cause."
    )


def _rules(card: Scorecard, results: pd.DataFrame) -> None:
    tested = beside("tables4-5-rules", rules.published_rules(results))
    for row in tested.merge(rules.required_sizes(results), on=rules.KEYS).itertuples():
        predicate = (
            "no size that the rule admits misses the target by more than three combined Monte Carlo errors."
        )
        card.claim(
            _TABLE[row.method],
            f"Sizes required for {NAMES[row.measure].lower()}: {_slope(row)}",
            row.published,
            row.ours,
            bool(row.holds),
            predicate=_PREDICATES.get(row.rule, predicate),
            note=f"{row.admitted_met} of {row.admitted} meet it.",
            why=f"{row.evidence} The paper's text gives many of its rules for most conditions, not for all.",
        )


def _main_claims(card: Scorecard, results: pd.DataFrame, reps: int) -> None:
    incomplete = results.query("measure == 'mean' and n_used < @reps")
    for method, published in (("manifest", "3"), ("latent", "13")):
        count = len(incomplete[incomplete["method"] == method].drop_duplicates(["effects", *SIZES]))
        note = (
            "Mplus's criteria are its own. Ours counts populations with a failed fit or an undefined slope."
        )
        card.unchecked(
            "Results", f"Populations with convergence trouble: {method}", published, str(count), note
        )

    lowest = results.query("level == 1 and measure == 'relative_bias'")
    bias, error = lowest.loc[lowest["value"].abs().idxmax(), ["value", "mcse"]].abs()
    predicate = "the largest relative bias is under 0.10."
    card.claim(
        "Results", "Level-1 slopes are unbiased", "always", bias, bias < 0.1, predicate=predicate, mcse=error
    )

    small = summaries.small_samples(results).query("level > 1")
    wide = small.pivot(index=["measure", "effects", *SIZES, "level"], columns="method", values="value")
    for measure, larger, other in (
        ("absolute_relative_bias", "latent", "manifest"),
        ("power", "manifest", "latent"),
    ):
        unequal = wide.loc[measure].query("latent != manifest")
        share = (unequal[larger] > unequal[other]).mean()
        card.claim(
            "Results",
            f"{NAMES[measure]} tends to be higher in the {larger} approach",
            "tends to",
            share,
            share > 0.5,
            predicate="so in more than half of the small samples in which the two differ, at levels 2 and 3.",
            mcse=math.sqrt(share * (1 - share) / len(unequal)),
        )

    coverage = results.query("measure == 'coverage' and method == 'manifest' and level == 2")
    means = summaries.averages(coverage[coverage["slope"].isin([-0.058, 0.289])], ["n3"]).set_index("n3")
    fall, error = means["value"][15] - means["value"][200], math.hypot(*means["mcse"][[15, 200]])
    card.claim(
        "Results",
        "Manifest level-2 coverage of the negative and the large slope falls as clusters are added",
        "drastically",
        fall,
        fall > 0.1,
        predicate="mean coverage falls by more than 0.10 from 15 to 200 clusters.",
        mcse=error,
    )


def _supplementary_claims(card: Scorecard, supplements: pd.DataFrame) -> None:
    keys = ["scenario", "method", "level"]
    means = summaries.averages(supplements, keys).set_index([*keys, "measure"])

    def change(scenario: str, *key: object) -> tuple[float, float, float]:
        base, new = means.loc[("baseline", *key)], means.loc[(scenario, *key)]
        return base["value"], new["value"] - base["value"], math.hypot(base["mcse"], new["mcse"])

    smaller = "The size of the change depends on the grid, and ours is smaller than the paper's."
    for method, level in (("manifest", 2), ("manifest", 3), ("latent", 2), ("latent", 3)):
        where = f"{method}, level {level}"
        for measure, usual, exceptions in (
            ("relative_bias", "at least twice as high", {("manifest", 2): "nearly unchanged"}),
            ("power", "at least 30% less", {("manifest", 3): "about 5% less"}),
        ):
            base, gap, error = change("n2 = 2", method, level, measure)
            ours = f"{base:.3f} becomes {base + gap:.3f} (MCSE of the change {error:.3f})"
            published = exceptions.get((method, level), usual)
            card.unchecked(
                "Discussion", f"{NAMES[measure]} with n₂ = 2, not 5: {where}", published, ours, smaller
            )

        measures = ["absolute_relative_bias", "power"] + (["relative_bias"] if method == "manifest" else [])
        for measure in measures:
            _, gap, error = change(f"60% at level {level}", method, level, measure)
            power = measure == "power"
            card.claim(
                "Discussion",
                f"{NAMES[measure]} with 60% of x's variance at that level: {where}",
                "not meaningfully affected" if power else "smaller",
                f"changes by {gap:+.3f}",
                abs(gap) < 0.05 if power else gap < 0,
                predicate=f"on our grid, the mean {'changes by under 0.05' if power else 'falls'}.",
                mcse=error,
                why="We keep Table 1's slopes, so more variance in x means a smaller standard error. "
                "The paper's text does not say whether it kept them.",
            )

    cells = [(m, k, q) for m in ("manifest", "latent") for k in (2, 3) for q in ("coverage", "power")]
    _, gap, error = max((change("unbalanced", *key) for key in cells), key=lambda found: abs(found[1]))
    card.claim(
        "Method",
        "Unbalanced groups do not change the conclusions",
        "no meaningful impact",
        f"at most {abs(gap):.3f}",
        abs(gap) < 0.05,
        predicate="on our smaller grid, no mean coverage or power changes by 0.05 or more.",
        mcse=error,
        why="The paper's text does not say how unequal its groups were.",
    )


def _slope(row: Any) -> str:
    return f"{row.method}, level {row.level}, slope {row.slope}"
