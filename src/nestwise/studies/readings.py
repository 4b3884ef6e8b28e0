"""The other ways to settle what each paper leaves open.

There are two lists. The first was written before any reading was run. The second was written after the first
had left some rows open, with those rows and its results in view, and before any of its own was run. So an
agreement under the second is weaker evidence.

A reading never changes a verdict, which is always that of the main reading: it only says whether a difference
would remain. Each makes one change, unless it names two. Where one leaves a difference inconclusive, that row
is tested once more on `PRECISE` times the replications, and the second result stands, whatever it is. That
passes over readings that refit the binary two-level model, which costs too much, and over an analysis of
variance of noisy results, which more replications would change and not sharpen.
"""

from collections.abc import Collection

from nestwise.errors import choose

PRECISE = 5

FIRST_LIST = {
    "contextual": {
        "shared numbers": "The four effect sets of a size use the same random numbers, as one seed gives. "
        "The predictor is drawn first, and then the outcome.",
        "shared, outcome first": "The same, but the outcome is drawn first, and then the predictor.",
        "variance 1": "The predictor has a variance of 1 at every level, as Table 1 implies.",
        "all sizes": "The medians and quartiles are over all 216 sizes, and not the 86 small ones.",
        "more effect sets": "Table 2 takes in every pairing of the three positive slopes at levels 2 and 3.",
        "negative variances": "A variance whose estimate is negative is left so, and not held at zero.",
        "standardised slopes": "When the predictor's variance moves between levels, the standardised slopes "
        "stay as they are, and the raw slopes change.",
    },
    "sparse": {
        "binary predictors": "x and z are cut at their means, into 0 and 1.",
        "x with a group part": "Half of the variance of x lies between groups.",
        "boundary dropped": "A fit on the boundary counts as not converged, and is left out.",
        "15 points": "Binary models are integrated with Mplus's default, 15 adaptive points a dimension.",
        "covariance free": "The covariance of intercepts and slopes is estimated even where it is zero.",
        "free and dropped": "The covariance is estimated, and fits on the boundary are left out.",
    },
    "twostep": {
        "10 countries": "Only the conditions with 10 countries count.",
        "28 countries": "Only those with the 28 countries of the paper's example count.",
        "100 countries": "There are 100 countries.",
        "stronger tails": "One country in 25 deviates 15 times as far, and not one in 10 five times as far.",
    },
}

SECOND_LIST = {
    "contextual": {
        "one stream": "As *shared, outcome first*, and designs that differ only in their number of clusters "
        "also cut their samples from one sequence of clusters, as one seed could give.",
        "Table 1 alone": "Only Table 1's standardised slopes take the predictor's variance as 1.",
        "Table 1 with a misprint": "The same, and a standardised slope whose sign is not that of the slope "
        "beside it is a misprint.",
        "other quartiles": "A quartile of n values has the rank (n + 1) / 4 from its end, not (n + 3) / 4.",
        "rules for most": "A rule on sample sizes need hold only in most of the sizes that it admits, as the "
        "paper's text says of several.",
        "rules on small sizes": "The rules were read off the figures, which stop at 10,000 rows.",
        "rules on more sets": "The rules on manifest bias take in every pairing of the three positive "
        "slopes. The biases are those of the closed form.",
        "closed form": "The manifest slopes' means and biases are computed exactly. A difference "
        "that remains is not our noise.",
    },
    "sparse": {
        "two-level spread": "A pooled standard error is compared with the spread of the two-level estimates, "
        "and not with that of its own.",
        "two-level estimates": "A pooled coefficient is compared with the mean two-level estimate, and not "
        "with the truth.",
        "spread at five": "In groups of two, a variance's standard error is compared with the spread of its "
        "estimates in groups of five.",
        "model errors": "The two-level standard errors are the model's own, and not robust.",
        "correlated predictors": "x and z have a correlation of 0.5.",
        "threshold": "The binary outcome's 1.00 is a threshold, as in Mplus, so the intercept is −1.",
        "algebra": "The pooled fits have their large-sample biases, computed without simulation. A "
        "difference that remains is not our noise.",
    },
    "twostep": {
        "no correlations": "The mixed model is told that its random effects are uncorrelated, as they are.",
        "REML": "The mixed model is fitted by REML.",
    },
}

READINGS = {paper: first | SECOND_LIST[paper] for paper, first in FIRST_LIST.items()}


def history(paper: str, names: Collection[str]) -> str:
    """Say when the readings in `names` were thought of, and how precisely they are run (Markdown)."""
    later = "; ".join(f"*{name}*" for name in names if name in SECOND_LIST[paper])
    second = (
        "**The second list was written after the first had left some rows open,** with its results in view: "
        f"{later}. We fixed it before running it, and show all of it. But a reading that was thought up to "
        "fit a known gap is weaker evidence when it fits. "
    )
    precision = (
        "Where a reading leaves a difference inconclusive and more samples are cheap and can help, "
        f"that row gets {PRECISE} times as many, once, and the new result stands."
    )
    return second + precision if later else precision


def chosen(paper: str, names: Collection[str]) -> list[str]:
    """Check the names of some of a paper's readings, and put them in order. ``"all"`` stands for all."""
    for name in names:
        choose("A reading", name, ["all", *READINGS[paper]])
    return [name for name in READINGS[paper] if name in names or "all" in names]
