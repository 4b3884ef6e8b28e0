"""Whether outcomes vary more than their family allows, and what a fit must then do or say."""

from dataclasses import replace
from typing import Any

import numpy as np

from nestwise.errors import DataError
from nestwise.estimators.crossed.generalised import LaplaceModel
from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.excess import dispersion_gains
from nestwise.estimators.families import Family
from nestwise.inference.cov_types import COV_TYPES
from nestwise.inference.sandwich import Uncertainty

_GAIN = 1.92  # of log-likelihood: chance alone gives a Poisson model more in at most 2.5% of samples
_EXCESS = (0.05, 0.2, 0.8, 3.2)  # the shares that are tried, by which a typical variance exceeds its mean
_SHIFT = 0.4  # standard errors: a bias that leaves a 95% interval a coverage of 93%
_TRUSTING = [name for name, kind in COV_TYPES.items() if kind.trusts_model]  # of the family's variance


def is_overdispersed(estimate: Estimate) -> bool:
    """Tell whether a dispersion raises a Poisson fit's likelihood clearly, even with all else held still."""
    model: Any = estimate.model
    if model.family.with_dispersion is None:
        return False
    return any(gain > _GAIN for gain in dispersion_gains(estimate, _EXCESS))


def _rows_differ(estimate: Estimate) -> bool:
    """Tell the same of a random effect for each row, for a family that has no form with a dispersion."""
    model = estimate.model
    if not isinstance(model, LaplaceModel) or model.family.with_dispersion is not None:
        return False
    rows = np.arange(len(model.y))
    wider = replace(
        model,
        z=np.column_stack([model.z, np.ones(len(rows))]),
        codes=(*model.codes, rows),
        levels=np.append(model.levels, len(model.codes)),
        blocks=np.append(model.blocks, len(model.blocks)),
    )
    unit = model.family.latent_variance() / np.mean(model.family.sizes)  # about a row's sampling variance
    gains = (wider.loglik(np.append(estimate.values, share * unit)) - estimate.llf for share in _EXCESS)
    return any(gain > _GAIN for gain in gains)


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
    """Stop a default fit whose estimates or errors, `found`, rely on a variance that the data contradict."""
    model: Any = estimate.model
    family: Family = model.family
    if found.method not in _TRUSTING:
        if is_overdispersed(estimate) and (shift := _level_shift(estimate, found)) > _SHIFT:
            raise DataError(
                f"{_varies_more(family)}. Its random effects take up part of that, which inflates their "
                f"variance and lowers the intercept, here by {shift:.1f} standard errors. Use "
                f"{_wider(family)}. To see the {family.wording.title} fit all the same, ask for "
                "cov_type='jackknife'."
            )
        return
    if _rows_differ(estimate):
        remedy = "Number the rows in a column, and add the term (1 | row)"
    elif is_overdispersed(estimate):
        remedy = f"Use {_wider(family)}"
    else:
        return
    raise DataError(
        f"{_varies_more(family)}, so its errors would be too small, and this design has no jackknife that "
        f"could make up for it. {remedy}. To see this fit all the same, ask for cov_type='model'."
    )


def overdispersion_note(estimate: Estimate, used: str) -> tuple[str, ...]:
    """Say so if a Poisson fit is overdispersed, and what that means for errors of the kind `used`."""
    if not is_overdispersed(estimate):
        return ()
    model: Any = estimate.model
    errors = "are too small" if used in _TRUSTING else "allow for that, but the likelihood does not"
    return (f"{_varies_more(model.family)}. These errors {errors}: try {_wider(model.family)}.",)


def _varies_more(family: Family) -> str:
    return f"The {family.wording.plural} vary more than a {family.wording.distribution} model allows"


def _wider(family: Family) -> str:
    assert family.with_dispersion is not None
    return f"family={family.with_dispersion.name!r}"
