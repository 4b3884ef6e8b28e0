"""Whether counts vary more than a Poisson model allows, and what a fit must then do or say."""

from dataclasses import replace
from typing import Any

import numpy as np

from nestwise.errors import DataError
from nestwise.estimators.crossed.generalised import LaplaceModel
from nestwise.estimators.estimate import Estimate, NoEstimate
from nestwise.estimators.excess import dispersion_gains
from nestwise.estimators.families import Binomial, NegativeBinomial
from nestwise.inference.cov_types import COV_TYPES
from nestwise.inference.sandwich import Uncertainty

_GAIN = 1.92  # of log-likelihood: chance alone gives a Poisson model more in at most 2.5% of samples
_EXCESS = (0.05, 0.2, 0.8, 3.2)  # the shares that are tried, by which a typical variance exceeds its mean
_SHIFT = 0.4  # standard errors: a bias that leaves a 95% interval a coverage of 93%
_TRUSTING = [name for name, kind in COV_TYPES.items() if kind.trusts_model]  # of the family's variance


def is_overdispersed(estimate: Estimate) -> bool:
    """Tell whether a dispersion raises a Poisson fit's likelihood clearly, even with all else held still."""
    model: Any = estimate.model
    return model.family.name == "poisson" and any(g > _GAIN for g in dispersion_gains(estimate, _EXCESS))


def _rows_differ(estimate: Estimate) -> bool:
    """Tell the same of a random effect for each row, for events in trials with any groupings."""
    model = estimate.model
    if not (isinstance(model, LaplaceModel) and isinstance(model.family, Binomial)):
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
    return any(wider.loglik(np.append(estimate.values, e * unit)) - estimate.llf > _GAIN for e in _EXCESS)


def _level_shift(estimate: Estimate, found: Uncertainty) -> float:
    """Return by how many standard errors a dispersion raises a Poisson fit's average linear predictor."""
    model: Any = estimate.model
    try:
        wider = replace(model, family=NegativeBinomial()).fit()
    except NoEstimate:
        return 0.0
    average = model.x.mean(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(average @ (wider.coef - estimate.coef) / np.sqrt(found.variances(average[None])[0]))


def refuse_overdispersion(estimate: Estimate, asked: str, found: Uncertainty) -> None:
    """Stop a default fit whose intervals would rely on a variance that the data contradict."""
    if asked != "auto":
        return
    if found.method not in _TRUSTING:
        if is_overdispersed(estimate) and (shift := _level_shift(estimate, found)) > _SHIFT:
            raise DataError(
                "The counts vary more than a Poisson model allows. Its random effects take up part of that, "
                f"which inflates their variance and lowers the intercept, here by {shift:.1f} standard "
                "errors. Use family='negbin'. To see the Poisson fit all the same, ask for "
                "cov_type='jackknife'."
            )
        return
    if _rows_differ(estimate):
        raise DataError(
            "The shares vary more than a binomial model allows, so its errors would be too small, and this "
            "design has no jackknife that could make up for it. Number the rows in a column, and add the "
            "term (1 | row). To see this fit all the same, ask for cov_type='model'."
        )
    if is_overdispersed(estimate):
        raise DataError(
            "The counts vary more than a Poisson model allows, so its errors would be too small, and "
            "this design has no jackknife that could make up for it. Use family='negbin'. To see the Poisson "
            "fit all the same, ask for cov_type='model'."
        )


def overdispersion_note(estimate: Estimate, used: str) -> tuple[str, ...]:
    """Say so if a Poisson fit is overdispersed, and what that means for errors of the kind `used`."""
    errors = "are too small" if used in _TRUSTING else "allow for that, but the likelihood does not"
    note = f"The counts vary more than a Poisson model allows. These errors {errors}: try family='negbin'."
    return (note,) * is_overdispersed(estimate)
