"""The logarithm and the exponential in plain arithmetic, so that loops over them vectorise."""

import math
from typing import Any

import numpy as np
from numba.extending import overload

from nestwise.numerics.compile import kernel
from nestwise.numerics.logistic import inlined

_MANTISSA, _BIAS = 52, 1023  # of a double
_ONE, _ROOT_HALF = (int(np.float64(value).view(np.int64)) for value in (1.0, math.sqrt(0.5)))
_LOG_2 = math.log(2)
_LOG_2_HEAD, _LOG_2_TAIL = 355 / 512, -2.1219444005469058e-4  # any exponent times the head is exact
_SMALLEST = float(np.finfo(np.float64).smallest_normal)

# As `inlined`, but sums keep their order.
_ORDERED: Any = {"fastmath": {"contract"}, "forceinline": True}
ordered = kernel(**_ORDERED)


@inlined
def vector_log(x: float) -> float:
    """Return log(x), for a positive x that is not subnormal, with an error near that of rounding.

    x is m 2^e, with m between the roots of 1/2 and 2, and log(m) is a series in (m - 1) / (m + 1).
    """
    bits = np.float64(x).view(np.int64)
    exponent = ((bits + (_ONE - _ROOT_HALF)) >> _MANTISSA) - _BIAS
    m = np.int64(bits - (exponent << _MANTISSA)).view(np.float64)
    z = (m - 1) / (m + 1)
    s = z * z
    low = 1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7)))
    high = 1 / 9 + s * (1 / 11 + s * (1 / 13 + s * (1 / 15 + s * (1 / 17))))
    return np.int32(exponent) * _LOG_2 + 2 * z * (low + (s * s) * (s * s) * high)


def log(x: float) -> float:
    """Return log(x) for any x. Compiled, this is `_log`, which would be slow as Python."""
    if x > 0:
        return math.log(x)
    return -np.inf if x == 0 else np.nan


def exp(x: float) -> float:
    """Return exp(x), which is infinite from 709. Compiled, this is `_exp`."""
    return np.inf if x >= 709 else math.exp(x)


def _log(x: float) -> float:
    """Return log(x), where a subnormal x counts as zero."""
    if _SMALLEST <= x < np.inf:
        return vector_log(x)
    if x < 0:
        return np.nan
    return -np.inf if x < 1 else x  # x is zero or subnormal, or else infinite or NaN


def _exp(x: float) -> float:
    """Return exp(x) with an error near that of rounding, or 0 up to -708.

    x is e log(2) + r, with a whole e and a small r, and exp(r) is its Taylor series.
    """
    if not -708 < x < 709:
        return 0.0 if x < 0 else x * np.inf  # NaN stays NaN
    exponent = np.int32(x * (1 / _LOG_2) + (_BIAS + 0.5))
    e = float(exponent) - _BIAS
    r = x - e * _LOG_2_HEAD - e * _LOG_2_TAIL
    s = r * r
    low = 1 / 2 + r * (1 / 6) + s * (1 / 24 + r * (1 / 120))
    middle = 1 / 720 + r * (1 / 5040) + s * (1 / 40320 + r * (1 / 362880))
    high = 1 / 3628800 + r * (1 / 39916800) + s * (1 / 479001600)
    series = 1 + (r + s * (low + (s * s) * (middle + (s * s) * high)))
    return series * np.int64(np.int64(exponent) << _MANTISSA).view(np.float64)


overload(log, _ORDERED, strict=False)(lambda x: _log)
overload(exp, _ORDERED, strict=False)(lambda x: _exp)
