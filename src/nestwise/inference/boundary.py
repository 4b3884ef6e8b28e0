"""The one rule for a maximum on the boundary.

It is a result, not a failure. The search sets a variance to exactly zero, or makes a covariance matrix
exactly singular, and gives the status BOUNDARY. The information is that of the model with this constraint
held, and what is held at zero has no standard error.
"""

from collections.abc import Sequence

import numpy as np

from nestwise.errors import listing
from nestwise.numerics.arrays import Floats


def standard_errors(values: Floats, cov: Floats, n_coef: int) -> Floats:
    """Return the standard errors (..., k) of `n_coef` coefficients and of the variances after them."""
    errors = np.sqrt(np.maximum(np.einsum("...ii->...i", cov), 0.0))
    errors[..., n_coef:][values[..., n_coef:] == 0] = np.nan
    return errors


def degeneracy(cov: Floats, names: Sequence[str], group: str) -> list[str]:
    """Say how the covariance (q, q) of the correlated effects `names` of `group` is singular, if it is."""
    spread = np.sqrt(cov.diagonal().clip(0))
    zero = [name for name, sd in zip(names, spread, strict=True) if sd == 0]
    if zero:
        return [f"the variance of {listing(zero)} between the groups of {group!r} is zero"]
    if np.linalg.eigvalsh(cov / np.outer(spread, spread))[0] < 1e-12:
        how = "perfectly correlated" if len(names) == 2 else "linearly dependent"
        return [f"the effects {listing(names)} of {group!r} are {how}"]
    return []


def boundary_note(causes: Sequence[str]) -> str:
    """Explain a boundary fit that has these `causes`."""
    return (
        f"The maximum lies on the boundary: {'; '.join(causes) or 'a variance is zero'}. This is a "
        "valid fit, and its model-based and robust standard errors hold that constraint fixed."
    )
