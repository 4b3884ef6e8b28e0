"""Newton's method on the two-level logistic likelihood, with more quadrature points until it settles.

This search stays apart from `numerics.ascent` because the likelihood gives its own information, which makes a
fit two to three times as fast, and because it is compiled, so that a study's fits run without Python.
"""

import math

import numpy as np

from nestwise.estimators.quadrature.bernoulli.likelihood import Evaluation, SignedRows, evaluate
from nestwise.numerics import status
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.compile import kernel
from nestwise.numerics.linalg import eigh, newton_step

SETTLED = 0.005  # the most that more points may move the estimates (in standard errors) or the log-likelihood
_LONGEST_LAST_STEP = 2e-3  # a root near zero moves the likelihood too little for the test above
_ZERO_ROOT = 0.01  # a standard deviation on the logit scale, for a predictor of unit mean square
_LARGEST_ROOT = 50.0
_EXACT_MODES, _ROUGH_MODES = 1e-10, 1e-3  # a good rule hardly depends on where it is centred
_SHORT = 0.01  # standard errors: a step over which a refit keeps its information
_FEWEST_FOR_LOUIS = 4  # points in each dimension, below which Louis's information is too far off


@kernel
def maximise(
    theta: Floats,
    sample: SignedRows,
    rules: Floats,
    edges: Integers,
    points: Integers,
    refit: bool,
    out: Evaluation,
) -> tuple[int, float, int]:
    """Move `theta` to the maximum, and return the status, the log-likelihood and the points used.

    Rule i has ``points[i]`` points in each dimension and is ``rules[edges[i]:edges[i + 1]]``, flattened.
    With several rules, each is a stage, and a maximum counts only if the next stage leaves it in place.
    One rule has two stages: on Louis's information, and then on that rule's own curvature, by differences.

    A `refit` has one rule. It starts near its maximum, with a guess of the information in `out`.
    Only its estimates are wanted, so it ends with the first stage that converges.
    """
    one_rule = len(points) == 1
    first_stage = 1 if points[0] < _FEWEST_FOR_LOUIS else 0
    stages = 2 if one_rule else len(points)
    code = status.NOT_CONVERGED
    llf = previous_llf = np.nan
    number = 0
    for stage in range(first_stage, stages):
        number = 0 if one_rule else stage
        rule = rules[edges[number] : edges[number + 1]].reshape((4, -1))
        # Few points cannot follow a wide distribution of effects: hand over before they mislead.
        reach = 0.35 * points[number] if number + 1 < len(points) else _LARGEST_ROOT
        if refit and stage == 0:  # on Louis's information, the last step leaves only about its square
            tolerance = SETTLED / 2
        elif one_rule:
            tolerance = SETTLED / 10
        elif stage == 0:
            tolerance = 10 * SETTLED
        else:
            tolerance = SETTLED
        differenced = one_rule and stage > 0
        steps, llf = _newton_steps(theta, sample, rule, differenced, refit, tolerance, reach, out)

        if one_rule:
            settled = steps > 0 and (differenced or refit)
        else:
            settled = steps == 1 and abs(llf - previous_llf) < SETTLED
        if settled:
            code = status.BOUNDARY if _tidy_root(theta, sample, _ZERO_ROOT) else status.CONVERGED
            if not one_rule:  # so that the information and the scores are those of the very optimum
                llf = evaluate(theta, sample, rule, _ROUGH_MODES, np.bool_(True), out)
            break
        previous_llf = llf if steps > 0 else np.nan
    return code, llf, points[number]


