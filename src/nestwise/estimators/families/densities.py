"""One row's log density and its derivatives, compiled, for the families and for the quadrature's kernel.

Two numbers describe a row, and only the terms that involve the linear predictor eta are here:

======================  =============  ==================
Density                 `first`        `second`
======================  =============  ==================
LOGIT, PROBIT, CLOGLOG  events         trials less events
POISSON                 the count
NEGBIN                  the count      the dispersion
ORDINAL_...             the cut below  the cut above
======================  =============  ==================
"""

import math

import numpy as np

from nestwise.numerics.arrays import Floats
from nestwise.numerics.compile import kernel
from nestwise.numerics.elementary import exp, log, ordered

LOGIT, PROBIT, CLOGLOG, POISSON, NEGBIN, ORDINAL_LOGIT, ORDINAL_PROBIT, ORDINAL_CLOGLOG = range(8)

_LARGEST_EXPONENT = 200.0  # its cube still fits in a float
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_SUMMED = 512  # terms of `rising` that are added one by one

# The log density l, and l', l'', l''' by eta; then l, l', l'' by `second`, and l by `second` twice.
VALUE, D1, D2, D3, BY_SECOND, CROSS1, CROSS2, SECOND_TWICE = range(8)
Terms = tuple[float, float, float, float, float, float, float, float]
EtaTerms = tuple[float, float, float, float]


@kernel
def tabulate(density: int, first: Floats, second: Floats, eta: Floats, table: Floats) -> None:
    """Write each row's `Terms` into the first columns of `table` (8, rows or more).

    A density without own parameters writes only the first four. Each has a loop to itself, so that the
    processor works on several rows at once.
    """
    value, d1, d2, d3 = table[VALUE], table[D1], table[D2], table[D3]
    by_second, cross1, cross2, twice = table[BY_SECOND], table[CROSS1], table[CROSS2], table[SECOND_TWICE]
    n = len(first)
    if density == POISSON:
        for i in range(n):
            value[i], d1[i], d2[i], d3[i] = _poisson(first[i], eta[i])
    elif density == LOGIT:
        for i in range(n):
            value[i], d1[i], d2[i], d3[i] = _logit(first[i], second[i], eta[i])
    elif density == CLOGLOG:
        for i in range(n):
            value[i], d1[i], d2[i], d3[i] = _cloglog(first[i], second[i], eta[i])
    elif density == PROBIT:
        for i in range(n):
            value[i], d1[i], d2[i], d3[i] = _probit(first[i], second[i], eta[i])
    elif density == NEGBIN:
        for i in range(n):
            terms = _negative_binomial(first[i], second[i], eta[i])
            value[i], d1[i], d2[i], d3[i], by_second[i], cross1[i], cross2[i], twice[i] = terms
    elif density == ORDINAL_LOGIT:
        for i in range(n):
            terms = _ordinal_logit(first[i], second[i], eta[i])
            value[i], d1[i], d2[i], d3[i], by_second[i], cross1[i], cross2[i], twice[i] = terms
    elif density in (ORDINAL_PROBIT, ORDINAL_CLOGLOG):  # these call the C library, and cannot be vectorised
        for i in range(n):
            a, b = second[i] - eta[i], first[i] - eta[i]
            terms = _ordinal_probit(a, b) if density == ORDINAL_PROBIT else _ordinal_cloglog(a, b)
            value[i], d1[i], d2[i], d3[i], by_second[i], cross1[i], cross2[i], twice[i] = terms


@ordered
def _poisson(count: float, eta: float) -> EtaTerms:
    """Differentiate l = count eta - exp(eta)."""
    mean = exp(eta)
    return count * eta - mean, count - mean, -mean, -mean


@ordered
def _logit(events: float, others: float, eta: float) -> EtaTerms:
    """Differentiate l = events log(F) + others log(1 - F), where the logistic F has F' = F (1 - F)."""
    small, hit, miss = _logistic(eta)
    trials = events + others
    value = events * min(eta, 0.0) - others * max(eta, 0.0) - trials * log(1 + small)
    d1 = events * miss - others * hit
    d2 = -trials * hit * miss
    return value, d1, d2, d2 * (miss - hit)


@ordered
def _cloglog(events: float, others: float, eta: float) -> EtaTerms:
    """Differentiate l = events log(F) - others hazard, where hazard = exp(eta) and F = 1 - exp(-hazard).

    The last term is its own derivative. With ratio = F' / F, the derivative of log(ratio) is
    bend = 1 - hazard - ratio.
    """
    hazard = exp(min(eta, _LARGEST_EXPONENT))
    rest = others * hazard
    if events == 0:
        return -rest, -rest, -rest, -rest
    chance = 1 - exp(-hazard)
    if hazard < 2e-3:  # that difference has lost its digits: take the series
        chance = hazard * (1 - hazard * (1 / 2 - hazard * (1 / 6 - hazard * (1 / 24 - hazard * (1 / 120)))))
    ratio = hazard * (1 - chance) / chance
    bend = 1 - hazard - ratio
    d1 = events * ratio
    d2 = d1 * bend
    d3 = d2 * (bend - ratio) - d1 * hazard
    return events * log(chance) - rest, d1 - rest, d2 - rest, d3 - rest


