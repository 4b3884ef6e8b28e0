"""The Monte Carlo error of a share."""

from typing import Any

import numpy as np


def share_mcse(share: Any, samples: Any) -> Any:
    """Return the Monte Carlo standard error of a `share` of so many independent `samples`.

    It is that of Agresti and Coull (1998), who add two hits and two misses. The textbook's
    ``sqrt(p (1 - p) / n)`` would call a share of 0 or 1 certain, however few the samples.

    Examples
    --------
    >>> share_mcse(np.array([0.5, 1.0]), 50).round(3)
    array([0.068, 0.026])
    """
    padded = (share * samples + 2) / (samples + 4)
    return np.sqrt(padded * (1 - padded) / (samples + 4))
