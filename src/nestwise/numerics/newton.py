"""Newton's method with step halving, for a concave likelihood whose Hessian is known: that of a GLM.

It stays apart from `ascent.ascend` because a kernel can compile it, and because an exact Hessian spares the
differences, of which a model with an absorbed constant for each group would need one for each.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nestwise.numerics.arrays import Floats

_EVALUATIONS = 200
_NEGLIGIBLE = 1e-12  # a step's squared length in standard errors


def maximise(
    evaluate: Callable[[Any, Floats, Floats], tuple[float, float]], problem: Any, theta: Floats, step: Floats
) -> tuple[bool, float]:
    """Move `theta` uphill until nothing is gained. Return whether that happened, and the last value.

    ``evaluate(problem, theta, step)`` writes Newton's step, and returns the value and the step times the
    score. The last call is at the returned `theta`. Where the maximum is at infinity, the value levels off
    while `step` stays long. The loops are plain so that a kernel can compile this function too.
    """
    best = -np.inf
    last_decrement = np.inf
    taken = np.zeros(len(theta))
    for _ in range(_EVALUATIONS):
        value, decrement = evaluate(problem, theta, step)
        if not value >= best - 1e-10 * (1 + abs(best)):  # lower, or NaN: go half of the way back
            for a in range(len(theta)):
                taken[a] /= 2
                theta[a] -= taken[a]
            continue
        if last_decrement < _NEGLIGIBLE:
            return True, value
        if not abs(decrement) < np.inf:
            return False, value
        best = value
        last_decrement = abs(decrement)
        for a in range(len(theta)):
            taken[a] = step[a]
            theta[a] += step[a]
    return False, best