@ordered
def _probit(events: float, others: float, eta: float) -> EtaTerms:
    """Differentiate l = events log Phi(eta) + others log Phi(-eta).

    At x = sign * eta, log Phi has the derivative ratio = phi / Phi, and log(ratio) has bend = -x - ratio.
    """
    value = d1 = d2 = d3 = 0.0
    for side in range(2):
        count, sign = (events, 1.0) if side else (others, -1.0)
        if count > 0:
            logged, ratio, _ = _normal_tail(sign * eta, -np.inf)
            bend = -sign * eta - ratio
            value += count * logged
            d1 += count * sign * ratio
            d2 += count * ratio * bend
            d3 += count * sign * ratio * (bend * (bend - ratio) - 1)
    return value, d1, d2, d3


@ordered
def _logistic(x: float) -> tuple[float, float, float]:
    """Return exp(-|x|), F(x) and 1 - F(x), each to full relative precision."""
    small = exp(-abs(x))
    large = 1 / (1 + small)
    return (small, large, small * large) if x > 0 else (small, small * large, large)


@ordered
def _ordinal_logit(lower: float, upper: float, eta: float) -> Terms:
    """Use `_between`, with P = F(a) (1 - F(b)) gap, where gap = 1 - exp(b - a).

    The logistic F has f' / f = 1 - 2 F and f'' / f = 1 - 6 F (1 - F).
    """
    a, b = upper - eta, lower - eta
    small_a, below_a, above_a = _logistic(a)
    small_b, below_b, above_b = _logistic(b)
    gap = 1 - exp(lower - upper)
    value = min(a, 0.0) - max(b, 0.0) + log(gap / ((1 + small_a) * (1 + small_b)))
    ga, gb = above_a + (1 / gap - 1), below_b + (1 / gap - 1)
    ua, ub = above_a - below_a, above_b - below_b
    wa, wb = 1 - 6 * above_a * below_a, 1 - 6 * above_b * below_b
    return _between(value, ga, gb, ua, ub, wa, wb)


@ordered
def _ordinal_probit(a: float, b: float) -> Terms:
    """Use `_between`. The normal density has f' / f = -x and f'' / f = x^2 - 1."""
    mirrored = a + b > 0  # Phi keeps its digits in the lower tail
    near, far = (-b, -a) if mirrored else (a, b)
    value, at_near, at_far = _normal_tail(near, far)
    ga, gb = (at_far, at_near) if mirrored else (at_near, at_far)
    ua = -a if ga > 0 else 0.0  # an infinite bound must not give 0 times infinity
    ub = -b if gb > 0 else 0.0
    return _between(value, ga, gb, ua, ub, ua * ua - 1, ub * ub - 1)


@ordered
def _ordinal_cloglog(a: float, b: float) -> Terms:
    """Use `_between`, with P = exp(-hazard_b) share, where share = 1 - exp(hazard_b - hazard_a).

    With hazard = exp(x), the density has u = f' / f = 1 - hazard and f'' / f = u^2 - hazard.
    """
    hazard_a, hazard_b = math.exp(min(a, _LARGEST_EXPONENT + 1)), math.exp(min(b, _LARGEST_EXPONENT))
    share = -math.expm1(hazard_b - hazard_a)
    ga, gb = hazard_a * math.exp(hazard_b - hazard_a) / share, hazard_b / share
    ua, ub = 1 - hazard_a, 1 - hazard_b
    return _between(math.log(share) - hazard_b, ga, gb, ua, ub, ua * ua - hazard_a, ub * ub - hazard_b)


@ordered
def _between(value: float, ga: float, gb: float, ua: float, ub: float, wa: float, wb: float) -> Terms:
    """Differentiate l = log P, for P = F(a) - F(b). a = upper - eta and b = lower - eta may be infinite.

    With f the density, each link gives log P and, at both bounds, g = f / P, u = f' / f and w = f'' / f.
    Then m1, m2 and m3 are the first three derivatives of P by -eta, over P; and those of log P follow from
    them as cumulants do from moments. By the upper cut, m1 changes by ga (ua - m1), and m2 by ga (wa - m2).
    """
    m1 = ga - gb
    m2 = ga * ua - gb * ub
    m3 = ga * wa - gb * wb
    d1 = -m1
    d2 = m2 - m1 * m1
    d3 = 3 * m1 * m2 - m3 - 2 * m1 * m1 * m1
    m1_by_upper = ga * (ua - m1)
    d2_by_upper = ga * (wa - m2) - 2 * m1 * m1_by_upper
    upper_twice = ga * (ua - ga)
    return value, d1, d2, d3, ga, -m1_by_upper, d2_by_upper, upper_twice


