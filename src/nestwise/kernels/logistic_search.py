"""Newton's method on the two-level logistic likelihood, with more quadrature points until it settles."""

import math

import numpy as np

from nestwise.kernels import status
from nestwise.kernels.compile import kernel
from nestwise.kernels.linalg import Floats, Integers, eigh, newton_step
from nestwise.kernels.logistic_likelihood import Evaluation, Sample, evaluate

SETTLED = 0.005  # the most that more points may move the estimates (in standard errors) or the log-likelihood
_LONGEST_LAST_STEP = 2e-3  # a root near zero moves the likelihood too little for the test above
_ZERO_ROOT = 0.01  # a standard deviation on the logit scale, for a predictor of unit mean square
_LARGEST_ROOT = 50.0


@kernel
def maximise(
    theta: Floats, sample: Sample, rules: Floats, edges: Integers, points: Integers, out: Evaluation
) -> tuple[int, float, int]:
    """Move `theta` to the maximum, and return the status, the log-likelihood and the points used.

    Rule i has ``points[i]`` points in each dimension and is ``rules[edges[i]:edges[i + 1]]``, flattened.
    With several rules, a maximum counts only if the next rule leaves it in place. With one, it is the
    maximum of that rule's likelihood, and the information is that likelihood's own curvature.
    """
    previous, code, llf, rung = np.nan, status.NOT_CONVERGED, np.nan, 0
    for rung in range(len(points)):
        rule = rules[edges[rung] : edges[rung + 1]].reshape((4, -1))
        if len(points) == 1:
            code, llf = climb_exactly(theta, sample, rule, points[0], out)
            break
        # Few points cannot follow a wide distribution of effects: hand over before they mislead.
        reach = 0.35 * points[rung] if rung + 1 < len(points) else _LARGEST_ROOT
        tolerance = SETTLED if rung > 0 else 10 * SETTLED
        steps, llf = climb(theta, sample, rule, False, tolerance, reach, out)
        if steps == 1 and abs(llf - previous) < SETTLED:
            code = status.CONVERGED
            break
        previous = llf if steps > 0 else np.nan
    if code == status.CONVERGED and fold_roots(theta, sample, _ZERO_ROOT, True):
        code = status.BOUNDARY
    return code, llf, points[rung]


@kernel
def climb_exactly(
    theta: Floats, sample: Sample, rule: Floats, points: int, out: Evaluation
) -> tuple[int, float]:
    """Maximise one rule's likelihood. Louis's information leads the way where it is near enough."""
    if points > 3:
        climb(theta, sample, rule, False, SETTLED / 10, _LARGEST_ROOT, out)
    steps, llf = climb(theta, sample, rule, True, SETTLED / 10, _LARGEST_ROOT, out)
    return status.CONVERGED if steps > 0 else status.NOT_CONVERGED, llf


@kernel
def climb(
    theta: Floats,
    sample: Sample,
    rule: Floats,
    differenced: bool,
    tolerance: float,
    reach: float,
    out: Evaluation,
) -> tuple[int, float]:
    """Take Newton steps until one is shorter than `tolerance` standard errors; that one is taken too.

    Returns the number of steps and the log-likelihood. The number is 0 if the search stalls, or if an
    element of the root passes `reach`. If `differenced`, the information comes from differences of the
    exact gradient, and is kept for as long as it makes the steps shrink quickly.
    """
    size, precision = len(theta), 1e-10 if differenced else 1e-3
    n_fixed = len(sample.columns) - sample.n_effects
    step, trial = np.empty(size), np.empty(size)
    information, before = out.information, np.inf
    llf = evaluate(theta, sample, rule, precision, not differenced, out)
    for iteration in range(100 if differenced else 25):
        concave, decrement = _direction(information, out.gradient, step)
        if differenced and not (iteration > 0 and concave and tolerance**2 < decrement < 0.1 * before):
            _difference(theta, sample, rule, precision, out)
            concave, decrement = _direction(information, out.gradient, step)
        before, longest, widest = decrement, _largest(step, 0), _largest(theta, n_fixed)
        if widest > reach or not math.isfinite(llf + decrement):
            break
        if (
            concave
            and decrement < tolerance**2
            and longest < tolerance / SETTLED * _LONGEST_LAST_STEP * (1 + widest)
        ):
            for a in range(size):
                theta[a] += step[a]
            return iteration + 1, llf + decrement / 2

        length, value = min(1.0, 0.5 * (1 + widest) / longest), -np.inf
        for _ in range(12):
            for a in range(size):
                trial[a] = theta[a] + length * step[a]
            fold_roots(trial, sample, 5 * _ZERO_ROOT, False)
            value = evaluate(trial, sample, rule, precision, not differenced, out)
            if value > llf - 1e-7:
                break
            length /= 3
        if not value > llf - 1e-7:
            break
        llf = value
        for a in range(size):
            theta[a] = trial[a]
    return 0, llf


@kernel
def fold_roots(theta: Floats, sample: Sample, small: float, snap: bool) -> bool:
    """Tidy the eigenvalues of the root S in `theta`, and tell whether that changed any.

    With `snap`, those within `small` of zero become zero. Without, those below ``-small`` change sign:
    S S stays the same, and the search avoids the false maxima where two eigenvalues cancel.
    """
    products, size = sample.products, sample.n_effects
    n_fixed = len(sample.columns) - size
    root = np.zeros((size, size))
    for a in range(n_fixed, len(products)):
        root[products[a, 1] - n_fixed, products[a, 2] - 1] = theta[products[a, 0]]
    values, vectors = eigh(root)
    changed = False
    for k in range(size):
        if abs(values[k]) < small if snap else values[k] < -small:
            values[k], changed = 0.0 if snap else -values[k], True
    for a in range(n_fixed, len(products) if changed else 0):
        total = 0.0
        for k in range(size):
            total += vectors[products[a, 1] - n_fixed, k] * values[k] * vectors[products[a, 2] - 1, k]
        theta[products[a, 0]] = total
    return changed


@kernel
def _direction(information: Floats, gradient: Floats, step: Floats) -> tuple[bool, float]:
    """Set `step`; return concavity, and the step's squared length in standard errors."""
    concave, decrement = newton_step(information, gradient, step), 0.0
    for a in range(len(step)):
        decrement += step[a] * gradient[a]
    return concave, decrement


@kernel
def _difference(theta: Floats, sample: Sample, rule: Floats, precision: float, out: Evaluation) -> None:
    """Set the information to forward differences of the gradient."""
    size, width = len(theta), 1e-5
    moved = Evaluation(out.modes, np.empty(out.scores.shape), np.empty(size), out.information)
    for a in range(size):
        kept = theta[a]
        theta[a] += width
        evaluate(theta, sample, rule, precision, False, moved)
        theta[a] = kept
        for b in range(size):
            out.information[a, b] = (out.gradient[b] - moved.gradient[b]) / width
    for a in range(size):
        for b in range(a):
            out.information[a, b] = out.information[b, a] = (
                out.information[a, b] + out.information[b, a]
            ) / 2


@kernel
def _largest(values: Floats, first: int) -> float:
    largest = 0.0
    for a in range(first, len(values)):
        largest = max(largest, abs(values[a]))
    return largest