@kernel
def _newton_steps(
    theta: Floats,
    sample: SignedRows,
    rule: Floats,
    differenced: bool,
    refit: bool,
    tolerance: float,
    reach: float,
    out: Evaluation,
) -> tuple[int, float]:
    """Take Newton steps until one is shorter than `tolerance` standard errors; that one is taken too.

    Returns the number of steps and the log-likelihood. The number is 0 if the search stalls, or if an
    element of the root passes `reach`. If `differenced`, the information comes from differences of the
    exact gradient, and is kept for as long as it makes the steps shrink quickly. Except in a `refit`, it is
    also measured at the start and at the end.
    """
    size = len(theta)
    n_fixed = len(sample.columns) - sample.n_effects
    precision = _EXACT_MODES if differenced else _ROUGH_MODES
    step, trial = np.empty(size), np.empty(size)
    last_decrement = np.inf
    llf = evaluate(theta, sample, rule, precision, not differenced, out)
    for iteration in range(100 if differenced else 25):
        concave, decrement = _direction(out.information, out.gradient, step)
        if differenced:
            shrinking = concave and decrement < 0.1 * last_decrement
            at_an_end = iteration == 0 or decrement <= tolerance**2
            if not shrinking or (at_an_end and not refit):
                _difference(theta, sample, rule, precision, out)
                concave, decrement = _direction(out.information, out.gradient, step)
        last_decrement = decrement

        longest, widest = _largest(step, 0), _largest(theta, n_fixed)
        if widest > reach or not math.isfinite(llf + decrement):
            break
        short = longest < tolerance / SETTLED * _LONGEST_LAST_STEP * (1 + widest)
        if concave and decrement < tolerance**2 and short:
            for a in range(size):
                theta[a] += step[a]
            return iteration + 1, llf + decrement / 2

        length = min(1.0, 0.5 * (1 + widest) / longest)
        informed = not differenced and not (refit and decrement < _SHORT**2)
        value = -np.inf
        for _ in range(12):
            for a in range(size):
                trial[a] = theta[a] + length * step[a]
            _tidy_root(trial, sample, 0.0)
            value = evaluate(trial, sample, rule, precision, informed, out)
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
def _tidy_root(theta: Floats, sample: SignedRows, zero: float) -> bool:
    """Set the eigenvalues of the root S that are within `zero` of 0 to 0, and tell whether there were any.

    With `zero` at 0, clearly negative ones change sign instead. S S stays the same, and the search
    avoids the false maxima where two eigenvalues cancel.
    """
    products, size = sample.products, sample.n_effects
    n_fixed = len(sample.columns) - size
    root = np.zeros((size, size))
    for a in range(n_fixed, len(products)):
        row, column = products[a, 1] - n_fixed, products[a, 2] - 1
        root[row, column] = theta[products[a, 0]]

    values, vectors = eigh(root)
    widest = _largest(values, 0)
    snapped = negated = False
    for k in range(size):
        if abs(values[k]) < zero:
            values[k] = 0.0
            snapped = True
        elif zero == 0 and values[k] < -0.3 * widest - 5 * _ZERO_ROOT:
            values[k] = -values[k]
            negated = True

    if snapped or negated:
        for a in range(n_fixed, len(products)):
            row, column = products[a, 1] - n_fixed, products[a, 2] - 1
            total = 0.0
            for k in range(size):
                total += vectors[row, k] * values[k] * vectors[column, k]
            theta[products[a, 0]] = total
    return snapped


@kernel
def _direction(information: Floats, gradient: Floats, step: Floats) -> tuple[bool, float]:
    """Set `step`; return concavity, and the step's squared length in standard errors."""
    concave = newton_step(information, gradient, step)
    decrement = 0.0
    for a in range(len(step)):
        decrement += step[a] * gradient[a]
    return concave, decrement


@kernel
def _difference(theta: Floats, sample: SignedRows, rule: Floats, precision: float, out: Evaluation) -> None:
    """Set the information to forward differences of the gradient."""
    size, width = len(theta), 1e-5
    moved = Evaluation(out.modes, np.empty(out.scores.shape), np.empty(size), out.information)
    for a in range(size):
        kept = theta[a]
        theta[a] += width
        evaluate(theta, sample, rule, precision, np.bool_(False), moved)  # a literal would compile it twice
        theta[a] = kept
        for b in range(size):
            out.information[a, b] = (out.gradient[b] - moved.gradient[b]) / width
    for a in range(size):
        for b in range(a):
            mean = (out.information[a, b] + out.information[b, a]) / 2
            out.information[a, b] = out.information[b, a] = mean


@kernel
def _largest(values: Floats, first: int) -> float:
    largest = 0.0
    for a in range(first, len(values)):
        largest = max(largest, abs(values[a]))
    return largest
