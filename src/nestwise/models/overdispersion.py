"""Whether outcomes vary more than their family allows, and what a fit must then do or say."""

from typing import Any

import numpy as np

from nestwise.errors import DataError
from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.families import Family
from nestwise.inference.cov_types import COV_TYPES
from nestwise.inference.sandwich import Uncertainty

_GAIN = 1.92  # of log-likelihood: chance alone gives a Poisson model more in at most 2.5% of samples
_EXCESS = (0.05, 0.2, 0.8, 3.2)  # the shares that are tried, by which a typical variance exceeds its mean
_SHIFT = 0.4  # standard errors: a bias that leaves a 95% interval a coverage of 93%


def is_overdispersed(estimate: Estimate) -> bool:
    """Tell whether a dispersion raises a Poisson fit's likelihood clearly, even with all else held still."""
    model: Any = estimate.model
    if model.family.with_dispersion is None:
        return False
    wider = model.with_family(model.family.with_dispersion)
    typical = model.y @ model.y / model.y.sum()  # the count of the row to which an average event belongs
    tried = (wider.loglik(np.append(estimate.values, share / typical)) for share in _EXCESS)
    return any(llf - estimate.llf > _GAIN for llf in tried)


def _level_shift(estimate: Estimate, found: Uncertainty) -> float:
    """Return by how many standard errors a dispersion raises a Poisson fit's average linear predictor."""
    model: Any = estimate.model
    try:
        wider = model.with_family(model.family.with_dispersion).fit()
    except NoEstimate:
        return 0.0
    average = model.x.mean(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(average @ (wider.coef - estimate.coef) / np.sqrt(found.variances(average[None])[0]))


def refuse_overdispersion(estimate: Estimate, found: Uncertainty) -> None:
    """Stop a default fit, with the errors `found`, whose estimates rest on a variance that the data deny."""
    model: Any = estimate.model
    family: Family = model.family
    if is_overdispersed(estimate) and (shift := _level_shift(estimate, found)) > _SHIFT:
        raise DataError(
            f"{_varies_more(family)}. Its random effects take up part of that, which inflates their "
            f"variance and lowers the intercept, here by {shift:.1f} standard errors. Use "
            f"{_wider(family)}. To see the {family.wording.title} fit all the same, ask for "
            f"cov_type={found.method!r}."
        )


def overdispersion_note(estimate: Estimate, used: str) -> tuple[str, ...]:
    """Say so if a Poisson fit is overdispersed, and what that means for errors of the kind `used`."""
    if not is_overdispersed(estimate):
        return ()
    model: Any = estimate.model
    errors = (
        "are too small" if COV_TYPES[used].trusts_model else "allow for that, but the likelihood does not"
    )
    return (f"{_varies_more(model.family)}. These errors {errors}: try {_wider(model.family)}.",)


def _varies_more(family: Family) -> str:
    return f"The {family.wording.plural} vary more than a {family.wording.distribution} model allows"


def _wider(family: Family) -> str:
    assert family.with_dispersion is not None
    return f"family={family.with_dispersion.name!r}"
