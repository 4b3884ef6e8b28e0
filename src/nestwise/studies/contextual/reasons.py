"""What we think happened, for the rows that differ from the paper. `readings.py` tests each cause."""

from typing import Any

from nestwise.studies.causes import UNKNOWN, Cause

_OTHER_VARIANCE = Cause(
    "Table 1 standardises with another variance",
    "The printed value is what a predictor with a variance of 1 at this level would give. The paper's text "
    "says 1/3, and we follow the text, because the paper's other tables do.",
    "Table 1 alone",
)
_MISPRINT = Cause(
    "Table 1 has a misprinted sign",
    "The minus sign must be a misprint, since the slope beside it is positive. The 0.3 is what a predictor "
    "with a variance of 1 at this level would give, where the paper's text says 1/3.",
    "Table 1 with a misprint",
)
_MEDIAN_OF_MORE = Cause(
    "Table 2 may include more sets of slopes",
    "The paper's median probably includes the further sets of slopes from its supplement. A manifest level-3 "
    "slope is pulled toward the level-2 slope, so its median depends on which pairs of slopes were run.",
    "more effect sets",
)
_SHARED_NUMBERS = Cause(
    "The sets of slopes may share their random numbers",
    "The paper probably used the same random numbers for all four sets of slopes, and we drew new ones for "
    "each. That changes no method's performance, but it moves the entries that are measured against "
    "simulation noise, as this one is.",
    "shared, outcome first",
)
_ONE_STREAM = Cause(
    "All numbers of clusters may share their random numbers",
    "The paper may have reused its random numbers for every number of clusters, as well as for every set of "
    "slopes. Simulation noise would then pass for an effect of the other two sizes, which is what this entry "
    "measures.",
    "one stream",
)
_CHANCE = Cause(
    "Chance in our own run",
    "This is probably chance in our run, since among hundreds of comparisons a few miss. The exact formula "
    "for the manifest model, which needs no simulation, agrees with the paper.",
    "closed form",
)
_RULE_OF_MORE = Cause(
    "A rule of Table 4 may include more sets of slopes",
    "The paper's rule probably includes the further sets of slopes from its supplement. In Table 1 this "
    "small slope is paired with a large one at level 2, which biases it by over 10% even with 30 groups in a "
    "cluster.",
    "rules on more sets",
)
_MOST_SIZES = Cause(
    "A rule may be meant for most sizes only",
    "The paper's rule is probably meant for most sizes and not for all, as its text says of several rules. "
    "It sets no least group size, and in the smallest groups the power falls short.",
    "rules for most",
)
_STANDARDISED = Cause(
    "The supplement may fix the standardised slopes",
    "The paper probably kept the standardised slope fixed when it gave the predictor more variance. We kept "
    "the raw slope, so the effect became stronger and easier to detect.",
    "standardised slopes",
)


def cause_of(key: Any) -> Cause:
    """Return the cause that we propose for a claim, by its key."""
    match key:
        case ("table1", "SSM+", 3):
            return _MISPRINT
        case ("table1", _, 2 | 3):
            return _OTHER_VARIANCE
        case ("table2", 3, 0.058 | 0.173, "manifest", "mean"):
            return _MEDIAN_OF_MORE
        case ("table3", 3, "latent", "relative_bias", "n2" | "n1" | "n2:n1"):
            return _ONE_STREAM
        # In these columns little varies but the noise. Manifest coverage at level 2 is not among them.
        case ("table3", _, "latent", "relative_bias" | "coverage", _) | ("table3", 3, _, "coverage", _):
            return _SHARED_NUMBERS
        case ("table3", _, "latent", "absolute_relative_bias", "n3:n2:n1"):
            return _SHARED_NUMBERS
        case ("tables4-5-quartiles", "manifest", 2, -0.058, 0.75):
            return _CHANCE
        case ("tables4-5-rules", "manifest", 3, 0.058, "relative_bias"):
            return _RULE_OF_MORE
        case ("tables4-5-rules", "latent", 2, -0.058 | 0.058 | 0.173, "power"):
            return _MOST_SIZES
        case ("more_variance", "power", *_):
            return _STANDARDISED
    return UNKNOWN
