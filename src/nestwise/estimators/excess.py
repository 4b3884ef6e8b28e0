"""How far counts vary beyond a mixed Poisson model, and the errors that allow for a little of that."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nestwise.estimators.estimate import Estimate
from nestwise.inference.sandwich import Uncertainty
from nestwise.numerics.arrays import Floats

_PROBE = 0.1  # a share of excess, near the least that can be told from chance in a few hundred rows


def dispersion_gains(estimate: Estimate, shares: Iterable[float]) -> Iterator[float]:
    """Yield what a Poisson fit's log-likelihood gains by a dispersion, with all else held still.

    Each dispersion lets a typical count's variance exceed its mean by one of the `shares`.
    """
    model: Any = estimate.model
    wider = model.with_family(model.family.with_dispersion)
    typical = _typical_count(model.y)
    for share in shares:
        yield wider.loglik(np.append(estimate.values, share / typical)) - estimate.llf


def allowing_for_excess(
    as_modelled: Callable[[Estimate, str], Uncertainty], estimate: Estimate, cov_type: str
) -> Uncertainty:
    """Return the errors `as_modelled`, scaled up where a Poisson fit's default would rely on its variance.

    An excess too small to be shown still costs an interval several points of coverage. The scale is the
    variance over the mean at the best dispersion, which a parabola through two `dispersion_gains` gives.
    """
    model: Any = estimate.model
    found = as_modelled(estimate, cov_type)
    if model.family.with_dispersion is None:
        return found
    if cov_type == "auto" and found.method == "model":
        return model.uncertainty(estimate, "widened")
    if cov_type != "widened":  # "auto" asks the model for those, and so gets them scaled
        return found
    # In units s of `_PROBE`, the parabola is slope s - bend s^2 / 2.
    near, far = dispersion_gains(estimate, (_PROBE, 2 * _PROBE))
    slope, bend = 2 * near - far / 2, 2 * near - far
    share = min(_PROBE * slope / max(bend, 1e-9), 1.0) if slope > 0 else 0.0
    cov, p = found.cov.copy(), model.n_coef
    cov[:p, :p] *= 1 + share * (1 - 1 / _typical_count(model.y))  # E[y (y - 1)] is the squared mean
    return replace(found, cov=cov)


def _typical_count(y: Floats) -> float:
    """Return the count of the row to which an average event belongs."""
    return float(y @ y / y.sum())