@ordered
def _normal_tail(near: float, far: float) -> tuple[float, float, float]:
    """Return log P and the density over P at both bounds, for P = Phi(near) - Phi(far) and far < -|near|."""
    if near > -30:
        chance = math.erfc(-near * math.sqrt(0.5)) / 2
        at_near, at_far = math.exp(-near * near / 2 - _LOG_ROOT_TWO_PI), 0.0
        if far > -np.inf:
            chance -= math.erfc(-far * math.sqrt(0.5)) / 2
            at_far = math.exp(-far * far / 2 - _LOG_ROOT_TWO_PI)
        return math.log(chance), at_near / chance, at_far / chance
    ratio = math.exp((near * near - far * far) / 2)  # Phi would underflow: divide all by the density at near
    scaled = _mills(-near) - ratio * _mills(-far)
    return math.log(scaled) - near * near / 2 - _LOG_ROOT_TWO_PI, 1 / scaled, ratio / scaled


@ordered
def _mills(x: float) -> float:
    """Return Phi(-x) / phi(x) for a large x, by its continued fraction."""
    return 1 / (x + 1 / (x + 2 / (x + 3 / (x + 4 / (x + 5 / x)))))


@ordered
def _negative_binomial(count: float, dispersion: float, eta: float) -> Terms:
    """Differentiate l = count (eta - log(1 + x)) - mean h(x), for x = dispersion mean and h = log(1 + x) / x.

    By eta, x changes by x; by the dispersion, it changes by the mean.
    """
    mean = exp(eta)
    x = dispersion * mean
    logged, h, h1, h2 = _log_ratio(x)
    shrink = 1 / (1 + x)
    damped = mean * shrink  # the derivative of log(1 + x) by the dispersion
    value = count * (eta - logged) - mean * h
    d1 = (count - mean) * shrink
    d2 = -damped * shrink * (1 + dispersion * count)
    d3 = d2 * (1 - x) * shrink
    by_dispersion = -count * damped - mean * mean * h1
    d1_by_dispersion = -damped * d1
    d2_by_dispersion = -damped * (count * shrink + 2 * d2)
    dispersion_twice = count * damped * damped - mean * mean * mean * h2
    return value, d1, d2, d3, by_dispersion, d1_by_dispersion, d2_by_dispersion, dispersion_twice


@ordered
def _log_ratio(x: float) -> tuple[float, float, float, float]:
    """Return log(1 + x), and h = log(1 + x) / x with two derivatives. They hold down to x = 0."""
    if x < 2e-3:  # Taylor's series
        h = 1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5))))
        h1 = -1 / 2 + x * (2 / 3 - x * (3 / 4 - x * (4 / 5 - x * (5 / 6))))
        h2 = 2 / 3 - x * (3 / 2 - x * (12 / 5 - x * (10 / 3)))
        return x * h, h, h1, h2
    # Differentiate x h = log(1 + x) twice, and solve for h' and h''.
    logged, shrink, inverse = log(1 + x), 1 / (1 + x), 1 / x
    h = logged * inverse
    h1 = (shrink - h) * inverse
    h2 = -(shrink * shrink + 2 * h1) * inverse
    return logged, h, h1, h2


@kernel
def rising(counts: Floats, dispersion: float) -> Floats:
    """Return the sum of log(1 + j dispersion) over j < count, and two derivatives by dispersion (3, rows).

    Gamma functions lose all digits as the dispersion nears zero. Long sums end by Euler and Maclaurin.
    """
    longest = 0
    for count in counts:
        longest = max(longest, int(min(count, _SUMMED)))
    sums = np.zeros((3, longest + 1))
    for j in range(longest):
        slope = j / (1 + j * dispersion)
        sums[0, j + 1] = sums[0, j] + math.log1p(j * dispersion)
        sums[1, j + 1] = sums[1, j] + slope
        sums[2, j + 1] = sums[2, j] - slope * slope

    table = np.empty((3, len(counts)))
    for i in range(len(counts)):
        for k in range(3):
            table[k, i] = sums[k, int(min(counts[i], _SUMMED))]
        if counts[i] > _SUMMED:
            low = _smoothed_sum(_SUMMED - 0.5, dispersion)
            high = _smoothed_sum(counts[i] - 0.5, dispersion)
            for k in range(3):
                table[k, i] += high[k] - low[k]
    return table


@ordered
def _smoothed_sum(t: float, dispersion: float) -> tuple[float, float, float]:
    """Return the integral of f(j) = log(1 + j dispersion) up to t, less f'(t) / 24, and two derivatives."""
    logged, h, h1, h2 = _log_ratio(t * dispersion)
    shrink = 1 / (1 + t * dispersion)
    value = t * (logged + h - 1) - dispersion * shrink / 24
    by_dispersion = t * t * (shrink + h1) - shrink * shrink / 24
    twice = t * (t * t * (h2 - shrink * shrink) + shrink * shrink * shrink / 12)
    return value, by_dispersion, twice
