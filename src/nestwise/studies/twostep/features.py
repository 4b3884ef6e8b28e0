"""The features that the paper describes in its example, as tests of the same analysis of another survey."""

from dataclasses import replace

import pandas as pd
from scipy import special

from nestwise.models.edv_fit import EdvFit
from nestwise.studies.rule import Judgement, unchecked
from nestwise.studies.twostep.example import APPROACHES, Approaches, Outlier, macro_terms

UNAVAILABLE = "The paper's data are not available, so ours is the same analysis of a synthetic survey."


def features(second: EdvFit, approaches: Approaches, outlier: Outlier) -> dict[str, Judgement]:
    """Test each feature, by its key in ``twostep-claims.csv``.

    None gets a verdict: our survey was invented to resemble the paper's, so agreement shows nothing.
    """
    term, slopes = macro_terms(second)[0], second.estimates
    odd = outlier.unit  # the country that holds the outlier
    negative = (approaches.table.loc[term, "upper"] < 0).sum()
    share, after = second.sampling_variance_proportion, outlier.second.sampling_variance_proportion
    before, later = second.params[term], outlier.second.params[term]
    design = outlier.first.design
    x = pd.Series(design.fixed.values[:, list(design.fixed.names).index(second.outcome)])
    spread = x.groupby(design.levels[0].codes).std().set_axis(outlier.first.params.index)
    others = outlier.first.dfbetas(second.outcome).abs().max()
    errors = pd.Series(second.se)
    weight = second.weights[odd] / second.weights.mean()
    rich = second.exog[term] > second.exog[term].median()
    means, sds = (slopes.groupby(rich).agg(f).reindex([True, False]).tolist() for f in ("mean", "std"))
    lowest, highest = ((slopes - slopes.mean()) / slopes.std()).agg(["min", "max"])
    expected = special.ndtri(len(slopes) / (len(slopes) + 1))
    tests = {
        "significant": (
            f"{negative} of {len(APPROACHES)}",
            "all four intervals lie below zero",
            negative == 4,
        ),
        "proportion": (f"{share:.2f}", "it lies from a third to two thirds", 1 / 3 <= share <= 2 / 3),
        "influential": (f"largest DFBETA {outlier.dfbeta:.1f}", "it is beyond 1", abs(outlier.dfbeta) > 1),
        "refit": (
            f"interaction {before:.3g} to {later:.3g}; proportion {share:.2f} to {after:.2f}",
            "the first grows in size, and the second falls",
            abs(later) > abs(before) and after < share,
        ),
        "positive": (f"{(slopes > 0).sum()} of {second.nobs}", "all are above zero", (slopes > 0).all()),
        "tails": (f"excess kurtosis {slopes.kurt():.1f}", "it is above zero", slopes.kurt() > 0),
        "narrow": (
            f"without the outlier, {spread[odd] / spread.median():.2f} times the median country's SD",
            "its country has the smallest SD",
            spread.idxmin() == odd,
        ),
        "boxes": (
            f"a DFBETA {abs(outlier.dfbeta) / others:.1f} times the largest without that row",
            "it is over five times as large",
            abs(outlier.dfbeta) > 5 * others,
        ),
        "light": (
            f"{weight:.2f} times the mean weight",
            "it is the smallest",
            second.weights.idxmin() == odd,
        ),
        "richer": (
            f"mean {means[0]:.2f} against {means[1]:.2f}; SD {sds[0]:.2f} against {sds[1]:.2f}",
            "both are smaller in the richer half",
            means[0] < means[1] and sds[0] < sds[1],
        ),
        "widest": (
            f"rank {slopes.rank(ascending=False)[odd]:.0f} by slope and "
            f"{errors.rank(ascending=False)[odd]:.0f} by standard error",
            "it is first by both",
            slopes.idxmax() == errors.idxmax() == odd,
        ),
        "extremes": (
            f"extremes at {lowest:.1f} and {highest:.1f} SD",
            f"both lie beyond the normal quantile, {expected:.1f}",
            min(-lowest, highest) > expected,
        ),
    }
    found = {}
    for key, (ours, test, holds) in tests.items():
        note = f"{UNAVAILABLE} Test: {test}. Our survey {'passes' if holds else 'fails'} it."
        reason = f"{UNAVAILABLE} That survey {'has' if holds else 'lacks'} this feature."
        found[key] = replace(unchecked(ours, reason), note=note)
    by_eye = unchecked("redrawn", f"{UNAVAILABLE} The text gives nothing that a number could test.")
    return found | dict.fromkeys(("curves", "bend", "shrunk"), by_eye)
