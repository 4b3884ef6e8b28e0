"""Find a usual code for a missing value, such as -99 or 999, among numbers that do not declare it.

Codes lie at one end of a column. For the lower end the values are multiplied by a `sign` of -1, so that the
codes are always on top. The `edge` is the code nearest to the other values.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from nestwise.numerics.arrays import Floats

_NINES = {10**digits - 1 for digits in range(1, 11)}
_LONG = {code - less for code in _NINES - {9} for less in range(4)}  # 96 to 99, 996 to 999, ...
_LONG |= {code // 9 * digit for code in _NINES - {9} for digit in (6, 7, 8)}  # 66, 77, 88, 666, ...
_LONG |= {99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99}
USUAL = frozenset({8, 9, -1, -7, -8, -9} | _LONG | {-code for code in _LONG})
_BELOW_EIGHT = (6, 7)  # codes only just below another code, as in the European Social Survey
_FAR = 6  # the least gap at which a code can lie far out
_TAIL = 30  # values that show how a column's tail falls off
# The chances below which a gap is no accident. A top-coded column always ends in a long code, and a count
# only seldom in a single digit, so the first can be milder.
_CHANCE_OF_A_DIGIT, _CHANCE_OF_A_LONG_CODE = 5e-3, 1e-4


def sentinels(values: np.ndarray, draws: Callable[[], Floats], identifiers: bool) -> list[float]:
    """Return the usual codes that stand apart from the other `values`.

    `draws` gives the values without the repeats that the groups explain: a property of schools counts
    once for each school. `identifiers` have no distribution, so less can be concluded about them.
    """
    runs = values[np.append(True, values[1:] != values[:-1])].astype(float)  # of ids, far fewer than the rows
    for sign in (-1, 1):
        codes: list[float] = []
        rest = sign * runs
        edge = rest.max()
        while sign * edge in USUAL or (codes and sign * edge in _BELOW_EIGHT and codes[-1] <= edge + 2):
            codes.append(float(sign * edge))
            rest = rest[rest < edge]
            if not len(rest):
                break
            gap = edge - rest.max()
            # 1 to 6 and 8, or 1 to 4 and 6 to 8, are classifications that skip a class.
            if gap > (2 if codes[0] == 8 else 1):
                may_be_far = gap >= _FAR and (float(sign) * values >= edge).sum() > 1
                if may_be_far and _lies_far_out(sign * draws(), edge, sign, identifiers):
                    return sorted(codes)
                if not identifiers and _breaks_a_scale(sign * draws(), edge, sign):
                    return sorted(codes)
            edge = rest.max()
    return []


def _split(draws: Floats, edge: float, sign: int) -> tuple[Floats, int]:
    """Return the sorted values below `edge`, without the other end's long codes, and the number of codes."""
    others = draws[draws < edge]
    repeats = len(draws) - len(others)
    is_code = (others < -60) & np.isin(sign * others, list(USUAL))
    return np.sort(others[~is_code]), repeats


def _is_balanced(draws: Floats) -> bool:
    """Tell whether all values are equally frequent, as in a design with days -7, 0, 1 and 2."""
    counts = np.unique(draws, return_counts=True)[1]
    return bool(counts.min() == counts.max())


def _lies_far_out(draws: Floats, edge: float, sign: int, identifiers: bool) -> bool:
    """Tell whether the codes are the only negative values, or further out than the others' whole range."""
    others, repeats = _split(draws, edge, sign)
    distinct = np.unique(others)
    if len(distinct) < 2:
        return False
    if not identifiers:
        if repeats == 1 and edge not in _NINES:
            return False  # the value of a single group can be anything
        if edge < 10 and _is_balanced(draws):
            return False
    steps, gap, spread = np.diff(distinct), edge - distinct[-1], distinct[-1] - distinct[0]

    only_negative = sign < 0 and distinct[-1] <= 0 < edge
    if only_negative:
        if edge < 10 and not identifiers:
            return repeats >= 5 and (gap > 3 * np.median(steps) or len(distinct) > 20)
        if identifiers or repeats > 1 or gap > spread:
            return True

    counts_up = bool((steps == 1).all() and min(abs(distinct[0]), abs(distinct[-1])) <= 1)
    if sign > 0 and edge < 10:
        is_rare = 2 < repeats < len(draws) / 5
        return edge == 9 and counts_up and len(distinct) == 2 and is_rare and not identifiers
    if gap <= spread or edge < 7:
        return False
    if counts_up and gap >= 20:
        return True
    if identifiers or (edge < 1000 and gap <= 8 * steps.max()):
        return False
    return _tail_chance(others, edge, repeats) < (1e-3 if gap > 10 * spread else 1e-6)


def _breaks_a_scale(draws: Floats, edge: float, sign: int) -> bool:
    """Tell whether a gap parts the codes from an unbroken scale, which ends too abruptly to reach them."""
    others, repeats = _split(draws, edge, sign)
    distinct = np.unique(others)
    if len(distinct) < 2 or _is_balanced(draws):
        return False
    steps = np.diff(distinct)
    step = float(np.median(steps))
    if step > 1 or steps.max() >= edge - distinct[-1]:
        return False
    if abs(edge) < 10 and step == 1 and steps.max() > 1:
        return False  # doses of 0, 1, 2, 4 and 8 are no unbroken scale
    if repeats == 1 and not (edge in _NINES and steps.min() == 1):
        return False
    # The lowest value says nothing of the tail: zeros are often in excess.
    tail = max(others[-_TAIL:][0], distinct[1])
    chance = min(_gap_chance(others, start, step, edge, repeats) for start in (tail, distinct[-1]))
    return chance < (_CHANCE_OF_A_DIGIT if edge < 10 else _CHANCE_OF_A_LONG_CODE)


def _gap_chance(others: Floats, start: float, step: float, edge: float, repeats: int) -> float:
    """Return the chance that the tail from `start` on leaves the gap before `edge` empty, if it is top-coded.

    Let each value climb the scale in steps, and stop at each with the same chance. Steps are measured on the
    log scale, which makes the tail Pareto's. Within the scale there were `stops` and `passes`, and in the gap
    only passes. Fisher's exact test gives the chance that all the stops fall within the scale.
    """
    origin, tail, top = others[0] - step, others[others >= start], others[-1]
    unit = np.log((top + step - origin) / (top - origin))

    def climbed(lower: float, upper: float | Floats) -> Floats:
        return np.log((upper - origin) / (lower - origin)) / unit

    stops = len(tail)
    passes = climbed(start, tail).sum() + repeats * climbed(start, top + step)
    passes_in_gap = repeats * climbed(top + step, edge)
    return float(
        np.exp(special.betaln(stops, passes + passes_in_gap + 1) - special.betaln(stops, passes + 1))
    )


def _tail_chance(others: Floats, edge: float, repeats: int) -> float:
    """Return the chance that a Pareto tail puts `repeats` values past `edge`, and none between.

    This is what top-coding does to skewed data. The tail's index is Hill's estimate from the m largest of
    the sorted `others`. In such a tail the k-th log spacing times k is exponential, so the ratio has an
    F distribution with 2 and 2m degrees of freedom.
    """
    origin = others[0] - np.median(np.diff(np.unique(others)))
    m = min(_TAIL, max(1, len(others) // 3))
    logs = np.log(others[-m - 1 :] - origin)
    spacings = np.diff(logs) * (repeats + np.arange(m, 0, -1))
    jump = repeats * (np.log(edge - origin) - logs[-1])
    return float((1 + jump / max(spacings.sum(), 0.02 * m)) ** -m)
