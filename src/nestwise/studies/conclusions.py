"""Each paper's main conclusions, in our words, and the rows of the scorecard that test each."""

from typing import Any

import pandas as pd

from nestwise.studies.rule import DIFFERS, INCONCLUSIVE, REPRODUCED

HOLDS, IN_PART, FAILS, OPEN, UNCHECKED = "holds", "holds in part", "does not hold", "open", "not checked"

# A row is named by its key. One whose key is a tuple is named by `_family`.
CONCLUSIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "contextual": {
        "Observed group means bias the slopes when groups are small, and latent means do not.": (
            "latent_flat",
            "small_groups",
            "negative",
            "manifest_biased",
        ),
        "With observed means, intervals cover the truth less often as the sample grows.": (
            "coverage_falls",
            "coverage_falls_with_clusters",
        ),
        "Latent means give noisier estimates and less power.": (
            "tends_absolute_relative_bias",
            "tends_power",
        ),
        "A level-3 slope needs 50 clusters for its interval, and a large one 100 or more for power.": (
            "clusters at level 3",
        ),
        "The other sample sizes in Tables 4 and 5 are enough.": ("other rules",),
    },
    "sparse": {
        "Five rows a group, on average, are enough for every parameter of a two-level model.": (
            "five_is_enough",
            "converged_from_five",
            "variances_from_five",
            "variance_se_from_five",
            "covariance_variances_from_five",
        ),
        "Two rows a group are enough for the coefficients, unless the outcome is binary and the groups are "
        "unbalanced.": (
            "two_for_coefficients",
            "linear_unbiased",
            "linear_trivial_bias",
            "linear_se_unbiased",
            "binary_unbiased",
            "binary_se_unbiased",
            "binary_sparse_bias",
            "covariance_unbiased",
            "covariance_se_unbiased",
        ),
        "With two rows a group, the variances are overestimated.": (
            "binary_variances_balanced",
            "binary_variances_unbalanced",
            "linear_variances_unbalanced",
            "covariance_variances_two",
        ),
        "Ignoring the groups makes standard errors too small, even with two rows a group.": (
            "ols_se_low",
            "ols_se_grows",
            "logit_se_low",
            "type_one_error",
        ),
        "With two rows a group, that shortfall is 10 to 15%, and 25% for a binary outcome.": (
            "ols_se_two",
            "logit_se_two",
        ),
        "The biases are worse for a binary outcome.": ("binary_variances_magnified", "binary_se_magnified"),
    },
    "twostep": {
        "Two steps and random effects both beat cluster-robust and fixed-effects regression.": ("better",),
        "A correct random-effects model is more efficient than two steps.": (
            "efficient",
            "efficient_correlated",
        ),
        "With few countries, one-step standard errors are too small.": ("downward",),
        "Heavy-tailed slopes may make a random-effects standard error too small.": ("heavy",),
        "Step two needs weights that allow for both kinds of variance, unless sampling variance is small.": (
            "ols_small",
            "ols_inefficient",
            "ols_errors",
            "wls_inefficient",
            "wls_errors",
        ),
        "In the example, income matters less for life satisfaction in richer countries.": ("significant",),
    },
}


def tested_by(paper: str, key: Any) -> str:
    """Return the main conclusion that a row tests, or nothing."""
    name = _family(key) if isinstance(key, tuple) else key
    return next((text for text, names in CONCLUSIONS.get(paper, {}).items() if name in names), "")


def standing(verdicts: pd.Series) -> str:
    """Tell how a conclusion stands, from the `verdicts` of its rows."""
    found = set(verdicts)
    if DIFFERS in found:
        return IN_PART if REPRODUCED in found else FAILS
    if REPRODUCED in found:
        return HOLDS
    return OPEN if INCONCLUSIVE in found else UNCHECKED


def _family(key: tuple) -> str:
    """Sort the rules on sample sizes into two kinds. No other entry of a table tests a conclusion."""
    match key:
        case ("tables4-5-rules", _, 3, _, "coverage" | "power"):
            return "clusters at level 3"
        case ("tables4-5-rules", *_):
            return "other rules"
    return ""
