"""What we think happened, for the rows that differ from the paper. `readings.py` tests each cause."""

from functools import cache, partial

import pandas as pd

from nestwise.studies.causes import UNEXPLAINED, Cause
from nestwise.studies.sparse.design import PAPER
from nestwise.studies.sparse.theory import pooled_limits


@cache
def proposed_causes() -> dict[str, Cause]:
    """Return the causes by the keys of ``claims.csv``. The numbers in their reasons need no simulation."""
    linear, binary = _limits("linear"), _limits("binary")
    short, shrunk = -linear["se_bias"], -binary["relative_bias"]
    dropped = partial(
        Cause, "Fits with a variance of zero may have been left out", reading="boundary dropped"
    )
    algebra = partial(Cause, f"{UNEXPLAINED}: results of pooled fits that an exact formula contradicts")
    not_converged = dropped(
        "The paper's software probably reported a fit as not converged when a variance was estimated at "
        "zero. We count such a fit as converged, because it is the true maximum of the likelihood."
    )
    return {
        "converged_balanced": not_converged,
        "converged_unbalanced": not_converged,
        "linear_variances_unbalanced": dropped(
            "The paper probably left out the fits with a variance of zero, as not converged. That keeps only "
            "the larger estimates, and so raises their mean."
        ),
        "covariance_less_precise": dropped(
            "The paper may have left out the fits with a variance of zero or a correlation of ±1, as not "
            "converged. Estimating a covariance makes more such fits, and those that remain have larger "
            "standard errors."
        ),
        "binary_se_magnified": Cause(
            "Pooled standard errors may have been compared with two-level fits",
            "The paper may have compared pooled standard errors with the spread of the two-level estimates, "
            "and not of the pooled ones. Binary two-level estimates vary much more in small groups, so the "
            "shortfall would look worse there.",
            "two-level spread",
        ),
        "ols_se_two": algebra(
            f"An exact large-sample formula for groups of two gives a shortfall of {short['x']:.0%} for the "
            f"two terms with x, but only {short['z']:.0%} for the other two, and we average all four. The "
            "paper may mean the first two alone, but its text does not say so."
        ),
        "logit_se_two": algebra(
            "We cannot explain the paper's number. An exact large-sample formula gives a shortfall of only "
            f"{-binary['se_bias'].mean():.0%} in groups of two, so the gap is not noise in our simulation."
        ),
        "logit_z_low": algebra(
            "We cannot explain the paper's number. An exact large-sample formula makes this coefficient "
            f"{shrunk['z']:.0%} too small at every group size, so the gap is not noise in our simulation."
        ),
        "logit_x_high": algebra(
            "We cannot explain the paper's result. An exact large-sample formula makes this coefficient "
            f"{shrunk['x']:.0%} too small, and dropping rows at random cannot make it too large."
        ),
        "logit_others_unbiased": algebra(
            "We cannot explain the paper's result. Ignoring the groups shrinks every logistic coefficient, "
            f"and an exact large-sample formula makes these three {shrunk.drop('z').mean():.0%} too small on "
            "average."
        ),
        "linear_tau00_se": Cause(
            f"{UNEXPLAINED}: the standard error of a variance",
            "We have no explanation that we believe. Comparing this standard error with the spread of the "
            "estimates in groups of five would fit, but would contradict the other number in the paper's "
            "sentence.",
        ),
    }


def _limits(outcome: str) -> pd.DataFrame:
    return pooled_limits(PAPER, {"outcome": outcome, "design": "balanced", "group_size": 2})
