"""A rule for x^(-1/2) = 2 / pi times the integral of 1 / (x + t^2) over t > 0, which serves matrices too."""

from typing import Any

import numpy as np
from scipy import special

from nestwise.numerics.arrays import Floats


def inverse_root_rule(least: Any, largest: Any, error: Any = 1e-7) -> tuple[Floats, Floats]:
    """Return nodes t and weights w, each (nodes, ...), such that sum(w / (x + t^2)) is x^(-1/2).

    That holds within a relative `error` where the root of x lies from `least` to `largest`. The arguments
    broadcast, and a case that needs fewer nodes than the others ends with weights of zero. The rule is the
    midpoint rule after a change of variable by Jacobi's elliptic functions (Hale, Higham and Trefethen 2008).

    Examples
    --------
    >>> t, w = inverse_root_rule(1.0, 10.0)
    >>> len(t), float((w / (25 + t**2)).sum().round(6))
    (7, 0.2)
    """
    least, largest, error = np.broadcast_arrays(least, np.maximum(largest, 1.0001 * least), error)
    ratio = (least / largest) ** 2
    period = special.ellipkm1(ratio)
    count = np.ceil(np.log(4 / error) * period / (2 * np.pi * special.ellipk(ratio))).clip(1)
    number = np.arange(count.max(initial=1)).reshape(-1, *np.ones(count.ndim, int))
    # The upper nodes mirror the lower ones about sqrt(least * largest), and are more precise that way.
    mirrored = (count - 1 - number).clip(0)
    sn, cn, dn, _ = special.ellipj((np.minimum(number, mirrored) + 0.5) * period / count, 1 - ratio)
    nodes = np.where(number <= mirrored, least * sn / cn, largest * cn / sn)
    weights = 2 / np.pi * period / count * nodes * dn / (sn * cn)
    return nodes, np.where(number < count, weights, 0.0)
